"""Adds up the scopes whose names differ only in numbers. One of forty `IO 10`, `IO 20` would pass for a small cost."""

import re
from collections import defaultdict
from functools import cache
from typing import Any

from gpuledger.formats.analysis import Analysis, figure

_TOTALS = ("gpu_busy_ns", "kernel_count", "transfer_count", "transfer_bytes")


def with_numbered_as_one(analysis: Analysis) -> list[Any]:
    """In tree order, as the suggested `rename` rules would make them. `index` is None for a sum."""
    rules = [(re.compile(rule["pattern"]), rule["name"]) for rule in analysis.get("suggested_renames", [])]
    renamed = cache(lambda name: next((new for pattern, new in rules if pattern.fullmatch(name)), name))
    scopes: list[Any] = analysis["scopes"]
    members: defaultdict[tuple[int, str], list[int]] = defaultdict(list)  # by the parent's first member, and the name
    latest = {0: -1}
    for index, path in enumerate(scope["path"] for scope in scopes):
        (own := members[latest[len(path) - 1], renamed(path[-1])]).append(index)
        latest[len(path)] = own[0]
    children = defaultdict(list)
    for (parent, name), own in members.items():
        children[parent].append((name, own))
    joined, pending = [], [([name], own) for name, own in reversed(children[-1])]
    while pending:
        path, own = pending.pop()
        figures = _summed([scopes[index] for index in own]) if len(own) > 1 else scopes[own[0]]
        joined.append(figures | {"path": path, "index": None if len(own) > 1 else own[0]})
        pending += [([*path, name], below) for name, below in reversed(children[own[0]])]
    return joined


def _summed(scopes: list[Any]) -> dict[str, Any]:
    """Only the figures that a report's first tree has."""
    projections = [scope["gpu_projection"]["projected_ns"] for scope in scopes if scope["gpu_projection"]]
    return {
        **{key: sum(scope[key] for scope in scopes) for key in ("instances", "host_ns")},
        "gpu_projection": {"projected_ns": sum(projections)} if projections else None,
        "total": {key: sum(figure(scope["total"], key) for scope in scopes) for key in _TOTALS},
        "idle": {cause: sum(figure(scope["idle"], cause) for scope in scopes) for cause in scopes[0]["idle"]},
    }
