"""Interval arithmetic on whole columns."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from gpuledger.trace.model import Column

LATEST = np.iinfo(np.int64).max
EARLIEST = -LATEST


class Intervals(NamedTuple):
    """Intervals in lanes. Those in different lanes never touch."""

    lane: Column
    start: Column
    end: Column

    def take(self, rows: Column) -> "Intervals":
        return Intervals(self.lane[rows], self.start[rows], self.end[rows])


def sum_by(group: Column, values: Column | int, size: int) -> Column:
    """Exact, unlike `np.bincount`, whose weights pass through floats."""
    sums = np.zeros(size, np.int64)
    np.add.at(sums, group, np.asarray(values, np.int64))
    return sums


def min_by(group: Column, values: Column, size: int) -> Column:
    least = np.full(size, LATEST)
    np.minimum.at(least, group, values)
    return least


def max_by(group: Column, values: Column, size: int) -> Column:
    most = np.full(size, EARLIEST)
    np.maximum.at(most, group, values)
    return most


def run_starts(*sorted_keys: Column) -> Column:
    """Where each run of equal keys begins."""
    begins = np.zeros(len(sorted_keys[0]), bool)
    begins[:1] = True
    for key in sorted_keys:
        begins[1:] |= key[1:] != key[:-1]
    return np.flatnonzero(begins)


def factorize(values: Column, sort: bool = False) -> tuple[Column, Column]:
    """There are usually few distinct values, and pandas would size its table for all rows."""
    return pd.factorize(values, sort=sort, size_hint=1024)


def group_codes(*keys: Column) -> tuple[Column, Column]:
    """A dense code for each row's combination of keys, and one row that has each code."""
    codes, distinct = factorize(keys[0])
    for key in keys[1:]:
        key_codes, key_values = factorize(key)
        if len(key_values) > 1:
            codes, distinct = factorize(codes * len(key_values) + key_codes)
    example = np.empty(len(distinct), np.intp)
    example[codes] = np.arange(len(codes))
    return codes, example


def merge(intervals: Intervals) -> tuple[Intervals, Column]:
    """The union in each lane, ordered by lane and time; and the piece of it that each interval went into."""
    if not len(intervals.start):
        return intervals, np.zeros(0, np.intp)
    start_key, end_key = _lanes_end_to_end(intervals)
    order = np.argsort(start_key, kind="stable")
    begins = np.ones(len(order), bool)
    begins[1:] = start_key[order[1:]] >= np.maximum.accumulate(end_key[order])[:-1]
    firsts = np.flatnonzero(begins)
    piece = np.empty(len(order), np.intp)
    piece[order] = np.cumsum(begins) - 1
    ends = np.maximum.reduceat(intervals.end[order], firsts)
    return Intervals(intervals.lane[order[firsts]], intervals.start[order[firsts]], ends), piece


def _lanes_end_to_end(intervals: Intervals) -> tuple[Column, Column]:
    """Keys that sort like (lane, time)."""
    lane, start, end = intervals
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
    return np.flatnonzero(np.bincount(piece)[piece] > 1)


def merge_groups(group: Column, intervals: Intervals) -> tuple[Column, Intervals]:
    """The union for each group and lane: each piece's group, and the pieces."""
    codes, example = group_codes(group, intervals.lane)
    pieces, _ = merge(Intervals(codes, intervals.start, intervals.end))
    return group[example][pieces.lane], pieces._replace(lane=intervals.lane[example][pieces.lane])


def overlap_by(group: Column, intervals: Intervals, size: int) -> Column:
    """For each group, by how much the sum of its intervals exceeds their union."""
    piece_group, pieces = merge_groups(group, intervals)
    return sum_by(group, intervals.end - intervals.start, size) - sum_by(piece_group, pieces.end - pieces.start, size)


class Spread(NamedTuple):
    """One entry for each group, in the order of their codes."""

    total: Column
    least: Column
    median: Column
    p95: Column
    most: Column


def spread_by(codes: Column, values: Column) -> Spread:
    """Order statistics of non-negative values in dense groups. The median is rounded down; p95 is by nearest rank."""
    if not len(codes):
        return Spread(*[np.zeros(0, np.int64)] * 5)
    counts = np.bincount(codes)
    width = int(values.max()) + 1
    if width * len(counts) < LATEST:
        ordered = np.sort(codes.astype(np.int64) * width + values) % width
    else:
        ordered = values[np.lexsort((values, codes))]
    first = np.cumsum(counts) - counts
    return Spread(
        total=np.add.reduceat(ordered, first),
        least=ordered[first],
        median=(ordered[first + (counts - 1) // 2] + ordered[first + counts // 2]) // 2,
        p95=ordered[first + (95 * counts + 99) // 100 - 1],
        most=ordered[first + counts - 1],
    )
