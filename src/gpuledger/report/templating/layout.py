"""Lays Markdown out so that it reads in a terminal as well as in a browser."""

import re
from collections.abc import Iterator
from itertools import groupby

from gpuledger.report.columns import WIDTH

FENCE = re.compile(r"(?m)^ *(`{3,})\w*$")
_CODE = r"(`+)(?!`).*?(?<!`)\1(?!`)"
_CODE_OR_QUANTITY = re.compile(rf"(?s){_CODE}|(?<=\d) (?=(?:[nµm]?s|[kMGT]?B|[kMGTP]?FLOP|MHz|°C|ppm)\b)")
_WORD = re.compile(rf"(?:{_CODE}|[^ ])+")
_MARKER = re.compile(r" *(?:> |- |\d+\. )?")
_OPENS_A_BLOCK = re.compile(r"[-+*=_#]+$|\d+[.)]$|[>|<]|~~~|```")
# A heading, a picture, a table's row; and the headline, which stays on one line so that it can be picked out.
_KEPT_WHOLE = re.compile(r"#|!\[|\||\*\*.*\*\*$")
_CELL_BORDER = re.compile(r"(?<!\\)\|")


def unbroken(markdown: str) -> str:
    """Joins each number to its unit with a space at which no line breaks. Code stays as it is."""
    return _CODE_OR_QUANTITY.sub(lambda match: match[0] if match[1] else "\u00a0", markdown)


def laid_out(markdown: str) -> str:
    """Wraps the prose and aligns the tables. Code blocks stay as they are."""
    lines = list[str]()
    for kind, group in groupby(_classified(unbroken(markdown).split("\n")), key=lambda pair: pair[0]):
        texts = [line for _, line in group]
        if kind == "prose":
            lines += [part for line in texts for part in _wrapped(line)]
        else:
            lines += _aligned(texts) if kind == "table" else texts
    return "\n".join(lines)


def _classified(lines: list[str]) -> Iterator[tuple[str, str]]:
    opened_by = ""
    for line in lines:
        fence = FENCE.match(line)
        yield "code" if opened_by or fence else "table" if line.startswith("|") else "prose", line
        if fence and len(fence[1]) >= len(opened_by):
            opened_by = "" if opened_by else fence[1]


def _wrapped(line: str) -> list[str]:
    """Never breaks a code span, and starts no line with a word that Markdown would take for a list or a heading."""
    if len(line) <= WIDTH or _KEPT_WHOLE.match(line):
        return [line]
    marker = next(_MARKER.finditer(line))[0]
    indent, words = marker if ">" in marker else " " * len(marker), list[str]()
    for match in _WORD.finditer(line, len(marker)):
        words.append(f"{words.pop()} {match[0]}" if words and _OPENS_A_BLOCK.match(match[0]) else match[0])
    lines = [marker + "".join(words[:1])]
    for word in words[1:]:
        lines.append(f"{lines.pop()} {word}" if len(lines[-1]) + len(word) < WIDTH else indent + word)
    return lines


def _aligned(table: list[str]) -> list[str]:
    heading, rule, *rows = ([cell.strip() for cell in _CELL_BORDER.split(line)[1:-1]] for line in table)
    widths = [max(3, *map(len, column)) for column in zip(heading, *rows, strict=True)]
    is_right = [dashes.endswith(":") for dashes in rule]
    rule = ["-" * (width - right) + ":" * right for width, right in zip(widths, is_right, strict=True)]

    def line(cells: list[str]) -> str:
        columns = zip(cells, widths, is_right, strict=True)
        return f"| {' | '.join(cell.rjust(width) if right else cell.ljust(width) for cell, width, right in columns)} |"

    return list(map(line, (heading, rule, *rows)))
