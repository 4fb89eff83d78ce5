"""The GPU's side of a PyTorch trace: operations, API calls, the order of streams, collectives and allocations."""

import re
import zlib
from typing import Any, NamedTuple

import numpy as np

from gpuledger.columns.grouping import group_rows
from gpuledger.columns.lookup import matching_rows
from gpuledger.columns.table import Column, stacked
from gpuledger.names.dtypes import element_bytes
from gpuledger.names.recorded import short_kernel_name
from gpuledger.trace import model
from gpuledger.trace.building import GpuModel, operations_from
from gpuledger.trace.code import HOST_MEMORY, Allocations
from gpuledger.trace.kineto.events import Collected, Columns
from gpuledger.trace.kineto.pieces import Gpu
from gpuledger.trace.model import (
    DIRECTIONS,
    MEMORY_KINDS,
    NONE,
    CollectiveFacts,
    Kernels,
    Operations,
    Orderings,
    Shapes,
)
from gpuledger.trace.nccl import SEND_RECV, collective_named

_HIP_DIRECTIONS = {1: "HtoD", 2: "DtoH"}  # by hipMemcpyKind
_TAKES_THREADS = "hipExtModuleLaunchKernel"  # its grid counts threads, and not blocks
_GPU_DEVICE_TYPES, _CPU_DEVICE_TYPE = (1, 6), 0  # CUDA and HIP
_NO_STREAM = 4294967295
_MOST_INT32 = (1 << 31) - 1


class OnGpu(NamedTuple):
    operations: Operations  # `device` is the number that the trace recorded
    kernels: Kernels
    shapes: Shapes
    collectives: CollectiveFacts


def read_operations(collected: Collected, tables: dict[str, Columns]) -> OnGpu:
    kernels, copies, memsets, calls = (tables[name] for name in ("kernels", "copies", "memsets", "calls"))
    names = list(collected.labels["kernels"])
    order = sorted(range(len(names)), key=names.__getitem__)
    shapes, shape = _shapes(collected, kernels, calls)
    parts = [
        _of_any(kernels, model.KERNEL) | {"kernel": np.argsort(order)[kernels["label"]], "shape": shape},
        _of_any(copies, model.TRANSFER) | _sizes(copies, calls) | _routes(collected, copies, calls),
        _of_any(memsets, model.MEMSET) | _sizes(memsets, calls) | _memset_targets(collected, memsets),
    ]
    named = Kernels.from_rows([(names[row], short_kernel_name(names[row])) for row in order])
    return OnGpu(operations_from(parts), named, shapes, _collectives(collected, kernels))


def _of_any(table: Columns, kind: int) -> Columns:
    ids = {name: np.maximum(table[name], 0) for name in ("correlation", "device", "stream")}
    return ids | {"start": table["start"], "end": table["end"], "kind": np.full(len(table["start"]), kind)}


def _of_call(table: Columns, calls: Columns, name: str) -> Column:
    """For each operation, this column of the call that launched it; or NONE."""
    launch = matching_rows((calls["correlation"],), (table["correlation"],))
    return np.where(table["correlation"] > 0, np.append(calls[name], NONE)[launch], NONE)


def _sizes(table: Columns, calls: Columns) -> Columns:
    size = np.where(table["bytes"] == NONE, _of_call(table, calls, "bytes"), table["bytes"])
    lacking = {"has_size": size != NONE} if (size == NONE).any() else {}
    return {"bytes": np.where(size == NONE, 0, size)} | lacking


def _position(word: str | None, known: tuple[str, ...]) -> int:
    return known.index(word if word in known else "unknown")


def _memory_kind(word: str | None) -> int:
    return _position(word and word.strip().lower().replace(" ", "_"), MEMORY_KINDS)


def _routes(collected: Collected, copies: Columns, calls: Columns) -> Columns:
    """From names such as `Memcpy HtoD (Pageable -> Device)`."""
    parts = (re.match(r"(?:Memcpy (\w+)(?: \((.*) -> (.*)\))?)?", name) for name in collected.labels["copies"])
    routes = [(_position(part[1], DIRECTIONS), _memory_kind(part[2]), _memory_kind(part[3])) for part in parts if part]
    direction, source, target = np.array(routes, np.int8).reshape(-1, 3)[copies["label"]].T.copy()
    # ROCm calls a copy DtoD if the GPU can address the host's buffer. The call knows which way it went.
    asked = np.where(direction == DIRECTIONS.index("DtoD"), _of_call(copies, calls, "kind"), NONE)
    for (kind, name), on_host in zip(_HIP_DIRECTIONS.items(), (source, target), strict=True):
        direction[asked == kind], on_host[asked == kind] = DIRECTIONS.index(name), model.UNKNOWN_MEMORY
    return {"direction": direction, "src_memory": source, "dst_memory": target}


def _memset_targets(collected: Collected, memsets: Columns) -> Columns:
    kinds = [_memory_kind(name.partition("(")[2].rstrip(")")) for name in collected.labels["memsets"]]
    return {"dst_memory": np.array(kinds, np.int8)[memsets["label"]]}


def _shapes(collected: Collected, kernels: Columns, calls: Columns) -> tuple[Shapes, Column]:
    takes_threads = _of_call(kernels, calls, "label") == collected.labels["calls"].get(_TAKES_THREADS, NONE - 1)
    use, example = group_rows(kernels["shape"], takes_threads)
    recorded = [
        (*(grid or (0, 0, 0)), *(block or (0, 0, 0)), registers or 0, shared or 0, 0)
        for grid, block, registers, shared in collected.shapes
    ]
    rows = np.array(recorded, float).reshape(-1, 9).clip(0, _MOST_INT32).astype(np.int64)[kernels["shape"][example]]
    grid, block, in_threads = rows[:, :3], np.maximum(rows[:, 3:6], 1), takes_threads[example] & (rows[:, 0] > 0)
    if (grid >= block)[in_threads].all():  # or this version of the profiler has divided already
        grid[in_threads] = -(-grid // block)[in_threads]
    distinct, shape = np.unique(rows, axis=0, return_inverse=True)
    return Shapes(*distinct.T), shape.ravel()[use]


def _collectives(collected: Collected, kernels: Columns) -> CollectiveFacts:
    def facts(name: str, group: Any, ranks: bytes, size: int, dtype: str, *elements: int | None) -> tuple[int, ...]:
        word = name.replace("_", "").replace("barrier", "allreduce")
        kind = collective_named(f"nccl{word}")
        # The trace does not name the peer of a send, so those are matched by their times.
        is_named = group is not None and kind != SEND_RECV
        communicator = 1 + zlib.crc32(f"{group} ".encode() + b"".join(ranks.split())) if is_named else 0
        # A gather's output, and a scatter's input, hold every rank's part.
        count = min((count for count in elements if count and 0 < count < 1 << 44), default=0)
        return kind, communicator, min(max(size or 0, 0), _MOST_INT32), count * (element_bytes(dtype or "") or 0)

    known = [(1, *facts(*key)) if key else (0,) * 5 for key in collected.collectives]
    is_known, *columns = np.array(known, np.int64).reshape(-1, 5)[kernels["collective"]].T
    return CollectiveFacts(np.zeros(len(is_known)), kernels["correlation"], *columns).take(is_known == 1)


def read_orderings(syncs: Columns) -> Orderings:
    """A wait names the call that recorded its event. That call's id then stands for the event."""
    stream, recorded_on = (np.where(syncs[name] == _NO_STREAM, NONE, syncs[name]) for name in ("stream", "recorded_on"))
    record, process = np.where(syncs["record"] > 0, syncs["record"], NONE), np.zeros(len(stream))
    waits = Orderings(process, syncs["correlation"], stream, record, record)
    records = Orderings(process, record, recorded_on, record, record)
    both = stacked([waits, records.take(np.unique(record, return_index=True)[1])])
    return both.take(both.correlation > 0)


def read_allocations(events: Columns, uses_gpu: bool, is_whole_program: bool) -> Allocations:
    """The GPUs' memory; or the host's, for a program that used no GPU. Its total counts only what was recorded."""
    is_on_gpu = np.isin(events["device_type"], _GPU_DEVICE_TYPES)
    kept = is_on_gpu if uses_gpu or is_on_gpu.any() else events["device_type"] == _CPU_DEVICE_TYPE
    allocations = Allocations(
        time=events["start"],
        process=np.zeros(len(kept)),
        thread=events["thread"],
        gpu=np.where(is_on_gpu, events["gpu"].clip(0, _MOST_INT32), HOST_MEMORY),
        address=events["address"],
        bytes=events["bytes"],
        allocated=np.where(is_on_gpu | is_whole_program, events["allocated"], NONE),
        reserved=np.where(is_on_gpu, events["reserved"], NONE),
    ).take(kept)
    return allocations.take(np.argsort(allocations.time, kind="stable"))


def gpu_model(gpus: list[Gpu], number: int, is_cuda: bool) -> GpuModel:
    """ROCm numbers its GPUs in two ways. If all that are described are of one model, the number does not matter."""
    alike = gpus if len({gpu.name for gpu in gpus}) == 1 else [gpu for gpu in gpus if gpu.id == number and is_cuda]
    if not alike:
        return GpuModel()
    gpu = alike[0]
    counts = gpu.num_sms, gpu.compute_major, gpu.compute_minor
    sms, major, minor = (count if count and 0 < count < 1 << 16 else 0 for count in counts)
    return GpuModel(gpu.name or "", sms, (10 * major + minor) * is_cuda)
