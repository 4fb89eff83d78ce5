"""What NCCL says of itself: in its kernels' names, and in the payloads of its NVTX ranges."""

import re
from contextlib import suppress
from functools import cache
from typing import NamedTuple

import numpy as np
import orjson

from gpuledger.columns.table import Column
from gpuledger.trace.model import Kernels, Trace

COLLECTIVES = (
    *("other", "all_reduce", "all_gather", "reduce_scatter", "all_to_all", "broadcast", "send_recv"),
    *("reduce", "gather", "scatter", "barrier", "custom"),
)
NCCL_KERNEL = re.compile(r"[nr]ccl\w*Kernel")  # of a short name; RCCL is AMD's NCCL
SEND_RECV, CUSTOM = COLLECTIVES.index("send_recv"), COLLECTIVES.index("custom")
GROUP_START, GROUP_END = "ncclGroupStart", "ncclGroupEnd"
_SPELLINGS = {"send": "send_recv", "recv": "send_recv", "bcast": "broadcast", "reduce_scatter": "reduce_scatter"}
_FIELDS = ("NCCL communicator ID", "Message size [bytes]", "Peer rank", "No. of ranks", "Rank")


class Payload(NamedTuple):
    communicator: int = 0  # the same on all of its ranks. Older versions do not give it
    bytes: int = 0
    peer: int | None = None
    size: int = 0  # this and `rank` are given where a communicator is made or destroyed
    rank: int | None = None


class NcclCall(NamedTuple):
    thread: int
    start: int
    end: int
    name: str
    payload: Payload


def is_nccl_kernel(kernels: Kernels) -> Column:
    return np.array([bool(NCCL_KERNEL.match(name)) for name in kernels.short_name], bool)


@cache
def collective_named(name: str) -> int:
    """The position in COLLECTIVES of what a kernel or a function of NCCL or MPI does."""
    known = {kind.replace("_", ""): kind for kind in COLLECTIVES[1:CUSTOM]} | _SPELLINGS
    found = re.match(
        f"(?:nccl(?:[a-z]*kernel_)?|mpi_i?)({'|'.join(sorted(known, key=len, reverse=True))})", name.lower()
    )
    return COLLECTIVES.index(known[found[1]]) if found else 0


def nccl_calls(trace: Trace) -> list[NcclCall]:
    """By thread and start. Their domain has no name if it was made before the capture began."""
    import pyarrow.compute as pc  # slow to import, and only a reader needs it

    is_nccl = pc.match_substring_regex(trace.range_names, r"(^|:)nccl[A-Z]\w*$").to_numpy()
    ranges = trace.ranges.take(np.flatnonzero(is_nccl[trace.ranges.name]))
    names = (name.rpartition(":")[2] for name in trace.range_names.take(ranges.name).to_pylist())
    payloads = {text: _parsed(text) for text in set(ranges.payload)}
    times = ranges.thread.tolist(), ranges.start.tolist(), ranges.end.tolist()
    calls = map(NcclCall, *times, names, map(payloads.__getitem__, ranges.payload))
    return sorted(calls, key=lambda call: (call.thread, call.start, -call.end))


def _parsed(text: str) -> Payload:
    with suppress(orjson.JSONDecodeError, AttributeError):
        fields = orjson.loads(text)
        communicator, size_in_bytes, peer, size, rank = (
            value if type(value := fields.get(name)) is int else None for name in _FIELDS
        )
        is_placed = rank is not None and size is not None and 0 <= rank < size < 1 << 30
        return Payload(
            communicator=(communicator or 0) % (1 << 63),
            bytes=size_in_bytes if size_in_bytes and 0 < size_in_bytes < 1 << 44 else 0,
            peer=peer,
            size=(size or 0) * is_placed,
            rank=rank if is_placed else None,
        )
    return Payload()
