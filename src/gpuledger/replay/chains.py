"""Lays a report's streams and threads out as chains of nodes, and links them. All is still on the trace's own clock."""

from typing import NamedTuple

import numpy as np

from gpuledger.attribution.ledger import Ledger
from gpuledger.columns.grouping import run_ends, run_starts
from gpuledger.columns.spans import Spans
from gpuledger.columns.table import Column, stacked
from gpuledger.replay.edges.engines import engine_links, shared_engines
from gpuledger.replay.edges.events import follow_events
from gpuledger.replay.edges.full_queue import QueueWaits
from gpuledger.replay.edges.hand_overs import HandOvers, find_hand_overs
from gpuledger.replay.edges.queues import Queues
from gpuledger.replay.edges.stream_links import link_streams
from gpuledger.replay.edges.unseen_waits import find_unseen_waits
from gpuledger.replay.edges.wait_links import link_waits
from gpuledger.replay.edges.waits import find_waits, waits_for_peers
from gpuledger.replay.graph import ORIGIN, Meetings, Node
from gpuledger.replay.host_chains import chain_threads
from gpuledger.replay.links import Link, Links, links
from gpuledger.trace.model import NONE


class Chains(NamedTuple):
    """In order, the nodes are the origin, the streams', the joints, the threads' and the end."""

    kind: Column
    row: Column
    start: Column
    end: Column
    opens_chain: Column
    links: Links  # by target
    enters: Column  # the nodes at which operations wait for others
    node_of: Column  # for each operation
    copy_node: Column  # of the copies on shared engines
    copy_engine: Column
    first_host_node: int
    host_thread: Column
    wait_node: Column
    hand_overs: HandOvers
    meeting_node: Column


def lay_chains(ledger: Ledger, periods: Spans, blocked: QueueWaits, meetings: Meetings) -> Chains:
    queues = Queues(ledger)
    hand_overs = find_hand_overs(queues, find_waits(queues, blocked))
    for_peers = waits_for_peers(ledger)
    unseen = find_unseen_waits(queues, hand_overs._replace(waits=stacked([for_peers, hand_overs.waits])), periods)
    hand_overs = hand_overs._replace(waits=stacked([for_peers, unseen, hand_overs.waits]))
    copying, engine = shared_engines(queues)
    events = follow_events(queues, hand_overs.waits.call)
    between = link_streams(queues, stacked([events.to_operations, engine_links(copying, engine)]))
    to_waits, to_joints, joint_chain, joint_time = link_waits(queues, hand_overs.waits, events)
    ledger.release()
    host, streams = chain_threads(queues, hand_overs), _stream_nodes(queues, meetings)

    first_joint = 1 + len(streams.row)
    first_host = first_joint + len(joint_time)
    last, thread_firsts, wait_node = (
        first_host + len(host.end),
        first_host + run_starts(host.thread),
        first_host + host.of_wait,
    )
    end = np.concatenate([[ledger.axis.origin], streams.end, joint_time, host.end, periods.end[-1:]])
    kind, row, start = np.full(last + 1, Node.MOMENT, np.int8), np.full(last + 1, NONE, np.int32), end.copy()
    kind[streams.leaves], kind[first_host:last], kind[wait_node] = Node.OPERATION, Node.WORK, Node.WAIT
    row[1:first_joint], row[first_host:last] = streams.row, host.row
    start[1:first_joint], start[first_host + 1 : last] = streams.start, host.end[:-1]
    start[thread_firsts], opens_chain = end[thread_firsts], np.zeros(last + 1, bool)
    for firsts in ([ORIGIN, last], streams.enters[queues.firsts], first_joint + run_starts(joint_chain), thread_firsts):
        opens_chain[firsts] = True

    leaves, launch_node = (
        np.append(streams.leaves, np.arange(first_joint, first_host, dtype=np.int32)),
        np.full(len(ledger.calls) + 1, NONE, np.int32),
    )
    launch_node[queues.launches] = first_host + host.of_launch
    handed = [Links(first_host + own.source, first_host + own.target, own.kind) for own in host.hand_overs]
    # The run ends with its last operation; one that has none, with its last call of MPI.
    final = streams.leaves[queues.lasts] if len(queues) else first_host + run_ends(host.thread)
    found = stacked(
        [
            links(launch_node[queues.call], streams.enters, Link.LAUNCH),
            Links(leaves[between.source], streams.enters[between.target], between.kind),
            Links(leaves[to_joints.source], leaves[to_joints.target], to_joints.kind),
            Links(leaves[to_waits.source], wait_node[to_waits.target], to_waits.kind),
            *handed,
            links(final, np.full(len(final), last), Link.AWAITED),
        ]
    )
    is_unlinked = opens_chain.copy()
    is_unlinked[found.target[found.kind != Link.COPY_ENGINE]] = is_unlinked[ORIGIN] = False
    unlinked = np.flatnonzero(is_unlinked)
    found = stacked([found, links(_predecessors(queues, streams.leaves, start[unlinked]), unlinked, Link.BEGINNING)])
    found = found.take(np.argsort(found.target, kind="stable"))
    _start_waits(start, end, found.take(kind[found.target] == Node.WAIT))

    node_of = np.full(len(ledger.operations), NONE, np.int32)
    node_of[queues.operation] = streams.leaves
    met, is_call = np.empty(len(meetings), np.int32), meetings.call != NONE
    met[~is_call], met[is_call] = node_of[meetings.operation[~is_call]], wait_node[meetings.call[is_call]]
    start[met[is_call]] = np.minimum(start[met] + meetings.wait * meetings.is_held, end[met])[is_call]
    on_gpu, on_host = (streams.enters, node_of, streams.leaves[copying], engine), (first_host, host.thread, wait_node)
    return Chains(kind, row, start, end, opens_chain, found, *on_gpu, *on_host, hand_overs, met)


def _start_waits(start: Column, end: Column, to_waits: Links) -> None:
    """A wait has no length of its own, until what it waits for has ended."""
    is_certain, wait = np.isin(to_waits.kind, (Link.HAND_OVER, Link.FULL_QUEUE)), to_waits.target
    np.maximum.at(start, wait, np.where(is_certain, end[wait], np.minimum(end[to_waits.source], end[wait])))


class _StreamNodes(NamedTuple):
    row: Column
    start: Column
    end: Column
    enters: Column  # for each position in the queues, the node that waits for others
    leaves: Column  # and the node that others wait for


def _stream_nodes(queues: Queues, meetings: Meetings) -> _StreamNodes:
    wait = np.full(len(queues.ledger.operations) + 1, NONE, np.int64)  # the last entry is for calls
    wait[meetings.operation] = meetings.wait * meetings.is_held
    wait = wait[queues.operation]
    meets = wait != NONE
    leaves = np.cumsum(1 + meets, dtype=np.int32)
    row, start, end = (np.repeat(values, 1 + meets) for values in (queues.operation, queues.start, queues.end))
    arrival = leaves[meets] - 2  # these columns begin after the origin
    end[arrival], start[arrival + 1] = start[arrival], np.minimum(start[arrival] + wait[meets], end[arrival])
    return _StreamNodes(row, start, end, leaves - meets, leaves)


def _predecessors(queues: Queues, leaves: Column, start: Column) -> Column:
    """For chains that nothing known set going: the last operation of a process that was over by then, or the origin."""
    lasts = queues.lasts[np.argsort(queues.end[queues.lasts], kind="stable")]
    of_process = np.full(len(queues.ledger.processes), NONE)
    of_process[queues.process[queues.lane[lasts]]] = lasts
    lasts = lasts[np.isin(lasts, of_process)]
    nodes: Column = np.append(leaves[lasts], ORIGIN)[np.searchsorted(queues.end[lasts], start) - 1]
    return nodes
