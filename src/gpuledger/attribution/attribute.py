"""Books every operation, exactly once, to the scope that launched it.

operation ──correlation id──► launch call ──thread and time──► visit ──names on its chain──► scope
"""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pyarrow as pa

from gpuledger.attribution.child_kernels import place_children
from gpuledger.attribution.launches import NO_WAIT, find_launches, find_waits, has_timestamps, of_launch
from gpuledger.attribution.ledger import BookedCalls, BookedOperations, BookedRanges, Ledger, Names, Visits
from gpuledger.attribution.nesting import Axis, make_axis
from gpuledger.attribution.placing import Events, place
from gpuledger.attribution.ranges import NestedRanges, nest_ranges
from gpuledger.attribution.scopes import ScopeTree, build_scopes
from gpuledger.attribution.visits import VisitTree
from gpuledger.columns.grouping import max_by, min_by
from gpuledger.columns.table import Column
from gpuledger.columns.trees import ROOT, depths, levels, nearest_marked
from gpuledger.common.tuning import release_memory
from gpuledger.config.analysis import Scopes
from gpuledger.trace.model import NONE, Operations, Ranges, Trace


def attribute(trace: Trace, settings: Scopes) -> Ledger:
    """`trace` is left as it is. Pass the only reference to it, and its ranges' memory is freed halfway."""
    axis = _axis_of(trace)
    with ThreadPoolExecutor(1) as pool:
        nesting_job = pool.submit(nest_ranges, trace.ranges, trace.range_names, trace.threads, axis, settings)
        trace = replace(trace, ranges=Ranges.from_rows(), range_names=pa.chunked_array([], pa.large_string()))
        launch = find_launches(trace)
        wait, timed = find_waits(trace, launch), has_timestamps(trace, launch)
        is_placed = wait != NO_WAIT
        is_placed[launch[launch != NONE]] = True
        placed = np.flatnonzero(is_placed)
        ranges = nesting_job.result()
    release_memory()  # the range names were most of the trace
    placement = place(_events(trace, placed), ranges, trace.threads, axis, settings)
    release_memory()

    call_visit, leader = np.full(len(trace.calls), ROOT, np.int32), np.full(len(trace.calls), NONE, np.int32)
    call_visit[placed], leader[placed] = placement.event_visit[: len(placed)], placement.leader[: len(placed)]
    operation_visit = of_launch(call_visit, launch, ROOT)
    scopes, visits = _describe_visits(placement.visits, ranges, trace.operations, operation_visit, timed)
    operations = BookedOperations(
        **trace.operations.columns(),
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
        call_names=Names.from_rows([(name,) for name in trace.call_names]),
        stack_frames=trace.stack_frames,
        ranges=BookedRanges(
            start=ranges.start,
            end=ranges.end,
            thread=ranges.thread,
            parent=ranges.nesting.parent,
            scope=visits.scope[placement.range_visit],
        ),
        range_names=Names(np.array(ranges.recorded_names, object)),
        visits=visits,
        scopes=scopes,
        iterations=ranges.iterations,
        child_kernels=place_children(trace, operations, visits.scope[placement.event_visit[len(placed) :]]),
    )


def _axis_of(trace: Trace) -> Axis:
    bounds = trace.child_marks.time.tolist()
    for table in (trace.operations, trace.calls, trace.ranges):
        if len(table):
            bounds += [int(table.start.min()), int(table.end.max())]
            # An inverted range still has a start on the axis.
            bounds += [] if table is trace.operations else [int(table.start.max())]
    return make_axis(max(len(trace.threads), len(trace.processes)), min(bounds, default=0), max(bounds, default=0))


def _events(trace: Trace, call_rows: Column) -> Events:
    """These calls, followed by the marks of kernels launched from the device."""
    calls, marks = trace.calls, trace.child_marks
    return Events(
        thread=np.concatenate([calls.thread[call_rows], marks.thread]),
        start=np.concatenate([calls.start[call_rows], marks.time]),
        end=np.concatenate([calls.end[call_rows], marks.time]),
    )


def _describe_visits(
    tree: VisitTree, ranges: NestedRanges, operations: Operations, operation_visit: Column, timed: Column
) -> tuple[ScopeTree, Visits]:
    by_level = levels(depths(tree.parent))
    with ThreadPoolExecutor(1) as pool:
        projection = pool.submit(_project, tree, by_level, operations, operation_visit, timed)
        own = ranges.iteration[tree.range]
        iteration = pool.submit(lambda: own[nearest_marked(tree.parent, own != NONE)])
        start, end = _clipped(tree, by_level, ranges)
        scopes, scope = build_scopes(tree.parent, by_level, ranges.name[tree.range], start, ranges.names)
    first, last = projection.result()
    # Near the visit's own times, an empty projection takes a few bits on the disk and not 16 bytes.
    is_empty = first > last
    np.copyto(first, start, where=is_empty)
    np.subtract(start, 1, out=last, where=is_empty)
    return scopes, Visits(scope, iteration.result(), ranges.thread[tree.range], start, end, first, last)


def _clipped(tree: VisitTree, by_level: list[Column], ranges: NestedRanges) -> tuple[Column, Column]:
    """Each visit's start and end. It lasts as long as all the ranges on its chain are open."""
    start, end = ranges.start[tree.range], ranges.end[tree.range]
    for level in by_level[2:]:
        parent = tree.parent[level]
        start[level], end[level] = np.maximum(start[level], start[parent]), np.minimum(end[level], end[parent])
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
