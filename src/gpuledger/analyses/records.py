"""Turns columns into the rows of analysis.json."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from gpuledger.columns.table import Column


def records(columns: Mapping[str, Column | list[Any]]) -> list[Any]:
    """Columns as one dict a row, holding plain Python values."""
    names = tuple(columns)
    lists = [values if isinstance(values, list) else values.tolist() for values in columns.values()]
    return [dict(zip(names, row, strict=True)) for row in zip(*lists, strict=True)]


def sparse_records(columns: Mapping[str, Column], blank: Any = ...) -> list[Any]:
    """Like `records`, but all rows of zeros are one object (or `blank`): most of a million scopes are empty."""
    is_filled = np.logical_or.reduce([values != 0 for values in columns.values()])
    filled = iter(records({name: values[is_filled] for name, values in columns.items()}))
    blank = dict.fromkeys(columns, 0) if blank is ... else blank
    return [next(filled) if has_values else blank for has_values in is_filled.tolist()]
