"""A revision's tree: makes it, moves a workload into it, and checks that the workload stayed there."""

import fcntl
import os
import re
import shutil
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from filecmp import cmp
from pathlib import Path

from gpuledger.capture.building import build_root, hold, tree_lock
from gpuledger.capture.environment import find_program
from gpuledger.capture.git import listed_files, own_paths
from gpuledger.capture.injected.gpuledger_redirect import counterpart
from gpuledger.capture.revisions.checkout import check_out
from gpuledger.capture.revisions.lending import lend_files
from gpuledger.capture.sources import shared_path
from gpuledger.capture.usage import Learned, head_of, shell_script
from gpuledger.common.digests import data_digest
from gpuledger.common.errors import InputError
from gpuledger.common.formatting import listed
from gpuledger.common.locations import TREES
from gpuledger.config.model import Workload

_PATH_ENDS = r"""\s:;,'"()"""
_STARTS_PATH = rf"(?:(?<![^{_PATH_ENDS}=])|(?<=-[A-Za-z]))"  # also after a short option, as in -I/path
_REMEDY = "Use relative paths, add `build` for what is compiled, or list what both sides may use under `shared`."


@dataclass(frozen=True)
class Tree:
    working: Path  # the top of the user's repository
    root: Path  # the same, in the revision
    common: list[str]  # paths in the working tree that are not moved
    linked: list[Path]  # the large files that were not copied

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
            "GPULEDGER_REVISION": "\n".join(map(str, (self.working, self.root, *self.common))),
        }
        commands = {
            key: list(map(self._moved, getattr(workload, key)))
            for key in ("command", "launcher", "build", "warmup", "load")
        }
        ready = workload.ready and workload.ready.model_copy(
            update={"command": [*map(self._moved, workload.ready.command)]}
        )
        return workload.model_copy(
            update=commands | {"env": workload.env | changed, "workdir": str(workdir), "ready": ready, "sources": []}
        )

    def check_stayed_inside(self, learned: Learned, workload: Workload, environment: Mapping[str, str]) -> None:
        """Both sides would run the working tree's code, and read as unchanged."""
        tracked = {self.working / name for name in listed_files(self.working)}
        code = {Path(os.path.realpath(file)) for file in learned.code}
        strays = []
        for file in sorted({Path(os.path.realpath(file)) for file in learned.inputs}):
            if (twin := self.twin(file)) and file.is_file():
                is_other_version = not cmp(file, twin, shallow=False) if twin.is_file() else file in tracked
                strays += [str(file.relative_to(self.working))] * (file in code or is_other_version)
        if strays:
            names = listed(strays[:3]) + " and more" * (len(strays) > 3)
            raise InputError(f"The revision's run loaded the working tree's {names}, so it proves nothing. {_REMEDY}")
        if learned.has_unheard_python and (pointer := self._pointer_to_working_tree(learned, workload, environment)):
            raise InputError(
                f"{pointer.name} points into the working tree, and Python ran without gpuledger's PYTHONPATH, which "
                "would turn it to the revision. Drop `-I` and `-E`, and add to PYTHONPATH instead of replacing it."
            )

    def _pointer_to_working_tree(
        self, learned: Learned, workload: Workload, environment: Mapping[str, str]
    ) -> Path | None:
        """A script, or an editable install."""
        programs = (find_program(name, workload, environment) for name in (workload.command[0], "python", "python3"))
        pythons = [file for file in (*programs, *learned.code) if file and file.name.startswith("python")]
        installs = (
            file
            for python in pythons
            for pattern in ("*.pth", "__editable__*.py", "_editable_impl_*.py")
            for file in python.parents[1].glob(f"lib/python*/*-packages/{pattern}")
        )
        texts = {file: os.fsdecode(head_of(file, 1 << 20)) for file in installs}
        texts |= {file: "".join(shell_script(file)) for file in sorted(learned.code)}
        return next(
            (file for file, text in texts.items() if str(self.working) in text and self._moved(text) != text), None
        )

    def lent(self, files: Iterable[Path]) -> list[Path]:
        """Of these files in and beside the revision's tree, the originals of those that git did not put there."""
        inside = (file for file in files if file.is_relative_to(self.root.parent) and file.is_file())
        originals = {file: self.original(file) if file.is_relative_to(self.root) else file.resolve() for file in inside}
        # A copy keeps its original's time. What git or a build wrote is newer than the tree.
        made = self.root.parent.with_suffix(".lock").stat().st_mtime_ns
        times = {file: file.stat().st_mtime_ns for file, original in originals.items() if original.is_file()}
        return [
            originals[file] for file, time in times.items() if time < made or time == originals[file].stat().st_mtime_ns
        ]


def open_tree(workload: Workload, commit: str, device: str) -> Tree:
    """Made once for all jobs of a pipeline, which removes it at its end. Devices may need builds of their own."""
    working, ours = build_root(workload), own_paths(Path(workload.workdir))
    shared = [path for name in workload.shared if (path := shared_path(name, workload)).is_relative_to(working)]
    name = data_digest([commit, os.fsencode(working).hex(), workload.shared, workload.build and device])[:12]
    with tree_lock(name) as lock:
        hold(lock, fcntl.LOCK_EX)
        root, ready = TREES.resolve() / name / working.name, TREES / f"{name}.linked"
        if not ready.exists():
            shutil.rmtree(root.parent, ignore_errors=True)
            check_out(working, commit, root)
            linked = lend_files(working, root, ours, shared, bool(workload.build))
            ready.write_bytes(b"".join(bytes(file) + b"\0" for file in linked))
        linked = [Path(os.fsdecode(file)) for file in ready.read_bytes().split(b"\0")[:-1]]
    return Tree(working, root, list(map(str, (*ours, *shared))), linked)
