"""The page of `gpuledger view`, and the width of reports, in real Chromium."""

import re
import shutil
import subprocess

import pytest
from markdown_it import MarkdownIt
from playwright.sync_api import expect

import gpuledger
from gpuledger.synthetic.example import write_example
from gpuledger.synthetic.timeline import Timeline, ms

from support import ROOT, needs
from support.browser import CHROMIUM, Reader, chromium
from support.commits import staged
from support.loops import GEMM, HOSTILE, as_cloned, hostile, training
from support.ranks import data_parallel, split
from support.torch_trace import training as torch_training

pytestmark = needs(CHROMIUM, "Chromium is not installed")
# What GitHub's style sheet does to the width of a table, in a comment of 780 pixels.
LIKE_GITHUB = """body {width: 780px; font: 14px sans-serif} code {font: 85% monospace; padding: .2em .4em}
table {display: block; width: max-content; max-width: 100%; overflow: auto; border-collapse: collapse}
td, th {padding: 6px 13px; border: 1px solid} pre {overflow: auto; padding: 16px} pre code {padding: 0}"""


@pytest.fixture(scope="module")
def browser():
    with chromium() as launched:
        yield launched


@pytest.fixture
def view(browser, cli):
    """Writes a result's page and opens it. Any error in it, and any request that it makes, fails the test."""
    readers = []

    def run(folder, scheme="light"):
        done = cli("view", folder)
        assert done.exit_code == 0, done.output
        readers.append(Reader(browser, (folder if folder.is_dir() else folder.parent) / "view/index.html", scheme))
        return readers[-1]

    yield run
    for reader in readers:
        reader.page.close()
    assert [trouble for reader in readers for trouble in reader.troubles] == []


@pytest.fixture
def result(analyze):
    analyze(training(), iteration="step")
    return analyze.out


def every_tab(reader):
    texts = {}
    for tab in reader.tabs():
        reader.open_tab(tab)
        texts[tab] = reader.text()
        assert not re.search(r"undefined|NaN|\[object|Infinity", texts[tab]), tab
    return texts


def test_a_finding_leads_to_its_evidence_and_back(view, result):
    reader = view(result)
    assert reader.text(".headline").startswith("Host bound in load: up to 320 ms to gain.")
    reader.click("An example on the timeline")
    assert [label for label in reader.labels() if label in ("step", "load")] == ["step", "load", "step"]
    reader.page.go_back()
    reader.click("The scope")
    assert reader.text(".detail h3") == "load" and "360 ms" in reader.text(".detail")
    reader.open_tab("Transfers and calls")
    reader.click("11.0 ms")
    assert "cudaMemcpyAsync" in reader.labels()


def test_scopes_can_be_sorted_searched_and_seen_by_each_time(view, result):
    reader = view(result)
    reader.open_tab("Scopes")
    assert reader.column()[:2] == ["load", "step"] and "load360 ms" in reader.labels()
    reader.click("GPU busy", "thead")
    assert reader.column()[0] == "step"
    reader.page.get_by_role("searchbox").fill("ACTIV")
    assert list(zip(reader.column(), reader.column(5), strict=True)) == [
        ("step", "46.0 ms"),
        ("forward", "27.0 ms"),
        ("activation", "9.00 ms"),
    ]
    for measure, label in (("GPU idle time", r"load\s*320\sms"), ("GPU time", r"forward\s*27.0\sms")):
        reader.click(measure)
        expect(reader.page.locator(".plot")).to_contain_text(re.compile(label))
    reader.page.locator(".slice", has_text="forward").click(force=True)
    expect(reader.page.locator(".detail h3")).to_have_text("step.forward")


def test_the_timeline_zooms_and_says_when_it_aggregates(view, analyze):
    analyze(training(steps=400), iteration="step")
    reader = view(analyze.out)
    reader.open_tab("Timeline")
    assert "with 5,600 events" in reader.text(".status") and "are aggregated" in reader.text(".status")
    box, mouse = reader.page.locator(".plot").bounding_box(), reader.page.mouse
    mouse.move(box["x"] + 600, box["y"] + 40)
    mouse.down()
    mouse.move(box["x"] + 630, box["y"] + 40, steps=3)
    mouse.up()
    expect(reader.page.locator(".status")).to_contain_text(re.compile(r"^5\d\d\sms in view"))

    reader.open_tab("Iterations")
    assert (reader.column(1)[0], reader.column(2)[0]) == ("4", "14.0 ms")
    reader.click("4")
    assert "transfer HtoD" in reader.labels() and "This is iteration 4" in reader.text(".about")
    box = reader.page.locator(".plot").bounding_box()
    mouse.move(box["x"] + 600, box["y"] + box["height"] - 14)
    assert reader.text(".readout").startswith("transfer HtoD: 11.0 ms")


def test_the_plan_and_the_critical_path(view, analyze):
    analyze(training(steps=5), iteration="step")
    reader = view(analyze.out)
    assert reader.text(".plan").startswith("Plan. Fix the host's work in load: ")
    reader.open_tab("Timeline")
    assert any("critical path" in label for label in reader.labels()) and "host" in reader.labels()


def test_a_trace_too_large_for_the_page_is_joined_and_says_so(view, analyze, monkeypatch):
    monkeypatch.setattr("gpuledger.explore.page.events.MOST_EVENTS", 1_000)
    monkeypatch.setattr("gpuledger.explore.page.analysis.MOST_SCOPES", 3)
    analyze(training(steps=400), iteration="step")
    texts = every_tab(view(analyze.out))
    assert "with 5,600 events" in texts["Timeline"] and "aggregated at every zoom" in texts["Timeline"]
    assert "the heaviest 3 of 7 scopes" in texts["Scopes"]


def test_kernels_have_their_full_names_and_lead_to_their_scopes(view, result):
    reader = view(result)
    reader.open_tab("Kernels")
    reader.page.get_by_role("searchbox").fill("float const")
    assert reader.column() == [f"ampere_sgemm_128x64_nn\n{GEMM}"]
    reader.click("ampere_sgemm_128x64_nn")
    reader.click("step.forward")
    assert reader.text(".detail h3") == "step.forward"


def test_the_code_tab_of_an_analysis_and_of_a_comparison(view, analyze, compare, tmp_path):
    before = analyze(torch_training().save(tmp_path / "a.json")) and analyze.out
    analyze(torch_training(width=2048).save(tmp_path / "b.json"))
    compare(before, analyze.out)
    reader = view(tmp_path / "comparison")
    reader.open_tab("Code")
    assert "aten::mm(bfloat16 2048×2048, 2048×2048)" in reader.text("main")
    reader.click("After", "header")
    assert all(text in reader.text("main") for text in ("net.py:7 forward", "Net_0.Linear_0", "11.0 MB allocated"))
    assert reader.page.evaluate("[...document.images].map((image) => image.naturalWidth)") == [860, 860]


def test_names_stay_text(view, analyze, compare, tmp_path):
    analyze(hostile().save(tmp_path / "<img src=x>.sqlite"), iteration="step")
    compare(analyze.out, analyze.out)
    reader = view(tmp_path / "comparison")
    for side in ("Comparison", "After"):
        reader.click(side, "header")
        for tab in reader.tabs():
            reader.open_tab(tab)
            assert reader.page.locator("img, a:not([href^='#']), script[src]").count() == 0
            assert tab not in ("Scopes", "Kernels") or all(name in reader.text() for name in HOSTILE[:4])
    reader.open_tab("Scopes")
    assert any(label.startswith(HOSTILE[3][:10]) for label in reader.labels())


def test_before_against_after(view, result, analyze, compare, tmp_path):
    analyze(training(gemm=ms(5)), iteration="step")
    comparison = compare(result, analyze.out)
    reader = view(tmp_path / "comparison")
    texts = every_tab(reader)
    assert reader.text(".headline") == comparison["headline"].replace("`", "")
    assert "18.0 ms\t45.0 ms\t+27.0 ms\t+150.0%" in texts["Kernels"] and "+3.00 ms" in texts["Scopes"]
    reader.open_tab("Kernels")
    reader.click("After", "header")
    assert reader.column(4) == ["45.0 ms", "9.00 ms"]

    # A side that is no longer what was compared must not be shown as if it were.
    gpuledger.analyze(training(gemm=ms(7)).save(tmp_path / "later.sqlite"), analyze.out, iteration="step")
    reader = view(tmp_path / "comparison")
    assert "The analysis after has moved or changed" in reader.text() and "After" not in reader.text("header")


def test_the_ranks_of_a_job(view, tmp_path):
    gpuledger.analyze(
        split(data_parallel(10, late=9), tmp_path / "job"), tmp_path / "out", ranks=True, iteration="step"
    )
    reader = view(tmp_path / "out")
    texts = every_tab(reader)
    assert "2 more reports are left out" in texts["Timeline"] and "8 slowest of 10" in texts["Iterations"]
    reader.open_tab("Findings")
    reader.click("The ranks")
    reader.click("Waiting for peers")
    assert reader.column()[-1] == "rank 9"
    reader.open_tab("Timeline")
    assert any(label.startswith("rank 9") for label in reader.labels())


def lengths(marks):
    return [round(length) for _, _, length in marks]


def test_before_and_after_share_one_scale_and_zoom_and_a_changed_scope_leads_there(view, analyze, compare, tmp_path):
    compare(*(analyze(staged(decode=time), iteration="step") and analyze.out for time in (10, 14)))
    reader = view(tmp_path / "comparison")
    reader.click("step.decode")
    assert "+40.0%" in reader.text(".detail")
    reader.click("On both timelines")
    assert (lengths(reader.marks(0)), lengths(reader.marks(1))) == ([10], [14])
    assert [reader.marks(chart)[0][1] for chart in (0, 1)] == pytest.approx([20, 20], abs=0.2)
    (whole, _), (upper, lower) = reader.ranges(), (chart.bounding_box() for chart in reader.page.locator(".plot").all())
    assert (upper["x"], upper["width"]) == (lower["x"], lower["width"]) and upper["y"] + upper["height"] < lower["y"]
    drag(reader, lower, 500, 700)
    zoomed = reader.ranges()
    assert zoomed[0] == zoomed[1] != whole
    reader.visit(reader.page.url)
    assert reader.ranges() == zoomed
    reader.open_tab("Kernels")
    reader.click("sgemm")
    reader.click("In the analysis after")
    assert reader.text(".detail h3") == "sgemm" and "side=after" in reader.page.url


def drag(reader, box, since, until):
    mouse, address = reader.page.mouse, reader.page.url
    mouse.move(box["x"] + since, box["y"] + 40)
    mouse.down()
    mouse.move(box["x"] + until, box["y"] + 40, steps=3)
    mouse.up()
    reader.page.wait_for_function("address => location.href !== address", arg=address)


def test_the_slowest_iteration_beside_the_typical_one(view, result):
    reader = view(result)
    reader.open_tab("Slowest and typical")
    assert "Iteration 4 takes 14.0 ms, 10.0 ms more than the median one" in reader.text(".about")
    assert len({tuple(own) for own in reader.ranges()}) == 1 and "#4" in reader.labels()
    reader.click("HtoD, pageable to device")
    assert (lengths(reader.marks(0)), lengths(reader.marks(1))) == ([11], [1])


def test_an_address_holds_the_view_and_so_do_back_and_a_reload(view, result):
    reader = view(result)
    reader.open_tab("Scopes")
    reader.page.locator("th button", has_text="GPU busy").dblclick()
    assert reader.column() == ["load", "step", "upload", "forward"]
    reader.page.get_by_label("Children").last.click()
    rows, address = reader.column(), reader.page.url
    assert rows == ["load", "step", "upload", "forward", "activation"]
    reader.page.get_by_role("searchbox").fill("aten")
    found = reader.column()
    reader.open_tab("Timeline")
    reader.click("Zoom in")
    reader.page.wait_for_function("location.hash.includes('range')")
    zoom = reader.ranges()
    reader.open_tab("Kernels")
    reader.back()
    assert reader.ranges() == zoom
    reader.back()
    reader.page.reload()
    reader.wait()
    assert reader.column() == found and reader.page.get_by_role("searchbox").input_value() == "aten"
    reader.visit(address)
    assert reader.column() == rows
    for tab in ("constructor", "scopes", "timeline", "slowest", "kernels", "iterations"):
        typed = f"tab={tab}&side=__proto__&scope=-1&kernel=length&range=[9,null]&open=3&measure=7&search={{}}&finding=9"
        reader.visit(f"{address.partition('#')[0]}#{typed}")
        assert "could not be drawn" not in reader.text()


def test_each_finding_marks_its_own_evidence(view, analyze):
    trace = Timeline()
    for _ in range(12):
        with trace.range("step"):
            with trace.range("prepare"):
                trace.work(ms(20))
            with trace.range("upload"):
                trace.copy("HtoD", 10**8, ms(15), host="pageable")
            trace.kernel(GEMM, ms(4), grid=(512, 1, 1))
            trace.sync()
    findings = [own["code"] for own in analyze(trace, iteration="step")["findings"]]
    reader, marked = view(analyze.out), {}
    for number, code in enumerate(findings):
        reader.visit(f"{reader.page.url.partition('#')[0]}#tab=timeline&finding={number}")
        marked[code] = {(lane.split()[0], round(length)) for lane, _, length in reader.marks()}
    assert (marked["host_bound"], marked["pageable_transfers"]) == ({("thread", 20)}, {("GPU", 15)})


def test_a_kernels_launches_are_marked_and_stepped_through_by_keyboard(view, result):
    reader = view(result)
    reader.open_tab("Kernels")
    reader.click("ampere_sgemm_128x64_nn")
    assert "launch 1 of 9" in reader.press("Its launches on the timeline")
    starts = [reader.marks()[0][1]]
    for _ in range(2):
        assert reader.press("Next launch") == "Next launch"
        starts.append(reader.marks()[0][1])
    assert [round(start - starts[0]) for start in starts] == [0, 44, 88] and "launch 3 of 9" in reader.text(".about")
    reader.click("Whole trace")
    reader.page.wait_for_function("document.querySelector('.status').innerText.startsWith('406')")
    assert len(reader.marks()) == 9 and {"#0", "#8"} < set(reader.labels())


def test_a_link_scrolls_to_its_target_and_the_focus_survives(view, analyze):
    analyze(hostile([f"stage {a}{b}" for a in "abcdefgh" for b in "abcdefgh"]), iteration="step")
    reader = view(analyze.out)
    assert reader.press("Scopes", "nav") == "Scopes" and reader.press("Count", "thead") == "Count"
    assert reader.press("GPU time") == "GPU time"
    reader.page.get_by_label("Children").press("Enter")
    assert reader.page.evaluate("document.activeElement.ariaExpanded") == "true"
    assert reader.press("stage hh", "table") == "stage hh"
    expect(reader.page.locator(".detail")).to_be_in_viewport(ratio=0.9)
    reader.back()
    expect(reader.control("stage hh", "table")).to_be_in_viewport()


def test_the_icicle_has_labels_on_narrow_cells_and_a_legend(view, analyze):
    analyze(hostile([f"a stage with a name that is long {letter}" for letter in "abcdefghij"]), iteration="step")
    reader = view(analyze.out)
    reader.open_tab("Scopes")
    shown = "all => all.filter(one => one.getBoundingClientRect().width > 0).length"
    assert reader.page.locator("text.slicetext", has_text="a stage").evaluate_all(shown) == 10
    assert reader.text(".legend").split("\n")[1:] == ["other"]


def test_a_job_has_its_late_rank_marked_and_is_set_beside_another(view, compare, tmp_path):
    for name, late in (("a", None), ("b", 2)):
        files = split(data_parallel(late=late), tmp_path / f"{name}.ranks")
        gpuledger.analyze(files, tmp_path / name, ranks=True, iteration="step")
    reader = view(tmp_path / "b")
    reader.click("An example on the timeline")
    assert {lane[:12] for lane, _, _ in reader.marks()} == {"<b>▶ rank 2 "} and "on rank 2" in reader.text(".about")
    reader.open_tab("Slowest and typical")
    reader.click("rank 3")
    reader.visit(reader.page.url)
    assert "of rank 3" in reader.text(".about") and len(reader.ranges()) == 2
    compare(tmp_path / "a", tmp_path / "b")
    reader = view(tmp_path / "comparison")
    reader.open_tab("Timeline")
    assert reader.ranges()[0] == reader.ranges()[1] and any(label.startswith("rank 3") for label in reader.labels())


def test_a_historys_step_leads_to_its_comparison(browser, commits, cli):
    line = [commits.add(HOSTILE[2], decode=time) for time in (10, 10, 10, 12, 12, 12)]
    (page,) = cli("history", f"{line[0]}..", "--json", "--", "true").answer["pages"]
    reader = Reader(browser, commits.project.folder / page)
    assert HOSTILE[2] in reader.text(".step") and reader.page.locator(".plot").count() == 2
    reader.click("step.save")
    assert reader.text("h2.target") == "step.save"
    reader.click("The comparison")
    assert "mostly in step.decode (+20.0%)" in reader.text(".headline") and every_tab(reader) and reader.troubles == []


def test_light_and_dark(view, result):
    for scheme, is_dark in (("light", False), ("dark", True)):
        reader = view(result, scheme)
        reader.open_tab("Iterations")
        page, text = (
            reader.page.locator(selector).first.evaluate(f"element => getComputedStyle(element).{name}")
            for selector, name in (("body", "backgroundColor"), (".xtick text", "fill"))
        )
        assert [int(re.search(r"\d+", colour)[0]) < 60 for colour in (page, text)] == [is_dark, not is_dark]


def test_a_clone_an_empty_trace_and_the_first_release(view, result, analyze, tmp_path):
    texts = every_tab(view(as_cloned(result)))
    assert "needs the stored tables" in texts["Timeline"] and "load" in texts["Scopes"]
    analyze(Timeline())
    assert "no events" in every_tab(view(analyze.out))["Timeline"]
    released = shutil.copytree(ROOT / "tests/formats/1", tmp_path / "released")
    for name in ("analysis.json", "comparison.json"):
        assert "iteration" in every_tab(view(released / name))["Scopes"]


def test_git_ignores_the_page_and_no_file_of_the_users_is_lost(cli, result):
    subprocess.run(["git", "init", "-q", result], check=True)
    assert cli("view", result).exit_code == 0
    assert b"view/" not in subprocess.check_output(["git", "status", "--porcelain", "-uall"], cwd=result)
    (result / "mine.html").write_text("mine")
    for _ in range(2):
        cli("view", result, "--out", result / "mine.html")
    assert sorted(file.name for file in result.glob("mine*")) == ["mine.html", "mine.yours.html"]
    assert (result / "mine.yours.html").read_text() == "mine"
    assert cli("view", result, "--out", result / "analysis.json").exit_code == 2


def test_reports_fit_the_width_of_a_github_comment(browser, analyze, compare, tmp_path):
    long_names = [f"enumerate(DataLoader)#_MultiProcessingDataLoaderIter.__next__{letter * 30}" for letter in "ab"]
    analyze(write_example(tmp_path / "example.sqlite"), iteration="iteration")
    for names in (long_names[:1], long_names):
        before = analyze.out
        analyze(hostile(names), iteration="step")
    compare(before, analyze.out)
    gpuledger.analyze(split(data_parallel(late=1, payloads=True), tmp_path / "ranks"), tmp_path / "job", ranks=True)
    page = browser.new_page()
    for file in sorted(tmp_path.glob("*/*.md")):
        html = MarkdownIt("commonmark").enable("table").render(file.read_text())
        page.set_content(f"<style>{LIKE_GITHUB}</style>{html}")
        too_wide = "all => all.filter(one => one.scrollWidth > one.clientWidth + 1).map(one => one.innerText)"
        assert page.locator("table, pre:has(.language-text)").evaluate_all(too_wide) == [], file
    page.close()
