"""No figure may stand for something that the capture did not measure."""

import gzip
import json

import pytest

import gpuledger
from gpuledger.attribution.attribute import attribute
from gpuledger.config.analysis import Scopes, Settings
from gpuledger.diagnosis.describing import describe
from gpuledger.synthetic.timeline import PUSH_POP, START_END, Timeline, ms, us
from gpuledger.trace.reading import read_windows

from support import codes, message, paths, scope
from support.csv_reports import write_csv_reports
from support.story import commit

KERNELS, COPIES, CALLS = (f"CUPTI_ACTIVITY_KIND_{kind}" for kind in ("KERNEL", "MEMCPY", "RUNTIME"))
BOOTED = ms(1_644_000)  # the machine's clock when the capture started
SILENCE = "No CUDA events collected. Does the process use CUDA?"


def steps(count=5, length=None, started=BOOTED):
    """Steps of 10 ms from 1 ms on, each with a kernel of 8 ms and a copy."""
    trace = Timeline()
    for number in range(count):
        trace.now = ms(1 + 10 * number)
        trace.event("step", trace.now, trace.now + ms(10) - 1, PUSH_POP)
        trace.kernel("k", ms(8))
        trace.copy("HtoD", 100)
    if length:
        trace.tables["ANALYSIS_DETAILS"] = [{"duration": length, "startTime": started, "stopTime": started + length}]
    return trace


def said(trace, *texts, traced=("NvtxEvents", "Cuda")):
    trace.tables["DIAGNOSTIC_EVENT"] = [{"severity": 2, "text": text} for text in texts]
    trace.tables["META_DATA_CAPTURE"] = [{"name": "CAPTURE_EVENT_TYPE", "value": kind} for kind in traced]
    return trace


@pytest.mark.parametrize("started", [BOOTED, ms(20)])
@pytest.mark.parametrize("version", ["2026 push/pop", "2026 start/end", "2023", "no end"])
def test_ranges_that_were_open_at_the_stop(analyze, version, started):
    trace = steps(length=ms(56), started=started)
    for name, start in (("serve", us(1)), ("step", ms(51))):
        times = {
            "2026 push/pop": (start + started, ms(51) + started, PUSH_POP),
            "2026 start/end": (start, ms(56) + started, START_END),
            "2023": (start, ms(56), PUSH_POP),
            "no end": (start, None, PUSH_POP),
        }
        trace.event(name, *times[version])
    trace.now = ms(52)
    trace.kernel("in the step that was cut off", ms(1))
    result = analyze(trace, iteration="step")
    assert paths(result) == [("serve",), ("serve", "step")]
    assert (scope(result, "serve", "step")["self"]["kernel_count"], result["span_ns"]) == (6, ms(56) - us(1))
    summary = result["iteration_summary"]
    assert (summary["measured"], summary["elapsed_ns"]["min"], result["per_iteration"]["kernel_count"]) == (
        5,
        ms(10) - 1,
        1,
    )
    assert codes(result["warnings"]) == ["synthetic", "unclosed_ranges"]


def test_csv_reports_repeat_the_wrong_times_of_an_open_range(analyze, tmp_path):
    trace = steps()
    trace.event("serve", BOOTED, BOOTED + ms(51), PUSH_POP)
    result = analyze(write_csv_reports(trace, tmp_path / "csv"))
    assert (result["span_ns"], paths(result)) == (ms(50) - 1, [("step",)])
    assert "1 NVTX range" in message(result, "times_outside_capture")


@pytest.mark.parametrize("time", [None, -ms(5000), ms(900), 10**15, 2**62, 2**63 - 1, -(2**63)])
@pytest.mark.parametrize("column", ["start", "end"])
@pytest.mark.parametrize("table", [KERNELS, COPIES, CALLS, "NVTX_EVENTS"])
def test_a_time_outside_the_capture_is_in_no_figure(analyze, table, column, time):
    trace = steps(length=ms(52))
    trace.tables[table][2][column] = time
    result = analyze(trace, iteration="step")
    assert {"times_outside_capture", "unclosed_ranges"} & set(codes(result["warnings"]))
    assert result["span_ns"] <= ms(51) and result["window"]["window_ns"] <= ms(51)
    assert result["totals"]["kernel_count"] == 5
    assert result["totals"]["cumulative_kernel_ns"] == ms(32 if table == KERNELS else 40)


def test_an_export_on_another_clock_is_read_whole(analyze):
    trace, epoch = steps(length=ms(52)), 1_790_000_000 * 10**9
    for row in (row for table in (KERNELS, COPIES, CALLS, "NVTX_EVENTS") for row in trace.tables[table]):
        row["start"], row["end"] = row["start"] + epoch, row["end"] + epoch
    result = analyze(trace)
    assert (result["totals"]["cumulative_kernel_ns"], codes(result["warnings"])) == (ms(40), ["synthetic"])
    longer_than_stated = analyze(steps(200, length=ms(1001), started=ms(1100)))
    assert longer_than_stated["totals"]["cumulative_kernel_ns"] == ms(1600)
    assert scope(longer_than_stated, "step")["host_ns"] == 200 * (ms(10) - 1)


@pytest.mark.parametrize(
    ("table", "column", "values"),
    [
        (COPIES, "bytes", [None, -1, 90 * 10**9, 2**62]),
        (COPIES, "copyCount", [-1, 2**32 + 1]),
        (CALLS, "globalTid", [None, -1, 0]),
        ("NVTX_EVENTS", "globalTid", [None, -1]),
    ],
)
def test_damaged_sizes_and_threads_are_said_and_pass_no_gate(analyze, tmp_path, table, column, values):
    analyze(steps())
    good = analyze.out
    for value in values:
        trace = steps()
        trace.tables[table][2][column] = value
        result = analyze(trace)
        assert result["totals"]["transfer_bytes"] == (400 if table == COPIES else 500)
        assert analyze.report.index("The trace is damaged") < analyze.report.index("\n**")
        (gate,) = gpuledger.compare(good, analyze.out, tmp_path / "c", fail_on="transfer_bytes")["gates"]
        assert not gate["passed"] and "damaged" in gate["reason"]


def test_a_large_copy_at_a_possible_speed_is_no_damage(trace, analyze):
    trace.copy("DtoD", 90 * 10**9, ms(10))
    result = analyze(trace)
    assert result["totals"]["transfer_bytes"] == 90 * 10**9 and "damaged_trace" not in codes(result["warnings"])


@pytest.mark.parametrize("value", [None, -7, 2**63 - 1, "text", 0.5])
def test_no_value_in_any_column_gives_a_traceback(tmp_path, value):
    def whole():
        trace = said(steps(2, length=ms(30)), "Some events were lost")
        trace.memset(8)
        trace.tables["TARGET_INFO_SESSION_START_TIME"] = [{"utcEpochNs": 10**18}]
        trace.tables["TARGET_INFO_CUDA_DEVICE"] = [{"gpuId": 0, "cudaId": 0, "pid": 100}]
        return trace

    outcomes = set()
    for table, column in ((table, column) for table, rows in whole().tables.items() for column in rows[0]):
        trace = whole()
        trace.tables[table][-1][column] = value
        try:
            ledger = attribute(read_windows([[trace.save(tmp_path / "t.sqlite")]]), Scopes(iteration="step"))
        except gpuledger.InputError as error:
            outcomes.add("damaged" in str(error))
        else:
            result = describe(ledger, Settings())
            assert 0 < result["span_ns"] <= ms(30) and 0 <= result["totals"]["transfer_bytes"] <= 200, (table, column)
            assert all(check["passed"] for check in result["checks"]), (table, column)
    assert outcomes == {True}


def test_each_process_means_its_own_gpu_by_an_ordinal(trace, analyze):
    for pid in (10, 11):
        with trace.thread(pid, pid):
            trace.kernel("k", ms(10), at=ms(2), device=0)
    trace.tables["TARGET_INFO_GPU"] = [{"id": 0, "name": "Small"}, {"id": 1, "name": "Large"}]
    sees = {10: (0, 1), 11: (1, 0)}
    trace.tables["TARGET_INFO_CUDA_DEVICE"] = [
        {"pid": pid, "cudaId": ordinal, "gpuId": gpu} for pid in sees for ordinal, gpu in enumerate(sees[pid])
    ]
    devices = analyze(trace)["devices"]
    assert [(gpu["name"], gpu["total"]["gpu_busy_ns"]) for gpu in devices] == [("Small", ms(10)), ("Large", ms(10))]


def test_an_instant_where_two_ranges_touch_is_in_the_later(trace, analyze):
    for name, start, end in (("warm", 1, 2), ("loop", 2, 3), ("instant", 2, 2)):
        trace.event(name, ms(start), ms(end), PUSH_POP)
    for time in (2, 3):
        trace.now = ms(time)
        trace.kernel("k", launch=trace.call("cudaLaunchKernel", 0))
    result = analyze(trace)
    assert paths(result) == [("warm",), ("loop",), ("loop", "instant")]
    assert scope(result, "loop")["self"]["kernel_count"] == 2
    assert scope(analyze(trace, threads="strict", raw_names=True), "warm")["total"]["kernel_count"] == 1


@pytest.mark.parametrize("name", ["request", "request {}"])
def test_interleaved_requests_are_siblings(trace, analyze, name):
    trace.event("serve", 0, ms(20), PUSH_POP)
    for number in range(1, 13):
        trace.now = ms(number)
        trace.event(name.format(number), trace.now, trace.now + ms(0.9 if number == 6 else 2.5))
        with trace.range("forward"):
            trace.kernel("k", ms(0.8))
    result = analyze(trace, iteration=r"request.*")
    request = name.format("N")
    assert paths(result) == [("serve",), ("serve", request), ("serve", request, "forward")]
    assert [scope(result, "serve", request, *rest)["instances"] for rest in ((), ("forward",))] == [12, 12]
    assert [iteration["total"]["kernel_count"] for iteration in result["iterations"]] == [1] * 12
    assert sorted(iteration["elapsed_ns"] for iteration in result["iterations"]) == [ms(0.9), *[ms(2.5)] * 11]
    assert codes(result["warnings"]) == ["synthetic", "interleaved_ranges"]
    assert max(map(len, paths(analyze(trace)))) == 3
    assert max(map(len, paths(analyze(trace, threads="strict", raw_names=True)))) == 5


def test_start_end_ranges_that_never_cross_stay_nested(trace, analyze):
    for start, end in ((0, 9), (1, 8)):
        trace.event("solve", ms(start), ms(end))
    assert paths(analyze(trace)) == [("solve",), ("solve", "solve")]
    # As iterations, though, they are a long request and a short one.
    assert [iteration["elapsed_ns"] for iteration in analyze(trace, iteration="solve")["iterations"]] == [ms(9), ms(7)]


@pytest.mark.parametrize(("damage", "warning"), [("times", "damaged_trace"), ("rows", "work_not_recorded")])
def test_a_gate_does_not_pass_on_what_was_lost(analyze, tmp_path, damage, warning):
    analyze(steps(100))
    before, trace = analyze.out, steps(100)
    for row in trace.tables[KERNELS][50:] if damage == "times" else ():
        row["end"] = row["start"] - 1
    trace.tables[KERNELS][50:] = trace.tables[KERNELS][50:] if damage == "times" else []
    assert warning in codes(analyze(trace)["warnings"])
    (gate,) = gpuledger.compare(before, analyze.out, tmp_path / "c", fail_on="kernel_count")["gates"]
    assert not gate["passed"]


def test_csv_reports_as_nsys_2023_writes_and_names_them(analyze, tmp_path):
    (tmp_path / "csv").mkdir()
    (tmp_path / "csv" / "._cuda_gpu_trace.csv").write_text(
        "Start (ns),Duration (ns),CorrId,GrdX,Bytes (B),SrcMemKd,Device,Strm,Name\n"
        "1000,2500,10,16,None,None,GPU (0),7,None\n"
        "5000,700,11,None,64,Pinned,GPU (0),7,[CUDA memcpy HtoD]\n"
    )
    (tmp_path / "csv" / "._._cuda_gpu_trace.csv").write_bytes(b"\0\5\x16\7\0\2\0\0Mac OS X")
    result = analyze(tmp_path / "csv")
    assert [(kernel["name"], kernel["cumulative_ns"]) for kernel in result["kernels"]] == [("None", 2500)]
    assert result["totals"]["transfer_bytes"] == 64


def host_only():
    trace = Timeline()
    with trace.range("step"):
        trace.work(ms(1))
    return trace


@pytest.mark.parametrize(
    ("trace", "remedy"),
    [
        (said(host_only(), traced=["NvtxEvents"]), "`cuda` in nsys's `--trace`"),
        (said(host_only(), SILENCE), "status: cpu_only"),
        (said(host_only(), "CUDA profiling might have not been started correctly."), "gpuledger doctor"),
        (said(host_only(), "CUDA injection initialization failed."), "as new as the driver"),
    ],
)
def test_a_capture_that_could_not_see_the_gpu(trace, remedy, analyze, cli, tmp_path):
    analyze(steps())
    before, result = analyze.out, analyze(trace, iteration="step")
    assert (result["status"], set(result["totals"].values())) == ("gpu_not_traced", {None})
    assert gpuledger.read_scopes(analyze.out)["kernel_count"].isna().all()
    assert remedy in analyze.report and "**GPU not traced" in analyze.report and "CPU only" not in analyze.report
    for sides in ((before, analyze.out), (analyze.out, analyze.out)):
        gates = ["kernel_count", "transfer_bytes@step", "time"]
        comparison = gpuledger.compare(*sides, tmp_path / "c", fail_on=gates)
        assert (comparison["verdict"], [gate["passed"] for gate in comparison["gates"]]) == (
            "inconclusive",
            [False] * 3,
        )
        assert comparison["overall"]["statements"] == comparison["vanished_kernels"] == comparison["transfers"] == []
        assert "the same" not in (tmp_path / "c" / "comparison.md").read_text()


@pytest.mark.parametrize(
    ("traced", "expect", "status", "passes"),
    [
        (["Cuda"], "{status: cpu_only, kernel_count: 0}", "cpu_only", True),
        (["NvtxEvents"], "{status: cpu_only}", "gpu_not_traced", False),
        (["Cuda"], "{scope: step, kernel_count: {max: 9}}", "gpu_not_traced", False),
        (["Cuda"], "{kernels: {k: 0}}", "gpu_not_traced", False),
    ],
)
def test_what_a_workload_can_declare_of_a_silent_capture(tmp_path, traced, expect, status, passes):
    file = said(host_only(), SILENCE, traced=traced).save(tmp_path / "t.sqlite")
    (tmp_path / "c.yaml").write_text(f"workloads: [{{name: w, trace: {file}, expect: [{expect}]}}]")
    result = gpuledger.analyze(file, tmp_path / "out", config=tmp_path / "c.yaml")
    assert (result["status"], all(check["passed"] for check in result["checks"])) == (status, passes)


def test_silence_is_no_alarm_without_a_gpu_or_beside_a_process_that_was_traced(analyze):
    trace = said(host_only(), SILENCE)
    trace.tables["TARGET_INFO_SYSTEM_ENV"] = [{"name": "NvDriverVersion", "value": "0"}]
    assert analyze(trace)["status"] == "cpu_only"
    trace.tables["TARGET_INFO_GPU"] = [{"id": 0, "name": "T4"}]
    assert analyze(trace)["status"] == "gpu_not_traced"
    assert codes(analyze(said(steps(), SILENCE))["warnings"]) == ["synthetic"]


@pytest.mark.parametrize(
    ("dropped", "warnings"), [(2, ["cut_off_at_stop"]), (5000, ["events_lost", "launches_without_operations"])]
)
def test_a_few_events_cut_off_by_the_stop_are_routine(analyze, dropped, warnings):
    trace = said(steps(), f"Number of incomplete CUPTI events dropped: {dropped}. Incomplete events appear when...")
    trace.call("cudaLaunchKernel")
    assert codes(analyze(trace)["warnings"]) == ["synthetic", *warnings]


@pytest.mark.parametrize(
    ("name", "content", "told"),
    [
        ("t.json", json.dumps([{"name": "gc", "ph": "X"}], indent=1).encode(), "Chrome trace of another tool"),
        ("t.pt.trace.json.gz", gzip.compress(b'{"traceEvents": [{"name": "Total Duration"}]}'), "of another tool"),
        ("k.ncu-rep", b"NVR\0\2\0\0\0", "Nsight Compute report"),
        ("renamed.nsys-rep", b"NVR\0\2\0\0\0", "Nsight Compute report"),
    ],
    # gzip stores the time, and every pytest worker must arrive at the same ids.
    ids=["json", "gzipped-json", "ncu-rep", "renamed-ncu-rep"],
)
def test_another_profilers_file_is_told_what_it_is(cli, tmp_path, name, content, told):
    (tmp_path / name).write_bytes(content)
    done = cli("analyze", tmp_path / name, "--out", tmp_path / "out")
    assert done.exit_code == 2 and told in done.stderr


@pytest.mark.parametrize(("version", "blames_nvtx"), [("2024.3.2.1", True), ("2025.1.0.1", False)])
def test_no_ranges_under_an_old_nsys(trace, analyze, version, blames_nvtx):
    trace.kernel("k")
    trace.tables["EXPORT_META_DATA"] = [{"name": "EXPORT_PRODUCT_VERSION", "value": version}]
    assert ("nvtx==0.2.11" in message(analyze(trace), "no_ranges")) == blames_nvtx


def test_the_reports_of_a_repeating_range_are_joined_without_the_time_between(tmp_path):
    windows = [steps(2), Timeline(), Timeline()]
    windows[2].now = ms(700)
    for _ in range(4):
        windows[2].call("cudaMalloc")  # so that its launches have ids of their own
    with windows[2].thread(7), windows[2].range("other"):
        pass
    with windows[2].range("step"):
        windows[2].kernel("a", ms(3), grid=(9, 1, 1))
        windows[2].sync()
    files = [[window.save(tmp_path / f"{number}.sqlite")] for number, window in enumerate(windows)]
    result = describe(attribute(read_windows(files), Scopes(iteration="step")), Settings())
    kernels = [(k["name"], k["count"], k["shapes"][0]["grid"][0]) for k in result["kernels"]]
    assert (kernels, scope(result, "step")["total"]["cumulative_kernel_ns"]) == ([("k", 2, 1), ("a", 1, 9)], ms(19))
    assert [iteration["between_ns"] for iteration in result["iterations"]] == [None, 1, None]
    assert ms(23) < result["span_ns"] < ms(23.1) and codes(result["warnings"]) == ["reports_joined"]


def test_a_revision_keeps_the_declaration_that_it_uses_no_gpu(project):
    project.variables["STAND_IN_DEFAULT_TRACE"] = str(said(host_only(), SILENCE).save(project.tools / "s.sqlite"))
    project.configure("workloads: [{name: w, command: sh work.sh, repeats: 1, expect: [{status: cpu_only}]}]")
    project.git("init", "-qb", "main")
    commit(project)
    project.build("--against", "main")
    assert "undecidable" not in project.text("comparisons/w-vs-main/local/comparison.json")
