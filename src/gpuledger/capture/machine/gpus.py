"""What the NVIDIA driver says about this machine's GPUs."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from itertools import takewhile
from typing import Any

import pynvml

from gpuledger.common.errors import RunError
from gpuledger.formats.analysis import Gpu

BY_BUS = "PCI_BUS_ID"


@dataclass
class Machine:
    gpus: list[Gpu] = field(default_factory=list)  # in nvidia-smi's order
    uuids: list[str] = field(default_factory=list)
    driver: str | None = None
    cuda: str | None = None
    problem: str | None = None  # why there is no GPU
    inaccessible: int = 0  # GPUs that the driver counts but that cannot be opened. CUDA does not number them
    indices: list[int] = field(default_factory=list)  # NVML's own, of `gpus`


def probe_machine() -> Machine:
    try:
        pynvml.nvmlInit()
    except pynvml.NVMLError as error:
        return Machine(problem=f"no NVIDIA driver answers ({error})")
    try:
        # One that has fallen off the bus, or that a cgroup hides, must not hide the others.
        handles = [optional(pynvml.nvmlDeviceGetHandleByIndex, index) for index in range(pynvml.nvmlDeviceGetCount())]
        names = [None if handle is None else optional(pynvml.nvmlDeviceGetName, handle) for handle in handles]
        usable = [(handle, name) for handle, name in zip(handles, names, strict=True) if name]
        cuda = optional(pynvml.nvmlSystemGetCudaDriverVersion)
        return Machine(
            gpus=[_describe(handle, name) for handle, name in usable],
            uuids=[optional(pynvml.nvmlDeviceGetUUID, handle) or "" for handle, _ in usable],
            indices=[index for index, name in enumerate(names) if name],
            driver=optional(pynvml.nvmlSystemGetDriverVersion),
            cuda=f"{cuda // 1000}.{cuda % 1000 // 10}" if cuda else None,
            problem=None if usable else f"the NVIDIA driver lists no GPU{' that can be accessed' * bool(handles)}",
            inaccessible=len(handles) - len(usable),
        )
    except pynvml.NVMLError as error:
        return Machine(problem=f"the NVIDIA driver cannot list its GPUs ({error})")
    finally:
        pynvml.nvmlShutdown()


def optional(query: Callable[..., Any], *arguments: Any) -> Any:
    """Containers, WSL and MIG each refuse some queries."""
    try:
        return query(*arguments)
    except pynvml.NVMLError:
        return None


def gpu_users(handle: Any) -> set[int] | None:
    """The pids that have the GPU open. The driver lists graphics programs apart, and they take turns on it too."""
    computing = optional(pynvml.nvmlDeviceGetComputeRunningProcesses, handle)
    drawing = optional(pynvml.nvmlDeviceGetGraphicsRunningProcesses, handle)
    return None if computing is None else {user.pid for user in (*computing, *(drawing or ()))}


def _describe(handle: Any, name: str) -> Gpu:
    processes = gpu_users(handle)
    return Gpu(
        name=name,
        sm_clock_mhz=optional(pynvml.nvmlDeviceGetClockInfo, handle, pynvml.NVML_CLOCK_SM),
        max_sm_clock_mhz=optional(pynvml.nvmlDeviceGetMaxClockInfo, handle, pynvml.NVML_CLOCK_SM),
        memory_clock_mhz=optional(pynvml.nvmlDeviceGetClockInfo, handle, pynvml.NVML_CLOCK_MEM),
        other_processes=None if processes is None else len(processes),
    )


def allowed_gpus(variable: str) -> list[str]:
    """The entries of CUDA_VISIBLE_DEVICES. CUDA stops at the first that names no GPU, as -1 does."""
    return list(takewhile(re.compile(r"\d+|(GPU|MIG)-.+").fullmatch, map(str.strip, variable.split(","))))


def visible_gpus(machine: Machine, environment: Mapping[str, str], scheduled: bool) -> list[Gpu]:
    """The GPUs that a program with this environment can use, or all if that cannot be told."""
    chosen = environment.get("CUDA_VISIBLE_DEVICES")
    if chosen is None or not machine.gpus or "MIG-" in chosen:
        return machine.gpus  # a MIG slice cannot be traced back to its GPU by name
    is_order_known = environment.get("CUDA_DEVICE_ORDER") == BY_BUS or len({gpu["name"] for gpu in machine.gpus}) == 1
    visible = list[Gpu]()
    for entry in allowed_gpus(chosen):
        matches = [
            n
            for n, uuid in enumerate(machine.uuids)
            if entry == str(n) or (entry[:4] == "GPU-" and uuid.startswith(entry))
        ]
        # A job's cgroup hides the other GPUs, and renumbers these.
        if (not matches and scheduled) or (matches and entry.isdigit() and not is_order_known and not scheduled):
            return machine.gpus
        if not matches and not visible:
            raise RunError(
                f"This machine has no GPU {entry}. `nvidia-smi -L` lists the {len(machine.gpus)} that it has."
            )
        if not matches:
            break
        visible.append(machine.gpus[matches[0]])
    return visible


def why_driver_is_too_old(machine: Machine, nvcc_version: str | None, uses_ptx: bool) -> str | None:
    """Compiled kernels run on any driver of nvcc's major version. PTX needs one as new as nvcc itself."""
    if not machine.cuda or not nvcc_version:
        return None
    driver, nvcc = (
        [int(part) for part in version.split(".")[: 1 + uses_ptx]] for version in (machine.cuda, nvcc_version)
    )
    if nvcc <= driver:
        return None
    return (
        f"the driver supports CUDA {machine.cuda}, and cannot load {'PTX' if uses_ptx else 'kernels'} from nvcc "
        f"{nvcc_version}: upgrade the driver, or put nvcc {machine.cuda} first on PATH"
    )


def is_expected_gpu(expected: str, name: str) -> bool:
    """Whole words, in any case and with any separator: `a10` fits an A10 and not an A100."""
    wanted, words = (re.findall(r"[a-z0-9]+", text.lower()) for text in (expected, name))
    return any(words[start : start + len(wanted)] == wanted for start in range(len(words)))


def checked_gpus(machine: Machine, environment: Mapping[str, str], scheduled: bool, expected: str | None) -> list[Gpu]:
    """The GPUs that the workload can use. Raises RunError if they are not what the device expects."""
    gpus = visible_gpus(machine, environment, scheduled)
    check_expected_gpu(expected, [gpu["name"] for gpu in gpus], each=gpus is not machine.gpus)
    return gpus


def check_expected_gpu(expected: str | None, names: list[str], each: bool = True) -> None:
    """With `each`, every name must fit. Otherwise it is unknown which GPU is used, and one that fits is enough."""
    if expected and not (names and (all if each else any)(is_expected_gpu(expected, name) for name in names)):
        raise RunError(
            f"The device expects the GPU '{expected}', but the job got {', '.join(names) or 'no GPU'}. "
            "Correct the device's `gpu`, partition or constraint, or its `expect_gpu`."
        )
