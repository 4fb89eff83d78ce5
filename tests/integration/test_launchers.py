"""One nsys for each rank: with real Open MPI and real nsys on a CPU-only program, and through the whole pipeline."""

import shutil
import time

import pytest

import gpuledger
from gpuledger.pipeline.cache.outdated import outputs_to_make

from support import codes, executable, scope
from support.jobs import capture, failure, report_of_ranks
from support.mpi import MPIRUN, VARIABLES, build_program, needs_mpi
from support.ranks import data_parallel, split

# A STAND-IN for a launcher that reaches other machines: it hands on only what the stand-in for nsys needs.
REMOTE = """#!/bin/sh
kept=$(env | grep '^STAND_IN' | tr '\\n' ' ')
for rank in 0 1 2; do
    (cd / && env -i PATH="$PATH" $kept PMI_RANK=$rank "$@") &
done
wait
"""


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    return build_program(tmp_path_factory.mktemp("mpi") / "program")


@pytest.fixture
def mpi(real, program, monkeypatch):
    """Gives the target for the program's arguments and more keys."""
    for name, value in VARIABLES.items():
        monkeypatch.setenv(name, value)
    shutil.copy(program, real.folder)
    launcher = f"[{MPIRUN}, --oversubscribe, --bind-to, none, -np, 2]"
    return lambda arguments="", keys="": real.target(
        f"command: ./program {arguments}, launcher: {launcher}, scopes: {{iteration: step}}, {keys}"
    )


@pytest.mark.capture
@needs_mpi
def test_real_mpi_ranks_each_get_a_report(mpi, real):
    target = mpi(keys="unprofiled: true")
    result = report_of_ranks(target)
    assert [(own["rank"], own["rank_from"], own["host"]) for own in result["job"]["ranks"]] == [
        (0, "trace", 0),
        (1, "trace", 0),
    ]
    assert scope(result, "step")["instances"] == 10 and result["provenance"]["unprofiled_wall_ns"]
    # An all-reduce ends each step, so on one clock both ranks end it together.
    ends = [one["start_ns"] + one["host_ns"] for one in result["iterations"]]
    assert min(abs(first - second) for first, second in zip(ends[:5], ends[5:], strict=True)) < 10_000_000
    # MPI is traced unasked, and rank 0, which sleeps half as long, waits in it for rank 1.
    assert (result["communication"]["libraries"], result["communication"]["matched_count"]) == (["MPI"], 10)
    assert result["processes"][0]["communication"]["wait_ns"] > result["processes"][1]["communication"]["wait_ns"]
    assert outputs_to_make(target) == [] and real.processes() == []
    assert (
        sorted(file.suffix for file in target.manifest(target.run("1")).parent.iterdir())
        == [".json"] * 2 + [".nsys-rep"] * 2
    )


@pytest.mark.capture
@needs_mpi
@pytest.mark.parametrize(
    ("mode", "words"),
    [("exit", "Rank 1 (or nsys) exited with status 3"), ("abort", "ank 1"), ("hang", "timed out after 6 s")],
)
def test_one_real_rank_ends_the_job(mode, words, mpi, real, capsys):
    started = time.monotonic()
    said = failure(capsys, capture, mpi(f"{mode} 1", f"timeout: {6 if mode == 'hang' else 300}"))
    assert words in said and ("has begun" if mode == "hang" else f"rank 1 will now {mode}") in said
    assert real.processes() == [] and time.monotonic() - started < 200  # it did not wait for the timeout


@pytest.mark.capture
@needs_mpi
def test_a_window_of_one_real_rank(mpi, real):
    result = report_of_ranks(mpi("endless", "duration: 4, trace_ranks: 1"))
    assert ([own["rank"] for own in result["job"]["ranks"]], result["job"]["not_traced"]) == ([1], [0])
    assert {"timed_window", "ranks_not_traced"} <= set(codes(result["warnings"])) and result["iterations"]
    assert real.processes() == []


def test_ranks_on_other_machines_get_the_environment_and_say_what_they_used(inside):
    files = split(data_parallel(3, 4, late=1), inside.tools / "made")
    inside.write("helper.py", f"REPORTS = {list(map(str, files))}")
    inside.write(
        "work.py",
        """
        import helper, os, shutil
        shutil.copy(helper.REPORTS[int(os.environ['PMI_RANK'])], os.environ[os.environ['WHERE']])
    """,
    )
    launcher = executable(inside.tools / "remote", REMOTE)
    keys = f"command: PYTHON work.py, launcher: {launcher}, env: {{WHERE: STAND_IN_TRACE}}"
    result = report_of_ranks(inside.target(f"{keys}, ranks: 3"))
    assert result["findings"][0]["cause"].startswith("Rank 1 is last")
    assert result["provenance"]["source_digests"].keys() >= {"work.py", "helper.py"}
    inside.write("helper.py", "REPORTS = []")
    assert (target := inside.target(f"{keys}, ranks: 3")).manifest(target.run("1")) in outputs_to_make(target)


def test_a_launcher_that_starts_more_ranks_than_it_was_taken_to(inside, capsys, monkeypatch):
    monkeypatch.setattr("gpuledger.capture.launchers.launching.GRACE_SECONDS", 60)  # for a busy machine
    # The rank too many starts only when the others have answered.
    launcher = executable(inside.tools / "remote", REMOTE.replace(") &", ")"))
    target = inside.target(f"command: sh work.sh, launcher: {launcher}, ranks: 2")
    assert "started more ranks, but 2 should run. Make `ranks` agree" in failure(capsys, capture, target)


def test_an_imported_job_through_snakemake(project):
    files = split(data_parallel(3, 4, late=0), project.folder / "job")
    whole = files[2].read_bytes()
    files[2].write_bytes(whole[:3000])
    project.configure("workloads: [{name: job, trace: job/, ranks: true, scopes: {iteration: step}}]")
    said = project.snakemake()
    assert said.count("rule attribute_rank:") == said.count("rule analyse_ranks:") == 3
    result = project.analysis("job/imported")
    assert [own["file"] for own in result["job"]["damaged"]] == ["rank2.sqlite"]
    assert "Rank 0 is last" in project.text("job/imported/report.md") and "<svg" in project.text(
        "job/imported/ranks.svg"
    )
    assert set(gpuledger.read_ledger(project.folder / "results/job/imported")["rank"]) == {0, 1}
    project.git("init", "--quiet")
    assert "parquet" not in project.git("status", "--porcelain", "--untracked-files=all")

    # A new threshold merges again, and reads no report.
    project.configure(
        "workloads: [{name: job, trace: job/, ranks: true, scopes: {iteration: step}, thresholds: {min_share: 0.2}}]"
    )
    said = project.snakemake("--dry-run")
    assert "rule analyse:" in said and "attribute_rank" not in said


def test_ranks_analysed_in_shares_give_what_one_process_does(project, monkeypatch):
    monkeypatch.setattr("gpuledger.pipeline.plan.targets.MOST_SHARES", 2)
    split(data_parallel(5, 4, late=3), project.folder / "job")
    project.configure("workloads: [{name: job, trace: job/, ranks: true, scopes: {iteration: step}}]")
    project.build()
    assert len(list(project.folder.glob("results/job/imported/raw/*/ranks-*"))) == 2
    shared = project.analysis("job/imported")
    alone = gpuledger.analyze(project.folder / "job", project.folder / "alone", ranks=True, iteration="step")
    assert shared["findings"][0]["code"] == "straggler"
    assert [key for key in alone if alone[key] != shared[key]] == ["provenance", "runs", "row_counts"]
