"""Which ranges contain an interval, for a million intervals at once.

Ranges are sorted by start, longer first. Those that contain [s, e] are then the ones, among all that start by s,
that reach e. So one search answers everything: the last range, at or before a position, that reaches a time.
"""

from dataclasses import dataclass

import numpy as np

from gpuledger.errors import InputError
from gpuledger.ledger.intervals import EARLIEST, LATEST
from gpuledger.trace.model import Column

ROOT = 0
MOST_OPEN_RANGES = 2_000
# Few enough for the working arrays to stay in the processor's cache.
SEARCHES_AT_ONCE = 1 << 16


@dataclass
class Axis:
    """Lays threads end to end on one time line, so that each thread's ranges contain only its own events."""

    threads: Column  # sorted
    origin: int
    width: int

    @property
    def latest(self) -> int:
        return self.origin + self.width - 2

    def offset(self, thread: Column) -> Column:
        return np.searchsorted(self.threads, thread) * self.width - self.origin


def thread_axis(threads: Column, earliest: int, latest: int) -> Axis:
    width = latest - earliest + 2
    if width * max(len(threads), 1) >= LATEST // 2:
        raise InputError(
            f"its timestamps span {width / 86_400e9:,.0f} days on {len(threads):,} threads, so some are corrupt. "
            "Export the report again, without --ts-normalize or --ts-shift."
        )
    return Axis(threads, earliest, width)


@dataclass
class Nesting:
    """Sorted intervals behind a root, at position 0, that contains everything."""

    start: Column
    end: Column
    parent: Column  # the last earlier interval that contains this one
    # Whether something other than its ancestors is open when it starts, as happens when ranges cross.
    tangled: Column
    # Level n holds the latest end in each block of 2**n intervals.
    pyramid: list[Column]

    def last_reaching(self, position: Column, time: Column) -> Column:
        """The last interval at or before `position` that ends at or after `time`, in logarithmic time."""
        found = position.astype(np.int32)
        for first in range(0, len(found), SEARCHES_AT_ONCE):
            self._search(found[first : first + SEARCHES_AT_ONCE], time[first : first + SEARCHES_AT_ONCE])
        return found

    def _search(self, block: Column, time: Column) -> None:
        """Turns each position in `block` into its answer."""
        searching, found_at_level = np.flatnonzero(self.end[block] < time), []
        # Climb, looking at ever larger blocks to the left. The root ends the climb at the latest.
        for ends in self.pyramid:
            if not searching.size:
                break
            here, wanted = block[searching], time[searching]
            here -= (ends[here] < wanted) & (here & 1 == 1)
            found = ends[here] >= wanted
            block[searching] = np.where(found, here, (here >> 1) - 1)
            found_at_level.append(searching[found])
            searching = searching[~found]
        # Descend into the right half of each block where it will do, else the left.
        descending = searching
        for level in range(len(found_at_level) - 1, 0, -1):
            descending = np.concatenate([descending, found_at_level[level]])
            right = 2 * block[descending] + 1
            block[descending] = right - (self.pyramid[level - 1][right] < time[descending])

    def innermost(self, start: Column, end: Column) -> Column:
        position = np.searchsorted(self.start, start, "right").astype(np.int32)
        return self.last_reaching(position - 1, end)


def sort_order(start: Column, end: Column, *tie_breaks: Column) -> Column:
    """By start, longer first. Identical intervals go by `tie_breaks`, so that row order never matters."""
    order = np.argsort(start, kind="stable")
    ordered = start[order]
    same_as_next = ordered[1:] == ordered[:-1]
    tied = np.flatnonzero(np.append(same_as_next, False) | np.append(False, same_as_next))[: len(start)]
    rows = order[tied]
    order[tied] = rows[np.lexsort((*(values[rows] for values in reversed(tie_breaks)), -end[rows], start[rows]))]
    return order


def nest(start: Column, end: Column) -> Nesting:
    """`start` and `end` must be in `sort_order`."""
    open_before = np.arange(len(start)) - np.searchsorted(np.sort(end), start)
    if len(start) and open_before.max() >= MOST_OPEN_RANGES:
        raise InputError(
            f"{open_before.max() + 1:,} NVTX ranges are open at once on one thread, over the limit of "
            f"{MOST_OPEN_RANGES:,}. Look for a push without a pop, or hide those ranges with `scopes: {{hide: ...}}`."
        )
    start, end = np.concatenate([[EARLIEST], start]), np.concatenate([[LATEST], end])
    nesting = Nesting(start, end, np.zeros(len(end), np.int32), np.zeros(len(end), bool), _pyramid(end))
    nesting.parent[1:] = nesting.last_reaching(np.arange(len(end) - 1), end[1:])
    nesting.tangled[1:] = depths(nesting.parent)[1:] - 1 != open_before
    return nesting


def _pyramid(end: Column) -> list[Column]:
    levels = [end]
    while len(levels[-1]) > 1:
        levels.append(np.maximum.reduceat(levels[-1], np.arange(0, len(levels[-1]), 2)))
    return levels


def depths(parent: Column) -> Column:
    """Distance from the root, by pointer doubling."""
    depth = np.ones(len(parent), np.int32)
    depth[ROOT] = 0
    while parent.any():
        depth, parent = depth + depth[parent], parent[parent]
    return depth


def nearest_marked(parent: Column, marked: Column) -> Column:
    """For each node, itself or its nearest ancestor that is marked; else the root."""
    pointer = np.where(marked, np.arange(len(parent), dtype=parent.dtype), parent)
    while not np.array_equal(further := pointer[pointer], pointer):
        pointer = further
    return pointer


def levels(depth: Column) -> list[Column]:
    """The positions at each depth, from 0 down."""
    order = np.argsort(depth.astype(np.uint16), kind="stable")
    return np.split(order, np.cumsum(np.bincount(depth))[:-1])
