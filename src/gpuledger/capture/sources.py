"""The sources that a workload's config names, and their digests."""

import glob
import os
from collections.abc import Iterator
from pathlib import Path

from gpuledger.capture.stamps import files_in, is_clutter
from gpuledger.common.digests import DigestCache, Signature, signature
from gpuledger.common.errors import InputError
from gpuledger.common.locations import CUDA_TARGETS, RESULTS
from gpuledger.config.model import Workload

SCRIPT_SUFFIXES = (".py", ".sh", ".jl")


def source_digests(workload: Workload, cache: DigestCache) -> dict[str, str]:
    digests = {}
    for name, file in sorted(dict(_source_files(workload)).items()):
        if (digest := cache.of(file)) is None:
            raise InputError(f"{file}: a source of '{workload.name}' cannot be read. Check its permissions.")
        digests[name] = digest
    return digests


def source_signatures(workload: Workload) -> dict[Path, Signature | None]:
    return {file: signature(file) for _, file in _source_files(workload)}


def _source_files(workload: Workload) -> Iterator[tuple[str, Path]]:
    if workload.builtin:
        shared = [CUDA_TARGETS / name for name in ("support.py", "spin.cuh", "device_marks.py", "device_marks.cuh")]
        own = [file for file in CUDA_TARGETS.glob(f"{workload.builtin}.*") if file.suffix != ".yaml"]
        yield from ((f"cuda_targets/{file.name}", file) for file in own + shared * ("pycuda" in workload.requires))
    # The program and its scripts count unasked. Other arguments do not: they may be files that it writes.
    # With `build`, they may be its products, and its inputs count instead.
    for position, argument in enumerate([] if workload.build else workload.command):
        file = Path(workload.workdir, argument)
        is_program = not position and "/" in argument and not argument.startswith("/")
        if (is_program or argument.endswith(SCRIPT_SUFFIXES)) and len(argument) < 255 and file.is_file():
            yield str(file), file
    for source in workload.sources:
        path, visible = _matching(source, workload)
        if not visible and not _hidden(path, visible):
            raise InputError(
                f"workload '{workload.name}': `sources` names {source}, which matches no file. "
                "Paths start at the project's folder."
            )
        yield from ((str(file), file) for file in visible)


def hidden_sources(workload: Workload) -> list[Path]:
    """The hidden files under the folders and globs in `sources`.

    They are learned with each capture, and are in no key: with them, the keys of earlier releases would change.
    """
    return [file for source in workload.sources for file in _hidden(*_matching(source, workload))]


def shared_path(name: str, workload: Workload) -> Path:
    """It starts at the project's folder, or else at the `workdir`."""
    for base in (".", workload.workdir):
        path = Path(os.path.normpath(Path(base).resolve() / Path(name).expanduser()))
        if os.path.lexists(path) and not Path(workload.workdir).resolve().is_relative_to(path):
            return path
    raise InputError(
        f"workload '{workload.name}': `shared` names {name}, which is missing, or holds the whole `workdir`."
    )


def _matching(source: str, workload: Workload) -> tuple[Path, list[Path]]:
    """The path that is meant, and its visible files. It starts at the project's folder, or else at the `workdir`."""
    paths = [Path(base) / Path(source).expanduser() for base in (".", workload.workdir)]
    for path in paths:
        files = (file for file in _glob(path, include_hidden=False) if "__pycache__" not in file.parts)
        if visible := [file for file in files if not file.absolute().is_relative_to(RESULTS.absolute())]:
            return path, visible
    return paths[0] if _hidden(paths[0], []) else paths[1], []


def _hidden(path: Path, visible: list[Path]) -> list[Path]:
    every = files_in(path) if path.is_dir() else _glob(path, include_hidden=True)
    hidden = {file for file in every if any(part.startswith(".") for part in file.parts)} - set(visible)
    return sorted(file for file in hidden if file.is_file() and not is_clutter(file))


def _glob(path: Path, include_hidden: bool) -> list[Path]:
    pattern = (glob.escape(str(path)) if path.exists() else str(path)) + "/**" * path.is_dir()
    matches = glob.glob(pattern, recursive=True, include_hidden=include_hidden)  # noqa: PTH207 (can skip hidden files)
    return [file for file in map(Path, matches) if file.is_file()]
