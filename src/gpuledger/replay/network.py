"""The skeletons of all reports, joined by their collectives, and the loop that replays them.

A collective is one more node. It waits for each rank's arrival, and each rank's transfer waits for it:

    rank 0   ──● arrives ─────╮   ╭──● leaves ──
    rank 1   ─────────● arrives ──◆──● leaves ──
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from gpuledger.columns.grouping import max_by
from gpuledger.columns.table import Column, stacked
from gpuledger.replay.edges.engines import SharedCopies, serve_in_turn
from gpuledger.replay.edits import Amounts, summed
from gpuledger.replay.graph import Graph
from gpuledger.replay.links import GONE
from gpuledger.replay.skeleton import Skeleton, Weights

NEVER = -(1 << 61)
MOST_REORDERINGS = 200


class Part(NamedTuple):
    """All that stays in memory of one report."""

    source: Column  # positions among its kept nodes
    target: Column
    time: Column  # for each kept node, its end on the job's clock
    leave: Column  # for each meeting, a position among the kept nodes. Its arrival is the one before
    match: Column
    is_held: Column
    copies: SharedCopies  # with positions among the kept nodes


def part_of(graph: Graph, skeleton: Skeleton, job_time: Column) -> Part:
    meetings = graph.meetings
    leave = skeleton.position(graph.meeting_node)
    copies = replace(graph.copies, node=skeleton.position(graph.copies.node))
    return Part(skeleton.source, skeleton.target, job_time, leave, meetings.match, meetings.is_held, copies)


def part_weights(weights: Weights) -> Column:
    """In the order of `_edges_of`."""
    graph, skeleton, edit, own = weights.graph, weights.skeleton, weights.edit, weights.of_edges()
    meetings, leave = graph.meetings, graph.meeting_node
    arrived, excused, is_held = graph.nodes.end[leave - 1], np.zeros(len(meetings), np.int64), meetings.is_held.copy()
    for rows in edit.excused:
        excused[rows] = GONE
    for rows in edit.unheld:
        is_held[rows] = False
    own[np.searchsorted(skeleton.target[: skeleton.chain_edge_count], skeleton.position(leave))] -= excused * is_held
    return np.concatenate(
        [
            own,
            -weights.saved[graph.copies.node]
            - summed([Amounts(rows, np.array(GONE)) for rows in edit.unqueued], len(graph.copies)),
            -graph.periods.within(arrived, arrived + meetings.wait) - excused,
            np.where(is_held, -weights.saved[leave], -GONE),
            -graph.nodes.lead[-1:],
        ]
    )


def _edges_of(part: Part, first: int, first_match: int, end: int) -> tuple[Column, Column]:
    """A report's own, the engines', the arrivals, the leavings, and one to the job's end. Unused ones come from 0."""
    meeting, leave = first_match + part.match, first + part.leave
    sources: list[Any] = [
        first + part.source,
        0 * part.copies.node,
        leave - 1,
        meeting * part.is_held,
        [first + len(part.time) - 1],
    ]
    targets: list[Any] = [first + part.target, first + part.copies.node, meeting, leave, [end]]
    return np.concatenate(sources).astype(np.int32), np.concatenate(targets).astype(np.int32)


class Network:
    """Its nodes are each report's kept ones, then the collectives, then the job's end."""

    def __init__(self, parts: Sequence[Part]) -> None:
        self.first_node = np.cumsum([0, *(len(part.time) for part in parts)])
        first_match, matches = int(self.first_node[-1]), np.concatenate([part.match for part in parts])
        self.end = first_match + int(matches.max(initial=-1)) + 1
        placed = list(zip(parts, self.first_node.tolist(), strict=False))
        edges = [_edges_of(part, first, first_match, self.end) for part, first in placed]
        self.first_edge = np.cumsum([0, *(len(source) for source, _ in edges)])
        self.source, self.target = map(np.concatenate, zip(*edges, strict=True))
        self._copies = stacked(
            [replace(part.copies, node=at + part.copies.node, engine=at + part.copies.engine) for part, at in placed]
        )
        firsts = zip(parts, self.first_edge.tolist(), strict=False)
        self._copy_edges = np.concatenate([at + len(part.source) + np.arange(len(part.copies)) for part, at in firsts])

        arrivals = np.concatenate([part.time[part.leave - 1] for part in parts])
        time = np.concatenate(
            [*(part.time for part in parts), max_by(matches, arrivals, self.end - first_match), [-NEVER]]
        )
        time[self.first_node[:-1]] = NEVER
        # The loop runs twice as fast if it meets the nodes in the order in which they lie in memory.
        self._place = self._in_causal_order(time)
        self._order = np.argsort(self._place[self.target], kind="stable")
        self._steps = [self._place[ends[self._order]].tolist() for ends in (self.source, self.target)]

    def _in_causal_order(self, time: Column) -> Column:
        """Each node's place, which is after all that it waits for. Clocks err, so time alone will not do."""
        for _ in range(MOST_REORDERINGS):
            earliest = time[self.source] + (self.source > self.target)
            if not (late := np.flatnonzero(earliest > time[self.target])).size:
                break
            np.maximum.at(time, self.target[late], earliest[late])
        else:
            # Only a damaged trace has a cycle. Its nodes keep their recorded times, which promises no gain.
            self.source[time[self.source] + (self.source > self.target) > time[self.target]] = 0
        place = np.empty(len(time), np.int32)
        place[np.argsort(time, kind="stable")] = np.arange(len(time))
        return place

    def joined(self, weights: Sequence[Column]) -> Column:
        """The parts' weights as one column. The report that ends last has no slack to the job's end."""
        whole, to_end = np.concatenate(weights), self.first_edge[1:] - 1
        whole[to_end] -= whole[to_end].max()
        return whole

    def shifts(self, weights: Column) -> Column:
        """For each node, how much later it ends. The engines' edges, here and in `weights`, are set to this run's."""
        if len(self._copies):
            shift = np.full(self.end + 1, NEVER)
            shift[self.first_node[:-1]] = 0
            return serve_in_turn(self.source, self.target, weights, shift.tolist(), self._copies, self._copy_edges)
        shifts: Column = np.array(self._replayed(weights))[self._place]
        return shifts

    def shift_of_the_end(self, weights: Column) -> int:
        return int(self.shifts(weights)[-1]) if len(self._copies) else self._replayed(weights)[-1]

    def _replayed(self, weights: Column) -> list[int]:
        origins = len(self.first_node) - 1
        shift = [0] * origins + [NEVER] * (self.end + 1 - origins)
        for source, target, weight in zip(*self._steps, weights[self._order].data, strict=True):
            if (through := shift[source] + weight) > shift[target]:
                shift[target] = through
        return shift

    def critical_edges(self, weights: Column, shift: Column) -> Column:
        """From an origin to the end. Of edges that tie, one along a chain is taken."""
        binding = np.flatnonzero(shift[self.source] + weights == shift[self.target])[::-1]
        edge_into = np.full(len(shift), -1)
        edge_into[self.target[binding]] = binding
        into, source, edges, node = edge_into.data, self.source.data, [], self.end
        while (edge := into[node]) >= 0:
            edges.append(edge)
            node = source[edge]
        return np.array(edges[::-1], np.intp)
