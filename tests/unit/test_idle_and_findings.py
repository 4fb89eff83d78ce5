import pytest

from gpuledger.synthetic.timeline import Timeline, ms, us

from support import codes, scope


def test_idle_time_is_split_by_the_hosts_scope_and_by_cause(trace, analyze):
    trace.kernel("first", at=us(10), lasts=us(90))
    trace.event("load", us(100), us(400))
    trace.event("launch", us(400), us(600))
    trace.now = us(495)
    trace.kernel("second", at=us(502), lasts=us(98))  # its launch call returns at 500 µs
    result = analyze(trace)
    assert scope(result, "load")["idle"] == {
        "not_launched_ns": us(300),
        "after_sync_ns": 0,
        "queued_ns": 0,
        "unknown_ns": 0,
    }
    assert (scope(result, "launch")["idle"]["not_launched_ns"], scope(result, "launch")["idle"]["queued_ns"]) == (
        us(100),
        us(2),
    )
    assert (result["window"]["window_ns"], result["window"]["busy_ns"], result["window"]["idle_ns"]) == (
        us(590),
        us(188),
        us(402),
    )


def test_a_sync_is_blamed_only_for_as_long_as_it_blocked(trace, analyze):
    trace.kernel("first", lasts=ms(1))
    trace.sync(overrun=us(2))
    trace.work(ms(5))
    trace.kernel("second")
    causes = analyze(trace)["window"]["by_cause"]
    assert (causes["after_sync_ns"], causes["not_launched_ns"]) == (ms(1) + us(2), ms(4) + us(5))


def test_idle_time_before_an_unrecorded_launch_has_no_cause(trace, analyze):
    for at in (1, 9):
        trace.kernel("k", at=ms(at), lasts=ms(1))
    trace.tables["CUPTI_ACTIVITY_KIND_RUNTIME"] = []
    assert analyze(trace)["window"]["by_cause"]["unknown_ns"] == ms(7)
    assert "idle for 7.00 ms of unknown cause" in analyze.report


def test_the_window_starts_after_warmup(trace, analyze):
    for wait in (ms(500), ms(1), ms(1)):
        with trace.range("step"):
            trace.kernel("k", lasts=us(10))
            trace.work(wait)
    assert analyze(trace, iteration="step", warmup=1)["window"]["window_ns"] < ms(2)


def test_what_launching_and_waiting_cost(trace, analyze):
    with trace.range("outer"):
        with trace.range("inner"):
            for lasts in (10, 20, 90):
                trace.kernel("k", lasts=us(lasts))
        wait = trace.sync()
        # The driver's call inside the runtime's is the same wait.
        trace.call("cuCtxSynchronize", 0).update(start=wait["start"] + 1, end=wait["end"] - 1)
        trace.copy("DtoH", 64, lasts=us(30), host="pageable")
        trace.copy("DtoH", 640)
    result = analyze(trace)
    inner, outer = scope(result, "outer", "inner")["host"], scope(result, "outer")["host"]
    # Launched at 5, 10 and 15 µs, they start at 5, 15 and 35.
    assert (inner["launch_count"], inner["launch_ns"], inner["median_queue_delay_ns"]) == (3, us(15), us(5))
    assert (outer["launch_count"], outer["median_kernel_ns"]) == (5, us(20))
    assert (outer["sync_count"], outer["sync_ns"]) == (1, wait["end"] - wait["start"])
    assert outer["blocking_copy_ns"] == us(5 + 30 + 1)


def loop(body, count=10):
    trace = Timeline()
    for number in range(count):
        with trace.range("step"):
            body(trace, number)
    trace.sync()
    return trace


def host_work(load):
    def body(trace, _):
        with trace.range("load"):
            trace.work(load)
        trace.kernel("k", lasts=ms(1))

    return loop(body)


def many_kernels(lasts, count=100):
    def body(trace, _):
        with trace.range("layers"):
            for _ in range(count):
                trace.kernel("k", lasts=lasts)

    return loop(body)


def copies(size, count, host="pinned", lasts=us(3), direction="DtoH"):  # noqa: B008
    def body(trace, _):
        with trace.range("compute"):
            trace.kernel("k", lasts=ms(1))
        with trace.range("read"):
            for _ in range(count):
                trace.copy(direction, size, lasts, host)

    return loop(body)


def syncs(kernel):
    def body(trace, _):
        trace.kernel("k", lasts=kernel)
        with trace.range("item"):
            trace.sync()
        trace.work(us(60))

    return loop(body, 20)


def migrations(lasts):
    def body(trace, _):
        with trace.range("touch"):
            kernel = trace.kernel("k", lasts=ms(1))
        trace.copy("UnifiedHtoD", 1 << 20, lasts, at=kernel["start"] + 1, stream=9)

    return loop(body)


def spikes(slow):
    def body(trace, number):
        trace.kernel("k", lasts=slow if number in (4, 6, 13, 19) else ms(10))
        trace.sync()

    return loop(body, 20)


FEW_TINY_KERNELS = many_kernels(us(1), 4)
CASES = [
    ("host_bound", ["step", "load"], host_work(ms(5)), host_work(ms(0.9))),
    ("dispatch_bound", ["step", "layers"], many_kernels(us(2)), many_kernels(us(50))),
    ("dispatch_bound", ["step", "layers"], many_kernels(us(1), 6), FEW_TINY_KERNELS),
    ("small_transfers", ["step", "read"], copies(16, 300), copies(4_800, 1)),
    ("small_transfers", ["step", "read"], copies(65_536, 100), copies(65_537, 100)),
    ("pageable_transfers", ["step", "read"], copies(10**7, 1, "pageable", ms(1)), copies(10**7, 1, "pinned", ms(1))),
    ("sync_stall", ["step", "item"], syncs(us(100)), syncs(ms(10))),
    ("unified_memory_migration", ["step", "touch"], migrations(us(500)), migrations(us(5))),
    ("unstable_iterations", ["step"], spikes(ms(20)), spikes(ms(12))),
]


@pytest.mark.parametrize(("code", "path", "sick", "healthy"), CASES, ids=[case[0] for case in CASES])
def test_both_sides_of_each_rule(analyze, code, path, sick, healthy):
    first = next(one for one in analyze(sick, iteration="step")["findings"] if one["code"] != "kernel_bound")
    assert (first["code"], first["path"]) == (code, path)
    assert first["gain_ns"] > 0 and first["evidence"] and first["threshold"] and first["next_step"]
    # Something bounds every run. A host that does nothing but launch a few kernels of 1 µs is that bound.
    bound = "host_bound" if healthy is FEW_TINY_KERNELS else "kernel_bound"
    assert set(codes(analyze(healthy, iteration="step")["findings"])) <= {bound}


def test_findings_are_ranked_by_their_gain(analyze):
    def body(trace, _):
        with trace.range("load"):
            trace.work(ms(20))
        with trace.range("upload"):
            trace.copy("HtoD", 10**7, ms(2), "pageable")

    findings = analyze(loop(body))["findings"]
    assert codes(findings)[:2] == ["host_bound", "pageable_transfers"]
    assert findings[0]["gain_ns"] == 9 * (ms(20) + 200)  # between the ten copies
    assert analyze.report.split("\n\n")[2].startswith("**Host bound in `step.load`: up to 180 ms")


def test_thresholds_are_configurable(analyze):
    assert analyze(host_work(ms(5)), config="thresholds: {min_share: 0.9}")["findings"] == []
    assert codes(
        analyze(spikes(ms(12)), config="thresholds: {unstable_ratio: 1.1, busy_share: 1}", iteration="step")["findings"]
    ) == ["unstable_iterations"]
