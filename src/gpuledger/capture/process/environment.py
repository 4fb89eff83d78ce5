"""The environment and the argv that a workload runs with."""

import os
import shutil
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

from gpuledger.capture.machine.allocation import allocation_variables
from gpuledger.capture.machine.gpus import BY_BUS, allowed_gpus, probe_machine
from gpuledger.capture.machine.tools import workload_path
from gpuledger.common.errors import RunError, WorkloadError
from gpuledger.common.files import absolute
from gpuledger.common.locations import CUDA_TARGETS
from gpuledger.config.model import Device, Workload

SETUP_SECONDS = 300
# `module` is a shell function, which a batch job does not always inherit.
_LOAD_MODULES = """
type module >/dev/null 2>&1 || for file in /etc/profile.d/{*lmod,modules}.sh; do [ -r "$file" ] && . "$file"; done
set -e
"""


def after_setup(lines: Sequence[str]) -> dict[str, str]:
    """The environment that a device's set-up lines leave behind."""
    if not lines:
        return dict(os.environ)
    script = "\n".join(["exec 9>&1 1>&2", _LOAD_MODULES, *lines, "/usr/bin/env -0 >&9"])
    try:
        done = subprocess.run(
            ["bash", "-c", script], capture_output=True, stdin=subprocess.DEVNULL, timeout=SETUP_SECONDS
        )
    except subprocess.TimeoutExpired:
        raise RunError(f"The device's `setup` lines did not finish in {SETUP_SECONDS} s.") from None
    if done.returncode or not done.stdout:
        reason = (
            f"The device's `setup` lines stopped with status {done.returncode}. Try them in a shell on that machine."
        )
        raise RunError(reason, done.stderr.decode(errors="replace")[-2000:])
    entries = (os.fsdecode(entry).partition("=") for entry in done.stdout.split(b"\0") if entry)
    return {name: value for name, _, value in entries}


def workload_environment(workload: Workload, device: Device, scheduled: bool) -> dict[str, str]:
    base = after_setup(device.setup)
    base = (allocation_variables() if scheduled else {}) | base
    environment = base | workload.env
    environment["PATH"] = workload_path(environment)
    if scheduled:
        return environment | {name: base[name] for name in base.keys() & {"CUDA_VISIBLE_DEVICES"}}
    if 0 < len(device.gpu) < workload.gpus:
        raise RunError(f"The workload needs {workload.gpus} GPUs, but the device's `gpu` names {len(device.gpu)}.")
    return environment | _choosing(device.gpu, environment)


def _choosing(gpus: Sequence[str], environment: Mapping[str, str]) -> dict[str, str]:
    """The variables that leave a program only these GPUs."""
    allowed = environment.get("CUDA_VISIBLE_DEVICES")
    if not gpus or (allowed is not None and not allowed_gpus(allowed)):
        return {}
    if allowed is not None:
        return {"CUDA_VISIBLE_DEVICES": ",".join(_among(allowed_gpus(allowed), gpu) for gpu in gpus)}
    # An index is nvidia-smi's, and by default CUDA numbers the fastest GPU first.
    if environment.get("CUDA_DEVICE_ORDER", BY_BUS) == BY_BUS:
        return {"CUDA_VISIBLE_DEVICES": ",".join(gpus), "CUDA_DEVICE_ORDER": BY_BUS}
    uuids = {str(index): uuid for index, uuid in enumerate(probe_machine().uuids) if uuid}
    return {"CUDA_VISIBLE_DEVICES": ",".join(uuids.get(gpu, gpu) for gpu in gpus)}


def _among(granted: list[str], gpu: str) -> str:
    """Inside an allocation, an index counts among the GPUs that were granted."""
    if gpu.isdigit() and int(gpu) >= len(granted):
        raise RunError(
            f"`gpu: {gpu}` counts within CUDA_VISIBLE_DEVICES, which allows {len(granted)}. "
            "Lower the index, or unset the variable."
        )
    return granted[int(gpu)] if gpu.isdigit() else gpu


def workload_argv(workload: Workload, environment: dict[str, str]) -> list[str]:
    if not Path(workload.workdir).is_dir():
        raise RunError(f"The `workdir` {workload.workdir} is not a folder.")
    if workload.builtin:
        return [sys.executable, str(CUDA_TARGETS / f"{workload.builtin}.py")]
    check_program(workload.command[0], "command", workload, environment)
    for program in workload.launcher[:1]:
        check_program(program, "launcher", workload, environment)
    return workload.command


def find_program(name: str, workload: Workload, environment: Mapping[str, str]) -> Path | None:
    found = shutil.which(Path(workload.workdir, name).absolute() if "/" in name else name, path=environment.get("PATH"))
    return absolute(found) if found else None


def check_program(name: str, key: str, workload: Workload, environment: Mapping[str, str]) -> None:
    if not find_program(name, workload, environment):
        # The reason is published, and a mistaken first word can be anything, such as TOKEN=VALUE.
        reason = f"The program was not found or is not executable. Check `{key}`, `workdir` and PATH."
        raise WorkloadError(reason, f"'{name}' was not found.")
