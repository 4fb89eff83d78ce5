"""Chooses and labels the few rows, out of possibly a million, that a person should see."""

import heapq
import re
from collections import Counter
from typing import Any

from gpuledger.common.formatting import shortened
from gpuledger.formats.analysis import Analysis, Finding, Kernel, Scope, figure
from gpuledger.trace.names import FRAMEWORK_RANGE

LONGEST_KERNEL_LABEL = 64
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


def kernel_labels(kernels: list[Kernel]) -> dict[str, str]:
    """A short label for each full name. Instances of one template also get the words that set them apart."""
    families: dict[str, list[str]] = {}
    for kernel in kernels:
        families.setdefault(shortened(kernel["short_name"], LONGEST_KERNEL_LABEL), []).append(kernel["name"])
    labels = {}
    for short, names in families.items():
        words = {name: list(dict.fromkeys(re.findall(r"\w+", name))) for name in names}
        frequency = Counter(word for own in words.values() for word in own)
        taken: Counter[str] = Counter()
        for name in names:
            telling = sorted(
                (w for w in words[name] if frequency[w] < len(names)), key=lambda w: (frequency[w], -len(w))
            )
            label = (
                f"{shortened(short, 40)}<{shortened(', '.join(sorted(telling[:2], key=str.isdigit)), 36)}>"
                if telling
                else short
            )
            taken[label] += 1
            labels[name] = label if taken[label] == 1 else f"{label} #{taken[label]}"
    return labels
