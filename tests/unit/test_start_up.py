import pytest

from gpuledger.synthetic.timeline import Timeline, ms, us

from support import codes, finding


def steps(trace, count=20, host=0, before=lambda number: None):
    for number in range(count):
        with trace.range("step"):
            before(number)
            trace.work(host)
            trace.kernel("k", lasts=ms(5))
            trace.sync()
    return trace


def causes(analysis):
    return [(one["name"], one.get("purpose"), one["host_ns"]) for one in finding(analysis, "startup_cost")["host"]]


@pytest.mark.parametrize("options", [{}, {"iteration": "step"}, {"find_iterations": True}], ids=str)
@pytest.mark.parametrize(
    ("call", "purpose"),
    [
        ("cuLibraryLoadData", "loading code"),
        ("cudaHostAlloc_v3020", "allocating"),
        ("cudaGraphInstantiate_v12000", "building a graph"),
    ],
)
def test_a_one_off_call_is_named_and_is_no_host_work(trace, analyze, options, call, purpose):
    trace.call("cudaFree_v3020", ms(200))
    trace.memset(100)
    trace.call(call, ms(80))
    result = analyze(steps(trace), **options)
    assert codes(result["findings"]) == ["kernel_bound", "startup_cost"]
    assert causes(result)[:2] == [("cudaFree", "creating the context", ms(200)), (call.split("_")[0], purpose, ms(80))]
    assert finding(result, "startup_cost")["gain_ns"] == pytest.approx(ms(280), abs=us(20))


@pytest.mark.parametrize("call", ["cudaMalloc", "cuModuleLoadData"])
def test_the_same_call_in_every_step_is_the_loops_own_cost(trace, analyze, call):
    result = analyze(steps(trace, before=lambda _: trace.call(call, ms(20))), iteration="step")
    first = result["findings"][0]
    assert (first["code"], first["host"][0]["name"], first["host"][0]["host_ns"]) == ("host_bound", call, 19 * ms(20))
    assert ("Probably recompiling" if "Module" in call else f"Mostly in `{call}`") in analyze.report


def test_a_loop_with_no_set_up_has_no_start_up_cost(trace, analyze):
    for _ in range(20):
        with trace.range("load"):
            trace.work(ms(30))
        steps(trace, 1)
    for options in ({}, {"iteration": "step"}):
        assert codes(analyze(trace, **options)["findings"]) == ["host_bound"]
        assert "the host spends 30.0 ms, mostly in `load`" in analyze.report


def test_slow_first_launches(trace, analyze):
    for name in "abc":
        trace.kernel(name, launch=trace.call("cudaLaunchKernel", ms(40)))
    for name in "abc" * 3:
        trace.kernel(name, lasts=us(30))
    result = analyze(trace)
    assert result["findings"][0]["code"] == "startup_cost" and "host_bound" not in codes(result["findings"])
    assert causes(result)[0] == ("cudaLaunchKernel", "first launches", pytest.approx(ms(120), abs=us(30)))


@pytest.mark.parametrize(("name", "domain"), [("XlaCompile:#module=f#", "TSL"), ("ncclCommInitRank", "NCCL")])
def test_a_librarys_start_in_mid_run(trace, analyze, name, domain):
    steps(trace, 10)
    with trace.range(name, domain):
        trace.work(ms(900))
    result = analyze(steps(trace, 10))
    assert codes(result["findings"]) == ["startup_cost", "kernel_bound"]
    assert causes(result)[0][0] == f"{domain}:{name.partition(':')[0]}"


def test_the_profilers_own_work(trace, analyze):
    steps(trace, 10)
    trace.host_event("PROFILER_OVERHEAD", "CUPTI Buffer flush", trace.now, trace.now + ms(50))
    trace.work(ms(50))
    result = analyze(steps(trace, 10))
    assert "host_bound" not in codes(result["findings"])
    assert finding(result, "startup_cost")["host"][0] == {
        "kind": "profiler",
        "name": "CUPTI Buffer flush",
        "host_ns": ms(50),
    }


def test_a_long_set_up_does_not_hide_a_loop_that_starves(trace, analyze):
    trace.copy("HtoD", 10**9, ms(100), "pageable")
    trace.work(ms(20_000))
    result = analyze(steps(trace, host=ms(15)))
    assert codes(result["findings"]) == ["host_bound", "startup_cost"]
    assert result["findings"][0]["gain_ns"] == pytest.approx(19 * ms(15), rel=0.01)
    assert result["steady"]["window_ns"] == pytest.approx(20 * ms(5) + 19 * ms(15), rel=0.01)


def test_a_warm_up_pass_is_set_apart_and_is_not_instability(trace, analyze):
    steps(trace, 12, before=lambda number: number < 2 and trace.kernel("ampere_sgemm_autotune", lasts=ms(100)))
    result = analyze(trace, iteration="step")
    assert (result["suggested_warmup"], codes(result["findings"])) == (2, ["kernel_bound", "startup_cost"])
    assert finding(result, "startup_cost")["gain_ns"] == pytest.approx(ms(200), rel=0.001)
    assert [one["warmup"] for one in result["iterations"]] == [True] * 2 + [False] * 10
    assert result["found_warmup"] == 2 and "To measure all, use `--warmup 0`" in analyze.report
    assert not any(one["warmup"] for one in analyze(trace, iteration="step", warmup=0)["iterations"])
    assert analyze(trace, iteration="step", warmup=2)["suggested_warmup"] is None
    assert analyze(steps(Timeline()), iteration="step")["suggested_warmup"] is None


def test_time_before_the_first_iteration_is_shown_without_a_gpu_too(trace, analyze):
    with trace.range("read the corpus"):
        trace.work(ms(700))
    for _ in range(3):
        with trace.range("step"):
            trace.work(ms(1))
    before = analyze(trace, iteration="step")["margins"]["before_first_iteration"]
    assert before == {"host_ns": ms(700) + 300, "path": ["read the corpus"]}
    assert "Before the first iteration, the host spends 700 ms, mostly in `read the corpus`." in analyze.report


@pytest.mark.parametrize(
    "kernels",
    [
        [("flash_fwd", 800)] + [("gemv", 4)] * 29,
        [("solve", 100 * 0.9**number) for number in range(40)],
        [("render", 50)] * 15 + [("render", 5)] * 25,
    ],
    ids=["a prefill", "work that shrinks", "a heavy phase"],
)
def test_real_work_at_the_beginning_is_no_warm_up(trace, analyze, kernels):
    for name, lasts in kernels:
        with trace.range("step"):
            trace.kernel(name, lasts=ms(lasts))
            trace.sync()
    result = analyze(trace, find_iterations=True)
    assert result["suggested_warmup"] is None and "startup_cost" not in codes(result["findings"])
    assert result["critical_path"]["kernels"][0]["name"] == kernels[0][0]
    assert result["steady"]["busy_ns"] == sum(ms(lasts) for _, lasts in kernels)


def test_much_work_before_a_found_loop_is_no_set_up(trace, analyze):
    trace.kernel("factorize", lasts=ms(150))
    trace.sync()
    steps(trace)
    assert codes(analyze(trace, find_iterations=True)["findings"]) == ["kernel_bound"]
    assert "`factorize` takes 60.0%" in analyze.report
    assert "startup_cost" in codes(analyze(trace, iteration="step")["findings"])


@pytest.mark.parametrize(("lasts", "is_said"), [(900, True), (10, False)])
def test_the_headline_says_when_most_time_comes_after_the_gpus_work(trace, analyze, lasts, is_said):
    with steps(trace).range("write"):
        trace.work(ms(lasts))
    analyze(trace)
    assert ("of the time passes after the GPU's last operation, in `write`.**" in analyze.report) == is_said
