"""What nsys records with --cuda-memory-usage: the calls that allocate and free device memory."""

from collections.abc import Mapping

import numpy as np

from gpuledger.columns.grouping import group_rows, rows_by_group
from gpuledger.columns.lookup import Lookup, matching_rows
from gpuledger.trace.building import ProcessKey
from gpuledger.trace.code import Allocations
from gpuledger.trace.model import NONE, Calls, Operations, Threads
from gpuledger.trace.sqlite.database import Database, Field
from gpuledger.trace.sqlite.details import devices_used
from gpuledger.trace.sqlite.ids import process_of

_FIELDS = {
    "time": Field("start"),
    "process": Field("globalPid"),
    "device": Field("deviceId", np.int32),
    "address": Field("address"),
    "bytes": Field("bytes"),
    "kind": Field("memKind", np.int8, NONE),
    "is_free": Field("memoryOperationType", np.int8),
    "correlation": Field("correlationId"),
}
_ON_THE_DEVICE = (2, 3, 5)  # device memory, arrays and static variables. Managed memory need not be there


def read_allocations(
    database: Database, processes: Mapping[ProcessKey, int], threads: Threads, calls: Calls, operations: Operations
) -> Allocations:
    rows, _ = database.columns("CUDA_GPU_MEMORY_USAGE_EVENTS", _FIELDS)
    if not len(rows["time"]):
        return Allocations.from_rows()
    use, example = group_rows(rows["process"], rows["device"])
    users = list(map(process_of, rows["process"][example].tolist()))
    gpus = devices_used(database, users, rows["device"][example].tolist())
    process = np.array([processes.get(user, NONE) for user in users], np.int32)[use]
    call = matching_rows((threads.process[calls.thread], calls.correlation), (process, rows["correlation"]))
    events = Allocations(
        time=rows["time"],
        process=process,
        thread=np.where(rows["correlation"] > 0, np.append(calls.thread, NONE)[call], NONE),
        gpu=np.array([gpu.number for gpu in gpus], np.int32)[use],
        address=rows["address"],
        bytes=np.where(rows["is_free"] == 1, -rows["bytes"], rows["bytes"]),
        allocated=np.full(len(process), NONE),
    ).take(np.isin(rows["kind"], _ON_THE_DEVICE) & (process != NONE) & (rows["bytes"] > 0))
    events = events.take(np.argsort(events.time, kind="stable"))
    for own in rows_by_group(np.arange(len(events)), events.process, events.gpu):
        if _is_from_the_start(events.take(own), operations):
            events.allocated[own] = np.cumsum(events.bytes[own])
    return events


def _is_from_the_start(events: Allocations, operations: Operations) -> bool:
    """A capture that began in mid-run frees memory that it never saw allocated, or has work before any allocation."""
    address, made, freed = group_rows(events.address).codes, events.bytes > 0, events.bytes < 0
    earlier = Lookup(address[made], np.flatnonzero(made)).last(address[freed], np.flatnonzero(freed))
    is_early = (operations.process == events.process[0]) & (operations.start < events.time[0])
    return not (earlier == NONE).any() and not (is_early & (operations.end > operations.start)).any()
