"""A capture as typed columns, the same whichever export it came from."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray

Column = NDArray[Any]

KERNEL, TRANSFER, MEMSET, GRAPH = range(4)
KINDS = ("kernel", "transfer", "memset", "graph")
# Both are indexed by Nsight's own codes.
DIRECTIONS = (
    *("unknown", "HtoD", "DtoH", "HtoA", "AtoH", "AtoA", "AtoD", "DtoA", "DtoD", "HtoH", "PtoP"),
    *("UnifiedHtoD", "UnifiedDtoH", "UnifiedDtoD"),
)
MEMORY_KINDS = ("pageable", "pinned", "device", "array", "managed", "device_static", "managed_static", "unknown")
FIRST_UNIFIED_DIRECTION = DIRECTIONS.index("UnifiedHtoD")
PAGEABLE, UNKNOWN_MEMORY = MEMORY_KINDS.index("pageable"), MEMORY_KINDS.index("unknown")

# A thread is `process << 24 | tid`, and a process has its pid in the low 24 bits.
ID_BITS = 24
ID_MASK = (1 << ID_BITS) - 1
UNCLOSED = np.iinfo(np.int64).min
MOST_ROWS = 200_000_000

SHAPE_COLUMNS = (
    *("grid_x", "grid_y", "grid_z", "block_x", "block_y", "block_z"),
    *("registers", "static_shared_bytes", "dynamic_shared_bytes"),
)
# Each column's type, and its value where a trace does not give one.
Layout = dict[str, tuple[type[np.integer[Any]], int]]
OPERATION_COLUMNS: Layout = {
    "kind": (np.int8, KERNEL),
    "start": (np.int64, 0),
    "end": (np.int64, 0),
    "device": (np.int32, 0),
    "stream": (np.int64, 0),
    "process": (np.int64, 0),
    "correlation": (np.int64, 0),
    "name": (np.int32, -1),
    "bytes": (np.int64, 0),
    "count": (np.int32, 1),
    "direction": (np.int8, 0),
    "src_memory": (np.int8, UNKNOWN_MEMORY),
    "dst_memory": (np.int8, UNKNOWN_MEMORY),
    **dict.fromkeys(SHAPE_COLUMNS, (np.int32, 0)),
}
CALL_COLUMNS: Layout = {
    "start": (np.int64, 0),
    "end": (np.int64, 0),
    "thread": (np.int64, 0),
    "correlation": (np.int64, 0),
    "name": (np.int32, 0),
    "result": (np.int32, 0),
    "callchain": (np.int32, -1),
}
RANGE_COLUMNS: Layout = {
    "start": (np.int64, 0),
    "end": (np.int64, UNCLOSED),
    "thread": (np.int64, 0),
    "name": (np.int32, 0),
}


def frame(layout: Layout, *parts: dict[str, Column]) -> pd.DataFrame:
    """Stacks `parts` into one frame of the given layout. It empties them, to free their memory early."""
    sizes = [len(part["start"]) for part in parts]
    columns = {}
    for name, (dtype, default) in layout.items():
        columns[name] = np.empty(sum(sizes), dtype)
        for part, stop, size in zip(parts, np.cumsum(sizes, dtype=int), sizes, strict=True):
            columns[name][stop - size : stop] = part.pop(name, default)
    return pd.DataFrame(columns, copy=False)


def column(table: pd.DataFrame, name: str) -> Column:
    return table[name].to_numpy()


class Note(NamedTuple):
    """Becomes one of the analysis's warnings."""

    code: str
    message: str


class Frame(NamedTuple):
    symbol: str
    module: str


class ChildMark(NamedTuple):
    """A kernel launched from the device, as reported by cuda_targets/device_marks.py."""

    time: int
    thread: int
    name: str
    parent: str
    offset_ns: int
    duration_ns: int


@dataclass
class Trace:
    operations: pd.DataFrame = field(default_factory=lambda: frame(OPERATION_COLUMNS))
    calls: pd.DataFrame = field(default_factory=lambda: frame(CALL_COLUMNS))
    ranges: pd.DataFrame = field(default_factory=lambda: frame(RANGE_COLUMNS))
    # The `name` columns index these. Range names stay in Arrow, since there can be millions.
    kernel_names: list[str] = field(default_factory=list)
    kernel_short_names: list[str] = field(default_factory=list)
    call_names: list[str] = field(default_factory=list)
    range_names: pa.ChunkedArray = field(default_factory=lambda: pa.chunked_array([], pa.large_string()))
    callchains: dict[int, list[Frame]] = field(default_factory=dict)
    child_marks: list[ChildMark] = field(default_factory=list)
    gpu_names: dict[int, str] = field(default_factory=dict)
    facts: dict[str, Any] = field(default_factory=dict)
    notes: list[Note] = field(default_factory=list)
    # nsys's own summaries, by report, where the input has no row for each operation.
    summaries: dict[str, pd.DataFrame] = field(default_factory=dict)
