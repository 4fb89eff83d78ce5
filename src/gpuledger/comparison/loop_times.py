"""The times that get a verdict, one sample of each from every run, and the verdict on the loop as a whole."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from statistics import fmean, median, median_high
from typing import Literal

from gpuledger.analyses.iterations import by_kind
from gpuledger.analyses.pace import known, mean_turn, slow_openers
from gpuledger.comparison.scope_stats import AnalysedRun, Sides
from gpuledger.comparison.timing import MAIN_RISK, PARTS_RISK, compare_times
from gpuledger.formats.analysis import Iteration
from gpuledger.formats.comparison import Timing, Verdict

KIND = "kind:"  # before a kind's name, in the keys of `timing`
CHANGED = ("faster", "slower")
Measure = Literal["iteration", "span", "item"]
Sampler = Callable[[AnalysedRun], float | None]


@dataclass(frozen=True)
class Times:
    timing: dict[str, Timing]
    measure: Measure
    verdict: Verdict
    decided_by: str


def is_part(name: str) -> bool:
    """Of the times that show what a median hides."""
    return name in ("mean", "tail") or name.startswith(KIND)


def compare_all_times(sides: Sides, margin: float) -> Times:
    samplers = _loop_samplers(sides) if sides.all_loop else {"span": lambda run: run.analysis["span_ns"]}
    samplers["whole"] = lambda run: run.analysis["span_ns"]
    samplers["unprofiled"] = lambda run: run.analysis["provenance"]["unprofiled_wall_ns"]
    parts, timing = sum(map(is_part, samplers)), {}
    for name, sample in samplers.items():
        is_per_item = name == "item" or (sides.differ_in_items and (is_part(name) or name in ("between", "period")))
        old, new = (
            [
                time / run.items if is_per_item and name != "item" else time
                for run in side
                if (time := sample(run)) is not None
            ]
            for side in sides
        )
        if len(old) + len(new) == len(sides.runs) or name in ("span", "whole"):
            timing[name] = compare_times(old, new, margin, PARTS_RISK / parts if is_part(name) else MAIN_RISK)
            if is_per_item:
                timing[name]["per_item"] = True
    if sides.has_window:  # its length is what was asked for
        timing["whole"]["verdict"] = "inconclusive"
        timing["whole"].pop("runs_needed", None)
    measure: Measure = "span" if "span" in timing else "item" if sides.differ_in_items else "iteration"
    return Times(timing, measure, *_overall(timing, measure, margin))


def _loop_samplers(sides: Sides) -> dict[str, Sampler]:
    kinds = _matched_kinds(sides.runs)
    # Iterations can grow or alternate, so every time is taken over the same stretch of each run.
    length = sides.common_length
    opening = max(slow_openers(run.analysis, own) for run in sides.runs for own in run.pacers)

    def of_kind(run: AnalysedRun, own: list[Iteration], kind: str | None) -> list[int]:
        return [one["elapsed_ns"] for one in own if kind is None or one.get("kind") == kinds[kind][run]]

    def slowest(statistic: Callable[[list[int]], float], times: Iterable[list[int]]) -> int | None:
        return max((int(statistic(own)) for own in times if own), default=None)

    def typical(kind: str | None) -> Sampler:
        count = min(
            median_high(max(len(of_kind(run, own, kind)) for own in run.pacers) for run in side) for side in sides
        )
        return lambda run: slowest(median, (of_kind(run, own, kind)[:count] for own in run.pacers))

    def settled(statistic: Callable[[list[int]], float], kind: str | None) -> Sampler:
        return lambda run: slowest(
            statistic, (of_kind(run, own[:length][opening:] or own[:length], kind) for own in run.pacers)
        )

    def mean_of(key: Literal["between_ns", "period_ns"]) -> Sampler:
        return lambda run: slowest(fmean, (known(one[key] for one in own[:length]) for own in run.pacers))

    def per_item(run: AnalysedRun) -> float | None:
        pace = run.analysis.get("throughput")
        return mean_turn(run.analysis, (own[:length] for own in run.pacers)) / pace["items"] if pace else None

    commonest = next(iter(kinds), None)
    return {
        "item": per_item,
        "iteration": typical(commonest),
        **{KIND + name: typical(name) for name in kinds},
        "mean": settled(fmean, None),
        "tail": settled(_tail, commonest),
        # Means, because a data loader often stalls only every few iterations, which a median hides.
        "between": mean_of("between_ns"),
        "period": mean_of("period_ns"),
    }


def _tail(times: list[int]) -> int:
    """The 95th percentile, but never one of the two slowest: a stall or two is luck."""
    rank = min(math.ceil(0.95 * len(times)), max(len(times) - 2, (len(times) + 1) // 2))
    return sorted(times)[rank - 1]


def _matched_kinds(runs: Sequence[AnalysedRun]) -> dict[str, dict[AnalysedRun, str]]:
    """The kinds that every run has, commonest first, with each run's name for them.

    A kind may be named after a kernel that the change replaced. Those are matched by how common they are.
    """
    names = {run: list(filter(None, by_kind([one for own in run.pacers for one in own]))) for run in runs}
    first = names[runs[0]]
    shared = [name for name in first if all(name in own for own in names.values())]
    if len({len(own) for own in names.values()}) > 1:
        return {name: dict.fromkeys(runs, name) for name in shared}
    others = {run: (name for name in own if name not in shared) for run, own in names.items()}
    return {name: {run: name if name in shared else next(others[run]) for run in runs} for name in first}


def _overall(timing: dict[str, Timing], measure: str, margin: float) -> tuple[Verdict, str]:
    """The verdict, and the time that it rests on."""
    verdict, parts = timing[measure]["verdict"], [name for name in timing if is_part(name)]
    changed = [name for name in (measure, *parts) if timing[name]["verdict"] in CHANGED]
    if len({timing[name]["verdict"] for name in changed}) > 1:
        # One part gained and another lost, so their sum decides.
        decider = measure if measure == "item" else "mean"
        return timing[decider]["verdict"], decider
    if (
        changed
        and changed[0] != measure
        and timing[changed[0]]["verdict"] == "faster"
        and (timing["mean"]["change"] or 0) > 0
    ):
        return "inconclusive", "mean"  # a part gained, and the loop did not
    if changed:
        return timing[changed[0]]["verdict"], changed[0]
    for name in parts if verdict == "unchanged" else ():
        part = timing[name]
        # A tail is too noisy to cast doubt by its size alone.
        is_large = name != "tail" and abs(part["change"] or 0) > margin
        if is_large or compare_times(part["before_runs_ns"], part["after_runs_ns"], margin)["verdict"] in CHANGED:
            return "inconclusive", name
    return verdict, measure
