"""From a further run's clock to a light run's, given calls that both have. All between two of those is made to fit:

    further run   [ forward  [ aten::mm ]          [ aten::relu ]    ]
    light run     [ forward [ aten::mm ]   [ aten::relu ] ]

Recording costs about the same for each Python call. So the same time is taken off each stretch from one frame's start
or end to the next. A long sleep then keeps its length beside a thousand short calls, which lose most of theirs.
"""

import numpy as np

from gpuledger.columns.grouping import run_starts, sort_order
from gpuledger.columns.table import Column
from gpuledger.trace.code import HostSpans
from gpuledger.trace.model import NONE


class Stretch:
    def __init__(self, theirs: HostSpans, ours: HostSpans, frames: HostSpans, thread_count: int) -> None:
        """`theirs` and `ours` are the same calls, row by row. `frames` are the further run's."""
        self.thread_of = np.full(thread_count, NONE, np.int32)
        self.thread_of[theirs.thread] = ours.thread
        self._anchors = {}
        for thread in np.flatnonzero(self.thread_of != NONE).tolist():
            old, new = (_edges(calls.take(theirs.thread == thread)) for calls in (theirs, ours))
            order, between = np.lexsort((new, old)), _edges(frames.take(frames.thread == thread))
            self._anchors[thread] = _with_edges(old[order], np.maximum.accumulate(new[order]), between)

    def times(self, thread: Column, time: Column) -> Column:
        moved = np.zeros(len(time), np.int64)
        for own, (old, new) in self._anchors.items():
            moved[thread == own] = np.rint(np.interp(time[thread == own], old, new))
        return moved

    def spans(self, spans: HostSpans) -> HostSpans:
        """In order, since calls that were nested can come to have the same times."""
        spans = spans.take(sort_order(spans.start, spans.end))
        start, end = self.times(spans.thread, spans.start), self.times(spans.thread, spans.end)
        thread = self.thread_of[spans.thread]
        return HostSpans(start, end, thread, spans.label).take((thread != NONE) & (end > start))


def _edges(spans: HostSpans) -> Column:
    return np.concatenate([spans.start, spans.end])


def _with_edges(old: Column, new: Column, edges: Column) -> tuple[Column, Column]:
    """The anchors on both clocks, with the frames' edges that lie in the gaps between them."""
    times = np.append(old, np.setdiff1d(edges[(edges > old[0]) & (edges < old[-1])], old))
    order = np.argsort(times, kind="stable")
    gap, pieces, room = np.cumsum(order < len(old))[:-1] - 1, np.diff(times[order]), np.diff(new)
    kept = np.maximum(pieces - _excess_of_each(gap, pieces, room)[gap], 0) + 1e-9
    fitted = kept * (room / np.bincount(gap, kept))[gap]
    return times[order], np.append(new[0], new[gap] + _running_sums(gap, fitted))


def _excess_of_each(gap: Column, pieces: Column, room: Column) -> Column:
    """For each gap, what each piece must lose for all to fit, given that a shorter piece can lose only itself."""
    longest_first, excess = pieces[np.lexsort((-pieces, gap))], np.zeros(len(room))
    count = _running_sums(gap, np.ones(len(gap)))
    np.maximum.at(excess, gap, (_running_sums(gap, longest_first) - room[gap]) / count)
    return excess


def _running_sums(gap: Column, values: Column) -> Column:
    """They begin again in each gap."""
    sums: Column = np.cumsum(values)
    sums -= (sums - values)[run_starts(gap)][gap]
    return sums
