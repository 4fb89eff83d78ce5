"""The critical path, the plan and `whatif`, as users reach them."""

import json
import shutil
from itertools import pairwise

import pytest

import gpuledger
from gpuledger.common.files import write_json
from gpuledger.config.analysis import Settings
from gpuledger.diagnosis import describing
from gpuledger.diagnosis.describing import describe
from gpuledger.diagnosis.proposals import Insight
from gpuledger.replay.changes import Term, change_of
from gpuledger.store.tables import read_tables
from gpuledger.synthetic.timeline import ms, us

from support import ROOT, codes, finding, plain
from support import simulator as sim
from support.programs import FEATURES, random_program

STEP = sim.nvtx(
    "step",
    sim.nvtx("load", sim.work(ms(6))),
    sim.nvtx("upload", sim.copy("HtoD", ms(1))),
    sim.nvtx("forward", sim.kernel("gemm", ms(2)), sim.kernel("relu", ms(1))),
    sim.nvtx("log", sim.sync_stream()),
)


@pytest.fixture
def stored(analyze):
    analyze(sim.simulate(sim.Program([[[STEP] * 11]])).trace, iteration="step")
    return analyze.out


def kinds(path):
    return {row["kind"]: row["time_ns"] for row in path["kinds"]}


def rows(cli, result, sql):
    answer = json.loads(cli("query", result, sql, "--json", "--limit", 10**6).stdout)
    return [dict(zip(answer["columns"], row, strict=True)) for row in answer["rows"]]


def test_the_path_by_kind_scope_and_kernel(stored, analyze, cli):
    result = gpuledger.read_analysis(stored)
    path = result["critical_path"]
    assert path["total_ns"] == result["steady"]["window_ns"] == sum(kinds(path).values())
    assert (kinds(path)["kernel"], kinds(path)["transfer"], kinds(path)["unexplained"]) == (ms(33), ms(11), 0)
    assert (path["scopes"][0]["path"], path["scopes"][0]["by_kind"]) == (["step", "load"], {"host": ms(60) + 2000})
    assert [(row["name"], row["time_ns"]) for row in path["kernels"]] == [("gemm", ms(22)), ("relu", ms(11))]
    assert "## Critical path" in analyze.report and "Critical path" in cli("show", stored).stdout
    assert codes(json.loads(cli("show", stored, "--json").stdout)["plan"]) == codes(result["plan"])


@pytest.mark.parametrize("seed", range(8))
def test_the_pieces_that_query_gives_tile_the_steady_state(analyze, cli, seed):
    features = set(FEATURES[seed % 2 :: 2]) - {"deep_queue"}
    path = analyze(sim.simulate(random_program(seed, features)).trace, iteration="step")["critical_path"]
    pieces = rows(cli, analyze.out, "SELECT kind, start_ns, end_ns, duration_ns FROM critical_path ORDER BY start_ns")
    assert all(earlier["end_ns"] <= later["start_ns"] for earlier, later in pairwise(pieces))
    for kind, time in kinds(path).items():
        assert sum(piece["duration_ns"] for piece in pieces if piece["kind"] == kind) == time
    assert sum(scope["time_ns"] for scope in path["scopes"]) == path["total_ns"]


def test_time_that_nothing_explains_is_called_so_and_keeps_its_length(trace, analyze):
    for number in range(4):
        trace.kernel("k", lasts=ms(1), at=ms(1 + 10 * number))
    assert kinds(analyze(trace)["critical_path"])["unexplained"] == pytest.approx(ms(27), abs=us(400))
    assert gpuledger.whatif(analyze.out, without=["gpu", "host"])["predicted_ns"] == pytest.approx(ms(27), rel=0.01)


def test_several_changes_at_once_and_what_bounds_the_run_then(stored, cli):
    arguments = ["--without", "host:load", "--faster", "kernel:gemm=4", "--faster", "transfer=0.5"]
    answer = json.loads(cli("whatif", stored, *arguments, "--json").stdout)
    assert answer["predicted_ns"] == answer["recorded_ns"] - answer["gain_ns"] == pytest.approx(ms(38.5), rel=0.01)
    assert answer["iteration"]["predicted_ns"] == pytest.approx(ms(3.5), rel=0.01)
    assert answer["critical_path"]["kinds"][0] == {"kind": "transfer", "time_ns": ms(22)}
    same = gpuledger.whatif(stored, faster={"kernel:gemm": 4, "transfer": 0.5}, without=["host:load"])
    assert (same["gain_ns"], same["iteration"]) == (answer["gain_ns"], answer["iteration"])
    assert "104 ms becomes 38." in plain(cli("whatif", stored, *arguments).stdout)


def test_the_path_of_a_changed_run_of_hours_adds_up(analyze):
    analyze(
        sim.simulate(sim.Program([[[sim.kernel("k", ms(1000)), sim.sync_stream(), sim.work(ms(3_600_000))] * 4]])).trace
    )
    answer = gpuledger.whatif(analyze.out, faster={"gpu": 2})
    assert sum(kinds(answer["critical_path"]).values()) == answer["predicted_ns"]
    assert kinds(answer["critical_path"])["host"] == pytest.approx(3 * ms(3_600_000))


def test_the_arguments_of_each_finding_and_of_the_plan_give_their_gains(stored, cli):
    def replayed(arguments):
        return json.loads(cli("whatif", stored, *arguments, "--json").stdout)

    result, made = gpuledger.read_analysis(stored), []
    assert len(result["plan"]) > 1
    for one in result["findings"]:
        assert replayed(one["change"])["gain_ns"] == one["gain_ns"]
    for step in result["plan"]:
        made += step["change"]
        assert replayed(made)["predicted_ns"] == step["remaining_ns"]


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["--faster", "gpu"], "WHAT=FACTOR"),
        (["--faster", "gpu=0"], "must be a number"),
        (["--faster", "gpu=nan"], "must be a number"),
        (["--without", "hots"], "nearest valid name is 'host'"),
        (["--without", "host:laod"], "load"),
        (["--without", "kernel:softmax"], "softmax"),
        (["--without", "category:attention"], "Those here are"),
        (["--without", "rank:3"], "There is no rank 3"),
        (["--without", "operator:aten::mm"], "has no operators"),
    ],
)
def test_what_names_nothing_is_refused(stored, cli, arguments, said):
    answer = cli("whatif", stored, *arguments)
    assert (answer.exit_code, answer.stdout) == (2, "") and said in answer.stderr


@pytest.mark.parametrize("change", [{"faster": ["gpu=2"]}, {"faster": {1: 2}}, {"faster": {"gpu": "2"}}])
def test_python_refuses_what_is_no_change(stored, change):
    with pytest.raises(gpuledger.InputError):
        gpuledger.whatif(stored, **change)


def test_processes_that_nothing_joins_are_said_to_be_replayed_apart(analyze):
    result = analyze(sim.simulate(sim.Program([[[STEP] * 3]] * 2)).trace)
    assert "No collective joins the 2 processes" in result["critical_path"]["notes"][0]


def test_a_step_that_an_excerpt_cuts_is_no_start_up(stored, analyze):
    result = analyze(stored.with_suffix(".sqlite"), iteration="step", from_ns=ms(37), to_ns=ms(90))
    assert "startup_cost" not in codes(result["findings"])


def test_a_clone_has_the_path_and_the_plan_but_cannot_replay(stored, cli):
    shutil.rmtree(stored / "tables")
    assert rows(cli, stored, "SELECT code FROM plan")[0]["code"] == "host_bound"
    answer = cli("whatif", stored, "--without", "host")
    assert answer.exit_code == 2 and "tables" in answer.stderr


def test_a_run_without_gpu_work_has_no_path(trace, analyze, cli):
    with trace.range("step"):
        trace.work(ms(1))
    result = analyze(trace)
    assert (result["critical_path"], result["plan"]) == (None, [])
    assert "nothing to replay" in cli("whatif", analyze.out, "--without", "host").stderr


def test_tables_from_before_the_replay_say_what_they_lack(cli, tmp_path):
    tables = shutil.copytree(ROOT / "tests/formats/3/tables", tmp_path / "tables")
    write_json(tmp_path / "analysis.json", describe(read_tables(tables), Settings()))
    answer = json.loads(cli("whatif", tmp_path, "--faster", "communication=2", "--json").stdout)
    assert 0 < answer["gain_ns"] <= answer["recorded_ns"] / 2
    assert any("stored by an earlier release" in note for note in answer["critical_path"]["notes"])


def test_a_retired_threshold_is_dropped_with_a_notice(stored, analyze, capsys):
    trace, expected = stored.with_suffix(".sqlite"), gpuledger.read_analysis(stored)
    result = analyze(trace, iteration="step", config="thresholds: {long_work_ns: 1, dispatch_gap_ns: 5}")
    assert (result["settings"], result["findings"]) == (expected["settings"], expected["findings"])
    assert "`long_work_ns` is retired" in capsys.readouterr().err


def test_a_new_cause_needs_only_a_function(stored, analyze, monkeypatch):
    def slow_uploads(evidence):
        rows = evidence.operations.bytes > 0
        place = evidence.places.whole(evidence.by_scope(evidence.operations.scope[rows], evidence.critical_ns[rows]))
        yield evidence.propose(
            "small_transfers",
            place,
            evidence.while_running(rows),
            insight=Insight.MECHANISM,
            observation="The uploads are slow.",
            subject="the uploads",
            assumption="they took no time",
            change=change_of(Term("transfer", 0)),
            next_step="Keep the data on the GPU.",
            thresholds=(),
        )

    monkeypatch.setattr(describing, "ON_THE_GPU", (*describing.ON_THE_GPU, slow_uploads))
    result = analyze(stored.with_suffix(".sqlite"), iteration="step")
    assert finding(result, "small_transfers")["gain_ns"] == pytest.approx(ms(11), rel=0.01)
    assert "small_transfers" in codes(result["plan"])


def test_a_stalled_queue_says_what_the_host_did_meanwhile(trace, analyze):
    for number in range(4):
        trace.kernel("k", lasts=ms(1), at=ms(1 + 10 * number))
    trace.sync()
    (meanwhile,) = finding(analyze(trace), "queue_stall")["host"]
    assert (meanwhile["name"], meanwhile["host_ns"]) == ("cudaDeviceSynchronize", ms(27))
