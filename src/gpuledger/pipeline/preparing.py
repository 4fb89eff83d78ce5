"""Readies the tree that a capture runs in: checks a revision out, and builds."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from gpuledger.capture.building import build_inputs, build_root, built
from gpuledger.capture.environment import workload_environment
from gpuledger.capture.git import own_paths
from gpuledger.capture.revisions.tree import Tree, open_tree
from gpuledger.capture.sources import source_signatures
from gpuledger.capture.stamps import name_of, project_root, stamp_files
from gpuledger.common.digests import signature
from gpuledger.common.errors import InputError, RunError
from gpuledger.common.formatting import listed
from gpuledger.config.load import DEFAULT_CONFIG
from gpuledger.config.model import Workload
from gpuledger.formats.manifest import Stamp
from gpuledger.pipeline.keys import key_of
from gpuledger.pipeline.targets import Target

_IN_A_REVISION = (
    "This ran in a checkout of {commit}, which has the working tree's ignored data, but neither its untracked files "
    "nor what it built. If one of those is missing, add `build`, or list the file under `shared`."
)


@dataclass
class Prepared:
    workload: Workload  # as it is to be run
    tree: Tree | None = None  # of a revision
    environment: dict[str, str] = field(default_factory=dict)
    build_inputs: dict[str, Stamp] = field(default_factory=dict)  # in the working tree, before the build
    build_root: Path = Path()
    build_digest: str | None = None  # of their content, in either tree

    @property
    def watched(self) -> list[Path]:
        """The folders whose files the workload may use, beside the project."""
        return [self.tree.working, self.tree.root.parent] if self.tree else [Path(self.workload.workdir).resolve()]


@contextmanager
def prepared(target: Target, log: Path, scheduled: bool) -> Iterator[Prepared]:
    workload, commit = target.workload, target.variant.commit
    ready = Prepared(workload)
    if commit or workload.build:
        ready.environment = inherited = workload_environment(workload, target.device, scheduled)
    if commit:
        ready.tree = open_tree(workload, commit, target.device.name)
        ready.workload = ready.tree.moved(workload, inherited)
        ready.environment = inherited | ready.workload.env
    try:
        with ExitStack() as stack:
            if workload.build:
                stack.enter_context(_building(target, ready, log))
            if workload.build and ready.tree:  # a variable may name what has only now been built
                ready.workload = ready.tree.moved(workload, inherited)
            yield ready
    except RunError as error:
        if not commit:
            raise
        detail = f"{str(error).removeprefix(error.reason).strip()}\n{_IN_A_REVISION.format(commit=commit)}"
        raise RunError(error.reason, detail.strip(), error.log) from None


@contextmanager
def _building(target: Target, ready: Prepared, log: Path) -> Iterator[None]:
    workload, tree = target.workload, ready.tree
    working = build_root(workload)
    # The config has keys of its own: one more value of a parameter must not capture the others again.
    named = (
        *(target.config_files or [DEFAULT_CONFIG]),
        target.template_path,
        DEFAULT_CONFIG.with_suffix(".schema.json"),
    )
    left_out = [*own_paths(Path(workload.workdir)), *(Path(file).resolve() for file in named if file)]
    ready.build_root = root = tree.root if tree else working
    files = build_inputs(root, [root / path.relative_to(working) for path in left_out if path.is_relative_to(working)])
    project = project_root()
    names = {name: file for file in files if (name := name_of(file, project))}
    stamps = stamp_files(names, target.digests)
    content = {os.path.relpath(names[name], root): own["sha256"] or own["signature"][0] for name, own in stamps.items()}
    ready.build_digest, ready.build_inputs = key_of(content), {} if tree else stamps
    # A revision's files never change, though its build may add to them.
    key = key_of(workload.build, workload.env, workload.workdir, target.device.name, not tree and ready.build_digest)

    guarded = {file: signature(file) for file in tree.linked} if tree else source_signatures(workload)
    with built(ready.workload, ready.environment, root, key, log):
        now = {file: signature(file) for file in guarded} if tree else source_signatures(workload)
        if written := sorted(os.path.relpath(file) for file in guarded | now if guarded.get(file) != now.get(file)):
            raise InputError(
                f"`build` wrote {listed(written[:3])} in the working tree, through a link from the revision. Delete "
                "that, and have the build write it under build/."
                if tree
                else f"`build` wrote {listed(written[:3])}, which `sources` names. Name only what people write there."
            )
        yield
