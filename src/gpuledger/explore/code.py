"""`show --operator`, `--module` and `--source`: what they launched, and who called them."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from gpuledger.analyses.code.naming import find_modules, find_operators, find_sources
from gpuledger.attribution.ledger import Ledger
from gpuledger.columns.grouping import sum_by
from gpuledger.columns.table import Column
from gpuledger.common.formatting import dotted
from gpuledger.explore.answers import Answer, Rows, from_tables, rows_of
from gpuledger.explore.records import Record, answer_about, picked, summed
from gpuledger.explore.result import Result
from gpuledger.formats.code import inputs_in_words, source_name
from gpuledger.report.code import WHY_NO_SHARE, by_name, module_time
from gpuledger.trace.model import KERNEL

_TIMES = ("kernel_count", "cumulative_kernel_ns", "cumulative_transfer_ns", "host_ns")
BREAKDOWNS = ("kernels", "operators", "modules", "sources", "scopes")


def operator_record(row: Any) -> Record:
    figures = picked(row, "count", "cumulative_kernel_ns", "host_ns", "flops", "bytes", "share_of_peak", "bound")
    no_share = WHY_NO_SHARE.get(row["unknown_because"]) if row["shapes"] is not None else None
    return figures | {"no_share": no_share, "operator": row["name"], "inputs": inputs_in_words(row) or None}


def module_record(row: Any) -> Record:
    times = {
        "cumulative_kernel_ns": row["total"]["cumulative_kernel_ns"],
        "self_kernel_ns": row["self"]["cumulative_kernel_ns"],
    }
    return picked(row, "count") | times | picked(row, "backward_kernel_ns", "host_ns") | {"module": dotted(row["path"])}


def source_record(row: Any) -> Record:
    return picked(row, "kernel_count", "cumulative_kernel_ns", "host_ns") | {"source": source_name(row)}


def code_overview(result: Result) -> Answer:
    """Only the lists that this result has."""
    analysis = result.analysis
    lists = {
        "operators": rows_of(
            by_name(analysis.get("operators", [])),
            lambda own: (
                picked(own, "count", "cumulative_kernel_ns", "host_ns", "share_of_peak") | {"operator": own["name"]}
            ),
        ),
        "modules": _heaviest_modules(analysis.get("modules", []), by_own_time=True),
        "sources": rows_of(analysis.get("sources", []), source_record),
    }
    return {key: rows for key, rows in lists.items() if rows.total}


def _heaviest_modules(modules: Iterable[Any], by_own_time: bool = False) -> Rows:
    def own_time(row: Any) -> tuple[int, int]:
        return row["self"]["cumulative_kernel_ns"] or 0, row["self_host_ns"]

    return rows_of(sorted(modules, key=own_time if by_own_time else module_time, reverse=True), module_record)


def about_operators(result: Result, pattern: str) -> Answer:
    found = find_operators(result.analysis, pattern)
    names = {row["name"] for row in found}
    answer = _opening(
        result, "operator", pattern, {key: summed(found, key) for key in ("count", *_TIMES, "flops", "bytes")}
    )
    answer["operators"] = rows_of(found, operator_record)
    return with_breakdowns(answer, result, lambda ledger: ledger.launched_by(names))


def about_modules(result: Result, pattern: str) -> Answer:
    found = find_modules(result.analysis, pattern)
    paths, totals = {tuple(row["path"]) for row in found}, [{**row, **row["total"]} for row in found]
    answer = _opening(
        result, "module", pattern, {key: summed(totals, key) for key in ("count", *_TIMES, "backward_kernel_ns")}
    )
    answer["modules"] = _heaviest_modules(found)
    answer["children"] = _heaviest_modules(
        row for row in result.analysis["modules"] if tuple(row["path"][:-1]) in paths
    )
    return with_breakdowns(answer, result, lambda ledger: ledger.modules.under(paths)[ledger.operations.module])


def about_sources(result: Result, place: str) -> Answer:
    found = find_sources(result.analysis, place)
    names, answer = (
        set(map(source_name, found)),
        _opening(result, "source", place, {key: summed(found, key) for key in _TIMES}),
    )
    answer["sources"] = rows_of(found, source_record)

    def chosen(ledger: Ledger) -> Column:
        is_named: Column = np.array([name in names for name in ledger.sources.names])
        return is_named[ledger.operations.source]

    return with_breakdowns(answer, result, chosen)


def _opening(result: Result, subject: str, asked: str, figures: Record) -> Answer:
    whole = {"all_kernels_ns": result.analysis["totals"]["cumulative_kernel_ns"]}
    return answer_about(result, subject) | {subject: asked, "figures": figures | whole}


def with_breakdowns(answer: Answer, result: Result, chosen: Callable[[Ledger], Column]) -> Answer:
    """Splits the chosen kernels in each way that the answer does not list yet. A null name has those in none."""
    has_code: Any = result.analysis
    keys = [key for key in BREAKDOWNS if key not in answer and has_code.get(key)]
    sums: dict[str, dict[str | None, list[int]]] = {key: {} for key in keys}
    with from_tables(answer, *keys):
        for part in result.parts() if keys else ():
            own = part.ledger.operations.take(chosen(part.ledger) & (part.ledger.operations.kind == KERNEL))
            for key in keys:
                names, group = _groups(result, part.ledger, own, key)
                count, time = (sum_by(group, values, len(names)) for values in (1, own.duration))
                for row in np.flatnonzero(count).tolist():
                    total = sums[key].setdefault(names[row], [0, 0])
                    total[:] = total[0] + int(count[row]), total[1] + int(time[row])
        for key, totals in sums.items():
            rows = [{"count": count, "cumulative_ns": time, key[:-1]: name} for name, (count, time) in totals.items()]
            answer[key] = rows_of(sorted(rows, key=lambda row: -int(row["cumulative_ns"] or 0)))
    return answer


def _groups(result: Result, ledger: Ledger, operations: Any, key: str) -> tuple[Sequence[str | None], Column]:
    if key == "kernels":
        return [result.labels.get(name) for name in ledger.kernels.name], operations.kernel
    if key == "operators":
        return [None, *ledger.operators.name], ledger.operator_of(operations.operator_call) + 1
    if key == "sources":
        return [name or None for name in ledger.sources.names], operations.source
    tree, group = (ledger.modules, operations.module) if key == "modules" else (ledger.scopes, operations.scope)
    return [".".join(path) or None for path in tree.paths], group
