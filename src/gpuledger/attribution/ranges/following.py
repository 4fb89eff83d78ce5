"""Finds the thread that a helper thread was working for."""

import numpy as np

from gpuledger.attribution.ledger import Iterations
from gpuledger.attribution.nesting import Axis, nest
from gpuledger.columns.grouping import EARLIEST, LATEST, sort_order
from gpuledger.columns.table import Column
from gpuledger.columns.trees import ROOT
from gpuledger.trace.model import NONE, Threads


def find_leaders(
    iterations: Iterations, threads: Threads, axis: Axis, thread: Column, start: Column, end: Column
) -> Column:
    """For each interval, the one thread of its process that is in an iteration throughout, if that is another."""
    if not len(iterations):
        return np.full(len(thread), NONE, np.int32)
    # Here the axis has a lane for each process, so that an iteration contains what any of its threads did.
    offset = axis.offset(iterations.process)
    starts, ends = iterations.start + offset, iterations.end + offset
    order = sort_order(starts, ends, iterations.thread)
    nesting = nest(np.append(EARLIEST, starts[order]), np.append(LATEST, ends[order]))
    owner = np.append(np.int32(NONE), iterations.thread[order])

    offset = axis.offset(threads.process)[thread]
    until = end + offset
    around = nesting.innermost(start + offset, until)
    leader = np.where(owner[around] == thread, NONE, owner[around])
    # Any other iteration around the interval must be the same thread's.
    rows = np.flatnonzero((leader != NONE) & (owner[1:].min() != owner[1:].max()))
    around = around[rows]
    while rows.size:
        around = nesting.last_reaching(around - 1, until[rows])
        is_rival = (around != ROOT) & (owner[around] != leader[rows])
        leader[rows[is_rival]] = NONE
        goes_on = (around != ROOT) & ~is_rival
        rows, around = rows[goes_on], around[goes_on]
    return leader
