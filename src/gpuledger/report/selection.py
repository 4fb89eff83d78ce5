"""Rows for the templates, and the words for where a finding lies."""

from collections.abc import Callable
from typing import Any

from gpuledger.common.formatting import OUTSIDE, scope_label
from gpuledger.formats.analysis import OF_THE_WHOLE_RUN, Analysis, Finding
from gpuledger.report.outline import NOTABLE_SHARE, Outline, Row

LONGEST_PLACE = 120


def rows_by_scope(analysis: Analysis, key: str) -> list[tuple[list[str], Any]]:
    """Every scope's own `kernels` or `transfers`, the most time first."""
    scopes: list[Any] = analysis["scopes"]
    return sorted(((s["path"], row) for s in scopes for row in s[key]), key=lambda pair: -pair[1]["cumulative_ns"])


def idle_rows(analysis: Analysis, outline: Outline, count: int) -> list[Row]:
    """The scopes with the most idle time; then what lies outside them all. None under 1% of it."""
    scopes: list[Any] = analysis["scopes"]
    window: Any = analysis["window"]
    top_level = [scope["idle"] for scope in scopes if len(scope["path"]) == 1]
    outside = {cause: time - sum(idle[cause] for idle in top_level) for cause, time in window["by_cause"].items()}
    rest: Row = {"path": [], "names": [OUTSIDE], "depth": 0, "idle": outside | {"unknown_ns": 0}}
    is_notable = bool(scopes) and sum(rest["idle"].values()) >= NOTABLE_SHARE * window["idle_ns"]
    return outline.heaviest(count, "idle", least_share=NOTABLE_SHARE) + [rest] * is_notable


def unscoped_place(finding: Finding) -> str:
    """Where a finding with an empty path lies."""
    is_outside = finding["evidence"].get("outside_ranges_ns", 0) * 2 > finding["gain_ns"]
    return "outside every range" if is_outside else "across many scopes"


def place(analysis: Analysis, finding: Finding, quote: Callable[[str], str] = str) -> str:
    """With a space before it. Empty where there are no scopes to choose from, or the finding is of the whole run."""
    if finding["path"]:
        return f" in {quote(scope_label(finding['path'], LONGEST_PLACE))}"
    return f" {unscoped_place(finding)}" if analysis["scopes"] and finding["code"] not in OF_THE_WHOLE_RUN else ""
