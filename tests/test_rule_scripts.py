"""Each rule's script, called directly."""

import json
import runpy
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest

from gpuledger.capture.gpus import Machine, is_expected_gpu
from gpuledger.capture.profile import nsys_flags
from gpuledger.config.model import Workload
from gpuledger.pipeline.capturing import job_argument
from gpuledger.synthetic.timeline import ms

from support import ROOT, codes, executable, needs_nsys, scope
from support.csv_reports import write_csv_reports
from support.project import small_trace


def script(name):
    return runpy.run_path(ROOT / "workflow" / "scripts" / f"{name}.py")["main"]


def call(name, **sections):
    script(name)(
        SimpleNamespace(log=[f"{name}.log"], **{key: SimpleNamespace(**value) for key, value in sections.items()})
    )


def capture(target, scheduled=False):
    script("capture")(job_argument(target, scheduled), "1", str(target.manifest("1")), "capture.log")
    return json.loads(target.manifest("1").read_text())["provenance"]


def export(target):
    call("export", params={"target": target}, wildcards={"run": "1"}, output={"folder": target.exported("1")})
    return target.exported("1")


def attribute_and_render(target):
    call("attribute", params={"target": target}, wildcards={"run": "1"}, output={"figures": target.figures("1")})
    call("render", params={"target": target, "config_files": []}, output={"stamp": target.raw / "rendered"})
    return json.loads((target.folder / "analysis.json").read_text())


def check(target):
    call("check", params={"target": target}, output={"stamp": target.raw / "checked"})


def only_target(project, workload, device="{name: local}"):
    project.configure(f"devices: [{device}]\nworkloads: [{{name: w, {workload}}}]")
    return next(iter(project.plan().targets.values()))


def failure(capsys, action, *arguments):
    with pytest.raises(SystemExit) as stop:
        action(*arguments)
    assert stop.value.code == 1
    return capsys.readouterr().err


@pytest.mark.parametrize("source", ["t.sqlite", "csv"])
def test_export_attribute_render_check_and_index(inside, source, monkeypatch):
    monkeypatch.setattr("gpuledger.pipeline.exporting.find_tool", lambda *_: None)  # neither needs nsys
    small_trace().save(Path("t.sqlite"))
    write_csv_reports(small_trace(), Path("csv"))
    target = only_target(inside, f"trace: {source}, scopes: {{iteration: iteration}}, expect: [{{kernel_count: 6}}]")
    export(target)
    analysis = attribute_and_render(target)
    assert scope(analysis, "iteration", "preprocessing", "resize")["total"]["cumulative_kernel_ns"] == ms(3)
    assert (target.folder / "ledger.parquet").is_file()
    check(target)
    call("index", params={"plan": inside.plan(), "not_run": {}})
    assert "(w/imported/report.md)" in inside.text("README.md")


def test_compare_and_gate(inside, capsys):
    for name, copies in (("one", 1), ("many", 300)):
        small_trace(copies).save(Path(f"{name}.sqlite"))
    inside.configure("""
        scopes: {iteration: iteration}
        workloads: [{name: one, trace: one.sqlite}, {name: many, trace: many.sqlite}]
        comparisons: [{name: c, before: one, after: many, fail_on: transfer_count}]
    """)
    (pairing,) = inside.plan().pairings.values()
    for target in (pairing.before, pairing.after):
        export(target)
        attribute_and_render(target)
    call("compare", params={"pairing": pairing}, output={"stamp": pairing.folder / "raw/compared"})
    assert "1 copy became 300, same bytes" in inside.text("comparisons/c/imported/comparison.md")
    said = failure(capsys, lambda: call("gate", params={"pairing": pairing}, output={"stamp": "checked"}))
    assert "GATES FAILED" in said


def test_metrics_records_why_it_could_not_measure(inside, monkeypatch):
    monkeypatch.setenv("GPULEDGER_NCU", "/nowhere/ncu")
    target = only_target(inside, "command: sh work.sh, metrics: [{scope: a.b}]")
    script("metrics")(job_argument(target, False), str(target.metric_files[0]), "metrics.log")
    measured = json.loads(target.metric_files[0].read_text())
    assert measured["path"] == ["a", "b"] and "not an executable" in measured["error"]


@needs_nsys
def test_real_nsys_stats_agrees_with_the_ledger_and_with_the_tests_csv_writer(inside, analyze, capsys):
    trace = small_trace(copies=3)
    trace.memset(77)
    target = only_target(inside, f"trace: {trace.save(Path('t.sqlite'))}")
    exported = export(target)
    analysis = attribute_and_render(target)
    assert [check["passed"] for check in analysis["checks"] if check["kind"] == "nsys"] == [True] * 7
    ours = analyze(write_csv_reports(trace, Path("ours")))
    theirs = analyze(sorted(exported.glob("*.csv")))
    assert (ours["scopes"], ours["kernels"], ours["totals"]) == (theirs["scopes"], theirs["kernels"], theirs["totals"])

    table = exported / "cuda_gpu_trace.csv"
    table.write_text(table.read_text().replace(",400,", ",401,", 1))
    assert codes(attribute_and_render(target)["warnings"])[0] == "nsys_mismatch"
    assert "transfer bytes is 3600, expected 3601" in failure(capsys, check, target)


@needs_nsys
def test_a_report_with_no_gpu_data_is_not_an_error(inside, trace):
    with trace.range("load"):
        trace.work(ms(1))
    target = only_target(inside, f"trace: {trace.save(Path('t.sqlite'))}")
    assert (export(target) / "cuda_gpu_trace.csv").read_bytes() == b""
    assert attribute_and_render(target)["status"] == "cpu_only"


def test_capture_passes_argv_env_folder_and_gpu_as_data(inside):
    inside.write("sub/keep", "")
    target = only_target(
        inside,
        "command: [echo, '', '{x}', '$HOME; a b'], env: {MODE: fast}, workdir: sub, graphs: node, unprofiled: true",
        "{name: local, gpu: [2, 3], setup: ['echo loading', 'export LOADED=yes']}",
    )
    provenance = capture(target)
    (seen,) = inside.new_captures()
    assert seen["argv"] == provenance["command"] == ["echo", "", "{x}", "$HOME; a b"]
    assert seen["folder"] == str(inside.folder / "sub")
    assert {"MODE": "fast", "LOADED": "yes", "CUDA_VISIBLE_DEVICES": "2,3"}.items() <= seen["environment"].items()
    assert "--cuda-graph-trace=node" in seen["flags"]
    assert Path("capture.log").read_text().count("{x}") == 2  # once under nsys and once without
    assert provenance["unprofiled_wall_ns"] > 0


@pytest.mark.parametrize(("scheduled", "visible"), [(True, "4,6"), (False, "6")])
def test_a_schedulers_choice_of_gpu_is_respected(inside, monkeypatch, scheduled, visible):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "4,6")
    monkeypatch.setenv("SLURM_JOB_ID", "77")
    provenance = capture(only_target(inside, "command: sh work.sh", "{name: d, gpu: 1}"), scheduled)
    assert inside.new_captures()[0]["environment"]["CUDA_VISIBLE_DEVICES"] == visible
    assert (provenance["job"] or {}).get("id") == ("77" if scheduled else None)


def test_the_wrong_gpu_fails_before_anything_runs(inside, monkeypatch, capsys):
    gpus = [{"name": "NVIDIA A100-SXM4-80GB", "other_processes": 1}, {"name": "NVIDIA A10"}]
    monkeypatch.setattr("gpuledger.capture.profile.probe_machine", lambda: Machine(gpus, ["GPU-a", "GPU-b"], "580.1"))
    said = failure(capsys, capture, only_target(inside, "command: sh work.sh", "{name: d, gpu: 1, expect_gpu: a100}"))
    assert "expects the GPU 'a100', but the job got NVIDIA A10" in said
    assert "no GPU 5" in failure(capsys, capture, only_target(inside, "command: sh work.sh", "{name: d, gpu: 5}"))
    assert inside.new_captures() == []

    target = only_target(inside, "command: sh work.sh", "{name: d, gpu: 0, expect_gpu: a100}")
    assert (capture(target)["gpus"], capture(target)["driver"]) == (gpus[:1], "580.1")
    export(target)
    assert "the job got Synthetic GPU" in failure(capsys, attribute_and_render, target)  # the trace says otherwise


@pytest.mark.parametrize(("expected", "fits"), [("a100", True), ("A100 SXM4", True), ("a10", False), ("h100", False)])
def test_gpu_names_match_by_whole_words(expected, fits):
    assert is_expected_gpu(expected, "NVIDIA A100-SXM4-80GB") == fits


def test_capture_ranges_do_not_kill_the_workload_and_own_flags_win():
    flags = nsys_flags(Workload(name="w", command=["x"], capture_range="step", nsys_flags="-t cuda,osrt"), False)
    assert {"--capture-range=nvtx", "--nvtx-capture=step", "--capture-range-end=stop"} <= set(flags)
    assert [flag for flag in flags if flag.startswith(("-t", "--trace"))] == ["-t"]


@pytest.mark.parametrize(
    ("body", "variables", "reason"),
    [
        ("echo last words; exit 3", {}, "exited with status 3"),
        ("echo last words; sleep 600", {}, "timed out after 5 s"),
        ("echo last words", {"STAND_IN_NO_REPORT": "1"}, "left no report"),
        ("echo last words", {"STAND_IN_SUFFIX": ".qdstrm"}, "lacks its importer"),
    ],
)
def test_a_failed_capture_keeps_the_good_one_and_leaves_no_process(
    inside, monkeypatch, capsys, body, variables, reason
):
    good = only_target(inside, "command: sh work.sh, timeout: 5")
    capture(good)
    # A daemon that ignores SIGTERM, in a session of its own, whose parent is gone.
    inside.write("work.sh", f"(trap '' TERM; setsid sleep 600 & echo $! > daemon.pid)\n{body}\n")
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    bad = next(iter(inside.plan().targets.values()))
    said = failure(capsys, capture, bad)
    assert reason in said and "  last words" in said
    assert not psutil.pid_exists(int(Path("daemon.pid").read_text()))
    assert sorted(file.name for file in good.manifest("1").parent.iterdir()) == [
        good.manifest("1").name,
        "trace.nsys-rep",
    ]
    assert not bad.manifest("1").exists()


@pytest.mark.parametrize(
    ("workload", "device", "reason"),
    [
        ("command: no-such-program", "{name: d}", "'no-such-program' was not found"),
        ("command: sh, gpus: 2", "{name: d, gpu: 0}", "needs 2 GPUs"),
        ("command: sh, workdir: gone", "{name: d}", "is not a folder"),
        ("command: sh", "{name: d, setup: ['false', 'true']}", "`setup` lines stopped with status 1"),
        ("command: sh", "{name: d, slurm: {partition: p}}", "would be mislabelled here"),
    ],
)
def test_what_keeps_a_capture_from_starting(inside, capsys, workload, device, reason):
    assert reason in failure(capsys, capture, only_target(inside, workload, device))


def test_export_insists_on_the_nsys_that_captured(inside, capsys):
    target = only_target(inside, "command: sh work.sh")
    capture(target)
    executable(inside.tools / "nsys", "#!/bin/sh\necho version 2020.1\n")
    assert "which captured this report" in failure(capsys, export, target)
