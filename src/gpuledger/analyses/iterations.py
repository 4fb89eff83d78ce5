"""Each iteration's figures, their spread, and a guess at the iteration range when none was named."""

import re
from collections import Counter
from collections.abc import Sequence

import numpy as np

from gpuledger.analyses.figures import OperationSums, operation_counts
from gpuledger.analyses.records import records
from gpuledger.attribution.ledger import Ledger
from gpuledger.columns.grouping import EARLIEST, max_by, min_by, run_starts, spread_by
from gpuledger.formats.analysis import Iteration, IterationSummary, Scope, Summary, figure, operation_count
from gpuledger.trace.model import NONE
from gpuledger.trace.names import name_family

FEWEST_SUGGESTED_INSTANCES = 3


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
    return records(
        {
            "index": ledger.iterations.index,
            "pid": ledger.processes.pid[ledger.iterations.process],
            "warmup": ledger.iterations.warmup,
            "start_ns": start,
            "host_ns": end - start,
            # When the host runs ahead of the GPU, the wait for the previous iteration's work is not counted twice.
            "elapsed_ns": np.where(is_concurrent, own_finish - start, finish - np.maximum(start, previous_finish)),
            "between_ns": np.where(has_previous, np.maximum(start - previous_end, 0).astype(object), np.array(None)),
            "period_ns": np.where(has_previous, (finish - previous_finish).astype(object), np.array(None)),
            "gpu_projection": [projection if projection["op_count"] else None for projection in projections],
            "total": records(figures),
        }
    )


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


def iteration_scope(ledger: Ledger, process: int) -> int:
    """The innermost scope that holds all of a process's iterations."""
    iteration, scope = ledger.visits.iteration, ledger.visits.scope
    rows = np.flatnonzero(iteration != NONE)
    scopes = scope[rows[ledger.iterations.process[iteration[rows]] == process]]
    found = int(scopes.min())
    while found + ledger.scopes.size[found] <= scopes.max():
        found = int(ledger.scopes.parent[found])
    return found


def suggest_iteration(scopes: list[Scope]) -> str | None:
    """The outermost repeated range that holds at least half as much work as any repeated range does."""
    has_operations = any(scope["gpu_projection"] for scope in scopes)
    instances: Counter[str] = Counter()
    work: Counter[str] = Counter()
    depth: dict[str, int] = {}
    spelling: dict[str, str | None] = {}
    for scope in scopes:
        name = scope["path"][-1]
        family = name_family(name)
        instances[family] += scope["instances"]
        if scope["gpu_projection"] or not has_operations:
            work[family] += operation_count(scope["total"]) if has_operations else scope["host_ns"]
        depth[family] = min(depth.get(family, len(scope["path"])), len(scope["path"]))
        spelling[family] = name if spelling.get(family, name) == name else None
    repeated = [family for family in work if instances[family] >= FEWEST_SUGGESTED_INSTANCES and family.isprintable()]
    if not repeated:
        return None
    enough = max(work[family] for family in repeated) / 2
    best = min((f for f in repeated if work[f] >= enough), key=lambda f: (depth[f], -work[f], f))
    pattern = re.sub(r"[][\\.^$*+?{}|()]", r"\\\g<0>", spelling[best] or best)
    return pattern if spelling[best] else pattern.replace("0", r"\d+")
