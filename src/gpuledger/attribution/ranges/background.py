"""Finds the threads that work beside the loop, such as a saver of checkpoints. No range waits for them.

main      [ step ▮ ▮▮ ][ step ▮ ▮▮ ][ step ▮ ▮▮ ]      It goes on calling CUDA while the other is busy,
saver           [ copy    ][ copy    ]                 and the other does not keep step with it.
"""

import numpy as np

from gpuledger.attribution.launches import of_launch
from gpuledger.attribution.ledger import Iterations, Ledger
from gpuledger.columns.grouping import rows_by_group, run_starts
from gpuledger.columns.spans import Spans, union
from gpuledger.columns.table import Column
from gpuledger.trace.model import NONE, TRANSFER, Trace

NEARLY_ALL = 0.8


def find_background_threads(trace: Trace | Ledger, launch: Column, iterations: Iterations) -> Column:
    """For each thread, whether it is one."""
    operations, calls, process = trace.operations, trace.calls, trace.threads.process
    is_background, is_leader = np.zeros(len(process), bool), np.bincount(iterations.thread, minlength=len(process)) > 0
    if not len(iterations) or is_leader.all():
        return is_background
    thread, is_copy = of_launch(calls.thread, launch, NONE), operations.kind == TRANSFER
    uses = run_starts(thread, operations.stream, is_copy)
    leading = uses[np.append(is_leader, False)[thread[uses]]]
    is_shared = np.isin(operations.stream[uses], operations.stream[leading]) & ~is_copy[uses]
    # Kernels in the loop's own stream are part of its work.
    is_candidate = np.append(~is_leader & np.isin(process, iterations.process), False)
    is_candidate[thread[uses[is_shared]]] = False

    in_calls: dict[int, Spans] = {}
    for rows in rows_by_group(np.flatnonzero(is_candidate[thread]), thread):
        own = int(process[thread[rows[0]]])
        if own not in in_calls:
            of_leaders = (is_leader & (process == own))[calls.thread]
            in_calls[own] = union(calls.start[of_leaders], calls.end[of_leaders])
        start, end = (
            calls.start[launch[rows]],
            np.maximum(calls.end[launch[rows]], operations.end[rows] * is_copy[rows]),
        )
        goes_on = np.mean(in_calls[own].within(start, end) > 0) > 0.5
        turns = iterations.start[iterations.process == own]
        is_background[thread[rows[0]]] = goes_on and not _keeps_step(turns, start, end)
    return is_background


def _keeps_step(turns: Column, start: Column, end: Column) -> bool:
    """Whether it works in nearly every iteration, and is mostly done when the next begins."""
    began, ended = np.searchsorted(turns, start, "right"), np.searchsorted(turns, end, "right")
    active = len(np.unique(began))
    return bool(active >= NEARLY_ALL * len(turns) and 2 * len(np.unique(began[ended > began])) < active)
