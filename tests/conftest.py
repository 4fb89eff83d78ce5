import gc
import itertools
import json
from contextlib import nullcontext

import jsonschema
import pytest
from click.testing import CliRunner

import gpuledger
from gpuledger import cli as command_line
from gpuledger.analyses.describe import describe
from gpuledger.analyses.status import settle_status
from gpuledger.config.analysis import Settings
from gpuledger.store.tables import read_tables
from gpuledger.synthetic.timeline import Timeline

from support import NSYS, ROOT, plain
from support.project import Project

gc.set_threshold(100_000)  # with Snakemake and pandas loaded, each full collection is slow
ADDED_LATER = ("provenance", "checks", "warnings")


@pytest.fixture
def trace():
    return Timeline()


@pytest.fixture
def analyze(tmp_path):
    """Saves a Timeline and analyses it. The outputs are in `analyze.out`."""
    numbers = itertools.count()

    def run(source, config=None, **options):
        run.out = tmp_path / f"out{next(numbers)}"
        if isinstance(source, Timeline):
            source = source.save(run.out.with_suffix(".sqlite"))
        if config:
            options["config"] = run.out.with_suffix(".yaml")
            options["config"].write_text(config)
        analysis = gpuledger.analyze(source, run.out, **options)
        assert [check for check in analysis["checks"] if check["kind"] == "balance" and not check["passed"]] == []
        assert gpuledger.read_analysis(run.out) == analysis
        # The stored tables must be enough to say all of it again.
        settings = Settings(**analysis["settings"])
        again = settle_status(describe(read_tables(run.out / "tables"), settings), settings)
        assert [key for key in again if again[key] != analysis[key] and key not in ADDED_LATER] == []
        assert all(row in analysis[key] for key in ("checks", "warnings") for row in again[key])
        run.report = plain((run.out / "report.md").read_text())
        return analysis

    return run


@pytest.fixture
def compare(tmp_path):
    def run(before, after, **options):
        comparison = gpuledger.compare(before, after, tmp_path / "comparison", **options)
        jsonschema.validate(comparison, json.loads((ROOT / "docs/schemas/comparison.schema.json").read_text()))
        run.report = plain((tmp_path / "comparison" / "comparison.md").read_text())
        return comparison

    return run


@pytest.fixture
def cli(monkeypatch):
    """Runs the command in this process. Any exception other than an exit fails the test."""
    for module in ("commands", "exploring"):
        monkeypatch.setattr(f"gpuledger.cli.{module}.one_big_job", nullcontext)
    return lambda *arguments: CliRunner().invoke(command_line.main, list(map(str, arguments)), catch_exceptions=False)


@pytest.fixture
def refusal(cli):
    """The error of a command that must refuse its input."""

    def run(*arguments):
        done = cli(*arguments)
        assert done.exit_code == 2 and not done.stdout
        return done.stderr

    return run


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)


@pytest.fixture
def inside(project, monkeypatch):
    """The project, as this process's working folder and environment."""
    monkeypatch.chdir(project.folder)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    for name, value in project.variables.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr("tempfile.tempdir", project.variables["TMPDIR"])
    return project


@pytest.fixture
def real(inside, monkeypatch):
    """The same, with the real `nsys profile`."""
    inside.variables["GPULEDGER_NSYS"] = NSYS
    monkeypatch.setenv("GPULEDGER_NSYS", NSYS)
    return inside
