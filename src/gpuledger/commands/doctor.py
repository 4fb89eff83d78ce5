"""`gpuledger doctor`: what this machine has, and the remedy for what it lacks."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from importlib.metadata import version as version_of
from pathlib import Path
from typing import Literal, NamedTuple

from gpuledger.capture.machine.gpus import Machine, probe_machine, why_driver_is_too_old
from gpuledger.capture.machine.tools import OLD_NVTX_ADVICE, find_nvcc, find_tool, needs_old_nvtx, remedy, tool_version
from gpuledger.capture.profile import profile
from gpuledger.capture.profilers.nsys_export import export_sqlite
from gpuledger.common.errors import InputError
from gpuledger.common.formatting import counted
from gpuledger.common.locations import PACKAGE
from gpuledger.config.load import DEFAULT_CONFIG
from gpuledger.config.model import Config, Device, Workload
from gpuledger.pipeline.planning import load_plan

# FAIL stops captures; MISSING stops only the feature that the remedy names.
State = Literal["ok", "MISSING", "FAIL"]
PARANOIA = Path("/proc/sys/kernel/perf_event_paranoid")
STRICTEST_WITH_SAMPLING = 2
TRIAL_SECONDS = 120


class Result(NamedTuple):
    subject: str
    state: State
    detail: str
    remedy: str = ""

    def lines(self) -> Iterator[str]:
        yield f"{self.state:8}{self.subject:10}{self.detail}"
        yield from (f"{'':18}{line}" for line in self.remedy.splitlines())


def examine(config_file: Path | None) -> list[Result]:
    config, about_config = _config(config_file)
    machine, nsys = probe_machine(), _nsight("nsys", config.nsys)
    return [
        nsys,
        _nsight("ncu", config.ncu),
        _nvcc(machine),
        *_driver(machine),
        *([_test_capture(config, machine)] if nsys.state == "ok" else []),
        _pycuda(),
        _sampling(),
        about_config,
    ]


def _config(file: Path | None) -> tuple[Config, Result]:
    if file is None and not DEFAULT_CONFIG.exists():
        return Config(), Result(
            "config", "MISSING", f"no {DEFAULT_CONFIG}", "The pipeline needs one: run `gpuledger init`."
        )
    try:
        plan = load_plan([file or DEFAULT_CONFIG])
        if plan.problems:
            raise InputError(plan.problems)
    except InputError as error:
        return Config(), Result("config", "FAIL", "not valid", str(error))
    return plan.project.config, Result(
        "config", "ok", f"{file or DEFAULT_CONFIG}, {counted(len(plan.targets), 'target')}"
    )


def _nsight(name: str, configured: str | None) -> Result:
    state: State = "FAIL" if name == "nsys" else "MISSING"
    try:
        tool = find_tool(name, configured)
    except InputError as error:
        return Result(name, "FAIL", "not found", str(error))
    version = tool and tool_version(tool)
    if not version:
        purpose = "Captures need it." if name == "nsys" else "Only `metrics` need it."
        return Result(name, state, f"{tool} does not run" if tool else "not found", f"{purpose} {remedy(name)}")
    return Result(name, "ok", f"{version} at {tool}")


def _nvcc(machine: Machine) -> Result:
    tool = find_nvcc()
    version = tool and tool_version(tool)
    if not version:
        return Result(
            "nvcc", "MISSING", "not on PATH", "Only PyCUDA programs need it. Put the CUDA toolkit's bin/ on PATH."
        )
    for uses_ptx, affected in ((False, "No built-in CUDA target can run"), (True, "`device_launch` cannot run")):
        if obstacle := why_driver_is_too_old(machine, version, uses_ptx):
            return Result(
                "nvcc", "MISSING", f"{version} at {tool} is newer than the driver", f"{affected}: {obstacle}."
            )
    return Result("nvcc", "ok", f"{version} at {tool}")


def _driver(machine: Machine) -> list[Result]:
    install = (
        "Install the NVIDIA driver; in a container, pass `--gpus all`. Analysing traces and submitting jobs need none."
    )
    driver = Result("driver", "ok", f"{machine.driver}, CUDA {machine.cuda}") if machine.driver else None
    names = [f"{number}: {gpu['name']}" for number, gpu in enumerate(machine.gpus)]
    names += [f"and {machine.inaccessible} that cannot be accessed"] * bool(machine.inaccessible)
    gpus = Result("GPUs", "ok", ", ".join(names)) if machine.gpus else None
    return [
        driver or Result("driver", "FAIL", machine.problem or "unknown version", install),
        gpus or Result("GPUs", "FAIL", "none", "Check that `nvidia-smi -L` lists one, or capture on another machine."),
    ]


def _test_capture(config: Config, machine: Machine) -> Result:
    """Captures, exports and reads a tiny program, as the pipeline would."""
    from gpuledger.trace.reading import read_trace

    program = PACKAGE / "capture" / "injected" / "trial.py"
    command = [sys.executable, "-P", str(program), *["gpu"] * bool(machine.gpus)]
    workload = Workload(name="trial", command=command, timeout=TRIAL_SECONDS)
    with tempfile.TemporaryDirectory(prefix="gpuledger-doctor-") as scratch:
        folder = Path(scratch)
        try:
            made = profile(workload, Device(name="trial"), config, folder, folder / "log")
            trace = read_trace([export_sqlite(made.manifest["nsys"], folder / made.manifest["report"], folder)])
        except InputError as error:
            return Result("capture", "FAIL", "a test capture failed", str(error))
    if not len(trace.ranges):
        is_old = needs_old_nvtx(made.manifest["provenance"]["nsys_version"])
        advice = OLD_NVTX_ADVICE if is_old else "Unset NVTX_DISABLE, and detach any other profiler."
        return Result("capture", "FAIL", f"a test capture lacks its NVTX range, with nvtx {version_of('nvtx')}", advice)
    if machine.gpus and not len(trace.operations):
        advice = f"Use an nsys at least as new as the driver (CUDA {machine.cuda}), and detach any other profiler."
        return Result("capture", "FAIL", "a test capture lacks its GPU work", advice)
    return Result("capture", "ok", f"a test capture has its NVTX range{' and its GPU work' * bool(machine.gpus)}")


def _pycuda() -> Result:
    # In a process of its own, since a broken build can crash on import.
    code = "import pycuda, pycuda.driver; print(pycuda.VERSION_TEXT)"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, errors="replace")
    if done.returncode:
        cause = (done.stderr.strip().splitlines() or ["crashed on import"])[-1]
        return Result(
            "PyCUDA",
            "MISSING",
            cause,
            "Only the built-in CUDA targets need it. Use environment.yml, or `pip install pycuda`.",
        )
    return Result("PyCUDA", "ok", done.stdout.strip())


def _sampling() -> Result:
    try:
        level = int(PARANOIA.read_text())
    except (OSError, ValueError):
        return Result(
            "sampling",
            "MISSING",
            "this kernel has no perf events",
            "Only `backtraces` need them. Use a standard Linux kernel.",
        )
    if level > STRICTEST_WITH_SAMPLING and os.geteuid():
        setting = f"kernel.perf_event_paranoid={STRICTEST_WITH_SAMPLING}"
        fix = f"Only `backtraces` need it. Ask an administrator for `sysctl {setting}`."
        return Result("sampling", "MISSING", f"not permitted: perf_event_paranoid is {level}", fix)
    return Result("sampling", "ok", f"perf_event_paranoid is {level}")
