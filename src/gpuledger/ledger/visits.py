"""The tree of visits. A visit is one range instance, entered through one particular chain of ranges.

Where ranges nest properly on one thread, visits and ranges are the same thing, with the same numbers. A range gets
further visits where it crosses another, or where its thread is followed.
"""

from dataclasses import dataclass

import numpy as np

from gpuledger.errors import InputError
from gpuledger.ledger.intervals import group_codes
from gpuledger.ledger.nesting import ROOT, Nesting, depths, levels
from gpuledger.trace.model import Column

MOST_CROSSINGS = 20_000_000


@dataclass
class Visits:
    parent: Column
    range: Column


def visits_of(nesting: Nesting) -> Visits:
    return Visits(nesting.parent, np.arange(len(nesting.parent), dtype=np.int32))


def locate(visits: Visits, nesting: Nesting, innermost: Column, until: Column) -> Column:
    """The visit made of all ranges, up to `innermost`, that are still open at `until`."""
    found = innermost.copy()
    rows = np.flatnonzero(nesting.tangled[innermost])
    if not rows.size:
        return found
    # Walk outwards, one crossing range a step, to a range whose ancestors tell the rest.
    steps, crossings = [], 0
    walking = rows
    while walking.size:
        steps.append((walking, found[walking]))
        found[walking] = nesting.last_reaching(found[walking] - 1, until[walking])
        walking = walking[nesting.tangled[found[walking]]]
        crossings += len(walking)
        if crossings > MOST_CROSSINGS:
            raise InputError(
                f"its NVTX ranges cross each other more than {MOST_CROSSINGS:,} times. "
                "Leave the overlapping start/end ranges out with `scopes: {hide: ...}`."
            )
    # Walk back in. Going by distance from that range, equal chains meet in the same round and share their visits.
    row, entered = (np.concatenate(part) for part in zip(*steps, strict=True))
    step = np.repeat(np.arange(len(steps)), [len(walked) for walked, _ in steps])
    grower = _Grower(visits)
    for level in levels(np.bincount(row)[row] - 1 - step):
        found[row[level]] = grower.enter(found[row[level]], entered[level])
    grower.finish()
    return found


def graft(visits: Visits, base: Column, own: Column) -> Column:
    """The visit made of `base`'s ranges followed by `own`'s."""
    depth = depths(visits.parent)
    rows_at = levels(depth[own])
    # Upwards: the distinct (base, visit) pairs needed at each depth, including the ancestors of those asked for.
    needed = []
    bases = chain = np.zeros(0, np.int32)
    for rows in reversed(rows_at):
        bases, chain = np.concatenate([base[rows], bases]), np.concatenate([own[rows], chain])
        codes, example = group_codes(bases, chain)
        needed.append((rows, codes, bases[example], visits.range[chain[example]]))
        bases, chain = bases[example], visits.parent[chain[example]]
    # Downwards: one new visit for each pair.
    grafted, grower = base.copy(), _Grower(visits)
    parents = None
    for rows, codes, bases, ranges in reversed(needed):
        made = bases if parents is None else grower.enter(parents, ranges)
        grafted[rows], parents = made[codes[: len(rows)]], made[codes[len(rows) :]]
    grower.finish()
    return grafted


class _Grower:
    """Collects new visits, to append them in one go."""

    def __init__(self, visits: Visits) -> None:
        self.visits, self.count = visits, len(visits.parent)
        self.parents, self.ranges = [visits.parent], [visits.range]

    def enter(self, parent: Column, entered: Column) -> Column:
        visit = entered.astype(np.int32)
        new = np.flatnonzero(self.visits.parent[entered] != parent)
        codes, example = group_codes(parent[new], entered[new])
        visit[new] = self.count + codes
        self.count += len(example)
        self.parents.append(parent[new][example])
        self.ranges.append(entered[new][example])
        return visit

    def finish(self) -> None:
        self.visits.parent = np.concatenate(self.parents, dtype=np.int32)
        self.visits.range = np.concatenate(self.ranges, dtype=np.int32)


def prune(visits: Visits, used: Column) -> tuple[Visits, Column]:
    """Keeps the visits in `used` and their ancestors. Also returns each old visit's new number."""
    kept = np.zeros(len(visits.parent), bool)
    kept[ROOT] = kept[used] = True
    frontier = np.flatnonzero(kept)
    while frontier.size:
        frontier = visits.parent[frontier]
        frontier = np.unique(frontier[~kept[frontier]])
        kept[frontier] = True
    number = (np.cumsum(kept) - 1).astype(np.int32)
    return Visits(number[visits.parent[kept]], visits.range[kept]), number
