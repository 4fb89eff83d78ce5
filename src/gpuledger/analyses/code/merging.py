"""Adds up what a job's ranks say of their code."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from statistics import fmean
from typing import Any

from gpuledger.analyses.code.breakdowns import heaviest_sources, merged_operators
from gpuledger.formats.analysis import Analysis, figure
from gpuledger.formats.code import Roofline

CODE_KEYS = ("operators", "modules", "sources")
_NAMES = ("path", "class", "file", "line", "function")


class CodeSums:
    """Takes one rank at a time. A figure for one iteration is a mean over the ranks' iterations."""

    def __init__(self) -> None:
        self._rows: dict[str, list[Any]] = {key: [] for key in CODE_KEYS}
        self._outside: list[Any] = []
        self._iterations = 0

    def add(self, analysis: Any) -> None:
        iterations = figure(analysis["iteration_summary"], "measured")
        self._iterations += iterations
        self._outside.append({key: analysis["outside_code"].get(key, analysis["totals"]) for key in CODE_KEYS})
        for key, merge in zip(CODE_KEYS, (merged_operators, _merged_modules, _merged_sources), strict=True):
            own = (row | {"settled_ns": row.get("settled_ns", 0) * iterations} for row in analysis[key])
            self._rows[key] = merge([*self._rows[key], *own])

    def figures(self) -> dict[str, Any]:
        for row in (row for rows in self._rows.values() for row in rows):
            settled = row.pop("settled_ns")
            row |= {"settled_ns": round(settled / self._iterations)} if self._iterations else {}
        outside = {key: _sum([own[key] for own in self._outside]) for key in CODE_KEYS if self._rows[key]}
        return self._rows | {"outside_code": outside}


def _sum(rows: Sequence[Any]) -> Any:
    if not isinstance(rows[0], dict):
        return sum(rows)
    return {key: value if key in _NAMES else _sum([row[key] for row in rows]) for key, value in rows[0].items()}


def _summed_by(rows: Iterable[Any], key: Callable[[Any], Hashable]) -> dict[Any, Any]:
    alike: dict[Hashable, list[Any]] = {}
    for row in rows:
        alike.setdefault(key(row), []).append(row)
    return {name: _sum(own) for name, own in alike.items()}


def _merged_modules(rows: Iterable[Any]) -> list[Any]:
    modules = _summed_by(rows, lambda row: tuple(row["path"]))
    place = {path: position for position, path in enumerate(modules)}
    return [
        modules[path] for path in sorted(modules, key=lambda path: [place[path[: n + 1]] for n in range(len(path))])
    ]


def _merged_sources(rows: Iterable[Any]) -> list[Any]:
    return heaviest_sources(_summed_by(rows, lambda row: (row["file"], row["line"], row["function"])).values())


def mean_roofline(analyses: Sequence[Analysis]) -> Roofline | None:
    known = [own for analysis in analyses if (own := analysis.get("roofline"))]
    if not known:
        return None
    roofline = max(known, key=lambda own: own["model_flop_utilization"] is None).copy()
    if len({own["gpu"] for own in known}) > 1:
        roofline.update({"gpu": None, "memory_bytes_per_second": None, "flops_per_second": {}})
    if all(own["model_flops"] for own in known):
        roofline["model_flops"] = round(fmean(own["model_flops"] or 0 for own in known))
    if roofline["model_flop_utilization"] is not None:
        roofline["model_flop_utilization"] = fmean(own["model_flop_utilization"] or 0 for own in known)
    return roofline
