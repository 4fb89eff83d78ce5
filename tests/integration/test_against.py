"""`profile`, `--against` and sweeps through the real Snakemake and git."""

import json
from xml.etree import ElementTree

import pytest

from support import codes, executable, needs_nsys, story
from support.project import small_trace

PROGRAM = """
    import time, nvtx, model
    for _ in range(int(open("data/steps").read())):
        with nvtx.annotate("step"), nvtx.annotate("forward"):
            time.sleep(model.SECONDS)
"""
# Starts the job at once, in the background.
SUBMIT = '#!/bin/sh\ncp "$1" "$TMPDIR/job.$$"\nPBS_JOBID=$$ sh "$TMPDIR/job.$$" >> "$TMPDIR/jobs.log" 2>&1 &\necho $$\n'


@pytest.mark.capture
@needs_nsys
def test_the_whole_job_in_one_line(real):
    real.git("init", "-qb", "main")
    for name, text in {
        "train.py": PROGRAM,
        "src/model.py": "SECONDS = 0.3",
        ".gitignore": "data",
        "data/steps": "5",
    }.items():
        real.write(name, text)
    story.commit(real)
    real.write("src/model.py", "SECONDS = 0.1")
    path = {"PYTHONPATH": str(real.folder / "src")}

    output = real.gpuledger("profile", "--against", "main", "--", "python", "train.py", **path)
    assert [" train/local," in line for line in output.splitlines() if line.startswith("Capturing")] == [
        False,
        True,
    ] * 3
    assert "comparison train-vs-main/local: Faster" in output and "lies in step.forward in the loop" in output
    comparison = json.loads(
        (real.folder / "gpuledger-profile/results/comparisons/train-vs-main/local/comparison.json").read_text()
    )
    assert comparison["timing"]["iteration"]["change"] == pytest.approx(-2 / 3, abs=0.05)
    assert not {"same_code", "not_captured_together"}.intersection(codes(comparison["warnings"]))
    assert real.git("status", "--porcelain") == " M src/model.py\n?? gpuledger-profile/\n"
    assert list(real.folder.rglob("train.py")) == [real.folder / "train.py"]
    assert "Nothing to be done" in real.gpuledger("run", "--directory", "gpuledger-profile", **path)


def test_profile_keeps_a_config_that_is_not_its_own(inside, cli):
    inside.configure("mine")
    for arguments, cause in {
        "--out .": "belongs to a project",
        "--param n": "NAME=V1",
        "--param n=1": "never used",
        "--against main": "no git repository",
    }.items():
        done = cli("profile", *arguments.split(), "--", "sh", "work.sh")
        assert done.exit_code == 2 and cause in done.stderr
    assert sorted(file.name for file in inside.folder.rglob("*")) == ["config", "config.yaml", "work.sh"]


def test_a_sweep_with_a_variant_that_fails(project):
    project.variables["STAND_IN_REAL_NSYS"] = ""
    for batch in (1, 8):
        small_trace(kernel=(3 + batch) * 10**6 // 2).save(project.folder / f"{batch}.sqlite")
    project.write("work.sh", 'cp "$1.sqlite" "$STAND_IN_TRACE" || { echo "CUDA out of memory"; exit 1; }')
    options = ["profile", "--out", ".", "--iteration", "iteration", "--items", "{batch}", "--param"]
    project.gpuledger(*options, "batch=1", "--", "sh", "work.sh", "{batch}")
    project.new_captures()
    project.gpuledger(*options, "batch=1,8,64", "--", "sh", "work.sh", "{batch}", status=1)
    assert sorted(capture["argv"][-1] for capture in project.new_captures()) == ["64", "8"]

    index = project.text("README.md")
    assert "| `batch=1` | [249 items/s, 4.02 ms each](work/local/variants/batch-1/report.md) |" in index
    assert "| `batch=8` | [726 items/s" in index and "| `batch=64` | **failed: out of memory** |" in index
    assert "(work.sweep.svg)" in index
    assert "local: out of memory" in ElementTree.fromstring(project.text("work.sweep.svg")).itertext()


def test_a_sweep_against_a_revision_on_a_cluster_then_here(project):
    def compared():
        return json.loads(project.text("comparisons/w-vs-main/local/variants/n-2/comparison.json"))

    story.set_up(project)
    project.configure("workloads: [{name: w, command: 'sh a.sh {n}', parameters: {n: 2}, repeats: 1, build: 'true'}]")
    story.commit(project)
    project.git("branch", "-M", "main")
    story.edit(project, "a", copies=3)
    cluster = ["--executor", "cluster-generic", "--jobs", 4, "--seconds-between-status-checks", 1]
    project.gpuledger(
        "run",
        "--against",
        "main",
        *cluster,
        "--cluster-generic-submit-cmd",
        executable(project.tools / "submit", SUBMIT),
    )
    assert [bool(capture["environment"]["PBS_JOBID"]) for capture in project.new_captures()] == [True, True]
    assert compared()["overall"]["statements"] == ["6 copies became 9, same bytes"]
    assert codes(compared()["warnings"]) == ["single_run"]
    assert not (project.folder / ".snakemake/gpuledger-trees").exists()

    # It still stands without the flag, until the working tree moves on.
    project.gpuledger("run")
    assert "out_of_date" not in codes(compared()["warnings"]) and "From earlier runs" in project.text("README.md")
    story.edit(project, "a", copies=1)
    assert "not captured together" in project.gpuledger("run", "w", "--against=main")
    assert len(project.new_captures()) == 1
    project.git("restore", "a.sh")
    project.gpuledger("run", "--against", "main", "--together")
    assert len(project.new_captures()) == 2 and codes(compared()["warnings"]) == ["same_code", "single_run"]
