"""Each scope's figures in each run, on a basis that both sides share."""

from collections.abc import Sequence
from statistics import median_low
from typing import Any

from gpuledger.formats.analysis import Analysis, PerIteration, figure
from gpuledger.formats.comparison import Basis, Pair

ScopePath = tuple[str, ...]
ScopeStats = dict[str, float | None]
EXACT = ("kernel_count", "transfer_count", "transfer_bytes", "memset_count", "graph_count")
_NOTHING: ScopeStats = dict.fromkeys((*PerIteration.__annotations__, "self_blocked_ns"), 0)


class AnalysedRun:
    """One analysis, with its scopes by path. The empty path is the whole capture."""

    def __init__(self, analysis: Analysis) -> None:
        self.analysis = analysis
        whole = {"total": analysis["totals"], "host_ns": 0, "gpu_projection": None, "path": []}
        self.scopes: dict[ScopePath, Any] = {
            (): whole | {"host": analysis["host"], "per_iteration": analysis["per_iteration"]}
        }
        self.scopes |= {tuple(scope["path"]): scope for scope in analysis["scopes"]}
        self.children: dict[ScopePath, list[ScopePath]] = {}
        for path in list(self.scopes)[1:]:
            self.children.setdefault(path[:-1], []).append(path)

    def has_warning(self, code: str) -> bool:
        return any(warning["code"] == code for warning in self.analysis["warnings"])

    def loops(self, path: ScopePath) -> bool:
        return path in self.scopes and self.scopes[path]["per_iteration"] is not None

    def stats(self, path: ScopePath, basis: Basis) -> ScopeStats:
        stats = self._with_descendants(path, basis)
        if self.analysis["status"] == "gpu_not_traced":
            stats = stats | dict.fromkeys((*EXACT, "cumulative_kernel_ns"))
        below = sum(self._with_descendants(child, basis)["blocked_ns"] or 0 for child in self.children.get(path, ()))
        own = (stats["blocked_ns"] or 0) - below
        # Each mean was rounded to a nanosecond.
        return stats | {"self_blocked_ns": own if own > len(self.children.get(path, ())) else 0}

    def _with_descendants(self, path: ScopePath, basis: Basis) -> ScopeStats:
        scope = self.scopes.get(path)
        if scope is None or basis == "per_iteration":
            return dict(scope["per_iteration"]) if self.loops(path) and scope else _NOTHING
        return {name: scope["total"][name] for name in (*EXACT, "cumulative_kernel_ns")} | {
            "host_ns": scope["host_ns"],
            "projected_ns": figure(scope["gpu_projection"], "projected_ns"),
            "blocked_ns": scope["host"]["sync_ns"] + scope["host"]["blocking_copy_ns"],
        }

    def scope_time(self, path: ScopePath, basis: Basis) -> int:
        """Host or projected time, whichever is longer: a scope is not done before both sides are."""
        stats = self._with_descendants(path, basis)
        return int(max(stats["host_ns"] or 0, stats["projected_ns"] or 0))


def basis_for(path: ScopePath, runs: Sequence[AnalysedRun]) -> Basis:
    """Per iteration for a scope in the measured loop; totals for set-up, and where a run has no iterations."""
    return "per_iteration" if all(run.loops(()) for run in runs) and any(run.loops(path) for run in runs) else "total"


def pair(before: Sequence[float | None], after: Sequence[float | None]) -> Pair:
    def middle(values: Sequence[float | None]) -> float | None:
        known = [value for value in values if value is not None]
        return median_low(known) if len(known) == len(values) else None

    return Pair(before=middle(before), after=middle(after))


def pairs(before: Sequence[Any], after: Sequence[Any], names: Sequence[str]) -> dict[str, Pair]:
    return {name: pair([row[name] for row in before], [row[name] for row in after]) for name in names}


def differs(values: Pair) -> bool:
    return values["before"] != values["after"] and None not in values.values()
