"""Reads a trace of any format."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from gpuledger.common.errors import InputError
from gpuledger.common.formatting import code
from gpuledger.common.privacy import public_text, without_homes
from gpuledger.formats.analysis import ResultWarning
from gpuledger.trace.borrowing import with_code_of, without_code
from gpuledger.trace.building import renumbering
from gpuledger.trace.inputs import identify
from gpuledger.trace.joining import join_windows
from gpuledger.trace.model import Kernels, ReferenceTotal, Source, Trace


def read_trace(paths: Sequence[Path]) -> Trace:
    """`paths` are one SQLite export, one PyTorch trace, or CSV reports."""
    kind, files = identify(paths)
    return _with_public_kernel_names(_read(kind, files))


def _read(kind: str, files: list[Path]) -> Trace:
    """Each reader is imported only for its own kind, since imports are most of a small run."""
    if kind == "csv":
        from gpuledger.trace.csv.reader import read_csvs

        return read_csvs(files)
    if kind == "torch":
        from gpuledger.trace.kineto.reader import read_kineto

        return read_kineto(files[0])
    from gpuledger.trace.sqlite.reader import read_sqlite

    return read_sqlite(files[0])


def read_windows(windows: Sequence[Sequence[Path]], further: Sequence[Sequence[Path]] | None = None) -> Trace:
    """The files of one capture, in order. `further` are those of the run that recorded stacks and shapes."""
    traces = map(read_trace, windows)
    if further is not None and len(further) != len(windows):
        return without_code(join_windows(list(traces)), "it has another number of processes")
    return join_windows(list(traces if further is None else map(with_code_of, traces, map(read_trace, further))))


def _with_public_kernel_names(trace: Trace) -> Trace:
    """A kernel made from a lambda, or compiled at run time, can have its source's path in its name."""
    if summary := trace.source.summary:
        for kernel in summary.kernels:
            kernel["name"], kernel["short_name"] = without_homes(kernel["name"]), without_homes(kernel["short_name"])
    public = [(without_homes(name), without_homes(short)) for name, short in trace.kernels.rows()]
    if public == trace.kernels.rows():
        return trace
    short_names = dict(public)
    kernel_of = renumbering((name for name, _ in public), short_names)
    operations = replace(trace.operations, kernel=kernel_of[trace.operations.kernel])
    return replace(trace, operations=operations, kernels=Kernels.from_rows(list(short_names.items())))


def with_reference_totals(source: Source, *summaries: Sequence[Path]) -> Source:
    """`summaries` are nsys's summary CSVs of the same capture, a list for each of its reports."""
    totals: Counter[tuple[str, str, str]] = Counter()
    try:
        for own in summaries:
            if filled := [file for file in own if file.stat().st_size]:
                for total in _read("csv", filled).source.reference_totals:
                    totals[total.report, total.kind, total.unit] += total.value
        summed = [ReferenceTotal(*subject, value) for subject, value in totals.items()]
        return replace(source, reference_totals=summed) if summed else source
    except InputError as error:
        message = f"The totals were not checked against nsys's CSV: {code(public_text(str(error)), 300)}"
        return replace(source, warnings=[*source.warnings, ResultWarning(code="nsys_not_checked", message=message)])
