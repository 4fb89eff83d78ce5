"""Makes a graph of a report's chains, by working out each edge's slack in steady time."""

import numpy as np

from gpuledger.attribution.ledger import Ledger
from gpuledger.columns.grouping import EARLIEST, min_by
from gpuledger.columns.spans import Spans
from gpuledger.columns.table import Column
from gpuledger.replay.chains import Chains, lay_chains
from gpuledger.replay.edges.engines import SharedCopies
from gpuledger.replay.edges.full_queue import QueueWaits
from gpuledger.replay.graph import ORIGIN, Graph, Meetings, Nodes
from gpuledger.replay.links import GONE, LONGEST_LATENCY_NS, Link
from gpuledger.trace.model import TRANSFER

# Where the trace has no example: from one queued operation to the next, and from a launch to an idle GPU.
ASSUMED_GAP_NS, ASSUMED_LAUNCH_NS = 1_000, 5_000
CLEARLY_EARLIER_NS, MOST_SAMPLES = 20_000, 10_000


def build_graph(ledger: Ledger, periods: Spans, blocked: QueueWaits, meetings: Meetings) -> Graph:
    chains = lay_chains(ledger, periods, blocked, meetings)
    start, end = periods.before(chains.start), periods.before(chains.end)
    slack, lead, link_slack = _slacks(chains, start, end, *_usual_latencies(ledger, chains, start, end))
    copies, is_fixed = _shared_copies(chains, start, end, slack, link_slack), chains.links.kind != Link.COPY_ENGINE
    met = chains.meeting_node
    slack[met], lead[met] = lead[met] + slack[met], 0  # the wait for its peers
    return Graph(
        periods=periods,
        nodes=Nodes(
            chains.kind,
            chains.row,
            chains.start,
            chains.end,
            chains.opens_chain,
            slack,
            lead,
            np.subtract(end, start, out=end),
        ),
        links=chains.links.take(is_fixed) if len(copies) else chains.links,
        link_slack=link_slack[is_fixed] if len(copies) else link_slack,
        node_of=chains.node_of,
        first_host_node=chains.first_host_node,
        host_thread=chains.host_thread,
        waits=chains.hand_overs.waits,
        wait_node=chains.wait_node,
        visits=chains.hand_overs.visits,
        meetings=meetings,
        meeting_node=met,
        copies=copies,
    )


def _usual_latencies(ledger: Ledger, chains: Chains, start: Column, end: Column) -> tuple[int, int]:
    """From one queued operation to the next, and from a launch to an idle GPU. A copy's delay may be its staging."""

    def usual(delays: Column, otherwise: int) -> int:
        delays = delays[delays <= LONGEST_LATENCY_NS]
        return int(np.median(delays)) if delays.size else otherwise

    rows = np.flatnonzero(chains.links.kind == Link.LAUNCH)
    sample = chains.links.take(rows[:: len(rows) // MOST_SAMPLES + 1])
    sample = sample.take(ledger.operations.kind[chains.row[sample.target]] != TRANSFER)
    began, launched = start[sample.target], end[sample.source]
    previous = np.where(chains.opens_chain[sample.target], EARLIEST // 2, end[sample.target - 1])
    was_queued, was_idle = launched < previous - CLEARLY_EARLIER_NS, launched > previous + CLEARLY_EARLIER_NS
    delay, is_steady = began - launched, launched > 0
    launch = usual(delay[was_idle & is_steady], usual(delay[~was_queued & is_steady], ASSUMED_LAUNCH_NS))
    return usual((began - previous)[was_queued], ASSUMED_GAP_NS), launch


def _slacks(chains: Chains, start: Column, end: Column, gap: int, launch: int) -> tuple[Column, Column, Column]:
    """Each node's slack and lead, and each link's slack.

    An operation cannot start the moment that its cause ends. An edge that was not the last one is taken to need the
    trace's usual latency, which its slack leaves out.
    """
    links, is_queued = chains.links, np.zeros(len(start), bool)
    is_queued[chains.enters], target, source_end = True, links.target.astype(np.intp), end[links.source]
    cause = np.roll(end, 1)
    cause[chains.opens_chain] = EARLIEST // 2
    by_chain = cause.copy()
    by_chain[chains.enters] += gap
    np.minimum(by_chain, start, out=by_chain)
    latency = np.where(links.kind == Link.LAUNCH, launch, gap) * is_queued[target]
    latency[links.kind == Link.FULL_QUEUE] = GONE  # the trace says that it waited
    by_link, ready = np.minimum(source_end + latency, start[target]), by_chain.copy()
    np.maximum.at(ready, target, by_link)

    is_last, is_passed = by_link == ready[target], by_chain < ready
    cause[is_passed] = EARLIEST // 2
    is_cause = is_last & is_passed[target]
    np.maximum.at(cause, target[is_cause], source_end[is_cause])
    lead = np.maximum(np.subtract(start, cause, out=cause), 0, out=cause)
    lead[ORIGIN] = 0
    # A short delay belongs to the last cause alone. A long one is unexplained, and stays whatever comes last.
    due = ready
    np.copyto(due, start, where=is_queued & (start - ready <= LONGEST_LATENCY_NS))
    slack = np.subtract(due, by_chain, out=by_chain)
    slack *= is_passed & ~chains.opens_chain
    return slack, lead, (due[target] - by_link) * ~is_last


def _shared_copies(chains: Chains, start: Column, end: Column, slack: Column, link_slack: Column) -> SharedCopies:
    """Their engines' links leave the graph, since a replay decides them anew."""
    node, engine, links = chains.copy_node, chains.copy_engine, chains.links
    if not len(node):
        return SharedCopies.from_rows()
    to_engine, to_others = (
        np.minimum(min_by(links.target[own], link_slack[own], len(slack))[node], GONE)
        for own in (links.kind == Link.COPY_ENGINE, links.kind != Link.COPY_ENGINE)
    )
    held = np.minimum(to_others, np.where(chains.opens_chain[node], GONE, slack[node]))  # by the engine alone
    offset = engine.astype(np.int64) * (int(end.max()) + 1)
    turn = np.maximum.accumulate(np.maximum(start[node] - held, 0) + offset) - offset + held
    return SharedCopies(node, engine, turn, start[node], end[node], to_engine)
