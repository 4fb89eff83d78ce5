"""Gives a light run the shapes, modules, Python frames and allocations of a further run of the same program.

Recording those slows the host, so that run's times are not used. Its operator calls and annotations are matched
with the light run's, and stretching.py fits the rest between them.
"""

from collections.abc import Iterator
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
from gpuledger.trace.stretching import Stretch

LEAST_MATCHED = 0.9


def with_code_of(light: Trace, further: Trace) -> Trace:
    """Each is of one process."""
    names = sorted({*_names(light), *_names(further)})
    our_marks, their_marks, ours = _landmarks(light, names), _landmarks(further, names), light.code.operator_calls
    identities = _identities(our_marks, names)
    twin = matching_rows(_identities(their_marks, names), identities)
    matched, theirs = np.flatnonzero(twin != NONE), further.code.operator_calls
    rows = matched[(matched < len(ours)) & (twin[matched] < len(theirs))]
    if len(rows) < LEAST_MATCHED * len(ours) or not rows.size:
        return without_code(light, f"only {percent(len(rows), max(len(ours), 1))} of its operator calls are the same")
    frames = stacked([further.code.module_calls, further.code.python_calls])
    stretch = Stretch(their_marks.take(twin[matched]), our_marks.take(matched), frames, len(further.threads))
    place = group_rows(*(values[rows] for values in identities[1:])).codes
    has_same_inputs = _has_same_inputs(light, further, rows, twin[rows], place)
    rows, warnings = rows[has_same_inputs], [*light.source.warnings, *_about_inputs(has_same_inputs)]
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
    source = replace(light.source, is_code_borrowed=True, warnings=warnings)
    return replace(light, code=code, allocations=allocations, source=source)


def _has_same_inputs(light: Trace, further: Trace, ours: Column, theirs: Column, place: Column) -> Column:
    """For each pair of calls. `place` is the same for the calls that stand at one place in each step.

    Inputs can differ from run to run, as with shuffled batches of unlike length. Those that change from step to step
    are taken only if the kernels' grids show that they change in the same way in both runs.
    """

    def varies(values: Column) -> Column:
        is_uneven: Column = np.bincount(place[group_rows(place, values).example]) > 1
        return is_uneven[place]

    grids, code = _launch_digests(light)[ours], further.code
    has_same_grids: Column = grids == _launch_digests(further)[theirs]
    if has_same_grids.all() and varies(grids).any():
        return has_same_grids
    shapes = np.unique(code.operators.shapes, return_inverse=True)[1]
    return has_same_grids & ~varies(shapes[code.operator_calls.label[theirs]])


def _about_inputs(are_the_same: Column) -> Iterator[ResultWarning]:
    if not are_the_same.all():
        message = (
            f"The inputs of {percent(int((~are_the_same).sum()), len(are_the_same))} of the operator calls may differ "
            "in the further run, so their shapes and FLOPs are unknown. Use a fixed seed, or inputs of one size."
        )
        yield ResultWarning(code="shapes_differ", message=message)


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
    """What makes two runs' calls the same: step, thread, name, and which one of how many such calls it is."""
    first_call = min_by(calls.thread, calls.start, calls.thread.max(initial=0) + 1)
    role, name = np.argsort(np.argsort(first_call, kind="stable"))[calls.thread], calls.label
    is_step = np.array([text.startswith(PROFILER_STEP) for text in names], bool)[name]
    step = np.searchsorted(np.sort(calls.start[is_step]), calls.start, "right")
    group, order = group_rows(role, step, name).codes, sort_order(calls.start, calls.end)
    order = order[np.argsort(group[order], kind="stable")]
    position = np.empty(len(calls), np.int64)
    position[order] = np.arange(len(calls)) - run_starts(group[order])[group[order]]
    return step, role, name, position, np.bincount(group)[group]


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
