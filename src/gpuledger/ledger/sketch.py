"""A typical iteration, reduced to the few hundred bars that a picture can show."""

import numpy as np
import pandas as pd

from gpuledger.ledger.attribute import Ledger
from gpuledger.ledger.intervals import Intervals, merge
from gpuledger.model import Bar, Iteration, Lane, Timeline
from gpuledger.trace.model import ID_BITS, KINDS, column

# Bars and gaps narrower than this share of the picture cannot be seen.
FINEST = 1 / 500
MOST_HOST_LANES, MOST_STREAMS = 6, 8


def sketch_timeline(ledger: Ledger, iterations: list[Iteration], span: tuple[int, int]) -> Timeline | None:
    ranges, operations = ledger.ranges, ledger.operations
    shows_range, shows_operation = np.arange(len(ranges)) > 0, column(operations, "duration") > 0
    title, (start, end), main_thread = "The whole capture", span, 0
    if measured := [row for row, iteration in enumerate(iterations) if not iteration["warmup"]]:
        row = sorted(measured, key=lambda row: iterations[row]["elapsed_ns"])[(len(measured) - 1) // 2]
        start, end, main_thread = (int(column(ledger.iterations, name)[row]) for name in ("start", "end", "thread"))
        title = f"Iteration {iterations[row]['index']}, of median length"
        shows_range &= (column(ranges, "start") >= start) & (column(ranges, "end") <= end)
        shows_range &= column(ranges, "thread") >> ID_BITS == main_thread >> ID_BITS
        end = int(
            column(operations, "end")[shows_operation & (column(operations, "iteration") == row)].max(initial=end)
        )
        shows_operation &= (column(operations, "end") > start) & (column(operations, "start") < end)
        shows_operation &= column(operations, "process") == main_thread >> ID_BITS
    finest = int((end - start) * FINEST)
    shows_range &= column(ranges, "end") - column(ranges, "start") > finest
    lanes = _host_lanes(ledger, ranges[shows_range], main_thread, start)
    visible = operations.loc[shows_operation, ["device", "stream", "kind", "start", "end", "duration"]]
    lanes += _stream_lanes(visible, start, end, finest)
    return Timeline(title=title, length_ns=end - start, lanes=lanes) if lanes else None


def _host_lanes(ledger: Ledger, ranges: pd.DataFrame, main_thread: int, origin: int) -> list[Lane]:
    ranges = ranges.assign(depth=ledger.scopes.depth[column(ranges, "scope")], length=ranges["end"] - ranges["start"])
    # Outer levels say the most; of those, the threads that spent the longest in ranges.
    covered = ranges.groupby(["thread", "depth"], as_index=False).agg({"length": "sum"})
    chosen = covered.sort_values(["depth", "length", "thread"], ascending=[True, False, True])[:MOST_HOST_LANES]
    threads = sorted(set(chosen["thread"]), key=lambda thread: (thread != main_thread, thread))
    lanes = []
    for number, thread in enumerate(threads, 1):
        for depth in chosen.loc[chosen["thread"] == thread, "depth"]:
            rows = ranges.loc[(ranges["thread"] == thread) & (ranges["depth"] == depth), ["start", "end", "scope"]]
            bars = [
                Bar(start_ns=start - origin, end_ns=end - origin, label=ledger.scopes.paths[scope][-1])
                for start, end, scope in rows.to_numpy().tolist()
            ]
            lanes.append(Lane(name=f"host thread {number}" if len(threads) > 1 else "host", on_gpu=False, bars=bars))
    return lanes


def _stream_lanes(operations: pd.DataFrame, origin: int, limit: int, finest: int) -> list[Lane]:
    time = operations.groupby(["device", "stream"])["duration"].sum()
    lanes = []
    for device, stream in sorted(time.nlargest(MOST_STREAMS).index):
        own = operations[(operations["device"] == device) & (operations["stream"] == stream)]
        joined, _ = merge(Intervals(column(own, "kind"), column(own, "start"), column(own, "end") + finest))
        bars = [
            Bar(start_ns=max(start, origin) - origin, end_ns=min(end - finest, limit) - origin, label=KINDS[kind])
            for kind, start, end in zip(*(values.tolist() for values in joined), strict=True)
        ]
        lanes.append(Lane(name=f"GPU {device} stream {stream}", on_gpu=True, bars=bars))
    return lanes
