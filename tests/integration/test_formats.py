"""What users stored with any version of a format must always open. The samples are synthetic, and never edited."""

import copy
import json
import shutil

import jsonschema
import pytest

import gpuledger
from gpuledger.capture.inputs.places import Places
from gpuledger.config.analysis import Settings
from gpuledger.config.load import load_config
from gpuledger.diagnosis.describing import describe
from gpuledger.formats.migration import migrate_analysis, migrate_comparison
from gpuledger.formats.reading import load_runs
from gpuledger.formats.schemas import schema_text
from gpuledger.pipeline.plan.plan import read_plan
from gpuledger.pipeline.publish.ownership import OwnedFolder
from gpuledger.pipeline.stages.compare import unprofiled_ns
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


def test_the_first_releases_results_are_completed_from_their_own_figures(analyze):
    stored, today = load_runs(FIRST)[0], analyze(small_trace(), iteration="iteration", warmup=1)
    for rows, keys in (("kernels", ("name", "label", "category")), ("scopes", ("path", "in_iterations"))):
        assert [[row[key] for key in keys] for row in stored[rows]] == [
            [row[key] for key in keys] for row in today[rows]
        ]
    around = copy.deepcopy(gpuledger.read_analysis(FIRST))
    around["scopes"][0]["instances"] = 1  # one range, as long as the two measured iterations
    assert migrate_analysis(around)["scopes"][0]["in_iterations"] is False
    assert migrate_analysis(copy.deepcopy(today)) == today

    comparison = migrate_comparison(json.loads((FIRST / "comparison.json").read_text()))
    assert comparison["headline"] == f"{comparison['verdict'].capitalize()}."
    jsonschema.validate(comparison, json.loads(schema_text("comparison")))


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
    assert "Upgrade gpuledger" in target.result.log("export").read_text()


@pytest.fixture
def detect(inside):
    """Gives the sample config's first target, as a new plan sees it."""
    inside.configure((FIRST / "config.yaml").read_text().replace("repeats: 3", "repeats: 1"))
    executable(inside.tools / "nsys", "#!/bin/sh\necho stand-in version 2026.1\n")
    return lambda: inside.plan().targets["detect/local"]


def test_what_a_capture_learned(inside, detect):
    inside.write("model.py", "old")
    key = "0123456789abcdef"
    manifest = inside.write(detect().run("1").manifest(key), (FIRST / "learned/manifest.json").read_text())
    assert detect().capture_key == key
    inside.write("model.py", "new")
    assert detect().recalled.changed == ["`model.py`"]
    shutil.copy(FIRST / "learned/tree.json", manifest.parent)
    inside.write("work.sh", "edited")
    assert detect().recalled.changed == ["`model.py`", "`work.sh`"]


def test_the_records_of_a_captures_inputs_and_outputs(inside, detect, monkeypatch):
    monkeypatch.setattr("gpuledger.pipeline.plan.targets.inherited_by", lambda *_: {"BATCH": "0123456789abcdef"})
    monkeypatch.setattr("gpuledger.pipeline.cache.present.places_now", lambda *_: Places(set(), set()))
    target = detect()
    manifest = inside.write(target.manifest(target.run("1")), (FIRST / "manifest.json").read_text())
    shutil.copy(FIRST / "inputs.json", manifest.parent)
    inside.write("results/raw/outputs.json", (FIRST / "outputs.json").read_text())
    assert (detect().capture_key, detect().recalled.changed) == (target.capture_key, [])
    inside.write("work.sh", "edited")
    assert detect().recalled.changed == ["`work.sh`"]


def test_the_plan_for_jobs_and_a_timing():
    plan = read_plan(FIRST / "plan.json")
    assert plan.targets["detect/local"].capture_key == "ad736de9cb800cd8"
    assert plan.comparisons["batching/a100"].after is plan.targets["batched/a100"]
    assert unprofiled_ns(FIRST) == 1_500_000_000


def test_stored_tables_of_a_rank():
    ledger = read_tables(FIRST.with_name("3") / "tables")
    analysis = describe(ledger, Settings())
    assert (ledger.source.origin.size, analysis["processes"][0]["rank"]) == (2, 1)
    assert [(group["kind"], group["bytes"]) for group in analysis["communication"]["groups"]] == [("all_reduce", 3e6)]


def test_stored_tables_with_what_waited_for_what():
    """Two branches and their join. Only the stored event ties the shorter branch to it."""
    analysis = describe(read_tables(FIRST.with_name("5") / "tables"), Settings())
    assert (analysis["critical_path"]["notes"], analysis["findings"][0]["gain_ns"] // 10**5) == ([], 29)


def test_stored_tables_with_calls_of_mpi():
    """Of `in_mpi(ring)` in unit/test_peers.py."""
    first = describe(read_tables(FIRST.with_name("5") / "mpi" / "tables"), Settings())["findings"][0]
    assert (first["code"], first["evidence"]["rank"]) == ("straggler", 3)


def test_stored_tables_of_code():
    """Of `training(steps=2)` in support/torch_trace.py."""
    analysis = describe(read_tables(FIRST.with_name("5") / "torch" / "tables"), Settings())
    first = [analysis[key][0] for key in ("operators", "modules", "sources")]
    assert [first[0]["flops"], first[1]["path"], first[2]["file"]] == [8 * 4096**3, ["Net_0"], "net.py"]
    assert analysis["memory"]["peak_allocated_bytes"] == 11_000_000


def test_a_capture_with_the_pytorch_profiler(analyze, tmp_path):
    """The one sample that is real: the further run of `PROGRAM` in test_real_torch.py."""
    analysis = analyze(FIRST / "torch-capture.json.gz")
    assert (len(analysis["iterations"]), analysis["provenance"]["torch_version"]) == (2, "2.13.0")
    assert {row["line"] for row in analysis["sources"] if row["function"] == "forward"} == {9, 10}
    (tmp_path / "newer.json").write_text('{"gpuledger_keys_version": 2, "traceEvents": []}')
    with pytest.raises(gpuledger.InputError, match="Upgrade gpuledger"):
        analyze(tmp_path / "newer.json")


def test_the_record_of_a_published_folder():
    folder = OwnedFolder(FIRST / "published")
    assert folder.is_ours("report.md")
    assert folder.record.made_from == {"capture": "ad736de9cb800cd8"}
