"""Start/end ranges of one kind that are open at once are siblings, as the requests of coroutines are.

request  [──────────]
request       [──────────]
           1     2     3        Each launch is in `request`. The one at 2 could be either's, and goes to the later.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from gpuledger.attribution.nesting import Nesting, nest
from gpuledger.attribution.ranges.naming import Naming
from gpuledger.columns.grouping import LATEST
from gpuledger.columns.table import Column
from gpuledger.names.recorded import name_family
from gpuledger.trace.model import NONE


class Families(NamedTuple):
    family: Column  # for each range, a number that it shares with its siblings; or NONE
    meeting: Column  # the ranges that began while a sibling was open, or just as it ended
    interleaved: int  # how many began while one was open


def find_families(
    nesting: Nesting, name: Column, may_cross: Column, is_start_end: Column, is_iteration: Column, naming: Naming
) -> Families:
    """Ranges are of one kind if they are iterations, or their names differ at most in numbers.

    They are siblings only if two of the kind cross: otherwise they may really be nested.
    Start/end iterations with like names need not cross, since a loop does not lie inside its own turn.
    """
    rows, start, end = np.flatnonzero(may_cross), nesting.start, nesting.end
    if not rows.size:
        return Families(np.broadcast_to(np.int32(NONE), len(start)), rows, 0)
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
    interleaves = np.isin(kind, kind[is_crossed]) | ((kind == 0) & is_start_end[rows] & naming.are_iterations_alike)
    family = np.full(len(is_start_end), NONE, np.int32)
    family[rows[interleaves]] = kind[interleaves]
    overlap = np.append(-1, np.maximum.accumulate(end)[:-1] - start[1:])
    return Families(family, rows[interleaves & (overlap >= 0)], int((interleaves & (overlap > 0)).sum()))


def chains_through_siblings(
    nesting: Nesting, family: Column, innermost: Column, until: Column
) -> Iterator[tuple[Column, Column]]:
    """The ranges still open at `until`, up to each `innermost`, which has a family. Gives rows and ranges by depth.

    A sibling takes the place of an earlier one, and of all that lay inside that. So a chain goes from the first open
    range to the last open one of its family, and on from there. That takes no step for the siblings in between.
    """
    count, members = len(family), np.flatnonzero(family != NONE)
    members = members[np.argsort(family[members], kind="stable")]
    keys = family[members].astype(np.int64) * count + members
    in_family, backwards = (_behind_a_root(ends) for ends in (nesting.end[members], nesting.end[:0:-1]))
    rows, last = np.arange(len(innermost)), np.zeros(len(innermost), np.int32)
    while rows.size:
        # A range of no length is in its own chain, though it may have ended by `until`.
        inner = innermost[rows]
        next_open = np.minimum(count - backwards.last_reaching(count - 1 - last, until[rows]), inner)
        last = np.where(family[next_open] == family[inner], inner, next_open)
        own = np.flatnonzero((family[last] != NONE) & (last != inner))
        latest = np.searchsorted(keys, family[last[own]].astype(np.int64) * count + inner[own], "right")
        last[own] = members[in_family.last_reaching(latest, until[rows[own]]) - 1]
        yield rows, last
        rows, last = rows[last != inner], last[last != inner]


def _behind_a_root(ends: Column) -> Nesting:
    """Only for `last_reaching`, which needs no starts."""
    ends = np.append(LATEST, ends)
    return nest(ends, ends)
