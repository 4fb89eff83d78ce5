import gzip
import json
import re
import sqlite3
from contextlib import closing
from xml.etree import ElementTree

import jsonschema
import pandas as pd
import pytest
from markdown_it import MarkdownIt

import gpuledger
from gpuledger.common import formatting
from gpuledger.synthetic.example import write_example
from gpuledger.synthetic.timeline import ms

from support import ROOT, paths, rows_of
from support.project import small_trace

HOSTILE = ["a|b", "`tick` ``two``", "<T><script>x</script>", "one\n# two", "@octocat #1", "[x](y) **b**", "\x1b[31m\\|"]


@pytest.fixture
def example(tmp_path):
    return write_example(tmp_path / "example.sqlite")


def test_analysis_json_follows_the_published_schema(example, analyze):
    schema = json.loads((ROOT / "docs/schemas/analysis.schema.json").read_text())
    result = analyze(example, iteration="iteration")
    jsonschema.validate(result, schema)
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(result | {"status": "fine"}, schema)


def test_the_report_has_its_tables_and_explains_its_times(analyze):
    analyze(small_trace(), iteration="iteration", warmup=1)
    rows = rows_of(analyze.report)
    assert "6 | 6.00 ms | 100.0% | 1.00 ms | scale" in rows
    assert "3 | 3.60 kB | 30.0 µs | 120 MB/s | 1.20 kB | DtoH, device to pinned" in rows
    assert any(re.fullmatch(r"3 \| 15.6 µs \| 3.00 ms \| .* \| 3 \| 0 \| │ └ resize", row) for row in rows)
    assert "2 measured, and 1 set apart as warm-up" in analyze.report
    for explanation in ("*Host* is", "*GPU busy* is", "*GPU idle* the", "Cumulative time is", "A period runs"):
        assert analyze.report.count(explanation) == 1


def test_a_synthetic_trace_is_labelled_wherever_it_shows(example, cli, tmp_path):
    done = cli("analyze", example, "--out", tmp_path / "out", "--iteration", "iteration", "--perfetto")
    assert "synthetic" in done.stdout
    for file in [*(tmp_path / "out").glob("[!.]*.*"), tmp_path / "out/tables/about.json"]:
        assert b"synthetic" in (gzip.decompress(file.read_bytes()) if file.suffix == ".gz" else file.read_bytes()), file


def test_names_stay_text(trace, cli, tmp_path):
    for name in HOSTILE:
        with trace.range(name):
            trace.work(ms(5))
            trace.kernel(name)
            trace.copy("HtoD", 8)
    out = tmp_path / "out"
    done = cli("analyze", trace.save(tmp_path / "@a|b.sqlite"), "--out", out, "--iteration", "`|<b>")
    assert paths(gpuledger.read_analysis(out)) == [(name,) for name in HOSTILE]
    assert "\x1b" not in done.output + cli("kernel", "31m", out).output
    cli("compare", "--before", out, "--after", out, "--out", out)

    for report in ("report.md", "comparison.md"):
        html = MarkdownIt("commonmark").enable("table").render((out / report).read_text())
        assert "  a|b\n" in html
        html = re.sub(r'<a href="[a-z-]+\.svg">', "", html)
        assert not re.search("script|octocat|tick|href|# two", re.sub(r"(?s)<code.*?</code>", "", html))
    for chart in ("timeline.svg", "scopes.svg"):
        tags = {element.tag.rpartition("}")[2] for element in ElementTree.parse(out / chart).iter()}
        assert tags == {"svg", "title", "text", "rect"}


def test_invalid_utf8_is_replaced(trace, analyze, tmp_path):
    with trace.range("name"):
        trace.kernel("name")
    with closing(sqlite3.connect(trace.save(tmp_path / "t.sqlite"))) as database, database:
        database.execute("UPDATE NVTX_EVENTS SET text = CAST(x'61ff62' AS TEXT)")
        database.execute("UPDATE StringIds SET value = CAST(x'6bc3' AS TEXT) WHERE value = 'name'")
    result = analyze(tmp_path / "t.sqlite")
    assert (paths(result), result["kernels"][0]["name"]) == ([("a\ufffdb",)], "k\ufffd")


def test_a_huge_analysis_fits_a_comment_and_says_what_it_left_out(trace, analyze):
    for number in range(600):
        with trace.range("step"), trace.range("`" * 200 + f"{number}"):
            trace.kernel(f"void k{'|' * 300}<T{number}, {'long ' * 300}>()")
            trace.copy("HtoD", number)
    result = analyze(trace, iteration="step")
    assert (len(result["scopes"]), len(result["kernels"])) == (601, 600)
    assert len(analyze.report) < 60_000
    assert re.search(r"\d+ more kernels", analyze.report)
    assert "## Checks and provenance" in analyze.report


def test_instances_of_one_template_stay_distinguishable(trace, analyze):
    for functor in ("MulFunctor", "AddFunctor"):
        trace.kernel(f"void at::elementwise<4, at::{functor}<float>>(int)")
    analyze(trace)
    assert "  elementwise<MulFunctor>\n" in analyze.report and "  elementwise<AddFunctor>\n" in analyze.report


def test_a_template_of_ones_own(analyze, tmp_path):
    template = tmp_path / "mine.j2"
    template.write_text("{{ analysis.totals.cumulative_kernel_ns|duration }} in {{ analysis.scopes[2].path|scope }}")
    analyze(small_trace(), template=template)
    assert analyze.report == "6.00 ms in `iteration.preprocessing.resize`\n"
    template.write_text('{% extends "report.md.j2" %}{% block provenance %}Ask the GPU team.{% endblock %}')
    analyze(small_trace(), template=template)
    assert "## Kernels" in analyze.report and analyze.report.endswith("Ask the GPU team.\n")
    for text, cause in (("{{ analysis.totls }}", "totls"), ("\n{% if %}", "line 2")):
        template.write_text(text)
        with pytest.raises(gpuledger.InputError, match=rf"mine\.j2.*{cause}"):
            analyze(small_trace(), template=template)


def test_the_timeline_shows_overlapping_streams_one_below_the_other(example, analyze):
    lanes = {lane["name"]: lane["bars"] for lane in analyze(example, iteration="iteration")["timeline"]["lanes"]}
    first, second = lanes["GPU 0 stream 8"][0], lanes["GPU 0 stream 9"][0]
    assert first["start_ns"] < second["start_ns"] < first["end_ns"]
    assert all(
        (analyze.out / chart).stat().st_size < 30_000 for chart in ("timeline.svg", "scopes.svg", "iterations.svg")
    )


def test_perfetto_gets_each_operations_scope_and_no_crossing_slices(trace, analyze):
    trace.event("first", 0, ms(10))
    trace.event("second", 10, ms(15))
    trace.kernel("k", at=ms(1), lasts=ms(2))
    analyze(trace, perfetto=True)
    events = json.loads(gzip.decompress((analyze.out / "timeline.perfetto.json.gz").read_bytes()))["traceEvents"]
    slices = {event["name"]: event for event in events if event["ph"] == "X"}
    assert (slices["k"]["ts"], slices["k"]["dur"], slices["k"]["args"]["scope"]) == (1_000, 2_000, "first.second")
    assert slices["first"]["tid"] != slices["second"]["tid"]


def test_outputs_of_an_earlier_analysis_do_not_linger(example, trace, cli, tmp_path):
    cli("analyze", example, "--out", tmp_path / "out", "--iteration", "iteration", "--perfetto")
    cli("analyze", trace.save(tmp_path / "empty.sqlite"), "--out", tmp_path / "out")
    assert sorted(file.name for file in (tmp_path / "out").glob("[!.]*")) == [
        "analysis.json",
        "ledger.parquet",
        "report.md",
        "summary.md",
        "tables",
    ]
    assert len(gpuledger.read_ledger(tmp_path / "out")) == len(gpuledger.read_scopes(tmp_path / "out")) == 0


def test_the_ledger_can_be_queried(analyze):
    analyze(small_trace(copies=3), iteration="iteration", warmup=1)
    plain = pd.read_parquet(analyze.out / "ledger.parquet")
    assert plain.groupby("scope", observed=True)["duration_ns"].sum()["iteration.preprocessing.resize"] == ms(3)
    ledger, scopes = gpuledger.read_ledger(analyze.out), gpuledger.read_scopes(analyze.out)
    assert ledger[~ledger["warmup"]].groupby("iteration")["bytes"].sum().to_dict() == {1: 1200, 2: 1200}
    assert list(scopes.loc[ledger["scope_index"], "scope_path"]) == list(ledger["scope_path"])


@pytest.mark.parametrize(
    ("nanoseconds", "text"), [(999, "999 ns"), (9_996, "10.0 µs"), (999_600, "1.00 ms"), (4 * 10**12, "4,000 s")]
)
def test_durations_read_well(nanoseconds, text):
    assert formatting.duration(nanoseconds) == text


def test_a_configs_template_may_start_with_a_tilde(trace, analyze, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / "mine.j2").write_text("Status: {{ analysis.status }}")
    analyze(trace, config="template: ~/mine.j2")
    assert analyze.report.startswith("Status: cpu_only")
