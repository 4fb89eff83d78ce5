"""Model FLOP utilisation: how long an iteration's matrix work would take at the GPU's peak, as a share of its time."""

from collections.abc import Mapping

import numpy as np

from gpuledger.analyses.code.roofline import Uses
from gpuledger.analyses.iterations.summaries import Warmup
from gpuledger.attribution.ledger import Ledger
from gpuledger.columns.grouping import group_rows
from gpuledger.columns.lookup import Lookup
from gpuledger.columns.table import Column
from gpuledger.common.formatting import percent
from gpuledger.formats.analysis import Iteration
from gpuledger.formats.code import Roofline
from gpuledger.trace.model import NONE

MATRIX_CATEGORIES = ("gemm", "convolution", "attention")
MOST_UNCOUNTED = 0.05  # of those kernels' time


def describe_roofline(
    ledger: Ledger, uses: Uses, iterations: list[Iteration], warmups: Mapping[int, Warmup], categories: Column
) -> Roofline | None:
    """None without shapes. `categories` are for each kernel."""
    if not ledger.has_shapes:
        return None
    names = set(ledger.devices.name)
    peaks = uses.peaks[0] if len(names) == 1 else None
    roofline = Roofline(
        gpu=min(names) or None if len(names) == 1 else None,
        memory_bytes_per_second=peaks and peaks.bytes_per_second,
        flops_per_second=peaks.flops_per_second if peaks else {},
        model_flops=None,
        model_flop_utilization=None,
        unknown_because="no iteration was measured",
    )
    own = ledger.iterations
    is_measured = own.index >= np.array([warmups[process].iterations for process in own.process.tolist()], int)
    if is_measured.any():
        roofline["unknown_because"] = _add_utilization(roofline, ledger, uses, iterations, is_measured, categories)
    return roofline


def _add_utilization(
    roofline: Roofline, ledger: Ledger, uses: Uses, iterations: list[Iteration], is_measured: Column, categories: Column
) -> str | None:
    """Returns why it is unknown, if it is."""
    flops = np.array([*(use.work.flops if use.work and use.work.is_matrix else 0 for use in uses.rows), 0], float)
    peak = np.array([*(use.peak_flops or np.nan for use in uses.rows), np.nan])
    operations, in_loop = ledger.operations, np.append(is_measured, False)
    is_matrix = (
        np.append(np.isin(categories, MATRIX_CATEGORIES), False)[operations.kernel] & in_loop[operations.iteration]
    )
    whole, uncounted = (
        int(operations.duration.sum(where=is_matrix & own)) for own in (True, flops[uses.of_operation] == 0)
    )
    if uncounted > MOST_UNCOUNTED * whole:
        return f"the FLOPs behind {percent(uncounted, whole)} of the matrix kernels' time are unknown"
    calls, own = ledger.operator_calls.take(uses.calls), ledger.iterations
    iteration = Lookup(own.process, own.start).last(ledger.process_of(calls.thread), calls.start)
    counts = in_loop[np.where(calls.start <= own.end[iteration], iteration, NONE)] & ~calls.is_recomputed
    counted = uses.of_call[counts & (flops[uses.of_call] > 0)]
    if not counted.size:
        return "no matrix operator ran in an iteration"
    roofline["model_flops"] = round(flops[counted].sum() / is_measured.sum())
    if not len(operations) or np.isnan(at_peak := 1e9 * (flops[counted] / peak[counted]).sum()):
        return "the GPU's peak is unknown" if len(operations) else "the program used no GPU"
    uses_of_gpus = group_rows(operations.process, operations.device).example
    gpus = np.bincount(operations.process[uses_of_gpus], minlength=len(ledger.processes))[own.process]
    turns = np.array([one["period_ns"] or one["elapsed_ns"] for one in iterations]) * gpus
    if at_peak > turns[is_measured].sum():
        return "it would be over 100%, so the FLOPs or the peak are wrong"
    roofline["model_flop_utilization"] = float(at_peak / turns[is_measured].sum())
    return None
