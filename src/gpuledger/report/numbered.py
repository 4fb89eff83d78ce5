"""Adds up the scopes whose names differ only in numbers. One of forty `IO 10`, `IO 20` would pass for a small cost."""

import re
from collections import defaultdict
from functools import cache
from typing import Any

import numpy as np

from gpuledger.analyses.numbered import merge_namesakes
from gpuledger.formats.analysis import Analysis, figure

_TOTALS = ("gpu_busy_ns", "kernel_count", "transfer_count", "transfer_bytes")


def with_numbered_as_one(analysis: Analysis, parents: list[int]) -> list[Any]:
    """In tree order, as the suggested `rename` rules would make them. `index` is None for a sum.

    `parents` has the index of each scope's parent, and -1 at the top.
    """
    rules = [(re.compile(rule["pattern"]), rule["name"]) for rule in analysis.get("suggested_renames", [])]
    renamed = cache(lambda name: next((new for pattern, new in rules if pattern.fullmatch(name)), name))
    scopes: list[Any] = analysis["scopes"]
    names = ["", *(renamed(scope["path"][-1]) for scope in scopes)]  # row 0 is the root
    tree, row_of = merge_namesakes(np.array([0, *(parent + 1 for parent in parents)], np.int32), names)
    members = defaultdict(list)
    for index, row in enumerate(row_of[1:].tolist()):
        members[row].append(index)
    return [
        (_summed([scopes[index] for index in indices]) if len(indices) > 1 else scopes[indices[0]])
        | {"path": tree.paths[row], "index": None if len(indices) > 1 else indices[0]}
        for row, indices in sorted(members.items())
    ]


def _summed(scopes: list[Any]) -> dict[str, Any]:
    """Only the figures that a report's tree has."""
    projections = [scope["gpu_projection"]["projected_ns"] for scope in scopes if scope["gpu_projection"]]
    return {
        **{key: sum(scope[key] for scope in scopes) for key in ("instances", "host_ns")},
        "gpu_projection": {"projected_ns": sum(projections)} if projections else None,
        "total": {key: sum(figure(scope["total"], key) for scope in scopes) for key in _TOTALS},
        "idle": {cause: sum(figure(scope["idle"], cause) for scope in scopes) for cause in scopes[0]["idle"]},
    }
