"""Reads the events of an `nsys export` SQLite file."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from gpuledger.errors import InputError
from gpuledger.trace import model, sqlite_details
from gpuledger.trace.database import DATABASE_ERRORS, Database
from gpuledger.trace.model import ID_BITS, Column, Layout, Note, Trace, frame
from gpuledger.trace.names import call_name, short_kernel_name
from gpuledger.wording import counted

CALLS, NVTX = "CUPTI_ACTIVITY_KIND_RUNTIME", "NVTX_EVENTS"
RANGE_EVENT_TYPES, DOMAIN_CREATED = (59, 60, 70, 71), 75
_ON_GPU = {
    "start": "start",
    "end": "end",
    "device": "deviceId",
    "stream": "streamId",
    "process": "globalPid",
    "correlation": "correlationId",
}
_SHAPE = "gridX gridY gridZ blockX blockY blockZ registersPerThread staticSharedMemory dynamicSharedMemory".split()  # noqa: SIM905
OPERATION_TABLES = {
    model.KERNEL: ("CUPTI_ACTIVITY_KIND_KERNEL", dict(zip(model.SHAPE_COLUMNS, _SHAPE, strict=True))),
    model.TRANSFER: (
        "CUPTI_ACTIVITY_KIND_MEMCPY",
        {"bytes": "bytes", "count": "copyCount", "direction": "copyKind", "src_memory": "srcKind"}
        | {"dst_memory": "dstKind"},
    ),
    model.MEMSET: ("CUPTI_ACTIVITY_KIND_MEMSET", {"bytes": "bytes", "dst_memory": "memKind"}),
    model.GRAPH: ("CUPTI_ACTIVITY_KIND_GRAPH_TRACE", {}),
}
# Without these a table cannot be read; going on would report its work as zero.
REQUIRED_COLUMNS = {table: ["start", "end"] for table, _ in OPERATION_TABLES.values()} | {
    "CUPTI_ACTIVITY_KIND_MEMCPY": ["start", "end", "bytes"],
    CALLS: ["start", "end", "globalTid", "correlationId"],
    NVTX: ["start", "end", "eventType", "globalTid"],
}


class Strings(NamedTuple):
    ids: pd.Index
    values: pa.Array

    def look_up(self, ids: Column) -> pa.Array:
        rows = self.ids.get_indexer(pd.Index(ids))
        return self.values.take(pa.array(rows, mask=rows < 0)).fill_null("(unnamed)")


def read_sqlite(path: Path) -> Trace:
    try:
        database = Database(path)
        _check_schema(database)
        return _read(database)
    except DATABASE_ERRORS as error:
        raise InputError(
            f"{path}: the SQLite file is damaged or cut short ({error}). Copy it again, or export it again with nsys."
        ) from None


def _check_schema(database: Database) -> None:
    ((pages,),), ((page_size,),) = database.rows("PRAGMA page_count"), database.rows("PRAGMA page_size")
    if database.path.stat().st_size < pages * page_size:
        raise OSError("its last page is incomplete")
    if not database.tables.keys() & {"StringIds", "META_DATA_EXPORT", "EXPORT_META_DATA", *REQUIRED_COLUMNS}:
        raise InputError(
            f"{database.path}: is a SQLite file, but not an Nsight Systems export. "
            "Make one with `nsys export --type sqlite REPORT`, or pass the report itself."
        )
    for table, columns in REQUIRED_COLUMNS.items():
        if database.has(table) and not database.has(table, *columns):
            missing = ", ".join(sorted(set(columns) - database.tables[table]))
            raise InputError(f"{database.path}: table {table} lacks {missing}. Export the report again with nsys.")


def _read(database: Database) -> Trace:
    trace = Trace()
    # SQLite and Arrow release the GIL, so the big tables are read side by side.
    with ThreadPoolExecutor(3) as pool:
        strings = _read_strings(database)
        readers = [pool.submit(read, database, strings, trace) for read in (_add_ranges, _add_operations, _add_calls)]
        for reader in readers:
            reader.result()
    sqlite_details.add_details(database, trace)
    return trace


def _read_strings(database: Database) -> Strings:
    columns, values = database.columns("StringIds", {"id": ("id", np.int64, -1)}, text="value")
    ids, first = np.unique(columns["id"], return_index=True)
    index = pd.Index(ids)
    index.get_indexer(index[:1])  # builds its hash table now, which is not safe to do from several threads
    return Strings(index, values.combine_chunks().take(first))


def _wanted(layout: Layout, sources: dict[str, str]) -> dict[str, tuple[str, type, int]]:
    return {name: (source, *layout[name]) for name, source in sources.items()}


def _add_operations(database: Database, strings: Strings, trace: Trace) -> None:
    parts = []
    for kind, (table, sources) in OPERATION_TABLES.items():
        wanted = _wanted(model.OPERATION_COLUMNS, _ON_GPU | sources)
        if kind == model.KERNEL:
            wanted |= {"full": ("demangledName", np.int64, -1), "short": ("shortName", np.int64, -1)}
        part, _ = database.columns(table, wanted)
        part["kind"] = np.broadcast_to(kind, len(part["start"]))
        part["process"] = part["process"] >> ID_BITS
        if kind == model.KERNEL:
            part["name"] = _name_kernels(part.pop("full"), part.pop("short"), strings, trace)
        if kind == model.TRANSFER:
            part["count"] = np.maximum(part["count"], 1)
            part["direction"] = _known(part["direction"], len(model.DIRECTIONS), 0)
        for side in {"src_memory", "dst_memory"} & part.keys():
            part[side] = _known(part[side], len(model.MEMORY_KINDS), model.UNKNOWN_MEMORY)
        parts.append(part)
    trace.operations = frame(model.OPERATION_COLUMNS, *parts)


def _known(codes: Column, count: int, unknown: int) -> Column:
    return np.where((codes >= 0) & (codes < count), codes, unknown)


def _name_kernels(full_ids: Column, short_ids: Column, strings: Strings, trace: Trace) -> Column:
    row_to_id, ids = pd.factorize(np.where(full_ids >= 0, full_ids, short_ids), size_hint=1024)
    short_of_id = np.full(len(ids), -1)
    np.maximum.at(short_of_id, row_to_id, short_ids)
    full_names, short_names = strings.look_up(ids).to_pylist(), strings.look_up(short_of_id).to_pylist()
    short_of = {
        full: short_kernel_name(full) if short == "(unnamed)" else short
        for full, short in sorted(zip(full_names, short_names, strict=True))
    }
    trace.kernel_names, trace.kernel_short_names = list(short_of), list(short_of.values())
    position = {name: index for index, name in enumerate(short_of)}
    return np.array([position[name] for name in full_names], np.int32)[row_to_id]


def _add_calls(database: Database, strings: Strings, trace: Trace) -> None:
    sources = {"start": "start", "end": "end", "thread": "globalTid", "correlation": "correlationId"}
    sources |= {"result": "returnValue"} | ({"callchain": "callchainId"} if database.has("CUDA_CALLCHAINS") else {})
    calls, _ = database.columns(CALLS, _wanted(model.CALL_COLUMNS, sources) | {"name": ("nameId", np.int64, -1)})
    calls["name"], ids = pd.factorize(calls["name"], size_hint=1024)
    trace.call_names = [call_name(name) for name in strings.look_up(ids).to_pylist()]
    trace.calls = frame(model.CALL_COLUMNS, calls)


def _add_ranges(database: Database, strings: Strings, trace: Trace) -> None:
    wanted = _wanted(model.RANGE_COLUMNS, {"start": "start", "end": "end", "thread": "globalTid"})
    wanted |= {"type": ("eventType", np.int16, 0), "domain": ("domainId", np.int64, 0)}
    wanted |= {"text_id": ("textId", np.int64, -1), "end_thread": ("endGlobalTid", np.int64, 0)}
    events, names = database.columns(NVTX, wanted, text="text")
    name, names = _with_registered_strings(events["text_id"], names, strings)
    name, names = _with_domains(events, name, names)
    trace.child_marks = sqlite_details.child_marks(events, name, names)

    is_range = np.isin(events["type"], RANGE_EVENT_TYPES)
    changes_thread = is_range & (events["end_thread"] != 0) & (events["end_thread"] != events["thread"])
    if changes_thread.any():
        ranges = counted(int(changes_thread.sum()), "NVTX range")
        message = f"{ranges} ended on another thread than it began on. Such ranges are not scopes."
        trace.notes.append(Note("cross_thread_ranges", message))
    kept = is_range & ~changes_thread
    part = {key: events.pop(key)[kept] for key in ("start", "end", "thread")} | {"name": name[kept]}
    trace.ranges, trace.range_names = frame(model.RANGE_COLUMNS, part), names


def _with_registered_strings(
    text_ids: Column, texts: pa.ChunkedArray, strings: Strings
) -> tuple[Column, pa.ChunkedArray]:
    """Each event's index into the returned names. A name is in the row itself, or else in StringIds."""
    name = np.arange(len(texts), dtype=np.int32)
    registered = np.flatnonzero((text_ids >= 0) & (pc.binary_length(texts).to_numpy() == 0))
    if not registered.size:
        return name, texts
    codes, ids = pd.factorize(text_ids[registered])
    name[registered] = len(texts) + codes
    return name, pa.chunked_array([*texts.chunks, strings.look_up(ids)])


def _with_domains(events: dict[str, Column], name: Column, names: pa.ChunkedArray) -> tuple[Column, pa.ChunkedArray]:
    """Prefixes `domain:` to names in named domains, whose ids hold only within a process."""
    rows = np.flatnonzero((events["domain"] != 0) & (events["type"] != DOMAIN_CREATED))
    if not rows.size:
        return name, names
    created = {
        (int(events["thread"][row]) >> ID_BITS, int(events["domain"][row])): names[name[row]].as_py()
        for row in np.flatnonzero(events["type"] == DOMAIN_CREATED)
    }
    codes, domains = pd.MultiIndex.from_arrays([events["thread"][rows] >> ID_BITS, events["domain"][rows]]).factorize()
    prefixes = pa.array([created.get(domain, f"domain {domain[1]}") for domain in domains], pa.large_string())
    colon = pa.scalar(":", pa.large_string())
    prefixed = pc.binary_join_element_wise(prefixes.take(codes), names.take(name[rows]), colon)
    name[rows] = len(names) + np.arange(len(rows))
    return name, pa.chunked_array([*names.chunks, *prefixed.chunks])
