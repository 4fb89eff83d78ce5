"""`history` and `bisect` with the real pipeline, checkouts and builds, over the stand-in for nsys."""

import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from gpuledger.synthetic.timeline import Timeline

from support import executable
from support.answers import checked_answer
from support.commits import staged
from support.in_process import hear_in_process
from support.story import commit, wait_until

CONFIG = """
scopes: {iteration: step}
workloads: [{name: w, command: sh app, build: sh make.sh, repeats: REPEATS}, {name: other, command: sh work.sh}]
"""
SUBMIT = (
    '#!/bin/sh\necho "$1" >> "$STAND_IN_JOBS"\ncp "$2" "$STAND_IN_JOBS.$$"\nsh "$STAND_IN_JOBS.$$" >&2 &\necho $$\n'
)


def make_commits(repo, decodes, repeats=3):
    """Each commit's build writes a program that leaves its trace. With None, the build fails."""
    repo.configure(CONFIG.replace("REPEATS", str(repeats)))
    line = []
    for number, decode in enumerate(decodes):
        trace = decode and staged(decode=decode + number / 1000, steps=3).save(repo.tools / f"{number}.sqlite")
        repo.write("make.sh", f"echo 'cp {trace} \"$STAND_IN_TRACE\"' > app" if decode else "echo no compiler; exit 1")
        commit(repo)
        line.append(repo.git("rev-parse", "HEAD").strip())
    return line


@pytest.fixture
def in_process(monkeypatch):
    monkeypatch.setattr("gpuledger.commands.commits.bench.hear_pipeline", hear_in_process)


def test_a_history_is_built_apart_and_leaves_other_results_alone(repo, cli, in_process):
    line = make_commits(repo, [10, 10, None, 12])
    repo.write("make.sh", "exit 9")  # an uncommitted edit, which is no commit's
    repo.build("other")
    index, state = repo.text("README.md"), repo.git("status", "--porcelain", "-uall")
    repo.new_captures()
    answer = cli("history", f"{line[0]}..HEAD", "--workload", "w", "--json").answer
    folders = [capture["folder"] for capture in repo.new_captures()]
    assert len(set(folders)) == 3 and folders == folders[:3] * 3 and not Path("app").exists()
    assert answer["changes"][0]["candidates"] == line[2:] and "`build`" in answer["commits"][2]["results"][0]["reason"]
    assert repo.text("README.md") == index and "out_of_date" not in repo.text("other/local/analysis.json")
    added = set(repo.git("status", "--porcelain", "-uall").splitlines()) - set(state.splitlines())
    assert {name.split("/")[4] for name in added} == {"records", "comparisons"}
    assert cli("query", answer["changes"][0]["comparison"], "SELECT count(*) FROM after_operations", "--json").answer[
        "rows"
    ] == [[6]]

    shutil.rmtree("results/w/local/variants")
    assert cli("history", f"{line[0]}..HEAD", "--workload", "w", "--json").answer["changes"] == answer["changes"]
    assert repo.new_captures() == []


def test_a_bisection_goes_on_after_an_interrupt(repo, cli, in_process, monkeypatch):
    line, starts = make_commits(repo, [10, 10, 12, 12]), []

    def interrupted(*arguments, **options):
        starts.append(arguments)
        if len(starts) == 3:
            raise KeyboardInterrupt
        return hear_in_process(*arguments, **options)

    monkeypatch.setattr("gpuledger.commands.commits.bench.hear_pipeline", interrupted)
    arguments = "bisect", f"{line[0]}..HEAD", "--workload", "w", "--json"
    assert cli(*arguments).exit_code == 130 and len(repo.new_captures()) == 9
    assert cli(*arguments).answer["first_bad"] == line[2]
    assert len(repo.new_captures()) == 3 + 6  # the one commit that was left, and both sides once more


def test_on_a_cluster_with_real_snakemake(repo):
    line, jobs = make_commits(repo, [None, 10], repeats=1), repo.tools / "jobs"
    cluster = ["--executor", "cluster-generic", "--jobs", "4", "--seconds-between-status-checks", "1"]
    cluster += ["--cluster-generic-submit-cmd", f"{executable(repo.tools / 'submit', SUBMIT)} {{rule}}"]
    command = [sys.executable, "-m", "gpuledger", "history", f"{line[0]}..", "--workload", "w", "--json", *cluster]
    done = subprocess.run(command, env=os.environ | {"STAND_IN_JOBS": str(jobs)}, stdout=subprocess.PIPE, check=True)
    results = [own["results"][0] for own in checked_answer("history", done.stdout)["commits"]]
    assert [(own["machine"], own["runs"]) for own in results] == [("cluster", 0), ("cluster", 1)]
    assert sorted(jobs.read_text().split()) == ["capture", "capture", "export"]


def test_ctrl_c_stops_the_capture_and_leaves_no_record(repo):
    repo.write("hang.sh", 'touch "$SAID"; exec sleep 600')
    commit(repo)
    command = [sys.executable, "-m", "gpuledger", "history", "HEAD..HEAD", "--json", "--", "sh", "hang.sh"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        wait_until(Path(os.environ["SAID"]).exists)
        process.send_signal(signal.SIGINT)
        assert "run the same command" in json.loads(process.communicate()[0])["error"] and process.returncode == 130
    assert not list(Path().glob("gpuledger-profile/results/*/*/history"))


def test_a_crash_exits_with_3_and_its_traceback_is_printed_once(repo):
    repo.write("crash.py", "raise KeyError('no such layer')")
    commit(repo)
    command = [sys.executable, "-m", "gpuledger", "profile", "--against", "main", "--fail-on", "time", "--json"]
    done = subprocess.run([*command, "--", "python", "crash.py"], capture_output=True, text=True)
    answer = checked_answer("profile", done.stdout)
    assert done.returncode == answer["exit_status"] == 3 and "exited with status 1" in answer["error"]
    assert done.stderr.count("Traceback") == 1 and len(repo.new_captures()) == 2


def test_a_commit_with_nothing_to_time_leaves_the_history_readable(repo, cli, in_process):
    line = make_commits(repo, [10], repeats=1)
    empty = Timeline().save(repo.tools / "empty.sqlite")
    repo.write("make.sh", f"echo 'cp {empty} \"$STAND_IN_TRACE\"' > app")
    commit(repo)
    for _ in range(2):
        done = cli("history", f"{line[0]}..HEAD", "--workload", "w", "--json")
        assert "was edited" not in done.output and "nothing to time" in done.output
