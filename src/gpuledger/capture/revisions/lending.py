"""Gives a revision's tree what git does not hold: ignored data, environments, and the project's neighbours.

What was built from the working tree is never lent, or the revision would run it.
"""

import os
import re
import shutil
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from functools import cache
from itertools import islice
from pathlib import Path

from gpuledger.capture.git import listed_files, submodules_of
from gpuledger.capture.injected.gpuledger_redirect import is_environment
from gpuledger.capture.inputs.files import is_code
from gpuledger.common.files import head_of, is_elf

# Small files are copied, so that the revision can write to its own. Beyond these limits there are links.
MOST_COPIED_BYTES, MOST_COPIED_FILES, MOST_NEIGHBOURS = 256 << 20, 2_000, 2_000
# A cache holds what the working tree's code compiled or tuned.
_CACHES = re.compile(r"__pycache__|torchinductor.*|\.(git|snakemake|tox|nox|triton|nv|(\w+_)?cache)")
# A data set can have a `target` too, so these names count only beside the description of a build.
_BUILD_FOLDERS = re.compile(r"_?build([-_.].*)?|cmake-build.*|dist|target|bazel-.*")
_BUILD_NEIGHBOURS = re.compile(r"_?build([-_.].*)?|.*[-_.]build")
_OF_A_PROJECT = (".git", "Makefile", "CMakeLists.txt", "setup.py", "pyproject.toml", "Cargo.toml", "meson.build")
_OF_A_BUILD_FOLDER = ("CMakeCache.txt", "build.ninja", "meson-info")
_COMPILED_SUFFIXES = (".o", ".a", ".so", ".d", ".mod", ".pyc", ".ptx", ".cubin", ".fatbin")


def lend_files(
    working: Path, tree: Path, ours: Collection[Path], shared: Collection[Path], is_built: bool, may_link: bool
) -> list[Path]:
    """Returns the paths that take a link, and gets them one if `may_link`. `ours` are the pipeline's own folders."""
    linked = list[Path]()

    def twin(path: Path) -> Path:
        return tree / path.relative_to(working) if path.is_relative_to(working) else beside(path)

    def beside(path: Path) -> Path:
        return tree.parent / path.relative_to(working.parent)

    def is_in_tree(path: Path) -> bool:
        """The revision may have a link where the working tree has a folder. Nothing is written through that."""
        return twin(path).parent.resolve().is_relative_to(tree.parent)

    def is_linked_whole(folder: Path) -> bool:
        """A large folder is linked, unless it has compiled files: the revision's build must be able to write there."""
        entries = list(islice(folder.rglob("*"), MOST_COPIED_FILES + 1))
        is_large = len(entries) > MOST_COPIED_FILES and not twin(folder).exists()
        return is_large and (not is_built or not any(map(_is_compiled, entries)))

    def files_of(path: Path) -> Iterator[Path]:
        if path in ours or path in shared or not os.access(path, os.R_OK) or not is_in_tree(path):
            return
        if not is_environment(str(path)) and _is_product(path, is_built):
            return
        if path.is_file() and not path.is_symlink():
            yield path
        elif path.is_symlink() and path.resolve().is_relative_to(working):
            _link(twin(path.resolve()), twin(path))
        elif path.is_symlink() or is_environment(str(path)) or is_linked_whole(path):
            linked.append(path)
        elif path.is_dir():
            if not os.path.lexists(twin(path)):
                twin(path).mkdir(parents=True)
            for inner in path.iterdir():
                yield from files_of(inner)

    files = {file for path in _lendable(working, ours, shared, is_built) for file in files_of(path)}
    budget = MOST_COPIED_BYTES
    for file in sorted(files, key=lambda file: (file.stat().st_size, file)):
        if not os.path.lexists(twin(file)):
            budget -= file.stat().st_size
            if budget < 0:
                linked.append(file)
            else:
                _copy(file, twin(file))
    with suppress(OSError):  # for paths such as ../data
        for path in islice(working.parent.iterdir(), MOST_NEIGHBOURS):
            if path == working:
                continue
            if _is_build_beside(path):
                beside(path).mkdir(exist_ok=True)
            else:
                linked.append(path)
    for path in linked if may_link else ():
        _link(path, twin(path))
    for path in shared:
        if path.is_relative_to(working.parent) and is_in_tree(path):
            _remove(twin(path))
            _share(path, twin(path))
    return [path for path in linked if path not in shared]


def take_back(outputs: Mapping[Path, Path], tree: Path) -> None:
    """Removes what was lent of a workload's own outputs, given with their twins: a cache holds what its code decided.

    If one lies behind a link they all stay, as a data set that the workload once fetched.
    """
    lent = [twin for file, twin in outputs.items() if _is_lent(file, twin)]
    if all(twin.parent.resolve().is_relative_to(tree) and twin.is_file() for twin in lent):
        for twin in lent:
            twin.unlink()


def _is_lent(file: Path, twin: Path) -> bool:
    """A copy keeps its time. What the revision checked out or wrote has another."""
    return file.exists() and twin.exists() and file.stat().st_mtime_ns == twin.stat().st_mtime_ns


def _share(path: Path, twin: Path) -> None:
    """Code is copied, so that the paths that it derives from its own lead into the revision. The rest is linked."""
    if path.is_file() and _is_script(path):
        _copy(path, twin)
    elif path.is_dir() and not is_environment(str(path)) and any(is_code(inner.name) for inner in path.iterdir()):
        for inner in path.iterdir():
            if inner.name != "__pycache__":
                _share(inner, twin / inner.name)
    else:
        _link(path, twin)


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
    return _is_compiled(path) or (is_built and _is_script(path))


def _is_build_beside(path: Path) -> bool:
    is_named_so = _BUILD_NEIGHBOURS.fullmatch(path.name) and not _holds(path, (".git",))
    return os.path.isdir(path) and bool(is_named_so or _holds(path, _OF_A_BUILD_FOLDER))  # noqa: PTH112 (never raises)


def _is_script(file: Path) -> bool:
    return is_code(file.name) or head_of(file, 2) == b"#!"


def _is_compiled(file: Path) -> bool:
    return file.suffix in _COMPILED_SUFFIXES or is_elf(file)


def _holds(folder: Path, names: Collection[str]) -> bool:
    return any(os.path.lexists(folder / name) for name in names)


def _ignored(repository: Path) -> Iterator[Path]:
    """A folder stands for all that is in it."""
    names = listed_files(repository, "--others", "--ignored", "--exclude-standard", "--directory")
    yield from (repository / name for name in sorted(names))
    for submodule in submodules_of(repository):
        yield from _ignored(repository / submodule) if (repository / submodule / ".git").exists() else ()


def _copy(file: Path, twin: Path) -> None:
    twin.parent.mkdir(parents=True, exist_ok=True)
    shutil.copy2(file, twin)  # with its time, so that `make` takes it for older than the sources


def _link(target: Path, name: Path) -> None:
    if not os.path.lexists(name):
        name.parent.mkdir(parents=True, exist_ok=True)
        name.symlink_to(target)


def _remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)
