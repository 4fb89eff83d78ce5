"""What users stored with any version of a format must always open. The samples are synthetic, and never edited."""

import json
import shutil
from pathlib import Path

import jsonschema
import pytest
from gpuledger.pipeline.drift import drift_notes

import gpuledger
from gpuledger.analyses.describe import describe
from gpuledger.config.analysis import Settings
from gpuledger.config.load import load_config
from gpuledger.formats.schemas import schema_text
from gpuledger.pipeline.ownership import OwnedFolder
from gpuledger.pipeline.plan import Plan
from gpuledger.store.tables import read_tables

from support import ROOT, executable
from support.jobs import attribute_and_render, export
from support.project import small_trace

FIRST = ROOT / "tests" / "formats" / "1"


def test_an_analysis_and_its_ledger(analyze, tmp_path):
    assert gpuledger.read_analysis(FIRST) == json.loads((FIRST / "analysis.json").read_text())
    assert gpuledger.read_ledger(FIRST)["duration_ns"].sum() == 6_030_000
    analyze(small_trace(copies=2), iteration="iteration", warmup=1)
    assert gpuledger.compare(FIRST, analyze.out, tmp_path)["overall"]["statements"] == ["1 copy became 2, same bytes"]


def test_a_comparison():
    jsonschema.validate(json.loads((FIRST / "comparison.json").read_text()), json.loads(schema_text("comparison")))


def test_a_config_and_the_capture_made_with_it(inside, monkeypatch):
    assert [workload.repeats for workload in load_config(FIRST / "config.yaml").workloads] == [3, 3, 1]
    inside.configure((FIRST / "config.yaml").read_text().replace("repeats: 3", "repeats: 1"))
    target = inside.plan().targets["detect/local"]
    assert target.capture_key == "ad736de9cb800cd8"  # or an upgrade would capture everything again

    manifest = inside.write(target.manifest(target.run("1")), (FIRST / "manifest.json").read_text())
    small_trace().save(manifest.with_name("trace.nsys-rep"))
    executable(inside.tools / "nsys", "#!/bin/sh\necho stand-in version 2026.1\n")
    monkeypatch.setenv("PATH", str(inside.tools))
    export(target)
    assert json.loads(manifest.read_text())["provenance"].items() <= attribute_and_render(target)["provenance"].items()

    manifest.write_text('{"manifest_version": 2}')
    with pytest.raises(SystemExit):
        export(target)
    assert "Upgrade gpuledger" in Path("export.log").read_text()


def test_what_a_capture_learned(inside):
    inside.configure((FIRST / "config.yaml").read_text().replace("repeats: 3", "repeats: 1"))
    inside.write("model.py", "old")
    key, target = "0123456789abcdef", inside.plan().targets["detect/local"]
    manifest = inside.write(target.run("1").manifest(key), (FIRST / "learned/manifest.json").read_text())
    shutil.copy(FIRST / "learned/tree.json", manifest.parent)
    shutil.copy(FIRST / "learned/planned.json", target.result.planned)
    inside.write("work.sh", "edited")
    assert inside.plan().targets["detect/local"].capture_key == key
    assert "(`work.sh`)" in drift_notes(inside.plan())["detect/local"]
    inside.write("model.py", "new")
    assert inside.plan().targets["detect/local"].capture_key != key
    assert Plan(target.config, is_on_node=True).targets["detect/local"].capture_key == key


@pytest.mark.parametrize("version", ["1", "2"])
def test_stored_tables(version):
    analysis = describe(read_tables(FIRST.with_name(version) / "tables"), Settings())
    assert (analysis["totals"]["kernel_count"], analysis["totals"]["gpu_busy_ns"]) == (6, 6_030_000)
    assert [iteration["warmup"] for iteration in analysis["iterations"]] == [True, False, False]


def test_stored_tables_of_a_rank():
    ledger = read_tables(FIRST.with_name("3") / "tables")
    analysis = describe(ledger, Settings())
    assert (ledger.source.origin.size, analysis["processes"][0]["rank"]) == (2, 1)
    assert [(group["kind"], group["bytes"]) for group in analysis["communication"]["groups"]] == [("all_reduce", 3e6)]


def test_the_record_of_a_published_folder():
    folder = OwnedFolder(FIRST / "published")
    assert folder.is_ours("report.md")
    assert (folder.record.made_from, folder.record.is_guess) == ({"capture": "ad736de9cb800cd8"}, False)
