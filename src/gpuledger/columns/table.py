"""Tables whose columns are named attributes, so that mypy knows `operations.start`."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Annotated, Any, Self, get_type_hints

import numpy as np
from numpy.typing import NDArray

Column = NDArray[Any]
# A table converts each column to the type that it is declared with.
Bool = Annotated[Column, np.bool_]
Int8 = Annotated[Column, np.int8]
Int32 = Annotated[Column, np.int32]
Int64 = Annotated[Column, np.int64]
Text = Annotated[Column, object]
_COLUMN_TYPES: dict[type, dict[str, Any]] = {}


@dataclass(frozen=True, eq=False)
class Table:
    """Columns of equal length. A row's number is its id, and other tables refer to it by that."""

    def __post_init__(self) -> None:
        for name, dtype in column_types(type(self)).items():
            object.__setattr__(self, name, np.asarray(getattr(self, name), dtype))
        if len({len(values) for values in self.columns().values()}) > 1:
            raise ValueError(f"the columns of {type(self).__name__} differ in length")

    def __len__(self) -> int:
        return len(next(iter(self.columns().values())))

    def columns(self) -> dict[str, Column]:
        return {name: getattr(self, name) for name in column_types(type(self))}

    def take(self, rows: Column | slice) -> Self:
        return type(self)(**{name: values[rows] for name, values in self.columns().items()})

    @classmethod
    def from_rows(cls, rows: Sequence[Sequence[Any]] = ()) -> Self:
        """For small tables. With no rows, an empty table."""
        return cls(*([row[position] for row in rows] for position in range(len(fields(cls)))))

    def rows(self) -> list[tuple[Any, ...]]:
        """For small tables: each row as plain Python values."""
        return list(zip(*(values.tolist() for values in self.columns().values()), strict=True))


def column_types(table: type[Table]) -> dict[str, Any]:
    """Of a Table class, in order."""
    if table not in _COLUMN_TYPES:
        _COLUMN_TYPES[table] = {
            name: hint.__metadata__[0] for name, hint in get_type_hints(table, include_extras=True).items()
        }
    return _COLUMN_TYPES[table]
