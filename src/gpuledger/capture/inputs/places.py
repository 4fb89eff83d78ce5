"""Where a workload's inputs lie: its project, what its commands name, and what its Python can import."""

import glob
import os
import re
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from functools import cache
from itertools import chain
from pathlib import Path
from typing import NamedTuple, Self

from gpuledger.capture.git import project_root
from gpuledger.capture.injected.gpuledger_redirect import LIBRARY_FOLDERS, is_environment
from gpuledger.capture.inputs.files import name_of
from gpuledger.capture.inputs.packages import editable_sources
from gpuledger.capture.inputs.sources import source_paths
from gpuledger.capture.machine.tools import ask
from gpuledger.capture.process.environment import find_program
from gpuledger.common.files import absolute
from gpuledger.common.locations import PACKAGE, SNAKEMAKE_FOLDER
from gpuledger.config.model import Device, Workload

PYTHON = re.compile(r"(python|pypy)[\d.]*\w?")
_ASK_FOR_PATH = "import os, sys; print(*(f'path:{own}' for own in sys.path if own), f'own:{os.__file__}', sep='\\n')"
_SEPARATORS = re.compile(r"""[\s'"`;&|<>()=,:]+|^-\w(?=[/.])""")


class Places(NamedTuple):
    paths: set[str]  # files, and folders with all that is in them; prose too, if the name ends in a slash
    libraries: set[str]  # folders of installed packages

    def joined(self, other: Self) -> "Places":
        return Places(self.paths | other.paths, self.libraries | other.libraries)


class Lookups:
    """What is slow to find out, and the same for every variant of a sweep. Each answer is kept."""

    def __init__(self) -> None:
        self.import_path, self.editable_sources = cache(_import_path), cache(editable_sources)
        self.project_root = cache(project_root)

    @property
    def root(self) -> Path:
        return self.project_root(Path())


def find_places(workload: Workload, device: Device, environment: Mapping[str, str] | None, lookups: Lookups) -> Places:
    """Where a workload's inputs lie. Its programs and its Python are looked up only if `environment` is given."""
    if workload.builtin:
        return Places(set(), set())
    root, named = lookups.root, list(named_paths(workload, device))
    project = source_paths(workload) if workload.sources else [root, lookups.project_root(Path(workload.workdir))]
    places = Places({name_of(absolute(path), root) for path in (*project, *named)}, set())
    places.paths.update(f"{name}/" for name in inputs_among(named, workload, root) if Path(name).is_dir())
    if not environment:
        return places
    commands = workload.commands.values()
    for name in sorted({word for command in commands for at, word in enumerate(command) if not at or _is_python(word)}):
        if program := find_program(name, workload, environment):
            places.paths.update([name_of(program, root)] * (not _is_python(name)))
            import_paths = lookups.import_path(program, tuple(environment.items()))
            places = places.joined(importable(import_paths, workload, lookups))
    return places


def named_paths(workload: Workload, device: Device) -> Iterator[Path]:
    """The files and folders that stand in its commands, its `env` or the device's `setup`, even inside a word."""
    texts = *chain(*workload.commands.values()), *workload.env.values(), *device.setup
    words = {word for text in texts for word in (text, text.partition("=")[2], *_SEPARATORS.split(text)) if word}
    workdir, scratch = absolute(workload.workdir), {Path("/"), Path("/tmp"), Path(tempfile.gettempdir())}
    for word in words:
        path = absolute(workdir / os.path.expanduser(word.replace("\0", "")))  # noqa: PTH111 (it never raises)
        matches = glob.glob(str(path)) if "*" in word and "/" in word else []  # noqa: PTH207
        for found in (Path(found) for found in (str(path), *matches) if os.path.exists(found)):  # noqa: PTH110
            if found not in scratch and found.parts[1] not in ("dev", "proc", "sys") and not _is_python(found.name):
                yield found
    yield from (Path(name).expanduser() for name in workload.shared)


def inputs_among(named: Iterable[Path], workload: Workload, root: Path) -> set[str]:
    """The named paths that can be inputs. A folder that holds the `workdir`, such as `.`, says nothing."""
    workdir, paths = absolute(workload.workdir), map(absolute, named)
    return {name_of(path, root) for path in paths if not workdir.is_relative_to(path)}


def importable(import_paths: Iterable[Path], workload: Workload, lookups: Lookups) -> Places:
    """What Python finds on these paths. gpuledger's own code and a revision's tree are no part of it."""
    root, places, workdir = lookups.root, Places(set(), set()), Path(workload.workdir).resolve()
    folders = set[Path]()
    for path in filter(Path.exists, import_paths):
        if is_library(path):
            in_conda = (prefix / "conda-meta" for prefix in path.parents[2:3] if is_environment(str(prefix)))
            places.libraries.update(name_of(folder, root) for folder in (path, *in_conda) if folder.exists())
            folders.update(lookups.editable_sources(path))
        else:
            folders.add(path)
    for folder in folders:
        is_narrowed = workload.sources and workdir.is_relative_to(folder)
        if not (is_narrowed or folder == PACKAGE.parent or folder.is_relative_to(SNAKEMAKE_FOLDER.resolve())):
            places.paths.add(name_of(folder, root))
    return places


def is_library(folder: Path) -> bool:
    return folder.name in LIBRARY_FOLDERS


def library_of(file: Path) -> Path | None:
    return next(filter(is_library, file.parents), None)


def seen_from_anywhere(places: Places) -> Places:
    """Leaves out the places on a cluster node's own system disk, which no other machine can check."""
    local = {Path("/").stat().st_dev} - {Path().stat().st_dev}
    return Places(
        *({name for name in names if Path(name).exists() and Path(name).stat().st_dev not in local} for names in places)
    )


def _import_path(program: Path, variables: tuple[tuple[str, str], ...]) -> list[Path]:
    """A Python's import path. One file of the standard library stands for all of it, and for the interpreter."""
    if not _is_python(program.name):
        return []
    said = ask(str(program), "-B", "-c", _ASK_FOR_PATH, environment=dict(variables))
    standard = [Path(file).resolve() for file in re.findall(r"(?m)^own:(/.*)", said)]
    paths = (Path(path).resolve() for path in re.findall(r"(?m)^path:(/.*)", said))
    return standard + [path for path in paths if is_library(path) or not path.is_relative_to(standard[0].parent)]


def _is_python(word: str) -> bool:
    return bool(PYTHON.fullmatch(word.rpartition("/")[2]))
