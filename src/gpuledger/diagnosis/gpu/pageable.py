"""`pageable_transfers`: the driver stages each copy through a buffer of its own, and blocks the host meanwhile."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from gpuledger.columns.intervals import Intervals
from gpuledger.columns.table import Column
from gpuledger.common.formatting import bandwidth, counted, duration, size
from gpuledger.diagnosis.evidence import Evidence
from gpuledger.diagnosis.gpu.copies import is_copy, waits_in_launches
from gpuledger.diagnosis.proposals import Insight, Proposal
from gpuledger.replay.changes import Change, Where, thinning, without_waits
from gpuledger.replay.edges.full_queue import USUAL_LAUNCH_NS
from gpuledger.replay.edits import Amounts, Edit, together
from gpuledger.replay.recording import Recording
from gpuledger.trace.model import MEMORY_KINDS, NONE, PAGEABLE

# Bytes a nanosecond over the PCIe generation that came with a compute capability. An unknown GPU gets the middle one.
PINNED_RATES = {90: 55, 80: 25, 1: 12, 0: 25}
PINNED = MEMORY_KINDS.index("pinned")


def pageable_transfers(evidence: Evidence) -> Iterator[Proposal]:
    operations, limits = evidence.operations, evidence.limits
    rows = np.flatnonzero(_is_chosen(evidence.recording, limits.small_transfer_bytes) & evidence.steady.is_steady)
    if not rows.size:
        return
    (rate, is_measured), scope = _pinned_rate(evidence, rows), operations.scope[rows]
    speed = f"{'the measured' if is_measured else 'an assumed'} {bandwidth(rate * 1e9)}"
    time = evidence.by_scope(scope, operations.duration[rows])
    for place in evidence.places.holding(time, 1, evidence.of_operations(rows), bytes=limits.min_pageable_bytes):
        amounts = place.amounts
        amounts["pinned_bytes_per_second"] = round(rate * 1e9)
        yield evidence.propose(
            "pageable_transfers",
            place,
            evidence.while_running(rows[place.scopes[scope]]),
            insight=Insight.MECHANISM,
            observation=(
                f"{counted(amounts['count'], 'transfer')} moved {size(amounts['bytes'])} through pageable host memory "
                f"in {duration(amounts['cumulative_ns'])}, and blocked the host."
            ),
            subject=f"the pageable copies{place.words}",
            assumption=f"that memory were pinned, and the copies ran at {speed}",
            change=Change(partial(_pinned, place.where, limits.small_transfer_bytes, rate)),
            next_step="Pin the host memory (`cudaMallocHost`, `pin_memory=True`) and copy asynchronously.",
            thresholds=("min_transfer_share", "min_pageable_bytes"),
            least_gain_ns=evidence.transfer_floor,
        )


def _is_chosen(recording: Recording, small_bytes: int) -> Column:
    operations = recording.ledger.operations
    chosen: Column = is_copy(recording) & operations.is_pageable() & (operations.bytes > small_bytes)
    return chosen


def _pinned_rate(evidence: Evidence, rows: Column) -> tuple[float, bool]:
    """In bytes a nanosecond; and whether the trace's own pinned copies gave it."""
    operations = evidence.operations
    is_sample = is_copy(evidence.recording) & evidence.steady.is_steady & (operations.duration > 0)
    is_sample &= (operations.src_memory == PINNED) | (operations.dst_memory == PINNED)
    if (is_sample := is_sample & (operations.bytes >= evidence.limits.min_pageable_bytes)).any():
        return float(np.median(operations.bytes[is_sample] / operations.duration[is_sample])), True
    capability = evidence.ledger.devices.compute_capability[np.bincount(operations.device[rows]).argmax()]
    return next(rate for least, rate in PINNED_RATES.items() if capability >= least), False


def _pinned(where: Where, small_bytes: int, rate: float, recording: Recording) -> Edit:
    """Staging goes, wherever in the call it lay. An upload no longer blocks; the host still needs what it downloads."""
    graph, operations, calls = recording.graph, recording.ledger.operations, recording.ledger.calls
    rows = np.flatnonzero(_is_chosen(recording, small_bytes) & where.scopes(recording)[operations.scope])
    left = np.minimum(operations.bytes[rows] / rate / np.maximum(operations.duration[rows], 1), 1)
    launch = operations.launch[rows][operations.launch[rows] != NONE]
    in_calls = recording.spans(
        Intervals(calls.thread[launch], calls.start[launch] + USUAL_LAUNCH_NS, calls.end[launch])
    )
    copy, returning = graph.node_of[rows], graph.wait_node[waits_in_launches(recording, rows)]
    staging = (
        Amounts(
            copy,
            np.maximum(graph.nodes.lead[copy] - USUAL_LAUNCH_NS, 0)
            + (graph.nodes.length[copy] * (1 - left)).astype(np.int64),
        ),
        Amounts(returning, np.maximum(graph.nodes.length[returning] - USUAL_LAUNCH_NS, 0)),
    )
    return together(
        [
            Edit(cut=staging),
            thinning(recording, [(in_calls.shared_with(recording.steady), 0)]),
            without_waits(recording, waits_in_launches(recording, rows[operations.src_memory[rows] == PAGEABLE])),
        ]
    )
