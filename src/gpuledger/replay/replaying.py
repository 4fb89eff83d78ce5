"""Replays changes on a run of one report or many. Of many, one report's graph is in memory at a time."""

import pickle
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from gpuledger.columns.grouping import EARLIEST, blocks
from gpuledger.columns.spans import counting_from
from gpuledger.columns.table import Column, Int8, Int32, Int64, Table
from gpuledger.replay.edits import Edit, most_saved, together
from gpuledger.replay.graph import Graph
from gpuledger.replay.links import Link
from gpuledger.replay.network import Network, Part, part_of, part_weights
from gpuledger.replay.skeleton import Skeleton, Weights, shrink
from gpuledger.trace.model import NONE

Choice = frozenset[int]  # the changes that are made together, by their positions
MOST_WEIGHTS = 1 << 22  # held at once


class Report(NamedTuple):
    graph: Graph
    edits: list[Edit]  # one for each change
    watched: Column  # nodes whose shifts are wanted
    offset_ns: int  # from its clock to the job's
    on_job_clock: Callable[[Column], Column]  # the same with drift, by which ranks are put in order


@dataclass(frozen=True, eq=False)
class Path(Table):
    """The nodes on the critical path, in order. Each is reached from the one before, and has a lead and a body."""

    report: Int32
    node: Int32
    via: Int8  # a Link
    since: Int64  # its lead begins, on its report's clock. In a changed run, only the lengths below hold
    start: Int64
    end: Int64
    lead: Int64  # in steady time, and after the change
    length: Int64


class _Along(NamedTuple):
    """A part of the path. Its times have one entry for before it all, then each node's start and end."""

    step: Column  # for each run of nodes, the position of its edge on the whole path, and its length
    report: Column
    node: Column
    via: Column
    recorded: Column  # on the job's clock
    changed: Column  # in steady time


class _Shelved(NamedTuple):
    graph: Graph
    skeleton: Skeleton
    edits: list[Edit]

    def edit(self, choice: Choice) -> Edit:
        return together([self.edits[at] for at in sorted(choice)])

    def weights(self, choice: Choice) -> Weights:
        return Weights(self.graph, self.skeleton, self.edit(choice))

    def edge_weights(self, choice: Choice) -> Column:
        return part_weights(self.weights(choice))


class Replay:
    def __init__(self, reports: Iterable[Report], count: int = 1) -> None:
        self._files, self._places, self._offsets = ExitStack(), list[int](), list[int]()
        self._shelf = self._files.enter_context(tempfile.TemporaryFile()) if count > 1 else None  # noqa: SIM115
        self._gains: dict[Choice, int] = {frozenset(): 0}
        parts, watched = list[Part](), list[Column]()
        for graph, edits, nodes, offset, on_job_clock in reports:
            skeleton = shrink(graph, nodes)
            parts.append(part_of(graph, skeleton, on_job_clock(graph.nodes.end[skeleton.kept])))
            watched.append(skeleton.position(nodes))
            self._offsets.append(offset)
            self._latest, self.recorded_ns = (len(parts) - 1, _Shelved(graph, skeleton, edits)), graph.periods.total()
            if self._shelf:
                self._places.append(self._shelf.tell())
                pickle.dump(self._latest[1], self._shelf, pickle.HIGHEST_PROTOCOL)
        self._network = Network(parts)
        self._watched = [first + own for first, own in zip(self._network.first_node, watched, strict=False)]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._files.close()

    def _report(self, index: int) -> _Shelved:
        if self._shelf and index != self._latest[0]:
            self._shelf.seek(self._places[index])
            self._latest = index, pickle.load(self._shelf)
        return self._latest[1]

    def with_edits(self, edits: list[Edit]) -> Self:
        """For a single report, whose changes are proposed from its first replay."""
        self._latest = 0, self._latest[1]._replace(edits=edits)
        return self

    def most_gain(self, choice: Choice) -> int:
        """More than this, these changes cannot add to any others. It takes no replay, and so is rough."""
        return self.recorded_ns if self._shelf else most_saved(self.graph(0), self.edit(0, choice))

    def graph(self, index: int) -> Graph:
        return self._report(index).graph

    def edit(self, index: int, choice: Choice) -> Edit:
        return self._report(index).edit(choice)

    def _weights(self, choices: Sequence[Choice]) -> Iterator[Column]:
        """Several choices share each pass over the reports."""
        at_once = max(MOST_WEIGHTS // len(self._network.source), 1)
        for first in range(0, len(choices), at_once):
            by_report = [
                list(map(report.edge_weights, choices[first : first + at_once]))
                for report in map(self._report, range(len(self._offsets)))
            ]
            yield from map(self._network.joined, zip(*by_report, strict=True))

    def gains(self, choices: Sequence[Choice]) -> list[int]:
        """The wall-clock time that each saves."""
        new = [choice for choice in dict.fromkeys(choices) if choice not in self._gains]
        for choice, weights in zip(new, self._weights(new), strict=True):
            self._gains[choice] = min(-self._network.shift_of_the_end(weights), self.recorded_ns)
        return [self._gains[choice] for choice in choices]

    def run(self, choice: Choice = frozenset()) -> tuple[Path, list[Column]]:
        """The critical path; and for each report, the shifts of its watched nodes."""
        network, only = self._network, None if self._shelf else self._report(0).weights(choice)
        weights = network.joined([part_weights(only)]) if only else next(self._weights([choice]))
        shift = network.shifts(weights)
        self._gains[choice] = min(-int(shift[-1]), self.recorded_ns)
        edges = network.critical_edges(weights, shift)
        owner = np.searchsorted(network.first_edge, edges, "right") - 1
        along = (
            self._nodes_along(index, only or self._report(index).weights(choice), edges, owner == index, shift)
            for index in np.flatnonzero(np.bincount(owner)).tolist()
        )
        report, node, via, recorded, changed = next(along)[1:] if only else _in_order(list(along))
        del only, along
        _make_monotonic(recorded)
        _make_monotonic(np.clip(changed, 0, self.recorded_ns - self._gains[choice], out=changed))
        since, start, end = recorded[:-1:2], recorded[1::2], recorded[2::2]
        if any(self._offsets):
            since, start, end = (times - np.array(self._offsets)[report] for times in (since, start, end))
        steps = np.diff(changed)
        return Path(report, node, via, since, start, end, steps[::2], steps[1::2]), [
            shift[own] for own in self._watched
        ]

    def _nodes_along(self, index: int, weights: Weights, edges: Column, is_own: Column, shift: Column) -> _Along:
        """An edge stands for two runs of nodes: up to its link's source, and from its link's target on."""
        network, graph, skeleton, step = self._network, weights.graph, weights.skeleton, np.flatnonzero(is_own)
        first_node, edge = network.first_node[index], edges[step] - network.first_edge[index]
        is_inside = (network.target[edges[step]] >= first_node) & (
            network.target[edges[step]] < network.first_node[index + 1]
        )
        step, edge = step[is_inside], edge[is_inside]
        target, is_added = network.target[edges[step]] - first_node, edge >= len(skeleton.source)
        # The network adds the edges of engines and collectives, which lead straight from one kept node to another.
        is_copy = is_added & (edge < len(skeleton.source) + len(graph.copies))
        edge[is_added] = 0
        source = skeleton.source[edge]
        link = np.where(is_added, NONE, weights.heaviest_links(edge))
        is_severed = ~is_added & (network.source[edges[step]] != first_node + source)
        since, until = skeleton.kept[source], skeleton.kept[target]
        left = np.where((link == NONE) | is_severed, since, graph.links.source[link])
        entered = np.select([is_added | is_severed, link == NONE], [until, since + 1], graph.links.target[link])

        first, count = (
            np.column_stack([since + 1, entered]).ravel(),
            np.column_stack([left - since, until - entered + 1]).ravel(),
        )
        node, anchor = counting_from(first, count).astype(np.int32), np.column_stack([source, target]).ravel()
        via = np.full(len(node), Link.ORDER, np.int8)
        kind = np.select(
            [is_copy, is_added, is_severed, link == NONE],
            [Link.COPY_ENGINE, Link.COLLECTIVE, Link.BEGINNING, Link.ORDER],
            graph.links.kind[link],
        )
        via[np.cumsum(count)[::2]] = kind
        moved = np.repeat(shift[first_node + anchor] + weights.absorbed[skeleton.kept[anchor]], count)
        recorded, changed = (np.full(2 * len(node) + 1, EARLIEST // 2) for _ in range(2))
        for rows in blocks(len(node)):
            own, starts, ends = node[rows], *(slice(2 * rows.start + at, 2 * rows.stop + 1, 2) for at in (1, 2))
            recorded[starts], recorded[ends] = graph.nodes.start[own], graph.nodes.end[own]
            changed[ends] = graph.periods.before(recorded[ends]) + moved[rows] - weights.absorbed[own]
            changed[starts] = changed[ends] - np.maximum(graph.nodes.length[own] - weights.saved[own], 0)
        recorded += self._offsets[index]
        runs = np.column_stack([np.repeat(step, 2), count])
        return _Along(runs, np.broadcast_to(np.int32(index), len(node)), node, via, recorded, changed)


def _in_order(parts: Sequence[_Along]) -> tuple[Column, ...]:
    """The reports' parts as one path, without `step`."""
    order = np.argsort(np.concatenate([np.repeat(*part.step.T) for part in parts]), kind="stable")
    _, *by_node, recorded, changed = zip(*parts, strict=True)
    pairs = (np.concatenate([own[1:] for own in times]).reshape(-1, 2)[order] for times in (recorded, changed))
    return *(np.concatenate(column)[order] for column in by_node), *(np.append(EARLIEST // 2, own) for own in pairs)


def _make_monotonic(times: Column) -> None:
    """Where a cause seems to end after its effect began, it is cut."""
    np.minimum.accumulate(times[::-1], out=times[::-1])
