"""A typical iteration, reduced to the few hundred bars that a picture can show."""

import numpy as np

from gpuledger.attribution.ledger import BookedRanges, Ledger
from gpuledger.columns.grouping import group_rows, sum_by
from gpuledger.columns.intervals import Intervals, merge
from gpuledger.columns.table import Column
from gpuledger.formats.analysis import Bar, Iteration, Lane, Timeline
from gpuledger.trace.model import KINDS, NONE

# Bars and gaps narrower than this share of the picture cannot be seen.
FINEST = 1 / 500
MOST_HOST_LANES, MOST_STREAMS = 6, 8


def sketch_timeline(ledger: Ledger, iterations: list[Iteration], span: tuple[int, int]) -> Timeline | None:
    ranges, operations = ledger.ranges, ledger.operations
    shows_range, shows_operation = np.arange(len(ranges)) > 0, operations.duration > 0
    title, (start, end), main_thread = "The whole capture", span, NONE
    if measured := [row for row, iteration in enumerate(iterations) if not iteration["warmup"]]:
        row = sorted(measured, key=lambda row: iterations[row]["elapsed_ns"])[(len(measured) - 1) // 2]
        start, end, main_thread = (
            int(ledger.iterations.start[row]),
            int(ledger.iterations.end[row]),
            int(ledger.iterations.thread[row]),
        )
        title = f"Iteration {iterations[row]['index']}, of median length"
        shows_range &= (ranges.start >= start) & (ranges.end <= end)
        shows_range &= ledger.process_of(ranges.thread) == ledger.iterations.process[row]
        end = int(operations.end[shows_operation & (operations.iteration == row)].max(initial=end))
        shows_operation &= (operations.end > start) & (operations.start < end)
        shows_operation &= operations.process == ledger.iterations.process[row]
    finest = int((end - start) * FINEST)
    shows_range &= ranges.end - ranges.start > finest
    lanes = _host_lanes(ledger, ranges.take(np.flatnonzero(shows_range)), main_thread, start)
    lanes += _stream_lanes(ledger, np.flatnonzero(shows_operation), start, end, finest)
    return Timeline(title=title, length_ns=end - start, lanes=lanes) if lanes else None


def _host_lanes(ledger: Ledger, ranges: BookedRanges, main_thread: int, origin: int) -> list[Lane]:
    """A lane is one depth of one thread."""
    depth = ledger.scopes.depth[ranges.scope]
    lane, example = group_rows(ranges.thread, depth)
    lane_thread, covered = ranges.thread[example], sum_by(lane, ranges.end - ranges.start, len(example))
    # Outer levels say the most; of those, the threads that spent the longest in ranges.
    chosen = np.lexsort((lane_thread, -covered, depth[example]))[:MOST_HOST_LANES]
    threads = sorted(set(lane_thread[chosen].tolist()), key=lambda thread: (thread != main_thread, thread))
    lanes = []
    for number, thread in enumerate(threads, 1):
        for shown in chosen[lane_thread[chosen] == thread]:
            own = ranges.take(lane == shown)
            bars = [
                Bar(start_ns=start - origin, end_ns=end - origin, label=label)
                for start, end, label in zip(
                    own.start.tolist(), own.end.tolist(), ledger.scopes.name[own.scope], strict=True
                )
            ]
            lanes.append(Lane(name=f"host thread {number}" if len(threads) > 1 else "host", on_gpu=False, bars=bars))
    return lanes


def _stream_lanes(ledger: Ledger, rows: Column, origin: int, limit: int, finest: int) -> list[Lane]:
    operations = ledger.operations
    stream = group_rows(operations.device[rows], operations.stream[rows])
    time = sum_by(stream.codes, operations.duration[rows], len(stream.example))
    lanes = []
    for shown in np.sort(np.argsort(-time, kind="stable")[:MOST_STREAMS]):
        own = rows[stream.codes == shown]
        joined, _ = merge(Intervals(operations.kind[own], operations.start[own], operations.end[own] + finest))
        bars = [
            Bar(start_ns=max(start, origin) - origin, end_ns=min(end - finest, limit) - origin, label=KINDS[kind])
            for kind, start, end in zip(*(values.tolist() for values in joined), strict=True)
        ]
        name = f"GPU {ledger.devices.number[operations.device[own[0]]]} stream {operations.stream[own[0]]}"
        lanes.append(Lane(name=name, on_gpu=True, bars=bars))
    return lanes
