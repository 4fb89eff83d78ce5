"""Times `gpuledger analyze` and `gpuledger run` against nsys's own report, in one run, and checks the ratios.

    python benchmarks/speed.py LARGE.sqlite [--tenfold HUGE.sqlite] [--small SMALL.sqlite] [--iteration REGEX]

Exits with 1 if a target is missed. docs/performance.md says how the inputs are made.
"""

import argparse
import shutil
import statistics
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

from measuring import Cost, analyze, measure, run_pipeline, verdict

from gpuledger.capture.machine.tools import require_tool

ROUNDS = 3
LEAST_RUN_SPEEDUP, LEAST_ANALYZE_SPEEDUP, MOST_MEGABYTES = 2.5, 6, 700
MOST_TENFOLD_RATIO, MOST_TENFOLD_MEGABYTES = 12, 4_500


def main() -> bool:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("large", type=Path)
    parser.add_argument("--tenfold", type=Path, help="the same trace, ten times as long")
    parser.add_argument("--small", type=Path)
    parser.add_argument("--iteration", default=r"Batch \d+")
    options = parser.parse_args()
    costs: dict[str, list[Cost]] = defaultdict(list)
    with tempfile.TemporaryDirectory() as scratch:
        copy = shutil.copyfile(options.large, Path(scratch, "copy.sqlite"))  # nsys opens its input for writing
        nsys = [require_tool("nsys"), "stats", "-r", "nvtx_gpu_proj_sum", "--format", "csv", str(copy)]
        # In turns, so that a machine that slows down does so for all.
        for _ in range(ROUNDS):
            costs["nsys"].append(measure(nsys))
            costs["analyze"].append(analyze(options.large, "--iteration", options.iteration))
            for name, cost in run_pipeline(options.large, options.iteration).items():
                costs[name].append(cost)
            for name, trace in (("tenfold", options.tenfold), ("small", options.small)):
                if trace:
                    costs[name].append(analyze(trace, "--iteration", options.iteration))
    seconds = {name: statistics.median(cost.seconds for cost in own) for name, own in costs.items()}
    peak = {name: max(cost.megabytes for cost in own) for name, own in costs.items()}
    for name, own in costs.items():
        print(f"{name}: {seconds[name]:.1f} s, the median of {', '.join(f'{cost.seconds:.1f}' for cost in own)}")
    passed = [
        verdict("run: speed-up", seconds["nsys"] / seconds["run"], at_least=LEAST_RUN_SPEEDUP),
        verdict("analyze: speed-up", seconds["nsys"] / seconds["analyze"], at_least=LEAST_ANALYZE_SPEEDUP),
        verdict("analyze: peak MB", peak["analyze"], at_most=MOST_MEGABYTES),
    ]
    if options.tenfold:
        passed += [
            verdict("tenfold: time ratio", seconds["tenfold"] / seconds["analyze"], at_most=MOST_TENFOLD_RATIO),
            verdict("tenfold: peak MB", peak["tenfold"], at_most=MOST_TENFOLD_MEGABYTES),
        ]
    return all(passed)


if __name__ == "__main__":
    sys.exit(not main())
