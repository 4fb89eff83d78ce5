"""The opening lines of a comparison. The terminal says the same, so they are worded here and not in a template."""

from collections.abc import Callable, Iterator

from gpuledger.common.formatting import (
    OUTSIDE,
    code,
    counted,
    duration,
    first_few,
    number,
    rate,
    scope_label,
    sentence,
    signed,
    size,
)
from gpuledger.comparison.changes import changed_scopes
from gpuledger.comparison.loop_times import CHANGED, KIND, MEDIAN_PERIOD
from gpuledger.comparison.wording import by_item, runs_to_decide, subject_of, unit_of
from gpuledger.formats.comparison import Against, Comparison, KernelChange, ScopePart, Timing
from gpuledger.trace.nccl import NCCL_KERNEL

PHASES = {"before_loop": "before the loop", "loop": "in the loop", "after_loop": "after the loop", "whole": ""}
MOST_NAMED = 3
PERIOD_MEANS = (
    "A period runs from the end of one iteration to the end of the next, so it includes any wait between them."
)
_TITLES = {
    "iteration": "Median iteration",
    MEDIAN_PERIOD: "Median period",
    "between": "Mean host time between iterations",
    "period": "Mean period",
    "span": "Whole run",
    "whole": "Whole run",
    "unprofiled": "Whole process, without the profiler",
    "item": "Time for an item",
}


def timing_titles(comparison: Comparison, quote: Callable[[str], str] = code) -> dict[str, str]:
    unit, mean = unit_of(comparison["timing"]), subject_of("mean", comparison["timing"])
    titles = _TITLES | {
        "mean": f"{sentence(mean.removeprefix('the '))}, without any slow start",
        "tail": f"Tail of the {unit}s, without the two slowest",
    }
    return {
        name: (titles.get(name) or f"Median {unit} of the kind {quote(name.removeprefix(KIND))}")
        + by_item(name, timing)
        for name, timing in comparison["timing"].items()
    }


def deciding(comparison: Comparison) -> tuple[str, Timing]:
    name = comparison.get("decided_by", comparison["measure"])
    return name, comparison["timing"][name]


def became(timing: Timing) -> str:
    change = "" if timing["change"] is None else f" ({timing['change']:+.1%})"
    return f"{duration(timing['before_ns'])} became {duration(timing['after_ns'])}{change}"


def explanations(comparison: Comparison, quote: Callable[[str], str] = str, with_account: bool = True) -> Iterator[str]:
    """The sentences that follow the verdict. `quote` is applied to the names of scopes and kernels."""
    if MEDIAN_PERIOD in comparison["timing"] or " period" in comparison["headline"]:
        yield PERIOD_MEANS
    if (against := comparison.get("against")) and against["commit"] != against["tip"]:
        yield about_merge_base(against, quote)
    if "undecidable" in comparison:
        if comparison["undecidable"] not in comparison["headline"]:
            yield f"No verdict can be given: {comparison['undecidable']}."
        return
    timing, (_, decider) = comparison["timing"], deciding(comparison)
    if comparison["verdict"] == "inconclusive" and "runs_needed" in decider:
        proof = f"The runs prove neither a change of more than {comparison['margin']:.1%} nor its absence"
        yield f"{proof}; {runs_to_decide(decider)}."
    if "compared_iterations" in comparison and comparison["measure"] != "item":
        first = counted(comparison["compared_iterations"], "iteration")
        yield f"The runs differ in length, so only the first {first} of each are compared."
    if "item" in timing:
        old, new = (rate(1e9 / (time or 1)) for time in (timing["item"]["before_ns"], timing["item"]["after_ns"]))
        yield f"Throughput: {old} became {new} items a second."
    whole = timing.get("whole")
    if whole and comparison["measure"] != "span":
        yield f"The whole run: {became(whole)}{_for_other_work(comparison)}."
    if with_account and whole and whole["verdict"] != "unchanged" and abs(whole["change"] or 0) > comparison["margin"]:
        parts = comparison["account"]["scopes"][:MOST_NAMED]
        if any(part["path"] or part["phase"] != "whole" for part in parts):
            yield f"The difference lies in {', '.join(_part(part, quote) for part in parts)}."
    yield from _about_communication(comparison)
    if _did_other_work(comparison):
        return
    yield from _about_scopes(comparison, quote)
    changed = [kernel for kernel in comparison["kernels"] if kernel["verdict"] in CHANGED]
    if "communication" in comparison:  # NCCL's kernels grow with every wait, which the sentence above gives apart
        changed = [kernel for kernel in changed if not NCCL_KERNEL.match(kernel["label"])]
    if changed:
        named = (f"{quote(k['label'][:80])} is {k['verdict']} ({k['change'] or 0:+.1%})" for k in changed[:MOST_NAMED])
        more = f", and {len(changed) - MOST_NAMED:,} more changed" * (len(changed) > MOST_NAMED)
        yield f"Of the kernels, {', '.join(named)}{more}."
    yield from _about_code(comparison, quote)
    if (peak := comparison.get("memory", {}).get("peak_allocated_bytes")) and size(peak["before"]) != size(
        peak["after"]
    ):
        yield f"Peak allocated memory: {size(peak['before'])} became {size(peak['after'])}."


def _did_other_work(comparison: Comparison) -> bool:
    """Its totals then differ by that alone."""
    return any(warning["code"] == "different_work" for warning in comparison["warnings"])


def _about_scopes(comparison: Comparison, quote: Callable[[str], str]) -> Iterator[str]:
    named = [
        f"{quote(scope_label(scope['path'], 70))} is {scope['time']['verdict']} ({scope['time']['change'] or 0:+.1%})"
        for scope in changed_scopes(comparison)
    ]
    if named:
        yield f"Of the scopes, {first_few(named, MOST_NAMED)}."


def _about_code(comparison: Comparison, quote: Callable[[str], str]) -> Iterator[str]:
    """Only changes that the runs prove, and what was called with other shapes or not at all, which needs no proof."""
    if not (changes := comparison.get("code")):
        return
    for noun, rows in (("operators", changes["operators"]), ("modules", changes["modules"])):
        least = comparison["margin"] * sum(row["before_ns"] for row in rows)
        large = [row for row in rows if abs(row["after_ns"] - row["before_ns"]) > least]
        if changed := [row for row in large if row["verdict"] in CHANGED or row["presence"] != "both"][:MOST_NAMED]:
            named = (f"{quote(row['label'][:80])} {_how_changed(row)}" for row in changed)
            yield f"Of the {noun}, {', '.join(named)}{', on the host' * (changes['measure'] == 'host_time')}."
    for first in changes["reshaped"][:1]:
        old, new = (f"({quote(own[0][:100])})" if own else "" for own in (first["before"], first["after"]))
        said = f"{old} became {new}" if old and new else f"{old} is gone" if old else f"{new} is new"
        more = len(changes["reshaped"]) - 1
        others = f" {counted(more, 'more operator has', 'more operators have')} other shapes too." * bool(more)
        yield f"For the inputs of {quote(first['name'][:80])}, {said}.{others}"


def _how_changed(row: KernelChange) -> str:
    words = {"new": "is new", "vanished": "has vanished", "both": f"is {row['verdict']}"}[row["presence"]]
    return f"{words} ({signed(row['after_ns'] - row['before_ns'])})"


def about_merge_base(against: Against, quote: Callable[[str], str] = str) -> str:
    name = against["name"]
    return (
        f"The side before is commit {against['commit'][:12]}, where HEAD branched off {quote(name)}. "
        f"For the tip of that branch, compare against {quote(f'{name}~0')}."
    )


def _about_communication(comparison: Comparison) -> Iterator[str]:
    if change := comparison.get("communication"):
        wait, rest, exposed = (
            " became ".join("unknown" if time is None else duration(time) for time in (own["before"], own["after"]))
            for own in map(change["figures"].__getitem__, ("wait_ns", "exposed_work_ns", "exposed_ns"))
        )
        opening = f"On the average rank, {change['basis'].replace('total', 'in total').replace('_', ' ')},"
        if "unknown" in wait:
            yield f"{opening} exposed communication of {exposed}. How much of that is waiting is unknown."
        else:
            yield f"{opening} waiting for peers of {wait}, and other exposed communication of {rest}."
        for side in ("before", "after"):
            if late := change[side]["straggler"]:
                found, runs = change[side]["straggler_runs"], comparison[side]["runs"]
                yield f"{side.capitalize()}{f', in {found} of {runs} runs' * (found < runs)}: {late}"


def about_kernel_time(comparison: Comparison, quote: Callable[[str], str] = str) -> str:
    """A change on the GPU need not show in any verdict, as when the host is the bound. Empty if it is small."""
    categories = [] if "undecidable" in comparison or _did_other_work(comparison) else comparison["categories"]
    old, new = sum(own["before_ns"] for own in categories), sum(own["after_ns"] for own in categories)
    if not old or abs(new - old) <= comparison["margin"] * old:
        return ""
    large = [own for own in categories[:MOST_NAMED] if 10 * abs(own["after_ns"] - own["before_ns"]) >= abs(new - old)]
    parts = ", ".join(f"{quote(own['label'][:30])} {signed(own['after_ns'] - own['before_ns'])}" for own in large)
    whole = f"{duration(old)} became {duration(new)} ({new / old - 1:+.1%})"
    return f"Cumulative kernel time: {whole}{parts and f'; {parts}'}."


def _for_other_work(comparison: Comparison) -> str:
    old, new = (max(side["iterations"]) * side.get("items", 0) for side in (comparison["before"], comparison["after"]))
    return f", for {number(old)} and {number(new)} items" if old and new and old != new else ""


def _part(part: ScopePart, quote: Callable[[str], str]) -> str:
    where = quote(scope_label(part["path"], 70)) if part["path"] else f"the time {OUTSIDE[1:-1]}"
    return " ".join(filter(None, (where, PHASES[part["phase"]], f"({signed(part['after_ns'] - part['before_ns'])})")))
