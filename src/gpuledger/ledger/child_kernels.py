"""Kernels launched from the device. nsys does not record them, so they come from the program's own marks."""

from collections import defaultdict

import numpy as np
import pandas as pd

from gpuledger.ledger.attribute import NO_ITERATION, Ledger
from gpuledger.ledger.launches import of_launch
from gpuledger.model import DeviceLaunched
from gpuledger.trace.model import KERNEL, column

COLUMNS = ["name", "parent", "thread", "scope", "iteration", "device", "start", "approximate_ns"]


def place_children(ledger: Ledger) -> pd.DataFrame:
    """Each child goes with the latest launch of its parent on the marking thread; without one, with its mark."""
    marks, operations, calls = ledger.trace.child_marks, ledger.operations, ledger.calls
    children, launches_of = [], {}
    if marks:
        launch = column(operations, "launch")
        launched, thread = of_launch(column(calls, "start"), launch, 0), of_launch(column(calls, "thread"), launch, -1)
        for parent, its_thread in {(mark.parent, mark.thread) for mark in marks}:
            names = np.flatnonzero(np.array(ledger.trace.kernel_short_names, object) == parent)
            is_parent = (column(operations, "kind") == KERNEL) & np.isin(column(operations, "name"), names)
            rows = np.flatnonzero(is_parent & (thread == its_thread))
            rows = rows[np.argsort(launched[rows], kind="stable")]
            launches_of[parent, its_thread] = rows, launched[rows]
    for mark, mark_scope in zip(marks, ledger.mark_scopes, strict=True):
        rows, times = launches_of[mark.parent, mark.thread]
        scope, iteration, device, start = mark_scope, NO_ITERATION, None, None
        if before := np.searchsorted(times, mark.time, "right"):
            scope, iteration, device, start = (
                column(operations, name)[rows[before - 1]] for name in ("scope", "iteration", "device", "start")
            )
            start += mark.offset_ns
        children.append((mark.name, mark.parent, mark.thread, scope, iteration, device, start, mark.duration_ns))
    return pd.DataFrame(children, columns=COLUMNS, dtype=object)


def describe_children(ledger: Ledger, children: pd.DataFrame) -> list[DeviceLaunched]:
    times = defaultdict(list)
    for scope, name, parent, time in children[["scope", "name", "parent", "approximate_ns"]].itertuples(index=False):
        times[scope, name, parent].append(time)
    return [
        DeviceLaunched(
            path=ledger.scopes.paths[scope],
            name=name,
            parent=parent,
            count=len(own),
            approximate=True,
            approximate_ns=sum(own),
        )
        for (scope, name, parent), own in sorted(times.items())
    ]
