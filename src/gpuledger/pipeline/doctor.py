"""`gpuledger doctor`: what this machine has, and the remedy for what it lacks."""

import os
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Literal, NamedTuple

from gpuledger.capture.gpus import probe_machine
from gpuledger.capture.tools import find_nvcc, find_tool, remedy, tool_version
from gpuledger.common.errors import InputError
from gpuledger.common.formatting import counted
from gpuledger.config.load import DEFAULT_CONFIG
from gpuledger.config.model import Config
from gpuledger.pipeline.plan import load_plan

# FAIL stops captures; MISSING stops only the feature that the remedy names.
State = Literal["ok", "MISSING", "FAIL"]
PARANOIA = Path("/proc/sys/kernel/perf_event_paranoid")
STRICTEST_WITH_SAMPLING = 2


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
    return [
        _nsight("nsys", config.nsys),
        _nsight("ncu", config.ncu),
        _nvcc(),
        *_driver(),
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
        plan = load_plan([file or DEFAULT_CONFIG], {}, {}, check=True)
    except InputError as error:
        return Config(), Result("config", "FAIL", "not valid", str(error))
    return plan.config, Result("config", "ok", f"{file or DEFAULT_CONFIG}, {counted(len(plan.targets), 'target')}")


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


def _nvcc() -> Result:
    tool = find_nvcc()
    version = tool and tool_version(tool)
    if not version:
        return Result(
            "nvcc", "MISSING", "not on PATH", "Only PyCUDA programs need it. Put the CUDA toolkit's bin/ on PATH."
        )
    return Result("nvcc", "ok", f"{version} at {tool}")


def _driver() -> list[Result]:
    machine = probe_machine()
    install = (
        "Install the NVIDIA driver; in a container, pass `--gpus all`. Analysing traces and submitting jobs need none."
    )
    driver = Result("driver", "ok", f"{machine.driver}, CUDA {machine.cuda}") if machine.driver else None
    gpus = (
        Result("GPUs", "ok", ", ".join(f"{n}: {gpu['name']}" for n, gpu in enumerate(machine.gpus)))
        if machine.gpus
        else None
    )
    return [
        driver or Result("driver", "FAIL", machine.problem or "unknown version", install),
        gpus or Result("GPUs", "FAIL", "none", "Check that `nvidia-smi -L` lists one, or capture on another machine."),
    ]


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
