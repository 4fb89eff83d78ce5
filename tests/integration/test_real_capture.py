"""The real `nsys profile`, on programs that need no GPU."""

import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pyarrow.parquet as pq
import pytest

import gpuledger
from gpuledger.capture.machine.gpus import probe_machine
from gpuledger.capture.profilers.nsys_export import EVENT_REPORTS, SUMMARY_REPORTS, export_csv

from support import OLD_NSYS, ROOT, codes, message, needs_nsys, needs_old_nsys, paths, scope
from support.jobs import capture, failure, job, report
from support.project import small_trace

pytestmark = [pytest.mark.capture, needs_nsys]
PROGRAM = """
    import os, signal, subprocess, sys, time, nvtx

    def steps(count, seconds=0.05):
        for _ in range(count):
            with nvtx.annotate("step"), nvtx.annotate("inside", domain="library"):
                time.sleep(seconds)

    with nvtx.annotate("before"):
        print("last words", flush=True)
"""


def target_of(project, code, options=""):
    project.write("program.py", PROGRAM + "".join(f"    {line}\n" for line in code.split("\n")))
    return project.target(f"command: [PYTHON, program.py], {options}")


def own_warnings(analysis):
    """On a machine with a GPU, nsys cannot tell these programs from ones that it failed to trace."""
    return [code for code in codes(analysis["warnings"]) if code not in ("no_cuda_events", "gpu_shared")]


@pytest.mark.skipif(bool(probe_machine().gpus), reason="this machine has a GPU")
def test_the_default_run(real):
    real.snakemake("--configfile", ROOT / "config/config.yaml", SECRET="hush")
    analysis = real.analysis("cpu_only/local")
    assert (analysis["status"], analysis["provenance"]["synthetic"], analysis["warnings"]) == ("cpu_only", False, [])
    assert scope(analysis, "iteration", "preprocessing", "resize")["instances"] == 5
    assert "hush" not in real.text("cpu_only/local/analysis.json")
    assert "--configfile " in analysis["provenance"]["reproduce"]


def test_a_capture_range_lets_the_workload_finish(real):
    analysis = report(target_of(real, "steps(3); open('done', 'w')", "capture_range: step, graphs: node"))
    assert paths(analysis) == [("step",), ("step", "library:inside")] and scope(analysis, "step")["instances"] == 1
    assert Path("done").exists()


def test_a_capture_range_that_repeats_is_analysed_whole(real):
    options = "capture_range: step, nsys_flags: --capture-range-end=repeat, scopes: {iteration: step}"
    target = target_of(real, "for _ in range(3): steps(1); time.sleep(0.5)", options)
    analysis = report(target)
    assert (len(analysis["provenance"]["traces"]), own_warnings(analysis)) == (3, ["reports_joined"])
    assert scope(analysis, "step", "library:inside")["instances"] == 3
    assert [iteration["between_ns"] for iteration in analysis["iterations"]] == [None] * 3
    assert analysis["span_ns"] == scope(analysis, "step")["host_ns"] + 2
    job(target, "export_csv", "1")
    assert len([file for file in target.run("1").event_csvs.glob("nvtx_pushpop*") if "step" in file.read_text()]) == 3


@pytest.mark.parametrize(
    ("code", "reason"),
    [
        ("sys.exit(3)", "exited with status 3.\nIf that status means success, add it to `exit_codes`"),
        ("sys.exit(3) # duration: 60", "exited with status 3"),
        ("time.sleep(600) # timeout: 5", "timed out"),
        ("pass # capture_range: never", "never entered its `capture_range`"),
        ("pass # delay: 60", "ended within its `delay` of 60 s"),
    ],
)
def test_failures(real, capsys, code, reason):
    output = failure(capsys, capture, target_of(real, code, code.partition("# ")[2]))
    assert reason in output and output.endswith("  last words\n")
    assert real.processes() == []


def test_other_exit_codes_and_a_range_that_is_left_open(real):
    code = "nvtx.push_range('outer'); steps(2); sys.exit(3)"
    analysis = report(target_of(real, code, "exit_codes: [0, 3], unprofiled: true"))
    assert scope(analysis, "outer", "step")["instances"] == 2 and own_warnings(analysis) == ["unclosed_ranges"]
    assert 10**8 < analysis["span_ns"] < analysis["provenance"]["profiled_wall_ns"]


def test_a_window_in_time_is_compared_by_its_iterations_only(real, tmp_path):
    code = "signal.signal(signal.SIGTERM, lambda *_: (open('told', 'w'), sys.exit(1))); steps(10_000)"
    target = target_of(real, code, "delay: 3, duration: 1")
    analysis = report(target)
    assert "before" not in {name for path in paths(analysis) for name in path} and analysis["span_ns"] < 1.5e9
    assert scope(analysis, "step")["instances"] > 2 and "timed_window" in own_warnings(analysis)
    assert Path("told").exists() and real.processes() == []
    comparison = gpuledger.compare(*[target.reports.folder] * 2, tmp_path / "c", fail_on="kernel_count")
    assert not comparison["gates"][0]["passed"] and comparison["undecidable"]


@pytest.mark.parametrize(
    "options",
    [
        "nsys_flags: --duration 4 --kill=sigterm",
        "capture_range: step, nsys_flags: --capture-range-end=stop-shutdown",
    ],
)
def test_nsys_may_end_the_workload(real, options):
    assert scope(report(target_of(real, "steps(10_000)", options)), "step")["instances"] >= 1
    assert real.processes() == []


@pytest.mark.parametrize("forks", [False, True])
def test_forked_workers(real, forks):
    code = """import multiprocessing
worker = multiprocessing.get_context('fork').Process(target=steps, args=(3, 0))
worker.start(); worker.join()
subprocess.run(['true'], preexec_fn=lambda: None)"""
    analysis = report(target_of(real, code, f"forks: {forks}"))
    if forks:
        assert scope(analysis, "step")["instances"] == 3 and "forks_traced" in own_warnings(analysis)
        assert "forks_not_traced" not in own_warnings(analysis)
    else:
        assert analysis["status"] == "gpu_not_traced" and "forked 1 child " in message(analysis, "forks_not_traced")


def test_a_compiled_program_that_forks_is_noticed_and_a_subshell_is_not(real):
    real.write("forks.c", "#include <unistd.h>\n#include <sys/wait.h>\nint main() { fork() ? wait(0) : sleep(1); }")
    subprocess.run(["cc", "forks.c", "-o", "forks"], check=True)
    analysis = report(real.target("command: [sh, -c, '(sleep 1; true) & ./forks; wait'], forks: false"))
    assert "forked 1 child " in message(analysis, "forks_not_traced")


def test_a_helper_that_is_left_behind_costs_a_wait_and_not_the_report(real):
    code = "subprocess.Popen(['sleep', '6000'], start_new_session=True); steps(2, 0.5)"
    analysis = report(target_of(real, code, "linger: 1, unprofiled: true"))
    assert (scope(analysis, "step")["instances"], own_warnings(analysis)) == (2, ["helpers_stopped"])
    assert real.processes() == []


def test_a_launcher_may_exit_before_its_worker(real):
    target_of(real, "steps(8, 0.5)")
    analysis = report(real.target("command: [sh, -c, 'PYTHON program.py &'], linger: 1, unprofiled: true"))
    assert (scope(analysis, "step")["instances"], own_warnings(analysis)) == (8, [])
    assert analysis["provenance"]["unprofiled_wall_ns"] > 3.5e9


def test_a_worker_that_outlasts_the_timeout_is_stopped_and_the_report_says_so(real):
    target_of(real, "steps(10_000)")
    analysis = report(real.target("command: [sh, -c, 'PYTHON program.py &'], timeout: 6"))
    assert scope(analysis, "step")["instances"] > 1 and {"workers_stopped", "timed_window"} <= set(
        own_warnings(analysis)
    )


def test_a_capture_without_cuda_tracing_is_not_cpu_only(real):
    analysis = report(target_of(real, "steps(1)", "nsys_flags: -t nvtx"))
    assert (analysis["status"], analysis["totals"]["kernel_count"]) == ("gpu_not_traced", None)


def test_several_processes(real):
    target_of(real, "steps(1)")
    real.write("work.sh", f"for rank in 0 1; do '{sys.executable}' program.py & done; wait")
    analysis = report(real.target("command: sh work.sh, scopes: {iteration: step}"))
    assert [iteration["index"] for iteration in analysis["iterations"]] == [0, 0]


def test_doctor_makes_a_test_capture(real, cli, monkeypatch):
    assert "ok      capture   a test capture has its NVTX range" in cli("doctor").output
    monkeypatch.setenv("NVTX_DISABLE", "1")
    assert "FAIL    capture   a test capture lacks its NVTX range" in cli("doctor").output


@needs_old_nsys
@pytest.mark.skipif(sys.version_info >= (3, 14), reason="no nvtx for this Python works with an old nsys")
def test_the_default_install_under_an_old_nsys(real, monkeypatch):
    monkeypatch.setenv("GPULEDGER_NSYS", OLD_NSYS)
    analysis = report(target_of(real, "steps(10_000)", "duration: 3, scopes: {iteration: step}"))
    assert analysis["provenance"]["nsys_version"].startswith("2023")
    assert analysis["iteration_summary"]["elapsed_ns"]["min"] >= 50_000_000 and analysis["span_ns"] < 3.5e9


@needs_old_nsys
def test_the_csvs_of_an_old_nsys(tmp_path, analyze):
    folder = tmp_path / "csv"
    folder.mkdir()
    small_trace().save(folder / "trace.sqlite")
    export_csv(OLD_NSYS, folder, [*EVENT_REPORTS, *SUMMARY_REPORTS])
    assert ",None," in (folder / "cuda_gpu_trace.csv").read_text()
    theirs, ours = analyze(folder), analyze(folder / "trace.sqlite")
    assert (theirs["totals"], theirs["scopes"]) == (ours["totals"], ours["scopes"])


def test_a_found_loop_its_payloads_and_its_os_calls(real):
    code = "for n in range(4):\n    with nvtx.annotate('step', payload=10 + n): time.sleep(0.02)"
    target = target_of(real, code, "scopes: {find_iterations: true}, nsys_flags: '--trace=cuda,nvtx,osrt'")
    analysis = report(target)
    assert (analysis["loop"]["pattern"], len(analysis["iterations"])) == ("step", 4)
    stored = pq.read_table(target.reports.folder / "tables/ranges.parquet")["payload"].to_pylist()
    assert [payload for payload in stored if payload] == ["10", "11", "12", "13"]
    with closing(sqlite3.connect(target.export(target.run("1")).folder / "trace.sqlite")) as database:
        assert database.execute("SELECT count(*) FROM OSRT_API").fetchone()[0] >= 4


@pytest.mark.skipif(bool(probe_machine().gpus), reason="this machine has a GPU")
def test_gpu_metrics_where_they_cannot_be_sampled(real, capsys):
    said = failure(capsys, capture, target_of(real, "steps(1)", "gpu_metrics: true"))
    assert "nsys cannot sample GPU metrics here" in said and "Illegal --gpu-metrics-device" in said


@needs_old_nsys
def test_an_old_nsys_gets_its_own_flag_for_gpu_metrics(real, monkeypatch):
    monkeypatch.setenv("GPULEDGER_NSYS", OLD_NSYS)
    assert "--gpu-metrics-device=all" in capture(target_of(real, "steps(1)", "gpu_metrics: true"))["nsys_flags"]
