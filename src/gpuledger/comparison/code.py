"""The time of each operator, shape, module and source, before and after; and the peak of memory."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from gpuledger.common.formatting import dotted, scope_label
from gpuledger.comparison.kernels import Timed, changes_in_time
from gpuledger.comparison.scope_stats import AnalysedRun, Sides
from gpuledger.formats.analysis import figure
from gpuledger.formats.code import inputs_in_words, operator_name
from gpuledger.formats.comparison import CodeChanges, KernelChange, Pair, ShapeChange

MOST_HIDDEN_APART = 0.2
# For each list of the comparison: the analysis's list that it comes from, and what tells its rows apart.
_SUBJECTS: dict[str, tuple[str, Callable[[Any], str]]] = {
    "operators": ("operators", lambda row: row["name"]),
    "shapes": ("operators", operator_name),
    "modules": ("modules", lambda row: dotted(row["path"])),
    # Lines move with every edit above them.
    "sources": ("sources", lambda row: f"{row['file']} {row['function']}"),
}


def code_changes(sides: Sides, margin: float) -> CodeChanges | None:
    """What only some of the runs recorded is left out, since it has not vanished."""
    analyses: list[Any] = [run.analysis for run in sides.runs]
    known = {name: all(analysis.get(key) for analysis in analyses) for name, (key, _) in _SUBJECTS.items()}
    known["shapes"] &= all(analysis.get("roofline") for analysis in analyses)
    # A CUDA graph hides its kernels' operators and modules.
    if (
        all(known["operators"] and own["kernels"] for own in analyses)
        and np.ptp(list(map(_hidden_share, analyses))) > MOST_HIDDEN_APART
    ):
        known |= dict.fromkeys(("operators", "shapes", "modules"), False)
    if not any(known.values()):
        return None
    on_gpu = any(analysis["kernels"] for analysis in analyses)

    def of(name: str) -> list[KernelChange]:
        key, name_of = _SUBJECTS[name]

        def rows(run: AnalysedRun) -> Iterator[Timed]:
            analysis: Any = run.analysis
            for row in analysis[key]:
                time = (
                    row.get("self", row)["cumulative_kernel_ns"] if on_gpu else row.get("self_host_ns", row["host_ns"])
                )
                yield Timed(name_of(row), row.get("count", 0), time, row.get("settled_ns") if on_gpu else None)

        changes = changes_in_time(sides, margin, rows) if known[name] else []
        return [change for change in changes if change["before_ns"] or change["after_ns"]]

    changes = CodeChanges(
        measure="kernel_time" if on_gpu else "host_time",
        operators=of("operators"),
        shapes=of("shapes"),
        modules=of("modules"),
        sources=of("sources"),
        reshaped=[],
    )
    labels = {dotted(row["path"]): scope_label(row["path"], 70) for own in analyses for row in own.get("modules", [])}
    for change in changes["modules"]:
        change["label"] = labels[change["name"]]
    changes["reshaped"] = list(_reshaped(sides, changes["operators"])) if known["shapes"] else []
    return changes


def _hidden_share(analysis: Any) -> float:
    """Of the time of the kernels whose launch was recorded, the share that has no operator."""
    whole, outside, unlaunched = (
        figure(figures, "cumulative_kernel_ns")
        for figures in (
            analysis["totals"],
            analysis["outside_code"]["operators"],
            analysis["unattributed_by_reason"]["launch_not_recorded"],
        )
    )
    return (outside - unlaunched) / max(whole - unlaunched, 1)


def peak_memory(sides: Sides) -> dict[str, Pair] | None:
    """None unless every run recorded its totals, and of the same kind of memory."""
    memories: list[Any] = [run.analysis.get("memory") for run in sides.runs]
    if (
        not all(own and own["peak_allocated_bytes"] is not None for own in memories)
        or len({own["gpu"] is None for own in memories}) > 1
    ):
        return None
    before, after = memories[: len(sides.before)], memories[len(sides.before) :]
    keys = [
        key for key in ("peak_allocated_bytes", "peak_reserved_bytes") if all(own[key] is not None for own in memories)
    ]
    return {key: Pair(before=max(own[key] for own in before), after=max(own[key] for own in after)) for key in keys}


def _reshaped(sides: Sides, operators: list[KernelChange]) -> Iterator[ShapeChange]:
    """The inputs that only one side has, of the operators that both have."""
    inputs: list[dict[str, dict[str, None]]] = [{}, {}]
    for side, by_name in zip(sides, inputs, strict=True):
        for row in (row for run in side for row in run.analysis["operators"] if row["shapes"]):
            by_name.setdefault(row["name"], {})[inputs_in_words(row)] = None
    for name in (change["name"] for change in operators if change["presence"] == "both"):
        old, new = (by_name.get(name, {}) for by_name in inputs)
        if old and new and old != new:
            yield ShapeChange(
                name=name, before=[own for own in old if own not in new], after=[own for own in new if own not in old]
            )
