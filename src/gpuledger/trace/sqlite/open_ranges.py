"""Finds the ranges that were still open when the capture stopped. nsys gives them ends all the same."""

from dataclasses import replace

import numpy as np

from gpuledger.columns.grouping import max_by
from gpuledger.trace.damage import ABSURD_TIME, Events, stated_period
from gpuledger.trace.model import PUSH_POP
from gpuledger.trace.sqlite.database import Database


def read_clock(database: Database) -> tuple[int | None, int]:
    """The capture's length; and the machine's clock at its start, from which the trace's times count."""
    rows = database.select("ANALYSIS_DETAILS", "duration", "startTime", where="typeof(duration) = 'integer'")
    length, started = max(rows, key=lambda row: row[0], default=(None, 0))
    return length, started if isinstance(started, int) and 0 < started < ABSURD_TIME else 0


def mark_open_ranges(events: Events, length: int | None, started: int) -> Events:
    """Older versions end them at the stop. Newer ones write the machine's clock in place of the trace's:

    push/pop     start + started, and the thread's last event + started
    start/end    start,           and the stop + started
    """
    ranges = events.ranges
    if length is None or not 0 < length < ABSURD_TIME or not len(ranges) or ranges.end.max() < length:
        return events
    rows = np.flatnonzero((ranges.end >= length) & (ranges.thread >= 0))
    start, end, thread = ranges.start[rows], ranges.end[rows], ranges.thread[rows]
    is_pushed, at_the_stop = ranges.style[rows] == PUSH_POP, (end == length) | (end == length + started)
    pushed_end = max_by(thread[is_pushed], end[is_pushed], int(thread.max(initial=0)) + 1)
    is_shifted = is_pushed & (end == pushed_end[thread]) & (end > length) & (end <= length + started)
    is_shifted &= (start >= started) & (start <= end)

    if not (is_shifted | at_the_stop).any():
        return events
    starts, is_cut = ranges.start.copy(), ranges.is_cut.copy()
    starts[rows[is_shifted]] -= started
    is_cut[rows[is_shifted | at_the_stop]] = True
    marked = events._replace(
        ranges=replace(ranges, start=starts, end=np.where(is_cut, length, ranges.end), is_cut=is_cut)
    )
    return marked if stated_period(length, marked) else events
