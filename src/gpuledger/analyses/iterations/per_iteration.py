"""Each scope's figures for one iteration, so that runs of different lengths can be compared."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from gpuledger.analyses.iterations.summaries import Warmup
from gpuledger.analyses.records import sparse_records
from gpuledger.attribution.launches import backlog, of_launch
from gpuledger.attribution.ledger import Ledger, Visits
from gpuledger.columns.grouping import blocks, max_by, run_starts, sum_by
from gpuledger.columns.table import Column
from gpuledger.formats.analysis import PerIteration, Settled
from gpuledger.trace.model import GRAPH, KERNEL, MEMSET, NONE, TRANSFER

# N iterations have N - 1 gaps between them, so work in the gaps has its own divisor.
OUTSIDE, DURING, BETWEEN = range(3)


class _Loop:
    """The measured iterations of all processes, laid on one axis."""

    def __init__(self, ledger: Ledger, is_measured: Column) -> None:
        self.is_measured = is_measured
        measured = ledger.iterations.take(self.is_measured)
        self.process = measured.process
        self.axis = ledger.axis
        self.start = measured.start + self.axis.offset(self.process)
        self.end = np.maximum.accumulate(measured.end + self.axis.offset(self.process))
        self.firsts = run_starts(self.process)
        self.is_last = np.append(self.process[1:] != self.process[:-1], True)
        self.count, self.gaps = len(measured), max(len(measured) - len(self.firsts), 1)

    def phase(self, iteration: Column, process: Column, time: Column) -> Column:
        phase = np.where(self.is_measured, DURING, OUTSIDE).astype(np.int8)[iteration]
        rows = np.flatnonzero(iteration == NONE)
        key = time[rows] + self.axis.offset(process[rows])
        before = np.searchsorted(self.start, key, "right") - 1
        in_loop = (before >= 0) & (self.process[before] == process[rows])
        phase[rows] = np.select(
            [in_loop & (key < self.end[before]), in_loop & ~self.is_last[before]], [DURING, BETWEEN]
        )
        return phase

    def sums(self, group: Column, phase: Column, values: Column, size: int) -> Column:
        """A row for the time during iterations, and one for the time between them."""
        return sum_by(group.astype(np.int64) * 3 + phase, values, size * 3).reshape(-1, 3).T[DURING:]

    def mean(self, during: Column, between: Column) -> Column:
        means, rows = np.zeros(len(during)), np.flatnonzero(during | between)
        # One division of exact integers, so that equal ratios give equal floats.
        exact = during[rows].astype(object) * self.gaps + between[rows].astype(object) * self.count
        means[rows] = exact / (self.count * self.gaps)
        return means


class LoopFigures(NamedTuple):
    """By scope, with its descendants; None for one that the loop never enters."""

    measured: list[PerIteration | None]
    settled: list[Settled | None]
    # Given a group for each operation and the number of groups, each one's kernel time in a settled iteration.
    settled_time: Callable[[Column, int], list[int]] | None


def per_iteration(ledger: Ledger, warmups: Mapping[int, Warmup]) -> LoopFigures:
    tree, operations, calls = ledger.scopes, ledger.operations, ledger.calls
    if ledger.iterations.warmup.all():
        return LoopFigures([None] * len(tree), [None] * len(tree), None)
    scope, kind, count = operations.scope, operations.kind, operations.count
    launched = of_launch(calls.start, operations.launch, operations.start)
    launched[backlog(ledger)] = ledger.axis.origin - 1

    def mean(loop: _Loop, scope: Column, phase: Column, values: Column) -> Column:
        return loop.mean(*map(tree.with_descendants, loop.sums(scope, phase, values, len(tree))))

    rows_of = {own: np.flatnonzero(kind == own) for own in (KERNEL, TRANSFER, MEMSET, GRAPH)}

    def of_kind(loop: _Loop, own: int, phase: Column, values: Column) -> Column:
        return mean(loop, *(column.take(rows_of[own]) for column in (scope, phase, values)))

    def shared_columns(loop: _Loop, phase: Column) -> dict[str, Column]:
        host, projected = _times_of_scopes(ledger, loop)
        return {
            "kernel_count": of_kind(loop, KERNEL, phase, count),
            "transfer_count": of_kind(loop, TRANSFER, phase, count),
            "transfer_bytes": of_kind(loop, TRANSFER, phase, operations.bytes),
            "host_ns": loop.mean(*host),
            "projected_ns": loop.mean(*projected),
        }

    loop, waits = _Loop(ledger, ~ledger.iterations.warmup), calls.take(np.flatnonzero(calls.wait))
    phase = loop.phase(operations.iteration, operations.process, launched)
    wait_phase = loop.phase(waits.iteration, ledger.process_of(waits.thread), waits.start)
    columns = shared_columns(loop, phase) | {
        "memset_count": of_kind(loop, MEMSET, phase, count),
        "graph_count": of_kind(loop, GRAPH, phase, count),
        "cumulative_kernel_ns": of_kind(loop, KERNEL, phase, operations.duration),
        "blocked_ns": mean(loop, waits.scope, wait_phase, waits.end - waits.start),
    }
    measured = _rows({name: columns[name] for name in PerIteration.__annotations__})

    loop = _Loop(ledger, _is_settled(ledger, warmups))
    phase, is_kernel = loop.phase(operations.iteration, operations.process, launched), kind == KERNEL

    def settled_time(group: Column, size: int) -> list[int]:
        times = loop.sums(group[is_kernel], phase[is_kernel], operations.duration[is_kernel], size)
        return list(map(round, loop.mean(*times).tolist()))

    return LoopFigures(measured, _rows(shared_columns(loop, phase)), settled_time)


def _rows(columns: dict[str, Column]) -> list[Any]:
    columns = {name: np.rint(own).astype(np.int64) if name.endswith("_ns") else own for name, own in columns.items()}
    rows = sparse_records(columns, blank=None)
    rows[0] = rows[0] or dict.fromkeys(columns, 0)
    return rows


def _is_settled(ledger: Ledger, warmups: Mapping[int, Warmup]) -> Column:
    """A stage can be slow the first time though its iteration is not. Two iterations stay, for the gap between them."""
    is_settled = ~ledger.iterations.warmup
    for process, warmup in warmups.items():
        rows = np.flatnonzero(ledger.iterations.process == process)
        skipped = max(warmup.iterations, int(ledger.iterations.warmup[rows].sum()) + 1)
        is_settled[rows[: max(min(skipped, len(rows) - 2), 0)]] = False
    return is_settled


def _times_of_scopes(ledger: Ledger, loop: _Loop) -> tuple[Column, Column]:
    """Host time and projected time, each as `_Loop.sums` gives them. In blocks, since memory is at its peak here."""
    visits, (host, projected) = ledger.visits, np.zeros((2, 3 * len(ledger.scopes)), np.int64)
    gpu_end = max_by(visits.iteration + 1, visits.gpu_end, len(ledger.iterations) + 1)[1:]
    gpu_end = np.maximum.reduceat(gpu_end[loop.is_measured], loop.firsts)
    for own in map(visits.take, blocks(len(visits))):
        phase, *times = _visits_in_loop(ledger, loop, own, gpu_end)
        for sums, values in zip((host, projected), times, strict=True):
            np.add.at(sums, own.scope.astype(np.int64) * 3 + phase, values)
    return host.reshape(-1, 3).T[DURING:], projected.reshape(-1, 3).T[DURING:]


def _visits_in_loop(ledger: Ledger, loop: _Loop, visits: Visits, gpu_ends: Column) -> tuple[Column, Column, Column]:
    """Each visit's phase, host time and projected time. A range around the whole loop counts for its part in it."""
    iteration, start, end, first, last = visits.iteration, visits.start, visits.end, visits.gpu_start, visits.gpu_end
    phase = np.where(loop.is_measured, DURING, OUTSIDE).astype(np.int8)[iteration]
    host, projected = end - start, visits.projected_ns()

    rows = np.flatnonzero(iteration == NONE)
    phase[rows] = OUTSIDE
    rows = rows[np.isin(ledger.process_of(visits.thread[rows]), loop.process)]
    process = ledger.process_of(visits.thread[rows])
    own_loop, offset = np.searchsorted(loop.process[loop.firsts], process), loop.axis.offset(process)
    loop_start, loop_end = loop.start[loop.firsts][own_loop] - offset, loop.end[loop.is_last][own_loop] - offset
    gpu_end = np.maximum(gpu_ends[own_loop], loop_end)
    host[rows] = np.clip(end[rows], loop_start, loop_end) - np.clip(start[rows], loop_start, loop_end)
    projected[rows] = np.maximum(
        np.clip(last[rows], loop_start, gpu_end) - np.clip(first[rows], loop_start, gpu_end), 0
    )

    next_start = np.append(loop.start, np.iinfo(np.int64).max)[
        np.searchsorted(loop.start, start[rows] + offset, "right")
    ]
    in_one_gap = (loop.phase(iteration[rows], process, start[rows]) == BETWEEN) & (end[rows] + offset <= next_start)
    phase[rows] = np.select([in_one_gap, host[rows] > 0], [BETWEEN, DURING])
    return phase, host, projected
