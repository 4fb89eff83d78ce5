"""Splits the whole run's wall-clock time by scope, along one thread, so that a change in it can be accounted for."""

import numpy as np

from gpuledger.analyses.host.startup import main_thread
from gpuledger.analyses.iterations.pace import Contender, pacing
from gpuledger.analyses.iterations.summaries import by_process
from gpuledger.attribution.clock import HostClock
from gpuledger.attribution.collectives import in_collective
from gpuledger.attribution.ledger import Ledger
from gpuledger.columns.grouping import max_by, sum_by
from gpuledger.columns.table import Column
from gpuledger.columns.trees import ROOT
from gpuledger.formats.analysis import Elapsed, Iteration, Phase
from gpuledger.trace.model import NONE

SMALLEST_SHARE = 0.001  # of the run. A scope with less counts as part of the one around it


def describe_elapsed(
    ledger: Ledger, clock: HostClock, iterations: list[Iteration], span: tuple[int, int]
) -> list[Elapsed]:
    start, end = span
    phases: list[tuple[Phase, int, int]] = [("whole", start, end)]
    looping = by_process(ledger, iterations)
    process = _pacing_process(ledger, looping)
    thread = NONE if process == NONE else main_thread(ledger, process)
    if looping:
        loop = looping[process]
        first, last = loop[0]["start_ns"], max(one["start_ns"] + one["host_ns"] for one in loop)
        first, last = (min(max(time, start), end) for time in (first, last))
        phases = [("before_loop", start, first), ("loop", first, last), ("after_loop", last, end)]
    elif thread == NONE:
        thread = _longest_in_ranges(ledger)
    rows = []
    for phase, since, until in phases:
        time = np.zeros(len(ledger.scopes), np.int64)
        if thread != NONE and until > since:
            time = clock.time_by_scope(np.array([thread]), np.array([since]), np.array([until]))
        kept = _without_small_scopes(ledger, time, SMALLEST_SHARE * (end - start))
        in_small_scopes = kept[ROOT] - int(time[ROOT])
        kept[ROOT] += until - since - int(time.sum())
        by_scope = {at: Elapsed(phase=phase, path=ledger.scopes.paths[at], self_ns=own) for at, own in kept.items()}
        if in_small_scopes:
            by_scope[ROOT]["in_small_scopes_ns"] = in_small_scopes
        rows += [row for row in by_scope.values() if row["self_ns"]]
    return rows


def _pacing_process(ledger: Ledger, looping: dict[int, list[Iteration]]) -> int:
    """Among those with a loop, if any has one. NONE without a loop or GPU work."""
    if len(looping) == 1:  # the usual case needs no pass over the operations
        return next(iter(looping))
    operations, count = ledger.operations, len(ledger.processes)
    process = operations.process[operations.timed]
    together = sum_by(process, (operations.duration * in_collective(ledger))[operations.timed], count)
    ends = (max_by(process, operations.end[operations.timed], count) - together).tolist()
    if not looping:
        return (
            pacing({at: Contender(True, [], ends[at]) for at in np.unique(process).tolist()}) if len(process) else NONE
        )
    on_gpu = {at: any(one["gpu_projection"] for one in loop) for at, loop in looping.items()}
    return pacing({at: Contender(on_gpu[at], [loop], ends[at]) for at, loop in looping.items()})


def _longest_in_ranges(ledger: Ledger) -> int:
    """The thread that spends the most time inside ranges."""
    ranges = ledger.ranges
    outermost = ranges.outermost()
    lengths = ranges.end[outermost] - ranges.start[outermost]
    return int(sum_by(ranges.thread[outermost], lengths, len(ledger.threads)).argmax()) if outermost.size else NONE


def _without_small_scopes(ledger: Ledger, time: Column, least: float) -> dict[int, int]:
    totals = ledger.scopes.with_descendants(time)
    kept = {scope: int(totals[scope]) for scope in (ROOT, *np.flatnonzero(totals > least).tolist())}
    for scope in list(kept)[1:]:
        kept[int(ledger.scopes.parent[scope])] -= int(totals[scope])
    return kept
