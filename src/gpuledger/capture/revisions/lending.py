"""Gives a revision's tree what git does not hold: ignored data, environments, and the project's neighbours.

What was built from the working tree is never lent, or the revision would run it.
"""

import os
import re
import shutil
from collections import deque
from collections.abc import Collection, Iterator
from contextlib import suppress
from functools import cache
from itertools import islice
from pathlib import Path

from gpuledger.capture.building import CODE, is_compiled
from gpuledger.capture.git import listed_files
from gpuledger.capture.injected.gpuledger_redirect import is_environment
from gpuledger.capture.usage import head_of

# Small files are copied, so that the revision cannot write to the user's. Beyond these limits there are links.
MOST_COPIED_BYTES, MOST_COPIED_FILES, MOST_NEIGHBOURS = 256 << 20, 2_000, 2_000
MOST_WATCHED = 20_000
# A cache holds what the working tree's code compiled or tuned.
_CACHES = re.compile(r"__pycache__|torchinductor.*|\.(git|snakemake|tox|nox|triton|nv|(\w+_)?cache)")
# A data set can have a `target` too, so these names count only beside the description of a build.
_BUILD_FOLDERS = re.compile(r"_?build([-_.].*)?|cmake-build.*|dist|target|bazel-.*")
_OF_A_PROJECT = (".git", "Makefile", "CMakeLists.txt", "setup.py", "pyproject.toml", "Cargo.toml", "meson.build")
_OF_A_BUILD_FOLDER = ("CMakeCache.txt", "build.ninja", "meson-info")


def lend_files(
    working: Path, tree: Path, ours: Collection[Path], shared: Collection[Path], is_built: bool
) -> list[Path]:
    """Returns the files of the working tree that were linked to. `ours` are the pipeline's own folders."""
    with suppress(OSError):
        for neighbour in islice(working.parent.iterdir(), MOST_NEIGHBOURS):  # for paths such as ../data
            _link(neighbour, tree.parent / neighbour.name)

    def twin(path: Path) -> Path:
        return tree / path.relative_to(working)

    def is_linked_whole(folder: Path, is_shared: bool) -> bool:
        """Not one with compiled files, through which the revision's build would write over the user's."""
        entries = list(islice(_entries(folder), MOST_COPIED_FILES + 1))
        is_large = len(entries) > MOST_COPIED_FILES and not twin(folder).exists()
        return is_large and (is_shared or not is_built or not any(map(is_compiled, entries)))

    def files_of(path: Path, is_shared: bool) -> Iterator[Path]:
        if path in ours or not os.access(path, os.R_OK) or not is_in_tree(path):
            return
        if not (is_shared or is_environment(str(path))) and _is_product(path, is_built):
            return
        if path.is_file() and not path.is_symlink():
            yield path
        elif path.is_symlink() and path.resolve().is_relative_to(working):
            _link(twin(path.resolve()), twin(path))
        elif path.is_symlink() or is_environment(str(path)) or is_linked_whole(path, is_shared):
            _link(path, twin(path))
        elif path.is_dir():
            if not os.path.lexists(twin(path)):
                twin(path).mkdir(parents=True)
            for inner in path.iterdir():
                yield from files_of(inner, is_shared)

    def is_in_tree(path: Path) -> bool:
        """The revision may have a link where the working tree has a folder. Nothing is written through that."""
        return twin(path).parent.resolve().is_relative_to(tree)

    for path in filter(is_in_tree, shared):
        _remove(twin(path))
    roots = dict.fromkeys(_lendable(working, ours, shared, is_built), False) | dict.fromkeys(shared, True)
    files = {file for path, is_shared in roots.items() for file in files_of(path, is_shared)}
    linked, budget = [], MOST_COPIED_BYTES
    for file in sorted(files, key=lambda file: (file.stat().st_size, file)):
        if os.path.lexists(twin(file)):
            continue
        twin(file).parent.mkdir(parents=True, exist_ok=True)
        budget -= file.stat().st_size
        if budget < 0:
            twin(file).symlink_to(file)
            linked.append(file)
        else:
            shutil.copy2(file, twin(file))  # with its time, so that `make` takes it for older than the sources
    return linked


def _lendable(working: Path, ours: Collection[Path], shared: Collection[Path], is_built: bool) -> set[Path]:
    """The outermost ignored files and folders, and the environments."""
    found, is_closed = (
        set[Path](),
        cache(lambda folder: folder in ours or folder in shared or _is_product(folder, is_built)),
    )
    for path in (*(path for path in working.iterdir() if is_environment(str(path))), *_ignored(working)):
        if not any(working / up in found or is_closed(working / up) for up in path.relative_to(working).parents[:-1]):
            found.add(path)
    return found


def _is_product(path: Path, is_built: bool) -> bool:
    if path.is_dir():
        is_named_so = _BUILD_FOLDERS.fullmatch(path.name) and _holds(path.parent, _OF_A_PROJECT)
        return bool(is_named_so or _CACHES.fullmatch(path.name)) or _holds(path, _OF_A_BUILD_FOLDER)
    is_code = CODE.fullmatch(path.name) or (path.is_file() and head_of(path, 2) == b"#!")
    return is_compiled(path) or bool(is_built and is_code)


def data_changes(working: Path, ours: Collection[Path], shared: Collection[Path], is_built: bool) -> Iterator[int]:
    """When each file and folder that a revision would be lent last changed, those nearest the top first."""
    paths = deque([*shared, *sorted(_lendable(working, ours, shared, is_built))])
    for _ in range(MOST_WATCHED):
        if not paths:
            return
        path = paths.popleft()
        with suppress(OSError):
            if (
                path not in ours
                and not is_environment(str(path))
                and (path in shared or not _is_product(path, is_built))
            ):
                yield path.stat().st_ctime_ns
                paths += islice(path.iterdir(), max(MOST_WATCHED - len(paths), 0)) if path.is_dir() else ()


def _holds(folder: Path, names: Collection[str]) -> bool:
    return any(os.path.lexists(folder / name) for name in names)


def _ignored(repository: Path) -> Iterator[Path]:
    """A folder stands for all that is in it."""
    names = listed_files(repository, "--others", "--ignored", "--exclude-standard", "--directory")
    yield from (repository / name for name in sorted(names))
    for entry in listed_files(repository, "--stage"):
        if entry.startswith("160000 ") and ((submodule := repository / entry.partition("\t")[2]) / ".git").exists():
            yield from _ignored(submodule)


def _entries(folder: Path) -> Iterator[Path]:
    for parent, inner, names in os.walk(folder):
        yield from (Path(parent, name) for name in (*inner, *names))


def _link(target: Path, name: Path) -> None:
    if not os.path.lexists(name):
        name.parent.mkdir(parents=True, exist_ok=True)
        name.symlink_to(target)


def _remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)
