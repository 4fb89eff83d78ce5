"""Runs the rules' scripts in the test's own process, with no Snakemake."""

import json
import os
import runpy
from unittest.mock import patch

import pytest

from gpuledger.common.locations import SCRIPTS
from gpuledger.pipeline.engine import jobs
from gpuledger.pipeline.plan.comparisons import ComparisonJob
from gpuledger.pipeline.plan.plan import Plan, write_plan


def run_script(name, plan, result, log, **options):
    """With the command line that its rule gives it. Only its signals are left alone."""
    if result:
        options["comparison" if isinstance(result, ComparisonJob) else "target"] = result.name
    words = (word for option, value in options.items() if value for word in (f"--{option}", value))
    argv = [str(SCRIPTS / f"{name}.py"), "--plan", str(plan.file), *words, "--log", str(log)]
    with patch("sys.argv", argv), patch.object(jobs, "_stop_when_told", return_value=[]), patch.dict(os.environ):
        runpy.run_path(argv[0], run_name="__main__")


def job(result, script, run="", scheduled=False, **options):
    sides = result.sides.values() if isinstance(result, ComparisonJob) else ()
    write_plan(plan := Plan(result.project, [*sides, result]))
    threads = {name: os.environ[name] for name in jobs.THREAD_VARIABLES if name in os.environ}
    with patch.dict(os.environ, {jobs.PARENT_VARIABLE: json.dumps(jobs.Parent("", threads, False, scheduled))}):
        run_script(script, plan, result, result.result.log(script), run=run, **options)


def capture(target, scheduled=False):
    job(target, "capture", "1", scheduled)
    return json.loads(target.manifest(target.run("1")).read_text())["provenance"]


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
    job(target, "export", "1")
    return target.export(target.run("1")).folder


def attribute_and_render(target):
    job(target, "attribute", "1")
    return _analyse_and_render(target)


def report_of_ranks(target):
    """As `report`, for a target with a report for each rank."""
    if target.is_captured:
        capture(target)
    for part in target.parts(target.run("1")):
        if target.needs_export(part):
            job(target, "export", part.label)
        job(target, "attribute", part.label)
    job(target, "survey", "1")
    for share in target.shares(target.run("1")):
        job(target, "analyse_ranks", share.label)
    return _analyse_and_render(target)


def _analyse_and_render(target):
    job(target, "analyse", "1")
    job(target, "render")
    return json.loads((target.reports.folder / "analysis.json").read_text())
