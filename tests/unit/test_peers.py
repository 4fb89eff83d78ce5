"""Waits for a peer outside NCCL's collectives, on SYNTHETIC jobs: MPI, kernels that meet, and pipelines."""

import sqlite3
from contextlib import closing

import pytest

import gpuledger
from gpuledger.capture.profilers.nsys_flags import mpi_family, nsys_flags
from gpuledger.config.model import Workload
from gpuledger.report.headline import headline
from gpuledger.synthetic.timeline import PUSH_POP, ms, us

from support import codes, executable, finding, first_finding, message
from support.ranks import Job, data_parallel, split


def in_mpi(exchange, slow=3, size=4):
    """The `slow` rank has 10 ms more GPU work in each of 10 steps. `exchange` is given when each rank arrives."""
    job = Job(size)
    for rank in range(size):
        with job.on(rank) as trace:
            trace.mpi_rank(rank)
    for _ in range(10):
        with job.range("step"):
            for rank in range(size):
                with job.on(rank) as trace:
                    trace.kernel("k", ms(20 if rank == slow else 10), device=rank)
                    trace.sync()
            arrivals = list(job.now)
            for rank in range(size):
                with job.on(rank) as trace:
                    exchange(trace, rank, arrivals)
    return job


def until(trace, time):
    return max(time - trace.now, 0) + us(20)


def all_reduce(trace, rank, arrivals):
    trace.mpi("MPI_Allreduce", until(trace, max(arrivals)))


def as_an_old_range(trace, rank, arrivals):
    trace.event("MPI_Allreduce", trace.now, end := trace.now + until(trace, max(arrivals)), PUSH_POP, "MPI")
    trace.now = end


def send_and_receive(trace, rank, arrivals):
    if rank == 3:
        for peer in range(3):
            trace.mpi("MPI_Send", us(5), peer)
    else:
        trace.mpi("MPI_Recv", until(trace, arrivals[3] + us(15)), 3)


def ring(trace, rank, arrivals):
    """The messages are large, so a rank waits for its receiver too."""
    before, after = (rank - 1) % 4, (rank + 1) % 4
    trace.mpi("MPI_Irecv", us(1), before, request=1)
    trace.mpi("MPI_Isend", us(1), after, request=2)
    began, lasts = trace.now, until(trace, max(arrivals[before], arrivals[after]))
    for request in (1, 2):
        trace.now = began
        trace.mpi("MPI_Waitall", lasts, request=request)


@pytest.mark.parametrize("exchange", [all_reduce, as_an_old_range, send_and_receive, ring])
@pytest.mark.parametrize("reports", ["one", "each"])
def test_ranks_that_wait_in_mpi_have_a_straggler(analyze, tmp_path, exchange, reports):
    job, on_one_host = in_mpi(exchange), lambda rank: {"HOSTNAME": "node", "OMPI_COMM_WORLD_RANK": rank}
    if reports == "one":
        result = analyze(job.trace, iteration="step")
    else:
        files = split(job, tmp_path / "job", said=on_one_host)
        result = gpuledger.analyze(files, tmp_path / "out", ranks=True, iteration="step")
    assert first_finding(result)[:2] == ("straggler", ["step"]) and "Rank 3 is last" in headline(result)
    # The last exchange lies after the GPUs' window, so its step may not count.
    assert ms(89) < result["findings"][0]["gain_ns"] < ms(101)
    assert "host_bound" not in codes(result["findings"]) and result["communication"]["libraries"] == ["MPI"]


def test_messages_whose_peers_were_not_recorded_are_matched_by_their_times(analyze):
    trace = in_mpi(ring).trace
    del trace.tables["MPI_RANKS"]
    result = analyze(trace, iteration="step")
    assert first_finding(result) == ("straggler", ["step"], ms(100)) and "Process 103 is last" in headline(result)


def test_ranks_that_arrive_together_have_none(analyze):
    assert codes(analyze(in_mpi(all_reduce, slow=None).trace, iteration="step")["findings"]) == ["kernel_bound"]


def test_one_ranks_time_in_mpi_is_not_its_own_code(analyze, tmp_path):
    result = analyze(split(in_mpi(all_reduce), tmp_path / "job")[0], iteration="step")
    assert first_finding(result) == ("exposed_communication", ["step"], ms(90))
    assert "How much of that is waiting for a peer is unknown" in headline(result)


@pytest.mark.parametrize(
    ("launcher", "says", "flags", "traced"),
    [
        ("mpirun", "mpirun (Open MPI) 5.0.8", [], ["--trace=cuda,nvtx,mpi", "--mpi-impl=openmpi"]),
        ("mpiexec", "HYDRA build details:", [], ["--trace=cuda,nvtx,mpi", "--mpi-impl=mpich"]),
        ("mpirun", "some other MPI", [], ["--trace=cuda,nvtx"]),
        ("mpirun", "mpirun (Open MPI) 5.0.8", ["--trace=cuda"], ["--trace=cuda"]),
        ("torchrun", "Open MPI", [], ["--trace=cuda,nvtx"]),
    ],
)
def test_mpi_is_traced_under_its_launcher(tmp_path, launcher, says, flags, traced):
    stand_in = executable(tmp_path / launcher, f"#!/bin/sh\necho '{says}'\n")
    workload = Workload(name="w", command=["./solve"], launcher=[str(stand_in), "-n", "2"], nsys_flags=flags)
    given = nsys_flags(workload, False, mpi_family(workload, {"PATH": "/usr/bin:/bin"}))
    assert [flag for flag in given if flag.startswith(("--trace=", "--mpi"))] == traced


def dispatching(end_together):
    job = Job(3)
    for _ in range(10):
        with job.range("step"):
            job.compute(lambda rank: ms(25 if rank == 2 else 10))
            last = max(job.now)
            for rank in range(3):
                with job.on(rank) as trace:
                    lasts = us(500) + (last - trace.now) * end_together
                    trace.kernel("void experts::route<8>(int *)", lasts, device=rank)
                    trace.sync()
    return job.trace


def test_kernels_that_end_together_are_collectives(analyze):
    result = analyze(dispatching(True), iteration="step")
    assert first_finding(result) == ("straggler", ["step"], ms(150)) and "Process 102 is last" in headline(result)
    assert not analyze(dispatching(False), iteration="step").get("communication")


def test_kernels_that_keep_step_are_none(analyze):
    job = Job(3)
    for _ in range(10):
        job.compute(ms(10), jitter=us(20))
    assert not analyze(job.trace).get("communication")


def pipeline(micro_batches, load=lambda stage: ms(10), payloads=True):
    job = Job(4, payloads)
    job.join()

    def through(stages, name):
        for _ in range(micro_batches):
            for place, stage in enumerate(stages):
                with job.on(stage) as trace:
                    trace.now = trace.kernel(name, load(stage), device=stage)["end"]
                place < 3 and job.send(stage, stages[place + 1], us(20))

    for _ in range(6):
        with job.range("step"):
            through([0, 1, 2, 3], "forward")
            through([3, 2, 1, 0], "backward")
    return job.trace


@pytest.mark.parametrize(("micro_batches", "share"), [(4, 3 / 7), (8, 3 / 11)])
def test_a_pipelines_bubble_is_no_straggler(analyze, micro_batches, share):
    result = analyze(pipeline(micro_batches), iteration="step")
    bubble = finding(result, "pipeline_bubble")
    assert bubble["gain_ns"] == pytest.approx(6 * 2 * 3 * ms(10), rel=0.03) and "straggler" not in codes(
        result["findings"]
    )
    assert bubble["evidence"]["bubble_ns"] / bubble["evidence"]["window_ns"] == pytest.approx(share, rel=0.03)
    assert f"rank 3 {120 * micro_batches} ms" in bubble["message"] and "would save about 18" in bubble["message"]


def test_a_heavy_stage_is_named(analyze):
    result = analyze(pipeline(4, lambda stage: ms(20 if stage == 1 else 10)), iteration="step")
    assert "move work off rank 1" in finding(result, "pipeline_bubble")["next_step"]


def without_gpus(step):
    """Three ranks. `step` is given the job, a way to work on the host, and a way to send."""
    job = Job(3)
    for rank in range(3):
        with job.on(rank) as trace:
            trace.mpi_rank(rank)

    def work(rank, name, lasts):
        with job.on(rank) as trace, trace.range(name):
            trace.work(lasts)

    def send(sender, receiver):
        with job.on(sender) as trace:
            trace.mpi("MPI_Send", us(5), receiver)
        with job.on(receiver) as trace:
            trace.mpi("MPI_Recv", until(trace, job.now[sender]), sender)

    for _ in range(10):
        with job.range("step"):
            step(work, send)
    return job.trace


def test_a_master_that_waits_for_its_workers_has_no_straggler(analyze):
    def step(work, send):
        for rank in (1, 2):
            send(0, rank)
        for rank in (1, 2):
            work(rank, "task", ms(20))
            send(rank, 0)

    assert analyze(without_gpus(step), iteration="step")["findings"] == []


def test_what_only_one_rank_does_is_won_whole(analyze):
    def step(work, send):
        for rank in range(3):
            work(rank, "solve", ms(15))
        work(0, "write", ms(15))
        for rank in (1, 2):
            send(0, rank)

    result = analyze(without_gpus(step), iteration="step")
    assert first_finding(result) == ("straggler", ["step", "write"], ms(150)) and headline(result).startswith(
        "CPU only"
    )
    assert "its host worked for 150 ms in" in result["findings"][0]["message"]
    assert gpuledger.whatif(analyze.out, without=["host:step.write"])["gain_ns"] == pytest.approx(ms(150), rel=0.01)


def test_ranks_that_run_in_turn_are_a_pipeline(analyze):
    def step(work, send):
        for rank in range(3):
            work(rank, "sweep", ms(8))
            send(rank, (rank + 1) % 3)

    assert first_finding(analyze(without_gpus(step), iteration="step")) == ("pipeline_bubble", [], 20 * ms(8))


def test_uneven_stages_whose_sends_have_no_known_partner(analyze):
    trace = pipeline(16, lambda stage: ms(20 if stage == 3 else 10), payloads=False)
    for row in trace.tables["CUPTI_ACTIVITY_KIND_KERNEL"]:
        if row["streamId"] == 21:  # with a name for each rank, none can be matched
            row["demangledName"] = row["shortName"] = trace.string(f"ncclDevKernel_SendRecv_{row['deviceId']}")
    assert "probably wait for process 103" in headline(analyze(trace, iteration="step"))


def test_a_late_rank_is_no_bubble(analyze):
    found = codes(analyze(data_parallel(late=2).trace, iteration="step")["findings"])
    assert found[0] == "straggler" and "pipeline_bubble" not in found


@pytest.mark.parametrize(("apart", "is_flagged"), [(us(600), True), (0, False)])
def test_groups_that_may_be_split_are_flagged(analyze, apart, is_flagged):
    job = Job(4)
    for _ in range(12):
        job.compute(ms(10), jitter=us(200))
        job.collective(lasts=ms(2))
        for row in job.trace.tables["CUPTI_ACTIVITY_KIND_KERNEL"][-2:]:
            row["end"] += apart
        job.host(lambda _: apart)
    assert ("groups_unsure" in codes(analyze(job.trace)["warnings"])) == is_flagged


@pytest.mark.parametrize(("jitter", "basis"), [(0, "start_time"), (ms(3), "confirmed")], ids=["alike", "telling"])
def test_a_clock_that_may_be_whole_steps_off_is_not_confirmed(tmp_path, jitter, basis):
    files = split(data_parallel(2, 30, jitter=jitter), tmp_path / "job")
    for file, kept in zip(files, ("start < 250e6", "start > 100e6"), strict=True):
        with closing(sqlite3.connect(file)) as database, database:
            database.execute(f"DELETE FROM CUPTI_ACTIVITY_KIND_KERNEL WHERE NOT {kept}")
    result = gpuledger.analyze(files, tmp_path / "out", ranks=True)
    assert result["job"]["ranks"][1]["clock"]["basis"] == basis
    assert ("clock_ambiguous" in codes(result["warnings"])) == (basis != "confirmed")


def test_an_mpi_call_that_ends_before_it_starts_is_left_out_with_a_warning(trace, analyze):
    trace.kernel("k")
    trace.mpi("MPI_Allreduce", ms(1))
    trace.mpi("MPI_Allreduce", ms(1))["end"] = 5
    assert "1 MPI call left out" in message(analyze(trace), "damaged_mpi_calls")
