"""Which ranges contain an interval, for a million intervals at once.

Ranges are sorted by start, longer first. Those that contain [s, e] are then the ones, among all that start by s,
that reach e. So one search answers everything: the last range, at or before a position, that reaches a time.

    1  [──────────────────────]
    2     [─────]
    3              [──]
                        [s  e]      3 is the last to start by s. It does not reach e, nor does 2; 1 does.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from gpuledger.columns.grouping import LATEST, blocks, search_sorted
from gpuledger.columns.intervals import Intervals
from gpuledger.columns.spans import Spans, union
from gpuledger.columns.table import Column
from gpuledger.columns.trees import ROOT, depths
from gpuledger.common.errors import TraceLimitError

MOST_OPEN_RANGES = 2_000
MOST_HOPS = 12


@dataclass(frozen=True)
class Axis:
    """Lays lanes (threads, or processes) end to end on one time line, so that a range contains only its own lane."""

    origin: int  # the trace's earliest time
    width: int  # of one lane

    @property
    def latest(self) -> int:
        return self.origin + self.width - 2

    def offset(self, lane: Column) -> Column:
        """What to add to a time in that lane."""
        offset: Column = np.multiply(lane, self.width, dtype=np.int64)
        offset -= self.origin
        return offset

    def along(self, lane: Column, start: Column, end: Column) -> tuple[Column, Column]:
        """These intervals, on this line."""
        offset = self.offset(lane)
        return start + offset, np.add(end, offset, out=offset)

    def along_with_root(self, lane: Column, start: Column, end: Column) -> tuple[Column, Column]:
        """The same, where row 0 is a root: it is in no lane, and contains them all."""
        moved_start, moved_end = self.along(lane, start, end)
        moved_start[0], moved_end[0] = start[0], end[0]
        return moved_start, moved_end

    def spans(self, in_lanes: Intervals) -> Spans:
        """Their union, on this line."""
        return union(*self.along(*in_lanes))

    def intervals(self, spans: Spans) -> Intervals:
        """Back in their lanes."""
        lane = spans.start // self.width
        offset = self.offset(lane)
        return Intervals(lane, spans.start - offset, spans.end - offset)


def make_axis(lanes: int, earliest: int, latest: int) -> Axis:
    width = latest - earliest + 2
    if width * max(lanes, 1) >= LATEST // 2:
        raise TraceLimitError(
            f"its timestamps span {width / 86_400e9:,.0f} days on {lanes:,} threads, so some are corrupt. "
            "Export the report again, without --ts-normalize or --ts-shift."
        )
    return Axis(earliest, width)


@dataclass(frozen=True)
class Nesting:
    """Intervals in `sort_order`, behind a root at position 0 that contains everything."""

    start: Column
    end: Column
    parent: Column  # the last earlier interval that contains this one

    def innermost(self, start: Column, end: Column) -> Column:
        return self.last_reaching(search_sorted(self.start, start, "right") - 1, end)

    def last_reaching(self, position: Column, time: Column) -> Column:
        """The last interval at or before `position` that ends at or after `time`."""
        found = position.astype(np.int32)
        self.search_in_place(found, time)
        return found

    def search_in_place(self, position: Column, time: Column) -> None:
        """Turns each position into its answer to `last_reaching`."""
        for rows in blocks(len(position)):
            block, wanted = position[rows], time[rows]
            searching = np.flatnonzero(self.end.take(block) < wanted)
            # All between an interval and its parent end earlier than it does, so the answer is one of its ancestors.
            for _ in range(MOST_HOPS):
                if searching.size:
                    block[searching] = parent = self.parent.take(block.take(searching))
                    searching = searching.compress(self.end.take(parent) < wanted.take(searching))
            if searching.size:
                block[searching] = self._search_pyramid(block[searching], wanted[searching])

    @cached_property
    def _pyramid(self) -> list[Column]:
        """Level n holds the latest end in each block of 2**n intervals."""
        levels = [self.end]
        while len(levels[-1]) > 1:
            below = levels[-1]
            levels.append(below[::2].copy())
            np.maximum(levels[-1][: len(below) // 2], below[1::2], out=levels[-1][: len(below) // 2])
        return levels

    def _search_pyramid(self, position: Column, time: Column) -> Column:
        """The same answer in logarithmic time, however deep the nesting."""
        block, searching, found_at_level = position.copy(), np.arange(len(position)), []
        # Climb, looking at ever larger blocks to the left. The root ends the climb at the latest.
        for ends in self._pyramid:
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
            block[descending] = right - (self._pyramid[level - 1][right] < time[descending])
        return block


def nest(start: Column, end: Column) -> Nesting:
    """`start` and `end` must be in `sort_order`, behind a root from EARLIEST to LATEST."""
    # Each parent starts as the interval before, and moves left. Searches can use it meanwhile: it never overshoots.
    nesting = Nesting(start, end, np.maximum(np.arange(-1, len(end) - 1, dtype=np.int32), 0))
    nesting.parent[2:][end[2:] > np.maximum.accumulate(end[1:-1])] = ROOT  # these would search furthest
    nesting.search_in_place(nesting.parent, end)
    return nesting


def count_open(start: Column, end: Column) -> Column:
    """For each interval in `sort_order`, how many earlier ones are open when it starts."""
    return np.arange(len(start), dtype=np.int32) - search_sorted(np.sort(end), start)


def tangled_intervals(nesting: Nesting, open_before: Column) -> Column:
    """For each interval, whether any but its ancestors is open when it starts, as happens when ranges cross."""
    if open_before.max() > MOST_OPEN_RANGES:
        raise TraceLimitError(
            f"{open_before.max():,} NVTX ranges are open at once on one thread, over the limit of "
            f"{MOST_OPEN_RANGES:,}. Look for a push without a pop, or hide those ranges with `scopes: {{hide: ...}}`."
        )
    is_tangled: Column = depths(nesting.parent) != open_before
    return is_tangled
