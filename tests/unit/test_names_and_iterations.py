import shlex

import pytest

from gpuledger.names.recorded import short_kernel_name
from gpuledger.synthetic.timeline import ms, us

from support import codes, message, paths, scope


def ranges(trace, *names):
    for name in names:
        with trace.range(name):
            trace.kernel("k")
    return trace


def test_framework_counters_are_dropped_and_other_numbers_kept(trace, analyze):
    names = ["mm, seq = 4, op_id = 9", "mm, op_id = 7, sizes = [[2, 3], []], input_op_ids = [(1,0), (0,-1)]"]
    ranges(trace, *names, "layer 1", "layer 2")
    assert paths(analyze(trace)) == [("mm",), ("layer 1",), ("layer 2",)]
    assert paths(analyze(trace, raw_names=True))[:2] == [(name,) for name in names]


def test_iterations_share_a_name_unless_names_are_raw(trace, analyze):
    ranges(trace, "Batch 0", "Batch 1", "Batch 1 of 2")
    assert paths(analyze(trace, iteration=r"Batch \d+")) == [("Batch N",), ("Batch 1 of 2",)]
    raw = analyze(trace, iteration=r"Batch \d+", raw_names=True)
    assert (len(raw["scopes"]), len(raw["iterations"])) == (3, 2)


def test_rename_hide_and_select(trace, analyze):
    with trace.range("model"), trace.range("wrapper"):
        ranges(trace, "layer 1", "layer 2")
    renamed = analyze(trace, config=r"scopes: {rename: {'(layer) \d+': 'each \1'}, hide: wrapper}")
    assert paths(renamed) == [("model",), ("model", "each layer")]
    selected = analyze(trace, config="scopes: {select: [model, layer 2]}")
    assert [s["self"]["kernel_count"] for s in selected["scopes"]] == [1, 1]


def test_a_pattern_that_matches_nothing_gets_the_nearest_names(trace, analyze):
    result = analyze(ranges(trace, "Batch 0", "Optimizer"), iteration=r"batch \d+")
    assert "nearest names are `Batch 0`" in message(result, "iteration_not_found")


def test_an_expected_scope_that_is_missing_gets_the_nearest(trace, analyze):
    with trace.range("preprocessing"):
        ranges(trace, "resize")
    result = analyze(trace, config="scopes: {expect: [preprocessing.resize, preprocessing.rezise]}")
    assert codes(result["warnings"]).count("scope_not_found") == 1
    assert "nearest are `preprocessing.resize`" in message(result, "scope_not_found")


def test_the_suggested_command_works_when_pasted(trace, analyze, cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with trace.range("main"):
        for number in range(4):
            with trace.range(f"it's step ({number})"):
                ranges(trace, "layer", "layer", "layer")
    analyze(trace)
    command = next(line for line in analyze.report.splitlines() if "--iteration" in line)
    assert "4 iterations" in cli(*shlex.split(command)[1:]).output


def test_iteration_times_and_their_spread(trace, analyze):
    for number, lasts in enumerate((90, 1, 2, 3, 10)):
        trace.now = ms(100 * number + 1)
        trace.event("step", trace.now, trace.now + us(10))
        trace.kernel("k", at=trace.now + ms(1), lasts=ms(lasts))
    summary = analyze(trace, iteration="step", warmup=1)["iteration_summary"]
    assert (summary["measured"], summary["warmup"]) == (4, 1)
    assert summary["projected_ns"] == {"min": ms(1), "median": ms(2.5), "mean": ms(4), "p95": ms(10), "max": ms(10)}
    assert summary["host_ns"]["median"] == us(10)
    assert summary["elapsed_ns"]["median"] == ms(3.5)  # the GPU's tail is included
    assert summary["between_ns"]["median"] == ms(100) - us(10)
    assert summary["period_ns"]["max"] == ms(107)


def test_a_host_that_runs_ahead_does_not_make_iterations_grow(trace, analyze):

    for _ in range(5):
        with trace.range("step"):
            trace.kernel("k", lasts=ms(10))
    assert [it["elapsed_ns"] for it in analyze(trace, iteration="step")["iterations"][1:]] == [ms(10)] * 4


def test_nested_matches_and_too_much_warmup_are_said(trace, analyze):
    with trace.range("step"):
        ranges(trace, "step")
    result = analyze(trace, iteration="step", warmup=5)
    assert len(result["iterations"]) == 1
    assert {"nested_iterations", "all_warmup"} <= set(codes(result["warnings"]))


def test_load_per_iteration_leaves_out_setup_and_warmup(trace, analyze):
    ranges(trace, "setup")
    with trace.range("train"):
        for kernels in (9, 2, 2, 2):
            with trace.range("load"):
                trace.copy("HtoD", 100)
            with trace.range("step"):
                ranges(trace, *["layer"] * kernels)
    result = analyze(trace, iteration="step", warmup=1)
    assert scope(result, "setup")["per_iteration"] is None
    assert scope(result, "train", "load")["per_iteration"]["transfer_bytes"] == 100
    assert (result["per_iteration"]["kernel_count"], result["per_iteration"]["transfer_count"]) == (2, 1)


@pytest.mark.parametrize(
    ("full", "short"),
    [
        ("plain", "plain"),
        ("saxpy(int, float *)", "saxpy"),
        ("void at::native::<unnamed>::reduce<(int)4, a::b<c>>(T1, ns::d)", "reduce"),
        ("std::enable_if<!T7, void>::type internal::gemvx::kernel<int>(T13)", "kernel"),
    ],
)
def test_short_kernel_names(full, short):
    assert short_kernel_name(full) == short
