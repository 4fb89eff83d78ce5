"""Measures `gpuledger analyze --ranks`: 16 large ranks against one, and the report on 512 small ones.

    python benchmarks/ranks.py LARGE.sqlite [--iteration REGEX] [--keep DIR]

Exits with 1 if a target is missed. The small ranks are synthetic.
"""

import argparse
import random
import shutil
import sqlite3
import sys
import tempfile
from contextlib import closing
from pathlib import Path

from measuring import Cost, analyze, measure, verdict

import gpuledger
from gpuledger.synthetic.timeline import Timeline, ms, us

LARGE_RANKS, MOST_MEGABYTES, MOST_CPU_RATIO = 16, 1_500, 18
SMALL_RANKS, STEPS, LATE, MOST_CHARACTERS = 512, 20, (37, 400), 20_000


def analyze_ranks(folder: Path, out: Path, iteration: str) -> Cost:
    return measure(
        [
            sys.executable,
            "-m",
            "gpuledger",
            "analyze",
            "--ranks",
            str(folder),
            "--out",
            str(out),
            "--iteration",
            iteration,
        ]
    )


def large_ranks(trace: Path, iteration: str, scratch: Path) -> list[bool]:
    (folder := scratch / "large").mkdir()
    for rank in range(LARGE_RANKS):
        with closing(sqlite3.connect(shutil.copyfile(trace, folder / f"rank{rank}.sqlite"))) as database:
            database.execute(f"PRAGMA user_version = {rank}")  # so that it is no mere copy
    # One rank before and after, since a machine's speed drifts.
    before = analyze(trace, "--iteration", iteration)
    whole = analyze_ranks(folder, scratch / "large-out", iteration)
    one = (before.cpu_seconds + analyze(trace, "--iteration", iteration).cpu_seconds) / 2
    print(f"one rank: {one:.1f} s of CPU; {LARGE_RANKS}: {whole.cpu_seconds:.1f} s of CPU in {whole.seconds:.1f} s")
    return [
        verdict("large ranks: peak MB", whole.megabytes, at_most=MOST_MEGABYTES),
        verdict("large ranks: CPU ratio", whole.cpu_seconds / one, at_most=MOST_CPU_RATIO),
    ]


def write_small_ranks(folder: Path) -> None:
    """Data parallel, with two ranks that compute for longer, on hosts of eight whose dates are up to 5 s off."""
    chance, traces = random.Random(0), [Timeline() for _ in range(SMALL_RANKS)]
    for _ in range(STEPS):
        steps, collectives = [], []
        for rank, trace in enumerate(traces):
            steps.append(trace.event("step", trace.now, None))
            with trace.range("forward"):
                trace.kernel("gemm", ms(18 if rank in LATE else 10) + chance.randrange(ms(1)))
            with trace.range("exchange"):
                collectives.append(trace.kernel("ncclDevKernel_AllReduce_Sum_f32_RING_LL", 1))
        last = max(row["start"] for row in collectives)
        for trace, step, row in zip(traces, steps, collectives, strict=True):
            step["end"] = trace.now = row["end"] = last + ms(1) + chance.randrange(us(20))
    dates = [1_780_000_000 * 10**9 + chance.randrange(5 * 10**9) for _ in range(SMALL_RANKS // 8)]
    for rank, trace in enumerate(traces):
        trace.tables["TARGET_INFO_SESSION_START_TIME"].append({"utcEpochNs": dates[rank // 8]})
        trace.tables["TARGET_INFO_SYSTEM_ENV"].append({"name": "Hostname", "value": f"node{rank // 8}"})
        trace.save(folder / f"rank{rank}.sqlite")


def small_ranks(scratch: Path, out: Path) -> list[bool]:
    (folder := scratch / "small").mkdir()
    write_small_ranks(folder)
    cost, analysis = analyze_ranks(folder, out, "step"), gpuledger.read_analysis(out)
    named = {outlier["name"] for outlier in analysis["outliers"]}
    print(f"{SMALL_RANKS} ranks: {cost.seconds:.1f} s, {cost.megabytes:,.0f} MB. {analysis['findings'][0]['cause']}")
    return [
        verdict("small ranks: characters", len((out / "report.md").read_text()), at_most=MOST_CHARACTERS),
        verdict("small ranks: outliers are the late ones", named == {f"rank {rank}" for rank in LATE}, at_least=1),
        verdict("small ranks: kernels matched", analysis["communication"]["matched_count"], SMALL_RANKS * STEPS),
    ]


def main() -> bool:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("large", type=Path)
    parser.add_argument("--iteration", default=r"Batch \d+")
    parser.add_argument("--keep", type=Path, help="where to leave the report on the small ranks")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        passed = large_ranks(options.large, options.iteration, scratch)
        return all(passed + small_ranks(scratch, options.keep or scratch / "small-out"))


if __name__ == "__main__":
    sys.exit(not main())
