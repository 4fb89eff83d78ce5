"""Gathers a ledger's figures into the content of analysis.json."""

from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple, cast

import numpy as np

from gpuledger import __version__
from gpuledger.analyses import figures, gpu_metrics
from gpuledger.analyses.agreement import nsys_checks
from gpuledger.analyses.calls import QueueWaits, describe_calls, queue_waits
from gpuledger.analyses.categories import Categories, categorize, of_kernel_rows
from gpuledger.analyses.checks import balance_checks
from gpuledger.analyses.communication.adding import add_communication
from gpuledger.analyses.communication.matching import own_times
from gpuledger.analyses.communication.members import Communicating, find_members
from gpuledger.analyses.communication.outliers import find_outliers
from gpuledger.analyses.communication.split import split_windows, whole_split
from gpuledger.analyses.elapsed import describe_elapsed
from gpuledger.analyses.figures import OperationSums
from gpuledger.analyses.findings.evidence import Evidence
from gpuledger.analyses.findings.ranking import find_bottlenecks, in_order
from gpuledger.analyses.findings.unstable import unstable_iterations
from gpuledger.analyses.host_costs import host_costs, overlong_syncs, unexplained_waits
from gpuledger.analyses.idle import IdleTime, split_idle_time, whole_window
from gpuledger.analyses.iterations import (
    by_process,
    describe_iterations,
    find_warmup,
    summarize_iterations,
    summarize_kinds,
)
from gpuledger.analyses.kinds import iteration_kinds
from gpuledger.analyses.labels import kernel_labels
from gpuledger.analyses.many_scopes import about_many_scopes
from gpuledger.analyses.margins import describe_margins
from gpuledger.analyses.numbered import fold_numbered
from gpuledger.analyses.pace import throughput
from gpuledger.analyses.per_iteration import LoopFigures, per_iteration
from gpuledger.analyses.records import records, sparse_records
from gpuledger.analyses.stacks import stacks_by_kernel
from gpuledger.analyses.startup import find_steady_state
from gpuledger.analyses.status import capture_status
from gpuledger.analyses.timeline import show_first_finding, sketch_typical
from gpuledger.analyses.warnings import collect_warnings
from gpuledger.attribution.ledger import Ledger
from gpuledger.attribution.loops.named import find_iteration_pattern
from gpuledger.columns.grouping import EARLIEST, LATEST, group_rows, sum_by
from gpuledger.columns.trees import ROOT
from gpuledger.common.tuning import release_memory
from gpuledger.config.analysis import Settings
from gpuledger.formats.analysis import (
    Analysis,
    Device,
    DeviceLaunched,
    Figures,
    Finding,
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
from gpuledger.trace.model import FIRST_UNIFIED_DIRECTION, NONE, Summary

REASONS = ("outside_ranges", "launch_not_recorded", "unified_memory")


class Draft(NamedTuple):
    """One report's analysis, before it is known what its peers did."""

    analysis: Analysis  # with its findings in no order, and no checks
    communicating: Communicating | None
    span: tuple[int, int]
    window_ns: int  # of the steady state, by the wall clock


def describe(ledger: Ledger, settings: Settings) -> Analysis:
    """All that the ledger alone can say. The workload's expectations and provenance are added later."""
    analysis, found, _, window_ns = draft(ledger, settings)
    if found:
        origin, times = ledger.source.origin, own_times(found.members, found.collectives)
        lacks_ranks = (origin.size or 0) > 1
        analysis["findings"] += add_communication(
            analysis, found, times, settings.thresholds, lambda _: ledger, lacks_ranks
        )
    conclude(analysis, settings, window_ns)
    if analysis["findings"] and "example" in analysis["findings"][0]:
        show_first_finding(analysis, ledger)
    if ledger.source.summary:
        return _from_summary(analysis, ledger.source.summary, settings)
    analysis["checks"] = [*balance_checks(analysis), *nsys_checks(ledger)]
    return analysis


def conclude(analysis: Analysis, settings: Settings, window_ns: int) -> None:
    """Adds what follows from the other figures, be they of one report or of a job."""
    analysis["findings"] = in_order(analysis["findings"], window_ns, settings.thresholds)
    analysis["warnings"] += about_many_scopes(analysis["scopes"], settings.scopes)
    if splits := [device["split"] for device in analysis["devices"] if "split" in device]:
        analysis["split"], analysis["outliers"] = whole_split(splits), find_outliers(analysis["devices"])
    if settings.items and (pace := throughput(analysis, settings.items)):
        analysis["throughput"] = pace
    elif settings.items:
        message = "`items` is the work of one iteration, and no iteration was measured. So there is no throughput."
        analysis["warnings"].append(ResultWarning(code="items_without_iterations", message=message))


def draft(ledger: Ledger, settings: Settings, report: int | None = None) -> Draft:
    """`report` is its number, if it is one of a job's."""
    operations, limits = ledger.operations, settings.thresholds
    everything = np.zeros(len(operations), np.int8)

    # Idle time and the findings that build on it are about half of the work. All the rest is done meanwhile.
    with ThreadPoolExecutor(1) as pool:
        idle_job = pool.submit(split_idle_time, ledger)
        sums, blocked = OperationSums(operations), queue_waits(ledger)
        categories, labels = Categories(ledger, settings.categories), kernel_labels(ledger.kernels.rows())
        iterations = _iterations(ledger, sums, categories, labels)
        warmups = {
            process: find_warmup(own, limits.unstable_ratio) for process, own in by_process(ledger, iterations).items()
        }
        stages, overlong = fold_numbered(ledger, settings.scopes), overlong_syncs(ledger, limits.unexplained_wait_ns)

        def weigh_evidence() -> tuple[Evidence, list[Finding]]:
            idle = idle_job.result()
            release_memory()
            evidence = Evidence(
                ledger,
                limits,
                idle,
                find_steady_state(ledger, idle, warmups, blocked),
                stages,
                overlong,
                blocked,
                categories.of_kernel,
                labels,
            )
            unstable = unstable_iterations(ledger, iterations, warmups, evidence.steady.later_costs, labels, limits)
            return evidence, find_bottlenecks(evidence, list(unstable))

        findings_job = pool.submit(weigh_evidence)
        in_loop = per_iteration(ledger, warmups)
        release_memory()
        scope_columns = _scope_columns(ledger, sums, categories, blocked, in_loop)
        kernels, about_stacks = _kernels(ledger, categories, labels, in_loop)
        release_memory()
        span, calls = _span(ledger), describe_calls(ledger, blocked)
        timeline = sketch_typical(ledger, iterations, span, categories.of_kernel)
        warnings = collect_warnings(ledger, settings.scopes)
        totals, processes = records(sums.by(everything, 1))[0], _processes(ledger, sums, iterations)
        by_reason, followed = _by_reason(ledger, sums), sums.of(operations.followed)
        idle = idle_job.result()
        devices, margins = _devices(ledger, sums, idle), describe_margins(ledger, idle.clock)
        elapsed = describe_elapsed(ledger, idle.clock, iterations, span)
        root, *scopes = records(scope_columns | _idle_columns(ledger, idle))
        evidence, findings = findings_job.result()
    steady = evidence.steady
    window, sampled = whole_window(list(idle.windows.values())), gpu_metrics.whole_capture(ledger)
    for scope, activity in gpu_metrics.by_scope(ledger, sampled["sample_interval_ns"]).items() if sampled else ():
        scopes[scope - 1]["gpu_metrics"] = activity
    warmup = max((own.iterations for own in warmups.values()), default=0)
    analysis = Analysis(
        schema_version=1,
        status=capture_status(ledger),
        warnings=[*warnings, *about_stacks],
        findings=findings,
        provenance=_provenance(ledger),
        settings=settings.model_dump(include={"scopes", "thresholds", "categories"}),
        span_ns=span[1] - span[0] or None,
        totals=totals,
        unattributed=root["self"],
        unattributed_by_reason=by_reason,
        followed=followed,
        host=root["host"],
        window=window,
        steady=window and Steady(window_ns=int(steady.window_ns.sum()), busy_ns=int(steady.busy_ns.sum())),
        startup=steady.startup,
        margins=margins,
        elapsed=elapsed,
        unattributed_idle_ns=root["self_idle_ns"],
        per_iteration=root["per_iteration"],
        settled=root.get("settled"),
        loop=_loop(ledger),
        iteration_summary=summarize_iterations(iterations),
        iteration_kinds=summarize_kinds(iterations),
        suggested_iteration=None if iterations or _loop(ledger) else find_iteration_pattern(ledger),
        suggested_warmup=warmup if warmup > settings.scopes.warmup else None,
        suggested_renames=stages.renames,
        runs=[],
        checks=[],
        processes=list(processes.values()),
        devices=devices,
        gpu_metrics=sampled,
        categories=root["categories"],
        kernels=kernels,
        transfers=figures.transfers_by(operations, everything).get(0, []),
        calls=calls,
        scopes=scopes,
        iterations=iterations,
        device_launched=_device_launched(ledger),
        unexplained_waits=unexplained_waits(ledger, overlong),
        metrics=[],
        timeline=timeline,
    )
    found = find_members(ledger, steady.is_steady, steady.window_ns, np.array(list(processes)))
    if report is not None:
        for process in processes.values():
            process["report"] = report
        for device in devices:
            device["report"] = report
    if found or report is not None:
        _name_devices(ledger, devices, processes)
        for row, split in split_windows(ledger, idle).items():
            devices[row]["split"] = split
    return Draft(analysis, found, span, evidence.window_ns if steady.busy_ns.any() else 0)


def _name_devices(ledger: Ledger, devices: list[Device], processes: dict[int, Process]) -> None:
    """After its process, where each has the other to itself."""
    uses = group_rows(ledger.operations.process, ledger.operations.device).example
    users, used = ledger.operations.process[uses].tolist(), ledger.operations.device[uses].tolist()
    for process, device in zip(users, used, strict=True):
        if users.count(process) == used.count(device) == 1:
            devices[device]["used_by"] = process_name(processes[process])


def _from_summary(host_only: Analysis, summary: Summary, settings: Settings) -> Analysis:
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


def _iterations(ledger: Ledger, sums: OperationSums, categories: Categories, labels: dict[str, str]) -> list[Iteration]:
    iterations = describe_iterations(ledger, sums)
    if not iterations:
        return []
    kinds, ranks = iteration_kinds(ledger, labels), ledger.processes.rank[ledger.iterations.process].tolist()
    for row, (iteration, own) in enumerate(zip(iterations, categories.by_iteration(), strict=True)):
        iteration["categories"] = own
        if ranks[row] != NONE:
            iteration["rank"] = ranks[row]
        if kinds:
            iteration["kind"] = kinds[row]
        if ledger.loop.is_inferred:
            iteration["inferred"] = True
    return iterations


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
    totals = sums.by_subtree(tree)
    projection = {
        "projected_ns": sum_by(visit_scope, visits.projected_ns(), len(tree)),
        "op_count": figures.operation_counts(totals),
    }
    streams = group_rows(operations.process, operations.device, operations.stream).codes
    kernels, transfers = (
        figures.kernels_by(operations, ledger.kernels, scope, categories.of_kernel),
        figures.transfers_by(operations, scope),
    )
    is_inside = sum_by(visit_scope, visits.iteration != NONE, len(tree)) > 0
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
    for kernel in kernels:
        kernel["label"] = labels[kernel["name"]]
        kernel["shapes"], kernel["stacks"] = shapes.get(row[kernel["name"]], []), stacks.get(row[kernel["name"]], [])
        if in_loop.settled_kernel_ns:
            kernel["settled_ns"] = in_loop.settled_kernel_ns[row[kernel["name"]]]
    return kernels, warnings


def _by_reason(ledger: Ledger, sums: OperationSums) -> dict[str, Figures]:
    scope, launch, direction = ledger.operations.scope, ledger.operations.launch, ledger.operations.direction
    reason = np.select([scope != ROOT, direction >= FIRST_UNIFIED_DIRECTION, launch == NONE], [3, 2, 1], 0)
    return dict(zip(REASONS, records(sums.by(reason, len(REASONS) + 1)), strict=False))


def _processes(ledger: Ledger, sums: OperationSums, iterations: list[Iteration]) -> dict[int, Process]:
    """Those that have operations or iterations, by their row in the ledger."""
    iterations_of = by_process(ledger, iterations)
    totals = records(sums.by(ledger.operations.process, len(ledger.processes)))
    return {
        process: Process(
            pid=pid,
            rank=None if rank == NONE else rank,
            total=total,
            iteration_summary=summarize_iterations(iterations_of.get(process, [])),
        )
        for process, ((_, pid, rank), total) in enumerate(zip(ledger.processes.rows(), totals, strict=True))
        if operation_count(total) or process in iterations_of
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


def _span(ledger: Ledger) -> tuple[int, int]:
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
    }
    required = (key for key in Provenance.__annotations__ if key in Provenance.__required_keys__)
    return cast(Provenance, dict.fromkeys(required) | known)
