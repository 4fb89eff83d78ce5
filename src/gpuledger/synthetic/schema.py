"""Writes rows as an nsys export does, closely enough for the real `nsys stats` to read them."""

import re
import sqlite3
from collections.abc import Mapping
from contextlib import closing
from pathlib import Path
from typing import Any

from gpuledger.trace.model import DIRECTIONS, MEMORY_KINDS
from gpuledger.trace.sqlite_details import SYNTHETIC_KEY

_ON_GPU = "start end deviceId contextId greenContextId streamId correlationId globalPid"
COLUMNS = {
    "CUPTI_ACTIVITY_KIND_KERNEL": f"{_ON_GPU} demangledName shortName mangledName registersPerThread gridX gridY gridZ "
    "blockX blockY blockZ staticSharedMemory dynamicSharedMemory graphNodeId",
    "CUPTI_ACTIVITY_KIND_MEMCPY": f"{_ON_GPU} bytes copyKind srcKind dstKind graphNodeId copyCount",
    "CUPTI_ACTIVITY_KIND_MEMSET": f"{_ON_GPU} value bytes graphNodeId memKind",
    "CUPTI_ACTIVITY_KIND_GRAPH_TRACE": f"{_ON_GPU} graphId graphExecId",
    "CUPTI_ACTIVITY_KIND_RUNTIME": "start end eventClass globalTid correlationId nameId returnValue callchainId",
    "NVTX_EVENTS": "start end eventType rangeId category color text globalTid endGlobalTid textId domainId",
}
_TEXT_COLUMNS = {"text", "name", "label"}
_PLACES = {"H": "Host", "D": "Device", "A": "Array", "P": "Peer"}


def direction_label(direction: str) -> str:
    """`HtoD` is `Host-to-Device` to nsys."""
    spelled = re.sub(r"(\w)to(\w)$", lambda match: f" {_PLACES[match[1]]}-to-{_PLACES[match[2]]}", direction)
    return spelled.strip().replace("unknown", "Unknown")


def memory_label(kind: str) -> str:
    return kind.replace("_", " ").title()


def write_sqlite(path: Path, tables: Mapping[str, list[dict[str, Any]]]) -> None:
    about = {SYNTHETIC_KEY: "1", "EXPORT_SCHEMA_VERSION": "3.20.2"}
    about |= {
        "EXPORT_SCHEMA_VERSION_MAJOR": "3",
        "EXPORT_SCHEMA_VERSION_MINOR": "20",
        "EXPORT_SCHEMA_VERSION_MICRO": "2",
    }
    fixed: dict[str, list[dict[str, Any]]] = {
        "META_DATA_EXPORT": [{"name": name, "value": value} for name, value in about.items()],
        "ENUM_CUDA_MEMCPY_OPER": [
            {"id": n, "name": name, "label": direction_label(name)} for n, name in enumerate(DIRECTIONS)
        ],
        "ENUM_CUDA_MEM_KIND": [
            {"id": n, "name": name, "label": memory_label(name)} for n, name in enumerate(MEMORY_KINDS)
        ],
    }
    path.unlink(missing_ok=True)
    with closing(sqlite3.connect(path)) as database, database:
        database.execute("PRAGMA synchronous = OFF")
        for table, rows in (fixed | dict(tables)).items():
            if not rows:
                continue  # nsys creates a table only when it has rows
            columns = COLUMNS[table].split() if table in COLUMNS else list(rows[0])
            is_text = [name in _TEXT_COLUMNS or isinstance(rows[0].get(name), str) for name in columns]
            typed = (f'"{name}" {"TEXT" if text else "INTEGER"}' for name, text in zip(columns, is_text, strict=True))
            database.execute(f"CREATE TABLE {table} ({', '.join(typed)})")
            values = ([row.get(name) for name in columns] for row in rows)
            database.executemany(f"INSERT INTO {table} VALUES ({', '.join('?' * len(columns))})", values)
