"""Chooses the few scopes, out of possibly a million, that a person should see, and arranges them as a tree.

A row is a scope's record with more keys. `index` is its position among the scopes, and `depth` its level among the
rows. `names` and `indices` are its own and of those that it merely wraps:

    Copy to device
    └ aten::to, aten::_to_copy, aten::copy_        one row, with the figures of `aten::to`
"""

import heapq
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import cached_property
from itertools import zip_longest
from typing import Any

from gpuledger.formats.analysis import Analysis, Scope, figure
from gpuledger.names.recorded import LIBRARY_RANGE
from gpuledger.report.columns import telling_names
from gpuledger.report.numbered import with_numbered_as_one

Row = dict[str, Any]
TOP = -1
CANDIDATES, NOTABLE_SHARE = 400, 0.01
NEARLY_ALL, MOST = 0.95, 0.8


def gpu_time(scope: Scope) -> int:
    return figure(scope["total"], "gpu_busy_ns")


def longer_time(scope: Scope) -> int:
    return max(scope["host_ns"], gpu_time(scope))


def wraps(outer: Scope, inner: Scope) -> bool:
    """Whether a row for `inner` would only repeat the one for `outer`."""
    if gpu_time(inner) < NEARLY_ALL * gpu_time(outer):
        return False
    if LIBRARY_RANGE.match(outer["path"][-1]) and LIBRARY_RANGE.match(inner["path"][-1]):
        # Each of a library's layers adds some host time of its own.
        return gpu_time(outer) > 0 or inner["host_ns"] >= MOST * outer["host_ns"]
    return inner["instances"] == outer["instances"] and inner["host_ns"] >= NEARLY_ALL * outer["host_ns"]


def _heaviest_first(rows: list[Row], weight: Callable[[Any], float]) -> list[Row]:
    """Orders siblings, and keeps each one's descendants under it."""
    keys, above = [], list[tuple[float, int]]()
    for position, row in enumerate(rows):
        above = [*above[: row["depth"]], (-weight(row), position)]
        keys.append(above)
    return [rows[key[-1][1]] for key in sorted(keys)]


class Outline:
    def __init__(self, analysis: Analysis) -> None:
        self.analysis, self.scopes = analysis, analysis["scopes"]

    @cached_property
    def parent(self) -> list[int]:
        parents, latest = [], {0: TOP}
        for index, scope in enumerate(self.scopes):
            latest[len(scope["path"])] = index
            parents.append(latest[len(scope["path"]) - 1])
        return parents

    def heaviest(self, count: int, least_share: float = 0) -> list[Row]:
        """Up to `count` rows. GPU and host time take turns, so that neither can crowd out the other."""
        chosen = set[int]()
        for index in self._in_turns(least_share):
            if index not in chosen and len(self._chains(more := chosen.union(self._up_from(index)))) <= count:
                chosen = more
        rows = [self._row(self._first_named(chain), chain, depth) for chain, depth in self._chains(chosen)]
        return _heaviest_first(rows, longer_time)

    def notable(self, count: int) -> list[Row]:
        """By GPU and host time. Where not all scopes fit, small ones do not fill up the rows."""
        outline = self._numbered_as_one if len(self.scopes) > count and self.analysis.get("suggested_renames") else self
        least = NOTABLE_SHARE if len(outline.scopes) > count else 0
        return outline.heaviest(count, least_share=least) or outline.heaviest(count)

    @cached_property
    def _numbered_as_one(self) -> "Outline":
        return Outline(self.analysis | {"scopes": with_numbered_as_one(self.analysis, self.parent)})

    def _first_named(self, chain: list[int]) -> int:
        """A row has the figures of the first scope that it shows."""
        names = [self.scopes[step]["path"][-1] for step in chain]
        return chain[names.index(telling_names(names)[0])]

    @cached_property
    def _rankings(self) -> list[list[tuple[float, int]]]:
        """The heaviest scopes on the GPU, and on the host: each one's share of the whole, and its index."""
        busy = figure(self.analysis["totals"], "gpu_busy_ns") or 1
        span = (self.analysis["span_ns"] or 1) * max(len(self.analysis["processes"]), 1)
        on_gpu = ((gpu_time(scope) / busy, index) for index, scope in enumerate(self.scopes) if gpu_time(scope))
        on_host = ((scope["host_ns"] / span, index) for index, scope in enumerate(self.scopes))
        return [heapq.nlargest(CANDIDATES, shares, key=lambda pair: pair[0]) for shares in (on_gpu, on_host)]

    def _in_turns(self, least_share: float) -> Iterator[int]:
        """Those with a notable share take turns. The small ones follow, by size alone."""
        rankings = [[pair for pair in ranking if pair[0] >= least_share] for ranking in self._rankings]
        notable = ([index for share, index in own if share >= NOTABLE_SHARE] for own in rankings)
        yield from (index for turn in zip_longest(*notable) for index in turn if index is not None)
        yield from (index for _, index in heapq.merge(*rankings, key=lambda pair: -pair[0]))

    def _up_from(self, index: int) -> Iterator[int]:
        while index != TOP:
            yield index
            index = self.parent[index]

    def _chains(self, chosen: set[int]) -> list[tuple[list[int], int]]:
        """In tree order, each with its depth. An only child joins the chain of a parent that merely wraps it."""
        children = defaultdict[int, int](int)
        for index in chosen:
            children[self.parent[index]] += 1
        chains, depth = list[tuple[list[int], int]](), {TOP: -1}
        for index in sorted(chosen):
            parent = self.parent[index]
            if parent != TOP and children[parent] == 1 and wraps(self.scopes[parent], self.scopes[index]):
                chains[-1][0].append(index)
            else:
                chains.append(([index], depth[parent] + 1))
            depth[index] = chains[-1][1]
        return chains

    def _row(self, index: int, chain: list[int], depth: int) -> Row:
        names = [self.scopes[step]["path"][-1] for step in chain]
        return {"index": index, **self.scopes[index], "depth": depth, "names": names, "indices": chain}
