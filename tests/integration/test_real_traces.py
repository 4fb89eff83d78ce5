"""Public captures from real GPUs, whose figures were computed by brute force and agree with nsys."""

import csv
import json
import re
import shutil
import sqlite3
from collections import Counter
from contextlib import closing

import pytest

import gpuledger
from gpuledger.capture.profilers.nsys_export import EVENT_REPORTS, SUMMARY_REPORTS, export_csv
from gpuledger.report.headline import headline

from support import NSYS, REAL_TRACES, codes, finding, needs_nsys, needs_real_traces, scope
from support.reports import assert_readable, run_its_commands

pytestmark = needs_real_traces
FIGURES = ("kernel_count", "cumulative_kernel_ns", "transfer_count", "transfer_bytes", "gpu_busy_ns")
PROJECTION = "nvtx_gpu_proj_trace"
BASELINE, BATCH = REAL_TRACES / "torch_train_0_baseline.sqlite", r"Batch \d+"


def known_figures(name):
    """From the table in the README that comes with the traces."""
    row = re.search(rf"^\| {name} \|[^|]*\|(.*)\|$", (REAL_TRACES / "README.md").read_text(), re.MULTILINE)
    return row and "unknown" not in row[1] and [int(cell.replace(",", "")) for cell in row[1].split("|")]


def has_ranges_and_launches(name):
    with closing(sqlite3.connect(f"file:{REAL_TRACES / name}.sqlite?immutable=1", uri=True)) as database:
        tables = {table for (table,) in database.execute("SELECT name FROM sqlite_master")}
        return {"NVTX_EVENTS", "CUPTI_ACTIVITY_KIND_RUNTIME"} <= tables


# Whatever traces the folder holds, as far as their figures are known.
NAMES = sorted(file.stem for file in REAL_TRACES.glob("*.sqlite") if known_figures(file.stem))


def nsys_reports(name, folder, reports=(*EVENT_REPORTS, *SUMMARY_REPORTS)):
    shutil.copyfile(REAL_TRACES / f"{name}.sqlite", folder / "trace.sqlite")
    return dict(zip(reports, export_csv(NSYS, folder, reports), strict=True))


@pytest.mark.parametrize("name", NAMES)
def test_totals(name, analyze):
    result = analyze(REAL_TRACES / f"{name}.sqlite")
    assert [result["totals"][figure] for figure in FIGURES] == known_figures(name)
    assert_readable(analyze.out / "report.md")
    assert not {"events_lost", "synthetic"} & set(codes(result["warnings"]))


@needs_nsys
@pytest.mark.parametrize("name", list(filter(has_ranges_and_launches, NAMES)))
def test_projected_times_equal_nsys(name, analyze, tmp_path):
    theirs = Counter()
    with nsys_reports(name, tmp_path, [PROJECTION])[PROJECTION].open(newline="") as file:
        for row in csv.DictReader(file):
            theirs[row["Name"].removeprefix(":")] += int(row["Projected Duration (ns)"])
    assert theirs
    ours = Counter()
    for own in analyze(REAL_TRACES / f"{name}.sqlite", threads="strict", raw_names=True)["scopes"]:
        # Where a trace was cut before its domain got a name, we number the domain and nsys leaves it out.
        ours[re.sub(r"^domain \d+:", "", own["path"][-1])] += (own["gpu_projection"] or {}).get("projected_ns", 0)
    assert ours == theirs


@needs_nsys
@pytest.mark.parametrize("name", ["torch_train_0_baseline", "cupy_power_iteration", "jax_xla"])
def test_nsys_csv_gives_the_same_ledger(name, analyze, tmp_path):
    from_csv = analyze(list(nsys_reports(name, tmp_path).values()), iteration=BATCH)
    from_sqlite = analyze(REAL_TRACES / f"{name}.sqlite", iteration=BATCH)
    for key in ("totals", "kernels", "transfers", "scopes", "iterations", "calls", "categories"):
        assert from_csv[key] == from_sqlite[key], key
    # CSV describes neither the GPU nor the driver's own events, which some findings use.
    assert len({re.sub(r"\(`.*| \([\w ]+\)\.$", "", headline(one)) for one in (from_csv, from_sqlite)}) == 1


@needs_nsys
@pytest.mark.slow
def test_the_pipeline_on_every_trace(project):
    files = [file for file in REAL_TRACES.iterdir() if file.is_file() and file.suffix != ".md"]
    project.configure("workloads:\n" + "".join(f"- {{name: {file.name}, trace: '{file}'}}\n" for file in files))
    project.build(GPULEDGER_NSYS=NSYS)
    for file in (file for file in files if file.stem in NAMES):
        analysis = project.analysis(f"{file.name}/imported")
        assert [analysis["totals"][figure] for figure in FIGURES] == known_figures(file.stem)
        assert any(check["kind"] == "nsys" for check in analysis["checks"]), file


@needs_nsys
def test_analyze_exports_a_report_itself(analyze):
    before = sorted(REAL_TRACES.iterdir())
    result = analyze(REAL_TRACES / "tensorrt_streams.qdrep")
    assert (result["totals"]["kernel_count"], result["unattributed"]["kernel_count"]) == (517, 396)
    assert sorted(REAL_TRACES.iterdir()) == before


@pytest.mark.parametrize(
    ("threads", "kernels", "time"), [("follow", 9_145, 362_542_967), ("strict", 6_785, 132_272_797)]
)
def test_the_backward_pass_is_followed(analyze, threads, kernels, time):
    result = analyze(BASELINE, iteration=BATCH, threads=threads)
    batches = scope(result, "Epoch 2", "Train", "Batch N")
    assert len(result["iterations"]) == 59
    assert sum(iteration["total"]["kernel_count"] for iteration in result["iterations"]) == kernels
    assert batches["total"]["cumulative_kernel_ns"] == time
    assert scope(result, *batches["path"], "Backward pass")["followed_count"] >= kernels - 6_785


@pytest.mark.parametrize("options", [{}, {"iteration": BATCH}, {"iteration": BATCH, "warmup": 2}])
def test_the_baseline_waits_for_its_data(analyze, options):
    result = analyze(BASELINE, **options)
    assert (result["findings"][0]["code"], result["findings"][0]["path"][-1]) == ("host_bound", "Data loading")
    assert "pageable_transfers" in codes(result["findings"])
    assert result["suggested_iteration"] == (None if options else BATCH)


def test_pinning_is_seen_and_no_longer_flagged(analyze, tmp_path):
    analyze(BASELINE, iteration=BATCH)
    before = analyze.out
    assert "pageable_transfers" not in codes(analyze(REAL_TRACES / "torch_train_2.sqlite", iteration=BATCH)["findings"])
    comparison = gpuledger.compare(before, analyze.out, tmp_path / "c")
    assert (comparison["verdict"], comparison["overall"]["statements"]) == (
        "inconclusive",
        ["HtoD: pageable became pinned"],
    )
    assert comparison["timing"]["between"]["change"] < -0.05


def test_the_news_leads_and_less_work_is_no_win(analyze, compare):
    def compared(*names):
        folders = [analyze(REAL_TRACES / f"{name}.sqlite", find_iterations=True) and analyze.folder for name in names]
        return compare(*folders)

    trained = compared("torch_train_0_baseline", "torch_train_3_gpu_metrics")
    opening = "The whole run took 35.2% less time (15.3 s → 9.92 s), mostly in `Epoch 2.Train.Data loading` (-27.3%)"
    assert trained["headline"].startswith(opening) and "different_flags" in codes(trained["warnings"])
    windows = compared("nccl_two_gpus_before", "nccl_two_gpus_after")
    assert windows["headline"].startswith("The side after did 10.8% less work in about the same time")


def test_the_loop_against_the_whole_epoch(tmp_path, compare):
    """There is one capture of each. Copies of its analysis, under other digests, STAND IN for repeats."""
    sides = []
    for name in ("torch_train_0_baseline", "torch_train_1", "torch_train_2"):
        analysis = gpuledger.analyze(REAL_TRACES / f"{name}.sqlite", tmp_path / name, iteration=BATCH)
        sides.append([tmp_path / f"{name}-{copy}.json" for copy in range(3)])
        for file in sides[-1]:
            analysis["provenance"]["traces"][0]["sha256"] = file.name
            file.write_text(json.dumps(analysis))
    gates = ["time", "whole_time", "time@Epoch 2", "time@Test"]

    first = compare(*sides[:2], fail_on=gates)
    assert ". Faster for the mean steady period, but the whole run is slower (+18.4%), and" in first["headline"]
    assert [gate["passed"] for gate in first["gates"]] == [True, False, False, False]
    parts = [
        (p["path"][-1], p["phase"], round((p["after_ns"] - p["before_ns"]) / 1e8)) for p in first["account"]["scopes"]
    ]
    assert parts == [("Test", "after_loop", 25), ("Data loading", "before_loop", 24), ("Data loading", "loop", -21)]

    second = compare(*sides[1:], fail_on=gates)
    assert second["verdict"] != "faster" and "but the whole run is faster (-46.9%)" in second["headline"]
    assert [gate["passed"] for gate in second["gates"]] == [False, True, True, True]
    assert all("whole_run_differs" in codes(comparison["warnings"]) for comparison in (first, second))


def test_two_processes_are_not_joined(analyze):
    result = analyze(REAL_TRACES / "torch_two_processes.sqlite")
    assert result["unattributed_by_reason"]["launch_not_recorded"]["kernel_count"] == 1_810
    assert len(result["processes"]) == len(result["devices"]) == 2


def test_stacks_that_are_off_by_one_are_put_right(analyze):
    result = analyze(REAL_TRACES / "mpi_saxpy_backtraces.sqlite")
    (stack,) = result["kernels"][0]["stacks"]
    assert [frame.partition("(")[0] for frame in stack["frames"]] == ["saxpy", "main"]
    assert (stack["count"], stack["cumulative_ns"]) == (5, 88_573_480)


LOADER = ["Host bound in Epoch 2.Train.Data loading", "already uses worker processes"]
# What the headline must say, what else the report must, and how many iterations are found.
READINGS = {
    "torch_train_0_baseline": (LOADER, ["spends 2.83 s, mostly in", "70.1 ms, 18.5% of kernel time"], 59),
    "torch_train_1": (LOADER, ["spends 5.25 s, mostly in"], 59),
    "torch_train_2": (LOADER, ["spends 489 ms, mostly in"], 59),
    "torch_train_3_gpu_metrics": (
        LOADER,
        ["the OS call `sem_timedwait`", "SMs active 2.3%, tensor cores active 0.2%"],
        59,
    ),
    "torch_two_processes": (["Transfer bound", "host-to-device"], [], 0),
    "nccl_two_gpus_before": (["GPU bound", "`attention`"], ["`communication`"], 0),
    "nccl_two_gpus_after": (["GPU bound", "`attention`"], ["`communication`"], 0),
    "llm_no_nvtx": (["GPU bound", "91.3% of kernel time is FP32 GEMM without tensor"], ["in a full queue"], 10),
    "cloverleaf_no_nvtx": (["synchronises after every one of its 1,312 kernels"], ["creating the context"], 10),
    "jax_xla": (["Start-up cost", "paid once", "(compiling)"], [], 20),
    "bert_first_launches": (["idle time is start-up, paid once", "(first launches)"], [], 0),
    "library_load": (["Start-up cost", "37.3 ms in `cuLibraryLoadData`"], [], 0),
    "graphs_whole": (["launch latency", "already queued"], [], 1_000),
    "graphs_by_node": (["GPU bound", "producerKernel"], [], 0),
    "mpi_saxpy_backtraces": ([], ["has 2 blocks, on a GPU with 108 SMs", "spends 174 ms in MPI"], 5),
    "cupy_power_iteration": (["IO N: up to 644 ms"], ["`IO N` (44 ranges, 644 ms)", r"'IO \d+': 'IO N'"], 44),
    "tensorrt_streams": (["Transfer bound"], ["of their time overlapped kernels"], 0),
    "cuda_not_traced": (["GPU not traced"], [], 188),
}


@pytest.mark.parametrize("find_iterations", [False, True])
@pytest.mark.parametrize("name", READINGS)
def test_the_report_says_what_its_author_should_learn(name, find_iterations, analyze):
    in_headline, in_report, iterations = READINGS[name]
    result = analyze(REAL_TRACES / f"{name}.sqlite", find_iterations=find_iterations)
    assert [words for words in in_headline if words not in headline(result)] == []
    assert [words for words in in_report if words not in analyze.report] == []
    assert len(result["iterations"]) == iterations * find_iterations
    assert iterations or result["suggested_iteration"] is None
    for one in result["findings"]:
        assert one["gain_ns"] <= (
            result["startup"]["elapsed_ns"] if one["code"] == "startup_cost" else result["span_ns"]
        )
    assert len({kernel["label"] for kernel in result["kernels"]}) == len(result["kernels"])


def test_figures_behind_the_readings(analyze):
    layout = finding(analyze(BASELINE), "layout_conversion")
    assert layout["evidence"]["cumulative_ns"] == 70_118_165 > 10 * layout["gain_ns"]  # the host hides them
    llm = analyze(REAL_TRACES / "llm_no_nvtx.sqlite", find_iterations=True)
    assert [iteration["total"]["kernel_count"] for iteration in llm["iterations"]] == [1_832] * 10
    sampled = analyze(REAL_TRACES / "torch_train_3_gpu_metrics.sqlite")["gpu_metrics"]
    assert (sampled["sm_active"], sampled["tensor_active"]) == (2.31, 0.22)


def test_an_inferred_full_queue_agrees_with_the_recorded_one(analyze, tmp_path):
    recorded = analyze(REAL_TRACES / "llm_no_nvtx.sqlite")["host"]["queue_full_ns"]
    with closing(
        sqlite3.connect(shutil.copyfile(REAL_TRACES / "llm_no_nvtx.sqlite", tmp_path / "t.sqlite"))
    ) as database:
        database.execute("DROP TABLE CUPTI_ACTIVITY_KIND_OVERHEAD")
    assert analyze(tmp_path / "t.sqlite")["host"]["queue_full_ns"] == pytest.approx(recorded, rel=0.01)


@pytest.mark.parametrize(
    ("name", "in_nccl", "waits", "late"),
    [
        ("nccl_two_gpus_before", [17_172_652, 8_229_100], [10_898_336, 2_477_480], 145),
        ("nccl_two_gpus_after", [9_989_016, 23_753_085], [4_266_638, 18_218_556], 148),
    ],
)
def test_two_processes_wait_for_each_other(name, in_nccl, waits, late, analyze):
    result = analyze(REAL_TRACES / f"{name}.sqlite")
    own = [process["communication"] for process in result["processes"]]
    assert [[one[key] for one in own] for key in ("total_ns", "exposed_ns", "wait_ns")] == [in_nccl, in_nccl, waits]
    straggler = next(finding for finding in result["findings"] if finding["code"] == "straggler")
    assert straggler["evidence"]["pid"] == late and 0 < straggler["gain_ns"] <= max(waits)


def test_the_path_is_explained_on_nine_traces_in_ten(analyze):
    shares = []
    for name in READINGS.keys() - {"cuda_not_traced"}:
        path = analyze(REAL_TRACES / f"{name}.sqlite", reports=False)["critical_path"]
        shares += [own["time_ns"] / path["total_ns"] for own in path["kinds"] if own["kind"] == "unexplained"]
    assert sum(share < 0.05 for share in shares) >= 0.9 * len(shares)


def test_predictions_for_the_real_pairs(analyze):
    def in_the_upload(result):
        return sum(own["time_ns"] for own in result["critical_path"]["scopes"] if "Copy to device" in own["path"])

    pageable, pinned = (analyze(REAL_TRACES / f"torch_train_{step}.sqlite", iteration=BATCH) for step in (1, 2))
    saved = in_the_upload(pageable) - in_the_upload(pinned)
    assert finding(pageable, "pageable_transfers")["gain_ns"] == pytest.approx(saved, rel=0.3)
    # Mixed precision took 89 ms off the kernels, and nothing off the batches.
    assert gpuledger.whatif(analyze.out, faster={"gpu": 1.306})["gain_ns"] < 8_900_000


def test_show_reveals_the_calls_behind_two_slow_iterations(analyze, cli):
    analyze(BASELINE, iteration=BATCH)
    overview = json.loads(cli("show", analyze.out, "--json").stdout)
    grown = {row["index"]: (row["call"], row["call_max_ns"]) for row in overview["slowest_iterations"]}
    assert (grown[16], grown[39]) == (("cudaMemcpyAsync", 11_170_471), ("cudaLaunchKernel", 10_331_628))
    for index, call in (
        (16, r"11\.2 ms .* cudaMemcpyAsync .*Copy to device"),
        (39, r"10\.3 ms .* cudaLaunchKernel .*addmm"),
    ):
        assert re.search(call, cli("show", analyze.out, "--iteration", index).stdout)


def test_the_heaviest_scopes_have_the_kernels(analyze):
    for name, row in (("nccl_two_gpus_before", r"43\.0 ms .* aten::mul\n"), ("torch_two_processes", r" aten::to\b")):
        analyze(REAL_TRACES / f"{name}.sqlite")
        assert re.search(row, analyze.report.partition("## Scopes")[2].split("```")[1])


def test_the_training_runs_reports_are_short_and_their_commands_run(cli, tmp_path):
    ways = {"named": {"iteration": BATCH}, "found": {"find_iterations": True}}
    for name, options in ways.items():
        gpuledger.analyze(BASELINE, tmp_path / name, **options)
        assert_readable(tmp_path / name / "report.md")
    gpuledger.analyze(REAL_TRACES / "torch_train_3_gpu_metrics.sqlite", tmp_path / "after", iteration=BATCH)
    gpuledger.compare(tmp_path / "named", tmp_path / "after", tmp_path / "comparison")
    assert_readable(tmp_path / "comparison/comparison.md")
    for report in ("named/report.md", "comparison/comparison.md"):
        assert {"show", "query", "view"} <= run_its_commands(tmp_path / report, cli)
