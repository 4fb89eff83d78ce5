"""Steps and creeps in one series, under seeded noise."""

import math
from random import Random

import pytest
from scipy.stats import t

from gpuledger.comparison.timing import student_quantile
from gpuledger.history.shifts import RISK, exact_shifts, noisy_shifts

SERIES = 5
NOISES = {
    "normal": lambda chance: chance.gauss(0, 0.05),
    "outliers": lambda chance: chance.gauss(0, 0.02) + (chance.random() < 0.2) * chance.uniform(0.3, 1.5),
    "two humps": lambda chance: chance.gauss(0, 0.02) + (chance.random() < 0.5) * 0.2,
}


def shifts(levels, noise, chance, are_together=True):
    samples = [[1e6 * level * math.exp(noise(chance)) for _ in range(3)] for level in levels]
    return noisy_shifts(samples, 0.02, RISK / SERIES, [{"" if are_together else str(at)} for at in range(len(levels))])


@pytest.mark.parametrize("name", [*NOISES, "nights"])
def test_at_most_one_history_in_twenty_shows_a_false_step(name):
    chance, noise = Random(3), NOISES.get(name, lambda chance: chance.gauss(0, 0.01))

    def levels():
        return [math.exp(chance.gauss(0, 0.04 * (name == "nights"))) for _ in range(10)]

    false = [any(shifts(levels(), noise, chance, name != "nights") for _ in range(SERIES)) for _ in range(60)]
    assert sum(false) <= 3


@pytest.mark.parametrize(
    ("levels", "expected"),
    [
        ([1, 1.2], [(0, 1)]),
        ([1] * 7 + [1.2], [(6, 7)]),
        ([1] * 3 + [1.2] * 3 + [1.44] * 2, [(2, 3), (5, 6)]),
        ([1] * 4 + [1.2] + [1] * 3, [(3, 4), (4, 5)]),
        ([1] * 10 + [1.015] * 10, []),
        ([1.01**n for n in range(30)], [(0, 29)]),
        ([1.005**n * (1.2 if n >= 25 else 1) for n in range(40)], [(0, 39), (24, 25)]),
        ([1.015 ** (n // 8) for n in range(40)], [(7, 32)]),
    ],
    ids=["two commits", "the last", "two steps", "reverted", "too small", "creep", "step in a creep", "small steps"],
)
def test_shapes(levels, expected):
    found = shifts(levels, lambda chance: chance.gauss(0, 0.001), Random(1))
    assert [shift[:2] for shift in found] == expected


@pytest.mark.parametrize("levels", [[1, 1, 1.3], [1, 1, 1.3, 1.3], [1, 1, 1.5, 1, 1, 1.5, 1.5]])
def test_a_large_step_is_found_among_few_nights(levels):
    found = shifts(levels, lambda chance: chance.gauss(0, 0.003), Random(1), are_together=False)
    assert [shift.first_after for shift in found] == [
        at for at in range(1, len(levels)) if levels[at] != levels[at - 1]
    ]


def test_a_further_night_takes_nothing_from_steps_that_were_captured_together():
    samples = [[level * noise for noise in (1, 1.002, 0.998)] for level in (100, 100, 110, 110, 90, 90, 90)]
    found = noisy_shifts(samples, 0.02, RISK / SERIES, [*[{"first"}] * 6, {"second"}])
    assert [shift.first_after for shift in found] == [2, 4]


def test_a_step_has_its_size_in_spite_of_an_outlier():
    samples = [[100, 101, 99], [100, 170, 101], [99, 100, 101], [101, 100, 99], *[[120, 121, 119]] * 4]
    (shift,) = noisy_shifts(samples, 0.02, RISK / SERIES, [{""}] * 8)
    assert (shift.steps, shift.before, shift.after) == ([4], pytest.approx(100), pytest.approx(120))


def test_counts_are_exact_unless_they_vary_by_themselves():
    found = exact_shifts([[count] * 3 for count in (0, 0, 1, 1, 2, 3, 4, 4, 3)])
    assert [shift[:4] for shift in found] == [(1, 2, 0, 1), (3, 6, 1, 4), (7, 8, 4, 3)]
    assert exact_shifts([[5, 5, 6], [7, 7, 7]]) is None and exact_shifts([[5], [6], [4], [7]]) is None


@pytest.mark.parametrize("freedom", [3, 4, 10, 50])
@pytest.mark.parametrize("risk", [0.02, 1e-3, 1e-5])
def test_students_quantile_against_scipy(risk, freedom):
    assert 0.99 < student_quantile(risk, freedom) / t.isf(risk, freedom) < 1.25
