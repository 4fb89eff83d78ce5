"""The big tables of a SQLite export: operations, API calls and NVTX events. Ids are still Nsight's own here."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import orjson
import pyarrow as pa
import pyarrow.compute as pc

from gpuledger.columns.grouping import factorize, group_rows, positions_in
from gpuledger.columns.table import Column
from gpuledger.common.errors import InputError
from gpuledger.names.recorded import short_kernel_name
from gpuledger.trace import model
from gpuledger.trace.building import SHAPE_COLUMNS, number_shapes, operations_from
from gpuledger.trace.calls import call_name
from gpuledger.trace.model import NO_TIME, NONE, Calls, Kernels, Operations, Ranges, Shapes
from gpuledger.trace.sqlite.database import Database, Field
from gpuledger.trace.sqlite.graph_nodes import CapturedNodes
from gpuledger.trace.sqlite.ids import ID_BITS
from gpuledger.trace.sqlite.payloads import read_payloads

KERNELS, COPIES, MEMSETS, GRAPHS, CALLS = (
    f"CUPTI_ACTIVITY_KIND_{name}" for name in ("KERNEL", "MEMCPY", "MEMSET", "GRAPH_TRACE", "RUNTIME")
)
NVTX = "NVTX_EVENTS"
MARK, DOMAIN_CREATED = 34, 75
PUSH_POP_TYPES, START_END_TYPES = (59, 70), (60, 71)  # the second of each is from NVTXT files
MOST_DEVICES = 1 << 12
CHILD_MARK_PREFIX = "gpuledger.child/1 "
UNNAMED = "(unnamed)"
# fmt: off
COPY_KINDS = {
    1: "HtoD", 2: "DtoH", 3: "HtoA", 4: "AtoH", 5: "AtoA", 6: "AtoD", 7: "DtoA", 8: "DtoD", 9: "HtoH", 10: "PtoP",
    11: "UnifiedHtoD", 12: "UnifiedDtoH", 13: "UnifiedDtoD",
}
MEMORY_KINDS = {
    0: "pageable", 1: "pinned", 2: "device", 3: "array", 4: "managed", 5: "device_static", 6: "managed_static",
}
# fmt: on
# 3 is the driver's own guess at what a fault will need next, and 5 a move after many remote accesses.
MIGRATION_CAUSES = {1: model.PREFETCH, 4: model.EVICTION} | dict.fromkeys((2, 3, 5), model.PAGE_FAULT)
_TIMES = {"start": Field("start", if_null=NO_TIME), "end": Field("end", if_null=NO_TIME)}
_ON_GPU = _TIMES | {
    "process": Field("globalPid"),
    "correlation": Field("correlationId"),
    "stream": Field("streamId"),
    "device": Field("deviceId", np.int32, if_null=NONE, if_absent=0),
}
_SHAPE = (
    *("gridX", "gridY", "gridZ", "blockX", "blockY", "blockZ"),
    *("registersPerThread", "staticSharedMemory", "dynamicSharedMemory"),
)


class Strings(NamedTuple):
    ids: Column  # sorted
    values: pa.Array

    def look_up(self, ids: Column) -> pa.Array:
        rows = positions_in(self.ids, ids)
        return self.values.take(pa.array(rows, mask=rows < 0)).fill_null(UNNAMED)


def read_strings(database: Database) -> Strings:
    columns, values = database.columns("StringIds", {"id": Field("id", if_null=NONE)}, text="value")
    ids, first = np.unique(columns["id"], return_index=True)
    return Strings(ids, values.combine_chunks().take(columns["value"][first]))


class RecordedOperations(NamedTuple):
    operations: Operations  # `process` indexes `processes`, and `device` is the number that nsys recorded
    processes: Column
    kernels: Kernels
    shapes: Shapes


def read_operations(database: Database, strings: Strings, nodes: CapturedNodes) -> RecordedOperations:
    launches, kernels, shapes = _read_kernels(database, strings)
    by_kind = {
        model.KERNEL: launches,
        model.TRANSFER: _read_copies(database),
        model.MEMSET: _read_memsets(database),
        model.GRAPH: database.columns(GRAPHS, _ON_GPU)[0],
    }
    if any(((part["device"] < 0) | (part["device"] > MOST_DEVICES)).any() for part in by_kind.values()):
        raise InputError(
            f"{database.path}: is damaged: an operation's deviceId is missing or impossible. "
            "Export the report again with nsys."
        )
    for kind, table in ((model.KERNEL, KERNELS), (model.TRANSFER, COPIES), (model.MEMSET, MEMSETS)):
        if nodes.times and database.has_values(table, "graphNodeId"):
            ids, _ = database.columns(table, {"node": Field("graphNodeId")})
            by_kind[kind]["node"] = nodes.rows_of(by_kind[kind]["process"], ids["node"])
    processes = factorize(np.concatenate([factorize(part["process"]).values for part in by_kind.values()])).values
    parts: list[dict[str, Any]] = [
        part
        | {"kind": np.full(len(part["start"]), kind, np.int8), "process": np.searchsorted(processes, part["process"])}
        for kind, part in by_kind.items()
    ]
    return RecordedOperations(operations_from(parts), processes, kernels, shapes)


def _read_kernels(database: Database, strings: Strings) -> tuple[dict[str, Column], Kernels, Shapes]:
    wanted = _ON_GPU | {name: Field(source, np.int32) for name, source in zip(SHAPE_COLUMNS, _SHAPE, strict=True)}
    wanted |= {
        "full": Field("demangledName", if_null=NONE),
        "short": Field("shortName", if_null=NONE),
    }
    columns, _ = database.columns(KERNELS, wanted)
    shapes, shape = number_shapes([columns[name] for name in SHAPE_COLUMNS])
    kernels, kernel = _name_kernels(columns["full"], columns["short"], strings)
    return {name: columns[name] for name in _ON_GPU} | {"kernel": kernel, "shape": shape}, kernels, shapes


def _name_kernels(full_ids: Column, short_ids: Column, strings: Strings) -> tuple[Kernels, Column]:
    codes, ids = factorize(np.where(full_ids >= 0, full_ids, short_ids))
    short_of_id = np.full(len(ids), NONE)
    np.maximum.at(short_of_id, codes, short_ids)
    full_names, short_names = strings.look_up(ids).to_pylist(), strings.look_up(short_of_id).to_pylist()
    short_of = {
        full: short_kernel_name(full) if short == UNNAMED else short
        for full, short in sorted(zip(full_names, short_names, strict=True))
    }
    position = {name: index for index, name in enumerate(short_of)}
    return Kernels.from_rows(list(short_of.items())), np.array([position[name] for name in full_names], np.int32)[codes]


def _read_copies(database: Database) -> dict[str, Column]:
    wanted = _ON_GPU | {"bytes": Field("bytes", if_null=NONE), "count": Field("copyCount", np.int32)}
    wanted |= {"direction": Field("copyKind", if_null=NONE)}
    wanted |= {
        "src_memory": Field("srcKind", if_null=NONE),
        "dst_memory": Field("dstKind", if_null=NONE),
    }
    columns, _ = database.columns(COPIES, wanted | {"cause": Field("migrationCause", np.int8)})
    if (cause := columns.pop("cause")).any():
        columns["migration_cause"] = np.select(
            [cause == code for code in MIGRATION_CAUSES], [*MIGRATION_CAUSES.values()]
        )
    return columns | {
        "count": np.where(columns["count"] == 0, 1, columns["count"]),
        "direction": _translated(columns["direction"], COPY_KINDS, model.DIRECTIONS),
        "src_memory": _translated(columns["src_memory"], MEMORY_KINDS, model.MEMORY_KINDS),
        "dst_memory": _translated(columns["dst_memory"], MEMORY_KINDS, model.MEMORY_KINDS),
    }


def _read_memsets(database: Database) -> dict[str, Column]:
    wanted = _ON_GPU | {
        "bytes": Field("bytes", if_null=NONE, if_absent=0),
        "dst_memory": Field("memKind", if_null=NONE),
    }
    columns, _ = database.columns(MEMSETS, wanted)
    return columns | {"dst_memory": _translated(columns["dst_memory"], MEMORY_KINDS, model.MEMORY_KINDS)}


def _translated(recorded: Column, meanings: dict[int, str], ours: tuple[str, ...]) -> Column:
    codes, values = factorize(recorded)
    return np.array([ours.index(meanings.get(value, "unknown")) for value in values.tolist()], np.int8)[codes]


class RecordedCalls(NamedTuple):
    calls: Calls  # `thread` indexes `threads`
    threads: Column
    names: list[str]


def read_calls(database: Database, strings: Strings) -> RecordedCalls:
    wanted = _TIMES | {
        "thread": Field("globalTid"),
        "correlation": Field("correlationId"),
        "name": Field("nameId", if_null=NONE),
        "result": Field("returnValue", np.int32),
        "stack": Field("callchainId" if database.has("CUDA_CALLCHAINS") else "", np.int32, NONE),
    }
    columns, _ = database.columns(CALLS, wanted)
    (thread, threads), (name, name_ids) = _number_threads(columns["thread"]), factorize(columns["name"])
    names = [call_name(text) for text in strings.look_up(name_ids).to_pylist()]
    return RecordedCalls(Calls(**columns | {"thread": thread, "name": name}), threads, names)


def _number_threads(packed: Column) -> tuple[Column, Column]:
    """Each row's position among the distinct threads; NONE where no thread can have its id."""
    thread, threads = factorize(packed)
    impossible = int((threads <= 0).sum())
    return (np.maximum(thread - impossible, NONE), threads[impossible:]) if impossible else (thread, threads)


class RecordedMark(NamedTuple):
    time: int
    thread: int
    name: str
    parent: str
    offset_ns: int
    duration_ns: int


class RecordedRanges(NamedTuple):
    ranges: Ranges  # `thread` indexes `threads`
    threads: Column
    names: pa.ChunkedArray
    child_marks: list[RecordedMark]


def read_ranges(database: Database, strings: Strings) -> RecordedRanges:
    wanted = _TIMES | {
        "thread": Field("globalTid"),
        "type": Field("eventType", np.int16),
        "domain": Field("domainId", np.int32),
        "text_id": Field("textId", np.int32, NONE),
        "end_thread": Field("endGlobalTid"),
    }
    events, names = database.columns(NVTX, wanted, text="text")
    name, names = _with_registered_strings(events.pop("text"), events.pop("text_id"), names, strings)
    name, names = _with_domains(events, name, names)

    marks, kind = _child_marks(events, name, names), events["type"]
    # `np.isin` builds a table for integers, which takes many times as long as these comparisons.
    is_start_end = (kind == START_END_TYPES[0]) | (kind == START_END_TYPES[1])
    is_range = is_start_end | (kind == PUSH_POP_TYPES[0]) | (kind == PUSH_POP_TYPES[1])
    style = np.where(is_start_end, np.int8(model.START_END), np.int8(model.PUSH_POP))
    style[(events["end_thread"] != 0) & (events.pop("end_thread") != events["thread"])] = model.HANDED_OVER
    rows = slice(None) if is_range.all() else is_range
    thread, threads = _number_threads(events.pop("thread")[rows])
    ranges = Ranges(
        start=events.pop("start")[rows],
        end=events.pop("end")[rows],
        thread=thread,
        name=name[rows],
        style=style[rows],
        is_cut=np.zeros(len(thread), bool),
    )
    if (payloads := read_payloads(database, NVTX)) is not None:
        ranges = replace(ranges, payload=payloads[rows])
    return RecordedRanges(ranges, threads, names, marks)


def _with_registered_strings(
    name: Column, text_ids: Column, texts: pa.ChunkedArray, strings: Strings
) -> tuple[Column, pa.ChunkedArray]:
    """Each event's index into the returned names. A name is in the row itself, or else in StringIds."""
    registered = np.flatnonzero(text_ids >= 0)
    if not registered.size:
        return name, texts
    registered = registered[pc.binary_length(texts).to_numpy()[name[registered]] == 0]
    codes, ids = factorize(text_ids[registered])
    name[registered] = len(texts) + codes
    return name, pa.chunked_array([*texts.chunks, strings.look_up(ids)])


def _with_domains(events: dict[str, Column], name: Column, names: pa.ChunkedArray) -> tuple[Column, pa.ChunkedArray]:
    """Prefixes `domain:` to names in named domains, whose ids hold only within a process."""
    rows = np.flatnonzero((events["domain"] != 0) & (events["type"] != DOMAIN_CREATED))
    if not rows.size:
        return name, names

    def domain_of(row: int) -> tuple[int, int]:
        return int(events["thread"][row]) >> ID_BITS, int(events["domain"][row])

    created = {
        domain_of(row): names[name[row]].as_py() for row in np.flatnonzero(events["type"] == DOMAIN_CREATED).tolist()
    }
    codes, example = group_rows(events["thread"][rows] >> ID_BITS, events["domain"][rows])
    labels = [created.get(domain, f"domain {domain[1]}") for domain in map(domain_of, rows[example].tolist())]
    pair, example = group_rows(codes, name[rows])
    colon = pa.scalar(":", pa.large_string())
    prefixes = pa.array(labels, colon.type).take(codes[example])
    prefixed = pc.binary_join_element_wise(prefixes, names.take(name[rows[example]]), colon)
    renumbered = name.copy()
    renumbered[rows] = len(names) + pair
    return renumbered, pa.chunked_array([*names.chunks, *prefixed.chunks])


def _child_marks(events: dict[str, Column], name: Column, names: pa.ChunkedArray) -> list[RecordedMark]:
    rows = np.flatnonzero((events["type"] == MARK) & (events["thread"] > 0) & (events["start"] != NO_TIME))
    if not rows.size:
        return []
    texts, marks = names.take(name[rows]), []
    for index in np.flatnonzero(pc.starts_with(texts, CHILD_MARK_PREFIX).to_numpy(zero_copy_only=False)):
        try:
            child, parent, offset, duration = orjson.loads(texts[index].as_py().removeprefix(CHILD_MARK_PREFIX))
            time, thread = int(events["start"][rows[index]]), int(events["thread"][rows[index]])
            marks.append(
                RecordedMark(time, thread, str(child), str(parent), *np.array([offset, duration], np.int64).tolist())
            )
        except (ValueError, TypeError, OverflowError):
            continue  # not written by our helper, so an ordinary mark
    return sorted(marks)
