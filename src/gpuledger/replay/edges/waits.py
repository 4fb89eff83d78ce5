"""The stretches in which a thread waited for the GPU, or for its peers."""

from dataclasses import dataclass, replace
from enum import IntEnum

import numpy as np

from gpuledger.attribution.collectives import peer_calls
from gpuledger.attribution.launches import BLOCKING_COPY, EARLY_RETURN_NS, SYNC, is_call
from gpuledger.attribution.ledger import Ledger
from gpuledger.columns.grouping import group_rows, run_starts
from gpuledger.columns.table import Column, Int8, Int32, Int64, Table, stacked
from gpuledger.replay.edges.full_queue import QueueWaits
from gpuledger.replay.edges.queues import Queues
from gpuledger.replay.links import LONGEST_LATENCY_NS
from gpuledger.trace.model import DIRECTIONS, GRAPH, KERNEL, NONE, PAGEABLE, CallKind

# An asynchronous upload up to this size travels with the command, and never blocks.
INLINE_UPLOAD_BYTES = 65_536
BLOCKING_SHARE, FEWEST_BLOCKING = 0.9, 10  # of a process's kernels end inside their launch, if launches block
FEWEST_POLLS = 3
# How many launches a stream holds before the next one blocks. It is checked at every so many, which is near enough.
QUEUE_DEPTH, CHECKED_EVERY = 1024, 256
_ON_DEVICE = [DIRECTIONS.index(name) for name in ("DtoD", "PtoP", "AtoA", "AtoD", "DtoA")]


class Wait(IntEnum):
    SYNC = 0
    COPY = 1
    LAUNCH = 2
    POLL = 3
    FULL_QUEUE = 4
    QUEUE_LIMIT = 5  # took no time, but would if the host got further ahead
    FOR_HELPER = 6
    FOR_WORK = 7  # a helper, between its tasks
    UNSEEN = 8
    FOR_PEERS = 9  # in a call of MPI's


@dataclass(frozen=True, eq=False)
class Waits(Table):
    kind: Int8
    thread: Int32
    start: Int64
    end: Int64
    call: Int32  # of a polling loop, the query that succeeded; NONE in a hand-over
    awaited: Int32  # a position in the queues, where the kind alone tells it; else NONE

    @property
    def is_by_choice(self) -> Column:
        """Whether the program asked for it. Those are what `sync` means in a change."""
        chosen: Column = self.kind <= Wait.POLL
        return chosen


def find_waits(queues: Queues, blocked: QueueWaits) -> Waits:
    full = _whole_calls(queues, Wait.FULL_QUEUE, blocked.calls)
    return stacked(
        [
            _syncs(queues),
            _whole_calls(queues, Wait.COPY, _blocking_copies(queues)),
            _whole_calls(queues, Wait.LAUNCH, _blocking_launches(queues)),
            _polling_loops(queues),
            replace(full, start=full.end - np.maximum(blocked.length, 0)),
            _queue_limits(queues),
        ]
    )


def waits_for_peers(ledger: Ledger) -> Waits:
    calls = peer_calls(ledger)[0]
    nothing = np.full(len(calls), NONE)
    return Waits(np.full(len(calls), Wait.FOR_PEERS), calls.thread, calls.start, calls.end, nothing, nothing)


def _whole_calls(queues: Queues, kind: Wait, rows: Column) -> Waits:
    calls = queues.ledger.calls
    awaited = queues.last_of_call[rows] if kind in (Wait.COPY, Wait.LAUNCH) else np.full(len(rows), NONE)
    return Waits(np.full(len(rows), kind), calls.thread[rows], calls.start[rows], calls.end[rows], rows, awaited)


def _syncs(queues: Queues) -> Waits:
    """Rounded times can make one begin before the call ahead of it has ended. That call must still come first."""
    calls, order = queues.ledger.calls, queues.calls_by_thread
    syncs = _whole_calls(queues, Wait.SYNC, np.flatnonzero(calls.wait == SYNC))
    at = np.flatnonzero(calls.wait[order[1:]] == SYNC)
    before, own = order[at], order[at + 1]
    overlaps = (calls.thread[before] == calls.thread[own]) & (calls.end[before] > calls.start[own])
    overlaps &= calls.end[before] < calls.end[own]
    start = syncs.start.copy()
    start[np.searchsorted(syncs.call, own[overlaps])] = calls.end[before[overlaps]]
    return replace(syncs, start=start)


def _blocking_copies(queues: Queues) -> Column:
    """Of those that may block, the ones that had not returned when their copy began."""
    ledger = queues.ledger
    rows = np.flatnonzero((ledger.calls.wait == BLOCKING_COPY) & (queues.last_of_call != NONE))
    position = queues.last_of_call[rows]
    copies = ledger.operations.take(queues.operation[position])
    is_inline = (copies.src_memory == PAGEABLE) & (copies.bytes <= INLINE_UPLOAD_BYTES)
    is_inline &= is_call(ledger, CallKind.ASYNC)[rows]
    had_begun = queues.start[position] <= ledger.calls.end[rows] + EARLY_RETURN_NS
    blocking: Column = rows[had_begun & ~is_inline & ~np.isin(copies.direction, _ON_DEVICE)]
    return blocking


def _blocking_launches(queues: Queues) -> Column:
    """As under CUDA_LAUNCH_BLOCKING. A single launch that outlasts its kernel is merely slow."""
    ledger, rows = queues.ledger, queues.launches
    position = queues.last_of_call[rows]
    if np.count_nonzero(queues.end[position] <= ledger.calls.end[rows]) < FEWEST_BLOCKING:
        return rows[:0]
    is_kernel = np.isin(ledger.operations.kind[queues.operation[position]], (KERNEL, GRAPH))
    rows, position = rows[is_kernel], position[is_kernel]
    overrun, process = ledger.calls.end[rows] - queues.end[position], queues.process[queues.lane[position]]
    fits = (overrun >= 0) & (overrun <= LONGEST_LATENCY_NS)
    blocks = np.bincount(process, fits) >= np.maximum(BLOCKING_SHARE * np.bincount(process), FEWEST_BLOCKING)
    blocking: Column = rows[blocks[process] & (overrun >= -EARLY_RETURN_NS)]
    return blocking


def _polling_loops(queues: Queues) -> Waits:
    """Queries that fail, at a steady beat and with no launch or wait between them, until one succeeds."""
    calls, is_query = queues.ledger.calls, is_call(queues.ledger, CallKind.QUERY)
    has_failed = is_query & (calls.result != 0)
    rows = np.flatnonzero((is_query | (queues.last_of_call != NONE) | (calls.wait > 0)) & has_failed.any())
    rows = rows[queues.outer_call[rows] == rows]
    rows = rows[np.argsort(calls.thread[rows], kind="stable")]
    # For each row, where the run of failures that leads up to it begins.
    follows_failure = np.append(False, has_failed[rows[:-1]] & (calls.thread[rows[1:]] == calls.thread[rows[:-1]]))[
        : len(rows)
    ]
    first = np.maximum.accumulate(np.where(follows_failure, 0, np.arange(len(rows))))
    at = np.flatnonzero(is_query[rows] & ~has_failed[rows])
    opening, last_failure, closing, failures = rows[first[at]], rows[at - 1], rows[at], at - first[at]
    beat = (calls.start[last_failure] - calls.start[opening]) // np.maximum(failures - 1, 1)
    is_in_time = calls.start[closing] - calls.end[last_failure] <= 4 * beat + LONGEST_LATENCY_NS
    # Where a thread polls with one call, the times that it succeeded at once are such loops too.
    habit, example = group_rows(calls.thread[closing], calls.name[closing])
    polls = np.bincount(habit[is_in_time & (failures >= FEWEST_POLLS)], minlength=len(example))[habit] > 0
    loops = _whole_calls(queues, Wait.POLL, closing[polls])
    return replace(loops, start=calls.start[np.where(is_in_time, opening, closing)[polls]])


def _queue_limits(queues: Queues) -> Waits:
    calls, entries = queues.ledger.calls, run_starts(queues.lane, queues.call)  # a graph's nodes are one entry
    earlier, later = entries[:-QUEUE_DEPTH:CHECKED_EVERY], entries[QUEUE_DEPTH::CHECKED_EVERY]
    is_pair = (queues.lane[earlier] == queues.lane[later]) & (queues.call[later] != NONE)
    earlier, call = earlier[is_pair], queues.call[later[is_pair]]
    # Where the trace shows more in the queue, this GPU's limit is another.
    held = queues.end[earlier] <= calls.start[call]
    earlier, call = earlier[held], call[held]
    time = calls.start[call]
    return Waits(np.full(len(call), Wait.QUEUE_LIMIT), calls.thread[call], time, time, call, earlier)
