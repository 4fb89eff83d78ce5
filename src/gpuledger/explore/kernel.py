"""`show --kernel`: who launched the kernels that a pattern fits, and what the GPU did before them."""

from collections import Counter
from typing import Any

import numpy as np

from gpuledger.analyses.gpu.idle import find_gaps, parts_by_cause
from gpuledger.analyses.naming import about_other_kernels, find_kernels
from gpuledger.columns.table import Column
from gpuledger.common.formatting import counted, dotted
from gpuledger.explore.answers import Answer, Rows, from_tables, rows_of
from gpuledger.explore.code import with_breakdowns
from gpuledger.explore.records import (
    Record,
    add_calls,
    answer_about,
    call_rows,
    longest,
    longest_first,
    picked,
    scope_name,
    summed,
    whereabouts,
)
from gpuledger.explore.result import NoTablesError, Part, Result
from gpuledger.trace.model import NONE

_SHAPE = ("count", "cumulative_ns", "grid", "block", "registers", "static_shared_bytes", "dynamic_shared_bytes")


def about_kernels(result: Result, pattern: str) -> Answer:
    kernels = find_kernels(result.analysis["kernels"], result.labels, pattern)
    answer: Answer = answer_about(result, "kernel") | {"pattern": pattern}
    answer["notes"] = about_other_kernels(result.analysis["kernels"], pattern, kernels)
    if len(kernels) > 1:
        answer["notes"] += [f"The pattern fits {counted(len(kernels), 'kernel')}. The figures are their sums."]
    figures = {key: summed(kernels, key) for key in ("count", "cumulative_ns")}
    answer |= {
        "figures": figures | {"all_kernels_ns": result.analysis["totals"]["cumulative_kernel_ns"]},
        "kernels": rows_of(kernels, lambda kernel: _described(result, kernel)),
        "scopes": _scopes(result, {kernel["name"] for kernel in kernels}, figures),
        "shapes": _each_ones(result, kernels, "shapes", lambda shape: picked(shape, *_SHAPE)),
        "stacks": _each_ones(result, kernels, "stacks", _stack),
    }
    with from_tables(answer, "idle", "longest_launches", "calls"):
        answer |= _from_tables(result, kernels)
    if "needs_tables" in answer:
        return answer
    names = {kernel["name"] for kernel in kernels}
    return with_breakdowns(answer, result, lambda ledger: ledger.is_named(names))


def _described(result: Result, kernel: Any) -> Record:
    figures = picked(kernel, "count", "cumulative_ns", "min_ns", "median_ns", "max_ns", "category")
    return figures | {"kernel": result.labels[kernel["name"]], "full_name": kernel["name"]}


def _stack(stack: Any) -> Record:
    return picked(stack, "count", "cumulative_ns") | {"frames": " ← ".join(stack["frames"])}


def _each_ones(result: Result, kernels: list[Any], key: str, describe: Any) -> Rows:
    pairs = [(own, kernel["name"]) for kernel in kernels for own in kernel.get(key, [])]
    pairs.sort(key=lambda pair: -pair[0]["cumulative_ns"])
    return rows_of(
        pairs, lambda pair: describe(pair[0]) | ({"kernel": result.labels[pair[1]]} if len(kernels) > 1 else {})
    )


def _scopes(result: Result, names: set[str], totals: Record) -> Rows:
    """A null scope has the launches that are in none."""
    rows: list[Record] = []
    for index, scope in enumerate(result.analysis["scopes"]):
        if own := [kernel for kernel in scope["kernels"] if kernel["name"] in names]:
            rows.append(
                {"scope_index": index, **{key: summed(own, key) for key in totals}, "scope": dotted(scope["path"])}
            )
    rest = {key: total - summed(rows, key) for key, total in totals.items()}
    rows += [{"scope_index": None, **rest, "scope": None}] * (rest["count"] > 0)
    return rows_of(sorted(rows, key=lambda row: -row["cumulative_ns"]))


def _from_tables(result: Result, kernels: list[Any]) -> Answer:
    names, idle = {kernel["name"] for kernel in kernels}, Counter[str]()
    launches, by_name = list[Record](), dict[str, Record]()
    for part in result.parts():
        if not part.ledger.source.capabilities.operations:
            raise NoTablesError("list no launches, since the input had only summaries. Analyse the report itself.")
        operations, is_chosen = part.ledger.operations, part.ledger.is_named(names)
        idle.update(_idle_before(part, is_chosen))
        add_calls(by_name, part, np.unique(operations.launch[is_chosen & (operations.launch != NONE)]))
        launches += _longest_launches(result, part, np.flatnonzero(is_chosen & operations.timed), len(kernels) > 1)
    total = sum(kernel["count"] for kernel in kernels)
    return {
        "idle": dict(idle),
        "longest_launches": longest_first(launches, total, "duration_ns"),
        "calls": call_rows(by_name) if part.ledger.source.capabilities.calls else None,
    }


def _idle_before(part: Part, is_chosen: Column) -> dict[str, int]:
    """In the gaps that these operations end."""
    gaps = find_gaps(part.ledger)
    own = parts_by_cause(gaps.known.take(np.flatnonzero(is_chosen[gaps.known.operation])))
    unknown = gaps.unknown.lengths()[is_chosen[gaps.unknown_ended_by]]
    return {cause: int((end - start).sum()) for cause, (start, end) in own.items()} | {"unknown_ns": int(unknown.sum())}


def _longest_launches(result: Result, part: Part, rows: Column, are_several: bool) -> list[Record]:
    own, names = (
        part.ledger.operations.take(rows[longest(part.ledger.operations.duration[rows])]),
        part.ledger.kernels.name,
    )
    return [
        {"duration_ns": int(own.duration[at])}
        | whereabouts(result, part, own.process[at], own.iteration[at], own.start[at])
        | ({"kernel": result.labels[names[own.kernel[at]]]} if are_several else {})
        | {"scope": scope_name(part, own.scope[at])}
        for at in range(len(own))
    ]
