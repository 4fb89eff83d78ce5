"""The project and the machine as they are now. Each part is read once for all the captures of a plan."""

import os
from functools import cache, cached_property
from pathlib import Path

from gpuledger.capture.gpus import Machine, probe_machine
from gpuledger.capture.inputs.files import list_files
from gpuledger.capture.inputs.packages import stamp_packages
from gpuledger.capture.tools import tool_version
from gpuledger.common.locations import PACKAGE, RESULTS
from gpuledger.config.load import DEFAULT_CONFIG
from gpuledger.config.model import Config
from gpuledger.pipeline.cache.outputs import Outputs, read_outputs
from gpuledger.pipeline.paths import COMPARISONS, TOP


class Present:
    def __init__(self) -> None:
        self.files, self.packages, self.version = cache(list_files), cache(stamp_packages), cache(tool_version)

    def __reduce__(self) -> tuple[type, tuple[()]]:
        """A job looks for itself."""
        return Present, ()

    @cached_property
    def outputs(self) -> Outputs:
        return read_outputs()

    @cached_property
    def machine(self) -> Machine:
        return probe_machine()


def our_files(config: Config, config_files: tuple[str, ...]) -> list[str]:
    """What is gpuledger's, and no part of the project. That includes a file that its output is being sent to."""
    templates = (Path(own).expanduser() for own in (config.template, *(w.template for w in config.workloads)) if own)
    streams = (Path(f"/proc/{pid}/fd/{stream}") for pid in (os.getpid(), os.getppid()) for stream in (1, 2))
    paths = [
        *(DEFAULT_CONFIG, DEFAULT_CONFIG.with_suffix(".schema.json"), *map(Path, config_files), *templates),
        *(PACKAGE, TOP.raw, COMPARISONS, *(RESULTS / workload.name for workload in config.workloads)),
        *(Path(os.path.realpath(stream)) for stream in streams if os.path.isfile(stream)),  # noqa: PTH113 (never raises)
    ]
    return sorted({os.path.relpath(path) for path in paths})
