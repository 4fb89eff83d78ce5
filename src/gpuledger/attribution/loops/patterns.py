"""Finds a pattern that repeats in a series of values, one for each turn of a loop."""

import numpy as np

from gpuledger.columns.table import Column

FEWEST_REPEATS = 3
ALIKE, UNLIKE = 0.8, 0.3  # correlations of the series with itself, shifted
UNEVEN = 1.5  # a large turn against a small one


def period_of(values: Column) -> int | None:
    """After how many values the series repeats. A constant one has no period, and neither has a trend."""
    centred, count = values - values.mean() if len(values) else values, len(values)
    if count < 2 * FEWEST_REPEATS or not centred.any():
        return None
    sums = np.fft.irfft(np.abs(np.fft.rfft(centred, 2 * count)) ** 2)[: count // FEWEST_REPEATS + 1]
    likeness = sums / (count - np.arange(len(sums))) / (sums[0] / count)
    likeness[np.minimum.accumulate(likeness) > UNLIKE] = 0
    # A block that comes several times in a pass is alike too, but less so than the pass.
    return int((likeness >= max(ALIKE, 0.95 * likeness.max())).argmax()) or None


def is_uneven(work: Column) -> bool:
    low, high = np.quantile(work, [0.2, 0.8])
    return bool(high > UNEVEN * low)


def parts_of_a_turn(work: Column) -> int | None:
    """Where uneven turns repeat in a fixed order, as a model's blocks do: how many of them make a whole."""
    return period_of(np.log1p(work)) if len(work) and is_uneven(work) else None
