"""Changes in the program's own terms. They name scopes and kernels, so one change applies to every rank of a job."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Literal, NamedTuple

import numpy as np

from gpuledger.columns.spans import Spans
from gpuledger.columns.table import Column
from gpuledger.columns.trees import ROOT
from gpuledger.formats.analysis import ScopePath
from gpuledger.replay.edges.waits import Wait
from gpuledger.replay.edits import Amounts, Edit, together
from gpuledger.replay.graph import Graph, Node
from gpuledger.replay.links import GONE, LONGEST_LATENCY_NS, Link
from gpuledger.replay.recording import Recording
from gpuledger.trace.model import NONE, TRANSFER

What = Literal["gpu", "transfer", "communication", "host", "sync", "rank"]


class Where(NamedTuple):
    """Scopes with their descendants, less some of those."""

    paths: tuple[ScopePath, ...] = ((),)
    less: tuple[ScopePath, ...] = ()
    name: ScopePath = ()  # one path for them all, with N for the numbers in which they differ

    def scopes(self, recording: Recording) -> Column:
        def known(paths: Sequence[ScopePath]) -> list[int]:
            found = (recording.scope_of_path.get(path) if path else ROOT for path in paths)
            return [scope for scope in found if scope is not None]

        return recording.ledger.scopes.subtrees(known(self.paths), known(self.less))


EVERYWHERE = Where()


@dataclass(frozen=True)
class Term:
    """One argument of `whatif`."""

    what: What
    left: float  # the share of its time that remains: 0.5 for twice as fast, 0 for without
    where: Where = EVERYWHERE
    kernels: frozenset[str] | None = None  # full names
    operators: frozenset[str] | None = None
    modules: frozenset[ScopePath] | None = None  # with their descendants
    process: tuple[str, int] | None = None  # `rank` or `pid`, and its value


class Change(NamedTuple):
    edit: Callable[[Recording], Edit]  # It must hold no ledger, since a job keeps every rank's changes
    terms: tuple[Term, ...] = ()  # the same, where it can be said so


def change_of(*terms: Term) -> Change:
    return Change(partial(_edit_of_terms, terms), terms)


def _edit_of_terms(terms: Sequence[Term], recording: Recording) -> Edit:
    ledger, graph, edits, layers = recording.ledger, recording.graph, [], []
    for term in terms:
        scopes = term.where.scopes(recording)
        if term.what == "host":
            layers.append((recording.in_own_code(recording.in_scopes(scopes)), term.left))
        elif term.what == "sync":
            edits.append(without_waits(recording, graph.waits.is_by_choice & scopes[recording.wait_scope], term.left))
        elif term.process:
            is_meant = ledger.processes.columns()[term.process[0]] == term.process[1]
            steady = recording.in_scopes(scopes).without(recording.without_load)
            is_theirs = is_meant[ledger.threads.process[steady.start // ledger.axis.width]]
            layers.append((steady.take(is_theirs), term.left))
            is_own = is_meant[ledger.operations.process] & scopes[ledger.operations.scope]
            edits.append(scaling(recording, is_own & ~recording.is_collective, term.left))
        else:
            edits.append(scaling(recording, _operations(recording, term) & scopes[ledger.operations.scope], term.left))
        if term.what == "communication":
            in_mpi = _moving_data(graph, graph.wait_node[graph.waits.kind == Wait.FOR_PEERS])
            edits.append(Edit(scaled=(Amounts(in_mpi, np.array(term.left)),)))
    return together([*edits, thinning(recording, layers)])


def _operations(recording: Recording, term: Term) -> Column:
    if term.kernels is not None:
        return recording.ledger.is_named(term.kernels)
    if term.operators is not None:
        chosen: Column = recording.computes & recording.ledger.launched_by(term.operators)
        return chosen
    if term.modules is not None:
        inside: Column = recording.ledger.modules.under(term.modules)[recording.ledger.operations.module]
        return np.where(recording.computes, inside, False)
    if term.what != "communication":
        return recording.computes if term.what == "gpu" else recording.ledger.operations.kind == TRANSFER
    node = recording.graph.node_of
    return np.isin(node, _moving_data(recording.graph, node[recording.is_collective]))


def _moving_data(graph: Graph, nodes: Column) -> Column:
    """Among many collectives with known peers, the few without are likely to be waiting, which no network shortens."""
    is_met = np.isin(nodes, graph.meeting_node)
    moving: Column = nodes[is_met] if 2 * is_met.sum() > len(nodes) else nodes
    return moving


def skipping(recording: Recording, spans: Spans) -> Edit:
    """The host spends no time in these."""
    return thinning(recording, [(spans.shared_with(recording.steady), 0)])


def scaling(recording: Recording, operations: Column, left: Column | float) -> Edit:
    """`operations` are rows or a mask, and `left` is for each of those. A collective's wait for peers is not scaled."""
    node = recording.graph.node_of[operations]
    share = left[node != NONE] if isinstance(left, np.ndarray) else np.array(left)
    return Edit(scaled=(Amounts(node[node != NONE], share),))


def removing(recording: Recording, nodes: Column) -> Edit:
    """With their leads."""
    return Edit(cut=(Amounts(nodes, recording.graph.nodes.length[nodes] + recording.graph.nodes.lead[nodes]),))


def dispatching(recording: Recording, operations: Column) -> tuple[Column, Column]:
    """The host's nodes that launch these operations and are too short to do more; and each one's operation."""
    graph, nodes = recording.graph, recording.graph.nodes
    of_call = np.full(len(recording.ledger.calls) + 1, NONE, np.int32)
    of_call[recording.ledger.operations.launch[operations]], of_call[NONE] = operations, NONE
    node = np.flatnonzero(nodes.kind == Node.WORK)
    operation = of_call[nodes.row[node]]
    node, operation = node[operation != NONE], operation[operation != NONE]
    # A look at the queue's limit parts the host's work from the call that follows it.
    is_parted = np.isin(node - 1, graph.wait_node[graph.waits.kind == Wait.QUEUE_LIMIT])
    node, operation = np.append(node, node[is_parted] - 2), np.append(operation, operation[is_parted])
    is_short = nodes.length[node] <= LONGEST_LATENCY_NS
    return node[is_short], operation[is_short]


def prompt_starts(recording: Recording, nodes: Column) -> Edit:
    """Each starts the moment that its cause has ended."""
    return Edit(cut=(Amounts(nodes, recording.graph.nodes.lead[nodes]),))


def thinning(recording: Recording, layers: Sequence[tuple[Spans, float]]) -> Edit:
    """Of the host's work in these spans, each with the share that is left. Where they overlap, shares multiply."""
    if not layers:
        return Edit()
    parts = list[tuple[Spans, float]]()
    for spans, left in layers:
        split = []
        for earlier, share in parts:
            split += [(earlier.shared_with(spans), share * left), (earlier.without(spans), share)]
            spans = spans.without(earlier)
        parts = [part for part in (*split, (spans, left)) if len(part[0].start)]
    (node, working), cuts = recording.work, []
    for spans, left in parts:
        _, at, start, end = working.overlaps(*spans)
        cuts.append(Amounts(node[at], np.rint((end - start) * (1 - left)).astype(np.int64)))
    return Edit(cut=tuple(cuts), thinned=tuple(parts))


def without_waits(recording: Recording, waits: Column, left: float = 0) -> Edit:
    """`waits` are rows or a mask. With a share `left`, each lasts that much of what it did."""
    graph, nodes, node = recording.graph, recording.graph.nodes, recording.graph.wait_node[waits]
    is_chosen = np.zeros(len(nodes), bool)
    is_chosen[node] = True
    links = np.flatnonzero(is_chosen[graph.links.target])
    if left:
        # A wait that follows right on another would otherwise take up what that one gives away.
        node = np.sort(node)
        follows = np.append(False, (np.diff(node) == 2) & (nodes.length[node[1:] - 1] <= LONGEST_LATENCY_NS))
        waited = np.cumsum(nodes.slack[node])
        waited -= np.maximum.accumulate((waited - nodes.slack[node]) * ~follows[: len(node)])
        shorter = waited[np.searchsorted(node, graph.links.target[links])] * (1 - left)
        return Edit(loosened=(Amounts(links, shorter.astype(np.int64)),))
    # A sync goes with its call, but for any unexplained time in it. A launch or a copy still has to be made.
    is_gone = np.isin(graph.waits.kind[waits], (Wait.SYNC, Wait.POLL)) & (nodes.length[node] <= LONGEST_LATENCY_NS)
    return together([Edit(loosened=(Amounts(links, np.full(len(links), GONE)),)), removing(recording, node[is_gone])])


def without_links_between_gpus(recording: Recording, operations: Column) -> Edit:
    """Of the operations in this mask, none waits for another GPU."""
    graph, device = recording.graph, recording.ledger.operations.device
    links, nodes = graph.links, graph.nodes
    rows = np.flatnonzero(
        np.isin(links.kind, (Link.EVENT, Link.INFERRED)) & (nodes.kind[links.target] == Node.OPERATION)
    )
    source, target = nodes.row[links.source[rows]], nodes.row[links.target[rows]]
    rows = rows[
        operations[target] & (device[source] != device[target]) & (recording.ledger.operations.launch[target] != NONE)
    ]
    return Edit(loosened=(Amounts(rows, np.full(len(rows), GONE)),))
