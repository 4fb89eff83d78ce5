"""`analyze --ranks`: one analysis from a report for each rank."""

import json
import shutil
import sqlite3
from contextlib import closing

import jsonschema
import pytest

import gpuledger
from gpuledger.analyses.job.identity import ranks_in_names
from gpuledger.synthetic.timeline import Timeline, ms, us

from support import REAL_TRACES, ROOT, codes, message, needs_real_traces, unwrapped
from support.ranks import Job, data_parallel, keep_only, split

SECOND = 10**9
SCHEMA = json.loads((ROOT / "docs/schemas/analysis.schema.json").read_text())
SUMS = (
    *("status", "span_ns", "totals", "unattributed", "unattributed_by_reason", "followed", "host", "window", "steady"),
    *("unattributed_idle_ns", "kernels", "transfers", "categories", "iteration_summary"),
)


@pytest.fixture
def job(tmp_path):
    def run(files, **options):
        run.out = tmp_path / "job"
        result = gpuledger.analyze(files, run.out, ranks=True, **options)
        assert [check for check in result["checks"] if not check["passed"]] == []
        assert gpuledger.read_analysis(run.out) == result
        run.report = unwrapped((run.out / "report.md").read_text())
        return result

    return run


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "reports"


def waits(result):
    return [process["communication"]["wait_ns"] for process in result["processes"]]


def clocks(result, key):
    return [report["clock"][key] for report in result["job"]["ranks"]]


def by(key, rows):
    return {str(row[key]): row for row in rows}


def assert_same_figures(merged, whole):
    assert {key: merged[key] for key in SUMS} == {key: whole[key] for key in SUMS}
    ours, theirs = by("path", merged["scopes"]), by("path", whole["scopes"])
    assert ours.keys() == theirs.keys()
    for path, own in theirs.items():
        # Each rank's means were rounded to a nanosecond.
        means = {key: pytest.approx(own[key], abs=1) for key in ("per_iteration", "settled") if own.get(key)}
        assert ours[path] == own | means
    assert by("name", merged["calls"]) == by("name", whole["calls"])
    for key in ("total", "communication"):
        assert [own.get(key) for own in merged["processes"]] == [own.get(key) for own in whole["processes"]]
    assert [own["window"] for own in merged["devices"]] == [own["window"] for own in whole["devices"]]
    assert merged["findings"][0]["code"] == whole["findings"][0]["code"]


@needs_real_traces
@pytest.mark.parametrize("name", ["nccl_two_gpus_before", "nccl_two_gpus_after"])
def test_a_real_trace_cut_in_two_gives_the_figures_of_the_whole(name, job, analyze, folder):
    whole = analyze(REAL_TRACES / f"{name}.sqlite")
    files = split(REAL_TRACES / f"{name}.sqlite", folder, began=lambda rank: 3_300_000_123 * rank)
    merged = job(files)
    assert_same_figures(merged, whole)
    assert [process["pid"] for process in merged["processes"]] == [7, 7]
    assert clocks(merged, "offset_ns") == [0, -3_300_000_123] and clocks(merged, "basis")[1] == "confirmed"
    columns = ["kind", "start_ns", "end_ns", "launch_start_ns", "scope", "duration_ns"]
    ours, theirs = (gpuledger.read_ledger(out)[columns].astype(str).fillna("") for out in (job.out, analyze.out))
    assert sorted(ours.to_numpy().tolist()) == sorted(theirs.to_numpy().tolist())

    # Now the second host's date is wrong as well, by far more than the capture is long.
    merged = job(
        split(REAL_TRACES / f"{name}.sqlite", folder, lambda rank: SECOND * rank, lambda rank: -7_654_321_000 * rank)
    )
    uncertainty = clocks(merged, "uncertainty_ns")[1]
    assert abs(clocks(merged, "offset_ns")[1] + SECOND) <= uncertainty <= us(50)
    assert waits(merged) == pytest.approx(waits(whole), abs=33 * uncertainty)
    assert merged["totals"] == whole["totals"]
    assert job(files, find_iterations=True)["iterations"] == []


@pytest.mark.parametrize("payloads", [False, True])
def test_a_loop_cut_in_four_gives_the_figures_of_the_whole(job, analyze, folder, payloads):
    made = data_parallel(late=2, payloads=payloads)
    whole = analyze(made.trace, iteration="step")
    merged = job(split(made, folder, began=lambda rank: SECOND * rank), iteration="step")
    assert_same_figures(merged, whole)
    assert [one["start_ns"] for one in merged["iterations"]] == [one["start_ns"] for one in whole["iterations"]]
    assert "**Straggler in `step.load`: up to" in job.report and "Rank 2 is last to 12 of its 12" in job.report
    assert (merged["findings"][0]["ranks"], merged["findings"][0]["covers"][0]["code"]) == ([2], "host_bound")
    assert (job.out / "ranks.svg").is_file() and (job.out / "tables/rank3/operations.parquet").is_file()
    ledger, scopes = gpuledger.read_ledger(job.out), gpuledger.read_scopes(job.out)
    assert ledger.groupby("rank").size().to_dict() == dict.fromkeys(range(4), 24)
    assert list(scopes["scope"][ledger["scope_index"]]) == list(ledger["scope"])
    jsonschema.validate(merged, SCHEMA)


@pytest.mark.parametrize("payloads", [False, True])
def test_wrong_dates_and_captures_that_begin_and_end_in_mid_step(job, folder, payloads):
    made, errors = data_parallel(steps=40, late=1, payloads=payloads), [0, 4 * SECOND + 17, -ms(3), -9 * SECOND]
    files = split(made, folder, clock_error=errors.__getitem__)
    keep_only(files[1], since=ms(140))
    keep_only(files[2], until=ms(1110))
    result = job(files, iteration="step")
    assert clocks(result, "correction_ns") == pytest.approx([-error for error in errors], abs=us(10))
    assert result["findings"][0]["evidence"]["rank"] == 1
    own = result["processes"][0]["communication"]
    assert 28 <= own["matched_count"] <= 32 and own["unmatched_ns"] > ms(150)
    assert own["wait_ns"] == pytest.approx(made.waits[0] * own["matched_count"] / 40, rel=0.02)
    assert "before or after another rank's capture" in job.report
    assert result["iterations"][0]["communication"]["wait_ns"] is None
    assert all(one["gain_ns"] < ms(40) for one in result["findings"][1:])


def test_clocks_that_drift_apart(job, folder):
    made = Job(2)
    for _ in range(300):
        made.compute(lambda rank: ms(100 + rank), jitter=ms(1))
        made.collective()
    result = job(split(made, folder, clock_error=lambda rank: 2 * SECOND * rank, drift=30e-6))
    assert clocks(result, "drift_ppm") == pytest.approx([0, -30], abs=0.5)
    assert waits(result) == pytest.approx(made.waits, abs=ms(2))


def test_steps_that_are_all_alike_cannot_align_a_wrong_clock(job, folder):
    made = Job(2)
    for _ in range(40):
        made.compute(lambda rank: ms(10 + 5 * rank))
        made.collective(skew=0)
    files = split(made, folder, clock_error=lambda rank: 5 * SECOND * rank)
    assert waits(job(files)) == made.waits  # both saw the whole run, so their first collectives are the same
    keep_only(files[1], since=ms(100))
    result = job(files)
    assert waits(result) == [None, None] and clocks(result, "uncertainty_ns") == [0, None]
    assert "could not be aligned" in message(result, "waiting_unknown") and "ranks_apart" in codes(result["warnings"])


def test_groups_that_never_meet_are_each_aligned(job, folder):
    made = Job(4, payloads=True)
    for _ in range(12):
        made.compute(lambda rank: ms(10 + 3 * rank), jitter=ms(1))
        made.collective([0, 1])
        made.collective([2, 3])
    result = job(split(made, folder, clock_error=lambda rank: ms(40) * rank))
    assert waits(result) == pytest.approx(made.waits, abs=us(200))
    assert [own is None for own in clocks(result, "uncertainty_ns")] == [False, False, True, True]


def test_ranks_on_one_host_keep_their_start_times(job, folder):
    made = Job(2)
    made.host(lambda rank: ms(3) * rank)
    for _ in range(10):  # two that merely keep step, each with a peer that is not here
        made.compute(ms(10))
        pause = made.random.randrange(ms(2))
        made.now = [now + pause for now in made.now]
        made.collective([0], skew=0)
        made.collective([1], skew=0)
    result = job(split(made, folder, said=lambda _: {"HOSTNAME": "one"}))
    assert clocks(result, "correction_ns") == [0, 0] and waits(result) == [None, None]


def test_the_trace_names_the_rank_and_nothing_else_is_published(job, folder):
    def said(rank):
        variables = {"SLURM_PROCID": 0, "OMPI_COMM_WORLD_RANK": 2 - rank, "OMPI_COMM_WORLD_SIZE": 5}
        return variables | {"SLURM_JOB_ID": "secret-job", "API_KEY": "secret-key", "MY_RANK": 9}

    result = job(split(data_parallel(3, 4, late=0), folder, said=said))
    assert [(own["rank"], own["file"]) for own in result["job"]["ranks"]] == [
        (n, f"rank{2 - n}.sqlite") for n in range(3)
    ]
    assert (result["job"]["size"], result["job"]["missing"]) == (5, [3, 4])
    assert "> There is no report for ranks 3, 4, of 5" in job.report and "Rank 2 is last" in job.report
    assert [file for file in job.out.rglob("*") if file.is_file() and b"secret" in file.read_bytes()] == []


@pytest.mark.parametrize(
    ("names", "ranks"),
    [
        (["job7_rank_10.x", "job7_RANK3.x"], [10, 3]),
        (["gpu01_812_0.x", "gpu01_812_1.x", "gpu02_812_2.x"], [0, 1, 2]),
        (["p_0_99.x", "p_1_99.x"], [0, 1]),
        (["node1_48211.x", "node1_48212.x"], [None, None]),
        (["node07.x", "node12.x"], [None, None]),
        (["a.x", "b.x"], [None, None]),
    ],
)
def test_ranks_from_names(names, ranks):
    assert ranks_in_names(names) == ranks


def test_names_that_say_nothing_are_numbered_and_nccl_is_believed(job, folder):
    result = job(split(data_parallel(2, 4), folder, name="pid_4821{}"))
    assert "ranks_numbered" in codes(result["warnings"]) and not result["job"]["missing"]
    result = job(split(data_parallel(2, 4, payloads=True), folder, name="pid_4821{}")[1:])
    assert (result["job"]["ranks"][0]["rank"], result["job"]["missing"]) == (1, [0])


def test_a_report_for_each_node(job, folder):
    made = data_parallel(4, late=3, payloads=True)
    folder.mkdir()
    for node in range(2):
        with closing(sqlite3.connect(made.trace.save(folder / f"node{node + 1}.sqlite"))) as database, database:
            for table, column in (("KERNEL", "globalPid"), ("RUNTIME", "globalTid"), ("", "globalTid")):
                table = f"CUPTI_ACTIVITY_KIND_{table}" if table else "NVTX_EVENTS"
                database.execute(f"DELETE FROM {table} WHERE (({column} >> 24 & 0xffffff) - 100) / 2 != {node}")
    result = job(folder, iteration="step")
    assert [process["rank"] for process in result["processes"]] == [0, 1, 2, 3] and not result["job"]["missing"]
    assert waits(result) == made.waits and result["findings"][0]["evidence"]["rank"] == 3


def test_missing_and_damaged_ranks_are_named_and_the_rest_analysed(cli, folder, tmp_path):
    files = split(data_parallel(6, 6, late=5), folder)
    files[1].unlink()
    files[2].write_bytes(files[2].read_bytes()[:5000])
    files[3].write_text("not a trace\n")
    (folder / "._rank0.sqlite").write_bytes(b"\0\5\x16\7")
    (folder / "notes.txt").write_text("from the cluster")
    done = cli("analyze", "--ranks", folder, "--out", tmp_path / "out")
    result = gpuledger.read_analysis(tmp_path / "out")
    assert done.exit_code == 0 and "Rank 5 is last" in done.stdout
    assert (result["job"]["missing"], [own["rank"] for own in result["job"]["damaged"]]) == ([1], [2, 3])
    assert "`rank2.sqlite` (rank 2) cannot be read" in done.stderr and "cut short" in done.stderr
    assert result["communication"]["is_partial"] and str(folder) not in json.dumps(result["job"])
    for file in (files[0], *files[4:]):
        file.write_bytes(b"")
    done = cli("analyze", "--ranks", folder, "--out", tmp_path / "out")
    assert done.exit_code == 2 and "No rank's report can be read" in done.stderr
    assert gpuledger.read_analysis(tmp_path / "out") == result


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"said": lambda rank: {"RANK": 0}}, "are both rank 0"),
        ({"said": lambda rank: {"RANK": rank, "WORLD_SIZE": 2 + rank}}, "differ in their number of ranks"),
        ({"said": lambda rank: {"SLURM_JOB_ID": 500 + rank}}, "differ in SLURM_JOB_ID"),
    ],
)
def test_reports_that_say_they_are_of_other_jobs(job, folder, options, cause):
    with pytest.raises(gpuledger.InputError, match=f"{cause}.*not of one job"):
        job(split(data_parallel(2, 3), folder, **options))


def test_other_programs_other_runs_and_copies_are_refused(job, folder, tmp_path):
    first, second = split(data_parallel(2, 30), folder)
    (other := Timeline()).kernel("something_else")
    with pytest.raises(gpuledger.InputError, match="shares no kernel"):
        job([first, other.save(tmp_path / "rank1.sqlite")])
    with pytest.raises(gpuledger.InputError, match="are both rank 1"):
        job([second, shutil.copy(second, tmp_path / "rank1 copy.sqlite")])
    assert "ranks_identical" in codes(job([second, shutil.copy(second, tmp_path / "rank2.sqlite")])["warnings"])
    next_day = split(data_parallel(3, 30), tmp_path / "again", clock_error=lambda _: 86_400 * SECOND)
    with pytest.raises(gpuledger.InputError, match="no collective ties them together"):
        job([first, next_day[1]])


def test_without_the_flag_the_message_names_it(cli, folder, tmp_path):
    files = split(data_parallel(2, 2), folder)
    for given in (files, [folder]):
        done = cli("analyze", *given, "--out", tmp_path / "out")
        assert done.exit_code == 2 and "`--ranks`" in done.stderr


def test_many_ranks_make_a_short_report_that_names_the_odd_ones(job, folder):
    made = Job(40)
    for _ in range(4):
        made.compute(lambda rank: ms(20 if rank in (7, 33) else 10), jitter=us(200))
        made.collective()
    result = job(split(made, folder))
    assert {outlier["name"] for outlier in result["outliers"]} == {"rank 7", "rank 33"}
    assert "Ranks 7, 33 are late" in job.report and "%  rank 33\n" in job.report and "%  rank 39\n" not in job.report
    assert len(job.report) < 20_000 and (job.out / "ranks.svg").read_text().count("▼") == 2


@pytest.mark.parametrize("lost", [1, 2])
def test_a_lost_rank_allows_no_verdict(job, folder, compare, tmp_path, lost):
    files = split(data_parallel(3, 6, late=1), folder)
    job(files, iteration="step")
    before = shutil.copytree(job.out, tmp_path / "before")
    job(files[:lost] + files[lost + 1 :], iteration="step")
    comparison = compare(before, job.out, fail_on=["time"])
    assert "lacks a rank" in comparison["undecidable"] and not comparison["gates"][0]["passed"]


def test_whole_jobs_of_different_sizes_can_be_compared(job, folder, compare, tmp_path):
    for size in (2, 3):
        job(split(data_parallel(size, 6, payloads=True), folder), iteration="step")
        shutil.copytree(job.out, tmp_path / f"of{size}")
    assert "undecidable" not in compare(tmp_path / "of2", tmp_path / "of3")


@pytest.mark.parametrize("iteration", ["step", None])
@pytest.mark.parametrize("late", [0, 2])
@pytest.mark.parametrize("is_split", [False, True])
def test_a_slowdown_is_booked_where_the_late_rank_lost_it(
    job, analyze, folder, compare, tmp_path, is_split, late, iteration
):
    for side, made in (("before", data_parallel()), ("after", data_parallel(late=late))):
        job(split(made, folder), iteration=iteration) if is_split else analyze(made.trace, iteration=iteration)
        (job.out if is_split else analyze.folder).rename(tmp_path / side)
    first = compare(tmp_path / "before", tmp_path / "after")["account"]["scopes"][0]
    assert (first["path"], first["after_ns"] - first["before_ns"]) == (
        ["step", "load"],
        pytest.approx(ms(240), rel=0.01),
    )
    opening = compare.report.split("## Time")[0]
    assert f"After: {'Rank ' if is_split else 'Process 10'}{late} is last" in opening


def test_a_late_rank_gains_its_lateness_and_faster_kernels_are_priced_on_all_ranks(job, folder):
    made = Job(4)
    for _ in range(8):
        made.compute(lambda rank: ms(30 if rank == 2 else 22), jitter=us(300))
        made.collective()
    result = job(split(made, folder))
    assert (result["findings"][0]["code"], result["findings"][0]["ranks"]) == ("straggler", [2])
    assert [(step["code"], step["gain_ns"]) for step in result["plan"][:2]] == [
        ("straggler", pytest.approx(8 * ms(8), rel=0.03)),
        ("kernel_bound", pytest.approx(8 * ms(11), rel=0.03)),
    ]


def test_dates_that_are_far_apart_are_a_warning(job, folder):
    made = data_parallel(2, 20)
    assert "dates_differ" not in codes(job(split(made, folder, clock_error=lambda rank: 9 * SECOND * rank))["warnings"])
    result = job(split(made, folder, clock_error=lambda rank: 3600 * SECOND * rank))
    assert "rank 1" in message(result, "dates_differ") and message(result, "dates_differ") in job.report[:1000]


def test_without_dates_alike_steps_go_by_their_number(job, folder):
    made = Job(2)
    for _ in range(20):
        made.compute(lambda rank: ms(10 + 5 * rank))
        made.collective(skew=0)
    first, second = (row["end"] for row in made.trace.tables["CUPTI_ACTIVITY_KIND_KERNEL"][2:7:4])
    files = split(made, folder, began=lambda rank: (second - first) * rank)
    for file in files:
        with closing(sqlite3.connect(file)) as database:
            database.execute("DROP TABLE TARGET_INFO_SESSION_START_TIME")
    result = job(files)
    assert clocks(result, "offset_ns") == [0, first - second] and clocks(result, "uncertainty_ns") == [0, us(50)]


def test_ranks_at_different_paces_and_numbers_that_are_no_ranks(job, folder):
    made = Job(2)
    for _ in range(5):
        with made.range("step"):
            made.compute(lambda rank: ms(30 + 30 * rank))
    first, second = split(made, folder)
    result = job([first.rename(folder / "gpu07.sqlite"), second.rename(folder / "gpu12.sqlite")], iteration="step")
    assert "takes 60.0 ms on rank 12, and 30.0 ms on rank 7" in message(result, "loops_differ")
    assert result["job"]["missing"] == []


@pytest.mark.parametrize("other_scope", [None, "decode"])
def test_a_finding_is_said_to_be_on_one_rank_only_if_no_other_has_it_anywhere(tmp_path, other_scope):
    for rank, slow in enumerate(("load", other_scope)):
        trace = Timeline()
        for _ in range(12):
            with trace.range("step"):
                with trace.range(slow or "load"):
                    trace.work(ms((20 - 5 * rank) * bool(slow)))
                trace.kernel("gemm", ms(2))
                trace.sync()
        trace.save(tmp_path / f"rank{rank}.sqlite")
    result = gpuledger.analyze(tmp_path, tmp_path / "out", ranks=True, iteration="step")
    first = next(finding for finding in result["findings"] if finding["path"] == ["step", "load"])
    assert first["ranks"] == [0] and ("only on rank 0" in first.get("cause", "")) == (not other_scope)
