"""Kernel counts and times by category, for each scope and iteration."""

from collections import Counter
from collections.abc import Iterable
from itertools import pairwise

import numpy as np

from gpuledger.analyses.records import records
from gpuledger.attribution.ledger import Ledger
from gpuledger.columns.grouping import sum_by
from gpuledger.columns.table import Column
from gpuledger.formats.analysis import Category, Kernel
from gpuledger.names.kernel_categories import Rules, categorize
from gpuledger.trace.model import KERNEL


class Categories:
    def __init__(self, ledger: Ledger, own_rules: Rules) -> None:
        self.of_kernel = np.array([categorize(name, short, own_rules) for name, short in ledger.kernels.rows()], object)
        self.of_kernel[[name in ledger.meeting_kernels for name in ledger.kernels.name] or slice(0)] = "communication"
        self.names, codes = np.unique(self.of_kernel, return_inverse=True)
        self._ledger, self._rows = ledger, ledger.operations.kind == KERNEL
        self._codes = codes.astype(np.int32)[ledger.operations.kernel[self._rows]]

    def by_scope(self) -> list[list[Category]]:
        """With descendants, so that the root's are the whole capture's."""
        tree = self._ledger.scopes
        sums = self._sums(self._ledger.operations.scope, len(tree))
        return self._listed(*(np.array([*map(tree.with_descendants, own)]).reshape(own.shape) for own in sums))

    def by_iteration(self) -> list[list[Category]]:
        sums = self._sums(self._ledger.operations.iteration + 1, len(self._ledger.iterations) + 1)
        return self._listed(*sums)[1:]

    def _sums(self, group: Column, size: int) -> list[Column]:
        """Counts and times, with a row for each category."""
        cell, shape = self._codes.astype(np.int64) * size + group[self._rows], (len(self.names), size)
        amounts: list[Column | int] = [1, self._ledger.operations.duration[self._rows]]
        return [sum_by(cell, values, shape[0] * size).reshape(shape) for values in amounts]

    def _listed(self, count: Column, time: Column) -> list[list[Category]]:
        category, group = np.nonzero(count)
        order = np.lexsort((category, -time[category, group], group))
        cells = category[order], group[order]
        rows = records(
            {"name": self.names[cells[0]], "kernel_count": count[cells], "cumulative_kernel_ns": time[cells]}
        )
        edges, nothing = np.searchsorted(cells[1], np.arange(count.shape[1] + 1)).tolist(), list[Category]()
        return [rows[first:stop] or nothing for first, stop in pairwise(edges)]


def of_kernel_rows(kernels: Iterable[Kernel]) -> list[Category]:
    """For a source that has only a row for each kernel name."""
    count, time = Counter[str](), Counter[str]()
    for kernel in kernels:
        count[kernel["category"]] += kernel["count"]
        time[kernel["category"]] += kernel["cumulative_ns"]
    return [Category(name=name, kernel_count=count[name], cumulative_kernel_ns=ns) for name, ns in time.most_common()]
