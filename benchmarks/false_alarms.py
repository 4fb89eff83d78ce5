"""How often identical code is called slower, or leaves the gate `time+5%` undecided, under simulated noise.

    python benchmarks/false_alarms.py

Prints the table in docs/comparing.md. Exits with 1 if identical code is called slower more than 5% of the time.
"""

import math
import sys
from collections.abc import Callable
from random import Random
from statistics import median
from typing import NamedTuple

from gpuledger.comparison.gates import judge_times
from gpuledger.comparison.timing import LATER_RISK, MAIN_RISK, bearable_allowance, compare_times
from gpuledger.config.gates import parse_gate

TRIALS, MARGIN, MOST_RUNS, GATE = 4_000, 0.02, 12, parse_gate("time+5%")
Noise = Callable[[Random], float]  # the logarithm of a run's time
NOISES: dict[str, Noise] = {
    "Normal, 1%": lambda chance: chance.gauss(0, 0.01),
    "Normal, 5%": lambda chance: chance.gauss(0, 0.05),
    "Normal, 20%": lambda chance: chance.gauss(0, 0.2),
    "5%, and a fifth of runs 1.3 to 5 times as long": lambda chance: (
        chance.gauss(0, 0.05) + (chance.random() < 0.2) * math.log(chance.uniform(1.3, 5))
    ),
    "2%, and half of runs 22% longer": lambda chance: chance.gauss(0, 0.02) + (chance.random() < 0.5) * 0.2,
}


class Trial(NamedTuple):
    is_slower: bool
    is_undecided: bool
    bearable: float


def trial(noise: Noise, chance: Random, runs: int, most_runs: int) -> Trial:
    """Runs are added as the pipeline adds them."""
    before, after, risk = list[float](), list[float](), MAIN_RISK
    while True:
        for side in (before, after):
            side += [math.exp(noise(chance)) for _ in range(runs - len(side))]
        timing = compare_times(before, after, MARGIN, risk)
        is_undecided = "undecided" in judge_times(GATE, {"it": timing}, MARGIN)
        if not is_undecided or runs >= most_runs:
            return Trial(timing["verdict"] == "slower", is_undecided, bearable_allowance(timing))
        runs, risk = min(2 * runs, most_runs), LATER_RISK


def main() -> bool:
    print(
        "| Noise between runs | 2 runs a side | 3 | 10 | 3, with added runs "
        "| Undecided at 3 | Still undecided at 12 | Allowance that 12 would bear |"
    )
    print("|---|" + "--:|" * 7)
    worst = 0.0
    for name, noise in NOISES.items():
        chance = Random(7)
        plans = (2, 2), (3, 3), (10, 10), (3, MOST_RUNS), (MOST_RUNS, MOST_RUNS)
        two, three, ten, added, most = ([trial(noise, chance, *plan) for _ in range(TRIALS)] for plan in plans)
        slower = [sum(own.is_slower for own in trials) / TRIALS for trials in (two, three, ten, added)]
        undecided = [sum(own.is_undecided for own in trials) / TRIALS for trials in (three, added)]
        shares = " | ".join(f"{share:.1%}" for share in (*slower, *undecided))
        print(f"| {name} | {shares} | {median(own.bearable for own in most):.0%} |")
        worst = max(worst, *slower)
    return worst <= 0.05


if __name__ == "__main__":
    sys.exit(not main())
