"""The environment and the argv that a workload runs with."""

import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from gpuledger.capture.allocation import allocation_variables
from gpuledger.capture.tools import workload_path
from gpuledger.common.errors import RunError
from gpuledger.common.locations import CUDA_TARGETS, PACKAGE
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
    allowed = base.get("CUDA_VISIBLE_DEVICES")
    if scheduled:
        environment |= {} if allowed is None else {"CUDA_VISIBLE_DEVICES": allowed}
    else:
        # CUDA numbers GPUs fastest first by default, unlike nvidia-smi.
        environment["CUDA_DEVICE_ORDER"] = "PCI_BUS_ID"
        if 0 < len(device.gpu) < workload.gpus:
            raise RunError(f"The workload needs {workload.gpus} GPUs, but the device's `gpu` names {len(device.gpu)}.")
        if device.gpu:
            environment["CUDA_VISIBLE_DEVICES"] = ",".join(_among(allowed, gpu) for gpu in device.gpu)
    return environment


def _among(allowed: str | None, gpu: str) -> str:
    """Inside an allocation, an index counts among the GPUs that were granted."""
    if not allowed or not gpu.isdigit():
        return gpu
    granted = allowed.split(",")
    if int(gpu) >= len(granted):
        raise RunError(
            f"`gpu: {gpu}` counts within CUDA_VISIBLE_DEVICES, which allows {len(granted)}. "
            "Lower the index, or unset the variable."
        )
    return granted[int(gpu)]


def injecting(environment: Mapping[str, str], folder: Path) -> dict[str, str]:
    """An environment in which Python first runs our sitecustomize, from the new `folder`."""
    folder.mkdir()
    for name in ("sitecustomize.py", "gpuledger_redirect.py"):
        shutil.copy(PACKAGE / "capture" / "injected" / name, folder)
    return {**environment, "PYTHONPATH": os.pathsep.join(filter(None, (str(folder), environment.get("PYTHONPATH"))))}


@contextmanager
def keeping_to_revision(environment: Mapping[str, str]) -> Iterator[Mapping[str, str]]:
    """For a run that is not watched: a revision's Python must still import the revision's modules."""
    with tempfile.TemporaryDirectory(prefix="gpuledger-") as scratch:
        yield injecting(environment, Path(scratch, "python")) if "GPULEDGER_REVISION" in environment else environment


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
    found = shutil.which(Path(workload.workdir, name).absolute() if "/" in name else name, path=environment["PATH"])
    return Path(os.path.normpath(Path(found).absolute())) if found else None


def check_program(name: str, key: str, workload: Workload, environment: Mapping[str, str]) -> None:
    if not find_program(name, workload, environment):
        raise RunError(f"The program '{name}' was not found or is not executable. Check `{key}`, `workdir` and PATH.")
