"""The statistics of the verdict, on simulated run times."""

import math
import random

import pytest
from scipy import stats

from gpuledger.comparison.gates import decide
from gpuledger.comparison.loop_times import compare_all_times
from gpuledger.comparison.scope_stats import AnalysedRun, Sides
from gpuledger.comparison.timing import MAIN_RISK, compare_times
from gpuledger.config.gates import parse_gate

from support.project import small_trace

NOISES = {
    "2%": lambda chance: chance.gauss(0, 0.02),
    "20%": lambda chance: chance.gauss(0, 0.2),
    "outliers": lambda chance: chance.gauss(0, 0.05) + (chance.random() < 0.2) * math.log(chance.uniform(1.3, 5)),
    "two humps": lambda chance: chance.gauss(0, 0.02) + (chance.random() < 0.5) * 0.2,
    "uneven humps": lambda chance: chance.gauss(0, 0.02) + (chance.random() < 0.3) * 0.3,
}


def share(verdicts, noise, runs, factor=1.0, trials=6_000):
    chance = random.Random(7)

    def side(scale):
        return [round(1e7 * scale * math.exp(noise(chance))) for _ in range(runs)]

    return sum(compare_times(side(1), side(factor), 0.02)["verdict"] in verdicts for _ in range(trials)) / trials


def fails(before, after, allowance=0.05):
    timing = compare_times(before, after, 0.02)
    return timing["verdict"] == "slower" and timing["change"] > allowance


@pytest.mark.parametrize("runs", [3, 4, 5, 10])
@pytest.mark.parametrize("noise", NOISES)
def test_false_alarms(noise, runs):
    assert share({"faster", "slower"}, NOISES[noise], runs) <= 0.05


def test_detection():
    assert share({"slower"}, NOISES["2%"], 3, 1.1) >= 0.92
    assert share({"faster"}, NOISES["2%"], 3, 0.9) >= 0.95


@pytest.mark.parametrize("after", [[150, 300, 600], [130, 131, 130, 129, 300], [130, 900]])
@pytest.mark.parametrize("before", [[100, 100, 100], [99, 100, 101], [99, 100, 101, 100, 102]])
def test_every_run_slower_fails_however_noisy(before, after):
    assert fails(before, after)
    assert compare_times(after, before, 0.02)["verdict"] == "faster"


def test_a_slower_run_never_turns_a_failure_into_a_pass():
    chance, failures = random.Random(1), 0
    for _ in range(3_000):
        before, after = ([chance.gauss(level, 3) for _ in range(chance.randint(2, 8))] for level in (100, 110))
        if fails(before, after):
            failures += 1
            slower = [time * chance.choice([1, 1, 1.01, 1.5, 40]) for time in after]
            assert fails(before, slower) and fails(before, [*after, 3 * max(*before, *after)])
    assert failures > 1_000


@pytest.mark.parametrize("runs", [(4, 4), (3, 9), (8, 6), (25, 30), (40, 40)])
def test_the_interval_is_mann_and_whitneys(runs):
    chance = random.Random(2)
    before, after = ([chance.gauss(100, 5) for _ in range(count)] for count in runs)
    low, _ = compare_times(before, after, 0.02)["interval"]

    def chance_of(factor):
        return stats.mannwhitneyu(
            after, [time * factor for time in before], alternative="greater", method="exact"
        ).pvalue

    assert chance_of(1 + low - 2e-6) <= MAIN_RISK < chance_of(1 + low + 2e-6)


def test_as_many_runs_as_it_asks_for_usually_decide():
    chance, outcomes = random.Random(3), []

    def compared(runs):
        return compare_times(*([chance.gauss(level, 4) for _ in range(runs)] for level in (100, 106)), 0.02)

    for _ in range(400):
        if (first := compared(3))["verdict"] == "inconclusive" and first["runs_needed"] <= 100:
            outcomes.append(compared(first["runs_needed"])["verdict"] == "slower")
    assert len(outcomes) > 150 and sum(outcomes) / len(outcomes) > 0.7


def test_many_kernels_share_one_risk():
    chance = random.Random(4)

    def changed(factor):
        before, after = ([level * math.exp(chance.gauss(0, 0.03)) for _ in range(3)] for level in (1, factor))
        return compare_times(before, after, 0.02, MAIN_RISK / 100, monotone=False)["verdict"] in ("faster", "slower")

    assert sum(any(changed(1) for _ in range(100)) for _ in range(150)) / 150 <= 0.05
    assert sum(changed(0.5) for _ in range(400)) / 400 >= 0.97


def simulated_run(template, level, chance):
    """Twenty iterations at this level, with noise and stalls of their own."""
    times = [round(1e7 * level * chance.gauss(1, 0.03) * (3 if chance.random() < 0.03 else 1)) for _ in range(20)]
    gaps = [round(chance.expovariate(1e-6)) for _ in times]
    iterations = [
        template["iterations"][1] | {"index": index, "elapsed_ns": time, "between_ns": gap, "period_ns": time + gap}
        for index, (time, gap) in enumerate(zip(times, gaps, strict=True))
    ]
    provenance = template["provenance"] | {"traces": []}
    return AnalysedRun(template | {"iterations": iterations, "provenance": provenance})


def false_alarms_of_the_loop(template, noise, runs, trials):
    """Of the verdict, and of the gate `time`, each of which judges several times at once."""
    chance, verdicts, gates = random.Random(5), 0, 0
    for _ in range(trials):
        sides = Sides(*([simulated_run(template, math.exp(noise(chance)), chance) for _ in range(runs)] for _ in "ab"))
        times = compare_all_times(sides, 0.02)
        verdicts += times.verdict in ("faster", "slower")
        comparison = {"timing": times.timing, "measure": times.measure, "margin": 0.02}
        gates += not decide(parse_gate("time"), comparison, sides)["passed"]
    return verdicts / trials, gates / trials


@pytest.mark.parametrize("noise", ["outliers", "two humps"])
def test_false_alarms_with_the_mean_and_the_tail(analyze, noise):
    template = analyze(small_trace(), iteration="iteration")
    assert max(false_alarms_of_the_loop(template, NOISES[noise], 3, 1_500)) <= 0.05
