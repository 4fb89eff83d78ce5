"""Reads whole columns straight from a SQLite table's pages, several times quicker than SQLite hands out values.

The layout is that of sqlite.org/fileformat.html. A table is a tree of pages, whose leaves hold a cell for each row:

    cell:  payload size, row id, header size, a type for each column │ a value for each column

Sizes and types are varints, and a type gives its value's length. Each step here is taken for thousands of cells at
once. Only what an nsys export normally holds is read: anything else raises `Unusual`, and SQLite takes over.
"""

import os
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from gpuledger.columns.grouping import run_starts
from gpuledger.columns.table import Column

INTERIOR_PAGE, LEAF_PAGE = 5, 13
NULL, FLOAT, ZERO, ONE, FIRST_STRING = 0, 7, 8, 9, 12  # types; 1 to 6 are integers
_FIXED_LENGTHS = np.array([0, 1, 2, 3, 4, 6, 8, 8, 0, 0, 0, 0])
BYTES_AT_ONCE = 1 << 21
DEEPEST_TREE = 20


class Unusual(Exception):
    """A row that spills over its page, a value of an unexpected type, or damage."""


class Integers(NamedTuple):
    values: Column  # of any type that holds them
    is_null: Column | bool  # like `values`, it may have one entry that stands for all


_ALL_NULL = Integers(np.zeros(1, np.int64), is_null=np.ones(1, bool))


class Rows(NamedTuple):
    """Columns by their position in the table."""

    length: int
    integers: dict[int, Integers]
    texts: dict[int, pa.Array]  # as bytes, with NULL as empty
    filled: set[int]  # those that have a value in any of these rows


def read_rows(
    path: Path, root_page: int, column_count: int, integers: Collection[int], texts: Collection[int]
) -> Iterator[Rows]:
    with path.open("rb") as file:
        header = file.read(100)
        page_size = int.from_bytes(header[16:18]) if header[16:18] != b"\0\1" else 1 << 16
        if header[20]:  # pages with a reserved part
            raise Unusual
        leaves, step = _leaves(file.fileno(), page_size, root_page), max(BYTES_AT_ONCE // page_size, 1)
        for first in range(0, len(leaves), step):
            data = _read_pages(file.fileno(), page_size, leaves[first : first + step])
            try:
                yield _decode(data, page_size, column_count, integers, texts)
            except IndexError:
                raise Unusual from None


def _read_pages(descriptor: int, page_size: int, numbers: Column) -> Column:
    """End to end, with a spare 8 bytes behind them: a value is always fetched as 8 bytes, and then cut down."""
    data = np.zeros(len(numbers) * page_size + 8, np.uint8)
    firsts = run_starts(numbers - np.arange(len(numbers))).tolist()
    for first, stop in zip(firsts, [*firsts[1:], len(numbers)], strict=True):
        part = data[first * page_size : stop * page_size]
        if numbers[first] < 2 or os.preadv(descriptor, [part.data], (int(numbers[first]) - 1) * page_size) < len(part):
            raise Unusual
    return data


def _leaves(descriptor: int, page_size: int, root_page: int) -> Column:
    """Their page numbers, in the order of their rows. All leaves are equally deep."""
    level = np.array([root_page])
    for _ in range(DEEPEST_TREE):
        if _read_pages(descriptor, page_size, level[:1])[0] == LEAF_PAGE:
            return level
        children = []
        for page in _read_pages(descriptor, page_size, level)[:-8].reshape(-1, page_size):
            pointers = page[12:][: 2 * int.from_bytes(page[3:5].data)].view(">u2")
            if page[0] != INTERIOR_PAGE or pointers.max(initial=0) > page_size - 4:
                raise Unusual
            # A cell begins with its child's number. The last child's is in the page's header.
            children.append(page[np.append(pointers, 8)[:, None] + np.arange(4)].view(">u4").ravel())
        level = np.concatenate(children, dtype=np.int64)
        if len(level) * page_size > os.fstat(descriptor).st_size:
            break
    raise Unusual


def _cells(data: Column, page_size: int) -> Column:
    """Where in `data` each cell begins."""
    pages = data[:-8].reshape(-1, page_size)
    counts = pages[:, 3].astype(np.int64) << 8 | pages[:, 4]
    pointers = pages[:, 8 : 8 + 2 * counts.max()].view(">u2")
    if (pages[:, 0] != LEAF_PAGE).any() or pointers.shape[1] < counts.max():
        raise Unusual
    cells: Column = (pointers + np.arange(len(pages))[:, None] * page_size)[np.arange(counts.max()) < counts[:, None]]
    return cells


def _varint(data: Column, at: Column) -> tuple[Column, Column]:
    """The numbers at these places, and the places after them. Each byte holds 7 bits, and says whether more follow."""
    byte, after = data.take(at), at + 1
    if byte.max() < 0x80:
        return byte, after
    value, going = (byte & 0x7F).astype(np.int64), byte >= 0x80
    for _ in range(7):
        byte = data.take(after)
        value = np.where(going, value << 7 | byte & 0x7F, value)
        after += going
        going &= byte >= 0x80
        if not going.any():
            return value, after
    raise Unusual


def _after_varint(data: Column, at: Column) -> Column:
    length, going = np.ones(len(at), np.uint8), data.take(at) >= 0x80
    for step in range(1, 9):
        if not going.any():
            return at + length
        length += going
        going &= data[step:].take(at) >= 0x80
    raise Unusual


def _eight_bytes(data: Column, at: Column, dtype: str) -> Column:
    at_every_byte: Column = np.ndarray(len(data) - 7, dtype, data, strides=(1,))
    words: Column = at_every_byte[at]
    return words


def _types(data: Column, at: Column, count: int) -> tuple[list[Column | int], Column]:
    """Each column's, and the places after them. Most columns have one type in all cells, which is given as a number."""
    types: list[Column | int] = []
    while len(types) < count:
        words = _eight_bytes(data, at, "<u8")
        in_any, in_all = (int(join.reduce(words)).to_bytes(8, "little") for join in (np.bitwise_or, np.bitwise_and))
        wanted = min(count - len(types), 8)
        single = next((place for place in range(wanted) if in_any[place] >= 0x80), wanted)  # those of one byte
        types += [in_all[n] if in_any[n] == in_all[n] else words.view(np.uint8)[n::8].copy() for n in range(single)]
        at = at + single
        if single < wanted:
            kind, at = _varint(data, at)
            types.append(kind)
    return types, at


def _length(kind: Column | int) -> Column:
    length: Column = _FIXED_LENGTHS.take(kind, mode="clip")
    return length if np.max(kind) < FIRST_STRING else length + (np.maximum(kind, FIRST_STRING) - FIRST_STRING >> 1)


def _decode(data: Column, page_size: int, column_count: int, integers: Collection[int], texts: Collection[int]) -> Rows:
    cell = _cells(data, page_size)
    rows = Rows(len(cell), {}, {}, set())
    if not len(cell):
        raise Unusual
    payload_size, row_id_at = _varint(data, cell)
    payload = _after_varint(data, row_id_at)
    header_size, type_at = _varint(data, payload)
    header_end, payload_end = payload + header_size, payload + payload_size
    # A larger payload goes on in overflow pages.
    if payload_size.max() > page_size - 35 or ((payload_end - 1) // page_size != cell // page_size).any():
        raise Unusual

    value_at, (types, type_at) = header_end.copy(), _types(data, type_at, column_count)
    for position, kind in enumerate(types):
        if isinstance(kind, int) and kind == NULL and position not in texts:
            rows.integers[position] = _ALL_NULL
            continue
        length = _length(kind)
        if np.any(kind):
            rows.filled.add(position)
        if position in integers:
            rows.integers[position] = _integers(data, value_at, np.atleast_1d(kind), length)
        elif position in texts:
            rows.texts[position] = _texts(data, value_at, np.atleast_1d(kind), length)
        value_at += length
    # The types and the values must each fill their part of the cell exactly.
    if (type_at != header_end).any() or (value_at != payload_end).any():
        raise Unusual
    return rows


def _integers(data: Column, at: Column, kind: Column, length: Column) -> Integers:
    if kind.max() > ONE or (kind == FLOAT).any():
        raise Unusual
    values: Column = kind == ONE
    if longest := length.max():
        stored = data.view(np.int8).take(at) if longest == 1 else _eight_bytes(data, at, ">i8") >> 64 - 8 * length
        values = stored if length.all() else np.where(length > 0, stored, values)
    return Integers(values, kind == NULL if kind.min() == NULL else False)


def _texts(data: Column, at: Column, kind: Column, length: Column) -> pa.Array:
    if ((kind != NULL) & (kind < FIRST_STRING)).any():
        raise Unusual
    # Arrow is shown the pages as strings, of which every other one is a text and the rest is what lies between.
    order = np.argsort(at, kind="stable")
    edges = np.column_stack([at[order], (at + length)[order]]).ravel()
    if (edges[1:] < edges[:-1]).any() or edges[-1] > len(data):
        raise Unusual
    pieces = pa.Array.from_buffers(pa.large_binary(), len(edges) - 1, [None, pa.py_buffer(edges), pa.py_buffer(data)])
    wanted = np.empty_like(order)
    wanted[order] = np.arange(0, len(edges), 2)
    return pieces.take(wanted)
