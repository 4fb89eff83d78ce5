"""Names and sorts the recorded ranges, nests them, and picks out the iterations."""

from dataclasses import dataclass

import numpy as np

from gpuledger.attribution.ledger import Iterations, RangeCounts
from gpuledger.attribution.nesting import Axis, Nesting, count_open, nest, tangled_intervals
from gpuledger.attribution.ranges.interleaving import find_families
from gpuledger.attribution.ranges.naming import HIDDEN, DistinctNames, name_ranges
from gpuledger.attribution.ranges.unpopped import Closed, close_unpopped
from gpuledger.columns.grouping import EARLIEST, LATEST, places_in_runs, sort_order, taken_behind
from gpuledger.columns.table import Column
from gpuledger.columns.trees import ROOT, nearest_marked
from gpuledger.common.threads import side_by_side
from gpuledger.config.analysis import Scopes
from gpuledger.trace.model import HANDED_OVER, NONE, PUSH_POP, Trace


@dataclass(frozen=True)
class NestedRanges:
    """The ranges that are not hidden, by thread and start, behind a root at row 0."""

    start: Column
    end: Column
    thread: Column
    name: Column  # a position in `names`
    iteration: Column  # the row in `iterations` of a range that is one; else NONE
    is_tangled: Column  # whether its ancestors are not its chain: they include siblings, or another range is open
    family: Column  # shared by ranges that are siblings though they overlap; else NONE
    payload: Column | None
    nesting: Nesting
    iterations: Iterations
    leading: Iterations  # the iterations, and those that the capture's stop cut off
    names: list[str]
    recorded_names: list[str]
    counts: RangeCounts


def nest_ranges(trace: Trace, plain: DistinctNames, axis: Axis, settings: Scopes) -> NestedRanges:
    naming, threads = name_ranges(trace.range_names, trace.ranges.name, plain, settings), trace.threads
    is_as_recorded = settings.books_as_nsys_does or trace.source.profiler == "torch"
    recorded, never_popped, open_families = (
        Closed(trace.ranges, 0, [])
        if is_as_recorded
        else close_unpopped(trace.ranges, naming, trace.calls, len(threads))
    )
    end, is_left_out = recorded.end, (recorded.style == HANDED_OVER) & settings.books_as_nsys_does
    is_inverted = end < recorded.start
    # Of identical intervals an iteration is the outer one, and the others go by name.
    rows = sort_order(*axis.along(recorded.thread, recorded.start, end), ~naming.is_iteration, naming.name)
    rows = rows[(~is_inverted & ~is_left_out & (naming.name != HIDDEN))[rows]]

    def behind_root(root: int, values: Column) -> Column:
        return taken_behind(root, values, rows)

    start, end = behind_root(EARLIEST, recorded.start), behind_root(LATEST, end)
    thread, matches = behind_root(NONE, recorded.thread), behind_root(False, naming.is_iteration)
    name, is_cut = behind_root(0, naming.name), behind_root(False, recorded.is_cut)
    # PyTorch's annotations look pushed and popped, but those of coroutines cross as start/end ranges do.
    is_start_end = behind_root(False, (recorded.style != PUSH_POP) & (not settings.books_as_nsys_does))
    may_cross = behind_root(False, np.ones(len(recorded), bool)) if trace.source.profiler == "torch" else is_start_end
    on_axis = axis.along_with_root(thread, start, end)
    open_before, nesting = side_by_side(lambda: count_open(*on_axis), lambda: nest(*on_axis))
    family, meeting, interleaved = find_families(nesting, name, may_cross, is_start_end, matches, naming)
    is_tangled = tangled_intervals(nesting, open_before)
    if meeting.size:
        is_tangled |= nearest_marked(nesting.parent, np.bincount(meeting, minlength=len(start)) > 0) != ROOT

    recorded_row = rows

    def as_iterations(rows: Column) -> tuple[Iterations, Column]:
        process = threads.process[thread[rows]]
        order = np.lexsort((thread[rows], start[rows], process))
        rows, process = rows[order], process[order]
        index = places_in_runs(process)
        names = np.array(naming.iteration_families, object)[naming.iteration_family[recorded_row[rows - 1]]]
        times = start[rows], end[rows]
        return Iterations(process, thread[rows], *times, index, index < settings.warmup, family=names), rows

    outer = _outer_iterations(np.flatnonzero(matches & ~is_cut), family, nesting)
    cut = np.intersect1d(_outer_iterations(np.flatnonzero(matches), family, nesting), np.flatnonzero(is_cut))
    iterations, chosen = as_iterations(outer)
    iteration = np.full(len(start), NONE, np.int32)
    iteration[chosen] = np.arange(len(chosen))
    return NestedRanges(
        start=start,
        end=end,
        thread=thread,
        name=name,
        iteration=iteration,
        is_tangled=is_tangled,
        payload=np.append("", recorded.payload[rows]) if "payload" in recorded.given_columns() else None,
        nesting=nesting,
        family=family,
        iterations=iterations,
        leading=as_iterations(np.concatenate([outer, cut]))[0],
        names=naming.names,
        recorded_names=naming.recorded,
        counts=RangeCounts(
            recorded=len(recorded),
            unclosed=int(recorded.is_cut.sum()),
            inverted=int(is_inverted.sum()),
            nested_iterations=int(matches.sum()) - len(chosen) - len(cut),
            cut_iterations=len(cut),
            interleaved=interleaved,
            handed_over_left_out=int(is_left_out.sum()),
            never_popped=never_popped,
            open_families=open_families,
        ),
    )


def _outer_iterations(rows: Column, family: Column, nesting: Nesting) -> Column:
    """The `rows` that lie inside no other of these rows, or only inside a sibling."""
    is_sibling = family[rows] != NONE
    reach = np.maximum.accumulate(np.where(is_sibling, EARLIEST, nesting.end[rows]))
    outer: Column = np.union1d(_outermost(rows, nesting), rows[is_sibling & (nesting.end[rows] > reach)])
    return outer


def _outermost(rows: Column, nesting: Nesting) -> Column:
    """The `rows` that lie inside no other of these rows."""
    ends = nesting.end[rows]
    outermost: Column = rows[ends > np.maximum.accumulate(np.concatenate([[EARLIEST], ends]))[:-1]]
    return outermost
