"""Leads from each wait for an event to the operations that the event stands for."""

from typing import NamedTuple

import numpy as np

from gpuledger.attribution.launches import is_call
from gpuledger.columns.grouping import group_rows
from gpuledger.columns.lookup import Lookup, matching_rows
from gpuledger.columns.table import Column, stacked
from gpuledger.replay.edges.queues import Queues
from gpuledger.replay.links import MOST_SKEW_NS, Link, Links, links
from gpuledger.trace.model import NONE, CallKind

MOST_LANES_TRIED = 32  # a process's busiest, where a wait's event has no record


class Events(NamedTuple):
    to_operations: Links  # between positions
    to_host_waits: Links  # from a position to a row of the calls that were asked about
    is_known: Column  # for each of those calls, whether its event's record was found


def follow_events(queues: Queues, host_waits: Column) -> Events:
    """`host_waits` are the calls in which the host waited, be it for an event or not."""
    ledger, calls = queues.ledger, queues.ledger.calls
    if not len(calls):
        return Events(Links.from_rows(), Links.from_rows(), np.zeros(len(host_waits), bool))
    stream_waits = np.unique(queues.outer_call[is_call(ledger, CallKind.STREAM_WAIT)])
    of_streams, of_host = np.split(_records_of(queues, np.append(stream_waits, host_waits)), [len(stream_waits)])
    of_host = np.where(_syncs_a_waiting_stream(queues, host_waits, stream_waits), host_waits, of_host)
    stands_for = _work_behind_records(queues, stream_waits, of_streams, of_host)

    def pairs(records: Column) -> tuple[Column, Column]:
        rows = np.flatnonzero(records != NONE)
        found = [(work, row) for row in rows.tolist() for work in stands_for.get(records[row], ())]
        work, row = np.array(found, np.int32).reshape(-1, 2).T
        return work, row

    held, (work, row) = _held_up(queues, stream_waits), pairs(of_streams)
    recorded = links(work, held[row], Link.EVENT)
    recorded = recorded.take(queues.end[recorded.source] <= queues.start[recorded.target] + MOST_SKEW_NS)
    is_open = (of_streams == NONE) & (held != NONE)
    guessed = _by_timing(queues, held[is_open], stream_waits[is_open])
    return Events(stacked([recorded, guessed]), links(*pairs(of_host), Link.AWAITED), of_host != NONE)


def _syncs_a_waiting_stream(queues: Queues, host_waits: Column, stream_waits: Column) -> Column:
    """Such a sync is its own record: it also stands for the events that its stream waits for."""
    thread, process_of = queues.ledger.calls.thread, queues.ledger.process_of
    stream, event, _ = queues.ordering_of(host_waits)
    waiting = process_of(thread[stream_waits]), queues.ordering_of(stream_waits)[0]
    found = matching_rows(waiting, (process_of(thread[host_waits]), stream))
    syncs: Column = (found != NONE) & (stream != NONE) & (event == NONE)
    return syncs


def _records_of(queues: Queues, waits: Column) -> Column:
    """For each of these calls, the call that recorded its event; or NONE."""
    ledger, calls = queues.ledger, queues.ledger.calls
    records = np.unique(queues.outer_call[is_call(ledger, CallKind.EVENT_RECORD)])
    records = records[queues.ordering_of(records)[0] != NONE]
    if not records.size:
        return np.full(len(waits), NONE)
    (_, recorded_event, recording), (_, event, awaited) = queues.ordering_of(records), queues.ordering_of(waits)
    recorder, waiter = ledger.process_of(calls.thread[records]), ledger.process_of(calls.thread[waits])
    exact = np.where(awaited > 0, matching_rows((recorder, recording), (waiter, awaited)), NONE)
    # Older traces do not number the recordings. An event then stands for its latest one.
    codes = group_rows(np.append(recorder, waiter), np.append(recorded_event, event)).codes
    latest = Lookup(codes[: len(records)], calls.start[records]).last(codes[len(records) :], calls.start[waits])
    found = np.append(records, NONE)[np.where(exact == NONE, latest, exact)]
    return np.where((event != NONE) & (found < waits), found, NONE)


def _work_behind_records(
    queues: Queues, stream_waits: Column, of_streams: Column, of_host: Column
) -> dict[int, list[int]]:
    """By record: the last operation on its stream, and whatever that stream was told to wait for since."""
    ledger, is_known = queues.ledger, of_streams != NONE
    record_of = dict(zip(stream_waits[is_known].tolist(), of_streams[is_known].tolist(), strict=True))
    steps = np.union1d(stream_waits[is_known], np.append(of_streams[is_known], of_host[of_host != NONE]))
    process, stream = ledger.process_of(ledger.calls.thread[steps]), queues.ordering_of(steps)[0]
    last = queues.by_launch.last(queues.lane_of(process, stream), ledger.calls.start[steps])
    stands_for: dict[int, list[int]] = {}
    pending: dict[tuple[int, ...], list[int]] = {}  # by process, stream and its last operation
    for call, *place in zip(steps.tolist(), process.tolist(), stream.tolist(), last.tolist(), strict=True):
        inherited = pending.get(tuple(place), [])
        if call in record_of:
            work = sorted([*inherited, *stands_for.get(record_of[call], ())])
            pending[tuple(place)] = list({queues.lane[position]: position for position in work}.values())
        else:
            stands_for[call] = inherited + [place[-1]] * (place[-1] != NONE)
    return stands_for


def _held_up(queues: Queues, stream_waits: Column) -> Column:
    """The next operation on each one's stream. With the stream unknown, the next one that its thread launched."""
    if not stream_waits.size:
        return stream_waits
    calls, stream = queues.ledger.calls, queues.ordering_of(stream_waits)[0]
    thread, time = calls.thread[stream_waits], calls.end[stream_waits]
    held = queues.by_launch.first(queues.lane_of(queues.ledger.process_of(thread), stream), time)
    if (is_unknown := stream == NONE).any():
        launches = Lookup(calls.thread[queues.launches], calls.start[queues.launches])
        next_launch = launches.first(thread[is_unknown], time[is_unknown])
        held[is_unknown] = np.append(queues.last_of_call[queues.launches], NONE)[next_launch]
    return held


def _by_timing(queues: Queues, held: Column, waits: Column) -> Links:
    """For each wait, the latest work of one other stream that was launched before it and had ended in time."""
    targets, first, count = np.unique(held[::-1], return_index=True, return_counts=True)
    waits, process, parts = waits[::-1][first], queues.process[queues.lane[targets]], [Links.from_rows()]
    thread, time = queues.ledger.calls.thread[waits], queues.ledger.calls.start[waits]
    for own in np.unique(process):
        lanes, rows = np.flatnonzero(queues.process == own), np.flatnonzero(process == own)
        lanes = lanes[np.argsort((queues.firsts - queues.lasts)[lanes], kind="stable")[:MOST_LANES_TRIED]]
        # A row for each held operation, and a column for each lane.
        lane, target, when = np.broadcast_arrays(lanes, targets[rows, None], time[rows, None])
        launched = queues.by_launch.last(lane.ravel(), when.ravel()).reshape(lane.shape)
        ended = queues.by_end.last(lane.ravel(), queues.start[target.ravel()]).reshape(lane.shape)
        source = np.where(lane == queues.lane[target], NONE, np.minimum(launched, ended))
        # One of the thread's own streams is the likelier, and one that had run dry more so than one still at work.
        is_own = queues.is_used_by(np.repeat(thread[rows], len(lanes)), lane.ravel()).reshape(lane.shape)
        order = np.lexsort((queues.end[source], source == launched, is_own, source != NONE))[:, ::-1]
        is_taken = np.arange(len(lanes)) < count[rows, None]
        parts.append(links(np.take_along_axis(source, order, 1)[is_taken], target[is_taken], Link.INFERRED))
    return stacked(parts)
