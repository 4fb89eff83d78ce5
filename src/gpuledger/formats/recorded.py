"""Holds a result's files to the digests in its folder's record."""

from contextlib import suppress
from pathlib import Path

from gpuledger.common.digests import file_digest
from gpuledger.common.errors import InputError
from gpuledger.common.files import read_json
from gpuledger.formats.filenames import RECORD, RUNS


def recorded_digests(folder: Path) -> dict[Path, str]:
    """By file; none without a record. A repeat's files are in the record of its target."""
    top = folder / "../.." if folder.resolve().parent.name == RUNS and not (folder / RECORD).exists() else folder
    with suppress(InputError, AttributeError, LookupError, TypeError, ValueError):
        own = folder.resolve().relative_to(top.resolve())
        files = ((Path(name), digest) for name, digest in read_json(top / RECORD)["files"].items())
        return {folder / name.relative_to(own): digest for name, digest in files if name.is_relative_to(own)}
    return {}


def has_digest(file: Path, digest: str | None) -> bool:
    try:
        return digest is not None and file_digest(file) == digest
    except OSError:
        return False
