"""How much faster some kernels could run, by the rooflines of their operators, and what would get them there."""

from collections import Counter
from typing import NamedTuple

import numpy as np

from gpuledger.columns.table import Column
from gpuledger.common.formatting import code, percent
from gpuledger.diagnosis.evidence import Evidence

LEAST_KNOWN = 0.5  # of the kernels' time
SHORTEST_KERNEL_NS = 2_000  # one with next to no work still takes about this long
LARGE_CALL_NS = 200_000  # a call that would take this long at the peak fills any GPU
NEAR_THE_LIMIT = 0.85  # so much of the time would remain


class Headroom(NamedTuple):
    left: float  # the share of their time that would remain
    words: str
    assumption: str
    next_step: str
    evidence: dict[str, int]


def headroom(evidence: Evidence, rows: Column) -> Headroom | None:
    """None if the rooflines of most of these kernels are unknown. Any whose roofline is unknown keep their time."""
    if not evidence.ledger.has_shapes:
        return None
    uses, limits = evidence.groundwork.uses, evidence.limits
    use, time = uses.of_operation[rows], evidence.operations.duration[rows]
    share = np.array([*((own.roofline_ns or 0) / own.kernel_ns if own.bound else np.nan for own in uses.rows), np.nan])[
        use
    ]
    is_known, by_compute = ~np.isnan(share), np.array([*(own.bound == "compute" for own in uses.rows), False])[use]
    if not (known_ns := int(time[is_known].sum())) or known_ns < LEAST_KNOWN * time.sum():
        return None
    reachable = np.where(by_compute, limits.reachable_compute_share, limits.reachable_memory_share)
    tuned = np.where(is_known, np.clip(time * share / reachable, np.minimum(time, SHORTEST_KERNEL_NS), time), time)
    # Rounded, so that `whatif` can be given the very same factor.
    left = 1 / float(f"{time.sum() / tuned.sum():.3g}")
    roofline_ns, is_compute = int((time * share)[is_known].sum()), 2 * time[by_compute].sum() > known_ns
    names = Counter[str]()
    for row, spent in enumerate(np.bincount(use[is_known], time[is_known]).tolist()):
        names[evidence.ledger.operators.name[uses.rows[row].operator]] += int(spent)
    leading = ", ".join(code(name) for name, spent in names.most_common(3) if 10 * spent >= known_ns)
    limit, target = (
        ("compute", limits.reachable_compute_share) if is_compute else ("memory", limits.reachable_memory_share)
    )
    is_matrix = np.array([*(bool(own.work and own.work.is_matrix) for own in uses.rows), False])[use]
    is_large = np.array([*((own.roofline_ns or 0) > LARGE_CALL_NS * own.calls for own in uses.rows), False])[use]
    return Headroom(
        left,
        f"The operators behind the heaviest kernels{f' ({leading})' * bool(leading)} are bound by {limit}, "
        f"at {percent(roofline_ns, known_ns)} of the GPU's peak.",
        f"reached at least {target:.0%} of the GPU's peak",
        _next_step(
            is_compute,
            *(2 * time[own].sum() > known_ns for own in (is_matrix, is_large)),
            is_near_the_limit=left >= NEAR_THE_LIMIT,
        ),
        {"roofline_ns": roofline_ns, "with_roofline_ns": known_ns},
    )


def _next_step(is_compute: bool, is_matrix: bool, is_large: bool, *, is_near_the_limit: bool) -> str:
    if not is_matrix:
        return "These operators only move data. Fuse them, as `torch.compile` does, so that the data is read only once."
    if not is_compute:
        return "These operators wait for memory, mostly for weights. Use a larger batch, or a smaller data type."
    if is_near_the_limit:
        return (
            "These operators are near the GPU's peak. Only fewer FLOPs, a lower precision or a faster GPU gains much."
        )
    if is_large:
        return (
            "The shapes are large already. Try other kernels, as with `torch.compile(mode='max-autotune')`; and "
            "check that the GPU holds its clock."
        )
    return (
        "Look at the shapes with `gpuledger show --operator`. Larger ones, in multiples of 64, run nearer the "
        "peak. Autotuning may help too, as with `torch.compile(mode='max-autotune')`."
    )
