"""Says that the working tree has changed since a capture, where it is unknown whether that matters."""

import os
from contextlib import suppress
from pathlib import Path

from gpuledger.capture.sources import SCRIPT_SUFFIXES
from gpuledger.capture.stamps import has_changed, working_tree
from gpuledger.common.digests import signature
from gpuledger.common.errors import InputError
from gpuledger.common.files import read_json
from gpuledger.common.formatting import listed
from gpuledger.config.load import DEFAULT_CONFIG
from gpuledger.formats.manifest import TREE, TREE_VERSION, Manifest, Stamp, Tree, read_manifest
from gpuledger.pipeline.plan import Plan
from gpuledger.pipeline.targets import Target

MOST_NAMED = 3
# Python tells of all that it opens. Its compiled libraries do not, but they read no modules and no prose.
_ONLY_PYTHON_WOULD_READ = (".py", ".pyi", ".ipynb", ".md", ".rst", ".txt")


def drift_notes(plan: Plan) -> dict[str, str]:
    """By target, for those whose capture is otherwise current."""
    manifests = {target: found for target in plan.targets.values() if (found := _manifests(target))}
    captured = [target for target in manifests if target.uses_working_tree]
    if not captured:
        return {}
    every = [manifest for own in manifests.values() for manifest in own.values()]
    # Keys cover the config and what it names, and a workload's output is no edit.
    ignored = {name for manifest in every for name in manifest.get("wrote", [])}
    for target in plan.targets.values():
        named = *(target.config_files or [DEFAULT_CONFIG]), target.template_path, *target.trace_paths
        ignored |= {os.path.relpath(file) for file in named if file}
        # Had another workload run this one's script, that would have been seen.
        scripts = (word for word in target.workload.command if word.endswith(SCRIPT_SUFFIXES))
        ignored |= {os.path.relpath(Path(target.workload.workdir, script)) for script in scripts}
    stamps = [entry for manifest in every for entry in _rewritten(manifest).items()]
    as_left = {name for name, stamp in stamps if not has_changed(name, stamp, plan.digests)}
    present, notes = set(working_tree()), dict[str, str]()
    for target in captured:
        own = manifests[target]
        names = _changed_since(next(iter(own)), present, target) - ignored - set(map(os.path.relpath, target.sources))
        if all("used" in manifest and manifest["used"]["is_complete"] for manifest in own.values()):
            names = {name for name in names if not name.endswith(_ONLY_PYTHON_WOULD_READ)}
        names |= {name for manifest in own.values() for name in _rewritten(manifest)} - as_left
        notes |= {target.name: _note(target, sorted(names))} if names else {}
    return notes


def _rewritten(manifest: Manifest) -> dict[str, Stamp]:
    return manifest["used"].get("rewritten", {}) if "used" in manifest else {}


def _manifests(target: Target) -> dict[Path, Manifest]:
    found = {}
    for run in target.runs if target.is_captured else ():
        with suppress(InputError):
            found[target.manifest(run)] = read_manifest(target.manifest(run))
    return found


def _changed_since(manifest: Path, present: set[str], target: Target) -> set[str]:
    with suppress(InputError, LookupError, TypeError, ValueError):
        tree: Tree = read_json(manifest.with_name(TREE))
        if tree["tree_version"] == TREE_VERSION:
            edited = {name for name, stamp in tree["files"].items() if has_changed(name, stamp, target.digests)}
            return edited | (present - tree["files"].keys())
    # Earlier releases kept no record of the tree, so the files' times are all there is.
    captured = _modified_ns(manifest)
    return {name for name in present if _modified_ns(Path(name)) > captured}


def _modified_ns(file: Path) -> int:
    return seen[2] if (seen := signature(file)) else 0


def _note(target: Target, names: list[str]) -> str:
    more = f" and {len(names) - MOST_NAMED:,} more" * (len(names) > MOST_NAMED)
    return (
        f"The working tree has changed since the capture ({listed(names[:MOST_NAMED])}{more}), and it is unknown "
        "whether the workload uses that. If so, list it under `sources`, or capture again with "
        f"`gpuledger run {target.name} --forceall`."
    )
