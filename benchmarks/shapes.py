"""SYNTHETIC traces, each awkward in one way. `size` is 1 for a usual amount of that, and 10 for ten times as much."""

import random
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import orjson

from gpuledger.synthetic.timeline import Timeline, ms, us

STEP = "step"  # the name of every shape's iterations
RANKS_A_HOST, LATE_RANK = 8, 37


def scopes(size: int) -> Timeline:
    """100,000 scopes at size 10, as when a range's name holds a request's id."""
    trace = Timeline()
    for step in range(10):
        with trace.range(STEP):
            for number in range(1_000 * size):
                with trace.range(f"request {step}-{number}"):
                    trace.kernel("serve")
            trace.sync()
    return trace


def kernel_names(size: int) -> Timeline:
    """20,000, as a compiler that fuses and tunes makes them."""
    trace = Timeline()
    for _ in range(10):
        with trace.range(STEP):
            for number in range(2_000 * size):
                trace.kernel(f"void fused_{number % 500}<float, {number}>(float *)", us(4 + number % 9))
            trace.sync()
    return trace


def threads(size: int) -> Timeline:
    """1,000 workers, each with a stream of its own."""
    trace = Timeline()
    for _ in range(10):
        with trace.range(STEP):
            for worker in range(100 * size):
                with trace.thread(1_000 + worker), trace.range("serve"):
                    for _ in range(10):
                        trace.kernel("serve", stream=20 + worker)
                trace.work(us(20))
            trace.work(us(100))
            trace.sync()
    return trace


def streams(size: int) -> Timeline:
    """1,000 on eight GPUs, fed by one thread."""
    trace = Timeline()
    for _ in range(100):
        with trace.range(STEP):
            for stream in range(100 * size):
                trace.kernel("branch", us(40), stream=20 + stream, device=stream % 8)
            trace.sync()
    return trace


def iterations(size: int) -> Timeline:
    """100,000 short ones."""
    trace, chance = Timeline(), random.Random(0)
    for _ in range(10_000 * size):
        with trace.range(STEP):
            with trace.range("load"):
                trace.copy("HtoD", 4096)
            with trace.range("decode"):
                trace.kernel("decode", us(30) + chance.randrange(us(5)))
            trace.sync()
    return trace


def open_ranges(size: int) -> Timeline:
    """10,000 start/end ranges of one thread, 1,500 of them open at once, as a server's requests are."""
    trace, opened = Timeline(), list[dict[str, Any]]()
    for _ in range(1_000 * size):
        opened.append(trace.event("request", trace.now, None))
        trace.kernel("serve")
        trace.work(us(10))
        if len(opened) >= 150 * size:
            opened.pop(0)["end"] = trace.now
    for request in opened:
        trace.work(us(10))
        request["end"] = trace.now
    return trace


def nesting(size: int) -> Timeline:
    """200,000 ranges and kernels, nested 2,000 deep, on two streams whose busy time must be merged."""
    trace = Timeline()
    for _ in range(100):
        with trace.range(STEP), ExitStack() as ranges:
            for level in range(200 * size - 1):
                ranges.enter_context(trace.range(f"level {level}"))
                trace.kernel("descend", stream=level % 2)
    return trace


def syncs(size: int) -> Timeline:
    """400,000 kernels with a sync after each: the most waits that a trace can have."""
    trace = Timeline()
    for _ in range(40 * size):
        with trace.range(STEP):
            for number in range(1_000):
                trace.kernel(f"k{number % 10}", us(30))
                trace.sync()
                trace.work(us(20))
    return trace


SHAPES: dict[str, Callable[[int], Timeline]] = {
    build.__name__: build for build in (scopes, kernel_names, threads, streams, iterations, open_ranges, nesting, syncs)
}


def ranks(count: int) -> list[Timeline]:
    """Data parallel, with one rank that computes for longer, on hosts whose dates are up to 5 s off."""
    chance, traces = random.Random(0), [Timeline() for _ in range(count)]
    for _ in range(20):
        steps, collectives = [], []
        for rank, trace in enumerate(traces):
            steps.append(trace.event(STEP, trace.now, None))
            with trace.range("forward"):
                trace.kernel("gemm", ms(18 if rank == LATE_RANK else 10) + chance.randrange(ms(1)))
            with trace.range("exchange"):
                collectives.append(trace.kernel("ncclDevKernel_AllReduce_Sum_f32_RING_LL", 1))
        last = max(row["start"] for row in collectives)
        for trace, step, row in zip(traces, steps, collectives, strict=True):
            step["end"] = trace.now = row["end"] = last + ms(1) + chance.randrange(us(20))
    for first in range(0, count, RANKS_A_HOST):
        date = 1_780_000_000 * 10**9 + chance.randrange(5 * 10**9)
        for trace in traces[first : first + RANKS_A_HOST]:
            trace.tables["TARGET_INFO_SESSION_START_TIME"].append({"utcEpochNs": date})
            trace.tables["TARGET_INFO_SYSTEM_ENV"].append({"name": "Hostname", "value": f"node{first}"})
    return traces


def save_as_pytorch(trace: Timeline, path: Path) -> None:
    """The same events, as PyTorch's profiler writes them."""
    text, events = {number: name for name, number in trace.strings.items()}, []

    def add(category: str, name: str, row: dict[str, Any], pid: int, tid: int, **args: object) -> None:
        times = {"ts": 10**6 + row["start"] / 1000, "dur": (row["end"] - row["start"]) / 1000}
        events.append({"ph": "X", "cat": category, "name": name, "pid": pid, "tid": tid, **times, "args": args})

    def on_gpu(category: str, name: str, row: dict[str, Any], **args: object) -> None:
        device, stream = row["deviceId"], row["streamId"]
        add(category, name, row, device, stream, device=device, stream=stream, correlation=row["correlationId"], **args)

    for row in trace.tables["NVTX_EVENTS"]:
        add("user_annotation", row["text"], row, trace.pid, row["globalTid"] & 0xFFFFFF)
    for row in trace.tables["CUPTI_ACTIVITY_KIND_RUNTIME"]:
        name, tid = text[row["nameId"]].rpartition("_v")[0], row["globalTid"] & 0xFFFFFF
        add("cuda_runtime", name, row, trace.pid, tid, correlation=row["correlationId"])
    for row in trace.tables["CUPTI_ACTIVITY_KIND_KERNEL"]:
        on_gpu("kernel", text[row["demangledName"]], row, grid=[1, 1, 1], block=[128, 1, 1])
    for row in trace.tables["CUPTI_ACTIVITY_KIND_MEMCPY"]:
        on_gpu("gpu_memcpy", "Memcpy HtoD (Pinned -> Device)", row, bytes=row["bytes"])
    path.write_bytes(orjson.dumps({"schemaVersion": 1, "traceEvents": events}))


def write(shape: str, size: int, path: Path) -> None:
    """A folder for ranks; else a .sqlite or a .json. For ranks, `size` is their number."""
    if shape == "ranks":
        path.mkdir()
        for rank, trace in enumerate(ranks(size)):
            trace.save(path / f"rank{rank}.sqlite")
    elif path.suffix == ".json":
        save_as_pytorch(SHAPES[shape](size), path)
    else:
        SHAPES[shape](size).save(path)
