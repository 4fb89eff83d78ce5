"""The templates' filters. Those that take a name from a trace keep it text."""

import re
import shlex
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from gpuledger.analyses.host.activity import in_words
from gpuledger.common import formatting
from gpuledger.formats.analysis import finding_title, operation_count
from gpuledger.formats.code import source_name
from gpuledger.formats.communication import device_name, library_of, process_name
from gpuledger.report.columns import text_rows, text_tree
from gpuledger.report.repeats import spread
from gpuledger.report.selection import title_in_a_sentence
from gpuledger.report.templating.layout import laid_out

LONGEST_PATH = 90


def cell(text: str) -> str:
    """In a table a pipe ends the cell, even inside a code span."""
    return text.replace("|", "\\|")


def _code_in_table(text: object, limit: int = 100) -> str:
    return cell(formatting.code(text, limit))


def _word(text: object, limit: int = 20) -> str:
    """For a column of `table` that is not the last, where a pipe would end the cell."""
    return formatting.shortened(str(text), limit).replace("|", "/")


def _block(text: str, language: str = "sh") -> str:
    return _fenced([formatting.printable(text)], language)


def _fenced(lines: list[str], language: str) -> str:
    text = "\n".join(lines)
    fence = "`" * max(3, 1 + max(map(len, re.findall("`+", text)), default=0))
    return f"{fence}{language}\n{text}\n{fence}"


def _cells(text: str, count: int) -> list[str]:
    """Only the last may hold a pipe, so a name from a trace goes there."""
    return [formatting.printable(cell.strip(" ")) for cell in text.removesuffix("\n").split("|", count - 1)]


def _table(rows: Sequence[Any], headings: list[str], cells_of: Callable[[Any], str], last_line: str = "") -> str:
    """A code block. A heading that starts with `<` is of words, and the others are of figures."""
    cells = [_cells(cells_of(row), len(headings)) for row in rows]
    words = [at for at, heading in enumerate(headings) if heading.startswith("<")]
    lines = text_rows([formatting.printable(heading.removeprefix("<")) for heading in headings], cells, words)
    return _fenced([*lines, *filter(None, [last_line])], "text")


def _tree(rows: Sequence[Mapping[str, Any]], headings: list[str], cells_of: Callable[[Any], str]) -> str:
    return _fenced(text_tree(headings, [_cells(cells_of(row), len(headings) - 1) for row in rows], rows), "text")


FILTERS: dict[str, Any] = {
    name: getattr(formatting, name)
    for name in (
        "bandwidth",
        "counted",
        "dotted",
        "duration",
        "flops",
        "listed",
        "number",
        "percent",
        "scope_label",
        "size",
    )
} | {
    "code": _code_in_table,
    "span": formatting.code,  # outside tables, where an escaped pipe would show its backslash
    "scope": lambda path: cell(formatting.code(formatting.scope_label(path))) if path else formatting.OUTSIDE,
    "path": lambda path: formatting.scope_label(path, LONGEST_PATH),
    "word": _word,
    "table": _table,
    "tree": _tree,
    "laid_out": laid_out,
    "activity": in_words,
    "rename_setting": formatting.rename_setting,
    "numbers_in_words": formatting.numbers_in_words,
    "process_name": process_name,
    "device_name": device_name,
    "library_of": library_of,
    "finding_title": finding_title,
    "signed": formatting.signed,
    "spread": spread,
    "rate": formatting.rate,
    "in_a_sentence": title_in_a_sentence,
    "source_name": source_name,
    "cell": cell,
    "block": _block,
    "quoted": shlex.quote,
    "command": shlex.join,
    "operation_count": operation_count,
}
