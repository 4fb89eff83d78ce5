"""The verdict on time. A run is one sample: iterations within a run share its luck, so they are never pooled.

The test goes by ranks. Run times have outliers and humps, and under a test that divides by the variance, one very
slow run makes a slowdown look less certain.
"""

import math
from collections.abc import Sequence
from functools import cache
from statistics import NormalDist, fmean, median, quantiles
from typing import NamedTuple

from gpuledger.formats.comparison import KernelChange, ScopeTime, Timing, Verdict

# The chance of a false alarm in one direction. Twice their sum is within the 5% that a comparison allows itself.
MAIN_RISK, PARTS_RISK = 0.02, 0.002
LATER_RISK = 0.005  # in place of MAIN_RISK, once runs have been added to an undecided comparison
# With too few runs for ranks alone, each must differ by this much (or the margin) from each run of the other side.
LEAST_GAP = 0.02
# If times fall into two groups, two runs a side land apart one time in eight, however wide the gap.
FEWEST_RUNS_IN_ALL = 5
FEWEST_RUNS, MOST_RUNS_NAMED, MOST_EXACT_PAIRS = 3, 1_000, 900
_SURE_AND_LIKELY = 2.8  # standard errors, for a 95% test to succeed four times in five
_MEDIANS_BOUND = 2.5  # standard errors of a mean. A median varies a quarter more, and few runs understate the noise


class _Bounds(NamedTuple):
    low: float  # logarithms of after / before
    high: float
    gap: float | None  # between the two sides' nearest runs, where the ranks alone prove too little


def compare_times(
    before: Sequence[float], after: Sequence[float], margin: float, risk: float = MAIN_RISK, monotone: bool = True
) -> Timing:
    """If `monotone`, a slower run after never lowers the interval's lower end. That costs power, and gates need it."""
    typical = [median(times) if times else None for times in (before, after)]
    timing: Timing = {
        "verdict": "inconclusive",
        "before_ns": _like(before, typical[0]),
        "after_ns": _like(after, typical[1]),
        "before_runs_ns": list(before),
        "after_runs_ns": list(after),
        "change": None,
        "interval": None,
    }
    if not typical[0] or not typical[1] or min(*before, *after) <= 0:
        return timing
    shift = math.log(typical[1] / typical[0])
    timing["change"] = change = round(math.expm1(shift), 6)
    if len(before) < 2 or len(after) < 2:
        timing["runs_needed"] = FEWEST_RUNS
        return timing
    old, new = sorted(map(math.log, before)), sorted(map(math.log, after))
    bounds = _bounds(old, new, risk, monotone)
    # Two wildly different runs a side can give an interval too wide for a float.
    low, high = math.expm1(min(bounds.low, shift)), math.expm1(min(max(bounds.high, shift), 50))
    timing["interval"] = [round(low, 6), round(high, 6)]
    is_apart = bounds.gap is None or bounds.gap > math.log1p(min(margin, LEAST_GAP))
    is_apart &= len(old) + len(new) >= FEWEST_RUNS_IN_ALL
    timing["verdict"] = _verdict(change, low, high, margin, is_apart)
    if timing["verdict"] == "inconclusive":
        timing["runs_needed"] = _runs_needed(old, new, change, margin)
    return timing


def difference_ns(row: Timing | ScopeTime | KernelChange) -> float:
    return (row["after_ns"] or 0) - (row["before_ns"] or 0)


def stands_out(timing: Timing, risk: float) -> bool:
    """Whether a change is larger than even noise would explain. It is no proof: outliers fool it, unlike ranks."""
    old, new = (list(map(math.log, timing[side])) for side in ("before_runs_ns", "after_runs_ns"))
    if min(len(old), len(new)) < 2:
        return True
    error = math.sqrt(_variance(old) / len(old) + _variance(new) / len(new))
    return abs(fmean(new) - fmean(old)) > error * student_quantile(risk, len(old) + len(new) - 2)


def student_quantile(risk: float, freedom: int) -> float:
    """What Student's t exceeds with this chance. An approximation, which errs high for few degrees of freedom."""
    normal = NormalDist().inv_cdf(risk)
    return math.sqrt(freedom * math.expm1(min(normal**2 / (freedom - 0.4), 50)))


def bearable_allowance(timing: Timing) -> float:
    """The allowance that identical code would stay within about 19 times in 20, if the noise is as it seems."""
    sides = [list(map(math.log, timing[side])) for side in ("before_runs_ns", "after_runs_ns")]
    error = math.sqrt(sum(_spread(side) ** 2 / len(side) for side in sides))
    return math.ceil(100 * math.expm1(min(_MEDIANS_BOUND * error, 10))) / 100


def _spread(times: list[float]) -> float:
    """A standard deviation; from the quartiles where there are runs enough, since outliers do not move a median."""
    if len(times) < 8:
        return math.sqrt(_variance(times))
    low, _, high = quantiles(times)
    return (high - low) / (2 * NormalDist().inv_cdf(0.75))


def _variance(values: Sequence[float]) -> float:
    """The standard library's is exact, and many times slower. There is one for each kernel."""
    mean = fmean(values)
    return sum((value - mean) ** 2 for value in values) / (len(values) - 1)


def _like(times: Sequence[float], typical: float | None) -> float | None:
    """The median of whole nanoseconds is given in whole nanoseconds."""
    return round(typical) if typical is not None and isinstance(times[0], int) else typical


def _bounds(old: list[float], new: list[float], risk: float, monotone: bool) -> _Bounds:
    """Mann and Whitney's interval, among the differences of all pairs. With few runs it is all of them, widened."""
    if (allowed := _allowed_inversions(len(old), len(new), risk)) >= 0:
        differences = sorted(after - before for before in old for after in new)
        return _Bounds(differences[allowed], differences[-1 - allowed], None)
    # By luck alone, the sides lie apart once in C(n + m, n). The gap between them then exceeds k times the range
    # of j + 1 runs once in (1 + k) ** j more. That is exact for even noise, and the tests simulate other kinds.
    excess = 1 / math.comb(len(old) + len(new), len(old)) / risk

    def widening(faster: list[float]) -> float:
        sides = [faster] if monotone else [old, new]
        factor: float = excess ** (1 / sum(len(side) - 1 for side in sides)) - 1
        return factor * sum(side[-1] - side[0] for side in sides)

    least, most = new[0] - old[-1], new[-1] - old[0]
    return _Bounds(least - widening(old), most + widening(new), max(least, -most))


@cache
def _allowed_inversions(before: int, after: int, risk: float) -> int:
    """How many pairs may point the other way in a change that is still certain; -1 if even none is too many."""
    pairs = before * after
    if pairs > MOST_EXACT_PAIRS and min(before, after) > 10:
        spread = math.sqrt(pairs * (before + after + 1) / 12)
        return max(math.floor(pairs / 2 - 0.5 + NormalDist().inv_cdf(risk) * spread), 0)
    # How many orders of the runs have each number of inversions: the Gaussian binomial's coefficients.
    orders, (fewer, more) = [1] + [0] * pairs, sorted((before, after))
    for step in range(1, fewer + 1):
        for at in range(pairs, more + step - 1, -1):
            orders[at] -= orders[at - more - step]
        for at in range(step, pairs + 1):
            orders[at] += orders[at - step]
    left, allowed = risk * math.comb(before + after, before), -1
    while (left := left - orders[allowed + 1]) >= 0:
        allowed += 1
    return allowed


def _verdict(change: float, low: float, high: float, margin: float, is_apart: bool) -> Verdict:
    """A change must be both certain and large enough to matter; so must its absence."""
    if low > 0 and change > margin and is_apart:
        return "slower"
    if high < 0 and change < -margin and is_apart:
        return "faster"
    return "unchanged" if -margin <= low and high <= margin else "inconclusive"


def _runs_needed(old: list[float], new: list[float], change: float, margin: float) -> int:
    """For each side, if the change and the noise are as they seem now."""
    runs = min(len(old), len(new))
    room = abs(math.log1p(change)) if abs(change) > margin else margin - abs(change)
    needed = _SURE_AND_LIKELY**2 * (_variance(old) + _variance(new)) / max(room**2, 1e-18)
    # Ranks need a few runs more than this formula, which takes the noise for known.
    return max(min(math.ceil(1.05 * needed) + 2, MOST_RUNS_NAMED), runs + 1, FEWEST_RUNS + (runs > 2))
