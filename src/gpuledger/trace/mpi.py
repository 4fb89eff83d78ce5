"""What each of MPI's calls does, by its name. Older versions of nsys record them as NVTX ranges, with nothing more."""

import re
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gpuledger.columns.table import Column, stacked
from gpuledger.trace.model import NO_MESSAGE, PEER_CALL, RECEIVES, SENDS, STARTING, HostEvents, Trace
from gpuledger.trace.nccl import SEND_RECV, collective_named

_SENDS = re.compile(r"MPI_I?[bsrBSR]?[sS]end$")
_RECEIVES = re.compile(r"MPI_(M?[rR]ecv|Sendrecv(_replace)?|Wait(all|any|some)?|M?[pP]robe)$")
_OTHER_COLLECTIVES = re.compile(r"MPI_(Scan|Exscan|Neighbor_\w+|Win_fence)$")


class Role(NamedTuple):
    waits_for_peers: bool
    collective: int
    message: int


def role_of(name: str) -> Role:
    """A call that only begins an exchange waits for no one. But a message is on its way from then, so a send counts."""
    if _SENDS.match(name) or _RECEIVES.match(name):
        return Role(True, SEND_RECV, SENDS if _SENDS.match(name) else RECEIVES)
    kind = collective_named(name)
    is_blocking = not name.startswith("MPI_I") and not name.endswith(("_init", "_local"))
    return Role(is_blocking and (kind not in (0, SEND_RECV) or bool(_OTHER_COLLECTIVES.match(name))), kind, NO_MESSAGE)


def peer_events(name: Column, start: Column, end: Column, thread: Column) -> tuple[HostEvents, Column]:
    """A row for each of these calls, and whether it is one to keep."""
    names, codes = np.unique(name, return_inverse=True)
    waits, collective, message = np.array([*map(role_of, names)], np.int8).reshape(-1, 3)[codes].T
    is_start = np.array([text.startswith("MPI_Init") for text in names], bool)[codes]
    kind = np.where(is_start, STARTING, PEER_CALL)
    events = HostEvents(
        kind, start, end, thread, name, collective=collective, message=message, group=np.zeros(len(name))
    )
    return events, (waits > 0) | is_start


def with_send_halves(events: HostEvents, is_send_half: Column) -> HostEvents:
    """A call that sends and receives becomes two: its first nanosecond sends, and the rest receives."""
    is_both = np.char.startswith(events.name.astype(str), "MPI_Sendrecv")
    return replace(
        events,
        start=events.start + (is_both & ~is_send_half),
        end=np.where(is_send_half, events.start + 1, np.maximum(events.end, events.start + 1 + is_both)),
        message=np.where(is_send_half, SENDS, events.message),
    )


def in_time_order(events: HostEvents) -> HostEvents:
    return events.take(np.lexsort((events.kind, events.thread, -events.end, events.start)))


def with_mpi_ranges(trace: Trace) -> Trace:
    import pyarrow.compute as pc  # slow to import, and only a reader needs it

    is_mpi = pc.starts_with(trace.range_names, "MPI:MPI_").to_numpy()
    if not is_mpi.any() or PEER_CALL in trace.host_events.kind:
        return trace
    ranges = trace.ranges.take(is_mpi[trace.ranges.name] & (trace.ranges.end >= trace.ranges.start))
    names = np.array([name.removeprefix("MPI:") for name in trace.range_names.take(ranges.name).to_pylist()], object)
    events, is_kept = peer_events(names, ranges.start, ranges.end, ranges.thread)
    events = events.take(is_kept & (events.kind == PEER_CALL))
    sending = events.take(np.array([name.startswith("MPI_Sendrecv") for name in events.name], bool))
    events = with_send_halves(stacked([events, sending]), np.arange(len(events) + len(sending)) >= len(events))
    return replace(trace, host_events=in_time_order(stacked([trace.host_events, events])))
