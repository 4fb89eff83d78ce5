"""A result that lacks keys or rows is refused by every command. One that is only laid out anew is not."""

import json
import shutil

import orjson
import pytest

import gpuledger
from gpuledger.synthetic.timeline import ms

from support.loops import training


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    folder = tmp_path_factory.mktemp("made")
    for side, gemm in (("before", ms(2)), ("after", ms(5))):
        gpuledger.analyze(training(gemm=gemm, steps=3).save(folder / "t.sqlite"), folder / side, iteration="step")
    gpuledger.compare(folder / "before", folder / "after", folder / "comparison", fail_on=["time"])
    return folder


@pytest.fixture
def without(made, tmp_path):
    """A copy of a result's folder. Each place is the keys and positions that lead to what is removed."""

    def trim(name, *places):
        (file,) = shutil.copytree(made / name, tmp_path / name).glob("[!.]*.json")
        content = json.loads(file.read_text())
        for *way, last in places:
            owner = content
            for step in way:
                owner = owner[step]
            del owner[last]
        file.write_text(json.dumps(content, indent=4, sort_keys=True))
        return file.parent

    return trim


def test_every_command_refuses_an_analysis_that_lacks_a_row(without, made, refusal, tmp_path):
    folder = without("before", ["findings", 0])
    for command in (
        ["show", folder],
        ["view", folder],
        ["query", folder, "SELECT count(*) FROM findings"],
        ["kernel", "gemm", folder],
        ["compare", "--before", folder, "--after", made / "after", "--out", tmp_path / "out"],
    ):
        assert "analysis.json: was trimmed or edited, since the rows of its findings" in refusal(*command)


@pytest.mark.parametrize("key", ["kernels", "transfers", "scopes", "iterations", "processes", "devices"])
def test_in_an_analysis_of_an_earlier_release_the_sums_tell(without, refusal, key):
    assert key in refusal("show", without("before", ["row_counts"], [key, -1]))


@pytest.mark.parametrize(
    ("name", "place", "cause"),
    [
        ("before", ["totals"], "totals: Field required"),
        ("before", ["scopes", -1, "kernels", 0], "the rows of its kernels"),
        ("before", ["calls"], "the rows of its calls"),
        ("before", ["settings", "thresholds"], "the rows of its settings"),
        ("comparison", ["gates"], "is not a comparison.json as gpuledger writes it (gates"),
        ("comparison", ["gates", 0], "the rows of its gates"),
        ("comparison", ["before", "iterations", 0], "lacks a part (ValueError"),
    ],
)
def test_the_refusal_names_what_is_missing(without, refusal, name, place, cause):
    assert cause in refusal("show", without(name, place))


def test_compare_names_the_side_that_lacks_a_setting(without, made, tmp_path):
    with pytest.raises(gpuledger.InputError, match=r"^\S*before/analysis.json: lacks a part"):
        gpuledger.compare(without("before", ["row_counts"], ["settings", "scopes"]), made / "after", tmp_path / "out")


def test_a_formatter_does_no_harm(without, made, cli):
    done, expected = (json.loads(cli("show", out, "--json").stdout) for out in (without("before"), made / "before"))
    assert done == expected and done["figures"]["kernel_count"] == 6


def test_want_of_memory_is_not_blamed_on_the_file(made, refusal, monkeypatch):
    def stand_in(text):
        raise orjson.JSONDecodeError("Not enough memory to allocate buffer for parsing", "", 0)  # orjson 3.13's words

    monkeypatch.setattr(orjson, "loads", stand_in)
    assert "out of memory" in refusal("show", made / "before")
