"""Kernels launched from the device. nsys does not record them, so they come from the program's own marks."""

import numpy as np

from gpuledger.attribution.ledger import BookedOperations, ChildKernels
from gpuledger.columns.table import Column
from gpuledger.trace.model import NONE, Trace


def place_children(trace: Trace, operations: BookedOperations, mark_scope: Column) -> ChildKernels:
    """Each child goes with the latest launch of its parent on the marking thread; without one, with its mark."""
    marks, calls = trace.child_marks, trace.calls
    scope, start = mark_scope.copy(), np.zeros(len(marks), np.int64)
    iteration, device = np.full(len(marks), NONE), np.full(len(marks), NONE)
    for parent, thread in set(zip(marks.parent, marks.thread.tolist(), strict=True)):
        is_parent = np.isin(operations.kernel, np.flatnonzero(trace.kernels.short_name == parent))
        rows = np.flatnonzero(is_parent & (operations.launch != NONE))
        rows = rows[calls.thread[operations.launch[rows]] == thread]
        rows = rows[np.argsort(calls.start[operations.launch[rows]], kind="stable")]
        own = np.flatnonzero((marks.parent == parent) & (marks.thread == thread))
        launches_before = np.searchsorted(calls.start[operations.launch[rows]], marks.time[own], "right")
        own, latest = own[launches_before > 0], rows[launches_before[launches_before > 0] - 1]
        scope[own], iteration[own] = operations.scope[latest], operations.iteration[latest]
        device[own], start[own] = operations.device[latest], operations.start[latest] + marks.offset_ns[own]
    return ChildKernels(marks.name, marks.parent, marks.thread, scope, iteration, device, start, marks.duration_ns)
