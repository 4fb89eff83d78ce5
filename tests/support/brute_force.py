"""The definitions in docs/figures.md, applied one launch and one nanosecond at a time."""

from typing import NamedTuple


class Range(NamedTuple):
    pid: int
    tid: int
    start: int
    end: int
    name: str


class Launch(NamedTuple):
    pid: int
    tid: int
    start: int
    end: int
    gpu_start: int
    gpu_end: int
    device: int


def ranges_around(ranges, pid, tid, launch):
    around = [r for r in ranges if (r.pid, r.tid) == (pid, tid) and r.start <= launch.start and launch.end <= r.end]
    return sorted(around, key=lambda r: (r.start, -r.end, r.name != "step", r.name))


def chain_of(ranges, launch, follow):
    own = ranges_around(ranges, launch.pid, launch.tid, launch)
    threads = {r.tid for r in ranges if r.pid == launch.pid}
    in_iteration = [t for t in threads if any(r.name == "step" for r in ranges_around(ranges, launch.pid, t, launch))]
    if follow and len(in_iteration) == 1 and in_iteration != [launch.tid]:
        return ranges_around(ranges, launch.pid, in_iteration[0], launch) + own
    return own


def busy(launches):
    return len({(launch.device, tick) for launch in launches for tick in range(launch.gpu_start, launch.gpu_end)})


def projected(chains, path):
    """`chains` pairs each launch with its ranges. An instance of a scope is one particular chain of ranges."""
    instances = {}
    for launch, chain in chains:
        if tuple(r.name for r in chain[: len(path)]) == path:
            instances.setdefault(tuple(map(id, chain[: len(path)])), []).append(launch)
    return sum(max(x.gpu_end for x in own) - min(x.gpu_start for x in own) for own in instances.values())
