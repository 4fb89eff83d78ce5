"""Books the operations of a graph's nodes also to the ranges that were open when each node was captured.

    captured   main [ setup [ mix [ node ] ] ]
    replayed   main [ step  [ graph launch ] ]          main.step.setup.mix

The captured chain is taken from below its innermost range that is an iteration, or whose name the launch has already.
"""

from typing import NamedTuple

import numpy as np

from gpuledger.attribution.launches import of_launch
from gpuledger.attribution.ranges.sorting import NestedRanges
from gpuledger.attribution.ranges.visits import VisitTree
from gpuledger.columns.grouping import factorize, group_rows, positions_in
from gpuledger.columns.table import Column
from gpuledger.columns.trees import ROOT
from gpuledger.trace.model import NONE


class Replays(NamedTuple):
    visits: VisitTree  # with a new visit for each graph launch and captured range
    launch: Column  # for each new visit
    operation_visit: Column  # for each operation


def book_replays(
    visits: VisitTree, ranges: NestedRanges, call_visit: Column, launch: Column, captured_in: Column
) -> Replays:
    """`launch` and `captured_in` are each operation's launch, and the visit in which its node was captured, if any."""
    operation_visit, rows = (
        of_launch(call_visit, launch, ROOT),
        np.flatnonzero((captured_in != ROOT) & (launch != NONE)),
    )
    launch, captured_in = launch[rows], captured_in[rows]
    if not rows.size:
        return Replays(visits, launch, operation_visit)
    name, name_count = ranges.name[visits.range], len(ranges.names)
    launches, found = factorize(launch).values, []
    above = call_visit[launches]
    while (is_inside := above != ROOT).any():
        launches, above = launches[is_inside], above[is_inside]
        found.append(launches * name_count + name[above])
        above = visits.parent[above]
    named_already = np.sort(np.concatenate([launches[:0], *found]))

    # A pair is a launch and a captured visit, as one number. From the nodes outwards, collect those that are kept.
    def pair(launch: Column, visit: Column) -> Column:
        return launch.astype(np.int64) * len(visits) + visit

    example = group_rows(launch, captured_in).example
    own_launch, visit, found = launch[example].astype(np.int64), captured_in[example], []
    while visit.size:
        is_kept = (visit != ROOT) & (ranges.iteration[visits.range[visit]] == NONE)
        is_kept &= positions_in(named_already, own_launch * name_count + name[visit]) < 0
        found.append(pair(own_launch[is_kept], visit[is_kept]))
        own_launch, visit = np.divmod(np.unique(pair(own_launch[is_kept], visits.parent[visit[is_kept]])), len(visits))
    kept = np.unique(np.concatenate(found))

    def replayed(launch: Column, visit: Column) -> Column:
        position = positions_in(kept, pair(launch, visit))
        return np.where(position < 0, call_visit[launch], len(visits) + position)

    new_launch, original = np.divmod(kept, len(visits))
    grown = VisitTree(
        np.concatenate([visits.parent, replayed(new_launch, visits.parent[original])]),
        np.concatenate([visits.range, visits.range[original]]),
    )
    operation_visit[rows] = replayed(launch, captured_in)
    return Replays(grown, new_launch, operation_visit)
