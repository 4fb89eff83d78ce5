"""Digests of files and data. Content decides what is out of date; file times only save reading it again."""

import hashlib
import os
import time
from contextlib import suppress
from pathlib import Path

import orjson

from gpuledger.common.errors import InputError
from gpuledger.common.files import read_json, write_atomically

DIGESTS_VERSION = 1
SMALLEST_REMEMBERED = 1 << 20
# A file this fresh could change again within one tick of its clock. Some file systems tick in whole seconds.
SETTLED_NS, SETTLED_IN_SECONDS_NS = 50 * 10**6, 2 * 10**9
Signature = list[int]


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def data_digest(data: object) -> str:
    return hashlib.sha256(orjson.dumps(data, option=orjson.OPT_SORT_KEYS)).hexdigest()


def signature(path: Path) -> Signature | None:
    """Changes with every write: unlike the modification time, the change time cannot be set back."""
    try:
        return signature_of(path.stat())
    except OSError:
        return None


def signature_of(status: os.stat_result) -> Signature:
    return [status.st_size, status.st_ino, status.st_mtime_ns, status.st_ctime_ns]


class DigestCache:
    """Remembers the digests of large files by their signatures, so that starting a run reads no gigabytes."""

    def __init__(self, file: Path | None = None) -> None:
        self._file = file
        self._known: dict[str, tuple[Signature, str]] = {}
        with suppress(InputError, LookupError, TypeError, ValueError, AttributeError):  # only a cache
            if file and (stored := read_json(file))["digests_version"] == DIGESTS_VERSION:
                self._known = {name: (seen, digest) for name, (seen, digest) in stored["files"].items()}

    def of(self, path: Path) -> str | None:
        """None for what is not a readable file."""
        before, name = signature(path), os.fsencode(path).decode("latin-1")
        if before is None or not path.is_file():
            return None
        if name in self._known and self._known[name][0] == before:
            return self._known[name][1]
        size, *_, changed = before
        is_settled = time.time_ns() - changed > (SETTLED_NS if changed % 10**9 else SETTLED_IN_SECONDS_NS)
        try:
            digest = file_digest(path)
        except OSError:
            return None
        if size >= SMALLEST_REMEMBERED and is_settled and signature(path) == before:
            self._known[name] = before, digest
        return digest

    def save(self) -> None:
        if self._file and self._known:
            current = {name: entry for name, entry in self._known.items() if signature(_path(name)) == entry[0]}
            with suppress(OSError):
                write_atomically(self._file, orjson.dumps({"digests_version": DIGESTS_VERSION, "files": current}))


def _path(name: str) -> Path:
    """File names need not be valid text, so the cache holds their bytes as Latin-1."""
    return Path(os.fsdecode(name.encode("latin-1")))
