"""`show --scope`: a scope with its descendants, or the sum of several that a name fits."""

from typing import Any

import numpy as np

from gpuledger.analyses.naming import about_other_scopes, find_scopes
from gpuledger.common.formatting import counted, dotted
from gpuledger.explore.answers import Answer, from_tables, rows_of
from gpuledger.explore.calls import PlacedCalls, place_calls
from gpuledger.explore.records import (
    Record,
    add_calls,
    answer_about,
    call_rows,
    critical_time,
    finding_record,
    is_gpu_known,
    kernel_rows,
    longest,
    longest_calls,
    longest_first,
    require_calls,
    scope_figures,
    summed,
    transfer_rows,
    whereabouts,
)
from gpuledger.explore.result import Part, Result
from gpuledger.formats.analysis import Idle, Scope, figure
from gpuledger.names.recorded import name_family
from gpuledger.report.outline import Outline, longer_time

_GPU_FIGURES = ("kernel_count", "cumulative_kernel_ns", "transfer_count", "transfer_bytes", "cumulative_transfer_ns")
_HOST_COSTS = ("launch_count", "launch_ns", "sync_count", "sync_ns", "blocking_copy_ns")


def about_scope(result: Result, name: str) -> Answer:
    scopes, outline = result.analysis["scopes"], Outline(result.analysis)

    def weight(index: int) -> float:
        return longer_time(scopes[index])

    def described(index: int, key: str, text: str) -> Record:
        return {"scope_index": index, **scope_figures(result, scopes[index]), key: text}

    paths = [scope["path"] for scope in scopes]
    chosen = sorted(find_scopes(paths, name, weight), key=weight, reverse=True)
    members, inside = [scopes[index] for index in chosen], _with_descendants(scopes, chosen)
    answer = answer_about(result, "scope") | {"scope": dotted(members[0]["path"]) if len(members) == 1 else name}
    if len(members) == 1:
        below = sorted((index for index in inside if outline.parent[index] == chosen[0]), key=weight, reverse=True)
        answer |= {"scope_index": chosen[0], "notes": about_other_scopes(paths, name, chosen)}
        answer["children"] = rows_of(below, lambda index: described(index, "name", scopes[index]["path"][-1]))
    else:
        answer["notes"] = [f"The name fits {counted(len(members), 'scope')}. The figures are their sums."]
        answer["scopes"] = rows_of(chosen, lambda index: described(index, "scope", dotted(scopes[index]["path"])))
    idle = {cause: summed((scope["idle"] for scope in members), cause) for cause in Idle.__annotations__}
    answer |= {
        "figures": _figures(result, members),
        "idle": idle if result.analysis["window"] else None,
        "findings": rows_of(_findings_in(result, members), finding_record),
        "kernels": kernel_rows(result, (kernel for index in inside for kernel in scopes[index]["kernels"])),
        "transfers": transfer_rows(transfer for index in inside for transfer in scopes[index]["transfers"]),
    }
    if len(members) == 1 and "gpu_metrics" in members[0]:
        answer["gpu_metrics"] = dict(members[0]["gpu_metrics"])
    with from_tables(answer, "longest_instances", "calls", "longest_calls"):
        _add_from_tables(answer, result, chosen, inside)
    return answer


def _with_descendants(scopes: list[Scope], chosen: list[int]) -> list[int]:
    inside = list[int]()
    for first in chosen:
        stop = first + 1
        while stop < len(scopes) and len(scopes[stop]["path"]) > len(scopes[first]["path"]):
            stop += 1
        inside += range(first, stop)
    return inside


def _figures(result: Result, members: list[Any]) -> Record:
    figures: Record = {key: summed(members, key) for key in ("instances", "host_ns")}
    on_gpu: Record = {"projected_ns": sum(figure(scope["gpu_projection"], "projected_ns") for scope in members)}
    # A union of intervals, which cannot be added up.
    on_gpu["gpu_busy_ns"] = members[0]["total"]["gpu_busy_ns"] if len(members) == 1 else None
    on_gpu |= {key: summed((scope["total"] for scope in members), key) for key in _GPU_FIGURES}
    on_gpu |= {key: summed((scope["host"] for scope in members), key) for key in _HOST_COSTS}
    if in_nccl := [scope["communication"] for scope in members if "communication" in scope]:
        on_gpu |= {"in_nccl_ns": summed(in_nccl, "total_ns"), "wait_ns": summed(in_nccl, "wait_ns")}
    on_gpu["critical_ns"] = critical_time(result, [scope["path"] for scope in members])
    return figures | (on_gpu if is_gpu_known(result) else dict.fromkeys(on_gpu))


def _findings_in(result: Result, members: list[Scope]) -> list[Any]:
    def lies_in(path: list[str], outer: list[str]) -> bool:
        # A finding's path can have N where a scope's has a number.
        pairs = list(zip(path, outer, strict=False))
        return len(pairs) == len(outer) and all(own in (name, _with_n(own, name)) for own, name in pairs)

    return [one for one in result.analysis["findings"] if any(lies_in(one["path"], own["path"]) for own in members)]


def _with_n(own: str, name: str) -> str | None:
    return own if "N" in own and name_family(own.replace("N", "0")) == name_family(name.replace("N", "0")) else None


def _add_from_tables(answer: Answer, result: Result, chosen: list[int], inside: list[int]) -> None:
    instances, calls, by_name = list[Record](), list[Record](), dict[str, Record]()
    for part in result.parts():
        instances += _longest_instances(result, part, np.isin(part.scope_index, chosen))
        placed = place_calls(result, part)
        rows = np.flatnonzero(np.isin(part.scope_index, inside)[placed.scope])
        add_calls(by_name, part, rows)
        calls += longest_calls(result, part, rows, PlacedCalls(placed.scope[rows], placed.iteration[rows]))
    answer["longest_instances"] = longest_first(instances, answer["figures"]["instances"], "host_ns")
    require_calls(part)
    answer["calls"] = call_rows(by_name)
    answer["longest_calls"] = longest_first(calls, sum(own["count"] for own in by_name.values()), "host_ns")


def _longest_instances(result: Result, part: Part, is_chosen: Any) -> list[Record]:
    visits = part.ledger.visits.take(np.flatnonzero(is_chosen[part.ledger.visits.scope]))
    lengths, projected = visits.end - visits.start, visits.projected_ns()
    return [
        {"host_ns": int(lengths[at]), "projected_ns": int(projected[at]) if is_gpu_known(result) else None}
        | whereabouts(
            result, part, part.ledger.threads.process[visits.thread[at]], visits.iteration[at], visits.start[at]
        )
        for at in longest(lengths)
    ]
