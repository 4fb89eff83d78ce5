"""A stretch of the trace, reduced to the few hundred bars that a picture can show."""

from typing import NamedTuple

import numpy as np

from gpuledger.attribution.launches import of_launch
from gpuledger.attribution.ledger import BookedOperations, Ledger
from gpuledger.columns.grouping import group_rows, run_starts, sum_by
from gpuledger.columns.intervals import Intervals, disjoint, parts_within
from gpuledger.columns.table import Column
from gpuledger.common.formatting import duration, percent
from gpuledger.formats.analysis import (
    CALLS_LANE,
    Analysis,
    Bar,
    Example,
    Iteration,
    Lane,
    Timeline,
    figure,
    finding_title,
)
from gpuledger.trace.model import KERNEL, KINDS, NONE

# Ranges and calls narrower than this share of the picture cannot be seen.
FINEST = 1 / 500
MOST_HOST_LANES, MOST_STREAMS = 6, 8
# A stream with more operations than this is drawn in as many columns, each with the share of it that is busy.
MOST_BARS, BUSY_LEVELS = 240, 5
ALIKE = 1.5  # two pictures whose lengths are within this factor show the same


class Stretch(NamedTuple):
    start: int
    end: int
    processes: Column  # for each, whether it is shown

    def clipped(self, start: Column, end: Column) -> tuple[Column, Column]:
        return np.maximum(start, self.start) - self.start, np.minimum(end, self.end) - self.start

    def shows(self, start: Column, end: Column) -> Column:
        """The rows that are in it, and wide enough to see."""
        rows = np.flatnonzero((end > self.start) & (start < self.end))
        since, until = self.clipped(start[rows], end[rows])
        return rows[until - since > FINEST * (self.end - self.start)]


def sketch_typical(
    ledger: Ledger, iterations: list[Iteration], span: tuple[int, int], category_of_kernel: Column
) -> Timeline | None:
    """The iteration of median length, or else the whole capture."""
    processes, operations = np.arange(len(ledger.processes)), ledger.operations
    title, stretch = "The whole capture", Stretch(*span, processes >= 0)
    if measured := [row for row, iteration in enumerate(iterations) if not iteration["warmup"]]:
        row = sorted(measured, key=lambda row: iterations[row]["elapsed_ns"])[(len(measured) - 1) // 2]
        end = operations.end.max(
            where=operations.timed & (operations.iteration == row), initial=ledger.iterations.end[row]
        )
        title = f"Iteration {iterations[row]['index']}, of median length"
        stretch = Stretch(int(ledger.iterations.start[row]), int(end), processes == ledger.iterations.process[row])
    return _sketch(ledger, stretch, title, category_of_kernel)


def example_to_draw(analysis: Analysis) -> Example | None:
    """The first finding's; but the picture has one process, which says little of how ranks wait for each other."""
    example = analysis["findings"][0].get("example") if analysis["findings"] else None
    return example if example and example["marked"] != "rank" else None


def show_first_finding(analysis: Analysis, ledger: Ledger, offset_ns: int = 0) -> None:
    """Makes its example the `timeline`. In a job, `offset_ns` leads from this ledger's clock to the analysis's."""
    finding, typical = analysis["findings"][0], analysis["timeline"]
    example = finding["example"]
    start, end = example["start_ns"] - offset_ns, example["end_ns"] - offset_ns
    stretch, where = (
        Stretch(start, end, ledger.processes.pid == example["pid"]),
        f"a stretch of {duration(end - start)}",
    )
    if "iteration" in example:
        index, own = example["iteration"], ledger.iterations
        has_previous = (stretch.processes[own.process] & (own.index == index - 1) & (own.start == start)).any()
        where = f"iterations {index - 1} and {index}" if has_previous else f"iteration {index}"
    if "report" in example:
        where += f" on rank {example['report']}"
    elif len(analysis["processes"]) > 1:
        where += f" in process {example['pid']}"
    category = {kernel["name"]: kernel["category"] for kernel in analysis["kernels"]}
    category_of_kernel = np.array([category.get(name, "") for name in ledger.kernels.name], object)
    title = f"{finding_title(finding)}: {where}. {_how_busy(ledger, stretch)}"
    if end > start and (timeline := _sketch(ledger, stretch, title, category_of_kernel)):
        analysis["timeline"] = timeline
        is_of_an_iteration = figure(analysis["iteration_summary"], "measured") > 0
        if typical and is_of_an_iteration and not 1 / ALIKE < typical["length_ns"] / (end - start) < ALIKE:
            analysis["median_timeline"] = typical


def _running(ledger: Ledger, stretch: Stretch) -> BookedOperations:
    operations = ledger.operations
    rows = np.flatnonzero((operations.end > stretch.start) & (operations.start < stretch.end))
    return operations.take(rows[(operations.duration[rows] > 0) & stretch.processes[operations.process[rows]]])


def _how_busy(ledger: Ledger, stretch: Stretch) -> str:
    running = _running(ledger, stretch)
    busy = disjoint(Intervals(np.zeros(len(running), np.int8), *stretch.clipped(running.start, running.end)))
    share = percent(busy.lengths().sum(), stretch.end - stretch.start)
    return f"{'A' if len(np.unique(running.device)) > 1 else 'The'} GPU works for {share} of it"


def _sketch(ledger: Ledger, stretch: Stretch, title: str, category_of_kernel: Column) -> Timeline | None:
    running = _running(ledger, stretch)
    # How much each thread matters to the picture: one that loops most, then by what it launched.
    launcher = of_launch(ledger.calls.thread, running.launch, NONE)
    weight = np.bincount(launcher + 1, minlength=len(ledger.threads) + 1)[1:]
    weight[ledger.iterations.thread] = len(running) + 1
    lanes = [
        *_range_lanes(ledger, stretch, weight),
        *_call_lanes(ledger, stretch, weight),
        *_stream_lanes(ledger, stretch, running, category_of_kernel),
    ]
    length = stretch.end - stretch.start
    return Timeline(title=title, length_ns=length, lanes=lanes) if lanes else None


def _bars(start: Column, end: Column, labels: Column) -> list[Bar]:
    return [
        Bar(start_ns=since, end_ns=until, label=label)
        for since, until, label in zip(start.tolist(), end.tolist(), labels, strict=True)
    ]


def _range_lanes(ledger: Ledger, stretch: Stretch, weight: Column) -> list[Lane]:
    """A lane is one depth of one thread."""
    rows = stretch.shows(ledger.ranges.start[1:], ledger.ranges.end[1:]) + 1
    rows = rows[stretch.processes[ledger.process_of(ledger.ranges.thread[rows])]]
    # Of the ranges around the whole picture, the innermost is enough.
    around = rows[(ledger.ranges.start[rows] < stretch.start) & (ledger.ranges.end[rows] >= stretch.end)]
    ranges = ledger.ranges.take(np.setdiff1d(rows, ledger.ranges.parent[around]))
    (start, end), depth = stretch.clipped(ranges.start, ranges.end), ledger.scopes.depth[ranges.scope]
    lane, example = group_rows(ranges.thread, depth)
    lane_thread, covered = ranges.thread[example], sum_by(lane, end - start, len(example))
    # Outer levels say the most; of those, the threads that spent the longest in ranges.
    chosen = np.lexsort((lane_thread, -covered, depth[example], weight[lane_thread] == 0))[:MOST_HOST_LANES]
    threads = sorted(set(lane_thread[chosen].tolist()), key=lambda thread: (-weight[thread], thread))
    return [
        Lane(
            name=f"host thread {number}" if len(threads) > 1 else "host",
            on_gpu=False,
            bars=_bars(start[lane == shown], end[lane == shown], ledger.scopes.name[ranges.scope[lane == shown]]),
        )
        for number, thread in enumerate(threads, 1)
        for shown in chosen[lane_thread[chosen] == thread]
    ]


def _call_lanes(ledger: Ledger, stretch: Stretch, weight: Column) -> list[Lane]:
    """Of the thread that spent the longest in calls that are wide enough to see."""
    calls = ledger.calls.take(stretch.shows(ledger.calls.start, ledger.calls.end))
    calls = calls.take(stretch.processes[ledger.process_of(calls.thread)])
    if not len(calls):
        return []
    time = sum_by(calls.thread, calls.end - calls.start, len(weight))
    calls = calls.take(calls.thread == np.lexsort((time, (weight > 0) & (time > 0)))[-1])
    bars = _bars(*stretch.clipped(calls.start, calls.end), ledger.call_names.name[calls.name])
    return [Lane(name=CALLS_LANE, on_gpu=False, bars=bars)]


def _stream_lanes(
    ledger: Ledger, stretch: Stretch, running: BookedOperations, category_of_kernel: Column
) -> list[Lane]:
    categories, category = np.unique(category_of_kernel, return_inverse=True)
    # An operation's look is its kind or, after those, its kernel's category.
    look = np.where(running.kind == KERNEL, len(KINDS) + np.append(category, 0)[running.kernel], running.kind)
    stream, lanes = group_rows(running.device, running.stream), []
    time = sum_by(stream.codes, running.duration, len(stream.example))
    for shown in np.sort(np.argsort(-time, kind="stable")[:MOST_STREAMS]):
        own = np.flatnonzero(stream.codes == shown)
        exact = Intervals(look[own], *stretch.clipped(running.start[own], running.end[own]))
        drawn, shares = (exact, np.ones(len(own))) if len(own) <= MOST_BARS else _columns(exact, stretch)
        bars = _bars(drawn.start, drawn.end, np.array(KINDS, object)[drawn.lane * (drawn.lane < len(KINDS))])
        for bar, own_look, share in zip(bars, drawn.lane.tolist(), shares.tolist(), strict=True):
            if own_look >= len(KINDS):
                bar["category"] = categories[own_look - len(KINDS)]
            if share < 1:
                bar["busy_share"] = share
        name = f"GPU {ledger.devices.number[running.device[own[0]]]} stream {running.stream[own[0]]}"
        lanes.append(Lane(name=name, on_gpu=True, bars=bars))
    return lanes


def _columns(looks: Intervals, stretch: Stretch) -> tuple[Intervals, Column]:
    """Each with the look that takes most of it as its lane; and the share of it that is busy. Like ones are joined."""
    edges = np.unique(np.linspace(0, stretch.end - stretch.start, MOST_BARS + 1).astype(np.int64))
    count, running = len(edges) - 1, disjoint(looks._replace(lane=np.zeros(len(looks.lane), np.int8)))
    time = np.zeros((looks.lane.max() + 1, count), np.int64)
    for first in (0, 1):  # every other column at a time, since masks that touch would be joined
        masks = Intervals(np.zeros(count, np.int8), edges[:-1], edges[1:]).take(np.arange(first, count, 2))
        parts, rows = parts_within(running, masks)
        column = np.minimum(np.searchsorted(edges, parts.start, "right") - 1, count - 1)
        np.add.at(time, (looks.lane[rows], column), parts.lengths())
    busy, look = time.sum(axis=0), time.argmax(axis=0)
    level = np.maximum(np.rint(BUSY_LEVELS * busy / np.diff(edges)), busy > 0)
    first_of_run = run_starts(look, level)
    joined = Intervals(look[first_of_run], edges[first_of_run], edges[np.append(first_of_run[1:], count)])
    is_busy = level[first_of_run] > 0
    return joined.take(is_busy), level[first_of_run][is_busy] / BUSY_LEVELS
