"""Shrinks a graph to the few nodes that a replay must step through in Python.

A replay finds each node's `shift`: how much later it ends than it did. Between two nodes that have links, a chain
only passes a shift on, less the slack and savings along the way. So a running sum stands for all the nodes between:

    thread   ○──○──○──○──○──────●──○──     ○ is summed over, and ● is kept: a link depends on it
             │  │  │            │
    stream   ○──○──●────────────╯          The three launches become one edge, with the largest of their weights
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from gpuledger.columns.grouping import positions_in, run_starts, sum_by
from gpuledger.columns.table import Column
from gpuledger.replay.edits import Edit, savings
from gpuledger.replay.graph import Graph
from gpuledger.replay.links import GONE
from gpuledger.trace.model import NONE


@dataclass(frozen=True)
class Skeleton:
    """Its edges are first those along chains, then one for each bundle of links."""

    kept: Column  # the graph's nodes, in order
    source: Column  # for each edge, a position in `kept`
    target: Column
    link: Column  # the graph's links that lead to a kept node, bundle by bundle
    bundles: Column  # where each begins among those
    # For each of those links:
    link_source: Column
    before_target: Column
    link_weight: Column  # the slack of its target's chain, less its own

    @property
    def chain_edge_count(self) -> int:
        return len(self.source) - len(self.bundles)

    def position(self, nodes: Column) -> Column:
        return np.searchsorted(self.kept, nodes)


def shrink(graph: Graph, watched: Column) -> Skeleton:
    """The shifts of the `watched` nodes can be asked for."""
    nodes, links, count = graph.nodes, graph.links, len(graph.nodes)
    met, is_kept = graph.meeting_node, np.zeros(count, bool)
    for rows in ([0, count - 1], watched, met, met - 1, graph.copies.node):
        is_kept[rows] = True
    has_links = nodes.opens_chain | is_kept
    has_links[links.target] = True
    anchor = np.maximum.accumulate(np.where(has_links, np.arange(count, dtype=np.int32), 0))[links.source]
    is_kept[anchor] = True
    kept, chain = np.flatnonzero(is_kept), np.cumsum(nodes.opens_chain, dtype=np.int32)
    kept_before = np.cumsum(is_kept, dtype=np.int32) - is_kept
    source, target = kept_before[anchor], kept_before[links.target]

    link = np.flatnonzero(chain[kept[target]] == chain[links.target]).astype(np.int32)
    bundles, along = run_starts(target[link], source[link]), np.flatnonzero(chain[kept[1:]] == chain[kept[:-1]])
    return Skeleton(
        kept,
        np.append(along, source[link[bundles]]).astype(np.int32),
        np.append(along + 1, target[link[bundles]]).astype(np.int32),
        link,
        bundles,
        links.source[link].astype(np.intp),
        links.target[link].astype(np.intp) - 1,
        nodes.slack[links.target[link]] - graph.link_slack[link],
    )


class Weights:
    """Of a skeleton's edges under one edit. An edge's target shifts by at least its source's shift plus its weight."""

    def __init__(self, graph: Graph, skeleton: Skeleton, edit: Edit) -> None:
        self.graph, self.skeleton, self.edit = graph, skeleton, edit
        self.saved = savings(graph, edit)
        # By how much a shift shrinks from the first node to each one, were all of them one chain.
        self.absorbed = self.saved + graph.nodes.slack
        np.cumsum(self.absorbed, out=self.absorbed)

    @cached_property
    def of_links(self) -> Column:
        """Without what is the same for a whole bundle."""
        skeleton = self.skeleton
        weights: Column = self.absorbed.take(skeleton.before_target)
        weights -= self.absorbed.take(skeleton.link_source)
        weights += skeleton.link_weight
        if self.edit.loosened:
            rows, slack = map(np.concatenate, zip(*self.edit.loosened, strict=True))
            rows, loosened = np.unique(positions_in(skeleton.link, rows), return_inverse=True)
            np.subtract.at(weights, rows, np.minimum(sum_by(loosened, slack, len(rows)), GONE) * (rows != NONE))
        return weights

    def of_edges(self) -> Column:
        skeleton, absorbed = self.skeleton, self.absorbed[self.skeleton.kept]
        weights = absorbed[skeleton.source] - absorbed[skeleton.target]
        weights[skeleton.chain_edge_count :] += np.maximum.reduceat(self.of_links, skeleton.bundles)
        whole: Column = np.maximum(weights, -GONE)
        return whole

    def heaviest_links(self, edges: Column) -> Column:
        """For each of these edges the link that gave its weight, or NONE for one along a chain."""
        skeleton, weights = self.skeleton, self.of_links
        most = np.maximum.reduceat(weights, skeleton.bundles)
        is_heaviest = weights == np.repeat(most, np.diff(skeleton.bundles, append=len(weights)))
        heaviest, bundle = np.flatnonzero(is_heaviest), edges - skeleton.chain_edge_count
        link = skeleton.link[heaviest[np.searchsorted(heaviest, skeleton.bundles[np.maximum(bundle, 0)])]]
        return np.where(bundle < 0, NONE, link)
