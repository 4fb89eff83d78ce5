"""Interval arithmetic on whole columns."""

from typing import NamedTuple

import numpy as np

from gpuledger.columns.grouping import LATEST, group_rows, sum_by
from gpuledger.columns.table import Column


class Intervals(NamedTuple):
    """Intervals in lanes. Those in different lanes never touch."""

    lane: Column
    start: Column
    end: Column

    def take(self, rows: Column) -> "Intervals":
        return Intervals(self.lane[rows], self.start[rows], self.end[rows])


def merge(intervals: Intervals) -> tuple[Intervals, Column]:
    """The union in each lane, ordered by lane and time; and the piece of it that each interval went into."""
    if not len(intervals.start):
        return intervals, np.zeros(0, np.intp)
    start_key, end_key = _lanes_end_to_end(intervals)
    # One GPU's operations come in order already, and then need no copies.
    order = slice(None) if (start_key[1:] >= start_key[:-1]).all() else np.argsort(start_key, kind="stable")
    begins = np.ones(len(start_key), bool)
    begins[1:] = start_key[order][1:] >= np.maximum.accumulate(end_key[order])[:-1]
    firsts = np.flatnonzero(begins)
    piece = np.empty(len(start_key), np.int32)
    piece[order] = np.cumsum(begins, dtype=np.int32) - 1
    ends = np.maximum.reduceat(intervals.end[order], firsts)
    return Intervals(intervals.lane[order][firsts], intervals.start[order][firsts], ends), piece


def _lanes_end_to_end(intervals: Intervals) -> tuple[Column, Column]:
    """Keys that sort like (lane, time)."""
    lane, start, end = intervals
    if lane.min() == lane.max():
        return start, end
    origin = int(start.min())
    width = int(end.max()) - origin + 1
    if width * (int(lane.max()) + 1) >= LATEST:
        # Too many long lanes for 64 bits. Only the order matters, so ranks do as well.
        ranks = np.unique(np.concatenate([start, end]), return_inverse=True)[1]
        start, end, origin, width = ranks[: len(start)], ranks[len(start) :], 0, len(ranks)
        lane = np.unique(lane, return_inverse=True)[1]
    offset = lane.astype(np.int64) * width - origin
    return start + offset, end + offset


def overlapping(intervals: Intervals) -> Column:
    """The rows that overlap another in their lane. For all other rows, busy time is simply their length."""
    _, piece = merge(intervals)
    return np.flatnonzero((np.bincount(piece) > 1)[piece])


def within(intervals: Intervals, masks: Intervals) -> Intervals:
    """The parts of the intervals, which may overlap each other, that lie inside a mask of their lane."""
    if not len(masks.start):
        return masks
    masks, _ = merge(masks)
    count = len(masks.start)
    start, end = _lanes_end_to_end(Intervals(*map(np.concatenate, zip(masks, intervals, strict=True))))
    first = np.searchsorted(end[:count], start[count:], "right")
    met = np.maximum(np.searchsorted(start[:count], end[count:]) - first, 0)
    parts = intervals.take(np.repeat(np.arange(len(met)), met))
    mask = np.arange(met.sum()) + np.repeat(first - (np.cumsum(met) - met), met)
    return parts._replace(start=np.maximum(parts.start, masks.start[mask]), end=np.minimum(parts.end, masks.end[mask]))


def merge_groups(group: Column, intervals: Intervals) -> tuple[Column, Intervals]:
    """The union for each group and lane: each piece's group, and the pieces."""
    codes, example = group_rows(group, intervals.lane)
    pieces, _ = merge(Intervals(codes, intervals.start, intervals.end))
    return group[example][pieces.lane], pieces._replace(lane=intervals.lane[example][pieces.lane])


def overlap_by(group: Column, intervals: Intervals, size: int) -> Column:
    """For each group, by how much the sum of its intervals exceeds their union."""
    piece_group, pieces = merge_groups(group, intervals)
    return sum_by(group, intervals.end - intervals.start, size) - sum_by(piece_group, pieces.end - pieces.start, size)
