"""Sets of times on one line. Unlike Intervals they are sorted and disjoint, so no operation has to sort."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gpuledger.columns.grouping import LATEST, search_sorted
from gpuledger.columns.table import Column

_FAR = LATEST // 2


class Spans(NamedTuple):
    start: Column
    end: Column

    def total(self) -> int:
        return int((self.end - self.start).sum())

    def take(self, rows: Column) -> "Spans":
        return Spans(self.start[rows], self.end[rows])

    def before(self, times: Column) -> Column:
        """For each time, how much of the spans lies before it."""
        length = self.end - self.start
        if len(length) <= 1:
            clipped: Column = np.clip(times - self.start.sum(), 0, length.sum())
            return clipped
        last = np.maximum(search_sorted(self.start, times, "right") - 1, 0)
        earlier: Column = (np.cumsum(length) - length)[last] + np.clip(times - self.start[last], 0, length[last])
        return earlier

    def within(self, start: Column, end: Column) -> Column:
        """For each interval, how much of it the spans cover."""
        covered: Column = self.before(end) - self.before(start)
        return covered

    def cut(self, start: Column, end: Column) -> tuple[Column, Column, Column]:
        """The parts of these intervals that the spans cover: each one's row, start and end."""
        rows, _, start, end = self.overlaps(start, end)
        return rows, start, end

    def overlaps(self, start: Column, end: Column) -> tuple[Column, Column, Column, Column]:
        """The same, with each part's span after its row."""
        first = search_sorted(self.end, start, "right")
        met = np.maximum(search_sorted(self.start, end) - first, 0) * (end > start)
        rows, span = np.repeat(np.arange(len(met)), met), counting_from(first, met)
        return rows, span, np.maximum(start[rows], self.start[span]), np.minimum(end[rows], self.end[span])

    def shared_with(self, other: "Spans") -> "Spans":
        fewer, more = sorted((self, other), key=lambda spans: len(spans.start))
        return Spans(*more.cut(*fewer)[1:])

    def without(self, other: "Spans") -> "Spans":
        return self.shared_with(other.complement())

    def complement(self) -> "Spans":
        start, end = np.append(-_FAR, self.end), np.append(self.start, _FAR)
        return Spans(start[end > start], end[end > start])

    def moved(self, by: int) -> "Spans":
        return Spans(self.start + by, self.end + by)


def union(start: Column, end: Column) -> Spans:
    """Of intervals in any order. Those that touch are joined."""
    rows = slice(None) if (end > start).all() else end > start
    start, end = (times[rows].astype(np.int64, copy=False) for times in (start, end))
    if (start[1:] < start[:-1]).any():
        order = np.argsort(start, kind="stable")
        start, end = start[order], end[order]
    reach = np.maximum.accumulate(end)
    breaks = np.flatnonzero(start[1:] > reach[:-1])
    if len(breaks) == len(start) - 1:
        return Spans(start, end)
    return Spans(np.append(start[:1], start[breaks + 1]), np.append(reach[breaks], reach[-1:]))


def union_of(parts: Sequence[Spans]) -> Spans:
    nothing = np.zeros(0, np.int64)
    return union(*(np.concatenate([nothing, *(part[side] for part in parts)]) for side in (0, 1)))


def counting_from(first: Column, count: Column) -> Column:
    """`count` numbers from each `first` on, end to end: [2, 7] and [3, 1] give 2, 3, 4, 7."""
    numbers: Column = np.arange(count.sum()) + np.repeat(first - (np.cumsum(count) - count), count)
    return numbers
