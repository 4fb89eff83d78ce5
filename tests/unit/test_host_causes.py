"""Each cause on the host, on a SYNTHETIC timeline that has it and on one that only looks like it."""

import pytest

from gpuledger.report.headline import headline
from gpuledger.synthetic.timeline import Timeline, ms, us

from support import codes, finding, first_finding, signatures
from support.loops import stepping


def compute(trace, lasts=ms(5), name="k"):  # noqa: B008
    trace.kernel(name, lasts)
    trace.sync()


def between_steps(meanwhile):
    trace = Timeline()
    for _ in range(12):
        meanwhile(trace)
        with trace.range("step"):
            compute(trace, ms(10))
    return trace


@pytest.mark.parametrize("options", [{"iteration": "step"}, {}], ids=["named", "not named"])
def test_a_wait_between_steps_is_probably_the_loader(analyze, options):
    result = analyze(between_steps(lambda trace: trace.work(ms(40))), **options)
    assert first_finding(result) == ("loader_between_steps", [], 11 * ms(40))
    assert "probably the data loader" in headline(result) and "To confirm" in result["findings"][0]["next_step"]


def named_work(trace):
    with trace.range("plot"):
        trace.work(ms(40))


def work_on_results(trace):
    trace.copy("DtoH", 10**8, ms(8), "pageable")
    trace.work(ms(40))


def in_the_os(call, lasts=ms(40)):  # noqa: B008
    def wait(trace):
        trace.host_event("OSRT_API", call, trace.now, trace.now + lasts)
        trace.work(lasts)

    return wait


@pytest.mark.parametrize("meanwhile", [named_work, work_on_results, in_the_os("nanosleep"), in_the_os("fsync")])
def test_other_work_between_steps_is_no_loader(analyze, meanwhile):
    result = analyze(between_steps(meanwhile), iteration="step")
    assert codes(result["findings"])[0] == "host_bound" and "loader" not in headline(result)


def fetching(wait):
    def body(trace, number):
        with trace.range("fetch"):
            trace.work(wait(number))
        compute(trace, ms(10))

    return stepping(body, 25)


def test_a_loader_that_waits_in_bursts_is_one_finding(analyze):
    result = analyze(fetching(lambda number: ms(90) * (number % 3 == 2)), iteration="step")
    assert first_finding(result) == ("loader_in_bursts", ["step", "fetch"], ms(720)) and len(result["findings"]) == 1
    assert first_finding(analyze(fetching(lambda _: ms(30)), iteration="step"))[0] == "host_bound"


def polling(spins):
    def body(trace, _):
        with trace.range("prepare"):
            trace.work(ms(1))
        end = trace.kernel("k", ms(1.5))["end"]
        with trace.range("wait"):
            trace.call("cuStreamQuery", us(2))["returnValue"] = 600
            while spins and trace.now < end:
                trace.work(us(18))
                trace.call("cuStreamQuery", us(2))["returnValue"] = 600 * (trace.now < end)

    return stepping(body, 10)


def test_polling_is_a_sync_and_one_query_is_not(analyze):
    assert first_finding(analyze(polling(True), iteration="step")) == ("polling", ["step", "wait"], us(9_200))
    assert "sync_stall" not in codes(analyze(polling(False), iteration="step")["findings"])


def launching(wait):
    def body(trace, _):
        for _ in range(30):
            trace.work(us(60))
            launch = trace.call("cudaLaunchKernel_v7000")
            wait(trace, launch, trace.kernel("k", us(200), launch=launch))

    return stepping(body, 8)


def test_launches_that_block_and_launches_that_are_followed_by_a_sync(analyze):
    def blocking(trace, launch, kernel):
        launch["end"] = trace.now = kernel["end"] + us(2)

    result = analyze(launching(blocking), iteration="step")
    assert first_finding(result) == ("blocking_launches", ["step"], 239 * us(67))
    assert "CUDA_LAUNCH_BLOCKING is probably set" in headline(result)
    result = analyze(launching(lambda trace, *_: trace.sync()), iteration="step")
    assert codes(result["findings"])[0] == "sync_stall" and "CUDA_LAUNCH_BLOCKING" not in analyze.report


def allocating(result, in_steps):
    def body(trace, number):
        if number in in_steps:
            trace.call("cudaMalloc_v3020", ms(1))["returnValue"] = result
            for _ in range(20):
                trace.call("cudaFree_v3020", ms(2))
            for _ in range(20):
                trace.call("cudaMalloc_v3020", ms(3))
        compute(trace, ms(10))

    return stepping(body)


@pytest.mark.parametrize("options", [{"iteration": "step"}, {}], ids=["named", "not named"])
def test_an_allocator_that_runs_out_is_no_start_up(analyze, options):
    result = analyze(allocating(2, (3, 14)), **options)
    assert first_finding(result) == ("allocator_retries", ["step"], ms(202))
    assert "memory is running out" in headline(result) and "startup_cost" not in codes(result["findings"])


def test_frees_with_no_failure_are_no_want_of_memory(analyze):
    assert not any(signatures(analyze(allocating(0, (3, 14)), iteration="step")))
    assert signatures(analyze(allocating(0, range(20)), iteration="step"))[0] == "emptied_cache"


def compiling(in_steps, call="cuModuleLoadData"):
    def body(trace, number):
        with trace.range("norm"):
            if number in in_steps:
                trace.work(ms(108))
                trace.call(call, ms(2))
            compute(trace)

    return stepping(body, 80)


def test_gaps_that_end_in_a_load_of_code_are_recompiling_only_if_they_go_on(analyze):
    throughout = (7, 15, 28, 36, 49, 60, 66, 78)
    result = analyze(compiling(throughout), iteration="step")
    assert first_finding(result) == ("recompiling", ["step", "norm"], ms(880)) and len(result["findings"]) == 1
    assert "recompiling" not in signatures(analyze(compiling((0, 1, 2)), iteration="step"))
    assert "recompiling" not in signatures(analyze(compiling(throughout, "cudaGetDevice"), iteration="step"))


def timing(candidates, steps=range(20)):
    def body(trace, number):
        with trace.range("conv"):
            for name in candidates * (number in steps):
                trace.call("cudaEventRecord_v3020", us(2))
                end = trace.kernel(name, ms(5))["end"]
                trace.call("cudaEventRecord_v3020", us(2))
                trace.call("cudaEventSynchronize_v3020", end - trace.now + us(2))
                trace.call("cudaEventElapsedTime_v3020", us(2))
            compute(trace, ms(2), "conv_c")

    return stepping(body, trace=Timeline("A100", computeMajor=8, computeMinor=0))


def test_autotuning_and_its_discarded_trials(analyze):
    result = analyze(timing(["ampere_scudnn_128x64_relu", "conv_b", "conv_c", "conv_d"]), iteration="step")
    assert first_finding(result) == ("autotuning", ["step", "conv"], 80 * ms(5)) and len(result["findings"]) == 1


@pytest.mark.parametrize(
    "trace",
    [timing(["conv_c"] * 4), timing(["a", "b", "c"]), timing(["a", "b", "conv_c"], [0])],
    ids=["a benchmark of one kernel", "timed stages", "a search in the first step only"],
)
def test_timing_between_events_is_not_always_autotuning(analyze, trace):
    assert "autotuning" not in signatures(analyze(trace, iteration="step"))


def pausing(pauses, os_call=None, numbered=False):
    def body(trace, number):
        for stage in ("forward", "backward", "update"):
            with trace.range(f"{stage} {number}" if numbered else stage):
                if (number, stage) in pauses:
                    os_call and trace.host_event("OSRT_API", os_call, trace.now, trace.now + ms(300))
                    trace.work(ms(300))
                compute(trace, ms(2), stage)

    return stepping(body, 120)


SCATTERED = [(20, "forward"), (61, "backward"), (103, "update")]


def test_scattered_pauses_are_one_finding(analyze):
    result = analyze(pausing(SCATTERED), iteration="step")
    assert first_finding(result) == ("collector_pauses", ["step"], ms(900)) and len(result["findings"]) == 1
    assert "Probably garbage collection: 3 pauses of 300 ms, in 3 of 120 steps" in headline(result)


@pytest.mark.parametrize(
    "trace",
    [
        pausing(SCATTERED, "write"),
        pausing([(number, "update") for number, _ in SCATTERED]),
        pausing([(number, "update") for number in range(120)], numbered=True),
    ],
    ids=["in an OS call", "in one place", "in one numbered stage"],
)
def test_pauses_with_another_explanation(analyze, trace):
    result = analyze(trace, iteration="step")
    assert codes(result["findings"])[0] in ("host_bound", "sync_stall", "unstable_iterations")
    assert not {"collector_pauses", "cpu_quota"} & set(signatures(result))


def contending(call, lasts):
    def body(trace, number):
        began = trace.now
        for _ in range(5):
            if 10 <= number < 30:
                trace.host_event("OSRT_API", call, trace.now, trace.now + lasts)
                trace.work(lasts)
            trace.kernel("k", ms(1))
        trace.sync()
        if 10 <= number < 30:
            now = trace.now
            with trace.thread(200):
                trace.event("save", began, now, 59)

    return stepping(body, 40)


def test_timed_waits_of_5_ms_are_probably_the_gil(analyze):
    result = analyze(contending("pthread_cond_timedwait", us(5_060)), iteration="step")
    assert first_finding(result) == ("gil", ["step"], 100 * us(5_060) - 80 * ms(1))
    assert "Probably the GIL" in headline(result) and "another thread is in `save`" in headline(result)


@pytest.mark.parametrize(("call", "lasts"), [("pthread_cond_timedwait", ms(20)), ("read", us(5_060))])
def test_other_waits_are_not_the_gil(analyze, call, lasts):
    result = analyze(contending(call, lasts), iteration="step")
    assert result["findings"] and "gil" not in signatures(result)


def serving(call):
    trace = Timeline()
    for _ in range(11):
        in_the_os(call, ms(48))(trace)
        with trace.range("request"):
            compute(trace)
    return trace


@pytest.mark.parametrize("call", ["epoll_wait", "pthread_cond_wait"])
def test_a_server_that_waits_for_load_has_nothing_to_gain_by_it(analyze, call):
    result = analyze(serving(call), iteration="request")
    assert codes(result["findings"]) == ["kernel_bound"] and headline(result).startswith("The program waits 480 ms")
    assert "next request or tick" in headline(result)
    result = analyze(serving("read"), iteration="request")
    assert codes(result["findings"])[0] == "host_bound" and "next request or tick" not in headline(result)


@pytest.mark.parametrize("is_paced", [True, False])
def test_a_loop_that_waits_for_its_next_tick_has_nothing_to_gain_by_it(analyze, is_paced):
    trace = Timeline()
    for number in range(20):
        in_the_os("poll", (number + 1) * ms(40) - trace.now if is_paced else ms(34))(trace)
        with trace.range("step"):
            compute(trace, ms(5) + number * 7 % 5 * us(400))
    result = analyze(trace, iteration="step")
    assert ("next request or tick" in headline(result), "host_bound" in codes(result["findings"])) == (
        is_paced,
        not is_paced,
    )


def test_a_sync_that_seems_to_begin_inside_the_launch_before_it(analyze):
    def body(trace, _):
        with trace.range("fetch"):
            trace.work(ms(30))
        trace.kernel("k", ms(10))
        trace.sync()["start"] -= 1

    assert first_finding(analyze(stepping(body), iteration="step")) == ("host_bound", ["step", "fetch"], 19 * ms(30))


@pytest.mark.parametrize("reads_back", [False, True])
def test_no_graph_is_advised_across_a_readback_in_every_step(analyze, reads_back):
    def body(trace, _):
        for _ in range(12):
            trace.work(us(30))
            trace.kernel("k", us(3))
        reads_back and trace.copy("DtoH", 4, us(2), "pageable")

    result = analyze(stepping(body, 40), iteration="step")
    assert ("CUDA graph" in finding(result, "dispatch_bound")["next_step"]) != reads_back
    assert ("CUDA graph" in analyze.report) != reads_back
