"""Each scope's figures for one iteration, so that runs of different lengths can be compared."""

import numpy as np

from gpuledger.analyses.records import sparse_records
from gpuledger.attribution.launches import of_launch
from gpuledger.attribution.ledger import Ledger
from gpuledger.columns.grouping import max_by, run_starts, sum_by
from gpuledger.columns.table import Column
from gpuledger.formats.analysis import PerIteration
from gpuledger.trace.model import GRAPH, KERNEL, MEMSET, NONE, TRANSFER

# N iterations have N - 1 gaps between them, so work in the gaps has its own divisor.
OUTSIDE, DURING, BETWEEN = range(3)


class _Loop:
    """The measured iterations of all processes, laid on one axis."""

    def __init__(self, ledger: Ledger) -> None:
        self.is_measured = ~ledger.iterations.warmup
        measured = ledger.iterations.take(self.is_measured)
        self.process = measured.process
        self.axis = ledger.axis
        self.start = measured.start + self.axis.offset(self.process)
        self.end = np.maximum.accumulate(measured.end + self.axis.offset(self.process))
        self.firsts = run_starts(self.process)
        self.is_last = np.append(self.process[1:] != self.process[:-1], True)
        self.count, self.gaps = len(measured), max(len(measured) - len(self.firsts), 1)

    def phase(self, iteration: Column, process: Column, time: Column) -> Column:
        phase = np.where(self.is_measured[iteration], DURING, OUTSIDE).astype(np.int8)
        rows = np.flatnonzero(iteration == NONE)
        key = time[rows] + self.axis.offset(process[rows])
        before = np.searchsorted(self.start, key, "right") - 1
        in_loop = (before >= 0) & (self.process[before] == process[rows])
        phase[rows] = np.select(
            [in_loop & (key < self.end[before]), in_loop & ~self.is_last[before]], [DURING, BETWEEN]
        )
        return phase


def per_iteration(ledger: Ledger) -> list[PerIteration | None]:
    """For each scope with its descendants; None for one that the measured loop never enters."""
    tree, operations, calls = ledger.scopes, ledger.operations, ledger.calls
    if ledger.iterations.warmup.all():
        return [None] * len(tree)
    loop = _Loop(ledger)

    def mean(scope: Column, phase: Column, values: Column, rolled_up: bool = True) -> Column:
        sums = sum_by(scope.astype(np.int64) * 3 + phase, values, len(tree) * 3).reshape(-1, 3).T
        during, between = (tree.with_descendants(own) if rolled_up else own for own in sums[DURING:])
        # One division of exact integers, so that equal ratios give equal floats.
        exact = during.astype(object) * loop.gaps + between.astype(object) * loop.count
        return np.asarray(exact / (loop.count * loop.gaps), float)

    scope, kind, count = operations.scope, operations.kind, operations.count
    launched = of_launch(calls.start, operations.launch, operations.start)
    phase = loop.phase(operations.iteration, operations.process, launched)
    waits = calls.take(np.flatnonzero(calls.wait))
    wait_phase = loop.phase(waits.iteration, ledger.process_of(waits.thread), waits.start)
    visit_phase, host, projected = _visits_in_loop(ledger, loop)
    times = {
        "cumulative_kernel_ns": mean(scope, phase, operations.duration * (kind == KERNEL)),
        "host_ns": mean(ledger.visits.scope, visit_phase, host, rolled_up=False),
        "projected_ns": mean(ledger.visits.scope, visit_phase, projected, rolled_up=False),
        "blocked_ns": mean(waits.scope, wait_phase, waits.end - waits.start),
    }
    counts = {
        "kernel_count": mean(scope, phase, count * (kind == KERNEL)),
        "transfer_count": mean(scope, phase, count * (kind == TRANSFER)),
        "transfer_bytes": mean(scope, phase, operations.bytes * (kind == TRANSFER)),
        "memset_count": mean(scope, phase, count * (kind == MEMSET)),
        "graph_count": mean(scope, phase, count * (kind == GRAPH)),
    }
    columns = counts | {name: np.rint(values).astype(np.int64) for name, values in times.items()}
    rows = sparse_records(columns, blank=None)
    rows[0] = rows[0] or dict.fromkeys(columns, 0)
    return rows


def _visits_in_loop(ledger: Ledger, loop: _Loop) -> tuple[Column, Column, Column]:
    """Each visit's phase, host time and projected time. A range around the whole loop counts for its part in it."""
    visits = ledger.visits
    iteration, start, end, first, last = visits.iteration, visits.start, visits.end, visits.gpu_start, visits.gpu_end
    phase = np.where(loop.is_measured[iteration], DURING, OUTSIDE).astype(np.int8)
    host, projected = end - start, visits.projected_ns()

    rows = np.flatnonzero(iteration == NONE)
    phase[rows] = OUTSIDE
    rows = rows[np.isin(ledger.process_of(visits.thread[rows]), loop.process)]
    process = ledger.process_of(visits.thread[rows])
    own_loop, offset = np.searchsorted(loop.process[loop.firsts], process), loop.axis.offset(process)
    loop_start, loop_end = loop.start[loop.firsts][own_loop] - offset, loop.end[loop.is_last][own_loop] - offset
    gpu_end = max_by(iteration[iteration >= 0], last[iteration >= 0], len(ledger.iterations))[loop.is_measured]
    gpu_end = np.maximum(np.maximum.reduceat(gpu_end, loop.firsts)[own_loop], loop_end)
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
