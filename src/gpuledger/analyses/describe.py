"""Gathers a ledger's figures for analysis.json."""

from collections import defaultdict
from typing import Any, cast

import numpy as np

from gpuledger import __version__
from gpuledger.analyses import figures
from gpuledger.analyses.code.breakdowns import (
    about_peaks,
    describe_modules,
    describe_operators,
    describe_sources,
    outside_code,
)
from gpuledger.analyses.code.memory import about_growth, describe_memory
from gpuledger.analyses.code.utilization import describe_roofline
from gpuledger.analyses.communication.members import listed_processes
from gpuledger.analyses.communication.outliers import find_outliers
from gpuledger.analyses.communication.split import split_windows, whole_split
from gpuledger.analyses.figures import OperationSums
from gpuledger.analyses.gpu import metrics as gpu_metrics
from gpuledger.analyses.gpu.categories import Categories, of_kernel_rows
from gpuledger.analyses.gpu.idle import IdleTime, whole_window
from gpuledger.analyses.gpu.stacks import stacks_by_kernel
from gpuledger.analyses.groundwork import Groundwork
from gpuledger.analyses.host.calls import describe_calls
from gpuledger.analyses.host.costs import host_costs, unexplained_waits
from gpuledger.analyses.host.elapsed import describe_elapsed
from gpuledger.analyses.host.margins import describe_margins
from gpuledger.analyses.iterations.pace import throughput
from gpuledger.analyses.iterations.per_iteration import LoopFigures, per_iteration
from gpuledger.analyses.iterations.summaries import (
    by_process,
    summarize_iterations,
    summarize_kinds,
)
from gpuledger.analyses.quality.many_scopes import about_many_scopes
from gpuledger.analyses.quality.status import capture_status
from gpuledger.analyses.quality.warnings import collect_warnings
from gpuledger.analyses.records import records, sparse_records
from gpuledger.analyses.timeline import sketch_typical
from gpuledger.attribution.ledger import Ledger
from gpuledger.attribution.loops.named import find_iteration_pattern
from gpuledger.columns.grouping import EARLIEST, LATEST, group_rows, sum_by
from gpuledger.columns.trees import ROOT
from gpuledger.config.analysis import Settings
from gpuledger.formats.analysis import (
    Analysis,
    Device,
    DeviceLaunched,
    Figures,
    Gpu,
    Iteration,
    Kernel,
    Loop,
    Process,
    Provenance,
    ResultWarning,
    Steady,
    operation_count,
)
from gpuledger.formats.communication import process_name
from gpuledger.names.kernel_categories import categorize
from gpuledger.names.kernel_labels import kernel_labels
from gpuledger.replay.edges.full_queue import QueueWaits
from gpuledger.trace.model import FIRST_UNIFIED_DIRECTION, NONE, Summary

REASONS = ("outside_ranges", "launch_not_recorded", "unified_memory")


def conclude(analysis: Analysis, settings: Settings) -> None:
    """Adds what follows from the other figures, be they of one report or of a job."""
    analysis["warnings"] += about_many_scopes(analysis["scopes"], settings.scopes)
    analysis["warnings"] += [*about_peaks(analysis, settings.peaks), *about_growth(analysis["memory"])]
    if splits := [device["split"] for device in analysis["devices"] if "split" in device]:
        analysis["split"], analysis["outliers"] = whole_split(splits), find_outliers(analysis["devices"])
    if settings.items and (pace := throughput(analysis, settings.items)):
        analysis["throughput"] = pace
    elif settings.items:
        message = "`items` is the work of one iteration, and no iteration was measured. So there is no throughput."
        analysis["warnings"].append(ResultWarning(code="items_without_iterations", message=message))


def draft(groundwork: Groundwork, report: int | None = None) -> Analysis:
    """One report's figures, with no findings or checks yet. `report` is its number, if it is one of a job's."""
    ledger, settings, sums, idle = groundwork.ledger, groundwork.settings, groundwork.sums, groundwork.idle
    categories, iterations, steady = groundwork.categories, groundwork.iterations, groundwork.steady
    operations, blocked, warmups = ledger.operations, groundwork.blocked, groundwork.warmups
    everything, in_loop = np.zeros(len(operations), np.int8), per_iteration(ledger, warmups)
    root, *scopes = records(_scope_columns(ledger, sums, categories, blocked, in_loop) | _idle_columns(ledger, idle))
    kernels, about_stacks = _kernels(ledger, categories, groundwork.labels, in_loop)
    span, processes, devices = find_span(ledger), _processes(ledger, sums, iterations), _devices(ledger, sums, idle)
    window, sampled = whole_window(list(idle.windows.values())), gpu_metrics.whole_capture(ledger)
    for scope, activity in gpu_metrics.by_scope(ledger, sampled["sample_interval_ns"]).items() if sampled else ():
        scopes[scope - 1]["gpu_metrics"] = activity
    warmup = max((own.iterations for own in warmups.values()), default=0)
    analysis = Analysis(
        schema_version=1,
        status=capture_status(ledger),
        warnings=[*collect_warnings(ledger, settings.scopes), *about_stacks],
        findings=[],
        provenance=_provenance(ledger),
        settings=settings.model_dump(include={"scopes", "thresholds", "categories"}),
        span_ns=span[1] - span[0] or None,
        totals=records(sums.by(everything, 1))[0],
        unattributed=root["self"],
        unattributed_by_reason=_by_reason(ledger, sums),
        followed=sums.of(operations.followed),
        host=root["host"],
        window=window,
        steady=window and Steady(window_ns=int(steady.window_ns.sum()), busy_ns=int(steady.busy_ns.sum())),
        startup=steady.startup,
        margins=describe_margins(ledger, idle.clock),
        elapsed=describe_elapsed(ledger, idle.clock, iterations, span),
        unattributed_idle_ns=root["self_idle_ns"],
        per_iteration=root["per_iteration"],
        settled=root.get("settled"),
        loop=_loop(ledger),
        iteration_summary=summarize_iterations(iterations),
        iteration_kinds=summarize_kinds(iterations),
        suggested_iteration=None if iterations or _loop(ledger) else find_iteration_pattern(ledger),
        suggested_warmup=warmup if warmup > settings.scopes.warmup else None,
        found_warmup=ledger.loop.found_warmup,
        suggested_renames=groundwork.stages.renames,
        runs=[],
        checks=[],
        processes=list(processes.values()),
        devices=devices,
        gpu_metrics=sampled,
        categories=root["categories"],
        kernels=kernels,
        transfers=figures.transfers_by(operations, everything).get(0, []),
        calls=describe_calls(ledger, blocked),
        scopes=scopes,
        iterations=iterations,
        device_launched=_device_launched(ledger),
        unexplained_waits=unexplained_waits(ledger, settings.thresholds.unexplained_wait_ns),
        metrics=[],
        timeline=sketch_typical(ledger, iterations, span, categories.of_kernel),
        operators=describe_operators(ledger, groundwork.uses, sums, in_loop.settled_time),
        modules=describe_modules(ledger, sums, in_loop.settled_time),
        sources=describe_sources(ledger, sums, in_loop.settled_time),
        outside_code=outside_code(ledger, sums),
        roofline=describe_roofline(ledger, groundwork.uses, iterations, warmups, categories.of_kernel),
        memory=describe_memory(ledger),
    )
    if report is not None:
        for process in processes.values():
            process["report"] = report
        for device in devices:
            device["report"] = report
    if groundwork.communicating or report is not None:
        _name_devices(ledger, devices, processes)
        for row, split in split_windows(ledger, idle).items():
            devices[row]["split"] = split
    return analysis


def _name_devices(ledger: Ledger, devices: list[Device], processes: dict[int, Process]) -> None:
    """After its process, where each has the other to itself."""
    uses = group_rows(ledger.operations.process, ledger.operations.device).example
    users, used = ledger.operations.process[uses].tolist(), ledger.operations.device[uses].tolist()
    for process, device in zip(users, used, strict=True):
        if users.count(process) == used.count(device) == 1:
            devices[device]["used_by"] = process_name(processes[process])


def from_summary(host_only: Analysis, summary: Summary, settings: Settings) -> Analysis:
    """Where the source lists no operations, its own summary is all that is known of the GPU."""
    analysis, kernels = host_only.copy(), [kernel.copy() for kernel in summary.kernels]
    labels = kernel_labels({kernel["name"]: kernel["short_name"] for kernel in kernels}.items())
    for kernel in kernels:
        kernel["category"] = categorize(kernel["name"], kernel["short_name"], settings.categories)
        kernel["label"] = labels[kernel["name"]]
    analysis["kernels"], analysis["categories"] = kernels, of_kernel_rows(kernels)
    analysis["transfers"], analysis["unexplained_waits"] = summary.transfers, []
    analysis["totals"] = analysis["unattributed"] = summary.totals
    analysis["unattributed_by_reason"] = {"launch_not_recorded": summary.totals}
    if operation_count(summary.totals):
        analysis["status"] = "gpu"
    return analysis


def _loop(ledger: Ledger) -> Loop | None:
    search = ledger.loop
    if not (search.found_in or search.why_not):
        return None
    return Loop(found_in=search.found_in, pattern=search.pattern, inferred=search.is_inferred)


def _scope_columns(
    ledger: Ledger, sums: OperationSums, categories: Categories, blocked: QueueWaits, in_loop: LoopFigures
) -> dict[str, Any]:
    tree, operations, visits = ledger.scopes, ledger.operations, ledger.visits
    scope, visit_scope = operations.scope, visits.scope
    totals = sums.by_subtree(tree, scope)
    projection = {
        "projected_ns": sum_by(visit_scope, visits.projected_ns(), len(tree)),
        "op_count": figures.operation_counts(totals),
    }
    streams = group_rows(operations.process, operations.device, operations.stream).codes
    kernels, transfers = (
        figures.kernels_by(operations, ledger.kernels, scope, categories.of_kernel),
        figures.transfers_by(operations, scope),
    )
    is_inside = ledger.entered_in_iterations()
    of_loop = {"settled": in_loop.settled, "in_iterations": is_inside} if in_loop.settled[ROOT] else {}
    return {
        "path": tree.paths,
        "instances": sum_by(visit_scope, 1, len(tree)),
        "host_ns": sum_by(visit_scope, visits.end - visits.start, len(tree)),
        "gpu_projection": sparse_records(projection, blank=None),
        "self": sparse_records(sums.by(scope, len(tree))),
        "total": sparse_records(totals),
        "followed_count": tree.total(scope, operations.followed * operations.count),
        "stream_count": tree.distinct(scope, streams),
        "host": host_costs(ledger, blocked),
        "per_iteration": in_loop.measured,
        **of_loop,
        "categories": categories.by_scope(),
        "kernels": [kernels.get(index, []) for index in range(len(tree))],
        "transfers": [transfers.get(index, []) for index in range(len(tree))],
    }


def _idle_columns(ledger: Ledger, idle: IdleTime) -> dict[str, Any]:
    return {
        "idle": sparse_records({cause: ledger.scopes.with_descendants(own) for cause, own in idle.by_scope.items()}),
        "self_idle_ns": np.sum(list(idle.by_scope.values()), axis=0),
    }


def _kernels(
    ledger: Ledger, categories: Categories, labels: dict[str, str], in_loop: LoopFigures
) -> tuple[list[Kernel], list[ResultWarning]]:
    everything = np.zeros(len(ledger.operations), np.int8)
    kernels = figures.kernels_by(ledger.operations, ledger.kernels, everything, categories.of_kernel).get(0, [])
    shapes, (stacks, warnings) = figures.shapes_by_kernel(ledger), stacks_by_kernel(ledger)
    row = {name: position for position, name in enumerate(ledger.kernels.name)}
    settled = in_loop.settled_time and in_loop.settled_time(ledger.operations.kernel, len(row))
    for kernel in kernels:
        kernel["label"] = labels[kernel["name"]]
        kernel["shapes"], kernel["stacks"] = shapes.get(row[kernel["name"]], []), stacks.get(row[kernel["name"]], [])
        if settled:
            kernel["settled_ns"] = settled[row[kernel["name"]]]
    return kernels, warnings


def _by_reason(ledger: Ledger, sums: OperationSums) -> dict[str, Figures]:
    scope, launch, direction = ledger.operations.scope, ledger.operations.launch, ledger.operations.direction
    reason = np.select([scope != ROOT, direction >= FIRST_UNIFIED_DIRECTION, launch == NONE], [3, 2, 1], 0)
    return dict(zip(REASONS, records(sums.by(reason, len(REASONS) + 1)), strict=False))


def _processes(ledger: Ledger, sums: OperationSums, iterations: list[Iteration]) -> dict[int, Process]:
    """By their row in the ledger."""
    iterations_of, listed = by_process(ledger, iterations), set(listed_processes(ledger).tolist())
    totals = records(sums.by(ledger.operations.process, len(ledger.processes)))
    return {
        process: Process(
            pid=pid,
            rank=None if rank == NONE else rank,
            total=total,
            iteration_summary=summarize_iterations(iterations_of.get(process, [])),
        )
        for process, ((_, pid, rank), total) in enumerate(zip(ledger.processes.rows(), totals, strict=True))
        if process in listed
    }


def _devices(ledger: Ledger, sums: OperationSums, idle: IdleTime) -> list[Device]:
    devices = ledger.devices
    return [
        Device(id=int(devices.number[row]), name=devices.name[row] or None, total=total, window=idle.windows.get(row))
        for row, total in enumerate(records(sums.by(ledger.operations.device, len(devices))))
    ]


def _device_launched(ledger: Ledger) -> list[DeviceLaunched]:
    children, times = ledger.child_kernels, defaultdict(list)
    for row, scope in enumerate(children.scope.tolist()):
        times[scope, children.name[row], children.parent[row]].append(int(children.approximate_ns[row]))
    return [
        DeviceLaunched(
            path=ledger.scopes.paths[scope],
            name=name,
            parent=parent,
            count=len(own),
            approximate=True,
            approximate_ns=sum(own),
        )
        for (scope, name, parent), own in sorted(times.items())
    ]


def find_span(ledger: Ledger) -> tuple[int, int]:
    """From the first range or operation to the end of the last."""
    ranges, operations = ledger.ranges, ledger.operations
    start = operations.start.min(where=operations.timed, initial=ranges.start[1:].min(initial=LATEST))
    end = operations.end.max(where=operations.timed, initial=ranges.end[1:].max(initial=EARLIEST))
    return (int(start), int(end)) if start <= end else (0, 0)


def _provenance(ledger: Ledger) -> Provenance:
    """What the trace itself says. A capture's manifest adds the rest."""
    source = ledger.source
    known = {
        "gpuledger_version": __version__,
        "synthetic": source.synthetic,
        "reproduce": "",
        "traces": [],
        "captured_at": source.captured_at,
        "exported_by": source.exported_by,
        "gpus": [Gpu(name=name) for name in ledger.devices.name if name],
        "driver": source.driver,
        "cuda": source.cuda,
        "profiler": source.profiler,
    }
    known |= {"further_run": True} if source.is_code_borrowed else {}
    known |= {} if source.also_traced is None else {"also_traced": source.also_traced}
    known |= {"torch_version": source.torch_version} if source.torch_version else {}
    required = (key for key in Provenance.__annotations__ if key in Provenance.__required_keys__)
    return cast(Provenance, dict.fromkeys(required) | known)
