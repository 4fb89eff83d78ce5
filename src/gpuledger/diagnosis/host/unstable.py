"""`unstable_iterations`: their times vary. It says what the slowest one did differently."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from gpuledger.analyses.iterations.summaries import iteration_scope, summarize
from gpuledger.attribution.ledger import Ledger
from gpuledger.attribution.loops.patterns import period_of
from gpuledger.columns.grouping import factorize, rows_by_group, sum_by
from gpuledger.columns.intervals import Intervals, covered
from gpuledger.columns.table import Column
from gpuledger.common.formatting import code, dotted, duration, scope_label
from gpuledger.diagnosis import blame
from gpuledger.diagnosis.advice import signature
from gpuledger.diagnosis.evidence import Evidence
from gpuledger.diagnosis.examples import example_at, with_marks
from gpuledger.diagnosis.places import CONCENTRATED
from gpuledger.diagnosis.proposals import Insight, Proposal
from gpuledger.formats.analysis import Difference
from gpuledger.names.recorded import COMPILING_RANGE, FRAMEWORK_RANGE
from gpuledger.replay.changes import Change
from gpuledger.replay.edits import Amounts, Edit
from gpuledger.replay.recording import Recording
from gpuledger.trace.model import KERNEL, NONE

MOST_COMPARED = 25
ALL_KERNELS = "all kernels"  # where their time grew, and no one kernel's by half of the excess
LEAST_SHARE = 0.25  # of the slowest iteration's excess, for a difference to be named
_NEXT_STEPS = {
    "kernel": "Find what gives the GPU more work in these iterations, such as a larger input, or slows the GPU down.",
    "call": "Find why that call is slow, or is made at all, only in the slow iterations.",
    "scope": "Look at what the host does only in the slow iterations, such as I/O, logging or garbage collection.",
    "": "No scope, call or kernel stands out. Ranges inside the iteration would show where its time goes.",
}


def unstable_iterations(evidence: Evidence) -> Iterator[Proposal]:
    ledger, limits, iterations = evidence.ledger, evidence.limits, evidence.groundwork.iterations
    groups: dict[tuple[int, str], list[int]] = {}
    for row, (process, iteration) in enumerate(zip(ledger.iterations.process.tolist(), iterations, strict=True)):
        # The very first has no earlier work to overlap with, so it is often slow even when all is well.
        if iteration["index"] >= max(evidence.groundwork.warmups[process].iterations, 1):
            groups.setdefault((process, iteration.get("kind", "")), []).append(row)
    spans = Intervals(ledger.iterations.process, ledger.iterations.start, ledger.iterations.end)
    elapsed = np.array([iteration["elapsed_ns"] for iteration in iterations], np.int64)
    elapsed = np.maximum(elapsed - covered(spans, evidence.steady.later_costs), 0)
    for (process, kind), members in groups.items():
        rows = np.array(members)
        spread = summarize(elapsed[rows].tolist())
        if spread is None or len(rows) < limits.min_iterations:
            continue
        median, p95 = spread["median"], spread["p95"]
        if p95 < limits.unstable_ratio * median or not median:
            continue
        # What comes at a fixed beat is the program's pattern. Other findings say what it costs.
        if period_of((elapsed[rows] >= (median + p95) / 2).astype(float)):
            continue
        slowest = int(rows[elapsed[rows].argmax()])
        typical = rows[
            np.argsort(np.abs(elapsed[rows] - median), kind="stable")[: min(MOST_COMPARED, len(rows) // 2 + 1)]
        ]
        differences, words = _differences(ledger, evidence.groundwork.labels, slowest, typical, spread["max"] - median)
        index, pid = iterations[slowest]["index"], iterations[slowest]["pid"]
        observation = (
            f"Apart from the first and any start-up, iterations{f' of the kind {code(kind)}' * bool(kind)} take "
            f"{duration(median)} at the median but {duration(p95)} at p95. "
            f"The slowest is number {index} of process {pid}, with {duration(spread['max'])}."
        )
        slow = np.flatnonzero(elapsed[rows] >= limits.unstable_ratio * median)
        cause, next_step = f"In the slowest iteration, {words[0]}." if words else "", _next_step(differences)
        if 1 < len(slow) > slow[-1]:
            count = iterations[rows[slow[-1]]]["index"] + 1
            cause = f"Only the first {count:,} iterations are slow, which looks like a long warm-up."
            observation, next_step = f"{observation} {cause}", f"To judge the rest, set `warmup` to {count}."
        example = example_at(ledger, process, spans.start[slowest], evidence.finish_times[slowest])
        example["iteration"] = index
        yield Proposal(
            code="unstable_iterations",
            path=ledger.scopes.paths[iteration_scope(ledger, process)],
            variant=kind,
            insight=Insight.SYMPTOM,
            observation=observation + (f" In that iteration, {'; '.join(words)}." if words else ""),
            subject="the slow iterations",
            assumption="no iteration had more host or GPU work than the median",
            change=Change(partial(_evened_out, ledger.iterations.index[rows])),
            next_step=next_step,
            seen_ns=int(np.maximum(elapsed[rows] - median, 0).sum()),
            evidence={"count": len(rows), "median_ns": median, "p95_ns": p95, "pid": pid, "slowest_index": index},
            thresholds=("unstable_ratio", "min_iterations"),
            cause=cause,
            differences=differences,
            blame=_blame(evidence, differences, slowest, int(typical[0])),
            example=with_marks(example, spans.start[[slowest]], evidence.finish_times[[slowest]], "host"),
        )


def _blame(evidence: Evidence, differences: list[Difference], slowest: int, typical: int) -> blame.Blame:
    """The source whose time grew most, on the GPU if the kernels' did."""
    ledger, operations, own = evidence.ledger, evidence.operations, evidence.ledger.iterations
    if differences and differences[0]["kind"] == "kernel":
        size, verb = len(ledger.sources) or 1, "is launched from"
        slow, usual = (
            sum_by(operations.source, operations.duration * (operations.iteration == row), size)
            for row in (slowest, typical)
        )
    else:
        spans, verb = Intervals(own.thread, own.start, own.end), "passes in"
        slow, usual = (evidence.time_by_source(spans.take(np.array([row]))) for row in (slowest, typical))
    return blame.heaviest_source(ledger, verb, np.maximum(slow - usual, 0))


def _evened_out(indexes: Column, recording: Recording) -> Edit:
    """In every process, the iterations with these indexes."""
    ledger, graph, iterations = recording.ledger, recording.graph, recording.ledger.iterations
    is_chosen = np.isin(iterations.index, indexes)
    operations = np.flatnonzero((graph.node_of != NONE) & ~recording.is_collective)
    node, of_node = graph.node_of[operations], ledger.operations.iteration[operations]
    on_gpu = sum_by(of_node + 1, graph.nodes.length[node], len(iterations) + 1)[1:]
    left = np.append(_share_at_the_median(on_gpu, iterations.process, is_chosen), 1)

    # The host's work is taken off each iteration's range, so that the time between iterations stays.
    (work, working), offset = recording.work, ledger.axis.offset(iterations.thread)
    rows, at, start, end = working.overlaps(iterations.start + offset, iterations.end + offset)
    time = recording.steady.within(start, end)
    excess = 1 - _share_at_the_median(sum_by(rows, time, len(iterations)), iterations.process, is_chosen)
    cut, is_slow = (time * excess[rows]).astype(np.int64), left[of_node] < 1
    return Edit(
        cut=(Amounts(work[at[cut > 0]], cut[cut > 0]),), scaled=(Amounts(node[is_slow], left[of_node[is_slow]]),)
    )


def _share_at_the_median(time: Column, process: Column, is_chosen: Column) -> Column:
    """For each iteration, what is left of its time if that is held to its process's median."""
    left = np.ones(len(time))
    for rows in rows_by_group(np.flatnonzero(is_chosen), process):
        left[rows] = np.minimum(np.median(time[rows]) / np.maximum(time[rows], 1), 1)
    return left


def _next_step(differences: list[Difference]) -> str:
    if any(one["kind"] == "scope" and COMPILING_RANGE.search(one["name"]) for one in differences):
        return signature("recompiling").next_step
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
