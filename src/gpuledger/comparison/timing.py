"""The verdict on time. A run is one sample: iterations within a run share its luck, so they are never pooled."""

import math
from collections.abc import Sequence
from statistics import fmean, variance

from gpuledger.formats.comparison import Timing, Verdict

CONFIDENCE = 0.95


def compare_times(before: Sequence[int], after: Sequence[int], margin: float) -> Timing:
    timing = Timing(
        verdict="inconclusive",
        before_ns=_typical(before),
        after_ns=_typical(after),
        before_runs_ns=list(before),
        after_runs_ns=list(after),
        change=None,
        interval=None,
    )
    if not before or not after or min(*before, *after) <= 0:
        return timing
    logs_before, logs_after = [math.log(time) for time in before], [math.log(time) for time in after]
    shift = fmean(logs_after) - fmean(logs_before)
    timing["change"] = round(math.expm1(shift), 6)
    if min(len(before), len(after)) > 1:
        half_width = _welch_half_width(logs_before, logs_after)
        # Two wildly different runs a side can give an interval too wide for a float.
        low, high = math.expm1(shift - half_width), math.expm1(min(shift + half_width, 50))
        timing["interval"] = [round(low, 6), round(high, 6)]
        timing["verdict"] = _verdict(math.expm1(shift), low, high, margin)
    return timing


def _typical(times: Sequence[int]) -> int | None:
    if not times:
        return None
    return round(math.exp(fmean(map(math.log, times))) if min(times) > 0 else fmean(times))


def _welch_half_width(before: list[float], after: list[float]) -> float:
    from scipy.special import stdtrit  # a third of a second, which one run a side need not pay

    errors = [variance(side) / len(side) for side in (before, after)]
    if not sum(errors):
        return 0.0
    freedom = sum(errors) ** 2 / (errors[0] ** 2 / (len(before) - 1) + errors[1] ** 2 / (len(after) - 1))
    return float(stdtrit(freedom, (1 + CONFIDENCE) / 2)) * math.sqrt(sum(errors))


def _verdict(change: float, low: float, high: float, margin: float) -> Verdict:
    """A change must be both certain and large enough to matter; so must its absence."""
    if low > 0 and change > margin:
        return "slower"
    if high < 0 and change < -margin:
        return "faster"
    return "unchanged" if -margin <= low and high <= margin else "inconclusive"
