"""Finds where a caching allocator ran out of memory: an allocation fails, and it frees its cache and fills it again."""

import numpy as np

from gpuledger.attribution.launches import is_call
from gpuledger.attribution.ledger import Ledger
from gpuledger.columns.grouping import min_by
from gpuledger.columns.table import Column
from gpuledger.trace.model import CallKind


def failed_allocations(ledger: Ledger) -> Column:
    """The calls that failed, and after which their thread freed memory before it got any."""
    calls = ledger.calls
    if not ((calls.result != 0) & is_call(ledger, CallKind.ALLOCATION)).any():
        return np.zeros(0, np.intp)
    rows, allocates = _of_the_allocator(ledger), is_call(ledger, CallKind.ALLOCATION)
    rows = rows[np.argsort(calls.thread[rows], kind="stable")]
    own, following = rows[:-1], rows[1:]
    frees_next = ~allocates[following] & (calls.thread[own] == calls.thread[following])
    return np.sort(own[allocates[own] & (calls.result[own] != 0) & frees_next])


def retrying_calls(ledger: Ledger) -> Column:
    """All that allocate or free, from each process's first such failure on."""
    if not (failed := failed_allocations(ledger)).size:
        return failed
    rows, thread = _of_the_allocator(ledger), ledger.calls.thread
    first = min_by(ledger.process_of(thread[failed]), failed, len(ledger.processes))
    retrying: Column = rows[rows >= first[ledger.process_of(thread[rows])]]
    return retrying


def _of_the_allocator(ledger: Ledger) -> Column:
    return np.flatnonzero(is_call(ledger, CallKind.ALLOCATION | CallKind.MAY_WAIT))
