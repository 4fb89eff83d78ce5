"""Reports stay under 300 lines whatever the trace, read in a terminal, and say where the rest is."""

import json
import re

import pytest
from markdown_it import MarkdownIt

import gpuledger
from gpuledger.comparison.build import compare_runs
from gpuledger.report.files import write_comparison, write_reports
from gpuledger.report.templating.layout import laid_out
from gpuledger.synthetic.timeline import Timeline, ms, us

from support import rows_of, unwrapped
from support.commits import analysis_text
from support.loops import hostile, training
from support.ranks import data_parallel, split
from support.reports import assert_readable, run_its_commands

BLOCKS = ("verdict", "ranks", "critical_path", "iterations", "scopes", "idle", "operations", "code", "memory")
BLOCKS += ("further", "provenance")
ALL_COMMANDS = {"show", "query", "whatif", "view"}


def crowded(slowness=1):
    """40 steps of 26 stages with long names, each with a kernel of its own, on 12 GPUs and as many streams."""
    trace = Timeline()
    for _ in range(40):
        with trace.range("step"):
            for number, letter in enumerate("abcdefghijklmnopqrstuvwxyz"):
                with trace.range(f"stage {letter * 70}"), trace.range(f"inner {letter * 70}"):
                    trace.work(us(100 * slowness))
                    trace.kernel(f"kernel_{letter * 90}", us(50 + number), device=number % 12, stream=number)
                    trace.copy("HtoD", 10**6, us(30), host="pageable")
    return trace


def test_a_long_and_crowded_run(analyze, compare, cli, tmp_path):
    analyze(crowded(), iteration="step")
    before = analyze.out
    assert_readable(before / "report.md")
    assert run_its_commands(before / "report.md", cli) == ALL_COMMANDS
    assert re.search(r"… and 2\d more kernels", analyze.report) and "Of 53 scopes" in analyze.report
    headings = re.findall("(?m)^## (.*)", analyze.report)
    assert headings[0] == "Findings" and headings[-3:] == ["Scopes", "The rest", "Checks and provenance"]
    analyze(crowded(slowness=2), iteration="step")
    compare(before, analyze.out)
    assert_readable(tmp_path / "comparison/comparison.md")
    assert run_its_commands(tmp_path / "comparison/comparison.md", cli) == ALL_COMMANDS - {"whatif"}


def test_a_job(cli, tmp_path):
    files = split(data_parallel(late=1, payloads=True), tmp_path / "ranks")
    gpuledger.analyze(files, tmp_path / "job", ranks=True, iteration="step")
    assert_readable(tmp_path / "job/report.md")
    assert run_its_commands(tmp_path / "job/report.md", cli) == ALL_COMMANDS


@pytest.mark.parametrize("names", [["it's $HOME; `x` a|b", "--limit"], ["```", "one\n# two"], ["7", "a.b"], []])
def test_commands_run_whatever_the_names(analyze, cli, names):
    analyze(hostile(names))
    assert_readable(analyze.out / "report.md")
    assert {"show", "query", "view"} <= run_its_commands(analyze.out / "report.md", cli)


def test_warnings_and_failed_checks_outlast_every_table(analyze, tmp_path):
    analysis = analyze(training(), iteration="step")
    wordy = "A long warning. " * 270
    analysis["warnings"] += [{"code": f"code_{n}", "message": wordy} for n in range(50)]
    analysis["checks"] += [analysis["checks"][0] | {"passed": False, "subject": f"check {n}"} for n in range(50)]
    write_reports(analysis, tmp_path, None)
    assert_readable(tmp_path / "report.md")
    report = unwrapped((tmp_path / "report.md").read_text())
    assert all(f"`code_{n}`" in report for n in range(50)) and "leaves out every table" in report
    assert "**The ledger does not balance.**" in report and "**46 more checks failed.**" in report
    assert "To reproduce:" in report


def test_each_block_can_be_replaced_or_added_to(analyze, tmp_path):
    analyze(training(), iteration="step")
    built_in, template = analyze.report, tmp_path / "mine.j2"
    long_line, extends = "word " * 25 + "end", '{% extends "report.md.j2" %}'
    added = (f"{{% block {name} %}}{{{{ super() }}}}\n\nAfter {name}.\n{{% endblock %}}" for name in BLOCKS)
    template.write_text(extends + "".join(added).replace("After idle.", "After idle.\n" + f"{long_line}\n" * 400))
    analyze(training(), iteration="step", template=template)
    assert all(f"After {name}." in analyze.report for name in BLOCKS) and rows_of(analyze.report) == rows_of(built_in)
    assert (analyze.out / "report.md").read_text().count(long_line) == 400
    template.write_text(extends + "".join(f"{{% block {name} %}}{name}{{% endblock %}}" for name in BLOCKS))
    analyze(training(), iteration="step", template=template)
    assert sorted(analyze.report.split("\n\n", 1)[1].split()) == sorted(BLOCKS)


@pytest.mark.parametrize("word", ["-", "+", "#", "1.", "> q", "===", "```a``b```", "`a # b  c`", "<b"])
def test_wrapping_changes_no_meaning(word):
    def html(text):
        return " ".join(MarkdownIt().render(text).split("\n"))

    for marker in ("", "- ", "1. ", "> "):
        for length in range(88, 102):
            line = f"{marker}{'x' * length} {word} and the words after it"
            assert "\n" in laid_out(line) and html(laid_out(line)) == html(line)


def test_a_markdown_table_is_aligned():
    assert laid_out("| Name | N |\n|---|--:|\n| `a\\|b` | 1,000 |").splitlines() == [
        "| Name   |     N |",
        "| ------ | ----: |",
        "| `a\\|b` | 1,000 |",
    ]


def compared(gates, **after):
    sides = [[json.loads(analysis_text(noise, **stages)) for noise in (1, 1.002, 0.998)] for stages in ({}, after)]
    for number, run in enumerate(sides[0] + sides[1]):
        run["provenance"]["profiled_wall_ns"] = number + 1
    return compare_runs(*sides, gates, 0.02)


def test_a_passed_gate_reads_as_passed(tmp_path):
    gates = ["time+10%", "whole_time+10%", "time+30%@decode", "time+30%@*", "kernel_count", "transfer_bytes@*"]
    comparison = compared(gates, decode=12)
    assert comparison["verdict"] == "slower" and all(gate["passed"] for gate in comparison["gates"])
    reasons = [gate["reason"] for gate in comparison["gates"]]
    assert reasons[0].startswith("Within the allowance of 10%: +2.9% for the median iteration")
    assert all(reason.startswith("Within the allowance") for reason in reasons)
    assert not re.search("slower|inconclusive|fail", " ".join(reasons))
    write_comparison(tmp_path, comparison)
    for name in ("summary.md", "comparison.md"):
        assert f"Gate `time+10%` passed. {reasons[0]}" in unwrapped((tmp_path / name).read_text())


def test_a_failed_gate_is_never_among_those_left_out(tmp_path):
    write_comparison(tmp_path, compared([*(f"time+{10 + n}%" for n in range(400)), "time"], decode=12))
    assert_readable(tmp_path / "comparison.md")
    for name in ("summary.md", "comparison.md"):
        text = unwrapped((tmp_path / name).read_text())
        assert "Gate `time` **failed**. Over the margin of 2%: +2.9%" in text and "more gates passed" in text


def test_a_period_has_one_name_and_is_explained_once(analyze, compare, cli, tmp_path):
    folders = []
    for load in (ms(40), ms(20)):
        analyze(training(load), iteration="step")
        folders.append(analyze.out)
    assert compare(*folders)["headline"].startswith("The median period took")
    printed = cli("compare", "--before", folders[0], "--after", folders[1], "--out", tmp_path / "c").stdout
    for text in (compare.report, unwrapped((tmp_path / "c/summary.md").read_text()), printed):
        assert text.count("A period runs from") == 1 and "Mean period" in text and "time before it" not in text
