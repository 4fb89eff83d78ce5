"""Times `gpuledger analyze` on a PyTorch trace against Python's `json.load` of it, in one run, and checks the ratios.

    python benchmarks/torch_traces.py LARGE.json [--tenfold HUGE.json] [--hta PYTHON]

Exits with 1 if a target is missed. docs/performance.md says how the inputs are made.
"""

import argparse
import statistics
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

from measuring import Cost, analyze, measure, verdict

ROUNDS = 3
MOST_TIME, MOST_MEMORY = 1, 1.25  # of `json.load`'s time, and of the file's size
MOST_TENFOLD_TIME, MOST_TENFOLD_MEMORY = 11, 0.5
LOADING = "import json, sys; json.load(open(sys.argv[1]))"
# The part of HolisticTraceAnalysis that comes nearest to our report.
HTA = """
import sys
from hta.trace_analysis import TraceAnalysis
trace = TraceAnalysis(trace_dir=sys.argv[1])
trace.get_temporal_breakdown(visualize=False)
trace.get_gpu_kernel_breakdown(visualize=False)
trace.get_idle_time_breakdown(visualize=False)
"""


def main() -> bool:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("large", type=Path)
    parser.add_argument("--tenfold", type=Path, help="the same trace, ten times as long")
    parser.add_argument("--hta", help="a Python that has HolisticTraceAnalysis and pandas 2")
    options = parser.parse_args()
    costs: dict[str, list[Cost]] = defaultdict(list)
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, options.large.name).symlink_to(options.large.resolve())
        # In turns, so that a machine that slows down does so for all.
        for _ in range(ROUNDS):
            costs["json.load"].append(measure([sys.executable, "-c", LOADING, str(options.large)]))
            costs["analyze"].append(analyze(options.large))
            costs["tenfold"] += [analyze(options.tenfold)] if options.tenfold else []
            costs["HTA"] += [measure([options.hta, "-c", HTA, folder])] if options.hta else []
    seconds = {name: statistics.median(cost.seconds for cost in own) for name, own in costs.items() if own}
    peak = {name: max(cost.megabytes for cost in own) for name, own in costs.items() if own}
    for name, time in seconds.items():
        each = ", ".join(f"{cost.seconds:.1f}" for cost in costs[name])
        print(f"{name}: {time:.1f} s, the median of {each}; {peak[name]:,.0f} MB")
    passed = [
        verdict("analyze: time over json.load's", seconds["analyze"] / seconds["json.load"], at_most=MOST_TIME),
        verdict(
            "analyze: memory over the file", 1e6 * peak["analyze"] / options.large.stat().st_size, at_most=MOST_MEMORY
        ),
    ]
    if options.tenfold:
        size = options.tenfold.stat().st_size
        passed += [
            verdict("tenfold: time ratio", seconds["tenfold"] / seconds["analyze"], at_most=MOST_TENFOLD_TIME),
            verdict("tenfold: memory over the file", 1e6 * peak["tenfold"] / size, at_most=MOST_TENFOLD_MEMORY),
        ]
    if options.hta:
        print(f"HolisticTraceAnalysis takes {seconds['HTA'] / seconds['analyze']:.1f} times as long.")
    return all(passed)


if __name__ == "__main__":
    sys.exit(not main())
