"""Each kernel's and each category's time, before and after."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from statistics import median
from typing import Literal, NamedTuple

from gpuledger.comparison.scope_stats import AnalysedRun, Sides, pair
from gpuledger.comparison.timing import MAIN_RISK, compare_times
from gpuledger.formats.analysis import Kernel
from gpuledger.formats.comparison import KernelChange
from gpuledger.names.kernel_labels import kernel_labels, telling_word
from gpuledger.names.recorded import qualified_name


class Timed(NamedTuple):
    name: str
    calls: int
    cumulative_ns: int
    settled_ns: int | None  # in one iteration


def kernel_changes(sides: Sides, margin: float) -> list[KernelChange]:
    # A kernel's own label is unique within its capture only.
    labels = kernel_labels({k["name"]: k["short_name"] for run in sides.runs for k in run.analysis["kernels"]}.items())
    successors = retemplated(sides)
    changes = _of_kernels(sides, margin, lambda kernel: successors.get(kernel["name"], kernel["name"]))
    for change in changes:
        change["label"] = labels[change["name"]]
        if others := [name for name, successor in successors.items() if successor == change["name"] != name]:
            change["other_names"] = others
    return changes


def retemplated(sides: Sides) -> dict[str, str]:
    """The kernels that vanished or are new, and differ only in their template's arguments; each to the newer name."""
    before, after = ({k["name"]: k["short_name"] for run in side for k in run.analysis["kernels"]} for side in sides)
    families: defaultdict[tuple[str, str | None], list[str]] = defaultdict(list)
    for name, short_name in (after | before).items():
        if (name in before) != (name in after) and "<" in name:
            # For a wrapper, the argument that says what it runs is part of what it is.
            families[qualified_name(name), telling_word(name, short_name)].append(name)
    return {name: own[0] for own in families.values() if own[0] in after and own[-1] in before for name in own}


def category_changes(sides: Sides, margin: float) -> list[KernelChange]:
    """A kernel has one category on both sides, even if the rules changed in between."""
    kernels = [kernel for run in sides.runs for kernel in run.analysis["kernels"]]
    of = {kernel["name"]: kernel["category"] for kernel in kernels}
    return _of_kernels(sides, margin, lambda kernel: of[kernel["name"]])


def _of_kernels(sides: Sides, margin: float, group_of: Callable[[Kernel], str]) -> list[KernelChange]:
    def rows(run: AnalysedRun) -> Iterable[Timed]:
        return (
            Timed(group_of(k), k["count"], k["cumulative_ns"], k.get("settled_ns")) for k in run.analysis["kernels"]
        )

    return changes_in_time(sides, margin, rows)


def changes_in_time(
    sides: Sides, margin: float, rows_of: Callable[[AnalysedRun], Iterable[Timed]]
) -> list[KernelChange]:
    """One for each name, the largest change first."""
    (counts, times), knows_its_loop = ({run: Counter[str]() for run in sides.runs} for _ in range(2)), True
    for run in sides.runs:
        surplus = sides.surplus(run)
        for row in rows_of(run):
            counts[run][row.name] += row.calls
            times[run][row.name] += _time(row, run, surplus, sides.cuts_iterations)
            knows_its_loop &= row.settled_ns is not None
    names, changes = list(dict.fromkeys(name for own in counts.values() for name in own)), []
    # Runs of unlike lengths can be compared only if each says which kernels belong to its loop.
    is_comparable = not (sides.cuts_iterations or sides.differ_in_length) or knows_its_loop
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


def _time(row: Timed, run: AnalysedRun, surplus: float, is_window: bool) -> int:
    """Without the iterations that the shortest run lacks. A window cuts into iterations, so only whole ones count."""
    if is_window and row.settled_ns is not None:
        return round(row.settled_ns * (run.iterations_beyond(0) - surplus))
    return max(round(row.cumulative_ns - surplus * (row.settled_ns or 0)), 0)
