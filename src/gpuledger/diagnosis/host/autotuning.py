"""`host_bound`, by a library that times several kernels between events, time and again, before it runs the best.

record A record time   record B record time   record C record time   B
╰─────── trial ────╯                                                 ╰ the winner
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from gpuledger.attribution.launches import is_call, of_launch
from gpuledger.attribution.ledger import Ledger
from gpuledger.columns.grouping import group_rows, max_by, run_ends, run_starts
from gpuledger.columns.intervals import Intervals, joined
from gpuledger.columns.lookup import matching_rows
from gpuledger.columns.table import Column
from gpuledger.common.formatting import counted
from gpuledger.diagnosis.evidence import Evidence
from gpuledger.diagnosis.host.delays import FEWEST
from gpuledger.diagnosis.proposals import Insight, Proposal
from gpuledger.replay.changes import Change, removing, skipping
from gpuledger.replay.edits import Edit, together
from gpuledger.replay.recording import Recording
from gpuledger.trace.model import KERNEL, NONE, CallKind


class _Searches(NamedTuple):
    times: Intervals  # on their threads, up to the winner's launch
    trials: Column  # how many each has


def autotuning(evidence: Evidence) -> Iterator[Proposal]:
    if not is_call(evidence.ledger, CallKind.EVENT_TIME).any():
        return
    recording, (times, trials) = evidence.recording, _searches(evidence.ledger)
    is_steady = evidence.graph.periods.within(times.start, times.end) > 0
    if is_steady.sum() < FEWEST:
        return
    spans, rows = recording.spans(times).shared_with(recording.steady), _launched_in(recording, times)
    place = evidence.places.whole(recording.time_by_scope(spans), count=int(is_steady.sum()))
    cause = (
        f"A library searches for its fastest kernel {is_steady.sum():,} times: it times about "
        f"{counted(int(np.median(trials)), 'kernel')} between events, and discards their results."
    )
    yield evidence.propose(
        "host_bound",
        place,
        evidence.while_running(rows),
        insight=Insight.ARRANGEMENT,  # what is wrong with a discarded trial does not matter
        signature="autotuning",
        variant="autotuning",
        observation=f"{cause} The searches take {evidence.share(place.time_ns)}.",
        subject="the autotuning",
        assumption="only the winner of each search ran",
        change=Change(_without_searches),
        thresholds=("min_share",),
        least_gain_ns=evidence.idle_floor,
        cause=cause,
    )


def _searches(ledger: Ledger) -> _Searches:
    threads = np.unique(ledger.calls.thread[is_call(ledger, CallKind.EVENT_TIME)])
    found = [_searches_of(ledger, thread) for thread in threads.tolist()] or [_searches_of(ledger, NONE)]
    return _Searches(joined(*(own.times for own in found)), np.concatenate([own.trials for own in found]))


def _searches_of(ledger: Ledger, thread: int) -> _Searches:
    """Calls are known by their rows, which are in time order."""
    calls, operations, is_own = ledger.calls, ledger.operations, ledger.calls.thread == thread
    records, timings = (
        np.flatnonzero(is_own & is_call(ledger, kind)) for kind in (CallKind.EVENT_RECORD, CallKind.EVENT_TIME)
    )
    rows = np.flatnonzero((operations.kind == KERNEL) & of_launch(is_own, operations.launch, False))
    kernels = operations.take(rows[np.argsort(operations.launch[rows], kind="stable")])
    # A trial that is repeated reads all its times at the end. Each of those has two records.
    before = np.searchsorted(records, timings)
    firsts = run_starts(before)
    first_record, closes = before[firsts] - 2 * np.diff(firsts, append=len(timings)), timings[run_ends(before)]
    opens, closes = records[first_record[first_record >= 0]], closes[first_record >= 0]
    if len(opens) < FEWEST or not len(kernels):
        return _Searches(Intervals(opens[:0], opens[:0], opens[:0]), opens[:0])

    # A search ends where a kernel runs that is no warm-up for the next trial.
    trial = np.searchsorted(closes, kernels.launch)
    is_timed = kernels.launch > np.append(opens, len(calls))[trial]
    is_foreign = matching_rows((trial[is_timed], kernels.kernel[is_timed]), (trial, kernels.kernel)) == NONE
    begins = np.bincount(trial[is_foreign], minlength=len(opens) + 1)[:-1] > 0
    begins[0] = True
    search = np.cumsum(begins) - 1
    first, last, of_timed = run_starts(search), run_ends(search), search[trial[is_timed]]
    variant = group_rows(kernels.kernel, kernels.shape).codes
    signature = max_by(trial[is_timed], variant[is_timed] + 1, len(opens))
    candidates = np.bincount(search[group_rows(search, signature).example])
    winner = np.searchsorted(kernels.launch, closes[last])
    was_tried = (
        matching_rows((of_timed, variant[is_timed]), (np.arange(len(last)), np.append(variant, NONE)[winner])) != NONE
    )
    is_search = (candidates >= FEWEST) & was_tried
    first, winner = first[is_search], winner[is_search]

    # Its workspace is allocated between the last launch and the first trial.
    allocations = np.append(np.flatnonzero(is_own & is_call(ledger, CallKind.ALLOCATION)), len(calls))
    last_launch = np.append(kernels.launch, NONE)[np.searchsorted(kernels.launch, opens[first]) - 1]
    since = np.minimum(allocations[np.searchsorted(allocations, last_launch)], opens[first])
    times = Intervals(np.full(len(since), thread), calls.start[since], calls.start[kernels.launch[winner]])
    return _Searches(times, candidates[is_search])


def _launched_in(recording: Recording, times: Intervals) -> Column:
    ledger, calls = recording.ledger, recording.ledger.calls
    began = calls.start + ledger.axis.offset(calls.thread)
    is_inside = recording.spans(times).within(began, began + 1) > 0
    return np.flatnonzero(of_launch(is_inside, ledger.operations.launch, False) & (recording.graph.node_of != NONE))


def _without_searches(recording: Recording) -> Edit:
    times = _searches(recording.ledger).times
    trials = removing(recording, recording.graph.node_of[_launched_in(recording, times)])
    return together([trials, skipping(recording, recording.spans(times))])
