"""Makes one Trace of the several files of one capture.

A repeating capture range of nsys leaves windows on the same processes, in order. The time between two windows was not
recorded, so each begins where the one before it ended. The PyTorch profiler leaves a file for each process, and those
keep their times.
"""

from collections.abc import Sequence
from dataclasses import fields, replace
from typing import TypeVar

import numpy as np
import pyarrow as pa

from gpuledger.columns.grouping import sort_order
from gpuledger.columns.table import Column, stacked
from gpuledger.common.formatting import counted
from gpuledger.formats.analysis import NOT_TRACED_WARNINGS, ResultWarning
from gpuledger.trace.building import DeviceKey, GpuModel, Numbering, ProcessKey, ThreadKey, in_time_order, renumbering
from gpuledger.trace.code import Code, HostSpans
from gpuledger.trace.model import NONE, CallNames, Kernels, Origin, Shapes, Source, Trace

# More than the shift that analyses/gpu/stacks.py looks for, so that no call can claim another window's stack.
STACK_ID_GAP = 4
AnySpans = TypeVar("AnySpans", bound=HostSpans)


def join_windows(windows: Sequence[Trace]) -> Trace:
    if len(windows) == 1:
        return windows[0]
    starts = [window.source.origin.started_ns or 0 for window in windows]
    if are_processes := windows[0].source.profiler == "torch":
        windows = list(map(_as_a_host, windows, range(len(windows))))
    processes = [[ProcessKey(host, pid) for host, pid, _ in window.processes.rows()] for window in windows]
    threads = [
        [ThreadKey(own[process], tid) for process, tid in window.threads.rows()]
        for window, own in zip(windows, processes, strict=True)
    ]
    devices = [{DeviceKey(*row[:2]): GpuModel(*row[2:]) for row in window.devices.rows()} for window in windows]
    gpu_models = {key: model for own in devices for key, model in own.items()}
    numbering = Numbering((k for own in threads for k in own), (k for own in processes for k in own), gpu_models)
    kernels = sorted({row for window in windows for row in window.kernels.rows()})
    shapes = sorted({row for window in windows for row in window.shapes.rows()})
    call_names = sorted({row for window in windows for row in window.call_names.rows()})

    moved: list[Trace] = []
    joins, ends, names_before, stacks_before, nodes_before = list[int](), list[int](), 0, 0, 0
    for window, own_processes, own_threads, own_devices in zip(windows, processes, threads, devices, strict=True):
        (first, last), shift = _extent(window), 0
        if are_processes:
            shift = starts[len(moved)] - min(starts)
        elif ends and first is not None:
            joins.append(max(ends) + 1)
            shift = joins[-1] - first
        thread, process = numbering.thread_ids(own_threads), renumbering(own_processes, numbering.process)
        operations, calls, ranges = window.operations, window.calls, window.ranges
        gpu_shift = np.where((operations.start == 0) & (operations.end == 0), 0, shift)
        marks, frames = window.child_marks, window.stack_frames
        nodes, device = window.graph_nodes, renumbering(own_devices, numbering.device)
        # What lies beyond a window's own events would fall into its neighbours.
        events, samples, allocations = window.host_events, window.gpu_samples, window.allocations
        events = events.take((events.start >= (first or 0)) & (events.end <= (last or 0)))
        samples = samples.take((samples.time >= (first or 0)) & (samples.time <= (last or 0)))
        moved.append(
            replace(
                window,
                operations=replace(
                    operations,
                    start=operations.start + gpu_shift,
                    end=operations.end + gpu_shift,
                    process=process[operations.process],
                    device=device[operations.device],
                    node=np.where(operations.node == NONE, NONE, operations.node + nodes_before),
                    kernel=renumbering(window.kernels.rows(), kernels)[operations.kernel],
                    shape=renumbering(window.shapes.rows(), shapes)[operations.shape],
                ),
                calls=replace(
                    calls,
                    start=calls.start + shift,
                    end=calls.end + shift,
                    thread=thread[calls.thread],
                    name=renumbering(window.call_names.rows(), call_names)[calls.name],
                    stack=np.where(calls.stack == NONE, NONE, calls.stack + stacks_before),
                ),
                ranges=replace(
                    ranges,
                    start=ranges.start + shift,
                    end=ranges.end + shift,
                    thread=thread[ranges.thread],
                    name=ranges.name + names_before,
                ),
                child_marks=replace(marks, time=marks.time + shift, thread=thread[marks.thread]),
                stack_frames=replace(frames, stack=frames.stack + stacks_before),
                graph_nodes=replace(nodes, time=nodes.time + shift, thread=np.append(thread, NONE)[nodes.thread]),
                host_events=replace(
                    events, start=events.start + shift, end=events.end + shift, thread=thread[events.thread]
                ),
                gpu_samples=replace(samples, device=device[samples.device], time=samples.time + shift),
                orderings=replace(window.orderings, process=process[window.orderings.process]),
                streams=replace(window.streams, process=process[window.streams.process]),
                code=_moved_code(window.code, shift, thread, [earlier.code for earlier in moved]),
                allocations=replace(
                    allocations,
                    time=allocations.time + shift,
                    process=process[allocations.process],
                    thread=np.append(thread, NONE)[allocations.thread],
                ),
                collective_facts=replace(window.collective_facts, process=process[window.collective_facts.process]),
            )
        )
        if (end := _extent(moved[-1])[1]) is not None:
            ends.append(end)
        names_before, nodes_before = names_before + len(window.range_names), nodes_before + len(nodes)
        stacks_before += int(max(frames.stack.max(initial=0), calls.stack.max(initial=0))) + STACK_ID_GAP
    samples = stacked([window.gpu_samples for window in moved])
    calls, allocations = stacked([window.calls for window in moved]), stacked([window.allocations for window in moved])
    ranks = {"rank": np.concatenate([window.processes.rank for window in windows])} if are_processes else {}
    return Trace(
        source=_joined_source(windows, joins),
        processes=replace(numbering.processes(), **ranks),
        threads=numbering.threads(),
        devices=numbering.devices(gpu_models.__getitem__),
        operations=in_time_order(stacked([window.operations for window in moved])),
        kernels=Kernels.from_rows(kernels),
        shapes=Shapes.from_rows(shapes),
        calls=calls.take(sort_order(calls.start, calls.end)) if are_processes else calls,
        call_names=CallNames.from_rows(call_names),
        ranges=stacked([window.ranges for window in moved]),
        range_names=pa.chunked_array([c for window in moved for c in window.range_names.chunks], pa.large_string()),
        stack_frames=stacked([window.stack_frames for window in moved]),
        child_marks=stacked([window.child_marks for window in moved]),
        graph_nodes=stacked([window.graph_nodes for window in moved]),
        host_events=stacked([window.host_events for window in moved]),
        gpu_samples=samples.take(np.argsort(samples.device, kind="stable")),
        orderings=stacked([window.orderings for window in moved]),
        streams=stacked([window.streams for window in moved]),
        code=Code(*(stacked([getattr(window.code, table.name) for window in moved]) for table in fields(Code))),
        allocations=allocations.take(np.argsort(allocations.time, kind="stable")),
        collective_facts=stacked([window.collective_facts for window in moved]),
    )


def _as_a_host(trace: Trace, host: int) -> Trace:
    """Each process numbers the GPUs that it can see from 0, so one number need not mean one GPU."""
    return replace(
        trace,
        processes=replace(trace.processes, host=np.full(len(trace.processes), host)),
        devices=replace(trace.devices, host=np.full(len(trace.devices), host)),
    )


def _moved_code(code: Code, shift: int, thread: Column, earlier: list[Code]) -> Code:
    def moved(calls: AnySpans, labels: str) -> AnySpans:
        times = {"start": calls.start + shift, "end": calls.end + shift}
        return replace(calls, **times, thread=thread[calls.thread], label=calls.label + count(labels))

    def count(table: str) -> int:
        return sum(len(getattr(own, table)) for own in earlier)

    caller = code.functions.caller
    return replace(
        code,
        operator_calls=moved(code.operator_calls, "operators"),
        module_calls=moved(code.module_calls, "module_names"),
        python_calls=moved(code.python_calls, "functions"),
        functions=replace(code.functions, caller=np.where(caller == NONE, NONE, caller + count("functions"))),
    )


def _extent(trace: Trace) -> tuple[int | None, int | None]:
    """Its first and its last valid time."""
    tables = trace.operations, trace.calls, trace.ranges
    valid = [(table, (table.end >= table.start) & (table.end != 0)) for table in tables]
    firsts = [int(table.start[rows].min()) for table, rows in valid if rows.any()]
    lasts = [int(table.end[rows].max()) for table, rows in valid if rows.any()]
    return min(firsts, default=None), max(lasts, default=None)


def _joined_source(windows: Sequence[Trace], joins: list[int]) -> Source:
    saw_cuda = any(len(window.operations) or len(window.calls) for window in windows)
    distinct = {(w["code"], w["message"]): w for window in windows for w in window.source.warnings}
    warnings = [warning for (code, _), warning in distinct.items() if not (saw_cuda and code in NOT_TRACED_WARNINGS)]
    if windows[0].source.profiler == "torch":
        started = min(window.source.origin.started_ns or 0 for window in windows)
        return replace(windows[0].source, warnings=warnings, origin=Origin(started_ns=started or None))
    message = (
        f"The capture range gave {counted(len(windows), 'report')}, which are analysed as one, end to end. "
        "The time between them was not recorded, and is in no figure."
    )
    return replace(
        windows[0].source,
        warnings=[*warnings, ResultWarning(code="reports_joined", message=message)],
        cut_off_events=sum(window.source.cut_off_events for window in windows),
        joins=joins,
    )
