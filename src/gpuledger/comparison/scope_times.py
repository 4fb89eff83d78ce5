"""The time of one scope, its verdict, and the way from a change down to the scopes in which it lies."""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from itertools import chain
from statistics import median

from gpuledger.comparison.scope_stats import AnalysedRun, ScopeStats, Sides
from gpuledger.comparison.timing import compare_times
from gpuledger.formats.analysis import ScopePath, figure
from gpuledger.formats.comparison import Basis, Timing
from gpuledger.names.recorded import LIBRARY_RANGE, PROFILER_STEP

MATTERS = 0.02  # a scope's share of an iteration, or of the whole run
# A change lies in a scope's children if those that have a PART of it have MOST of it together.
PART, MOST = 0.25, 0.6
Amounts = list[tuple[ScopePath, float]]


def longer_time(stats: Mapping[str, float | None]) -> float:
    """Host or projected time: a scope is not done before both the host and the GPU are."""
    return max(stats["host_ns"] or 0, stats["projected_ns"] or 0)


def waiting(run: AnalysedRun, path: ScopePath, basis: Basis, stats: ScopeStats) -> float:
    """The scope's waits for other ranks, and for the GPU beyond the work that it launched itself."""
    if not (stats["blocked_ns"] or "communication" in run.analysis):
        return 0
    for_peers = figure(run.scopes.get(path, {}).get("communication"), "wait_ns")
    iterations = len(run.analysis["iterations"]) if basis == "per_iteration" else 1
    return max((stats["blocked_ns"] or 0) - (stats["projected_ns"] or 0), 0) + for_peers / iterations


def only_waits(change_in_time: float, change_in_waiting: float) -> bool:
    """Such a scope changed because another did, as a sync does behind a slower kernel."""
    return 2 * change_in_waiting * change_in_time > change_in_time**2


def is_inside_library(path: ScopePath) -> bool:
    """Below a range of the user's own, which is the name that tells them something."""
    is_library = [_is_library(name) for name in path if not name.startswith(PROFILER_STEP)]
    return any(is_library) and not is_library[0]


@lru_cache(1 << 12)
def _is_library(name: str) -> bool:
    return bool(LIBRARY_RANGE.match(name))


def share_of(run: AnalysedRun, path: ScopePath) -> float:
    """Of an iteration or of the whole run, whichever is more."""
    if not (scope := run.scopes.get(path)):
        return 0
    in_all = max(scope["host_ns"], figure(scope["gpu_projection"], "projected_ns"))
    in_loop = longer_time(scope["per_iteration"]) / run.period_ns if run.period_ns and scope["per_iteration"] else 0
    return float(max(in_all / (run.analysis["span_ns"] or 1), in_loop))


def scopes_that_matter(sides: Sides) -> list[ScopePath]:
    """Those of both sides that are large enough, and the user's own."""
    old, new = sides.before[0], sides.after[0]
    return [
        path
        for path in old.scopes
        if path and path in new.scopes
        if max(share_of(old, path), share_of(new, path)) >= MATTERS and not is_inside_library(path)
    ]


def why_not_timed(path: ScopePath, sides: Sides) -> str | None:
    if sides.has_window and sides.basis(path) == "total":
        return "the scope is outside the loop, and a run was captured for a fixed time"
    if sides.changes_over_time and sides.basis(path) == "per_iteration" and path:
        return "iterations change over a run. Give both sides the same length"
    return None


class ScopeSamples:
    """A scope's figures in each run of both sides."""

    def __init__(self, path: ScopePath, sides: Sides, basis: Basis | None = None) -> None:
        self.path, self.sides, self.basis = path, sides, basis or sides.basis(path)
        self.stats = sides.stats(path, self.basis)
        self._times = self._per_item([[float(longer_time(own)) for own in side] for side in self.stats])

    def timing(self, margin: float, risk: float) -> Timing:
        return compare_times(self._times[0], self._times[1], margin, risk)

    def times(self) -> tuple[float, float]:
        """The median of each side."""
        return median(self._times[0]), median(self._times[1])

    def only_waits(self) -> bool:
        waits = [
            waiting(run, self.path, self.basis, own)
            for run, own in zip(self.sides.runs, chain(*self.stats), strict=True)
        ]
        if not any(waits):
            return False
        count, (before, after) = len(self.sides.before), self.times()
        old, new = map(median, self._per_item([waits[:count], waits[count:]]))
        return only_waits(after - before, new - old)

    def _per_item(self, times: list[list[float]]) -> list[list[float]]:
        """Given for each run of each side. They stay per iteration if every run's iterations do the same work."""
        if self.basis == "per_iteration" and self.sides.differ_in_items:
            return [
                [time / run.items for run, time in zip(*own, strict=True)]
                for own in zip(self.sides, times, strict=True)
            ]
        return times


def may_be_the_change(time: float, change: float) -> bool:
    """Of a scope that only one side has. One that is much larger than the change was merely renamed."""
    return PART * abs(change) <= time <= abs(change) / MOST


def innermost(top: ScopePath, change: float, changes: Mapping[ScopePath, float]) -> list[ScopePath]:
    """The deepest scopes under `top` that hold most of its change, the largest first. That can be `top` itself."""
    children, found, pending = _by_parent(changes), [], [(top, 1.0)]
    while pending:
        path, share = pending.pop()
        if holders := _holding_most(children.get(path, []), change, share):
            pending += reversed(holders)
        else:
            found.append((path, share))
    return [path for path, _ in sorted(found, key=lambda own: -own[1])]


def without_outer(changes: Mapping[ScopePath, float]) -> Sequence[ScopePath]:
    """Leaves out each scope whose change lies in others of these. The largest come first."""
    children = _by_parent(changes)
    kept = (path for path, change in changes.items() if not _holding_most(children.get(path, []), change, 1))
    return sorted(kept, key=lambda path: -abs(changes[path]))


def _by_parent(changes: Mapping[ScopePath, float]) -> dict[ScopePath, Amounts]:
    children: dict[ScopePath, Amounts] = {}
    for path, change in changes.items():
        if path:
            children.setdefault(path[:-1], []).append((path, change))
    return children


def _holding_most(children: Amounts, change: float, share: float) -> Amounts:
    """Those that have a large share of `change`, with that share; none unless they have most of their parent's."""
    large = [(path, own / change) for path, own in children if change and own / change >= PART]
    return large if sum(own for _, own in large) >= MOST * share else []
