"""The reference pages' configs, commands, code and links. test_guides.py follows the guides."""

import os
import re
import shlex
import shutil
import subprocess
import sys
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
from gpuledger.diagnosis import causes
from gpuledger.store.ledger_file import SCHEMA

from support import NSYS, ROOT, manual, needs_nsys, plain
from support.driver_stand_in import ENVIRONMENT, HAS_CUDA_TOOLS, NVCC
from support.project import small_trace
from support.story import commit

PAGES = {
    str(p.relative_to(ROOT)): p.read_text()
    for p in [ROOT / "README.md", ROOT / "CHANGELOG.md", ROOT / "config/README.md", *sorted(ROOT.glob("docs/**/*.md"))]
}


def blocks(page, *languages):
    return manual.blocks(PAGES[page], *languages)


def leads_somewhere(file, anchor):
    """An anchor is a heading as GitHub spells it."""
    if not (anchor and file.exists()):
        return file.exists()
    headings = re.findall(r"(?m)^#+ (.*)", re.sub(r"(?ms)^```.*?^```", "", file.read_text()))
    return anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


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
            assert program in ("cat", "git", "nsys", "sed", "snakemake") or os.access(ROOT / program, os.X_OK)
    links = re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", PAGES[page])
    here = ROOT / page
    assert [link for link in links if not leads_somewhere(here.parent / (link[0] or here.name), link[1])] == []


def test_the_pages_that_code_and_messages_mention_exist():
    folders = ("src", "workflow", "benchmarks", "tools", "config", "cuda_targets", "profiles", "tests/support")
    files = [file for folder in folders for file in (ROOT / folder).rglob("*") if file.is_file()]
    files += [ROOT / name for name in ("Snakefile", "environment.yml", "tests/captures/README.md")]
    mention = re.compile(r"(?<![\w.-])(docs/[\w/.-]*\w|config/README\.md)(?:#([\w-]+))?")
    found = [
        (file, page, anchor)
        for file in files
        if file.suffix != ".pyc"
        for page, anchor in mention.findall(file.read_text(errors="replace"))
    ]
    assert (ROOT / "src/gpuledger/explore/sql/events.py", "docs/querying.md", "") in found
    assert [own for own in found if not leads_somewhere(ROOT / own[1], own[2])] == []


def test_the_readme_leads_to_every_page():
    assert [page for page in PAGES if page != "README.md" and f"]({page})" not in PAGES["README.md"]] == []


def test_the_findings_page_has_every_code_and_signature():
    def first_cells(text):
        return {name for cell in re.findall(r"(?m)^\| (`.*?) \|", text) for name in re.findall(r"`(\w+)`", cell)}

    page = PAGES["docs/findings.md"]
    advice = yaml.safe_load((diagnosis := ROOT / "src/gpuledger/diagnosis").joinpath("advice.yaml").read_text())
    assert first_cells(manual.section(page, "Causes")) == advice["signatures"].keys()
    source = "".join(file.read_text() for file in diagnosis.rglob("*.py"))
    documented = first_cells(page.partition("## Causes")[0])
    assert [code for code in documented if f'"{code}"' not in source] == []
    # Most diagnoses are named after their finding's code, and the others after a signature or a family of them.
    diagnoses = {find.__name__ for find in (*causes.ON_THE_HOST, *causes.ON_THE_GPU, *causes.BETWEEN_RANKS)}
    assert diagnoses - documented - advice["signatures"].keys() == {"allocator", "pauses", "precision"}


def test_every_key_column_and_variable_is_documented():
    text = "".join(PAGES.values())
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
    assert [name for name in names if f"`{name}`" not in text and f" {name}: " not in text] == []


def test_the_documented_thresholds_are_the_defaults_and_the_gates_parse():
    documented = yaml.safe_load(blocks("docs/findings.md", "yaml")[0][1])["thresholds"]
    assert documented.keys() == analysis.Thresholds.model_fields.keys()
    assert analysis.Thresholds(**documented).model_dump() == analysis.Thresholds().model_dump()
    gates = re.findall(r"(?m)^\| `(.*?)` \|", manual.section(PAGES["docs/comparing.md"], "Gates"))
    assert len([parse_gate(gate) for gate in gates]) == 10


@needs_nsys
def test_the_examples_on_one_trace(inside, cli, capsys):
    small_trace().save(Path("run.sqlite"))
    gpuledger.analyze("run.sqlite", "results/detect/local", iteration="iteration")
    Path("csv").mkdir()
    scripts = [*blocks("docs/inputs.md", "sh"), *blocks("docs/hard-cases.md", "sh")]
    output = shell(inside, "".join(text for _, text in scripts))
    assert "6 kernels, 6.00 ms" in output and "iteration.preprocessing.resize" in output

    for _, text in (block for page in ("querying", "agents", "replay") for block in blocks(f"docs/{page}.md", "sh")):
        assert all(cli(*shlex.split(line)[1:]).exit_code == 0 for line in text.splitlines()), text

    for _, text in blocks("docs/python.md", "python"):
        exec(text, {})
    assert "2400" in capsys.readouterr().out
    gpuledger.analyze("run.sqlite", "own", template=inside.write("t.j2", blocks("docs/results.md", "jinja")[0][1]))
    assert "- `iteration.preprocessing` took" in Path("own/report.md").read_text()

    if HAS_CUDA_TOOLS:
        for _, text in blocks("docs/hard-cases.md", "cuda"):
            source = inside.write("kernels/example.cu", text)
            subprocess.run([NVCC, "--ptx", "-rdc=true", "-arch=sm_80", source], env=ENVIRONMENT, check=True)


def test_the_readmes_first_commands_and_what_it_quotes(inside, cli, monkeypatch):
    """Its trace is a capture from an H100. `profile` runs over the STAND-IN for nsys."""
    shutil.copyfile(ROOT / "tests/captures/many_copies.sqlite", "run.nsys-rep")  # inputs are told apart by content
    inside.write("train.py", "")
    inside.git("init", "-qb", "main")
    commit(inside)
    reader = manual.Reader(cli, monkeypatch)
    for line in blocks("README.md", "sh")[0][1].splitlines():
        reader.run(line)
    assert len(inside.new_captures()) == 1 + 3 + 3 and "comparison train-vs-main/local" in reader.output["profile"]

    summary, quoted = plain(Path("analysis/summary.md").read_text()), re.findall(r"(?m)^> (.+)", PAGES["README.md"])
    assert quoted and [line for line in quoted if line not in summary] == []
    assert (ROOT / "docs/timeline.svg").read_text() == Path("analysis/timeline.svg").read_text()
