"""Snakemake's real executor plugins, over STAND-INs for the schedulers."""

import os
import shlex

import pytest

from support import executable, needs_nsys, paths

# Starts the job at once, in the background, with a GPU and a job id of the scheduler's choosing.
SUBMIT = """#!/bin/sh
echo "$1 gpus=$2" >> "$STAND_IN_JOBS"
cp "$3" "$STAND_IN_JOBS.$$"
CUDA_VISIBLE_DEVICES=5 PBS_JOBID=$$ sh "$STAND_IN_JOBS.$$" >> "$STAND_IN_JOBS.log" 2>&1 &
echo $$
"""
# Each capture waits for the other to start, so they finish only if they run side by side.
MEET = """
cd ../tools
touch "arrived.$SITE"
for _ in $(seq 600); do [ -e arrived.east ] && [ -e arrived.west ] && break; sleep 0.2; done
[ -e arrived.east ] && [ -e arrived.west ] && [ ! -e "broken.$SITE" ]
"""


def test_two_devices_through_cluster_generic(project):
    submit, jobs = executable(project.tools / "submit", SUBMIT), project.tools / "jobs"
    project.write("work.sh", MEET)
    project.write("../tools/broken.west", "")
    project.configure("""
        scopes: {iteration: iteration}
        devices:
          - {name: east, gpu: 0, setup: export SITE=east}
          - {name: west, setup: export SITE=west}
        workloads: [{name: w, command: sh work.sh, gpus: 2}]
    """)
    cluster = [
        "--executor",
        "cluster-generic",
        "--jobs",
        4,
        "--seconds-between-status-checks",
        1,
    ]
    cluster += ["--cluster-generic-submit-cmd", f"{submit} {{rule}} {{resources.gpu}}"]

    project.snakemake(*cluster, status=1, STAND_IN_JOBS=jobs)
    assert sorted(jobs.read_text().splitlines()) == ["capture gpus=2", "capture gpus=2", "export gpus=0"]
    provenance = project.analysis("w/east")["provenance"]
    assert provenance["environment"]["CUDA_VISIBLE_DEVICES"] == "5" and provenance["job"]["id"].isdigit()
    assert "`w/west`, failed: `capture 1: The workload (or nsys) exited with status 1.`" in project.text("README.md")

    project.new_captures()
    (project.tools / "broken.west").unlink()
    project.snakemake(*cluster, STAND_IN_JOBS=jobs)
    assert [capture["environment"]["SITE"] for capture in project.new_captures()] == ["west"]
    assert "5.20 µs / 1.00 ms  5.20 µs / 1.00 ms  iteration.preprocessing.resize" in project.text("README.md")


@pytest.mark.capture
@needs_nsys
@pytest.mark.slow
def test_a_server_as_a_cluster_job_under_the_real_nsys(real):
    submit, jobs = executable(real.tools / "submit", SUBMIT), real.tools / "jobs"
    real.write(
        "server.py",
        """
        import time, nvtx, model
        print("listening")
        while True:
            with nvtx.annotate(model.NAME):
                time.sleep(0.02)
    """,
    )
    real.target("command: PYTHON server.py, ready: {log: listening}, load: sleep 0.5")
    cluster = ["--executor", "cluster-generic", "--jobs", 2, "--seconds-between-status-checks", 1]
    cluster += ["--cluster-generic-submit-cmd", f"{submit} {{rule}} {{resources.gpu}}"]
    real.write("model.py", "NAME = 'old'")
    real.snakemake(*cluster, STAND_IN_JOBS=jobs)
    assert paths(real.analysis("w/local")) == [("old",)]
    # The job's own CUDA_VISIBLE_DEVICES is no change.
    assert "Nothing to be done" in real.build(STAND_IN_JOBS=jobs)
    real.write("model.py", "NAME = 'newer'")
    assert "again: `model.py`" in real.snakemake("--dry-run", *cluster, STAND_IN_JOBS=jobs)


SLURM = """
    devices:
      - name: a100
        slurm: {partition: big, gpu_model: a100, constraint: nvlink, account: lab, time_limit: 2h, exclusive: true}
        resources: {mem_mb: 9000}
      - {name: t4, slurm: {partition: small, account: lab, constraint: '', export_partition: cpu}}
    workloads: [{name: w, command: sh work.sh, gpus: 2}]
"""


MANIFEST = '{"manifest_version": 1, "report": "trace.nsys-rep", "nsys": "nsys", "provenance": {}}'


def sbatch_lines(project, *more):
    """Runs the real SLURM plugin against an sbatch that notes its arguments and refuses the job."""
    lines = project.tools / "sbatch-lines"
    lines.write_text("")
    quoted = """for word; do printf "'%s' " "$(echo "$word" | tr -d "'\\n")"; done"""
    executable(
        project.tools / "bin/sbatch",
        f'#!/bin/sh\n[ "$1" = --test-only ] && exit\necho "$({quoted})" >> {lines}\nexit 1\n',
    )
    for tool, answer in {
        "sacct": "",
        "squeue": "",
        "sinfo": "",
        "scancel": "",
        "srun": "",
        "scontrol": "",
        "sacctmgr": "lab",
        "sshare": "lab",
    }.items():
        executable(project.tools / "bin" / tool, f"#!/bin/sh\necho {answer}\n")
    path = f"{project.tools / 'bin'}{os.pathsep}{os.environ['PATH']}"
    arguments = ["--executor", "slurm", "--jobs", 8, "--slurm-init-seconds-before-status-checks", 1]
    done = project.run("gpuledger", "run", *arguments, *more, PATH=path, USER="test")
    assert done.returncode == 1, done.stdout
    options = [" ".join(shlex.split(line)).partition(" --wrap")[0] for line in lines.read_text().splitlines()]
    assert options, done.stdout
    return {line.partition(" -p ")[2].split()[0]: line for line in options}


def test_the_sbatch_lines_of_captures(project):
    project.configure(SLURM)
    lines = sbatch_lines(project)
    for part in ("-A lab", "--gpus=a100:2", "-C nvlink", "-t 120", "--exclusive", "--nodes=1", "--mem 9000"):
        assert f" {part} " in f"{lines['big']} "
    assert " --gpus=2 " in f"{lines['small']} " and " -t 30 " in lines["small"]
    assert " --mem 24000 " in f"{lines['small']} " and " --cpus-per-task=8 " in f"{lines['small']} "  # for two GPUs
    assert " -C " not in lines["small"] and "--exclusive" not in lines["small"]
    assert project.text("README.md").count(", missing: ") == 2


def test_the_sbatch_lines_of_exports_ask_for_no_gpu(inside):
    inside.configure(SLURM)
    for target in inside.plan().targets.values():
        manifest = inside.write(target.manifest(target.run("1")), MANIFEST)
        with manifest.with_name("trace.nsys-rep").open("wb") as report:
            report.truncate(50_000_000)
    lines = sbatch_lines(inside)
    assert all(" --mem 1600 " in line and "--cpus-per-task=1" in line for line in lines.values())
    assert set(lines) == {"big", "cpu"}
    assert all("rule_export" in line and "--gpus" not in line and "--exclusive" not in line for line in lines.values())


def test_default_resources_beat_ours_and_the_devices_beat_both(project):
    project.configure(SLURM.replace("account: lab, constraint: ''", "constraint: ''"))
    lines = sbatch_lines(project, "--default-resources", "mem_mb=777", "cpus_per_task=3", "slurm_account=lab")
    assert " --mem 9000 " in f"{lines['big']} "
    assert all(f" {part} " in f"{lines['small']} " for part in ("--mem 777", "--cpus-per-task=3", "-A lab"))


def test_slurm_devices_are_not_captured_on_the_login_node(project):
    project.configure(SLURM)
    project.build()
    assert project.new_captures() == []
    assert project.text("README.md").count("not run: it is a SLURM device") == 2
