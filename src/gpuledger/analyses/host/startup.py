"""Parts a run into start-up and steady state.

    set-up ──── warm-up ──── steady ─── one-off ─── steady ────
                             ▲ settled

All before a process has settled is start-up, less what its warm-up iterations would have taken anyway. After that, only
the GPU's idle time during a one-off call or range is; and in a run with no loop, any long gap that does not recur.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from gpuledger.analyses.gpu.idle import Gaps, IdleTime
from gpuledger.analyses.host.activity import OWN_CODE, Doing, Layer, activity_rows, events_layer, time_spent
from gpuledger.analyses.host.lone_gaps import find_lone_gaps
from gpuledger.analyses.host.one_offs import OneOffs, Progress, find_one_offs
from gpuledger.analyses.iterations.summaries import Warmup
from gpuledger.attribution.launches import of_launch
from gpuledger.attribution.ledger import Ledger
from gpuledger.columns.grouping import LATEST, max_by, min_by, sum_by
from gpuledger.columns.intervals import Intervals, covered, disjoint, joined, merge, without
from gpuledger.columns.spans import Spans, union, union_of
from gpuledger.columns.table import Column
from gpuledger.formats.analysis import Startup
from gpuledger.replay.edges.full_queue import QueueWaits
from gpuledger.replay.edges.hand_overs import LEAST_SHARE_OF_WORK
from gpuledger.trace.model import DIRECTIONS, KERNEL, NONE, OS_CALL, PEER_CALL

# Without iterations, a pause is set-up if it comes in this first share of the launches, with at least this many to
# follow, and is this many times longer than any pause among those.
EARLY, FEWEST_LATER_LAUNCHES, LONG_PAUSE = 0.25, 10, 10
# The first turn of a loop also waits for its input. Up to this many times a usual wait, that is no start-up.
USUAL_WAIT = 1.5
MUCH_EARLIER_WORK = 0.25  # of kernel time. That much before a loop is a phase of the program, and no set-up
LOADING_WORK = 0.1  # of kernel time: so much may be casts and copies between the uploads of a model
SIGN_OF_A_START_NS = 1_000_000  # in one-off calls
_UPLOAD = DIRECTIONS.index("HtoD")


class Periods(NamedTuple):
    """One report's share in the steady state, by the wall clock."""

    working: list[Spans]  # for each GPU in use, its window less start-up
    starting: Spans  # when any of their processes is busy with start-up
    among_peers: Spans  # when its processes work with others through MPI. That is the steady state of a job with no GPU


def steady_periods(reports: Sequence[Periods], offsets: Sequence[int]) -> Spans:
    """When any GPU is in its steady state, and no process in its start-up: that one would hold the others up."""
    moved = list(zip(reports, offsets, strict=True))
    working = [spans.moved(offset) for own, offset in moved for spans in own.working]
    anywhere = union_of(working or [own.among_peers.moved(offset) for own, offset in moved])
    settled = anywhere.without(union_of([own.starting.moved(offset) for own, offset in moved]))
    return settled if len(working) > 1 and settled.total() else anywhere


@dataclass(frozen=True)
class SteadyState:
    is_steady: Column  # for each operation
    gaps: Gaps  # those that are no start-up
    window_ns: Column  # for each device
    busy_ns: Column
    is_in_use: Column  # whether a device's time can hold the run up
    periods: Periods
    later_costs: Intervals  # the GPU's idle time after each process has settled; a lane for each process
    startup: Startup | None
    host_time: Intervals  # of that start-up, on the thread that went on to launch work


def find_steady_state(ledger: Ledger, idle: IdleTime, warmups: dict[int, Warmup], blocked: QueueWaits) -> SteadyState:
    operations, progress = ledger.operations, Progress(ledger)
    one_offs = find_one_offs(ledger, progress, blocked)
    spans = joined(*(layer.intervals for layer in one_offs))
    launched = of_launch(ledger.calls.start, operations.launch, operations.start)
    began, ended = process_extents(ledger)
    is_steady = (operations.start >= idle.since) & operations.timed
    if len((in_ranges := joined(one_offs.library_ranges.intervals, one_offs.own_ranges.intervals)).start):
        calls = ledger.calls
        is_inside = covered(Intervals(calls.thread, calls.start, calls.start + 1), in_ranges) > 0
        is_steady &= ~of_launch(is_inside, operations.launch, False)
    settled = _settled(ledger, idle.gaps, progress, launched, is_steady, warmups)
    settled = np.where(began <= ended, np.clip(settled, began, np.maximum(began, ended)), ledger.axis.origin)
    is_steady &= launched >= settled[operations.process]
    del launched
    # Several threads can share the launching, and any of them holds the others up.
    on_launchers = _by_process(ledger, spans.take(np.isin(spans.lane, progress.launching_threads)))
    gaps, one_off_gaps, start_up_gaps = _without_start_up(ledger, idle, progress, settled, on_launchers)

    count = len(ledger.devices)
    left_out = operations.take(np.flatnonzero(~is_steady & operations.timed & (operations.end > idle.since)))
    unsteady = disjoint(Intervals(left_out.device, np.maximum(left_out.start, idle.since), left_out.end))
    busy, unknown = np.zeros((2, count), np.int64)
    for device, window in idle.windows.items():
        busy[device], unknown[device] = window["busy_ns"], window["by_cause"]["unknown_ns"]
    busy -= sum_by(unsteady.lane, unsteady.lengths(), count)
    window_ns = busy + unknown + sum_by(operations.device[gaps.operation], gaps.end - gaps.start, count)

    later = _later_costs(ledger, joined(on_launchers, one_off_gaps), settled)
    nowhere = later.take(np.zeros(0, np.intp))
    is_in_use = (busy >= LEAST_SHARE_OF_WORK * busy.max(initial=0)) & (busy > 0)
    users = np.flatnonzero(np.bincount(operations.process[is_steady & is_in_use[operations.device]]))
    set_up = joined(
        Intervals(users, began[users], settled[users]), one_off_gaps.take(np.isin(one_off_gaps.lane, users))
    )
    starting_up = joined(unsteady, start_up_gaps)
    working = [_working(ledger, idle.since, device, starting_up) for device in np.flatnonzero(is_in_use).tolist()]
    periods = Periods(working, union(set_up.start, set_up.end), _among_peers(ledger))
    state = SteadyState(is_steady, gaps, window_ns, busy, is_in_use, periods, later, None, nowhere)
    reports = [
        _describe(ledger, state, one_offs, process, (began[process], settled[process], ended[process]), warmups)
        for process in sorted({*np.flatnonzero(np.bincount(operations.process)).tolist(), *warmups})
        if began[process] <= ended[process]
    ]
    return max(reports, key=lambda own: own.startup["one_off_ns"] if own.startup else 0, default=state)


def _working(ledger: Ledger, since: int, device: int, start_up: Intervals) -> Spans:
    """`start_up` has a lane for each device."""
    operations, own = ledger.operations, start_up.take(start_up.lane == device)
    in_window = (operations.device == device) & (operations.duration > 0) & (operations.end > since)
    first, last = (
        operations.start.min(where=in_window, initial=LATEST),
        operations.end.max(where=in_window, initial=since),
    )
    return Spans(np.array([max(first, since)]), np.array([last])).without(union(own.start, own.end))


def _among_peers(ledger: Ledger) -> Spans:
    """The measured iterations; else from the end of the first call, in which the ranks wait out each other's start."""
    events, measured = ledger.host_events, ledger.iterations.take(~ledger.iterations.warmup)
    calls = events.take(events.kind == PEER_CALL)
    if not len(calls):
        return Spans(calls.start, calls.end)
    since = measured.start.min() if len(measured) else calls.end.min()
    return union(np.array([since]), np.array([calls.end.max()]))


def _by_process(ledger: Ledger, on_threads: Intervals) -> Intervals:
    return on_threads._replace(lane=ledger.process_of(on_threads.lane))


def process_extents(ledger: Ledger) -> tuple[Column, Column]:
    """Each process's first and last recorded moment."""
    operations, calls, ranges, count = ledger.operations, ledger.calls, ledger.ranges, len(ledger.processes)
    outermost = ranges.take(ranges.outermost())
    timed = slice(None) if operations.timed.all() else operations.timed
    parts = [Intervals(operations.process[timed], operations.start[timed], operations.end[timed])]
    parts += [Intervals(ledger.process_of(table.thread), table.start, table.end) for table in (calls, outermost)]
    return (
        np.min([min_by(part.lane, part.start, count) for part in parts], axis=0),
        np.max([max_by(part.lane, part.end, count) for part in parts], axis=0),
    )


def _settled(
    ledger: Ledger, gaps: Gaps, progress: Progress, launched: Column, is_work: Column, warmups: dict[int, Warmup]
) -> Column:
    """For each process, when its set-up and warm-up are over. `is_work` leaves out what one-off ranges launched."""
    operations, iterations = ledger.operations, ledger.iterations
    settled = np.full(len(ledger.processes), LATEST)
    for process in np.flatnonzero(np.bincount(operations.process)).tolist():
        if process not in warmups:
            settled[process] = _settled_without_loop(ledger, gaps, progress, launched, process)
    for process, warmup in warmups.items():
        starts = iterations.start[iterations.process == process]
        settled[process] = starts[warmup.iterations if warmup.iterations < len(starts) else 0]
        # Nobody has said that a loop which was found is all that matters.
        if ledger.loop.found_in and (ledger.loop.found_warmup or not iterations.warmup.any()):
            is_kernel = (operations.process == process) & (operations.kind == KERNEL) & is_work
            early = operations.duration.sum(where=is_kernel & (launched < starts[0]))
            if early > MUCH_EARLIER_WORK * operations.duration.sum(where=is_kernel):
                settled[process] = min(starts[0], _settled_without_loop(ledger, gaps, progress, launched, process))
    return settled


def _settled_without_loop(ledger: Ledger, gaps: Gaps, progress: Progress, launched: Column, process: int) -> int:
    operations = ledger.operations
    is_own = (operations.process == process) & operations.timed
    if not is_own.any():
        return LATEST
    settled = int(launched.min(where=is_own, initial=LATEST))
    # Uploads before the real work are a model or a data set, unless as much follows.
    kernels = np.flatnonzero(is_own & (operations.kind == KERNEL))
    if len(kernels) >= FEWEST_LATER_LAUNCHES:
        done, uploads = (
            np.cumsum(operations.duration[kernels]),
            np.flatnonzero(is_own & (operations.direction == _UPLOAD)),
        )
        under_way = min(np.searchsorted(done, LOADING_WORK * done[-1]), len(kernels) - FEWEST_LATER_LAUNCHES)
        early = uploads[launched[uploads] < launched[kernels[under_way]]]
        moved = np.cumsum(operations.bytes[early])
        if early.size and 2 * moved[-1] > operations.bytes[uploads].sum():
            # The small inputs of the first turns come after the model.
            loaded = launched[early[np.searchsorted(moved, (1 - LOADING_WORK / 10) * moved[-1])]]
            settled = int(launched[kernels].min(where=launched[kernels] >= loaded, initial=LATEST))

    rows = np.flatnonzero(operations.process[gaps.operation] == process)
    resumed, length = launched[gaps.operation[rows]], gaps.end[rows] - gaps.start[rows]
    position, count = progress.at(np.full(len(rows), process), resumed), progress.count[process]
    is_early = (position <= EARLY * count) & (count - position >= FEWEST_LATER_LAUNCHES)
    usual = max(length.max(where=~is_early, initial=0), np.median(operations.duration[is_own]))
    return int(resumed.max(where=is_early & (length >= LONG_PAUSE * usual), initial=settled))


def _without_start_up(
    ledger: Ledger, idle: IdleTime, progress: Progress, settled: Column, spans: Intervals
) -> tuple[Gaps, Intervals, Intervals]:
    """The steady gaps; by process, those that are one-offs; and by device, all idle time that is start-up."""
    gaps = idle.gaps
    process, began = ledger.operations.process[gaps.operation], gaps.start
    if (gaps.start < settled[process]).any():
        since = np.minimum(settled[process], gaps.end)
        times = ("start", "wait_end", "sync_end", "queued_from")
        gaps = replace(gaps, **{name: np.maximum(getattr(gaps, name), since) for name in times})
    by_process = Intervals(process, gaps.start, gaps.end)
    is_one_off = 2 * covered(by_process, spans) >= by_process.lengths()
    if not len(ledger.iterations):
        is_one_off[find_lone_gaps(ledger, gaps, idle.clock, progress, ~is_one_off)] = True
    one_off = by_process.take(np.flatnonzero(is_one_off))
    rows = np.flatnonzero(is_one_off | (gaps.start > began))
    until = np.where(is_one_off[rows], gaps.end[rows], gaps.start[rows])
    start_up = Intervals(ledger.operations.device[gaps.operation[rows]], began[rows], until)
    return (gaps.take(~is_one_off) if is_one_off.any() else gaps), one_off, start_up


def _later_costs(ledger: Ledger, by_process: Intervals, settled: Column) -> Intervals:
    operations = ledger.operations
    last = max_by(operations.process, operations.end, len(settled))
    start, end = (
        np.maximum(by_process.start, settled[by_process.lane]),
        np.minimum(by_process.end, last[by_process.lane]),
    )
    costs, _ = merge(Intervals(by_process.lane, start, end).take(end > start))
    busy = Intervals(operations.process, operations.start, operations.end)
    return without(costs, busy.take(np.flatnonzero((covered(busy, costs) > 0) & operations.timed)))


def _describe(
    ledger: Ledger,
    state: SteadyState,
    one_offs: OneOffs,
    process: int,
    times: tuple[int, int, int],
    warmups: dict[int, Warmup],
) -> SteadyState:
    """`times` are when the process began, settled and ended."""
    (began, settled, ended), operations, iterations = map(int, times), ledger.operations, ledger.iterations
    is_own = (operations.process == process) & operations.timed
    first_operation = int(operations.start.min(where=is_own, initial=LATEST)) if is_own.any() else None
    loop_began = int(iterations.start[iterations.process == process][0]) if process in warmups else None
    thread = main_thread(ledger, process)

    def span(start: int, end: int, lane: int = process) -> Intervals:
        return Intervals(np.array([lane]), np.array([start]), np.array([max(start, end)]))

    layers = [layer._replace(intervals=_by_process(ledger, layer.intervals)) for layer in one_offs]
    os_calls = events_layer(ledger, OS_CALL)
    rows = np.flatnonzero(os_calls.intervals.lane == thread)
    waits = Layer(_by_process(ledger, os_calls.intervals.take(rows)), os_calls.doing[rows], os_calls.doings)

    set_up_ended = settled if loop_began is None else min(loop_began, settled)
    # What an excerpt happens to begin with is not the program's beginning. PyTorch's traces mostly are excerpts.
    is_mid_run = ledger.is_excerpt
    if ledger.source.profiler == "torch":
        at_first = time_spent(span(began, set_up_ended), layers)
        is_mid_run |= at_first.total() - at_first[OWN_CODE] < SIGN_OF_A_START_NS
    set_up_calls = _set_up_calls(ledger, process, began if is_mid_run else set_up_ended)
    spent = time_spent(span(began, set_up_ended), [*layers[:-1], set_up_calls, layers[-1], waits])
    unnamed = {doing: time for doing, time in spent.items() if doing.kind in ("own_code", "os_call")}
    if is_mid_run or sum(unnamed.values()) <= USUAL_WAIT * _usual_wait(ledger, state.gaps, process):
        spent -= Counter(unnamed)
    if settled > set_up_ended:
        spent += _warm_up_costs(time_spent(span(set_up_ended, settled), layers), warmups[process])
    later = state.later_costs.take(state.later_costs.lane == process)
    spent += time_spent(later, [*layers, waits])
    in_window = activity_rows(time_spent(joined(span(first_operation or settled, settled), later), layers))

    startup = Startup(
        pid=int(ledger.processes.pid[process]),
        elapsed_ns=ended - began,
        one_off_ns=spent.total(),
        causes=activity_rows(spent),
        idle_cause=in_window[0] if in_window else None,
    )
    if ledger.processes.rank[process] != NONE:
        startup["rank"] = int(ledger.processes.rank[process])
    if thread == NONE:
        return replace(state, startup=startup)
    host_time = joined(span(began, settled, thread), later._replace(lane=np.full(len(later.lane), thread)))
    return replace(state, startup=startup, host_time=host_time)


def main_thread(ledger: Ledger, process: int) -> int:
    """That of its first iteration, else of its first launch."""
    iterations, operations = ledger.iterations, ledger.operations
    if (looping := iterations.thread[iterations.process == process]).size:
        return int(looping[0])
    launches = operations.launch[(operations.process == process) & (operations.launch != NONE)]
    return int(ledger.calls.thread[launches.min()]) if launches.size else NONE


def _set_up_calls(ledger: Ledger, process: int, until: int) -> Layer:
    """Before the loop, every call is made once: uploads, and waits for kernels that prepare data."""
    calls = ledger.calls.take(slice(int(np.searchsorted(ledger.calls.start, until))))
    calls = calls.take(ledger.process_of(calls.thread) == process)
    doings = [Doing("call", name, "setting up") for name in ledger.call_names.name]
    return Layer(Intervals(np.full(len(calls), process), calls.start, calls.end), calls.name, doings)


def _usual_wait(ledger: Ledger, gaps: Gaps, process: int) -> int:
    """The third longest of the process's steady gaps: one that recurs."""
    lengths = (gaps.end - gaps.start)[ledger.operations.process[gaps.operation] == process]
    return int(np.partition(lengths, -3)[-3]) if len(lengths) >= 3 else 0


def _warm_up_costs(spent: Counter[Doing], warmup: Warmup) -> Counter[Doing]:
    """What the warm-up took beyond the usual goes to its one-off calls, the longest first, and the rest to itself."""
    costs, left = Counter[Doing](), spent.total() - warmup.usual_ns
    del spent[OWN_CODE]
    for doing, time in [*spent.most_common(), (Doing("warm_up"), left)]:
        costs[doing] = max(min(time, left), 0)
        left -= costs[doing]
    return costs
