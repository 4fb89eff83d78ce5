"""The tree of scopes: visits with the same names on their path, taken together."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from gpuledger.columns.grouping import group_rows, min_by, run_starts, sum_by
from gpuledger.columns.intervals import Intervals, joined, merge, merge_groups
from gpuledger.columns.table import Column, Int32, Int64, Table, Text
from gpuledger.columns.trees import ROOT, levels
from gpuledger.names.recorded import LIBRARY_RANGE

NEARLY_ALL = 0.9


@dataclass(frozen=True, eq=False)
class ScopeTree(Table):
    """In depth-first order, siblings by first appearance. Scope 0 is the root, with the empty path."""

    parent: Int32
    depth: Int32
    size: Int64  # a scope's descendants are the `size - 1` scopes after it
    name: Text

    @cached_property
    def paths(self) -> list[list[str]]:
        paths: list[list[str]] = [[]]
        for parent, name in zip(self.parent[1:].tolist(), self.name[1:].tolist(), strict=True):
            paths.append([*paths[parent], name])
        return paths

    def with_descendants(self, own: Column) -> Column:
        running = np.concatenate([[0], np.cumsum(own)])
        totals: Column = running[np.arange(len(self)) + self.size] - running[:-1]
        return totals

    def total(self, scope: Column, values: Column | int) -> Column:
        return self.with_descendants(sum_by(scope, values, len(self)))

    def subtrees(self, scopes: Iterable[int], less: Iterable[int]) -> Column:
        """For each scope, whether it is one of these or a descendant, and not so of one in `less`."""
        is_member = np.zeros(len(self), bool)
        for tops, is_wanted in ((scopes, True), (less, False)):
            for top in tops:
                is_member[top : top + self.size[top]] = is_wanted
        return is_member

    def under_names(self, *patterns: re.Pattern[str]) -> Column:
        """For each scope, whether one of these is found in a name on its path."""
        names = {name for name in set(self.name) if any(pattern.search(name) for pattern in patterns)}
        return self.subtrees([row for row, name in enumerate(self.name) if name in names], [])

    def children(self, scope: int) -> list[int]:
        found, child = [], scope + 1
        while child < scope + self.size[scope]:
            found.append(child)
            child += int(self.size[child])
        return found

    def median(self, scope: Column, values: Column) -> list[int | None]:
        """The median over each scope and its descendants, whose values lie side by side once sorted by scope."""
        ordered = values[np.argsort(scope.astype(np.uint16) if len(self) < 1 << 16 else scope, kind="stable")]
        running = np.concatenate([[0], np.cumsum(np.bincount(scope, minlength=len(self)))])
        slices = list(zip(running[:-1].tolist(), running[np.arange(len(self)) + self.size].tolist(), strict=True))
        medians = {(first, stop): _median(ordered[first:stop]) for first, stop in set(slices) if stop > first}
        return [medians.get(bounds) for bounds in slices]

    def distinct(self, scope: Column, values: Column) -> Column:
        """How many different values each scope and its descendants have."""
        counts, example = np.zeros(len(self), np.int64), group_rows(scope, values).example
        scope, values = scope[example], values[example]
        here = seen = np.zeros(0, np.int64)
        for rows in reversed(levels(self.depth[scope])):
            here, seen = np.concatenate([here, scope[rows]]), np.concatenate([seen, values[rows]])
            example = group_rows(here, seen).example
            np.add.at(counts, here[example], 1)
            here, seen = self.parent[here[example]], seen[example]
        return counts

    def overlap(self, scope: Column, intervals: Intervals) -> Column:
        """For each scope with its descendants, by how much the sum of their intervals exceeds the union."""
        merged_away = np.zeros(len(self), np.int64)
        # With each run of overlapping intervals as its own lane, it is easy to see when a run is used up.
        intervals = intervals._replace(lane=merge(intervals)[1])
        left_in_lane = np.bincount(intervals.lane)
        here, carried = scope[:0], intervals.take(np.zeros(0, np.intp))
        # From the deepest level up, scopes merge what they hold and hand the pieces to their parents.
        for rows in reversed(levels(self.depth[scope])):
            here = np.concatenate([here, scope[rows]])
            held = joined(carried, intervals.take(rows))
            piece_scope, pieces = merge_groups(here, held)
            np.add.at(merged_away, here, held.end - held.start)
            np.subtract.at(merged_away, piece_scope, pieces.end - pieces.start)
            np.subtract.at(left_in_lane, held.lane, 1)
            np.add.at(left_in_lane, pieces.lane, 1)
            can_overlap = left_in_lane[pieces.lane] > 1
            here, carried = self.parent[piece_scope[can_overlap]], pieces.take(can_overlap)
        return self.with_descendants(merged_away)


def _median(values: Column) -> int:
    if len(values) <= 2:
        return int(values[0] + values[-1]) // 2
    low, high = (len(values) - 1) // 2, len(values) // 2
    middle = np.partition(values, high)
    return int(middle[: low + 1].max() + middle[high]) // 2


def build_scopes(
    visit_parent: Column, visit_levels: list[Column], visit_name: Column, visit_start: Column, names: list[str]
) -> tuple[ScopeTree, Column]:
    """The tree, and each visit's scope."""
    visit_scope = np.zeros(len(visit_parent), np.int32)
    parents, scope_names, count = [np.zeros(1, np.int32)], [np.zeros(1, np.int32)], 1
    for level in visit_levels[1:]:
        parent, name = visit_scope[visit_parent[level]], visit_name[level]
        codes, example = group_rows(parent, name)
        visit_scope[level] = count + codes
        count += len(example)
        parents.append(parent[example])
        scope_names.append(name[example])
    parent, name = np.concatenate(parents), np.concatenate(scope_names)
    depth = np.repeat(np.arange(len(parents)), [len(part) for part in parents])
    position, size = _depth_first(parent, levels(depth), min_by(visit_scope, visit_start, count), name)

    order = np.argsort(position)
    name[0] = len(names)
    tree = ScopeTree(position[parent][order], depth[order], size[order], np.array([*names, ""], object)[name[order]])
    return tree, position[visit_scope]


def _depth_first(parent: Column, by_level: list[Column], first_seen: Column, name: Column) -> tuple[Column, Column]:
    size, position = np.ones(len(parent), np.int64), np.zeros(len(parent), np.int32)
    for level in reversed(by_level[1:]):
        np.add.at(size, parent[level], size[level])
    for level in by_level[1:]:
        level = level[np.lexsort((name[level], first_seen[level], parent[level]))]
        before = np.cumsum(size[level]) - size[level]
        families = run_starts(parent[level])
        before_family = np.repeat(before[families], np.diff(families, append=len(level)))
        position[level] = position[parent[level]] + 1 + before - before_family
    return position, size


def most_specific(tree: ScopeTree, own: Column) -> int:
    """The innermost of the user's scopes that holds nearly all of an amount."""
    totals, scope = tree.with_descendants(own), ROOT
    while True:
        child = max(tree.children(scope), key=lambda child: int(totals[child]), default=ROOT)
        if child == ROOT or not totals[child] >= NEARLY_ALL * totals[ROOT] > 0 or LIBRARY_RANGE.match(tree.name[child]):
            return scope
        scope = child
