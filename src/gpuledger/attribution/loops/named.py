"""Finds the range that is one iteration: the outermost of the user's own that repeats and holds the loop's work."""

import re
from collections import defaultdict
from typing import NamedTuple

import numpy as np

from gpuledger.attribution.ledger import Ledger
from gpuledger.attribution.loops.patterns import parts_of_a_turn
from gpuledger.columns.grouping import run_starts, sum_by
from gpuledger.columns.intervals import Intervals, merge
from gpuledger.columns.table import Column
from gpuledger.names.recorded import (
    COMPILING_RANGE,
    LAYER_RANGE,
    LIBRARY_RANGE,
    SET_UP_RANGE,
    family_pattern,
    name_family,
)
from gpuledger.trace.model import KERNEL, NONE, TRANSFER

FEWEST_ITERATIONS = 3
MOST_CANDIDATES = 50
FEWEST_BLOCKS = 8  # of a model. A shorter pattern is one of iterations, as with gradient accumulation
# Of the work from one instance's start to the next one's. With less, the range is a stage of an iteration.
LEAST_SHARE, LEAST_SHARE_IF_NAMED_SO = 0.8, 0.5
LEAST_SHARE_OF_ALL = 1 / 3
# With fewer of the launches between its first and last instance, it is one heavy operator, such as attention.
LEAST_SHARE_OF_LAUNCHES = 0.1
_NAMED_AS_ITERATION = re.compile(r"(?i)step|iter|batch|frame|request|tick")
_NAMED_AS_OUTER_LOOP = re.compile(r"(?i)epoch|phase|stage|trial")
_SERVING_STEP = re.compile(r"(?i)prefill|decode|extend|prompt|context|generat")


class _Family(NamedTuple):
    """Scopes whose own names differ at most in numbers."""

    name: str
    scopes: list[int]
    depth: int
    instances: int
    host_ns: int


class _Candidate(NamedTuple):
    families: list[_Family]
    work: int


def is_the_users(ledger: Ledger) -> Column:
    """For each scope, whether it lies outside all libraries' ranges."""
    tree = ledger.scopes
    is_library = {name: bool(LIBRARY_RANGE.match(name)) for name in set(tree.name)}
    rows = np.flatnonzero([is_library[name] for name in tree.name])
    around = sum_by(rows, 1, len(tree) + 1) - sum_by(rows + tree.size[rows], 1, len(tree) + 1)
    is_outside: Column = np.cumsum(around)[:-1] == 0
    is_outside[0] = False
    return is_outside


def find_iteration_pattern(ledger: Ledger) -> str | None:
    is_own = is_the_users(ledger)
    families = _families(ledger, is_own)
    repeated = [family for family in families if family.instances >= FEWEST_ITERATIONS]
    if not repeated:
        return None
    groups = [[family] for family in repeated] + [_with_other_kinds(family, families) for family in repeated]
    distinct = {tuple(sorted(family.name for family in group)): group for group in groups}
    if not (candidates := _candidates(ledger, is_own, list(distinct.values()))):
        return None
    enough = max(candidate.work for candidate in candidates) / 2

    def rank(candidate: _Candidate) -> tuple[bool, int, int, int, str]:
        first = candidate.families[0]
        is_outer = bool(_NAMED_AS_OUTER_LOOP.search(first.name) and not _NAMED_AS_ITERATION.search(first.name))
        return is_outer, first.depth, -candidate.work, len(candidate.families), first.name

    best = min((candidate for candidate in candidates if candidate.work >= enough), key=rank)
    return "|".join(family_pattern(set(ledger.scopes.name[family.scopes])) for family in best.families)


def _candidates(ledger: Ledger, is_own: Column, groups: list[list[_Family]]) -> list[_Candidate]:
    def holding(work: _Work, groups: list[list[_Family]]) -> list[_Candidate]:
        return [_Candidate(group, inside) for group in groups if (inside := work.inside(group))]

    # Where a range was never closed, its end is a guess.
    closed = [group for group in groups if group[0].name not in ledger.range_counts.open_families]
    on_gpu = _Work(ledger, _launched_work(ledger) or _entered_ranges(ledger, is_own))
    if found := holding(on_gpu, closed) or holding(on_gpu, [group for group in groups if group not in closed]):
        return found
    later = [group for group in closed if _follows_set_up(ledger, group)]
    return holding(_Work(ledger, _entered_ranges(ledger, is_own)), later) if later else []


def _follows_set_up(ledger: Ledger, families: list[_Family]) -> bool:
    """Whether the GPU's work is mostly copies, and is over before these ranges begin, which then take longer."""
    operations = ledger.operations.take(ledger.operations.timed)
    if (
        not len(operations)
        or 2 * operations.duration.sum(where=operations.kind == TRANSFER) < operations.duration.sum()
    ):
        return False
    own = ledger.visits.take(np.isin(ledger.visits.scope, [scope for family in families for scope in family.scopes]))
    is_later = operations.start.max() <= own.start.min()
    is_long = (own.end - own.start).sum() >= operations.end.max() - operations.start.min()
    return bool(is_later and (is_long or _NAMED_AS_ITERATION.search(families[0].name) or KERNEL not in operations.kind))


def _families(ledger: Ledger, is_own: Column) -> list[_Family]:
    """Those that could be iterations and take the most time, on the host or the GPU."""
    tree, visits, members = ledger.scopes, ledger.visits, defaultdict(list)
    for scope in np.flatnonzero(is_own).tolist():
        members[name_family(tree.name[scope])].append(scope)
    instances = sum_by(visits.scope, 1, len(tree))
    time = sum_by(visits.scope, np.maximum(visits.end - visits.start, visits.projected_ns()), len(tree))
    families = [
        _Family(name, own, int(tree.depth[own].min()), int(instances[own].sum()), int(time[own].sum()))
        for name, own in members.items()
        if name.isprintable() and not LAYER_RANGE.search(name)
        if _NAMED_AS_ITERATION.search(name) or not (SET_UP_RANGE.search(name) or COMPILING_RANGE.search(name))
    ]
    return sorted(families, key=lambda family: (-family.host_ns, family.name))[:MOST_CANDIDATES]


def _with_other_kinds(family: _Family, families: list[_Family]) -> list[_Family]:
    """Its siblings that take its place in some iterations, as `prefill` does for `decode`. Stages keep step with it."""

    def stem(name: str) -> str:
        return "serving" if _SERVING_STEP.search(name) else re.split(r"[\W_]", name)[0]

    others = [
        other
        for other in families
        if other.depth == family.depth and stem(other.name) == stem(family.name)
        if abs(other.instances - family.instances) > 1 and not SET_UP_RANGE.search(other.name)
    ]
    return sorted([family, *others], key=lambda one: (-one.instances, one.name))


class _Amounts(NamedTuple):
    process: Column
    time: Column
    amount: Column


def _launched_work(ledger: Ledger) -> _Amounts | None:
    """Kernel time, else any GPU time."""
    operations = ledger.operations
    rows = np.flatnonzero((operations.launch != NONE) & (operations.duration > 0))
    if (is_kernel := operations.kind[rows] == KERNEL).any():
        rows = rows[is_kernel]
    launched = ledger.calls.start[operations.launch[rows]]
    return _Amounts(operations.process[rows], launched, operations.duration[rows]) if rows.size else None


def _entered_ranges(ledger: Ledger, is_own: Column) -> _Amounts:
    rows = np.flatnonzero(is_own[ledger.visits.scope])
    return _Amounts(ledger.process_of(ledger.visits.thread[rows]), ledger.visits.start[rows], np.ones_like(rows))


class _Work:
    """How much there has been up to any moment."""

    def __init__(self, ledger: Ledger, amounts: _Amounts) -> None:
        self.ledger, (process, time, amount) = ledger, amounts
        keys = time + ledger.axis.offset(process)
        order = np.argsort(keys, kind="stable")
        self.keys, self.running = keys[order], np.append(0, np.cumsum(amount[order]))

    def inside(self, families: list[_Family]) -> int:
        """The work inside these ranges; 0 if they are no loop."""
        visits, is_member = self.ledger.visits, np.zeros(len(self.ledger.scopes), bool)
        is_member[[scope for family in families for scope in family.scopes]] = True
        rows = np.flatnonzero(is_member[visits.scope] & (visits.end > visits.start))
        process = self.ledger.process_of(visits.thread[rows])
        if np.bincount(process).max(initial=0) < FEWEST_ITERATIONS:
            return 0
        spans, _ = merge(Intervals(process, visits.start[rows], visits.end[rows]))
        offset = self.ledger.axis.offset(spans.lane)
        first, last = (np.searchsorted(self.keys, time + offset) for time in (spans.start, spans.end))
        is_named_so = _NAMED_AS_ITERATION.search(families[0].name)
        if not is_named_so and (last - first).sum() < LEAST_SHARE_OF_LAUNCHES * (last[-1] - first[0]):
            return 0
        before, after = self.running[first], self.running[last]
        until_next, lasts = np.append(before[1:], 0), run_starts(spans.lane) - 1
        until_next[lasts] = after[lasts]
        inside, turn = after - before, until_next - before
        if inside.sum() < max(LEAST_SHARE_OF_ALL * self.running[-1], 1):
            return 0
        parts = parts_of_a_turn(inside[spans.lane == spans.lane[0]]) or 0
        if not is_named_so and len(families) == 1 and parts >= FEWEST_BLOCKS:
            return 0
        least = LEAST_SHARE_IF_NAMED_SO if is_named_so else LEAST_SHARE
        return int(inside.sum()) if np.median(inside[turn > 0] / turn[turn > 0]) >= least else 0
