"""Read-only access to a SQLite file whose tables and columns come and go by version."""

import sqlite3
from collections.abc import Iterator, Mapping
from contextlib import closing
from pathlib import Path
from typing import Any

import adbc_driver_manager
import adbc_driver_sqlite
import numpy as np
import pyarrow as pa

from gpuledger.errors import InputError
from gpuledger.trace.model import MOST_ROWS, Column

BATCH_ROWS = 1 << 16
DATABASE_ERRORS = (sqlite3.Error, adbc_driver_manager.Error, pa.ArrowInvalid, pa.ArrowNotImplementedError, OSError)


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

    def columns(
        self, table: str, wanted: Mapping[str, tuple[str, Any, int]], text: str | None = None
    ) -> tuple[dict[str, Column], pa.ChunkedArray]:
        """Integer columns as `name: (source, dtype, value for NULL)`, and one optional column of text."""
        present = {name: spec for name, spec in wanted.items() if self.has(table, spec[0])}
        # Filling arrays made in advance keeps the peak at one copy of the table.
        capacity, used, texts = self._row_count(table), 0, []
        columns = {name: np.empty(capacity, dtype) for name, (_, dtype, _) in present.items()}
        selected = [f'"{source}"' for source, _, _ in present.values()]
        # As a BLOB and never NULL, since ADBC infers types from the first batch and does not validate UTF-8.
        selected += [f"CAST(COALESCE(\"{text}\", '') AS BLOB)"] if text and self.has(table, text) else []
        for batch in self.batches(f"SELECT {', '.join(selected)} FROM {table}") if present else ():
            for (name, (_, _, default)), values in zip(present.items(), batch.columns, strict=False):
                integers = values.cast(pa.int64())
                integers = integers.fill_null(default) if integers.null_count else integers
                columns[name][used : used + len(batch)] = integers.to_numpy()
            if len(selected) > len(present) and len(batch):
                texts.append(_as_text(batch.columns[-1]))
            used += len(batch)
        filled = {
            name: columns[name][:used] if name in present else np.broadcast_to(dtype(default), used)
            for name, (_, dtype, default) in wanted.items()
        }
        return filled, pa.chunked_array(texts or [pa.repeat(pa.scalar("", pa.large_string()), used * bool(text))])

    def _row_count(self, table: str) -> int:
        count: int = self.rows(f"SELECT count(*) FROM {table}")[0][0] if self.has(table) else 0
        if count > MOST_ROWS:
            raise InputError(
                f"{self.path}: {table} has {count:,} rows, over the limit of {MOST_ROWS:,}. "
                "Capture a shorter window, with `capture_range` or nsys's --duration."
            )
        return count


def _as_text(blobs: pa.Array) -> pa.Array:
    try:
        return blobs.cast(pa.large_string())
    except pa.ArrowInvalid:
        return pa.array([blob.decode(errors="replace") for blob in blobs.to_pylist()], pa.large_string())
