"""Nsight Compute: its flags, its reports, and its failures."""

import json
import os
import subprocess
from pathlib import Path

import pytest

from gpuledger.capture.machine.gpus import probe_machine
from gpuledger.capture.profilers.ncu import default_metrics, measure_scope, ncu_flags, read_ncu_report
from gpuledger.common.errors import RunError
from gpuledger.config.model import Device, Metrics, Workload

from support import NCU, executable, needs_ncu
from support.stacks import with_stacks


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
    assert not complaint(flags) and not complaint(ncu_flags(Metrics(kernel=r"\bKernel2\b.*\bgemm\b")))
    assert complaint([*flags, "--no-such-flag"])


@needs_ncu
@pytest.mark.parametrize(
    ("chips", "bytes_metrics"),
    [
        ("gh100", ["dram__bytes_read.sum", "dram__bytes_write.sum"]),
        ("gb202", ["dram__bytes_op_read.sum", "dram__bytes_op_write.sum"]),
        ("ga10b", ["lts__t_bytes.sum"]),
        ("tu104,gb202", ["lts__t_bytes.sum"]),
    ],
)
def test_the_default_metrics_exist_on_the_chip(chips, bytes_metrics):
    def query(*flags):
        return subprocess.check_output([NCU, "--query-metrics", "--chips", *flags], text=True)

    names = default_metrics(query(chips))
    assert names[3:] == bytes_metrics and (chips != "gh100" or names == Metrics(scope="any").names)
    bases = ",".join(name.partition(".")[0] for name in names)
    for chip in chips.split(","):
        assert set(names) <= set(query(chip, "--query-metrics-mode", "suffix", "--metrics", bases).split())


@needs_ncu
def test_ncu_is_tried_again_without_locked_clocks_and_with_app_range(tmp_path, monkeypatch):
    monkeypatch.delenv("GPULEDGER_NCU", raising=False)
    # A STAND-IN for ncu on an RTX 50 that refuses both. The real ncu lists the metrics and reads the report.
    ncu = executable(
        tmp_path / "ncu",
        f"""#!/bin/sh
        [ "$1" = --query-metrics ] && exec "{NCU}" "$@" --chips gb202
        [ "$1" = --import ] && exec "{NCU}" "$@"
        echo "$@" >{tmp_path}/flags
        case "$*" in *"--clock-control none"*) ;; *) echo '==ERROR== Cannot lock GPU clock frequencies'; exit 9;; esac
        case "$*" in *"--replay-mode range"*) echo '==ERROR== Unsupported API during capture'; exit 9;; esac
        cp "{sample_report("sobelFloat.ncu-rep")}" {tmp_path}/metrics.ncu-rep
        """,
    )
    replay, (result,) = measure(tmp_path, ncu, flags="--launch-count=1 --cache-control none")
    flags = (tmp_path / "flags").read_text()
    assert (replay, flags.count("--launch-count")) == ("app-range", 1) and "Sobel" in result["name"]
    assert "--cache-control none" in flags and "dram__bytes_op_read.sum" in flags
    with pytest.raises(RunError, match="Use `replay: app-range`"):
        measure(tmp_path, ncu, replay="range")


def measure(tmp_path, ncu, flags=(), **request):
    workload = Workload(name="w", command=["true"], ncu_flags=flags)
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
        ("sleep 600", "kernel", "use `replay: app-range`"),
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
        measure(
            tmp_path,
            executable(tmp_path / "ncu", f'#!/bin/sh\n[ "$1" = --query-metrics ] && exit 1\n{stand_in}\n'),
            replay=replay,
            timeout=1,
        )


@needs_ncu
def test_metrics_and_stacks_join_the_report_and_a_failure_is_retried(project):
    # A STAND-IN for ncu's profiling, which hands back one of NVIDIA's samples. The real ncu reads it.
    ncu = executable(
        project.tools / "ncu",
        f"""#!/bin/sh
        [ "$1" = --import ] && exec "{NCU}" "$@"
        [ "$1" = --query-metrics ] && exit 1
        [ -n "$GPULEDGER_TEST_DENIED" ] && echo '==ERROR== ERR_NVGPUCTRPERM' && exit 1
        while [ "$1" != --export ]; do shift; done
        cp "{sample_report("sobelFloat.ncu-rep")}" "$(echo "$2" | sed s/%%/%/g)"
        """,
    )
    with_stacks(["encode"]).save(project.folder / "stacks.sqlite")
    project.write("work.sh", 'cp stacks.sqlite "$STAND_IN_TRACE"')
    project.configure("workloads: [{name: w, command: sh work.sh, backtraces: true, metrics: [{scope: encode}]}]")
    assert "only administrators" in project.build(status=1, GPULEDGER_NCU=ncu, GPULEDGER_TEST_DENIED="1")
    assert "not measured. The driver lets only administrators" in project.text("w/local/report.md")
    assert sorted("--cudabacktrace=kernel:1" in capture["flags"] for capture in project.new_captures()) == [False, True]

    project.build(GPULEDGER_NCU=ncu)
    (measured,) = json.loads(project.text("w/local/analysis.json"))["metrics"]
    assert (measured["path"], measured["covers"], measured["error"]) == (["encode"], "whole range", None)
    for part in ("for the whole range", "  gpu__time_duration.sum\n", "`encode()`"):
        assert part in project.text("w/local/report.md")
    assert project.new_captures() == []
