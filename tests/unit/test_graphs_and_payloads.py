from contextlib import ExitStack

import pyarrow.parquet as pq
import pytest

from gpuledger.synthetic.timeline import ms, us

from support import paths, scope


def capture(trace, *around):
    with ExitStack() as stack:
        for name in around:
            stack.enter_context(trace.range(name))
        trace.call("cudaStreamBeginCapture")
        for node, name in enumerate(("mix", "project"), 1):
            with trace.range("layer"), trace.range(name):
                trace.call("cudaLaunchKernel")
                trace.graph_node(node)
        trace.call("cudaStreamEndCapture")
    with trace.range("instantiate"):
        for node in (1, 2):
            trace.graph_node(node + 10)
            trace.graph_node(node + 10, original=node)


def replay(trace, count=4):
    for _ in range(count):
        with trace.range("step"):
            launch = trace.call("cudaGraphLaunch")
            for node, lasts in ((11, 600), (12, 200), (99, 50)):  # the last was captured before the trace began
                trace.kernel("k", lasts=us(lasts), launch=launch)["graphNodeId"] = node
        trace.work(ms(2))


def test_a_node_is_booked_to_the_ranges_of_its_capture_too(trace, analyze):
    with trace.range("main"):
        capture(trace)
        replay(trace)
    result = analyze(trace, iteration="step")
    mix, layer = scope(result, "main", "step", "layer", "mix"), scope(result, "main", "step", "layer")
    assert (mix["total"]["cumulative_kernel_ns"], mix["instances"], mix["host_ns"]) == (us(2400), 4, 0)
    assert layer["gpu_projection"]["projected_ns"] == us(3200) and layer["per_iteration"]["kernel_count"] == 2
    assert scope(result, "main", "step")["self"]["cumulative_kernel_ns"] == us(200)
    assert [iteration["total"]["kernel_count"] for iteration in result["iterations"]] == [3] * 4
    assert scope(result, "main", "layer")["total"]["kernel_count"] == 0
    later = analyze(trace, from_ns="3ms")
    assert scope(later, "main", "step", "layer", "mix")["total"]["kernel_count"] == 2
    assert ("main", "step", "layer") not in paths(analyze(trace, threads="strict", raw_names=True))


@pytest.mark.parametrize(("around", "kept"), [(["bs 8"], ["bs 8"]), (["warmup", "step"], [])])
def test_ranges_around_the_capture(trace, analyze, around, kept):
    capture(trace, *around)
    replay(trace)
    assert scope(analyze(trace), "step", *kept, "layer", "mix")["total"]["kernel_count"] == 4


def test_node_ids_hold_only_within_a_process(trace, analyze):
    capture(trace)
    with trace.thread(5, pid=5):
        replay(trace)
    assert scope(analyze(trace), "step")["self"]["kernel_count"] == 12


def test_payloads_are_kept_exactly(trace, analyze):
    payloads = [{"uint64Value": -1}, {"int64Value": -7}, {}, {"doubleValue": 0.1 + 0.2}, {"jsonText": '{"rank": 3}'}]
    trace.event("a mark", 5, None, kind=34)["int64Value"] = 9
    for number, payload in reversed(list(enumerate(payloads))):
        trace.event("request", ms(number + 1), ms(number + 2)).update(payload)
    analyze(trace)
    stored = pq.read_table(analyze.out / "tables/ranges.parquet")["payload"].to_pylist()[1:]
    assert stored[:3] + stored[4:] == [str(2**64 - 1), "-7", "", '{"rank": 3}'] and float(stored[3]) == 0.1 + 0.2
