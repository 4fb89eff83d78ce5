"""Random timelines, crowded so that ranges often cross, touch and coincide, against the brute-force model."""

import random
from collections import Counter

import pytest

import gpuledger
from gpuledger.diagnosis.whatif import predict
from gpuledger.store.ledger_file import write_ledger_file
from gpuledger.synthetic.timeline import PUSH_POP, START_END, Timeline

from support import brute_force
from support.brute_force import Launch, Range

SEEDS = range(40)


def random_events(seed):
    chance = random.Random(seed)
    horizon = chance.choice([12, 60, 400])

    def interval(longest):
        start = chance.randint(1, horizon)
        return start, start + chance.randint(0, longest)

    def thread():
        return chance.choice([100, 200]), chance.randint(1, 3)

    names = ["step", "a", "b", "c"]
    ranges = [Range(*thread(), *interval(horizon // 2), chance.choice(names)) for _ in range(chance.randint(0, 50))]
    launches = [
        Launch(*thread(), *interval(2), *interval(9), chance.randint(0, 1)) for _ in range(chance.randint(1, 80))
    ]
    return ranges, launches


def timeline_of(ranges, launches, style=START_END):
    trace = Timeline()
    for r in ranges:
        with trace.thread(r.tid, r.pid):
            trace.event(r.name, r.start, r.end, style)
    for number, x in enumerate(launches):
        with trace.thread(x.tid, x.pid, at=x.start):
            call = trace.call("cuLaunchKernel", x.end - x.start)
            trace.kernel(f"k{number}", x.gpu_end - x.gpu_start, x.gpu_start, number % 3, x.device, call)
            trace.call("cuCtxSynchronize", number % 7)
    return trace


@pytest.mark.parametrize("threads", ["follow", "strict"])
@pytest.mark.parametrize("seed", SEEDS)
def test_every_figure_equals_the_model(seed, threads, analyze):
    ranges, launches = random_events(seed)
    style, interleaved = (START_END, brute_force.interleaved_names(ranges)) if seed % 2 else (PUSH_POP, set())
    result = analyze(timeline_of(ranges, launches, style), reports=False, iteration="step", threads=threads)
    chains = [(launch, brute_force.chain_of(ranges, launch, threads == "follow", interleaved)) for launch in launches]
    path_of = [tuple(r.name for r in chain) for _, chain in chains]

    write_ledger_file(analyze.folder / "ledger.parquet", analyze.lean.ledger)
    ledger = gpuledger.read_ledger(analyze.folder)
    assert dict(zip(ledger["name"], ledger["scope_path"], strict=True)) == {f"k{n}": p for n, p in enumerate(path_of)}
    assert result["totals"]["gpu_busy_ns"] == brute_force.busy(launches)
    own_counts = Counter(path_of)
    for scope in result["scopes"]:
        path = tuple(scope["path"])
        below = [launch for launch, its_path in zip(launches, path_of, strict=True) if its_path[: len(path)] == path]
        assert scope["self"]["kernel_count"] == own_counts[path]
        assert scope["total"]["cumulative_kernel_ns"] == sum(x.gpu_end - x.gpu_start for x in below)
        assert scope["total"]["gpu_busy_ns"] == brute_force.busy(below) <= scope["total"]["cumulative_kernel_ns"]
        assert (scope["gpu_projection"] or {}).get("projected_ns", 0) == brute_force.projected(chains, path)
    in_iterations = sum(iteration["total"]["kernel_count"] for iteration in result["iterations"])
    assert in_iterations == sum("step" in path for path in path_of)
    for device in result["devices"]:
        own = [x for x in launches if x.device == device["id"] and x.gpu_end > x.gpu_start]
        length = max((x.gpu_end for x in own), default=0) - min((x.gpu_start for x in own), default=0)
        assert (device["window"] or {"idle_ns": 0})["idle_ns"] == length - brute_force.busy(own)


@pytest.mark.parametrize("seed", SEEDS[:20])
def test_row_order_changes_nothing(seed, analyze):
    trace = timeline_of(*random_events(seed))
    first = analyze(trace, iteration="step", warmup=1)
    assert (analyze.out / "tables").is_dir()  # which also holds them to give the same analysis
    for rows in trace.tables.values():
        random.Random(seed).shuffle(rows)
    again, unlike = analyze(trace, reports=False, iteration="step", warmup=1), {"provenance": None, "row_counts": None}
    assert again | unlike == first | unlike


@pytest.mark.parametrize("seed", SEEDS[:20])
def test_no_gain_exceeds_the_time_that_passed(seed, analyze):
    chance, trace = random.Random(seed), Timeline(smCount=80, computeMajor=8, computeMinor=0)
    actions = [
        lambda: trace.kernel(chance.choice(["k", "ampere_sgemm", "transpose"]), lasts(), None, *place()),
        lambda: trace.copy("HtoD", 10 ** chance.randint(1, 8), lasts(), chance.choice(["pinned", "pageable"])),
        lambda: trace.call(chance.choice(["cudaMalloc", "cudaFree", "cuModuleLoad"]), lasts()),
        lambda: trace.host_event(chance.choice(["OSRT_API", "PROFILER_OVERHEAD"]), "x", trace.now, trace.now + lasts()),
        lambda: trace.work(lasts()),
        trace.sync,
    ]

    def lasts():
        return int(10 ** chance.uniform(3, 7))

    def place():
        return chance.randint(7, 8), chance.randint(0, seed % 3)

    body = [
        (chance.choice(["a", "b 1", "b 2", "init"]), action) for action in [*chance.choices(actions, k=8), actions[0]]
    ]
    for tid, pid in [(1, 1), (2, 1), (3, 2)][: 1 + seed % 3]:
        with trace.thread(tid, pid):
            for name, action in body * chance.randint(1, 12):
                with trace.range(name):
                    action()
    rules = "thresholds: {min_share: 0.01, min_short_kernels: 2, min_small_transfers: 2, min_syncs: 1, min_gain_ns: 0}"
    for options in ({}, {"find_iterations": True}, {"iteration": "a", "warmup": 1}, {"from_ns": 2_000}):
        result = analyze(trace, config=rules, reports="find_iterations" in options, **options)
        steady, elapsed = result["steady"], result["margins"]["elapsed_ns"]
        assert not steady or 0 <= steady["busy_ns"] <= steady["window_ns"] <= result["window"]["window_ns"]
        if result["critical_path"]:
            changes = [("host", 3), ("gpu", 0.5), ("sync", 2)], ["transfer"]
            answer = predict(result, lambda _: analyze.lean.ledger, *changes)
            assert sum(kind["time_ns"] for kind in answer["critical_path"]["kinds"]) == answer["predicted_ns"] >= 0
        for finding in result["findings"]:
            assert 0 <= finding["gain_ns"] <= (elapsed if finding["code"] == "startup_cost" else result["span_ns"]), (
                finding
            )
