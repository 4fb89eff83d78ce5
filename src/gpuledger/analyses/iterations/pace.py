"""How fast a job's loop runs. A job is as slow as its slowest process."""

from collections.abc import Iterable, Mapping
from statistics import fmean, median
from typing import NamedTuple

from gpuledger.analyses.iterations.summaries import find_warmup
from gpuledger.formats.analysis import Analysis, Iteration, Throughput


def measured_by_process(analysis: Analysis) -> list[list[Iteration]]:
    """Hosts can share a pid, so a process begins where the index starts again."""
    processes: list[list[Iteration]] = []
    for iteration in analysis["iterations"]:
        last = processes[-1][-1] if processes else None
        if not last or last["pid"] != iteration["pid"] or last["index"] >= iteration["index"]:
            processes.append([])
        processes[-1].append(iteration)
    return [measured for own in processes if (measured := [one for one in own if not one["warmup"]])]


def setting_the_pace(processes: list[list[Iteration]]) -> list[list[Iteration]]:
    """Those whose iterations use a GPU, if any do: a helper's ranges may just have the same name."""
    return [own for own in processes if any(one["gpu_projection"] for one in own)] or processes


class Contender(NamedTuple):
    """A process, or a rank's report."""

    uses_gpu: bool
    loops: list[list[Iteration]]  # the iterations of each of its processes
    end_ns: int  # when it would have ended, but for its time in NCCL


def pacing(contenders: Mapping[int, Contender]) -> int:
    """The key of the one that the others wait for: the slowest in the loop, or else the last to end.

    Collectives make every rank's iteration as long as the slowest's, so their time is left out.
    """

    def slowness(key: int) -> tuple[bool, float, int]:
        uses_gpu, loops, end_ns = contenders[key]
        return uses_gpu, max((median(map(_outside_collectives, loop)) for loop in loops if loop), default=0), end_ns

    return max(contenders, key=slowness, default=0)


def _outside_collectives(iteration: Iteration) -> int:
    together = (one["cumulative_kernel_ns"] for one in iteration["categories"] if one["name"] == "communication")
    return iteration["elapsed_ns"] - sum(together)


def slow_openers(analysis: Analysis, measured: list[Iteration]) -> int:
    """How many of one process's first measured iterations are a warm-up that nobody set apart."""
    return find_warmup(measured, analysis["settings"]["thresholds"]["unstable_ratio"]).iterations


def known(times: Iterable[int | None]) -> list[int]:
    return [time for time in times if time is not None]


def mean_turn(analysis: Analysis, processes: Iterable[list[Iteration]]) -> float:
    """The slowest process's mean period: waiting for data lowers throughput too."""
    settled = (measured[slow_openers(analysis, measured) :] for measured in processes)
    turns = (known(one["period_ns"] for one in own) or [one["elapsed_ns"] for one in own] for own in settled)
    return max(map(fmean, turns), default=0)


def throughput(analysis: Analysis, items: float) -> Throughput | None:
    turn = mean_turn(analysis, setting_the_pace(measured_by_process(analysis)))
    return Throughput(items=items, item_ns=turn / items, items_per_second=items * 1e9 / turn) if turn else None
