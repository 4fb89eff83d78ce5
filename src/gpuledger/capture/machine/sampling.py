"""Samples the GPUs' clocks, throttling, temperature, memory and users through a capture. It only reads."""

import os
import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from statistics import median_low
from typing import Any, NamedTuple

import psutil
import pynvml

from gpuledger.capture.machine.gpus import Machine, gpu_users, optional
from gpuledger.common.locations import RANK_MODULE
from gpuledger.formats.analysis import Gpu, GpuConditions

SAMPLE_SECONDS = 0.2
# The bits of NVML's clock event reasons.
_IDLE, _THROTTLED = 0x1, {"power": 0x4 | 0x80, "heat": 0x20 | 0x40, "hardware slowdown": 0x8}


class _Sample(NamedTuple):
    """One reading of a GPU. A value is None where the driver refuses it."""

    sm_clock: int | None
    memory_clock: int | None
    reasons: int | None
    temperature: int | None
    memory: int | None
    is_busy: bool


class _Watched:
    def __init__(self, handle: Any, name: str) -> None:
        self.handle, self.name, self.samples = handle, name, list[_Sample]()
        self.sightings, self.is_ours = Counter[int](), dict[int, bool | None]()
        self.earlier = gpu_users(handle)  # the workload has not started yet

    def sample(self) -> None:
        handle = self.handle
        # Its newer name needs driver 535.
        reasons = optional(pynvml.nvmlDeviceGetCurrentClocksThrottleReasons, handle)
        rates = optional(pynvml.nvmlDeviceGetUtilizationRates, handle)
        # The first version counts what the driver reserves as used. This one needs driver 510.
        memory = optional(pynvml.nvmlDeviceGetMemoryInfo, handle, pynvml.nvmlMemory_v2)
        self.samples.append(
            _Sample(
                sm_clock=optional(pynvml.nvmlDeviceGetClockInfo, handle, pynvml.NVML_CLOCK_SM),
                memory_clock=optional(pynvml.nvmlDeviceGetClockInfo, handle, pynvml.NVML_CLOCK_MEM),
                reasons=reasons,
                temperature=optional(pynvml.nvmlDeviceGetTemperature, handle, pynvml.NVML_TEMPERATURE_GPU),
                memory=None if memory is None else memory.used,
                is_busy=(rates is None or rates.gpu > 0) and not (reasons or 0) & _IDLE,
            )
        )
        for pid in gpu_users(handle) or ():
            self.sightings[pid] += 1
            if pid not in self.is_ours:
                self.is_ours[pid] = _is_descendant(pid)

    @property
    def ran_workload(self) -> bool:
        return any(self.is_ours.values())

    def summary(self) -> GpuConditions:
        def values(name: str, samples: list[_Sample]) -> list[int]:
            return [value for sample in samples if (value := getattr(sample, name)) is not None]

        busy = [sample for sample in self.samples if sample.is_busy]
        sm, memory, reasons = (values(name, busy) for name in ("sm_clock", "memory_clock", "reasons"))
        counts = {name: sum(bool(reason & bits) for reason in reasons) for name, bits in _THROTTLED.items()}
        return GpuConditions(
            name=self.name,
            sample_count=len(self.samples),
            busy_sample_count=len(busy),
            sm_clock_mhz=median_low(sm) if sm else None,
            min_sm_clock_mhz=min(sm, default=None),
            memory_clock_mhz=median_low(memory) if memory else None,
            throttled={name: round(n / len(reasons), 3) for name, n in counts.items() if n} if reasons else None,
            max_temperature_c=max(values("temperature", self.samples), default=None),
            peak_memory_bytes=max(values("memory", self.samples), default=None),
            other_processes=None if self.earlier is None else len(self.earlier | self._later_users()),
        )

    def _later_users(self) -> set[int]:
        """In a container the driver gives the host's pids, and the workload's own would pass for a stranger's.

        One that is seen once and cannot be found may be the workload's too, on its way out.
        """
        others = (pid for pid, ours in self.is_ours.items() if ours is False or (not ours and self.sightings[pid] > 1))
        return set(others) if self.ran_workload else set()


def _is_descendant(pid: int) -> bool | None:
    """Whether the process is ours. A rank that srun started descends from SLURM's daemon, so its command is checked."""
    try:
        parents = psutil.Process(pid).parents()
        return any(up.pid == os.getpid() for up in parents) or any(RANK_MODULE in up.cmdline() for up in parents)
    except psutil.Error:
        return None


@contextmanager
def sampling(machine: Machine, visible: list[Gpu]) -> Iterator[list[GpuConditions]]:
    """Gives a list that, after the block, describes the GPUs that the workload used; or all `visible`, if unknown."""
    conditions, watched, stop = list[GpuConditions](), list[_Watched](), threading.Event()
    with suppress(pynvml.NVMLError):
        if visible:
            pynvml.nvmlInit()
        for index, gpu in zip(machine.indices, machine.gpus, strict=False):
            if any(gpu is chosen for chosen in visible):
                watched.append(_Watched(pynvml.nvmlDeviceGetHandleByIndex(index), gpu["name"]))

    def sample() -> None:
        while watched and not stop.wait(SAMPLE_SECONDS):
            for gpu in watched:
                gpu.sample()

    sampler = threading.Thread(target=sample, daemon=True)
    sampler.start()
    try:
        yield conditions
    finally:
        stop.set()
        sampler.join()
        if visible:
            optional(pynvml.nvmlShutdown)
    conditions += [gpu.summary() for gpu in [gpu for gpu in watched if gpu.ran_workload] or watched]
