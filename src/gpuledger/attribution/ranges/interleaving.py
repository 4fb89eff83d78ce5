"""Start/end ranges of one kind that are open at once are siblings, as the requests of coroutines are.

request  [──────────]
request       [──────────]
           1     2     3        Each launch is in `request`. The one at 2 could be either's, and goes to the later.
"""

import numpy as np

from gpuledger.attribution.ranges.naming import Naming
from gpuledger.attribution.ranges.visits import VisitTree
from gpuledger.columns.grouping import group_rows
from gpuledger.columns.table import Column
from gpuledger.columns.trees import ROOT, depths, levels
from gpuledger.names.recorded import name_family
from gpuledger.trace.model import NONE


def find_families(
    start: Column, end: Column, name: Column, is_start_end: Column, is_iteration: Column, naming: Naming
) -> tuple[Column, int]:
    """For each range a number that it shares with its siblings, or NONE; and how many began while a sibling was open.

    Times are on the ledger's axis, in `sort_order`. Ranges are of one kind if they are iterations, or their names
    differ at most in numbers. They are siblings only if two of the kind cross: otherwise they may really be nested.
    Iterations with like names need not cross, since a loop does not lie inside its own turn.
    """
    rows = np.flatnonzero(is_start_end)
    if not rows.size:
        return np.broadcast_to(np.int32(NONE), len(start)), 0
    names = naming.names
    used, kind_of_name = np.unique(name[rows]), np.zeros(len(names), np.int64)
    kind_of_name[used] = 1 + np.unique([name_family(names[code]) for code in used], return_inverse=True)[1]
    kind = np.where(is_iteration[rows], 0, kind_of_name[name[rows]])
    order = np.argsort(kind, kind="stable")
    rows, kind = rows[order], kind[order]
    # Each kind gets a lane of its own. Times become ranks, so that laying the lanes end to end cannot overflow.
    times, rank = np.unique(np.concatenate([start[rows], end[rows]]), return_inverse=True)
    start, end = rank.reshape(2, -1) + kind * len(times)
    # A range is crossed if one of those that begin inside it ends after it.
    first = np.arange(len(rows))
    bounds = np.column_stack([first, np.maximum(np.searchsorted(start, end), first + 1)]).ravel()
    is_crossed = np.maximum.reduceat(np.append(end, 0), bounds)[::2] > end
    interleaves = np.isin(kind, kind[is_crossed]) | ((kind == 0) & naming.are_iterations_alike)
    family = np.full(len(is_start_end), NONE, np.int32)
    family[rows[interleaves]] = kind[interleaves]
    return family, int((interleaves[1:] & (start[1:] < np.maximum.accumulate(end)[:-1])).sum())


def beside_siblings(visits: VisitTree, family: Column) -> tuple[VisitTree, Column]:
    """Moves each visit that lies under a sibling up beside it. Also returns each visit's new number."""
    parent, of_visit = visits.parent.copy(), family[visits.range]
    for level in levels(depths(parent))[2:]:
        rows = level[of_visit[level] != NONE]
        above = parent[rows]
        while rows.size:
            is_sibling = of_visit[above] == of_visit[rows]
            parent[rows[is_sibling]] = parent[above[is_sibling]]
            goes_on = ~is_sibling & (parent[above] != ROOT)
            rows, above = rows[goes_on], parent[above[goes_on]]
    # A range that was reached through different siblings now has several visits with one chain.
    same = np.arange(len(parent), dtype=np.int32)
    for level in levels(depths(parent))[1:]:
        parent[level] = same[parent[level]]
        codes, example = group_rows(parent[level], visits.range[level])
        same[level] = level[example][codes]
    return VisitTree(parent, visits.range), same
