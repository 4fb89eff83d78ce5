"""Books every operation, exactly once, to the scope that launched it."""

from collections.abc import Iterator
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
from gpuledger.trace.model import ID_BITS, UNCLOSED, Column, Note, Trace, column
from gpuledger.wording import counted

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
    """Takes the trace's big tables over, leaving them empty: two copies would not fit the memory target."""
    axis = _axis_of(trace)
    with ThreadPoolExecutor(1) as pool:
        nesting_job = pool.submit(_nest_ranges, trace, axis, settings)
        operations, calls = _join_launches(trace)
        placed, events = _events_to_place(trace, operations, calls)
        naming, ranges, nesting = nesting_job.result()
    iterations, range_iteration = _find_iterations(ranges, nesting, settings.warmup)
    following = iterations if settings.threads == "follow" else iterations[:0]
    visits, range_visit, event_visit, leader = _place(events, ranges, axis, nesting, following)
    call_visit, call_leader = np.zeros(len(calls), np.int32), np.full(len(calls), NO_LEADER)
    call_visit[placed], call_leader[placed] = event_visit[: len(placed)], leader[: len(placed)]
    operation_visit = of_launch(call_visit, column(operations, "launch"), ROOT)

    scopes, described = _describe_visits(visits, ranges, range_iteration, naming, operation_visit, operations)
    for table, visit in ((calls, call_visit), (operations, operation_visit)):
        table["scope"], table["iteration"] = column(described, "scope")[visit], column(described, "iteration")[visit]
    calls["leader"], ranges["scope"] = call_leader, column(described, "scope")[range_visit]
    operations["followed"] = of_launch(call_leader != NO_LEADER, column(operations, "launch"), False)
    mark_scopes = column(described, "scope")[event_visit[len(placed) :]]
    return Ledger(
        trace, operations, calls, ranges, described, iterations, scopes, axis, nesting, naming.recorded, mark_scopes
    )


def _axis_of(trace: Trace) -> Axis:
    bounds = [mark.time for mark in trace.child_marks]
    for table in (trace.operations, trace.calls, trace.ranges):
        start, end = column(table, "start"), column(table, "end")
        if len(table):
            bounds += [int(start.min()), int(start.max(where=end == UNCLOSED, initial=end.max()))]
            # An inverted call or range still has a start on the axis.
            bounds += [] if table is trace.operations else [int(start.max())]
    threads = {*pd.unique(column(trace.ranges, "thread")), *pd.unique(column(trace.calls, "thread"))}
    threads |= {mark.thread for mark in trace.child_marks}
    return thread_axis(np.array(sorted(threads), np.int64), min(bounds, default=0), max(bounds, default=0))


def _join_launches(trace: Trace) -> tuple[pd.DataFrame, pd.DataFrame]:
    calls, trace.calls = launches.distinct_calls(trace.calls), trace.calls[:0].copy()
    launch = launches.find_launches(trace.operations, calls)
    calls["wait"] = launches.find_waits(trace, calls, launch)
    timed = launches.has_timestamps(trace.operations, calls, launch)
    columns = {name: column(trace.operations, name) for name in trace.operations.columns}
    trace.operations = trace.operations[:0].copy()
    columns |= {"launch": launch, "timed": timed, "duration": np.where(timed, columns["end"] - columns["start"], 0)}
    order = sort_order(columns["start"], columns["end"], columns["correlation"], columns["process"], columns["stream"])
    return pd.DataFrame({name: columns.pop(name)[order] for name in list(columns)}, copy=False), calls


def _events_to_place(trace: Trace, operations: pd.DataFrame, calls: pd.DataFrame) -> tuple[Column, dict[str, Column]]:
    """The rows of the calls that launch or wait; and their threads and times, followed by the child marks'."""
    is_placed, launch = column(calls, "wait") != launches.NO_WAIT, column(operations, "launch")
    is_placed[launch[launch != NO_CALL]] = True
    rows = np.flatnonzero(is_placed)
    time = np.array([mark.time for mark in trace.child_marks], np.int64)
    marks = {"thread": np.array([mark.thread for mark in trace.child_marks], np.int64), "start": time, "end": time}
    return rows, {name: np.concatenate([column(calls, name)[rows], values]) for name, values in marks.items()}


def _nest_ranges(trace: Trace, axis: Axis, settings: Scopes) -> tuple[Naming, pd.DataFrame, Nesting]:
    naming = name_ranges(trace.range_names, column(trace.ranges, "name"), settings)
    start, end, thread = (column(trace.ranges, name) for name in ("start", "end", "thread"))
    trace.notes += _range_notes(start, end, is_csv="csv_reports" in trace.facts)
    trace.ranges, trace.range_names = Trace().ranges, Trace().range_names

    end = np.where(end == UNCLOSED, axis.latest, end)
    rows = np.flatnonzero((end >= start) & (naming.name != HIDDEN))
    offset = axis.offset(thread[rows])
    # Of identical intervals an iteration is the outer one, and the others go by name.
    order = sort_order(start[rows] + offset, end[rows] + offset, ~naming.is_iteration[rows], naming.name[rows])
    rows, offset = rows[order], offset[order]
    start, end = start[rows], end[rows]
    nesting = nest(start + offset, end + offset)
    columns = {
        "start": np.concatenate([[EARLIEST], start]),
        "end": np.concatenate([[LATEST], end]),
        "thread": np.concatenate([[0], thread[rows]]),
        "name": np.concatenate([[0], naming.name[rows]], dtype=np.int32),
        "is_iteration": np.concatenate([[False], naming.is_iteration[rows]]),
    }
    return naming, pd.DataFrame(columns, copy=False), nesting


def _range_notes(start: Column, end: Column, is_csv: bool) -> Iterator[Note]:
    if unclosed := int((end == UNCLOSED).sum()):
        message = f"{counted(unclosed, 'NVTX range')} never closed, and so taken to last until the end of the trace."
        yield Note("unclosed_ranges", message)
    if inverted := int(((end < start) & (end != UNCLOSED)).sum()):
        yield Note("invalid_timestamps", f"{counted(inverted, 'NVTX range')} left out for ending before starting.")
    if not len(start) and not is_csv:
        message = "The trace has no NVTX ranges, so there are no scopes. Add ranges, and capture with `-t cuda,nvtx`."
        yield Note("no_ranges", message)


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

    def innermost(thread: Column, start: Column, end: Column) -> tuple[Column, Column]:
        offset = axis.offset(thread)
        return nesting.innermost(start + offset, end + offset), end + offset

    with ThreadPoolExecutor(1) as pool:
        on_own_thread = pool.submit(innermost, events["thread"], events["start"], events["end"])
        leader = find_leaders(iterations, axis, events["thread"], events["start"], events["end"])
        followed = np.flatnonzero(leader != NO_LEADER)
        under_leader = pool.submit(innermost, leader[followed], events["start"][followed], events["end"][followed])
        # A followed thread's ranges move with its launches, so that they are not listed a second time, empty.
        moved = 1 + np.flatnonzero(np.isin(column(ranges, "thread")[1:], pd.unique(events["thread"][followed])))
        thread, start, end = (column(ranges, name)[moved] for name in ("thread", "start", "end"))
        thread = find_leaders(iterations, axis, thread, start, end)
        moved, thread, start, end = (values[thread != NO_LEADER] for values in (moved, thread, start, end))
        visits = visits_of(nesting)
        queries = [
            (visits.range, nesting.end),
            on_own_thread.result(),
            under_leader.result(),
            innermost(thread, start, end),
        ]
    found = locate(visits, nesting, *map(np.concatenate, zip(*queries, strict=True)))
    own, base = np.split(found, [len(ranges) + len(leader)])
    if base.size:
        guests = np.concatenate([len(ranges) + followed, moved])
        own[guests] = graft(visits, base, own[guests])
    visits, number = prune(visits, own)
    return visits, number[own[: len(ranges)]], number[own[len(ranges) :]], leader


def _describe_visits(
    visits: Visits,
    ranges: pd.DataFrame,
    range_iteration: Column,
    naming: Naming,
    operation_visit: Column,
    operations: pd.DataFrame,
) -> tuple[ScopeTree, pd.DataFrame]:
    by_level = levels(depths(visits.parent))
    with ThreadPoolExecutor(1) as pool:
        projection = pool.submit(_project, visits, by_level, operation_visit, operations)
        own = range_iteration[visits.range]
        iteration = pool.submit(lambda: own[nearest_marked(visits.parent, own != NO_ITERATION)])
        start, end = _clipped(visits, by_level, ranges)
        scopes, scope = build_scopes(visits.parent, by_level, column(ranges, "name")[visits.range], start, naming.names)
    first, last = projection.result()
    columns = {"scope": scope, "iteration": iteration.result(), "thread": column(ranges, "thread")[visits.range]}
    return scopes, pd.DataFrame(columns | {"start": start, "end": end, "first": first, "last": last}, copy=False)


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
