"""Joins each operation to the API call that launched it, and finds the calls in which the host waited."""

import numpy as np

from gpuledger.attribution.ledger import Ledger
from gpuledger.columns.grouping import EARLIEST, LATEST, group_rows, min_by, positions_in, run_starts
from gpuledger.columns.intervals import Intervals, merge
from gpuledger.columns.table import Column
from gpuledger.trace.model import FIRST_UNIFIED_DIRECTION, NONE, TRANSFER, CallKind, Trace

NO_WAIT, SYNC, BLOCKING_COPY = range(3)
# A kernel may seem to start a little before its launch, but not by this much.
CLOCK_SKEW_NS = 1_000_000
# A wait may seem to return this long before the work that it waited for has ended.
EARLY_RETURN_NS = 5_000


def find_launches(trace: Trace) -> Column:
    """Each operation's row in `calls`, or NONE."""
    launch = correlated_calls(trace, trace.operations.process, trace.operations.correlation)
    launch[trace.operations.direction >= FIRST_UNIFIED_DIRECTION] = NONE
    return launch


def correlated_calls(
    trace: Trace | Ledger, process: Column, correlation: Column, among: Column | bool = True
) -> Column:
    """The row in `calls` with each of these correlation ids, which hold only within a process; or NONE."""
    calls, process_count = trace.calls, len(trace.processes)
    rows = np.flatnonzero((calls.correlation != 0) & among)
    keys = calls.correlation[rows] * process_count + trace.threads.process[calls.thread[rows]]
    order = np.argsort(keys, kind="stable")
    found = positions_in(keys[order], correlation * process_count + process)
    call: Column = np.append(rows[order], NONE).astype(np.int32)[found]
    return call


def of_launch(values: Column, launch: Column, otherwise: Column | int) -> Column:
    """For each operation, its launch's entry in `values`."""
    # NONE indexes the last entry, which is then discarded; so there must be one.
    entries = values if len(values) else np.zeros(1, values.dtype)
    return np.where(launch == NONE, otherwise, entries[launch])


def launch_mask(ledger: Ledger) -> Column:
    """For each call, whether it launched an operation."""
    is_launch, launch = np.zeros(len(ledger.calls), bool), ledger.operations.launch
    is_launch[launch[launch != NONE]] = True
    return is_launch


def lacks_launch(ledger: Ledger) -> Column:
    """For each operation, whether its launch was not recorded. A migration has none to record."""
    lacks: Column = (ledger.operations.launch == NONE) & (ledger.operations.direction < FIRST_UNIFIED_DIRECTION)
    return lacks


def backlog(ledger: Ledger) -> Column:
    """The operations that were queued before the capture began: ahead of all on their stream that have a launch."""
    own = ledger.operations
    rows = np.flatnonzero(lacks_launch(ledger) & own.timed)
    if not rows.size:
        return rows
    is_launched, first = (own.launch != NONE) & own.timed, np.full(len(rows), LATEST)
    for keys in ((own.process,), (own.process, own.device, own.stream)):
        group, example = group_rows(*keys)
        since = min_by(group[is_launched], own.start[is_launched], len(example))[group[rows]]
        first = np.where(since == LATEST, first, since)
    return np.compress((first != LATEST) & (own.start[rows] < first), rows)


def has_timestamps(trace: Trace, launch: Column) -> Column:
    start, end = trace.operations.start, trace.operations.end
    timed: Column = end >= start
    zero = np.flatnonzero(start == 0)
    timed[zero] &= (end[zero] != 0) & (of_launch(trace.calls.start, launch[zero], 0) <= CLOCK_SKEW_NS)
    return timed


def is_call(trace: Trace | Ledger, kind: CallKind) -> Column:
    """For each call, whether it has any of these kinds."""
    has_kind: Column = trace.call_names.are(kind)[trace.calls.name]
    return has_kind


def find_waits(trace: Trace, launch: Column) -> Column:
    """SYNC, BLOCKING_COPY or NO_WAIT for each call."""
    operations, calls = trace.operations, trace.calls
    # An "async" copy blocks all the same when its host memory is pageable.
    copies_pageable = np.zeros(len(calls), bool)
    copies_pageable[launch[operations.is_pageable() & (operations.kind == TRANSFER) & (launch != NONE)]] = True
    wait = np.full(len(calls), NO_WAIT, np.int8)
    wait[is_call(trace, CallKind.COPY) & (copies_pageable | ~is_call(trace, CallKind.ASYNC))] = BLOCKING_COPY
    wait[is_call(trace, CallKind.SYNC)] = SYNC
    wait[_hidden_waits(trace, launch)] = SYNC

    # A driver call inside a runtime call is the same wait.
    rows = np.flatnonzero(wait)
    start, end = calls.start[rows], calls.end[rows]
    _, piece = merge(Intervals(calls.thread[rows], start, end))
    order = np.lexsort((wait[rows], start - end, piece))
    wait[np.delete(rows[order], run_starts(piece[order]))] = NO_WAIT
    return wait


def _hidden_waits(trace: Trace, launch: Column) -> Column:
    """The calls such as `cudaFree` that spent most of their time on queued work, and returned once that was done."""
    rows = np.flatnonzero(is_call(trace, CallKind.MAY_WAIT))
    if not rows.size:
        return rows
    operations, calls, waited = trace.operations, trace.calls.take(rows), np.zeros(len(rows), bool)
    # Work whose launch was not recorded was queued before the capture began.
    launched = of_launch(trace.calls.start, launch, EARLIEST)
    queue, example = group_rows(operations.process, operations.device)
    for number, process in enumerate(operations.process[example]):
        own = np.flatnonzero((queue == number) & (operations.direction < FIRST_UNIFIED_DIRECTION))
        own = own[np.argsort(launched[own], kind="stable")]
        ends = np.maximum.accumulate(np.append(EARLIEST, operations.end[own]))
        drained = ends[np.searchsorted(launched[own], calls.start)]
        fits = (drained > calls.start + (calls.end - calls.start) // 2) & (drained <= calls.end + EARLY_RETURN_NS)
        waited |= fits & (trace.threads.process[calls.thread] == process)
    return rows[waited]
