"""The sources that a workload's config names, and their digests."""

import glob
import os
from collections.abc import Iterator
from pathlib import Path

from gpuledger.common.digests import DigestCache
from gpuledger.common.errors import InputError
from gpuledger.common.locations import CUDA_TARGETS, RESULTS
from gpuledger.config.model import Workload

SCRIPT_SUFFIXES = (".py", ".sh", ".jl")


def source_digests(workload: Workload, cache: DigestCache) -> dict[str, str]:
    """Digests of the declared sources. They are in a capture's key, so no release may change which files count."""
    digests = {}
    for name, file in sorted(dict(_source_files(workload)).items()):
        if (digest := cache.of(file)) is None:
            raise InputError(f"{file}: a source of '{workload.name}' cannot be read. Check its permissions.")
        digests[name] = digest
    return digests


def _source_files(workload: Workload) -> Iterator[tuple[str, Path]]:
    if workload.builtin:
        shared = [CUDA_TARGETS / name for name in ("support.py", "spin.cuh", "device_marks.py", "device_marks.cuh")]
        program = [file for file in CUDA_TARGETS.glob(f"{workload.builtin}.*") if file.suffix != ".yaml"]
        yield from ((f"cuda_targets/{file.name}", file) for file in program + shared * ("pycuda" in workload.requires))
    # The program and its scripts. With `build`, they may be its products.
    for position, argument in enumerate([] if workload.build else workload.command):
        file = Path(workload.workdir, argument)
        is_program = not position and "/" in argument and not argument.startswith("/")
        if (is_program or argument.endswith(SCRIPT_SUFFIXES)) and len(argument) < 255 and file.is_file():
            yield str(file), file
    for source in workload.sources:
        yield from ((str(file), file) for file in _files(_meant(source, workload), include_hidden=False))


def source_paths(workload: Workload) -> list[Path]:
    """What `sources` names: a folder whole, and of a glob all that it matches, hidden files too."""
    paths = (_meant(source, workload) for source in workload.sources)
    return [file for path in paths for file in ([path] if path.exists() else _files(path, include_hidden=True))]


def shared_path(name: str, workload: Workload) -> Path:
    """Resolves an entry of `shared`: from the project's folder, or else from the `workdir`."""
    for base in (".", workload.workdir):
        path = Path(os.path.normpath(Path(base).resolve() / Path(name).expanduser()))
        if os.path.lexists(path) and not Path(workload.workdir).resolve().is_relative_to(path):
            return path
    raise InputError(
        f"workload '{workload.name}': `shared` names {name}, which is missing, or holds the whole `workdir`."
    )


def _meant(source: str, workload: Workload) -> Path:
    """Resolves an entry of `sources`: from the project's folder, or else from the `workdir`."""
    for include_hidden in (False, True):
        for path in (Path(base) / Path(source).expanduser() for base in (".", workload.workdir)):
            if any(_files(path, include_hidden)):
                return path
    raise InputError(
        f"workload '{workload.name}': `sources` names {source}, which matches no file. "
        "Paths start at the project's folder."
    )


def _files(path: Path, include_hidden: bool) -> Iterator[Path]:
    pattern = (glob.escape(str(path)) if path.exists() else str(path)) + "/**" * path.is_dir()
    for file in map(Path, glob.iglob(pattern, recursive=True, include_hidden=include_hidden)):  # noqa: PTH207
        if (
            file.is_file()
            and "__pycache__" not in file.parts
            and not file.absolute().is_relative_to(RESULTS.absolute())
        ):
            yield file
