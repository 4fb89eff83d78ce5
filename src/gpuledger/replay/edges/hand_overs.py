"""Which threads work for another. A trace does not record that, so it is inferred from how their calls alternate.

    main     ▮▮▮▮▮─┐           ┌─▮▮▮      A helper's visit lies in a silence of the main thread, which waits for it.
    helper         └─▮▮▮▮▮▮▮▮─┘
    follower    └─▮         └─▮           A follower, such as a saver, keeps step, and none waits for it.

Any other thread runs by itself once the main one has started it.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from gpuledger.attribution.collectives import in_collective
from gpuledger.attribution.ledger import Ledger
from gpuledger.columns.grouping import min_by, rows_by_group, run_ends, run_starts, sum_by
from gpuledger.columns.intervals import Intervals
from gpuledger.columns.spans import Spans, union
from gpuledger.columns.table import Bool, Column, Int32, Int64, Table, stacked
from gpuledger.replay.edges.queues import Queues
from gpuledger.replay.edges.waits import Wait, Waits
from gpuledger.replay.links import LONGEST_LATENCY_NS
from gpuledger.trace.model import GRAPH, KERNEL, NONE

# With less than this share of the busiest one's work on the GPU, a thread, a process or a GPU holds nothing up.
LEAST_SHARE_OF_WORK = 0.05
NEARLY_ALWAYS = 0.8
LONG_PAUSE = 3  # times the usual time between a thread's calls
WAKING_NS = 250_000  # from the end of one thread's wait to the next call of a thread that it woke


@dataclass(frozen=True, eq=False)
class Visits(Table):
    thread: Int32
    main: Int32
    start: Int64
    end: Int64
    is_awaited: Bool


class HandOvers(NamedTuple):
    visits: Visits
    waits: Waits  # without those of threads that launch nothing, unless the main thread waited with them


def find_hand_overs(queues: Queues, waits: Waits) -> HandOvers:
    ledger, calls, count = queues.ledger, queues.ledger.calls, len(queues.ledger.threads)
    launcher = queues.launcher + 1
    is_launcher = np.bincount(launcher, minlength=count + 1)[1:] > 0
    kept = [waits.take(is_launcher[waits.thread])]
    if is_launcher.sum() < 2 and len(kept[0]) == len(waits):
        return HandOvers(Visits.from_rows(), waits)

    work, is_minor = _work_of_threads(queues, launcher)
    main_of = _main_threads(queues, is_launcher, is_minor, work)
    is_step = queues.last_of_call != NONE
    is_step[waits.call] = True
    calls_of = {
        int(calls.thread[rows[0]]): rows
        for rows in np.split(queues.calls_by_thread, run_starts(calls.thread[queues.calls_by_thread])[1:])
    }
    outermost = ledger.ranges.outermost()
    ranges_of = {int(ledger.ranges.thread[rows[0]]): rows for rows in rows_by_group(outermost, ledger.ranges.thread)}
    uses = run_starts(queues.lane, launcher)
    lanes_of = {int(launcher[rows[0]]) - 1: set(queues.lane[rows].tolist()) for rows in rows_by_group(uses, launcher)}

    visits, silences = [Visits.from_rows()], dict[int, Spans]()
    for thread in np.union1d(np.flatnonzero(is_launcher), waits.thread).tolist():
        if (main := int(main_of[thread])) in (thread, NONE):
            continue
        if main not in silences:
            silences[main] = union(calls.start[calls_of[main]], calls.end[calls_of[main]] + 1).complement()
        if not is_launcher[thread]:
            kept.append(_waited_with(waits.take(waits.thread == thread), main, silences[main]))
            continue
        steps, ranges = calls_of[thread][is_step[calls_of[thread]]], ranges_of.get(thread, outermost[:0])
        in_calls = Spans(calls.start[steps], np.maximum.accumulate(calls.end[steps]))
        start, end, is_clean, alternates = _visits(in_calls, _of_ranges(ledger, ranges), silences[main])
        is_helper = is_clean.mean() >= NEARLY_ALWAYS and (alternates or bool(lanes_of[thread] & lanes_of[main]))
        own = Visits(np.full(len(start), thread), np.full(len(start), main), start, end, is_clean & is_helper)
        visits.append(own if is_minor[thread] else own.take(own.is_awaited | (np.arange(len(own)) == 0)))
    found = stacked(visits)
    return HandOvers(found, stacked([*kept, *_waits_around(ledger, found)]))


def _work_of_threads(queues: Queues, launcher: Column) -> tuple[Column, Column]:
    """Each one's time on the GPU; and whether it is minor: it only copies, or it does little and meets no peer."""
    ledger, count = queues.ledger, len(queues.ledger.threads) + 1
    kind, process = ledger.operations.kind[queues.operation], ledger.threads.process
    work = sum_by(launcher, queues.end - queues.start, count)[1:]
    computes = np.bincount(launcher[(kind == KERNEL) | (kind == GRAPH)], minlength=count)[1:] > 0
    communicates = np.bincount(launcher[in_collective(ledger)[queues.operation]], minlength=count)[1:] > 0
    only_copies = ~computes & (np.bincount(process, computes) > 0)[process]
    return work, only_copies | ((work < LEAST_SHARE_OF_WORK * work.max()) & ~communicates)


def _main_threads(queues: Queues, is_launcher: Column, is_minor: Column, work: Column) -> Column:
    """For each thread, its process's main one. A process of minor threads only goes with the busiest process."""
    ledger, count = queues.ledger, len(is_launcher)
    ranges, calls, process = ledger.ranges, ledger.calls, ledger.threads.process
    outermost = ranges.outermost()
    in_ranges = sum_by(ranges.thread[outermost], ranges.end[outermost] - ranges.start[outermost], count)
    first_launch = min_by(calls.thread[queues.launches], calls.start[queues.launches], count)
    order = np.lexsort((-first_launch, in_ranges, ~is_minor, np.isin(np.arange(count), ledger.iterations.thread)))
    order = order[is_launcher[order]]
    main = np.full(len(ledger.processes), NONE)
    main[process[order]] = order
    has_major = np.bincount(process, is_launcher & ~is_minor, len(main)) > 0
    return np.where(has_major, main, main[process[work.argmax()]])[process]


def _of_ranges(ledger: Ledger, rows: Column) -> Spans:
    return Spans(ledger.ranges.start[rows], np.maximum.accumulate(ledger.ranges.end[rows]))


def _visits(calls: Spans, ranges: Spans, silences: Spans) -> tuple[Column, Column, Column, bool]:
    """Each one's start and end, whether the main thread was silent throughout, and whether the two take turns."""
    silence = np.searchsorted(silences.start, calls.start + 1, "right") - 1
    firsts = run_starts(silence)
    start, end = calls.start[firsts], calls.end[run_ends(silence)]
    since, until = silences.start[silence[firsts]] - 1, silences.end[silence[firsts]]
    is_clean = end <= until
    # The thread's ranges around those calls belong to the visit, as far as they lie in the same silence.
    first, last = np.searchsorted(ranges.start, since), np.searchsorted(ranges.end, until, "right") - 1
    has_ranges = is_clean & (first <= last)
    start[has_ranges] = np.minimum(start[has_ranges], ranges.start[first[has_ranges]])
    end[has_ranges] = np.maximum(end[has_ranges], ranges.end[last[has_ranges]])

    pauses = calls.start[1:] - calls.end[:-1]
    between, inside = pauses[firsts[1:] - 1], np.delete(pauses, firsts[1:] - 1)
    fills = np.median((end - start) / np.maximum(until - since, 1)) >= NEARLY_ALWAYS
    rests = between.size and np.median(between) >= LONG_PAUSE * (inside.mean() if inside.size else 0)
    return start, end, is_clean, bool(fills and rests)


def _waited_with(waits: Waits, main: int, silences: Spans) -> Waits:
    """Some runtimes sync on a thread of their own, which then wakes the main one. That is the main thread's wait."""
    waits = waits.take((waits.kind == Wait.SYNC) & (waits.end - waits.start > LONGEST_LATENCY_NS))
    silence = np.searchsorted(silences.start, waits.end, "right") - 1
    start, lag = np.maximum(waits.start, silences.start[silence]), silences.end[silence] - waits.end
    wakes = (lag >= 0) & (lag <= WAKING_NS) & (waits.end - start > lag)
    shared = replace(waits, thread=np.full(len(waits), main), start=start)
    return shared.take(wakes & (2 * wakes.sum() > len(waits)))


def _waits_around(ledger: Ledger, visits: Visits) -> list[Waits]:
    """The main thread's during its helpers' visits, and each thread's before its own."""

    def waits(kind: Wait, thread: Column, start: Column, end: Column) -> Waits:
        unknown = np.full(len(thread), NONE)
        return Waits(np.full(len(thread), kind), thread, start, end, unknown, unknown)

    awaited, axis = visits.take(visits.is_awaited), ledger.axis
    return [
        waits(Wait.FOR_HELPER, *axis.intervals(axis.spans(Intervals(awaited.main, awaited.start, awaited.end)))),
        waits(Wait.FOR_WORK, visits.thread, visits.start, visits.start),
    ]
