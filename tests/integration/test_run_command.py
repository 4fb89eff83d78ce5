"""`gpuledger run`: what it prints, what it selects, and how it stops."""

import os
import signal

import pytest

from support import needs_nsys, story
from support.project import small_trace


def test_it_prints_progress_then_each_headline_and_path(project):
    lines = story.set_up(project).gpuledger("run").splitlines()
    headline = project.text("a/local/report.md").split("**")[1]
    assert lines[:2] == ["Capturing a/local", "Capturing b/local"] and len(lines) < 16
    assert lines[-7:-5] == [f"a/local: {headline} (synthetic)", "  results/a/local/report.md"]
    assert lines[-3].startswith("comparison c/local: Inconclusive: ") and lines[-1] == "Index: results/README.md"
    assert project.gpuledger("run").splitlines() == ["Nothing to be done.", *lines[-7:]]
    assert "Building DAG of jobs" in project.gpuledger("run", "--snakemake-output")


def test_workloads_and_targets_are_selected_wherever_they_stand(project):
    project.configure("""
        devices: [{name: x}, {name: y}, {name: far, slurm: {partition: p}}]
        workloads: [{name: export, command: sh work.sh}, {name: 4, command: sh work.sh}]
    """)
    planned = project.gpuledger("run", "--cores", 4, "-n", "export")
    assert "results/export/x/" in planned and "results/export/y/" in planned and "results/4/" not in planned
    assert not (project.folder / "results").exists()
    project.gpuledger("run", "4/y")
    assert [str(file.parent) for file in project.folder.glob("results/*/*/report.md")] == [
        f"{project.folder}/results/4/y"
    ]
    assert "The nearest valid name is 'export/x'" in project.gpuledger("run", "exprot/x", status=2)
    assert "Not run, as it is a SLURM device" in project.gpuledger("run", "4/far", status=1)


def test_snakemakes_own_errors_are_shown(project):
    story.set_up(project)
    assert "unrecognized arguments" in project.gpuledger("run", "--no-such-flag", status=2)
    assert "No rule to produce" in project.gpuledger("run", "results/a/local/nothing.txt", status=1)


@needs_nsys
def test_event_csvs_are_optional_off_the_reports_way_and_never_stale(project):
    def rows():
        return project.text("w/imported/raw/1/csv/cuda_gpu_trace.csv").count("[CUDA memcpy")

    small_trace().save(project.folder / "t.sqlite")
    project.configure("workloads: [{name: w, trace: t.sqlite, event_csvs: true}]")
    project.gpuledger("run")
    assert rows() == 3
    small_trace(2).save(project.folder / "t.sqlite")
    project.gpuledger("run", "results/w/imported/report.md")
    assert not (project.folder / "results/w/imported/raw/1/csv").exists()
    project.gpuledger("run")
    assert rows() == 6


@pytest.mark.parametrize(
    ("program", "send", "number"),
    [
        ("gpuledger", os.killpg, signal.SIGINT),  # Ctrl-C
        ("gpuledger", os.kill, signal.SIGKILL),
        ("snakemake", os.kill, signal.SIGTERM),
        ("snakemake", os.kill, signal.SIGKILL),
        ("snakemake", os.killpg, signal.SIGKILL),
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
    project.snakemake(goal)
    assert project.analysis("a/local")["totals"]["transfer_count"] == 6
    assert not list(project.tools.glob("gpuledger-plan-*")) or send is os.killpg


def test_a_pipeline_that_is_alive_keeps_its_lock(project):
    story.set_up(project)
    pid_file = project.tools / "pid"
    with story.started(project, "snakemake", HANG=str(pid_file)):
        story.wait_until(pid_file.exists)
        assert "cannot be locked" in project.gpuledger("run", status=1)
        assert story.is_alive(int(pid_file.read_text()))
