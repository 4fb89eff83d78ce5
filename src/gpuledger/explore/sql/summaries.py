"""The tables that come from analysis.json, and so are there in a clone too."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import pyarrow as pa

from gpuledger.explore.records import is_gpu_known
from gpuledger.explore.result import Result
from gpuledger.formats.analysis import FIGURES, Idle
from gpuledger.report.outline import TOP, Outline

_TEXTS = ("scope", "name", "short_name", "label", "category", "kind", "code", "message", "next_step")
_HOST_COSTS = ("launch_count", "launch_ns", "sync_count", "sync_ns", "blocking_copy_ns")


def _table(names: Iterable[str], rows: Iterable[Mapping[str, Any]]) -> pa.Table:
    """With types that do not depend on the rows, of which there may be none. A key that a row lacks is null."""
    given, kinds = (
        list(rows),
        {"path": pa.list_(pa.string()), "warmup": pa.bool_()} | dict.fromkeys(_TEXTS, pa.string()),
    )
    return pa.table({name: pa.array([row.get(name) for row in given], kinds.get(name, pa.int64())) for name in names})


def _in_nccl(record: Any) -> dict[str, int | None]:
    own = record.get("communication") or {}
    return {"in_nccl_ns": own.get("total_ns"), "wait_ns": own.get("wait_ns")}


def scopes(result: Result) -> pa.Table:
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
        return own

    names = ["scope_index", "parent_index", "scope", "name", "path", "depth", "instances", "host_ns", "projected_ns"]
    names += [*FIGURES, *(f"self_{name}" for name in FIGURES), *_HOST_COSTS, "idle_ns", "self_idle_ns"]
    names += [*Idle.__annotations__, "in_nccl_ns", "wait_ns"]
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
    return _table(names, ({**own, "label": result.labels[own["name"]]} for own in result.analysis["kernels"]))


def findings(result: Result) -> pa.Table:
    rows = (
        {**own, "position": position, "scope": ".".join(own["path"]) or None}
        for position, own in enumerate(result.analysis["findings"], 1)
    )
    return _table(("position", "code", "scope", "path", "gain_ns", "message", "next_step"), rows)


SUMMARY_TABLES: dict[str, Callable[[Result], pa.Table]] = {
    table.__name__: table for table in (scopes, iterations, kernels, findings)
}
