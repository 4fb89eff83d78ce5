"""Copy engines that several streams share. Each serves the copy that is ready first, so a change can reorder them."""

import heapq
from dataclasses import dataclass

import numpy as np

from gpuledger.attribution.launches import EARLY_RETURN_NS
from gpuledger.columns.grouping import group_rows, max_by, min_by
from gpuledger.columns.table import Column, Int32, Int64, Table
from gpuledger.replay.edges.queues import Queues
from gpuledger.replay.links import GONE, Link, Links, links
from gpuledger.trace.model import DIRECTIONS, NONE

_UPLOADS, _DOWNLOADS = ([DIRECTIONS.index(name) for name in names] for names in (("HtoD", "HtoA"), ("DtoH", "AtoH")))
BETWEEN_COPIES_NS = 1_000


@dataclass(frozen=True, eq=False)
class SharedCopies(Table):
    """By engine, in the order in which it served them. Times are steady time."""

    node: Int32
    engine: Int32
    turn: Int64  # with its shift but for the engine, this says when it is ready. With no change, these are in order
    start: Int64
    end: Int64
    slack: Int64  # of the edge from the copy before it


def shared_engines(queues: Queues) -> tuple[Column, Column]:
    """The positions of their copies, in order, and each one's engine. A GPU has one for each direction, or just one."""
    direction = queues.ledger.operations.direction[queues.operation]
    own = np.flatnonzero(np.isin(direction, _UPLOADS + _DOWNLOADS))
    process, device = queues.process[queues.lane[own]], queues.device[queues.lane[own]]
    is_apart = np.isin(direction[own], _DOWNLOADS) & (queues.ledger.devices.copy_engines[device] != 1)
    engine, example = group_rows(process, device, is_apart)
    order = np.lexsort((queues.start[own], engine))
    own, engine, lane = own[order], engine[order], queues.lane[own[order]].astype(np.int64)
    is_shared = min_by(engine, lane, len(example)) < max_by(engine, lane, len(example))
    # Copies that ran side by side had an engine each.
    overlaps = (engine[1:] == engine[:-1]) & (queues.end[own[:-1]] > queues.start[own[1:]] + EARLY_RETURN_NS)
    is_shared[engine[1:][overlaps]] = False
    return own[is_shared[engine]], engine[is_shared[engine]]


def engine_links(copies: Column, engine: Column) -> Links:
    follows = engine[1:] == engine[:-1]
    return links(copies[:-1][follows], copies[1:][follows], Link.COPY_ENGINE)


def serve_in_turn(
    source: Column, target: Column, weights: Column, shift: list[int], copies: SharedCopies, edge: Column
) -> Column:
    """Completes `shift`, which holds the origins'. Leads each copy's `edge` from the copy that was served before it.

    All that is certain is replayed first. Only then does the earliest of the waiting copies get its engine: any other
    copy still to come depends on one of those, and so is later.
    """
    is_fixed = np.ones(len(source), bool)
    is_fixed[edge] = False
    by_source = np.flatnonzero(is_fixed)[np.argsort(source[is_fixed], kind="stable")]
    firsts = np.searchsorted(source[by_source], np.arange(len(shift) + 1)).tolist()
    leads_to, weight = target[by_source].tolist(), weights[by_source].tolist()
    unknown = np.bincount(target[is_fixed], minlength=len(shift))
    done, pending, copy_at = (
        np.flatnonzero(unknown == 0).tolist(),
        unknown.tolist(),
        dict(zip(copies.node.tolist(), range(len(copies)), strict=True)),
    )
    # The edge's weight arrives as the copy's own savings alone; with GONE on top for one that needs no engine.
    saved, rows = (-weights[edge]).tolist(), copies.rows()
    source[edge[-weights[edge] >= GONE // 2]] = 0
    waiting: list[tuple[int, int, int]] = []
    served: dict[int, int] = {}
    while done or waiting:
        if done:
            node = done.pop()
        else:
            *_, copy = heapq.heappop(waiting)
            node, engine, _, start, _, slack = rows[copy]
            before, served[engine] = served.get(engine, NONE), copy
            if before != NONE:
                slack = slack if before == copy - 1 else start - rows[before][4] - BETWEEN_COPIES_NS
                source[edge[copy]], weights[edge[copy]] = rows[before][0], -slack - saved[copy]
                shift[node] = max(shift[node], shift[rows[before][0]] - slack - saved[copy])
            else:
                source[edge[copy]], weights[edge[copy]] = 0, -GONE
        for at in range(firsts[node], firsts[node + 1]):
            after = leads_to[at]
            shift[after], pending[after] = max(shift[after], shift[node] + weight[at]), pending[after] - 1
            if pending[after]:
                continue
            if (copy := copy_at.get(after, NONE)) == NONE or saved[copy] >= GONE // 2:
                done.append(after)
            else:
                heapq.heappush(waiting, (rows[copy][2] + shift[after] + saved[copy], rows[copy][3], copy))
    return np.array(shift)
