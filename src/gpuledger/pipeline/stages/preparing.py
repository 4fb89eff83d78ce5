"""Readies the tree that a workload runs in: stamps its inputs, checks a revision out, and builds.

The checkout and the build are part of the capture's job. As rules, they could land on a node without a compiler, and
Snakemake would make their trees again for nothing, since those are removed when the pipeline ends.
"""

import os
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import NamedTuple

from gpuledger.capture.inputs.sources import source_digests
from gpuledger.capture.process.building import build_root, built
from gpuledger.capture.process.confinement import can_confine
from gpuledger.capture.process.environment import workload_environment
from gpuledger.capture.revisions.permissions import confined
from gpuledger.capture.revisions.tree import Tree, open_tree
from gpuledger.common.errors import InputError, RunError
from gpuledger.common.formatting import some_listed
from gpuledger.config.model import Workload
from gpuledger.pipeline.cache.outputs import made_by
from gpuledger.pipeline.cache.recording import Watch, watching
from gpuledger.pipeline.plan.keys import key_of
from gpuledger.pipeline.plan.targets import Target

_IN_A_REVISION = (
    "This ran in a checkout of {commit}. That has the working tree's ignored data, but not its untracked files, its "
    "edits or what it built, and may write to none of your files. If it needs one of those, add `build`, or list the "
    "path under `shared`, which it may then write to. Never share a folder that `build` writes to."
)


class Prepared(NamedTuple):
    workload: Workload  # as it is to be run
    tree: Tree | None  # of a revision
    watch: Watch


@contextmanager
def prepared(target: Target, log: Path, scheduled: bool) -> Iterator[Prepared]:
    workload, commit, tree = target.workload, target.commit, None
    _check_sources(target, "Its sources changed after the pipeline started. Run the pipeline again.")
    inherited = workload_environment(workload, target.device, scheduled)
    with ExitStack() as stack:
        watch = stack.enter_context(watching(target, inherited, scheduled))
        if commit:
            tree = open_tree(workload, commit, target.device.name, made_by(workload.name))
            stack.enter_context(_explaining(commit, tree))
            rules = stack.enter_context(confined(tree, inherited, target.result.raw))

        def to_run() -> Workload:
            if not tree:
                return workload
            moved = tree.moved(workload, inherited)
            return moved.model_copy(update={"env": moved.env | rules})

        if workload.build:
            # A revision's files never change, though its build may add to them.
            key = key_of(
                workload.build, workload.env, workload.workdir, target.device.name, not tree and watch.code_key
            )
            to_build = to_run()
            environment = inherited | to_build.env if tree else inherited
            stack.enter_context(built(to_build, environment, tree.root if tree else build_root(workload), key, log))
            _check_sources(
                target, "`build` wrote a file that `sources` names. List only hand-written files under `sources`."
            )
            watch.built_ns = time.time_ns()
        yield Prepared(to_run(), tree, watch)  # again, since a variable may name what has only now been built


def not_lent(tree: Tree) -> list[str]:
    """The working tree's data that the revision lacks, since nothing on this machine can keep a link read-only."""
    inside = (path for path in tree.linked if path not in tree.neighbours)
    return [] if can_confine() else sorted(os.path.relpath(path, tree.working) for path in inside)


def about_not_lent(tree: Tree) -> str:
    inside = f"{some_listed(names, 10)} and " if (names := not_lent(tree)) else ""
    return (
        "This kernel offers neither Landlock nor user namespaces, so the revision has no link to your files. It lacks "
        f"{inside}all that lies beside the repository. List what it needs under `shared`, which it may then write to."
    )


def _check_sources(target: Target, otherwise: str) -> None:
    if not target.commit and source_digests(target.workload, target.digests) != target.sources:
        raise InputError(otherwise)


@contextmanager
def _explaining(commit: str, tree: Tree) -> Iterator[None]:
    try:
        yield
    except RunError as error:
        hints = _IN_A_REVISION.format(commit=commit), *([] if can_confine() else [about_not_lent(tree)])
        detail = "\n".join([str(error).removeprefix(error.reason).strip(), *hints])
        raise type(error)(error.reason, detail.strip(), error.log) from None
