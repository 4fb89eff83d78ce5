"""The project and the machine as they are now. Each part is read once for all the captures of a plan."""

import os
import stat
from collections.abc import Iterator
from contextlib import suppress
from functools import cache, cached_property
from pathlib import Path

import psutil

from gpuledger.capture.gpus import Machine, probe_machine
from gpuledger.capture.inputs.files import list_files
from gpuledger.capture.inputs.packages import stamp_packages
from gpuledger.capture.inputs.places import Lookups
from gpuledger.capture.tools import tool_version
from gpuledger.common.locations import PACKAGE, RESULTS
from gpuledger.config.load import DEFAULT_CONFIG
from gpuledger.config.model import Config
from gpuledger.pipeline.cache.outputs import Outputs, read_outputs
from gpuledger.pipeline.paths import COMPARISONS, TOP


class Present(Lookups):
    def __init__(self) -> None:
        super().__init__()
        self.files, self.packages, self.version = cache(list_files), cache(stamp_packages), cache(tool_version)

    def __reduce__(self) -> tuple[type, tuple[()]]:
        """A job looks for itself."""
        return Present, ()

    @cached_property
    def output_files(self) -> list[Path]:
        return _output_files()

    @cached_property
    def outputs(self) -> Outputs:
        return read_outputs()

    @cached_property
    def machine(self) -> Machine:
        return probe_machine()


def our_files(config: Config, config_files: tuple[str, ...], present: Present) -> list[str]:
    """What is gpuledger's, and no part of the project. That includes a file that its output is being sent to."""
    templates = (Path(own).expanduser() for own in (config.template, *(w.template for w in config.workloads)) if own)
    paths = [
        *(DEFAULT_CONFIG, DEFAULT_CONFIG.with_suffix(".schema.json"), *map(Path, config_files), *templates),
        *(PACKAGE, TOP.raw, COMPARISONS, *(RESULTS / workload.name for workload in config.workloads)),
        *present.output_files,
    ]
    return sorted({os.path.relpath(path) for path in paths})


def _output_files() -> list[Path]:
    """Where our output ends up: after `>`, or at the end of pipes, as through `tee`."""
    streams = [Path(f"/proc/{pid}/fd/{stream}") for pid in (os.getpid(), os.getppid()) for stream in (1, 2)]
    files, pipes = list[Path](), set[str]()
    for stream in streams:  # which grows by what each reader of a pipe writes to
        with suppress(OSError):
            if stream.is_file():
                files.append(stream.resolve())
            elif stream.is_fifo() and (pipe := str(stream.readlink())) not in pipes:
                pipes.add(pipe)
                streams += _written_by_readers(pipe)
    return files


def _written_by_readers(pipe: str) -> Iterator[Path]:
    for pid in psutil.pids():
        with suppress(OSError):
            if str(Path(f"/proc/{pid}/fd/0").readlink()) == pipe:
                yield from (own for own in Path(f"/proc/{pid}/fd").iterdir() if own.lstat().st_mode & stat.S_IWUSR)
