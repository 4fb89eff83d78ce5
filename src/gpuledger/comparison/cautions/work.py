"""Tells that one side merely did less of the same work, as when two traces are windows cut from longer runs.

Without iterations only totals can be compared. They then fall together, and would read as a gain.
"""

from collections.abc import Sequence
from typing import NamedTuple

from gpuledger.formats.analysis import ResultWarning
from gpuledger.formats.comparison import KernelChange, Timing

MOST = 0.75  # of the kernels' time, in those that are launched more or less often in step


class OtherWork(NamedTuple):
    change: float  # in the amount of work
    is_in_same_time: bool

    @property
    def words(self) -> str:
        amount = "more" if self.change > 0 else "less"
        return (
            f"The side after did {abs(self.change):.1%} {amount} work"
            f"{' in about the same time' * self.is_in_same_time}: "
            f"the same kernels ran {amount} often, and each took about as long."
        )

    @property
    def warning(self) -> ResultWarning:
        reading = "higher totals are no loss" if self.change > 0 else "lower totals are no gain"
        message = (
            f"The sides did different amounts of work, so {reading}, unless that was the change. "
            "If the traces are parts of longer runs, capture whole iterations, and name them with `iteration`."
        )
        return ResultWarning(code="different_work", message=message)


def _times(kernels: Sequence[KernelChange]) -> tuple[int, int]:
    return sum(kernel["before_ns"] for kernel in kernels), sum(kernel["after_ns"] for kernel in kernels)


def other_work(kernels: Sequence[KernelChange], whole: Timing, margin: float) -> OtherWork | None:
    shared = [(k, k["count"]["before"] or 0, k["count"]["after"] or 0) for k in kernels if k["presence"] == "both"]
    counted = [(kernel, new / old - 1) for kernel, old, new in shared if old and new]
    if not (time := sum(kernel["before_ns"] for kernel, _ in counted)):
        return None
    change = sum(kernel["before_ns"] * more for kernel, more in counted) / time
    if abs(change) <= margin:
        return None
    in_step = [kernel for kernel, more in counted if abs(more - change) < abs(change) / 2]
    (old, new), (all_old, all_new) = _times(in_step), _times(kernels)
    if old < MOST * all_old or new < MOST * all_new or abs(new / old - 1 - change) > abs(change) / 4:
        return None
    return OtherWork(change, is_in_same_time=abs(whole["change"] or 0) < abs(change) / 4)
