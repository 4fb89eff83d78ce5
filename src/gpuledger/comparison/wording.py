"""The verdict in words. A reader may stop after the first sentence, so it holds whatever points the other way."""

from collections.abc import Collection, Iterator
from typing import Any

from gpuledger.common.formatting import code, duration
from gpuledger.comparison.loop_times import CHANGED, KIND, MEDIAN_PERIOD, Times, is_part
from gpuledger.comparison.scope_stats import Sides
from gpuledger.config.model import MOST_REPEATS
from gpuledger.formats.comparison import Timing

_SUBJECTS = {
    "item": "an item",
    "iteration": "the median iteration",
    MEDIAN_PERIOD: "the median period",
    "period": "the mean period",
    "unprofiled": "the process without the profiler",
    "span": "the whole run",
    "whole": "the whole run",
}


def unit_of(names: Collection[str]) -> str:
    """What the kinds, the mean and the tail among these keys of `timing` are measured in."""
    return "period" if MEDIAN_PERIOD in names else "iteration"


def subject_of(name: str, names: Collection[str] = ()) -> str:
    """Of one of the keys `names` of `timing`. No two keys get the same words."""
    unit = unit_of(names)
    if name.startswith(KIND):
        return f"the median {unit} of the kind {code(name.removeprefix(KIND))}"
    mean = "the mean steady period" if unit == "period" else "the mean iteration"
    return (_SUBJECTS | {"mean": mean, "tail": f"the tail of the {unit}s"})[name]


def by_item(name: str, timing: Timing) -> str:
    return ", by item" if name != "item" and "per_item" in timing else ""


def runs_to_decide(timing: Timing) -> str:
    needed = timing["runs_needed"]
    if needed > MOST_REPEATS:
        return f"even {MOST_REPEATS} runs a side may not decide it, so widen the margin or quieten the machine"
    return f"about {needed} runs a side would decide it"


def does_the_same_work(sides: Sides, margin: float) -> bool:
    """False only where the workload declares its items. Otherwise fewer iterations may be the very change."""
    work = [run.turns * run.items for run in sides.runs]
    return not sides.differ_in_items or max(work) <= (1 + margin) * min(work)


def about_lengths(sides: Sides) -> str:
    old, new = (" or ".join(f"{length:,}" for length in sorted({run.turns for run in side})) for side in sides)
    return f" ({old} iterations became {new})" if sides.differ_in_length else ""


def verdict_in_words(times: Times, sides: Sides, margin: float, follows_its_time: bool) -> str:
    """Unless the sentence before it is about the time that the verdict is about, it names that time."""
    opening, decider = times.verdict.capitalize(), times.decided_by
    doubts = [] if times.measure == "span" else list(_other_ways(times, sides, margin))
    if decider != times.main or decider == "item":
        opening += f" for {subject_of(decider, times.timing)}"
    elif doubts and times.verdict == "inconclusive" and (leaning := _leaning(times.timing[decider], margin)):
        opening += f": the loop may be {leaning}"
        if all(f" {leaning} (" in doubt for doubt in doubts):
            return f"{opening}, and {', and '.join(doubts)}."
    elif doubts:
        opening += " in the loop"
    elif times.verdict == "inconclusive" and min(map(len, sides)) == 1:
        opening += ": a side has only one run"
    elif not follows_its_time:
        subject = "the whole run" if times.measure == "span" else "the loop as a whole"
        opening += f" for {subject} ({times.timing[decider]['change'] or 0:+.1%})"
    elif times.verdict == "inconclusive":
        opening += ": the runs are too few or too noisy to prove that"
    return f"{opening}, but {', and '.join(doubts)}." if doubts else f"{opening}."


def _leaning(timing: Timing, margin: float) -> str | None:
    change = timing["change"] or 0
    return None if abs(change) <= margin else "slower" if change > 0 else "faster"


def _other_ways(times: Times, sides: Sides, margin: float) -> Iterator[str]:
    said = times.verdict if times.verdict != "inconclusive" else _leaning(times.timing[times.decided_by], margin)

    def claim(name: str, verb: str) -> str:
        return f"{subject_of(name, times.timing)} {verb} ({times.timing[name]['change'] or 0:+.1%})"

    if not sides.has_window and does_the_same_work(sides, margin):
        whole, leaning = times.timing["whole"]["verdict"], _leaning(times.timing["whole"], margin)
        if whole not in ("inconclusive", times.verdict) and (whole in CHANGED or times.verdict in CHANGED):
            yield claim("whole", f"is {whole}") + about_lengths(sides)
        elif whole == "inconclusive" and leaning not in (None, said):
            yield claim("whole", f"may be {leaning}") + about_lengths(sides)
    for name, timing in times.timing.items():
        # Where a wait shrinks as the iteration grows, the loop is unchanged, and the reader should know why.
        is_hidden = name == times.measure and times.verdict == "unchanged"
        is_of_loop = is_part(name) or name in (times.main, "period") or is_hidden
        if is_of_loop and timing["verdict"] in CHANGED and timing["verdict"] != times.verdict:
            yield claim(name, f"is {timing['verdict']}")
            return


def took(row: Any, margin: float) -> str:
    """Of a time, a scope or a kernel, before and after."""
    change, times = row["change"], f"{duration(row['before_ns'])} → {duration(row['after_ns'])}"
    if change is None:
        return f"took {duration(row['before_ns'])} before, and {duration(row['after_ns'])} after"
    if abs(change) <= margin:
        return f"took about as long ({times}, {change:+.1%})"
    return f"took {abs(change):.1%} {'longer' if change > 0 else 'less time'} ({times})"
