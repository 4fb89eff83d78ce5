"""Reading the PyTorch profiler's traces. All here are synthetic; test_real_torch.py has real ones."""

import codecs
import gzip
import json

import pytest

import gpuledger
from gpuledger.synthetic.timeline import ms, us
from gpuledger.trace.kineto import pieces

from support import codes, finding, scope
from support.torch_trace import TorchTrace, training

FIGURES = ("totals", "scopes", "iterations", "operators", "modules", "sources", "memory", "findings")


@pytest.fixture
def read(analyze, tmp_path):
    def run(content, **options):
        text = content.text() if isinstance(content, TorchTrace) else content
        (tmp_path / "t.json").write_bytes(text.encode() if isinstance(text, str) else text)
        return analyze(tmp_path / "t.json", **options)

    return run


def figures(analysis):
    return {key: analysis[key] for key in FIGURES}


def test_steps_are_the_iterations_and_operators_are_no_scopes(read):
    trace = training(steps=3)
    trace.add("gpu_user_annotation", "ProfilerStep#0", us(5_000_000), trace.now, {}, pid=0, tid=7)
    trace.add("Trace", "PyTorch Profiler (0)", 0, trace.now, {}, pid="Spans", tid="PyTorch Profiler")
    analysis = read(trace)
    assert [own["path"] for own in analysis["scopes"]] == [["ProfilerStep#N"]]
    assert [own["total"]["cumulative_kernel_ns"] for own in analysis["iterations"]] == [us(550)] * 3
    assert analysis["provenance"]["gpus"] == [{"name": "NVIDIA H100 80GB HBM3"}]
    assert (
        "stacks and shapes inflates"
        in next(w for w in analysis["warnings"] if w["code"] == "host_time_inflated")["message"]
    )


@pytest.mark.parametrize("start", [1_715_000_000_123_456_789, 7_800_000_000_000_001])
def test_times_are_exact_to_the_nanosecond(read, analyze, start):
    trace = TorchTrace(start=start)
    for lasts in (1, 1_001, 290_003):
        trace.work(7)
        trace.kernel("k", lasts)
    read(trace)
    ledger = gpuledger.read_ledger(analyze.out)
    assert list(ledger["start_ns"]) == [5_000, 8_007, 11_014] and list(ledger["duration_ns"]) == [1, 1_001, 290_003]


def test_any_layout_and_any_cut_into_pieces_give_the_same(read, monkeypatch):
    trace = training(kernel='f<{lambda(float)#1}, {lambda(int)#2}>("ph": 1}, {x)')
    expected = figures(read(trace))
    monkeypatch.setattr(pieces, "PIECE_BYTES", 700)
    trace.events.reverse()
    for layout in ({"indent": 2}, {"separators": (",", ":"), "sort_keys": True}):
        assert figures(read(trace.text(**layout))) == expected
    assert (
        figures(read(gzip.compress(codecs.BOM_UTF8 + trace.text(indent=1).replace("\n", "\r\n").encode()))) == expected
    )


@pytest.mark.parametrize("name", ['say "hi"', '{"a": "b", "c": {"d": "e"}}', "two\nlines\x01", r"C:\data\x", 'end"'])
def test_a_name_that_torch_did_not_escape(read, name):
    trace = training()
    for _ in range(2):
        with trace.annotation(name):
            trace.kernel("k", us(1))
    raw = trace.text(indent=1).replace(json.dumps(name), f'"{name}"')
    with pytest.raises(ValueError, match="line"):
        json.loads(raw)
    assert scope(read(raw), name)["instances"] == 2 and figures(read(raw)) == figures(read(trace))


@pytest.mark.parametrize(
    "fault", ['"min": -inf, "max": inf, "x": nan', '"dtype": N/A', '"ptr": 0x7f3ab0', '"file": "C:\\Users\\x.py"']
)
def test_a_value_that_is_no_json(read, fault):
    trace = training(note="NOTE")
    raw = (
        trace.text()
        .replace('"Input Dims"', f'{fault}, "Input Dims"')
        .replace("NOTE", '{/"a/": /"b/", /"c/": {/"d/": /"e/"}}')
    )
    assert figures(read(raw)) == figures(read(trace))


def test_bytes_that_are_no_utf8(read):
    trace = TorchTrace()
    with trace.annotation("caf?"):
        trace.kernel("k", us(1))
    assert scope(read(trace.text().encode().replace(b"?", b"\xe9")), "caf\ufffd")["total"]["kernel_count"] == 1


@pytest.mark.parametrize(
    ("content", "said"),
    [
        (training().text().encode()[:5_000], "is cut short"),
        (training().text().encode()[:-2], "is cut short"),
        (gzip.compress(training().text().encode(), mtime=0)[:-200], "is cut short"),
        (b"", "is empty or cut short"),
        (b'{"schemaVersion": 1, "traceEvents": []}', "holds no events"),
        (b'{"traceEvents": [{"ph": "X", "cat": "v8", "name": "gc", "ts": 1, "dur": 2}]}', "of another tool"),
        (b'[{"ph": "X", "name": "add", "ts": 1, "dur": 2, "pid": "CPU functions"}]', "from before 1.8"),
        (training().text().replace('"dur"', '"dur" "', 1).encode(), "is damaged"),
        (b'{"learning_rate": 1}', "no trace"),
    ],
    ids=range(9),
)
def test_a_file_that_cannot_be_read_says_why(refusal, tmp_path, content, said):
    (tmp_path / "t.json").write_bytes(content)
    assert said in refusal("analyze", tmp_path / "t.json", "--out", tmp_path / "out")


def test_unknown_keys_and_home_folders_reach_no_output(read, analyze):
    trace = TorchTrace(env={"HF_TOKEN": "hf_secret"}, host_name="secret-host", traceName="/secret/t.json")
    with trace.frames("/home/secret/app/run.py(3): main"):
        trace.launch("aten::mm", us(5))
    assert read(trace)["sources"][0]["file"] == "~/app/run.py"
    files = [file for file in analyze.out.rglob("*") if file.is_file()]
    assert len(files) > 20 and not [file for file in files if b"secret" in file.read_bytes()]


def test_the_format_of_2021(read):
    trace = TorchTrace(start=1_623_142_623_460_000_000)
    stack = "/usr/lib/python3.7/site-packages/torch/nn/functional.py(9): relu;net.py(14): forward;run.py(2): <module>"
    with (
        trace.operator("ProfilerStep#5"),
        trace.operator("load", []),
        trace.operator("aten::relu", **{"Call stack": stack}),
    ):
        trace.kernel("k", us(9))
    for event in trace.events:
        old = {"cpu_op": "Operator", "cuda_runtime": "Runtime", "kernel": "Kernel"}[event["cat"]]
        event.update(cat=old, tid="stream 7" if old == "Kernel" else str(event["tid"]))
    trace.events.append(
        {
            "ph": "i",
            "name": "[memory]",
            "pid": 100,
            "tid": 100,
            "ts": trace.now,
            "args": {"Device Type": 1, "Device Id": 0, "Bytes": 512},
        }
    )
    analysis = read(trace)
    assert scope(analysis, "ProfilerStep#N", "load")["total"]["cumulative_kernel_ns"] == us(9)
    assert [(own["file"], own["line"], own["cumulative_kernel_ns"]) for own in analysis["sources"]] == [
        ("net.py", 14, us(9))
    ]
    assert (analysis["memory"]["peak_allocated_bytes"], analysis["memory"]["above_start_bytes"]) == (None, 512)


def test_rocm(read, compare, analyze):
    trace = TorchTrace(gpu="AMD Instinct MI300X")
    trace.kernel("Cijk_Alik", us(50), "hipExtModuleLaunchKernel", grid=(2560, 1, 1))
    trace.on_gpu(
        "gpu_memcpy", "Memcpy DtoD (Device -> Device)", us(2), trace.call("hipMemcpyWithStream", bytes="4", kind="2")
    )
    trace.on_gpu("gpu_memcpy", "Memcpy DtoD (Device -> Device)", us(1), trace.call("hipMemcpyAsync"))
    for event in trace.events[1::2]:
        event["args"]["device"] = 2
    analysis = read(trace)
    assert [(own["id"], own["name"]) for own in analysis["devices"]] == [(2, "AMD Instinct MI300X")]
    assert (analysis["kernels"][0]["category"], analysis["kernels"][0]["shapes"][0]["grid"]) == ("gemm", [10, 1, 1])
    assert [(own["direction"], own["max_bytes"]) for own in analysis["transfers"]] == [("DtoH", 4), ("DtoD", None)]
    assert "sizes_missing" in codes(analysis["warnings"]) and analysis["host"]["blocking_copy_ns"] == 3_000
    assert "lacks the sizes" in compare(analyze.out, analyze.out, fail_on="transfer_bytes")["gates"][0]["reason"]


@pytest.mark.parametrize(
    ("gpu", "kept", "status"),
    [
        (None, ("cpu_op",), "cpu_only"),
        ("NVIDIA A100", ("cpu_op", "user_annotation"), "gpu_not_traced"),
        ("NVIDIA A100", ("cuda_runtime",), "gpu_activity_missing"),
        ("NVIDIA A100", ("kernel",), "gpu"),
        ("NVIDIA A100", ("kernel", "cuda_runtime"), "gpu"),
    ],
)
def test_a_trace_that_lacks_a_kind_of_event(read, analyze, cli, gpu, kept, status):
    trace = training(gpu=gpu)
    trace.events = [event for event in trace.events if event["cat"] in kept]
    assert read(trace)["status"] == status
    assert [cli(command, analyze.out).exit_code for command in ("show", "view")] == [0, 0]


def test_a_misdated_event_moves_no_other(read):
    trace = training(start=us(900_000_000))
    expected = read(trace)["iterations"]
    trace.kernel("late", us(1))["ts"] = 0
    trace.add("python_function", "a.py(1): f", 0, 5, {})
    analysis = read(trace)
    assert analysis["iterations"] == expected and "times_outside_capture" in codes(analysis["warnings"])


def test_work_queued_before_the_trace_is_not_the_first_steps_time(read):
    trace = TorchTrace()
    trace.on_gpu("kernel", "earlier", ms(9), {"args": {"correlation": 10**6}})
    with trace.step(0):
        trace.kernel("k", ms(2))
    assert read(trace)["iterations"][0]["elapsed_ns"] == ms(2)


def test_a_trace_that_begins_in_mid_run_has_no_start_up(read):
    trace = TorchTrace()
    trace.gpu_free += ms(8)  # with work that the trace lacks
    with trace.annotation("decode"):
        trace.work(ms(1))
        for _ in range(5):
            trace.kernel("decode", ms(2))
    analysis = read(trace)
    assert codes(analysis["findings"]) == ["kernel_bound"]
    assert analysis["margins"]["before_first_operation"]["host_ns"] < ms(1.2)


def test_a_comparison_names_torchs_own_ranges_in_a_step(read, analyze, compare):
    results = []
    for optimiser, lasts in (("SGD", ms(1)), ("Adam", ms(9))):
        trace = TorchTrace()
        for step in range(3):
            with trace.step(step), trace.annotation(f"Optimizer.step#{optimiser}.step"):
                trace.work(lasts)
                trace.kernel("update", us(10))
        results.append(read(trace) and analyze.out)
    assert compare(*results)["account"]["scopes"][0]["path"][-1] == "Optimizer.step#Adam.step"


def test_a_step_that_ends_inside_an_annotation_lasts_until_that_ends(read):
    trace, start = TorchTrace(), us(5_000_000)
    for step in range(3):
        with trace.annotation("update"):
            trace.kernel("k", us(1))
            trace.add("user_annotation", f"ProfilerStep#{step}", start, trace.now, {})
            start = trace.now
            trace.work(ms(12) if step == 2 else us(10))  # the last one stops the profiler
        trace.work(us(5))
    analysis = read(trace)
    assert [own["path"] for own in analysis["scopes"]] == [["ProfilerStep#N"], ["ProfilerStep#N", "update"]]
    assert [own["host_ns"] for own in analysis["iterations"]] == [us(15), us(20), us(9)]


def test_a_loader_is_blamed_by_itself_beside_other_host_work(read):
    trace = TorchTrace()
    for step in range(5):
        with trace.step(step):
            with trace.annotation("enumerate(DataLoader)#_SingleProcessDataLoaderIter.__next__"):
                trace.work(ms(6))
            for _ in range(40):
                trace.work(us(100))
                trace.launch("aten::add", us(30))
    first, second = read(trace)["findings"][:2]
    assert "DataLoader" in first["path"][-1] and "num_workers" in first["next_step"]
    assert second["path"] == ["ProfilerStep#N"] and "torch.compile" in second["next_step"]


def rank_trace(rank, late):
    """Its times count from a base of its own."""
    base = 1_751_410_836_000_000_000 + rank * 10**9
    trace = TorchTrace(
        start=(5 - rank) * 10**9, baseTimeNanoseconds=base, distributedInfo={"rank": rank, "world_size": 2}
    )
    about = {"Collective name": "allreduce", "In msg nelems": 1000, "Out msg nelems": 1000, "dtype": "Float"}
    about |= {"Group size": 2, "Process Group Name": "0", "Process Group Ranks": "[0, 1]"}
    for step in range(6):
        with trace.step(step), trace.frames("train.py(4): step"):
            trace.launch("aten::mm", ms(4 if late else 1))
            trace.kernel("ncclDevKernel_Generic(x)", us(100) + (0 if late else ms(3)), **about)
            trace.sync()
    return trace


def test_a_folder_of_ranks(tmp_path, cli):
    for name, rank in (("b.pt.trace.json.gz", 0), ("a.pt.trace.json", 1)):
        rank_trace(rank, late=rank == 1).save(tmp_path / "job" / name)
    (tmp_path / "job" / "config.json").write_text('{"lr": 1}')
    analysis = gpuledger.analyze(tmp_path / "job", tmp_path / "out")
    assert [(own["file"][0], own["clock"]["correction_ns"]) for own in analysis["job"]["ranks"]] == [("b", 0), ("a", 0)]
    (group,), late = analysis["communication"]["groups"], finding(analysis, "straggler")
    assert (group["kind"], group["size"], group["bytes"]) == ("all_reduce", 2, 2 * 6 * 4_000)
    assert (late["evidence"]["rank"], late["source"]["function"]) == (1, "step")
    assert analysis["communication"]["wait_ns"] == 6 * ms(3)
    assert [(own["name"], own["count"], own["settled_ns"]) for own in analysis["operators"]] == [
        ("aten::mm", 12, us(2_500))
    ]
    assert all(check["passed"] for check in analysis["checks"])
    assert "12" in cli("show", tmp_path / "out", "--operator", "mm").stdout


def test_two_runs_in_a_folder_are_not_taken_for_ranks(tmp_path, refusal):
    for name in ("before.json", "after.json"):
        training().save(tmp_path / "runs" / name)
    assert "--ranks" in refusal("analyze", tmp_path / "runs", "--out", tmp_path / "out")


def test_a_recorded_wait_for_an_event_orders_two_streams(read, analyze):
    trace = TorchTrace()
    for _ in range(3):
        trace.kernel("first", ms(2))
        record, wait = (trace.call(name)["args"]["correlation"] for name in ("cudaEventRecord", "cudaStreamWaitEvent"))
        args = {"correlation": wait, "stream": 8, "wait_on_stream": 7, "wait_on_cuda_event_record_corr_id": record}
        trace.add("cuda_sync", "Stream Wait Event", trace.now, trace.now, args, pid=0, tid=8)
        trace.kernel("second", ms(1), stream=8)
        trace.sync("cudaDeviceSynchronize")
    assert read(trace)["critical_path"]["inferred_links"] == 0
    assert gpuledger.whatif(analyze.out, faster={"kernel:first": 2})["gain_ns"] == ms(3)
