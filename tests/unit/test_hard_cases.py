"""Call stacks, and kernels launched from the device."""

import pytest

import gpuledger
from gpuledger.synthetic.timeline import MARK, ms, us

from support import codes, scope
from support.stacks import with_stacks


@pytest.mark.parametrize("shift", [0, 1, -1])
@pytest.mark.parametrize("callers", [["upload", "encode", "encode", "upload", "pool"], ["encode", "encode", "pool"]])
def test_stacks_are_matched_to_their_calls(analyze, callers, shift):
    result = analyze(with_stacks(callers, shift))
    assert result["kernels"][0]["stacks"] == [
        {"frames": ["(no symbol, in libcudnn.so.9)", "encode()", "main"], "count": 2, "cumulative_ns": ms(2)},
        {"frames": ["(no symbol, in libcudnn.so.9)", "pool()", "main"], "count": 1, "cumulative_ns": ms(1)},
    ]
    assert ("stack_ids_shifted" in codes(result["warnings"])) == bool(shift)
    assert "`encode()`" in analyze.report


@pytest.mark.parametrize("options", [{"shift": 2}, {"api": "cudaMalloc"}, {"api": "0x1", "shift": 20}])
def test_stacks_that_cannot_be_verified_are_withheld(analyze, options):
    result = analyze(with_stacks(["encode", "pool"] * 3, **options))
    assert result["kernels"][0]["stacks"] == []
    assert "stacks_unverified" in codes(result["warnings"])


@pytest.mark.parametrize("shift", [0, 1, -1])
@pytest.mark.parametrize("api", ["0x1", "cuLaunchKernel", "cuLaunchKernelEx"])
def test_a_stripped_library_keeps_its_stacks(analyze, api, shift):
    result = analyze(with_stacks(["encode", "encode", "pool"], shift, api))
    stacks = [(stack["frames"][-2], stack["count"]) for stack in result["kernels"][0]["stacks"]]
    assert stacks == [("encode()", 2), ("pool()", 1)]


def test_the_kernel_command(analyze, cli):
    analyze(with_stacks(["encode", "encode", "pool"]))
    answer = cli("kernel", "GEMM.*float", analyze.out).output
    for part in ("2    2.00 ms  encode\n", "encode()", "grid 6×1×1, block 128×1×1, 32 registers", "kernel arguments"):
        assert part in answer
    missed = cli("kernel", "gemv", analyze.out)
    assert missed.exit_code == 2 and "nearest are `gemm`" in missed.stderr


def parent_and_child(trace, recorded=True):
    with trace.range("solve"):
        trace.kernel("parent(int)", at=us(10), lasts=us(20)) if recorded else trace.call("cuLaunchKernel")
        trace.sync(overrun=ms(5))
        if not recorded:
            trace.event('gpuledger.child/1 ["child", "parent", 30000, 4900000]', trace.now, None, MARK)
    if recorded:
        trace.event('gpuledger.child/1 ["child", "parent", 30000, 4900000]', trace.now, None, MARK)
    trace.event("gpuledger.child/1 not ours", trace.now, None, MARK)


@pytest.mark.parametrize("recorded", [True, False])
def test_a_child_goes_under_its_parents_scope_and_into_no_total(trace, analyze, recorded):
    parent_and_child(trace, recorded)
    result = analyze(trace, perfetto=True)
    assert result["device_launched"] == [
        {
            "path": ["solve"],
            "name": "child",
            "parent": "parent",
            "count": 1,
            "approximate": True,
            "approximate_ns": ms(4.9),
        }
    ]
    assert scope(result, "solve")["total"]["gpu_busy_ns"] == result["totals"]["gpu_busy_ns"] == us(20) * recorded
    ledger = gpuledger.read_ledger(analyze.out)
    assert (ledger["duration_ns"].sum(), ledger["approximate_ns"].sum()) == (us(20) * recorded, ms(4.9))
    assert ledger["start_ns"].dropna().tolist() == [us(10), us(40)] * recorded
    assert "(approximate)" in analyze.report


@pytest.mark.parametrize(("overrun", "expected"), [(ms(5), [ms(5)]), (us(20), [])])
def test_a_sync_that_outlasts_all_operations_is_pointed_out(trace, analyze, overrun, expected):
    trace.kernel("parent", lasts=ms(30))
    trace.sync(overrun)
    assert [wait["unexplained_ns"] for wait in analyze(trace)["unexplained_waits"]] == expected
    assert ("dynamic parallelism" in analyze.report) == bool(expected)


@pytest.mark.parametrize("host_work", [0, ms(20)])
def test_a_sync_that_begins_after_the_parent_ended_is_not_host_work(trace, analyze, host_work):
    for _ in range(10):
        with trace.range("solve"):
            trace.kernel("parent", lasts=us(15))
            trace.work(us(40))
            trace.sync(ms(10))
        with trace.range("prepare"):
            trace.work(host_work)
    found = [(finding["code"], finding["path"], finding["gain_ns"]) for finding in analyze(trace)["findings"]]
    assert found == [("host_bound", ["prepare"], pytest.approx(9 * host_work, rel=0.001))] * bool(host_work)
