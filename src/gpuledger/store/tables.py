"""tables/: a whole Ledger, as one Parquet file for each of its tables. Every later stage reads this, not the trace."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict
from functools import partial
from itertools import accumulate
from pathlib import Path
from typing import Any, get_type_hints

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from gpuledger.attribution.code.booking import BookedCode
from gpuledger.attribution.ledger import Ledger, LoopSearch, Names, RangeCounts
from gpuledger.attribution.nesting import Axis
from gpuledger.columns.lazy import LazyTable, lazy_table
from gpuledger.columns.table import AnyTable, Column, Table, column_types, optional_columns
from gpuledger.common.errors import InputError
from gpuledger.common.files import read_json, write_json
from gpuledger.common.threads import side_by_side
from gpuledger.trace.calls import cuda_call_names
from gpuledger.trace.model import Capabilities, Origin, ReferenceTotal, Source, Summary

TABLES_VERSION = 5
OLDEST_VERSION = 3  # it lacks the tables of code, `orderings` and `streams`, and the kind of each call
ABOUT = "about.json"
ROWS_A_GROUP = 1 << 18
MOST_READ_AT_ONCE = 1 << 16  # rows. A longer table is read a column at a time
TABLE_TYPES: dict[str, type[Table]] = {
    name: hint for name, hint in get_type_hints(Ledger).items() if isinstance(hint, type) and issubclass(hint, Table)
}


# Most traces have none of these, and a job can have a thousand ranks. So an empty one gets no file.
_OF_CODE = (*BookedCode._fields, "allocations")


def write_tables(folder: Path, ledger: Ledger) -> None:
    folder.mkdir()
    absent = [name for name in _OF_CODE if not len(getattr(ledger, name))]
    for name in TABLE_TYPES.keys() - absent:
        _write_table(folder / f"{name}.parquet", getattr(ledger, name))
    about = {name: asdict(getattr(ledger, name)) for name in ("source", "axis", "range_counts", "loop")}
    write_json(
        folder / ABOUT, {"tables_version": TABLES_VERSION, "is_excerpt": ledger.is_excerpt, "absent": absent} | about
    )
    # By name, in case the folder is also the user's.
    ignored = [".gitignore", ABOUT, *(f"{name}.parquet" for name in TABLE_TYPES)]
    (folder / ".gitignore").write_text("".join(f"/{name}\n" for name in ignored))


def _write_table(path: Path, table: Table) -> None:
    columns = table.given_columns()
    types = {
        name: pa.large_string() if values.dtype == object else pa.from_numpy_dtype(values.dtype)
        for name, values in columns.items()
    }
    schema = pa.schema([pa.field(name, kind, nullable=False) for name, kind in types.items()])
    # Neighbouring rows have close times and ids, so differences are both the smallest and the quickest to write.
    pq.write_table(
        pa.table([pa.array(values, types[name]) for name, values in columns.items()], schema=schema),
        path,
        row_group_size=ROWS_A_GROUP,
        column_encoding={name: "DELTA_BINARY_PACKED" for name, kind in types.items() if pa.types.is_integer(kind)},
        compression={name: "zstd" if kind == pa.large_string() else "none" for name, kind in types.items()},
        use_dictionary=False,
        write_statistics=False,
        write_page_checksum=True,
    )


def _about(folder: Path) -> Any:
    about = read_json(folder / ABOUT)
    if not isinstance(about, dict) or about.get("tables_version") not in (OLDEST_VERSION, TABLES_VERSION):
        raise InputError(
            f"{folder}: holds no tables of a version that can be read. Upgrade gpuledger, or analyse again."
        )
    return about


def read_source(folder: Path) -> Source:
    return open_tables(folder).source


def read_tables(folder: Path) -> Ledger:
    """Opens every table at once, so that one that is missing shows now."""
    stored = open_tables(folder)
    for name in TABLE_TYPES:
        getattr(stored, name)
    return stored


def open_tables(folder: Path) -> Ledger:
    """Reads each table when it is first used, and a long one a column at a time. Most steps need only a few."""
    with _reading(folder):
        return _StoredLedger(folder)


def releasable(ledger: Ledger, folder: Path, until_written: Callable[[], object]) -> Ledger:
    """The same ledger, while it is being written to `folder`. What it releases is read again from there."""

    def fetch(table: str, name: str) -> Column:
        until_written()
        return read_column(folder, table, name)

    stored = object.__new__(_StoredLedger)
    vars(stored).update(vars(ledger))
    for name, kind in TABLE_TYPES.items():
        if len(table := getattr(ledger, name)) > MOST_READ_AT_ONCE:
            columns = table.given_columns()
            vars(stored)[name] = lazy = lazy_table(kind, len(table), list(columns), partial(fetch, name))
            vars(lazy).update(columns)
    return stored


class _StoredLedger(Ledger):
    def __init__(self, folder: Path) -> None:
        about = _about(folder)
        vars(self).update(
            _folder=folder,
            _version=about["tables_version"],
            _absent=(*_OF_CODE, "orderings", "streams")
            if about["tables_version"] == OLDEST_VERSION
            else about["absent"],
            source=_source(about["source"]),
            axis=Axis(**about["axis"]),
            range_counts=RangeCounts(**about["range_counts"]),
            loop=LoopSearch(**about["loop"]),
            is_excerpt=about["is_excerpt"],
        )

    def __getattr__(self, name: str) -> Any:
        if name not in TABLE_TYPES:
            raise AttributeError(name)
        if name in self._absent:
            table = TABLE_TYPES[name].from_rows()
        elif self._version == OLDEST_VERSION and name == "call_names":
            table = cuda_call_names(read_table(self._folder, name, Names).name)
        else:
            table = _open_table(self._folder, name, TABLE_TYPES[name])
        vars(self)[name] = table
        return table

    def release(self) -> None:
        lazy = [table for table in vars(self).values() if isinstance(table, LazyTable)]
        for table in lazy if lazy and self.is_large else ():
            table.release()


def _open_table(folder: Path, name: str, kind: type[Table]) -> Table:
    with _opened(folder, name) as parquet:
        if (length := parquet.metadata.num_rows) <= MOST_READ_AT_ONCE:
            return _whole(parquet, kind)
        return lazy_table(kind, length, _stored_columns(parquet, kind), partial(read_column, folder, name))


def read_column(folder: Path, table: str, name: str) -> Column:
    """A row group at a time, so that there is never a second copy of it."""

    def fill(groups: range) -> None:
        with _opened(folder, table) as parquet:
            for group in groups:
                part = _values(parquet.read_row_group(group, [name], use_threads=False)[name])
                column[firsts[group] : firsts[group + 1]] = _checked(part, firsts[group + 1] - firsts[group], name)

    with _opened(folder, table) as parquet:
        count, kind = parquet.num_row_groups, parquet.schema_arrow.field(name).type
        firsts = [0, *accumulate(parquet.metadata.row_group(group).num_rows for group in range(count))]
        column = np.empty(firsts[-1], _values(pa.chunked_array([], kind)).dtype)
        _checked(column, parquet.metadata.num_rows, name)
    side_by_side(lambda: fill(range(0, count, 2)), lambda: fill(range(1, count, 2)), in_turn=count < 4)
    return column


def read_table(folder: Path, name: str, kind: type[AnyTable]) -> AnyTable:
    with _opened(folder, name) as parquet:
        return _whole(parquet, kind)


@contextmanager
def _opened(folder: Path, table: str) -> Iterator[pq.ParquetFile]:
    with _reading(folder), (folder / f"{table}.parquet").open("rb") as file:
        yield pq.ParquetFile(file, page_checksum_verification=True)


@contextmanager
def _reading(folder: Path) -> Iterator[None]:
    try:
        yield
    except MemoryError:
        raise  # Arrow's is an ArrowException too
    except (OSError, KeyError, TypeError, ValueError, pa.ArrowException) as error:
        raise InputError(f"{folder}: a table is missing or damaged ({error}). Analyse the trace again.") from None


def _stored_columns(parquet: pq.ParquetFile, kind: type[Table]) -> list[str]:
    left_out = optional_columns(kind).keys() - set(parquet.schema_arrow.names)
    return [name for name in column_types(kind) if name not in left_out]


def _whole(parquet: pq.ParquetFile, kind: type[AnyTable]) -> AnyTable:
    names = _stored_columns(parquet, kind)
    read = parquet.read(names, use_threads=False)
    return kind(**{name: _checked(_values(read[name]), parquet.metadata.num_rows, name) for name in names})


def _values(read: pa.ChunkedArray) -> Column:
    if read.type in (pa.binary(), pa.large_binary()):
        raise ValueError("a column has lost its type")
    return np.asarray(read)


def _checked(column: Column, length: int, name: str) -> Column:
    """A page's checksum covers neither its header nor the file's footer."""
    if len(column) != length:
        raise ValueError(f"its column {name} is not as it was written")
    return column


def _source(stored: dict[str, Any]) -> Source:
    nested: dict[str, Any] = {
        "capabilities": Capabilities(**stored["capabilities"]),
        "reference_totals": [ReferenceTotal(**total) for total in stored["reference_totals"]],
        "summary": stored["summary"] and Summary(**stored["summary"]),
        "origin": Origin(**stored["origin"]),
    }
    return Source(**stored | nested)
