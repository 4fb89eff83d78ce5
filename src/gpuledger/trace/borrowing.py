"""Gives a light run the shapes, modules, Python frames and allocations of a further run of the same program.

Recording those slows the host, so that run's times are not used. Its operator calls and annotations are matched
with the light run's, and all between two of them is stretched to fit:

    further run   [ forward  [ aten::mm ]          [ aten::relu ]    ]
    light run     [ forward [ aten::mm ]   [ aten::relu ] ]
"""

from dataclasses import replace

import numpy as np

from gpuledger.columns.grouping import group_rows, min_by, run_starts, sort_order
from gpuledger.columns.lookup import Lookup, matching_rows
from gpuledger.columns.table import Column, stacked
from gpuledger.common.formatting import percent
from gpuledger.formats.analysis import ResultWarning
from gpuledger.names.recorded import PROFILER_STEP
from gpuledger.trace.building import renumbering
from gpuledger.trace.code import HostSpans
from gpuledger.trace.model import KERNEL, NONE, Trace

LEAST_MATCHED = 0.9


def with_code_of(light: Trace, further: Trace) -> Trace:
    """Each is of one process."""
    names = sorted({*_names(light), *_names(further)})
    our_marks, their_marks, ours = _landmarks(light, names), _landmarks(further, names), light.code.operator_calls
    twin = matching_rows(_identities(their_marks, names), _identities(our_marks, names))
    matched, theirs = np.flatnonzero(twin != NONE), further.code.operator_calls
    rows = matched[(matched < len(ours)) & (twin[matched] < len(theirs))]
    if len(rows) < LEAST_MATCHED * len(ours) or not rows.size:
        return without_code(light, f"only {percent(len(rows), max(len(ours), 1))} of its operator calls are the same")
    stretch = _Stretch(their_marks.take(twin[matched]), our_marks.take(matched), len(further.threads))
    # Inputs can differ from run to run, as with batches of unlike length. The kernels then mostly do too.
    rows = rows[_launch_digests(light)[rows] == _launch_digests(further)[twin[rows]]]
    label = ours.label.copy()
    label[rows] = len(light.code.operators) + theirs.label[twin[rows]]
    code = replace(
        further.code,
        operators=stacked([light.code.operators, further.code.operators]),
        operator_calls=replace(ours, label=label),
        module_calls=stretch.spans(further.code.module_calls),
        python_calls=stretch.spans(further.code.python_calls),
    )
    recorded = further.allocations
    time = stretch.times(recorded.thread, recorded.time)
    # The totals hold only in the recorded order, so an event on a thread without operators keeps its place in that.
    time = np.maximum.accumulate(np.where(stretch.thread_of[recorded.thread] == NONE, ours.start.min(), time))
    allocations = replace(recorded, time=time, thread=stretch.thread_of[recorded.thread])
    return replace(light, code=code, allocations=allocations, source=replace(light.source, is_code_borrowed=True))


def without_code(light: Trace, why: str) -> Trace:
    message = (
        f"The further run does not fit this one: {why}. So shapes, modules, sources and memory are unknown. Make "
        "the program do the same in every run, as with a fixed seed."
    )
    warnings = [*light.source.warnings, ResultWarning(code="stacks_missing", message=message)]
    return replace(light, source=replace(light.source, warnings=warnings))


def _names(trace: Trace) -> list[str]:
    return [*trace.code.operators.name, *trace.range_names.to_pylist()]


def _landmarks(trace: Trace, names: list[str]) -> HostSpans:
    """The operator calls, and then the annotations. Each label is a position in `names`."""
    calls, ranges = trace.code.operator_calls, trace.ranges
    start, end, thread = (np.append(getattr(calls, name), getattr(ranges, name)) for name in ("start", "end", "thread"))
    label = np.append(calls.label, len(trace.code.operators) + ranges.name)
    return HostSpans(start, end, thread, renumbering(_names(trace), names)[label])


def _identities(calls: HostSpans, names: list[str]) -> tuple[Column, ...]:
    """What makes two runs' calls the same: thread, step, name, and which one of how many such calls it is."""
    first_call = min_by(calls.thread, calls.start, calls.thread.max(initial=0) + 1)
    role, name = np.argsort(np.argsort(first_call, kind="stable"))[calls.thread], calls.label
    is_step = np.array([text.startswith(PROFILER_STEP) for text in names], bool)[name]
    step = np.searchsorted(np.sort(calls.start[is_step]), calls.start, "right")
    group, order = group_rows(role, step, name).codes, sort_order(calls.start, calls.end)
    order = order[np.argsort(group[order], kind="stable")]
    position = np.empty(len(calls), np.int64)
    position[order] = np.arange(len(calls)) - run_starts(group[order])[group[order]]
    return role, step, name, position, np.bincount(group)[group]


def _launch_digests(trace: Trace) -> Column:
    """For each operator call, a sum that depends on the grids of the kernels that were launched within it."""
    kernels, shapes, calls = trace.operations.take(trace.operations.kind == KERNEL), trace.shapes, trace.calls
    launch = matching_rows((calls.correlation,), (kernels.correlation,))
    grid = (shapes.grid_x + 1_000_003 * shapes.grid_y.astype(np.int64) + 7_919 * shapes.grid_z)[kernels.shape]
    launches, grid, own = calls.take(launch[launch != NONE]), grid[launch != NONE], trace.code.operator_calls
    order = np.lexsort((launches.start, launches.thread))
    running, lookup = np.append(np.cumsum(grid[order]), 0), Lookup(launches.thread[order], launches.start[order])
    first, last = lookup.first(own.thread, own.start), lookup.last(own.thread, own.end)
    return np.where((first != NONE) & (last >= first), running[last] - running[np.maximum(first, 0) - 1], 0)


class _Stretch:
    """From the further run's clock to the light run's, for each thread."""

    def __init__(self, theirs: HostSpans, ours: HostSpans, thread_count: int) -> None:
        self.thread_of = np.full(thread_count, NONE, np.int32)
        self.thread_of[theirs.thread] = ours.thread
        self._anchors = {}
        for thread in np.flatnonzero(self.thread_of != NONE).tolist():
            own = theirs.thread == thread
            old, new = (np.concatenate([calls.start[own], calls.end[own]]) for calls in (theirs, ours))
            order = np.lexsort((new, old))
            self._anchors[thread] = old[order], np.maximum.accumulate(new[order])

    def times(self, thread: Column, time: Column) -> Column:
        moved = np.zeros(len(time), np.int64)
        for own, (old, new) in self._anchors.items():
            moved[thread == own] = np.rint(np.interp(time[thread == own], old, new))
        return moved

    def spans(self, spans: HostSpans) -> HostSpans:
        """In order, since calls that were nested can come to have the same times."""
        spans = spans.take(sort_order(spans.start, spans.end))
        start, end = self.times(spans.thread, spans.start), self.times(spans.thread, spans.end)
        thread = self.thread_of[spans.thread]
        return HostSpans(start, end, thread, spans.label).take((thread != NONE) & (end > start))
