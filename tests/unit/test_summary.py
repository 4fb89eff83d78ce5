"""summary.md, and how report.md reads: its trees, its first picture, its repeats."""

import json
import re

import pytest
import yaml
from markdown_it import MarkdownIt

import gpuledger
from gpuledger.report.pictures.colours import colour_of
from gpuledger.synthetic.timeline import Timeline, ms, us

from support import codes, finding, message, plain, rows_of, unwrapped
from support.jobs import job
from support.loops import HOSTILE, hostile, training
from support.ranks import data_parallel, split


def summary_in(folder):
    text = (folder / "summary.md").read_text()
    assert len(text) <= 6_000
    html = MarkdownIt("commonmark").enable("table").render(text)
    assert not re.search(r"<(a|img)\b", html)
    return plain(text)


def tree_after(heading, text):
    return re.search(rf"(?s){re.escape(heading)}.*?```text\n(.*?)\n```", text)[1].splitlines()


def test_a_summary_has_the_verdict_the_findings_the_time_and_its_provenance(analyze):
    result = analyze(training(), iteration="step")
    summary = summary_in(analyze.out)
    assert "**Host bound in `load`: up to 320 ms to gain." in summary
    assert "1. **Host bound** in `load`." in summary and result["findings"][0]["next_step"] in summary
    assert "- Kernels: `gemm` 66.7%, `elementwise` 33.3%." in summary
    assert [line.split("  ")[-1] for line in tree_after("Where the time went", summary)[1:3]] == ["load", "step"]
    assert result["provenance"]["traces"][0]["sha256"][:12] in summary.splitlines()[-1]


def test_a_comparisons_summary_has_the_verdict_the_failed_gate_and_the_account(analyze, compare, tmp_path):
    sides = [[], []]
    for side, load in zip(sides, (ms(40), ms(80)), strict=True):
        for run in range(4):
            analyze(training(load + run * us(10)), iteration="step")
            side.append(analyze.out)
    comparison = compare(*sides, fail_on=["whole_time+5%"])
    summary = summary_in(tmp_path / "comparison")
    assert f"**1 gate failed. {comparison['headline']}**" in summary and "Gate `whole_time+5%` **failed**" in summary
    assert "320 ms | 640 ms | +320 ms | load, in the loop" in rows_of(summary)


@pytest.mark.parametrize("names", [HOSTILE, [f"{n}{'`|<b>' * 400}" for n in range(60)]], ids=["hostile", "huge"])
def test_a_summary_stays_short_and_its_names_stay_text(analyze, compare, tmp_path, names):
    analyze(hostile(names[::-1][:5]), iteration="step")
    before = analyze.out
    analyze(hostile(names), iteration="step")
    compare(before, analyze.out)
    for folder in (analyze.out, tmp_path / "comparison"):
        html = MarkdownIt("commonmark").enable("table").render(summary_in(folder))
        assert not re.search("script|octocat|tick|href|# two|<b>|\x1b", re.sub(r"(?s)<code.*?</code>", "", html))
        assert "gpuledger" in html.splitlines()[-1]


def test_a_warning_that_overturns_the_figures_comes_before_the_verdict(tmp_path):
    files = split(data_parallel(), tmp_path / "job", said=lambda rank: {"RANK": rank, "WORLD_SIZE": 4})
    result = gpuledger.analyze(files[:3], tmp_path / "out", ranks=True, iteration="step")
    before_the_verdict = summary_in(tmp_path / "out").partition("\n**")[0]
    assert message(result, "ranks_missing") in before_the_verdict


def test_the_heaviest_scopes_are_chosen_by_gpu_time_as_well_as_host_time(trace, analyze):
    for number in range(80):
        with trace.thread(500 + number), trace.range(f"loader {chr(65 + number // 9)}{chr(97 + number % 9)}"):
            trace.work(ms(900))
    for number in range(80):
        with trace.range(f"small {chr(65 + number // 9)}{chr(97 + number % 9)}"):
            trace.work(ms(1))
            trace.kernel("tiny", us(400))
    with trace.range("zz heavy"):
        trace.kernel("big", ms(43))
    analyze(trace)
    for tree in (tree_after("## Scopes", analyze.report), tree_after("time went", summary_in(analyze.out))):
        assert any("43.0 ms" in line and line.endswith("zz heavy") for line in tree)
        assert any("loader" in line for line in tree)


def test_wrappers_are_folded_and_a_long_name_keeps_its_middle(analyze):
    trace, name = training(), "enumerate(DataLoader)#_MultiProcessingDataLoaderIter.__next__"
    with trace.range("evaluation"), trace.range("loading"), trace.range(name):
        trace.work(ms(100))
    analyze(trace, iteration="step")
    tree = tree_after("## Scopes", analyze.report)
    assert max(map(len, tree)) <= 100
    assert sum("19.0 ms" in line for line in tree) == 1  # the copies, once for all three names
    names = re.sub(r"[\s│]", "", "".join(tree))
    assert "upload›aten::to›aten::_to_copy" in names and name in names


def test_a_number_stays_with_its_unit(analyze):
    analyze(training(), iteration="step")
    prose = re.sub(r"(?s)```.*?```|`.*?`", "", (analyze.out / "report.md").read_text())
    assert "320\u00a0ms" in prose and not re.search(r"\d (ns|µs|ms|s|kB|MB|GB/s)\b", prose)


def test_the_first_picture_shows_the_wait_that_the_headline_names(analyze):
    result = analyze(training(slow_copy_in=None), iteration="step")
    timeline = result["timeline"]
    on_gpu = [bar for lane in timeline["lanes"] if lane["on_gpu"] for bar in lane["bars"]]
    assert sum(bar["end_ns"] - bar["start_ns"] for bar in on_gpu) < 0.2 * timeline["length_ns"]
    assert "load" in [bar["label"] for lane in timeline["lanes"] for bar in lane["bars"]]
    assert re.findall(r"\]\((.*?\.svg)\)", analyze.report)[0] == "timeline.svg"
    picture = (analyze.out / "timeline.svg").read_text()
    assert all(colour_of(category) in picture and f">{category}<" in picture for category in ("gemm", "elementwise"))


def test_the_first_picture_of_unstable_iterations_is_of_a_slow_one(analyze):
    result = analyze(
        training(load=0, gemm=us(100), steps=6), iteration="step", config="thresholds: {min_pageable_bytes: 10000000}"
    )
    example = next(own["example"] for own in result["findings"] if own["code"] == "unstable_iterations")
    assert example["iteration"] == 4


def repeated(inside, traces):
    target = inside.target(f"command: sh work.sh, repeats: {len(traces)}, scopes: {{iteration: step}}")
    inside.write("work.sh", f'cp "{inside.tools}/next.sqlite" "$STAND_IN_TRACE"')
    target = inside.plan().targets["w/local"]
    for run, trace in zip(target.repeats, traces, strict=True):
        (inside.tools / "next.sqlite").unlink(missing_ok=True)
        trace.save(inside.tools / "next.sqlite")
        job(target, "capture", run.repeat)
    for run in target.repeats:
        for stage in ("export", "attribute", "analyse"):
            job(target, stage, run.repeat)
    job(target, "render")
    return summary_in(target.reports.folder), unwrapped((target.reports.folder / "report.md").read_text())


def test_repeats_give_their_spread(inside):
    for text in repeated(inside, [training(ms(load), ms(gemm)) for load, gemm in ((40, 2), (50, 4), (30, 3))]):
        assert "Across 3 runs, the median iteration takes 4.0" in text and "ms to 6.0" in text
        assert "The first finding is made in all 3, with up to 240 ms to 400 ms to gain." in text
        assert "disagree" not in text


def test_a_headline_that_only_the_first_run_bears_out_says_so(inside):
    for text in repeated(inside, [training(), training(0, ms(40)), training(0, ms(40))]):
        headline = re.search(r"(?m)^\*\*.*", text)[0]
        assert (
            "Host bound" in headline
            and "But the 3 runs disagree: runs 2, 3 have “Tensor cores unused” first." in headline
        )
        assert "The first finding is made in 1 of 3" in text


def many_ranges(names):
    trace = Timeline()
    for name in names:
        with trace.range(name), trace.range("decode"):
            trace.work(us(1))
    return trace


def lettered(number):
    return "".join(chr(103 + int(digit)) for digit in str(number))


@pytest.mark.parametrize("named", ["request {} (a+b)".format, lambda number: f"GET /user/{lettered(number)}"])
def test_many_scopes_get_a_warning_with_a_rule_that_works(analyze, named):
    trace = many_ranges(map(named, range(2_500)))
    warning = message(analyze(trace), "many_scopes")
    assert warning.startswith("5,000 scopes make analysis.json about 5.00 MB") and warning.endswith("would leave 2.")
    assert 2.5e6 < (analyze.out / "analysis.json").stat().st_size < 10e6
    assert warning in summary_in(analyze.out)
    rule = yaml.safe_load(re.search("`(scopes:.*)`", warning)[1])
    shrunk = analyze(trace, config=json.dumps(rule))
    assert len(shrunk["scopes"]) == 2 and "many_scopes" not in codes(shrunk["warnings"])


def test_no_rule_is_offered_where_none_would_help(analyze):
    assert "No rule for `rename`" in message(analyze(many_ranges(map(lettered, range(2_500)))), "many_scopes")
    assert "many_scopes" not in codes(analyze(many_ranges(map(lettered, range(2_499))))["warnings"])


def test_numbered_scopes_are_added_up_in_the_first_tree(trace, analyze):
    for number in range(40):
        with trace.range(f"IO {number}"), trace.range("read"):
            trace.work(ms(10))
        with trace.range(f"Compute {number}"):
            trace.kernel("k", ms(12))
            trace.sync()
    analyze(trace)
    for text, heading in ((summary_in(analyze.out), "time went"), (analyze.report, "## Scopes")):
        compute, io = (line.split() for line in tree_after(heading, text)[1:])
        assert (compute[:2], compute[-2:], compute[3]) == (["40", "480"], ["Compute", "N"], "480")
        assert (io[:2], io[-4:]) == (["40", "400"], ["IO", "N", "›", "read"]) and "are added up" in text


def test_a_row_has_the_figures_of_the_scope_that_it_names(trace, analyze):
    with trace.range("autograd::engine::evaluate_function: MulBackward0"):
        trace.work(us(200))
        with trace.range("MulBackward0"):
            trace.work(ms(9))
            trace.kernel("k")
    analyze(trace)
    (row,) = tree_after("## Scopes", analyze.report)[1:]
    assert row.endswith("  MulBackward0") and "9.01 ms" in row


def test_a_comparisons_summary_gives_kernel_time_that_no_verdict_shows(analyze, compare, tmp_path):
    analyze(training(gemm=ms(5)), iteration="step")
    before = analyze.out
    analyze(training(), iteration="step")
    compare(before, analyze.out)
    summary = summary_in(tmp_path / "comparison")
    assert "Cumulative kernel time: 54.0 ms became 27.0 ms (-50.0%); `gemm` -27.0 ms." in summary
    assert "Tail" not in summary and "rank test" not in summary  # of 9 iterations, and one run


def test_a_rate_is_that_of_the_direction_that_takes_the_time(trace, analyze):
    for _ in range(10):
        trace.copy("HtoD", 10**8, ms(10))
        trace.copy("DtoD", 10**9, ms(1))
    assert (
        "host-to-device ones took 90.9% of it, and moved 1.00 GB at 10.0 GB/s"
        in (finding(analyze(trace), "transfer_bound")["message"])
    )


def test_inferred_iterations_are_counted_and_say_what_they_leave_out(trace, analyze):
    for _ in range(10):
        trace.kernel("a", ms(4))
        trace.kernel("b", ms(4))
        trace.sync()
    trace.kernel("afterwards", ms(20))
    warning = message(analyze(trace, find_iterations=True), "iterations_inferred")
    assert warning.startswith("10 iterations are inferred") and "hold 80.0% of the GPU time" in warning


@pytest.mark.parametrize("options", [{}, {"find_iterations": True}])
def test_a_summary_says_when_a_loop_was_left_undefined(trace, analyze, options):
    for _ in range(12):
        with trace.range("step"):
            trace.kernel("k", ms(1))
            trace.sync()
    analyze(trace, **options)
    assert ("**No iterations are defined**" in (analyze.folder / "summary.md").read_text()) == (not options)
