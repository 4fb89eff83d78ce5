"""Tables whose columns are named attributes, so that mypy knows `operations.start`."""

from collections.abc import Sequence
from dataclasses import MISSING, dataclass, field, fields
from typing import Annotated, Any, Self, TypeVar, get_type_hints

import numpy as np
from numpy.typing import NDArray

Column = NDArray[Any]
# A table converts each column to the type that it is declared with.
Bool = Annotated[Column, np.bool_]
Int8 = Annotated[Column, np.int8]
Int32 = Annotated[Column, np.int32]
Int64 = Annotated[Column, np.int64]
Float32 = Annotated[Column, np.float32]
Text = Annotated[Column, object]
_COLUMN_TYPES: dict[type, dict[str, Any]] = {}


def optional(default: object) -> Any:
    """A column that most traces lack. While it is left out, one value stands for all rows and takes no memory."""
    return field(default=default, kw_only=True)


@dataclass(frozen=True, eq=False)
class Table:
    """Columns of equal length. A row's number is its id, and other tables refer to it by that."""

    def __post_init__(self) -> None:
        length = len(self)
        for name, dtype in column_types(type(self)).items():
            values = np.asarray(getattr(self, name), dtype)
            if values.ndim and len(values) != length:
                raise ValueError(f"the columns of {type(self).__name__} differ in length")
            object.__setattr__(self, name, values if values.ndim else np.broadcast_to(values, length))

    def __len__(self) -> int:
        return len(getattr(self, next(iter(column_types(type(self))))))

    def columns(self) -> dict[str, Column]:
        return {name: getattr(self, name) for name in column_types(type(self))}

    def given_columns(self) -> dict[str, Column]:
        """All but the optional ones that were left out."""
        left_out = {name for name in optional_columns(type(self)) if getattr(self, name).strides == (0,)}
        return {name: values for name, values in self.columns().items() if name not in left_out}

    def take(self, rows: Column | slice) -> Self:
        return type(self)(**{name: values[rows] for name, values in self.given_columns().items()})

    @classmethod
    def from_rows(cls, rows: Sequence[Sequence[Any]] = ()) -> Self:
        """For small tables. With no rows, an empty table."""
        return cls(**{name: [row[position] for row in rows] for position, name in enumerate(column_types(cls))})

    def rows(self) -> list[tuple[Any, ...]]:
        """For small tables: each row as plain Python values."""
        return list(zip(*(values.tolist() for values in self.columns().values()), strict=True))


AnyTable = TypeVar("AnyTable", bound=Table)


def stacked(tables: Sequence[AnyTable]) -> AnyTable:
    """Their rows, end to end."""
    names = {name for table in tables for name in table.given_columns()}
    return type(tables[0])(**{name: np.concatenate([getattr(table, name) for table in tables]) for name in names})


def optional_columns(table: type[Table]) -> dict[str, Any]:
    """Of a Table class, with their defaults."""
    return {column.name: column.default for column in fields(table) if column.default is not MISSING}


def column_types(table: type[Table]) -> dict[str, Any]:
    """Of a Table class, in order."""
    if table not in _COLUMN_TYPES:
        _COLUMN_TYPES[table] = {
            name: hint.__metadata__[0] for name, hint in get_type_hints(table, include_extras=True).items()
        }
    return _COLUMN_TYPES[table]
