"""`gpuledger run`: what it prints, what it selects, and how it stops."""

import os
import signal
import subprocess
import sys

import pytest

from gpuledger.synthetic.timeline import Timeline

from support import needs_nsys, story
from support.jobs import job
from support.project import small_trace


def test_it_prints_progress_then_each_headline_and_path(project):
    lines = story.set_up(project).gpuledger("run").splitlines()
    headline = project.text("a/local/report.md").split("**")[1]
    assert lines[:2] == ["Capturing a/local", "Capturing b/local"] and len(lines) < 18
    assert lines[-10:-8] == [f"a/local: {headline.replace('`', '', 2)} (synthetic)", "  results/a/local/report.md"]
    assert (
        lines[-6].startswith("comparison c/local: The median iteration took")
        and lines[-1] == "Index: results/README.md"
    )
    assert "3 runs a side" in lines[-5] and lines[-4].startswith("  The whole run: ")
    assert lines[-3].startswith("  gate transfer_count passed. Within the allowance: 2 became 2")
    again = project.gpuledger("run").splitlines()
    assert [line for line in again if not line.startswith("  Reused: ")] == ["Nothing to be done.", *lines[-10:]]
    assert len(again) == 14
    assert "Building DAG of jobs" in project.gpuledger("run", "--snakemake-output")


def test_workloads_and_targets_are_selected_wherever_they_stand(project):
    project.configure("""
        devices: [{name: x}, {name: y}, {name: far, slurm: {partition: p}}]
        workloads: [{name: export, command: sh work.sh}, {name: 4, command: sh work.sh}]
    """)
    planned = project.gpuledger("run", "--cores", 4, "-n", "export")
    assert "results/export/x/" in planned and "results/export/y/" in planned and "results/4/" not in planned
    assert not (project.folder / "results").exists()
    project.build("4/y")
    assert [str(file.parent) for file in project.folder.glob("results/*/*/report.md")] == [
        f"{project.folder}/results/4/y"
    ]
    assert "The nearest valid name is 'export/x'" in project.build("exprot/x", status=2)
    assert "Not run, as it is a SLURM device" in project.build("4/far", status=1)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--no-such-flag"], "unrecognized arguments: --no-such-flag"),
        (["--config", "nothing"], "Invalid config definition"),
        (["--configfile", "absent.yaml"], "absent.yaml: does not exist"),
        (["--configfile", "config/config.yaml", "a"], "name workloads before it"),
        (["--configfile", "unclosed.yaml"], "unclosed.yaml, line 2"),
        (["c"], "name its sides: gpuledger run a/local b/local"),
    ],
)
def test_a_mistake_in_the_command_gets_one_line(project, arguments, cause):
    story.set_up(project).write("unclosed.yaml", "workloads: [{name: a\n")
    (line,) = project.gpuledger("run", *arguments, status=2).splitlines()
    assert line.startswith("error: ") and cause in line


def test_a_pattern_that_matches_nothing_is_said_under_the_headline(project):
    small_trace().save(project.folder / "t.sqlite")
    project.configure("workloads: [{name: w, trace: t.sqlite, scopes: {iteration: itertaion, expect: [nope]}}]")
    warnings = [line for line in project.build().splitlines() if line.startswith("  warning: ")]
    assert len(warnings) == 2 and "itertaion" in warnings[0] and "nope" in warnings[1]


def test_snakemakes_own_errors_are_shown(project):
    story.set_up(project)
    assert "No rule to produce" in project.gpuledger("run", "results/a/local/nothing.txt", status=1)


@needs_nsys
def test_event_csvs_are_optional_off_the_reports_way_and_never_stale(project, with_stats, capsys):
    def rows():
        return project.text("w/imported/raw/1/csv/cuda_gpu_trace.csv").count("[CUDA memcpy")

    small_trace().save(project.folder / "t.sqlite")
    project.configure("workloads: [{name: w, trace: t.sqlite, event_csvs: true}]")
    project.gpuledger("run")
    assert rows() == 3
    project.write("results/w/imported/raw/1/csv/mine.csv", "mine")
    small_trace(2).save(project.folder / "t.sqlite")
    assert "Moved results/w/imported/raw/1/csv" in project.build()  # which makes no CSVs
    assert not (project.folder / "results/w/imported/raw/1/csv").exists()
    project.gpuledger("run")
    assert (rows(), project.text("w/imported/raw/1/csv.yours/mine.csv")) == (6, "mine")

    without_ranges = Timeline()
    without_ranges.copy("DtoH", 100)
    without_ranges.save(project.folder / "t.sqlite")
    target = project.plan().targets["w/imported"]
    job(target, "export_csv", "1")
    assert "nvtx_pushpop_trace.csv is empty. nsys said: SKIPPED" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("program", "send", "number"),
    [
        ("gpuledger", os.killpg, signal.SIGINT),  # Ctrl-C
        ("gpuledger", os.kill, signal.SIGKILL),
        ("snakemake", os.kill, signal.SIGTERM),
        ("snakemake", os.kill, signal.SIGKILL),
        pytest.param("snakemake", os.killpg, signal.SIGKILL, marks=pytest.mark.slow),
    ],
)
def test_stopping_the_pipeline_stops_its_workload_and_the_next_run_works(project, program, send, number):
    story.set_up(project)
    pid_file, goal = project.tools / "pid", "results/a/local/raw/checked"
    with story.started(project, program, goal, HANG=str(pid_file)) as process:
        story.wait_until(lambda: pid_file.exists() and pid_file.read_text().strip())
        send(process.pid, number)
        process.wait(60)
        story.wait_until(lambda: not story.is_alive(int(pid_file.read_text())), 20)
    output = (project.tools / "output").read_text()
    assert "Traceback" not in output
    if number == signal.SIGINT:
        assert process.returncode == 130 and "Interrupted" in output
    # Only a kill leaves Snakemake's own marks behind.
    project.snakemake(goal) if (program, number) == ("snakemake", signal.SIGKILL) else project.build("a")
    assert project.analysis("a/local")["totals"]["transfer_count"] == 6


def test_a_pipeline_that_is_alive_keeps_its_lock(project):
    story.set_up(project)
    pid_file = project.tools / "pid"
    with story.started(project, "snakemake", HANG=str(pid_file)):
        story.wait_until(pid_file.exists)
        waiting, refusal = project.gpuledger("run", status=1).splitlines()
        assert "Waiting up to" in waiting and refusal.startswith("error: another pipeline in this folder")
        assert story.is_alive(int(pid_file.read_text()))


def test_a_second_pipeline_goes_on_when_the_first_ends(project):
    story.set_up(project)
    pid_file, output = project.tools / "pid", project.tools / "output"
    with story.started(project, "snakemake", HANG=str(pid_file)) as first:
        story.wait_until(pid_file.exists)
        output.unlink()
        with story.started(project, "gpuledger", "b") as second:
            story.wait_until(lambda: "Waiting up to" in output.read_text())
            first.terminate()
            assert second.wait(120) == 0, output.read_text()
    assert project.analysis("b/local")["totals"]["transfer_count"] == 6


def test_it_ends_when_nobody_reads_its_output(project):
    project.configure("workloads: [{name: w, command: sh work.sh}]")
    command = f"'{sys.executable}' -m gpuledger run 2>&1 | true"
    subprocess.run(command, shell=True, cwd=project.folder, env=project.environment(), timeout=60, check=True)
    assert project.processes() == []
