"""`transfer_bound`: the run waits for copies more than for kernels."""

from collections.abc import Iterator

import numpy as np

from gpuledger.analyses.gpu.exposure import exposed_parts
from gpuledger.attribution.scopes import NEARLY_ALL
from gpuledger.columns.grouping import group_rows, max_by, sum_by
from gpuledger.columns.intervals import Intervals, disjoint
from gpuledger.columns.table import Column
from gpuledger.common.formatting import bandwidth, counted, duration, percent, size
from gpuledger.diagnosis.evidence import Evidence
from gpuledger.diagnosis.gpu.copies import is_copy, main_direction
from gpuledger.diagnosis.proposals import Insight, Proposal
from gpuledger.replay.changes import Term, change_of
from gpuledger.trace.model import DIRECTIONS

_DIRECTION_WORDS = {"HtoD": "host-to-device", "DtoH": "device-to-host", "DtoD": "on-device", "PtoP": "GPU-to-GPU"}


def transfer_bound(evidence: Evidence) -> Iterator[Proposal]:
    operations, recording, limits = evidence.operations, evidence.recording, evidence.limits
    rows = np.flatnonzero(
        is_copy(recording) & evidence.steady.is_steady & (operations.bytes > limits.small_transfer_bytes)
    )
    copying, computing = int(evidence.critical_ns[rows].sum()), int(evidence.critical_ns.sum(where=recording.computes))
    if copying <= computing or copying < limits.transfer_bound_share * evidence.window_ns:
        return
    busy = int(disjoint(Intervals(operations.device, operations.start, operations.end).take(rows)).lengths().sum())
    overlapped = busy - int(disjoint(exposed_parts(evidence.ledger, rows)[0]).lengths().sum())
    amounts = {"count": int(operations.count[rows].sum()), "bytes": int(operations.bytes[rows].sum())}
    time = evidence.by_scope(operations.scope[rows], evidence.critical_ns[rows])
    place = evidence.places.whole(time, **amounts, transfer_busy_ns=busy, overlapped_ns=overlapped)

    direction, cumulative = main_direction(recording, rows), int(operations.duration[rows].sum())
    # A rate over all directions would be that of none: copies on the device are many times quicker.
    main, words = (
        rows[operations.direction[rows] == DIRECTIONS.index(direction)],
        _DIRECTION_WORDS.get(direction, direction),
    )
    main_bytes, main_time = int(operations.bytes[main].sum()), int(operations.duration[main].sum())
    step = "Move fewer bytes: keep data on the GPU between uses, or send it in a smaller type."
    if direction == "DtoD":
        step = "Copy less: work in place, or swap pointers."
    elif 2 * operations.duration[rows].sum(where=operations.is_pageable()[rows]) > cumulative:
        step += " Most copies use pageable memory, so pin that too."
    if computing >= max(evidence.idle_floor, overlapped) and _share_a_stream(evidence, rows):
        step += " Kernels and copies take turns; on separate streams they could overlap."
    yield evidence.propose(
        "transfer_bound",
        place,
        evidence.while_running(rows),
        insight=Insight.RESOURCE,
        observation=(
            f"The run waits for {counted(amounts['count'], 'transfer')} for {evidence.share(copying)}, against "
            f"{duration(computing)} for kernels. {percent(overlapped, busy)} of their time overlapped kernels. "
            f"The {words} ones took {percent(main_time, cumulative)} of it, and moved {size(main_bytes)} "
            f"at {bandwidth(main_bytes / main_time * 1e9)}."
        ),
        subject="the copies",
        assumption="all copies took half the time, as with half the bytes",
        change=change_of(Term("transfer", 0.5)),
        next_step=step,
        thresholds=("transfer_bound_share",),
        least_gain_ns=evidence.transfer_floor,
        cause=f"Copies, mostly {words}, take {percent(copying, evidence.window_ns)} of the time.",
    )


def _share_a_stream(evidence: Evidence, copies: Column) -> bool:
    """Whether nearly all of these copies' time, and of the kernels', is in one stream of each process."""
    operations, rows = evidence.operations, np.append(copies, np.flatnonzero(evidence.is_kernel))
    lane, example = group_rows(operations.process[rows], operations.device[rows], operations.stream[rows])
    gpu = group_rows(operations.process[rows[example]], operations.device[rows[example]]).codes
    time = sum_by(lane, operations.duration[rows], len(example))
    return bool(max_by(gpu, time, gpu.max() + 1).sum() >= NEARLY_ALL * time.sum())
