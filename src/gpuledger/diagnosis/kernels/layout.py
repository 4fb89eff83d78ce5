"""`layout_conversion`: kernels that only rearrange memory."""

import re
from collections.abc import Iterator

from gpuledger.common.formatting import counted, duration
from gpuledger.diagnosis.evidence import Evidence
from gpuledger.diagnosis.kernels.launches import (
    faster_kernels,
    label,
    launches_of,
    notable_place,
    share_of_kernels,
    time_by_kernel,
)
from gpuledger.diagnosis.proposals import Insight, Proposal


def layout_conversion(evidence: Evidence) -> Iterator[Proposal]:
    is_chosen = evidence.groundwork.categories.of_kernel == "layout"
    if not (place := notable_place(evidence, rows := launches_of(evidence, is_chosen))):
        return
    first = int(time_by_kernel(evidence, rows).argmax())
    step = "Keep the data in the layout that its consumer wants, or fold the conversion into a neighbouring kernel."
    if re.search("(?i)nhwc|ndhwc", evidence.ledger.kernels.name[first]):
        step = (
            "Keep the tensors that are converted in NHWC throughout (`memory_format=torch.channels_last` in PyTorch)."
        )
    yield evidence.propose(
        "layout_conversion",
        place,
        evidence.while_running(rows),
        insight=Insight.MECHANISM,
        observation=(
            f"{counted(len(rows), 'kernel')} only rearrange memory, led by {label(evidence, first)}. "
            f"They take {duration(place.time_ns)}, {share_of_kernels(place)}."
        ),
        subject="the layout",
        assumption="those kernels took no time",
        change=faster_kernels(evidence, is_chosen, 0),
        next_step=step,
        thresholds=("min_kernel_share",),
        cause=f"They are {share_of_kernels(place)}.",
    )
