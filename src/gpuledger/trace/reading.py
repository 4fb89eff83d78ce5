"""Reads a trace of any format."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from gpuledger.common.errors import InputError
from gpuledger.common.formatting import code
from gpuledger.common.privacy import public_text
from gpuledger.common.tuning import release_memory
from gpuledger.formats.analysis import ResultWarning
from gpuledger.trace.csv.reader import read_csvs
from gpuledger.trace.inputs import identify
from gpuledger.trace.model import Source, Trace
from gpuledger.trace.sqlite.reader import read_sqlite


def read_trace(paths: Sequence[Path]) -> Trace:
    """`paths` are one SQLite export, or CSV reports."""
    kind, files = identify(paths)
    trace = read_sqlite(files[0]) if kind == "sqlite" else read_csvs(files)
    release_memory()
    return trace


def with_reference_totals(source: Source, summaries: Sequence[Path]) -> Source:
    """`summaries` are nsys's summary CSVs of the same capture."""
    if not (filled := [file for file in summaries if file.stat().st_size]):
        return source
    try:
        return replace(source, reference_totals=read_csvs(filled).source.reference_totals)
    except InputError as error:
        message = f"The totals were not checked against nsys's CSV: {code(public_text(str(error)), 300)}"
        return replace(source, warnings=[*source.warnings, ResultWarning(code="nsys_not_checked", message=message)])
