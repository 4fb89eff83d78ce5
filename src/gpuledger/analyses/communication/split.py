"""Splits each GPU's window into compute, exposed communication, exposed transfers and idle time."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from gpuledger.analyses.communication.members import computes
from gpuledger.analyses.idle import IdleTime
from gpuledger.attribution.collectives import in_nccl
from gpuledger.attribution.ledger import Ledger
from gpuledger.columns.grouping import sum_by
from gpuledger.columns.intervals import Intervals, merge, without
from gpuledger.columns.table import Column
from gpuledger.formats.communication import Split


def split_windows(ledger: Ledger, idle: IdleTime) -> dict[int, Split]:
    """By device. Each part is measured by itself, so that their sum is a check."""
    operations, is_nccl, is_compute = ledger.operations, in_nccl(ledger), computes(ledger)
    in_window = (operations.duration > 0) & (operations.end > idle.since)

    def running(chosen: Column) -> Intervals:
        lane, start, end = Intervals(operations.device, operations.start, operations.end).take(chosen & in_window)
        return merge(Intervals(lane, np.maximum(start, idle.since), end))[0]

    compute, communication = running(is_compute), running(is_nccl)
    transfers = without(without(running(~is_compute & ~is_nccl), compute), communication)
    parts = [
        sum_by(own.lane, own.lengths(), len(ledger.devices)).tolist()
        for own in (compute, without(communication, compute), transfers)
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
