"""The profilers, by the name that a workload gives."""

from gpuledger.capture.profilers.interface import Profiler
from gpuledger.capture.profilers.nsys import Nsys
from gpuledger.capture.profilers.torch import Torch

PROFILERS: dict[str, type[Profiler]] = {"nsys": Nsys, "torch": Torch}
