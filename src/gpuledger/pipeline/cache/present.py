"""The project and the machine as they are now. Each part is read once for all the captures of a plan."""

import os
import stat
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path

import psutil

from gpuledger.capture.inputs.files import list_files
from gpuledger.capture.inputs.packages import stamp_packages
from gpuledger.capture.inputs.places import Places, find_places, seen_from_anywhere
from gpuledger.capture.machine.tools import tool_version
from gpuledger.capture.process.environment import workload_environment
from gpuledger.common.errors import InputError
from gpuledger.common.locations import PACKAGE, RESULTS
from gpuledger.config.load import DEFAULT_CONFIG
from gpuledger.config.model import Config
from gpuledger.pipeline.cache.outputs import read_outputs
from gpuledger.pipeline.plan.paths import COMPARISONS, TOP
from gpuledger.pipeline.plan.targets import Target


class Present:
    def __init__(self) -> None:
        self.files, self.packages, self.version = cache(list_files), cache(stamp_packages), cache(tool_version)
        self.places, self.outputs = cache(places_now), read_outputs()


def places_now(target: Target, is_scheduled: bool) -> Places:
    """Where the target's inputs lie, without the programs of a node or of a device's `setup`. Only jobs see those."""
    environment = None
    with suppress(InputError):
        if not (is_scheduled or target.device.setup):
            environment = workload_environment(target.workload, target.device.model_copy(update={"gpu": []}), False)
    places = find_places(target.workload, target.device, environment, target.project.lookups)
    return seen_from_anywhere(places) if is_scheduled else places


def our_files(config: Config, config_files: tuple[str, ...]) -> list[str]:
    """The paths that are gpuledger's and no input of a capture, including any file that our output is sent to."""
    templates = (Path(name).expanduser() for name in (config.template, *(w.template for w in config.workloads)) if name)
    paths = [
        *(DEFAULT_CONFIG, DEFAULT_CONFIG.with_suffix(".schema.json"), *map(Path, config_files), *templates),
        *(PACKAGE, TOP.raw, COMPARISONS, *(RESULTS / workload.name for workload in config.workloads)),
        *_output_files(),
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
                yield from (fd for fd in Path(f"/proc/{pid}/fd").iterdir() if fd.lstat().st_mode & stat.S_IWUSR)
