"""Finds the operators, modules and sources that a user means, or else the nearest names."""

import re
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from typing import Any

from gpuledger.analyses.naming import nearest_of
from gpuledger.common.errors import InputError
from gpuledger.common.formatting import code, dotted
from gpuledger.formats.analysis import Analysis, Module
from gpuledger.formats.code import Operator, Source

_HOW_TO_RECORD = {
    "operator": "Capture with `profiler: torch`, or give nsys `annotations: [shapes]`.",
    "module": "Capture with `profiler: torch` or torch's `with_stack=True`, or give nsys `annotations: [modules]`.",
    "source": "Capture with `profiler: torch`, or with torch's `with_stack=True`.",
}


def matching(rows: Sequence[Any], noun: str, pattern: str, names: Callable[[Any], Iterable[str]]) -> list[Any]:
    """Those with exactly this among their names; else those whose first name contains it, as text or as a pattern."""
    if not rows:
        raise InputError(f"This result has no {noun}s. {_HOW_TO_RECORD[noun]}")
    first = [next(iter(names(row))) for row in rows]
    found = [row for row in rows if pattern in names(row)]
    found = found or [row for row, name in zip(rows, first, strict=True) if pattern and pattern in name]
    with suppress(re.error, OverflowError):
        found = found or [
            row for row, name in zip(rows, first, strict=True) if pattern and re.search(pattern, name, re.I)
        ]
    if not found:
        nearest = nearest_of(pattern, {name: name for row in rows for name in list(names(row))[:2]})
        raise InputError(f"No {noun} matches {code(pattern)}. The nearest are {nearest}.")
    return found


def operator_names(name: str) -> list[str]:
    return [name, name.rpartition("::")[2]]


def module_names(path: Sequence[str]) -> list[str]:
    """Its own name, its class, and each end of its path."""
    return [path[-1], re.sub(r"_\d+$", "", path[-1]), *(dotted(path[first:]) for first in range(len(path) - 1))]


def find_operators(analysis: Analysis, pattern: str) -> list[Operator]:
    return matching(analysis.get("operators", []), "operator", pattern, lambda row: operator_names(row["name"]))


def find_modules(analysis: Analysis, pattern: str) -> list[Module]:
    """None of them lies within another."""
    found: list[Module] = matching(
        analysis.get("modules", []), "module", pattern, lambda row: module_names(row["path"])
    )
    paths = {tuple(row["path"]) for row in found}
    return [row for row in found if not any(tuple(row["path"][:n]) in paths for n in range(len(row["path"])))]


def find_sources(analysis: Analysis, place: str) -> list[Source]:
    """FILE or FILE:LINE. A line means the nearest recorded one at or before it."""
    file, line = (found[1], int(found[2])) if (found := re.fullmatch(r"(.+):([0-9]{1,9})", place)) else (place, None)
    sources = analysis.get("sources", [])
    # The trace's paths start at an entry of the import path, and the user's may start above or below that.
    rows = [row for row in sources if f"/{row['file']}".endswith(f"/{file}") or file.endswith(f"/{row['file']}")]
    rows = rows or matching(sources, "source", file, lambda row: [row["file"], row["function"]])
    if line is None:
        return rows
    begins = {
        own: max((row["line"] for row in rows if row["file"] == own and row["line"] <= line), default=None)
        for own in {row["file"] for row in rows}
    }
    if not (chosen := [row for row in rows if row["line"] == begins[row["file"]]]):
        lines = ", ".join(map(str, sorted({row["line"] for row in rows})[:20]))
        raise InputError(f"No function of {code(file)} that ran begins by line {line}. They begin at {lines}.")
    return chosen
