"""What is published is either what a fresh build would give, or says that it is not. And nothing is lost."""

import json
import os
import shutil
import sqlite3
from contextlib import closing

import pytest

from support import story
from support.project import small_trace
from support.story import commit, edit, is_labelled

COMPARED = "comparisons/c/local"


@pytest.fixture
def built(project):
    story.set_up(project).build()
    commit(project)
    project.new_captures()
    return project


def test_a_failure_costs_no_other_report_and_undoing_it_brings_all_back(built):
    edit(built, "a", None)
    edit(built, "b", 3)
    built.build("a", status=3)
    assert (built.folder / "results/a/local/raw/previous/report.md").is_file()
    assert not (built.folder / "results/a/local/report.md").exists()
    for name in (
        "b/local/report.md",
        "b/local/analysis.json",
        f"{COMPARED}/comparison.md",
        f"{COMPARED}/comparison.json",
    ):
        assert is_labelled(built, name), name
    assert built.text("README.md").count("**out of date**") == 2
    assert not list(built.folder.glob("results/**/checked"))

    built.new_captures()
    built.git("restore", "a.sh", "b.sh")
    built.build()
    assert (built.new_captures(), built.git("status", "--porcelain")) == ([], "")


def test_whatever_is_deleted_or_damaged_is_rebuilt_without_a_capture(built):
    results = built.folder / "results"
    ledger = (results / "a/local/ledger.parquet").read_bytes()
    for name in ("a/local/scopes.svg", "a/local/ledger.parquet", "README.md", f"{COMPARED}/comparison.md"):
        (results / name).unlink()
    for folder in ("b/local/tables", *results.glob("b/local/raw/1/export-*"), "../.snakemake"):
        shutil.rmtree(results / folder)
    next(results.glob("b/local/raw/1/attribute-*/tables/calls.parquet")).write_bytes(b"damaged")
    built.snakemake()
    assert (built.new_captures(), built.git("status", "--porcelain")) == ([], "")
    assert (results / "a/local/ledger.parquet").read_bytes() == ledger
    assert (results / "b/local/tables/calls.parquet").read_bytes().startswith(b"PAR1")


def test_restoring_old_results_does_not_pass_a_gate(built):
    edit(built, "b", 3)
    assert "GATES FAILED" in built.build(status=1)
    for restored, run in (("results", built.snakemake), (f"results/{COMPARED}/comparison.json", built.build)):
        built.git("restore", restored)
        assert "GATES FAILED" in run(status=1)
        assert not json.loads(built.text(f"{COMPARED}/comparison.json"))["gates"][0]["passed"]
    assert not list(built.folder.glob("results/**/*.yours*"))


def test_no_way_of_asking_passes_a_gate_that_should_fail(built):
    edit(built, "b", 3)
    built.build("a")
    sides = "--before", "results/a/local", "--after", "results/b/local"
    said = built.gpuledger("compare", *sides, "--out", "results/own", "--fail-on", "transfer_count", status=1)
    assert "Cannot be decided: a side is out of date" in said
    assert "> After: Out of date" in built.text("own/comparison.md").partition("Inconclusive")[0]
    assert "GATES FAILED" in built.gpuledger("run", f"results/{COMPARED}/comparison.md", status=1)


@pytest.mark.parametrize(("copies", "chosen", "status"), [(3, "a", 0), (None, "b", 3)])
def test_an_edited_report_does_not_outlive_its_result_under_its_name(built, copies, chosen, status):
    reports = [built.folder / "results" / name for name in ("b/local/report.md", f"{COMPARED}/comparison.md")]
    notes = [f"{report.read_text()}Reviewed.\n" for report in reports]
    for report, text in zip(reports, notes, strict=True):
        report.write_text(text)
    edit(built, "b", copies)
    assert built.build(chosen, status=status).count("Moved results/") == 2
    assert [report.with_suffix(".yours.md").read_text() for report in reports] == notes
    assert not any(report.exists() for report in reports) and "b/local/report.md" not in built.text("README.md")


def test_a_new_capture_of_one_side_labels_the_comparison_and_a_rename_is_listed(built):
    built.build("--forceall", "b/local")
    assert [capture["argv"] for capture in built.new_captures()] == [["sh", "b.sh"]]
    assert is_labelled(built, f"{COMPARED}/comparison.md") and not is_labelled(built, "a/local/report.md")

    story.configure(built, second="renamed")
    built.snakemake("results/a/local/raw/checked")  # which is up to date itself
    assert is_labelled(built, "b/local/report.md")
    assert "[`b/local`](b/local/report.md)" in built.text("README.md").partition("## No longer in the config")[2]


def test_a_clone_keeps_what_it_cannot_remake_and_stages_no_secret(built, tmp_path):
    built.git("clone", "-q", ".", tmp_path / "clone")
    built.folder = tmp_path / "clone"
    edit(built, "a", None)
    built.snakemake("results/a/local/report.md", status=1)
    built.git("add", "-A")
    staged = built.git("diff", "--cached", "--name-only").split()
    assert not [name for name in staged if name.startswith((".snakemake", "results/b/"))]
    assert "hush" not in built.git("diff", "--cached")
    assert "(b/local/report.md) is from another machine or an earlier run" in built.text("README.md")


def test_a_users_own_files_are_moved_aside(project):
    own = ["README.md", "a/local/report.md", "a/local/timeline.svg", f"{COMPARED}/comparison.md"]
    for name in (*own, "a/local/runs/notes.txt", "b/local/figure.svg"):
        project.write(f"results/{name}", name)
    assert story.set_up(project).build().count("Moved results/") == len(own)
    assert [project.text(name.replace(".", ".yours.")) for name in own] == own
    edit(project, "a", None)
    project.build(status=3)
    assert (project.folder / "results/a/local/runs/notes.txt").exists() and project.text("b/local/figure.svg")


def test_what_people_save_under_raw_outlives_a_new_capture(built):
    for folder in built.folder.glob("results/a/local/raw/1/*"):
        (folder / "notes.txt").write_text(folder.name.partition("-")[0])
    edit(built, "a", 3)
    assert built.build("a").count("Moved what gpuledger did not write") == 4
    kept = [file.read_text() for file in built.folder.glob("results/a/local/raw/yours/*/*")]
    assert sorted(kept) == ["analyse", "attribute", "capture", "export"]


def test_validate_loses_no_config(cli, project, monkeypatch):
    monkeypatch.setattr("gpuledger.commands.validate.run_pipeline", lambda *_: 1)
    config = project.configure("mine: 1")
    assert "belongs to a project of its own" in cli("validate", "--out", project.folder).stderr
    project.write("validation.md", "my notes")
    assert cli("validate", "--out", project.folder).stderr.count("Moved") == 2
    assert config.with_name("config.yours.yaml").read_text() == "mine: 1"
    assert (project.folder / "validation.yours.md").read_text() == "my notes"


def test_a_large_trace_replaced_with_the_same_size_and_time_is_analysed_again(project):
    def write_trace(copies):
        path = small_trace(copies).save(project.folder / "t.sqlite")
        with closing(sqlite3.connect(path)) as database:
            database.execute("CREATE TABLE padding AS SELECT zeroblob(2000000)")
        os.utime(path, (1, 1))
        return path.stat().st_size

    project.configure("workloads: [{name: w, trace: t.sqlite}]")
    size = write_trace(1)
    project.build()
    assert write_trace(2) == size
    project.build()
    assert project.analysis("w/imported")["totals"]["transfer_count"] == 6


def test_a_threshold_or_a_template_does_not_read_the_trace_again(built):
    for trace in built.folder.glob("results/*/local/raw/1/*/trace.*"):
        trace.unlink()
    config = (built.folder / "config/config.yaml").read_text()
    built.configure(f"{config}thresholds: {{min_share: 0.5}}\n")
    assert "rule analyse" in (output := built.snakemake()) and "rule attribute" not in output
    assert built.analysis("a/local")["settings"]["thresholds"]["min_share"] == 0.5

    built.write("own.j2", "{{ analysis.totals.transfer_count }}")
    built.configure(f"{config}thresholds: {{min_share: 0.5}}\ntemplate: own.j2\n")
    analysis = next(built.folder.glob("results/a/local/raw/1/analyse-*/analysis.json")).stat()
    built.build()
    assert (
        next(built.folder.glob("results/a/local/raw/1/analyse-*/analysis.json")).stat().st_mtime_ns
        == analysis.st_mtime_ns
    )
    assert (built.text("a/local/report.md"), built.new_captures()) == ("6\n", [])
