"""Joins each operation to the API call that launched it, and finds the calls in which the host waited."""

import re

import numpy as np
import pandas as pd

from gpuledger.ledger.intervals import LATEST, Intervals, group_codes, merge, run_starts
from gpuledger.ledger.nesting import sort_order
from gpuledger.trace.model import FIRST_UNIFIED_DIRECTION, ID_BITS, PAGEABLE, TRANSFER, Column, Trace, column
from gpuledger.trace.names import COPY_CALL, SYNC_CALL

NO_CALL = -1
NO_WAIT, SYNC, BLOCKING_COPY = range(3)
# A kernel may seem to start a little before its launch, but not by this much.
CLOCK_SKEW_NS = 1_000_000


def distinct_calls(calls: pd.DataFrame) -> pd.DataFrame:
    """One row a call, in time order: the outermost of its duplicates, with the call stack that any of them has."""
    start, thread, correlation = (column(calls, name) for name in ("start", "thread", "correlation"))
    end, callchain = np.maximum(column(calls, "end"), start), column(calls, "callchain").copy()
    kept = (start != 0) | (end != 0)
    key = _call_keys(thread >> ID_BITS, correlation, np.unique(pd.unique(thread) >> ID_BITS))
    ordered = np.sort(key)
    repeated = np.flatnonzero(np.isin(key, ordered[1:][ordered[1:] == ordered[:-1]]) & (correlation != 0) & kept)
    if repeated.size:
        rows = repeated[np.lexsort((thread[repeated], start[repeated], (start - end)[repeated], key[repeated]))]
        firsts = run_starts(key[rows])
        callchain[rows[firsts]] = np.maximum.reduceat(callchain[rows], firsts)
        kept[np.delete(rows, firsts)] = False
    rows = np.flatnonzero(kept)
    rows = rows[sort_order(start[rows], end[rows], thread[rows], correlation[rows])]
    columns = {name: column(calls, name) for name in calls.columns} | {"end": end, "callchain": callchain}
    return pd.DataFrame({name: values[rows] for name, values in columns.items()}, copy=False)


def _call_keys(process: Column, correlation: Column, processes: Column) -> Column:
    """Correlation ids hold only within a process. A process that made no calls gets a key that no call has."""
    index = pd.Index(processes).get_indexer(pd.Index(process))
    keys: Column = correlation * (len(processes) + 1) + index + 1
    return keys


def find_launches(operations: pd.DataFrame, calls: pd.DataFrame) -> Column:
    """Each operation's row in `calls`, or NO_CALL."""
    rows = np.flatnonzero(column(calls, "correlation") != 0)
    process = column(calls, "thread")[rows] >> ID_BITS
    processes = pd.unique(process)
    known = _call_keys(process, column(calls, "correlation")[rows], processes)
    order = np.argsort(known, kind="stable")
    wanted = _call_keys(column(operations, "process"), column(operations, "correlation"), processes)
    known, rows = np.append(known[order], LATEST), np.append(rows[order], NO_CALL).astype(np.int32)
    found = np.searchsorted(known, wanted)
    launch = np.where(known[found] == wanted, rows[found], NO_CALL)
    launch[column(operations, "direction") >= FIRST_UNIFIED_DIRECTION] = NO_CALL
    return launch


def of_launch(values: Column, launch: Column, otherwise: Column | int) -> Column:
    """For each operation, its launch's entry in `values`."""
    # NO_CALL indexes the last entry, which is then discarded; so there must be one.
    entries = values if len(values) else np.zeros(1, values.dtype)
    return np.where(launch == NO_CALL, otherwise, entries[launch])


def has_timestamps(operations: pd.DataFrame, calls: pd.DataFrame, launch: Column) -> Column:
    start, end = column(operations, "start"), column(operations, "end")
    start_is_missing = (start == 0) & ((end == 0) | (of_launch(column(calls, "start"), launch, 0) > CLOCK_SKEW_NS))
    timed: Column = (end >= start) & ~start_is_missing
    return timed


def is_call(trace: Trace, calls: pd.DataFrame, pattern: re.Pattern[str] | str) -> Column:
    return np.array([bool(re.match(pattern, name)) for name in trace.call_names], bool)[column(calls, "name")]


def find_waits(trace: Trace, calls: pd.DataFrame, launch: Column) -> Column:
    """SYNC, BLOCKING_COPY or NO_WAIT for each call."""
    operations = trace.operations
    # An "async" copy blocks all the same when its host memory is pageable.
    is_pageable = (column(operations, "src_memory") == PAGEABLE) | (column(operations, "dst_memory") == PAGEABLE)
    copies_pageable = np.zeros(len(calls), bool)
    copies_pageable[launch[is_pageable & (column(operations, "kind") == TRANSFER) & (launch != NO_CALL)]] = True
    is_blocking = is_call(trace, calls, COPY_CALL) & (copies_pageable | ~is_call(trace, calls, ".*Async"))
    wait = np.select([is_call(trace, calls, SYNC_CALL), is_blocking], [SYNC, BLOCKING_COPY], NO_WAIT).astype(np.int8)

    # A driver call inside a runtime call is the same wait.
    rows = np.flatnonzero(wait)
    start, end = column(calls, "start")[rows], column(calls, "end")[rows]
    _, piece = merge(Intervals(group_codes(column(calls, "thread")[rows])[0], start, end))
    order = np.lexsort((wait[rows], start - end, piece))
    wait[np.delete(rows[order], run_starts(piece[order]))] = NO_WAIT
    return wait
