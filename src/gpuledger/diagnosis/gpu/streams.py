"""`queue_stall`, where streams that could run side by side take turns: at the default stream, or at a copy engine."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from gpuledger.columns.table import Column
from gpuledger.common.formatting import counted, duration, size
from gpuledger.diagnosis.evidence import Evidence
from gpuledger.diagnosis.kernels.launches import blocks_of, label
from gpuledger.diagnosis.proposals import Insight, Proposal
from gpuledger.replay.changes import Change, Where
from gpuledger.replay.edits import Amounts, Edit
from gpuledger.replay.links import GONE, Link
from gpuledger.replay.recording import Recording
from gpuledger.trace.model import DEFAULT_STREAM, KERNEL, KINDS

# With more of the time, the default stream's work is a stage that the others likely need.
MOST_OF_A_BARRIER = 0.1
MUCH_SMALLER = 10


def default_stream(evidence: Evidence) -> Iterator[Proposal]:
    operations, ledger, steps = evidence.operations, evidence.ledger, evidence.operation_steps
    steps = steps[(evidence.path.via[steps] == Link.DEFAULT_STREAM) & (steps > 0)]
    held, holding = evidence.critical.row[steps], evidence.critical.row[steps - 1]
    if len(held) < evidence.limits.min_syncs:
        return
    is_default = np.isin(operations.stream, ledger.streams.stream[ledger.streams.kind == DEFAULT_STREAM])
    taking_turns = np.append(held, holding)
    barriers, streams = held[is_default[held]], np.unique(operations.stream[taking_turns[~is_default[taking_turns]]])
    waiting = np.flatnonzero(np.isin(operations.stream, streams) & (evidence.critical_ns > 0))
    time = evidence.critical_ns[waiting]
    if len(streams) < 2 or not barriers.size or evidence.critical_ns[is_default].sum() > MOST_OF_A_BARRIER * time.sum():
        return
    # Kernels that each fill the GPU would take turns anyway.
    is_kernel, sms = operations.kind[waiting] == KERNEL, ledger.devices.sm_count[operations.device[waiting]]
    fills = is_kernel.copy()
    fills[is_kernel] = (blocks_of(evidence.recording, waiting[is_kernel]) >= sms[is_kernel]) & (sms[is_kernel] > 0)
    if time[~fills].sum() < evidence.idle_floor:
        return
    kernel = int(np.bincount(operations.kernel[barriers] + 1).argmax()) - 1
    name = label(evidence, kernel) if kernel >= 0 else f"A {KINDS[operations.kind[barriers[0]]]}"
    cause = f"{name} on the legacy default stream makes {len(streams):,} streams take turns."
    place = evidence.places.whole(evidence.by_scope(operations.scope[waiting], time), count=len(barriers))
    yield evidence.propose(
        "queue_stall",
        place,
        evidence.while_running(waiting),
        insight=Insight.ARRANGEMENT,
        signature="default_stream",
        variant="default_stream",
        observation=f"{cause} One after another, their work takes {evidence.share(place.time_ns)}.",
        subject="the work on the default stream",
        assumption="the default stream and the others never waited for each other",
        change=Change(_without_the_barrier),
        thresholds=("min_share", "min_syncs"),
        least_gain_ns=evidence.idle_floor,
        cause=cause,
    )


def _without_the_barrier(recording: Recording) -> Edit:
    rows = np.flatnonzero(recording.graph.links.kind == Link.DEFAULT_STREAM)
    return Edit(loosened=(Amounts(rows, np.full(len(rows), GONE)),))


def copy_engine(evidence: Evidence) -> Iterator[Proposal]:
    operations, steps, row = evidence.operations, evidence.operation_steps, evidence.critical.row
    steps = steps[(evidence.path.via[steps] == Link.COPY_ENGINE) & (steps > 0)]
    small, large = row[steps], row[steps - 1]
    is_stuck = _is_stuck(evidence.recording, small, large)
    small, large = small[is_stuck], large[is_stuck]
    scope = operations.scope[small]
    time, own = evidence.by_scope(scope, evidence.critical_ns[large]), {"count": evidence.by_scope(scope, 1)}
    for place in evidence.places.holding(time, evidence.idle_floor, own, count=evidence.limits.min_syncs):
        inside = place.scopes[scope]
        waits, ahead = (size(float(np.median(operations.bytes[rows[inside]]))) for rows in (small, large))
        cause = f"A copy of {waits} queues behind another stream's copy of {ahead}, on the same copy engine."
        yield evidence.propose(
            "queue_stall",
            place,
            evidence.while_running(large[inside]),
            insight=Insight.ARRANGEMENT,
            signature="copy_engine",
            variant="copy_engine",
            observation=f"{cause} {counted(place.amounts['count'], 'such wait')} take {duration(place.time_ns)}.",
            subject=f"the queueing of the small copies{place.words}",
            assumption="the small copies did not wait for the large ones",
            change=Change(partial(_going_first, place.where)),
            thresholds=("min_share", "min_syncs"),
            least_gain_ns=evidence.idle_floor,
            cause=cause,
        )


def _is_stuck(recording: Recording, copy: Column, ahead: Column) -> Column:
    own = recording.ledger.operations
    stuck: Column = (MUCH_SMALLER * own.duration[copy] <= own.duration[ahead]) & (own.stream[copy] != own.stream[ahead])
    return stuck


def _going_first(where: Where, recording: Recording) -> Edit:
    """With the small copies that follow, or the next of them would take its place."""
    operations, copies = recording.ledger.operations, recording.graph.copies
    rows = recording.graph.nodes.row[copies.node]
    is_small = MUCH_SMALLER * operations.duration[rows] <= operations.duration[rows].max(initial=0)
    return Edit(unqueued=(np.flatnonzero(is_small & where.scopes(recording)[operations.scope[rows]]),))
