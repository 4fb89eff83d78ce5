"""Finds the reports of a job, by their names alone: one of them may be damaged, and the rest are still wanted."""

import re
from collections.abc import Sequence
from pathlib import Path

from gpuledger.capture.profilers.nsys_export import REPORT_SUFFIXES
from gpuledger.common.errors import InputError
from gpuledger.common.formatting import printable
from gpuledger.trace.inputs import is_torch_trace

# Of the forms of one capture, the first of these is taken: an export beside a report may be stale.
_SUFFIXES = (*REPORT_SUFFIXES, ".sqlite", ".sqlite3", ".qdstrm", ".json")


def rank_files(paths: Sequence[Path]) -> list[Path]:
    """A folder stands for the reports in it, or else in the folders in it."""
    found: dict[Path, Path] = {}
    for path in paths:
        if not path.exists():
            raise InputError(f"{path}: does not exist. Name one report for each rank, or their folder.")
        files = (_reports_in(path, "*") or _reports_in(path, "*/*")) if path.is_dir() else [path]
        if not files or any(file.suffix.lower() in (".csv", ".tsv") for file in files):
            raise InputError(
                f"{path}: a job needs a .nsys-rep, a .sqlite or a .json for each rank, and this holds none."
            )
        for file in files:
            unzipped = Path(file.name.removesuffix(".gz"))
            capture = file.parent.resolve() / (unzipped.stem if unzipped.suffix.lower() in _SUFFIXES else file.name)
            found[capture] = min(found.get(capture, file), file, key=_preference)
    if not found:
        raise InputError("No trace was given. Name one report for each rank, or their folder.")
    return sorted(found.values(), key=lambda file: [part.zfill(20) for part in re.split(r"(\d+)", str(file))])


def _reports_in(folder: Path, pattern: str) -> list[Path]:
    visible = (file for file in folder.glob(pattern) if not re.search(r"(^|/)\.", str(file.relative_to(folder))))
    files = [file for file in visible if not file.is_dir()]
    return [file for file in files if file.suffix.lower() in _SUFFIXES[:-1]] or list(filter(is_torch_trace, files))


def _preference(file: Path) -> int:
    return _SUFFIXES.index(file.suffix.lower()) if file.suffix.lower() in _SUFFIXES else 0


def distinct_names(files: Sequence[Path]) -> list[str]:
    """Their own names, or with their folders' where that is what tells them apart."""
    is_enough = len({file.name for file in files}) == len(files)
    return [printable(file.name if is_enough else f"{file.absolute().parent.name}/{file.name}") for file in files]
