"""Books every operation, exactly once, to the scope that launched it.

operation ──correlation id──► launch call ──thread and time──► visit ──names on its chain──► scope
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from gpuledger.attribution.child_kernels import place_children
from gpuledger.attribution.code.booking import BookedCode, book_code
from gpuledger.attribution.code.tables import BookedAllocations
from gpuledger.attribution.collectives import with_nccl
from gpuledger.attribution.excerpt import take_excerpt, within_period
from gpuledger.attribution.launches import NO_WAIT, find_launches, find_waits, has_timestamps, of_launch
from gpuledger.attribution.ledger import (
    BookedCalls,
    BookedOperations,
    BookedRanges,
    Iterations,
    Ledger,
    LoopSearch,
    Names,
    Visits,
)
from gpuledger.attribution.loops.inferring import booked_by_time, infer_iterations
from gpuledger.attribution.loops.named import find_iteration_pattern
from gpuledger.attribution.nesting import Axis, make_axis
from gpuledger.attribution.ranges.background import find_background_threads
from gpuledger.attribution.ranges.naming import DistinctNames, distinct_names
from gpuledger.attribution.ranges.operators import code_in_ranges
from gpuledger.attribution.ranges.placing import Events, Following, place
from gpuledger.attribution.ranges.sorting import NestedRanges, nest_ranges
from gpuledger.attribution.ranges.visits import VisitTree
from gpuledger.attribution.replays import Replays, book_replays
from gpuledger.attribution.scopes import ScopeTree, build_scopes
from gpuledger.columns.grouping import max_by, min_by, run_ends, run_starts
from gpuledger.columns.table import Column
from gpuledger.columns.trees import ROOT, depths, levels, nearest_marked
from gpuledger.common.threads import side_by_side
from gpuledger.config.analysis import Scopes
from gpuledger.trace.model import NONE, PEER_CALL, HostEvents, Operations, Ranges, Trace
from gpuledger.trace.mpi import with_mpi_ranges


class _Named(NamedTuple):
    trace: Trace
    plain: DistinctNames  # of its ranges, without their counters


def attribute(trace: Trace, settings: Scopes) -> Ledger:
    """`trace` is left as it is. Pass the only reference to it, and its ranges' memory is freed halfway."""
    trace, period = with_mpi_ranges(trace), None
    if settings.from_ns is not None or settings.to_ns is not None:
        trace, period = take_excerpt(trace, settings)
    trace, nccl_launches = with_nccl(trace)
    if trace.source.steps and not settings.iteration:
        settings = settings.model_copy(update={"iteration": trace.source.steps})
    book = _with_found_loop if settings.find_iterations and not settings.iteration else _book
    for_code = [_Named(trace, distinct_names(trace.range_names, trace.ranges.name, drop_counters=True))]
    for_scopes = for_code.copy()
    del trace
    booked, ledger = side_by_side(
        lambda: _book_code(*for_code.pop(), settings), lambda: book(for_scopes.pop(), settings)
    )
    code, of_calls, of_allocations = booked
    of_operations = {name: of_launch(values, ledger.operations.launch, ROOT) for name, values in of_calls.items()}
    ledger = replace(
        ledger,
        **code._asdict(),
        operations=replace(ledger.operations, **of_operations),
        allocations=replace(ledger.allocations, **of_allocations),
        nccl_launches=nccl_launches,
    )
    return within_period(ledger, period) if period else ledger


def _book_code(
    trace: Trace, plain: DistinctNames, settings: Scopes
) -> tuple[BookedCode, dict[str, Column], dict[str, Column]]:
    """The tables of code; and the operator, module and source of each API call, and of each allocation."""
    axis, threads, calls, allocations = _axis_of(trace), trace.threads, trace.calls, trace.allocations
    recorded = (
        trace.code if trace.source.profiler == "torch" else code_in_ranges(trace.ranges, trace.range_names, plain)
    )
    del trace
    code = book_code(recorded, threads, axis, settings.frameworks)
    return (
        code,
        code.columns_for(axis, calls.thread, calls.start, calls.end),
        code.columns_for(axis, allocations.thread, allocations.time, allocations.time),
    )


def _with_found_loop(named: _Named, settings: Scopes) -> Ledger:
    ledger = _book(named, settings)
    if pattern := find_iteration_pattern(ledger):
        # Iterations decide how ranges are named and which threads are followed, so all is booked again.
        del ledger
        ledger = _book(named, settings.model_copy(update={"iteration": pattern}))
        return replace(ledger, loop=LoopSearch("ranges", pattern))
    iterations, search = infer_iterations(ledger, settings.warmup)
    if not len(iterations):
        return replace(ledger, loop=search)
    is_background = find_background_threads(ledger, ledger.operations.launch, iterations)
    has_helpers = np.count_nonzero(np.bincount(ledger.calls.thread)) > len(set(iterations.thread.tolist()))
    if has_helpers and len(ledger.ranges) > 1 and settings.threads == "follow":
        del ledger
        ledger = _book(named, settings, Following(_whole_loops(iterations), is_background))
    return replace(booked_by_time(ledger, iterations, is_background), loop=search)


def _whole_loops(iterations: Iterations) -> Iterations:
    """One row for each process. Inferred iterations may be cut in the middle of a helper's work."""
    return replace(iterations.take(run_starts(iterations.process)), end=iterations.end[run_ends(iterations.process)])


def _book(named: _Named, settings: Scopes, following: Following | None = None) -> Ledger:
    trace, axis = named.trace, _axis_of(named.trace)
    ranges = nest_ranges(*named, axis, settings)
    # The recorded ranges and their names were most of the trace's memory.
    del named
    trace = replace(trace, ranges=Ranges.from_rows(), range_names=pa.chunked_array([], pa.large_string()))
    launch = find_launches(trace)
    wait, timed = find_waits(trace, launch), has_timestamps(trace, launch)
    is_placed = wait != NO_WAIT
    is_placed[launch[launch != NONE]] = True
    placed = np.flatnonzero(is_placed)
    nodes, allocating = _recorded_nodes(trace, axis), np.flatnonzero(trace.allocations.thread != NONE)
    leading = ranges.leading.take(slice(None if settings.threads == "follow" else 0))
    following = following or Following(leading, find_background_threads(trace, launch, leading))
    placement = place(_events(trace, placed, nodes, allocating), ranges, following, trace.threads, axis, settings)

    call_visit, leader = np.full(len(trace.calls), ROOT, np.int32), np.full(len(trace.calls), NONE, np.int32)
    call_visit[placed], leader[placed] = placement.event_visit[: len(placed)], placement.leader[: len(placed)]
    counts = np.cumsum([len(placed), len(trace.child_marks), len(nodes)])
    allocation_visit = np.full(len(trace.allocations), ROOT, np.int32)
    _, mark_visit, node_visit, allocation_visit[allocating] = np.split(placement.event_visit, counts)
    captured_in = np.full(len(trace.graph_nodes) + 1, ROOT, np.int32)  # the last entry is for NONE
    captured_in[nodes] = ROOT if settings.books_as_nsys_does else node_visit
    replays = book_replays(placement.visits, ranges, call_visit, launch, captured_in[trace.operations.node])
    operation_visit = replays.operation_visit
    scopes, visits = _describe_visits(replays, ranges, trace, timed)
    operations = BookedOperations(
        **trace.operations.given_columns(),
        launch=launch,
        timed=timed,
        duration=np.where(timed, trace.operations.end - trace.operations.start, 0),
        scope=visits.scope[operation_visit],
        iteration=visits.iteration[operation_visit],
        followed=of_launch(leader != NONE, launch, False),
    )
    calls = BookedCalls(
        **trace.calls.columns(),
        wait=wait,
        scope=visits.scope[call_visit],
        iteration=visits.iteration[call_visit],
        leader=leader,
    )
    return Ledger(
        source=trace.source,
        axis=axis,
        range_counts=ranges.counts,
        processes=trace.processes,
        threads=trace.threads,
        devices=trace.devices,
        operations=operations,
        kernels=trace.kernels,
        shapes=trace.shapes,
        calls=calls,
        call_names=trace.call_names,
        stack_frames=trace.stack_frames,
        ranges=BookedRanges(
            start=ranges.start,
            end=ranges.end,
            thread=ranges.thread,
            parent=ranges.nesting.parent,
            scope=visits.scope[placement.range_visit],
            **({} if ranges.payload is None else {"payload": ranges.payload}),
        ),
        range_names=Names(np.array(ranges.recorded_names, object)),
        visits=visits,
        scopes=scopes,
        iterations=ranges.iterations,
        child_kernels=place_children(trace, operations, visits.scope[mark_visit]),
        host_events=_on_axis(trace.host_events, axis),
        gpu_samples=trace.gpu_samples,
        orderings=trace.orderings,
        streams=trace.streams,
        allocations=BookedAllocations(
            **trace.allocations.given_columns(),
            scope=visits.scope[allocation_visit],
            iteration=visits.iteration[allocation_visit],
        ),
    )


def _axis_of(trace: Trace) -> Axis:
    code, allocated = trace.code, trace.allocations.time
    bounds = [*trace.child_marks.time.tolist(), *allocated[:1].tolist(), *allocated[-1:].tolist()]
    for table in (
        trace.operations,
        trace.calls,
        trace.ranges,
        trace.host_events.take(trace.host_events.kind == PEER_CALL),
        code.operator_calls,
        code.module_calls,
        code.python_calls,
    ):
        if len(table):
            bounds += [int(table.start.min()), int(table.end.max())]
            # An inverted range still has a start on the axis.
            bounds += [] if table is trace.operations else [int(table.start.max())]
    return make_axis(max(len(trace.threads), len(trace.processes)), min(bounds, default=0), max(bounds, default=0))


def _on_axis(events: HostEvents, axis: Axis) -> HostEvents:
    """They can begin long before a thread's first CUDA call, and end after its last."""
    start, end = (np.clip(times, axis.origin, axis.latest) for times in (events.start, events.end))
    return replace(events, start=start, end=end).take(end > start)


def _recorded_nodes(trace: Trace, axis: Axis) -> Column:
    nodes = trace.graph_nodes
    return np.flatnonzero((nodes.thread != NONE) & (nodes.time >= axis.origin) & (nodes.time <= axis.latest))


def _events(trace: Trace, call_rows: Column, node_rows: Column, allocation_rows: Column) -> Events:
    """These calls, the marks of kernels launched from the device, the capture of these nodes, and these allocations."""
    calls, instants = (
        trace.calls,
        (trace.child_marks, trace.graph_nodes.take(node_rows), trace.allocations.take(allocation_rows)),
    )
    times = [table.time for table in instants]
    return Events(
        thread=np.concatenate([calls.thread[call_rows], *(table.thread for table in instants)]),
        start=np.concatenate([calls.start[call_rows], *times]),
        end=np.concatenate([calls.end[call_rows], *times]),
    )


def _describe_visits(replays: Replays, ranges: NestedRanges, trace: Trace, timed: Column) -> tuple[ScopeTree, Visits]:
    tree = replays.visits
    by_level, replayed = levels(depths(tree.parent)), slice(len(tree) - len(replays.launch), None)
    first, last = _project(tree, by_level, trace.operations, replays.operation_visit, timed)
    marked = ranges.iteration[tree.range]
    iteration = marked[nearest_marked(tree.parent, marked != NONE)]
    start, end = _clipped(tree, by_level, ranges)
    # A graph's scopes are listed in the order of their capture, and take none of the host's time when replayed.
    start[replayed] = ranges.start[tree.range[replayed]]
    scopes, scope = build_scopes(tree.parent, by_level, ranges.name[tree.range], start, ranges.names)
    start[replayed] = end[replayed] = trace.calls.start[replays.launch]
    # Near the visit's own times, an empty projection takes a few bits on the disk and not 16 bytes.
    is_empty = first > last
    np.copyto(first, start, where=is_empty)
    np.subtract(start, 1, out=last, where=is_empty)
    return scopes, Visits(scope, iteration, ranges.thread[tree.range], start, end, first, last)


def _clipped(tree: VisitTree, by_level: list[Column], ranges: NestedRanges) -> tuple[Column, Column]:
    """Each visit's start and end. It lasts as long as all the ranges on its chain are open."""
    start, end = ranges.start[tree.range], ranges.end[tree.range]
    for level in by_level[2:]:
        parent = tree.parent.take(level).astype(np.intp)
        start[level] = np.maximum(start.take(level), start.take(parent))
        end[level] = np.minimum(end.take(level), end.take(parent))
    start[ROOT] = end[ROOT] = 0
    return start, end


def _project(
    tree: VisitTree, by_level: list[Column], operations: Operations, operation_visit: Column, timed: Column
) -> tuple[Column, Column]:
    """For each visit, the first start and the last end of the operations launched inside it."""
    first = min_by(operation_visit[timed], operations.start[timed], len(tree))
    last = max_by(operation_visit[timed], operations.end[timed], len(tree))
    for level in reversed(by_level[1:]):
        parent = tree.parent[level]
        np.minimum.at(first, parent, first[level])
        np.maximum.at(last, parent, last[level])
    return first, last
