"""An analysis and a comparison in one folder, and what a new result does to those that came of the old one."""

import json
import shutil

import pytest

import gpuledger
from gpuledger.pipeline.publish.labels import set_label
from gpuledger.pipeline.publish.ownership import OwnedFolder
from gpuledger.synthetic.timeline import ms

from support import codes
from support.loops import training

OF_COMPARISON = ("comparison.json", "comparison.md", "comparison-summary.md")


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    folder = tmp_path_factory.mktemp("made")
    for side, gemm in (("before", ms(2)), ("after", ms(5))):
        trace = training(gemm=gemm, steps=3).save(folder / f"{side}.sqlite")
        gpuledger.analyze(trace, folder / side, iteration="step")
    gpuledger.compare(folder / "before", folder / "after", folder / "comparison")
    return folder


@pytest.fixture
def here(made, tmp_path, monkeypatch):
    monkeypatch.setattr("gpuledger.explore.page.writing._plotly", lambda: "/* a stand-in for plotly.js */")
    monkeypatch.chdir(shutil.copytree(made, tmp_path / "here"))
    return tmp_path / "here"


def labelled(folder):
    return {file.name for file in folder.glob("*.*") if file.name[0] != "." and b"Out of date" in file.read_bytes()}


def test_a_comparison_leaves_an_analysis_its_summary_and_page(here, cli):
    summary = (here / "after/summary.md").read_text()
    cli("view", "after")
    done = cli("compare", "--before", "before", "--after", "after", "--out", "after")
    assert "Summary: after/comparison-summary.md" in done.stdout
    assert (here / "after/summary.md").read_text() == summary and (here / "after/view/index.html").exists()
    assert (here / "after/comparison-summary.md").read_text() == (here / "comparison/summary.md").read_text()


def test_an_analysis_keeps_a_comparisons_summary(here):
    summary = (here / "comparison/summary.md").read_text()
    gpuledger.analyze("after.sqlite", "comparison", iteration="step")
    assert (here / "comparison/comparison-summary.md").read_text() == summary and not labelled(here / "comparison")
    assert (here / "comparison/summary.md").read_text() == (here / "after/summary.md").read_text()


def test_a_new_analysis_labels_the_comparison_and_removes_the_page(here, cli):
    gpuledger.compare("before", "after", "after")
    cli("view", "after")
    gpuledger.analyze("before.sqlite", "after")
    assert labelled(here / "after") == set(OF_COMPARISON) and not (here / "after/view/index.html").exists()
    gpuledger.compare("before", "after", "after")
    assert not labelled(here / "after") and not list(here.rglob("*.yours*"))


def test_the_users_files_are_kept(here):
    gpuledger.compare("before", "after", "after")
    (here / "after/view").mkdir()
    for name in ("view/index.html", "comparison.md"):
        (here / "after" / name).write_text("mine")
    gpuledger.analyze("before.sqlite", "after")
    assert [(here / "after" / name).read_text() for name in ("view/index.html", "comparison.yours.md")] == ["mine"] * 2


def test_a_new_comparison_or_a_label_removes_the_page(here, cli):
    for folder in ("comparison", "after"):
        assert cli("view", folder).exit_code == 0
    gpuledger.compare("after", "before", "comparison")
    set_label(OwnedFolder(here / "after"), "the config changed")
    assert not list(here.rglob("index.html"))


def test_a_folder_of_the_pipelines_is_not_shared(here, refusal):
    for name in ("after", "comparison"):
        OwnedFolder(here / name).publish(here / name, OwnedFolder(here / name).record.files, {"config": "0"})
    assert "another folder" in refusal("compare", "--before", "before", "--after", "after", "--out", "after")
    assert "another folder" in refusal("analyze", "after.sqlite", "--out", "comparison")


@pytest.mark.parametrize("is_earlier_release", [False, True])
def test_a_comparison_elsewhere_says_that_a_side_was_replaced(here, cli, is_earlier_release):
    def warnings():
        return json.loads(cli("show", "comparison", "--json").stdout)["warnings"]

    if is_earlier_release:
        file = here / "comparison/comparison.json"
        file.write_text(file.read_text().replace("analysis_digests", "unknown"))
    shutil.rmtree(here / "before")
    assert "out_of_date" not in codes(warnings())
    # Only a digest of the analysis tells that the same trace was analysed with other settings.
    gpuledger.analyze("before.sqlite" if is_earlier_release else "after.sqlite", "after", iteration="step", warmup=1)
    assert warnings()[0]["message"].startswith("Out of date: the analysis after was replaced")
    cli("view", "comparison")
    page = (here / "comparison/view/index.html").read_text()
    assert "the analysis after was replaced" in page and '"analyses":{}' in page
