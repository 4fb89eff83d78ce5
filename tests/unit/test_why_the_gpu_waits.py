import pytest

from gpuledger.synthetic.timeline import Timeline, ms, us

from support import codes, finding, rows_of, scope


def repeat(body, count=10, trace=None):
    trace = trace or Timeline()
    for number in range(count):
        with trace.range("step"):
            body(trace, number)
    return trace


def test_the_table_of_calls(trace, analyze):
    trace.kernel("k", lasts=ms(3))
    trace.kernel("k", launch=trace.call("cudaLaunchKernel_ptsz_v7000", us(9)), lasts=ms(1))
    trace.sync(overrun=0)
    assert analyze(trace)["calls"] == [
        {"name": "cudaDeviceSynchronize", "count": 1, "host_ns": us(3991), "max_ns": us(3991), "waiting_ns": us(3991)},
        {"name": "cudaLaunchKernel", "count": 2, "host_ns": us(14), "max_ns": us(9), "waiting_ns": 0},
    ]
    assert "2 | 14.0 µs | 0 | 9.00 µs | cudaLaunchKernel" in rows_of(analyze.report)


def loading(name="load", os_call=None):
    def body(trace, _):
        with trace.range("data"), trace.range(name):
            if os_call:
                trace.host_event("OSRT_API", os_call, trace.now + ms(2), trace.now + ms(20))
            trace.work(ms(20))
        trace.kernel("k", lasts=ms(1))

    return repeat(body)


@pytest.mark.parametrize(
    ("os_call", "advice"),
    [("pread64", "files"), ("nanosleep", "sleeps"), ("sem_timedwait", "another thread"), (None, "add `osrt`")],
)
def test_the_advice_follows_what_the_host_did(analyze, os_call, advice):
    first = analyze(loading(os_call=os_call))["findings"][0]
    assert advice in first["next_step"]
    if os_call:
        assert first["host"][0] == {"kind": "os_call", "name": os_call, "host_ns": 9 * ms(18)}
    assert sum(activity["host_ns"] for activity in first["host"]) == first["evidence"]["idle_ns"]
    assert first["gain_ns"] == pytest.approx(9 * ms(19), rel=0.001)  # the kernel's 1 ms would still pass


def test_nobody_is_told_to_start_the_workers_that_they_have(analyze):
    many, one = (
        analyze(loading(f"enumerate(DataLoader)#_{kind}DataLoaderIter.__next__"))["findings"][0]
        for kind in ("MultiProcessing", "SingleProcess")
    )
    assert "already uses worker processes" in many["cause"] and "num_workers" not in many["next_step"]
    assert "num_workers" in one["next_step"] and one["path"] == ["step", "data"]


@pytest.mark.parametrize(
    ("cause", "prefetches", "advice"),
    [(2, False, "Prefetch with"), (2, True, "prefetches already"), (1, True, "Move less"), (4, False, "does not fit")],
)
def test_nor_to_prefetch_what_they_prefetch(analyze, cause, prefetches, advice):
    def body(trace, _):
        if prefetches:
            trace.call("cudaMemPrefetchAsync_v8000")
        trace.copy("UnifiedHtoD", 1 << 20, ms(1))["migrationCause"] = cause
        trace.kernel("k", lasts=ms(1))

    assert advice in finding(analyze(repeat(body)), "unified_memory_migration")["next_step"]


def releasing(release):
    def body(trace, _):
        trace.kernel("k", lasts=ms(5))
        with trace.range("release"):
            release(trace)
        trace.work(ms(4))

    return repeat(body)


@pytest.mark.parametrize("name", ["cudaFree", "cuMemFree", "cudaFreeHost", "cudaHostUnregister"])
def test_a_wait_that_hides_in_a_free(analyze, name):
    result = analyze(releasing(lambda trace: trace.sync().update(nameId=trace.string(name))))
    synced = analyze(releasing(Timeline.sync))
    assert scope(result, "step", "release")["host"] == scope(synced, "step", "release")["host"]
    assert scope(result, "step", "release")["host"]["sync_ns"] == 10 * (ms(5) + us(2) - 100)
    ranked = [[(f["code"], f["path"], f["gain_ns"]) for f in one["findings"]] for one in (result, synced)]
    assert ranked[0] == ranked[1] and ranked[0][0][:2] == ("sync_stall", ["step", "release"])
    assert name in result["findings"][0]["next_step"]
    assert ("cudaFreeAsync" in result["findings"][0]["next_step"]) == name.endswith("Free")


@pytest.mark.parametrize(
    "release",
    [
        lambda trace: trace.call("cudaFree", ms(1)),  # returns while the kernel runs
        lambda trace: (trace.work(ms(6)), trace.call("cudaFree", ms(3))),  # slow on an idle GPU
        lambda trace: trace.call("cudaFreeAsync", ms(5)),
    ],
    ids=["early", "idle", "async"],
)
def test_a_free_that_did_not_wait(analyze, release):
    assert analyze(releasing(release))["host"]["sync_count"] == 0


@pytest.mark.parametrize("is_recorded", [True, False])
def test_a_full_queue_is_no_host_cost(trace, analyze, is_recorded):
    for number in range(400):
        call = trace.call("cudaLaunchKernel", ms(1) if number >= 200 else us(10))
        trace.kernel("k", lasts=ms(1), launch=call)
        if is_recorded and number >= 200:
            trace.host_event("CUPTI_ACTIVITY_KIND_OVERHEAD", "Command Buffer Full", call["start"] + us(10), call["end"])
    result = analyze(trace)
    assert (result["host"]["launch_ns"], result["host"]["queue_full_ns"]) == (400 * us(10), 200 * us(990))
    assert result["calls"][0]["waiting_ns"] == 200 * us(990) and codes(result["findings"]) == ["kernel_bound"]


def test_slow_launches_into_an_empty_queue_are(analyze):
    result = analyze(repeat(lambda trace, _: trace.kernel("k", launch=trace.call("cudaLaunchKernel", ms(1))), 200))
    assert (result["host"]["queue_full_ns"], result["findings"][0]["host"][0]["name"]) == (0, "cudaLaunchKernel")


def test_a_sync_is_not_the_cause_of_a_slow_loader(analyze):
    def body(trace, _):
        trace.kernel("k", lasts=ms(3_000))
        trace.sync()
        with trace.range("load"):
            trace.work(ms(2_000))

    result = analyze(repeat(body))
    assert (codes(result["findings"]), result["findings"][0]["path"]) == (["host_bound"], ["step", "load"])
    assert "take turns" in result["findings"][0]["message"]


@pytest.mark.parametrize(("every", "is_said"), [(1, True), (2, False)])
def test_a_sync_after_every_kernel(analyze, every, is_said):
    def body(trace, number):
        trace.kernel(f"k{number % 10}", lasts=us(300))
        number % every or trace.sync()

    result = analyze(repeat(body, 100))
    assert ("after every one of its 100 kernels" in analyze.report) == is_said
    assert [(f["code"], f["gain_ns"]) for f in result["findings"]] == [("sync_stall", 99 * us(6.3))] * is_said


def queued(gap, lasts, as_graph=False):
    trace = Timeline()
    graph = as_graph and trace.call("cudaGraphLaunch")
    for number in range(200):
        trace.kernel("k", at=ms(2) + number * (lasts + gap), lasts=lasts, launch=graph)
    return trace


def test_gaps_between_queued_kernels(analyze):
    first = analyze(queued(us(3), us(2)))["findings"][0]
    assert (first["code"], first["gain_ns"]) == ("launch_latency", 199 * us(3))
    assert "replay them as a CUDA graph" in first["next_step"]
    assert "graphs already" in analyze(queued(us(3), us(2), as_graph=True))["findings"][0]["next_step"]
    assert codes(analyze(queued(us(3), us(200)))["findings"]) == ["kernel_bound"]


def test_long_waits_of_queued_work(analyze):
    (first,) = analyze(queued(ms(1), ms(1)))["findings"]
    assert (first["code"], first["gain_ns"]) == ("queue_stall", 199 * ms(1))
    assert codes(analyze(queued(us(200), ms(10)))["findings"]) == ["kernel_bound"]


def test_a_host_that_barely_keeps_up_is_not_launch_latency(trace, analyze):
    for _ in range(200):
        trace.kernel("k", at=trace.now + us(13), lasts=us(1))
    assert codes(analyze(trace)["findings"]) == ["dispatch_bound"]


def on_gpus(starts):
    trace = Timeline()
    for device, start in enumerate(starts):
        with trace.thread(device + 1, pid=device + 1, at=start):
            for _ in range(10):
                trace.kernel("k", lasts=ms(1), device=device)
                trace.work(ms(20))
    return trace


@pytest.mark.parametrize(
    ("starts", "gain"), [([0] * 4, 9 * ms(19)), ([0, ms(200)], 18 * ms(19))], ids=["at once", "in turn"]
)
def test_a_gain_is_wall_clock_time(analyze, starts, gain):
    result = analyze(on_gpus(starts))
    assert result["findings"][0]["gain_ns"] == pytest.approx(gain, rel=0.001)
    assert result["findings"][0]["gain_ns"] < result["span_ns"]


def test_a_gpu_that_is_barely_used_holds_nothing_up(trace, analyze):
    for number in range(20):
        trace.kernel("k", lasts=ms(10))
        trace.work(ms(9.99))
        number % 4 or trace.kernel("tick", device=1)
    assert codes(analyze(trace)["findings"]) == ["kernel_bound"]


def test_pinning_saves_only_the_difference(analyze):
    """10 GB/s against 25."""

    def body(trace, _):
        trace.copy("HtoD", 10**7, ms(1), "pageable")
        trace.kernel("k", lasts=ms(2))

    assert finding(analyze(repeat(body)), "pageable_transfers")["gain_ns"] == pytest.approx(10 * us(600), rel=0.01)
    measured = repeat(body)
    measured.copy("HtoD", 10**7, us(800))
    assert finding(analyze(measured), "pageable_transfers")["gain_ns"] == pytest.approx(10 * us(200), rel=0.03)


def test_copies_that_kernels_hide_cost_nothing(trace, analyze):
    trace.kernel("k", lasts=ms(20))
    for _ in range(10):
        trace.copy("HtoD", 10**7, ms(1), "pageable", stream=8)
    assert codes(analyze(trace)["findings"]) == ["kernel_bound"]


@pytest.mark.parametrize(("kind", "name"), [("kernel", "solve"), ("call", "cudaMalloc"), ("scope", "step.save")])
def test_an_unstable_iteration_says_what_differed(analyze, kind, name):
    def body(trace, number):
        extra = {kind: ms(10 + number) * (number in (3, 5, 12, 18))}
        trace.kernel("prepare", lasts=ms(2))
        trace.kernel("solve", lasts=ms(3) + extra.get("kernel", 0))
        trace.sync()
        trace.call("cudaMalloc", us(10) + extra.get("call", 0))
        with trace.range("save"):
            trace.work(us(10) + extra.get("scope", 0))

    unstable = finding(analyze(repeat(body, 20), iteration="step"), "unstable_iterations")
    first = unstable["differences"][0]
    assert (first["kind"], first["name"], first["slowest_ns"] - first["typical_ns"]) == (kind, name, ms(28))
    assert "number 18 of process 100" in unstable["message"] and f"`{name}` took 28.0 ms more" in unstable["message"]


def test_an_iteration_in_which_every_kernel_is_slower(analyze):
    def body(trace, number):
        for kernel in range(8):
            trace.kernel(f"k{kernel}", lasts=ms(3 if number in (3, 5, 12, 18) else 1))
        trace.sync()

    first = finding(analyze(repeat(body, 20), iteration="step"), "unstable_iterations")["differences"][0]
    assert first == {"kind": "kernel", "name": "all kernels", "slowest_ns": ms(24), "typical_ns": ms(8)}


@pytest.mark.parametrize("busy_ms", [20, 5])
def test_a_gpu_that_waits_matters_only_if_its_process_ends_last(trace, analyze, busy_ms):
    for device, (lasts, works) in enumerate([(ms(busy_ms), ms(1)), (ms(5), ms(20))]):
        with trace.thread(device + 1, pid=device + 1):
            for _ in range(10):
                trace.kernel("k", lasts=lasts, device=device)
                trace.work(works)
    first = analyze(trace)["findings"][0]
    assert first["code"] == ("kernel_bound" if busy_ms == 20 else "host_bound")
    assert ("runs through process 2" in first["message"]) == (busy_ms == 5)


@pytest.mark.parametrize("in_turn", [True, False])
def test_gpus_that_take_turns(analyze, in_turn):
    def body(trace, _):
        for device in range(4):
            trace.kernel("k", lasts=ms(5), device=device)
            in_turn and trace.sync()
        trace.sync()

    (first,) = analyze(repeat(body))["findings"]
    assert (first["code"], first["gain_ns"]) == (
        ("serial_gpus", pytest.approx(ms(150), rel=0.01))
        if in_turn
        else ("kernel_bound", pytest.approx(ms(25), rel=0.001))
    )


def test_a_sync_is_not_the_cause_when_the_host_goes_on_to_read(analyze):
    def body(trace, _):
        trace.kernel("k", lasts=ms(10))
        trace.sync()
        trace.host_event("OSRT_API", "read", trace.now, trace.now + ms(8))
        trace.work(ms(8))

    assert codes(analyze(repeat(body))["findings"]) == ["host_bound"]
    assert "Mostly in the OS call `read`.**" in analyze.report


def test_a_producer_thread_is_named(analyze):
    def body(trace, _):
        with trace.range("queue.get"):
            with trace.thread(101):
                with trace.range("decode"):
                    trace.work(ms(20))
                trace.copy("HtoD", 10**6)
            trace.work(ms(20.1))
        trace.kernel("k", lasts=ms(1))

    first = analyze(repeat(body), iteration="step")["findings"][0]
    assert first["cause"] == "The next work came from another thread, which was mostly in `decode`."
