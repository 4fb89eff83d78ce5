"""Names and sorts the recorded ranges, nests them, and picks out the iterations."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from gpuledger.attribution.ledger import Iterations, RangeCounts
from gpuledger.attribution.naming import HIDDEN, name_ranges
from gpuledger.attribution.nesting import Axis, Nesting, nest, tangled_intervals
from gpuledger.columns.grouping import EARLIEST, LATEST, break_ties, run_starts
from gpuledger.columns.table import Column
from gpuledger.config.analysis import Scopes
from gpuledger.trace.model import NONE, UNCLOSED, Ranges, Threads


@dataclass(frozen=True)
class NestedRanges:
    """The ranges that are not hidden, by thread and start, behind a root at row 0."""

    start: Column
    end: Column
    thread: Column
    name: Column  # a position in `names`
    iteration: Column  # the row in `iterations` of a range that is one; else NONE
    is_tangled: Column  # whether a range that is not its ancestor is open when it starts
    nesting: Nesting
    iterations: Iterations
    names: list[str]
    recorded_names: list[str]
    counts: RangeCounts


def nest_ranges(
    recorded: Ranges, recorded_names: pa.ChunkedArray, threads: Threads, axis: Axis, settings: Scopes
) -> NestedRanges:
    with ThreadPoolExecutor(1) as pool:
        naming_job = pool.submit(name_ranges, recorded_names, recorded.name, settings)
        is_unclosed = recorded.end == UNCLOSED
        end = np.where(is_unclosed, axis.latest, recorded.end)
        is_inverted, offset = end < recorded.start, axis.offset(recorded.thread)
        order = np.argsort(recorded.start + offset, kind="stable")
        naming = naming_job.result()
    # Of identical intervals an iteration is the outer one, and the others go by name.
    rows = break_ties(order, recorded.start + offset, end + offset, ~naming.is_iteration, naming.name)
    rows = rows[(~is_inverted & (naming.name != HIDDEN))[rows]]
    del order

    def behind_root(root: int, values: Column) -> Column:
        return np.concatenate([np.array([root], values.dtype), values[rows]])

    start, end, offset = behind_root(EARLIEST, recorded.start), behind_root(LATEST, end), behind_root(0, offset)
    thread, matches = behind_root(NONE, recorded.thread), behind_root(False, naming.is_iteration)
    nesting = nest(start + offset, end + offset)

    rows_of_iterations = _outermost(np.flatnonzero(matches), nesting)
    process = threads.process[thread[rows_of_iterations]]
    order = np.lexsort((thread[rows_of_iterations], start[rows_of_iterations], process))
    chosen, process, firsts = rows_of_iterations[order], process[order], run_starts(process[order])
    index = np.arange(len(chosen)) - np.repeat(firsts, np.diff(firsts, append=len(chosen)))
    iteration = np.full(len(start), NONE, np.int32)
    iteration[chosen] = np.arange(len(chosen))
    return NestedRanges(
        start=start,
        end=end,
        thread=thread,
        name=behind_root(0, naming.name),
        iteration=iteration,
        is_tangled=tangled_intervals(nesting),
        nesting=nesting,
        iterations=Iterations(process, thread[chosen], start[chosen], end[chosen], index, index < settings.warmup),
        names=naming.names,
        recorded_names=naming.recorded,
        counts=RangeCounts(
            recorded=len(recorded),
            unclosed=int(is_unclosed.sum()),
            inverted=int(is_inverted.sum()),
            nested_iterations=int(matches.sum()) - len(chosen),
        ),
    )


def _outermost(rows: Column, nesting: Nesting) -> Column:
    """Those of `rows` that lie inside no other of them."""
    ends = nesting.end[rows]
    outermost: Column = rows[ends > np.maximum.accumulate(np.concatenate([[EARLIEST], ends]))[:-1]]
    return outermost
