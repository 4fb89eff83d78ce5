"""Random timelines, crowded so that ranges often cross, touch and coincide, against the brute-force model."""

import random
from collections import Counter

import pytest

import gpuledger
from gpuledger.synthetic.timeline import PUSH_POP, START_END, Timeline

from support import brute_force
from support.brute_force import Launch, Range

SEEDS = range(60)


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
    result = analyze(timeline_of(ranges, launches, style), iteration="step", threads=threads)
    chains = [(launch, brute_force.chain_of(ranges, launch, threads == "follow", interleaved)) for launch in launches]
    path_of = [tuple(r.name for r in chain) for _, chain in chains]

    ledger = gpuledger.read_ledger(analyze.out)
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


@pytest.mark.parametrize("seed", SEEDS[:30])
def test_row_order_changes_nothing(seed, analyze):
    trace = timeline_of(*random_events(seed))
    first = analyze(trace, iteration="step", warmup=1)
    for rows in trace.tables.values():
        random.Random(seed).shuffle(rows)
    assert analyze(trace, iteration="step", warmup=1) | {"provenance": None} == first | {"provenance": None}
