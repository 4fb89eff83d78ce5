"""Tables whose columns are fetched when they are first used, and can be let go again."""

from collections.abc import Callable, Collection
from functools import cache, cached_property
from typing import Any

import numpy as np

from gpuledger.columns.table import AnyTable, Column, Table, column_types, optional_columns


class LazyTable(Table):
    """Mixed into a table's own class."""

    def __len__(self) -> int:
        length: int = vars(self)["_length"]
        return length

    def take(self, rows: Column | slice) -> Any:
        """Fetches nothing yet, since most callers go on to use only a few of the columns."""
        if isinstance(rows, slice):
            length = len(range(len(self))[rows])
        else:
            rows = np.flatnonzero(rows) if rows.dtype == bool else rows.copy()
            length = len(rows)

        def fetch(name: str) -> Column:
            return np.asarray(getattr(self, name)[rows] if length else ())

        return lazy_table(type(self).__bases__[1], length, vars(self)["_given"], fetch)

    def release(self) -> None:
        for name in vars(self)["_given"]:
            vars(self).pop(name, None)


def lazy_table(kind: type[AnyTable], length: int, given: Collection[str], fetch: Callable[[str], Column]) -> AnyTable:
    """`given` names its columns, but for the optional ones that it lacks."""
    table: AnyTable = object.__new__(_lazy_class(kind))  # type: ignore[arg-type]
    vars(table).update(_length=length, _given=given, _fetch=fetch)
    return table


@cache
def _lazy_class(kind: Any) -> Any:
    def column(name: str, dtype: Any) -> Any:
        def fetched(table: Table) -> Column:
            if name in vars(table)["_given"]:
                return np.asarray(vars(table)["_fetch"](name), dtype)
            return np.broadcast_to(np.array(optional_columns(kind)[name], dtype), len(table))

        return cached_property(fetched)

    columns = {name: column(name, dtype) for name, dtype in column_types(kind).items()}
    # What `dataclasses.replace` makes of one is an ordinary table.
    return type(kind.__name__, (LazyTable, kind), columns | {"__new__": lambda _, **given: kind(**given)})
