import pytest

import gpuledger
from gpuledger.synthetic.timeline import MARK, PUSH_POP, Timeline, ms, us

from support import codes, message, paths, rows_of, scope

CALLS = "CUPTI_ACTIVITY_KIND_RUNTIME"


def test_ranges_of_one_name_are_separate_scopes(trace, analyze):
    with trace.range("preprocessing"), trace.range("resize"):
        trace.kernel("scale", lasts=ms(3))
    with trace.range("postprocessing"), trace.range("resize"):
        trace.kernel("scale", lasts=ms(1))
        trace.copy("DtoH", 4096)
    result = analyze(trace)
    assert scope(result, "preprocessing", "resize")["self"]["cumulative_kernel_ns"] == ms(3)
    assert scope(result, "postprocessing", "resize")["self"]["cumulative_kernel_ns"] == ms(1)
    assert scope(result, "postprocessing", "resize")["transfers"][0]["bytes"] == 4096
    assert scope(result, "postprocessing")["self"]["kernel_count"] == 0
    assert scope(result, "postprocessing")["total"]["kernel_count"] == 1


def test_overlapping_kernels_keep_the_four_times_apart(trace, analyze):
    with trace.range("pair") as host:
        trace.kernel("spin", stream=1, at=ms(1), lasts=ms(10))
        trace.kernel("spin", stream=2, at=ms(2), lasts=ms(10))
        trace.kernel("spin", stream=2, at=ms(20), lasts=ms(1))
    pair = scope(analyze(trace), "pair")
    assert pair["total"]["cumulative_kernel_ns"] == ms(21)
    assert pair["total"]["gpu_busy_ns"] == ms(12)
    assert pair["gpu_projection"] == {"projected_ns": ms(20), "op_count": 3}
    assert pair["host_ns"] == host["end"] - host["start"] < ms(1)
    assert pair["stream_count"] == 2


def test_the_launch_decides_and_not_when_the_kernel_ran(trace, analyze):
    with trace.range("launcher"):
        trace.kernel("late", at=ms(5))
    with trace.range("bystander"):
        trace.work(ms(10))
    result = analyze(trace)
    assert scope(result, "launcher")["total"]["kernel_count"] == 1
    assert scope(result, "bystander")["gpu_projection"] is None


def test_a_range_must_contain_the_whole_launch(trace, analyze):
    trace.event("outer", 0, us(100))
    trace.event("ends too soon", 10, us(3))
    trace.kernel("k")  # its call lasts from 1 to 6 µs
    assert scope(analyze(trace), "outer")["self"]["kernel_count"] == 1


def test_a_dot_in_a_name_is_not_nesting(trace, analyze):
    with trace.range("a.b"):
        trace.kernel("k")
    with trace.range("a"), trace.range("b"):
        trace.kernel("k")
    assert paths(analyze(trace)) == [("a.b",), ("a",), ("a", "b")]
    assert list(gpuledger.read_ledger(analyze.out)["scope_path"]) == [("a.b",), ("a", "b")]


def test_processes_with_the_same_correlation_ids_stay_apart(trace, analyze):
    for pid, device, lasts in ((100, 0, ms(1)), (200, 1, ms(2))):
        with trace.thread(tid=pid, pid=pid):
            for _ in range(2):
                with trace.range("step"), trace.range(f"rank {device}"):
                    trace.kernel("k", lasts=lasts, device=device)
    result = analyze(trace, iteration="step", warmup=1)
    assert scope(result, "step", "rank 0")["total"]["cumulative_kernel_ns"] == ms(2)
    assert scope(result, "step", "rank 1")["total"]["cumulative_kernel_ns"] == ms(4)
    assert [(it["pid"], it["index"], it["warmup"]) for it in result["iterations"]] == [
        *((100, 0, True), (100, 1, False), (200, 0, True), (200, 1, False))
    ]
    assert result["totals"]["gpu_busy_ns"] == ms(6)
    assert [(p["pid"], p["total"]["gpu_busy_ns"]) for p in result["processes"]] == [(100, ms(2)), (200, ms(4))]
    assert [(d["id"], d["total"]["gpu_busy_ns"]) for d in result["devices"]] == [(0, ms(2)), (1, ms(4))]
    assert "summed over 2 processes" in analyze.report
    assert "Summed over 2 devices" in analyze.report


def test_ranks_that_each_call_their_gpu_device_0(trace, analyze):
    for pid, gpu in ((100, 0), (200, 1)):
        with trace.thread(tid=pid, pid=pid):
            trace.kernel("k", at=ms(1), lasts=ms(5))
        trace.tables["TARGET_INFO_CUDA_DEVICE"].append({"gpuId": gpu, "cudaId": 0, "pid": pid})
    assert analyze(trace)["totals"]["gpu_busy_ns"] == ms(10)


def training_step(trace):
    with trace.range("Batch 0"):
        trace.kernel("forward")
        with trace.range("backward"):
            with trace.thread(tid=101), trace.range("MulBackward"):
                trace.kernel("gradient")
            trace.work(ms(1))


def test_a_helper_thread_is_followed_into_the_iteration(trace, analyze):
    training_step(trace)
    result = analyze(trace, iteration=r"Batch \d+")
    assert paths(result) == [("Batch N",), ("Batch N", "backward"), ("Batch N", "backward", "MulBackward")]
    assert scope(result, "Batch N", "backward")["followed_count"] == result["followed"]["kernel_count"] == 1
    assert result["iterations"][0]["total"]["kernel_count"] == 2
    assert "launched from other threads count" in analyze.report


@pytest.mark.parametrize("options", [{"iteration": r"Batch \d+", "threads": "strict"}, {}])
def test_no_following_when_strict_or_without_iterations(trace, analyze, options):
    training_step(trace)
    result = analyze(trace, **options)
    assert scope(result, "MulBackward")["total"]["kernel_count"] == 1
    assert result["followed"]["kernel_count"] == 0


def test_no_following_when_two_threads_or_another_process_iterate(trace, analyze):
    for tid in (1, 2):
        with trace.thread(tid):
            trace.event("step", 0, ms(1))
    with trace.thread(tid=3, pid=200):
        trace.event("step", 0, ms(3))
    trace.kernel("two candidates")
    trace.work(ms(2))
    trace.kernel("only the other process")
    assert analyze(trace, iteration="step")["unattributed"]["kernel_count"] == 2


def test_a_whole_graph_is_opaque_time_under_its_launch(trace, analyze):
    with trace.range("replay"):
        trace.graph(lasts=ms(4))
    result = analyze(trace)
    total = scope(result, "replay")["total"]
    assert (total["graph_count"], total["cumulative_graph_ns"], total["gpu_busy_ns"]) == (1, ms(4), ms(4))
    assert total["kernel_count"] == 0
    assert "--cuda-graph-trace=node" in message(result, "opaque_graphs")


def test_graph_nodes_are_many_kernels_and_one_launch(trace, analyze):
    with trace.range("replay"):
        launch = trace.call("cudaGraphLaunch_v10000")
        for _ in range(3):
            trace.kernel("node", launch=launch)
    replay = scope(analyze(trace), "replay")
    assert (replay["total"]["kernel_count"], replay["host"]["launch_count"], replay["host"]["launch_ns"]) == (
        3,
        1,
        us(5),
    )


def test_unattributed_work_is_split_by_reason(trace, analyze):
    trace.kernel("outside", lasts=ms(1))
    with trace.range("range"):
        trace.kernel("orphan", lasts=ms(2))
        trace.tables[CALLS].pop()
        trace.copy("UnifiedHtoD", 4096)
        trace.copy("UnifiedDtoH", 8192)["correlationId"] = 0
        trace.call("cudaGetDevice")["correlationId"] = 0
    result = analyze(trace)
    reasons = result["unattributed_by_reason"]
    assert reasons["outside_ranges"]["cumulative_kernel_ns"] == ms(1)
    assert reasons["launch_not_recorded"]["cumulative_kernel_ns"] == ms(2)
    assert reasons["unified_memory"]["transfer_bytes"] == 12288
    assert result["unattributed"] == result["totals"]
    assert "launch_not_recorded" in codes(result["warnings"])


def test_of_duplicate_calls_the_outermost_decides(trace, analyze):
    trace.event("outer", 0, us(100))
    trace.event("fits only the inner row", us(1), us(6))
    trace.kernel("k")
    trace.tables[CALLS].append(trace.tables[CALLS][0] | {"start": 500, "end": us(7), "eventClass": 67})
    result = analyze(trace)
    assert result["totals"]["kernel_count"] == scope(result, "outer")["self"]["kernel_count"] == 1
    assert result["host"]["launch_ns"] == 6_500


def test_a_batched_copy_counts_each_copy_and_its_bytes_once(trace, analyze):
    trace.copy("HtoD", 8_000)["copyCount"] = 8
    row = analyze(trace)["transfers"][0]
    assert (row["count"], row["bytes"], row["median_bytes"]) == (8, 8_000, 1_000)


def test_crossing_ranges(trace, analyze):
    trace.event("first", 0, ms(10))
    trace.event("second", ms(5), ms(15))
    for at in (1, 7, 12):
        trace.now = ms(at)
        trace.kernel(f"at_{at}")
    result = analyze(trace)
    booked = {tuple(s["path"]): [k["name"] for k in s["kernels"]] for s in result["scopes"]}
    assert booked == {("first",): ["at_1"], ("first", "second"): ["at_7"], ("second",): ["at_12"]}
    assert scope(result, "first", "second")["host_ns"] == ms(5)


def test_an_unclosed_range_runs_to_the_end(trace, analyze):
    trace.event("never popped", 0, None, PUSH_POP)
    trace.kernel("k", at=ms(1), lasts=ms(1))
    result = analyze(trace)
    assert (scope(result, "never popped")["host_ns"], result["unattributed"]["kernel_count"]) == (ms(2), 0)
    assert "unclosed_ranges" in codes(result["warnings"])


def test_identical_intervals_nest_in_one_order(analyze):
    for names in (("a", "b"), ("b", "a")):
        trace = Timeline()
        for name in names:
            trace.event(name, 0, ms(1))
        trace.kernel("k")
        assert scope(analyze(trace), "a", "b")["self"]["kernel_count"] == 1


def test_a_mark_is_no_scope_and_a_range_counts_on_the_thread_that_began_it(trace, analyze):
    trace.event("a mark", 0, None, MARK)
    moved = trace.event("handed over", 0, ms(1))
    moved["endGlobalTid"] = moved["globalTid"] + 1
    kept = trace.event("kept", 0, ms(1))
    kept["endGlobalTid"] = kept["globalTid"]
    trace.kernel("k")
    result = analyze(trace)
    assert (scope(result, "handed over", "kept")["self"]["kernel_count"], codes(result["warnings"])) == (
        1,
        ["synthetic", "too_short"],
    )
    result = analyze(trace, threads="strict", raw_names=True)
    assert paths(result) == [("kept",)]
    assert "cross_thread_ranges" in codes(result["warnings"])


def test_domains_are_per_process_and_strings_may_be_registered(trace, analyze):
    for pid, domain in ((100, "NCCL"), (200, "TensorRT")):
        with trace.thread(pid, pid), trace.range("run", domain=domain, registered=True), trace.range("plain"):
            trace.kernel("k")
    assert [path for path in paths(analyze(trace)) if len(path) == 2] == [
        ("NCCL:run", "plain"),
        ("TensorRT:run", "plain"),
    ]


def test_bad_timestamps_count_without_time(trace, analyze):
    trace.work(ms(50))
    with trace.range("r"):
        trace.kernel("k", lasts=ms(1))
        trace.kernel("k").update(start=0, end=0)
        trace.kernel("k").update(start=0)
        trace.kernel("k").update(start=ms(90), end=ms(80))
    trace.event("backwards", ms(9), ms(1))
    result = analyze(trace)
    assert (result["totals"]["kernel_count"], result["totals"]["cumulative_kernel_ns"]) == (4, ms(1))
    assert scope(result, "r")["gpu_projection"]["projected_ns"] == result["kernels"][0]["min_ns"] == ms(1)
    assert paths(result) == [("r",)]
    assert codes(result["warnings"]).count("invalid_timestamps") == 2


@pytest.mark.parametrize(
    "table",
    [
        CALLS,
        "NVTX_EVENTS",
        "StringIds",
        "TARGET_INFO_GPU",
        *(f"CUPTI_ACTIVITY_KIND_{k}" for k in ("KERNEL", "MEMCPY", "MEMSET")),
    ],
)
def test_any_table_may_be_absent(trace, analyze, table):
    with trace.range("step"):
        trace.kernel("k")
        trace.copy("HtoD", 64)
        trace.memset(64)
        trace.sync()
    trace.tables[table] = []
    totals = analyze(trace, iteration="step", perfetto=True)["totals"]
    counts = [totals[f"{kind}_count"] for kind in ("kernel", "transfer", "memset")]
    assert counts == [not table.endswith(kind) for kind in ("KERNEL", "MEMCPY", "MEMSET")]


def test_an_empty_capture_is_cpu_only(trace, analyze):
    assert analyze(trace)["status"] == "cpu_only"


def test_calls_that_launch_nothing_leave_a_capture_cpu_only(trace, analyze):
    with trace.range("load"):
        trace.call("cudaGetDeviceCount_v3020")
        trace.call("cuLaunchHostFunc")
        trace.work(ms(4))
    assert analyze(trace)["status"] == "cpu_only"
    assert "1 | 4.01 ms | 4.01 ms | 100.0% | load" in rows_of(analyze.report)


@pytest.mark.parametrize(
    "call", ["cudaLaunchKernel_v7000", "cuLaunchKernelEx", "cudaMemcpyAsync_v3020", "cudaGraphLaunch"]
)
def test_launches_without_gpu_rows_are_not_cpu_only(trace, analyze, call):
    trace.call(call)
    assert analyze(trace)["status"] == "gpu_activity_missing"
    assert "not measurements" in analyze.report


def test_lost_launches_are_counted_but_not_those_captured_into_a_graph(trace, analyze):
    trace.kernel("k")
    for call in ("cudaStreamBeginCapture_v10000", "cudaLaunchKernel_v7000", "cudaStreamEndCapture_v10000"):
        trace.call(call)
    assert "launches_without_operations" not in codes(analyze(trace)["warnings"])
    trace.call("cudaLaunchKernel_v7000")
    assert "for 1 kernel or graph launch," in message(analyze(trace), "launches_without_operations")


def test_lost_events_are_passed_on_and_routine_warnings_are_not(trace, analyze):
    with trace.range("r"):
        trace.kernel("k")
    texts = [
        "Not all NVTX events might have been collected.",
        "CUDA profiling might have not been started correctly.",
        "Some events (80) were lost. Try lowering the sampling rate.",
        *(f"Number of incomplete CUPTI events dropped: {count}." for count in range(1, 50)),
    ]
    trace.tables["DIAGNOSTIC_EVENT"] = [{"severity": 2, "text": text} for text in texts]
    result = analyze(trace)
    assert codes(result["warnings"]) == ["synthetic", "events_lost", "too_short"]
    assert "49 times" in message(result, "events_lost")
