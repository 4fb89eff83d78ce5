"""Keeps times, sizes and threads that cannot be true out of every figure, and says what it left out."""

from collections import Counter
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gpuledger.columns.grouping import max_by
from gpuledger.columns.table import Column
from gpuledger.common.formatting import counted, duration
from gpuledger.formats.analysis import ResultWarning
from gpuledger.trace.model import NO_TIME, PUSH_POP, Calls, Operations, Ranges

SECOND = 10**9
LONGEST_CAPTURE_NS = 7 * 86_400 * SECOND
ABSURD_TIME = 1 << 62
# A profiler takes a moment to start and to stop, and a GPU's clock is only roughly the host's.
LEAST_SLACK_NS, SLACK_SHARE = 10_000_000, 0.01
# With this many events outside it, it is the capture's stated length that is wrong: the export was shifted or joined.
MANY_EVENTS, MANY_SHARE = 100, 1 / 3
# Where no length is stated, a last range this far behind everything else was open at the stop, and is misdated.
FAR_BEHIND_NS, FAR_BEHIND_TIMES = 60 * SECOND, 10
FEW_EVENTS, FEW_SHARE = 32, 0.01
MOST_BYTES, MOST_COPIES_A_BATCH = 1 << 43, 1 << 24
# No memory moves 200 TB/s. Only large sizes are judged by that, since a short time is not measured well.
MOST_BYTES_A_NS, LEAST_BYTES_FOR_A_RATE = 200_000, 1 << 30


class Events(NamedTuple):
    operations: Operations
    calls: Calls
    ranges: Ranges


class Checked(NamedTuple):
    events: Events
    warnings: list[ResultWarning]


class Period(NamedTuple):
    start: int
    end: int

    def holds(self, times: Column) -> Column:
        inside: Column = (times >= self.start) & (times <= self.end)
        return inside


def is_more_than_a_few(events: int, operation_count: int) -> bool:
    """Every capture has a ragged edge. Beyond this, what is missing changes the figures."""
    return events > max(FEW_EVENTS, FEW_SHARE * operation_count)


def stated_period(length: int | None, events: Events) -> Period | None:
    """From the capture's start to its stop, with some slack; None if the trace does not say, or its events disagree."""
    if length is None or not 0 < length < ABSURD_TIME:
        return None
    slack = max(LEAST_SLACK_NS, int(length * SLACK_SHARE))
    period = Period(-slack, length + slack)
    return period if _fits(period, events) else None


def _fits(period: Period, events: Events) -> bool:
    total = sum(map(len, events))
    outside = total - sum(int(np.count_nonzero(period.holds(table.start))) for table in events)
    return not outside or (outside < total and outside < max(MANY_EVENTS, total * MANY_SHARE))


def _likely_period(events: Events) -> Period:
    from_zero = Period(-LEAST_SLACK_NS, LONGEST_CAPTURE_NS)
    if _fits(from_zero, events):
        return from_zero
    starts = np.concatenate([table.start for table in events])
    starts = np.sort(starts[Period(1 - ABSURD_TIME, ABSURD_TIME - 1).holds(starts)])
    middle = int(starts[len(starts) // 2]) if starts.size else 0
    return Period(middle - LONGEST_CAPTURE_NS, middle + LONGEST_CAPTURE_NS)


def without_damage(events: Events, length: int | None = None) -> Checked:
    """`length` is the capture's, if the trace states it. A thread of NONE, or a time of NO_TIME, was not recorded."""
    stated = stated_period(length, events)
    period, stray, damaged = stated or _likely_period(events), Counter[str](), Counter[str]()
    operations, calls, ranges = events

    is_stray = ~(period.holds(operations.start) & period.holds(operations.end))
    is_stray &= (operations.start != 0) | (operations.end != 0)  # which is how a profiler says "no timestamps"
    stray["operation"] = int(is_stray.sum())
    if stray["operation"]:
        # An inverted interval is counted and has no time.
        anywhere = int(operations.start.min(where=~is_stray, initial=period.end)) if not is_stray.all() else 0
        start, end = np.where(is_stray, anywhere, operations.start), np.where(is_stray, anywhere - 1, operations.end)
        operations = replace(operations, start=start, end=end)
    has_no_size = (operations.bytes < 0) | (operations.bytes > MOST_BYTES) | (operations.count > MOST_COPIES_A_BATCH)
    has_no_size |= operations.count < 1
    large = np.flatnonzero(operations.bytes > LEAST_BYTES_FOR_A_RATE)
    taken = operations.end[large] - operations.start[large]
    has_no_size[large] |= (taken > 0) & (taken < operations.bytes[large] // MOST_BYTES_A_NS)
    damaged["the size of a transfer or memset"] = int(has_no_size.sum())
    if has_no_size.any():
        size, count = np.where(has_no_size, 0, operations.bytes), np.where(has_no_size, 1, operations.count)
        operations = replace(operations, bytes=size, count=count)

    is_stray = ~(period.holds(calls.start) & period.holds(calls.end)) & ((calls.start != 0) | (calls.end != 0))
    stray["API call"], damaged["the thread of an API call"] = int(is_stray.sum()), int((calls.thread < 0).sum())
    if is_stray.any() or damaged["the thread of an API call"]:
        calls = calls.take(~is_stray & (calls.thread >= 0))

    is_stray = ~period.holds(ranges.start) | ((ranges.end < period.start) & (ranges.end != NO_TIME))
    if not stated:
        is_stray |= _far_behind(Events(operations, calls, ranges), ~is_stray & (ranges.thread >= 0))
    ends_too_late = ~is_stray & (ranges.end > period.end)
    stray["NVTX range"] = int(is_stray.sum() + ends_too_late.sum())
    damaged["the thread of an NVTX range"] = int((ranges.thread < 0).sum())
    ranges = replace(ranges, is_cut=ranges.is_cut | ends_too_late | (ranges.end == NO_TIME))
    if is_stray.any() or damaged["the thread of an NVTX range"]:
        ranges = ranges.take(~is_stray & (ranges.thread >= 0))
    ranges = _ended_at_the_stop(Events(operations, calls, ranges), length if stated else None)
    return Checked(Events(operations, calls, ranges), _warnings(+stray, +damaged, length if stated else None))


def _far_behind(events: Events, is_sound: Column) -> Column:
    """nsys can give the ranges that a thread left open one end, far in the future, and its CSV reports repeat that."""
    operations, calls, ranges = events
    last_cuda = max(int(table.start.max(initial=NO_TIME)) for table in (operations, calls))
    if not is_sound.any() or int(ranges.start.max()) <= last_cuda + FAR_BEHIND_NS:
        return np.zeros_like(is_sound)
    ends = max_by(ranges.thread[is_sound], ranges.end[is_sound], int(ranges.thread.max()) + 1)
    is_last = is_sound & (ranges.style == PUSH_POP) & (ranges.end == ends[ranges.thread])
    is_other = is_sound & ~is_last
    others = np.concatenate([operations.start, calls.start, ranges.start[is_other], ranges.end[is_other]])
    others = others[others != NO_TIME]
    if not others.size:
        return np.zeros_like(is_sound)
    first, last = int(others.min()), int(others.max())
    is_far: Column = is_last & (ranges.start > last + max(FAR_BEHIND_NS, FAR_BEHIND_TIMES * (last - first)))
    return is_far


def _ended_at_the_stop(events: Events, length: int | None) -> Ranges:
    """A range that was cut off lasts until the capture's stop, or else until the last thing that was recorded."""
    ranges = events.ranges
    if not ranges.is_cut.any():
        return ranges
    last = [ranges.start.max(), ranges.end.max(where=~ranges.is_cut, initial=NO_TIME)]
    last += [table.end.max() for table in (events.operations, events.calls) if len(table)]
    return replace(ranges, end=np.where(ranges.is_cut, max(*last, length or NO_TIME), ranges.end))


def _warnings(stray: Counter[str], damaged: Counter[str], length: int | None) -> list[ResultWarning]:
    warnings = []
    if stray:
        kinds = ", ".join(counted(count, kind) for kind, count in stray.items())
        capture = f"the capture's {duration(length)}" if length else "the rest of the capture"
        message = (
            f"Times that are missing or lie outside {capture} are in no figure: those of {kinds}. "
            "Such an operation is counted, with no time; such a call or range is left out."
        )
        warnings.append(ResultWarning(code="times_outside_capture", message=message))
    if damaged:
        kinds = "; ".join(f"{what}, in {counted(count, 'row')}" for what, count in damaged.items())
        message = (
            f"The trace is damaged, so bytes may be too low and scopes incomplete. Missing or impossible: {kinds}. "
            "Export the report again, or capture again."
        )
        warnings.append(ResultWarning(code="damaged_trace", message=message))
    return warnings
