"""Finds the visit in which each range and each call took place, following helper threads."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gpuledger.attribution.ledger import Iterations
from gpuledger.attribution.nesting import Axis, Nesting
from gpuledger.attribution.ranges.following import find_leaders
from gpuledger.attribution.ranges.sorting import NestedRanges
from gpuledger.attribution.ranges.visits import VisitTree, graft, locate, prune
from gpuledger.columns.table import Column, Int32, Int64, Table
from gpuledger.config.analysis import Scopes
from gpuledger.trace.model import NONE, Threads


@dataclass(frozen=True, eq=False)
class Events(Table):
    thread: Int32
    start: Int64
    end: Int64


class Placement(NamedTuple):
    visits: VisitTree
    range_visit: Column  # for each range, the visit that it is
    event_visit: Column  # for each event, the innermost visit around it
    leader: Column  # for each event, the thread that it followed, or NONE


class Following(NamedTuple):
    iterations: Iterations  # while a thread is in one of these, the others work for it
    is_background: Column  # for each thread, whether it does not


def place(
    events: Events, ranges: NestedRanges, following: Following, threads: Threads, axis: Axis, settings: Scopes
) -> Placement:
    """What a helper thread does while another is in an iteration is hung under that thread's open ranges.

    main thread    [ iteration   [ backward                   ] ]
    helper thread                    [ MulBackward  launch ]          iteration.backward.MulBackward
    """

    def until(start: Column, end: Column) -> Column:
        return end if settings.books_as_nsys_does else _past_touching_ranges(ranges.nesting, start, end)

    def innermost(thread: Column, start: Column, end: Column) -> tuple[Column, Column]:
        offset = axis.offset(thread)
        start = start + offset
        end = until(start, end + offset)
        return ranges.nesting.innermost(start, end), end

    def followers(thread: Column, start: Column, end: Column) -> tuple[Column, Column]:
        leader = find_leaders(following.iterations, threads, axis, thread, start, end)
        leader[following.is_background[thread]] = NONE
        return leader, np.flatnonzero(leader != NONE)

    on_own_thread = innermost(events.thread, events.start, events.end)
    leader, followed = followers(events.thread, events.start, events.end)
    under_leader = innermost(leader[followed], events.start[followed], events.end[followed])
    # A followed thread's ranges move with its launches, so that they are not listed a second time, empty.
    is_helper = np.bincount(events.thread[followed], minlength=len(threads)) > 0
    candidates = 1 + np.flatnonzero(is_helper[ranges.thread[1:]])
    range_leader, moves = followers(ranges.thread[candidates], ranges.start[candidates], ranges.end[candidates])
    moved = candidates[moves]
    moved_under = innermost(range_leader[moves], ranges.start[moved], ranges.end[moved])

    count = len(ranges.start)
    tree = VisitTree(ranges.nesting.parent, np.arange(count, dtype=np.int32))
    of_ranges = tree.range, until(ranges.nesting.start, ranges.nesting.end)
    questions = [of_ranges, on_own_thread, under_leader, moved_under]
    tree, found = locate(tree, ranges, *map(np.concatenate, zip(*questions, strict=True)))
    innermost_visit, base = np.split(found, [count + len(events)])
    if base.size:
        guests = np.concatenate([count + followed, moved])
        tree, innermost_visit[guests] = graft(tree, base, innermost_visit[guests])
    tree, number = prune(tree, innermost_visit)
    return Placement(tree, number[innermost_visit[:count]], number[innermost_visit[count:]], leader)


def _past_touching_ranges(nesting: Nesting, start: Column, end: Column) -> Column:
    """The ends, but later for an instant at which a range begins: it is in that range, not in one that ends there."""
    instants = np.flatnonzero(start == end)
    if not instants.size:
        return end
    time = start[instants]
    longest = np.minimum(np.searchsorted(nesting.start, time), len(nesting.start) - 1)
    moved = end.copy()
    moved[instants] += (nesting.start[longest] == time) & (nesting.end[longest] > time)
    return moved
