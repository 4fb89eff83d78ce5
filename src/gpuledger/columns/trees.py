"""Trees given as a `parent` column. Row 0 is the root, and its own parent."""

import numpy as np

from gpuledger.columns.table import Column

ROOT = 0


def depths(parent: Column) -> Column:
    """Distance from the root, by pointer doubling."""
    depth, parent = np.ones(len(parent), np.int32), parent.astype(np.intp)  # or each lookup would convert it
    depth[ROOT] = 0
    while parent.any():
        depth += depth.take(parent)
        parent = parent.take(parent)
    return depth


def nearest_marked(parent: Column, marked: Column) -> Column:
    """For each node, itself or its nearest ancestor that is marked; else the root."""
    pointer = np.where(marked, np.arange(len(parent)), parent)
    while not np.array_equal(further := pointer.take(pointer), pointer):
        pointer = further
    return pointer


def levels(depth: Column) -> list[Column]:
    """The positions at each depth, from 0 down."""
    order = np.argsort(depth.astype(np.uint16), kind="stable")
    return np.split(order, np.cumsum(np.bincount(depth))[:-1])
