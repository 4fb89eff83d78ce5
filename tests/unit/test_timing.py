"""The statistics of the verdict, on simulated run times."""

import math
import random

import pytest

from gpuledger.comparison.gates import decide, judge_times
from gpuledger.comparison.loop_times import compare_all_times
from gpuledger.comparison.scope_stats import AnalysedRun, Sides
from gpuledger.comparison.timing import LATER_RISK, MAIN_RISK, bearable_allowance, compare_times
from gpuledger.config.gates import parse_gate

from support.project import small_trace

NOISES = {
    "2%": lambda chance: chance.gauss(0, 0.02),
    "20%": lambda chance: chance.gauss(0, 0.2),
    "outliers": lambda chance: chance.gauss(0, 0.05) + (chance.random() < 0.2) * math.log(chance.uniform(1.3, 5)),
    "two humps": lambda chance: chance.gauss(0, 0.02) + (chance.random() < 0.5) * 0.2,
    "far humps": lambda chance: chance.gauss(0, 0.001) + (chance.random() < 0.5) * 0.7,
    "uneven humps": lambda chance: chance.gauss(0, 0.02) + (chance.random() < 0.3) * 0.3,
}


def share(verdicts, noise, runs, factor=1.0, trials=3_000):
    chance = random.Random(7)

    def side(scale):
        return [round(1e7 * scale * math.exp(noise(chance))) for _ in range(runs)]

    return sum(compare_times(side(1), side(factor), 0.02)["verdict"] in verdicts for _ in range(trials)) / trials


def fails(before, after, allowance=0.05):
    """On proof, and not for want of it."""
    gate = judge_times(parse_gate(f"time+{100 * allowance}%"), {"it": compare_times(before, after, 0.02)}, 0.02)
    return not gate["passed"] and "undecided" not in gate


@pytest.mark.parametrize("runs", [2, 3, 4, 5, 10])
@pytest.mark.parametrize("noise", NOISES)
def test_false_alarms(noise, runs):
    assert share({"faster", "slower"}, NOISES[noise], runs) <= 0.05


def test_a_gate_passes_on_evidence():
    def gate(before, after):
        return judge_times(parse_gate("time+5%"), {"a step": compare_times(before, after, 0.02)}, 0.02)

    doubled = gate([1.0, 1.01, 2.1], [2.0, 2.01, 2.02])
    assert (doubled["passed"], doubled["undecided"]) == (False, True)
    assert doubled["reason"].startswith("Undecided: +99.0% for a step") and "at least 85%" in doubled["reason"]
    assert gate([1, 1.01], [2, 2.01])["undecided"]
    assert gate([1.0, 1.01, 2.1], [1.0, 1.05, 2.0])["passed"]


def test_identical_code_mostly_stays_within_the_allowance_that_its_noise_is_said_to_bear():
    chance = random.Random(6)

    def compared():
        return compare_times(*([math.exp(chance.gauss(0, 0.1)) for _ in range(6)] for _ in "ab"), 0.02)

    assert 0.9 < sum(compared()["change"] <= bearable_allowance(compared()) for _ in range(1_000)) / 1_000 < 0.99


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
    from scipy import stats  # here, since it takes a second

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


def as_the_pipeline_decides(template, noise, runs, chance):
    """The last verdict and the gate `time`, each of which judges several times at once, on identical code."""
    sides, risk = ([], []), MAIN_RISK
    while True:
        for side in sides:
            side += [simulated_run(template, math.exp(noise(chance)), chance) for _ in range(runs - len(side))]
        times = compare_all_times(Sides(*sides), 0.02, risk)
        comparison = {"timing": times.timing, "measure": times.measure, "margin": 0.02}
        gate = decide(parse_gate("time"), comparison, Sides(*sides), risk)
        if "undecided" not in gate or runs == 12:
            return times.verdict, not gate["passed"] and "undecided" not in gate
        runs, risk = min(2 * runs, 12), LATER_RISK


@pytest.mark.parametrize(("noise", "runs"), [("outliers", 2), ("two humps", 3)])
def test_false_alarms_with_the_mean_the_tail_and_added_runs(analyze, noise, runs):
    template, chance = analyze(small_trace(), iteration="iteration"), random.Random(5)
    verdicts, failures = zip(
        *(as_the_pipeline_decides(template, NOISES[noise], runs, chance) for _ in range(400)), strict=True
    )
    assert verdicts.count("slower") <= 0.05 * 400 and sum(failures) <= 0.05 * 400
