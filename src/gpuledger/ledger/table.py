"""ledger.parquet: one row an operation, for users to query."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import orjson
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from gpuledger.ledger.attribute import NO_ITERATION, Ledger
from gpuledger.ledger.intervals import factorize
from gpuledger.ledger.launches import NO_CALL, of_launch
from gpuledger.ledger.nesting import ROOT
from gpuledger.trace.model import (
    DIRECTIONS,
    ID_BITS,
    ID_MASK,
    KERNEL,
    KINDS,
    MEMORY_KINDS,
    MEMSET,
    TRANSFER,
    Column,
    column,
)

LEDGER_VERSION = 1
VERSION_KEY = b"gpuledger.ledger_version"
ROWS_A_GROUP = 1 << 18
_LABEL = pa.dictionary(pa.int32(), pa.string())
SCHEMA = pa.schema(
    dict.fromkeys(("kind", "name", "short_name", "scope", "scope_path"), _LABEL)
    | {"scope_index": pa.int32(), "iteration": pa.int64(), "warmup": pa.bool_(), "followed": pa.bool_()}
    | dict.fromkeys(("start_ns", "end_ns", "duration_ns", "launch_start_ns", "launch_end_ns"), pa.int64())
    | dict.fromkeys(("pid", "tid", "device", "stream", "correlation_id", "count", "bytes"), pa.int64())
    | dict.fromkeys(("direction", "src_memory", "dst_memory"), _LABEL)
    | {"approximate_ns": pa.int64()}
)


def write_ledger(path: Path, ledger: Ledger, children: pd.DataFrame) -> None:
    metadata = {
        VERSION_KEY: str(LEDGER_VERSION),
        b"gpuledger.synthetic": orjson.dumps(bool(ledger.trace.facts.get("synthetic"))),
    }
    labels = [field.name for field in SCHEMA if field.type == _LABEL]
    with pq.ParquetWriter(
        path, SCHEMA.with_metadata(metadata), use_dictionary=labels, write_statistics=False
    ) as writer:
        for first in range(0, len(ledger.operations), ROWS_A_GROUP):
            writer.write_table(_table(_operation_columns(ledger, ledger.operations[first : first + ROWS_A_GROUP])))
        if len(children):
            writer.write_table(_table(_child_columns(ledger, children)))


def _table(columns: dict[str, pa.Array]) -> pa.Table:
    length = len(columns["kind"])
    return pa.table([columns.get(f.name, pa.nulls(length, f.type)).cast(f.type) for f in SCHEMA], schema=SCHEMA)


def _labels(codes: Column, labels: Sequence[str], where: Column | None = None) -> pa.Array:
    # Kernels can share a short name and paths their dotted form, but a dictionary must not repeat itself.
    distinct = pa.array(labels or [""], pa.string()).dictionary_encode()
    indices = pa.array(distinct.indices.to_numpy()[codes], mask=None if where is None else ~where)
    return pa.DictionaryArray.from_arrays(indices, distinct.dictionary)


def _placement(ledger: Ledger, scope: Column, iteration: Column) -> dict[str, pa.Array]:
    codes, used = factorize(scope)
    paths, outside = [ledger.scopes.paths[index] for index in used], iteration == NO_ITERATION
    return {
        "scope": _labels(codes, [".".join(path) for path in paths]),
        "scope_path": _labels(codes, [orjson.dumps(path).decode() for path in paths]),
        "scope_index": pa.array(scope - 1, mask=scope == ROOT),
        "iteration": pa.array(np.append(column(ledger.iterations, "index"), 0)[iteration], mask=outside),
        "warmup": pa.array(np.append(column(ledger.iterations, "warmup"), False)[iteration]),
    }


def _operation_columns(ledger: Ledger, operations: pd.DataFrame) -> dict[str, pa.Array]:
    kind, launch, name, timed = (column(operations, name) for name in ("kind", "launch", "name", "timed"))
    moves_bytes = (kind == TRANSFER) | (kind == MEMSET)

    def of_call(values: Column) -> pa.Array:
        return pa.array(of_launch(values, launch, 0), mask=launch == NO_CALL)

    return _placement(ledger, column(operations, "scope"), column(operations, "iteration")) | {
        "kind": _labels(kind, KINDS),
        "name": _labels(name, ledger.trace.kernel_names, kind == KERNEL),
        "short_name": _labels(name, ledger.trace.kernel_short_names, kind == KERNEL),
        "followed": pa.array(column(operations, "followed")),
        **{f"{name}_ns": pa.array(column(operations, name), mask=~timed) for name in ("start", "end", "duration")},
        "launch_start_ns": of_call(column(ledger.calls, "start")),
        "launch_end_ns": of_call(column(ledger.calls, "end")),
        "pid": pa.array(column(operations, "process") & ID_MASK),
        "tid": of_call(column(ledger.calls, "thread") & ID_MASK),
        **{name: pa.array(column(operations, name)) for name in ("device", "stream", "count")},
        "correlation_id": pa.array(column(operations, "correlation"), mask=column(operations, "correlation") == 0),
        "bytes": pa.array(column(operations, "bytes"), mask=~moves_bytes),
        "direction": _labels(column(operations, "direction"), DIRECTIONS, kind == TRANSFER),
        "src_memory": _labels(column(operations, "src_memory"), MEMORY_KINDS, kind == TRANSFER),
        "dst_memory": _labels(column(operations, "dst_memory"), MEMORY_KINDS, moves_bytes),
    }


def _child_columns(ledger: Ledger, children: pd.DataFrame) -> dict[str, pa.Array]:
    """Their `duration_ns` and `count` stay null, so that a sum over the file holds only what nsys measured."""
    scope, iteration, thread = (column(children, name).astype(np.int64) for name in ("scope", "iteration", "thread"))
    names = _labels(np.arange(len(children)), children["name"].tolist())
    return _placement(ledger, scope, iteration) | {
        "kind": _labels(np.zeros(len(children), np.intp), ["device_launched"]),
        "name": names,
        "short_name": names,
        "followed": pa.array(np.zeros(len(children), bool)),
        "start_ns": pa.array(children["start"].tolist(), pa.int64()),
        "device": pa.array(children["device"].tolist(), pa.int64()),
        "pid": pa.array(thread >> ID_BITS & ID_MASK),
        "approximate_ns": pa.array(children["approximate_ns"].tolist(), pa.int64()),
    }
