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
from gpuledger.trace.sqlite import pages

BATCH_ROWS = 1 << 15
DATABASE_ERRORS = (sqlite3.Error, adbc_driver_manager.Error, pa.ArrowInvalid, pa.ArrowNotImplementedError, OSError)


class Field(NamedTuple):
    """An integer column to read."""

    source: str
    dtype: type[np.integer[Any]] = np.int64
    if_null: int = 0
    if_absent: int | None = None  # its value where the table lacks the column, if not `if_null`


class _Batch(NamedTuple):
    length: int
    integers: list[Column]
    texts: list[pa.Array]


class Database:
    def __init__(self, path: Path) -> None:
        self.path = path
        # Immutable: cluster file systems may have no locks, and nothing may be written beside an input.
        self.uri = f"{path.resolve().as_uri()}?mode=ro&immutable=1"
        self.tables: dict[str, set[str]] = {}
        self._all_null: dict[str, set[str]] = {}
        for table, name in self.rows(
            "SELECT t.name, c.name FROM sqlite_master AS t, pragma_table_info(t.name) AS c WHERE t.type = 'table'"
        ):
            self.tables.setdefault(table, set()).add(name)

    def has(self, table: str, *columns: str) -> bool:
        return table in self.tables and self.tables[table].issuperset(columns)

    def may_have_values(self, table: str, column: str) -> bool:
        """False also where `columns` has seen that every row is NULL, which spares a second pass over the table."""
        return self.has(table, column) and column not in self._all_null.get(table, ())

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
        self, table: str, wanted: Mapping[str, Field], text: str | None = None
    ) -> tuple[dict[str, Column], pa.ChunkedArray]:
        """The integer columns under the names that `wanted` gives them, and one optional column of text."""
        present = {name: field for name, field in wanted.items() if self.has(table, field.source)}
        count, texts = self._row_count(table) if present else 0, [text] if text and self.has(table, text) else []
        fields = list(present.values())
        try:
            arrays, chunks = _collect(self._from_pages(table, fields, texts) if count else (), fields, count)
        except pages.Unusual:
            arrays, chunks = _collect(self._from_sql(table, fields, texts), fields, count)
        absent = {
            name: np.broadcast_to(field.dtype(field.if_null if field.if_absent is None else field.if_absent), count)
            for name, field in wanted.items()
            if name not in present
        }
        chunks = chunks or [pa.repeat(pa.scalar("", pa.large_string()), count * bool(text))]
        return dict(zip(present, arrays, strict=True)) | absent, pa.chunked_array(chunks)

    def _from_pages(self, table: str, fields: list[Field], texts: list[str]) -> Iterator[_Batch]:
        described = self.rows(f"SELECT name, pk FROM pragma_table_info('{table}') ORDER BY cid")
        ((root_page,),) = self.rows(f"SELECT rootpage FROM sqlite_master WHERE type = 'table' AND name = '{table}'")
        if any(is_key for _, is_key in described):
            raise pages.Unusual  # a key is stored as the row's id
        position = {name: number for number, (name, _) in enumerate(described)}
        wanted = {position[field.source] for field in fields}, {position[text] for text in texts}
        filled: set[int] = set()
        for rows in pages.read_rows(self.path, root_page, len(position), *wanted):
            filled |= rows.filled
            columns = [(field, rows.integers[position[field.source]]) for field in fields]
            integers = [
                values if is_null is False else np.where(is_null, np.int64(field.if_null), values)
                for field, (values, is_null) in columns
            ]
            yield _Batch(rows.length, integers, [rows.texts[position[text]] for text in texts])
        self._all_null[table] = {name for name, number in position.items() if number not in filled}

    def _from_sql(self, table: str, fields: list[Field], texts: list[str]) -> Iterator[_Batch]:
        selected = [f'"{field.source}"' for field in fields]
        # As a BLOB and never NULL, since ADBC infers types from the first batch and does not validate UTF-8.
        selected += [f"CAST(COALESCE(\"{text}\", '') AS BLOB)" for text in texts]
        for batch in self.batches(f"SELECT {', '.join(selected)} FROM {table}"):
            columns = zip(fields, batch.columns, strict=False)
            integers = [values.cast(pa.int64()).fill_null(field.if_null).to_numpy() for field, values in columns]
            yield _Batch(len(batch), integers, batch.columns[len(fields) :])

    def _row_count(self, table: str) -> int:
        count: int = self.rows(f"SELECT count(*) FROM {table}")[0][0] if self.has(table) else 0
        if count > MOST_ROWS:
            raise InputError(
                f"{self.path}: {table} has {count:,} rows, over the limit of {MOST_ROWS:,}. "
                "Capture a shorter window, with `capture_range` or nsys's --duration."
            )
        return count


def _collect(batches: Iterable[_Batch], fields: list[Field], count: int) -> tuple[list[Column], list[pa.Array]]:
    """Filling arrays made in advance keeps the peak at one copy of the table."""
    columns, texts, used = [np.empty(count, field.dtype) for field in fields], list[pa.Array](), 0
    for batch in batches:
        used += batch.length
        if used > count:
            break
        for column, values in zip(columns, batch.integers, strict=True):
            # Clipped, since an absurd value would otherwise wrap round to a plausible one.
            limits = np.iinfo(column.dtype)
            fits = values.itemsize <= column.itemsize
            column[used - batch.length : used] = values if fits else values.clip(limits.min, limits.max)
        texts += map(_as_text, batch.texts) if batch.length else ()
    if used != count:
        raise OSError("a table holds another number of rows than SQLite counts")
    return columns, texts


def _as_text(blobs: pa.Array) -> pa.Array:
    try:
        return blobs.cast(pa.large_string())
    except pa.ArrowInvalid:
        return pa.array([blob.decode(errors="replace") for blob in blobs.to_pylist()], pa.large_string())
