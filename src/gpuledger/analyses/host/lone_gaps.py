"""In a run with no loop, finds the host's work that is done once: a long gap of the GPU's that is like no others.

GPU   ▮▮          ▮▮▮▮     ▮▮▮  ▮▮▮  ▮▮▮  ▮▮▮
         library     compile  ╰ these recur ╯
"""

import numpy as np

from gpuledger.analyses.gpu.idle import Gaps
from gpuledger.analyses.host.one_offs import FEWEST_RECURRENCES, LATE, Progress
from gpuledger.analyses.numbered import scope_families
from gpuledger.attribution.allocator import retrying_calls
from gpuledger.attribution.clock import HostClock
from gpuledger.attribution.launches import backlog
from gpuledger.attribution.ledger import Ledger
from gpuledger.columns.grouping import group_rows, max_by, min_by, sum_by
from gpuledger.columns.intervals import Intervals, covered
from gpuledger.columns.table import Column
from gpuledger.columns.trees import ROOT
from gpuledger.trace.model import KERNEL

SHORTEST_NS = 1_000_000
ALIKE = 4  # a gap is like those that are no more than this many times shorter


def find_lone_gaps(ledger: Ledger, gaps: Gaps, clock: HostClock, progress: Progress, is_open: Column) -> Column:
    """Those of the `is_open` gaps that do not recur. In the middle of a run, any may recur outside the capture."""
    operations, on_host = ledger.operations, gaps.queued_from - gaps.wait_end
    rows = np.flatnonzero(is_open & (on_host >= SHORTEST_NS) & (2 * on_host >= gaps.end - gaps.start))
    if not rows.size or ledger.is_excerpt or backlog(ledger).size:
        return rows[:0]
    idle = Intervals(operations.process[gaps.operation[rows]], gaps.start[rows], gaps.end[rows])
    retries = ledger.calls.take(retrying_calls(ledger))
    # Work on another GPU, and an allocator that is short of memory, are causes of their own.
    explained = covered(idle, Intervals(operations.process, operations.start, operations.end))
    explained += covered(idle, Intervals(ledger.process_of(retries.thread), retries.start, retries.end))
    rows = rows[2 * explained < idle.lengths()]
    lone: Column = rows[~_recurs(ledger, gaps.take(rows), clock, progress)] if rows.size else rows
    return lone


def _recurs(ledger: Ledger, gaps: Gaps, clock: HostClock, progress: Progress) -> Column:
    following, length = ledger.operations.take(gaps.operation), gaps.queued_from - gaps.wait_end
    scope, process = clock.at(gaps.thread, gaps.wait_end + length // 2), following.process
    family = scope_families(ledger)
    instances = sum_by(family[ledger.visits.scope], 1, len(family))[family[scope]]
    in_a_stage = (scope != ROOT) & (instances >= FEWEST_RECURRENCES)
    is_usual_there = in_a_stage & (_third_longest(length, process, family[scope]) > 0)
    at_one_place = _third_longest(length, process, scope, following.kind, following.kernel, following.bytes)

    # Anywhere, as long as they go on to the end. A kernel that is new may have been compiled, which is done once.
    kernels = ledger.operations.kernel + 1
    first = min_by(kernels, np.arange(len(kernels)), len(ledger.kernels) + 1)[following.kernel + 1]
    known = length * ((following.kind != KERNEL) | (gaps.operation != first))
    is_late = progress.at(process, gaps.queued_from) >= LATE * progress.count[process]
    to_the_end = np.minimum(
        _third_longest(known, process), max_by(process, known * is_late, len(ledger.processes))[process]
    )
    recurring: Column = is_usual_there | (ALIKE * np.maximum(at_one_place, to_the_end) >= length)
    return recurring


def _third_longest(length: Column, *keys: Column) -> Column:
    """For each, among those with the same keys; 0 if they are fewer."""
    group = group_rows(*keys).codes
    count = np.bincount(group)
    ordered = length[np.lexsort((length, group))]
    return np.where(count >= FEWEST_RECURRENCES, ordered[np.maximum(np.cumsum(count) - FEWEST_RECURRENCES, 0)], 0)[
        group
    ]
