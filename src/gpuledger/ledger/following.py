"""Finds the thread that a helper thread was working for."""

import numpy as np
import pandas as pd

from gpuledger.ledger.nesting import ROOT, Axis, nest, sort_order
from gpuledger.trace.model import ID_BITS, Column, column

NO_LEADER = -1


def find_leaders(iterations: pd.DataFrame, axis: Axis, thread: Column, start: Column, end: Column) -> Column:
    """For each interval, the one thread of its process that is in an iteration throughout, if that is another."""
    if not len(iterations):
        return np.full(len(thread), NO_LEADER)
    processes = Axis(np.unique(axis.threads >> ID_BITS), axis.origin, axis.width)
    offset = processes.offset(column(iterations, "thread") >> ID_BITS)
    starts, ends = column(iterations, "start") + offset, column(iterations, "end") + offset
    order = sort_order(starts, ends, column(iterations, "thread"))
    nesting = nest(starts[order], ends[order])
    owner = np.concatenate([[NO_LEADER], column(iterations, "thread")[order]])

    offset = processes.offset(thread >> ID_BITS)
    until = end + offset
    around = nesting.innermost(start + offset, until)
    leader = np.where(owner[around] == thread, NO_LEADER, owner[around])
    # Any other iteration around the interval must be the same thread's.
    rows = np.flatnonzero(leader != NO_LEADER)
    around = around[rows]
    while rows.size:
        around = nesting.last_reaching(around - 1, until[rows])
        is_rival = (around != ROOT) & (owner[around] != leader[rows])
        leader[rows[is_rival]] = NO_LEADER
        goes_on = (around != ROOT) & ~is_rival
        rows, around = rows[goes_on], around[goes_on]
    return leader
