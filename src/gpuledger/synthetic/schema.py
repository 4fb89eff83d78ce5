"""Writes rows as an nsys export does, closely enough for the real `nsys stats` to read them."""

import sqlite3
from collections.abc import Mapping
from contextlib import closing
from pathlib import Path
from typing import Any

_ON_GPU = "start end deviceId contextId greenContextId streamId correlationId globalPid"
COLUMNS = {
    "CUPTI_ACTIVITY_KIND_KERNEL": f"{_ON_GPU} demangledName shortName mangledName registersPerThread gridX gridY gridZ "
    "blockX blockY blockZ staticSharedMemory dynamicSharedMemory graphNodeId",
    "CUPTI_ACTIVITY_KIND_MEMCPY": f"{_ON_GPU} bytes copyKind srcKind dstKind graphNodeId copyCount migrationCause",
    "CUPTI_ACTIVITY_KIND_MEMSET": f"{_ON_GPU} value bytes graphNodeId memKind",
    "CUPTI_ACTIVITY_KIND_GRAPH_TRACE": f"{_ON_GPU} graphId graphExecId",
    "CUPTI_ACTIVITY_KIND_RUNTIME": "start end eventClass globalTid correlationId nameId returnValue callchainId",
    "NVTX_EVENTS": "start end eventType rangeId category color text globalTid endGlobalTid textId domainId "
    "uint64Value int64Value doubleValue jsonText",
}
_TEXT_COLUMNS = {"text", "name", "label", "jsonText"}
# Nsight's own codes and labels, written out here and not taken from the reader, so that a test can catch it out.
COPY_KINDS = {
    "unknown": (0, "Unknown"),
    "HtoD": (1, "Host-to-Device"),
    "DtoH": (2, "Device-to-Host"),
    "HtoA": (3, "Host-to-Array"),
    "AtoH": (4, "Array-to-Host"),
    "AtoA": (5, "Array-to-Array"),
    "AtoD": (6, "Array-to-Device"),
    "DtoA": (7, "Device-to-Array"),
    "DtoD": (8, "Device-to-Device"),
    "HtoH": (9, "Host-to-Host"),
    "PtoP": (10, "Peer-to-Peer"),
    "UnifiedHtoD": (11, "Unified Host-to-Device"),
    "UnifiedDtoH": (12, "Unified Device-to-Host"),
    "UnifiedDtoD": (13, "Unified Device-to-Device"),
}
MEMORY_KINDS = {
    "pageable": (0, "Pageable"),
    "pinned": (1, "Pinned"),
    "device": (2, "Device"),
    "array": (3, "Array"),
    "managed": (4, "Managed"),
    "device_static": (5, "Device Static"),
    "managed_static": (6, "Managed Static"),
    "unknown": (7, "Unknown"),
}


def write_sqlite(path: Path, tables: Mapping[str, list[dict[str, Any]]]) -> None:
    about = {"GPULEDGER_SYNTHETIC": "1", "EXPORT_SCHEMA_VERSION": "3.20.2"}
    about |= {
        "EXPORT_SCHEMA_VERSION_MAJOR": "3",
        "EXPORT_SCHEMA_VERSION_MINOR": "20",
        "EXPORT_SCHEMA_VERSION_MICRO": "2",
    }
    fixed: dict[str, list[dict[str, Any]]] = {
        "META_DATA_EXPORT": [{"name": name, "value": value} for name, value in about.items()],
        "ENUM_CUDA_MEMCPY_OPER": [
            {"id": code, "name": name, "label": label} for name, (code, label) in COPY_KINDS.items()
        ],
        "ENUM_CUDA_MEM_KIND": [
            {"id": code, "name": name, "label": label} for name, (code, label) in MEMORY_KINDS.items()
        ],
    }
    path.unlink(missing_ok=True)
    with closing(sqlite3.connect(path)) as database, database:
        database.executescript("PRAGMA synchronous = OFF; PRAGMA journal_mode = OFF; BEGIN")
        for table, rows in (fixed | dict(tables)).items():
            if not rows:
                continue  # nsys creates a table only when it has rows
            columns = COLUMNS[table].split() if table in COLUMNS else list(rows[0])
            is_text = [name in _TEXT_COLUMNS or isinstance(rows[0].get(name), str) for name in columns]
            typed = (f'"{name}" {"TEXT" if text else "INTEGER"}' for name, text in zip(columns, is_text, strict=True))
            database.execute(f"CREATE TABLE {table} ({', '.join(typed)})")
            values = ([row.get(name) for name in columns] for row in rows)
            database.executemany(f"INSERT INTO {table} VALUES ({', '.join('?' * len(columns))})", values)
