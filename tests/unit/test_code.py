"""Operators, modules, sources, the roofline and memory, on synthetic traces."""

import json
import sqlite3
from contextlib import closing

import pytest

import gpuledger
from gpuledger.attribution.attribute import attribute
from gpuledger.capture.profilers.nsys_flags import nsys_flags
from gpuledger.config.analysis import Scopes, Settings
from gpuledger.config.load import parse_config
from gpuledger.diagnosis.describing import describe
from gpuledger.report.headline import headline
from gpuledger.synthetic.timeline import ms, us
from gpuledger.trace.reading import read_windows

from support import codes, finding
from support.torch_trace import TorchTrace, training

SQUARE, PRODUCT_FLOPS = [4096, 4096], 2 * 4096**3


@pytest.fixture
def read(analyze, tmp_path):
    return lambda trace, **options: analyze(trace.save(tmp_path / "t.json"), **options)


@pytest.fixture(scope="module")
def result(tmp_path_factory):
    folder = tmp_path_factory.mktemp("training")
    gpuledger.analyze(training().save(folder / "t.json"), folder / "out")
    return folder / "out"


def operator(analysis, name):
    (row,) = (row for row in analysis["operators"] if row["name"] == name)
    return row


def module_times(analysis):
    return {".".join(row["path"]): row["self"]["cumulative_kernel_ns"] for row in analysis["modules"]}


def source_times(analysis):
    return {row["function"]: row["cumulative_kernel_ns"] for row in analysis["sources"]}


def test_backward_work_goes_to_the_module_and_function_of_its_forward_call(result):
    analysis = gpuledger.read_analysis(result)
    assert module_times(analysis) == {"Net_0": 4 * us(40 + 50), "Net_0.Linear_0": 4 * us(200 + 200)}
    assert [(row["class"], row["count"], row["backward_kernel_ns"]) for row in analysis["modules"]] == [
        ("Net", 4, 4 * us(250)),
        ("Linear", 4, 4 * us(200)),
    ]
    # The gradient's accumulation has no forward call, and goes to the function that called `backward`.
    assert source_times(analysis) == {"forward": 4 * us(490), "train_step": 4 * us(60), "<module>": 0}
    assert analysis["outside_code"]["modules"]["cumulative_kernel_ns"] == 4 * us(60)


def test_of_forward_calls_with_one_number_the_last_on_its_thread_counts(read):
    trace = TorchTrace()
    for name, sequence in (("A_0", 1), ("B_0", 1), ("C_0", 2), ("D_0", 3)):
        with trace.module(name):
            trace.launch("aten::mul", us(1), sequence=sequence)
    trace.tid = 555  # another thread, which counts for itself
    with trace.module("Other_0"):
        trace.launch("aten::mul", us(1), sequence=1)
    for sequence in (3, 2, 1):
        with trace.backward("MulBackward0", sequence):
            trace.launch("aten::mul", us(10))
    assert module_times(read(trace)) == {"A_0": us(1), "B_0": us(11), "C_0": us(11), "D_0": us(11), "Other_0": us(1)}


def test_recomputed_work_stays_in_its_module_and_is_no_model_flop(read):
    trace = TorchTrace()
    with trace.step(0):
        with trace.module("Net_0"), trace.module("Linear_0"):
            trace.launch("aten::mm", us(200), [SQUARE, SQUARE], sequence=5)
        with trace.backward("MmBackward0", 5):
            with trace.module("Linear_0"):
                trace.launch("aten::mm", us(200), [SQUARE, SQUARE], sequence=0)
            trace.launch("aten::mm", us(200), [SQUARE, SQUARE])
    analysis = read(trace)
    assert module_times(analysis) == {"Net_0": 0, "Net_0.Linear_0": us(600)}
    assert (operator(analysis, "aten::mm")["flops"], analysis["roofline"]["model_flops"]) == (
        3 * PRODUCT_FLOPS,
        2 * PRODUCT_FLOPS,
    )


def test_frames_of_frameworks_are_passed_over(read):
    trace = TorchTrace()
    inner = "transformers/bert.py(3): attend", "contextlib.py(1): inner", r"C:\py\site-packages\torch\_ops.py(2): call"
    with trace.frames("code/run.py(1): main", *inner, "/tmp/torchinductor_x/ab/c.py(4): call", "<built-in method mm>"):
        trace.launch("aten::mm", us(5))
    assert source_times(read(trace))["attend"] == us(5)
    assert source_times(read(trace, config="scopes: {frameworks: transformers}")) == {"main": us(5)}


def test_the_share_of_the_peak(result):
    analysis = gpuledger.read_analysis(result)
    product, activation = operator(analysis, "aten::mm"), operator(analysis, "aten::relu")
    assert (product["count"], product["flops"], product["bytes"]) == (8, 8 * PRODUCT_FLOPS, 8 * 3 * 2 * 4096**2)
    assert (product["bound"], product["share_of_peak"]) == (
        "compute",
        pytest.approx(PRODUCT_FLOPS / 989e12 / 200e-6, 1e-4),
    )
    assert (activation["bound"], activation["share_of_peak"]) == (
        "memory",
        pytest.approx(4 * 4096**2 / 3350e9 / 40e-6, 1e-4),
    )
    assert analysis["roofline"]["model_flop_utilization"] == pytest.approx(2 * PRODUCT_FLOPS / 989e12 / 550e-6, 0.02)
    assert all(
        name in (result / "report.md").read_text() and (result / name).is_file()
        for name in ("roofline.svg", "memory.svg")
    )


@pytest.mark.parametrize(
    ("gpu", "name", "lasts", "options", "why"),
    [
        ("NVIDIA H100 80GB HBM3 MIG 1g.10gb", "aten::mm", us(900), {}, "gpu"),
        ("NVIDIA H200", "my::product", us(900), {}, "operator"),
        ("Tesla V100-SXM2-32GB", "aten::mm", ms(9), {}, "precision"),
        ("NVIDIA H200", "aten::mm", us(100), {}, "over_peak"),
        ("NVIDIA H200", "aten::mm", us(900), {"dtype": "float", "kernel": "sgemm_128"}, "over_peak"),
        ("NVIDIA H200", "aten::add", us(10), {}, "cache"),
    ],
)
def test_what_is_unknown_or_over_the_peak_has_no_share(read, gpu, name, lasts, options, why):
    trace = TorchTrace(gpu)
    with trace.step(0):
        trace.launch(name, lasts, [SQUARE, SQUARE], **options)
    analysis = read(trace)
    assert [(row["share_of_peak"], row["bound"], row["unknown_because"]) for row in analysis["operators"]] == [
        (None, None, why)
    ]
    assert analysis["roofline"]["model_flop_utilization"] is None
    assert ("over_peak" in codes(analysis["warnings"])) == (why == "over_peak")


def test_peaks_from_the_config_and_precision_from_the_kernel(read):
    trace = TorchTrace("Future GPU 9")
    trace.launch("aten::mm", ms(2), [SQUARE, SQUARE], "cutlass_80_tensorop_s1688gemm_128x128_tn", dtype="float")
    (row,) = read(trace, config="peaks: {'Future GPU \\d': {memory_gb_per_s: 1000, float32: 1, tf32: 100}}")[
        "operators"
    ]
    assert (row["precision"], row["share_of_peak"]) == ("tf32", pytest.approx(PRODUCT_FLOPS / 100e12 / 2e-3, 1e-4))


def test_a_causal_mask_halves_the_least_time_and_an_expanded_input_is_read_once(read):
    trace, heads = TorchTrace(), [[8, 4096, 16, 128]] * 3 + [[]] * 6
    trace.launch("aten::_flash_attention_forward", ms(1), heads, values=[""] * 8 + ["True"])
    trace.launch("aten::mul", us(50), [SQUARE, SQUARE], **{"Input Strides": [[4096, 1], [0, 1]]})
    attention, product = read(trace)["operators"]
    assert attention["flops"] == 4 * 8 * 16 * 4096**2 * 128 and product["bytes"] == 2 * (2 * 4096**2 + 4096)
    assert attention["share_of_peak"] == pytest.approx(attention["flops"] / 2 / 989e12 / 1e-3, 1e-4)


def test_a_kernels_gain_is_what_it_saves_at_a_reachable_share_of_its_roofline(read, analyze):
    tuned = read(training(product=round(PRODUCT_FLOPS / (0.7 * 989e12) * 1e9)))
    slow = read(training(product=ms(1)))
    found = finding(slow, "kernel_bound")
    assert found["gain_ns"] == pytest.approx(slow["window"]["window_ns"] - tuned["window"]["window_ns"], 0.01)
    assert (found["operator"], found["module"], found["source"]["file"]) == (
        "aten::mm",
        ["Net_0", "Linear_0"],
        "net.py",
    )
    what, factor = found["change"][1].split("=")
    assert gpuledger.whatif(analyze.out, faster={what: float(factor)})["gain_ns"] == found["gain_ns"]
    assert finding(tuned, "kernel_bound")["gain_ns"] == 0 and "near the GPU's peak" in tuned["findings"][0]["next_step"]
    assert headline(tuned).startswith("GPU bound") and tuned["plan"] == []


def test_findings_name_the_function_that_the_gpu_waited_for_and_the_item_that_blocks(read):
    def program(preparing, logging):
        trace = TorchTrace()
        for step in range(6):
            with trace.step(step), trace.frames("train.py(9): step"):
                with trace.frames("data.py(21): augment", "numpy/lib/x.py(1): roll"):
                    trace.work(preparing)
                trace.launch("aten::mm", ms(2))
                with (
                    trace.frames("log.py(5): record"),
                    trace.operator("aten::item"),
                    trace.operator("aten::_local_scalar_dense"),
                ):
                    if logging:
                        trace.sync()
        return read(trace)

    slow = program(ms(5), logging=False)
    assert finding(slow, "host_bound")["source"] == {"file": "data.py", "line": 21, "function": "augment"}
    assert "data.py:21 augment" in headline(slow) and "inflates the host's time" in headline(slow)
    stall = finding(program(ms(1), logging=True), "sync_stall")
    assert (stall["source"]["function"], stall["operator"]) == ("record", "aten::item")


def test_whatif_for_an_operator_and_a_module(result, refusal):
    assert gpuledger.whatif(result, faster={"operator:mm": 2})["gain_ns"] == 8 * us(100)
    assert gpuledger.whatif(result, faster={"module:Net": 2})["gain_ns"] == 4 * us(490) // 2
    assert "`aten::relu`" in refusal("whatif", result, "--without", "operator:rleu")


def test_show(result, cli, refusal):
    def show(*question):
        assert cli("show", result, *question).exit_code == 0
        return json.loads(cli("show", result, *question, "--json").stdout)

    def times(rows, key):
        return {row[key]: row["cumulative_ns"] for row in rows}

    assert times(show("--operator", "aten::mm")["modules"], "module") == {"Net_0.Linear_0": 8 * us(200)}
    assert times(show("--module", "Linear")["operators"], "operator") == {"aten::mm": 8 * us(200)}
    assert show("--source", "net.py:9")["figures"]["cumulative_kernel_ns"] == 4 * us(490)
    assert [row["source"] for row in show("--source", "/srv/app/train.py:15")["sources"]] == ["train.py:12 train_step"]
    assert times(show("--kernel", "add_")["sources"], "source") == {"train.py:12 train_step": 4 * us(60)}
    assert show()["figures"]["peak_allocated_bytes"] == 11_000_000
    assert "They begin at 7" in refusal("show", result, "--source", "net.py:2")


def test_query_and_the_ledger(result, cli):
    def rows(sql):
        return json.loads(cli("query", result, sql, "--json").stdout)["rows"]

    by_module = "SELECT module, sum(duration_ns) AS ns FROM operations WHERE operator = 'aten::mm' GROUP BY 1"
    assert rows(by_module) == [["Net_0.Linear_0", 8 * us(200)]]
    counted = {"operator_calls": 4 * 12, "module_calls": 8, "python_calls": 17, "allocations": 16, "operators": 4}
    assert {name: rows(f"SELECT count(*) AS n FROM {name}")[0][0] for name in counted} == counted
    assert gpuledger.read_ledger(result).groupby("source", observed=True)["duration_ns"].sum()[
        "net.py:7 forward"
    ] == 4 * us(490)


def test_an_excerpt_has_only_its_own_calls(read):
    second = read(training())["iterations"][2]["start_ns"]
    analysis = read(training(), from_ns=second + us(1_000))
    assert 0 < operator(analysis, "aten::relu")["count"] == analysis["modules"][0]["count"] < 4


def test_memory(result, read):
    memory = gpuledger.read_analysis(result)["memory"]
    assert (memory["peak_allocated_bytes"], memory["peak_reserved_bytes"], memory["earlier_bytes"]) == (
        11_000_000,
        64_000_000,
        1_000_000,
    )
    assert (memory["path"], memory["module"], memory["iteration"]) == (["ProfilerStep#N"], ["Net_0", "Linear_0"], 0)
    assert (memory["alive_by_module"], memory["growth_bytes"]) == (
        [{"path": ["Net_0", "Linear_0"], "bytes": 10_000_000}],
        0,
    )
    leaking = read(training(leak=500))
    assert (leaking["memory"]["growth_bytes"], leaking["memory"]["iteration"]) == (500, 3)
    assert "memory_grows" in codes(leaking["warnings"]) and "memory_grows" not in (result / "analysis.json").read_text()


def test_a_comparison_names_the_operator_shape_and_module_that_changed(read, analyze, compare, cli, tmp_path):
    def side(product, **changes):
        return [read(training(product=product + us(run), **changes)) and analyze.out for run in range(4)]

    before, after = side(us(200)), side(us(1_700), width=8192, kernel="gemm<256>(int)", leak=100_000)
    comparison = compare(before, after, fail_on=["peak_memory", "peak_memory+5%"])
    first = {key: comparison["code"][key][0] for key in ("operators", "modules", "reshaped")}
    assert [(first[key]["name"], first[key]["verdict"]) for key in ("operators", "modules")] == [
        ("aten::mm", "slower"),
        ("Net_0.Linear_0", "slower"),
    ]
    assert first["reshaped"]["after"] == ["bfloat16 8192×8192, 8192×8192"]
    assert (comparison["kernels"][0]["presence"], comparison["kernels"][0]["other_names"]) == (
        "both",
        ["gemm<128>(int)"],
    )
    assert comparison["new_kernels"] == comparison["vanished_kernels"] == []
    assert [gate["passed"] for gate in comparison["gates"]] == [False, True]
    assert "Of the operators, `aten::mm` is slower" in compare.report and "11.0 MB became 11.3 MB" in compare.report
    assert "8192×8192" in cli("show", tmp_path / "comparison", "--operator", "mm").stdout


def test_a_gate_on_memory_fails_where_none_was_recorded(result, read, analyze, compare):
    trace = training()
    trace.events = [event for event in trace.events if event["cat"] != "cpu_instant_event"]
    read(trace)
    (gate,) = compare(result, analyze.out, fail_on="peak_memory+50%")["gates"]
    assert not gate["passed"] and "did not record" in gate["reason"]


def light(trace):
    """As a run without shapes, stacks and memory records it."""
    trace.events = [event for event in trace.events if event["cat"] not in ("python_function", "cpu_instant_event")]
    for event in trace.events:
        event["args"] = {key: value for key, value in event["args"].items() if not key.startswith("Input")}
    return trace


def borrowed(tmp_path, *pairs):
    files = ([[pair[side].save(tmp_path / f"{at}-{side}.json")] for at, pair in enumerate(pairs)] for side in (0, 1))
    return describe(attribute(read_windows(*files), Scopes()), Settings())


def test_a_light_run_keeps_its_times_and_takes_the_code_of_the_further_run(tmp_path, result):
    further = training(product=us(900), start=10**12)
    for event in further.events:  # whose host is three times slower
        event.update({key: 3 * event[key] for key in ("ts", "dur") if key in event})
    analysis, whole = borrowed(tmp_path, (light(training()), further)), gpuledger.read_analysis(result)
    assert analysis["operators"] == whole["operators"] and module_times(analysis) == module_times(whole)
    assert source_times(analysis) == source_times(whole) and "host_time_inflated" not in codes(analysis["warnings"])
    assert [analysis["memory"][key] for key in ("peak_allocated_bytes", "module")] == [
        11_000_000,
        ["Net_0", "Linear_0"],
    ]
    both = borrowed(tmp_path, *((light(training(distributedInfo={"rank": rank})), further) for rank in (0, 1)))
    assert [own["rank"] for own in both["processes"]] == [0, 1]
    assert module_times(both) == {name: 2 * time for name, time in module_times(whole).items()}


def test_a_further_run_that_did_other_work_lends_nothing_wrong(tmp_path):
    wider = training(width=8192)
    for event in (event for event in wider.events if event["name"].startswith("gemm")):
        event["args"]["grid"] = [4096, 1, 1]
    assert operator(borrowed(tmp_path, (light(training()), wider)), "aten::mm")["shapes"] is None
    other = borrowed(tmp_path, (light(training()), training(steps=2)))
    assert "stacks_missing" in codes(other["warnings"]) and other["modules"] == []


def test_shapes_that_change_are_lent_only_if_the_grids_change_alike(tmp_path):
    def run(rows, grids):
        trace = TorchTrace()
        for step, (size, grid) in enumerate(zip(rows, grids, strict=True)):
            with trace.step(step):
                trace.launch("aten::mm", us(200), [[size, 4096], SQUARE])["args"]["grid"] = [grid, 1, 1]
                trace.launch("aten::relu", us(40), [SQUARE])
        return trace

    def lent(first, second):
        analysis = borrowed(tmp_path, (light(run(*first)), run(*second)))
        assert operator(analysis, "aten::relu")["shapes"] == [SQUARE]
        sizes = {row["shapes"] and row["shapes"][0][0] for row in analysis["operators"] if row["name"] == "aten::mm"}
        return sizes, "shapes_differ" in codes(analysis["warnings"])

    ours, shuffled, one_grid = [8, 64, 8, 64], [8, 8, 64, 64], [132] * 4
    assert lent((ours, ours), (ours, ours)) == ({8, 64}, False)
    assert lent((ours, ours), (shuffled, shuffled)) == lent((ours, one_grid), (shuffled, one_grid)) == ({None}, True)


def test_the_cost_of_recording_comes_off_the_many_calls_and_not_off_the_sleep(tmp_path):
    def run(each_call):
        trace = TorchTrace()
        for step in range(2):
            with trace.step(step):
                for _ in range(200):
                    trace.add("python_function", "a.py(1): token", trace.now, trace.now + each_call, {})
                    trace.work(each_call)
                with trace.frames("a.py(5): fetch"):
                    trace.work(ms(1))
                trace.launch("aten::relu", us(40), [SQUARE])
        return trace

    times = {row["function"]: row["host_ns"] for row in borrowed(tmp_path, (light(run(us(1))), run(us(20))))["sources"]}
    assert times == pytest.approx({"fetch": ms(2), "token": us(400)}, abs=us(50))


def test_without_a_gpu_every_operator_is_listed_and_unknown_flops_are_not_summed(read):
    trace = TorchTrace(gpu=None)
    for step in range(2):
        with trace.step(step):
            with trace.operator("aten::linear", [SQUARE, SQUARE]), trace.operator("aten::mm", [SQUARE, SQUARE]):
                trace.work(ms(1))
            with trace.operator("aten::mkldnn_rnn_layer", [SQUARE]):
                trace.work(ms(3))
    analysis = read(trace)
    times = [(row["name"].removeprefix("aten::"), row["host_ns"]) for row in analysis["operators"]]
    assert times == [("mkldnn_rnn_layer", us(6_004)), ("mm", us(2_004)), ("linear", us(4))]
    assert analysis["roofline"]["model_flops"] is None and "75.0%" in analysis["roofline"]["unknown_because"]


def test_peaks_add_to_the_built_in_ones_and_a_partial_name_is_told(read, result):
    share = gpuledger.read_analysis(result)["roofline"]["model_flop_utilization"]
    doubled = read(training(), config="peaks: {'NVIDIA H100.*': {bfloat16: 1978}}")["roofline"]
    assert (doubled["model_flop_utilization"], doubled["memory_bytes_per_second"]) == (pytest.approx(share / 2), 3350e9)
    assert "peaks_unused" in codes(read(training(), config="peaks: {H100: {bfloat16: 1978}}")["warnings"])


def test_queued_work_and_a_graph_are_no_change_of_the_program(result, read, analyze, compare):
    trace = training()
    first = min(event["ts"] for event in trace.events if event["cat"] == "kernel")
    args = {"device": 0, "stream": 7, "correlation": 10**6, "grid": [1, 1, 1]}
    for start in range(first - 5_000, first, 1_000):
        trace.add("kernel", "gemm<128>(int)", start, start + 900, args, pid=0, tid=7)
    read(trace)
    comparison = compare(result, analyze.out, fail_on="kernel_count")
    assert comparison["gates"][0]["passed"] and {row["change"] for row in comparison["kernels"]} == {0}
    trace.events = [
        event for event in trace.events if event["name"] != "aten::linear" and "Backward" not in event["name"]
    ]
    trace.events = [event for event in trace.events if event["name"] != "aten::mm"]
    read(trace)
    assert compare(result, analyze.out)["code"]["operators"] == []


def test_an_nsight_capture_has_them_as_far_as_its_ranges_allow(trace, analyze):
    trace = type(trace)("NVIDIA H100 80GB HBM3")
    sizes = "sizes = [[4096, 4096], [4096, 4096]], input_op_ids = [(1,0), (0,-1)]"
    with (
        trace.range("Net", "PyTorch"),
        trace.range("Net.fc", "PyTorch"),
        trace.range(f"aten::mm, seq = 3, op_id = 8, {sizes}"),
    ):
        trace.kernel("sm90_xmma_gemm_bf16bf16_f32", lasts=us(200))
    with trace.thread(2), trace.range("autograd::engine::evaluate_function: MmBackward0"):
        trace.work(us(50))
        with trace.range("MmBackward0, seq = 3"), trace.range(f"aten::mm, op_id = 9, {sizes}"):
            trace.kernel("sm90_xmma_gemm_bf16bf16_f32", lasts=us(200))
        with trace.range("aten::sum, op_id = 10, sizes = [[4096, 4096], []]"):
            trace.kernel("reduce_kernel", lasts=us(30))
    analysis = analyze(trace)
    product, total = analysis["operators"]
    assert (product["shapes"], product["count"], product["flops"], product["bound"]) == (
        [SQUARE, SQUARE],
        2,
        2 * PRODUCT_FLOPS,
        "compute",
    )
    assert (total["bytes"], total["unknown_because"]) == (None, "precision")
    assert module_times(analysis) == {"Net": 0, "Net.fc": us(430)}


@pytest.mark.parametrize(("first_free", "peak"), [(16, 700), (999, None)])
def test_the_memory_usage_that_nsys_records(trace, analyze, tmp_path, first_free, peak):
    def event(name, address, size, kind=2):
        call = trace.call(name)
        return (
            call["end"],
            call["globalTid"] >> 24 << 24,
            0,
            address,
            size,
            kind,
            name == "cudaFree",
            call["correlationId"],
        )

    events = [event("cudaMalloc", 16, 100), event("cudaMallocHost", 17, 10**6, kind=1)]
    with trace.range("solve"):
        events += [event("cudaMalloc", 18, 600), event("cudaFree", first_free, 100)]
        trace.kernel("k")
    with closing(sqlite3.connect(file := trace.save(tmp_path / "t.sqlite"))) as database, database:
        columns = "start, globalPid, deviceId, address, bytes, memKind, memoryOperationType, correlationId"
        database.execute(f"CREATE TABLE CUDA_GPU_MEMORY_USAGE_EVENTS ({columns})")
        database.executemany("INSERT INTO CUDA_GPU_MEMORY_USAGE_EVENTS VALUES (?, ?, ?, ?, ?, ?, ?, ?)", events)
    memory = analyze(file)["memory"]
    assert (memory["peak_allocated_bytes"], memory["above_start_bytes"], memory["path"]) == (peak, 700, ["solve"])
    assert memory["alive_by_scope"] == [{"path": ["solve"], "bytes": 600}, {"path": [], "bytes": 100}]


def workload(**keys):
    return parse_config({"workloads": [{"name": "a", "command": ["python"], **keys}]}, "config").workloads[0]


def test_the_keys_for_nsys():
    flags = nsys_flags(workload(annotations=["operators", "shapes", "modules", "f.json"], memory=True), False)
    assert {
        "--pytorch=autograd-shapes-nvtx,functions-trace",
        "--python-functions-trace=f.json",
        "--cuda-memory-usage=true",
    } < set(flags)


@pytest.mark.parametrize(
    ("keys", "said"),
    [
        ({"annotations": "shape"}, "'shapes'"),
        ({"profiler": "torch", "duration": 3}, "is for nsys"),
        ({"steps": {"record": 3}}, "needs `profiler: torch`"),
    ],
)
def test_keys_that_do_not_fit(keys, said):
    with pytest.raises(gpuledger.InputError, match=said):
        workload(**keys)
