import codecs
import json
import re

import jsonschema
import pytest
import yaml

from gpuledger import InputError
from gpuledger.common.locations import PACKAGE
from gpuledger.config.load import load_config, settings_for
from gpuledger.formats.schemas import STORED, schema_text
from gpuledger.pipeline.planning import load_plan

from support import ROOT

CLEAN = """\
devices:
  - name: local
    gpu: 0
scopes:
  iteration: étape
workloads:
  - name: detect
    command: [python, detect.py]
"""


@pytest.fixture
def load(tmp_path):
    def run(content):
        (tmp_path / "c.yaml").write_bytes(content if isinstance(content, bytes) else content.encode())
        return load_config(tmp_path / "c.yaml")

    return run


@pytest.mark.parametrize(
    "saved",
    [
        codecs.BOM_UTF8 + CLEAN.encode(),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.encode("utf-16"),
        CLEAN.encode("cp1252"),
        CLEAN.replace("  ", "\t"),
        CLEAN.replace("  ", "\u00a0\u00a0").replace(": ", ":\u00a0"),
        CLEAN.replace(": ", ":\t").replace("\n", " \t\n"),
        CLEAN.replace("[python, detect.py]", "python 'detect.py'"),
        CLEAN + "comparisons:\n#  - {name: later}\n",
    ],
)
def test_a_file_as_people_save_it(load, saved):
    assert load(saved) == load(CLEAN)


def test_words_that_yaml_would_convert_stay_as_written(load):
    config = load(
        "devices: [{name: 3090}, {name: on}]\nworkloads: [{name: no, command: [run, 010, 1.10, yes], env: {A: off}}]"
    )
    assert [device.name for device in config.devices] == ["3090", "on"]
    workload = config.workloads[0]
    assert (workload.name, workload.command, workload.env) == ("no", ["run", "010", "1.10", "yes"], {"A": "off"})


def test_a_command_string_may_quote_shell_syntax(load):
    config = load("""workloads: [{name: w, command: "bash -c 'a | b > $OUT' --x='1;2'"}]""")
    assert config.workloads[0].command == ["bash", "-c", "a | b > $OUT", "--x=1;2"]


@pytest.mark.parametrize(
    ("text", "explanation"),
    [
        ("worklaods: []", "unknown key 'worklaods'. The nearest valid name is 'workloads'"),
        ("workloads: [{name: w, comand: x}]", r"workloads\[0\]: unknown key 'comand'.*'command'"),
        ("devices: [{name: d, slurm: {partiton: p}}]", r"devices\[0\].slurm: .*'partition'"),
        ("workloads: [{name: w, builtin: cpu_onyl}]", "nearest valid name is 'cpu_only'"),
        ("workloads: [{name: w, command: x, devices: [locl]}]", "unknown device 'locl'.*'local'"),
        ("workloads: [{name: w, command: x}]\ncomparisons: [{name: c, before: w, after: v}]", "unknown workload 'v'"),
        ("workloads: [{name: w, command: x}, {name: W, command: y}]", "2 workloads are named"),
        ("workloads: [{name: ../up, command: x}]", "cannot name a folder"),
        ("workloads: [{name: comparisons, command: x}]", "is taken"),
        ("workloads: [{name: w}]", "exactly one of"),
        ("workloads: [{name: w, trace: t, repeats: 3}]", "`repeats` has no effect"),
        ("workloads: [{name: w, command: x, repeats: many}]", r"repeats: .*integer.*not 'many'"),
        ("workloads: [{name: w, command: a | b}]", "shell syntax"),
        ("workloads: [{name: w, command: a >log}]", "shell syntax"),
        ("workloads: [{name: w, command: A=1 b}]", "shell syntax"),
        ("workloads: [{name: w, command: x, nsys_flags: -o mine}]", "cannot set the output"),
        ("workloads: [{name: w, command: x, load: y}]", "needs all of `command`, `ready` and `load`"),
        ("workloads: [{name: w, command: x, load: y, ready: {log: a, url: b}}]", "exactly one of `log`"),
        ("workloads: [{name: w, command: x, load: y, ready: {url: 'localhost:80'}}]", "must start with http"),
        (
            "workloads: [{name: w, command: x, load: y, ready: {log: a}, duration: 3}]",
            "`duration` cannot go with `load`",
        ),
        ("workloads: [{name: w, command: x, duration: 2m, unprofiled: true}]", "`unprofiled` cannot go with"),
        ("workloads: [{name: w, command: x, warmup: 2}]", "scopes: {warmup: N}"),
        ("workloads: [{name: w, command: x, exit_codes: []}]", "at least 1"),
        ("workloads: {w: {command: x}}", "must be a list"),
        ("workloads: [{name: w, command: x, expect: [{}]}]", "expects nothing"),
        ("devices: [{name: d, gpu: a100}]", "not a GPU index"),
        ("devices: [{name: d, slurm: {gpu_model: a100-80gb}}]", "by `partition` or `constraint`"),
        ("devices: [{name: d, slurm: {time_limit: '1:30'}}]", "not a time limit"),
        ("scopes: {iteration: 'a('}", "not a regular expression"),
        ('scopes: {iteration: "Batch \\d+"}', "line 1: .*single quotes"),
        ("scopes: {warmup: 1}\nscopes: {warmup: 2}", "line 2: 'scopes' is given twice"),
        ("version: 2", "Upgrade gpuledger"),
        ("- a list", "must hold keys"),
    ],
)
def test_mistakes_are_explained(load, text, explanation):
    with pytest.raises(InputError, match=rf"c\.yaml[:,] .*{explanation}"):
        load(text)


@pytest.mark.parametrize(
    ("workloads", "explanation"),
    [
        ("[]", "has no `workloads`"),
        ("[{name: w, command: x, sources: [gone.py]}]", "matches no file"),
        ("[{name: w, trace: gone.sqlite}]", "does not exist"),
        ("[{name: w, command: x, template: work.sh}, {name: v, command: x, template: bad.j2}]", "bad.j2, line 1"),
        (
            "[{name: w, command: x}, {name: v, trace: work.sh}]\ncomparisons: [{name: c, before: w, after: v}]",
            "share no",
        ),
    ],
)
def test_files_are_checked_before_anything_runs(inside, workloads, explanation):
    inside.write("bad.j2", "{% for %}")
    inside.configure(f"workloads: {workloads}")
    try:
        (said,) = (result.problem for result in load_plan().unusable)
    except InputError as error:
        said = str(error)
    assert re.search(rf"config/config\.yaml: .*{explanation}", said)


def test_a_workloads_scopes_override_the_defaults_key_by_key(load):
    config = load("scopes: {iteration: a, warmup: 2}\nworkloads: [{name: w, command: x, scopes: {iteration: b}}]")
    scopes = settings_for(config, config.workloads[0]).scopes
    assert (scopes.iteration, scopes.warmup) == ("b", 2)


@pytest.mark.parametrize(("written", "minutes"), [("90", 90), ("2h", 120), ("01:30:00", 90), ("1-00:00:01", 1441)])
def test_time_limits(load, written, minutes):
    assert load(f"devices:\n- name: d\n  slurm:\n    time_limit: {written}").devices[0].slurm.time_limit == minutes


@pytest.mark.parametrize("name", STORED)
def test_the_published_schemas_are_current(name):
    assert json.loads((ROOT / "docs" / "schemas" / f"{name}.schema.json").read_text()) == json.loads(schema_text(name))


@pytest.mark.parametrize(
    "file", [*sorted((ROOT / "config").glob("*.yaml")), PACKAGE / "config" / "starter.yaml"], ids=lambda f: f.name
)
def test_editors_accept_the_shipped_configs_and_flag_a_typo(file):
    schema, config = json.loads(schema_text("config")), yaml.safe_load(file.read_text())
    jsonschema.validate(config, schema)
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(config | {"worklaods": []}, schema)
