"""Writes into a capture's manifest what it used, so that a later run knows whether it still stands."""

import os
from pathlib import Path

from gpuledger.capture.building import CODE, is_compiled
from gpuledger.capture.git import listed_files
from gpuledger.capture.profile import other_commands
from gpuledger.capture.sources import source_signatures
from gpuledger.capture.stamps import is_clutter, name_of, project_root, stamp_files
from gpuledger.capture.usage import SOURCE_SUFFIXES, Learned
from gpuledger.common.formatting import listed
from gpuledger.common.messages import say
from gpuledger.common.privacy import public_arguments, public_text
from gpuledger.formats.analysis import ResultWarning
from gpuledger.formats.manifest import Manifest, Used
from gpuledger.pipeline.preparing import Prepared
from gpuledger.pipeline.reuse import hidden_names
from gpuledger.pipeline.targets import Target

BUILD_INPUTS = "(the inputs of the build)"  # among the sources' digests, for what may be thousands of files
_UNVERIFIED = (
    "Python ran without gpuledger's PYTHONPATH, so it is unknown whether it imported the revision's modules or the "
    "working tree's. Drop `-I` and `-E`, and add to PYTHONPATH instead of replacing it."
)


def record_usage(manifest: Manifest, target: Target, ready: Prepared, learned: Learned, scheduled: bool) -> None:
    declared = set(map(os.path.relpath, target.sources))
    names = [name for name in learned.files if os.path.relpath(name) not in declared]
    if scheduled:  # a file on a node's own disk cannot be checked from anywhere else
        names = [name for name in names if Path(name).stat().st_dev == Path().stat().st_dev]
    if ready.build_digest:  # two builds of the same sources can differ, so their inputs speak for their products
        names = [name for name in names if not _is_product(Path(name), ready)]
        manifest["provenance"]["source_digests"][BUILD_INPUTS] = ready.build_digest
    files, wrote = stamp_files(names, target.digests), set(manifest.get("wrote", []))
    inputs = {
        name: own for name, own in ready.build_inputs.items() if name not in wrote or CODE.fullmatch(Path(name).name)
    }
    manifest["declared_key"] = target.declared_key
    manifest["used"] = Used(
        files=inputs | files,
        hidden=[] if ready.tree else hidden_names(target.workload),
        variables=target.planned.variables,
        is_complete=learned.is_complete,
        rewritten=stamp_files(learned.rewritten, target.digests),
    )
    manifest["provenance"]["source_digests"] |= {
        public_text(name): stamp["sha256"] for name, stamp in files.items() if stamp["sha256"] and _is_public(name)
    }


def _is_public(name: str) -> bool:
    """Only code and config are published: the names of data files, and the digest of a `.env`, can be secrets."""
    return name.endswith(SOURCE_SUFFIXES) and not Path(name).name.startswith(".")


def _is_product(file: Path, ready: Prepared) -> bool:
    return not ready.tree and file.resolve().is_relative_to(ready.build_root) and is_compiled(file)


def record_revision(manifest: Manifest, target: Target, ready: Prepared, learned: Learned, is_first: bool) -> Learned:
    """Refuses a run that strayed. Returns what it used beside its commit, as the working tree names it."""
    tree, provenance, project = ready.tree, manifest["provenance"], project_root()
    assert tree
    tree.check_stayed_inside(learned, ready.workload, ready.environment)
    if learned.has_unheard_python:
        manifest.setdefault("warnings", []).append(ResultWarning(code="revision_unverified", message=_UNVERIFIED))
    provenance |= other_commands(target.workload) | {"command": public_arguments(target.workload.command)}
    provenance |= {"revision": provenance["git_commit"], "git_dirty": False}
    sources = {file.resolve(): str(file) for file in source_signatures(target.workload)}
    # Under the names that the working tree's capture gives them, so that a comparison can tell if none differs.
    for file in sorted(file for file in learned.inputs if file.is_relative_to(tree.root)):
        name = sources.get(tree.original(file)) or name_of(tree.original(file), project)
        if name and _is_public(name) and not is_clutter(tree.original(file)) and (digest := target.digests.of(file)):
            provenance["source_digests"][public_text(name)] = digest

    for file, name in sources.items():
        if digest := target.digests.of(tree.twin(file) or file):
            provenance["source_digests"][public_text(name)] = digest

    tracked = {tree.working / name for name in listed_files(tree.working)}
    given = [twin for file in sources if file not in tracked and (twin := tree.twin(file))]
    outside = [file for file in sources if not tree.twin(file)]
    lent = [file for file in tree.lent([*learned.inputs, *given]) if not is_clutter(file)]
    borrowed = (name_of(file, project) for file in (*lent, *outside) if not is_clutter(file))
    if is_first and (names := sorted(os.path.relpath(file, tree.working) for file in lent)):
        # Said and not stored: the names of data files can be secrets.
        say(f"{target.name} used the working tree's {listed(names[:3])}{' and more' * (len(names) > 3)}.")
    # The tree is about to be removed, and the commit stands for it.
    files = {name for name in learned.files if not Path(name).absolute().is_relative_to(tree.root.parent)}
    return learned._replace(files=sorted({*files, *filter(None, borrowed)}), rewritten=[])
