"""Splits the GPU's idle time by cause, and by the scope that the host was in meanwhile.

A gap lasts until some operation starts, and that operation's launch tells its story:

    gap start ──── after a sync ──── not launched ──── queued ──── next operation
                                                      ▲ its launch call returns

The first part exists if the launching thread was blocked when the GPU ran dry. It lasts for the rest of that wait,
and then for as long as the thread had been blocked: without the wait, it could have been that far ahead.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from gpuledger.ledger.attribute import Ledger
from gpuledger.ledger.figures import records
from gpuledger.ledger.following import NO_LEADER
from gpuledger.ledger.intervals import EARLIEST, LATEST, Intervals, factorize, max_by, merge, min_by, sum_by
from gpuledger.ledger.launches import BLOCKING_COPY, NO_CALL, of_launch
from gpuledger.ledger.nesting import ROOT, SEARCHES_AT_ONCE
from gpuledger.model import Window
from gpuledger.trace.model import Column, column


@dataclass
class IdleTime:
    since: int  # warm-up is over
    # For each gap that a recorded launch ends: operation, offset (of the host thread on the ledger's axis), start,
    # wait_end, sync_end, queued_from, end, and wait (the call that drained the queue, or NO_CALL).
    gaps: pd.DataFrame
    windows: dict[int, Window]  # by device
    by_scope: dict[str, Column]  # for each cause, each scope's own share
    clock: "HostClock"


class HostClock:
    """The scope that each thread is in, as steps along the ledger's axis."""

    def __init__(self, ledger: Ledger) -> None:
        nesting, self.size = ledger.nesting, len(ledger.scopes)
        self.times = np.concatenate([nesting.start, nesting.end[1:]])
        self.times.sort()
        parts = np.array_split(self.times, 1 + len(self.times) // SEARCHES_AT_ONCE)
        self.scope = column(ledger.ranges, "scope")[np.concatenate([nesting.innermost(at, at + 1) for at in parts])]

    def time_by_scope(self, start: Column, end: Column) -> Column:
        start, end = start[end > start], end[end > start]
        first = np.searchsorted(self.times, start, "right") - 1
        crosses = (first + 1 < len(self.times)) & (self.times[np.minimum(first + 1, len(self.times) - 1)] < end)
        time = sum_by(self.scope[first[~crosses]], (end - start)[~crosses], self.size)
        first, start, end = first[crosses], start[crosses], end[crosses]
        last = np.searchsorted(self.times, end) - 1
        np.add.at(time, self.scope[first], self.times[first + 1] - start)
        np.add.at(time, self.scope[last], end - self.times[last])
        # The steps in between are covered whole, once for each idle device.
        covers = np.zeros(len(self.times), np.int32)
        np.add.at(covers, first + 1, np.int32(1))
        np.subtract.at(covers, last, np.int32(1))
        steps = np.flatnonzero(np.cumsum(covers, out=covers))
        return time + sum_by(self.scope[steps], (self.times[steps + 1] - self.times[steps]) * covers[steps], self.size)


def split_idle_time(ledger: Ledger) -> IdleTime:
    operations, since = ledger.operations, _end_of_warmup(ledger)
    rows = np.flatnonzero((column(operations, "duration") > 0) & (column(operations, "end") > since))
    lane, devices = factorize(column(operations, "device")[rows], sort=True)
    busy, piece = merge(
        Intervals(lane, np.maximum(column(operations, "start")[rows], since), column(operations, "end")[rows])
    )
    opener = min_by(piece, rows, len(busy.start))
    after = np.flatnonzero((busy.lane[1:] == busy.lane[:-1]) & (busy.start[1:] > busy.end[:-1])) + 1
    is_known = column(operations, "launch")[opener[after]] != NO_CALL
    known, unknown = after[is_known], after[~is_known]

    gaps, clock = _explain(ledger, opener[known], busy.end[known - 1], busy.start[known]), HostClock(ledger)
    edges = [column(gaps, name) + column(gaps, "offset") for name in ("start", "sync_end", "queued_from", "end")]
    parts = {"not_launched_ns": edges[1:3], "after_sync_ns": edges[:2], "queued_ns": edges[2:]}
    by_scope = {cause: clock.time_by_scope(start, end) for cause, (start, end) in parts.items()}
    by_device = {cause: sum_by(busy.lane[known], end - start, len(devices)) for cause, (start, end) in parts.items()}
    by_device["unknown_ns"] = sum_by(busy.lane[unknown], busy.start[unknown] - busy.end[unknown - 1], len(devices))
    by_scope["unknown_ns"] = np.zeros(len(ledger.scopes), np.int64)
    by_scope["unknown_ns"][ROOT] = by_device["unknown_ns"].sum()

    windows = records(
        {
            "window_ns": max_by(busy.lane, busy.end, len(devices)) - min_by(busy.lane, busy.start, len(devices)),
            "busy_ns": sum_by(busy.lane, busy.end - busy.start, len(devices)),
            "idle_ns": np.sum(list(by_device.values()), axis=0),
            "by_cause": records(by_device),
        }
    )
    return IdleTime(since, gaps, dict(zip(devices.tolist(), windows, strict=True)), by_scope, clock)


def _end_of_warmup(ledger: Ledger) -> int:
    """When the GPU starts on the first work launched after every process has finished warming up."""
    iterations, operations = ledger.iterations, ledger.operations
    warmup = column(iterations, "warmup")
    if not warmup.any() or warmup.all():
        return EARLIEST
    launched = of_launch(column(ledger.calls, "start"), column(operations, "launch"), EARLIEST)
    measured_from = iterations[~warmup].groupby("process")["start"].min().max()
    starts = column(operations, "start")[column(operations, "timed") & (launched >= measured_from)]
    return int(starts.min()) if starts.size else LATEST


def _explain(ledger: Ledger, operation: Column, start: Column, end: Column) -> pd.DataFrame:
    calls, launch = ledger.calls, column(ledger.operations, "launch")[operation]
    call_start, call_end, wait = column(calls, "start"), column(calls, "end"), column(calls, "wait")
    host_thread = np.where(column(calls, "leader") == NO_LEADER, column(calls, "thread"), column(calls, "leader"))
    offset = ledger.axis.offset(host_thread[launch])
    # A blocking copy is in the queue long before its call returns.
    was_waiting = (wait[launch] == BLOCKING_COPY) & (call_start[launch] <= start)
    queued_from = np.where(was_waiting, start, np.clip(call_end[launch], start, end))

    waits = np.flatnonzero(wait)
    ends = call_end[waits] + ledger.axis.offset(host_thread[waits])
    order = np.argsort(ends, kind="stable")
    drain = np.append(waits[order], NO_CALL)[np.searchsorted(ends[order], start + offset)]
    drained = (drain != NO_CALL) & (host_thread[drain] == host_thread[launch]) & (call_start[drain] <= start)
    drained &= call_end[drain] <= call_start[launch]
    columns = {
        "operation": operation,
        "offset": offset,
        "start": start,
        "wait_end": np.where(drained, np.minimum(call_end[drain], queued_from), start),
        "sync_end": np.where(drained, np.minimum(call_end[drain] + start - call_start[drain], queued_from), start),
        "queued_from": queued_from,
        "end": end,
        "wait": np.where(drained, drain, NO_CALL),
    }
    return pd.DataFrame(columns, copy=False)


def whole_window(windows: list[Window]) -> Window | None:
    """Summed over devices."""
    if not windows:
        return None
    by_cause = pd.DataFrame([window["by_cause"] for window in windows]).sum()
    return Window(
        window_ns=sum(window["window_ns"] for window in windows),
        busy_ns=sum(window["busy_ns"] for window in windows),
        idle_ns=sum(window["idle_ns"] for window in windows),
        by_cause=records({str(cause): [int(time)] for cause, time in by_cause.items()})[0],
    )
