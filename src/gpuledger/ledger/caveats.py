"""The capture's status, and what a reader must know before trusting its figures."""

from collections.abc import Iterator

import numpy as np

from gpuledger.config.analysis import Scopes
from gpuledger.errors import nearest
from gpuledger.ledger.attribute import Ledger
from gpuledger.ledger.launches import NO_CALL, is_call
from gpuledger.model import Status
from gpuledger.trace.csv_table import API_TRACE, GPU_TRACE
from gpuledger.trace.model import FIRST_UNIFIED_DIRECTION, GRAPH, ID_BITS, Column, Note, column
from gpuledger.trace.names import KERNEL_LAUNCH_CALL, LAUNCH_CALL
from gpuledger.wording import code, counted, listed


def capture_status(ledger: Ledger) -> Status:
    if len(ledger.operations):
        return "gpu"
    return "gpu_activity_missing" if is_call(ledger.trace, ledger.calls, LAUNCH_CALL).any() else "cpu_only"


def caveats(ledger: Ledger, settings: Scopes) -> list[Note]:
    notes = [
        *ledger.trace.notes,
        *_about_operations(ledger),
        *_about_iterations(ledger, settings),
    ]
    # nsys often grumbles about the driver and records everything all the same. It matters only if work is missing.
    lacks_work = any(note.code in ("gpu_activity_missing", "launches_without_operations") for note in notes)
    return [note for note in notes if note.code != "nsys_diagnostic" or lacks_work or not len(ledger.operations)]


def _about_operations(ledger: Ledger) -> Iterator[Note]:
    operations, reports = ledger.operations, ledger.trace.facts.get("csv_reports")
    if reports is not None and not {GPU_TRACE, API_TRACE} <= set(reports):
        return  # the CSV reader has said what is missing
    if capture_status(ledger) == "gpu_activity_missing":
        launches = counted(int(is_call(ledger.trace, ledger.calls, LAUNCH_CALL).sum()), "call")
        yield Note(
            "gpu_activity_missing",
            f"The program launched GPU work in {launches}, but nsys recorded none of it: the zeros here are not "
            "measurements. This happens on WSL2, with an nsys older than the driver, and with dynamic parallelism.",
        )
    elif lost := int(_launches_without_operations(ledger).sum()):
        yield Note(
            "launches_without_operations",
            f"No GPU record for {counted(lost, 'kernel or graph launch', 'kernel or graph launches')}, so totals may "
            "be too low. The capture ended before they ran, nsys lost events, or the program uses dynamic parallelism.",
        )
    is_orphan = (column(operations, "launch") == NO_CALL) & (column(operations, "direction") < FIRST_UNIFIED_DIRECTION)
    if orphans := int(is_orphan.sum()):
        yield Note(
            "launch_not_recorded",
            f"No launch call was recorded for {counted(orphans, 'operation')}, which totals include and no scope does. "
            "Usually the capture began after they were launched.",
        )
    if untimed := int((~column(operations, "timed")).sum()):
        message = f"Zero or inverted timestamps on {counted(untimed, 'operation')}: counted, but with no time."
        yield Note("invalid_timestamps", message)
    if graphs := int((column(operations, "kind") == GRAPH).sum()):
        yield Note(
            "opaque_graphs",
            f"{counted(graphs, 'CUDA graph launch', 'CUDA graph launches')} traced as a whole: the kernels and "
            "transfers inside are not counted. To see them, capture with `graphs: node` (`--cuda-graph-trace=node`).",
        )


def _launches_without_operations(ledger: Ledger) -> Column:
    trace, calls, launch = ledger.trace, ledger.calls, column(ledger.operations, "launch")
    is_lost: Column = is_call(trace, calls, KERNEL_LAUNCH_CALL) & (column(calls, "result") == 0)
    is_lost &= column(calls, "correlation") != 0
    is_lost[launch[launch != NO_CALL]] = False
    # While a stream is captured into a graph, launches rightly run nothing.
    begins, ends = (is_call(trace, calls, f"cu(da)?Stream{edge}Capture") for edge in ("Begin", "End"))
    process = column(calls, "thread") >> ID_BITS
    for capturing in np.unique(process[begins]):
        own = process == capturing
        is_lost[own] &= np.cumsum(begins[own]) <= np.cumsum(ends[own])
    return is_lost


def _about_iterations(ledger: Ledger, settings: Scopes) -> Iterator[Note]:
    warmup = column(ledger.iterations, "warmup")
    if settings.iteration and not len(warmup):
        names = nearest(settings.iteration.replace(r"\d+", "0"), ledger.recorded_names)
        message = f"No range's whole name matches the iteration pattern {code(settings.iteration)}."
        yield Note("iteration_not_found", message + (f" The nearest names are {listed(names)}." if names else ""))
    elif len(warmup) and warmup.all():
        message = f"With `warmup` at {settings.warmup}, no iteration is left to measure. Lower it, or run for longer."
        yield Note("all_warmup", message)
    if nested := int(column(ledger.ranges, "is_iteration").sum()) - len(warmup):
        message = (
            f"{counted(nested, 'range')} matched the iteration pattern inside an iteration; only outer ones count."
        )
        yield Note("nested_iterations", message)
