"""`drift`: the same kernels, in the same shapes, all get slower in the course of the run."""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from gpuledger.columns.grouping import group_rows, spread_by, sum_by
from gpuledger.columns.table import Column
from gpuledger.common.formatting import percent
from gpuledger.diagnosis.evidence import Evidence
from gpuledger.diagnosis.kernels.launches import same_work
from gpuledger.diagnosis.proposals import Insight, Proposal
from gpuledger.replay.changes import Change, scaling
from gpuledger.replay.edits import Edit
from gpuledger.replay.recording import Recording
from gpuledger.trace.model import NONE, TRANSFER

PARTS = 10  # of the steady state. A kernel counts if it runs in each
MOST_SAMPLES, FEWEST_LAUNCHES = 20_000, 20
NEARLY_ALL = 0.8
CLEARLY = 3  # times a launch's usual distance from its part's median


class _Trend(NamedTuple):
    times: Column  # the middle of each part, in steady time, and both ends
    slowness: Column  # at those times, against the start


def drift(evidence: Evidence) -> Iterator[Proposal]:
    limits, operations = evidence.limits, evidence.operations
    if not (trends := _trends(evidence.recording, limits.min_drift)):
        return
    rows = np.flatnonzero(evidence.is_kernel & np.isin(operations.device, list(trends)))
    slower = max(trend.slowness[-1] for trend in trends.values()) - 1
    cause = (
        f"The same kernels slow down by {percent(slower)} in the course of the run, probably as the GPU's clocks fall."
    )
    place = evidence.places.whole(evidence.by_scope(operations.scope[rows], operations.duration[rows]))
    yield evidence.propose(
        "drift",
        place,
        evidence.while_running(rows[len(rows) // 2 :]),
        insight=Insight.MECHANISM,
        signature="slowing_clocks",
        observation=cause,
        subject="the drift",
        assumption="the kernels kept the speed that they began with",
        change=Change(partial(_as_at_first, limits.min_drift)),
        thresholds=("min_drift",),
        least_gain_ns=evidence.floor(limits.min_drift / 4, evidence.window_ns),
        cause=cause,
    )


def _trends(recording: Recording, least: float) -> dict[int, _Trend]:
    """By device, for those that slow down."""
    operations, periods = recording.ledger.operations, recording.graph.periods
    rows = np.flatnonzero(recording.computes & (operations.duration > 0))
    if len(rows) > MOST_SAMPLES:
        rows = rows[np.random.default_rng(0).random(len(rows)) < MOST_SAMPLES / len(rows)]
    rows = rows[periods.within(operations.start[rows], operations.end[rows]) > 0]
    found = {
        device: _trend(recording, rows[operations.device[rows] == device], least)
        for device in np.unique(operations.device[rows]).tolist()
    }
    return {device: trend for device, trend in found.items() if trend}


def _trend(recording: Recording, rows: Column, least: float) -> _Trend | None:
    own, periods = recording.ledger.operations.take(rows), recording.graph.periods
    part = np.minimum(periods.before(own.start) * PARTS // periods.total(), PARTS - 1)
    kind = same_work(recording, rows)
    cell, example = group_rows(kind, part)
    median = np.zeros((kind.max() + 1, PARTS))
    median[kind[example], part[example]] = spread_by(cell, own.duration).median
    weight = sum_by(kind, own.duration, len(median))
    is_known = median.all(axis=1) & (np.bincount(kind) >= FEWEST_LAUNCHES)
    if 2 * weight[is_known].sum() < weight.sum():
        return None
    ratio, weight = median[is_known] / median[is_known, :1], weight[is_known]
    slowness, at_the_end = np.average(ratio, axis=0, weights=weight), ratio[:, -3:].mean(axis=1) - 1
    rise = slowness[-3:].mean() - 1
    # Where only some slow down, or by very different amounts, their work grows, as attention's does with its context.
    is_alike = (at_the_end >= rise / 2) & (at_the_end <= 2 * rise)
    is_lasting = (slowness >= np.maximum.accumulate(slowness) - rise / 3).all()
    if (
        slowness[-3:].min() - 1 < least
        or rise > 1
        or not is_lasting
        or weight[is_alike].sum() < NEARLY_ALL * weight.sum()
    ):
        return None
    # With inputs of random size, the parts differ by chance. And where the uploads grow, so does the work.
    scatter = np.median(np.abs(own.duration / np.maximum(median[kind, part], 1) - 1))
    if rise < CLEARLY * scatter or _growth_of_copies(recording) >= rise / 2:
        return None
    if len(weight) > 1 and is_alike.sum() < max(2, len(weight) / 2):
        return None
    # The first part has slowed a little already.
    steps = np.diff(slowness)
    first, last = (
        1 - np.clip(steps[0], 0, rise / PARTS * 2) / 2,
        slowness[-1] + np.clip(steps[-1], 0, rise / PARTS * 2) / 2,
    )
    times = np.concatenate([[0], np.arange(PARTS) + 0.5, [PARTS]]) * periods.total() / PARTS
    return _Trend(times, np.concatenate([[first], slowness, [last]]) / first)


def _growth_of_copies(recording: Recording) -> float:
    """Of their mean size, from the first third of the steady state to the last."""
    operations, periods = recording.ledger.operations, recording.graph.periods
    own = operations.take(np.flatnonzero(operations.kind == TRANSFER))
    own = own.take(periods.within(own.start, own.end) > 0)
    third = periods.before(own.start) * 3 // periods.total()
    early, late = own.bytes[third == 0], own.bytes[third == 2]
    return float(late.mean() / max(early.mean(), 1) - 1) if early.size and late.size else 0


def _as_at_first(least: float, recording: Recording) -> Edit:
    operations = recording.ledger.operations
    left, time = np.ones(len(operations)), recording.graph.periods.before(operations.start)
    for device, trend in _trends(recording, least).items():
        left[operations.device == device] = 1 / np.interp(time[operations.device == device], *trend)
    rows = np.flatnonzero(recording.computes & (left < 1) & (recording.graph.node_of != NONE))
    return scaling(recording, rows, left[rows])
