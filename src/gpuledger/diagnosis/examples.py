"""Chooses a stretch of the trace that shows a finding as it usually is, for the first picture and for `view`.

Usual goes by time and not by count: half of the finding's time lies in stretches that have more of it than this one.
"""

import numpy as np

from gpuledger.attribution.ledger import Ledger
from gpuledger.columns.grouping import max_by, sum_by
from gpuledger.columns.intervals import Intervals
from gpuledger.columns.table import Column
from gpuledger.formats.analysis import Example, Marked

# Their moments last microseconds, and would vanish in a picture of a whole iteration.
SEEN_CLOSE_UP = ("dispatch_bound", "launch_latency", "small_transfers")
NEIGHBOURS, REACH = 12, 50  # on each side of a moment: so many others, within so many times its own length
MARGIN, MOST_MARKS = 0.05, 200


def finish_times(ledger: Ledger) -> Column:
    """When both host and GPU are done with each iteration."""
    operations, count = ledger.operations, len(ledger.iterations)
    on_gpu = max_by((operations.iteration + 1) * operations.timed, operations.end, count + 1)[1:]
    finish: Column = np.maximum(on_gpu, ledger.iterations.end)
    return finish


def example_at(ledger: Ledger, process: int, start: int, end: int) -> Example:
    return Example(start_ns=int(start), end_ns=int(end), pid=int(ledger.processes.pid[process]))


def with_margins(ledger: Ledger, process: int, start: int, end: int) -> Example:
    margin = int(MARGIN * (end - start))
    return example_at(ledger, process, max(start - margin, ledger.axis.origin), min(end + margin, ledger.axis.latest))


def choose_example(ledger: Ledger, code: str, moments: Intervals, marked: Marked, finish: Column) -> Example | None:
    """`moments` are when the finding's time passed, with a lane for each process."""
    if not (moments.end > moments.start).any():
        return None
    process = int(sum_by(moments.lane, moments.lengths(), len(ledger.processes)).argmax())
    own = moments.take((moments.lane == process) & (moments.end > moments.start))
    in_loop = None if code in SEEN_CLOSE_UP else _an_iteration(ledger, process, own, finish)
    return with_marks(in_loop or _a_moment_and_its_neighbours(ledger, process, own), own.start, own.end, marked)


def with_marks(example: Example, start: Column, end: Column, marked: Marked) -> Example:
    inside = np.flatnonzero((end > example["start_ns"]) & (start < example["end_ns"]))
    longest = inside[np.argsort(start[inside] - end[inside], kind="stable")[:MOST_MARKS]]
    example["marked"], example["marks"] = marked, sorted(np.column_stack([start[longest], end[longest]]).tolist())
    return example | {"unmarked": len(inside) - MOST_MARKS} if len(inside) > MOST_MARKS else example


def move_example(example: Example, offset: int, report: int) -> None:
    """From its report's clock to the job's."""
    example["start_ns"], example["end_ns"] = example["start_ns"] + offset, example["end_ns"] + offset
    example["marks"] = [[start + offset, end + offset] for start, end in example["marks"]]
    example["report"] = report


def _usual(amounts: Column) -> int:
    order = np.argsort(amounts, kind="stable")
    running = np.cumsum(amounts[order])
    return int(order[np.searchsorted(running, running[-1] / 2)])


def _an_iteration(ledger: Ledger, process: int, moments: Intervals, finish: Column) -> Example | None:
    """Its whole period. None if most of the moments lie outside the loop."""
    rows = np.flatnonzero(ledger.iterations.process == process)
    if not rows.size:
        return None
    start, finish = ledger.iterations.start[rows], np.maximum.accumulate(finish[rows])
    edges = np.append(start[0], finish)
    # The first and the last amount are of the time before and after the loop.
    amounts = sum_by(np.searchsorted(edges, moments.end), moments.lengths(), len(edges) + 1)
    if 2 * amounts[1:-1].sum() < amounts.sum():
        return None
    at = _usual(amounts[1:-1])
    # A long wait between two iterations reads best with both of them in the picture.
    since = start[at - 1] if at and start[at] - edges[at] > finish[at] - start[at] else edges[at]
    example = example_at(ledger, process, since, finish[at])
    example["iteration"] = int(ledger.iterations.index[rows[at]])
    return example


def _a_moment_and_its_neighbours(ledger: Ledger, process: int, moments: Intervals) -> Example:
    moments = moments.take(np.argsort(moments.start, kind="stable"))
    at = _usual(moments.lengths())
    reach = REACH * (moments.end[at] - moments.start[at])
    near = moments.take(np.arange(max(at - NEIGHBOURS, 0), min(at + NEIGHBOURS + 1, len(moments.start))))
    near = near.take((near.start >= moments.start[at] - reach) & (near.end <= moments.end[at] + reach))
    return with_margins(ledger, process, near.start.min(), near.end.max())
