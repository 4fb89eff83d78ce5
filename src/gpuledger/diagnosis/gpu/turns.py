"""`serial_gpus`: a process's GPUs take turns. Each is idle while another works."""

from collections.abc import Iterator

import numpy as np

from gpuledger.columns.grouping import group_rows
from gpuledger.columns.intervals import Intervals, disjoint
from gpuledger.common.formatting import duration, percent
from gpuledger.diagnosis.blame import of_operations
from gpuledger.diagnosis.evidence import Evidence
from gpuledger.diagnosis.examples import choose_example
from gpuledger.diagnosis.proposals import Insight, Proposal
from gpuledger.replay.changes import Change, without_links_between_gpus, without_waits
from gpuledger.replay.edits import Edit, together
from gpuledger.replay.recording import Recording

MOST_AT_ONCE = 1.25  # GPUs at work on average, while any is


def serial_gpus(evidence: Evidence) -> Iterator[Proposal]:
    operations, is_in_use = evidence.operations, evidence.steady.is_in_use
    if is_in_use.sum() < 2:
        return
    is_counted = evidence.steady.is_steady & is_in_use[operations.device]
    users = operations.process[is_counted]
    device_count = np.bincount(users[group_rows(users, operations.device[is_counted]).example])
    for process in np.flatnonzero(device_count > 1).tolist():
        own = disjoint(
            Intervals(operations.device, operations.start, operations.end).take(
                is_counted & (operations.process == process)
            )
        )
        busy, on_any = np.bincount(own.lane, own.lengths()), own._replace(lane=np.full(len(own.lane), process))
        any_ns = int(disjoint(on_any).lengths().sum())
        if not 0 < busy.sum() <= MOST_AT_ONCE * any_ns:
            continue
        pid, count = int(evidence.ledger.processes.pid[process]), int(device_count[process])
        cause = f"Of the process's {count} GPUs, {busy.sum() / any_ns:.1f} work at a time."
        yield Proposal(
            code="serial_gpus",
            path=[],
            insight=Insight.ARRANGEMENT,
            observation=(
                f"Process {pid} keeps some GPU busy for {evidence.share(any_ns)}, but the busiest for only "
                f"{duration(int(busy.max()))} ({percent(busy.max(), any_ns)} of that). {cause}"
            ),
            subject="the GPUs' taking turns",
            assumption="no GPU waited for another, and the host for none",
            change=Change(_side_by_side),
            next_step=(
                "Launch on every GPU before waiting for any. "
                "If each GPU needs the previous GPU's result, pipeline smaller batches."
            ),
            seen_ns=any_ns,
            blame=of_operations(evidence.ledger, np.flatnonzero(is_counted & (operations.process == process))),
            evidence={"pid": pid, "device_count": count, "any_busy_ns": any_ns},
            thresholds=("min_share",),
            least_gain_ns=evidence.idle_floor,
            cause=cause,
            example=choose_example(evidence.ledger, "serial_gpus", on_any, "rank", evidence.finish_times),
        )


def _side_by_side(recording: Recording) -> Edit:
    ledger, operations, waits = recording.ledger, recording.ledger.operations, recording.graph.waits
    uses = group_rows(operations.process, operations.device).example
    has_several = np.bincount(operations.process[uses], minlength=len(ledger.processes)) > 1
    return together(
        [
            without_waits(recording, waits.is_by_choice & has_several[ledger.process_of(waits.thread)]),
            without_links_between_gpus(recording, has_several[operations.process]),
        ]
    )
