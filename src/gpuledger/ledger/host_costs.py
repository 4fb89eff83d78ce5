"""What launching and waiting cost the host, and the waits that no recorded operation explains."""

import numpy as np

from gpuledger.ledger.attribute import Ledger
from gpuledger.ledger.figures import sparse_records
from gpuledger.ledger.intervals import sum_by
from gpuledger.ledger.launches import BLOCKING_COPY, NO_CALL, SYNC, of_launch
from gpuledger.model import HostCosts, UnexplainedWait
from gpuledger.trace.model import ID_BITS, KERNEL, column


def host_costs(ledger: Ledger) -> list[HostCosts]:
    """For each scope with its descendants. The root's are the whole capture's."""
    tree, operations, calls = ledger.scopes, ledger.operations, ledger.calls
    launch, scope, timed = (column(operations, name) for name in ("launch", "scope", "timed"))
    is_launch = np.zeros(len(calls), bool)
    is_launch[launch[launch != NO_CALL]] = True
    call_scope, wait = column(calls, "scope"), column(calls, "wait")
    length = column(calls, "end") - column(calls, "start")

    kernels = np.flatnonzero(timed & (column(operations, "kind") == KERNEL))
    launched = np.flatnonzero(timed & (launch != NO_CALL))
    delay = np.maximum(column(operations, "start") - of_launch(column(calls, "end"), launch, 0), 0)
    sums = {
        "launch_count": tree.total(call_scope[is_launch], 1),
        "launch_ns": tree.total(call_scope[is_launch], length[is_launch]),
        "sync_count": tree.total(call_scope[wait == SYNC], 1),
        "sync_ns": tree.total(call_scope[wait == SYNC], length[wait == SYNC]),
        "blocking_copy_ns": tree.total(call_scope[wait == BLOCKING_COPY], length[wait == BLOCKING_COPY]),
    }
    kernel_medians = tree.median(scope[kernels], column(operations, "duration")[kernels])
    delay_medians = tree.median(scope[launched], delay[launched])
    return [
        row | {"median_kernel_ns": kernel, "median_queue_delay_ns": queue}
        for row, kernel, queue in zip(sparse_records(sums), kernel_medians, delay_medians, strict=True)
    ]


def unexplained_waits(ledger: Ledger, at_least_ns: int) -> list[UnexplainedWait]:
    """Syncs that went on after all of their process's recorded operations had ended."""
    syncs, operations = ledger.calls[column(ledger.calls, "wait") == SYNC], ledger.operations
    sync_process, start, end = column(syncs, "thread") >> ID_BITS, column(syncs, "start"), column(syncs, "end")
    explained_until = start.copy()
    for process in np.unique(sync_process):
        own, rows = column(operations, "timed") & (column(operations, "process") == process), sync_process == process
        latest_end = np.maximum.accumulate(np.concatenate([[ledger.axis.origin], column(operations, "end")[own]]))
        started = np.searchsorted(column(operations, "start")[own], end[rows])
        explained_until[rows] = np.maximum(start[rows], latest_end[started])
    rows = np.flatnonzero(end - explained_until >= max(at_least_ns, 1))
    scope = column(syncs, "scope")[rows]
    count, time = sum_by(scope, 1, len(ledger.scopes)), sum_by(scope, (end - explained_until)[rows], len(ledger.scopes))
    return [
        UnexplainedWait(path=ledger.scopes.paths[index], count=int(count[index]), unexplained_ns=int(time[index]))
        for index in sorted(np.flatnonzero(count), key=lambda index: -time[index])
    ]
