"""When a capture is made again with its forks traced. libcuda is a STAND-IN, and so is nsys unless it is named."""

import subprocess

import pytest

from support import codes, message, needs_nsys, scope
from support.jobs import capture, report

PROGRAM = """
import ctypes, multiprocessing, os, sys, time, nvtx

def work():
    if sys.argv[1] == "child":
        ctypes.CDLL("./libcuda.so.1")
    if "hang" in sys.argv and "GPULEDGER_TRACES_FORKS" in os.environ:
        time.sleep(600)
    with nvtx.annotate("step"):
        time.sleep(0.4 + (sys.argv[1] == "child"))

if sys.argv[1] == "parent":
    ctypes.CDLL("./libcuda.so.1")
worker = multiprocessing.get_context("fork").Process(target=work)
worker.start()
worker.join()
"""


@pytest.fixture
def forking(inside):
    inside.write("program.py", PROGRAM)
    subprocess.run(["cc", "-shared", "-o", "libcuda.so.1", inside.write("cuda.c", "int cuInit;")], check=True)
    return lambda arguments, keys="": inside.target(f"command: PYTHON program.py {arguments}, {keys}")


def traced(project):
    return ["--trace-fork-before-exec=true" in own["flags"] for own in project.new_captures()]


def test_a_loaders_workers_cause_no_second_capture(forking, inside):
    """The stand-in's trace has GPU work."""
    assert "forks_not_traced" in codes(report(forking("parent"))["warnings"]) and traced(inside) == [False]


def test_no_gpu_work_does_unless_that_was_declared(forking, inside, trace, monkeypatch):
    with trace.range("wait"):
        trace.work(1000)
    monkeypatch.setenv("STAND_IN_DEFAULT_TRACE", str(trace.save(inside.tools / "cpu.sqlite")))
    capture(forking("nobody"))
    assert traced(inside) == [False, True]
    capture(forking("nobody", "expect: [{status: cpu_only}]"))
    assert traced(inside) == [False]


@pytest.mark.capture
@needs_nsys
class TestUnderTheRealNsys:
    def test_a_fork_that_loads_cuda_is_traced(self, forking, real, capsys):
        analysis = report(forking("child"))
        assert "again with its forks traced, since one of them loaded CUDA" in capsys.readouterr().err
        assert scope(analysis, "step")["instances"] == 1 and "forks_used_gpu" not in codes(analysis["warnings"])

    def test_one_that_only_inherits_it_is_not_said_to(self, forking, real):
        warnings = codes(report(forking("parent", "forks: false"))["warnings"])
        assert "forks_not_traced" in warnings and "forks_used_gpu" not in warnings

    def test_a_deadlock_costs_a_wait_and_leaves_the_first_capture(self, forking, real, monkeypatch):
        monkeypatch.setattr("gpuledger.pipeline.stages.capture.FORKS_SLOWDOWN", 1)
        monkeypatch.setattr("gpuledger.pipeline.stages.capture.FORKS_SPARE_SECONDS", 0)
        analysis = report(forking("child hang"))
        assert "timed out" in message(analysis, "forks_failed") and "forks_used_gpu" in codes(analysis["warnings"])
        assert real.processes() == []
