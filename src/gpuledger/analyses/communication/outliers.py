"""The GPUs whose window is split unlike the others'."""

import numpy as np

from gpuledger.formats.analysis import Device
from gpuledger.formats.communication import Outlier, Split, device_name

FEWEST = 3  # of two, either could be the odd one
# In usual distances from the median, and as a share of the median window.
FAR, NOTABLE_SHARE = 6, 0.05


def find_outliers(devices: list[Device]) -> list[Outlier]:
    """The furthest first, each with one figure. A late rank's short time in NCCL only mirrors its other figures."""
    rows = [row for row, device in enumerate(devices) if "split" in device]
    if len(rows) < FEWEST:
        return []
    figures = list(Split.__annotations__)
    times = np.array([[devices[row]["split"].get(name) for name in figures] for row in rows])
    median = np.median(times, axis=0)
    distance = np.abs(times - median)
    is_far = distance > np.maximum(FAR * np.median(distance, axis=0), NOTABLE_SHARE * np.median(times.sum(axis=1)))
    chosen = (is_far * distance * np.where(times > median, 2, 1)).argmax(axis=1)
    outliers = [
        Outlier(
            device=row,
            name=device_name(devices[row]),
            figure=figures[figure],
            own_ns=int(own[figure]),
            median_ns=int(median[figure]),
        )
        for row, own, figure, far in zip(rows, times, chosen, is_far.any(axis=1), strict=True)
        if far
    ]
    return sorted(outliers, key=lambda outlier: -abs(outlier["own_ns"] - outlier["median_ns"]))
