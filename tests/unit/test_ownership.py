"""gpuledger replaces or removes only files that it wrote."""

import json
import os

import pytest

import gpuledger
from gpuledger.common import digests
from gpuledger.common.digests import DigestCache
from gpuledger.pipeline.plan.paths import Run

from support.project import small_trace


@pytest.fixture
def out(tmp_path):
    (tmp_path / "out").mkdir()
    return tmp_path / "out"


@pytest.fixture
def analyze_into(cli, out, tmp_path):
    def run(*options, copies=1):
        done = cli("analyze", small_trace(copies).save(tmp_path / "t.sqlite"), "--out", out, *options)
        assert done.exit_code == 0, done.output
        return done.stderr

    return run


def moved(out):
    return {file.name: file.read_text() for file in out.rglob("*.yours*") if file.is_file()}


@pytest.mark.parametrize("name", ["report.md", "analysis.json", "scopes.svg", "ledger.parquet", "tables/about.json"])
def test_a_users_file_is_moved_aside_with_a_message(out, analyze_into, name):
    (out / "tables").mkdir()
    (out / name).write_text("mine")
    assert f"Moved {out / name} to" in analyze_into()
    assert list(moved(out).values()) == ["mine"]
    assert "Moved" not in analyze_into(copies=2)


def test_an_edited_report_is_kept_each_time(out, analyze_into):
    for note in ("first", "second"):
        analyze_into()
        (out / "report.md").write_text((out / "report.md").read_text() + note)
    analyze_into()
    assert {name: text[-6:].strip() for name, text in moved(out).items()} == {
        "report.yours.md": "first",
        "report.yours-2.md": "second",
    }


def test_a_users_file_under_a_name_that_is_not_needed_stays(out, analyze_into):
    analyze_into("--iteration", "iteration")
    (out / "iterations.svg").write_text("mine")
    assert "Moved" not in analyze_into()
    assert (out / "iterations.svg").read_text() == "mine"


def test_links_and_folders_in_the_way_are_moved_and_not_followed(out, analyze_into, tmp_path):
    (tmp_path / "notes.md").write_text("mine")
    (out / "report.md").symlink_to(tmp_path / "notes.md")
    (out / "tables").symlink_to(tmp_path)
    (out / "analysis.json").mkdir()
    analyze_into()
    assert (tmp_path / "notes.md").read_text() == "mine" and not (tmp_path / "about.json").exists()
    assert (out / "analysis.yours.json").is_dir() and gpuledger.read_analysis(out)["status"] == "gpu"


def test_our_files_are_known_after_git_changed_their_line_ends(out, analyze_into):
    analyze_into()
    for file in (out / "report.md", out / "analysis.json", out / ".gpuledger.json"):
        file.write_bytes(file.read_bytes().replace(b"\n", b"\r\n"))
    assert "Moved" not in analyze_into(copies=2)


@pytest.mark.parametrize("record", [None, "<<<<<<< HEAD"])
def test_without_a_record_nothing_is_taken_for_ours(out, analyze_into, record):
    analyze_into("--iteration", "iteration")
    (out / ".gpuledger.json").write_text(record) if record else (out / ".gpuledger.json").unlink()
    earlier = {name: (out / name).read_text() for name in ("report.md", "iterations.svg")}
    assert "Moved" in analyze_into(copies=2)
    assert [(out / name).read_text() for name in ("report.yours.md", "iterations.svg")] == list(earlier.values())
    assert "Moved" not in analyze_into(copies=3)


def test_a_record_cannot_reach_outside_its_folder(out, analyze_into, tmp_path):
    (tmp_path / "thesis").write_text("mine")
    files = {"tables/../../thesis": digests.file_digest(tmp_path / "thesis")}
    (out / "tables").mkdir()
    record = {"record_version": 1, "files": files, "made_from": {}, "out_of_date": None}
    (out / ".gpuledger.json").write_text(json.dumps(record))
    analyze_into()
    assert (tmp_path / "thesis").read_text() == "mine"


def test_an_analysis_and_a_comparison_share_a_folder(out, analyze_into):
    analyze_into()
    (out / "comparison.md").write_text("mine")
    gpuledger.compare(out, out, out)
    assert "Moved" not in analyze_into(copies=2)
    gpuledger.compare(out, out, out, margin=0.5)
    assert moved(out) == {"comparison.yours.md": "mine"}


def test_a_large_file_replaced_with_the_same_size_and_time_gets_a_new_digest(tmp_path, monkeypatch):
    monkeypatch.setattr(digests, "SETTLED_NS", -1)
    file, cache = tmp_path / "trace", DigestCache(tmp_path / "cache")
    file.write_bytes(b"a" * (1 << 20))
    first, before = cache.of(file), file.stat()
    cache.save()
    with monkeypatch.context() as patch:
        patch.delattr(digests, "file_digest")
        assert DigestCache(tmp_path / "cache").of(file) == first  # without reading it
    while file.stat().st_ctime_ns == before.st_ctime_ns:
        file.write_bytes(b"b" * (1 << 20))
        os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert DigestCache(tmp_path / "cache").of(file) == digests.file_digest(file) != first


def test_variants_commits_and_ranks_of_a_run_get_paths_of_their_own():
    runs = [Run("w", "d", "1"), Run("w", "d", "1", variant="main"), Run("w", "d", "1", rank=0)]
    runs += [Run("w", "d", "1", commit="0123"), Run("w", "d", "1", variant="n-1", commit="0123")]
    assert [str(run.built("export", "ab")) for run in runs] == [
        "results/w/d/raw/1/export-ab",
        "results/w/d/variants/main/raw/1/export-ab",
        "results/w/d/raw/1.rank0/export-ab",
        "results/w/d/variants/at.0123/raw/1/export-ab",
        "results/w/d/variants/n-1_at.0123/raw/1/export-ab",
    ]
    assert runs[2].manifest("ab") == runs[0].manifest("ab") != runs[1].manifest("ab")
