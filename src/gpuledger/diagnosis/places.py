"""Chooses the scope that a finding names."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from gpuledger.analyses.numbered import Stages
from gpuledger.attribution.scopes import ScopeTree, most_specific
from gpuledger.columns.grouping import sum_by
from gpuledger.columns.table import Column
from gpuledger.columns.trees import ROOT
from gpuledger.common.formatting import code, scope_label
from gpuledger.formats.analysis import ScopePath
from gpuledger.names.recorded import FRAMEWORK_RANGE, LOADER_RANGE, PROFILER_STEP
from gpuledger.replay.changes import EVERYWHERE, Where

# A finding moves down to the children that would earn it themselves, once they hold this much of it.
CONCENTRATED = 2 / 3


class Place(NamedTuple):
    path: list[str]
    time_ns: int
    amounts: dict[str, int]
    scopes: Column  # for each scope, whether the finding covers it
    where: Where  # the same, by name

    @property
    def words(self) -> str:
        """With a space before them."""
        return f" in {code(scope_label(self.path[-1:], 60))}" if self.path else ""


class Places(NamedTuple):
    scopes: ScopeTree
    stages: Stages

    def holding(self, time: Column, least_ns: int, own: Mapping[str, Column], **floors: int) -> Iterator[Place]:
        """The most specific scopes that have enough of a time, and of other amounts. No two share any of it."""
        if time.sum() < least_ns:
            return
        tree, by_stage = self.stages.tree, self._by_stage(time)
        qualifies = np.logical_and.reduce(
            [by_stage >= least_ns, *(self._by_stage(own[name]) >= floor for name, floor in floors.items())]
        )
        pending = [ROOT] if qualifies[ROOT] else []
        while pending:
            stage = pending.pop()
            children = [child for child in tree.children(stage) if qualifies[child]]
            # A data loader has a fix of its own. It stands for itself, unless the range around it is little else.
            loaders = [child for child in children if LOADER_RANGE.match(tree.name[child])]
            is_loading = by_stage[loaders].sum() >= CONCENTRATED * by_stage[stage]
            if stage != ROOT and not tree.name[stage].startswith(PROFILER_STEP):
                children = [child for child in children if not FRAMEWORK_RANGE.match(tree.name[child])]
            if by_stage[children].sum() < CONCENTRATED * by_stage[stage]:
                children = [] if is_loading else loaders
            pending += children
            place = self._place(stage, children, time, own)
            if place.time_ns >= least_ns and all(place.amounts[name] >= floor for name, floor in floors.items()):
                yield place

    def whole(self, time: Column, **amounts: int) -> Place:
        """For a finding about the whole run. It names the scope that holds nearly all of it, and covers them all."""
        stage = most_specific(self.stages.tree, sum_by(self.stages.of_scope, time, len(self.stages.tree)))
        everything = self._place(ROOT, [], time, {})
        path = self._named(stage, time)[0]
        return everything._replace(path=path, amounts=everything.amounts | amounts, where=EVERYWHERE)

    def _by_stage(self, by_scope: Column) -> Column:
        return self.stages.tree.total(self.stages.of_scope, by_scope)

    def _place(self, stage: int, left_out: list[int], time: Column, own: Mapping[str, Column]) -> Place:
        (path, members), others = self._named(stage, time), np.flatnonzero(np.isin(self.stages.of_scope, left_out))
        is_member = self.scopes.subtrees(members.tolist(), others.tolist())
        amounts = {name: int(values[is_member].sum()) for name, values in own.items()}
        if stage == ROOT:
            amounts["outside_ranges_ns"] = int(time[ROOT])
        return Place(
            path,
            int(time[is_member].sum()),
            amounts,
            is_member,
            Where(self._paths(members), self._paths(others), tuple(path)),
        )

    def _paths(self, scopes: Column) -> tuple[ScopePath, ...]:
        return tuple(tuple(self.scopes.paths[scope]) for scope in scopes.tolist())

    def _named(self, stage: int, time: Column) -> tuple[list[str], Column]:
        """Its path and its scopes. Where one of the numbered scopes holds most of the time, it is that one alone."""
        members = np.flatnonzero(self.stages.of_scope == stage)
        totals = self.scopes.with_descendants(time)[members]
        if totals.max() >= CONCENTRATED * totals.sum():
            return self.scopes.paths[members[totals.argmax()]], members[[totals.argmax()]]
        return self.stages.tree.paths[stage], members
