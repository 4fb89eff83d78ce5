"""Each iteration's figures, their spread, and a guess at the iteration range when none was named."""

import re
from collections import Counter
from collections.abc import Sequence

import numpy as np
import pandas as pd

from gpuledger.ledger.attribute import NO_ITERATION, Ledger
from gpuledger.ledger.figures import Tally, operation_counts, records
from gpuledger.ledger.intervals import EARLIEST, max_by, min_by, spread_by
from gpuledger.model import Iteration, IterationSummary, Scope, Summary, figure, operation_count
from gpuledger.trace.model import ID_MASK, column

FEWEST_SUGGESTED_INSTANCES = 3


def describe_iterations(ledger: Ledger, tally: Tally) -> list[Iteration]:
    count, operations = len(ledger.iterations), ledger.operations
    if not count:
        return []
    group = column(operations, "iteration") + 1  # group 0 is outside every iteration
    figures = {name: values[1:] for name, values in tally.by(group, count + 1).items()}
    timed = column(operations, "timed")
    first = min_by(group[timed], column(operations, "start")[timed], count + 1)[1:]
    last = max_by(group[timed], column(operations, "end")[timed], count + 1)[1:]
    projections = records(
        {"projected_ns": np.where(last >= first, last - first, 0), "op_count": operation_counts(figures)}
    )

    start, end, thread = (column(ledger.iterations, name) for name in ("start", "end", "thread"))
    finish = pd.Series(np.maximum(end, last)).groupby(thread).cummax()
    has_previous = pd.Series(thread).duplicated().to_numpy()
    previous_finish = finish.groupby(thread).shift(fill_value=EARLIEST).to_numpy()
    previous_end = pd.Series(end).groupby(thread).shift(fill_value=0).to_numpy()
    return records(
        {
            "index": column(ledger.iterations, "index"),
            "pid": column(ledger.iterations, "process") & ID_MASK,
            "warmup": column(ledger.iterations, "warmup"),
            "start_ns": start,
            "host_ns": end - start,
            # When the host runs ahead of the GPU, the wait for the previous iteration's work is not counted twice.
            "elapsed_ns": finish.to_numpy() - np.maximum(start, previous_finish),
            "between_ns": np.where(has_previous, np.maximum(start - previous_end, 0).astype(object), np.array(None)),
            "period_ns": np.where(has_previous, (finish.to_numpy() - previous_finish).astype(object), np.array(None)),
            "gpu_projection": [projection if projection["op_count"] else None for projection in projections],
            "total": records(figures),
        }
    )


def by_process(ledger: Ledger, iterations: list[Iteration]) -> dict[int, list[Iteration]]:
    grouped: dict[int, list[Iteration]] = {}
    for process, iteration in zip(column(ledger.iterations, "process").tolist(), iterations, strict=True):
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
    iteration, scope = column(ledger.visits, "iteration"), column(ledger.visits, "scope")
    rows = np.flatnonzero(iteration != NO_ITERATION)
    scopes = scope[rows[column(ledger.iterations, "process")[iteration[rows]] == process]]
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
        family = re.sub(r"\d+", "0", name)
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
