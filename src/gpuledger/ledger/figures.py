"""Counts, bytes and times for any grouping of the operations."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from gpuledger.ledger.intervals import Intervals, factorize, group_codes, overlap_by, overlapping, spread_by, sum_by
from gpuledger.ledger.scopes import ScopeTree
from gpuledger.model import COUNTS, Figures, Kernel, Shape, Transfer
from gpuledger.trace.model import (
    DIRECTIONS,
    GRAPH,
    KERNEL,
    KINDS,
    MEMORY_KINDS,
    MEMSET,
    SHAPE_COLUMNS,
    TRANSFER,
    Column,
    Trace,
    column,
)

FigureColumns = dict[str, Column]


def records(columns: Mapping[str, Column | list[Any]]) -> list[Any]:
    """Columns as one dict a row, holding plain Python values."""
    names = tuple(columns)
    lists = [values if isinstance(values, list) else values.tolist() for values in columns.values()]
    return [dict(zip(names, row, strict=True)) for row in zip(*lists, strict=True)]


def sparse_records(columns: Mapping[str, Column], blank: Any = ...) -> list[Any]:
    """Like `records`, but all rows of zeros are one object (or `blank`): most of a million scopes are empty."""
    is_filled = np.logical_or.reduce([values != 0 for values in columns.values()])
    filled = iter(records({name: values[is_filled] for name, values in columns.items()}))
    blank = dict.fromkeys(columns, 0) if blank is ... else blank
    return [next(filled) if has_values else blank for has_values in is_filled.tolist()]


def operation_counts(columns: FigureColumns) -> Column:
    counts: Column = np.sum([columns[name] for name in COUNTS], axis=0)
    return counts


class Tally:
    """Sums the operations by group. It finds once which of them overlap, as only those need merging."""

    def __init__(self, operations: pd.DataFrame) -> None:
        self.operations = operations
        timed = np.flatnonzero(column(operations, "duration"))
        device = factorize(column(operations, "device"))[0]
        intervals = Intervals(device, column(operations, "start"), column(operations, "end"))
        self.overlapping_rows = timed[overlapping(intervals.take(timed))]
        self.overlapping = intervals.take(self.overlapping_rows)

    def by(self, group: Column, size: int) -> FigureColumns:
        columns = self._sums(group, size)
        columns["gpu_busy_ns"] -= overlap_by(group[self.overlapping_rows], self.overlapping, size)
        return columns

    def of(self, chosen: Column) -> Figures:
        figures: Figures = records(self.by(chosen.astype(np.int8), 2))[1]
        return figures

    def by_subtree(self, tree: ScopeTree) -> FigureColumns:
        scope = column(self.operations, "scope")
        columns = {name: tree.with_descendants(own) for name, own in self._sums(scope, len(tree)).items()}
        columns["gpu_busy_ns"] -= tree.overlap(scope[self.overlapping_rows], self.overlapping)
        return columns

    def _sums(self, group: Column, size: int) -> FigureColumns:
        cell = group.astype(np.int64) * len(KINDS) + column(self.operations, "kind")
        count, time, byte_count = (
            sum_by(cell, column(self.operations, name), size * len(KINDS)).reshape(size, len(KINDS)).T
            for name in ("count", "duration", "bytes")
        )
        return {
            "kernel_count": count[KERNEL],
            "cumulative_kernel_ns": time[KERNEL],
            "transfer_count": count[TRANSFER],
            "transfer_bytes": byte_count[TRANSFER],
            "cumulative_transfer_ns": time[TRANSFER],
            "memset_count": count[MEMSET],
            "cumulative_memset_ns": time[MEMSET],
            "graph_count": count[GRAPH],
            "cumulative_graph_ns": time[GRAPH],
            "gpu_busy_ns": time.sum(axis=0),
        }


def kernels_by(trace: Trace, operations: pd.DataFrame, group: Column) -> dict[int, list[Kernel]]:
    """For each group, one row a kernel name, the most time first."""
    rows = np.flatnonzero(column(operations, "kind") == KERNEL)
    group, name, duration = group[rows], column(operations, "name")[rows], column(operations, "duration")[rows]
    codes, example = group_codes(group.astype(np.int64) * len(trace.kernel_names) + name)
    time = _spread_of_timed(codes, duration, column(operations, "timed")[rows])
    names = name[example].tolist()
    table: dict[str, Column | list[Any]] = {
        "name": [trace.kernel_names[index] for index in names],
        "short_name": [trace.kernel_short_names[index] for index in names],
        "count": np.bincount(codes),
        "cumulative_ns": sum_by(codes, duration, len(example)),
    }
    return _grouped(group[example], records(table | time), ("name",))


def _spread_of_timed(codes: Column, duration: Column, timed: Column) -> dict[str, Column]:
    """A kernel without timestamps must not drag its name's minimum and median to zero."""
    has_time = np.bincount(codes, timed) > 0
    spread = spread_by((np.cumsum(has_time) - 1)[codes[timed]], duration[timed])
    columns = {}
    for name, values in (("min_ns", spread.least), ("median_ns", spread.median), ("max_ns", spread.most)):
        columns[name] = np.full(len(has_time), None)
        columns[name][has_time] = values.tolist()
    return columns


def transfers_by(operations: pd.DataFrame, group: Column) -> dict[int, list[Transfer]]:
    """For each group, one row a direction and pair of memory kinds, the most time first."""
    rows = np.flatnonzero(column(operations, "kind") == TRANSFER)
    direction, source, target, count, byte_count, duration = (
        column(operations, name)[rows]
        for name in ("direction", "src_memory", "dst_memory", "count", "bytes", "duration")
    )
    codes, example = group_codes(group[rows], direction, source, target)
    sizes, time = spread_by(codes, np.maximum(byte_count, 0) // count), sum_by(codes, duration, len(example))
    timed_bytes = sum_by(codes, byte_count * (duration > 0), len(example))
    table: dict[str, Column | list[Any]] = {
        "direction": np.array(DIRECTIONS)[direction[example]],
        "src_memory": np.array(MEMORY_KINDS)[source[example]],
        "dst_memory": np.array(MEMORY_KINDS)[target[example]],
        "count": sum_by(codes, count, len(example)),
        "bytes": sum_by(codes, byte_count, len(example)),
        "cumulative_ns": time,
        "bytes_per_second": [bytes_per_second(*pair) for pair in zip(timed_bytes.tolist(), time.tolist(), strict=True)],
        "min_bytes": sizes.least,
        "median_bytes": sizes.median,
        "p95_bytes": sizes.p95,
        "max_bytes": sizes.most,
    }
    return _grouped(group[rows][example], records(table), ("direction", "src_memory", "dst_memory"))


def bytes_per_second(byte_count: int | None, nanoseconds: int | None) -> int | None:
    return min(byte_count * 10**9 // nanoseconds, 2**63 - 1) if byte_count is not None and nanoseconds else None


def shapes_by_kernel(operations: pd.DataFrame) -> dict[int, list[Shape]]:
    rows = np.flatnonzero((column(operations, "kind") == KERNEL) & (column(operations, "grid_x") > 0))

    names, codes = ("name", *SHAPE_COLUMNS), np.zeros(len(rows), np.intp)
    for name in names:
        codes, example = group_codes(codes << 32 | column(operations, name)[rows].view(np.uint32))
    shape = {name: column(operations, name)[rows[example]] for name in names}
    table = {
        "grid": np.column_stack([shape[f"grid_{axis}"] for axis in "xyz"]),
        "block": np.column_stack([shape[f"block_{axis}"] for axis in "xyz"]),
        **{name: shape[name] for name in SHAPE_COLUMNS[6:]},
        "count": np.bincount(codes),
        "cumulative_ns": sum_by(codes, column(operations, "duration")[rows], len(example)),
    }
    return _grouped(shape["name"], records(table), ("grid", "block", *SHAPE_COLUMNS[6:]))


def _grouped(group: Column, rows: list[Any], tie_break: tuple[str, ...]) -> dict[int, list[Any]]:
    grouped: dict[int, list[Any]] = {}
    for key, row in zip(group.tolist(), rows, strict=True):
        grouped.setdefault(key, []).append(row)
    for members in grouped.values():
        members.sort(key=lambda row: (-row["cumulative_ns"], *(row[name] for name in tie_break)))
    return grouped
