"""Runs the rules' jobs in the test's own process, with no Snakemake."""

import json
from types import SimpleNamespace

import pytest

from gpuledger.pipeline.jobs import run_job


def job(result, stage, output, repeat="", scheduled=False):
    plan = SimpleNamespace(result=lambda _: result, scheduled=scheduled)
    run_job(plan, stage, result.subject, repeat, output, result.result.log(stage))


def capture(target, scheduled=False):
    manifest = target.manifest(target.run("1"))
    job(target, "capture", manifest, "1", scheduled)
    return json.loads(manifest.read_text())["provenance"]


def report(target):
    """Its first run, from the capture to the analysis."""
    capture(target)
    export(target)
    return attribute_and_render(target)


def failure(capsys, action, *arguments):
    with pytest.raises(SystemExit) as stop:
        action(*arguments)
    assert stop.value.code == 1
    return capsys.readouterr().err


def export(target):
    product = target.export(target.run("1"))
    job(target, "export", product.receipt, "1")
    return product.folder


def attribute_and_render(target):
    job(target, "attribute", target.tables(target.run("1")).receipt, "1")
    job(target, "analyse", target.analysis(target.run("1")).receipt, "1")
    job(target, "render", target.reports.receipt)
    return json.loads((target.reports.folder / "analysis.json").read_text())


def report_of_ranks(target):
    """The same for a job with a report for each rank."""
    run = target.run("1")
    if target.is_captured:
        capture(target)
    for part in target.parts(run):
        if target.needs_export(part):
            job(target, "export", target.export(part).receipt, part.label)
        job(target, "attribute", target.tables(part).receipt, part.label)
    job(target, "analyse", target.analysis(run).receipt, "1")
    job(target, "render", target.reports.receipt)
    return json.loads((target.reports.folder / "analysis.json").read_text())
