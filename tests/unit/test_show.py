import json
import re
import shlex
import shutil

import pytest

import gpuledger
from gpuledger.synthetic.timeline import Timeline, ms, us

from support import ROOT
from support.csv_reports import write_csv_reports
from support.loops import GEMM, HOSTILE, as_cloned, hostile, training
from support.ranks import data_parallel, split

QUESTIONS = [[], ["--scope", "step"], ["--iteration", 1], ["--kernel", "."]]


@pytest.fixture(scope="module")
def analysed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("analysed")
    trace = training().save(folder / "t.sqlite")
    gpuledger.analyze(trace, folder / "out", iteration="step")
    trace.unlink()
    return folder / "out"


@pytest.fixture
def result(analysed, tmp_path):
    shutil.copytree(analysed, tmp_path / "out")
    return tmp_path / "out"


@pytest.fixture
def show(cli):
    """The answer as JSON. Its text is in `show.text`."""

    def run(*arguments):
        as_text, as_json = cli("show", *arguments), cli("show", *arguments, "--json")
        assert (as_text.exit_code, as_json.exit_code) == (0, 0), as_text.output
        assert "--limit" in arguments or len(as_json.stdout.encode()) < 10_000
        run.text = as_text.stdout
        return json.loads(as_json.stdout)

    return run


def test_the_overview_leads_to_the_slow_iteration_and_its_call(show, result):
    answer = show(result)
    assert answer["headline"].startswith("Host bound in load") and answer["headline"] in show.text
    assert (answer["figures"]["kernel_count"], answer["figures"]["cumulative_kernel_ns"]) == (18, ms(27))
    assert answer["figures"]["idle_ns"] == sum(answer["idle"].values())
    slowest = answer["slowest_iterations"][0]
    assert (slowest["index"], slowest["call"], slowest["call_change_ns"]) == (4, "cudaMemcpyAsync", ms(10))
    assert answer["left_out"] == {"slowest_iterations": 4} and "and 4 more" in show.text


def test_a_scope_has_its_children_kernels_calls_and_idle_causes(show, result):
    answer = show(result, "--scope", "step")
    assert [(own["name"], own["gpu_busy_ns"]) for own in answer["children"]] == [
        ("forward", ms(27)),
        ("upload", ms(19)),
    ]
    assert [(own["category"], own["count"], own["cumulative_ns"]) for own in answer["kernels"]] == [
        ("gemm", 9, ms(18)),
        ("elementwise", 9, ms(9)),
    ]
    calls = {own["call"]: own["count"] for own in answer["calls"]}
    assert calls == {"cudaDeviceSynchronize": 9, "cudaMemcpyAsync": 9, "cudaLaunchKernel": 18}
    longest = answer["longest_calls"][0]
    assert (longest["iteration"], longest["scope"]) == (4, "step.upload.aten::to.aten::_to_copy")
    assert sum(show(result, "--scope", "load")["idle"].values()) == pytest.approx(ms(320), abs=us(10))


def test_a_call_that_launches_nothing_is_in_its_scope_and_iteration(trace, analyze, show):
    for number in range(5):
        with trace.range("step"):
            with trace.range("allocate"):
                trace.call("cudaMalloc_v3020", ms(9) if number == 3 else us(5))
            trace.kernel("k", ms(1))
            trace.sync()
    analyze(trace, iteration="step")
    longest = show(analyze.out, "--scope", "allocate")["longest_calls"][0]
    assert (longest["call"], longest["host_ns"], longest["iteration"]) == ("cudaMalloc", ms(9), 3)
    assert show(analyze.out)["slowest_iterations"][0]["call"] == "cudaMalloc"


@pytest.mark.parametrize("name", ["step.forward.activation", "activation", '["forward", "activation"]'])
def test_a_scope_goes_by_its_path_the_end_of_it_or_its_number(show, result, name):
    answer = show(result, "--scope", name)
    assert answer["scope"] == "step.forward.activation"
    assert show(result, "--scope", answer["scope_index"]) == answer


def test_a_name_that_fits_several_scopes_says_so_and_n_stands_for_numbers(trace, analyze, show):
    for number in range(4):
        with trace.range(f"IO {number}"), trace.range("read"):
            trace.kernel("k", ms(number + 1))
    analyze(trace)
    for name in ("read", "IO N"):
        answer = show(analyze.out, "--scope", name)
        assert (answer["figures"]["cumulative_kernel_ns"], answer["figures"]["gpu_busy_ns"]) == (ms(10), None)
        assert "fits 4 scopes" in show.text


def test_an_iteration_is_set_against_the_median_one(show, result):
    answer = show(result, "--iteration", 4)
    assert "10.0 ms more than the median iteration" in answer["headline"]
    assert {(own["kind"], own["name"], own["change_ns"]) for own in answer["differences"]} == {
        ("call", "cudaMemcpyAsync", ms(10)),
        ("transfer", "HtoD, pageable to device", ms(10)),
        ("scope", "step.upload.aten::to.aten::_to_copy", ms(10)),
    }
    assert sum(answer["idle"].values()) == answer["figures"]["elapsed_ns"] and answer["idle"]["busy_ns"] == ms(14)
    assert [own["name"] for own in answer["children"]] == ["upload", "forward"]
    assert show(result, "--iteration", 2)["differences"] == []


@pytest.mark.parametrize("pattern", [GEMM, "sgemm_128", "S.EMM", "float const*"])
def test_a_kernel_has_its_full_name_scopes_and_shapes(show, result, pattern):
    answer = show(result, "--kernel", pattern)
    assert [own["full_name"] for own in answer["kernels"]] == [GEMM] and GEMM in show.text
    assert [(own["scope"], own["count"]) for own in answer["scopes"]] == [("step.forward", 9)]
    assert answer["shapes"][0]["grid"] == [512, 1, 1] and answer["calls"][0]["count"] == 9


@pytest.mark.parametrize(
    ("arguments", "offered"),
    [
        (["--scope", "forwrad"], "The nearest are `step.forward`"),
        (["--kernel", "ampere_gsemm"], "The nearest are `ampere_sgemm_128x64_nn`"),
        (["--kernel", "gemm(("], "no regular expression"),
        (["--iteration", 9], "0 to 8"),
        (["--iteration", 1, "--process", 5], "There are: pid"),
        (["--iteration", 1, "--scope", "step"], "only one of"),
    ],
)
def test_a_wrong_name_gets_the_nearest(refusal, result, arguments, offered):
    assert offered in refusal("show", result, *arguments)


def test_a_wrong_folder_or_a_damaged_result_is_explained(refusal, result):
    assert f"`{result}`" in refusal("show", result.with_name("uot"))
    analysis = gpuledger.read_analysis(result)
    for damaged in (json.dumps(analysis)[:500], json.dumps(analysis | {"scopes": [{}]}), "[]"):
        (result / "analysis.json").write_text(damaged)
        assert "analysis.json" in refusal("show", result)


@pytest.mark.parametrize("question", QUESTIONS)
def test_a_clone_answers_what_it_can_and_says_what_needs_the_tables(show, result, question):
    whole = show(result, *question)
    partial = show(as_cloned(result), *question)
    needed = partial.pop("needs_tables")
    assert "git does not keep them" in needed["because"] and "git does not keep them" in show.text
    assert partial["figures"] == whole["figures"] and "needs_tables" not in whole
    differing = {key for key in partial if partial[key] != whole[key]} - {"left_out"}
    assert differing == {key.partition(".")[0] for key in needed["for"]}


def test_tables_of_another_capture_are_not_mixed_in(show, result, analyze):
    analyze(training(slow_copy_in=2), iteration="step")
    shutil.copyfile(analyze.out / "analysis.json", result / "analysis.json")  # as `git pull` would
    answer = show(result, "--iteration", 2)
    assert answer["differences"] is None and "another capture" in answer["needs_tables"]["because"]


@pytest.mark.parametrize("question", QUESTIONS)
def test_json_stays_small_and_says_what_it_left_out(analyze, show, question):
    analyze(hostile([f"{number} {'é<' * 900}" for number in range(40)]), iteration="step")
    answer = show(analyze.out, *question)
    assert len(answer["kernels"]) + answer["left_out"]["kernels"] == 40
    assert len(show(analyze.out, *question, "--limit", 40)["kernels"]) == 40


def test_names_cannot_steer_a_terminal(analyze, show):
    analyze(hostile(), iteration="step")
    for name in HOSTILE:
        assert show(analyze.out, "--scope", name)["figures"]["kernel_count"] == 3
        assert "\x1b" not in show.text and "\n# two" not in show.text
        assert show(analyze.out, "--kernel", name)["kernels"][0]["full_name"] == name
        assert "\x1b" not in show.text


def test_a_job_shows_the_late_rank_and_any_ranks_iteration(show, tmp_path):
    files = split(data_parallel(late=2), tmp_path / "job", began=lambda rank: ms(rank))
    gpuledger.analyze(files, tmp_path / "out", ranks=True, iteration="step")
    assert show(tmp_path / "out")["processes"][0]["rank"] == 2
    assert show(tmp_path / "out", "--scope", "load")["longest_instances"][0]["rank"] == 2
    for rank, heaviest in ((1, "exchange"), (2, "load")):
        answer = show(tmp_path / "out", "--iteration", 5, "--process", rank)
        assert (answer["figures"]["rank"], answer["children"][0]["name"]) == (rank, heaviest)


def test_what_was_not_recorded_is_null(analyze, show, tmp_path):
    write_csv_reports(training(), tmp_path / "csv")
    analyze([tmp_path / "csv" / "cuda_gpu_trace.csv"])
    assert show(analyze.out, "--kernel", "gemm")["calls"] is None
    unrecorded = Timeline()
    with unrecorded.range("step"):
        unrecorded.call("cudaLaunchKernel_v7000")
    assert analyze(unrecorded)["status"] == "gpu_activity_missing"
    assert show(analyze.out)["figures"]["kernel_count"] is None
    assert show(analyze.out, "--scope", "step")["figures"]["kernel_count"] is None


def test_a_comparison(show, refusal, result, analyze, compare, tmp_path):
    analyze(training(gemm=ms(5)), iteration="step")
    comparison = compare(result, analyze.out)
    answer = show(tmp_path / "comparison")
    assert answer["headline"] == comparison["headline"]
    assert (answer["kernels"][0]["before_ns"], answer["kernels"][0]["after_ns"]) == (ms(18), ms(45))
    answer = show(tmp_path / "comparison", "--scope", "forward")
    assert answer["after"]["cumulative_kernel_ns"] - answer["before"]["cumulative_kernel_ns"] == ms(3)
    assert str(result) in refusal("show", tmp_path / "comparison", "--iteration", 1)


def test_results_of_the_first_release(show):
    released = ROOT / "tests/formats/1"
    analysis = gpuledger.read_analysis(released)
    for question in ([], ["--scope", analysis["scopes"][0]["path"][0]], ["--iteration", 1], ["--kernel", "."]):
        assert show(released, *question)["kernels" if "--iteration" not in question else "median"]
    assert show(released)["figures"]["kernel_count"] == analysis["totals"]["kernel_count"]
    assert show(released / "comparison.json")["timing"]


def test_an_exact_name_says_which_others_it_leaves_out(trace, analyze, show):
    with trace.range("copy"):
        trace.kernel("wgrad", ms(1))
    with trace.range("step"), trace.range("copy"):
        trace.kernel("wgrad_indexed", ms(30))
    analyze(trace)
    for option, name, figure in (("--scope", "copy", "cumulative_kernel_ns"), ("--kernel", "wgrad", "cumulative_ns")):
        answer = show(analyze.out, option, name)
        assert answer["figures"][figure] == ms(1) and "Left out: 1 other" in show.text
        wider = shlex.split(re.search(r"--\S+ \S+", answer["notes"][0])[0])
        assert show(analyze.out, *wider)["figures"][figure] == ms(31) and "Left out" not in show.text


def test_an_iterations_own_name_leads_to_the_option_for_it(trace, analyze, refusal):
    for number in range(3):
        with trace.range(f"Batch {number}"):
            trace.kernel("k")
    analyze(trace, iteration=r"Batch \d+")
    assert "--iteration" in refusal("show", analyze.out, "--scope", "Batch 1")
