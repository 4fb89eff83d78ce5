"""Which scope each thread is in at any time."""

import numpy as np

from gpuledger.attribution.code.tables import NestedCalls
from gpuledger.attribution.ledger import Ledger
from gpuledger.attribution.nesting import Nesting
from gpuledger.columns.grouping import LATEST, blocks, search_sorted
from gpuledger.columns.spans import Spans, counting_from, union
from gpuledger.columns.table import Column


class HostClock:
    """The scope that each thread is in, as steps along the ledger's axis."""

    def __init__(self, ledger: Ledger, calls: NestedCalls | None = None, size: int = 0) -> None:
        """With `calls`, their `size` modules or sources take the place of the scopes."""
        if calls is None:
            ranges, size = ledger.ranges, len(ledger.scopes)
            calls = NestedCalls(ranges.start, ranges.end, ranges.thread, ranges.scope, ranges.parent)
        self.axis, self.size, nesting = ledger.axis, size, calls.nesting(ledger.axis)
        self.times, begun = _edges(nesting)
        self.scope = begun  # written over, block by block
        for rows in blocks(len(self.times)):
            self.scope[rows] = calls.label.take(nesting.last_reaching(begun[rows], self.times[rows] + 1))

    def at(self, thread: Column, time: Column) -> Column:
        scope: Column = self.scope[search_sorted(self.times, time + self.axis.offset(thread), "right") - 1]
        return scope

    def stays(self, is_member: Column) -> Spans:
        """When any thread is in these scopes, on the axis."""
        inside = np.append(False, is_member[self.scope])
        edges = self.times[np.flatnonzero(inside[1:] != inside[:-1])]
        # The first step begins before the axis, and the last one never ends.
        edges = np.maximum(np.append(edges, LATEST // 2) if inside[-1] else edges, 0)
        return union(edges[::2], edges[1::2])

    def split(self, thread: Column, start: Column, end: Column) -> tuple[Column, Column, Column, Column]:
        """These intervals, cut wherever the scope changes: each part's row, scope, start and end."""
        # `Spans.overlaps` would need a column of the steps' ends, and the replay calls this when memory is fullest.
        nothing = np.zeros(0, np.int64)
        parts = [(nothing, self.scope[:0], nothing, nothing)]
        for block in blocks(len(thread)):
            offset = self.axis.offset(thread[block])
            since, until = start[block] + offset, end[block] + offset
            first = search_sorted(self.times, since, "right") - 1
            met = (search_sorted(self.times, until) - first) * (until > since)
            rows, step = np.repeat(np.arange(len(met)), met), counting_from(first, met)
            step_end = np.where(step + 1 < len(self.times), self.times.take(step + 1, mode="clip"), LATEST)
            since, until = np.maximum(since[rows], self.times[step]), np.minimum(until[rows], step_end)
            rows, step, since, until = (own[until > since] for own in (rows, step, since, until))
            parts.append((block.start + rows, self.scope[step], since - offset[rows], until - offset[rows]))
        rows, scope, start, end = map(np.concatenate, zip(*parts, strict=True))
        return rows, scope, start, end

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
