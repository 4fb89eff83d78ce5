"""`show` with no option: the verdict, and where to look next."""

import heapq
from typing import Any

from gpuledger.explore.answers import Answer, Rows, from_tables, rows_of
from gpuledger.explore.code import code_overview
from gpuledger.explore.iteration import call_that_grew, median_iteration
from gpuledger.explore.records import (
    Record,
    answer_about,
    finding_record,
    kernel_rows,
    path_record,
    picked,
    scope_figures,
    transfer_rows,
)
from gpuledger.explore.result import Result
from gpuledger.formats.analysis import WITHOUT_GPU_DATA
from gpuledger.report.code import about_memory
from gpuledger.report.headline import headline
from gpuledger.report.outline import Outline
from gpuledger.report.repeats import across_runs

SLOWEST = 5


def overview(result: Result, limit: int | None) -> Answer:
    analysis = result.analysis
    answer = answer_about(result, "overview") | {
        "headline": headline(analysis),
        "notes": [*across_runs(analysis), *filter(None, [about_memory(analysis.get("memory"))])],
        "figures": _figures(result),
        "idle": analysis["window"] and analysis["window"]["by_cause"],
        "plan": [
            picked(step, "gain_ns", "remaining_ns", "code", "path", "subject") for step in analysis.get("plan", [])
        ],
        "critical_path": (path := analysis.get("critical_path")) and path_record(path),
        "findings": rows_of(analysis["findings"], finding_record),
        "scopes": _scopes(result),
        "categories": rows_of(
            analysis.get("categories", []),
            lambda own: picked(own, "kernel_count", "cumulative_kernel_ns") | {"category": own["name"]},
        ),
        "kernels": kernel_rows(result, analysis["kernels"]),
        **code_overview(result),
        "transfers": transfer_rows(analysis["transfers"]),
        "calls": rows_of(
            analysis.get("calls", []),
            lambda own: picked(own, "count", "host_ns", "waiting_ns", "max_ns") | {"call": own["name"]},
        ),
    }
    if sampled := analysis.get("gpu_metrics"):
        answer["gpu_metrics"] = dict(sampled)
    if len(analysis["processes"]) > 1:
        answer["processes"] = rows_of(sorted(map(_process, analysis["processes"]), key=_holds_others_up))
    _add_slowest_iterations(answer, result, limit or SLOWEST)
    return answer


def _figures(result: Result) -> Record:
    analysis = result.analysis
    summary = analysis["iteration_summary"]
    totals: Any = {} if analysis["status"] in WITHOUT_GPU_DATA else analysis["totals"]
    figures = picked(analysis, "span_ns") | picked(analysis["window"] or {}, "window_ns", "busy_ns", "idle_ns")
    figures |= picked(totals, "kernel_count", "cumulative_kernel_ns", "transfer_count", "transfer_bytes")
    figures["unattributed_busy_ns"] = analysis["unattributed"]["gpu_busy_ns"] if totals else None
    if summary and (elapsed := summary["elapsed_ns"]):
        figures |= {"measured_iterations": summary["measured"], "warmup_iterations": summary["warmup"]}
        figures |= {"median_iteration_ns": elapsed["median"], "p95_iteration_ns": elapsed["p95"]}
        figures["mean_between_ns"] = summary["between_ns"] and summary["between_ns"]["mean"]
    if "throughput" in analysis:
        figures["items_per_second"] = analysis["throughput"]["items_per_second"]
    if roofline := analysis.get("roofline"):
        figures |= picked(roofline, "model_flops", "model_flop_utilization")
    if memory := analysis.get("memory"):
        figures |= picked(memory, "peak_allocated_bytes", "peak_reserved_bytes", "growth_bytes")
    return figures


def _scopes(result: Result) -> Rows:
    outline = Outline(result.analysis)

    def first(count: int) -> list[Record]:
        rows: list[Any] = outline.notable(count) if count else []
        return [
            {"scope_index": row["index"], **scope_figures(result, row), **picked(row, "depth", "names")} for row in rows
        ]

    return Rows(len(outline.scopes), first, covered=lambda rows: sum(len(row["names"]) for row in rows))


def _process(process: Any) -> Record:
    elapsed, in_nccl = (process["iteration_summary"] or {}).get("elapsed_ns"), process.get("communication") or {}
    return picked(process, "rank", "pid") | {
        "gpu_busy_ns": process["total"]["gpu_busy_ns"],
        "median_iteration_ns": elapsed and elapsed["median"],
        "in_nccl_ns": in_nccl.get("total_ns"),
        "wait_ns": in_nccl.get("wait_ns"),
    }


def _holds_others_up(process: Record) -> tuple[int, int]:
    """Those that wait least are those that the others wait for."""
    return process["wait_ns"] or 0, -(process["median_iteration_ns"] or 0)


def _add_slowest_iterations(answer: Answer, result: Result, count: int) -> None:
    iterations = result.analysis["iterations"]
    measured = [at for at, iteration in enumerate(iterations) if not iteration["warmup"]]
    slowest = heapq.nlargest(count, measured, key=lambda at: iterations[at]["elapsed_ns"])
    keys = ("rank", "pid") * (len(result.analysis["processes"]) > 1) + ("index", "elapsed_ns", "between_ns")
    rows = [picked(iterations[at], *keys) for at in slowest]
    answer["slowest_iterations"] = Rows(len(measured), lambda most: rows[:most])
    if slowest:
        with from_tables(answer, "slowest_iterations.call"):
            for at, row in zip(slowest, rows, strict=True):
                part = result.part(result.owner_of(at).process.get("report"))
                row |= call_that_grew(result, part, at, median_iteration(result, at))
        del answer["slowest_iterations.call"]
