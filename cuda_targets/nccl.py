"""The few NCCL calls that late_rank.py makes. PyCUDA has none, so they go through ctypes."""

import ctypes
import os
import time
from pathlib import Path
from typing import Any

FLOAT32, SUM = 7, 0
PATIENCE_SECONDS = 60
library = ctypes.CDLL("libnccl.so.2")


class UniqueId(ctypes.Structure):
    _fields_ = [("internal", ctypes.c_ubyte * 128)]


def call(name: str, *arguments: Any) -> None:
    if status := getattr(library, name)(*arguments):
        raise RuntimeError(f"{name} failed with status {status}. Set NCCL_DEBUG=WARN to see why.")


def join(rank: int, size: int, meeting: Path) -> ctypes.c_void_p:
    """A communicator of all ranks. Rank 0 leaves its id in the file `meeting`, where the others look for it."""
    unique = UniqueId()
    if rank == 0:
        call("ncclGetUniqueId", ctypes.byref(unique))
        draft = meeting.with_name(f"{meeting.name}.{os.getpid()}")
        draft.write_bytes(bytes(unique))
        draft.replace(meeting)
    else:
        deadline = time.monotonic() + PATIENCE_SECONDS
        while not meeting.exists() and time.monotonic() < deadline:
            time.sleep(0.01)
        unique = UniqueId.from_buffer_copy(meeting.read_bytes())
    communicator = ctypes.c_void_p()
    call("ncclCommInitRank", ctypes.byref(communicator), size, unique, rank)
    if rank == 0:
        meeting.unlink()
    return communicator


def all_reduce(communicator: ctypes.c_void_p, memory: Any, floats: int, stream: Any) -> None:
    address = ctypes.c_void_p(int(memory))
    count = ctypes.c_size_t(floats)
    call("ncclAllReduce", address, address, count, FLOAT32, SUM, communicator, ctypes.c_void_p(stream.handle))


def leave(communicator: ctypes.c_void_p) -> None:
    call("ncclCommDestroy", communicator)
