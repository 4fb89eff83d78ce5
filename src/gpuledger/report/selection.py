"""Chooses the few rows, out of possibly a million, that a person should see."""

import heapq
from collections.abc import Callable
from typing import Any

from gpuledger.common.formatting import scope_label
from gpuledger.formats.analysis import OF_THE_WHOLE_RUN, Analysis, Finding, Scope, figure
from gpuledger.trace.names import FRAMEWORK_RANGE

# A framework wraps one operation in several layers of ranges, which would crowd out the user's own.
FRAMEWORK_WEIGHT, CANDIDATES = 0.1, 1_000


def heaviest_scopes(analysis: Analysis, count: int) -> list[Scope]:
    """In tree order, those with the largest share of either the GPU's or the host's time."""
    busy, span = figure(analysis["totals"], "gpu_busy_ns") or 1, analysis["span_ns"] or 1
    scopes = analysis["scopes"]

    def share(index: int) -> float:
        return max(figure(scopes[index]["total"], "gpu_busy_ns") / busy, scopes[index]["host_ns"] / span)

    def weight(index: int) -> float:
        return share(index) * (FRAMEWORK_WEIGHT if any(map(FRAMEWORK_RANGE.match, scopes[index]["path"])) else 1)

    candidates = heapq.nlargest(CANDIDATES, range(len(scopes)), key=share)
    return [scopes[index] for index in sorted(heapq.nlargest(count, candidates, key=weight))]


def rows_by_scope(analysis: Analysis, key: str) -> list[tuple[list[str], Any]]:
    """Every scope's own `kernels` or `transfers`, the most time first."""
    scopes: list[Any] = analysis["scopes"]
    return sorted(((s["path"], row) for s in scopes for row in s[key]), key=lambda pair: -pair[1]["cumulative_ns"])


def idle_rows(analysis: Analysis, count: int) -> list[dict[str, Any]]:
    """In tree order, the scopes with the most idle time; then what lies outside them all. None under 1% of it."""
    scopes: list[Any] = analysis["scopes"]
    window: Any = analysis["window"]
    top_level = [scope["idle"] for scope in scopes if len(scope["path"]) == 1]
    outside = {cause: time - sum(idle[cause] for idle in top_level) for cause, time in window["by_cause"].items()}
    most = heapq.nlargest(count, range(len(scopes)), key=lambda index: sum(scopes[index]["idle"].values()))
    rows = [scopes[index] for index in sorted(most)] + [{"path": [], "idle": outside | {"unknown_ns": 0}}] * bool(
        scopes
    )
    return [row for row in rows if sum(row["idle"].values()) * 100 >= window["idle_ns"]]


def unscoped_place(finding: Finding) -> str:
    """Where a finding with an empty path lies."""
    is_outside = finding["evidence"].get("outside_ranges_ns", 0) * 2 > finding["gain_ns"]
    return "outside every range" if is_outside else "across many scopes"


def place(analysis: Analysis, finding: Finding, quote: Callable[[str], str] = str, limit: int = 90) -> str:
    """With a space before it. Empty where there are no scopes to choose from, or the finding is of the whole run."""
    if finding["path"]:
        return f" in {quote(scope_label(finding['path'], limit))}"
    return f" {unscoped_place(finding)}" if analysis["scopes"] and finding["code"] not in OF_THE_WHOLE_RUN else ""


def sampled_scopes(analysis: Analysis, count: int) -> list[Scope]:
    """In tree order, those with GPU metrics that kept the GPU busy the longest."""
    scopes = analysis["scopes"]
    sampled = (index for index, scope in enumerate(scopes) if "gpu_metrics" in scope)

    def weight(index: int) -> float:
        is_of_framework = any(map(FRAMEWORK_RANGE.match, scopes[index]["path"]))
        return figure(scopes[index]["total"], "gpu_busy_ns") * (FRAMEWORK_WEIGHT if is_of_framework else 1)

    return [scopes[index] for index in sorted(heapq.nlargest(count, sampled, key=weight))]
