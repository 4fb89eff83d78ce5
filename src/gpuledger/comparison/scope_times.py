"""The time of one scope, its verdict, and the way from a change down to the scopes in which it lies."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from statistics import median

from gpuledger.comparison.scope_stats import AnalysedRun, ScopeStats, Sides
from gpuledger.comparison.timing import compare_times
from gpuledger.formats.analysis import ScopePath, figure
from gpuledger.formats.comparison import Basis, Timing
from gpuledger.names.recorded import LIBRARY_RANGE, PROFILER_STEP

MATTERS = 0.02  # a scope's share of an iteration, or of the whole run
# A change lies in a scope's children if those that have a PART of it have MOST of it together.
PART, MOST = 0.25, 0.6


def longer_time(stats: Mapping[str, float | None]) -> float:
    """Host or projected time: a scope is not done before both the host and the GPU are."""
    return max(stats["host_ns"] or 0, stats["projected_ns"] or 0)


def waiting(run: AnalysedRun, path: ScopePath, basis: Basis, stats: ScopeStats) -> float:
    """The scope's waits for other ranks, and for the GPU beyond the work that it launched itself."""
    for_peers = figure(run.scopes.get(path, {}).get("communication"), "wait_ns")
    iterations = len(run.analysis["iterations"]) if basis == "per_iteration" else 1
    return max((stats["blocked_ns"] or 0) - (stats["projected_ns"] or 0), 0) + for_peers / iterations


def only_waits(change_in_time: float, change_in_waiting: float) -> bool:
    """Such a scope changed because another did, as a sync does behind a slower kernel."""
    return 2 * change_in_waiting * change_in_time > change_in_time**2


def is_inside_library(path: ScopePath) -> bool:
    """Below a range of the user's own, which is the name that tells them something."""
    path = tuple(name for name in path if not name.startswith(PROFILER_STEP))
    return not (path and LIBRARY_RANGE.match(path[0])) and any(map(LIBRARY_RANGE.match, path))


def share_of(run: AnalysedRun, path: ScopePath) -> float:
    """Of an iteration or of the whole run, whichever is more."""
    if not (scope := run.scopes.get(path)):
        return 0
    in_all = max(scope["host_ns"], figure(scope["gpu_projection"], "projected_ns"))
    summary = run.analysis["iteration_summary"]
    turn = summary and figure(summary["period_ns"] or summary["elapsed_ns"], "mean")
    in_loop = longer_time(scope["per_iteration"]) / turn if turn and scope["per_iteration"] else 0
    return float(max(in_all / max(run.analysis["span_ns"] or 0, 1), in_loop))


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
        return "the scope is outside the loop, and a run is a window in time"
    if sides.changes_over_time and sides.basis(path) == "per_iteration" and path:
        return "iterations change over a run. Give both sides the same length"
    return None


class ScopeSamples:
    """A scope's figures in each run of both sides."""

    def __init__(self, path: ScopePath, sides: Sides, basis: Basis | None = None) -> None:
        self.path, self.sides, self.basis = path, sides, basis or sides.basis(path)
        self.stats = sides.stats(path, self.basis)

    def timing(self, margin: float, risk: float) -> Timing:
        old, new = self._of_each_run(lambda _, stats: longer_time(stats))
        return compare_times(old, new, margin, risk)

    def times(self) -> tuple[float, float]:
        """The median of each side."""
        old, new = map(median, self._of_each_run(lambda _, stats: longer_time(stats)))
        return old, new

    def only_waits(self) -> bool:
        old, new = map(median, self._of_each_run(lambda run, stats: waiting(run, self.path, self.basis, stats)))
        before, after = self.times()
        return only_waits(after - before, new - old)

    def _of_each_run(self, read: Callable[[AnalysedRun, ScopeStats], float]) -> list[list[float]]:
        is_per_item = self.basis == "per_iteration" and self.sides.differ_in_items
        return [
            [read(run, own) / (run.items if is_per_item else 1) for run, own in zip(side, stats, strict=True)]
            for side, stats in zip(self.sides, self.stats, strict=True)
        ]


def may_be_the_change(time: float, change: float) -> bool:
    """Of a scope that only one side has. One that is much larger than the change was merely renamed."""
    return PART * abs(change) <= time <= abs(change) / MOST


def innermost(top: ScopePath, change: float, changes: Mapping[ScopePath, float]) -> list[ScopePath]:
    """The deepest scopes under `top` that hold most of its change, the largest first. That can be `top` itself."""
    large = {path: own / change for path, own in changes.items() if change and own / change >= PART}

    def below(path: ScopePath, share: float) -> Iterable[ScopePath]:
        children = [other for other in large if other[:-1] == path and other]
        if sum(map(large.__getitem__, children)) < MOST * share:
            return [path]
        return (found for child in children for found in below(child, large[child]))

    return sorted(below(top, 1), key=lambda path: -large.get(path, 1))


def without_outer(changes: Mapping[ScopePath, float]) -> Sequence[ScopePath]:
    """Leaves out each scope whose change lies in others of these. The largest come first."""
    kept = (path for path, change in changes.items() if innermost(path, change, changes) == [path])
    return sorted(kept, key=lambda path: -abs(changes[path]))
