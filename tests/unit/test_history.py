"""`gpuledger history` on real repositories, over a stand-in for the pipeline."""

import json
import shutil
from pathlib import Path

import pytest

from gpuledger.history.records import read_record
from gpuledger.history.tracks import tracks_of

from support import ROOT, plain

FOLDER = Path("gpuledger-profile/results/train/local/history")


@pytest.fixture
def history(cli, commits):
    commits.project.write("train.py", "")

    def run(first, *options, status=0, command=("python", "train.py")):
        commits.captures.clear()
        done = cli("history", f"{first}..HEAD", *options, "--json", *(["--", *command] if command else []))
        assert done.exit_code == status, done.output
        return done.answer

    return run


def told(answer):
    return [(c["commit"], c["name"] or ".".join(c["path"]) or c["metric"], c["verdict"]) for c in answer["changes"]]


def test_one_of_eight_commits_slows_a_stage(commits, history, cli):
    line = [commits.add(f"change {n} | @all <b>`", decode=12 if n >= 5 else 10) for n in range(8)]
    answer = history(line[0])
    assert [own["commit"] for own in answer["commits"]] == line and len(commits.captures) == 24
    assert told(answer) == [(line[5], name, "slower") for name in ("time", "step.decode", "step")]
    assert [change["change"] for change in answer["changes"][:2]] == pytest.approx([2 / 70, 0.2], abs=1e-3)
    assert answer["changes"][1]["subject"] == "change 5 | @all <b>`" and answer["changes"][1]["candidates"] == [line[5]]
    summary = plain((FOLDER / "summary.md").read_text())
    assert f"**Slower at {line[5][:12]} `` change 5 | @all <b>` ``: `step.decode` +20.0% (10.0 ms → 12.0 ms)" in summary
    link = summary.partition("[The comparison](")[2].partition(")")[0]
    assert (FOLDER / link).is_file() and "step.decode" in (FOLDER / "curves.svg").read_text()
    assert (
        cli("show", answer["changes"][0]["comparison"], "--scope", "decode", "--json").answer["scope_verdict"]
        == "slower"
    )
    assert max(file.stat().st_size for file in (FOLDER / "records").iterdir()) < 4_000


def test_each_kind_of_series_and_what_leads_its_step(commits, history):
    stages = [{}, {"gemm": 30}, {"gemm": 30, "copies": 3}, {"gemm": 30, "copies": 3, "extra": 9}]
    line = [commits.add(**own) for own in stages for _ in range(3)]
    answer = history(line[0])
    assert {
        (line[3], "gemm", "slower"),
        (line[6], "transfer_count", "higher"),
        (line[6], "transfer_bytes", "higher"),
    } < set(told(answer))
    # `log` waits as much longer as the kernel takes, and is not the cause.
    assert answer["headline"].startswith(f"Slower at {line[3][:12]} `change`: `step.forward` +50.0%")
    assert [c["path"] for c in answer["changes"] if c.get("only_waits")] == [["step", "log"]]
    assert "`step.extra` is new (9.00 ms)" in history(line[6])["headline"]


def test_a_creep_is_one_change_and_more_iterations_are_none_in_the_loop(commits, history):
    line = [commits.add(decode=10 + n * 0.15) for n in range(12)]
    (change,) = (own for own in history(line[0])["changes"] if own["path"] == ["step", "decode"])
    assert (change["kind"], change["since"], change["commit"]) == ("creep", line[0], line[-1])
    assert change["change"] == pytest.approx(0.165, abs=0.005)
    line = [commits.add(steps=steps) for steps in (6, 6, 6, 9, 9, 9)]
    assert {own["basis"] for own in history(line[0])["changes"]} == {"total"}


def test_a_nightly_run_adds_only_what_is_new_and_needs_no_captures(commits, history):
    line = [commits.add() for _ in range(6)]
    assert history(line[0])["headline"].startswith("No step is proven in 6 commits.")
    records = {file: file.read_bytes() for file in (FOLDER / "records").iterdir()}
    shutil.rmtree(FOLDER.parent / "variants")
    slow = commits.add(decode=12)
    answer = history(line[0])
    assert commits.captures == [slow] * 3 and all(file.read_bytes() == text for file, text in records.items())
    assert {(own["commit"], own["comparison"]) for own in answer["changes"]} == {(slow, None)}
    assert f"gpuledger bisect {line[-1][:12]}..{slow[:12]}" in (FOLDER / "summary.md").read_text()
    assert history(line[0])["changes"] == answer["changes"] and commits.captures == []
    assert {own["results"][0]["runs"] for own in history(line[4], "--repeats", 5)["commits"]} == {5}
    assert history(line[5], command=("python", "train.py", "--batch=8"))["captured"] == 2


def test_two_branches_record_the_same_commits_and_merge(commits, history):
    line = [commits.add(decode=decode) for decode in (10, 10, 10, 12, 12, 12)]
    for branch, machine in (("one", "east"), ("two", "east"), ("three", "west")):
        commits.project.git("checkout", "-qb", branch, "main")
        commits.runs.clear()
        commits.machine = {"load": 40} if machine == "west" else {}
        history(line[0], "--machine", machine)
        commits.project.git("add", "-A", "gpuledger-profile")
        commits.project.git("commit", "-qm", "records")
    commits.merge("one")
    commits.merge("two")
    commits.project.git("checkout", "-q", "main")
    commits.project.git("restore", "--source=three", "gpuledger-profile")
    answer = history(line[0], "--machine", "east")
    assert [(own["machine"], own["runs"]) for own in answer["commits"][0]["results"]] == [("east", 6), ("west", 3)]
    assert commits.captures == [] and {own["commit"] for own in answer["changes"]} == {line[3]}


def test_another_gpu_is_marked_and_blamed_on_no_commit(commits, history):
    line = [commits.add() for _ in range(4)]
    history(line[0])
    commits.machine = {"gpu": "T4", "gemm": 60}
    line += [commits.add() for _ in range(4)]
    answer = history(line[0])
    assert answer["changes"] == [] and "The machine or the loop changed 1 time" in answer["headline"]
    assert [(own["commit"], own["what"]) for own in answer["marks"]] == [(line[4], "GPU `A100` became `T4`")]


def test_broken_and_left_out_commits_are_candidates(commits, history):
    line = [
        commits.add(decode=12 if n >= 4 else 10, broken=n == 4) if n == 4 else commits.add(decode=12 if n > 4 else 10)
        for n in range(9)
    ]
    answer = history(line[0])
    assert answer["changes"][0]["candidates"] == line[4:6] and "one of 2 commits" in answer["headline"]
    assert answer["commits"][4]["results"][0]["reason"] == "The workload exited with status 1."
    assert history(line[0])["captured"] == 0
    answer = history(line[0], "--every", 3, "--out", "other")
    assert [own["commit"] for own in answer["commits"]] == [line[n] for n in (0, 3, 6, 8)]
    assert answer["changes"][0]["candidates"] == line[4:7]
    # Alone, a crash may be the machine's fault.
    broken = commits.add(broken=True)
    for _ in range(2):
        assert broken[:12] in history(line[0], status=3)["error"] and commits.captures == [broken]


def test_a_configs_workloads_and_the_first_parents(commits, history):
    commits.project.configure(
        "workloads: [{name: a, command: a}, {name: b, command: b, repeats: 4}, {name: t, trace: t}]"
    )
    first = commits.add()
    commits.project.git("checkout", "-qb", "topic")
    commits.add(file="topic")
    commits.project.git("checkout", "-q", "main")
    line = [first, commits.add(), commits.merge("topic")]
    answer = history(first, "--workload", "b", command=())
    assert [(own["commit"], own["results"][0]["runs"]) for own in answer["commits"]] == [(own, 4) for own in line]
    assert history(first, command=())["summaries"] == [f"results/{name}/local/history/summary.md" for name in "ab"]


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        ("HEAD -- true", "Write OLD..NEW"),
        ("HEAD~1...HEAD -- true", "two dots"),
        ("HEAD..HEAD~1 -- true", "runs backwards"),
        ("mian..HEAD -- true", "no commit 'mian' here. The nearest valid name is 'main'"),
        ("-- true", "Name the commits first"),
        ("HEAD~1..HEAD", "Give the command"),
        ("HEAD~1..HEAD --workload w -- true", "not both"),
        ("HEAD~1..HEAD --machine ../x -- true", "cannot name"),
        ("HEAD~1..HEAD --every 0 -- true", "--every"),
    ],
)
def test_bad_input(commits, refusal, arguments, said):
    commits.add(), commits.add()
    assert said in refusal("history", "--json", *arguments.split()) and commits.captures == []


@pytest.mark.parametrize(
    ("edit", "said"),
    [
        (lambda text: text[:200], "not valid JSON"),
        (lambda text: text.replace('"history_version": 1', '"history_version": 2'), "Upgrade"),
        (lambda text: text.replace('"runs":[', '"runs":[1,', 1), "do not fit its runs"),
        (lambda text: text.replace('"machine"', '"host"'), "machine: Field required"),
    ],
)
def test_a_damaged_record_is_refused(commits, history, edit, said):
    history(first := commits.add())
    (file,) = (FOLDER / "records").iterdir()
    file.write_text(edit(file.read_text()))
    error = history(first, status=2)["error"]
    assert said in error and file.name in error


def test_a_record_of_version_1():
    record = read_record(file := ROOT / "tests/formats/1/record.json")
    (track,) = tracks_of([record], [record["commit"]])
    assert record == json.loads(file.read_text()) and track.points[0].loop_ns == pytest.approx(70e6, rel=1e-3)


def test_a_summary_of_many_failures_says_what_it_left_out(commits, history):
    line = [commits.add(f"change {n}", **{"broken": True} if 0 < n < 13 else {}) for n in range(14)]
    history(line[0])
    summary = (FOLDER / "summary.md").read_text()
    assert summary.count("- No result at") == 9 and "Left out: 3 more commits without a result." in summary
    assert "<" not in summary
