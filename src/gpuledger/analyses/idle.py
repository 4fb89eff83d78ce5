"""Splits the GPU's idle time by cause, and by the scope that the host was in meanwhile.

A gap lasts until some operation starts, and that operation's launch tells its story:

    gap start ──── after a sync ──── not launched ──── queued ──── next operation
                                                      ▲ its launch call returns

The first part exists if the launching thread was blocked when the GPU ran dry. It lasts for the rest of that wait,
and then for as long as the thread had been blocked: without the wait, it could have been that far ahead.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gpuledger.analyses.records import records
from gpuledger.attribution.launches import BLOCKING_COPY, of_launch
from gpuledger.attribution.ledger import Ledger
from gpuledger.attribution.nesting import Nesting
from gpuledger.columns.grouping import EARLIEST, LATEST, blocks, max_by, min_by, run_starts, search_sorted, sum_by
from gpuledger.columns.intervals import Intervals, merge, parts_within
from gpuledger.columns.table import Column, Int32, Int64, Table
from gpuledger.columns.trees import ROOT
from gpuledger.formats.analysis import Idle, Window, figure
from gpuledger.trace.model import NONE


@dataclass(frozen=True, eq=False)
class Gaps(Table):
    """The gaps that a recorded launch ends. The five times are in order."""

    operation: Int32  # the one that ends it
    thread: Int32  # the one that launched it, or that the launching thread followed
    wait: Int32  # the call that drained the queue, or NONE
    start: Int64
    wait_end: Int64  # that call returns
    sync_end: Int64  # "after a sync" ends
    queued_from: Int64
    end: Int64


@dataclass(frozen=True)
class IdleTime:
    since: int  # warm-up is over
    gaps: Gaps
    windows: dict[int, Window]  # by device
    by_scope: dict[str, Column]  # for each cause, each scope's own share
    clock: "HostClock"


class HostClock:
    """The scope that each thread is in, as steps along the ledger's axis."""

    def __init__(self, ledger: Ledger) -> None:
        ranges, self.axis, self.size = ledger.ranges, ledger.axis, len(ledger.scopes)
        offset = self.axis.offset(ranges.thread)
        offset[ROOT] = 0
        nesting = Nesting(ranges.start + offset, np.add(ranges.end, offset, out=offset), ranges.parent)
        self.times, begun = _edges(nesting)
        self.scope = begun  # written over, block by block
        for rows in blocks(len(self.times)):
            self.scope[rows] = ranges.scope.take(nesting.last_reaching(begun[rows], self.times[rows] + 1))

    def time_in(self, is_member: Column, thread: Column, start: Column, end: Column) -> tuple[Column, Column, Column]:
        """The parts of these intervals that their threads spent in these scopes: each one's row, start and end."""
        if is_member.all():
            return np.arange(len(start)), start, end
        inside, offset = np.append(False, is_member[self.scope]), self.axis.offset(thread)
        edges = self.times[np.flatnonzero(inside[1:] != inside[:-1])]
        # The first step begins before the axis, and the last one never ends.
        edges = np.maximum(np.append(edges, LATEST // 2) if inside[-1] else edges, 0)
        stays = Intervals(np.zeros(len(edges) // 2, np.int8), edges[::2], edges[1::2])
        parts, rows = parts_within(Intervals(np.zeros(len(start), np.int8), start + offset, end + offset), stays)
        return rows, parts.start - offset[rows], parts.end - offset[rows]

    def time_by_scope(self, thread: Column, start: Column, end: Column) -> Column:
        """How much of these intervals the threads spent in each scope itself."""
        times, time = self.times, np.zeros(self.size, np.int64)
        whole_from, whole_until = [np.zeros(0, np.int32)], [np.zeros(0, np.int32)]  # the steps that each covers whole
        for block in blocks(len(thread)):
            rows = block.start + np.flatnonzero(end[block] > start[block])
            offset = self.axis.offset(thread[rows])
            since, until = start[rows] + offset, end[rows] + offset
            first, last = search_sorted(times, since, "right") - 1, search_sorted(times, until) - 1
            crosses = last > first
            np.add.at(time, self.scope[first], np.where(crosses, times[np.minimum(first + 1, last)], until) - since)
            first, last = first[crosses] + 1, last[crosses]
            np.add.at(time, self.scope[last], until[crosses] - times[last])
            whole_from.append(first[first < last])
            whole_until.append(last[first < last])
        self._add_steps(time, np.concatenate(whole_from), np.concatenate(whole_until))
        return time

    def _add_steps(self, time: Column, first: Column, stop: Column) -> None:
        """A step counts once for each run of steps that it is in, as when several devices were idle throughout it."""
        if not first.size:
            return
        least, most = int(first.min()), int(stop.max())
        covers = np.zeros(most - least + 1, np.int32)
        np.add.at(covers, first - least, np.int32(1))
        np.subtract.at(covers, stop - least, np.int32(1))
        np.cumsum(covers, out=covers)
        times, scope = self.times[least : most + 1], self.scope[least:most]
        for rows in blocks(len(scope)):
            if (own := covers[:-1][rows]).any():
                np.add.at(time, scope[rows], (times[1:][rows] - times[:-1][rows]) * own)


def _edges(nesting: Nesting) -> tuple[Column, Column]:
    """Every start and end in order, and for each the last range to have begun by then."""
    # The lowest bit marks an end. Sorting and counting is much quicker than searching for each.
    times, count = np.concatenate([nesting.start, nesting.end[1:]]), len(nesting.start)
    times[1:] <<= 1
    times[count:] |= 1
    times.sort()
    begun = np.cumsum(times.astype(np.uint8) & 1 == 0, dtype=np.int32)  # the root's time is odd, and so not counted
    times[1:] >>= 1
    # Of equal times only the last has counted all.
    for_ties = np.flatnonzero(times[:-1] == times[1:])
    begun[for_ties] = begun[np.searchsorted(times, times[for_ties], "right") - 1]
    return times, begun


def split_idle_time(ledger: Ledger) -> IdleTime:
    since, device_count = _end_of_warmup(ledger), len(ledger.devices)
    busy = _busy_time(ledger, since)
    clock = HostClock(ledger)  # large, so not held while the busy time is merged
    gaps = _explain(ledger, busy.gaps, busy.ended_by)
    parts = parts_by_cause(gaps)
    by_scope = {cause: clock.time_by_scope(gaps.thread, start, end) for cause, (start, end) in parts.items()}
    by_device = {cause: sum_by(busy.gaps.lane, end - start, device_count) for cause, (start, end) in parts.items()}
    by_device["unknown_ns"] = sum_by(busy.unknown.lane, busy.unknown.lengths(), device_count)
    by_scope["unknown_ns"] = np.zeros(len(ledger.scopes), np.int64)
    by_scope["unknown_ns"][ROOT] = by_device["unknown_ns"].sum()
    windows = records(
        {
            "window_ns": busy.window_ns,
            "busy_ns": busy.busy_ns,
            "idle_ns": np.sum(list(by_device.values()), axis=0),
            "by_cause": records(by_device),
        }
    )
    return IdleTime(since, gaps, {device: own for device, own in enumerate(windows) if own["busy_ns"]}, by_scope, clock)


class AllGaps(NamedTuple):
    known: Gaps
    unknown: Intervals  # those whose next operation has no recorded launch, with a lane for each device
    unknown_ended_by: Column


def find_gaps(ledger: Ledger, with_warmup: bool = False) -> AllGaps:
    """Without the split by scope, which takes most of the time."""
    busy = _busy_time(ledger, EARLIEST if with_warmup else _end_of_warmup(ledger))
    return AllGaps(_explain(ledger, busy.gaps, busy.ended_by), busy.unknown, busy.unknown_ended_by)


def parts_by_cause(gaps: Gaps) -> dict[str, tuple[Column, Column]]:
    """The start and end of each gap's part."""
    return {
        "not_launched_ns": (gaps.sync_end, gaps.queued_from),
        "after_sync_ns": (gaps.start, gaps.sync_end),
        "queued_ns": (gaps.queued_from, gaps.end),
    }


class _BusyTime(NamedTuple):
    gaps: Intervals  # those that a recorded launch ends, with a lane for each device
    ended_by: Column  # for each of them, the operation
    unknown: Intervals  # the other gaps
    unknown_ended_by: Column
    # For each device:
    window_ns: Column
    busy_ns: Column


def _busy_time(ledger: Ledger, since: int) -> _BusyTime:
    operations, count = ledger.operations, len(ledger.devices)
    rows = np.flatnonzero((operations.duration > 0) & (operations.end > since))
    busy, piece = merge(
        Intervals(operations.device[rows], np.maximum(operations.start[rows], since), operations.end[rows])
    )
    opener = min_by(piece, rows, len(busy.start))
    after = np.flatnonzero((busy.lane[1:] == busy.lane[:-1]) & (busy.start[1:] > busy.end[:-1])) + 1
    is_known = operations.launch[opener[after]] != NONE
    known, unknown = after[is_known], after[~is_known]
    return _BusyTime(
        gaps=Intervals(busy.lane[known], busy.end[known - 1], busy.start[known]),
        ended_by=opener[known].astype(np.int32),
        window_ns=max_by(busy.lane, busy.end, count) - min_by(busy.lane, busy.start, count),
        busy_ns=sum_by(busy.lane, busy.end - busy.start, count),
        unknown=Intervals(busy.lane[unknown], busy.end[unknown - 1], busy.start[unknown]),
        unknown_ended_by=opener[unknown],
    )


def _end_of_warmup(ledger: Ledger) -> int:
    """When the GPU starts on the first work launched after every process has finished warming up."""
    iterations, operations = ledger.iterations, ledger.operations
    warmup = iterations.warmup
    if not warmup.any() or warmup.all():
        return EARLIEST
    launched = of_launch(ledger.calls.start, operations.launch, EARLIEST)
    measured = iterations.take(~warmup)
    measured_from = measured.start[run_starts(measured.process)].max()
    starts = operations.start[operations.timed & (launched >= measured_from)]
    return int(starts.min()) if starts.size else LATEST


def _explain(ledger: Ledger, gaps: Intervals, ended_by: Column) -> Gaps:
    calls = ledger.calls
    host_thread = np.where(calls.leader == NONE, calls.thread, calls.leader)
    waits = np.flatnonzero(calls.wait)
    returns = calls.end[waits] + ledger.axis.offset(host_thread[waits])
    order = np.argsort(returns, kind="stable")
    waits, returns = np.append(waits[order], NONE), returns[order]

    thread, wait = np.empty_like(ended_by), np.empty_like(ended_by)
    wait_end, sync_end, queued_from = (np.empty_like(gaps.start) for _ in range(3))
    for rows in blocks(len(ended_by)):
        start, end, launch = gaps.start[rows], gaps.end[rows], ledger.operations.launch[ended_by[rows]]
        thread[rows] = host_thread[launch]
        # A blocking copy is in the queue long before its call returns.
        was_waiting = (calls.wait[launch] == BLOCKING_COPY) & (calls.start[launch] <= start)
        queued_from[rows] = queued = np.where(was_waiting, start, np.clip(calls.end[launch], start, end))
        # The thread's first wait to return after the GPU ran dry drained the queue, if it had begun by then.
        drain = waits[np.searchsorted(returns, start + ledger.axis.offset(thread[rows]))]
        began, returned = calls.start[drain], calls.end[drain]
        drained = (drain != NONE) & (host_thread[drain] == thread[rows]) & (began <= start)
        drained &= returned <= calls.start[launch]
        wait[rows] = np.where(drained, drain, NONE)
        wait_end[rows] = np.where(drained, np.minimum(returned, queued), start)
        sync_end[rows] = np.where(drained, np.minimum(returned + start - began, queued), start)
    return Gaps(ended_by, thread, wait, gaps.start, wait_end, sync_end, queued_from, gaps.end)


def whole_window(windows: list[Window]) -> Window | None:
    """Summed over devices."""
    if not windows:
        return None
    by_cause = {cause: [sum(figure(window["by_cause"], cause) for window in windows)] for cause in Idle.__annotations__}
    return Window(
        window_ns=sum(window["window_ns"] for window in windows),
        busy_ns=sum(window["busy_ns"] for window in windows),
        idle_ns=sum(window["idle_ns"] for window in windows),
        by_cause=records(by_cause)[0],
    )
