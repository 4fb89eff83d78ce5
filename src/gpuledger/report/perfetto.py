"""A timeline in the Trace Event format, for ui.perfetto.dev."""

import gzip
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import orjson
import pandas as pd

from gpuledger.ledger.attribute import Ledger
from gpuledger.trace.model import DIRECTIONS, ID_BITS, ID_MASK, KERNEL, KINDS, TRANSFER
from gpuledger.wording import dotted

Event = dict[str, Any]


def write_perfetto(path: Path, ledger: Ledger, children: pd.DataFrame) -> None:
    # No name and no time in the gzip header: the same trace gives the same bytes.
    with path.open("wb") as raw, gzip.GzipFile("", "wb", 3, raw, mtime=0) as file:
        file.write(b'{"displayTimeUnit":"ns","traceEvents":[')
        for position, event in enumerate(_events(ledger, children)):
            file.write((b",\n" if position else b"\n") + orjson.dumps(event))
        file.write(b"\n]}\n")


class _Tracks:
    """Perfetto drops a slice that crosses another on its track, so such a slice gets a further track."""

    def __init__(self, ledger: Ledger) -> None:
        self.origin, self.suffix = ledger.axis.origin, " (synthetic)" * bool(ledger.trace.facts.get("synthetic"))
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


def _events(ledger: Ledger, children: pd.DataFrame) -> Iterator[Event]:
    tracks, paths, trace = _Tracks(ledger), ledger.scopes.paths, ledger.trace
    scopes = [{"scope": dotted(path), "scope_path": path} for path in paths]
    for start, end, thread, scope in ledger.ranges[1:][["start", "end", "thread", "scope"]].itertuples(index=False):
        group, track = f"Host process {thread >> ID_BITS & ID_MASK}", f"Thread {thread & ID_MASK}"
        yield from tracks.slice(group, track, paths[scope][-1], start, end, scopes[scope], nests=True)

    wanted = ["kind", "start", "end", "process", "device", "stream", "name", "direction", "bytes", "scope"]
    for row in ledger.operations.loc[ledger.operations["timed"], wanted].itertuples(index=False, name=None):
        kind, start, end, process, device, stream, kernel, direction, byte_count, scope = row
        name, details = KINDS[kind], {"bytes": byte_count} if byte_count else {}
        if kind == KERNEL:
            name, details = trace.kernel_short_names[kernel], {"kernel": trace.kernel_names[kernel]}
        elif kind == TRANSFER:
            name = f"transfer {DIRECTIONS[direction]}"
        group = f"GPU {device}, process {process & ID_MASK}"
        yield from tracks.slice(group, f"Stream {stream}", name, start, end, scopes[scope] | details, nests=False)

    placed = children.dropna(subset="start").sort_values("start")
    for name, scope, start, length in placed[["name", "scope", "start", "approximate_ns"]].itertuples(index=False):
        group, start = "Launched from the device (approximate)", int(start)
        yield from tracks.slice(group, name, name, start, start + length, scopes[scope], nests=False)
