"""Read-only access to a SQLite file whose tables and columns come and go by version."""

import sqlite3
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing
from pathlib import Path
from typing import Any, NamedTuple

import adbc_driver_manager
import adbc_driver_sqlite
import numpy as np
import pyarrow as pa

from gpuledger.columns.table import Column
from gpuledger.common.errors import InputError
from gpuledger.trace.model import MOST_ROWS

BATCH_ROWS = 1 << 15
DATABASE_ERRORS = (sqlite3.Error, adbc_driver_manager.Error, pa.ArrowInvalid, pa.ArrowNotImplementedError, OSError)


class Field(NamedTuple):
    """An integer column to read."""

    source: str
    dtype: type[np.integer[Any]] = np.int64
    if_null: int = 0
    if_absent: int | None = None  # its value where the table lacks the column, if not `if_null`


class Database:
    def __init__(self, path: Path) -> None:
        self.path = path
        # Immutable: cluster file systems may have no locks, and nothing may be written beside an input.
        self.uri = f"{path.resolve().as_uri()}?mode=ro&immutable=1"
        self.tables: dict[str, set[str]] = {}
        for table, name in self.rows(
            "SELECT t.name, c.name FROM sqlite_master AS t, pragma_table_info(t.name) AS c WHERE t.type = 'table'"
        ):
            self.tables.setdefault(table, set()).add(name)

    def has(self, table: str, *columns: str) -> bool:
        return table in self.tables and self.tables[table].issuperset(columns)

    def rows(self, query: str) -> list[Any]:
        with closing(sqlite3.connect(self.uri, uri=True)) as connection:
            connection.text_factory = lambda data: data.decode(errors="replace")
            return connection.execute(query).fetchall()

    def select(self, table: str, *columns: str, where: str = "1") -> list[Any]:
        """A small table's rows; none if the table or a column is absent."""
        if not self.has(table, *columns):
            return []
        return self.rows(f"SELECT {', '.join(columns)} FROM {table} WHERE {where}")

    def batches(self, query: str) -> Iterator[pa.RecordBatch]:
        with (
            adbc_driver_sqlite.connect(self.uri) as database,
            adbc_driver_manager.AdbcConnection(database) as connection,
            adbc_driver_manager.AdbcStatement(connection) as statement,
        ):
            statement.set_sql_query(query)
            statement.set_options(**{"adbc.sqlite.query.batch_rows": str(BATCH_ROWS)})
            with pa.RecordBatchReader.from_stream(statement.execute_query()[0]) as reader:
                yield from reader

    def has_values(self, table: str, *columns: str) -> bool:
        """Whether any of these columns exists, and is not NULL in every row."""
        filled = " OR ".join(f'"{column}" IS NOT NULL' for column in columns if self.has(table, column))
        return bool(filled and self.rows(f"SELECT 1 FROM {table} WHERE {filled} LIMIT 1"))

    def columns(
        self, table: str, wanted: Mapping[str, Field], text: str | None = None
    ) -> tuple[dict[str, Column], pa.ChunkedArray]:
        """The integer columns under the names that `wanted` gives them.

        The column named `text` comes under its own name, as positions among the texts, which repeat far less.
        """
        present = {name: field for name, field in wanted.items() if self.has(table, field.source)}
        count, selected = self._row_count(table) if present else 0, [f'"{field.source}"' for field in present.values()]
        if text:
            # As a BLOB and never NULL, since ADBC infers types from the first batch and does not validate UTF-8.
            selected.append(f"CAST(COALESCE(\"{text}\", '') AS BLOB)" if self.has(table, text) else "x''")
        batches = self.batches(f"SELECT {', '.join(selected)} FROM {table}") if count else ()
        arrays, position, texts = _collect(batches, list(present.values()), count)
        absent = {
            name: np.broadcast_to(field.dtype(field.if_null if field.if_absent is None else field.if_absent), count)
            for name, field in wanted.items()
            if name not in present
        }
        columns = dict(zip(present, arrays, strict=True)) | absent | ({text: position} if text else {})
        return columns, pa.chunked_array(texts or [pa.array([], pa.large_string())])

    def _row_count(self, table: str) -> int:
        count: int = self.rows(f"SELECT count(*) FROM {table}")[0][0] if self.has(table) else 0
        if count > MOST_ROWS:
            raise InputError(
                f"{self.path}: {table} has {count:,} rows, over the limit of {MOST_ROWS:,}. "
                "Capture a shorter window, with `capture_range` or nsys's --duration."
            )
        return count


def _collect(
    batches: Iterable[pa.RecordBatch], fields: list[Field], count: int
) -> tuple[list[Column], Column, list[pa.Array]]:
    """A batch has the `fields`, and may then have a text. Arrays made in advance keep the peak at one copy."""
    columns, position = [np.empty(count, field.dtype) for field in fields], np.empty(count, np.int32)
    texts, used = list[pa.Array](), 0
    for batch in filter(len, batches):
        rows = slice(used, used := used + len(batch))
        if used > count:
            break
        for column, field, read in zip(columns, fields, batch.columns, strict=False):
            _copy_into(column[rows], read.cast(pa.int64()), field.if_null)
        for blobs in batch.columns[len(fields) :]:
            encoded = blobs.dictionary_encode()
            np.add(encoded.indices.to_numpy(), sum(map(len, texts)), out=position[rows])
            texts.append(_as_text(encoded.dictionary))
    if used != count:
        raise OSError("a table holds another number of rows than SQLite counts")
    return columns, position, texts


def _copy_into(column: Column, read: pa.Array, if_null: int) -> None:
    if read.null_count == len(read):
        column[:] = if_null
    else:
        # Clipped, since an absurd value would otherwise wrap round to a plausible one.
        values, limits = (read.fill_null(if_null) if read.null_count else read).to_numpy(), np.iinfo(column.dtype)
        np.clip(values, limits.min, limits.max, out=column, casting="unsafe")


def _as_text(blobs: pa.Array) -> pa.Array:
    try:
        return blobs.cast(pa.large_string())
    except pa.ArrowInvalid:
        return pa.array([blob.decode(errors="replace") for blob in blobs.to_pylist()], pa.large_string())
