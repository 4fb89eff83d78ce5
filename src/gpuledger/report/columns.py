"""Tables in fixed-width text: figures first, and last a name or a tree, which can wrap without moving any figure.

Reports put them in code blocks: a Markdown table cannot indent, long names make it overflow, and names need escapes.
"""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import pairwise
from typing import Any

from gpuledger.common.formatting import printable, shortened

WIDTH = 100  # of a code block in a GitHub comment
LEAST_ROOM, LONGEST_NAME, MOST_NAMES, DEEPEST = 30, 130, 7, 12
INTO = " › "
_BREAKS = re.compile(r"::|[ #./,<(]"), re.compile(r"_+|[a-z](?=[A-Z])")  # the better places first


def pieces(name: str, width: int) -> list[str]:
    """The name in parts of at most `width`, cut after punctuation where there is any."""
    parts = list[str]()
    while len(name) > width:
        ends = ([match.end() for match in pattern.finditer(name, width // 4, width)] for pattern in _BREAKS)
        cut = next((own[-1] for own in ends if own), width)
        parts, name = [*parts, name[:cut]], name[cut:]
    return [*parts, name]


def text_table(
    headings: Sequence[str], cells: Sequence[Sequence[str]], labels: Sequence[list[str]], words: Collection[int] = ()
) -> list[str]:
    """Each row's label is a list of lines, and the last heading is theirs. The columns `words` are set flush left."""
    layouts = [f"{'<' if at in words else '>'}{width}" for at, width in enumerate(_widths(headings, cells))]

    def line(row: Sequence[str], label: str) -> str:
        return ("".join(f"{text:{layout}}  " for text, layout in zip(row, layouts, strict=True)) + label).rstrip()

    lines = [line(headings[:-1], headings[-1])]
    for row, (first, *others) in zip(cells, labels, strict=True):
        lines += [line(row, first), *(line([""] * len(row), other) for other in others)]
    return lines


def text_rows(headings: Sequence[str], rows: Sequence[Sequence[str]], words: Collection[int] = ()) -> list[str]:
    """Each row's last cell is a name, which wraps."""
    cells = [row[:-1] for row in rows]
    room = max(WIDTH - sum(width + 2 for width in _widths(headings, cells)), LEAST_ROOM)
    return text_table(headings, cells, [list(_lines(row[-1:], room)) for row in rows], words)


def text_tree(headings: Sequence[str], cells: Sequence[Sequence[str]], rows: Sequence[Mapping[str, Any]]) -> list[str]:
    """`rows` are in tree order, and have `depth` and `names`."""
    room = WIDTH - sum(width + 2 for width in _widths(headings, cells))
    labels = []
    for row, (branch, trunk) in zip(rows, _guides([row["depth"] for row in rows]), strict=True):
        first, *others = _lines(row["names"], max(room - len(trunk), LEAST_ROOM))
        labels.append([branch + first, *(trunk + other for other in others)])
    return text_table(headings, cells, labels)


def _widths(headings: Sequence[str], cells: Sequence[Sequence[str]]) -> list[int]:
    return [max(map(len, column)) for column in zip(headings[:-1], *cells, strict=True)]


def _guides(depths: list[int]) -> list[tuple[str, str]]:
    """For each row, what stands before its first line and before its further ones."""
    guides, goes_on = [], set[int]()  # from the bottom up: the depths at which a sibling is still to come
    for depth in reversed(depths):
        above = "".join("│ " if level in goes_on else "  " for level in range(1, depth))[-2 * DEEPEST :]
        branch, trunk = ("├ ", "│ ") if depth in goes_on else ("└ ", "  ")
        guides.append((above + branch, above + trunk) if depth else ("", ""))
        goes_on = {level for level in goes_on if level < depth} | {depth}
    return guides[::-1]


def telling_names(chain: Sequence[str]) -> list[str]:
    """PyTorch wraps `MulBackward0` in `autograd::engine::evaluate_function: MulBackward0`, which says no more."""
    return [outer for outer, inner in pairwise(chain) if not outer.endswith(f": {inner}")] + [chain[-1]]


def _lines(names: Sequence[str], width: int) -> Iterator[str]:
    shown = [printable(shortened(name, LONGEST_NAME)) for name in telling_names(names)]
    if len(shown) > MOST_NAMES:
        shown[3:-3] = [f"({len(shown) - 6:,} more)"]
    line = ""
    for position, name in enumerate(shown):
        if position and len(line + INTO + name) <= width:
            line += INTO + name
            continue
        if position:
            yield line
        first, *others = pieces(name, width - len(INTO) * bool(position or len(name) > width))
        *whole, line = INTO * bool(position) + first, *(" " * len(INTO) + other for other in others)
        yield from whole
    yield line
