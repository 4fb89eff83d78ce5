"""The ledger by operator, by module and by source. With what lies outside them, each adds up to the totals."""

import re
from collections.abc import Callable, Collection, Iterable, Iterator
from typing import Any

import numpy as np
import orjson

from gpuledger.analyses.code.roofline import Use, Uses
from gpuledger.analyses.figures import OperationSums
from gpuledger.analyses.records import records
from gpuledger.attribution.clock import HostClock
from gpuledger.attribution.code.tables import NestedCalls
from gpuledger.attribution.ledger import Ledger
from gpuledger.columns.grouping import sum_by
from gpuledger.columns.table import Column
from gpuledger.columns.trees import ROOT
from gpuledger.common.formatting import code, listed
from gpuledger.formats.analysis import Analysis, Figures, Module, ResultWarning
from gpuledger.formats.code import Operator, Source, SourceLine
from gpuledger.trace.model import KERNEL

# For each group of operations, its kernels' time in one settled iteration; None without a loop.
SettledTime = Callable[[Column, int], list[int]] | None
_SUMS = ("kernel_count", "cumulative_kernel_ns", "cumulative_transfer_ns")
_ADDED = ("count", *_SUMS, "host_ns", "settled_ns")


def outside_code(ledger: Ledger, sums: OperationSums) -> dict[str, Figures]:
    """For each breakdown that the trace has, the operations that are in none of its rows."""
    own = ledger.operations
    booked = {
        "operators": (ledger.operator_calls, own.operator_call),
        "modules": (ledger.module_calls, own.module),
        "sources": (ledger.source_calls, own.source),
    }
    return {name: sums.of(column == ROOT) for name, (calls, column) in booked.items() if len(calls)}


def describe_operators(ledger: Ledger, uses: Uses, sums: OperationSums, settled: SettledTime) -> list[Operator]:
    if not uses.rows:
        return []
    group, size = uses.of_operation + 1, len(uses.rows) + 1
    figures: dict[str, Any] = {name: values[1:] for name, values in sums.by(group, size).items() if name in _SUMS}
    figures["host_ns"] = sum_by(uses.of_call, uses.host_ns, size - 1)
    figures |= {"settled_ns": settled(group, size)[1:]} if settled else {}
    return merged_operators(_operator(ledger, use, own) for use, own in zip(uses.rows, records(figures), strict=True))


def _operator(ledger: Ledger, use: Use, figures: dict[str, int]) -> Any:
    operators, work = ledger.operators, use.work
    shapes, dtypes = (orjson.loads(column[use.operator] or "null") for column in (operators.shapes, operators.dtypes))
    return {
        "name": operators.name[use.operator],
        "shapes": shapes,
        "dtypes": dtypes and list(map(str, dtypes)),
        "count": use.calls,
        **figures,
        "flops": work and work.flops * use.calls,
        "bytes": None if not work or work.bytes is None else work.bytes * use.calls,
        "precision": use.precision,
        "roofline_ns": None if use.roofline_ns is None else round(use.roofline_ns),
        "bound": use.bound,
        "unknown_because": use.unknown_because,
    }


def operator_key(row: Operator) -> bytes:
    return orjson.dumps([row["name"], row["shapes"], row["dtypes"]])


def merged_operators(rows: Iterable[Operator]) -> list[Operator]:
    """One row for each name, shapes and types, the most time first."""
    alike: dict[bytes, list[Any]] = {}
    for row in rows:
        alike.setdefault(operator_key(row), []).append(row)
    merged = [_merged(alike[key]) for key in sorted(alike)]
    return sorted(
        merged, key=lambda row: (-row["cumulative_kernel_ns"], -row["cumulative_transfer_ns"], -row["host_ns"])
    )


def _merged(rows: list[Any]) -> Any:
    def total(key: str, parts: list[Any]) -> int | None:
        # JSON has no room for more than 64 bits.
        return (
            None
            if not parts or any(row[key] is None for row in parts)
            else min(sum(row[key] for row in parts), 2**64 - 1)
        )

    timed = [row for row in rows if row["cumulative_kernel_ns"]]
    row = max(rows, key=lambda row: row["cumulative_kernel_ns"]) | {
        key: total(key, rows) for key in (*_ADDED, "flops", "bytes") if key in rows[0]
    }
    if (least := total("roofline_ns", timed)) is None:
        why = next(filter(None, (own["unknown_because"] for own in (*timed, *rows))), None)
        return row | {"roofline_ns": None, "share_of_peak": None, "bound": None, "unknown_because": why}
    return row | {"roofline_ns": least, "share_of_peak": round(least / row["cumulative_kernel_ns"], 6)}


def about_peaks(analysis: Analysis, patterns: Collection[str]) -> Iterator[ResultWarning]:
    """`patterns` are the keys of the config's `peaks`."""
    gpu = (analysis.get("roofline") or {"gpu": None})["gpu"]
    if gpu and any(re.search(key, gpu) for key in patterns) and not any(re.fullmatch(key, gpu) for key in patterns):
        message = f"Your `peaks` are not used: a key must match the whole name, which is {code(gpu)}."
        yield ResultWarning(code="peaks_unused", message=message)
    if names := sorted({row["name"] for row in analysis["operators"] if row["unknown_because"] == "over_peak"}):
        message = (
            f"By gpuledger's count, {listed(names[:3])} would have run faster than the GPU's peak. So the count or the "
            "peak is wrong, and no share is given. Winograd and FFT convolutions need fewer FLOPs; else check `peaks`."
        )
        yield ResultWarning(code="over_peak", message=message)


def _host_time(ledger: Ledger, calls: NestedCalls, size: int) -> Column:
    """For each label, the time in which it is the innermost."""
    threads, axis = np.arange(len(ledger.threads)), ledger.axis
    since, until = np.full(len(threads), axis.origin), np.full(len(threads), axis.latest)
    time = HostClock(ledger, calls, size).time_by_scope(threads, since, until)
    time[ROOT] = 0
    return time


def describe_modules(ledger: Ledger, sums: OperationSums, settled: SettledTime) -> list[Module]:
    tree, calls, operations = ledger.modules, ledger.module_calls, ledger.operations
    if not len(calls):
        return []
    is_backward = (operations.kind == KERNEL) & (operations.operator_call != ROOT)
    is_backward[is_backward] = ledger.operator_calls.is_backward[operations.operator_call[is_backward]]
    host = _host_time(ledger, calls, len(tree))
    columns: dict[str, Any] = {
        "path": tree.paths,
        "class": [name or None for name in tree.class_name],
        "count": sum_by(calls.label, ~calls.is_backward & (calls.end > calls.start), len(tree)),
        "host_ns": tree.with_descendants(host),
        "self_host_ns": host,
        "self": records(sums.by(operations.module, len(tree))),
        "total": records(sums.by_subtree(tree, operations.module)),
        "backward_kernel_ns": tree.total(operations.module, operations.duration * is_backward),
    }
    return records(columns | ({"settled_ns": settled(operations.module, len(tree))} if settled else {}))[1:]


def describe_sources(ledger: Ledger, sums: OperationSums, settled: SettledTime) -> list[Source]:
    sources, group = ledger.sources, ledger.operations.source
    if not len(ledger.source_calls):
        return []
    figures: dict[str, Any] = {name: values for name, values in sums.by(group, len(sources)).items() if name in _SUMS}
    figures["host_ns"] = _host_time(ledger, ledger.source_calls, len(sources))
    figures |= {"settled_ns": settled(group, len(sources))} if settled else {}
    return heaviest_sources(
        row for row in records(sources.columns() | figures)[1:] if any(row[key] for key in (*_SUMS, "host_ns"))
    )


def heaviest_sources(rows: Iterable[Source]) -> list[Source]:
    return sorted(rows, key=lambda row: (-row["cumulative_kernel_ns"], -row["host_ns"], row["file"], row["line"]))


def source_line(ledger: Ledger, source: int) -> SourceLine | None:
    own = ledger.sources
    return (
        None
        if source == ROOT
        else SourceLine(file=own.file[source], line=int(own.line[source]), function=own.function[source])
    )
