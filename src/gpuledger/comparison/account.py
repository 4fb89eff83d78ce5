"""What the change in the whole run's time is made of: by scope, and by what the GPU did."""

from collections import Counter
from collections.abc import Callable, Hashable, Mapping
from typing import TypeVar

from gpuledger.comparison.scope_stats import AnalysedRun, Sides
from gpuledger.comparison.scope_times import is_inside_library
from gpuledger.formats.analysis import Idle, Phase, ScopePath, figure
from gpuledger.formats.comparison import Account, CausePart, Part, ScopePart

Key = TypeVar("Key", bound=Hashable)
Place = tuple[Phase, ScopePath]
SMALLEST_SHARE = 0.05  # of all that moved, for a scope to be named


def account_for_change(sides: Sides) -> Account:
    whole = [round(_of_median_run(side, lambda run: {"": run.analysis["span_ns"] or 0})[""]) for side in sides]
    scopes = _by_scope(sides, whole[1] - whole[0]) if all("elapsed" in run.analysis for run in sides.runs) else []
    rest = Part(
        before_ns=whole[0] - sum(part["before_ns"] for part in scopes),
        after_ns=whole[1] - sum(part["after_ns"] for part in scopes),
    )
    has_windows = all(run.analysis["window"] for run in sides.runs)
    return Account(scopes=scopes, rest=rest, gpu=_by_cause(sides, whole) if has_windows else [])


def _of_median_run(side: list[AnalysedRun], read: Callable[[AnalysedRun], Mapping[Key, float]]) -> dict[Key, float]:
    """Or the mean of the middle two. Medians of the parts would not add up."""
    ordered = sorted(side, key=lambda run: run.analysis["span_ns"] or 0)
    middle = [read(run) for run in ordered[(len(side) - 1) // 2 : len(side) // 2 + 1]]
    return {key: sum(own.get(key, 0) for own in middle) / len(middle) for own in middle for key in own}


def _by_scope(sides: Sides, change: int) -> list[ScopePart]:
    def read(run: AnalysedRun) -> Mapping[Place, float]:
        times = Counter[Place]()
        for row in run.analysis["elapsed"]:
            place: Place = row["phase"] if sides.all_loop else "whole", tuple(row["path"])
            times[place] += row["self_ns"] - row.get("in_small_scopes_ns", 0)
        return times

    old, new = (_of_median_run(side, read) for side in sides)
    places = set[Place]()
    for phase, path in (*old, *new):
        while (phase, path) not in places:  # with all the scopes around it
            places.add((phase, path))
            path = path[:-1]
    moved = sum(abs(new.get(place, 0) - old.get(place, 0)) for place in places)
    least, parts = SMALLEST_SHARE * max(moved, abs(change)), []
    # From the innermost out: a scope that changed little is handed on to the one around it, or to the rest.
    for phase, path in sorted(places, key=lambda place: (-len(place[1]), place)):
        before, after = old.get((phase, path), 0), new.get((phase, path), 0)
        if abs(after - before) > least and not is_inside_library(path):
            parts.append(ScopePart(phase=phase, path=list(path), before_ns=int(before), after_ns=int(after)))
        elif path[:-1]:
            old[phase, path[:-1]] = old.get((phase, path[:-1]), 0) + before
            new[phase, path[:-1]] = new.get((phase, path[:-1]), 0) + after
    return sorted(parts, key=lambda part: -abs(part["after_ns"] - part["before_ns"]))


def _by_cause(sides: Sides, whole: list[int]) -> list[CausePart]:
    are_all_split = all("split" in run.analysis for run in sides.runs)

    def read(run: AnalysedRun) -> Mapping[str, float]:
        """The mean over its GPUs, since all of them live through the same time."""
        window, gpus = run.analysis["window"], sum(bool(device["window"]) for device in run.analysis["devices"])
        idle = {cause: figure(window and window["by_cause"], cause) for cause in Idle.__annotations__}
        in_nccl = figure(run.analysis.get("split"), "exposed_communication_ns") * are_all_split
        busy = {"busy": figure(window, "busy_ns") - in_nccl, "exposed_communication": in_nccl}
        return {name.removesuffix("_ns"): time / gpus for name, time in (busy | idle).items()}

    old, new = ({cause: int(time) for cause, time in _of_median_run(side, read).items()} for side in sides)
    for times, span in zip((old, new), whole, strict=True):
        times["outside_window"] = span - sum(times.values())
    parts = [
        CausePart(cause=cause, before_ns=old[cause], after_ns=new[cause]) for cause in old if old[cause] or new[cause]
    ]
    return sorted(parts, key=lambda part: -abs(part["after_ns"] - part["before_ns"]))
