"""Adds up the ranks' analyses, one at a time. Nothing given is changed, since an analysis shares its rows of zeros."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from gpuledger.analyses.code.merging import CodeSums
from gpuledger.analyses.gpu.metrics import METRICS
from gpuledger.attribution.scopes import ScopeTree
from gpuledger.columns.table import Column
from gpuledger.formats.analysis import Analysis, ScopePath, figure
from gpuledger.names.kernel_labels import kernel_labels

_OF_THE_WHOLE = (
    "totals",
    "unattributed",
    "unattributed_by_reason",
    "followed",
    "host",
    "window",
    "steady",
    "unattributed_idle_ns",
)
_OF_A_SCOPE = (
    "instances",
    "host_ns",
    "gpu_projection",
    "self",
    "total",
    "followed_count",
    "stream_count",
    "host",
    "idle",
    "self_idle_ns",
)
_MEANS = ("per_iteration", "settled")
# For each list of rows: the keys that tell its rows apart, and the one that orders them.
_LISTS = {
    "categories": (("name",), "cumulative_kernel_ns"),
    "calls": (("name",), "host_ns"),
    "unexplained_waits": (("path",), "unexplained_ns"),
    "device_launched": (("path", "name", "parent", "approximate"), "approximate_ns"),
    "suggested_renames": (("pattern", "name"), "host_ns"),
    "shapes": (("grid", "block", "registers", "static_shared_bytes", "dynamic_shared_bytes"), "cumulative_ns"),
    "stacks": (("frames",), "cumulative_ns"),
}
_LARGEST = ("max_ns", "name_count")


def _plus(first: Any, second: Any) -> Any:
    if first is None or second is None:
        return second if first is None else first
    return {key: _plus(own, second[key]) for key, own in first.items()} if isinstance(first, dict) else first + second


@dataclass
class _Sum:
    """Of one thing that several ranks have: the whole capture, a scope or a kernel."""

    figures: dict[str, Any] = field(default_factory=dict)
    lists: dict[str, dict[str, Any]] = field(default_factory=dict)
    sampled: list[Any] = field(default_factory=list)

    def add(self, own: Any, names: Iterable[str], iterations: int) -> None:
        for name in names:
            self.figures[name] = _plus(self.figures.get(name), own[name])
        for name in (name for name in _MEANS if name in own):
            weighted = own[name] and {key: value * iterations for key, value in own[name].items()}
            self.figures[name] = _plus(self.figures.get(name), weighted)
        if "in_iterations" in own:
            self.figures["in_iterations"] = self.figures.get("in_iterations") or own["in_iterations"]
        for name, (keys, _) in _LISTS.items():
            for row in own.get(name, ()):
                rows, identity = self.lists.setdefault(name, {}), str([row[key] for key in keys])
                earlier = rows.get(identity)
                rows[identity] = (
                    row
                    if earlier is None
                    else {
                        key: value
                        if key in keys
                        else max(value, earlier[key])
                        if key in _LARGEST
                        else value + earlier[key]
                        for key, value in row.items()
                    }
                )
        self.sampled += filter(None, [own.get("gpu_metrics")])

    def finished(self, iterations: int, *lists: str) -> dict[str, Any]:
        figures = dict(self.figures)
        for name in (name for name in _MEANS if figures.get(name)):
            # Rounded, so that equal counts stay equal in runs of different lengths.
            figures[name] = {
                key: round(value / iterations, None if key.endswith("_ns") else 9)
                for key, value in figures[name].items()
            }
        for name in lists:
            figures[name] = sorted(self.lists.get(name, {}).values(), key=lambda row: -row[_LISTS[name][1]])
        if "host" in figures:
            figures["host"] = dict(figures["host"])
        return figures | ({"gpu_metrics": _mean_activity(self.sampled)} if self.sampled else {})


def _mean_activity(sampled: list[Any]) -> Any:
    def mean(name: str) -> float | None:
        known = [(own[name], max(own["sample_count"], 1)) for own in sampled if own[name] is not None]
        return (
            round(sum(value * count for value, count in known) / sum(count for _, count in known), 2) if known else None
        )

    about = {
        "sample_count": sum(own["sample_count"] for own in sampled),
        "coarse": any(own["coarse"] for own in sampled),
    }
    return sampled[0] | {name: mean(name) for name in METRICS} | about


@dataclass
class Sums:
    whole: _Sum = field(default_factory=_Sum)
    scope_ids: dict[ScopePath, int] = field(default_factory=lambda: {(): 0})  # in the order in which they were met
    scopes: dict[ScopePath, _Sum] = field(default_factory=dict)
    kernels: dict[str, _Sum] = field(default_factory=dict)
    categories: dict[str, str] = field(default_factory=dict)  # by kernel
    code: CodeSums = field(default_factory=CodeSums)
    iterations: int = 0

    def add(self, analysis: Analysis) -> Column:
        """Returns the id of each of its scopes, the root first."""
        iterations, ids = figure(analysis["iteration_summary"], "measured"), [0]
        self.iterations += iterations
        self.code.add(analysis)
        self.whole.add(analysis, _OF_THE_WHOLE, iterations)
        for scope in analysis["scopes"]:
            path = tuple(scope["path"])
            ids.append(self.scope_ids.setdefault(path, len(self.scope_ids)))
            self.scopes.setdefault(path, _Sum()).add(scope, _OF_A_SCOPE, iterations)
        for kernel in analysis["kernels"]:
            self.categories[kernel["name"]] = kernel["category"]
            own = kernel | {"settled": {"settled_ns": kernel["settled_ns"]} if "settled_ns" in kernel else None}
            self.kernels.setdefault(kernel["name"], _Sum()).add(own, (), iterations)
        return np.array(ids, np.int32)

    def tree(self) -> tuple[ScopeTree, Column]:
        """All ranks' scopes, and the position among them of each id."""
        ids = self.scope_ids
        paths = sorted(ids, key=lambda path: [ids[path[: depth + 1]] for depth in range(len(path))])
        position = np.empty(len(paths), np.int32)
        position[[ids[path] for path in paths]] = np.arange(len(paths))
        parent, size = position[[ids[path[:-1]] for path in paths]], np.ones(len(paths), np.int64)
        for scope in range(len(paths) - 1, 0, -1):
            size[parent[scope]] += size[scope]
        names = np.array(["".join(path[-1:]) for path in paths], object)
        return ScopeTree(parent, np.array(list(map(len, paths))), size, names), position

    def figures(self, tree: ScopeTree) -> dict[str, Any]:
        """The keys of the analysis that are sums."""
        lists = ("categories", "calls", "unexplained_waits", "device_launched", "suggested_renames")
        scopes = [
            {"path": path} | self.scopes[tuple(path)].finished(self.iterations, "categories") for path in tree.paths[1:]
        ]
        return (
            {"gpu_metrics": None}
            | self.whole.finished(self.iterations, *lists)
            | {"scopes": scopes}
            | self.code.figures()
        )

    def complete_kernels(self, kernels: list[Any]) -> None:
        labels = kernel_labels((kernel["name"], kernel["short_name"]) for kernel in kernels)
        for kernel in kernels:
            own = self.kernels[kernel["name"]].finished(self.iterations, "shapes", "stacks")
            kernel.update((own.pop("settled") or {}) | own, label=labels[kernel["name"]])
