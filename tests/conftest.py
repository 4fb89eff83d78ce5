import gc
import itertools
import json
import os
import shutil
import subprocess
import sys

import jsonschema
import pytest
from click.testing import CliRunner

import gpuledger
from gpuledger import cli as command_line
from gpuledger.analyses.quality.status import settle_status
from gpuledger.commands.commits.bench import Bench
from gpuledger.config.analysis import Settings
from gpuledger.diagnosis.describing import describe
from gpuledger.store.tables import read_tables
from gpuledger.synthetic.timeline import Timeline

from support import NSYS, ROOT, unwrapped
from support.answers import checked_answer
from support.commits import Commits
from support.lean import LeanAnalysis
from support.project import Project
from support.revisions import SAYS

gc.set_threshold(100_000)  # with Snakemake and pandas loaded, each full collection is slow
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # or its idle threads spin in each process that a test starts
ADDED_LATER = ("provenance", "checks", "warnings")


@pytest.fixture
def trace():
    return Timeline()


class Analyser:
    """Saves a Timeline and analyses it, with its `report`. The tables are stored only if a test asks for `out`."""

    def __init__(self, folder):
        self.folders = (folder / f"out{number}" for number in itertools.count())

    def __call__(self, source, config=None, **options):
        self.folder, self.is_stored = next(self.folders), False
        if isinstance(source, Timeline):
            source = source.save(self.folder.with_suffix(".sqlite"))
        if config:
            options["config"] = self.folder.with_suffix(".yaml")
            options["config"].write_text(config)
        self.lean = LeanAnalysis(source, self.folder, **options)
        analysis = self.lean.analysis
        assert [check for check in analysis["checks"] if check["kind"] == "balance" and not check["passed"]] == []
        assert gpuledger.read_analysis(self.folder) == analysis
        return analysis

    @property
    def report(self):
        return unwrapped((self.folder / "report.md").read_text())

    @property
    def out(self):
        """The folder of the last analysis, with all its files."""
        if not self.is_stored:
            self.lean.store()
            analysis, self.is_stored = gpuledger.read_analysis(self.folder), True
            # The stored tables must be enough to say all of it again.
            settings = Settings(**analysis["settings"])
            again = settle_status(describe(read_tables(self.folder / "tables"), settings), settings)
            assert [key for key in again if again[key] != analysis[key] and key not in ADDED_LATER] == []
            assert all(row in analysis[key] for key in ("checks", "warnings") for row in again[key])
        return self.folder


@pytest.fixture
def analyze(tmp_path):
    return Analyser(tmp_path)


@pytest.fixture(scope="session")
def comparison_schema():
    return jsonschema.Draft202012Validator(json.loads((ROOT / "docs/schemas/comparison.schema.json").read_text()))


@pytest.fixture
def compare(tmp_path, comparison_schema):
    def run(before, after, **options):
        comparison = gpuledger.compare(before, after, tmp_path / "comparison", **options)
        comparison_schema.validate(comparison)
        run.report = unwrapped((tmp_path / "comparison" / "comparison.md").read_text())
        return comparison

    return run


@pytest.fixture
def cli():
    """Runs the command in this process. Any exception but an exit fails the test, as does JSON beyond its schema."""

    def run(*arguments):
        done = CliRunner().invoke(command_line.main, list(map(str, arguments)), catch_exceptions=False)
        if "--json" in arguments and arguments[0] != "schema":
            done.answer = checked_answer(arguments[0], done.stdout)
        return done

    return run


@pytest.fixture
def refusal(cli):
    """The error of a command that must refuse its input."""

    def run(*arguments):
        done = cli(*arguments)
        assert done.exit_code == 2 and (done.answer["error"] if "--json" in arguments else not done.stdout)
        return done.stderr

    return run


@pytest.fixture(scope="session")
def compiled_templates(tmp_path_factory):
    """Jinja's cache, which each project's temporary folder starts with, as a user's has it after the first run."""
    folder = tmp_path_factory.mktemp("templates")
    program = (
        "from gpuledger.report.markdown import _environment as e; [e().get_template(n) for n in e().list_templates()]"
    )
    subprocess.run([sys.executable, "-c", program], env=os.environ | {"TMPDIR": str(folder)}, check=True)
    return folder


@pytest.fixture
def project(tmp_path, request):
    project = Project(tmp_path)
    if request.path.parent.name == "integration":
        shutil.copytree(request.getfixturevalue("compiled_templates"), project.tools, dirs_exist_ok=True)
    return project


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
def with_stats(inside, monkeypatch):
    """The same, with the real `nsys export` and `nsys stats`."""
    inside.variables["STAND_IN_REAL_NSYS"] = NSYS
    monkeypatch.setenv("STAND_IN_REAL_NSYS", NSYS)
    return inside


@pytest.fixture
def real(inside, monkeypatch):
    """The same, with the real `nsys profile`."""
    inside.variables["GPULEDGER_NSYS"] = NSYS
    monkeypatch.setenv("GPULEDGER_NSYS", NSYS)
    return inside


@pytest.fixture
def repo(inside, monkeypatch):
    """The project, as the repository of support/revisions.py."""
    monkeypatch.setenv("SAID", str(inside.tools / "said"))
    inside.git("init", "-qb", "main")
    inside.write(".gitignore", "data/\napp\nbuild/\n.venv/\n*.log\n")
    inside.write("src/pkg/__init__.py", "VERSION = 'old'")
    inside.write("run.py", SAYS)
    return inside


@pytest.fixture
def commits(inside, monkeypatch):
    """The project as a repository, with a stand-in for the pipeline that `history` and `bisect` start."""
    made = Commits(inside)
    monkeypatch.setattr(Bench, "capture", lambda bench, *wanted, **options: made.capture(bench, *wanted, **options))
    return made
