"""The manual's configs, commands and code, run as written."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from itertools import pairwise
from pathlib import Path

import pytest
import yaml

import gpuledger
from gpuledger import cli as command_line
from gpuledger.capture.inputs.variables import VARYING
from gpuledger.common.privacy import PUBLIC_VARIABLES
from gpuledger.config import analysis, model
from gpuledger.config.gates import parse_gate
from gpuledger.config.load import load_config
from gpuledger.store.ledger_file import SCHEMA

from support import NSYS, REAL_TRACES, ROOT, needs_nsys, needs_real_traces, plain
from support.driver_stand_in import ENVIRONMENT, HAS_CUDA_TOOLS, NVCC
from support.project import small_trace
from support.story import commit

PAGES = {
    str(p.relative_to(ROOT)): p.read_text()
    for p in [ROOT / "README.md", ROOT / "CHANGELOG.md", ROOT / "config/README.md", *sorted(ROOT.glob("docs/*.md"))]
}


def blocks(page, *languages):
    return [(kind, text) for kind, text in re.findall(r"(?ms)^```(\w+)\n(.*?)^```", PAGES[page]) if kind in languages]


def shell(project, script, **variables):
    path = os.pathsep.join([str(Path(sys.executable).parent), str(Path(NSYS or ".").parent), os.environ["PATH"]])
    environment = os.environ | project.variables | {"PATH": path} | variables
    done = subprocess.run(["bash", "-ec", script], cwd=project.folder, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.parametrize("page", PAGES)
def test_configs_load_commands_parse_and_links_lead_somewhere(page, tmp_path):
    for _, text in blocks(page, "yaml"):
        (tmp_path / "c.yaml").write_text(text)
        assert load_config(tmp_path / "c.yaml").model_fields_set
    for line in (line for _, text in blocks(page, "sh") for line in text.splitlines()):
        program, *words = shlex.split(line, comments=True)
        if program == "gpuledger":
            command_line.main.commands[words[0]].make_context(words[0], words[1:])
        else:
            assert program in ("nsys", "snakemake") or os.access(ROOT / program, os.X_OK)
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", PAGES[page]):
        text = ((ROOT / page).parent / file).read_text() if file else PAGES[page]
        assert not anchor or f"# {anchor.replace('-', ' ')}\n" in text.lower()


def test_every_key_column_and_variable_is_documented():
    manual = "".join(PAGES.values())
    models = (
        model.Config,
        model.Workload,
        model.Device,
        model.Slurm,
        model.Metrics,
        model.Comparison,
        analysis.Scopes,
        analysis.Expectation,
    )
    names = [*(name for section in models for name in section.model_fields), *SCHEMA.names, *PUBLIC_VARIABLES, *VARYING]
    assert [name for name in names if f"`{name}`" not in manual and f" {name}: " not in manual] == []


def test_the_documented_thresholds_are_the_defaults_and_the_gates_parse():
    documented = yaml.safe_load(blocks("docs/figures.md", "yaml")[0][1])["thresholds"]
    assert documented.keys() == analysis.Thresholds.model_fields.keys()
    assert analysis.Thresholds(**documented).model_dump() == analysis.Thresholds().model_dump()
    gates = re.findall(r"(?m)^\| `(.*?)` \|", PAGES["docs/comparing.md"].partition("## Gates")[2])
    assert len([parse_gate(gate) for gate in gates]) == 10


@needs_nsys
def test_the_examples_on_one_trace(inside, cli, capsys):
    small_trace().save(Path("run.sqlite"))
    shutil.copyfile("run.sqlite", "run.nsys-rep")  # inputs are told apart by content
    for folder in ("results/detect/local", "results/batched/local", "after"):
        gpuledger.analyze("run.sqlite", folder, iteration="iteration")
    Path("csv").mkdir()
    scripts = [*blocks("README.md", "sh")[-2:], *blocks("docs/inputs.md", "sh"), *blocks("docs/hard-cases.md", "sh")]
    output = shell(inside, "".join(text for _, text in scripts))
    assert output.count("6 kernels, 6.00 ms") == 2 and "iteration.preprocessing.resize" in output

    for _, text in (*blocks("docs/querying.md", "sh"), *blocks("docs/agents.md", "sh")):
        assert all(cli(*shlex.split(line)[1:]).exit_code == 0 for line in text.splitlines()), text

    for _, text in blocks("docs/python.md", "python"):
        exec(text, {})
    assert "2400" in capsys.readouterr().out
    gpuledger.analyze("run.sqlite", "own", template=inside.write("t.j2", blocks("docs/pipeline.md", "jinja")[0][1]))
    assert "- `iteration.preprocessing` took" in Path("own/report.md").read_text()

    if HAS_CUDA_TOOLS:
        for _, text in (*blocks("docs/hard-cases.md", "cuda"), *blocks("docs/recipes.md", "cuda")):
            source = inside.write("kernels/example.cu", text)
            subprocess.run([NVCC, "--ptx", "-rdc=true", "-arch=sm_80", source], env=ENVIRONMENT, check=True)


def test_the_investigation(project, cli):
    assert cli("init", project.folder).exit_code == 0
    for step, (kind, text) in enumerate(blocks("docs/investigation.md", "yaml", "sh")):
        if kind == "yaml":
            project.configure(text.replace("repeats: 3", "repeats: 1"))  # for the test's sake
            project.write("train.py", "")
            project.git("init", "-qb", "main")
            commit(project)
        else:
            project.write("train.py", f"version = {step}")
            project.build(*shlex.split(text.removeprefix("gpuledger run")))
    assert [capture["folder"] == str(project.folder) for capture in project.new_captures()] == [True, False, True]
    assert "Inconclusive: a side has only one run.**" in project.text("comparisons/train-vs-main/local/summary.md")


def misquoted(page, folder):
    written = {line for file in folder.glob("**/summary.md") for line in plain(file.read_text()).splitlines()}
    quoted = re.findall(r"(?m)^> (.+)", PAGES[page])
    assert len(quoted) > 5
    return [line for line in quoted if line not in written]


def test_the_readme_shows_what_gpuledger_writes(tmp_path):
    gpuledger.analyze(ROOT / "tests/captures/many_copies.sqlite", tmp_path, iteration="iteration")
    assert misquoted("README.md", tmp_path) == []
    assert (ROOT / "docs/timeline.svg").read_text() == (tmp_path / "timeline.svg").read_text()


@needs_real_traces
def test_the_investigation_quotes_what_gpuledger_writes(tmp_path):
    steps = [tmp_path / name for name in ("torch_train_0_baseline", "torch_train_1", "torch_train_2")]
    for step in steps:
        gpuledger.analyze(REAL_TRACES / f"{step.name}.sqlite", step, iteration=r"Batch \d+")
    for before, after in pairwise(steps):
        gpuledger.compare(before, after, after / "comparison")
    assert misquoted("docs/investigation.md", tmp_path) == []
