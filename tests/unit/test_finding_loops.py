import random
import uuid

import pytest
import yaml

import gpuledger
from gpuledger.synthetic.timeline import Timeline, ms, us

from support import codes, finding, message, paths, scope


def launches(text):
    """A letter is a kernel, `.` a sync and `>` an upload."""
    trace = Timeline()
    for word in text.split() if " " in text else text:
        if word == ".":
            trace.sync()
        elif word == ">":
            trace.copy("HtoD", 10**6)
        else:
            trace.kernel(word, lasts=us(100))
    return trace


def kernel_counts(analysis):
    return [iteration["total"]["kernel_count"] for iteration in analysis["iterations"]]


LAYER = "rms_norm gemm softmax gemm rms_norm gemm gelu gemm "
SEQUENCES = {
    "plain": ("abc" * 8, [3] * 8),
    "set-up and clean-up": (">>>xyx." + ">abcb." * 6 + "zw.", [4] * 6),
    "set-up uses the loop's kernels": ("xbbyc" + "abcd" * 7, [4] * 7),
    "a log in every fifth": (("abcd" * 5 + "l.") * 4, [4, 4, 4, 4, 5] * 4),
    "two sweeps in turn": ("abcxy.abcxz." * 5, [5] * 10),
    "one kernel and a sync": (("a" * 50 + ".") * 5, [50] * 5),
    "layers between an input and a head": (("e" + "abc" * 6 + "h") * 5, [20] * 5),
    "transformer layers": ((LAYER * 4 + "sample . ") * 6, [33] * 6),
    "a solver's inner loop": ("".join(f">s{'k' * count}r." for count in (30, 41, 25, 37, 33)), [32, 43, 27, 39, 35]),
    "cut off by the stop": ("abcdef" * 5 + "ab", [6] * 5),
}


@pytest.mark.parametrize("name", SEQUENCES)
def test_a_loop_is_inferred_from_launches(analyze, name):
    text, expected = SEQUENCES[name]
    result = analyze(launches(text), find_iterations=True)
    assert kernel_counts(result) == expected
    assert result["loop"] == {"found_in": "launches", "pattern": None, "inferred": True}
    assert all(iteration["inferred"] for iteration in result["iterations"]) and "**inferred**" in analyze.report
    assert result["scopes"] == [] and "iterations_inferred" in codes(result["warnings"])


NO_LOOPS = {
    "all different": ("abcdefghijkl", "do not repeat"),
    "twice": ("abcd" * 2, "do not repeat"),
    "at random": ("".join(random.Random(1).choices("abcdefghijklmnopqrst", k=300)), "do not repeat"),
    "a short loop in a long program": ("ABCDEFGHIJKLMNOPQRSTUVWXYZ" + "ab" * 4, "do not repeat"),
    "one pass of a model": ("embed " + LAYER * 12 + "head .", "12 repeats in its launches look like the layers"),
}


@pytest.mark.parametrize("name", NO_LOOPS)
def test_it_says_so_when_there_is_no_loop(analyze, name):
    result = analyze(launches(NO_LOOPS[name][0]), find_iterations=True)
    assert result["iterations"] == [] and NO_LOOPS[name][1] in message(result, "no_loop")


def test_an_inferred_iteration_includes_the_hosts_time_before_it(trace, analyze):
    for _ in range(6):
        trace.work(ms(9))
        trace.kernel("a", lasts=ms(1))
        trace.sync()
    summary = analyze(trace, find_iterations=True, warmup=1)["iteration_summary"]
    assert (summary["measured"], summary["elapsed_ns"]["min"]) == (5, ms(10) + us(7))
    assert gpuledger.read_ledger(analyze.out)["iteration"].tolist() == list(range(6))


def nested(trace, *levels):
    """Each level is a name, in which {} is the number, and how often it repeats."""
    for number in range(levels[0][1]) if levels else ():
        with trace.range(levels[0][0].format(number)):
            nested(trace, *levels[1:]) if levels[1:] else trace.kernel("k")
    return trace


@pytest.mark.parametrize(
    ("levels", "pattern", "count"),
    [
        ([("main", 1), ("frame {}", 5), ("layer {}", 8)], r"frame \d+", 5),
        ([("Epoch {}", 3), ("Batch {}", 4), ("aten::mm", 9)], r"Batch \d+", 12),
        ([("conv2d pass {}", 4)], r"conv2d pass \d+", 4),
        ([("Solver::advance", 4)], "Solver::advance", 4),
    ],
)
def test_the_loop_is_found_in_the_ranges(trace, analyze, levels, pattern, count):
    assert analyze(nested(trace, *levels))["suggested_iteration"] == pattern
    found = analyze(trace, find_iterations=True)
    assert (found["loop"]["pattern"], len(found["iterations"])) == (pattern, count)
    assert found["scopes"] == analyze(trace, iteration=pattern)["scopes"]


@pytest.mark.parametrize(
    "name",
    ["aten::copy_", "cuBLAS:cublasSgemm_v2", "TensorRT:ExecutionContext::enqueue", "NCCL:ncclAllReduce", "layer {}"],
)
def test_no_librarys_or_layers_range_is_offered(trace, analyze, name):
    assert analyze(nested(trace, (name, 9)))["suggested_iteration"] is None
    assert analyze(trace, find_iterations=True)["loop"]["pattern"] is None


@pytest.mark.parametrize("on_gpu", [True, False])
def test_a_stage_is_not_taken_for_the_iteration(trace, analyze, on_gpu):
    for _ in range(5):
        for stage, lasts in (("forward", 3), ("backward", 6), ("update", 1)):
            with trace.range(stage):
                trace.kernel(stage, lasts=ms(lasts)) if on_gpu else trace.work(ms(lasts))
    result = analyze(trace, find_iterations=True)
    assert result["loop"]["inferred"] and len(result["iterations"]) == 5
    assert result["iteration_summary"]["elapsed_ns"]["median"] == pytest.approx(ms(10), rel=0.001)
    assert paths(result) == [("forward",), ("backward",), ("update",)]


def test_a_heavy_operator_is_not_taken_for_the_iteration(trace, analyze):
    for _ in range(6):
        with trace.range("Attend"):
            trace.kernel("attention", lasts=ms(20))
        for number in range(20):
            trace.kernel(f"small{number}", lasts=us(10))
    assert analyze(trace)["suggested_iteration"] is None


def test_a_given_pattern_wins_and_a_renamed_range_can_be_found(trace, analyze):
    nested(trace, ("turn {}", 3), ("part", 2))
    assert len(analyze(trace, find_iterations=True, iteration="part")["iterations"]) == 6
    assert len(analyze(trace, config=r"scopes: {find_iterations: true, rename: {'turn \d+': lap}}")["iterations"]) == 3


def serving(name_of, kernel_of, prefills=range(2, 30, 5)):
    trace = Timeline()
    for number in range(30):
        is_prefill = number in prefills
        with trace.range(name_of(is_prefill, number)):
            trace.kernel(kernel_of(is_prefill), lasts=ms(50 if is_prefill else 5))
            trace.sync()
    return trace


@pytest.mark.parametrize(
    ("name_of", "kernel_of", "kinds"),
    [
        (
            lambda big, n: f"turn[{'FILL' if big else 'EMIT'} n={n}]",
            lambda _: "k",
            ["turn[EMIT n=N]", "turn[FILL n=N]"],
        ),
        (lambda big, _: "prefill" if big else "decode", lambda _: "k", ["decode", "prefill"]),
        (lambda *_: "step", lambda big: "gemm" if big else "gemv", ["mostly gemv", "mostly gemm"]),
    ],
    ids=["numbered names", "plain names", "kernels"],
)
def test_kinds_of_iteration_are_summarised_apart(analyze, name_of, kernel_of, kinds):
    result = analyze(serving(name_of, kernel_of), find_iterations=True)
    found = [
        (k["name"], k["summary"]["measured"], k["summary"]["elapsed_ns"]["p95"]) for k in result["iteration_kinds"]
    ]
    assert found == [(kinds[0], 24, pytest.approx(ms(5), rel=0.01)), (kinds[1], 6, pytest.approx(ms(50), rel=0.01))]
    assert "unstable_iterations" not in codes(result["findings"]) and result["iterations"][2]["kind"] == kinds[1]
    assert f"`{kinds[1]}` takes 50.0 ms" in analyze.report


def test_slow_iterations_that_run_the_same_are_one_unstable_kind(analyze):
    trace = serving(lambda _, n: f"request {n * 7919:x}", lambda _: "k", prefills=(2, 5, 13, 14, 20, 29))
    result = analyze(trace, iteration="request .*")
    assert result["iteration_kinds"] == [] and result["findings"][0]["code"] == "unstable_iterations"


def test_numbered_names_count_as_one_stage_and_the_rule_works_when_pasted(trace, analyze):
    for number in range(0, 200, 10):
        trace.kernel("k", lasts=ms(1))
        with trace.range(f"it's I\\O {number}"):
            trace.work(ms(20))
    result = analyze(trace)
    assert (result["findings"][0]["code"], result["findings"][0]["path"]) == ("host_bound", ["it's I\\O N"])
    (line,) = (line for line in analyze.report.splitlines() if line.startswith("scopes: {rename"))
    renamed = analyze(trace, config=line)
    assert yaml.safe_load(line) and scope(renamed, "it's I\\O N")["instances"] == 20
    assert (renamed["suggested_renames"], renamed["findings"][0]["gain_ns"]) == ([], result["findings"][0]["gain_ns"])


def test_the_one_slow_layer_keeps_its_number(trace, analyze):
    for _ in range(5):
        for layer in range(6):
            with trace.range(f"layer {layer}"):
                trace.work(ms(30) * (layer == 4))
                trace.kernel("k", lasts=ms(1))
    result = analyze(trace)
    assert (finding(result, "host_bound")["path"], result["suggested_renames"]) == (["layer 4"], [])


def test_runs_in_which_different_loops_were_found_get_no_verdict(analyze, tmp_path):
    def side(text):
        return [(analyze(launches(text + extra), find_iterations=True), analyze.out)[1] for extra in "xyz"]

    whole = side("abcdabce." * 3 + "abcdabce.")
    assert "undecidable" not in gpuledger.compare(whole, side("abcdabce." * 4), tmp_path / "same")
    comparison = gpuledger.compare(whole, side("ab." * 40), tmp_path / "other", fail_on="time")
    assert comparison["verdict"] == "inconclusive" and "different loops" in comparison["gates"][0]["reason"]


def test_the_halves_of_an_iteration_are_not_two(trace, analyze):
    for _ in range(20):
        for name, lasts in (("spmv", 900), ("precondition", 50)):
            for own, time in ((name, lasts), ("dot", 20), ("axpy", 20)):
                trace.kernel(own, lasts=us(time))
            trace.sync()
    assert kernel_counts(analyze(trace, find_iterations=True)) == [6] * 20


def test_ids_in_names_count_as_numbers(trace, analyze):
    for number in range(8):
        with trace.range(f"request {uuid.uuid5(uuid.NAMESPACE_OID, str(number))}"):
            with trace.range("tokenize"):
                trace.work(ms(20))
            trace.kernel("k", lasts=ms(1))
    result = analyze(trace)
    assert result["findings"][0]["path"] == ["request N", "tokenize"]
    assert result["suggested_iteration"] == result["suggested_renames"][0]["pattern"] == "request [0-9a-f-]+"
