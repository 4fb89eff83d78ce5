"""What the page shows of an analysis. Scopes and kernels are referred to by their positions in its own lists."""

import heapq
from collections.abc import Sequence
from typing import Any

from gpuledger.analyses.naming import find_scopes
from gpuledger.common.errors import InputError
from gpuledger.common.formatting import code, printable
from gpuledger.explore.iteration import against_median, median_iteration
from gpuledger.explore.page.code import code_data
from gpuledger.explore.page.events import timeline_data
from gpuledger.explore.records import Record, is_gpu_known, picked, scope_figures
from gpuledger.explore.result import NoTablesError, Result, cumulative_time
from gpuledger.formats.analysis import figure, finding_title, title
from gpuledger.formats.communication import device_name, process_name
from gpuledger.report.code import about_gpu_metrics
from gpuledger.report.critical_path import plan_in_words, what_bounds
from gpuledger.report.headline import LOUD_WARNINGS, headline
from gpuledger.report.outline import TOP, Outline, longer_time
from gpuledger.report.pictures.colours import CALL, CRITICAL, GREY, ITERATION, SPLIT_PARTS, colour_of
from gpuledger.report.repeats import across_runs
from gpuledger.trace.model import KINDS

MOST_SCOPES, MOST_BESIDE, MOST_DIFFERENCES = 20_000, 8, 50


def analysis_data(result: Result) -> Record:
    analysis, outline = result.analysis, Outline(result.analysis)
    kept = _kept_scopes(outline)
    position = {index: at for at, index in enumerate(kept)}
    kernel_position = {kernel["name"]: at for at, kernel in enumerate(analysis["kernels"])}
    try:
        timeline, missing = timeline_data(result, position, kernel_position), None
    except NoTablesError as error:
        timeline, missing = None, printable(f"The timeline needs the stored tables, which {error}")
    return {
        "title": printable(title(analysis)),
        "synthetic": analysis["provenance"]["synthetic"],
        "headline": headline(analysis, code),
        "plan": plan_in_words(analysis),
        "bounds": (path := analysis.get("critical_path")) and what_bounds(path, quote=code),
        "notes": [*across_runs(analysis), *filter(None, [about_gpu_metrics(analysis)])],
        "warnings": warnings_data(analysis["warnings"]),
        "provenance": picked(
            analysis["provenance"], "command", "git_commit", "git_dirty", "captured_at", "gpuledger_version"
        )
        | {"gpus": sorted({gpu["name"] for gpu in analysis["provenance"]["gpus"]})},
        "is_gpu_known": is_gpu_known(result),
        **picked(analysis, "span_ns", "window", "totals", "iteration_summary", "categories", "calls", "transfers"),
        "findings": [_finding(result, finding, position) for finding in analysis["findings"]],
        "scopes": [_scope(result, index, position.get(outline.parent[index], TOP), kernel_position) for index in kept],
        "scope_count": len(analysis["scopes"]),
        "outside": {"gpu_ns": cumulative_time(analysis["unattributed"]), "idle_ns": analysis["unattributed_idle_ns"]},
        "kernels": [
            {**kernel, "name": printable(kernel["name"]), "label": printable(result.labels[kernel["name"]])}
            for kernel in analysis["kernels"]
        ],
        "code": code_data(analysis),
        "processes": [_process(result, owner.process, owner.iterations) for owner in result.owners],
        "slowest": _slowest_iterations(result, timeline) if timeline else [],
        "devices": [_device(device) for device in analysis["devices"]],
        "colours": {name: colour_of(name) for name in (*KINDS, *filter(None, result.categories.values()))},
        "host_colours": {"range": GREY, "call": CALL, "critical": CRITICAL, "iteration": ITERATION},
        "split_parts": SPLIT_PARTS,
        "timeline": timeline,
        "missing": missing,
    }


def warnings_data(warnings: Sequence[Any]) -> list[Record]:
    return [{**warning, "is_loud": warning["code"] in LOUD_WARNINGS} for warning in warnings]


def _kept_scopes(outline: Outline) -> list[int]:
    """In tree order, the heaviest with their ancestors."""
    scopes, kept = outline.scopes, set[int]()
    for index in heapq.nlargest(MOST_SCOPES, range(len(scopes)), key=lambda index: longer_time(scopes[index])):
        while index != TOP and index not in kept:
            kept.add(index)
            index = outline.parent[index]
    return sorted(kept)


def _scope(result: Result, index: int, parent: int, kernel_position: dict[str, int]) -> Record:
    scope, is_known = result.analysis["scopes"][index], is_gpu_known(result)
    return scope_figures(result, scope) | {
        "name": printable(scope["path"][-1]),
        "parent": parent,
        "projected_ns": scope["gpu_projection"] and scope["gpu_projection"]["projected_ns"],
        "gpu_ns": cumulative_time(scope["total"]),
        "transfer_bytes": scope["total"]["transfer_bytes"] if is_known else None,
        "idle": scope["idle"],
        "category": next((own["name"] for own in scope.get("categories", [])), None),
        "kernels": [[kernel_position[own["name"]], own["count"], own["cumulative_ns"]] for own in scope["kernels"]],
        "transfers": [
            picked(own, "direction", "src_memory", "dst_memory", "count", "bytes", "cumulative_ns")
            for own in scope["transfers"]
        ],
    }


def _finding(result: Result, finding: Any, position: dict[int, int]) -> Record:
    paths, path = [scope["path"] for scope in result.analysis["scopes"]], ".".join(finding["path"])
    exact = result.scope_index.get(tuple(finding["path"]))
    try:
        found = [exact] if exact is not None else find_scopes(paths, path, float) if path else []
    except InputError:
        found = []
    return {
        **finding,
        "title": finding_title(finding),
        "path": printable(path),
        "scopes": [position[index] for index in found if index in position],
        # A message names kernels by their labels, each in a code span.
        "kernels": [
            at
            for at, kernel in enumerate(result.analysis["kernels"])
            if code(result.labels[kernel["name"]]) in finding["message"]
        ],
    }


def _process(result: Result, process: Any, positions: range) -> Record:
    """Its iterations are columns, since there can be very many."""
    iterations: list[Any] = result.analysis["iterations"][positions.start : positions.stop]
    keys = ("index", "warmup", "kind", "start_ns", "elapsed_ns", "host_ns", "between_ns")
    columns = {key: [one.get(key) for one in iterations] for key in keys}
    columns["gpu_busy_ns"] = [one["total"]["gpu_busy_ns"] if is_gpu_known(result) else None for one in iterations]
    # With the host ahead, an iteration ends on the GPU long after its range.
    columns["finish_ns"], finish = [], None
    for one in iterations:
        finish = (
            one["start_ns"] + one["elapsed_ns"] if None in (finish, one["period_ns"]) else finish + one["period_ns"]
        )
        columns["finish_ns"].append(finish)
    elapsed = (process["iteration_summary"] or {}).get("elapsed_ns")
    return picked(process, "pid", "report") | {
        "name": process_name(process),
        "gpu_busy_ns": process["total"]["gpu_busy_ns"],
        "median_ns": elapsed and elapsed["median"],
        "communication": "communication" in process
        and picked(process["communication"], "total_ns", "exposed_ns", "wait_ns"),
        "iterations": columns,
    }


def _slowest_iterations(result: Result, timeline: Record) -> list[Record]:
    """Of each process on the timeline, with the median one and what differs. The slowest comes first."""
    iterations, drawn = result.analysis["iterations"], {(lane["report"], lane["pid"]) for lane in timeline["lanes"]}
    slowest = {
        number: max(measured, key=lambda at: iterations[at]["elapsed_ns"])
        for number, owner in enumerate(result.owners)
        if (owner.process.get("report"), owner.process["pid"]) in drawn
        and (measured := [at for at in owner.iterations if not iterations[at]["warmup"]])
    }
    found = []
    for number, at in sorted(slowest.items(), key=lambda own: -iterations[own[1]]["elapsed_ns"])[:MOST_BESIDE]:
        if (median := median_iteration(result, at)) is not None and median != at:
            headline, differences = against_median(result, at, median)
            first, rows = result.owners[number].iterations.start, differences[:MOST_DIFFERENCES]
            found.append(
                {"process": number, "slowest": at - first, "typical": median - first, "headline": headline}
                | {"differences": [row | {"name": printable(row["name"])} for row in rows]}
            )
    return found


def _device(device: Any) -> Record:
    window = device["window"]
    unsplit = {"busy_ns": figure(window, "busy_ns"), "idle_ns": figure(window, "idle_ns")}
    return {"name": device_name(device), "split": device.get("split") or unsplit}
