"""The few columns of every rank's operations that medians need. All else about a job is a sum over its ranks."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from gpuledger.analyses import figures
from gpuledger.attribution.launches import of_launch
from gpuledger.attribution.ledger import BookedOperations, Ledger
from gpuledger.attribution.scopes import ScopeTree
from gpuledger.columns.table import Column, column_types
from gpuledger.formats.analysis import Analysis
from gpuledger.trace.model import KERNEL, NONE, TRANSFER, Kernels

_OF_KERNELS = ("kind", "scope", "kernel", "duration", "timed")
_OF_TRANSFERS = ("kind", "scope", "duration", "direction", "src_memory", "dst_memory", "count", "bytes", "has_size")


class Sample(NamedTuple):
    """Of one rank, with its own numbers for scopes and kernels."""

    kernel_names: list[tuple[str, str]]
    kernels: dict[str, Column]
    transfers: dict[str, Column]
    delays: dict[str, Column]


def sample_of(ledger: Ledger) -> Sample:
    own = ledger.operations
    kernels, transfers = (
        {name: getattr(own, name)[own.kind == kind] for name in names}
        for kind, names in ((KERNEL, _OF_KERNELS), (TRANSFER, _OF_TRANSFERS))
    )
    is_launched = own.timed & (own.launch != NONE)
    delay = np.maximum(own.start - of_launch(ledger.calls.end, own.launch, 0), 0)
    delays = {"scope": own.scope[is_launched], "delay": delay[is_launched]}
    return Sample(ledger.kernels.rows(), kernels, transfers, delays)


@dataclass
class Samples:
    kernel_ids: dict[tuple[str, str], int] = field(default_factory=dict)  # by name and short name
    kernels: list[dict[str, Column]] = field(default_factory=list)
    transfers: list[dict[str, Column]] = field(default_factory=list)
    delays: list[dict[str, Column]] = field(default_factory=list)

    def add(self, sample: Sample, scope_ids: Column) -> None:
        """`scope_ids` give the job's scope for each of the rank's."""
        ids = [self.kernel_ids.setdefault(names, len(self.kernel_ids)) for names in sample.kernel_names]
        kernels = sample.kernels | {"kernel": np.array(ids, np.int32)[sample.kernels["kernel"]]}
        for parts, own in ((self.kernels, kernels), (self.transfers, sample.transfers), (self.delays, sample.delays)):
            parts.append(own | {"scope": scope_ids[own["scope"]]})

    def fill_in(self, analysis: Analysis, tree: ScopeTree, position: Column, categories: dict[str, str]) -> None:
        """Gives the analysis and its scopes their kernels, transfers and medians. The samples are used up."""
        owners: list[Any] = [analysis, *analysis["scopes"]]
        delays = _joined(self.delays, position)
        for owner, median in zip(owners, tree.median(delays.pop("scope"), delays.pop("delay")), strict=True):
            owner["host"]["median_queue_delay_ns"] = median

        names = Kernels.from_rows(list(self.kernel_ids))
        category = np.array([categories.get(name) for name in names.name], object)
        kernels, transfers = (
            _operations(_joined(self.kernels, position)),
            _operations(_joined(self.transfers, position)),
        )
        medians = tree.median(kernels.scope[kernels.timed], kernels.duration[kernels.timed])
        by_scope = (
            figures.kernels_by(kernels, names, kernels.scope, category),
            figures.transfers_by(transfers, transfers.scope),
        )
        for scope, (owner, median) in enumerate(zip(owners, medians, strict=True)):
            owner["host"]["median_kernel_ns"] = median
            owner["kernels"], owner["transfers"] = (rows.get(scope, []) for rows in by_scope)
        analysis["kernels"] = figures.kernels_by(kernels, names, kernels.kind, category).get(KERNEL, [])
        analysis["transfers"] = figures.transfers_by(transfers, transfers.kind).get(TRANSFER, [])


def _joined(parts: list[dict[str, Column]], position: Column) -> dict[str, Column]:
    """A column at a time, so that there is never a second copy of all."""
    columns = {name: np.concatenate([part.pop(name) for part in parts]) for name in list(parts[0])}
    return columns | {"scope": position[columns["scope"]]}


def _operations(columns: dict[str, Column]) -> BookedOperations:
    """The other columns are a single zero each, and take no memory."""
    nothing: dict[str, Any] = dict.fromkeys(column_types(BookedOperations), 0)
    return BookedOperations(**nothing | columns)
