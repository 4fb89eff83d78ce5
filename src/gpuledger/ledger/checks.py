"""Checks that the ledger balances, and that it agrees with nsys's own reports."""

from collections.abc import Iterator

import numpy as np

from gpuledger.model import FIGURES, Analysis, Check, figure
from gpuledger.trace.csv import memory_operation
from gpuledger.trace.csv_table import COPY_SIZE_SUM, COPY_TIME_SUM, GPU_TRACE, KERNEL_SUM
from gpuledger.trace.model import KERNEL, TRANSFER, Trace, column

# What was counted, and whether it is a count, a time or a size.
Sums = dict[tuple[str, str], int]


def balance_checks(analysis: Analysis) -> list[Check]:
    """Adds up the very rows that are published, which reach their figures by another route than the totals."""
    totals, scopes = analysis["totals"], analysis["scopes"]
    booked = [analysis["unattributed"], *(scope["self"] for scope in scopes if scope["gpu_projection"])]
    sides = [
        (f"scopes + unattributed: {name}", figure(totals, name), sum(figure(figures, name) for figures in booked))
        for name in FIGURES
        if name != "gpu_busy_ns"  # a union, which does not add up
    ]
    sides.append(
        ("kernel rows", figure(totals, "cumulative_kernel_ns"), sum(k["cumulative_ns"] for k in analysis["kernels"]))
    )
    sides.append(
        ("transfer rows", figure(totals, "transfer_bytes"), sum(t["bytes"] or 0 for t in analysis["transfers"]))
    )
    if window := analysis["window"]:
        sides.append(("busy + idle", window["window_ns"], window["busy_ns"] + window["idle_ns"]))
        idle = analysis["unattributed_idle_ns"] + sum(scope["self_idle_ns"] for scope in scopes)
        sides.append(("idle by scope", window["idle_ns"], idle))
    return [
        Check(kind="balance", subject=subject, expected=str(whole), actual=str(parts), passed=whole == parts)
        for subject, whole, parts in sides
    ]


def nsys_checks(trace: Trace, reference: Trace) -> list[Check]:
    """Compares rows as recorded: nsys counts a batched copy once, and sums even inverted timestamps."""
    rounded = {note.code for note in (*trace.notes, *reference.notes)}
    skipped = {unit for unit, code in (("ns", "approximate_times"), ("bytes", "approximate_bytes")) if code in rounded}
    ours = _operation_sums(trace)
    return [
        Check(
            kind="nsys",
            subject=f"{report}: {kind} {unit}",
            expected=str(value),
            actual=str(ours[kind, unit]),
            passed=value == ours[kind, unit],
        )
        for report, sums in _reference_sums(reference, with_operations=reference is not trace)
        for (kind, unit), value in sums.items()
        if unit not in skipped
    ]


def _operation_sums(trace: Trace) -> Sums:
    kind, length = column(trace.operations, "kind"), column(trace.operations, "end") - column(trace.operations, "start")
    sums = {("transfer", "bytes"): int(column(trace.operations, "bytes")[kind == TRANSFER].sum())}
    for name, code in (("kernel", KERNEL), ("transfer", TRANSFER)):
        sums |= {(name, "count"): int((kind == code).sum()), (name, "ns"): int(length[kind == code].sum())}
    return sums


def _reference_sums(reference: Trace, with_operations: bool) -> Iterator[tuple[str, Sums]]:
    if with_operations and GPU_TRACE in reference.facts["csv_reports"]:
        yield GPU_TRACE, _operation_sums(reference)
    for report, kind, unit, total in (
        (KERNEL_SUM, "kernel", "ns", "totaltime"),
        (COPY_TIME_SUM, "transfer", "ns", "totaltime"),
        (COPY_SIZE_SUM, "transfer", "bytes", "total"),
    ):
        if (rows := reference.summaries.get(report)) is not None:
            if kind == "transfer":
                rows = rows[np.array([memory_operation(name)[0] == TRANSFER for name in rows["name"]], bool)]
            yield report, {(kind, "count"): int(rows["count"].sum()), (kind, unit): int(rows[total].sum())}
