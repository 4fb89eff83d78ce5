"""Opt-in, with `tools/test -m capture`: these run the real `nsys profile`. They need no GPU."""

import sys

import psutil
import pytest

from support import NSYS, ROOT, needs_nsys, scope

pytestmark = [pytest.mark.capture, needs_nsys]
PROGRAM = """
    import os, sys, time, nvtx

    with nvtx.annotate("before"):
        pass
    with nvtx.annotate("window"), nvtx.annotate("inside", domain="library"):
        time.sleep(0.05)
    open("pid", "w").write(str(os.getpid()))
    print("last words", flush=True)
    exec(sys.argv[1])
"""


def run(project, statement="pass", options="", status=0):
    project.write("program.py", PROGRAM)
    project.configure(f"workloads: [{{name: w, command: ['{sys.executable}', program.py, '{statement}'], {options}}}]")
    return project.snakemake(status=status, GPULEDGER_NSYS=NSYS, SECRET="hush")


def test_the_default_run(project):
    project.snakemake("--configfile", ROOT / "config/config.yaml", GPULEDGER_NSYS=NSYS)
    analysis = project.analysis("cpu_only/local")
    assert (analysis["status"], analysis["provenance"]["synthetic"], analysis["warnings"]) == ("cpu_only", False, [])
    assert scope(analysis, "iteration", "preprocessing", "resize")["instances"] == 5


def test_a_capture_range_lets_the_workload_finish(project):
    run(project, options="capture_range: window, graphs: node, backtraces: true")
    names = {name for own in project.analysis("w/local")["scopes"] for name in own["path"]}
    assert "library:inside" in names and "before" not in names
    assert (project.folder / "pid").exists()
    assert "hush" not in project.text("w/local/analysis.json")


def test_several_processes(project):
    project.write("program.py", PROGRAM)
    project.write("work.sh", f"for rank in 0 1; do '{sys.executable}' program.py pass & done; wait")
    project.configure("workloads: [{name: w, command: sh work.sh, scopes: {iteration: window}}]")
    project.snakemake(GPULEDGER_NSYS=NSYS)
    assert [iteration["index"] for iteration in project.analysis("w/local")["iterations"]] == [0, 0]


@pytest.mark.parametrize(
    ("statement", "options", "reason"),
    [
        ("sys.exit(3)", "", "exited with status 3"),
        ("time.sleep(600)", "timeout: 15", "timed out"),
        ("pass", "capture_range: never", "never entered its `capture_range`"),
    ],
)
def test_failures(project, statement, options, reason):
    output = run(project, statement, options, status=1)
    assert reason in output and "  last words" in output
    assert not psutil.pid_exists(int((project.folder / "pid").read_text()))
    assert [p for p in psutil.process_iter(["name", "cwd"]) if p.info["cwd"] == str(project.folder)] == []
