"""Each rule's job, called directly."""

import json
from pathlib import Path

import psutil
import pytest

from gpuledger.capture.machine.gpus import Machine, is_expected_gpu
from gpuledger.capture.profilers.nsys_flags import nsys_flags
from gpuledger.common.errors import InputError
from gpuledger.config.model import Workload
from gpuledger.pipeline.cache.outdated import measurements_to_make
from gpuledger.pipeline.publish.checking import check
from gpuledger.pipeline.publish.everything import publish_all
from gpuledger.synthetic.timeline import ms

from support import codes, executable, message, needs_nsys, scope
from support.csv_reports import write_csv_reports
from support.jobs import attribute_and_render, capture, export, failure, job
from support.project import small_trace


def only_target(project, workload, device="{name: local}"):
    project.configure(f"devices: [{device}]\nworkloads: [{{name: w, {workload}}}]")
    return next(iter(project.plan().targets.values()))


@pytest.mark.parametrize("source", ["t.sqlite", "csv"])
def test_from_an_imported_trace_to_the_index(inside, source, monkeypatch):
    monkeypatch.setattr("gpuledger.pipeline.stages.export.find_tool", lambda *_: None)  # neither needs nsys
    small_trace().save(Path("t.sqlite"))
    write_csv_reports(small_trace(), Path("csv"))
    target = only_target(inside, f"trace: {source}, scopes: {{iteration: iteration}}, expect: [{{kernel_count: 6}}]")
    analysis = attribute_and_render(target)
    assert scope(analysis, "iteration", "preprocessing", "resize")["total"]["cumulative_kernel_ns"] == ms(3)
    job(target, "publish")
    publish_all(inside.plan())
    assert Path("results/w/imported/ledger.parquet").is_file() and target.result.checked.is_file()
    assert "(w/imported/report.md)" in inside.text("README.md")


def test_compare_and_gate(inside):
    for name, copies in (("one", 1), ("many", 300)):
        small_trace(copies).save(Path(f"{name}.sqlite"))
    inside.configure("""
        scopes: {iteration: iteration}
        workloads: [{name: one, trace: one.sqlite}, {name: many, trace: many.sqlite}]
        comparisons: [{name: c, before: one, after: many, fail_on: transfer_count}]
    """)
    (comparison,) = inside.plan().comparisons.values()
    for target in comparison.sides.values():
        attribute_and_render(target)
    job(comparison, "compare", look=comparison.look)
    publish_all(inside.plan())
    assert "1 copy became 300, same bytes" in inside.text("comparisons/c/imported/comparison.md")
    with pytest.raises(InputError, match="GATES FAILED"):
        check(comparison)


def test_metrics_records_why_it_could_not_measure(inside, monkeypatch):
    monkeypatch.setenv("GPULEDGER_NCU", "/nowhere/ncu")
    target = only_target(inside, "command: sh work.sh, metrics: [{scope: a.b}]")
    job(target, "metrics", request="1")
    measured = json.loads(target.metric_files[0].read_text())
    assert measured["path"] == ["a", "b"] and "not an executable" in measured["error"]


@needs_nsys
def test_real_nsys_stats_agrees_with_the_ledger_and_with_the_tests_csv_writer(inside, with_stats, analyze):
    trace = small_trace(copies=3)
    trace.memset(77)
    trace.copy("HtoD", 5, host="pageable")
    target = only_target(inside, f"trace: {trace.save(Path('t.sqlite'))}")
    assert [c["passed"] for c in attribute_and_render(target)["checks"] if c["kind"] == "nsys"] == [True] * 6
    job(target, "export_csv", "1")
    ours, theirs = analyze(write_csv_reports(trace, Path("ours"))), analyze("results/w/imported/raw/1/csv")
    assert (ours["scopes"], ours["kernels"], ours["totals"]) == (theirs["scopes"], theirs["kernels"], theirs["totals"])


@needs_nsys
def test_totals_that_differ_from_nsys_fail_the_check(inside, with_stats):
    target = only_target(inside, "command: sh work.sh")
    capture(target)
    table = export(target) / "cuda_gpu_mem_size_sum.csv"
    table.write_text(table.read_text().replace("3600", "3601", 1))
    assert codes(attribute_and_render(target)["warnings"])[0] == "nsys_mismatch"
    with pytest.raises(InputError, match="transfer bytes is 3600, expected 3601"):
        check(target)


@needs_nsys
def test_a_report_with_no_gpu_data_is_not_an_error(inside, with_stats, trace):
    with trace.range("load"):
        trace.work(ms(1))
    target = only_target(inside, f"trace: {trace.save(Path('t.sqlite'))}")
    assert attribute_and_render(target)["status"] == "cpu_only"
    assert (target.tables(target.run("1")).folder / "cuda_gpu_kern_sum.csv").read_bytes() == b""


def test_capture_passes_argv_env_folder_and_gpu_as_data(inside):
    inside.write("sub/keep", "")
    target = only_target(
        inside,
        "command: [echo, '', '{x}', '$HOME; a b'], env: {MODE: fast}, workdir: sub, graphs: node, unprofiled: true",
        "{name: local, gpu: [2, 3], setup: ['echo loading', 'export LOADED=yes']}",
    )
    provenance = capture(target)
    (seen,) = inside.new_captures()
    assert seen["argv"] == ["echo", "", "{x}", "$HOME; a b"]
    assert seen["folder"] == str(inside.folder / "sub")
    assert {"MODE": "fast", "LOADED": "yes", "CUDA_VISIBLE_DEVICES": "2,3"}.items() <= seen["environment"].items()
    assert "--cuda-graph-trace=node" in seen["flags"]
    assert target.result.log("capture").read_text().count("{x}") == 2  # once under nsys and once without
    assert provenance["unprofiled_wall_ns"] > 0


@pytest.mark.parametrize(("scheduled", "visible"), [(True, "4,6"), (False, "6")])
def test_a_schedulers_choice_of_gpu_is_respected(inside, monkeypatch, scheduled, visible):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "4,6")
    monkeypatch.setenv("SLURM_JOB_ID", "77")
    provenance = capture(only_target(inside, "command: sh work.sh", "{name: d, gpu: 1}"), scheduled)
    assert inside.new_captures()[0]["environment"]["CUDA_VISIBLE_DEVICES"] == visible
    assert (provenance["job"] or {}).get("id") == ("77" if scheduled else None)


MIXED = Machine([{"name": "A10"}, {"name": "A100"}], ["GPU-a", "GPU-b"])


@pytest.mark.parametrize(
    ("gpu", "inherited", "given", "names"),
    [
        ("1", {}, ("1", "PCI_BUS_ID"), ["A100"]),
        ("0", {"CUDA_VISIBLE_DEVICES": "-1"}, ("-1", None), []),
        ("0", {"CUDA_VISIBLE_DEVICES": ""}, ("", None), []),
        ("[]", {"CUDA_VISIBLE_DEVICES": "GPU-b,-1,0"}, ("GPU-b,-1,0", None), ["A100"]),
        ("0", {"CUDA_DEVICE_ORDER": "FASTEST_FIRST"}, ("GPU-a", "FASTEST_FIRST"), ["A10"]),
        ("[]", {"CUDA_DEVICE_ORDER": "FASTEST_FIRST"}, (None, "FASTEST_FIRST"), ["A10", "A100"]),
        # It means CUDA's fastest GPU, as it does in the user's shell. Only the trace can say which that is.
        ("0", {"CUDA_VISIBLE_DEVICES": "0"}, ("0", None), ["A10", "A100"]),
    ],
)
def test_the_users_choice_and_order_of_gpus_stand(inside, monkeypatch, gpu, inherited, given, names):
    for module in ("profile", "process.environment"):
        monkeypatch.setattr(f"gpuledger.capture.{module}.probe_machine", lambda: MIXED)
    for name, value in inherited.items():
        monkeypatch.setenv(name, value)
    provenance = capture(only_target(inside, "command: sh work.sh", f"{{name: d, gpu: {gpu}}}"))
    assert tuple(map(provenance["environment"].get, ("CUDA_VISIBLE_DEVICES", "CUDA_DEVICE_ORDER"))) == given
    assert [own["name"] for own in provenance["gpus"]] == names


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
        ("echo last words; sleep 600", {}, "timed out after 4 s"),
        ("echo last words", {"STAND_IN_NO_REPORT": "1"}, "left no report"),
        ("echo last words", {"STAND_IN_SUFFIX": ".qdstrm"}, "lacks its importer"),
    ],
)
def test_a_failed_capture_keeps_the_good_one_and_leaves_no_process(
    inside, monkeypatch, capsys, body, variables, reason
):
    good = only_target(inside, "command: sh work.sh, timeout: 4")
    capture(good)
    # A daemon that ignores SIGTERM, in a session of its own, whose parent is gone.
    inside.write("work.sh", f"(trap '' TERM; setsid sleep 600 & echo $! > daemon.pid)\n{body}\n")
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    bad = next(iter(inside.plan().targets.values()))
    said = failure(capsys, capture, bad)
    assert reason in said and "  last words" in said
    assert not psutil.pid_exists(int(Path("daemon.pid").read_text()))
    manifest = good.manifest(good.run("1"))
    assert sorted(file.name for file in manifest.parent.iterdir()) == ["inputs.json", manifest.name, "trace.nsys-rep"]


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


def test_an_export_is_reused_once_its_nsys_or_its_report_has_gone(inside):
    target = only_target(inside, "command: sh work.sh")
    capture(target)
    export(target)
    executable(inside.tools / "nsys", "#!/bin/sh\necho version 2020.1\n")
    export(target)
    target.manifest(target.run("1")).with_name("trace.nsys-rep").unlink()
    export(target)
    assert attribute_and_render(target)["totals"]["kernel_count"] == 6


@pytest.mark.parametrize("edit", ["echo more >> lib.txt", "cp -p lib.txt old; echo more >> lib.txt; cp -p old lib.txt"])
def test_a_source_edited_during_its_capture_is_reported_and_not_reused(inside, edit):
    inside.write("work.sh", edit)
    inside.write("lib.txt", "first\n")
    target = only_target(inside, "command: sh work.sh, sources: lib.txt")
    capture(target)
    export(target)
    assert "`lib.txt` changed during the capture" in message(attribute_and_render(target), "sources_changed")
    inside.write("lib.txt", "first\n")
    again = only_target(inside, "command: sh work.sh, sources: lib.txt")
    assert measurements_to_make(again) == [target.manifest(target.run("1"))]


@pytest.mark.parametrize("name", ["work.sh", "t.sqlite", "own.j2"])
def test_an_input_edited_after_the_pipeline_started_fails_its_job(inside, capsys, name):
    small_trace().save(Path("t.sqlite"))
    inside.write("own.j2", "{{ analysis.status }}")
    target = only_target(inside, "command: sh work.sh" if name == "work.sh" else "trace: t.sqlite, template: own.j2")
    small_trace(2).save(Path(name)) if name == "t.sqlite" else inside.write(name, "edited")
    said = failure(capsys, capture if name == "work.sh" else attribute_and_render, target)
    assert "changed after the pipeline started" in said and not target.reports.is_intact()
