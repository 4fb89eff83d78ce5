"""The real Snakemake on the real workflow. Only `nsys profile` is a stand-in."""

import json
import re
import shutil

import pytest

from gpuledger.capture.machine.gpus import probe_machine

from support import ROOT, codes, unwrapped
from support.project import small_trace

TWO = """
    scopes: {iteration: iteration}
    workloads:
      - {name: a, command: [sh, a.sh], sources: [lib]}
      - {name: no, command: [sh, work.sh, first]}
"""
needs_no_gpu = pytest.mark.skipif(bool(probe_machine().gpus), reason="this machine has a GPU")


def captured(project):
    return [capture["argv"][1] for capture in project.new_captures()]


@pytest.fixture
def two(project):
    project.write("a.sh", "true\n")
    project.write("lib/kernel.cu", "// one")
    project.configure(TWO)
    return project


def test_only_what_changed_is_captured_again(two):
    two.snakemake()
    assert captured(two) == ["a.sh", "work.sh"]
    said = two.snakemake()
    assert "Nothing to be done" in said and "a/local: Reused: captured " in said

    two.write("notes.txt", "`a` has narrowed its sources")
    shutil.rmtree(two.folder / ".snakemake")  # the capture cache does not depend on Snakemake's records
    assert "Capturing no/local again: `notes.txt` changed." in two.snakemake()
    assert captured(two) == ["work.sh"]

    two.configure(TWO.replace("first", "2"))
    two.build()
    assert captured(two) == ["work.sh"]
    assert two.analysis("no/local")["provenance"]["command"] == ["sh", "work.sh", "2"]
    two.write("lib/kernel.cu", "// two")
    two.build("a")
    assert captured(two) == ["a.sh"]


def test_the_capture_key_follows_what_can_change_a_capture(inside):
    def key(workload="", device=""):
        inside.configure(f"devices: [{{name: d, {device}}}]\nworkloads: [{{name: w, command: sh work.sh, {workload}}}]")
        return inside.plan().targets["w/d"].capture_key

    changes = [key(), key(device="gpu: 1"), key(device="setup: x"), key("env: {A: b}"), key("graphs: node")]
    assert len(set(changes)) == len(changes)
    assert key("timeout: 5, repeats: 3, scopes: {warmup: 2}, backtraces: true") == changes[0]
    inside.write("work.sh", "a script counts as a source unasked")
    assert key() != changes[0]


def test_scopes_templates_and_gpuledger_itself_only_analyse_again(two, tmp_path):
    two.configure(TWO.rpartition("      - {name: no")[0])
    two.build()
    two.new_captures()
    two.write("mine.j2", "{{ analysis.iteration_summary.warmup }} warm-up")
    two.configure(
        TWO.rpartition("      - {name: no")[0].replace("iteration}", "iteration, warmup: 2}\n    template: mine.j2")
    )
    two.build()
    assert two.text("a/local/report.md") == "2 warm-up\n"

    # Another version, installed elsewhere, with fresh file times.
    upgraded = tmp_path / "upgraded"
    for name in ("src", "workflow", "cuda_targets"):
        shutil.copytree(ROOT / name, upgraded / name, copy_function=shutil.copyfile)
    for name in ("Snakefile", "environment.yml"):
        shutil.copyfile(ROOT / name, upgraded / name)
    version = upgraded / "src/gpuledger/__init__.py"
    version.write_text(version.read_text() + '__version__ = "99"\n')
    done = two.run_release(upgraded, "snakemake", "-s", upgraded / "Snakefile", "-c", 4)
    assert done.returncode == 0, done.stdout
    assert two.analysis("a/local")["provenance"]["gpuledger_version"] == "99"
    assert captured(two) == []


def test_a_failure_leaves_the_good_capture_but_no_report_that_looks_new(two):
    two.build()
    two.write("a.sh", "echo private words; exit 3")
    # The second must not report success on the old data either. Snakemake has one status for any failure.
    for run, status in ((two.build, 3), (two.snakemake, 1)):
        assert "private words" in run(status=status)
        assert not (two.folder / "results/a/local/analysis.json").exists()
    assert (two.folder / "results/a/local/raw/1/capture/trace.nsys-rep").exists()
    index = two.text("README.md")
    assert "- `a/local`, failed: `capture 1: The workload (or nsys) exited with status 3.`" in index
    assert "(no/local/report.md)" in index and "private" not in index

    two.new_captures()
    two.write("a.sh", "true\n")
    two.build("a")
    assert captured(two) == [] and "failed" not in two.text("README.md")


def test_results_are_fit_to_commit_and_a_clone_captures_for_itself(project, tmp_path):
    home = str(project.folder.parent)
    project.write("work.sh", "echo $TOKEN-printed")
    project.configure(
        f"workloads: [{{name: w, command: [sh, work.sh, {home}/data, --api-key, hush1], env: {{KEY: hush2}}}}]"
    )
    project.git("init", "-q")
    project.git("add", ".")
    project.git("commit", "-qm", "start")
    project.snakemake(HOME=home, TOKEN="hush3")

    provenance = project.analysis("w/local")["provenance"]
    assert (provenance["git_commit"], provenance["git_dirty"]) == (project.git("rev-parse", "HEAD").strip(), False)
    assert all(provenance[key] for key in ("source_digests", "config_digest", "traces", "nsys_version", "captured_at"))
    assert "OMP_NUM_THREADS" not in project.new_captures()[0]["environment"]  # Snakemake's, which would slow the host
    project.git("add", ".")
    committed = project.git("diff", "--cached", "--name-only").splitlines()
    assert {name.rpartition(".")[2] for name in committed} == {"gitignore", "md", "json", "svg"}
    for name in committed:
        text = (project.folder / name).read_text()
        assert "hush" not in text and home not in text, name
    project.git("commit", "-qm", "results")

    project.git("clone", "-q", ".", tmp_path / "clone")
    project.folder = tmp_path / "clone"
    project.write("notes.txt", "not committed")
    project.build()
    assert len(project.new_captures()) == 1
    assert project.analysis("w/local")["provenance"]["git_dirty"] is True
    assert project.run(*provenance["reproduce"].split()).returncode == 0
    assert len(project.new_captures()) == 1


def test_the_sides_of_a_comparison_alternate(project):
    for name, copies in (("many", 300), ("one", 1)):
        for run in range(3):
            small_trace(copies, kernel=100_000 + 50 * run).save(project.tools / f"{name}{run}.sqlite")
    project.write("work.sh", '[ -z "$STAND_IN_TRACE" ] || mv "$(ls ../tools/$1?.sqlite | head -1)" "$STAND_IN_TRACE"')
    project.configure("""
        scopes: {iteration: iteration}
        workloads:
          - {name: one, command: sh work.sh one, repeats: 3, unprofiled: true}
          - {name: many, command: sh work.sh many, repeats: 3, unprofiled: true}
        comparisons: [{name: batching, before: many, after: one, fail_on: [transfer_count]}]
    """)
    project.build()
    assert [capture["argv"][2] for capture in project.new_captures()] == ["many", "one"] * 3
    comparison = json.loads(project.text("comparisons/batching/local/comparison.json"))
    assert (comparison["timing"]["iteration"]["verdict"], comparison["before"]["runs"]) == ("faster", 3)
    assert len(comparison["timing"]["unprofiled"]["after_runs_ns"]) == 3
    assert "300 copies became 1, same bytes" in project.text("README.md")


@needs_no_gpu
def test_the_default_config_without_a_gpu(project, trace):
    for _ in range(5):
        with trace.range("iteration"):
            for stage in ("preprocessing", "postprocessing"):
                with trace.range(stage), trace.range("resize"):
                    trace.work(4_000_000)
    project.write("results/known_launches/local/report.md", "mine")
    cpu_trace = trace.save(project.tools / "cpu.sqlite")
    project.configure((ROOT / "config/config.yaml").read_text())
    project.build(STAND_IN_DEFAULT_TRACE=cpu_trace)
    index = project.text("README.md")
    assert project.analysis("cpu_only/local")["status"] == "cpu_only"
    assert "(example/synthetic/report.md), **synthetic**" in index
    assert index.count(", not run: it needs a GPU") == 11
    assert "is from another machine" not in index and project.text("known_launches/local/report.md") == "mine"

    assert project.run("gpuledger", "validate", STAND_IN_DEFAULT_TRACE=cpu_trace).returncode == 1
    report = (project.folder / "validation/validation.md").read_text()
    assert "not passed" in report and report.count("**not run**: it needs a GPU") == 11 + 2 * 6
    assert unwrapped(report).count("| – | – | – | **not run** |") == 6  # the pairs


def test_a_typo_stops_everything_before_it_starts(project):
    project.configure("workloads: [{name: w, command: sh work.sh, repeets: 2}]")
    assert "config/config.yaml: workloads[0]: unknown key 'repeets'" in project.snakemake(status=2)
    assert project.run("gpuledger", "run").returncode == 2
    assert not (project.folder / "results").exists()


def test_a_workload_that_lacks_a_file_does_not_stop_the_others(project):
    small_trace().save(project.tools / "t.sqlite")
    project.configure("""
        workloads:
          - {name: w, command: sh work.sh}
          - {name: t, trace: ../tools/t.sqlite}
          - {name: u, trace: ../tools/default.sqlite}
        comparisons: [{name: c, before: t, after: u, fail_on: kernel_count}]
    """)
    project.build("t")
    (project.tools / "t.sqlite").unlink()
    assert "workload 't': ../tools/t.sqlite does not exist" in project.snakemake(status=1)
    assert project.analysis("w/local") and project.analysis("u/imported")
    assert (
        "Out of date" not in project.text("t/imported/report.md")
        and not (project.folder / "results/t/imported/raw/checked").exists()
    )
    assert "`t/imported`, not run: a file that the config names" in project.text("README.md")
    assert "w/local: " in project.build(status=2) and "does not exist" not in project.build("w")
    assert project.build("t", status=2).count("\n") == 2


def test_a_failed_expectation_fails_the_run_and_keeps_the_report(project):
    project.configure(
        "workloads: [{name: w, command: sh work.sh, expect: [{scope: preprocessing.resize, kernel_count: 4}]}]"
    )
    assert "kernel_count is 3, expected 4" in project.build(status=1)
    assert "not what the workload declared" in project.text("w/local/report.md")
    assert "checks failed" in project.text("README.md")


def test_as_a_module_and_with_a_snakemake_report(project):
    documented = re.search(r"(?s)```snakemake\n(.*?)```", (ROOT / "docs/pipeline.md").read_text())
    project.write("Snakefile", documented[1])
    project.write(
        "parent.yaml",
        """
        theirs: 1
        gpuledger:
          workloads: [{name: 3090, command: [sh, work.sh]}, {name: b, command: sh work.sh}]
          comparisons: [{name: c, before: 3090, after: b}]
    """,
    )
    for arguments in (["--cores", 2], ["--report", "report.html"]):
        done = project.run("snakemake", "gpuledger_all", "--configfile", "parent.yaml", *arguments)
        assert done.returncode == 0, done.stdout
    assert project.analysis("3090/local")["totals"]["kernel_count"] == 6
    assert "Inconclusive" in project.text("comparisons/c/local/summary.md")
    assert "report.md" in (project.folder / "report.html").read_text()


def test_gpu_metrics_that_were_asked_for_and_did_not_come(project):
    project.configure("workloads: [{name: a, command: sh work.sh, gpu_metrics: true}, {name: b, command: sh work.sh}]")
    project.build()
    assert "gpu_metrics_missing" in codes(project.analysis("a/local")["warnings"])
    assert "gpu_metrics_missing" not in codes(project.analysis("b/local")["warnings"])
