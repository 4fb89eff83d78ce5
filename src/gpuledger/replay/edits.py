"""A change to one report's graph, in numbers. Edits add up, so a plan prices its fixes together."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import NamedTuple

import numpy as np

from gpuledger.columns.spans import Spans
from gpuledger.columns.table import Column
from gpuledger.replay.graph import Graph


class Amounts(NamedTuple):
    rows: Column
    values: Column


@dataclass(frozen=True)
class Edit:
    cut: tuple[Amounts, ...] = ()  # nanoseconds off nodes. With less than none, they grow
    scaled: tuple[Amounts, ...] = ()  # the share that is left of nodes' lengths
    loosened: tuple[Amounts, ...] = ()  # more slack for links
    excused: tuple[Column, ...] = ()  # the meetings whose arrivals hold no one up
    unheld: tuple[Column, ...] = ()  # the meetings that wait for no peer
    unqueued: tuple[Column, ...] = ()  # the shared copies that need not wait for their engine
    # The host's time behind `cut`, on the ledger's axis, with the share that is left. For naming what remains.
    thinned: tuple[tuple[Spans, float], ...] = ()


def together(edits: Sequence[Edit]) -> Edit:
    return Edit(*(tuple(part for edit in edits for part in getattr(edit, own.name)) for own in fields(Edit)))


def summed(parts: Sequence[Amounts], size: int) -> Column:
    sums = np.zeros(size, np.int64)
    for rows, values in parts:
        np.add.at(sums, rows, values)
    return sums


def savings(graph: Graph, edit: Edit) -> Column:
    """For each node, by how much sooner it ends after its cause. No node gets shorter than nothing."""
    nodes, saved = graph.nodes, summed(edit.cut, len(graph.nodes))
    for rows, _ in edit.cut:
        saved[rows] = np.minimum(saved[rows], nodes.length[rows] + nodes.lead[rows])
    for rows, left in edit.scaled:
        saved[rows] += (np.maximum(nodes.length[rows] - saved[rows], 0) * (1 - left)).astype(np.int64)
    return saved


def most_saved(graph: Graph, edit: Edit) -> int:
    """Were all of it on the critical path. Where a wait goes, all that the GPU does may be hidden."""
    if edit.excused or edit.unheld:
        return graph.periods.total()
    nodes, on_gpu = graph.nodes, slice(graph.first_host_node * bool(edit.loosened or edit.unqueued))
    scaled = sum(int((nodes.length[rows] * (1 - left)).sum()) for rows, left in edit.scaled)
    return (
        sum(int(time.sum()) for _, time in edit.cut)
        + scaled
        + int(nodes.length[on_gpu].sum() + nodes.lead[on_gpu].sum())
    )
