"""The timeline's events, lane by lane, packed small. assets/events.js unpacks them.

All are kept up to MOST_EVENTS. Beyond that, short neighbours in a lane are joined, and the page says so.
"""

import base64
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpuledger.attribution.launches import of_launch
from gpuledger.columns.grouping import group_rows, rows_by_group, run_starts, sum_by
from gpuledger.columns.table import Column, Int32, Int64, Table, optional, stacked
from gpuledger.common.formatting import printable
from gpuledger.explore.calls import place_calls
from gpuledger.explore.critical import critical_pieces
from gpuledger.explore.records import Record
from gpuledger.explore.result import Part, Result
from gpuledger.formats.critical_path import KINDS as PATH_KINDS
from gpuledger.replay.pieces import Kind, Pieces
from gpuledger.trace.model import DIRECTIONS, KERNEL, KINDS, NONE, OS_CALL, TRANSFER

MOST_EVENTS, MOST_PIECES, MOST_REPORTS = 2_000_000, 200_000, 8  # pieces are of the critical path
MOST_THREADS, MOST_LEVELS, MOST_STREAMS = 16, 12, 32  # of each report
FINEST_NS = 1_000


@dataclass(frozen=True, eq=False)
class Events(Table):
    """By start."""

    start: Int64
    length: Int64
    name: Int32  # a position in the timeline's `names`
    scope: Int32  # one more than a position in the page's scopes; 0 for none
    count: Int64 = optional(1)  # more than 1 where events were joined
    gaps: Int64 = optional(0)  # the time between those


class _Names:
    """Each is its text, the kind or category that gives its colour, and its position among the kernels."""

    def __init__(self) -> None:
        self.positions: dict[tuple[str, str, int], int] = {}

    def of(self, codes: Column, described: Any) -> Column:
        """`described` makes a name of a code."""
        used, inverse = np.flatnonzero(np.bincount(codes)), np.zeros(codes.max(initial=0) + 1, np.int32)
        inverse[used] = [self.positions.setdefault(described(own), len(self.positions)) for own in used.tolist()]
        return inverse[codes]


def timeline_data(result: Result, scope_position: dict[int, int], kernel_position: dict[str, int]) -> Record:
    reports, names = _telling_reports(result), _Names()
    lanes, everything, omitted, resolution = list[Record](), list[Events](), 0, 0
    critical = {part.report: pieces for part, pieces in critical_pieces(result) if part.report in reports}
    for part in map(result.part, reports):
        scopes = np.array([scope_position.get(index, NONE) + 1 for index in part.scope_index.tolist()], np.int32)
        part.ledger.release()
        own = [*_host_lanes(result, part, names, scopes), *_gpu_lanes(result, part, names, scopes, kernel_position)]
        omitted += _event_count(part) - sum(len(events) for _, events in own)
        part.ledger.release()
        own, finest = _within_budget(own, MOST_EVENTS // len(reports))
        if part.report in critical:
            path = list(_critical_lanes(result, part, critical.pop(part.report), names, scopes, kernel_position))
            own[:0] = _within_budget(path, MOST_PIECES // len(reports))[0]
        resolution = max(resolution, finest)
        lanes += [lane | {"report": part.report, "size": len(events)} for lane, events in own]
        everything += [events for _, events in own]
    events = stacked(everything) if everything else Events.from_rows()
    origin = int(events.start.min()) if len(events) else 0
    # Differences are small numbers, which pack well. Each lane's first is from the origin.
    steps = np.concatenate([np.diff(own.start, prepend=origin) for own in everything] or [events.start])
    return {
        "lanes": lanes,
        "names": [[printable(text), colour, kernel] for text, colour, kernel in names.positions],
        "origin_ns": origin,
        "columns": {name: _packed(values) for name, values in (events.columns() | {"start": steps}).items()},
        "joined_below_ns": resolution,
        "omitted_events": omitted,
        "omitted_reports": len(result.reports) - len(reports),
    }


def _telling_reports(result: Result) -> list[int | None]:
    """Those that findings point to, then those that wait least or are unlike the others."""
    analysis: Any = result.analysis
    waiting = sorted(
        (process for process in analysis["processes"] if "communication" in process),
        key=lambda process: process["communication"]["wait_ns"] or 0,
    )
    telling = [finding.get("example", {}) for finding in analysis["findings"]] + waiting[:2]
    telling += [analysis["devices"][outlier["device"]] for outlier in analysis.get("outliers", [])]
    chosen = list(dict.fromkeys([own["report"] for own in telling if "report" in own] + result.reports))[:MOST_REPORTS]
    return [report for report in result.reports if report in chosen]


def _event_count(part: Part) -> int:
    ledger = part.ledger
    on_host = len(ledger.ranges) - 1 + len(ledger.calls) + int((ledger.host_events.kind == OS_CALL).sum())
    return on_host + int(ledger.operations.timed.sum())


def _events(part: Part, start: Column, end: Column, name: Column, scope: Column) -> Events:
    return Events(start + part.offset_ns, end - start, name, scope)


def _owner(part: Part, process: int) -> Record:
    pid, rank = int(part.ledger.processes.pid[process]), int(part.ranks[process])
    return {"pid": pid, "process": f"process {pid}" if rank == NONE else f"rank {rank}"}


def _critical_lanes(
    result: Result, part: Part, pieces: Pieces, names: _Names, scopes: Column, kernel_position: dict[str, int]
) -> Iterator[tuple[Record, Events]]:
    """One for each process that the path runs through. A kernel has its own name there, and all else its kind."""
    ledger, operations = part.ledger, part.ledger.operations
    runs = np.isin(pieces.kind, (Kind.KERNEL, Kind.COMMUNICATION))
    kernel = np.where(runs, of_launch(operations.kernel, pieces.operation, NONE), NONE)

    def described(at: int) -> tuple[str, str, int]:
        if at < len(Kind):
            return PATH_KINDS[at], "critical", NONE
        name = ledger.kernels.name[at - len(Kind)]
        return result.labels[name], "critical", kernel_position[name]

    codes = np.where(kernel == NONE, pieces.kind, len(Kind) + kernel)
    events = _events(part, pieces.start, pieces.end, names.of(codes, described), scopes[pieces.scope])
    process = pieces.process(ledger)
    for rows in rows_by_group(np.arange(len(pieces)), process):
        yield (
            _owner(part, process[rows[0]]) | {"group": "critical path", "kind": "critical", "launches": True},
            events.take(rows),
        )


def _host_lanes(result: Result, part: Part, names: _Names, scopes: Column) -> Iterator[tuple[Record, Events]]:
    ledger = part.ledger
    ranges, calls, waits = ledger.ranges.take(slice(1, None)), ledger.calls, ledger.host_events
    waits, depth = waits.take(waits.kind == OS_CALL), ledger.scopes.depth[ranges.scope]
    os_names, os_codes = np.unique(waits.name, return_inverse=True)
    in_ranges = _events(
        part,
        ranges.start,
        ranges.end,
        names.of(ranges.scope, lambda at: (ledger.scopes.name[at], "range", NONE)),
        scopes[ranges.scope],
    )
    in_calls = _events(
        part,
        calls.start,
        calls.end,
        names.of(calls.name, lambda at: (ledger.call_names.name[at], "call", NONE)),
        scopes[place_calls(result, part).scope],
    )
    in_os = _events(
        part, waits.start, waits.end, names.of(os_codes, lambda at: (os_names[at], "call", NONE)), 0 * os_codes
    )

    count = len(ledger.threads)
    launches = np.bincount(of_launch(calls.thread, ledger.operations.launch, NONE) + 1, minlength=count + 1)[1:]
    launches[ledger.iterations.thread] += len(ledger.operations) + 1
    time = sum_by(ranges.thread, in_ranges.length, count) + sum_by(calls.thread, in_calls.length, count)
    busiest = np.lexsort((-time, -launches))[:MOST_THREADS]
    for thread in busiest[np.argsort(ledger.threads.process[busiest], kind="stable")]:
        lane = _owner(part, ledger.threads.process[thread])
        lane |= {
            "group": f"thread {ledger.threads.tid[thread]}",
            "launches": bool(launches[thread] or not launches.any()),
        }
        own = np.flatnonzero(ranges.thread == thread)
        for level, rows in enumerate(rows_by_group(own, depth)[:MOST_LEVELS], 1):
            yield lane | {"kind": "ranges", "level": level}, in_ranges.take(rows)
        for kind, events, threads in (("CUDA calls", in_calls, calls.thread), ("OS calls", in_os, waits.thread)):
            if (own := np.flatnonzero(threads == thread)).size:
                yield lane | {"kind": kind}, events.take(own[np.argsort(events.start[own], kind="stable")])


def _gpu_lanes(
    result: Result, part: Part, names: _Names, scopes: Column, kernel_position: dict[str, int]
) -> Iterator[tuple[Record, Events]]:
    ledger, first_kernel = part.ledger, len(KINDS) + len(DIRECTIONS)
    own = ledger.operations if ledger.operations.timed.all() else ledger.operations.take(ledger.operations.timed)

    def described(at: int) -> tuple[str, str, int]:
        if at < first_kernel:
            return (
                (KINDS[at], KINDS[at], NONE)
                if at < len(KINDS)
                else (f"transfer {DIRECTIONS[at - len(KINDS)]}", "transfer", NONE)
            )
        name = ledger.kernels.name[at - first_kernel]
        return result.labels[name], result.categories[name] or "kernel", kernel_position[name]

    codes = np.select(
        [own.kind == KERNEL, own.kind == TRANSFER], [first_kernel + own.kernel, len(KINDS) + own.direction], own.kind
    )
    events = _events(part, own.start, own.end, names.of(codes, described), scopes[own.scope])
    stream, example = group_rows(own.process, own.device, own.stream)
    for shown in np.sort(np.argsort(-sum_by(stream, own.duration, len(example)), kind="stable")[:MOST_STREAMS]):
        first, rows = example[shown], np.flatnonzero(stream == shown)
        group = f"GPU {ledger.devices.number[own.device[first]]} stream {own.stream[first]}"
        lane = _owner(part, own.process[first]) | {"group": group, "kind": "stream", "launches": True}
        yield lane, events.take(rows[np.argsort(own.start[rows], kind="stable")])


def _within_budget(lanes: list[tuple[Record, Events]], budget: int) -> tuple[list[tuple[Record, Events]], int]:
    """And the length below which events were joined, or 0."""
    finest, count = 0, sum(len(events) for _, events in lanes)
    while count > budget:
        finest = 2 * finest or FINEST_NS
        count = sum(len(_groups(events, finest)) for _, events in lanes)
    return [(lane, _joined(events, finest)) for lane, events in lanes] if finest else lanes, finest


def _groups(events: Events, finest: int) -> Column:
    """Where each begins. Short events that start in one slot of that length go together, and long ones stay alone."""
    return run_starts(events.start // finest, np.where(events.length < finest, NONE, np.arange(len(events))))


def _joined(events: Events, finest: int) -> Events:
    """A group has the name and scope of its longest event."""
    first = _groups(events, finest)
    count = np.diff(first, append=len(events))
    group = np.repeat(np.arange(len(first)), count)
    is_longest = np.flatnonzero(events.length == np.maximum.reduceat(events.length, first)[group])
    longest = is_longest[run_starts(group[is_longest])]
    length = np.maximum.reduceat(events.start + events.length, first) - events.start[first]
    gaps = np.maximum(length - np.add.reduceat(events.length, first), 0)
    return Events(events.start[first], length, events.name[longest], events.scope[longest], count=count, gaps=gaps)


def _packed(values: Column) -> str:
    """Numbers of at least 0: all their lowest bytes, then all their next ones, as far as any is used. Then deflated."""
    planes = np.ascontiguousarray(values, "<i8").view(np.uint8).reshape(-1, 8).T
    used = (int(values.max(initial=0)).bit_length() + 7) // 8
    return base64.b64encode(zlib.compress(planes[:used].tobytes(), 1)).decode()
