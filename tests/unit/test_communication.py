"""Time in NCCL, within one report."""

import pytest

from gpuledger.synthetic.timeline import ms, us

from support import codes, finding, message, scope
from support import simulator as sim
from support.ranks import Job, data_parallel

with_and_without_payloads = pytest.mark.parametrize("payloads", [False, True])


def waits(result):
    return [process["communication"]["wait_ns"] for process in result["processes"]]


def steps(job, count=10):
    for step in range(count):
        with job.range("step"):
            yield step


def test_three_spin_until_the_fourth_arrives(analyze):
    job = Job(4)
    for _ in steps(job, 6):
        job.compute(lambda rank: ms(99 if rank == 3 else 10))
        job.collective(skew=0)
    result = analyze(job.trace, iteration="step")
    assert waits(result) == [ms(534)] * 3 + [0]
    assert result["window"]["busy_ns"] > 0.99 * result["window"]["window_ns"]
    first = result["findings"][0]
    assert (first["code"], first["gain_ns"], first["evidence"]["pid"]) == ("straggler", ms(534), 103)
    assert [(row["kind"], row["name"]) for row in first["differences"]] == [("scope", "step"), ("kernel", "gemm")]
    assert "Process 103 is last to 6 of its 6 collectives, and its GPU works longer" in analyze.report
    assert "exposed_communication" not in codes(result["findings"])
    assert [outlier["name"] for outlier in result["outliers"]] == ["process 103"]
    assert scope(result, "step")["communication"]["wait_ns"] == 3 * ms(534)
    assert [one["communication"]["wait_ns"] for one in result["iterations"][:6]] == [ms(89)] * 6
    assert result["processes"][0]["communication"]["kinds"] == [
        {"name": "all_reduce", "count": 6, "total_ns": ms(540), "exposed_ns": ms(540), "wait_ns": ms(534)}
    ]


@with_and_without_payloads
def test_a_rank_that_is_late_from_its_host(analyze, payloads):
    job = data_parallel(late=2, payloads=payloads)
    result = analyze(job.trace, iteration="step")
    first = result["findings"][0]
    assert waits(result) == job.waits
    assert (first["code"], first["path"], first["evidence"]["pid"]) == ("straggler", ["step", "load"], 102)
    assert first["differences"][1]["name"] == "not_launched_ns"
    assert [process["rank"] for process in result["processes"]] == ([0, 1, 2, 3] if payloads else [None] * 4)


def test_a_window_splits_four_ways(analyze, trace):
    trace.kernel("gemm", ms(10), at=ms(1))
    trace.kernel("ncclDevKernel_AllGather_RING_LL", ms(8), at=ms(7), stream=8)
    trace.copy("HtoD", 100, ms(5), at=ms(13), stream=9)
    trace.kernel("gemm", ms(1), at=ms(20))
    result = analyze(trace)
    expected = {"compute_ns": 11, "exposed_communication_ns": 4, "exposed_transfer_ns": 3, "idle_ns": 2}
    assert result["split"] == {name: ms(time) for name, time in expected.items()}
    own = result["processes"][0]["communication"]
    assert (own["total_ns"], own["exposed_ns"], own["wait_ns"]) == (ms(8), ms(4), None)
    assert result["totals"]["gpu_busy_ns"] == ms(18)
    assert "no peer is in this analysis" in message(result, "waiting_unknown")


def test_time_in_a_collective_whose_peers_are_missing_is_not_called_transfer(analyze, trace):
    trace.kernel("gemm", ms(10))
    trace.kernel("ncclDevKernel_AllGather_RING_LL", ms(8))
    trace.kernel("gemm", ms(1))
    assert "is unknown" in finding(analyze(trace), "exposed_communication")["cause"]


def test_a_wait_behind_compute_costs_nothing(analyze):
    job = Job(2)
    for _ in steps(job):
        job.compute(ms(30), "backward", stream=9)
        job.host(lambda rank: ms(20) * rank)
        job.collective()
        job.host(lambda _: ms(9))
    result = analyze(job.trace, iteration="step")
    own = result["processes"][0]["communication"]
    assert own["wait_ns"] == job.waits[0] > ms(190) and own["exposed_wait_ns"] < ms(1)
    assert not {"straggler", "exposed_communication"} & set(codes(result["findings"]))


def test_slow_links_are_no_straggler_and_no_heavy_kernel(analyze):
    job = Job(4, payloads=True)
    job.join()
    for _ in steps(job):
        job.compute(ms(2))
        with job.range("exchange"):
            job.collective(lasts=ms(20), size=10**8, skew=0)
    result = analyze(job.trace, iteration="step", config="scopes: {hide: ['NCCL:.*']}")
    first, (group,) = result["findings"][0], result["communication"]["groups"]
    assert (first["code"], first["path"], first["gain_ns"]) == ("exposed_communication", ["step", "exchange"], ms(200))
    assert not {"straggler", "kernel_bound"} & set(codes(result["findings"]))
    assert (group["ranks"], group["size"], group["bytes"]) == ([0, 1, 2, 3], 4, 40 * 10**8)
    assert (group["bytes_per_second"], group["bus_bytes_per_second"]) == (5 * 10**9, 7.5 * 10**9)


@with_and_without_payloads
def test_groups_and_pairs_wait_only_for_their_own(analyze, payloads):
    """Two pipeline stages of two ranks each. Rank 3 is slow, and rank 2 passes that on to all the others."""
    job = Job(4, payloads)
    for ranks in (None, [0, 1], [2, 3]):
        job.join(ranks)
    for _ in steps(job):
        job.compute(lambda rank: ms(5 + 15 * (rank == 3)), jitter=us(500))
        job.collective([0, 1], lasts=ms(2))
        job.collective([2, 3], lasts=ms(2))
        job.send(2, 0)
        job.send(3, 1)
        job.collective(kind="AllGather", stream=22)
    result = analyze(job.trace, iteration="step")
    first = result["findings"][0]
    assert (first["code"], first["evidence"]["pid"], first["evidence"]["late_count"]) == ("straggler", 103, 1)
    assert ms(140) < first["gain_ns"] < ms(180)
    # Without payloads, pairs that end at the same moment are taken for one group, which is as good as true.
    assert waits(result) == (job.waits if payloads else pytest.approx(job.waits, abs=ms(1)))
    if payloads:
        groups = {(group["kind"], *group["ranks"]) for group in result["communication"]["groups"]}
        assert groups == {
            ("all_reduce", 0, 1),
            ("all_reduce", 2, 3),
            ("all_gather", 0, 1, 2, 3),
            ("send_recv", 0, 1, 2, 3),
        }


def test_a_pipeline_whose_middle_has_two_neighbours_on_one_stream(analyze):
    job = Job(3)
    for _ in steps(job):
        job.compute(lambda rank: ms(4 + rank), jitter=us(500))
        job.send(0, 1)
        job.compute(ms(2), jitter=us(500))
        job.send(1, 2)
    assert waits(analyze(job.trace)) == job.waits


def test_collectives_that_follow_closely_are_kept_apart(analyze):
    job = Job(4)
    for _ in range(100):
        job.compute(us(5), jitter=us(10))
        job.collective(lasts=us(20), skew=us(4))
    assert waits(analyze(job.trace)) == job.waits


def test_a_different_rank_each_time(analyze):
    job = Job(8)
    for step in steps(job, 16):
        job.compute(lambda rank, step=step: ms(10 + 10 * (rank == step % 8)))
        job.collective()
    late = finding(analyze(job.trace, iteration="step"), "straggler")
    assert late["evidence"]["late_count"] == 0 and "no single rank is to blame" in late["cause"]
    assert late["gain_ns"] == pytest.approx(ms(140), rel=0.01)  # each still has two slow steps of its own


def test_a_whole_slow_node_is_named(analyze):
    job = Job(12, payloads=True)
    job.join()
    for _ in steps(job):
        job.compute(lambda rank: ms(20 if rank >= 8 else 10), jitter=us(300))
        job.collective()
    first = analyze(job.trace, iteration="step")["findings"][0]
    assert first["cause"].startswith("Ranks 8 to 11 are late") and first["gain_ns"] == pytest.approx(ms(100), rel=0.05)


def test_a_late_start_is_no_straggler(analyze):
    job = Job(2)
    job.host(lambda rank: ms(500) * rank)
    job.collective()
    for _ in steps(job):
        job.compute(ms(10))
        job.collective(lasts=us(100))
    result = analyze(job.trace, iteration="step")
    assert waits(result)[0] > ms(499) and "straggler" not in codes(result["findings"])


@with_and_without_payloads
def test_ends_that_scatter_need_payloads(analyze, payloads):
    job = Job(3, payloads)
    for _ in steps(job, 20):
        job.compute(lambda rank: ms(10 + 5 * rank))
        job.collective(skew=ms(3))
    result = analyze(job.trace)
    assert waits(result) == (job.waits if payloads else [None] * 3)
    if not payloads:
        assert "no sure partner" in message(result, "waiting_unknown") and "straggler" not in codes(result["findings"])


def test_ranks_that_are_not_in_the_report_make_waits_a_lower_bound(analyze):
    job = data_parallel(late=3, payloads=True)
    for rows in job.trace.tables.values():
        rows[:] = [row for row in rows if row.get("globalPid", row.get("globalTid")) >> 24 & 0xFFFFFF != 103]
    result = analyze(job.trace, iteration="step")
    assert result["communication"]["is_partial"] and "waiting_partial" in codes(result["warnings"])
    assert "may be waiting for a rank that is not in this analysis" in result["findings"][0]["cause"]


def test_one_process_that_drives_two_gpus(analyze, trace):
    for step in range(10):
        for device, lasts in enumerate((ms(2), ms(8))):
            trace.kernel("gemm", lasts, at=ms(1 + 10 * step), device=device)
            trace.kernel("ncclDevKernel_AllReduce_Sum_f32", ms(9) - lasts, ms(1 + 10 * step) + lasts, device=device)
    result = analyze(trace)
    assert waits(result) == [ms(60)] and result["findings"][0]["cause"].startswith("GPU 1 of process 100 is last")


@pytest.mark.parametrize("text", ["[1]", "{", '{"NCCL communicator ID": "x", "Rank": -4}', "17"])
def test_payloads_of_another_shape_are_as_none(analyze, text):
    job = data_parallel(size=2, steps=4, payloads=True)
    for row in job.trace.tables["NVTX_EVENTS"]:
        row["jsonText"] = row.get("jsonText") and text
    assert waits(analyze(job.trace)) == job.waits


def test_a_comparison_shows_waiting_and_what_remains(analyze, compare):
    sides = []
    for late in (2, None):
        analyze(data_parallel(late=late, jitter=0).trace, iteration="step")
        sides.append(analyze.out)
    change = compare(*sides)["communication"]
    assert change["basis"] == "per_iteration"
    assert change["figures"]["wait_ns"] == pytest.approx({"before": ms(15), "after": 0}, abs=us(20))
    assert change["figures"]["exposed_work_ns"] == pytest.approx({"before": ms(1), "after": ms(1)}, abs=us(20))
    assert [change[side]["straggler_runs"] for side in ("before", "after")] == [1, 0]
    assert "Before: Process 102 is last" in compare.report and "waiting for peers of 15.0 ms became" in compare.report


def test_most_ranks_can_be_late_together(analyze):
    job = Job(4)
    for _ in steps(job):
        job.compute(lambda rank: ms(24 if rank else 10), jitter=us(300))
        job.collective()
    late = finding(analyze(job.trace, iteration="step"), "straggler")
    assert late["evidence"]["late_count"] == 3 and late["gain_ns"] == pytest.approx(ms(140), rel=0.03)


def overlapped(slowness):
    """Four buckets of gradients, each reduced while the next is computed. Only the last transfer is exposed."""

    def step(lasts):
        bucket = [sim.kernel("gemm", lasts), sim.record(1), sim.wait_event(1, 20), sim.all_reduce(ms(2), 20)]
        return sim.nvtx("step", *bucket * 4, sim.sync_device())

    return sim.simulate(sim.Program([[[step(ms(5) + slowness * (rank == 2))] * 10] for rank in range(4)])).trace


def test_a_late_rank_also_exposes_transfers_that_were_hidden(analyze):
    late, even = (analyze(overlapped(slowness), iteration="step") for slowness in (ms(4), 0))
    assert finding(late, "straggler")["gain_ns"] == pytest.approx(late["span_ns"] - even["span_ns"], rel=0.02)
    for result in (late, even):
        assert finding(result, "exposed_communication")["gain_ns"] == pytest.approx(ms(20), rel=0.02)


@pytest.mark.parametrize("slowness", [0, ms(5)])
def test_a_stage_of_a_pipeline_gains_no_more_than_its_extra_work(analyze, slowness):
    job = Job(3)
    for _ in steps(job):
        for rank in range(3):
            job.compute(lambda own, rank=rank: (ms(5) + slowness * (rank == 1)) * (own == rank) + us(5))
            job.send(rank, (rank + 1) % 3)
    gains = [one["gain_ns"] for one in analyze(job.trace, iteration="step")["findings"] if one["code"] == "straggler"]
    assert sum(gains) <= 11 * slowness  # a receive must wait for its data, however even the stages are
