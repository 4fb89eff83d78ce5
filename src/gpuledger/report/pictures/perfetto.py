"""A timeline in the Trace Event format, for ui.perfetto.dev."""

import gzip
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import orjson

from gpuledger.attribution.ledger import Ledger
from gpuledger.columns.grouping import blocks
from gpuledger.columns.table import Column
from gpuledger.common.formatting import dotted
from gpuledger.names.kernel_labels import kernel_labels
from gpuledger.trace.model import DIRECTIONS, KERNEL, KINDS, NONE, TRANSFER

Event = dict[str, Any]


def write_perfetto(path: Path, ledger: Ledger) -> None:
    # No name and no time in the gzip header: the same trace gives the same bytes.
    with path.open("wb") as raw, gzip.GzipFile("", "wb", 3, raw, mtime=0) as file:
        file.write(b'{"displayTimeUnit":"ns","traceEvents":[')
        for position, event in enumerate(_events(ledger)):
            file.write((b",\n" if position else b"\n") + orjson.dumps(event))
        file.write(b"\n]}\n")


class _Tracks:
    """Perfetto drops a slice that crosses another on its track, so such a slice gets a further track."""

    def __init__(self, ledger: Ledger) -> None:
        self.origin, self.suffix = ledger.axis.origin, " (synthetic)" * ledger.source.synthetic
        self.groups: dict[str, int] = {}
        self.tracks: dict[tuple[str, str], list[tuple[int, list[int]]]] = {}
        self.count = 0

    def slice(
        self, group: str, track: str, name: str, start: int, end: int, details: Event, nests: bool
    ) -> Iterator[Event]:
        if group not in self.groups:
            self.groups[group] = len(self.groups) + 1
            yield {"ph": "M", "name": "process_name", "pid": self.groups[group], "args": {"name": group + self.suffix}}
        pid, lanes = self.groups[group], self.tracks.setdefault((group, track), [])
        for lane in lanes:
            tid, open_until = lane
            while open_until and open_until[-1] <= start:
                open_until.pop()
            if not open_until or (nests and end <= open_until[-1]):
                break
        else:
            self.count += 1
            tid, open_until = 1_000_000 + self.count, []
            lanes.append((tid, open_until))
            yield {"ph": "M", "name": "thread_name", "pid": pid, "tid": tid, "args": {"name": track}}
        open_until.append(end)
        times = {"ts": (start - self.origin) / 1000, "dur": (end - start) / 1000}
        yield {"ph": "X", "name": name, "pid": pid, "tid": tid, **times, "args": details}


def _events(ledger: Ledger) -> Iterator[Event]:
    tracks, paths, labels = _Tracks(ledger), ledger.scopes.paths, kernel_labels(ledger.kernels.rows())
    scopes = [{"scope": dotted(path), "scope_path": path} for path in paths]
    several_hosts = ledger.processes.host.any()
    processes = [f"process {pid}{f' on host {host}' * bool(several_hosts)}" for host, pid, _ in ledger.processes.rows()]

    ranges, threads = ledger.ranges.take(slice(1, None)), ledger.threads.rows()
    for start, end, thread, scope in _rows(ranges.start, ranges.end, ranges.thread, ranges.scope):
        process, tid = threads[thread]
        group = f"Host {processes[process]}"
        yield from tracks.slice(group, f"Thread {tid}", paths[scope][-1], start, end, scopes[scope], nests=True)

    timed = ledger.operations.take(ledger.operations.timed)
    for kind, start, end, process, device, stream, kernel, direction, byte_count, scope in _rows(
        *(timed.kind, timed.start, timed.end, timed.process, ledger.devices.number[timed.device], timed.stream),
        *(timed.kernel, timed.direction, timed.bytes, timed.scope),
    ):
        name, details = KINDS[kind], {"bytes": byte_count} if byte_count else {}
        if kind == KERNEL:
            name, details = labels[ledger.kernels.name[kernel]], {"kernel": ledger.kernels.name[kernel]}
        elif kind == TRANSFER:
            name = f"transfer {DIRECTIONS[direction]}"
        group = f"GPU {device}, {processes[process]}"
        yield from tracks.slice(group, f"Stream {stream}", name, start, end, scopes[scope] | details, nests=False)

    children = ledger.child_kernels.take(ledger.child_kernels.device != NONE)
    children = children.take(np.argsort(children.start, kind="stable"))
    for name, scope, start, length in _rows(children.name, children.scope, children.start, children.approximate_ns):
        group = "Launched from the device (approximate)"
        yield from tracks.slice(group, name, name, start, start + length, scopes[scope], nests=False)


def _rows(*columns: Column) -> Iterator[tuple[Any, ...]]:
    """Gives the rows as Python values, a block at a time, since all at once would take too much memory."""
    for rows in blocks(len(columns[0])):
        yield from zip(*(values[rows].tolist() for values in columns), strict=True)
