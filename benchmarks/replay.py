"""What the replay adds to `gpuledger analyze`, how long `whatif` takes, and how both grow.

    python benchmarks/replay.py LARGE.sqlite [--tenfold HUGE.sqlite] [--iteration REGEX]

Exits with 1 if a target is missed. docs/performance.md says how the inputs are made.
"""

import argparse
import multiprocessing
import statistics
import sys
import tempfile
from pathlib import Path

from measuring import Cost, measure, verdict

from gpuledger.synthetic.timeline import Timeline, us

ROUNDS = 7
MOST_ADDED_PERCENT, MOST_SHOWS, MOST_OVER_LINEAR = 33.4, 2, 1.2
SYNCED_KERNELS = 400_000
GPULEDGER = [sys.executable, "-m", "gpuledger"]
# The same command with no graph, path, findings or plan, as for a run that has no steady state.
WITHOUT_REPLAY = """
import runpy
from gpuledger.diagnosis import describing
steady_periods = describing.steady_periods
describing.steady_periods = lambda *given: steady_periods(*given).without(steady_periods(*given))
runpy.run_module("gpuledger", run_name="__main__")
"""
CHANGES = ["--faster", "host=2", "--faster", "gpu=2", "--without", "sync"]


def costs(trace: Path, iteration: str, rounds: int) -> dict[str, Cost]:
    """The medians. The commands take turns, so that a machine that slows down does so for all."""
    runs = []
    for _ in range(rounds):
        with tempfile.TemporaryDirectory() as out, tempfile.TemporaryDirectory() as bare:
            analyze = ["analyze", str(trace.absolute()), "--iteration", iteration, "--out"]
            commands = {
                "analyze": ([*GPULEDGER, *analyze, out], out),
                "without the replay": ([sys.executable, "-c", WITHOUT_REPLAY, *analyze, bare], bare),
                "show": ([*GPULEDGER, "show", out], out),
                "whatif of one change": ([*GPULEDGER, "whatif", out, "--faster", "gpu=2"], out),
                "whatif": ([*GPULEDGER, "whatif", out, *CHANGES], out),
            }
            runs.append({name: measure(*command) for name, command in commands.items()})
    medians = {name: Cost(*map(statistics.median, zip(*(run[name] for run in runs), strict=True))) for name in runs[0]}
    print(f"{trace.name}:", "; ".join(f"{name} {own[0]:.2f} s, {own[1]:,.0f} MB" for name, own in medians.items()))
    return medians


def grows_linearly(name: str, small: dict[str, Cost], large: dict[str, Cost], factor: int) -> bool:
    met = [
        verdict(f"{name}: {command}, {unit}", large[command][at] / small[command][at], 0, MOST_OVER_LINEAR * factor)
        for command in ("analyze", "whatif")
        for at, unit in enumerate(("time", "memory"))
    ]
    return all(met)


def synced(path: Path, kernels: int) -> None:
    """SYNTHETIC. The most waits that a trace can have, and each takes the replay a step in Python."""
    trace = Timeline()
    for _ in range(kernels // 1000):
        with trace.range("step"):
            for number in range(1000):
                trace.kernel(f"k{number % 10}", us(30))
                trace.sync()
                trace.work(us(20))
    trace.save(path)


def synced_costs(kernels: int) -> dict[str, Cost]:
    with tempfile.TemporaryDirectory() as scratch:
        # Built elsewhere, or this process's memory would count towards its children's peaks.
        builder = multiprocessing.Process(target=synced, args=(path := Path(scratch, f"{kernels} syncs"), kernels))
        builder.start()
        builder.join()
        return costs(path, "step", 1)


def main() -> bool:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("large", type=Path)
    parser.add_argument("--tenfold", type=Path, help="the same trace, ten times as long")
    parser.add_argument("--iteration", default=r"Batch \d+")
    options = parser.parse_args()
    large = costs(options.large, options.iteration, ROUNDS)
    added = 100 * (large["analyze"].seconds / large["without the replay"].seconds - 1)
    passed = [
        verdict("percent added to analyze", added, at_most=MOST_ADDED_PERCENT),
        *(
            verdict(f"{name}, in shows", large[name].seconds / large["show"].seconds, at_most=MOST_SHOWS)
            for name in ("whatif of one change", "whatif")
        ),
    ]
    if options.tenfold:
        passed.append(grows_linearly("tenfold", large, costs(options.tenfold, options.iteration, 1), 10))
    few, many = synced_costs(SYNCED_KERNELS // 4), synced_costs(SYNCED_KERNELS)
    passed.append(grows_linearly("four times the syncs", few, many, 4))
    return all(passed)


if __name__ == "__main__":
    sys.exit(not main())
