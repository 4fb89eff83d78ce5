"""Checks, after its run, that a revision ran its own code. Otherwise both sides ran the same, and read as unchanged."""

from collections.abc import Collection, Iterator
from pathlib import Path

from gpuledger.capture.confinement import can_hide
from gpuledger.capture.inputs.files import is_code
from gpuledger.capture.inputs.packages import distributions_in
from gpuledger.capture.inputs.places import library_of
from gpuledger.capture.listening import Seen
from gpuledger.capture.revisions.tree import Tree
from gpuledger.common.errors import InputError
from gpuledger.common.formatting import some_listed
from gpuledger.formats.analysis import ResultWarning

_UNVERIFIED = (
    "Python ran without gpuledger's PYTHONPATH, so it is unknown whether it imported the revision's modules or the "
    "working tree's. Drop `-I` and `-E`, and add to PYTHONPATH instead of replacing it."
)


def check_stayed_inside(tree: Tree, seen: Seen) -> None:
    if strays := sorted(str(file.relative_to(tree.working)) for file in seen.files if tree.twin(file)):
        raise InputError(
            f"The revision's run loaded the working tree's {some_listed(strays)}, so it proves nothing. Use relative "
            "paths, add `build` for what is compiled, or list what both sides may use under `shared`."
        )


def doubts(tree: Tree, seen: Seen, named: Collection[Path], libraries: Collection[Path]) -> Iterator[ResultWarning]:
    """Each allows no verdict. `named` are the paths in the revision's commands, and `libraries` its Python's."""
    ran = {str(file.relative_to(tree.root)) for file in (*seen.files, *named) if file.is_relative_to(tree.root)}
    if not (idle := [name for name in tree.changed if is_code(name) and name not in ran]):
        return
    if seen.unheard and not can_hide(tree.working):
        yield ResultWarning(code="revision_unverified", message=_UNVERIFIED)
    if copies := sorted(set(_installed_copies(tree, seen, idle, libraries))):
        message = (
            f"The change touches {some_listed(idle)}, but both sides ran the installed {some_listed(copies)}. Install "
            "it with `pip install -e`, and have `build` compile any extension in place."
        )
        yield ResultWarning(code="installed_copy", message=message)
    elif not ran and not seen.pythons:
        message = (
            f"The change touches {some_listed(idle)}, but no program of the repository was seen to run. Name the "
            "program by its path in the repository, and have `build` make it."
        )
        yield ResultWarning(code="installed_copy", message=message)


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
    touches_compiled = any(not name.endswith((".py", ".sh")) for name in idle)
    for name, own in (pair for library in libraries for pair in distributions_in(library).items()):
        used = entries if not own.is_editable else extensions if touches_compiled else set()
        if own.source and own.source.is_relative_to(tree.working) and own.entries & used and name != "gpuledger":
            yield name


def _module_of(file: Path) -> list[str]:
    """Its name in parts, from the outermost package around it."""
    parts = [] if file.stem == "__init__" else [file.stem]
    while ((file := file.parent) / "__init__.py").is_file():
        parts.insert(0, file.name)
    return parts or [file.name]
