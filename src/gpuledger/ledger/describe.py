"""Gathers a ledger's figures into the content of analysis.json."""

from concurrent.futures import Future
from typing import Any, cast

import numpy as np
import pandas as pd

from gpuledger import __version__
from gpuledger.config.analysis import Settings
from gpuledger.ledger import caveats, checks, figures
from gpuledger.ledger.attribute import Ledger
from gpuledger.ledger.child_kernels import describe_children
from gpuledger.ledger.figures import Tally, records, sparse_records
from gpuledger.ledger.findings import find_bottlenecks
from gpuledger.ledger.host_costs import host_costs, unexplained_waits
from gpuledger.ledger.idle import IdleTime, whole_window
from gpuledger.ledger.intervals import factorize, group_codes, sum_by
from gpuledger.ledger.iterations import by_process, describe_iterations, suggest_iteration, summarize_iterations
from gpuledger.ledger.launches import NO_CALL
from gpuledger.ledger.nesting import ROOT
from gpuledger.ledger.per_iteration import per_iteration
from gpuledger.ledger.sketch import sketch_timeline
from gpuledger.ledger.stacks import stacks_by_kernel
from gpuledger.ledger.summaries import fill_from_summaries
from gpuledger.model import Analysis, Device, Figures, Gpu, Iteration, Kernel, Notice, Process, Provenance
from gpuledger.trace.csv_table import GPU_TRACE
from gpuledger.trace.model import FIRST_UNIFIED_DIRECTION, ID_MASK, Note, column

REASONS = ("outside_ranges", "launch_not_recorded", "unified_memory")


def describe(ledger: Ledger, children: pd.DataFrame, idle_job: Future[IdleTime], settings: Settings) -> Analysis:
    """Idle time is the largest independent part, so another core works on it meanwhile."""
    operations, trace = ledger.operations, ledger.trace
    everything = np.zeros(len(operations), np.int8)
    tally = Tally(operations)
    iterations = describe_iterations(ledger, tally)
    scope_columns = _scope_columns(ledger, tally)
    kernels, stack_notes = _kernels(ledger)
    idle = idle_job.result()
    root, *scopes = records(scope_columns | _idle_columns(ledger, idle))
    window, span = whole_window(list(idle.windows.values())), _span(ledger)
    notes = [*caveats.caveats(ledger, settings.scopes), *stack_notes]
    analysis = Analysis(
        schema_version=1,
        status=caveats.capture_status(ledger),
        warnings=[Notice(code=note.code, message=note.message) for note in notes],
        findings=find_bottlenecks(ledger, idle, window, iterations, settings.thresholds),
        provenance=_provenance(ledger),
        settings=settings.model_dump(include={"scopes", "thresholds"}),
        span_ns=span[1] - span[0] or None,
        totals=records(tally.by(everything, 1))[0],
        unattributed=root["self"],
        unattributed_by_reason=_by_reason(ledger, tally),
        followed=tally.of(column(operations, "followed")),
        host=root["host"],
        window=window,
        unattributed_idle_ns=root["self_idle_ns"],
        per_iteration=root["per_iteration"],
        iteration_summary=summarize_iterations(iterations),
        suggested_iteration=None if iterations else suggest_iteration(scopes),
        runs=[],
        checks=[],
        processes=_processes(ledger, tally, iterations),
        devices=_devices(ledger, tally, idle),
        kernels=kernels,
        transfers=figures.transfers_by(operations, everything).get(0, []),
        scopes=scopes,
        iterations=iterations,
        device_launched=describe_children(ledger, children),
        unexplained_waits=unexplained_waits(ledger, settings.thresholds.unexplained_wait_ns),
        metrics=[],
        timeline=sketch_timeline(ledger, iterations, span),
    )
    if GPU_TRACE in trace.facts.get("csv_reports", [GPU_TRACE]):
        analysis["checks"] = checks.balance_checks(analysis)
    else:
        fill_from_summaries(analysis, trace)
        analysis["unexplained_waits"] = []
    return analysis


def _scope_columns(ledger: Ledger, tally: Tally) -> dict[str, Any]:
    tree, operations, visits = ledger.scopes, ledger.operations, ledger.visits
    scope, visit_scope = column(operations, "scope"), column(visits, "scope")
    first, last = column(visits, "first"), column(visits, "last")
    totals = tally.by_subtree(tree)
    projection = {
        "projected_ns": sum_by(visit_scope, np.where(last >= first, last - first, 0), len(tree)),
        "op_count": figures.operation_counts(totals),
    }
    streams = group_codes(*(column(operations, name) for name in ("process", "device", "stream")))[0]
    kernels, transfers = figures.kernels_by(ledger.trace, operations, scope), figures.transfers_by(operations, scope)
    return {
        "path": tree.paths,
        "instances": sum_by(visit_scope, 1, len(tree)),
        "host_ns": sum_by(visit_scope, column(visits, "end") - column(visits, "start"), len(tree)),
        "gpu_projection": sparse_records(projection, blank=None),
        "self": sparse_records(tally.by(scope, len(tree))),
        "total": sparse_records(totals),
        "followed_count": tree.total(scope, column(operations, "followed") * column(operations, "count")),
        "stream_count": tree.distinct(scope, streams),
        "host": host_costs(ledger),
        "per_iteration": per_iteration(ledger),
        "kernels": [kernels.get(index, []) for index in range(len(tree))],
        "transfers": [transfers.get(index, []) for index in range(len(tree))],
    }


def _idle_columns(ledger: Ledger, idle: IdleTime) -> dict[str, Any]:
    return {
        "idle": sparse_records({cause: ledger.scopes.with_descendants(own) for cause, own in idle.by_scope.items()}),
        "self_idle_ns": np.sum(list(idle.by_scope.values()), axis=0),
    }


def _kernels(ledger: Ledger) -> tuple[list[Kernel], list[Note]]:
    trace, operations = ledger.trace, ledger.operations
    kernels = figures.kernels_by(trace, operations, np.zeros(len(operations), np.int8)).get(0, [])
    shapes, (stacks, notes) = figures.shapes_by_kernel(operations), stacks_by_kernel(ledger)
    index = {name: position for position, name in enumerate(trace.kernel_names)}
    for kernel in kernels:
        kernel["shapes"], kernel["stacks"] = (
            shapes.get(index[kernel["name"]], []),
            stacks.get(index[kernel["name"]], []),
        )
    return kernels, notes


def _by_reason(ledger: Ledger, tally: Tally) -> dict[str, Figures]:
    scope, launch, direction = (column(ledger.operations, name) for name in ("scope", "launch", "direction"))
    reason = np.select([scope != ROOT, direction >= FIRST_UNIFIED_DIRECTION, launch == NO_CALL], [3, 2, 1], 0)
    return dict(zip(REASONS, records(tally.by(reason, len(REASONS) + 1)), strict=False))


def _processes(ledger: Ledger, tally: Tally, iterations: list[Iteration]) -> list[Process]:
    own = column(ledger.operations, "process")
    iterations_of = by_process(ledger, iterations)
    processes = sorted({*pd.unique(own).tolist(), *iterations_of})
    totals = records(tally.by(np.searchsorted(processes, own), len(processes)))
    return [
        Process(
            pid=process & ID_MASK, total=total, iteration_summary=summarize_iterations(iterations_of.get(process, []))
        )
        for process, total in zip(processes, totals, strict=True)
    ]


def _devices(ledger: Ledger, tally: Tally, idle: IdleTime) -> list[Device]:
    codes, devices = factorize(column(ledger.operations, "device"), sort=True)
    return [
        Device(id=device, name=ledger.trace.gpu_names.get(device), total=total, window=idle.windows.get(device))
        for device, total in zip(devices.tolist(), records(tally.by(codes, len(devices))), strict=True)
    ]


def _span(ledger: Ledger) -> tuple[int, int]:
    """From the first range or operation to the end of the last."""
    timed = column(ledger.operations, "timed")
    starts, ends = (
        np.concatenate([column(ledger.ranges, name)[1:], column(ledger.operations, name)[timed]])
        for name in ("start", "end")
    )
    return (int(starts.min()), int(ends.max())) if starts.size else (0, 0)


def _provenance(ledger: Ledger) -> Provenance:
    """What the trace itself says. A capture's manifest adds the rest."""
    facts, names = ledger.trace.facts, ledger.trace.gpu_names
    used = sorted(pd.unique(column(ledger.operations, "device")).tolist())
    provenance: Any = {key: facts.get(key) for key in Provenance.__annotations__}
    provenance |= {
        "gpuledger_version": __version__,
        "synthetic": bool(facts.get("synthetic")),
        "reproduce": "",
        "traces": [],
    }
    provenance["gpus"] = [Gpu(name=names[device]) for device in used if device in names]
    return cast(Provenance, provenance)
