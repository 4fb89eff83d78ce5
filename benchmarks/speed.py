"""Times `gpuledger analyze` against nsys's own report, in one run, and checks the targets as ratios.

    python benchmarks/speed.py LARGE.sqlite [--tenfold HUGE.sqlite] [--small SMALL.sqlite] [--iteration REGEX]

Exits with 1 if a target is missed. docs/performance.md says how the inputs are made.
"""

import argparse
import shutil
import statistics
import sys
import tempfile
from pathlib import Path

from measuring import Cost, analyze, measure, verdict

from gpuledger.capture.tools import require_tool

ROUNDS = 3
LEAST_SPEEDUP, MOST_MEGABYTES = 6, 700
MOST_TENFOLD_RATIO, MOST_TENFOLD_MEGABYTES = 12, 4_000


def median_seconds(costs: list[Cost]) -> float:
    return statistics.median(cost.seconds for cost in costs)


def main() -> bool:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("large", type=Path)
    parser.add_argument("--tenfold", type=Path, help="the same trace, ten times as long")
    parser.add_argument("--small", type=Path)
    parser.add_argument("--iteration", default=r"Batch \d+")
    options = parser.parse_args()
    ours, theirs, tenfold = [], [], []
    with tempfile.TemporaryDirectory() as scratch:
        copy = shutil.copyfile(options.large, Path(scratch, "copy.sqlite"))  # nsys opens its input for writing
        # In turns, so that a machine that slows down does so for both.
        for _ in range(ROUNDS):
            theirs.append(
                measure([require_tool("nsys"), "stats", "-r", "nvtx_gpu_proj_sum", "--format", "csv", str(copy)])
            )
            ours.append(analyze(options.large, "--iteration", options.iteration))
            tenfold += [analyze(options.tenfold, "--iteration", options.iteration)] if options.tenfold else []
    print(f"nsys nvtx_gpu_proj_sum: {median_seconds(theirs):.1f} s; gpuledger analyze: {median_seconds(ours):.1f} s")
    passed = [
        verdict("speed-up", median_seconds(theirs) / median_seconds(ours), at_least=LEAST_SPEEDUP),
        verdict("peak MB", max(cost.megabytes for cost in ours), at_most=MOST_MEGABYTES),
    ]
    if tenfold:
        passed += [
            verdict("tenfold: time ratio", median_seconds(tenfold) / median_seconds(ours), at_most=MOST_TENFOLD_RATIO),
            verdict("tenfold: peak MB", max(cost.megabytes for cost in tenfold), at_most=MOST_TENFOLD_MEGABYTES),
        ]
    if options.small:
        print(f"small trace: {median_seconds([analyze(options.small) for _ in range(ROUNDS)]):.2f} s")
    return all(passed)


if __name__ == "__main__":
    sys.exit(not main())
