import json

import pytest

import gpuledger
from gpuledger.synthetic.timeline import Timeline, ms

from support import codes


def detector(kernel=10.0, copies=1, host="pinned", iterations=4, load=1.0, wait_in="infer", name="conv", gpu="GPU"):
    trace = Timeline(gpu)
    with trace.range("setup"):
        trace.copy("HtoD", 10**6)
        trace.sync()
    for _ in range(iterations):
        with trace.range("load"):
            trace.work(ms(load))
        with trace.range("step"):
            for stage in ("infer", "read"):
                with trace.range(stage):
                    if stage == "infer":
                        trace.kernel(name, lasts=ms(kernel))
                    for _ in range(copies * (stage == "read")):
                        trace.copy("DtoH", 4_800 // copies, 1_000, host)
                    if stage == wait_in:
                        trace.sync()
    return trace


@pytest.fixture
def runs(analyze):
    """Analyses of the detector, one a run, with a little noise from run to run."""

    def make(count=3, kernel=10.0, load=1.0, **options):
        folders = []
        for noise in (1, 1.002, 0.998)[:count]:
            analyze(detector(kernel * noise, load=load * noise, **options), reports=False, iteration="step", warmup=1)
            folders.append(analyze.folder)
        return folders

    return make


def scope_change(comparison, *path):
    return next(change for change in comparison["scopes"] if change["path"] == list(path))


@pytest.mark.parametrize(
    ("kernel", "verdict"), [(9, "faster"), (11, "slower"), (10.05, "unchanged"), (10.19, "inconclusive")]
)
def test_verdicts(runs, compare, kernel, verdict):
    assert compare(runs(), runs(kernel=kernel))["verdict"] == verdict
    assert f"). {verdict.capitalize()}" in compare.report.split("**")[1]


def test_the_gpus_tail_counts_when_nothing_waits_for_it(runs, compare):
    assert compare(runs(wait_in=None), runs(kernel=20, wait_in=None))["verdict"] == "slower"
    # Behind a longer wait it costs the loop nothing, and the headline still says it.
    hidden = compare(runs(wait_in=None, load=50), runs(kernel=20, wait_in=None, load=50))
    assert ". Unchanged in the loop, but the whole run is slower" in hidden["headline"]
    assert "the median iteration is slower (+99." in hidden["headline"]


def test_one_run_a_side_shows_figures_without_a_verdict(runs, compare):
    comparison = compare(runs(1), runs(1, kernel=5))
    assert comparison["verdict"] == "inconclusive"
    assert comparison["timing"]["iteration"]["change"] == pytest.approx(-0.5, abs=0.01)


def test_one_capture_given_three_times_is_one_run(runs, compare):
    comparison = compare(runs(1) * 3, runs(1, kernel=5) * 3)
    assert (comparison["verdict"], comparison["before"]["runs"]) == ("inconclusive", 1)
    assert "duplicate_runs" in codes(comparison["warnings"])


def test_counts_are_compared_exactly_and_per_iteration(runs, compare):
    comparison = compare(runs(1, copies=300, host="pageable"), runs(1, iterations=9))
    read = scope_change(comparison, "step", "read")
    assert read["statements"] == ["300 copies became 1, same bytes", "DtoH: pageable became pinned"]
    assert (read["basis"], scope_change(comparison, "setup")["basis"]) == ("per_iteration", "total")
    assert (
        scope_change(comparison, "setup")["statements"] == scope_change(comparison, "step", "infer")["statements"] == []
    )
    assert [row["figures"] for row in comparison["iterations"]] == [{"transfer_count": {"before": 300, "after": 1}}] * 4
    assert "300 copies became 1, same bytes (per iteration)" in compare.report


def test_new_and_vanished_scopes_and_kernels(runs, compare, analyze):
    analyze(detector(name="fused"), iteration="step", warmup=1, config="scopes: {rename: {read: fetch}}")
    after = analyze.out
    comparison = compare(runs(1), after, fail_on="transfer_count@read")
    assert (comparison["new_kernels"], comparison["vanished_kernels"]) == (["fused"], ["conv"])
    assert [scope_change(comparison, "step", name)["presence"] for name in ("read", "fetch")] == ["vanished", "new"]
    assert "different_settings" in codes(comparison["warnings"])
    assert not comparison["gates"][0]["passed"]


def test_a_wait_that_only_moved(runs, compare):
    (move,) = compare(runs(1), runs(1, wait_in="read"))["moved_waits"]
    assert (move["from_path"], move["to_path"]) == (["step", "infer"], ["step", "read"])
    assert move["moved_ns"] == pytest.approx(ms(10), rel=0.01)
    assert "only moved" in compare.report


def test_the_time_before_an_iteration_is_part_of_its_verdict(runs, compare):
    comparison = compare(runs(), runs(load=5), fail_on=["time"])
    assert (comparison["verdict"], comparison["timing"]["iteration"]["verdict"]) == ("slower", "unchanged")
    assert comparison["timing"][comparison["decided_by"]]["change"] == pytest.approx(15 / 11 - 1, abs=0.01)
    assert not comparison["gates"][0]["passed"]


def test_a_loop_that_no_longer_waits_for_its_loader_is_faster_though_its_kernel_is_slower(runs, compare):
    comparison = compare(runs(load=40), runs(kernel=11, load=1), fail_on=["time"])
    assert comparison["headline"].endswith("). Faster.") and comparison["gates"][0]["passed"]
    assert "Median period: 50.0 ms → 12.0 ms" in compare.report


def test_an_iteration_that_grew_into_the_wait_before_it_is_said(runs, compare):
    assert compare(runs(load=10), runs(kernel=15, load=5))["headline"] == (
        "`step.infer` took 50.0% longer (10.0 ms → 15.0 ms), and `load` took 50.0% less time (40.0 ms → 20.0 ms). "
        "Unchanged in the loop, but the median iteration is slower (+49.9%)."
    )


@pytest.mark.parametrize(
    ("key", "value", "code"),
    [
        ("gpus", [{"name": "Another"}], "different_gpu"),
        ("driver", "580.1", "different_driver"),
        ("nsys_version", "2025.1", "different_nsys"),
        ("nsys_flags", ["--sample=cpu"], "different_flags"),
    ],
)
def test_different_conditions_get_a_warning(runs, compare, key, value, code):
    before, after = runs(1), runs(1, kernel=9)
    assert code not in codes(compare(before, after)["warnings"])
    analysis = gpuledger.read_analysis(after[0])
    analysis["provenance"][key] = value
    (after[0] / "analysis.json").write_text(json.dumps(analysis))
    assert code in codes(compare(before, after)["warnings"])


def test_gates(runs, cli, tmp_path):
    sides = ["--before", *runs(), "--after", *runs(kernel=10.5, copies=3), "--out", tmp_path / "c"]
    expected = {
        **{"time": 1, "time+10%": 0, "time@infer": 1, "time@load": 0, "kernel_count": 0, "transfer_bytes": 0},
        **{"transfer_count": 1, "transfer_count@step.read": 1, "transfer_count@infer": 0, "transfer_count+200%": 0},
        **{"transfer_count+1": 1, "transfers": 2, "time+5": 2, "time@raed": 2},
    }
    assert {rule: cli("compare", *sides, "--fail-on", rule).exit_code for rule in expected} == expected


def test_a_gate_that_cannot_decide_fails(runs, compare, analyze):
    assert not compare(runs(1), runs(1, kernel=9), fail_on="time")["gates"][0]["passed"]
    unrecorded = detector()
    unrecorded.tables["CUPTI_ACTIVITY_KIND_KERNEL"] = unrecorded.tables["CUPTI_ACTIVITY_KIND_MEMCPY"] = []
    analyze(unrecorded, iteration="step")
    after = analyze.out
    assert "not recorded" in compare(runs(1), after, fail_on="kernel_count")["gates"][0]["reason"]


@pytest.mark.parametrize(
    ("text", "cause"), [("{", "not valid JSON"), ("[]", "not an analysis.json"), ('{"schema_version": 2}', "Upgrade")]
)
def test_a_side_that_is_no_analysis(runs, cli, tmp_path, text, cause):
    (tmp_path / "bad.json").write_text(text)
    done = cli("compare", "--before", *runs(1), "--after", tmp_path / "bad.json", "--out", tmp_path / "c")
    assert done.exit_code == 2 and "bad.json" in done.stderr and cause in done.stderr


def test_windows_in_time_are_gated_by_their_loop_alone(analyze, tmp_path):
    sides = []
    for extra_kernels in (0, 3):
        trace = detector()
        for _ in range(extra_kernels):  # of an iteration that the window's end cut short
            trace.kernel("conv")
        result = analyze(trace, iteration="step")
        result["warnings"].append({"code": "timed_window", "message": ""})
        (analyze.out / "analysis.json").write_text(json.dumps(result))
        sides.append(analyze.out)
    gates = gpuledger.compare(*sides, tmp_path / "c", fail_on=["kernel_count", "transfer_count@setup"])["gates"]
    assert [(gate["passed"], "Cannot be decided" in gate["reason"]) for gate in gates] == [(True, False), (False, True)]
