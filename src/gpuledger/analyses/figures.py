"""Counts, bytes and times for any grouping of the operations."""

from typing import Any

import numpy as np

from gpuledger.analyses.records import records
from gpuledger.attribution.ledger import BookedOperations, Ledger
from gpuledger.attribution.scopes import ScopeTree
from gpuledger.columns.grouping import group_rows, spread_by, sum_by
from gpuledger.columns.intervals import Intervals, overlap_by, overlapping
from gpuledger.columns.table import Column
from gpuledger.formats.analysis import COUNTS, Figures, Kernel, Shape, Transfer, bytes_per_second
from gpuledger.trace.model import DIRECTIONS, GRAPH, KERNEL, KINDS, MEMORY_KINDS, MEMSET, TRANSFER, Kernels

FigureColumns = dict[str, Column]


def operation_counts(columns: FigureColumns) -> Column:
    counts: Column = np.sum([columns[name] for name in COUNTS], axis=0)
    return counts


class OperationSums:
    """Sums the operations by group. It finds once which of them overlap, as only those need merging."""

    def __init__(self, operations: BookedOperations) -> None:
        self.operations = operations
        timed = np.flatnonzero(operations.duration)
        intervals = Intervals(operations.device, operations.start, operations.end)
        self.overlapping_rows = timed[overlapping(intervals.take(timed))]
        self.overlapping = intervals.take(self.overlapping_rows)

    def by(self, group: Column, size: int) -> FigureColumns:
        columns = self._sums(group, size)
        columns["gpu_busy_ns"] -= overlap_by(group[self.overlapping_rows], self.overlapping, size)
        return columns

    def of(self, chosen: Column) -> Figures:
        figures: Figures = records(self.by(chosen.astype(np.int8), 2))[1]
        return figures

    def by_subtree(self, tree: ScopeTree, scope: Column) -> FigureColumns:
        """`scope` is each operation's row in the tree."""
        columns = {name: tree.with_descendants(own) for name, own in self._sums(scope, len(tree)).items()}
        columns["gpu_busy_ns"] -= tree.overlap(scope[self.overlapping_rows], self.overlapping)
        return columns

    def _sums(self, group: Column, size: int) -> FigureColumns:
        cell = group.astype(np.int64) * len(KINDS) + self.operations.kind
        count, time, byte_count = (
            sum_by(cell, values, size * len(KINDS)).reshape(size, len(KINDS)).T
            for values in (self.operations.count, self.operations.duration, self.operations.bytes)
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


def kernels_by(
    operations: BookedOperations, kernels: Kernels, group: Column, category_of_kernel: Column
) -> dict[int, list[Kernel]]:
    """For each group, one row a kernel name, the most time first."""
    rows = np.flatnonzero(operations.kind == KERNEL)
    group, name, duration, timed = (
        group[rows],
        operations.kernel[rows],
        operations.duration[rows],
        operations.timed[rows],
    )
    del rows  # the analysis is near its peak of memory here
    codes, example = group_rows(group, name)
    time = _spread_of_timed(codes, duration, timed)
    table: dict[str, Column | list[Any]] = {
        "name": kernels.name[name[example]],
        "short_name": kernels.short_name[name[example]],
        "category": category_of_kernel[name[example]],
        "count": np.bincount(codes),
        "cumulative_ns": sum_by(codes, duration, len(example)),
    }
    return _grouped(group[example], records(table | time), ("name",))


def _spread_of_timed(codes: Column, duration: Column, timed: Column) -> dict[str, Column]:
    """A kernel without timestamps must not drag its name's minimum and median to zero."""
    has_time = np.zeros(codes.max(initial=-1) + 1, bool)
    codes, duration = (codes, duration) if timed.all() else (codes[timed], duration[timed])
    has_time[codes] = True
    spread = spread_by((np.cumsum(has_time, dtype=np.int32) - 1)[codes], duration)
    columns = {}
    for name, values in (("min_ns", spread.least), ("median_ns", spread.median), ("max_ns", spread.most)):
        columns[name] = np.full(len(has_time), None)
        columns[name][has_time] = values.tolist()
    return columns


def transfers_by(operations: BookedOperations, group: Column) -> dict[int, list[Transfer]]:
    """For each group, one row a direction and pair of memory kinds, the most time first."""
    rows = np.flatnonzero(operations.kind == TRANSFER)
    direction, source, target = operations.direction[rows], operations.src_memory[rows], operations.dst_memory[rows]
    count, byte_count, duration = operations.count[rows], operations.bytes[rows], operations.duration[rows]
    codes, example = group_rows(group[rows], direction, source, target)
    sizes, time = spread_by(codes, np.maximum(byte_count, 0) // count), sum_by(codes, duration, len(example))
    timed_bytes, has_size = sum_by(codes, byte_count * (duration > 0), len(example)), operations.has_size[rows]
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
    listed = records(table)
    for row in np.unique(codes[~has_size]).tolist():  # `bytes` then is of the others, and the rest is unknown
        listed[row] |= dict.fromkeys(("bytes_per_second", "min_bytes", "median_bytes", "p95_bytes", "max_bytes"))
    return _grouped(group[rows][example], listed, ("direction", "src_memory", "dst_memory"))


def shapes_by_kernel(ledger: Ledger) -> dict[int, list[Shape]]:
    operations = ledger.operations
    rows = np.flatnonzero(operations.kind == KERNEL)
    rows = rows[ledger.shapes.grid_x[operations.shape[rows]] > 0]
    codes, example = group_rows(operations.kernel[rows], operations.shape[rows])
    shapes = ledger.shapes.take(operations.shape[rows[example]])
    description = {
        "grid": np.column_stack([shapes.grid_x, shapes.grid_y, shapes.grid_z]),
        "block": np.column_stack([shapes.block_x, shapes.block_y, shapes.block_z]),
        "registers": shapes.registers,
        "static_shared_bytes": shapes.static_shared_bytes,
        "dynamic_shared_bytes": shapes.dynamic_shared_bytes,
    }
    use = {"count": np.bincount(codes), "cumulative_ns": sum_by(codes, operations.duration[rows], len(example))}
    return _grouped(operations.kernel[rows[example]], records(description | use), tuple(description))


def _grouped(group: Column, rows: list[Any], tie_break: tuple[str, ...]) -> dict[int, list[Any]]:
    grouped: dict[int, list[Any]] = {}
    for key, row in zip(group.tolist(), rows, strict=True):
        grouped.setdefault(key, []).append(row)
    for members in grouped.values():
        members.sort(key=lambda row: (-row["cumulative_ns"], *(row[name] for name in tie_break)))
    return grouped
