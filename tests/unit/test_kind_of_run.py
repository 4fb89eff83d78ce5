"""What a run is, before it is judged: one-off work, a loop that holds up, and whether the GPU was seen at all."""

import itertools

import pytest

from gpuledger.report.headline import headline
from gpuledger.synthetic.timeline import PUSH_POP, Timeline, ms, us

from support import codes, finding, message, paths, scope
from support.loops import stepping


def passes(trace, count=30):
    for number in range(count):
        trace.kernel(f"k{number % 7}", ms(2))
    trace.sync()


def starting_a_library(trace):
    with trace.range("ncclCommInitRank", "NCCL"):
        trace.work(ms(900))


def uploading_weights(trace):
    for layer in range(40):
        trace.work(ms(20))
        trace.copy("HtoD", 10**6 + layer % 5 * 4096, us(100), "pageable")


def compiling(trace):
    trace.work(ms(900))
    trace.call("cuModuleLoadData", ms(1))


@pytest.mark.parametrize("once", [starting_a_library, uploading_weights, compiling, lambda trace: trace.work(ms(900))])
def test_with_no_loop_what_the_host_does_once_is_start_up(trace, analyze, once):
    trace.memset(4)
    once(trace)
    passes(trace)
    result = analyze(trace)
    assert "host_bound" not in codes(result["findings"]) and finding(result, "startup_cost")["gain_ns"] > ms(750)


def test_with_no_loop_host_work_that_recurs_is_host_bound(trace, analyze):
    for _ in range(6):
        passes(trace, 7)
        trace.work(ms(150))
    assert codes(analyze(trace)["findings"])[0] == "host_bound"


@pytest.mark.parametrize(("kernels", "is_short"), [(4, True), (12, False)])
def test_four_kernels_are_too_few_to_judge_the_host(analyze, kernels, is_short):
    trace = Timeline(smCount=108)
    for _ in range(kernels):
        trace.copy("HtoD", 10**8, ms(20), "pageable")
        trace.kernel("saxpy", ms(20), grid=(2, 1, 1))
        trace.sync()
        trace.work(ms(100))
    result = analyze(trace)
    assert ("too short to judge its host side: warm up, and repeat" in headline(result)) == is_short
    assert ("host_bound" in codes(result["findings"])) != is_short
    assert {"small_grid", "pageable_transfers"} <= set(codes(result["findings"]))


@pytest.mark.parametrize("block_range", [None, "residual"])
def test_the_loop_is_the_pass_and_not_its_blocks(trace, analyze, block_range):
    for _, block in itertools.product(range(40), range(25)):
        began = trace.now
        for name in ("conv", "norm", "relu"):
            trace.kernel(name, us(400 // (1 + block // 5)), grid=(512 >> block // 5, 1, 1))
        block_range and trace.event(block_range, began, trace.now, PUSH_POP)
        trace.work(us(1))
    result = analyze(trace, find_iterations=True)
    assert len(result["iterations"]) == 40 and "unstable_iterations" not in codes(result["findings"])


def test_set_up_copies_are_not_the_loop(trace, analyze):
    for _ in range(30):
        trace.copy("HtoD", 10**6, us(100), "pageable")
        trace.memset(4096)
    for _ in range(8):
        with trace.range("solve"):
            trace.work(ms(50))
    result = analyze(trace, find_iterations=True)
    assert [one["host_ns"] for one in result["iterations"]] == [pytest.approx(ms(50), rel=0.01)] * 8


def test_closed_ranges_are_chosen_over_unclosed_ones(trace, analyze):
    for _ in range(4):
        trace.event("round", trace.now, None, PUSH_POP)
        for _ in range(3):
            with trace.range("solve"):
                passes(trace, 2)
    assert len(analyze(trace, find_iterations=True)["iterations"]) == 12


@pytest.mark.parametrize("ended_by_nsys", [False, True])
def test_ranges_that_are_never_popped_do_not_nest(trace, analyze, ended_by_nsys):
    rows = []
    for _ in range(300):
        rows.append(trace.event("step", trace.now, None, PUSH_POP))
        trace.work(us(120))
        trace.kernel("k", us(2))
    for row in rows:
        row["end"] = trace.now + ms(1) if ended_by_nsys else None
    result = analyze(trace)
    assert paths(result) == [("step",)] and "ranges_never_popped" in codes(result["warnings"])
    assert scope(result, "step")["host_ns"] == pytest.approx(300 * us(125), rel=0.01)
    assert "125 µs for each of 300 launches" in headline(result)


def test_recursion_that_is_popped_still_nests(trace, analyze):
    with trace.range("level"), trace.range("level"), trace.range("level"), trace.range("level"):
        passes(trace)
    assert ("level",) * 4 in paths(analyze(trace))


def without_gpu_work(*said, traced=("Cuda", "NvtxEvents")):
    trace = stepping(lambda trace, _: trace.work(ms(5)), 3)
    trace.tables["META_DATA_CAPTURE"] = [{"name": "CAPTURE_EVENT_TYPE", "value": kind} for kind in traced]
    trace.tables["DIAGNOSTIC_EVENT"] = [{"severity": severity, "text": text} for severity, text in said]
    return trace


def hanging():
    trace = without_gpu_work()
    trace.call("cudaDeviceSynchronize_v3020", ms(30_000))
    return trace


@pytest.mark.parametrize(
    ("trace", "words"),
    [
        (without_gpu_work(traced=["NvtxEvents"]), "CUDA was not traced"),
        (without_gpu_work(traced=[]), "Nothing in the trace shows that CUDA was traced"),
        (without_gpu_work((2, "Not all CUDA events might have been collected.")), "may have lost"),
        (without_gpu_work((3, "Tracing is unavailable in Protected Memory mode.")), "`Tracing is unavailable in Prot"),
        (without_gpu_work((3, "Failed to launch the application.")), "`Failed to launch"),
        (hanging(), "A kernel that hangs"),
    ],
    ids=["tracing off", "an old export", "lost events", "protected memory", "never started", "hung"],
)
def test_cpu_only_needs_evidence(analyze, trace, words):
    result = analyze(trace)
    assert result["status"] == "gpu_not_traced" and "CPU only" not in analyze.report
    assert words in message(result, "gpu_not_traced")


def test_cpu_only_with_cuda_traced_and_nothing_lost(analyze):
    assert analyze(without_gpu_work((3, "CPU sampling is not permitted.")))["status"] == "cpu_only"


@pytest.mark.parametrize(
    ("line", "has_failed"), [("KeyError: 'hunter2'", True), ("UserWarning: hunter2 is old", False)]
)
def test_the_programs_last_error_goes_to_the_terminal_only(cli, tmp_path, line, has_failed):
    trace = without_gpu_work()
    stream = {"filenameId": trace.string("/tmp/stderr.log"), "contentId": trace.string(f"Traceback\n{line}\n")}
    trace.tables["ProcessStreams"] = [{"globalPid": 1, **stream}]
    done = cli("analyze", trace.save(tmp_path / "t.sqlite"), "--out", tmp_path / "out")
    assert (line in done.output, "CPU only" in done.output) == (has_failed, not has_failed)
    assert not [file for file in (tmp_path / "out").rglob("*.*") if b"hunter2" in file.read_bytes()]


@pytest.mark.parametrize("is_named", [True, False], ids=["named", "inferred"])
def test_autograds_work_is_under_the_range_that_waits_for_it(trace, analyze, is_named):
    for _ in range(12):
        began = trace.now
        trace.work(us(1))
        for name in ("embed", "mix", "loss"):
            trace.kernel(name, ms(1))
        with trace.range("backward"):
            with trace.thread(200):
                trace.work(us(20))
                trace.kernel("gradient", ms(1))
            trace.work(us(50))
        trace.sync()
        is_named and trace.event("step", began, trace.now, PUSH_POP)
    result = analyze(trace, find_iterations=True)
    assert bool(result["loop"]["found_in"] == "launches") != is_named
    assert scope(result, *["step"] * is_named, "backward")["total"]["kernel_count"] == 12


def test_a_background_savers_copies_are_in_no_step(trace, analyze):
    def body(trace, _):
        for _ in range(8):
            trace.kernel("k", ms(1))
            trace.sync()

    with trace.thread(200, at=ms(30)):
        for _ in range(20):
            trace.copy("DtoH", 10**7, ms(3), "pageable", stream=20)
    result = analyze(stepping(body, trace=trace), iteration="step")
    assert (scope(result, "step")["total"]["transfer_count"], result["totals"]["transfer_count"]) == (0, 20)
    assert not {"pageable_transfers", "transfer_bound"} & set(codes(result["findings"]))


def test_steps_that_are_queued_on_streams_are_not_unstable(analyze):
    trace = stepping(lambda trace, number: trace.kernel("k", ms(16), stream=20 + number % 4), 24)
    trace.sync()
    result = analyze(trace, iteration="step")
    assert "unstable_iterations" not in codes(result["findings"]) and not result["found_warmup"]
    assert min(one["elapsed_ns"] for one in result["iterations"]) > 0
    assert sum(one["elapsed_ns"] for one in result["iterations"]) / 24 == pytest.approx(ms(4), rel=0.02)


@pytest.mark.parametrize(
    ("in_steps", "kinds"), [(range(3, 32, 4), 2), ((3, 5, 12, 20, 21, 29), 0)], ids=["regular", "not"]
)
def test_gradient_accumulation_makes_two_kinds_of_step(analyze, in_steps, kinds):
    def body(trace, number):
        trace.kernel("k", ms(10))
        number in in_steps and trace.kernel("adam", ms(8))
        trace.sync()

    result = analyze(stepping(body, 32), iteration="step")
    assert len(result["iteration_kinds"]) == kinds and ("unstable_iterations" in codes(result["findings"])) != bool(
        kinds
    )


def test_a_long_warm_up_is_told_from_instability(analyze):
    def body(trace, number):
        trace.work(ms(30 + number) * (number < 12))
        passes(trace, 5)

    assert (
        "set `warmup` to 12"
        in finding(analyze(stepping(body, 60), iteration="step"), "unstable_iterations")["next_step"]
    )
