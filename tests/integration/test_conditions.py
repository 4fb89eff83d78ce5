"""Sampling the GPU through a capture: the real pynvml, over a STAND-IN for the driver's library."""

import ctypes
import subprocess

import pytest

from gpuledger.capture.machine.gpus import probe_machine

from support import SUPPORT, codes, unwrapped
from support.jobs import report

# Idle at a low clock, then throttled by heat. Each state lasts for several samples.
WORKLOAD = """
state() { echo "$@" > gpu.new; mv gpu.new gpu; sleep 1; }
state 210 1 40 1000 0 %(users)s
state 1400 32 88 5000000 99 %(users)s
"""


@pytest.fixture
def driver(inside, monkeypatch):
    library = inside.tools / "libnvidia-ml.so.1"
    subprocess.run(["cc", "-shared", "-fPIC", "-o", library, SUPPORT / "nvml_stand_in.c"], check=True)
    monkeypatch.setattr("pynvml.nvmlLib", ctypes.CDLL(library))
    monkeypatch.setattr("pynvml._nvmlGetFunctionPointer_cache", {})
    monkeypatch.setenv("STAND_IN_GPU", str(inside.write("gpu", "210 1 40 0 0 0\n")))


@pytest.mark.parametrize(("users", "others"), [("0", 0), ("1", 1), ("1 1 2", 2)])
def test_programs_that_draw_count_among_a_gpus_users_once(inside, driver, users, others):
    inside.write("gpu", f"210 1 40 0 0 {users}\n")
    assert [gpu["other_processes"] for gpu in probe_machine().gpus] == [others]


@pytest.mark.parametrize(("users", "others"), [("$$ $$", 0), ("1 $$", 1), ("0 4194999", 0)])
def test_conditions_reach_the_report(inside, driver, monkeypatch, users, others):
    """The first user draws. The last case is a container, whose driver knows the workload by a pid of the host's."""
    monkeypatch.setenv("STAND_IN_REAL_NSYS", "")
    inside.write("work.sh", WORKLOAD % {"users": users})
    target = inside.target("command: sh work.sh")
    analysis = report(target)

    (gpu,) = analysis["provenance"]["conditions"]
    assert 0 < gpu.pop("busy_sample_count") < gpu.pop("sample_count")
    assert gpu == {
        **{"name": "Synthetic GPU", "sm_clock_mhz": 1400, "min_sm_clock_mhz": 1400, "memory_clock_mhz": None},
        **{
            "throttled": {"heat": 1},
            "max_temperature_c": 88,
            "peak_memory_bytes": 5_000_000,
            "other_processes": others,
        },
    }
    assert ("gpu_shared" in codes(analysis["warnings"])) == bool(others)
    assert "up to 88 °C and 5.00 MB; throttled by heat for 100.0%" in unwrapped(
        (target.reports.folder / "report.md").read_text()
    )
