"""The ledger's tables of code."""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np

from gpuledger.attribution.nesting import Axis, Nesting
from gpuledger.attribution.scopes import ScopeTree
from gpuledger.columns.table import Bool, Column, Int32, Table, Text, optional
from gpuledger.columns.trees import ROOT
from gpuledger.formats.code import source_name
from gpuledger.trace.code import Allocations, HostSpans
from gpuledger.trace.model import NONE


@dataclass(frozen=True, eq=False)
class NestedCalls(HostSpans):
    """By thread and start. Row 0 is a root that contains them all, unless there are none."""

    parent: Int32
    is_backward: Bool = optional(False)  # among modules and sources, it then has the label of its forward call
    is_recomputed: Bool = optional(False)  # a forward call that is made again in the backward pass

    def nesting(self, axis: Axis) -> Nesting:
        return Nesting(*axis.along_with_root(self.thread, self.start, self.end), self.parent)

    def around(self, axis: Axis, thread: Column, start: Column, end: Column) -> Column:
        """For each interval, the innermost call around it; or ROOT."""
        if not len(self):
            return np.zeros(len(thread), np.int32)
        offset = axis.offset(thread)
        return np.where(thread == NONE, ROOT, self.nesting(axis).innermost(start + offset, end + offset))

    def label_of(self, rows: Column) -> Column:
        labels: Column = self.label[rows] if len(self) else np.zeros(len(rows), np.int32)
        return labels


@dataclass(frozen=True, eq=False)
class Modules(ScopeTree):
    """Row 0, with the empty path, stands for no module."""

    class_name: Text  # empty if unknown

    def under(self, tops: Collection[tuple[str, ...]]) -> Column:
        """For each module, whether it has one of these paths or lies within one that has."""
        return self.subtrees((row for row, path in enumerate(self.paths) if path and tuple(path) in tops), ())


@dataclass(frozen=True, eq=False)
class Sources(Table):
    """The user's own functions. Row 0 stands for none."""

    file: Text
    line: Int32
    function: Text

    @property
    def names(self) -> list[str]:
        """The first is empty."""
        return [
            "",
            *(source_name({"file": file, "line": line, "function": name}) for file, line, name in self.rows()[1:]),
        ]


@dataclass(frozen=True, eq=False, kw_only=True)
class BookedAllocations(Allocations):
    scope: Int32
    iteration: Int32  # or NONE
    operator_call: Int32 = optional(ROOT)
    module: Int32 = optional(ROOT)
    source: Int32 = optional(ROOT)
