"""Tells what kind of file a trace is, by its content."""

import os
import re
import zlib
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Literal

from gpuledger.capture.profilers.nsys_export import REPORT_SUFFIXES
from gpuledger.common.digests import file_digest
from gpuledger.common.errors import InputError
from gpuledger.common.formatting import printable
from gpuledger.formats.analysis import TraceFile
from gpuledger.formats.filenames import SQLITE_MAGIC

TraceKind = Literal["report", "sqlite", "csv"]
_REPORT_MAGIC = b"NVIDIA Tegra Profiler Report"
_SQLITE_ENCODING, _SQLITE_UTF16 = slice(56, 60), (2, 3)  # in its header
_UTF16_MARKS = (b"\xff\xfe", b"\xfe\xff")
_APPLE_DOUBLE_MAGIC, _NCU_MAGIC, _GZIP_MAGIC = b"\0\5\x16\7", b"NVR\0", b"\x1f\x8b"
_CAPTURE_WITH_NSYS = "gpuledger reads Nsight Systems captures: run the program with `gpuledger run` or `nsys profile`."


def identify(paths: Sequence[Path]) -> tuple[TraceKind, list[Path]]:
    """One report, one SQLite export, or any number of CSV files. A folder stands for the CSV files in it."""
    files = list(dict.fromkeys(file for path in paths for file in _files_of(path)))
    if not files:
        raise InputError("No trace was given. Name a .nsys-rep, a .qdrep, a .sqlite, or CSV reports.")
    kinds = [_kind_of(file) for file in files]
    if len(files) > 1 and set(kinds) != {"csv"}:
        raise InputError(
            f"{files[0]} and {files[1]}: only CSV reports can be combined. "
            "If these are the ranks of one job, add `--ranks` (`ranks: true` in a config). "
            "Else analyse each capture by itself, then use `gpuledger compare`."
        )
    return kinds[0], files


def trace_files(files: Sequence[Path]) -> list[TraceFile]:
    return [TraceFile(name=printable(file.name), sha256=file_digest(file)) for file in sorted(files)]


def _files_of(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    found = (file for file in path.iterdir() if file.name.lower().endswith((".csv", ".tsv")) and file.is_file())
    files = sorted(file for file in found if not _is_macos_twin(file))
    if not files:
        raise InputError(
            f"{path}: is a folder with no CSV files. Name the .nsys-rep or .sqlite file itself. "
            "If it holds a report for each rank of a job, add `--ranks` (`ranks: true` in a config)."
        )
    return files


def _is_macos_twin(file: Path) -> bool:
    """An archive made on macOS has a `._NAME` beside each file. nsys's own names can begin so too: `._gputrace.csv`."""
    try:
        with file.open("rb") as opened:
            return file.name.startswith("._") and opened.read(4) == _APPLE_DOUBLE_MAGIC
    except OSError:
        return False


def _head(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            return file.read(4096)
    except OSError as error:
        raise InputError(f"{path}: cannot be read ({error.strerror}). Check the path and its permissions.") from None


def _kind_of(path: Path) -> TraceKind:
    if path.exists() and not path.is_file():
        raise InputError(f"{path}: is not a regular file. Save the trace to a file first.")
    head, suffix = _head(path), path.suffix.lower()
    if suffix == ".qdstrm":
        raise InputError(
            f"{path}: is a raw stream that nsys did not finish. Convert it with `QdstrmImporter -i FILE` from the "
            "Nsight Systems version that captured it, then pass the .nsys-rep."
        )
    if head.startswith(SQLITE_MAGIC):
        _check_sqlite(path, head)
        return "sqlite"
    if head.startswith(_REPORT_MAGIC):
        return "report"
    if foreign := _foreign_kind(head, suffix):
        raise InputError(f"{path}: is {foreign}. {_CAPTURE_WITH_NSYS}")
    if head.startswith(b"version https://git-lfs"):
        raise InputError(f"{path}: is a Git LFS pointer, not the trace. Run `git lfs pull`.")
    if suffix in (*REPORT_SUFFIXES, ".sqlite", ".sqlite3", ".db"):
        cause = "is empty" if not head else f"does not start as a {suffix} file does"
        raise InputError(f"{path}: {cause}. Copy it again, or capture or export it again with nsys.")
    if b"\0" in head and not head.startswith(_UTF16_MARKS):
        raise InputError(
            f"{path}: is not an nsys report, a SQLite export or a CSV report. Unpack it if it is an archive."
        )
    return "csv"


def _check_sqlite(path: Path, head: bytes) -> None:
    """Only the main file is read, hashed and copied. Applying a log would write beside it."""
    real = path.resolve()
    for log in (real.with_name(real.name + suffix) for suffix in ("-wal", "-journal")):
        # SQLite empties or zeroes a log that it is done with.
        if os.path.exists(log) and _head(log)[:8].strip(b"\0"):  # noqa: PTH110 (Path.exists raises on a long name)
            raise InputError(
                f"{path}: is not whole, since changes to it are pending in {log.name}. Close the program that "
                "writes it. If none does, run `sqlite3 FILE 'PRAGMA wal_checkpoint(TRUNCATE)'`, or export it again."
            )
    if int.from_bytes(head[_SQLITE_ENCODING]) in _SQLITE_UTF16:
        raise InputError(f"{path}: holds its text in UTF-16, which nsys never writes. Export the report again.")


def _foreign_kind(head: bytes, suffix: str) -> str | None:
    """Other profilers' files, which people reasonably try."""
    if head.startswith(_NCU_MAGIC) or suffix in (".ncu-rep", ".ncu-repz"):
        return "an Nsight Compute report, which has kernels' metrics and no timeline. Open it with `ncu --import`"
    if head.startswith(_GZIP_MAGIC):
        with suppress(zlib.error):
            head = zlib.decompressobj(16 + zlib.MAX_WBITS).decompress(head, 1 << 16)
    if not re.match(rb'(\xef\xbb\xbf)?\s*(\{\s*"|\[\s*\{)', head):
        return None
    if b'"schema_version"' in head:
        return "one of gpuledger's results, not a trace. `gpuledger compare` takes an analysis.json"
    if re.search(rb'"(traceEvents|deviceProperties|schemaVersion|distributedInfo|ph)"', head):
        return "a Chrome trace in JSON, as the PyTorch profiler writes. Open it at ui.perfetto.dev"
    return "a JSON file, not an nsys report, a SQLite export or a CSV report"
