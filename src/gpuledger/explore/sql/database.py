"""A DuckDB in memory that can reach no file and no network. A table is made when a query first names it.

DuckDB gets Arrow tables and not the Parquet files, so that the stored columns stay internal.
"""

import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import duckdb
import pyarrow as pa

from gpuledger.common.errors import InputError, nearest
from gpuledger.common.formatting import code, listed
from gpuledger.explore.result import NoTablesError, Result
from gpuledger.explore.sql.events import EVENT_TABLE_NAMES, event_table
from gpuledger.explore.sql.summaries import SUMMARY_TABLES

Tables = Mapping[str, Callable[[], pa.Table]]  # what makes each
_LOCKED: dict[str, Any] = {
    "enable_external_access": False,
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "python_enable_replacements": False,
}
_LISTS_TABLES = re.compile(r"(?i)\bshow\s+(all\s+)?tables\b|information_schema|duckdb_(tables|views|columns)")
_NO_SUCH_TABLE = re.compile(r'Table with name "?(.+?)"? does not exist')
# What DuckDB says instead, if a CTE has the name of the table that it reads.
_SHADOWED_TABLE = re.compile(r'(?i)Circular reference to CTE "(\w+)"')


class Fetched(NamedTuple):
    columns: list[str]
    rows: list[tuple[Any, ...]]
    total: int


@dataclass
class _Stream:
    """Given a table itself, DuckDB imports pyarrow.dataset, which takes longer than most queries."""

    table: pa.Table

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        return self.table.__arrow_c_stream__(requested_schema)

    def __arrow_c_schema__(self) -> object:
        return self.table.schema.__arrow_c_schema__()


def fetch(tables: Tables, sql: str, most: int) -> Fetched:
    with _connection(tables) as database:
        _check_read_only(database, sql)
        loaded = set[str]()
        for name in tables if _LISTS_TABLES.search(sql) else ():
            with suppress(InputError):
                _load(database, tables, name)
        while True:
            try:
                return _run(database, sql, most)
            except (duckdb.CatalogException, duckdb.BinderException) as error:
                missing = _NO_SUCH_TABLE.search(str(error)) or _SHADOWED_TABLE.search(str(error))
                if not missing or (name := missing[1].lower()) in loaded:
                    raise
                _load(database, tables, name)
                loaded.add(name)


@contextmanager
def _connection(tables: Tables) -> Iterator[duckdb.DuckDBPyConnection]:
    try:
        with duckdb.connect(config={"temp_directory": ""}) as database:  # or it would spill into the working folder
            for name, value in _LOCKED.items() | {("enable_progress_bar", False)}:
                database.execute(f"SET {name} = {value}")
            database.execute("SET lock_configuration = true")
            yield database
    except duckdb.PermissionException:
        raise InputError(f"A query cannot reach files or extensions. Its tables are {listed(tables)}.") from None
    except duckdb.Error as error:
        raise InputError(f"{str(error).strip()}\n'DESCRIBE name' lists a table's columns.") from None
    except UnicodeError:
        raise InputError("The query is not valid UTF-8. Type it again.") from None


def _check_read_only(database: duckdb.DuckDBPyConnection, sql: str) -> None:
    sql.encode()
    statements = database.extract_statements(sql)
    if len(statements) != 1:
        raise InputError(f"Give one query, such as 'SELECT * FROM kernels'. This has {len(statements)}.")
    kind = statements[0].type.name
    if kind != "SELECT" and not (kind == "MULTI" and _can_be_a_subquery(database, sql)):
        raise InputError("A query can only read. Use SELECT, WITH, DESCRIBE or SUMMARIZE.")


def _can_be_a_subquery(database: duckdb.DuckDBPyConnection, sql: str) -> bool:
    """DuckDB gives every statement with a PIVOT the type MULTI, whether it reads or writes."""
    inner = sql.rstrip("; \t\r\n")
    with suppress(duckdb.ParserException):
        return bool(database.extract_statements(f"FROM ({inner}\n)"))
    return False


def tables_of(result: Result) -> Tables:
    def of_events(name: str) -> pa.Table:
        try:
            return event_table(result, name)
        except NoTablesError as error:
            raise InputError(
                f"{code(name)} needs the stored tables, which {error} Without them there are {listed(SUMMARY_TABLES)}."
            ) from None

    tables = {name: partial(of_events, name) for name in EVENT_TABLE_NAMES}
    return tables | {name: partial(make, result) for name, make in SUMMARY_TABLES.items()}


def _load(database: duckdb.DuckDBPyConnection, tables: Tables, name: str) -> None:
    if name not in tables:
        raise InputError(
            f"There is no table {code(name)}. The nearest is {listed(nearest(name, tables, 1))}; "
            f"all are {listed(tables)}."
        )
    database.register(name, _Stream(tables[name]()))


def _run(database: duckdb.DuckDBPyConnection, sql: str, most: int) -> Fetched:
    relation = database.sql(sql)
    rows = relation.limit(min(most, 1 << 60) + 1).fetchall()
    total = relation.aggregate("count(*)").fetchall()[0][0] if len(rows) > most else len(rows)
    return Fetched(list(relation.columns), rows[:most], total)
