"""`host_bound`, by long pauses that fall wherever the thread happens to be. So they are no work of any one scope."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from gpuledger.analyses.numbered import scope_families
from gpuledger.attribution.launches import is_call
from gpuledger.columns.grouping import group_rows, sum_by
from gpuledger.columns.intervals import Intervals
from gpuledger.columns.spans import Spans
from gpuledger.columns.table import Column
from gpuledger.columns.trees import ROOT
from gpuledger.common.formatting import duration
from gpuledger.diagnosis.evidence import Evidence
from gpuledger.diagnosis.host.delays import FEWEST, delay, on_the_path
from gpuledger.diagnosis.places import CONCENTRATED
from gpuledger.diagnosis.proposals import Proposal
from gpuledger.names.recorded import COMPILING_RANGE, INPUT_RANGE
from gpuledger.replay.changes import skipping
from gpuledger.replay.edits import Edit
from gpuledger.replay.recording import Recording
from gpuledger.trace.model import NONE, CallKind

SHORTEST_NS, RARE = 10_000_000, 0.25  # of the times that its scope is entered
LONG = 5  # times what that scope usually takes
# Linux hands a container its quota of CPU time anew at this beat.
QUOTA_PERIOD_NS, ON_THE_BEAT_NS, FEWEST_BEATS, NEARLY_ALL = 100_000_000, 2_000_000, 5, 0.8


class _Pauses(NamedTuple):
    spans: Spans
    place: Column  # the same for those in one scope and before one kernel


def pauses(evidence: Evidence) -> Iterator[Proposal]:
    rare = _rare_pauses(evidence.recording)
    for signature, choose, name, detail in (
        ("cpu_quota", _throttled, "a container's CPU quota", "that end at a beat of 100 ms"),
        ("collector_pauses", _collecting, "garbage collection", "in different places, with no call to explain them"),
    ):
        if spans := on_the_path(evidence, choose(evidence.recording, rare)):
            each = duration(float(np.median(spans.end - spans.start)))
            cause = f"Probably {name}: {len(spans.start):,} pauses of {each}{evidence.in_steps(spans)}, {detail}."
            words = {"cause": cause, "subject": "the pauses", "assumption": "the host never paused"}
            yield delay(evidence, signature, spans, partial(_without, choose), **words)
            return


def _throttled(_: Recording, rare: _Pauses) -> Spans:
    spans = rare.spans.take(rare.spans.end - rare.spans.start < QUOTA_PERIOD_NS)
    off_beat = np.abs((np.diff(spans.end) + QUOTA_PERIOD_NS // 2) % QUOTA_PERIOD_NS - QUOTA_PERIOD_NS // 2)
    keeps_time = len(off_beat) >= FEWEST_BEATS and np.mean(off_beat <= ON_THE_BEAT_NS) >= NEARLY_ALL
    return spans.take(np.full(len(spans.start), keeps_time))


def _collecting(recording: Recording, rare: _Pauses) -> Spans:
    spans, place = rare
    length = spans.end - spans.start
    is_chosen = 2 * recording.in_calls.within(*spans) < length
    if is_chosen.sum() >= FEWEST:
        usual = np.median(length[is_chosen])
        is_chosen &= (3 * length >= usual) & (length <= 3 * usual)
    is_scattered = is_chosen.sum() >= FEWEST and np.bincount(place[is_chosen]).max() <= CONCENTRATED * is_chosen.sum()
    return spans.take(is_chosen & is_scattered)


def _without(choose: Callable[[Recording, _Pauses], Spans], recording: Recording) -> Edit:
    return skipping(recording, choose(recording, _rare_pauses(recording)))


def _rare_pauses(recording: Recording) -> _Pauses:
    """The long stretches between two launches or waits that are unusual for their scope, and that nothing explains."""
    ledger, (node, working) = recording.ledger, recording.work
    rows = np.flatnonzero(working.end - working.start >= SHORTEST_NS)
    rows = rows[recording.steady.within(working.start[rows], working.end[rows]) >= SHORTEST_NS]
    if len(rows) < FEWEST:
        return _Pauses(working.take(rows[:0]), rows[:0])
    spans, events, calls, tree = working.take(rows), ledger.host_events, ledger.calls, ledger.scopes
    (thread, start, _), length = recording.intervals(spans), spans.end - spans.start
    scope = recording.clock.at(thread, start + length // 2)
    loads = recording.of_calls(is_call(ledger, CallKind.MODULE_LOAD))
    is_named = tree.under_names(INPUT_RANGE, COMPILING_RANGE)[scope]
    in_events = recording.spans(Intervals(events.thread, events.start, events.end)).within(*spans)
    is_open = (2 * in_events < length) & (loads.within(*spans) == 0) & ~is_named
    if is_open.sum() < FEWEST:
        return _Pauses(working.take(rows[:0]), rows[:0])

    launched = np.full(len(calls) + 1, NONE)
    launched[ledger.operations.launch], launched[NONE] = ledger.operations.kernel, NONE
    kernel = launched[recording.graph.nodes.row[node[rows]]]
    stage_of = scope_families(ledger)  # `IO 10` and `IO 20` are one place
    stage = stage_of[scope]
    entered = sum_by(stage_of[ledger.visits.scope], 1, len(tree))[stage]
    # A range around the whole loop says as little as none.
    is_outside = (scope == ROOT) | (entered < FEWEST)
    entered[is_outside] = len(ledger.iterations) or np.bincount(launched + 1)[kernel[is_outside] + 1]
    place, paused = group_rows(stage, kernel).codes, sum_by(stage, length, len(tree))[stage]
    spent = sum_by(stage_of, recording.time_by_scope(recording.steady), len(tree))[stage]
    usual = (spent - paused) / np.maximum(entered, 1)
    is_open &= (np.bincount(stage)[stage] <= RARE * entered) & (is_outside | (length >= LONG * usual))
    return _Pauses(spans.take(is_open), place[is_open])
