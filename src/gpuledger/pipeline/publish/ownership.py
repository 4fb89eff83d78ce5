"""Puts files into a folder that people also write to. gpuledger replaces or removes only files that it wrote.

Each folder has a small record of them, with their digests. It is committed with them, so a clone knows them too.
"""

import hashlib
import os
import re
import shutil
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from itertools import count
from pathlib import Path, PurePosixPath

from gpuledger.common.digests import DigestCache
from gpuledger.common.errors import InputError
from gpuledger.common.files import (
    files_under,
    ignore,
    link_or_copy,
    read_json,
    scratch_folder,
    write_json,
)
from gpuledger.common.messages import say
from gpuledger.formats.filenames import LEDGER, PERFETTO, RECORD

RECORD_VERSION = 1
HISTORY = Path("raw", "written-1.txt")  # every digest ever recorded here, for files that git brings back by themselves
# People open and edit these, so each must be a copy and not a link to the one that was built.
_TEXT_SUFFIXES = (".md", ".json", ".svg", ".yaml", "")


@dataclass(frozen=True)
class Record:
    files: dict[str, str] = field(default_factory=dict)  # name to digest
    made_from: dict[str, str] = field(default_factory=dict)
    out_of_date: str | None = None  # the label that the files carry


def read_record(folder: Path) -> Record:
    with suppress(InputError, LookupError, TypeError, ValueError):
        stored = read_json(folder / RECORD)
        if stored["record_version"] >= RECORD_VERSION:
            # A record may come from anyone's commit, so its names must not reach outside its folder.
            files = {name: digest for name, digest in dict(stored["files"]).items() if _is_inside(folder, name)}
            return Record(files, dict(stored["made_from"]), stored["out_of_date"])
    return Record()


def _is_inside(folder: Path, name: str) -> bool:
    is_plain = not re.search(r"^/|(^|/)\.\.(/|$)", name)
    return is_plain and not any((folder / parent).is_symlink() for parent in PurePosixPath(name).parents[:-1])


class OwnedFolder:
    def __init__(self, path: Path, digests: DigestCache | None = None) -> None:
        self.path, self.digests, self.record = path, digests or DigestCache(), read_record(path)

    def holds(self, name: str, digest: str | None) -> bool:
        file = self.path / name
        if digest is None or file.is_symlink() or not file.is_file():
            return False
        if (present := self.digests.of(file)) in (digest, self.record.files.get(name)):
            return present == digest
        with suppress(OSError):  # git may have given it Windows line ends
            is_text = file.suffix in _TEXT_SUFFIXES
            return is_text and hashlib.sha256(file.read_bytes().replace(b"\r\n", b"\n")).hexdigest() == digest
        return False

    def is_ours(self, name: str) -> bool:
        if self.holds(name, self.record.files.get(name)):
            return True
        file = self.path / name
        return not file.is_symlink() and self.digests.of(file) in self._history()

    def publish(self, built: Path, files: Mapping[str, str], made_from: Mapping[str, str]) -> None:
        """Copies `files` here from `built`, and removes our other files."""
        self._change(built, Record(dict(files), dict(made_from)), list(files))

    def publish_beside(self, built: Path, replaces: Callable[[str], bool] = lambda name: False) -> None:
        """Publishes all that is in `built`. Our other files stay, except those of the result that it `replaces`."""
        files = self._digests_in(built)
        kept = {name: digest for name, digest in self.record.files.items() if not replaces(name)}
        self._change(built, Record(kept | files), list(files))

    def amend(self, built: Path, out_of_date: str | None) -> None:
        """Replaces the files that are in `built`, and keeps the rest."""
        files = self._digests_in(built)
        record = replace(self.record, files=self.record.files | files, out_of_date=out_of_date)
        self._change(built, record, list(files))

    def withdraw(self, destination: Path) -> None:
        """Moves all our files to `destination`, in place of what was there."""
        if ours := [name for name in self.record.files if self.is_ours(name)]:
            shutil.rmtree(destination, ignore_errors=True)
        for name in ours:
            (destination / name).parent.mkdir(parents=True, exist_ok=True)
            (self.path / name).replace(destination / name)
            self._remove_empty_folders(name)
        (self.path / RECORD).unlink(missing_ok=True)
        self.record = Record()

    def _digests_in(self, built: Path) -> dict[str, str]:
        return {name: self.digests.of(built / name) or "" for name in files_under(built)}

    def _change(self, built: Path, record: Record, offered: list[str]) -> None:
        changed = [name for name in offered if not self.holds(name, record.files[name])]
        dropped = [name for name in self.record.files if name not in record.files and self.is_ours(name)]
        # All is written before anything is replaced, so that a full disk leaves the earlier result whole.
        with scratch_folder(self.path) as scratch:
            for number, name in enumerate(changed):
                copy = shutil.copy if Path(name).suffix in _TEXT_SUFFIXES else link_or_copy
                copy(built / name, scratch / str(number))
            write_json(scratch / RECORD, {"record_version": RECORD_VERSION} | asdict(record))
            self._remember(record)
            if large := sorted({Path(name).name for name in offered} & {LEDGER, PERFETTO}):
                ignore(self.path, *large)
            for name in changed:
                self._clear(name)
            for number, name in enumerate(changed):
                (scratch / str(number)).replace(self.path / name)
            for name in dropped:
                (self.path / name).unlink()
                self._remove_empty_folders(name)
            (scratch / RECORD).replace(self.path / RECORD)
        self.record = record

    def _clear(self, name: str) -> None:
        """Makes room for a file, and keeps whatever is in the way that might be someone's work."""
        file = self.path / name
        for parent in reversed(PurePosixPath(name).parents[:-1]):
            folder = self.path / parent
            if folder.is_symlink() or (folder.exists() and not folder.is_dir()):
                move_aside(folder)
            folder.mkdir(exist_ok=True)
        if os.path.lexists(file) and not self.is_ours(name):
            move_aside(file)

    def _remove_empty_folders(self, name: str) -> None:
        with suppress(OSError):
            for parent in PurePosixPath(name).parents[:-1]:
                (self.path / parent).rmdir()

    def _history(self) -> list[str]:
        history = self.path / HISTORY
        return history.read_text(errors="replace").split() if history.is_file() else []

    def _remember(self, record: Record) -> None:
        # Only the pipeline's folders have a raw/ that git ignores.
        if (self.path / HISTORY).with_name(".gitignore").is_file():
            new = {*record.files.values(), *self.record.files.values()}.difference(self._history())
            with (self.path / HISTORY).open("a") as history:
                history.writelines(f"{digest}\n" for digest in sorted(new))


def publish_text(file: Path, text: str) -> None:
    with scratch_folder(file.parent) as built:
        (built / file.name).write_text(text, encoding="utf-8")
        OwnedFolder(file.parent).publish_beside(built)


def move_aside(path: Path, why: str = "gpuledger needs that name, and you had written or edited the file") -> None:
    names = (path.with_name(f"{path.stem}.yours{f'-{number}' * (number > 1)}{path.suffix}") for number in count(1))
    aside = next(name for name in names if not os.path.lexists(name))
    path.rename(aside)
    say(f"Moved {path} to {aside.name}: {why}.")
