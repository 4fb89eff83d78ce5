"""ledger.parquet: one row an operation, joined to its names, scope and launch, for users to query."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import orjson
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from gpuledger.attribution.launches import of_launch
from gpuledger.attribution.ledger import BookedOperations, Ledger
from gpuledger.columns.grouping import factorize
from gpuledger.columns.table import Column
from gpuledger.columns.trees import ROOT
from gpuledger.common.errors import InputError
from gpuledger.formats.filenames import RECORD
from gpuledger.formats.recorded import has_digest, recorded_digests
from gpuledger.store.tables import open_tables
from gpuledger.trace.model import DIRECTIONS, KERNEL, KINDS, MEMORY_KINDS, MEMSET, NONE, TRANSFER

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
    | {"approximate_ns": pa.int64(), "rank": pa.int32(), "report": pa.int32()}
    | dict.fromkeys(("operator", "module", "source"), _LABEL)
)
_MOMENTS = ("start_ns", "end_ns", "launch_start_ns", "launch_end_ns")


class Placed(NamedTuple):
    """One rank's tables, and where their rows belong in the job."""

    tables: Path
    report: int
    process_ranks: Column
    offset_ns: int
    scopes: Column  # for each of its own, the job's


def write_ledger_file(path: Path, ledger: Ledger) -> None:
    with _writer(path, ledger.source.synthetic) as writer:
        for columns in _row_groups(ledger):
            writer.write_table(_table(columns))


def write_job_ledger_file(path: Path, ranks: Iterable[Placed], synthetic: bool) -> None:
    """A rank at a time, with times on the job's clock."""
    with _writer(path, synthetic) as writer:
        for placed in ranks:
            ledger = open_tables(placed.tables).with_ranks(placed.process_ranks)
            for columns in _row_groups(ledger):
                columns |= {name: pc.add(columns[name], placed.offset_ns) for name in _MOMENTS if name in columns}
                columns["scope_index"] = pa.array(placed.scopes[1:] - 1).take(columns["scope_index"])
                writer.write_table(_table(columns | {"report": pa.repeat(placed.report, len(columns["kind"]))}))


def _writer(path: Path, synthetic: bool) -> pq.ParquetWriter:
    metadata = {VERSION_KEY: str(LEDGER_VERSION), b"gpuledger.synthetic": orjson.dumps(synthetic)}
    return pq.ParquetWriter(
        path,
        SCHEMA.with_metadata(metadata),
        use_dictionary=[field.name for field in SCHEMA if field.type == _LABEL],
        write_statistics=False,
        write_page_checksum=True,
    )


def _row_groups(ledger: Ledger) -> Iterator[dict[str, pa.Array]]:
    for first in range(0, len(ledger.operations), ROWS_A_GROUP):
        yield _operation_columns(ledger, ledger.operations.take(slice(first, first + ROWS_A_GROUP)))
    if len(ledger.child_kernels):
        yield _child_columns(ledger)


def read_ledger_file(path: Path) -> pa.Table:
    if path.is_file() and (digest := recorded_digests(path.parent).get(path)) and not has_digest(path, digest):
        raise InputError(
            f"{path}: is damaged, or of another analysis: its digest is not the one in {RECORD}. "
            "Analyse the trace again."
        )
    try:
        with path.open("rb") as file:
            parquet = pq.ParquetFile(file, page_checksum_verification=True)
            table = parquet.read()
        # A page's checksum covers neither its header nor the file's footer.
        table.validate(full=True)
        if len(table) != parquet.metadata.num_rows:
            raise ValueError("rows are missing")
    except MemoryError:
        raise  # Arrow's is an ArrowException too
    except (OSError, ValueError, pa.ArrowException) as error:
        raise InputError(
            f"{path}: cannot be read as a ledger ({error}). Ledgers are not committed: analyse the trace."
        ) from None
    version = (table.schema.metadata or {}).get(VERSION_KEY, b"")
    if not version.isdigit() or int(version) > LEDGER_VERSION:
        raise InputError(
            f"{path}: is not a ledger of version {LEDGER_VERSION} or older. Upgrade gpuledger, or analyse again."
        )
    if not set(table.schema) <= set(SCHEMA):
        raise InputError(f"{path}: has other columns than a ledger, so it is damaged. Analyse the trace again.")
    return table


def _table(columns: dict[str, pa.Array]) -> pa.Table:
    length = len(columns["kind"])
    return pa.table([columns.get(f.name, pa.nulls(length, f.type)).cast(f.type) for f in SCHEMA], schema=SCHEMA)


def _labels(codes: Column, labels: Iterable[str], where: Column | None = None) -> pa.Array:
    # Kernels can share a short name and paths their dotted form, but a dictionary must not repeat itself.
    distinct = pa.array(list(labels) or [""], pa.string()).dictionary_encode()
    indices = pa.array(distinct.indices.to_numpy()[codes], mask=None if where is None else ~where)
    return pa.DictionaryArray.from_arrays(indices, distinct.dictionary)


def _placement(ledger: Ledger, scope: Column, iteration: Column) -> dict[str, pa.Array]:
    codes, used = factorize(scope)
    paths, outside = [ledger.scopes.paths[index] for index in used], iteration == NONE
    return {
        "scope": _labels(codes, [".".join(path) for path in paths]),
        "scope_path": _labels(codes, [orjson.dumps(path).decode() for path in paths]),
        "scope_index": pa.array(scope - 1, mask=scope == ROOT),
        "iteration": pa.array(np.append(ledger.iterations.index, 0)[iteration], mask=outside),
        "warmup": pa.array(np.append(ledger.iterations.warmup, False)[iteration]),
    }


def _processes(ledger: Ledger, process: Column) -> dict[str, pa.Array]:
    rank = ledger.processes.rank[process]
    return {"pid": pa.array(ledger.processes.pid[process]), "rank": pa.array(rank, mask=rank == NONE)}


def _code(ledger: Ledger, operations: BookedOperations) -> dict[str, pa.Array]:
    """Only the columns that the trace can fill."""
    named = {
        "operator": (ledger.operator_of(operations.operator_call) + 1, ["", *ledger.operators.name]),
        "module": (operations.module, [".".join(path) for path in ledger.modules.paths]),
        "source": (operations.source, ledger.sources.names),
    }
    return {name: _labels(codes, labels, codes != ROOT) for name, (codes, labels) in named.items() if len(labels) > 1}


def _operation_columns(ledger: Ledger, operations: BookedOperations) -> dict[str, pa.Array]:
    kind, launch, name, timed = operations.kind, operations.launch, operations.kernel, operations.timed
    moves_bytes = (kind == TRANSFER) | (kind == MEMSET)

    def of_call(values: Column) -> pa.Array:
        return pa.array(of_launch(values, launch, 0), mask=launch == NONE)

    return _placement(ledger, operations.scope, operations.iteration) | {
        **_code(ledger, operations),
        "kind": _labels(kind, KINDS),
        "name": _labels(name, ledger.kernels.name, kind == KERNEL),
        "short_name": _labels(name, ledger.kernels.short_name, kind == KERNEL),
        "followed": pa.array(operations.followed),
        "start_ns": pa.array(operations.start, mask=~timed),
        "end_ns": pa.array(operations.end, mask=~timed),
        "duration_ns": pa.array(operations.duration, mask=~timed),
        "launch_start_ns": of_call(ledger.calls.start),
        "launch_end_ns": of_call(ledger.calls.end),
        **_processes(ledger, operations.process),
        "tid": pa.array(
            np.append(ledger.threads.tid, 0)[of_launch(ledger.calls.thread, launch, NONE)], mask=launch == NONE
        ),
        "device": pa.array(ledger.devices.number[operations.device]),
        "stream": pa.array(operations.stream),
        "count": pa.array(operations.count),
        "correlation_id": pa.array(operations.correlation, mask=operations.correlation == 0),
        "bytes": pa.array(operations.bytes, mask=~(moves_bytes & operations.has_size)),
        "direction": _labels(operations.direction, DIRECTIONS, kind == TRANSFER),
        "src_memory": _labels(operations.src_memory, MEMORY_KINDS, kind == TRANSFER),
        "dst_memory": _labels(operations.dst_memory, MEMORY_KINDS, moves_bytes),
    }


def _child_columns(ledger: Ledger) -> dict[str, pa.Array]:
    """Their `duration_ns` and `count` stay null, so that a sum over the file holds only what nsys measured."""
    children = ledger.child_kernels
    names, has_no_parent = _labels(np.arange(len(children)), children.name), children.device == NONE
    return _placement(ledger, children.scope, children.iteration) | {
        "kind": _labels(np.zeros(len(children), np.intp), ["device_launched"]),
        "name": names,
        "short_name": names,
        "followed": pa.array(np.zeros(len(children), bool)),
        "start_ns": pa.array(children.start, mask=has_no_parent),
        "device": pa.array(np.append(ledger.devices.number, 0)[children.device], mask=has_no_parent),
        **_processes(ledger, ledger.process_of(children.thread)),
        "approximate_ns": pa.array(children.approximate_ns),
    }
