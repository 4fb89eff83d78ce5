"""The definitions in docs/concepts.md, applied one launch and one nanosecond at a time."""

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


def containing(ranges, pid, tid, start, end):
    around = [r for r in ranges if (r.pid, r.tid) == (pid, tid) and r.start <= start and end <= r.end]
    return sorted(around, key=lambda r: (r.start, -r.end, r.name != "step", r.name))


def interleaved_names(ranges):
    """The iterations', and those of which two cross, if all the ranges are start/end ranges."""
    pairs = ((a, b) for a in ranges for b in ranges if (a.pid, a.tid, a.name) == (b.pid, b.tid, b.name))
    return {a.name for a, b in pairs if a.start < b.start < a.end < b.end} | {"step"}


def ranges_around(ranges, pid, tid, launch, interleaved):
    begins_here = any((r.pid, r.tid, r.start) == (pid, tid, launch.end) and r.end > r.start for r in ranges)
    end, chain = launch.end + (launch.start == launch.end and begins_here), []
    for r in containing(ranges, pid, tid, launch.start, end):
        names = [outer.name for outer in chain]
        chain = [*chain[: names.index(r.name) if r.name in interleaved and r.name in names else None], r]
    return chain


def chain_of(ranges, launch, follow, interleaved):
    own = ranges_around(ranges, launch.pid, launch.tid, launch, interleaved)
    threads = {r.tid for r in ranges if r.pid == launch.pid}
    in_iteration = [
        t for t in threads if any(r.name == "step" for r in containing(ranges, launch.pid, t, launch.start, launch.end))
    ]
    if follow and len(in_iteration) == 1 and in_iteration != [launch.tid]:
        return ranges_around(ranges, launch.pid, in_iteration[0], launch, interleaved) + own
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
