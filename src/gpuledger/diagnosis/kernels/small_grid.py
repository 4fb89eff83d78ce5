"""`small_grid`: kernels with too few blocks to fill the GPU."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from gpuledger.columns.table import Column
from gpuledger.common.formatting import counted, duration
from gpuledger.diagnosis.evidence import Evidence
from gpuledger.diagnosis.kernels.launches import (
    advice_for,
    blocks_of,
    label,
    launches_of,
    notable_place,
    share_of_kernels,
    time_by_kernel,
)
from gpuledger.diagnosis.proposals import Insight, Proposal
from gpuledger.replay.changes import Change, scaling
from gpuledger.replay.edits import Edit
from gpuledger.replay.recording import Recording
from gpuledger.trace.model import KERNEL


def small_grid(evidence: Evidence) -> Iterator[Proposal]:
    ledger, operations, limits = evidence.ledger, evidence.operations, evidence.limits
    # A collective takes few SMs on purpose, and a short kernel's time is its launch.
    count = np.bincount(operations.kernel[evidence.is_kernel], minlength=len(ledger.kernels))
    is_chosen = time_by_kernel(evidence, evidence.is_kernel) > limits.short_kernel_ns * count
    is_chosen &= evidence.groundwork.categories.of_kernel != "communication"
    rows = _too_small(evidence.recording, launches_of(evidence, is_chosen), limits.small_grid_share)
    if not notable_place(evidence, rows):
        return
    rows = rows[_filled_share(evidence.recording, rows) <= limits.small_grid_share]
    if not (place := notable_place(evidence, rows)):
        return
    time = time_by_kernel(evidence, rows)
    first = int(time.argmax())
    longest = rows[(operations.duration[rows] * (operations.kernel[rows] == first)).argmax()]
    blocks, sms = int(blocks_of(evidence.recording, longest)), int(ledger.devices.sm_count[operations.device[longest]])
    place.amounts.update(blocks=blocks, sm_count=sms)
    cause = f"{label(evidence, first)} has {counted(blocks, 'block')}, on a GPU with {sms} SMs."
    has_one_stream = len(np.unique(operations.stream[rows])) <= len(np.unique(operations.process[rows]))
    yield evidence.propose(
        "small_grid",
        place,
        evidence.while_running(rows),
        insight=Insight.MECHANISM,
        observation=(
            f"{cause} {counted(len(rows), 'launch', 'launches')} with too few blocks ran for "
            f"{duration(place.time_ns)}, {share_of_kernels(place)}."
        ),
        subject="the small grids",
        assumption="those launches filled the GPU",
        change=Change(partial(_filling, frozenset(ledger.kernels.name[time > 0]), limits.small_grid_share)),
        next_step=advice_for(evidence, "small_grids", first)
        + " Or run such kernels side by side, on several streams." * has_one_stream,
        thresholds=("min_kernel_share", "small_grid_share", "short_kernel_ns"),
        cause=cause,
    )


def _too_small(recording: Recording, rows: Column, share: float) -> Column:
    blocks, ledger = blocks_of(recording, rows), recording.ledger
    small: Column = rows[(blocks > 0) & (blocks <= share * ledger.devices.sm_count[ledger.operations.device[rows]])]
    return small


def _filled_share(recording: Recording, rows: Column) -> Column:
    """For each of these kernels, the mean share of the SMs that had a block. Small kernels fill a GPU together."""
    operations, share = recording.ledger.operations, np.zeros(len(rows))
    for device in np.unique(operations.device[rows]):
        own = np.flatnonzero(
            recording.computes & (operations.kind == KERNEL) & operations.timed & (operations.device == device)
        )
        sms, is_here = recording.ledger.devices.sm_count[device], operations.device[rows] == device
        blocks, origin = np.minimum(blocks_of(recording, own), sms), operations.start[own].min()
        times = np.concatenate([operations.start[own], operations.end[own]]) - origin
        order = np.argsort(times, kind="stable")
        running = np.cumsum(np.concatenate([blocks, -blocks])[order])
        area = np.append(0, np.cumsum(running[:-1] * np.diff(times[order])))
        start, end = operations.start[rows[is_here]], operations.end[rows[is_here]]
        before, after = (np.interp(time - origin, times[order], area) for time in (start, end))
        share[is_here] = (
            np.maximum((after - before) / np.maximum(end - start, 1), blocks_of(recording, rows[is_here])) / sms
        )
    return share


def _filling(names: frozenset[str], share: float, recording: Recording) -> Edit:
    rows = _too_small(
        recording, np.flatnonzero(recording.ledger.is_named(names) & recording.ledger.operations.timed), share
    )
    filled = _filled_share(recording, rows)
    return scaling(recording, rows[filled <= share], filled[filled <= share])
