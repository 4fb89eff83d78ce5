"""Changes that a median of all iterations hides, and comparisons that must not pass for more than they are."""

import itertools
import json

import pytest

import gpuledger
from gpuledger.synthetic.timeline import Timeline, ms

from support import codes, message
from support.lean import LeanAnalysis


def job(steps=(10,) * 10, ranks=(1,), first_wait=1, test=5, uploads=1, stage=(1,), lazy=0, kernels=1, noise=1):
    """An epoch of steps. A step of 40 ms or more is a prefill. Times are in ms; `ranks` are factors."""
    trace = Timeline()
    for rank, factor in enumerate(ranks):
        with trace.thread(100 + rank, pid=100 + rank), trace.range("epoch"):
            for _ in range(uploads):
                trace.copy("HtoD", 8, lasts=100)
            for index, step in enumerate(steps):
                with trace.range("load"):
                    trace.work(ms(noise * (0.1 if index else first_wait)))
                with trace.range("step"):
                    with trace.range("stage"):
                        trace.work(ms(noise * (stage[index] if index < len(stage) else 1)))
                        for _ in range(1 + lazy * (not index)):
                            trace.copy("HtoD", 8, lasts=100)
                    for _ in range(kernels):
                        trace.kernel("fill" if step >= 40 else "gemm", lasts=ms(noise * factor * step / kernels))
                    trace.kernel("relu", lasts=ms(noise * 0.1))
                    trace.sync()
            with trace.range("test"):
                trace.work(ms(noise * test))
    return trace


@pytest.fixture
def runs(tmp_path):
    numbers = itertools.count()

    def make(count=3, items=None, **options):
        folders = []
        for noise in (1, 1.002, 0.998)[:count]:
            folders.append(tmp_path / str(number := next(numbers)))
            trace = job(noise=noise + number * 1e-6, **options).save(folders[-1].with_suffix(".sqlite"))
            config = tmp_path / "config.yaml"
            config.write_text(json.dumps({"workloads": [{"name": "w", "trace": str(trace), "items": items}]}))
            LeanAnalysis(trace, folders[-1], reports=False, iteration="step", config=config)
        return folders

    return make


def passed(comparison):
    return {gate["rule"]: gate["passed"] for gate in comparison["gates"]}


def edit(folders, change):
    for folder in folders:
        analysis = gpuledger.read_analysis(folder)
        change(analysis)
        (folder / "analysis.json").write_text(json.dumps(analysis))


@pytest.mark.parametrize("count", [50, 2000])
def test_many_small_changes_are_not_booked_outside_the_ranges(compare, tmp_path, count):
    for side, each in (("before", 1), ("after", 2)):
        trace = Timeline()
        trace.kernel("first")
        trace.work(ms(count // 5))
        for number in range(count):
            with trace.range(f"operator {number}"):
                trace.work(ms(each))
        trace.kernel("last")
        LeanAnalysis(trace.save(tmp_path / f"{side}.sqlite"), tmp_path / side, reports=False)
    account = compare(tmp_path / "before", tmp_path / "after")["account"]
    assert account["scopes"] == [] and account["rest"]["after_ns"] - account["rest"]["before_ns"] == ms(count)


def test_a_faster_loop_in_a_slower_run(runs, compare):
    gates = ["time", "whole_time", "time@epoch", "time@test", "time@load", "time@step"]
    before, after = runs(), runs(steps=(9,) * 10, first_wait=21, test=35)
    comparison = compare(before, after, fail_on=gates)
    assert (comparison["verdict"], comparison["timing"]["whole"]["verdict"]) == ("faster", "slower")
    assert ". Faster in the loop, but the whole run is slower (+33." in compare.report
    assert "whole_run_differs" in codes(comparison["warnings"])
    assert [rule for rule, has_passed in passed(comparison).items() if has_passed] == ["time", "time@step"]

    account, whole = comparison["account"], comparison["timing"]["whole"]
    named = [(p["phase"], p["path"][-1], round((p["after_ns"] - p["before_ns"]) / 1e6)) for p in account["scopes"]]
    assert named == [("after_loop", "test", 30), ("before_loop", "load", 20), ("loop", "step", -10)]
    for parts, side in itertools.product(
        ([*account["scopes"], account["rest"]], account["gpu"]), ("before_ns", "after_ns")
    ):
        assert sum(part[side] for part in parts) == whole[side]
    (busy,) = (part for part in account["gpu"] if part["cause"] == "busy")
    assert busy["after_ns"] - busy["before_ns"] == pytest.approx(-ms(10), rel=0.001)

    back = compare(after, before, fail_on=["time", "time@epoch", "whole_time"])
    assert list(passed(back).values()) == [False, True, True] and "whole_run_differs" in codes(back["warnings"])


@pytest.mark.parametrize(
    ("before", "after", "decider"),
    [
        ({"ranks": (1, 1, 1, 1)}, {"ranks": (1, 1, 2, 1)}, "iteration"),
        ({}, {"steps": (10, 10, 30, 10, 30) * 2}, "mean"),
        ({"steps": (10,) * 60}, {"steps": (10,) * 30 + (39,) + (10,) * 29}, "mean"),
        ({"steps": (50, 5, 5, 5, 5) * 3}, {"steps": (100, 5, 5, 5, 5) * 3}, "kind:mostly fill"),
        ({"steps": (50, *(5,) * 20)}, {"steps": (100, *(5,) * 20)}, "kind:mostly fill"),
    ],
)
def test_what_a_pooled_median_hides(runs, compare, before, after, decider):
    old, new = runs(**before), runs(**after)
    comparison = compare(old, new, fail_on="time")
    assert (comparison["verdict"], comparison.get("decided_by", "iteration")) == ("slower", decider)
    assert passed(comparison) == {"time": False} and ". Slower" in comparison["headline"]
    assert compare(new, old, fail_on="time")["verdict"] == "faster"


def test_a_gain_in_one_kind_and_a_loss_in_another_are_both_said(runs, compare):
    comparison = compare(runs(steps=(50, 5, 5, 5, 5) * 3), runs(steps=(100, 4, 4, 4, 4) * 3), fail_on="time")
    assert ". Slower for the mean iteration, but the median iteration is faster" in comparison["headline"]
    assert passed(comparison) == {"time": False}


@pytest.mark.parametrize("steps", [[10 + 0.2 * index for index in range(90)], [10, 30] * 45])
def test_iterations_that_grow_or_alternate_are_compared_over_one_stretch(runs, compare, steps):
    comparison = compare(runs(steps=steps[:31]), runs(steps=steps), fail_on=["time", "time@step"])
    assert comparison["verdict"] == "unchanged" and "only the first 31 iterations of each" in compare.report
    assert "slower" not in {kernel["verdict"] for kernel in comparison["kernels"]} and passed(comparison)["time"]
    if steps[0] != steps[2]:
        assert "Cannot be decided" in comparison["gates"][1]["reason"]
        assert "iterations_drift" in codes(comparison["warnings"])


def test_a_run_that_stopped_early_does_not_hide_the_others(runs, compare):
    steps = (10,) * 10 + (10, 10, 30) * 10
    comparison = compare(runs(steps=(10,) * 40), [*runs(2, steps=steps), *runs(1, steps=steps[:10])])
    assert comparison["verdict"] == "inconclusive" and "after 10 of 40" in message(comparison, "stopped_early")


def test_a_helper_with_ranges_of_the_same_name_does_not_set_the_pace(analyze, compare):
    def side(step):
        for noise in (1, 1.002, 0.998):
            trace = job(steps=(step,) * 20, noise=noise)
            for index in range(3):
                with trace.thread(7, pid=7, at=ms(51 * index)), trace.range("step"):
                    trace.work(ms(50))
            analyze(trace, iteration="step")
            yield analyze.folder

    comparison = compare(list(side(10)), list(side(15)))
    assert (comparison["verdict"], comparison["account"]["scopes"][0]["path"]) == ("slower", ["epoch", "step"])


def test_a_better_tail_is_no_gain_while_the_mean_rises(runs, compare):
    comparison = compare(runs(steps=(10, 10, 10, 10, 13) * 5), runs(steps=(10, 10, 10, 11.9, 11.9) * 5))
    assert (comparison["timing"]["tail"]["verdict"], comparison["verdict"]) == ("faster", "inconclusive")


def test_a_lost_process(runs, compare):
    four = runs(1, ranks=(1,) * 4)
    assert "4 before, 3 after" in message(compare(four, runs(1, ranks=(1,) * 3)), "processes_differ")
    assert "[!CAUTION]" in compare.report
    assert "processes_differ" not in codes(compare(four, runs(1, ranks=(2,) * 4))["warnings"])


def test_the_same_captures_on_both_sides(runs, compare):
    same = runs()
    comparison = compare(same, same, fail_on="time")
    assert (comparison["verdict"], passed(comparison)) == ("inconclusive", {"time": False})
    assert "3 captures are on both sides" in compare.report
    assert "1 capture is" in message(compare(same, [same[0], *runs(2)]), "same_captures")


@pytest.mark.parametrize("start", [{"stage": (3,)}, {"stage": (90, 40)}, {"stage": (9,), "lazy": 30}])
def test_identical_code_with_other_lengths_and_a_slow_start(runs, compare, start):
    gates = [
        "time",
        "time@stage",
        "time@load",
        "time@test",
        "transfer_count",
        "transfer_bytes@stage",
        "kernel_count@epoch",
    ]
    long, short = runs(steps=(10,) * 60, **start), runs(steps=(10,) * 20, **start)
    for sides in ((long, short), (short, long)):
        comparison = compare(*sides, fail_on=gates)
        assert passed(comparison) == dict.fromkeys(gates, True)
        assert (comparison["verdict"], comparison["overall"]["statements"]) == ("unchanged", [])
        assert {kernel["verdict"] for kernel in comparison["kernels"]} == {"unchanged"}
    assert "(20 iterations became 60)" in comparison["headline"]
    assert not compare(long, runs(steps=(10,) * 20, stage=(3, *(1.2,) * 19)), fail_on="time@stage")["gates"][0][
        "passed"
    ]


@pytest.mark.parametrize("length", [9, 11])
def test_more_set_up_copies_when_the_lengths_differ(runs, compare, length):
    gates = [
        "transfer_count",
        "transfer_count@epoch",
        "transfer_count+499",
        "transfer_count+500",
        "transfer_count@step",
    ]
    comparison = compare(runs(1), runs(1, steps=(10,) * length, uploads=501), fail_on=gates)
    assert list(passed(comparison).values()) == [False, False, False, True, True]


def test_one_run_with_far_more_kernels(runs, compare):
    uneven, even = [*runs(1), *runs(1, kernels=99)], runs(2)
    (gate,) = compare(even, uneven, fail_on="kernel_count")["gates"]
    assert not gate["passed"] and "2 became 100 in the highest run" in gate["reason"]
    assert compare(uneven, even, fail_on="kernel_count")["gates"][0]["passed"]


def test_a_kernel_that_got_twice_as_fast(runs, compare):
    comparison = compare(runs(), runs(steps=(5,) * 10))
    assert [(k["name"], k["verdict"]) for k in comparison["kernels"]] == [("gemm", "faster"), ("relu", "unchanged")]
    assert comparison["kernels"][0]["change"] == pytest.approx(-0.5, abs=1e-3)
    assert (comparison["categories"][0]["name"], comparison["categories"][0]["verdict"]) == ("gemm", "faster")
    assert "Of the kernels, `gemm` is faster (-50.0%)." in compare.report


def test_a_larger_batch_is_judged_by_the_item(runs, compare):
    one, many = runs(items="1", steps=(4,) * 10), runs(items="4 * 8", steps=(31,) * 10)
    assert gpuledger.read_analysis(many[0])["throughput"]["items_per_second"] == pytest.approx(32 / 0.0322, rel=0.01)
    comparison = compare(one, many, fail_on=["time", "time@step"])
    assert comparison["headline"] == "An item took 80.7% less time (5.21 ms → 1.01 ms). Faster for an item."
    assert comparison["measure"] == "item"
    assert comparison["timing"]["item"]["change"] == pytest.approx(32.2 / 32 / 5.2 - 1, abs=0.005)
    assert comparison["timing"]["iteration"]["verdict"] == "slower" and all(passed(comparison).values())
    assert "whole_run_differs" not in codes(comparison["warnings"])
    assert comparison["kernels"][0]["verdict"] == "faster"
    assert "items_missing" in codes(compare(runs(1), many)["warnings"])


def test_items_are_timed_over_as_many_iterations_as_the_shorter_run_has(runs, compare):
    growing = tuple(range(10, 30))
    comparison = compare(runs(items="4", steps=growing[:8]), runs(items="4", steps=growing))
    assert comparison["timing"]["item"]["change"] == pytest.approx(0, abs=0.001)


def test_an_inconclusive_result_says_how_many_runs_it_needs(runs, compare):
    before, after = (
        [run for step in steps for run in runs(1, steps=(step,) * 10)] for steps in ((10, 11, 12), (11, 12, 13))
    )
    comparison = compare(before, after, fail_on="time")
    needed = comparison["timing"]["iteration"]["runs_needed"]
    assert comparison["verdict"] == "inconclusive" and 10 < needed < 30
    assert f"about {needed} runs a side would decide it" in compare.report
    assert "would decide it" in comparison["gates"][0]["reason"]


def test_an_analysis_of_the_first_release_still_has_its_epoch_compared_whole(runs, compare):
    def as_released(analysis):
        for record in (analysis, *analysis["scopes"], *analysis["kernels"]):
            for key in ("settled", "settled_ns", "in_iterations", "elapsed", "category", "label", "row_counts"):
                record.pop(key, None)

    before, after = runs(test=100), runs(steps=(11,) * 10)
    edit(before, as_released)
    comparison = compare(before, after, fail_on=["time@epoch", "time@step"])
    assert list(passed(comparison).values()) == [True, False] and comparison["account"]["scopes"] == []


@pytest.mark.parametrize(
    ("change", "code"),
    [
        ({"sm_clock_mhz": 1410}, "different_clocks"),
        ({"memory_clock_mhz": 1200}, "different_clocks"),
        ({"throttled": {"heat": 0.5}}, "different_throttling"),
        ({"max_temperature_c": 83}, "different_temperature"),
        ({"other_processes": 1}, "different_sharing"),
        ({"sm_clock_mhz": 1965, "max_temperature_c": 66, "throttled": {"power": 0.1}}, None),
        ({"sm_clock_mhz": None, "throttled": None}, None),
    ],
)
def test_other_conditions(runs, compare, change, code):
    gpu = {"name": "G", "sample_count": 9, "busy_sample_count": 9, "sm_clock_mhz": 1980, "min_sm_clock_mhz": 1980}
    gpu |= {
        "memory_clock_mhz": 2619,
        "throttled": {},
        "max_temperature_c": 60,
        "peak_memory_bytes": 1,
        "other_processes": 0,
    }
    sides = runs(1), runs(1)
    for side, own in zip(sides, (gpu, gpu | change), strict=True):
        edit(side, lambda analysis, own=own: analysis["provenance"].update(conditions=[own]))
    assert [own for own in codes(compare(*sides)["warnings"]) if own.startswith("different")] == [code] * bool(code)
