"""Bisection: chooses what to follow, judges a commit against the two ends, and narrows a line of commits down."""

from collections.abc import Callable, Mapping, Sequence
from statistics import median
from typing import Literal, NamedTuple

from gpuledger.comparison.scope_times import MATTERS, is_inside_library
from gpuledger.comparison.timing import compare_times
from gpuledger.config.gates import EVERY_SCOPE, Gate
from gpuledger.config.model import DEFAULT_MARGIN
from gpuledger.formats.analysis import ScopePath
from gpuledger.formats.history import Sampled
from gpuledger.history.series import Key, Moved, by_importance, share_of_change

LEAST_SHARE = 0.005  # of an iteration or of the run, for a change in time to be followed without a gate
Series = Mapping[Key, Sampled]
Outcome = Literal["good", "bad", "undecided", "failed"]


class Regression(NamedTuple):
    key: Key
    moved: Moved
    share: float
    limit: float  # a commit above it is bad
    is_proven: bool


def has_grown(key: Key, before: Sequence[float], after: Sequence[float], risk: float) -> bool:
    if not key.is_time and len(set(before)) == len(set(after)) == 1:
        return after[0] > before[0]
    old, new = ([value + 1 for value in side] for side in (before, after))  # a count can be 0
    return compare_times(old, new, DEFAULT_MARGIN, risk, monotone=False)["verdict"] == "slower"


def moved_between(key: Key, before: Series, after: Series) -> Moved:
    old, new = before[key], after[key]
    return Moved.of(median(old["runs"]), median(new["runs"]), (old.get("waiting_ns"), new.get("waiting_ns")))


def regressions(
    good: Series, bad: Series, risk: float, gate: Gate | None = None, path: ScopePath = ()
) -> list[Regression]:
    """All that seems to have grown, the most important first. With a gate, only what it judges; `path` is its scope."""
    moves = {key: moved_between(key, good, bad) for key in good if key in bad and _is_judged(key, gate, path)}
    if not (gate and gate.scope not in (None, EVERY_SCOPE)):
        moves = {key: moved for key, moved in moves.items() if not moved.only_waits}
        sizes = {key: share_of_change(key, Moved(0, moved.after), good) for key, moved in moves.items() if key.is_scope}
        moves = {key: moved for key, moved in moves.items() if sizes.get(key, 1) >= (MATTERS if gate else LEAST_SHARE)}
    found = {}
    for key, moved in moves.items():
        least, share = _least_bad(key, moved.before, gate), share_of_change(key, moved, good)
        if moved.after > least and (gate or not key.is_time or share >= LEAST_SHARE):
            # The loop is asked about by itself, and a gate has been decided already.
            is_proven = bool(gate) or has_grown(
                key, good[key]["runs"], bad[key]["runs"], risk / (1 if key.is_loop else len(moves))
            )
            found[key] = Regression(key, moved, share, least if gate else (moved.before + moved.after) / 2, is_proven)
    return _ranked(found, good)


def proven_only(found: Sequence[Regression], good: Series) -> list[Regression]:
    return _ranked({one.key: one for one in found if one.is_proven}, good)


def _ranked(found: Mapping[Key, Regression], good: Series) -> list[Regression]:
    leading = by_importance({key: one.moved for key, one in found.items()}, good)
    return [found[key] for key in dict.fromkeys([*leading, *found])]


def _is_judged(key: Key, gate: Gate | None, path: ScopePath) -> bool:
    if gate is None:
        return not key.path or (key.is_scope and not is_inside_library(key.path))
    is_whole_run = gate.metric == "whole_time" and key.is_loop and key.basis == "total"
    is_in_scope = not is_inside_library(key.path) if gate.scope == EVERY_SCOPE else key.path == path
    return (key.metric == gate.metric or is_whole_run) and is_in_scope


def _least_bad(key: Key, before: float, gate: Gate | None) -> float:
    allowed = 0 if gate is None else gate.allowance * (before if gate.is_relative else 1)
    return before + max(allowed, DEFAULT_MARGIN * before * key.is_time)


def judge(
    regression: Regression, good: Series, probed: Series, bad: Series, risk: float, is_last_look: bool
) -> Outcome:
    """A commit that is near the limit goes with the end that it cannot be told from."""
    key = regression.key
    low, own, high = (series[key]["runs"] for series in (good, probed, bad))
    is_over = median(own) > regression.limit
    is_above_good, is_below_bad = has_grown(key, low, own, risk), has_grown(key, own, high, risk)
    if is_above_good and (is_over or (is_last_look and not is_below_bad)):
        return "bad"
    if is_below_bad and (not is_over or (is_last_look and not is_above_good)):
        return "good"
    return "undecided"


def narrowed(line: Sequence[str], probe: Callable[[str], Outcome]) -> tuple[str, str]:
    """The last good and the first bad commit of a line that runs from a good one to a bad one.

    They are neighbours, unless those between them failed or stayed undecided.
    """
    good, bad, tried = 0, len(line) - 1, {0, len(line) - 1}
    while left := [at for at in range(good + 1, bad) if at not in tried]:
        # The middle; but away from commits that failed, since their neighbours tend to fail too.
        at = max(left, key=lambda at: (min(abs(at - other) for other in tried), -abs(2 * at - good - bad)))
        tried.add(at)
        outcome = probe(line[at])
        good, bad = at if outcome == "good" else good, at if outcome == "bad" else bad
    return line[good], line[bad]
