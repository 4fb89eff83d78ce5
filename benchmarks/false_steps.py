"""How often a history of identical code shows a step, and how often a real one is found, under simulated noise.

    python benchmarks/false_steps.py

Prints the table in docs/history.md. Exits with 1 if more than one history in twenty shows a false step.
"""

import math
import sys
from collections.abc import Callable
from random import Random

from false_alarms import MARGIN, NOISES, Noise

from gpuledger.history.shifts import RISK, Shift, noisy_shifts

TRIALS, SERIES, RUNS, LENGTHS, STEP = 400, 10, 3, (3, 8, 40), 1.2
# The noise between runs, and the standard deviation between nights.
CASES: dict[str, tuple[Noise, float]] = {name: (noise, 0) for name, noise in NOISES.items()}
CASES["1%, and 3% between nights"] = NOISES["Normal, 1%"], 0.03
CASES["1%, and 5% between nights"] = NOISES["Normal, 1%"], 0.05


def shifts(name: str, chance: Random, commits: int, factor: Callable[[int], float]) -> list[Shift]:
    noise, nightly = CASES[name]
    levels = (1e7 * factor(commit) * math.exp(chance.gauss(0, nightly)) for commit in range(commits))
    samples = [[level * math.exp(noise(chance)) for _ in range(RUNS)] for level in levels]
    return noisy_shifts(samples, MARGIN, RISK / SERIES, [{str(commit) if nightly else ""} for commit in range(commits)])


def false_share(name: str, commits: int, trials: int) -> float:
    chance = Random(7)
    return sum(any(shifts(name, chance, commits, lambda _: 1) for _ in range(SERIES)) for _ in range(trials)) / trials


def found_share(name: str, commits: int, at: int, trials: int) -> float:
    chance = Random(7)
    found = (shifts(name, chance, commits, lambda commit: STEP if commit >= at else 1) for _ in range(trials))
    return sum(any(at in shift.steps for shift in own) for own in found) / trials


def main() -> bool:
    print("| Noise between runs | False steps, 3 commits | 8 | 40 | Found, amid 8 | Amid 40 | At the last of 40 |")
    print("|---|" + "--:|" * 6)
    worst = 0.0
    for name in CASES:
        false = [false_share(name, commits, TRIALS) for commits in LENGTHS]
        found = [found_share(name, commits, at, TRIALS) for commits, at in ((8, 4), (40, 20), (40, 39))]
        print(f"| {name} | {' | '.join([*(f'{own:.1%}' for own in false), *(f'{own:.0%}' for own in found)])} |")
        worst = max(worst, *false)
    return worst <= 0.05


if __name__ == "__main__":
    sys.exit(not main())
