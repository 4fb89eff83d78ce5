"""Leads from each backward call to its forward call.

They share a sequence number. Autograd counts for each thread, and several forward calls can have one number: the last
to start is the one that made the node.
"""

from typing import NamedTuple

import numpy as np

from gpuledger.columns.grouping import group_rows, run_ends
from gpuledger.columns.lookup import Lookup
from gpuledger.columns.table import Column
from gpuledger.trace.code import HostSpans, OperatorCalls
from gpuledger.trace.model import NONE


class Backward(NamedTuple):
    calls: HostSpans
    origins: HostSpans  # for each, where to look for its module and source


def link_backward(calls: OperatorCalls, is_backward: Column, process_of_thread: Column) -> Backward:
    """A call whose forward call is unknown, as for a parameter's gradient, goes to the code that called `backward`."""
    rows = np.flatnonzero(is_backward | (calls.sequence != NONE))
    rows = rows[np.argsort(calls.start[rows], kind="stable")]
    is_forward, own = ~is_backward[rows], calls.take(rows)
    forward, backward = np.flatnonzero(is_forward), np.flatnonzero(~is_forward)

    def forward_call(counter: Column) -> Column:
        group = group_rows(counter, own.sequence).codes
        return np.append(forward, NONE)[Lookup(group[forward], forward).last(group[backward], backward)]

    # Autograd's number for a thread is no tid. The thread that has most of its forward calls is the one.
    process, guess = process_of_thread[own.thread], forward_call(process_of_thread[own.thread])
    thread = own.thread.copy()
    for voters in (group_rows(process).codes, group_rows(process, own.forward_thread).codes):
        chosen = _commonest(voters[backward[guess != NONE]], own.thread[guess[guess != NONE]], len(own))
        thread[backward] = np.where(chosen[voters[backward]] == NONE, thread[backward], chosen[voters[backward]])
    found, spans = forward_call(thread), own.take(backward)
    start = np.where(found == NONE, spans.start, own.start[found])
    end = np.where(found == NONE, spans.start, own.end[found])
    return Backward(spans, HostSpans(start, end, thread[backward], spans.label))


def _commonest(group: Column, values: Column, size: int) -> Column:
    codes, example = group_rows(group, values)
    example = example[np.lexsort((np.bincount(codes), group[example]))]
    commonest, winners = np.full(size, NONE), example[run_ends(group[example])]
    commonest[group[winners]] = values[winners]
    return commonest
