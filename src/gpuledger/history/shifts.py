"""Finds where one figure shifts over a series of commits: at once, in a step, or slowly, in a creep.

                  ______
         ______.-'           The curve is fitted as a sum of ramps.
    ____|       creep        A step is a ramp over one commit.
       step

A shift must pass two tests. Its commits must stand out from the scatter between commits, which catches a machine that
differs from night to night. And its runs must differ by their ranks, as in a comparison, which catches outliers.
Libraries of change points take a penalty and promise no rate of false alarms, so none is used.
"""

import math
from collections.abc import Sequence, Set
from itertools import groupby, pairwise
from statistics import median
from typing import NamedTuple

import numpy as np

from gpuledger.columns.table import Column
from gpuledger.comparison.timing import compare_times, student_quantile

SHORTEST_CREEP, MOST_SHIFTS = 3, 30  # in commits; of one series
RISK = 0.025  # of a false shift in a whole history. The tests are approximate, and the promise is one in twenty
LEAST_NOISE = 0.001
FEW_COMMITS = 8  # fewer say little of the shape of their noise, and so are allowed no more risk than these
# In variances of a commit. A creep must fit this much better than a step, and a fit this much worse is ruled out.
CREEP_COST, RULED_OUT = 4, 8
# Of commits that were captured in alternation, the runs tell this many degrees of freedom about the scatter.
WORTH_OF_RUNS = 4
# A few commits say next to nothing about their scatter. A machine is then taken to differ by this much between
# nights, so that a step far beyond that is still found.
NIGHTLY_NOISE, WORTH_OF_NIGHTS = 0.03, 8
Samples = Sequence[Sequence[float]]  # for each commit, the figure in each of its runs
Starts = Sequence[Set[str]]  # for each commit, the starts of the pipeline that captured it
Ramp = tuple[int, int]  # the last commit at the old level, and the first at the new


class Shift(NamedTuple):
    last_before: int
    first_after: int
    before: float
    after: float
    strength: float = math.inf  # in standard errors
    steps: Sequence[int] = ()  # each `first_after` with which a single step fits about as well
    may_creep: bool = False

    @property
    def is_creep(self) -> bool:
        return self.first_after - self.last_before > 1


def exact_shifts(samples: Samples) -> list[Shift] | None:
    """For counts and bytes, where any change is real. None if they vary by themselves."""
    values = [own[0] for own in samples]
    signs = [(new > old) - (new < old) for old, new in pairwise(values)]
    if any(len(set(own)) > 1 for own in samples) or (max(map(len, samples)) == 1 and 2 * signs.count(0) < len(signs)):
        return None
    shifts = []
    for sign, group in groupby(range(len(signs)), signs.__getitem__):
        if sign and len(starts := list(group)) >= SHORTEST_CREEP:
            shifts.append(Shift(starts[0], starts[-1] + 1, values[starts[0]], values[starts[-1] + 1], may_creep=True))
        elif sign:
            shifts += [Shift(at, at + 1, values[at], values[at + 1], steps=[at + 1]) for at in starts]
    return shifts


def noisy_shifts(samples: Samples, margin: float, risk: float, starts: Starts) -> list[Shift]:
    """`risk` is that of finding any shift, in either direction, where there is none."""
    if len(samples) < 2:
        return []
    curve = _Curve(samples, risk, starts)
    # Two steps can pass for a creep, from which no single move leads back. So steps alone get a try of their own.
    fits = [curve.proven(curve.generous_fit(may_creep=False), may_creep=False)]
    fits.append(curve.proven(curve.generous_fit(may_creep=True), may_creep=True))
    ramps = curve.better(*fits)
    shifts = _with_creeps_joined(sorted(curve.shift(ramps, at) for at in range(len(ramps))), margin)
    return [shift for shift in shifts if abs(shift.after - shift.before) > margin * shift.before]


class _Curve:
    """All in logarithms, so that noise is a share of the figure."""

    def __init__(self, samples: Samples, risk: float, starts: Starts) -> None:
        self.runs = [sorted(map(math.log1p, own)) for own in samples]
        # Whatever disturbs a run makes it slower, so a commit goes by a fast one.
        self.level = np.array([own[len(own) // 4] for own in self.runs])
        self.noise = max(median(median(own) - own[len(own) // 4] for own in self.runs), LEAST_NOISE)
        self.count, self.risk, self.starts = len(samples), risk / 2, starts
        lengths = {1, *np.geomspace(SHORTEST_CREEP, max(self.count, SHORTEST_CREEP), 30).astype(int).tolist()}
        shapes = [(at, at + length) for length in sorted(lengths) for at in range(self.count - length)]
        self.start, self.end = np.array([*shapes, (0, self.count - 1)][: len(shapes) + (self.count > SHORTEST_CREEP)]).T

    def _columns(self, ramps: Sequence[Ramp]) -> Column:
        commits = np.arange(self.count)
        rising = (np.clip((commits - start) / (end - start), 0, 1) for start, end in ramps)
        return np.column_stack([np.ones(self.count), *rising])

    def _errors_with(self, ramps: Sequence[Ramp]) -> Column:
        """For each ramp that could be added to these, the squared error that would be left."""
        basis = np.linalg.qr(self._columns(ramps)).Q
        residual, length = self.level - basis @ (basis.T @ self.level), self.end - self.start
        # A ramp is the mean of the steps along it, so its product with any column follows from running sums.
        sums = np.cumsum(np.cumsum(np.column_stack([residual, basis])[::-1], axis=0)[::-1], axis=0)
        products = (sums[self.end] - sums[self.start]) / length[:, None]
        norms = self.count - 1 - self.end + (length + 1) * (2 * length + 1) / (6 * length)
        fresh = norms - (products[:, 1:] ** 2).sum(axis=1)
        errors: Column = np.where(fresh > 1e-6, residual @ residual - products[:, 0] ** 2 / fresh.clip(1e-6), np.inf)
        return errors.clip(0)

    def _freedom(self, shifts: int) -> int:
        """A shift uses up two degrees: its size, and its place."""
        return max(self.count - 1 - 2 * shifts, 1)

    def _variance(self, error: float, shifts: int) -> float:
        return max(error / self._freedom(shifts), self.noise**2)

    def _best_with(self, ramps: Sequence[Ramp], may_creep: bool) -> Ramp:
        errors = self._errors_with(ramps)
        cost = CREEP_COST * self._variance(errors.min(), len(ramps) + 1) if may_creep else np.inf
        best = int((errors + np.where(self.end - self.start > 1, cost, 0)).argmin())
        return int(self.start[best]), int(self.end[best])

    def _refitted(self, ramps: list[Ramp], may_creep: bool) -> list[Ramp]:
        """Places each anew, given the others."""
        for _ in range(2 * (len(ramps) > 1) or 1):
            for at in range(len(ramps)):
                ramps[at] = self._best_with(ramps[:at] + ramps[at + 1 :], may_creep)
        return ramps

    def generous_fit(self, may_creep: bool) -> list[Ramp]:
        """Looks two shifts ahead, since a slowdown that was reverted takes two to explain."""

        def score(ramps: list[Ramp]) -> float:
            error = self._solved(ramps)[1] + self.count * self.noise**2
            return self.count * math.log(error) + len(ramps) * math.log(self.count)

        best, ramps = list[Ramp](), list[Ramp]()
        while len(ramps) < min(self.count - 1, MOST_SHIFTS, len(best) + 2):
            ramps = self._refitted([*ramps, self._best_with(ramps, may_creep)], may_creep)
            best = list(ramps) if score(ramps) < score(best) else best
        return best

    def proven(self, ramps: list[Ramp], may_creep: bool) -> list[Ramp]:
        """Drops the weakest of those that fail a test, until all pass."""
        while any(doubts := [self._doubt(ramps, at) for at in range(len(ramps))]):
            del ramps[doubts.index(max(doubts))]
            ramps = self._refitted(ramps, may_creep)
        return ramps

    def better(self, *fits: list[Ramp]) -> list[Ramp]:
        variance = min(self._variance(self._solved(ramps)[1], len(ramps)) for ramps in fits)
        return min(fits, key=lambda ramps: self._solved(ramps)[1] / variance + RULED_OUT * len(ramps))

    def _solved(self, ramps: Sequence[Ramp]) -> tuple[Column, float]:
        """The first level and the size of each ramp; and the squared error."""
        columns = self._columns(ramps)
        sizes = np.linalg.lstsq(columns, self.level)[0]
        return sizes, float(((self.level - columns @ sizes) ** 2).sum())

    def _strengths(self, ramps: Sequence[Ramp], at: int) -> tuple[float, float]:
        """In standard errors: by the scatter that is seen, and by no less than a machine's between nights."""
        error, without = self._solved(ramps)[1], self._solved([*ramps[:at], *ramps[at + 1 :]])[1]
        explained, variance = max(without - error, 0), self._variance(error, len(ramps))
        return math.sqrt(explained / variance), math.sqrt(explained / max(variance, NIGHTLY_NOISE**2))

    def _runs_around(self, ramps: Sequence[Ramp], at: int, is_alone: bool) -> tuple[list[float], list[float]]:
        """On each side of a ramp, as far as the next step. If it `is_alone`, the other ramps are taken out of them."""
        (start, end), sizes = ramps[at], self._solved(ramps)[0]
        steps = [last for first, last in ramps if last - first == 1]
        since = max((step for step in steps if step <= start), default=0)
        until = min((step for step in steps if step > end), default=self.count)
        others = self._columns(ramps) @ np.where(np.arange(len(sizes)) == at + 1, 0, sizes) * is_alone
        third = (end - start) // 3
        before, after = (
            [math.exp(run - others[commit] + others[start]) for commit in commits for run in self.runs[commit]]
            for commits in (range(since, start + third + 1), range(end - third, until))
        )
        return before, after

    def _doubt(self, ramps: Sequence[Ramp], at: int) -> float:
        """Above 0 if it fails a test; the more, the weaker it is."""
        # It could have been found at any commit, or as a creep, and so could each of the others.
        risk = self.risk / (2 * max(self.count, FEW_COMMITS) - 3) / len(ramps) ** 2
        strength, among_nights = self._strengths(ramps, at)
        (start, end), freedom = ramps[at], self._freedom(len(ramps))
        are_together = not self.starts[start].isdisjoint(self.starts[end])
        is_large = among_nights >= student_quantile(risk, freedom + WORTH_OF_NIGHTS)
        if is_large or strength >= student_quantile(risk, freedom + WORTH_OF_RUNS * are_together):
            # Two ramps that cancel out would each look real once the other is taken out, so both views must agree.
            around = (self._runs_around(ramps, at, is_alone) for is_alone in (True, False))
            verdicts = {compare_times(*runs, 0, risk, monotone=False)["verdict"] for runs in around}
            if verdicts == {"slower" if self._solved(ramps)[0][at + 1] > 0 else "faster"}:
                return 0
        return 1 / (1 + strength)

    def shift(self, ramps: Sequence[Ramp], at: int) -> Shift:
        (start, end), (sizes, error) = ramps[at], self._solved(ramps)
        before, after = map(median, self._runs_around(ramps, at, is_alone=True))
        if end - start > 1:  # those runs include a part of the slope
            fitted = self._columns(ramps) @ sizes
            usual = median(median(own) - level for own, level in zip(self.runs, fitted.tolist(), strict=True))
            before = math.exp(fitted[start] + usual)
            after = before * math.exp(sizes[at + 1])
        errors = self._errors_with([*ramps[:at], *ramps[at + 1 :]])
        fits, is_step = errors <= error + RULED_OUT * self._variance(error, len(ramps)), self.end - self.start == 1
        steps, may_creep = self.end[fits & is_step].tolist(), bool((fits & ~is_step).any())
        return Shift(start, end, max(before - 1, 0), after - 1, self._strengths(ramps, at)[0], steps, may_creep)


def _with_creeps_joined(shifts: list[Shift], margin: float) -> list[Shift]:
    """A real creep is uneven. It is fitted in pieces, and with steps that are too small to name."""

    def size(shift: Shift) -> float:
        return math.log1p(shift.after) - math.log1p(shift.before)

    def is_gentle(shift: Shift) -> bool:
        around = (c for c in shifts if c.is_creep and c.last_before <= shift.first_after <= c.first_after + 1)
        slope = max((abs(size(creep)) / (creep.first_after - creep.last_before) for creep in around), default=0)
        return shift.is_creep or abs(size(shift)) <= max(math.log1p(margin), 2 * slope)

    joined = list[Shift]()
    for shift in filter(is_gentle, shifts):
        last = joined[-1] if joined else None
        if last and (shift.last_before < last.first_after or size(shift) * size(last) > 0):
            end, after = max(last.first_after, shift.first_after), (last.after + 1) * math.exp(size(shift)) - 1
            joined[-1] = Shift(last.last_before, end, last.before, after, max(last.strength, shift.strength), (), True)
        else:
            joined.append(shift)
    return sorted([*joined, *(shift for shift in shifts if not is_gentle(shift))])
