"""The runs of a comparison, and each scope's figures in them on a basis that both sides share."""

import re
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from operator import itemgetter
from statistics import median, median_high, median_low
from typing import Any

from gpuledger.analyses.iterations.pace import measured_by_process, setting_the_pace
from gpuledger.formats.analysis import Analysis, PerIteration, ScopePath, figure, trace_digest
from gpuledger.formats.comparison import Basis, Pair
from gpuledger.formats.history import LoopShape

ScopeStats = dict[str, float | None]
EXACT = ("kernel_count", "transfer_count", "transfer_bytes", "memset_count", "graph_count")
_OF_THE_GPU = (*EXACT, "cumulative_kernel_ns")
SHORTEST_TREND, SMALLEST_TREND = 3, 0.015  # in iterations, and as a share of their median
_NOTHING: ScopeStats = dict.fromkeys((*PerIteration.__annotations__, "self_blocked_ns"), 0)


class AnalysedRun:
    """One analysis, with its scopes by path. The empty path is the whole capture."""

    def __init__(self, analysis: Analysis) -> None:
        self.analysis, self.processes = analysis, measured_by_process(analysis)
        self.digest = trace_digest(analysis)
        self.identity = self.digest or id(self), analysis["provenance"]["profiled_wall_ns"]
        self.pacers = setting_the_pace(self.processes)
        self.length = max(map(len, self.pacers), default=0)  # in measured iterations
        # How much warm-up is found can differ between runs that did the same work.
        self.turns = self.length + analysis.get("found_warmup", 0)
        self.items = analysis["throughput"]["items"] if "throughput" in analysis else 1
        summary = analysis["iteration_summary"]
        self.period_ns = figure(summary and (summary["period_ns"] or summary["elapsed_ns"]), "mean")
        whole = {"total": analysis["totals"], "host_ns": 0, "gpu_projection": None, "path": [], "in_iterations": True}
        self.scopes: dict[ScopePath, Any] = {
            (): whole | {key: value for key, value in analysis.items() if key in ("host", "per_iteration", "settled")}
        }
        self.scopes |= {tuple(scope["path"]): scope for scope in analysis["scopes"]}
        self.children: dict[ScopePath, list[ScopePath]] = {}
        for path in list(self.scopes)[1:]:
            self.children.setdefault(path[:-1], []).append(path)

    @property
    def loop_shape(self) -> LoopShape | None:
        if not (count := len(self.analysis["iterations"])):
            return None
        found, kernels = self.analysis.get("loop"), figure(self.analysis["per_iteration"], "kernel_count")
        pattern, inferred = (found["pattern"], found["inferred"]) if found else (None, False)
        return LoopShape(pattern=pattern, inferred=inferred, iterations=count, kernel_count=kernels)

    def has_warning(self, code: str) -> bool:
        return any(warning["code"] == code for warning in self.analysis["warnings"])

    def iterations_beyond(self, turns: float) -> float:
        """Summed over its processes."""
        return sum(map(len, self.processes)) * (self.turns - turns) / self.length

    def loops(self, path: ScopePath) -> bool:
        return path in self.scopes and self.scopes[path]["per_iteration"] is not None

    def stats(self, path: ScopePath, basis: Basis, settled: bool = False) -> ScopeStats:
        stats = self._with_descendants(path, basis, settled)
        if self.analysis["status"] == "gpu_not_traced":
            stats |= dict.fromkeys(_OF_THE_GPU)
        own, children = stats["blocked_ns"] or 0, self.children.get(path, ())
        if own:
            own -= sum(self._with_descendants(child, basis)["blocked_ns"] or 0 for child in children)
        stats["self_blocked_ns"] = own if own > len(children) else 0  # each mean was rounded to a nanosecond
        return stats

    def _with_descendants(self, path: ScopePath, basis: Basis, settled: bool = False) -> ScopeStats:
        scope = self.scopes.get(path)
        if scope is None or (basis == "per_iteration" and not scope["settled" if settled else "per_iteration"]):
            return _NOTHING.copy()
        if basis == "per_iteration":
            return {**scope["per_iteration"], **scope["settled"]} if settled else {**scope["per_iteration"]}
        stats = {name: scope["total"][name] for name in _OF_THE_GPU}
        stats["host_ns"], stats["projected_ns"] = scope["host_ns"], figure(scope["gpu_projection"], "projected_ns")
        stats["blocked_ns"] = scope["host"]["sync_ns"] + scope["host"]["blocking_copy_ns"]
        return stats


@dataclass(frozen=True)
class Sides:
    before: list[AnalysedRun]
    after: list[AnalysedRun]

    def __iter__(self) -> Iterator[list[AnalysedRun]]:
        return iter((self.before, self.after))

    @cached_property
    def runs(self) -> list[AnalysedRun]:
        return [*self.before, *self.after]

    @cached_property
    def shared_captures(self) -> int:
        """One part of a trace may well be compared with another."""
        old, new = (
            {(run.identity, *map(run.analysis["settings"]["scopes"].get, ("from_ns", "to_ns"))) for run in side}
            for side in self
        )
        return len(old & new)

    @property
    def is_one_side(self) -> bool:
        return self.shared_captures == min(map(len, self))

    @cached_property
    def all_loop(self) -> bool:
        return all(run.loops(()) for run in self.runs)

    @cached_property
    def has_window(self) -> bool:
        return any(run.has_warning("timed_window") for run in self.runs)

    @cached_property
    def cuts_iterations(self) -> bool:
        """Whether totals hold parts of iterations, so that only the whole ones can be compared."""
        return self.has_window or (self.all_loop and any(run.has_warning("began_mid_run") for run in self.runs))

    @cached_property
    def differ_in_length(self) -> bool:
        return self.all_loop and len({run.turns for run in self.runs}) > 1

    @cached_property
    def common_length(self) -> int:
        """By each side's usual run, so that one that stopped early does not cut all the others short."""
        return min(median_high(run.length for run in side) for side in self)

    @cached_property
    def changes_over_time(self) -> bool:
        """Whether the longer runs' further iterations are unlike their first, as when a cache grows.

        Scopes and kernels are known only as means over the whole loop, so those then tell its length.
        """

        def growth(run: AnalysedRun) -> float:
            times = [one["elapsed_ns"] for one in max(run.pacers, key=len)]
            return median(times[1:]) / max(median(times[1 : self.common_length]), 1) - 1

        found = [growth(run) for run in self.runs if run.length > self.common_length > SHORTEST_TREND]
        return self.differ_in_length and bool(found) and (min(found) > SMALLEST_TREND or max(found) < -SMALLEST_TREND)

    @cached_property
    def differ_in_items(self) -> bool:
        return all("throughput" in run.analysis for run in self.runs) and len({run.items for run in self.runs}) > 1

    @cached_property
    def can_settle(self) -> bool:
        """In a short run, a first iteration weighs more. So runs of different lengths are compared without it."""
        return self.differ_in_length and all(run.analysis.get("settled") for run in self.runs)

    def surplus(self, run: AnalysedRun) -> float:
        """The iterations, over all of its processes, by which a run did more work than the shortest."""
        if not self.all_loop:
            return 0
        least = min(one.turns * (one.items if self.differ_in_items else 1) for one in self.runs)
        return run.iterations_beyond(least / (run.items if self.differ_in_items else 1))

    def basis(self, path: ScopePath) -> Basis:
        """Per iteration for a scope within the iterations. Any other is compared whole, unless that measures length."""
        scopes = [scope for run in self.runs if (scope := run.scopes.get(path))] if self.all_loop else []
        looping = [scope for scope in scopes if scope["per_iteration"] is not None]
        if not looping:
            return "total"
        if self.can_settle and not any(scope["settled"] for scope in scopes):
            return "total"  # only the first iterations enter it
        if self.has_window or any(map(itemgetter("in_iterations"), looping)):
            return "per_iteration"
        instances = {scope["instances"] for scope in scopes}
        recurs = len(instances) > 1 and (self.differ_in_length or self.differ_in_items)
        return "per_iteration" if recurs else "total"

    def stats(self, path: ScopePath, basis: Basis) -> list[list[ScopeStats]]:
        each = [run.stats(path, basis, self.can_settle) for run in self.runs]
        return [each[: len(self.before)], each[len(self.before) :]]


def are_one_loop(loops: Sequence[LoopShape]) -> bool:
    """Inferred iterations have no name to go by, so their number, or their size, must show that they are alike."""
    if any(loop["inferred"] for loop in loops):
        counts, sizes = [loop["iterations"] for loop in loops], [loop["kernel_count"] for loop in loops]
        return max(counts) <= 1.1 * min(counts) + 1 or max(sizes) <= 1.1 * min(sizes)
    # Which numbers vary in a name, and which kinds of iteration occur, can differ from run to run.
    patterns = [loop["pattern"] for loop in loops if loop["pattern"]]
    families = [{re.sub(r"\\d\+|\d+", "0", own) for own in pattern.split("|")} for pattern in patterns]
    return not families or bool(set.intersection(*families))


def pair(before: Sequence[float | None], after: Sequence[float | None]) -> Pair:
    return Pair(before=_middle(before), after=_middle(after))


def plain_pair(before: float | None, after: float | None) -> Pair:
    return Pair(before=before, after=after)


def _middle(values: Sequence[Any]) -> float | None:
    return None if None in values else median_low(values)


def pairs(
    before: Sequence[Any], after: Sequence[Any], names: Collection[str], make: Callable[[Any, Any], Pair] = plain_pair
) -> dict[str, Pair]:
    old, new = _middle_row(before, names), _middle_row(after, names)
    return {name: make(old[name], new[name]) for name in names}


def _middle_row(rows: Sequence[Any], names: Collection[str]) -> Any:
    return rows[0] if len(rows) == 1 else {name: _middle([row[name] for row in rows]) for name in names}


def differs(values: Pair) -> bool:
    return values["before"] != values["after"] and None not in values.values()
