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
from gpuledger.common.files import open_unzipped
from gpuledger.common.formatting import printable
from gpuledger.formats.analysis import TraceFile
from gpuledger.formats.filenames import SQLITE_MAGIC

TraceKind = Literal["report", "sqlite", "csv", "torch"]
TORCH_SUFFIXES = (".json", ".json.gz")
_REPORT_MAGIC = b"NVIDIA Tegra Profiler Report"
_SQLITE_ENCODING, _SQLITE_UTF16 = slice(56, 60), (2, 3)  # in its header
_UTF16_MARKS = (b"\xff\xfe", b"\xfe\xff")
_APPLE_DOUBLE_MAGIC, _NCU_MAGIC = b"\0\5\x16\7", b"NVR\0"
_HEAD_OF_JSON = 1 << 20
_WHAT_WE_READ = "gpuledger reads traces of Nsight Systems and of the PyTorch profiler. `gpuledger profile` makes one."


def identify(paths: Sequence[Path]) -> tuple[TraceKind, list[Path]]:
    """One trace, or any number of CSV files. A folder stands for the CSV files in it, or else the PyTorch traces."""
    files = list(dict.fromkeys(file for path in paths for file in _files_of(path)))
    if not files:
        raise InputError("No trace was given. Name a .nsys-rep, a .qdrep, a .sqlite, CSV reports, or a .json.")
    kinds = [_kind_of(file) for file in files]
    if len(files) > 1 and set(kinds) != {"csv"}:
        raise InputError(
            f"{files[0]} and {files[1]}: these are separate traces. "
            "If these are the ranks of one job, add `--ranks` (`ranks: true` in a config). "
            "Else analyse each capture by itself, then use `gpuledger compare`."
        )
    return kinds[0], files


def is_torch_job(paths: Sequence[Path]) -> bool:
    """Whether these are several PyTorch traces that each name their rank. They need no `--ranks`."""
    with suppress(InputError, OSError):
        files = {file for path in paths for file in _files_of(path)}
        return len(files) > 1 and all(b'"distributedInfo"' in _json_head(file) for file in files)
    return False


def is_torch_trace(file: Path) -> bool:
    """For a folder, which can hold other JSON too. An unreadable file may be a rank's, and so counts."""
    is_named_so = file.name.lower().endswith(TORCH_SUFFIXES) and not file.name.startswith(".")
    return is_named_so and (not (text := _json_head(file)) or _is_chrome_trace(text))


def trace_files(files: Sequence[Path]) -> list[TraceFile]:
    return [TraceFile(name=printable(file.name), sha256=file_digest(file)) for file in sorted(files)]


def _files_of(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    inside = sorted(file for file in path.iterdir() if file.is_file() and not _is_macos_twin(file))
    files = [file for file in inside if file.name.lower().endswith((".csv", ".tsv"))]
    files = files or list(filter(is_torch_trace, inside))
    if not files:
        raise InputError(
            f"{path}: is a folder with no CSV files or PyTorch traces. Name the .nsys-rep or .sqlite file itself. "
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
    if _is_chrome_trace(text := _json_head(path)):
        return "torch"
    if foreign := _foreign_kind(head, text, suffix):
        raise InputError(f"{path}: is {foreign}. {_WHAT_WE_READ}")
    if head.startswith(b"version https://git-lfs"):
        raise InputError(f"{path}: is a Git LFS pointer, not the trace. Run `git lfs pull`.")
    if path.name.lower().endswith(TORCH_SUFFIXES):
        cause = "is empty or cut short" if not text else "does not start as JSON in UTF-8 does"
        raise InputError(f"{path}: {cause}. Copy it again as torch wrote it, or record it again.")
    if suffix in (*REPORT_SUFFIXES, ".sqlite", ".sqlite3", ".db"):
        cause = "is empty" if not head else f"does not start as a {suffix} file does"
        raise InputError(f"{path}: {cause}. Copy it again, or capture or export it again with nsys.")
    if b"\0" in head and not head.startswith(_UTF16_MARKS):
        raise InputError(
            f"{path}: is not an nsys report, an export of one, or a PyTorch trace. Unpack it if it is an archive."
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


def _json_head(path: Path) -> bytes:
    """Its first megabyte, unzipped, or as much of that as can be read."""
    text = b""
    with suppress(OSError, EOFError, zlib.error), open_unzipped(path) as file:
        while len(text) < _HEAD_OF_JSON and (more := file.read1(1 << 16)):
            text += more
    return text


def _is_chrome_trace(text: bytes) -> bool:
    is_object = re.match(rb'(\xef\xbb\xbf)?\s*\{\s*"', text) and not re.match(rb'\W*"schema_version"', text)
    return bool(is_object and re.search(rb'"(traceEvents|deviceProperties|schemaVersion|distributedInfo)"', text))


def _foreign_kind(head: bytes, text: bytes, suffix: str) -> str | None:
    """Other profilers' files, which people reasonably try."""
    if head.startswith(_NCU_MAGIC) or suffix in (".ncu-rep", ".ncu-repz"):
        return "an Nsight Compute report, which has kernels' metrics and no timeline. Open it with `ncu --import`"
    if not re.match(rb'(\xef\xbb\xbf)?\s*(\{\s*["}]|\[\s*[{\]])', text):
        return None
    if b'"schema_version"' in text:
        return "one of gpuledger's results, not a trace. `gpuledger compare` takes an analysis.json"
    if b'"CPU functions"' in text:
        return "a Chrome trace of PyTorch's profiler from before 1.8, which lists no kernels. Use `torch.profiler`"
    if b'"ph"' in text:
        return "a Chrome trace of another tool than the PyTorch profiler. Open it at ui.perfetto.dev"
    return "a JSON file, but no trace"
