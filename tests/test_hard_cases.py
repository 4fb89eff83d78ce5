"""Call stacks, kernels launched from the device, and Nsight Compute."""

import json
import os
import subprocess
from pathlib import Path

import pytest

import gpuledger
from gpuledger.capture.gpus import probe_machine
from gpuledger.capture.ncu import measure_scope, ncu_flags, read_ncu_report
from gpuledger.config.model import Device, Metrics, Workload
from gpuledger.errors import RunError
from gpuledger.synthetic.timeline import MARK, Timeline, ms, us

from support import NCU, codes, executable, needs_ncu, scope

CALLS = "CUPTI_ACTIVITY_KIND_RUNTIME"


def with_stacks(callers, shift=0, api=None):
    """Each caller launches a kernel, or copies if it is `upload`. Its stack is stored `shift` ids away."""
    trace = Timeline()
    for number, caller in enumerate(callers, 10):
        with trace.range(caller):
            trace.copy("HtoD", 8) if caller == "upload" else trace.kernel(
                "gemm<float>()", ms(1), grid=(len(caller), 1, 1)
            )
        trace.tables[CALLS][-1]["callchainId"] = number
        frames = [
            ("0x7f01", "/opt/nsys/libcupti.so.12"),
            (api or ("cudaMemcpyAsync" if caller == "upload" else "cudaLaunchKernel"), "/home/ada/libcudart.so.12"),
            ("0x4002", "/home/ada/libcudnn.so.9"),
            *((symbol, "/home/ada/app") for symbol in (f"{caller}()", "main", "__libc_start_main")),
        ]
        trace.tables["CUDA_CALLCHAINS"] += [
            {"id": number + shift, "symbol": trace.string(symbol), "module": trace.string(module), "stackDepth": depth}
            for depth, (symbol, module) in enumerate(frames)
        ]
    return trace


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


@pytest.mark.parametrize("options", [{"shift": 2}, {"api": "cudaMalloc"}, {"api": "0x1"}])
def test_stacks_that_cannot_be_verified_are_withheld(analyze, options):
    result = analyze(with_stacks(["encode", "pool"] * 3, **options))
    assert result["kernels"][0]["stacks"] == []
    assert "stacks_unverified" in codes(result["warnings"])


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


def sample_report(name):
    prefix = Path(NCU).parents[1]
    return next(
        path
        for folder in (Path(NCU).parent, *prefix.glob("nsight-compute*"))
        for path in folder.glob(f"extras/samples/*/{name}")
    )


@needs_ncu
def test_the_reader_on_nvidias_sample_reports():
    names = Metrics(scope="any").names

    def read(name):
        (result,) = read_ncu_report(NCU, sample_report(name), names, os.environ | {"LC_ALL": "de_DE.UTF-8"})
        return result["name"], {metric["name"]: metric for metric in result["metrics"]}

    (name, single), (_, double) = read("sobelFloat.ncu-rep"), read("sobelDouble.ncu-rep")
    assert "Sobel" in name and set(single) == set(names)
    assert single["gpu__time_duration.sum"]["unit"] in ("ns", "nsecond")
    # The sample's lesson is that doubles are many times slower; both read the same 4 MiB image.
    assert double["gpu__time_duration.sum"]["value"] > 5 * single["gpu__time_duration.sum"]["value"] > 50_000
    assert single["dram__bytes_read.sum"]["value"] == pytest.approx(4 << 20, rel=0.1)


@needs_ncu
@pytest.mark.parametrize("replay", ["range", "app-range", "kernel"])
def test_the_real_ncu_accepts_our_flags(replay):
    def complaint(flags):
        done = subprocess.run([NCU, *flags, "true"], capture_output=True, text=True)
        return any(sign in done.stdout + done.stderr for sign in ("option", "Invalid", "invalid"))

    flags = ncu_flags(Metrics(scope=["solve", "a/b [0]"], replay=replay))
    assert r"solve/a\/b \[0\]" in flags
    assert not complaint(flags)
    assert complaint([*flags, "--no-such-flag"])


def measure(tmp_path, ncu, **request):
    workload = Workload(name="w", command=["true"])
    request = Metrics(scope="exchange", **request)
    return measure_scope(workload, Device(name="d"), request, tmp_path, tmp_path / "log", ncu=str(ncu), scheduled=False)


@needs_ncu
@pytest.mark.skipif(bool(probe_machine().driver), reason="this machine has a driver")
def test_the_real_ncu_without_a_driver_is_explained(tmp_path):
    with pytest.raises(RunError, match=r"no CUDA driver|measured nothing"):
        measure(tmp_path, NCU)


@pytest.mark.parametrize(
    ("stand_in", "replay", "advice"),
    [
        ("sleep 600", "kernel", "use `replay: range`"),
        ("sleep 600", "range", "raise `timeout`"),
        (
            "echo '==ERROR== ERR_NVGPUCTRPERM - The user does not have permission'; exit 1",
            "range",
            "only administrators",
        ),
        ("true", "range", "measured nothing"),
    ],
)
def test_ncu_failures_are_explained(tmp_path, monkeypatch, stand_in, replay, advice):
    monkeypatch.delenv("GPULEDGER_NCU", raising=False)
    with pytest.raises(RunError, match=advice):
        measure(tmp_path, executable(tmp_path / "ncu", f"#!/bin/sh\n{stand_in}\n"), replay=replay, timeout=1)


@needs_ncu
def test_metrics_and_stacks_join_the_report_and_a_failure_is_retried(project):
    # A STAND-IN for ncu's profiling, which hands back one of NVIDIA's samples. The real ncu reads it.
    ncu = executable(
        project.tools / "ncu",
        f"""#!/bin/sh
        [ "$1" = --import ] && exec "{NCU}" "$@"
        [ -n "$DENIED" ] && echo '==ERROR== ERR_NVGPUCTRPERM' && exit 1
        while [ "$1" != --export ]; do shift; done
        cp "{sample_report("sobelFloat.ncu-rep")}" "$(echo "$2" | sed s/%%/%/g)"
        """,
    )
    with_stacks(["encode"]).save(project.folder / "stacks.sqlite")
    project.write("work.sh", 'cp stacks.sqlite "$STAND_IN_TRACE"')
    project.configure("workloads: [{name: w, command: sh work.sh, backtraces: true, metrics: [{scope: encode}]}]")
    assert "only administrators" in project.snakemake(status=1, GPULEDGER_NCU=ncu, DENIED="1")
    assert "not measured. The driver lets only administrators" in project.text("w/local/report.md")
    assert sorted("--cudabacktrace=kernel:1" in capture["flags"] for capture in project.new_captures()) == [False, True]

    project.snakemake(GPULEDGER_NCU=ncu)
    (measured,) = json.loads(project.text("w/local/analysis.json"))["metrics"]
    assert (measured["path"], measured["covers"], measured["error"]) == (["encode"], "whole range", None)
    for part in ("for the whole range", "`gpu__time_duration.sum`", "`encode()`", "a run of their own"):
        assert part in project.text("w/local/report.md")
    assert project.new_captures() == []
