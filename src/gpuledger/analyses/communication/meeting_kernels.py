"""Finds the kernels that are collectives by their behaviour, as in DeepEP, NVSHMEM or a custom all-reduce.

GPU 0   [ gemm ][ spins             ]      They end together, whenever they began. Kernels that merely
GPU 1   [ gemm             ][ spins ]      keep step begin together too.
"""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from gpuledger.analyses.communication.matching import NEARLY_ALL, nearest
from gpuledger.attribution.ledger import Ledger
from gpuledger.columns.grouping import rows_by_group, sum_by
from gpuledger.columns.table import Column
from gpuledger.names.kernel_categories import categorize
from gpuledger.trace.model import KERNEL
from gpuledger.trace.nccl import is_nccl_kernel

TOGETHER_NS, FEWEST, MOST_LAUNCHES = 50_000, 3, 2_000
NOTABLE_SHARE = 0.01  # of a GPU's kernel time
# Their starts lie this many times further apart than their ends, and by this share of the longer one's time.
FURTHER_APART, LEAST_WAITING = 10, 0.2


class _Launches(NamedTuple):
    """One GPU's first launches of each kernel, as starts and ends, by their ends."""

    times: dict[str, Column]
    notable: set[str]


def find_meeting_kernels(ledgers: Iterable[Ledger]) -> frozenset[str]:
    """Each GPU is set against the first of its host, with which it shares a clock."""
    first: dict[str | None, _Launches] = {}
    found = set[str]()
    for ledger in ledgers:
        for own in _by_gpu(ledger):
            if (other := first.setdefault(ledger.source.origin.host, own)) is not own:
                names = ((own.notable | other.notable) & own.times.keys() & other.times.keys()) - found
                found |= {name for name in names if _meet(name, own.times[name], other.times[name])}
    return frozenset(found)


def _by_gpu(ledger: Ledger) -> Iterator[_Launches]:
    operations, names, clock = ledger.operations, ledger.kernels.name, ledger.source.origin.started_ns or 0
    rows = np.flatnonzero((operations.kind == KERNEL) & operations.timed)
    for on_gpu in rows_by_group(rows[~is_nccl_kernel(ledger.kernels)[operations.kernel[rows]]], operations.device):
        time, count = (sum_by(operations.kernel[on_gpu], own, len(names)) for own in (operations.duration[on_gpu], 1))
        times = {}
        for own in rows_by_group(on_gpu[count[operations.kernel[on_gpu]] >= FEWEST], operations.kernel):
            own = own[:MOST_LAUNCHES][np.argsort(operations.end[own[:MOST_LAUNCHES]])]
            times[names[operations.kernel[own[0]]]] = np.array([operations.start[own], operations.end[own]]) + clock
        yield _Launches(times, set(names[time >= NOTABLE_SHARE * time.sum()]))


def _meet(name: str, own: Column, theirs: Column) -> bool:
    own = own[:, (own[1] >= theirs[0, 0]) & (own[0] <= theirs[1, -1])]
    theirs = theirs[:, nearest(theirs[1], own[1])]
    starts_apart, ends_apart = np.abs(own - theirs)
    together = (ends_apart <= TOGETHER_NS) & (np.maximum(own[0], theirs[0]) <= np.minimum(own[1], theirs[1]))
    if together.sum() < max(FEWEST, NEARLY_ALL * len(together)):
        return False
    waited, longer = starts_apart[together].sum(), np.maximum(own[1] - own[0], theirs[1] - theirs[0])[together].sum()
    least = max(FURTHER_APART * ends_apart[together].sum(), LEAST_WAITING * longer, TOGETHER_NS * together.sum())
    return bool(waited >= least) or categorize(name, name, {}) == "communication"
