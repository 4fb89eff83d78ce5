"""The tree of visits. A visit is one range instance, entered through one particular chain of ranges.

Where ranges nest properly on one thread, visits and ranges are the same thing, with the same numbers. A range gets
further visits where it crosses another, or where its thread is followed:

    A  [────────────]
    B        [────────────]
         1     2       3        A launch at 1 is in the visit A, at 2 in A.B, and at 3 in B.
"""

from dataclasses import dataclass

import numpy as np

from gpuledger.attribution.ranges.interleaving import chains_through_siblings
from gpuledger.attribution.ranges.sorting import NestedRanges
from gpuledger.columns.grouping import factorize, group_rows
from gpuledger.columns.table import Column, Int32, Table
from gpuledger.columns.trees import ROOT, depths, levels
from gpuledger.common.errors import TraceLimitError
from gpuledger.trace.model import NONE

MOST_CROSSINGS = 20_000_000


@dataclass(frozen=True, eq=False)
class VisitTree(Table):
    parent: Int32
    range: Int32


def locate(visits: VisitTree, ranges: NestedRanges, innermost: Column, until: Column) -> tuple[VisitTree, Column]:
    """The tree, grown as needed; and the visit made of all ranges, up to `innermost`, still open at `until`."""
    nesting, rows = ranges.nesting, np.flatnonzero(ranges.is_tangled[innermost])
    if not rows.size:
        return visits, innermost
    found, until, steps, crossings = innermost[rows], until[rows], [], 0
    # Walk outwards, one range a step, to a range whose ancestors tell the rest, or to one that has siblings.
    walking, walked = np.flatnonzero(ranges.family[found] == NONE), np.zeros(len(rows), np.int32)
    while walking.size:
        steps.append((walking, found[walking], -walked[walking]))
        walked[walking] += 1
        found[walking] = outer = nesting.last_reaching(found[walking] - 1, until[walking])
        walking = walking[ranges.is_tangled[outer] & (ranges.family[outer] == NONE)]
        _check_crossings(crossings := crossings + len(walking))
    depth, among = depths(nesting.parent)[found], np.flatnonzero(ranges.is_tangled[found])
    outer_steps = []
    if among.size:
        chains = chains_through_siblings(nesting, ranges.family, found[among], until[among])
        for deep, (own, entered) in enumerate(chains, 1):
            outer_steps.append((among[own], entered, np.full(len(own), deep, np.int32)))
            depth[among[own]] = deep
            _check_crossings(crossings := crossings + len(own) * (deep > 1))
        found[among] = ROOT
    steps = [(own, entered, depth[own] + walked[own] + back) for own, entered, back in steps]
    # Walk back in. Going by depth, equal chains meet in the same round and share their visits.
    row, entered, at_depth = (np.concatenate(part) for part in zip(*steps, *outer_steps, strict=True))
    grower = _Grower(visits)
    for level in levels(at_depth):
        found[row[level]] = grower.enter(found[row[level]], entered[level])
    visit = innermost.copy()
    visit[rows] = found
    return grower.grown(), visit


def _check_crossings(count: int) -> None:
    if count > MOST_CROSSINGS:
        raise TraceLimitError(
            f"its NVTX ranges cross each other more than {MOST_CROSSINGS:,} times. "
            "Leave the overlapping start/end ranges out with `scopes: {hide: ...}`."
        )


def graft(visits: VisitTree, base: Column, guest: Column) -> tuple[VisitTree, Column]:
    """The tree, grown as needed; and the visit made of `base`'s ranges followed by `guest`'s."""
    depth = depths(visits.parent)
    rows_at = levels(depth[guest])
    # Upwards: the distinct (base, visit) pairs needed at each depth, including the ancestors of those asked for.
    needed = []
    bases = chain = np.zeros(0, np.int32)
    for rows in reversed(rows_at):
        bases, chain = np.concatenate([base[rows], bases]), np.concatenate([guest[rows], chain])
        codes, example = group_rows(bases, chain)
        needed.append((rows, codes, bases[example], visits.range[chain[example]]))
        bases, chain = bases[example], visits.parent[chain[example]]
    # Downwards: one new visit for each pair.
    grafted, grower = base.copy(), _Grower(visits)
    parents = None
    for rows, codes, bases, ranges in reversed(needed):
        made = bases if parents is None else grower.enter(parents, ranges)
        grafted[rows], parents = made[codes[: len(rows)]], made[codes[len(rows) :]]
    return grower.grown(), grafted


class _Grower:
    """Collects new visits, to append them in one go."""

    def __init__(self, visits: VisitTree) -> None:
        self.visits, self.count = visits, len(visits.parent)
        self.parents, self.ranges = [visits.parent], [visits.range]

    def enter(self, parent: Column, entered: Column) -> Column:
        visit = entered.astype(np.int32)
        new = np.flatnonzero(self.visits.parent[entered] != parent)
        codes, example = group_rows(parent[new], entered[new])
        visit[new] = self.count + codes
        self.count += len(example)
        self.parents.append(parent[new][example])
        self.ranges.append(entered[new][example])
        return visit

    def grown(self) -> VisitTree:
        return VisitTree(np.concatenate(self.parents), np.concatenate(self.ranges))


def prune(visits: VisitTree, used: Column) -> tuple[VisitTree, Column]:
    """Keeps the visits in `used` and their ancestors. Also returns each old visit's new number."""
    kept = np.zeros(len(visits.parent), bool)
    kept[ROOT] = kept[used] = True
    frontier = np.flatnonzero(kept)
    while frontier.size:
        frontier = visits.parent[frontier]
        frontier = factorize(frontier[~kept[frontier]]).values
        kept[frontier] = True
    number = (np.cumsum(kept) - 1).astype(np.int32)
    return VisitTree(number[visits.parent[kept]], visits.range[kept]), number
