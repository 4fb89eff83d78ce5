"""Each iteration's figures, their spread, and how many of the first ones are warm-up."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from gpuledger.analyses.figures import OperationSums, operation_counts
from gpuledger.analyses.records import records
from gpuledger.attribution.launches import lacks_launch
from gpuledger.attribution.ledger import Ledger
from gpuledger.columns.grouping import EARLIEST, max_by, min_by, run_starts, spread_by, sum_by
from gpuledger.columns.table import Column
from gpuledger.columns.trees import ROOT
from gpuledger.formats.analysis import Iteration, IterationKind, IterationSummary, Summary, figure
from gpuledger.trace.model import NONE

# A warm-up is proposed only up to this many iterations, or this share of them if that is more.
MOST_WARMUP, MOST_WARMUP_SHARE = 3, 0.1
HARDLY_LATER = 0.1  # of its own GPU time: how long after the previous one an iteration that ran beside it finishes


def describe_iterations(ledger: Ledger, sums: OperationSums) -> list[Iteration]:
    count, operations = len(ledger.iterations), ledger.operations
    if not count:
        return []
    group = operations.iteration + 1  # group 0 is outside every iteration
    figures = {name: values[1:] for name, values in sums.by(group, count + 1).items()}
    timed = operations.timed
    first = min_by(group[timed], operations.start[timed], count + 1)[1:]
    last = max_by(group[timed], operations.end[timed], count + 1)[1:]
    projections = records(
        {"projected_ns": np.where(last >= first, last - first, 0), "op_count": operation_counts(figures)}
    )

    start, end, thread = ledger.iterations.start, ledger.iterations.end, ledger.iterations.thread
    # An iteration follows the previous one of its own thread, and has finished when host and GPU both have.
    own_finish, previous = np.maximum(end, last), np.full(count, NONE)
    finish, latest_end = own_finish.copy(), end.copy()
    order = np.argsort(thread, kind="stable")
    for rows in np.split(order, run_starts(thread[order])[1:]):
        finish[rows], previous[rows[1:]] = np.maximum.accumulate(finish[rows]), rows[:-1]
        latest_end[rows] = np.maximum.accumulate(end[rows])
    # What happened between two reports of one capture is unknown.
    report = np.searchsorted(ledger.source.joins, start, "right")
    has_previous = (previous != NONE) & (report[previous] == report)
    is_concurrent = has_previous & (start < latest_end[previous])
    previous_finish, previous_end = np.where(has_previous, finish[previous], EARLIEST), latest_end[previous]
    previous_finish = np.maximum(previous_finish, _end_of_backlog(ledger, first, last))
    # When the host runs ahead of the GPU, the wait for the previous iteration's work is not counted twice.
    elapsed = np.where(is_concurrent, own_finish - start, finish - np.maximum(start, previous_finish))
    period = np.where(has_previous, finish - previous_finish, elapsed)
    ran_beside = has_previous & (elapsed < HARDLY_LATER * figures["gpu_busy_ns"])
    for times in (elapsed, period):
        times[order] = _shared_out(times[order], ran_beside[order])
    return records(
        {
            "index": ledger.iterations.index,
            "pid": ledger.processes.pid[ledger.iterations.process],
            "warmup": ledger.iterations.warmup,
            "start_ns": start,
            "host_ns": end - start,
            "elapsed_ns": elapsed,
            "between_ns": np.where(has_previous, np.maximum(start - previous_end, 0).astype(object), np.array(None)),
            "period_ns": np.where(has_previous, period.astype(object), np.array(None)),
            "gpu_projection": [projection if projection["op_count"] else None for projection in projections],
            "total": records(figures),
        }
    )


def _end_of_backlog(ledger: Ledger, first: Column, last: Column) -> Column:
    """For a process's first iteration, when the work ended that was queued before the capture began.

    `first` and `last` are the start and the end of each iteration's own work.
    """
    operations, iterations, ends = ledger.operations, ledger.iterations, np.full(len(first), EARLIEST)
    queued = operations.take(lacks_launch(ledger) & operations.timed)
    for row in np.flatnonzero((iterations.index == 0) & (last >= first)).tolist():
        is_ahead = (queued.process == iterations.process[row]) & (queued.start <= first[row])
        ends[row] = min(queued.end.max(where=is_ahead, initial=EARLIEST), first[row])
    return ends


def _shared_out(times: Column, ran_beside: Column) -> Column:
    """Iterations that ran side by side and finished together take equal parts of their time."""
    group = np.cumsum(~ran_beside) - 1
    shares: Column = (sum_by(group, times, group[-1] + 1) // np.bincount(group))[group]
    return shares


def by_process(ledger: Ledger, iterations: list[Iteration]) -> dict[int, list[Iteration]]:
    grouped: dict[int, list[Iteration]] = {}
    for process, iteration in zip(ledger.iterations.process.tolist(), iterations, strict=True):
        grouped.setdefault(process, []).append(iteration)
    return grouped


def summarize(values: Sequence[int | None]) -> Summary | None:
    known = np.array([value for value in values if value is not None], np.int64)
    if not known.size:
        return None
    spread = spread_by(np.zeros(len(known), np.intp), known)
    return Summary(
        min=int(spread.least[0]),
        median=int(spread.median[0]),
        mean=int(spread.total[0]) // len(known),
        p95=int(spread.p95[0]),
        max=int(spread.most[0]),
    )


def summarize_iterations(iterations: list[Iteration]) -> IterationSummary | None:
    if not iterations:
        return None
    measured = [iteration for iteration in iterations if not iteration["warmup"]]
    projections = [iteration["gpu_projection"] for iteration in measured]
    return IterationSummary(
        measured=len(measured),
        warmup=len(iterations) - len(measured),
        elapsed_ns=summarize([iteration["elapsed_ns"] for iteration in measured]),
        between_ns=summarize([iteration["between_ns"] for iteration in measured]),
        period_ns=summarize([iteration["period_ns"] for iteration in measured]),
        host_ns=summarize([iteration["host_ns"] for iteration in measured]),
        projected_ns=summarize([projection["projected_ns"] for projection in projections if projection]),
        op_count=summarize([figure(projection, "op_count") for projection in projections]),
        kernel_count=summarize([iteration["total"]["kernel_count"] for iteration in measured]),
        transfer_count=summarize([iteration["total"]["transfer_count"] for iteration in measured]),
    )


def by_kind(iterations: list[Iteration]) -> dict[str, list[Iteration]]:
    """The commonest first. Iterations that are all of one kind are under the empty name."""
    grouped: dict[str, list[Iteration]] = {}
    for iteration in iterations:
        grouped.setdefault(iteration.get("kind", ""), []).append(iteration)
    return dict(sorted(grouped.items(), key=lambda entry: -len(entry[1])))


def summarize_kinds(iterations: list[Iteration]) -> list[IterationKind]:
    summaries = ((name, summarize_iterations(own)) for name, own in by_kind(iterations).items() if name)
    return [IterationKind(name=name, summary=summary) for name, summary in summaries if summary]


class Warmup(NamedTuple):
    iterations: int
    usual_ns: int  # what that many iterations take later on


def find_warmup(iterations: list[Iteration], slow_ratio: float) -> Warmup:
    """Of one process's iterations: those set apart, and any after them that are slow before the first usual one."""
    given = sum(iteration["warmup"] for iteration in iterations)
    kinds = {name: summarize_iterations(own) for name, own in by_kind(iterations[given:]).items()}

    def usual(iteration: Iteration, name: str) -> int:
        summary: Any = kinds.get(iteration.get("kind", ""))
        return figure(summary and summary[name], "median")

    def is_slow(iteration: Iteration) -> bool:
        # The very first has no earlier work to overlap with. That alone lengthens neither its host nor its GPU time.
        parts = {"host_ns": iteration["host_ns"], "projected_ns": figure(iteration["gpu_projection"], "projected_ns")}
        has_slow_part = any(time > slow_ratio * usual(iteration, name) for name, time in parts.items())
        return has_slow_part and iteration["elapsed_ns"] > slow_ratio * usual(iteration, "elapsed_ns")

    count, left = given, len(iterations) - given
    while count < len(iterations) and is_slow(iterations[count]):
        count += 1
    # Many slow ones are a phase of the program, and times that shrink bit by bit are its nature.
    is_brief = count - given <= max(MOST_WARMUP, MOST_WARMUP_SHARE * left) and 2 * (count - given) < left
    times = [iteration["elapsed_ns"] for iteration in iterations[given : count + 1]]
    if times and not (is_brief and max(times) > slow_ratio * times[-1]):
        count = given
    turns = (usual(iteration, "period_ns") or usual(iteration, "elapsed_ns") for iteration in iterations[:count])
    return Warmup(count, sum(turns))


def iteration_scope(ledger: Ledger, process: int) -> int:
    """The innermost scope that holds all of a process's iterations."""
    if ledger.loop.is_inferred:
        return ROOT
    iteration, scope = ledger.visits.iteration, ledger.visits.scope
    rows = np.flatnonzero(iteration != NONE)
    scopes = scope[rows[ledger.iterations.process[iteration[rows]] == process]]
    found = int(scopes.min())
    while found + ledger.scopes.size[found] <= scopes.max():
        found = int(ledger.scopes.parent[found])
    return found
