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
    benchmark: "copies.tsv"
    shell: "grep -c memcpy {input} > {output}"

rule count_words:
    input: "results/w/local/summary.md"
    output: "words.txt"
    shell: "wc -w {input} > {output}"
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
    goals = "kernels/w/local.txt", "copies.txt", "words.txt"
    story.edit(project, "w", copies=1)
    make(*goals)
    assert [project.text(f"../{goal}") for goal in goals[:2]] == ["6 of 6 kernels are booked\n", "3\n"]
    assert not (project.folder / "results/w/local/raw/1/trace.sqlite").exists()
    project.write("my.yaml", f"{(project.folder / 'my.yaml').read_text()}  # a comment")
    assert "Nothing to be done" in make(*goals)

    story.edit(project, "w", copies=2)
    make("copies.txt")
    assert project.text("../copies.txt") == "6\n" and len(project.new_captures()) == 2

    story.edit(project, "w", copies=3)
    for asked in (goals[2:], goals):  # the second time, the failing result is built and published already
        said = make(*asked, status=1)
        assert "transfer_count is 9" in said and "rule count_" not in said
    assert "not what the workload declared" in project.text("w/local/report.md")
    assert len(project.new_captures()) == 1


def test_a_users_rule_gets_no_leftover_copy_and_no_result_that_cannot_be_made(project):
    trace = small_trace().save(project.folder / "t {1}.sqlite")
    project.configure("workloads: [{name: w, trace: 't {1}.sqlite'}]")
    project.build()
    make = own_workflow(project, "trace: 't {1}.sqlite'}, {name: other, command: sh work.sh, requires: gpu")
    project.write("results/w/imported/raw/1/trace.sqlite", "left by a rule that failed")
    make("kernels/w/imported.txt")
    assert project.text("../kernels/w/imported.txt") == "6 of 6 kernels are booked\n"
    project.variables["CUDA_VISIBLE_DEVICES"] = ""
    assert "other/local cannot be made, as it needs a GPU" in make("kernels/other/local.txt", status=1)
    trace.unlink()
    (project.folder / "kernels/w/imported.txt").unlink()
    assert "}.sqlite does not exist" in make("kernels/w/imported.txt", status=1)


def test_a_dry_run_reads_as_the_stages_with_the_commit_as_a_wildcard(repo):
    repo.configure("workloads: [{name: w, command: 'sh work.sh {n}', parameters: {n: [1]}}]")
    story.commit(repo)
    planned, commit = repo.gpuledger("run", "-np", "--against", "HEAD"), repo.git("rev-parse", "HEAD")[:12]
    scripts = re.findall(r"scripts/(\w+)\.py --plan \S+ --target w/local/variants/n-1 ", planned)
    assert list(dict.fromkeys(scripts)) == ["capture", "export", "attribute", "analyse", "render", "publish"]
    assert f"workload=w, device=local, variant=/variants/n-1, commit=_at.{commit}, run=3," in planned
    assert "Forced execution" not in planned.partition("rule publish:")[0]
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
