"""Iterations whose times vary, and what the slowest one did differently."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from gpuledger.analyses.findings.advice import RECOMPILING
from gpuledger.analyses.findings.evidence import CONCENTRATED, make_finding
from gpuledger.analyses.findings.examples import example_at, finish_times
from gpuledger.analyses.iterations import Warmup, iteration_scope, summarize
from gpuledger.attribution.ledger import Ledger
from gpuledger.columns.grouping import factorize, sum_by
from gpuledger.columns.intervals import Intervals, covered, disjoint
from gpuledger.columns.table import Column
from gpuledger.common.formatting import code, dotted, duration, scope_label
from gpuledger.config.analysis import Thresholds
from gpuledger.formats.analysis import Difference, Finding, Iteration
from gpuledger.trace.model import KERNEL
from gpuledger.trace.names import COMPILING_RANGE, FRAMEWORK_RANGE

MOST_COMPARED = 25
ALL_KERNELS = "all kernels"  # where their time grew, and no one kernel's by half of the excess
LEAST_SHARE = 0.25  # of the slowest iteration's excess, for a difference to be named
_NEXT_STEPS = {
    "kernel": "Find what gives the GPU more work in these iterations, such as a larger input, or slows it down.",
    "call": "Find why that call is slow, or is made, in just these iterations.",
    "scope": "Look at what the host does there in just these iterations, such as I/O, logging or garbage collection.",
    "": "No scope, call or kernel stands out. NVTX ranges inside the iteration would show where its time goes.",
}


def unstable_iterations(
    ledger: Ledger,
    iterations: list[Iteration],
    warmups: Mapping[int, Warmup],
    one_off_costs: Intervals,
    labels: Mapping[str, str],
    limits: Thresholds,
) -> Iterator[Finding]:
    groups: dict[tuple[int, str], list[int]] = {}
    for row, (process, iteration) in enumerate(zip(ledger.iterations.process.tolist(), iterations, strict=True)):
        # The very first has no earlier work to overlap with, so it is often slow even when all is well.
        if iteration["index"] >= max(warmups[process].iterations, 1):
            groups.setdefault((process, iteration.get("kind", "")), []).append(row)
    spans = Intervals(ledger.iterations.process, ledger.iterations.start, ledger.iterations.end)
    elapsed = np.array([iteration["elapsed_ns"] for iteration in iterations], np.int64)
    elapsed = np.maximum(elapsed - covered(spans, one_off_costs), 0)
    finish = finish_times(ledger)
    for (process, kind), members in groups.items():
        rows = np.array(members)
        spread = summarize(elapsed[rows].tolist())
        if spread is None or len(rows) < limits.min_iterations:
            continue
        median, p95 = spread["median"], spread["p95"]
        # Iterations that run side by side lose their time at once.
        lost = Intervals(spans.lane[rows], finish[rows] - np.maximum(elapsed[rows] - median, 0), finish[rows])
        gain = int(disjoint(lost).lengths().sum())
        if p95 < limits.unstable_ratio * median or gain < max(limits.min_gain_ns, 1):
            continue
        slowest = int(rows[elapsed[rows].argmax()])
        typical = rows[
            np.argsort(np.abs(elapsed[rows] - median), kind="stable")[: min(MOST_COMPARED, len(rows) // 2 + 1)]
        ]
        differences, words = _differences(ledger, labels, slowest, typical, spread["max"] - median)
        index, pid = iterations[slowest]["index"], iterations[slowest]["pid"]
        amounts = {"gain_ns": gain, "count": len(rows), "median_ns": median, "p95_ns": p95}
        message = (
            f"Without the first and any start-up, iterations{f' of the kind {code(kind)}' * bool(kind)} take "
            f"{duration(median)} at the median but {duration(p95)} at p95. "
            f"The slowest is number {index} of process {pid}, with {duration(spread['max'])}."
        )
        finding = make_finding(
            "unstable_iterations",
            ledger.scopes.paths[iteration_scope(ledger, process)],
            amounts | {"pid": pid, "slowest_index": index},
            message + (f" In it, {'; '.join(words)}." if words else ""),
            _next_step(differences),
            limits,
            ("unstable_ratio", "min_iterations"),
        )
        finding["differences"] = differences
        finding["example"] = example_at(ledger, process, spans.start[slowest], finish[slowest])
        finding["example"]["iteration"] = index
        if words:
            finding["cause"] = f"In the slowest, {words[0]}."
        yield finding


def _next_step(differences: list[Difference]) -> str:
    if any(one["kind"] == "scope" and COMPILING_RANGE.search(one["name"]) for one in differences):
        return RECOMPILING
    return _NEXT_STEPS[differences[0]["kind"] if differences else ""]


def _differences(
    ledger: Ledger, labels: Mapping[str, str], slowest: int, typical: Column, excess: int
) -> tuple[list[Difference], list[str]]:
    """The likeliest cause first, and the same in words."""
    compared = [slowest, *typical.tolist()]
    found: list[Any] = []
    for kind, (ids, times) in {
        "kernel": _kernel_times(ledger, compared),
        "call": _call_times(ledger, compared),
        "scope": _scope_times(ledger, compared),
    }.items():
        usual = np.median(times[1:], axis=0).astype(np.int64)
        grown = times[0] - usual
        if kind == "kernel" and 2 * grown.max(initial=0) < excess <= 2 * grown.sum():
            found.append((kind, ALL_KERNELS, ALL_KERNELS, int(times[0].sum()), int(usual.sum())))
            continue
        if grown.max(initial=0) < max(LEAST_SHARE * excess, 1):
            continue
        column = int(grown.argmax())
        if kind == "scope":
            column = int(np.where(grown >= CONCENTRATED * grown.max(), ledger.scopes.depth[ids], -1).argmax())
            path = ledger.scopes.paths[ids[column]]
            name, shown = dotted(path), scope_label(path, 90)
        else:
            name = shown = (
                labels[ledger.kernels.name[ids[column]]] if kind == "kernel" else ledger.call_names.name[ids[column]]
            )
        found.append((kind, name, shown, int(times[0, column]), int(usual[column])))
    # A slow kernel also lengthens the call that waits for it, and a slow call the scope around it.
    found.sort(key=lambda entry: 2 * (entry[3] - entry[4]) < excess)
    return (
        [Difference(kind=kind, name=name, slowest_ns=time, typical_ns=usual) for kind, name, _, time, usual in found],
        [
            f"{shown if shown == ALL_KERNELS else f'the {kind} {code(shown)}'} took {duration(time - usual)} more "
            f"({duration(time)} against {duration(usual)})"
            for kind, _, shown, time, usual in found
        ],
    )


def _table(parts: Sequence[tuple[Column, Column]]) -> tuple[Column, Column]:
    """From each iteration's ids and times: the distinct ids, and their times with a row for each iteration."""
    ids = factorize(np.concatenate([own for own, _ in parts])).values
    return ids, np.array([sum_by(np.searchsorted(ids, own), times, len(ids)) for own, times in parts])


def _kernel_times(ledger: Ledger, iterations: list[int]) -> tuple[Column, Column]:
    operations = ledger.operations
    own = operations.take(
        np.flatnonzero(_is_among(ledger, operations.iteration, iterations) & (operations.kind == KERNEL))
    )
    return _table([(own.kernel[own.iteration == row], own.duration[own.iteration == row]) for row in iterations])


def _call_times(ledger: Ledger, iterations: list[int]) -> tuple[Column, Column]:
    parts = []
    for row in iterations:
        first, stop = np.searchsorted(ledger.calls.start, [ledger.iterations.start[row], ledger.iterations.end[row]])
        calls = ledger.calls.take(slice(first, stop))
        calls = calls.take(ledger.process_of(calls.thread) == ledger.iterations.process[row])
        parts.append((calls.name, calls.end - calls.start))
    return _table(parts)


def _scope_times(ledger: Ledger, iterations: list[int]) -> tuple[Column, Column]:
    """Of the scopes inside an iteration, on the host or the GPU, but not of PyTorch's own."""
    tree = ledger.scopes
    own = ledger.visits.take(np.flatnonzero(_is_among(ledger, ledger.visits.iteration, iterations)))
    scopes = np.unique(own.scope)
    is_inside = np.isin(tree.parent[scopes], scopes) | ledger.loop.is_inferred
    is_users = [not any(map(FRAMEWORK_RANGE.match, tree.paths[scope])) for scope in scopes]
    own = own.take(np.isin(own.scope, scopes[is_inside & np.array(is_users, bool)]))
    time = np.maximum(own.end - own.start, own.projected_ns())
    return _table([(own.scope[own.iteration == row], time[own.iteration == row]) for row in iterations])


def _is_among(ledger: Ledger, iteration: Column, wanted: list[int]) -> Column:
    is_wanted = np.zeros(len(ledger.iterations) + 1, bool)  # the last entry is for NONE
    is_wanted[wanted] = True
    return is_wanted[iteration]
