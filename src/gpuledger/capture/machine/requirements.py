"""Whether this machine has what a workload `requires`."""

import importlib.util
import os
from functools import cached_property

from gpuledger.capture.machine.gpus import Machine, allowed_gpus, probe_machine, visible_gpus, why_driver_is_too_old
from gpuledger.capture.machine.tools import find_nvcc, find_tool, has_cuda_torch, has_nccl, remedy, tool_version
from gpuledger.config.model import Config, Device, Workload


class Equipment:
    """Each part is probed once, and only if a workload needs it."""

    @cached_property
    def machine(self) -> Machine:
        return probe_machine()

    @cached_property
    def _nvcc_version(self) -> str | None:
        """None without a driver to compare it with."""
        return tool_version(nvcc) if self.machine.cuda and (nvcc := find_nvcc()) else None

    @cached_property
    def _has_cuda_torch(self) -> bool:
        return has_cuda_torch()

    def why_not_captured(self, workload: Workload, device: Device, config: Config) -> str | None:
        requires = workload.requires
        if device.slurm:
            return "it is a SLURM device: run with `--executor slurm --jobs N`"
        if "gpu" in requires and self.machine.problem:
            return f"it needs a GPU, and {self.machine.problem}"
        if "gpu" in requires and not allowed_gpus(os.environ.get("CUDA_VISIBLE_DEVICES", "0")):
            return "it needs a GPU, and CUDA_VISIBLE_DEVICES allows none"
        if "two_gpus" in requires and (count := len(device.gpu or visible_gpus(self.machine, os.environ, False))) < 2:
            return f"it needs two GPUs, and has {count} here"
        if device.setup:
            return None  # those lines may bring the rest
        if "pycuda" in requires and not importlib.util.find_spec("pycuda"):
            return "it needs PyCUDA: use environment.yml, or `pip install pycuda`"
        if "torch" in requires and not self._has_cuda_torch:
            return "it needs a PyTorch that can use this GPU, in gpuledger's environment: `pip install torch`"
        if "nccl" in requires and not has_nccl():
            return "it needs libnccl.so.2 on the library path: `conda install -c conda-forge nccl`, or NVIDIA's package"
        if "nvcc" in requires or "ptx" in requires:
            if not find_nvcc():
                return "it needs nvcc on PATH: use environment.yml, or install the CUDA toolkit"
            if obstacle := why_driver_is_too_old(self.machine, self._nvcc_version, "ptx" in requires):
                return obstacle
        if workload.builtin and not find_tool("nsys", config.nsys):
            return f"nsys was not found. {remedy('nsys').removesuffix('.')}"
        return None
