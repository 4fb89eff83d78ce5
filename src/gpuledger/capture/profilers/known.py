"""The profilers, by the name that a manifest records."""

from gpuledger.capture.profilers.interface import Profiler
from gpuledger.capture.profilers.nsys import Nsys

PROFILERS: dict[str, type[Profiler]] = {"nsys": Nsys}
DEFAULT_PROFILER = "nsys"  # also of every manifest that names none
