"""What a reader must know before trusting a capture's figures."""

from collections.abc import Iterator

import numpy as np

from gpuledger.analyses.quality.short_runs import about_a_short_run
from gpuledger.analyses.quality.status import capture_status, waits_for_unseen_work
from gpuledger.attribution.launches import backlog, is_call, lacks_launch
from gpuledger.attribution.ledger import Ledger
from gpuledger.capture.machine.tools import OLD_NVTX_ADVICE, needs_old_nvtx
from gpuledger.columns.table import Column
from gpuledger.common.errors import nearest
from gpuledger.common.formatting import code, counted, listed, percent
from gpuledger.config.analysis import Scopes
from gpuledger.formats.analysis import ResultWarning
from gpuledger.trace.damage import is_more_than_a_few
from gpuledger.trace.model import GRAPH, NONE, CallKind


def collect_warnings(ledger: Ledger, settings: Scopes) -> list[ResultWarning]:
    warnings = [
        *ledger.source.warnings,
        *_about_ranges(ledger),
        *_about_operations(ledger),
        *_about_iterations(ledger, settings),
        *about_a_short_run(ledger),
    ]
    # nsys often grumbles about the driver and records everything all the same. It matters only if work is missing.
    lacks_work = not len(ledger.operations) or any(w["code"] == "launches_without_operations" for w in warnings)
    return [warning for warning in warnings if warning["code"] != "nsys_diagnostic" or lacks_work]


def _about_ranges(ledger: Ledger) -> Iterator[ResultWarning]:
    counts, noun = ledger.range_counts, "NVTX range" if ledger.source.profiler == "nsys" else "step"
    if counts.unclosed:
        message = (
            f"{counted(counts.unclosed, noun)} had not ended when the capture stopped. Each is taken to end there."
        )
        message += " An iteration that was cut off is in no summary." * bool(counts.cut_iterations)
        yield ResultWarning(code="unclosed_ranges", message=message)
    if counts.never_popped:
        message = (
            f"{counted(counts.never_popped, 'NVTX range')} pushed and never popped. Each is taken to end where the "
            "next begins. Look for a missing pop, or for a return or an exception that skips it."
        )
        yield ResultWarning(code="ranges_never_popped", message=message)
    if counts.interleaved:
        message = (
            f"{counted(counts.interleaved, 'start/end range')} began while another of the same kind was open on the "
            "thread, as with coroutines. The booking is ambiguous: a launch goes to the one that began last."
        )
        yield ResultWarning(code="interleaved_ranges", message=message)
    if counts.handed_over_left_out:
        ranges = counted(counts.handed_over_left_out, "NVTX range")
        message = f"{ranges} began on one thread and ended on another. As in nsys's reports, such ranges are left out."
        yield ResultWarning(code="cross_thread_ranges", message=message)
    if counts.inverted:
        message = f"{counted(counts.inverted, 'NVTX range')} left out for ending before starting."
        yield ResultWarning(code="invalid_timestamps", message=message)
    if not counts.recorded and ledger.source.capabilities.every_range:
        message = "The trace has no NVTX ranges, so there are no scopes. Add ranges, and capture with `-t cuda,nvtx`."
        if needs_old_nvtx(ledger.source.exported_by):
            message = f"The trace has no NVTX ranges, and so no scopes. If the program makes ranges: {OLD_NVTX_ADVICE}"
        yield ResultWarning(code="no_ranges", message=message)


def _about_operations(ledger: Ledger) -> Iterator[ResultWarning]:
    operations, recorded = ledger.operations, ledger.source.capabilities
    profiler, full = ("nsys", "") if ledger.source.profiler == "nsys" else ("torch", " once its buffers were full")
    if not (recorded.operations and recorded.calls):
        return  # the reader has said what is missing
    if capture_status(ledger) == "gpu_activity_missing":
        launches = counted(int(is_call(ledger, CallKind.LAUNCH).sum()), "call")
        yield ResultWarning(
            code="gpu_activity_missing",
            message=f"The program launched GPU work in {launches}, but {profiler} recorded none of it: the zeros here "
            "are not measurements. This happens on WSL2, with a profiler older than the driver, and with dynamic "
            "parallelism.",
        )
    elif waits_for_unseen_work(ledger):
        message = (
            "The program waited long in a CUDA sync, for work that was not recorded, so nothing is known about the "
            "GPU. A kernel that hangs is never recorded, and nor is one that was launched before the capture."
        )
        yield ResultWarning(code="gpu_not_traced", message=message)
    elif 0 < (lost := int(_launches_without_operations(ledger).sum())) <= ledger.source.cut_off_events:
        launches = counted(lost, "launch", "launches")
        message = (
            f"The GPU had not finished {launches} when the capture stopped. That is routine; they are not counted."
        )
        yield ResultWarning(code="cut_off_at_stop", message=message)
    elif lost:
        yield ResultWarning(
            code="launches_without_operations",
            message=f"No GPU record for {counted(lost, 'kernel or graph launch', 'kernel or graph launches')}, so "
            f"totals may be too low. The capture ended before they ran, {profiler} lost events{full}, or the "
            "program uses dynamic parallelism.",
        )
        if is_more_than_a_few(lost, len(operations)):
            message = (
                f"{percent(lost, lost + len(operations))} of the launched work was not recorded, so counts are too low."
            )
            yield ResultWarning(code="work_not_recorded", message=message)
    is_orphan = lacks_launch(ledger)
    if orphans := int(is_orphan.sum()):
        yield ResultWarning(
            code="launch_not_recorded",
            message=f"No launch call was recorded for {counted(orphans, 'operation')}, which totals include and no "
            "scope does. Usually the capture began after they were launched.",
        )
    if untimed := int((~operations.timed).sum()):
        message = f"No valid timestamps on {counted(untimed, 'operation')}: counted, but with no time."
        yield ResultWarning(code="invalid_timestamps", message=message)
        if is_more_than_a_few(untimed, len(operations)):
            message = f"{percent(untimed, len(operations))} of the operations have no time, so GPU times are too low."
            yield ResultWarning(code="damaged_trace", message=f"{message} Capture or export again.")
    if graphs := int((operations.kind == GRAPH).sum()):
        yield ResultWarning(
            code="opaque_graphs",
            message=f"{counted(graphs, 'CUDA graph launch', 'CUDA graph launches')} traced as a whole: the kernels and "
            "transfers inside are not counted. To see them, capture with `graphs: node` (`--cuda-graph-trace=node`).",
        )


def _launches_without_operations(ledger: Ledger) -> Column:
    calls, launch = ledger.calls, ledger.operations.launch
    is_lost: Column = is_call(ledger, CallKind.KERNEL_LAUNCH | CallKind.GRAPH_LAUNCH) & (calls.result == 0)
    is_lost &= calls.correlation != 0
    is_lost[launch[launch != NONE]] = False
    # While a stream is captured into a graph, launches rightly run nothing.
    begins, ends = is_call(ledger, CallKind.CAPTURE_BEGIN), is_call(ledger, CallKind.CAPTURE_END)
    process = ledger.process_of(calls.thread)
    for capturing in np.unique(process[begins]):
        own = process == capturing
        is_lost[own] &= np.cumsum(begins[own]) <= np.cumsum(ends[own])
    return is_lost


def _about_iterations(ledger: Ledger, settings: Scopes) -> Iterator[ResultWarning]:
    warmup = ledger.iterations.warmup
    if ledger.loop.why_not:
        message = f"No loop was found: {ledger.loop.why_not}. If there is one, put a range around each iteration."
        yield ResultWarning(code="no_loop", message=message)
    elif ledger.loop.is_inferred:
        time = ledger.operations.duration
        inside, total = int(time.sum(where=ledger.operations.iteration != NONE)), int(time.sum())
        message = (
            f"{counted(len(ledger.iterations), 'iteration')} are inferred from the repeating sequence of "
            f"{ledger.loop.found_in}{f', and hold {percent(inside, total)} of the GPU time' * (inside < 0.9 * total)}. "
            "Check their number against the program; a range around each would make them certain."
        )
        yield ResultWarning(code="iterations_inferred", message=message)
    if len(warmup) and (queued := len(backlog(ledger))):
        message = (
            f"The capture began with {counted(queued, 'operation')} in the queue. Figures for one iteration leave "
            "that work out, and comparisons go by those."
        )
        yield ResultWarning(code="began_mid_run", message=message)
    if ledger.range_counts.cut_iterations and not len(warmup):
        message = "The capture stopped before any iteration had ended. Capture for longer."
        if ledger.is_excerpt:
            message = "No whole iteration lies in that time. Move --from or --to."
        yield ResultWarning(code="iteration_not_found", message=message)
    elif settings.iteration and not len(warmup):
        names = nearest(settings.iteration.replace(r"\d+", "0"), ledger.range_names.name)
        message = f"No range's whole name matches the iteration pattern {code(settings.iteration)}."
        yield ResultWarning(
            code="iteration_not_found", message=message + (f" The nearest names are {listed(names)}." if names else "")
        )
    elif len(warmup) and warmup.all():
        message = f"With `warmup` at {settings.warmup}, no iteration is left to measure. Lower it, or run for longer."
        yield ResultWarning(code="all_warmup", message=message)
    if nested := ledger.range_counts.nested_iterations:
        message = (
            f"{counted(nested, 'range')} matched the iteration pattern inside an iteration; only outer ones count. "
            "If they are coroutines, use start/end ranges: an await mixes up push/pop ones, as of `nvtx.annotate`."
        )
        yield ResultWarning(code="nested_iterations", message=message)
