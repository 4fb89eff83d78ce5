"""The work that each of the host's waits was for.

A device sync waits for every stream. So that it needs no link to each, a GPU with several gets a chain of joints,
one for each such sync, which is reached once all that was launched before it has ended:

    stream 7   [ a ]──┐      [ c ]──┐
    stream 8   [  b  ]┤             │
    joints            ●─────────────●
    host            sync          sync
"""

from typing import NamedTuple

import numpy as np

from gpuledger.attribution.launches import EARLY_RETURN_NS, is_call, of_launch
from gpuledger.columns.grouping import group_rows, max_by, run_ends
from gpuledger.columns.lookup import Lookup
from gpuledger.columns.table import Column, stacked
from gpuledger.replay.edges.events import Events
from gpuledger.replay.edges.queues import Queues
from gpuledger.replay.edges.waits import Wait, Waits
from gpuledger.replay.links import LONGEST_LATENCY_NS, MOST_SKEW_NS, Link, Links, links
from gpuledger.trace.model import NONE, CallKind


class Awaited(NamedTuple):
    """Joints are numbered on from the last position in the queues."""

    to_waits: Links
    to_joints: Links
    joint_chain: Column
    joint_time: Column


def link_waits(queues: Queues, waits: Waits, events: Events) -> Awaited:
    ledger, rows = queues.ledger, np.arange(len(waits))
    process, asked = ledger.process_of(waits.thread), of_launch(ledger.calls.start, waits.call, waits.start)
    is_open = np.isin(waits.kind, (Wait.SYNC, Wait.POLL))
    is_for_all = is_open & of_launch(is_call(ledger, CallKind.DEVICE_SYNC | CallKind.MAY_WAIT), waits.call, False)
    for_all = _device_syncs(queues, np.flatnonzero(is_for_all), process, asked)
    end = np.append(queues.end, for_all.joint_time)

    stream, event, _ = queues.ordering_of(waits.call)
    own = np.flatnonzero(is_open & ~is_for_all & ~events.is_known & (stream != NONE) & (event == NONE))
    last = queues.by_launch.last(queues.lane_of(process[own], stream[own]), asked[own])
    named = stacked([for_all.to_waits, events.to_host_waits, links(last, own, Link.AWAITED)])
    # A device sync is for one of its process's GPUs, and the trace does not say which.
    named = named.take(end[named.source] <= waits.end[named.target] + MOST_SKEW_NS)
    is_unseen = waits.kind == Wait.UNSEEN
    known = stacked(
        [
            named,
            *(
                links(waits.awaited[own], rows[own], kind)
                for own, kind in ((~is_unseen, Link.AWAITED), (is_unseen, Link.INFERRED))
            ),
        ]
    )

    # What the trace does not name, or names without accounting for the wait, is the work that ended last.
    done = max_by(known.target, end[known.source], len(waits))
    is_named = is_for_all | events.is_known | ((stream != NONE) & (event == NONE))
    is_unaccounted = waits.end - np.maximum(done, waits.start) > LONGEST_LATENCY_NS
    own = np.flatnonzero(is_open & (~is_named | is_unaccounted))
    last = _ended_last(queues, waits.take(own)) if own.size else own
    earliest = np.where(is_named[own], np.maximum(done[own], waits.start[own]), done[own])
    last[(queues.end[last] <= earliest) | (queues.launched[last] >= waits.end[own])] = NONE
    return for_all._replace(to_waits=stacked([known, links(last, own, Link.INFERRED), _room_makers(queues, waits)]))


def _ended_last(queues: Queues, waits: Waits) -> Column:
    """In a stream of the thread's own, if that accounts for the wait. Another thread's may have ended by chance."""
    until = waits.end + EARLY_RETURN_NS
    last = queues.by_end_in_process.last(queues.ledger.process_of(waits.thread), until)
    rows = np.flatnonzero((last != NONE) & ~queues.is_used_by(waits.thread, queues.lane[last]))
    if rows.size:
        launched = Lookup(queues.launcher + 1, queues.end).last(waits.thread[rows] + 1, until[rows])
        own = queues.by_end.last(queues.lane[launched], until[rows])
        left = waits.end[rows] - np.maximum(queues.end[own], waits.start[rows])
        last[rows] = np.where((launched != NONE) & (left <= LONGEST_LATENCY_NS), own, last[rows])
    return last


def _room_makers(queues: Queues, waits: Waits) -> Links:
    """A full queue waits for the next operation to end: in its own stream if one did, else in any."""
    rows = np.flatnonzero(waits.kind == Wait.FULL_QUEUE)
    if not rows.size:
        return Links.from_rows()
    full = waits.take(rows)
    own = queues.by_end.last(np.append(queues.lane, NONE)[queues.last_of_call[full.call]], full.end)
    any_stream = queues.by_end_in_process.last(queues.ledger.process_of(full.thread), full.end)
    return links(
        np.where((own != NONE) & (queues.end[own] >= full.start - LONGEST_LATENCY_NS), own, any_stream),
        rows,
        Link.FULL_QUEUE,
    )


def _device_syncs(queues: Queues, syncs: Column, process: Column, asked: Column) -> Awaited:
    """`syncs` are rows of the waits, for each of which there is a `process` and the time at which it `asked`."""
    gpu, example = group_rows(queues.process, queues.device)
    is_alone = np.bincount(gpu)[gpu] == 1
    own = np.flatnonzero(~is_alone[queues.lane] & bool(syncs.size))
    following = Lookup(process[syncs], asked[syncs]).first(queues.process[queues.lane[own]], queues.launched[own] + 1)
    lasts = run_ends(queues.lane[own], following)
    lasts = lasts[following[lasts] != NONE]
    work, when = own[lasts], asked[syncs[following[lasts]]]
    joint, first = group_rows(gpu[queues.lane[work]], when)
    chain, when = gpu[queues.lane[work[first]]], when[first]
    offset = queues.ledger.axis.offset(chain)
    time = np.maximum.accumulate(max_by(joint, queues.end[work], len(first)) + offset) - offset

    to_waits, joints = [Links.from_rows()], Lookup(chain, when)
    for number, lane in enumerate(example.tolist() if syncs.size else ()):
        rows = syncs[process[syncs] == queues.process[lane]]
        if is_alone[lane]:
            source = queues.by_launch.last(np.full(len(rows), lane), asked[rows] - 1)
        else:
            source = joints.last(np.full(len(rows), number), asked[rows])
            source[source != NONE] += len(queues)
        to_waits.append(links(source, rows, Link.AWAITED))
    return Awaited(stacked(to_waits), links(work, len(queues) + joint, Link.AWAITED), chain, time)
