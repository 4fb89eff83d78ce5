"""The workflow as a Snakemake user meets it: its commands, and their own rules."""

import json
import re
import subprocess

from support import ROOT, needs_nsys, story
from support.project import small_trace

MANUAL = (ROOT / "docs/pipeline.md").read_text()
CSV_RULE = """
rule count_copies:
    input: "results/w/local/raw/1/csv/cuda_gpu_trace.csv"
    output: "copies.txt"
    shell: "grep -c memcpy {input} > {output}"
"""


def own_workflow(project, workload, more=""):
    """The manual's Snakefile. Returns a function that asks it for some files."""
    project.write("Snakefile", "\n".join([*re.findall(r"(?s)```snakemake\n(.*?)```", MANUAL), more]))
    project.write("my.yaml", f"gpuledger: {{workloads: [{{name: w, {workload}}}]}}")

    def make(*names, status=0):
        done = project.run("snakemake", *names, "-c", 2, "--configfile", "my.yaml")
        assert done.returncode == status, done.stdout
        return done.stdout

    return make


@needs_nsys
def test_a_users_rule_gets_the_analysis_the_sqlite_and_the_csvs_current_and_checked(project, with_stats):
    make = own_workflow(project, "command: sh w.sh, expect: [{transfer_count: {max: 6}}]", CSV_RULE)
    goals = "kernels/w/local.txt", "copies.txt"
    story.edit(project, "w", copies=1)
    make(*goals)
    assert [project.text(f"../{goal}") for goal in goals] == ["6 of 6 kernels are booked\n", "3\n"]
    assert not (project.folder / "results/w/local/raw/1/trace.sqlite").exists()
    assert "Nothing to be done" in make(*goals)

    story.edit(project, "w", copies=2)
    make("copies.txt")
    assert project.text("../copies.txt") == "6\n" and len(project.new_captures()) == 2

    story.edit(project, "w", copies=3)
    for goal in goals:  # the second finds the failing result built and published, and must not take it either
        said = make(goal, status=1)
        assert "transfer_count is 9" in said and "rule count_" not in said
    assert "not what the workload declared" in project.text("w/local/report.md")
    assert len(project.new_captures()) == 1


def test_a_users_rule_does_not_get_an_analysis_that_cannot_be_checked(project):
    trace = small_trace().save(project.folder / "t.sqlite")
    make = own_workflow(project, "trace: t.sqlite}, {name: other, command: sh work.sh")
    make("kernels/w/imported.txt")
    trace.unlink()
    (project.folder / "kernels/w/imported.txt").unlink()
    assert "t.sqlite does not exist" in make("kernels/w/imported.txt", status=1)


def test_a_dry_run_reads_as_the_stages_with_the_commit_as_a_wildcard(repo):
    repo.configure("workloads: [{name: w, command: 'sh work.sh {n}', parameters: {n: [1]}}]")
    story.commit(repo)
    planned, commit = repo.gpuledger("run", "-np", "--against", "HEAD"), repo.git("rev-parse", "HEAD")[:12]
    scripts = re.findall(r"scripts/(\w+)\.py --plan \S+ --target w/local/variants/n-1 ", planned)
    assert list(dict.fromkeys(scripts)) == ["capture", "export", "attribute", "analyse", "render", "publish"]
    assert f"workload=w, device=local, variant=/variants/n-1, commit=_at.{commit}, run=3," in planned
    assert "receipt.json" not in planned and not (repo.folder / "results").exists()


def test_a_failed_jobs_command_runs_by_hand(project):
    project.write("work.sh", "test -e ../tools/ready")
    project.configure("workloads: [{name: w, command: sh work.sh, env: {KEY: hush}}]")
    said = project.snakemake("-p", status=1)
    command = re.search(r"Shell command: (.*)", said)[1]
    (log,) = project.folder.glob("results/w/local/raw/logs/capture-*.log")
    assert f"To run this job by hand: {command}" in log.read_text() and "hush" not in said
    assert [file.stat().st_mode & 0o077 for file in project.folder.glob("results/raw/plans/*")] == [0]

    def by_hand(**variables):
        project.new_captures()
        subprocess.run(command, shell=True, cwd=project.folder, env=project.environment() | variables, check=True)
        assert project.new_captures()[0]["environment"]["KEY"] == "hush"

    (project.tools / "ready").touch()
    by_hand(BATCH="8")  # which the pipeline's own environment lacks
    assert "again: the variable `BATCH` changed" in project.snakemake("-n")
    by_hand()
    project.build()
    assert project.new_captures() == [] and json.loads(project.text("w/local/analysis.json"))["status"] == "gpu"
