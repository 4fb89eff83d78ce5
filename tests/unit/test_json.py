"""Every command takes --json. The `cli` fixture holds each answer to its schema."""

import json

import jsonschema
import pytest
from click.testing import CliRunner

from gpuledger import cli as command_line
from gpuledger.commands.run import _follow
from gpuledger.common.messages import Mark

from support.loops import training

COMMANDS = sorted(command_line.main.commands)


@pytest.mark.parametrize("command", [name for name in COMMANDS if name != "schema"])
def test_each_has_the_flag_and_a_schema(cli, command):
    assert "--json" in cli(command, "--help").output
    jsonschema.Draft202012Validator.check_schema(json.loads(cli("schema", command, "--json").stdout))


@pytest.mark.parametrize("command", ["analyze", "compare", "show", "view", "profile", "init", "doctor", "nonsense"])
def test_a_mistake_in_usage_is_json_too(cli, command):
    done = cli(command, "--json", "--no-such-flag")
    assert done.exit_code == done.answer["exit_status"] == 2 and "No such" in done.answer["error"]


def test_the_commands_that_capture_nothing(cli, refusal, inside):
    trace = training().save(inside.folder / "t.sqlite")
    analysed = cli("analyze", trace, "--out", "a", "--iteration", "step", "--json").answer
    assert analysed == cli("show", "a", "--json").answer and analysed["subject"] == "overview"
    done = cli("compare", "--before", "a", "--after", "a", "--out", "c", "--fail-on", "time", "--json")
    assert (done.exit_code, done.answer["gates"][0]["passed"]) == (1, False) and "error" not in done.answer
    assert cli("kernel", "gemm", "a", "--json").answer["figures"]["count"] == 9
    assert cli("view", "c", "--json").answer["page"] == "c/view/index.html"
    assert cli("snakefile", "--json").answer["snakefile"].endswith("Snakefile")
    assert [len(cli("init", "--json").answer["kept"]) for _ in range(2)] == [0, 4]
    assert cli("device-marks", "--json").answer["wrote"] == ["device_marks.cuh", "device_marks.py"]
    assert "holds no result" in refusal("show", "b", "--json")
    assert "--against" in refusal("profile", "--json", "--fail-on", "time", "--", "true")


def test_doctor_and_validate(cli, inside, monkeypatch):
    monkeypatch.setenv("GPULEDGER_NSYS", "/no/nsys")
    done = cli("doctor", "--json")
    assert (done.exit_code, done.answer["passed"], done.answer["checks"][0]["state"]) == (1, False, "FAIL")
    monkeypatch.setenv("GPULEDGER_NSYS", inside.variables["GPULEDGER_NSYS"])
    monkeypatch.setattr("gpuledger.commands.validate.run_pipeline", lambda *_: print("a summary") or 1)
    assert cli("validate", "--json").answer == {
        "answer_version": 1,
        "passed": False,
        "report": "validation/validation.md",
    }


def test_a_workloads_own_flag_is_not_ours():
    done = CliRunner().invoke(command_line.main, ["profile", "--fail-on", "time", "--", "tool", "--json"])
    assert (done.exit_code, done.stdout) == (2, "")


def test_the_same_traceback_is_shown_once(capsys):
    def crash(name, error):
        return [f"{Mark.MESSAGE}error: {name}\n", f"{Mark.OUTPUT}  Traceback of {name}\n", f"{Mark.OUTPUT}  {error}\n"]

    _follow([*crash("a", "KeyError"), *crash("b", "KeyError"), *crash("c", "OSError")], shows_all=False)
    said = capsys.readouterr().err
    assert [name for name in "abc" if f"Traceback of {name}" in said] == ["a", "c"] and "error: b" in said
