"""Tells that rows were removed from a result: by its `row_counts`, and by the figures that it states twice."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from gpuledger.formats.analysis import COUNTS, Analysis, figure
from gpuledger.formats.comparison import Comparison


def row_counts(result: Mapping[str, Any]) -> dict[str, int]:
    return {key: len(value) for key, value in result.items() if isinstance(value, list | dict) and key != "row_counts"}


def _shortened(result: Mapping[str, Any]) -> Iterator[str]:
    counts = row_counts(result)
    return (key for key, written in result.get("row_counts", {}).items() if counts.get(key, 0) < written)


def incomplete_in_analysis(analysis: Analysis) -> Iterator[str]:
    """The keys whose rows are not all there. Earlier releases wrote no `row_counts`, and those miss nested rows."""
    yield from _shortened(analysis)
    scopes, processes, totals = analysis["scopes"], analysis["processes"], analysis["totals"]
    if not _is_a_tree(scopes):
        yield "scopes"
    summaries = [process["iteration_summary"] for process in processes]
    if len(analysis["iterations"]) != _sum(summaries, "measured") + _sum(summaries, "warmup"):
        yield "iterations and processes"
    reports = {report["rank"] for report in analysis["job"]["ranks"]} if "job" in analysis else {None}
    if not reports or not reports.issuperset(process.get("report") for process in processes):
        yield "job"
    if any(check["kind"] == "balance" and not check["passed"] for check in analysis["checks"]):
        return  # it did not add up when it was written, and says so

    owners: list[Any] = [analysis | {"self": totals}, *scopes]
    for key, name in (("kernels", "kernel_count"), ("transfers", "transfer_count")):
        if any(_sum(owner[key], "count") != figure(owner["self"], name) for owner in owners):
            yield key
    parts = {"scopes": [analysis["unattributed"], *(scope["self"] for scope in scopes)]}
    if analysis["window"]:  # an input of summaries has none, and lists no process or device
        parts["processes"] = [process["total"] for process in processes]
        parts["devices"] = [device["total"] for device in analysis["devices"]]
    yield from (key for key, rows in parts.items() if any(_sum(rows, name) != figure(totals, name) for name in COUNTS))


def incomplete_in_comparison(comparison: Comparison) -> Iterator[str]:
    yield from _shortened(comparison)
    if not _is_a_tree(comparison["scopes"]):
        yield "scopes"


def _is_a_tree(scopes: Iterable[Any]) -> bool:
    paths = {(), *(tuple(scope["path"]) for scope in scopes)}
    return all(path[:-1] in paths for path in paths)


def _sum(rows: Iterable[Any], name: str) -> int:
    return sum(figure(row, name) for row in rows)
