"""The tables that come from analysis.json, and so are there in a clone too."""

from collections.abc import Callable, Hashable, Iterable, Mapping
from typing import Any

import orjson
import pyarrow as pa

from gpuledger.explore.records import is_gpu_known
from gpuledger.explore.result import Result
from gpuledger.formats.analysis import FIGURES, Idle
from gpuledger.formats.code import Operator, Source
from gpuledger.report.outline import TOP, Outline

_TEXTS: tuple[str, ...] = ("scope", "name", "short_name", "label", "category", "kind", "code", "message", "next_step")
_TEXTS += ("subject", "assumption", "operator", "shapes", "dtypes", "precision", "bound", "unknown_because", "module")
_TEXTS += ("class", "file", "function")
_HOST_COSTS = ("launch_count", "launch_ns", "sync_count", "sync_ns", "blocking_copy_ns")


def _table(names: Iterable[str], rows: Iterable[Mapping[str, Any]]) -> pa.Table:
    """With types that do not depend on the rows, of which there may be none. A key that a row lacks is null."""
    given, kinds = (
        list(rows),
        {"path": pa.list_(pa.string()), "change": pa.list_(pa.string()), "warmup": pa.bool_()}
        | dict.fromkeys(("share_of_peak", "flops"), pa.float64())
        | dict.fromkeys(_TEXTS, pa.string()),
    )
    return pa.table({name: pa.array([row.get(name) for row in given], kinds.get(name, pa.int64())) for name in names})


def _in_nccl(record: Any) -> dict[str, int | None]:
    own = record.get("communication") or {}
    return {"in_nccl_ns": own.get("total_ns"), "wait_ns": own.get("wait_ns")}


def _critical_times(result: Result, key: str, name_of: Callable[[Any], Hashable]) -> Callable[[Hashable], int | None]:
    path: Any = result.analysis.get("critical_path")
    times = {name_of(own): own["time_ns"] for own in path[key]} if path else {}
    return lambda name: times.get(name, 0) if path else None


def scopes(result: Result) -> pa.Table:
    critical = _critical_times(result, "scopes", lambda own: tuple(own["path"]))
    analysis, parents = result.analysis, Outline(result.analysis).parent

    def row(index: int, scope: Any) -> dict[str, Any]:
        own: dict[str, Any] = {"scope_index": index, "parent_index": None if parents[index] == TOP else parents[index]}
        own |= {"scope": ".".join(scope["path"]), "name": scope["path"][-1], "depth": len(scope["path"])}
        own |= {key: scope[key] for key in ("path", "instances", "host_ns")}
        if is_gpu_known(result):
            own |= (scope["gpu_projection"] or {}) | scope["total"] | scope["host"] | _in_nccl(scope)
            own |= {f"self_{key}": value for key, value in scope["self"].items()}
        if analysis["window"]:
            own |= scope["idle"] | {"idle_ns": sum(scope["idle"].values()), "self_idle_ns": scope["self_idle_ns"]}
        return own | {"self_critical_ns": critical(tuple(scope["path"]))}

    names = ["scope_index", "parent_index", "scope", "name", "path", "depth", "instances", "host_ns", "projected_ns"]
    names += [*FIGURES, *(f"self_{name}" for name in FIGURES), *_HOST_COSTS, "idle_ns", "self_idle_ns"]
    names += [*Idle.__annotations__, "in_nccl_ns", "wait_ns", "self_critical_ns"]
    return _table(names, (row(*entry) for entry in enumerate(analysis["scopes"])))


def iterations(result: Result) -> pa.Table:
    def row(own: Any, process: Any) -> dict[str, Any]:
        on_gpu = (own["gpu_projection"] or {}) | own["total"] | _in_nccl(own) if is_gpu_known(result) else {}
        return {**own, **on_gpu, "iteration": own["index"], "report": process.get("report")}

    names = ["iteration", "warmup", "kind", "start_ns", "elapsed_ns", "host_ns", "between_ns", "period_ns"]
    names += ["projected_ns", *FIGURES, "in_nccl_ns", "wait_ns", "pid", "rank", "report"]
    everything = result.analysis["iterations"]
    return _table(names, (row(everything[at], owner.process) for owner in result.owners for at in owner.iterations))


def kernels(result: Result) -> pa.Table:
    names = ("label", "category", "count", "cumulative_ns", "min_ns", "median_ns", "max_ns", "short_name", "name")
    critical = _critical_times(result, "kernels", lambda own: own["name"])
    rows = (
        {**own, "label": result.labels[own["name"]], "critical_ns": critical(own["name"])}
        for own in result.analysis["kernels"]
    )
    return _table((*names, "critical_ns"), rows)


def operators(result: Result) -> pa.Table:
    def row(own: Any) -> dict[str, Any]:
        inputs = {key: None if own[key] is None else orjson.dumps(own[key]).decode() for key in ("shapes", "dtypes")}
        return {
            **own,
            **inputs,
            "operator": own["name"],
            "flops": None if own["flops"] is None else float(own["flops"]),
        }

    names = ["operator", *(name for name in Operator.__annotations__ if name not in ("name", "settled_ns"))]
    return _table(names, map(row, result.analysis.get("operators", [])))


def modules(result: Result) -> pa.Table:
    def row(own: Any) -> dict[str, Any]:
        names = {"module": ".".join(own["path"]), "name": own["path"][-1], "depth": len(own["path"])}
        return {**own, **names, **own["total"], **{f"self_{key}": value for key, value in own["self"].items()}}

    names = ["module", "name", "class", "path", "depth", "count", "host_ns", "self_host_ns", "backward_kernel_ns"]
    return _table(
        [*names, *FIGURES, *(f"self_{name}" for name in FIGURES)], map(row, result.analysis.get("modules", []))
    )


def sources(result: Result) -> pa.Table:
    return _table([name for name in Source.__annotations__ if name != "settled_ns"], result.analysis.get("sources", []))


def findings(result: Result) -> pa.Table:
    names = ("position", "code", "scope", "path", "gain_ns", "message", "next_step", "assumption", "change")
    return _table(names, _numbered(result.analysis["findings"]))


def plan(result: Result) -> pa.Table:
    names = (
        "position",
        "code",
        "scope",
        "path",
        "gain_ns",
        "remaining_ns",
        "subject",
        "assumption",
        "next_step",
        "change",
    )
    return _table(names, _numbered(result.analysis.get("plan", [])))


def _numbered(rows: Iterable[Any]) -> Iterable[dict[str, Any]]:
    return ({**own, "position": at, "scope": ".".join(own["path"]) or None} for at, own in enumerate(rows, 1))


SUMMARY_TABLES: dict[str, Callable[[Result], pa.Table]] = {
    table.__name__: table for table in (scopes, iterations, kernels, operators, modules, sources, findings, plan)
}
