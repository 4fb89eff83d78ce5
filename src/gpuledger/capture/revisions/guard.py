"""Checks, after its run, that a revision ran its own code. Otherwise both sides ran the same, and read as unchanged."""

import os
import re
from collections.abc import Collection, Iterator
from pathlib import Path

from gpuledger.capture.injected.gpuledger_redirect import is_environment
from gpuledger.capture.inputs.files import PROSE, is_code
from gpuledger.capture.inputs.packages import OUR_NAME, distributions_in
from gpuledger.capture.inputs.places import library_of
from gpuledger.capture.process.confinement import can_hide
from gpuledger.capture.process.listening import Seen
from gpuledger.capture.revisions.tree import Tree
from gpuledger.common.errors import InputError
from gpuledger.common.files import is_elf
from gpuledger.common.formatting import some_listed
from gpuledger.formats.analysis import ResultWarning

_UNVERIFIED = (
    "Python ran without gpuledger's PYTHONPATH, so it is unknown whether it imported the revision's modules or the "
    "working tree's. Drop `-I` and `-E`, and add to PYTHONPATH instead of replacing it."
)
# The system's programs, nsys's, and what compilers cache as a program runs.
_NOT_FROM_A_BUILD = re.compile(r"^/(usr|opt|lib\w*|s?bin|nix)/|/(\.(?!local/lib/)|target-linux-|torchinductor)")


def check_stayed_inside(tree: Tree, seen: Seen) -> None:
    if strays := sorted(str(file.relative_to(tree.working)) for file in seen.files if tree.twin(file)):
        raise InputError(
            f"The revision's run loaded the working tree's {some_listed(strays)}, so it proves nothing. Use relative "
            "paths, add `build` for what is compiled, or list what both sides may use under `shared`."
        )


def doubts(tree: Tree, seen: Seen, named: Collection[Path], libraries: Collection[Path]) -> Iterator[ResultWarning]:
    """Warnings that the revision may not have run its own code. Each rules a verdict out.

    `named` are the paths in the revision's commands, and `libraries` hold its Python's packages.
    """
    ran = {str(file.relative_to(tree.root)) for file in (*seen.files, *named) if file.is_relative_to(tree.root)}
    unused = (name for name in tree.changed if name not in ran)
    if not (idle := [name for name in unused if is_code(name) or _is_package_data(name, libraries)]):
        return
    if seen.unheard and not can_hide(tree.working):
        yield ResultWarning(code="revision_unverified", message=_UNVERIFIED)
    if copies := sorted(set(_installed_copies(tree, seen, idle, libraries))):
        message = (
            f"The change touches {some_listed(idle)}, but both sides ran the installed {some_listed(copies)}. Install "
            "it with `pip install -e`, and have `build` compile any extension in place."
        )
        yield ResultWarning(code="installed_copy", message=message)
    elif _touches_compiled(idle) and (programs := _built_elsewhere(tree, seen)):
        message = (
            f"The change touches {some_listed(idle)}, but both sides ran the same {some_listed(programs)}, from "
            "outside the revision. Have `build` make it in the repository or in `../build`, and do not share it."
        )
        yield ResultWarning(code="installed_copy", message=message)
    elif not ran and not seen.pythons:
        message = (
            f"The change touches {some_listed(idle)}, but no program of the repository was seen to run. Name the "
            "program by its path in the repository, and have `build` make it."
        )
        yield ResultWarning(code="installed_copy", message=message)


def _is_package_data(name: str, libraries: Collection[Path]) -> bool:
    parts = Path(name).parts
    tails = (Path(*parts[start:]) for start in range(len(parts) - 1))
    return not name.endswith(PROSE) and any(os.path.isfile(lib / tail) for tail in tails for lib in libraries)  # noqa: PTH113


def _touches_compiled(names: Collection[str]) -> bool:
    return any(is_code(name) and not name.endswith((".py", ".sh", ".jl")) for name in names)


def _built_elsewhere(tree: Tree, seen: Seen) -> list[str]:
    """The programs and libraries that this user has built since the repository was made, where the revision has none.

    Beside the revision's own, only those count that were built anew in a shared folder.
    """
    binaries = {file for file in seen.files if is_elf(file) and not library_of(file)}
    in_revision = {file for file in binaries if file.is_relative_to(tree.root.parent)}
    since = min(path.lstat().st_mtime_ns for path in (tree.root / ".git" if in_revision else tree.working).iterdir())

    def is_suspect(file: Path) -> bool:
        is_packaged = _NOT_FROM_A_BUILD.search(str(file)) or any(map(is_environment, map(str, file.parents)))
        is_users = file.stat().st_uid == os.geteuid() and not is_packaged
        return (tree.is_shared(file) or (is_users and not in_revision)) and file.stat().st_mtime_ns >= since

    return sorted(file.name for file in binaries - in_revision if is_suspect(file))


def _installed_copies(tree: Tree, seen: Seen, idle: list[str], libraries: Collection[Path]) -> Iterator[str]:
    """The packages of the repository that came from somewhere else."""
    outside = {name for name, file in seen.modules if not file.is_relative_to(tree.root) and not tree.is_shared(file)}
    loaded = {file.relative_to(library) for file in seen.files if (library := library_of(file))}
    entries = {file.parts[0] for file in loaded}
    if seen.unheard or seen.cut_short:  # it may have imported anything
        entries |= {entry.name for library in libraries for entry in library.glob("*")}
        outside |= {entry.removesuffix(".py") for entry in entries}
    tops = {name.partition(".")[0] for name in outside}
    for top in tops:
        if any((tree.root / folder / top / "__init__.py").is_file() for folder in ("", "src", "python")):
            yield top
    for name in idle:
        parts = _module_of(tree.root / name)
        if (
            name.endswith(".py")
            and (tree.root / name).exists()
            and ((parts[0] in tops and len(parts) > 1) or ".".join(parts) in outside)
        ):
            yield parts[0]
    extensions = {file.parts[0] for file in loaded if file.suffix == ".so"}
    touches_compiled = _touches_compiled(idle)
    for name, dist in (pair for library in libraries for pair in distributions_in(library).items()):
        used = entries if not dist.is_editable else extensions if touches_compiled else set()
        if dist.source and dist.source.is_relative_to(tree.working) and dist.entries & used and name != OUR_NAME:
            yield name


def _module_of(file: Path) -> list[str]:
    """The parts of the file's module name, from the outermost package around it."""
    parts = [] if file.stem == "__init__" else [file.stem]
    while ((file := file.parent) / "__init__.py").is_file():
        parts.insert(0, file.name)
    return parts or [file.name]
