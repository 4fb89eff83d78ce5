"""The rows that several answers share."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from gpuledger.columns.grouping import max_by, sum_by
from gpuledger.columns.table import Column
from gpuledger.common.formatting import dotted
from gpuledger.explore.answers import Answer, Rows, new_answer, rows_of
from gpuledger.explore.calls import PlacedCalls
from gpuledger.explore.result import NoTablesError, Part, Result
from gpuledger.formats.analysis import Finding, Scope, figure, title
from gpuledger.formats.code import source_name
from gpuledger.formats.critical_path import CriticalPath
from gpuledger.trace.model import NONE

Record = dict[str, Any]
MOST_KEPT = 1_000  # of each report's longest calls or launches


def answer_about(result: Result, subject: str) -> Answer:
    analysis = result.analysis
    answer = new_answer(subject, title(analysis), analysis["provenance"]["synthetic"], analysis["warnings"])
    return answer | {"status": analysis["status"]}


def picked(record: Mapping[str, Any], *keys: str) -> Record:
    return {key: record.get(key) for key in keys}


def summed(records: Iterable[Mapping[str, Any]], key: str) -> int | None:
    values = [record[key] for record in records]
    return None if None in values else sum(values)


def scope_figures(result: Result, scope: Scope) -> Record:
    """What is unknown of the GPU is null."""
    has_times = result.analysis["window"] is not None
    return {
        "instances": scope["instances"],
        "host_ns": scope["host_ns"],
        "gpu_busy_ns": scope["total"]["gpu_busy_ns"] if is_gpu_known(result) else None,
        "idle_ns": sum(figure(scope["idle"], cause) for cause in scope["idle"]) if has_times else None,
        "kernel_count": scope["total"]["kernel_count"] if is_gpu_known(result) else None,
    }


def is_gpu_known(result: Result) -> bool:
    """For a scope or an iteration. An input of summaries has totals, but books nothing."""
    analysis = result.analysis
    return analysis["status"] == "cpu_only" or (analysis["status"] == "gpu" and bool(analysis["devices"]))


def finding_record(finding: Finding) -> Record:
    where = {"scope": ".".join(finding["path"]) or None}
    return (
        picked(finding, "gain_ns", "code")
        | where
        | picked(finding, "message", "next_step", "change")
        | ({"source": source_name(finding["source"])} if "source" in finding else {})
    )


def path_record(path: CriticalPath) -> Record:
    """A kernel goes by its label alone, since a full name can fill an answer."""
    kernels = rows_of(path["kernels"], lambda own: picked(own, "label", "time_ns"))
    return picked(path, "total_ns", "kinds", "inferred_links", "notes") | {
        "scopes": rows_of(path["scopes"]),
        "kernels": kernels,
    }


def critical_time(result: Result, paths: Iterable[list[str]]) -> int | None:
    """On the critical path, of these scopes with their descendants."""
    if not (critical := result.analysis.get("critical_path")):
        return None
    wanted = set(map(tuple, paths))
    inside = (
        own for own in critical["scopes"] if any(tuple(own["path"][: n + 1]) in wanted for n in range(len(own["path"])))
    )
    return sum(own["time_ns"] for own in inside)


def kernel_rows(result: Result, kernels: Iterable[Mapping[str, Any]]) -> Rows:
    """Adds up the rows of one kernel, the most time first."""
    joined: dict[str, Record] = {}
    for kernel in kernels:
        name = kernel["name"]
        blank = {"count": 0, "cumulative_ns": 0, "category": result.categories[name], "kernel": result.labels[name]}
        own = joined.setdefault(name, blank)
        own["count"], own["cumulative_ns"] = (
            own["count"] + kernel["count"],
            own["cumulative_ns"] + kernel["cumulative_ns"],
        )
    return rows_of(sorted(joined.values(), key=lambda row: -row["cumulative_ns"]))


def transfer_rows(transfers: Iterable[Mapping[str, Any]]) -> Rows:
    routes: dict[str, list[Mapping[str, Any]]] = {}
    for transfer in transfers:
        routes.setdefault(route_name(transfer), []).append(transfer)
    rows = [
        {key: summed(own, key) for key in ("count", "bytes", "cumulative_ns")} | {"route": route}
        for route, own in routes.items()
    ]
    return rows_of(sorted(rows, key=lambda row: -figure(row, "cumulative_ns")))


def route_name(transfer: Mapping[str, Any]) -> str:
    return f"{transfer['direction']}, {transfer['src_memory']} to {transfer['dst_memory']}"


def require_calls(part: Part) -> None:
    if not part.ledger.source.capabilities.calls:
        raise NoTablesError("hold no CUDA calls, since the input had none. Analyse the report or its SQLite export.")


def add_calls(by_name: dict[str, Record], part: Part, rows: Column) -> None:
    calls, names = part.ledger.calls, part.ledger.call_names.name
    name, length = calls.name[rows], calls.end[rows] - calls.start[rows]
    count, time = np.bincount(name, minlength=len(names)), sum_by(name, length, len(names))
    most = max_by(name, length, len(names))
    for at in np.flatnonzero(count):
        own = by_name.setdefault(names[at], {"count": 0, "host_ns": 0, "max_ns": 0, "call": names[at]})
        own["count"], own["host_ns"] = own["count"] + int(count[at]), own["host_ns"] + int(time[at])
        own["max_ns"] = max(own["max_ns"], int(most[at]))


def call_rows(by_name: dict[str, Record]) -> Rows:
    return rows_of(sorted(by_name.values(), key=lambda row: -row["host_ns"]))


def longest(lengths: Column) -> Column:
    """The positions of the longest, in order."""
    kept = np.argpartition(-lengths, MOST_KEPT)[:MOST_KEPT] if len(lengths) > MOST_KEPT else np.arange(len(lengths))
    order: Column = kept[np.lexsort((kept, -lengths[kept]))]
    return order


def whereabouts(result: Result, part: Part, process: int, iteration: int, start: int) -> Record:
    """Of one event. Its process is given only where there are several."""
    ledger, record = part.ledger, dict[str, Any](start_ns=int(start) + part.offset_ns)
    if len(result.analysis["processes"]) > 1:
        rank = int(part.ranks[process])
        record |= {"pid": int(ledger.processes.pid[process]), "rank": None if rank == NONE else rank}
    if result.analysis["iterations"]:
        record["iteration"] = None if iteration == NONE else int(ledger.iterations.index[iteration])
    return record


def scope_name(part: Part, scope: int) -> str | None:
    return dotted(part.ledger.scopes.paths[scope]) if scope else None


def longest_calls(result: Result, part: Part, rows: Column, placed: PlacedCalls) -> list[Record]:
    """`placed` is of these rows."""
    calls = part.ledger.calls
    lengths, process = calls.end[rows] - calls.start[rows], part.ledger.threads.process
    return [
        {"host_ns": int(lengths[at])}
        | whereabouts(result, part, process[calls.thread[rows[at]]], placed.iteration[at], calls.start[rows[at]])
        | {"call": part.ledger.call_names.name[calls.name[rows[at]]], "scope": scope_name(part, placed.scope[at])}
        for at in longest(lengths)
    ]


def longest_first(records: Sequence[Record], total: int, key: str) -> Rows:
    ordered = sorted(records, key=lambda record: -record[key])
    return Rows(total, lambda count: ordered[: min(count, MOST_KEPT)])
