"""Each kernel's and each category's time, before and after."""

from collections import Counter
from collections.abc import Callable
from statistics import median
from typing import Literal

from gpuledger.comparison.scope_stats import AnalysedRun, Sides, pair
from gpuledger.comparison.timing import MAIN_RISK, compare_times
from gpuledger.formats.analysis import Kernel
from gpuledger.formats.comparison import KernelChange
from gpuledger.names.kernel_labels import kernel_labels


def kernel_changes(sides: Sides, margin: float) -> list[KernelChange]:
    # A kernel's own label is unique within its capture only.
    labels = kernel_labels({k["name"]: k["short_name"] for run in sides.runs for k in run.analysis["kernels"]}.items())
    changes = _changes(sides, margin, lambda kernel: kernel["name"])
    for change in changes:
        change["label"] = labels[change["name"]]
    return changes


def category_changes(sides: Sides, margin: float) -> list[KernelChange]:
    """A kernel has one category on both sides, even if the rules changed in between."""
    kernels = [kernel for run in sides.runs for kernel in run.analysis["kernels"]]
    of = {kernel["name"]: kernel["category"] for kernel in kernels}
    return _changes(sides, margin, lambda kernel: of[kernel["name"]])


def _changes(sides: Sides, margin: float, group_of: Callable[[Kernel], str]) -> list[KernelChange]:
    counts, times = ({run: Counter[str]() for run in sides.runs} for _ in range(2))
    for run in sides.runs:
        surplus = sides.surplus(run)
        for kernel in run.analysis["kernels"]:
            counts[run][group_of(kernel)] += kernel["count"]
            times[run][group_of(kernel)] += _time(kernel, run, surplus, sides.has_window)
    names, changes = list(dict.fromkeys(name for own in counts.values() for name in own)), []
    # Runs of unlike lengths can be compared only if each says which kernels belong to its loop.
    is_comparable = not (sides.has_window or sides.differ_in_length) or all(
        r.analysis.get("settled") for r in sides.runs
    )
    is_comparable &= not sides.changes_over_time
    for name in names:
        old, new = ([times[run][name] for run in side] for side in sides)
        # Of a hundred kernels, some would differ by luck alone. So they share the risk of one false alarm.
        timing = compare_times(old, new, margin, MAIN_RISK / len(names), monotone=False)
        was, is_now = (any(name in counts[run] for run in side) for side in sides)
        presence: Literal["both", "new", "vanished"] = "both" if was and is_now else "new" if is_now else "vanished"
        changes.append(
            KernelChange(
                name=name,
                label=name,
                presence=presence,
                before_ns=round(median(old)),
                after_ns=round(median(new)),
                count=pair(*([counts[run][name] for run in side] for side in sides)),
                change=timing["change"],
                verdict=timing["verdict"] if is_comparable else "inconclusive",
            )
        )
    return sorted(changes, key=lambda change: -abs(change["after_ns"] - change["before_ns"]))


def _time(kernel: Kernel, run: AnalysedRun, surplus: float, is_window: bool) -> int:
    """Without the iterations that the shortest run lacks. A window cuts into iterations, so only whole ones count."""
    if is_window and "settled_ns" in kernel:
        return round(kernel["settled_ns"] * (sum(map(len, run.processes)) - surplus))
    return max(round(kernel["cumulative_ns"] - surplus * kernel.get("settled_ns", 0)), 0)
