"""A revision's tree: makes it, and moves a workload into it."""

import json
import os
import re
import shutil
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path

from gpuledger.capture.git import changed_files, own_paths
from gpuledger.capture.injected.gpuledger_redirect import REVISION_VARIABLE, counterpart
from gpuledger.capture.inputs.sources import shared_path
from gpuledger.capture.process.building import build_root, tree_lock
from gpuledger.capture.process.confinement import can_confine
from gpuledger.capture.revisions.checkout import check_out
from gpuledger.capture.revisions.lending import lend_files, take_back
from gpuledger.common.digests import data_digest
from gpuledger.common.errors import InputError
from gpuledger.common.files import hold
from gpuledger.common.locations import TREES
from gpuledger.config.model import Workload

_PATH_ENDS = r"""\s:;,'"()"""
_STARTS_PATH = rf"(?:(?<![^{_PATH_ENDS}=])|(?<=-[A-Za-z]))"  # also after a short option, as in -I/path


@dataclass(frozen=True)
class Tree:
    working: Path  # the top of the user's repository
    root: Path  # the same, in the revision
    ours: list[Path]  # the pipeline's own folders
    shared: list[Path]
    linked: list[Path]  # what is lent by a link; or, where nothing can keep that read-only, would be
    changed: list[str]  # the files that the working tree has otherwise, from the top

    @cached_property
    def common(self) -> list[str]:
        """The paths in the working tree that are not moved."""
        return list(map(str, (*self.ours, *self.shared)))

    @cached_property
    def neighbours(self) -> set[Path]:
        return {path for path in self.linked if not path.is_relative_to(self.working)}

    def is_shared(self, path: Path) -> bool:
        return any(map(path.is_relative_to, self.shared))

    def twin(self, path: Path | str) -> Path | None:
        found = counterpart(str(path), str(self.working), str(self.root), self.common)
        return Path(found) if found else None

    def original(self, path: Path) -> Path:
        return self.working / path.relative_to(self.root) if path.is_relative_to(self.root) else path

    def _moved(self, text: str, must_exist: bool = False) -> str:
        def move(match: re.Match[str]) -> str:
            is_plain = match[0].startswith(f"{self.working}/")
            twin = self.twin(os.path.normpath(match[0]) if is_plain else os.path.realpath(match[0]))
            is_kept = not twin or (must_exist and not os.path.lexists(twin))
            return match[0] if is_kept else f"{twin}{'/' * match[0].endswith('/')}"

        # The working tree's own name may hold spaces.
        return re.sub(rf"{_STARTS_PATH}(?:{re.escape(str(self.working))}|/)[^{_PATH_ENDS}]*", move, text)

    def moved(self, workload: Workload, environment: Mapping[str, str]) -> Workload:
        """The workload, with every path into the working tree turned to the revision. `environment` is all it gets."""
        # An inherited variable may name a place for output, which the revision does not have.
        variables = {
            name: self._moved(value, must_exist=not (name in workload.env or name.endswith("PATH")))
            for name, value in environment.items()
        }
        workdir = self.root / Path(workload.workdir).resolve().relative_to(self.working)
        if not workdir.is_dir():
            raise InputError(f"The revision has no folder {workload.workdir}, which is the `workdir`.")
        changed = {name: value for name, value in variables.items() if value != environment[name]}
        changed |= {
            "PWD": str(workdir),
            REVISION_VARIABLE: "\n".join(map(str, (self.working, self.root, *self.common))),
        }
        commands = {key: list(map(self._moved, words)) for key, words in workload.commands.items()}
        ready = workload.ready and workload.ready.model_copy(
            update={"command": [*map(self._moved, workload.ready.command)]}
        )
        return workload.model_copy(
            update=commands | {"env": workload.env | changed, "workdir": str(workdir), "ready": ready, "sources": []}
        )


def open_tree(workload: Workload, commit: str, device: str, outputs: Iterable[Path]) -> Tree:
    """Made once for all jobs of a pipeline, which removes it at its end. Devices may need builds of their own.

    `outputs` are what the workload made in the working tree, and so must make again here.
    """
    working, ours = build_root(workload), own_paths(Path(workload.workdir))
    shared = [shared_path(name, workload) for name in workload.shared]
    name = data_digest([commit, bytes(working).hex(), workload.shared, workload.build and device, can_confine()])[:12]
    with tree_lock(name) as lock:
        hold(lock)
        root, ready = TREES.resolve() / name / working.name, TREES / f"{name}.linked"
        if not ready.exists():
            shutil.rmtree(root.parent, ignore_errors=True)
            check_out(working, commit, root, shared)
            linked = lend_files(working, root, ours, shared, bool(workload.build), may_link=can_confine())
            is_moved = cache(lambda folder: counterpart(str(working / folder), str(working), str(root), ()))
            changed = [file for file in changed_files(working, commit, root) if is_moved(Path(file).parent)]
            ready.write_text(json.dumps([list(map(str, linked)), changed]))
        links, changed = json.loads(ready.read_text())
        changed = [file for file in changed if not any(map((working / file).is_relative_to, (*ours, *shared)))]
        tree = Tree(working, root, ours, shared, list(map(Path, links)), changed)
        take_back({file: twin for file in outputs if (twin := tree.twin(file))}, root)
    return tree
