"""Turns a CSV table's cells into integer nanoseconds, bytes and counts, or refuses to guess."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gpuledger.columns.table import Column
from gpuledger.common.errors import InputError
from gpuledger.common.formatting import code, duration, size
from gpuledger.formats.analysis import ResultWarning
from gpuledger.trace.csv.tables import CsvTable

TIME_UNITS = {
    spelling: factor
    for factor, spellings in {
        1: "ns nsec nanoseconds",
        10**3: "us µs μs usec microseconds",
        10**6: "ms msec milliseconds",
        10**9: "s sec seconds",
    }.items()
    for spelling in spellings.split()
}
SIZE_UNITS = {"b": 1, "bytes": 1} | {
    f"{prefix}{infix}b": base**power
    for power, prefix in enumerate("kmgt", 1)
    for infix, base in (("", 1000), ("i", 1024))
}
TIMES = {"start", "duration", "totaltime", "min", "max", "med", "origstart", "origduration"}
SIZES = {"bytes", "total", "stcsmem", "dymsmem"}
_TEXT = {"name", "operation", "device", "srcmemkd", "dstmemkd", "threadname", "nametree", "rangestack", "style"}
_REEXPORT = "Use the file as `nsys stats` wrote it."


class Notation(NamedTuple):
    decimal: str
    thousands: str

    def fits(self, cells: pa.ChunkedArray, whole: bool) -> pa.ChunkedArray:
        # "1.000" in a column of whole numbers is a thousand, not a one with three decimals.
        fraction = rf"([{self.decimal}](0|00|0{{4,}}))?" if whole else rf"([{self.decimal}]\d+)?([eE]-\d+)?"
        return pc.match_substring_regex(cells, rf"^(-?(\d+|[1-9]\d{{0,2}}([{self.thousands}]\d{{3}})+){fraction})?$")


POINT, COMMA = Notation(".", ","), Notation(",", ".")


class Numbers(NamedTuple):
    values: dict[str, Column]
    # The step that a column was rounded to, in its base unit; 1 means exact.
    steps: dict[str, int]
    warnings: list[ResultWarning]  # about that rounding


def read_numbers(table: CsvTable, required: Sequence[str], optional: Sequence[str] = ()) -> Numbers:
    """Reads the columns that the table has. An empty cell is 0, except in a `required` column."""
    cells = {key: _bare(table.cells[key]) for key in (*required, *optional) if key in table.units}
    for key in required:
        if pc.any(pc.equal(cells[key], "")).as_py():
            raise InputError(f"{table.path}: a row has no value for '{key}'. {_REEXPORT}")
    factors = {key: _factor(table, key) for key in cells}
    notation = _notation(table, cells, {key for key in cells if factors[key] == 1 and key != "med"})
    values, steps = {}, {}
    for key, column in cells.items():
        plain = pc.replace_substring(pc.replace_substring(column, notation.thousands, ""), notation.decimal, ".")
        amounts = pc.if_else(pc.equal(plain, ""), "0", plain).cast(pa.float64()).to_numpy() * factors[key]
        if len(amounts) and np.abs(amounts).max() >= 2**53:
            raise InputError(f"{table.path}: column '{key}' holds a number too large to be read exactly. {_REEXPORT}")
        values[key] = np.rint(amounts).astype(np.int64)
        fractions = pc.binary_length(pc.replace_substring_regex(plain, r"^[^.]*\.?", ""))
        has_values = pc.any(pc.not_equal(plain, "")).as_py()
        steps[key] = -(-factors[key] // 10 ** pc.max(fractions).as_py()) if has_values else 1
    return Numbers(values, steps, list(_about_rounding(table.report, steps)))


def _about_rounding(report: str, steps: dict[str, int]) -> Iterator[ResultWarning]:
    time_step = max((step for key, step in steps.items() if key in TIMES), default=1)
    size_step = max(steps.get("bytes", 1), steps.get("total", 1))
    if time_step > 1:
        message = (
            f"Times in {report} are approximate: each is rounded to {duration(time_step)}, and a launch that "
            "close to a range's edge may be booked to the wrong scope. Export with `--timeunit nsec`."
        )
        yield ResultWarning(code="approximate_times", message=message)
    if size_step > 1:
        message = (
            f"Bytes in {report} are approximate: each size is rounded to {size(size_step)}, so small transfers "
            "read 0. Export with `--format csv:mem=B`."
        )
        yield ResultWarning(code="approximate_bytes", message=message)


def _bare(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    """Spaces and apostrophes can only be thousands separators. nsys 2023 writes `None` for an empty cell."""
    return pc.replace_substring_regex(cells, "^\\s*None\\s*$|[\\s\u00a0\u202f'\u2019]", "")


def _factor(table: CsvTable, key: str) -> int:
    if key not in TIMES | SIZES:
        return 1
    # Old reports give the unit once, on the total, or leave it off columns that are in bytes.
    unit = table.units[key] or (table.units.get("totaltime", "") if key in TIMES else "" if key == "total" else "B")
    factor = (TIME_UNITS if key in TIMES else SIZE_UNITS).get(unit.lower())
    if factor is None:
        cause = f"has the unknown unit '{unit}'" if unit else "does not state its unit"
        raise InputError(f"{table.path}: column '{key}' {cause}. Export it with a newer nsys, or pass the .sqlite.")
    return factor


def _notation(table: CsvTable, cells: dict[str, pa.ChunkedArray], whole: set[str]) -> Notation:
    """Whether the decimal mark is a point or a comma, as the table's own cells prove it."""
    misfits = {notation: _first_misfit(notation, cells, whole) for notation in (POINT, COMMA)}
    possible = [notation for notation, misfit in misfits.items() if misfit is None]
    if not possible:
        key, cell = misfits[POINT if table.delimiter == "," else COMMA] or ("", "")
        cause = "lost digits to a spreadsheet's notation" if "e+" in cell.lower() else "is not a number like the others"
        raise InputError(f"{table.path}: {code(cell)} in column '{key}' {cause}. {_REEXPORT}")
    marks = {mark for mark in ".," for column in cells.values() if pc.any(pc.match_substring(column, mark)).as_py()}
    if len(possible) == 1 or not marks:
        return possible[0]
    others = {key: _bare(table.cells[key]) for key in table.units.keys() - cells.keys() - _TEXT}
    possible = [notation for notation in possible if _first_misfit(notation, others, set()) is None]
    if len(possible) == 1:
        return possible[0]
    if table.delimiter == "," and marks == {"."}:
        return POINT  # as nsys writes it
    raise InputError(
        f"{table.path}: cannot tell whether '{min(marks)}' marks decimals or thousands: every number fits both. "
        f"{_REEXPORT}"
    )


def _first_misfit(notation: Notation, cells: dict[str, pa.ChunkedArray], whole: set[str]) -> tuple[str, str] | None:
    for key, column in cells.items():
        row = pc.index(notation.fits(column, key in whole), False).as_py()
        if row >= 0:
            return key, column[row].as_py()
    return None
