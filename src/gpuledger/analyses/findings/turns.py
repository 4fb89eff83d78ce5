"""A process whose GPUs take turns. Each is idle while another works, and neither the host nor a sync is to blame."""

from dataclasses import replace

import numpy as np

from gpuledger.analyses.findings.evidence import Evidence, make_finding
from gpuledger.analyses.findings.examples import choose_example, finish_times
from gpuledger.columns.grouping import group_rows
from gpuledger.columns.intervals import Intervals, covered, disjoint, joined
from gpuledger.common.formatting import duration, percent
from gpuledger.formats.analysis import Finding

MOST_AT_ONCE = 1.25  # GPUs at work on average, while any is
MOSTLY = 0.9


def gpus_taking_turns(evidence: Evidence) -> tuple[list[Finding], Evidence]:
    """Also gives the evidence without the gaps that this explains."""
    operations, gaps, steady = evidence.operations, evidence.gaps, evidence.steady
    if evidence.is_in_use.sum() < 2:
        return [], evidence
    is_counted = steady.is_steady & evidence.is_in_use[operations.device]
    users = operations.process[is_counted]
    device_count = np.bincount(users[group_rows(users, operations.device[is_counted]).example])
    findings, working = [], []
    for process in np.flatnonzero(device_count > 1).tolist():
        own = disjoint(evidence.intervals(is_counted & (operations.process == process)))
        busy, on_any = np.bincount(own.lane, own.lengths()), own._replace(lane=np.full(len(own.lane), process))
        any_ns = int(disjoint(on_any).lengths().sum())
        if busy.sum() > MOST_AT_ONCE * any_ns or (gain := any_ns - int(busy.max())) < evidence.idle_floor():
            continue
        working.append(on_any)
        pid, count = int(evidence.ledger.processes.pid[process]), int(device_count[process])
        cause = f"Of its {count} GPUs, {busy.sum() / any_ns:.1f} work at a time."
        message = (
            f"Process {pid} keeps some GPU busy for {evidence.share(any_ns)}, but the busiest for only "
            f"{duration(int(busy.max()))} ({percent(busy.max(), any_ns)} of that). {cause}"
        )
        step = (
            "Launch on every GPU before waiting for any. If each needs the last one's result, pipeline smaller batches."
        )
        amounts = {"gain_ns": gain, "pid": pid, "device_count": count, "any_busy_ns": any_ns}
        findings.append(make_finding("serial_gpus", [], amounts, message, step, evidence.limits, ("min_share",)))
        findings[-1]["cause"] = cause
        if example := choose_example(evidence.ledger, "serial_gpus", on_any, finish_times(evidence.ledger)):
            findings[-1]["example"] = example
    if not findings:
        return [], evidence
    idle = Intervals(operations.process[gaps.operation], gaps.start, gaps.end)
    elsewhere = covered(idle, joined(*working))
    left = replace(steady, gaps=gaps.take(elsewhere < MOSTLY * idle.lengths()))
    return findings, replace(evidence, steady=left)
