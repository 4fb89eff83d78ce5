"""Digests of the workload's code, which are published so that a clone can tell that a result is out of date."""

from collections.abc import Iterable
from pathlib import Path

from gpuledger.capture.git import listed_files
from gpuledger.capture.inputs.files import PROSE, SETTINGS, is_code, name_of
from gpuledger.capture.inputs.places import library_of
from gpuledger.capture.revisions.tree import Tree
from gpuledger.common.digests import data_digest
from gpuledger.common.privacy import public_text
from gpuledger.pipeline.plan.targets import Target

OTHER_CODE = "(tracked code and settings that are not Python)"  # among the digests, for what may be thousands of files
CHANGED_DATA = "(names of the tracked data files that the working tree has changed)"


def used_code_digests(target: Target, used: Iterable[Path], tree: Tree | None) -> dict[str, str]:
    """Digests of the code that ran or was named. A revision's files get the working tree's names, for comparing.

    Data files and hidden settings are left out: their names, or the digest of a `.env`, can be secrets.
    """
    digests, root = {public_text(name): digest for name, digest in target.sources.items()}, target.project.lookups.root
    if target.workload.builtin:
        return digests
    working = target.working_root
    declared = {Path(name).resolve(): name for name in target.working_sources}
    for file in {*used, *((tree and tree.twin(file)) or file for file in declared)}:
        original = tree.original(file) if tree else file
        is_source = is_code(file.name) or (file.name.endswith(SETTINGS) and not file.name.startswith("."))
        is_own = original in declared or (is_source and original.is_relative_to(working) and not library_of(original))
        if is_own and (name := declared.get(original) or name_of(original, root)).isprintable():
            digests |= {public_text(name): digest} if (digest := target.digests.of(file)) else {}
    if tree and (data := _changed_data(tree)):
        digests[CHANGED_DATA] = data_digest(data)
    other = other_code_digest(target, tree.root if tree else working)
    return dict(sorted((digests | ({OTHER_CODE: other} if other else {})).items()))


def _changed_data(tree: Tree) -> list[str]:
    """The tracked files that a change touches, if it touches no code. Both sides then rightly run the same code."""
    if any(map(is_code, tree.changed)):
        return []
    return sorted(name for name in tree.changed if not name.endswith(PROSE) and (tree.root / name).is_file())


def other_code_digest(target: Target, top: Path) -> str | None:
    """One digest of the tracked code and settings under `top` that are not Python, since their use cannot be seen."""
    working, ours = target.working_root, [Path(name).resolve() for name in target.project.left_out]
    # JSON is left out, since workloads write it.
    names = (
        name
        for name in listed_files(top)
        if (is_code(name) or name.endswith(SETTINGS)) and not name.endswith((".py", ".json"))
    )
    files = [name for name in names if not any(map((working / name).is_relative_to, ours))]
    return (
        data_digest([target.digests.of(top / name) for name in files])
        if files and not target.workload.sources
        else None
    )
