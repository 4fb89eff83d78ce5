"""`profile`, `--against` and sweeps through the real Snakemake and git."""

import json
from xml.etree import ElementTree

import pytest

from support import codes, executable, needs_nsys, story
from support.in_process import run_in_process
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
        "src/model.py": "SECONDS = 0.21",
        ".gitignore": "data",
        "data/steps": "5",
    }.items():
        real.write(name, text)
    story.commit(real)
    real.write("src/model.py", "SECONDS = 0.07")
    path = {"PYTHONPATH": str(real.folder / "src")}

    output = real.gpuledger("profile", "--against", "main", "--", "python", "train.py", **path)
    assert [" train/local," in line for line in output.splitlines() if line.startswith("Capturing")] == [
        False,
        True,
    ] * 3
    assert (
        "comparison train-vs-main/local: The median iteration took" in output
        and "). Faster" in output
        and "lies in step.forward in the loop" in output
    )
    comparison = json.loads(
        (real.folder / "gpuledger-profile/results/comparisons/train-vs-main/local/comparison.json").read_text()
    )
    assert comparison["timing"]["iteration"]["change"] == pytest.approx(-2 / 3, abs=0.1)
    assert not {"same_code", "not_captured_together"}.intersection(codes(comparison["warnings"]))
    assert real.git("status", "--porcelain") == " M src/model.py\n?? gpuledger-profile/\n"
    assert list(real.folder.rglob("train.py")) == [real.folder / "train.py"]
    assert "Nothing to be done" in run_in_process("gpuledger-profile", [], real.environment() | path)[1]


def test_profile_keeps_a_config_that_is_not_its_own(inside, cli):
    inside.configure("mine")
    for arguments, cause in {
        "--out .": "belongs to a project",
        "--param n": "NAME=V1",
        "--param n=1": "never used",
        "--shared nope": "--shared names nope,",
        "--against main": "no git repository",
    }.items():
        done = cli("profile", *arguments.split(), "--", "sh", "work.sh")
        assert done.exit_code == 2 and cause in done.stderr
    assert sorted(file.name for file in inside.folder.rglob("*")) == ["config", "config.yaml", "work.sh"]


@pytest.fixture
def profile(inside, cli, monkeypatch):
    """The command, with its pipeline in this process."""

    def run_pipeline(arguments, wants_json):
        return run_in_process(arguments[1], arguments[2:], inside.environment())[0]

    monkeypatch.setattr("gpuledger.commands.profile.run_pipeline", run_pipeline)
    return lambda *arguments: cli("profile", *arguments)


def test_profile_always_captures_and_nothing_that_it_leaves_to_commit_holds_a_secret(profile, inside):
    inside.git("init", "-q")
    inside.write(".gitignore", "!*")
    inside.write("gpuledger-profile/results/.gitignore", "mine")
    secrets = [
        "-p",
        "hush1",
        "--wandb",
        "hush2",
        "--token-hf=hush3",
        "https://hooks.example.invalid/hush4.py",
        "-m",
        "hush5",
    ]
    for _ in range(2):
        assert profile("--build", "true hush6", "--", "sh", "work.sh", *secrets).exit_code == 0
        assert len(inside.new_captures()) == 1
    config = inside.folder / "gpuledger-profile/config/config.yaml"
    assert "hush1" in config.read_text() and config.stat().st_mode & 0o077 == 0
    inside.git("add", "-A")
    staged = inside.git("diff", "--cached")
    assert "summary.md" in staged and "hush" not in staged and "parquet" not in inside.git("ls-files")

    inside.git("add", "-f", config)  # as with an earlier release
    assert "git rm --cached" in profile("--", "sh", "work.sh", "hush7").stderr and "hush7" not in config.read_text()
    assert profile("--publish-command", "--", "sh", "work.sh", "mine").exit_code == 0
    assert "sh work.sh mine" in (config.parents[1] / "results/work/local/summary.md").read_text()


def test_a_sweep_with_a_variant_that_fails(project, profile):
    for batch in (1, 8):
        small_trace(kernel=(3 + batch) * 10**6 // 2).save(project.folder / f"{batch}.sqlite")
    project.write("work.sh", 'cp "$1.sqlite" "$STAND_IN_TRACE" || { echo "CUDA out of memory"; exit 1; }')
    options = ["--out", ".", "--iteration", "iteration", "--items", "{batch}", "--param"]
    assert profile(*options, "batch=1", "--", "sh", "work.sh", "{batch}").exit_code == 0
    project.new_captures()
    config = project.folder / "config/config.yaml"
    config.write_text(config.read_text().replace("['1']", "[1, 8, 64]"))
    project.build(status=3)
    assert sorted(capture["argv"][-1] for capture in project.new_captures()) == ["64", "8"]

    index = project.text("README.md")
    assert "| `batch=1` | [249 items/s, 4.02 ms each](work/local/variants/batch-1/report.md) |" in index
    assert "| `batch=8` | [726 items/s" in index and "| `batch=64` | **failed: out of memory** |" in index
    assert "(work.sweep.svg)" in index
    assert "local: out of memory" in ElementTree.fromstring(project.text("work.sweep.svg")).itertext()


@pytest.mark.slow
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
    project.build()
    assert "out_of_date" not in codes(compared()["warnings"]) and "From earlier runs" in project.text("README.md")
    assert project.new_captures() == []
    project.git("restore", "a.sh")
    project.build()
    assert "out_of_date" in codes(compared()["warnings"]) and len(project.new_captures()) == 1
    project.build("w", "--against=main")
    assert len(project.new_captures()) == 2 and codes(compared()["warnings"]) == ["same_code", "single_run"]
