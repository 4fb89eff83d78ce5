"""Books every operation, exactly once, to the scope that launched it."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
import pandas as pd

from gpuledger.config.analysis import Scopes
from gpuledger.ledger import launches
from gpuledger.ledger.following import NO_LEADER, find_leaders
from gpuledger.ledger.intervals import EARLIEST, LATEST, max_by, min_by, run_starts
from gpuledger.ledger.launches import NO_CALL, of_launch
from gpuledger.ledger.naming import HIDDEN, Naming, name_ranges
from gpuledger.ledger.nesting import (
    ROOT,
    Axis,
    Nesting,
    depths,
    levels,
    nearest_marked,
    nest,
    sort_order,
    thread_axis,
)
from gpuledger.ledger.scopes import ScopeTree, build_scopes
from gpuledger.ledger.visits import Visits, graft, locate, prune, visits_of
from gpuledger.trace.model import ID_BITS, UNCLOSED, Column, Trace, column

NO_ITERATION = -1


@dataclass
class Ledger:
    trace: Trace
    # The trace's columns, in time order, and: launch (a row of `calls`), timed, duration, scope, iteration, followed.
    operations: pd.DataFrame
    # One row a call, and: wait, scope, iteration, leader (the thread it followed).
    calls: pd.DataFrame
    # The ranges that count, behind the root: start, end, thread, scope.
    ranges: pd.DataFrame
    # scope, iteration, thread, start, end, and the first start and last end of the operations launched inside.
    visits: pd.DataFrame
    # process, thread, start, end, index, warmup; by process and start.
    iterations: pd.DataFrame
    scopes: ScopeTree
    axis: Axis
    nesting: Nesting
    recorded_names: list[str]
    mark_scopes: Column  # of the trace's child marks


def attribute(trace: Trace, settings: Scopes) -> Ledger:
    with ThreadPoolExecutor(1) as pool:
        naming_job = pool.submit(name_ranges, trace.range_names, column(trace.ranges, "name"), settings)
        operations, calls = _join_launches(trace)
        naming = naming_job.result()
    # Calls and child marks are placed in the same way, so they go through together.
    mark_time = np.array([mark.time for mark in trace.child_marks], np.int64)
    mark_thread = np.array([mark.thread for mark in trace.child_marks], np.int64)
    is_placed = column(calls, "wait") != launches.NO_WAIT
    is_placed[column(operations, "launch")[column(operations, "launch") != NO_CALL]] = True
    placed = np.flatnonzero(is_placed)
    events = {
        name: np.concatenate([column(calls, name)[placed], of_marks])
        for name, of_marks in (("thread", mark_thread), ("start", mark_time), ("end", mark_time))
    }

    axis, ranges, nesting = _nest_ranges(trace, naming, operations, calls, events)
    iterations, range_iteration = _find_iterations(ranges, nesting, settings.warmup)
    following = iterations if settings.threads == "follow" else iterations[:0]
    visits, range_visit, event_visit, leader = _place(events, ranges, axis, nesting, following)

    visit_levels = levels(depths(visits.parent))
    start, end = _clipped(visits, visit_levels, ranges)
    scopes, visit_scope = build_scopes(
        visits.parent, visit_levels, column(ranges, "name")[visits.range], start, naming.names
    )
    own_iteration = range_iteration[visits.range]
    visit_iteration = own_iteration[nearest_marked(visits.parent, own_iteration != NO_ITERATION)]

    call_visit, call_leader = np.zeros(len(calls), np.int32), np.full(len(calls), NO_LEADER)
    call_visit[placed], call_leader[placed] = event_visit[: len(placed)], leader[: len(placed)]
    calls["scope"], calls["iteration"], calls["leader"] = (
        visit_scope[call_visit],
        visit_iteration[call_visit],
        call_leader,
    )
    launch = column(operations, "launch")
    operation_visit = of_launch(call_visit, launch, ROOT)
    operations["scope"], operations["iteration"] = visit_scope[operation_visit], visit_iteration[operation_visit]
    operations["followed"] = of_launch(call_leader != NO_LEADER, launch, False)
    ranges["scope"] = visit_scope[range_visit]

    first, last = _project(visits, visit_levels, operation_visit, operations)
    visit_columns = {
        "scope": visit_scope,
        "iteration": visit_iteration,
        "thread": column(ranges, "thread")[visits.range],
    }
    visit_frame = pd.DataFrame(visit_columns | {"start": start, "end": end, "first": first, "last": last}, copy=False)
    mark_scopes = visit_scope[event_visit[len(placed) :]]
    return Ledger(
        trace, operations, calls, ranges, visit_frame, iterations, scopes, axis, nesting, naming.recorded, mark_scopes
    )


def _join_launches(trace: Trace) -> tuple[pd.DataFrame, pd.DataFrame]:
    calls = launches.distinct_calls(trace.calls)
    launch = launches.find_launches(trace.operations, calls)
    calls["wait"] = launches.find_waits(trace, calls, launch)
    columns = {name: column(trace.operations, name) for name in trace.operations.columns}
    timed = launches.has_timestamps(trace.operations, calls, launch)
    columns |= {"launch": launch, "timed": timed, "duration": np.where(timed, columns["end"] - columns["start"], 0)}
    order = sort_order(
        columns["start"], columns["end"], (columns["correlation"] << 12) + columns["stream"] + columns["process"]
    )
    return pd.DataFrame({name: values[order] for name, values in columns.items()}, copy=False), calls


def _nest_ranges(
    trace: Trace, naming: Naming, operations: pd.DataFrame, calls: pd.DataFrame, events: dict[str, Column]
) -> tuple[Axis, pd.DataFrame, Nesting]:
    start, end, thread = (column(trace.ranges, name) for name in ("start", "end", "thread"))
    timed = column(operations, "timed")
    times = [start, end[end >= start], column(calls, "start"), column(calls, "end"), events["start"]]
    times += [column(operations, "start")[timed], column(operations, "end")[timed]]
    bounds = [int(bound) for values in times if len(values) for bound in (values.min(), values.max())] or [0]
    axis = thread_axis(np.union1d(pd.unique(thread), pd.unique(events["thread"])), min(bounds), max(bounds))

    end = np.where(end == UNCLOSED, max(bounds), end)
    rows = np.flatnonzero((end >= start) & (naming.name != HIDDEN))
    offset = axis.offset(thread[rows])
    start_key, end_key = start[rows] + offset, end[rows] + offset
    # Of identical intervals an iteration is the outer one, and the others go by name.
    order = sort_order(start_key, end_key, np.where(naming.is_iteration, -1, naming.name)[rows])
    rows = rows[order]
    columns = {
        "start": np.concatenate([[EARLIEST], start[rows]]),
        "end": np.concatenate([[LATEST], end[rows]]),
        "thread": np.concatenate([[0], thread[rows]]),
        "name": np.concatenate([[0], naming.name[rows]], dtype=np.int32),
        "is_iteration": np.concatenate([[False], naming.is_iteration[rows]]),
    }
    return axis, pd.DataFrame(columns, copy=False), nest(start_key[order], end_key[order])


def _find_iterations(ranges: pd.DataFrame, nesting: Nesting, warmup: int) -> tuple[pd.DataFrame, Column]:
    """The matching ranges that lie inside no other; and for each range, the iteration that it is."""
    rows = np.flatnonzero(column(ranges, "is_iteration"))
    ends = nesting.end[rows]
    rows = rows[ends > np.maximum.accumulate(np.concatenate([[EARLIEST], ends]))[:-1]]
    thread, start = column(ranges, "thread")[rows], column(ranges, "start")[rows]
    rows = rows[np.lexsort((thread, start, thread >> ID_BITS))]
    columns = {name: column(ranges, name)[rows] for name in ("thread", "start", "end")}
    process = columns["thread"] >> ID_BITS
    firsts = run_starts(process)
    index = np.arange(len(rows)) - np.repeat(firsts, np.diff(firsts, append=len(rows)))
    range_iteration = np.full(len(ranges), NO_ITERATION, np.int32)
    range_iteration[rows] = np.arange(len(rows))
    return pd.DataFrame(columns | {"process": process, "index": index, "warmup": index < warmup}), range_iteration


def _place(
    events: dict[str, Column], ranges: pd.DataFrame, axis: Axis, nesting: Nesting, iterations: pd.DataFrame
) -> tuple[Visits, Column, Column, Column]:
    """The visits; each range's and each event's own; and the thread that each event followed."""
    leader = np.full(len(events["thread"]), NO_LEADER)
    helper_ranges, range_leader = np.zeros(0, np.intp), np.zeros(0, np.int64)
    if len(iterations):
        leader = find_leaders(iterations, axis, events["thread"], events["start"], events["end"])
        # A followed thread's ranges move with its launches, so that they are not listed a second time, empty.
        helper_ranges = np.flatnonzero(
            np.isin(column(ranges, "thread"), pd.unique(events["thread"][leader != NO_LEADER]))
        )
        helper_ranges = helper_ranges[helper_ranges != ROOT]
        range_leader = find_leaders(
            iterations, axis, *(column(ranges, n)[helper_ranges] for n in ("thread", "start", "end"))
        )
    followed, moved = np.flatnonzero(leader != NO_LEADER), helper_ranges[range_leader != NO_LEADER]

    # Every event on its own thread, then what is followed on its leader's.
    thread = np.concatenate([events["thread"], leader[followed], range_leader[range_leader != NO_LEADER]])
    start, end = (
        np.concatenate([events[name], events[name][followed], column(ranges, name)[moved]]) + axis.offset(thread)
        for name in ("start", "end")
    )
    visits = visits_of(nesting)
    innermost = np.concatenate([visits.range, nesting.innermost(start, end)])
    found = locate(visits, nesting, innermost, np.concatenate([nesting.end, end]))
    own, base = np.split(found, [len(ranges) + len(leader)])
    if base.size:
        guests = np.concatenate([len(ranges) + followed, moved])
        own[guests] = graft(visits, base, own[guests])
    visits, number = prune(visits, own)
    return visits, number[own[: len(ranges)]], number[own[len(ranges) :]], leader


def _clipped(visits: Visits, visit_levels: list[Column], ranges: pd.DataFrame) -> tuple[Column, Column]:
    """A visit lasts as long as all the ranges on its path are open."""
    start, end = column(ranges, "start")[visits.range], column(ranges, "end")[visits.range]
    for level in visit_levels[2:]:
        start[level] = np.maximum(start[level], start[visits.parent[level]])
        end[level] = np.minimum(end[level], end[visits.parent[level]])
    start[ROOT] = end[ROOT] = 0
    return start, end


def _project(
    visits: Visits, visit_levels: list[Column], operation_visit: Column, operations: pd.DataFrame
) -> tuple[Column, Column]:
    timed, count = column(operations, "timed"), len(visits.parent)
    first = min_by(operation_visit[timed], column(operations, "start")[timed], count)
    last = max_by(operation_visit[timed], column(operations, "end")[timed], count)
    for level in reversed(visit_levels[1:]):
        np.minimum.at(first, visits.parent[level], first[level])
        np.maximum.at(last, visits.parent[level], last[level])
    return first, last
