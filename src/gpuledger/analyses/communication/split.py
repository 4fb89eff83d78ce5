"""Splits each GPU's window into compute, exposed communication, exposed transfers and idle time."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from gpuledger.analyses.gpu.exposure import exposed_parts
from gpuledger.analyses.gpu.idle import IdleTime
from gpuledger.attribution.collectives import computes, in_collective
from gpuledger.attribution.ledger import Ledger
from gpuledger.columns.grouping import sum_by
from gpuledger.columns.intervals import Intervals, merge, without
from gpuledger.formats.communication import Split


def split_windows(ledger: Ledger, idle: IdleTime) -> dict[int, Split]:
    """By device. Each part is measured by itself, so that their sum is a check."""
    operations, is_collective, is_compute = ledger.operations, in_collective(ledger), computes(ledger)
    in_window = (operations.duration > 0) & (operations.end > idle.since)

    def clipped(parts: Intervals) -> Intervals:
        lane, start, end = parts.take(parts.end > idle.since)
        return merge(Intervals(lane, np.maximum(start, idle.since), end))[0]

    compute = clipped(Intervals(operations.device, operations.start, operations.end).take(is_compute & in_window))
    communication, transfers = (
        clipped(exposed_parts(ledger, np.flatnonzero(chosen & in_window))[0])
        for chosen in (is_collective, ~is_compute & ~is_collective)
    )
    parts = [
        sum_by(own.lane, own.lengths(), len(ledger.devices)).tolist()
        for own in (compute, communication, without(transfers, communication))
    ]
    return {
        device: Split(
            compute_ns=parts[0][device],
            exposed_communication_ns=parts[1][device],
            exposed_transfer_ns=parts[2][device],
            idle_ns=window["idle_ns"],
        )
        for device, window in idle.windows.items()
    }


def whole_split(splits: Sequence[Any]) -> Any:
    return {name: sum(split[name] for split in splits) for name in Split.__annotations__}
