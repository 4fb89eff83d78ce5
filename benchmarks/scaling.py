"""Checks that awkward traces do not go quadratic: four times the awkwardness must cost well under 16 times the time.

    python benchmarks/scaling.py

The traces are synthetic. Exits with 1 if a target is missed.
"""

import multiprocessing
import sys
import tempfile
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

from measuring import analyze, verdict

from gpuledger.synthetic.timeline import Timeline

MOST_RATIO = 6
DEEP_RANGES = 200_000


def distinct_names(path: Path, count: int) -> None:
    trace = Timeline()
    for number in range(count):
        with trace.range(f"request {number}"):
            if number % 4 == 0:
                trace.kernel("serve")
    trace.save(path)


def deep_nesting(path: Path, depth: int) -> None:
    """The same number of ranges and kernels at any depth, on two streams so that their busy time must be merged."""
    trace = Timeline()
    for _ in range(DEEP_RANGES // depth):
        with ExitStack() as ranges:
            for level in range(depth):
                ranges.enter_context(trace.range(f"level {level}"))
                trace.kernel("step", stream=level % 2)
    trace.save(path)


def ratio(build: Callable[[Path, int], None], size: int) -> float:
    seconds = []
    for amount in (size // 4, size):
        with tempfile.TemporaryDirectory() as scratch:
            # Built elsewhere, or this process's memory would count towards its child's peak.
            builder = multiprocessing.Process(target=build, args=(Path(scratch, "trace.sqlite"), amount))
            builder.start()
            builder.join()
            cost = analyze(Path(scratch, "trace.sqlite"))
        print(f"{build.__name__} {amount:,}: {cost.seconds:.1f} s, {cost.megabytes:,.0f} MB")
        seconds.append(cost.seconds)
    return seconds[1] / seconds[0]


if __name__ == "__main__":
    cases = ((distinct_names, 1_000_000), (deep_nesting, 2_000))
    met = [verdict(f"{build.__name__}: ratio", ratio(build, size), at_most=MOST_RATIO) for build, size in cases]
    sys.exit(not all(met))
