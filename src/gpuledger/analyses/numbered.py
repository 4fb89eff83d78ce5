"""Ranges whose names differ only in numbers, such as `IO 0` and `IO 10`: one stage, split over many scopes."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gpuledger.attribution.ledger import Ledger
from gpuledger.attribution.scopes import ScopeTree, build_scopes
from gpuledger.columns.grouping import sum_by
from gpuledger.columns.table import Column
from gpuledger.columns.trees import depths, levels
from gpuledger.config.analysis import Scopes
from gpuledger.formats.analysis import Rename
from gpuledger.names.recorded import LAYER_RANGE, LIBRARY_RANGE, family_name, family_pattern, name_family

FEWEST_NAMES, MOST_SUGGESTED = 4, 8


class Stages(NamedTuple):
    """The scopes as findings see them, with each family of numbered names as one."""

    tree: ScopeTree
    of_scope: Column  # for each scope, its row in `tree`
    renames: list[Rename]  # the most host time first


def merge_namesakes(parent: Column, names: Sequence[str]) -> tuple[ScopeTree, Column]:
    """Merges the siblings of a tree that have one name, with their subtrees. Also gives each old row's new row."""
    distinct = sorted(set(names))
    position = {name: place for place, name in enumerate(distinct)}
    codes = np.array([position[name] for name in names], np.int32)
    return build_scopes(parent, levels(depths(parent)), codes, np.arange(len(parent)), distinct)


def scope_families(ledger: Ledger) -> Column:
    """For each scope, a number that it shares with those whose own names differ at most in numbers."""
    return np.unique(list(map(name_family, ledger.scopes.name)), return_inverse=True)[1]


def fold_numbered(ledger: Ledger, settings: Scopes) -> Stages:
    tree, members = ledger.scopes, defaultdict(set)
    for name in () if settings.raw_names else set(tree.name):
        members[name_family(name)].add(name)
    families = {family_name(own): own for own in members.values() if len(own) >= FEWEST_NAMES}
    if not families:
        return Stages(tree, np.arange(len(tree)), [])
    shared = {name: family for family, own in families.items() for name in own}
    folded, of_scope = merge_namesakes(tree.parent, [shared.get(name, name) for name in tree.name])

    visits = ledger.visits
    names, codes = np.unique(folded.name, return_inverse=True)
    position, of_visit = {name: place for place, name in enumerate(names)}, codes[of_scope[visits.scope]]
    instances, time = (sum_by(of_visit, values, len(names)) for values in (1, visits.end - visits.start))
    # A layer's number, or a library's, is part of what the range is.
    own = [name for name in families if not LAYER_RANGE.search(min(families[name])) and not LIBRARY_RANGE.match(name)]
    renames = [
        Rename(
            pattern=family_pattern(families[name]),
            name=name,
            name_count=len(families[name]),
            instances=int(instances[position[name]]),
            host_ns=int(time[position[name]]),
        )
        for name in sorted(filter(str.isprintable, own), key=lambda name: (-time[position[name]], name))[
            :MOST_SUGGESTED
        ]
    ]
    return Stages(folded, of_scope, renames)
