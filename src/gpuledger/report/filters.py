"""The templates' filters. Those that take a name from a trace keep it text."""

import re
import shlex
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from gpuledger.analyses.host.activity import in_words
from gpuledger.common import formatting
from gpuledger.formats.analysis import finding_title, operation_count
from gpuledger.formats.code import inputs_in_words, source_name
from gpuledger.formats.communication import device_name, library_of, process_name
from gpuledger.report import selection
from gpuledger.report.code import share_in_words
from gpuledger.report.columns import INTO, pieces, text_tree
from gpuledger.report.repeats import spread

LONGEST_PATH = 160
_CODE_OR_QUANTITY = re.compile(
    r"(?s)(`+)(?!`).*?(?<!`)\1(?!`)|(?<=\d) (?=(?:[nµm]?s|[kMGT]?B|[kMGTP]?FLOP|MHz|°C|ppm)\b)"
)


def cell(text: str) -> str:
    """In a table a pipe ends the cell, even inside a code span."""
    return text.replace("|", "\\|")


def _code_in_table(text: object, limit: int = 100) -> str:
    return cell(formatting.code(text, limit))


def _wrapping(text: str, width: int, limit: int = 130) -> str:
    """A long word would widen its table beyond the page. This one can break after every `width` characters."""
    shown = formatting.shortened(text, limit)
    if max(map(len, shown.split(" "))) <= width:
        return _code_in_table(shown, limit)
    return "<wbr>".join(map(_code_in_table, pieces(shown, width)))


def _path(path: Sequence[str], width: int = 32) -> str:
    """For a table. It can wrap, so only a very long one loses its outer names, and no name its middle."""
    if not path:
        return formatting.OUTSIDE
    kept = list(path[-LONGEST_PATH:])
    while len(kept) > 1 and len("".join(kept)) > LONGEST_PATH:
        del kept[0]
    return INTO.join(["…"] * (len(kept) < len(path)) + [_wrapping(name, width) for name in kept])


def _block(text: str, language: str = "sh") -> str:
    return _fenced([formatting.printable(text)], language)


def _fenced(lines: list[str], language: str) -> str:
    text = "\n".join(lines)
    fence = "`" * max(3, 1 + max(map(len, re.findall("`+", text)), default=0))
    return f"{fence}{language}\n{text}\n{fence}"


def _tree(rows: Sequence[Mapping[str, Any]], headings: list[str], cells_of: Callable[[Any], str]) -> str:
    """`cells_of` gives a row's figures with `|` between them; and after those, for a row that has none, its name."""
    cells = [cells_of(row).strip("\n").split("|", len(headings) - 1) for row in rows]
    named = [row if "names" in row else {**row, "names": [own.pop()]} for row, own in zip(rows, cells, strict=True)]
    return _fenced(text_tree(headings, [[text.strip() for text in own] for own in cells], named), "text")


def unbroken(markdown: str) -> str:
    """Joins each number to its unit with a space at which no line breaks. Code stays as it is."""
    return _CODE_OR_QUANTITY.sub(lambda match: match[0] if match[1] else "\u00a0", markdown)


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
    "path": _path,
    "wrapping": _wrapping,
    "tree": _tree,
    "unbroken": unbroken,
    "unscoped_place": selection.unscoped_place,
    "activity": lambda activity: cell(in_words(activity)),
    "rename_setting": formatting.rename_setting,
    "numbers_in_words": formatting.numbers_in_words,
    "process_name": process_name,
    "device_name": device_name,
    "library_of": library_of,
    "finding_title": finding_title,
    "signed": formatting.signed,
    "spread": spread,
    "rate": formatting.rate,
    "inputs": inputs_in_words,
    "share_of_peak": share_in_words,
    "source_name": source_name,
    "cell": cell,
    "block": _block,
    "quoted": shlex.quote,
    "command": shlex.join,
    "operation_count": operation_count,
}
