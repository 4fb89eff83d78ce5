"""Model FLOP utilisation: how long an iteration's matrix work would take at the GPU's peak, as a share of its time."""

import re
from collections.abc import Mapping

import numpy as np

from gpuledger.analyses.code.roofline import Uses
from gpuledger.analyses.iterations.summaries import Warmup
from gpuledger.attribution.ledger import Ledger
from gpuledger.columns.grouping import group_rows
from gpuledger.columns.lookup import Lookup
from gpuledger.columns.table import Column
from gpuledger.columns.trees import nearest_marked
from gpuledger.common.formatting import percent
from gpuledger.formats.analysis import Iteration
from gpuledger.formats.code import Roofline
from gpuledger.trace.model import NONE

MATRIX_CATEGORIES = ("gemm", "convolution", "attention")
MOST_UNCOUNTED = 0.05  # of those kernels' time
MOST_UNRATED = 0.0001  # of the FLOPs. Even at a thirtieth of the rate, so few move no figure
_MATRIX_OPERATOR = re.compile(r"aten::.*(mm_?$|conv\d|convolution|attention|rnn|lstm|gru|linear$)")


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
    if len(operations):
        is_matrix = np.append(np.isin(categories, MATRIX_CATEGORIES), False)[operations.kernel]
        time, use = operations.duration * (is_matrix & in_loop[operations.iteration]), uses.of_operation
    else:
        time, use = uses.host_ns * _is_innermost_matrix_call(ledger, uses.calls), uses.of_call
    if (uncounted := int(time.sum(where=flops[use] == 0))) > MOST_UNCOUNTED * time.sum():
        return f"the FLOPs behind {percent(uncounted, int(time.sum()))} of the time of matrix work are unknown"
    calls, own = ledger.operator_calls.take(uses.calls), ledger.iterations
    iteration = Lookup(own.process, own.start).last(ledger.process_of(calls.thread), calls.start)
    counts = in_loop[np.where(calls.start <= own.end[iteration], iteration, NONE)] & ~calls.is_recomputed
    counted = uses.of_call[counts & (flops[uses.of_call] > 0)]
    if not counted.size:
        return "no matrix operator ran in an iteration"
    roofline["model_flops"] = round(flops[counted].sum() / is_measured.sum())
    if not len(operations):
        return "the program used no GPU"
    if flops[unrated := counted[np.isnan(peak[counted])]].sum() > MOST_UNRATED * flops[counted].sum():
        precision = uses.rows[unrated[flops[unrated].argmax()]].precision
        return f"the GPU's peak for {precision} is unknown" if precision else "the data type is unknown"
    at_peak = 1e9 * np.nansum(flops[counted] / peak[counted])
    uses_of_gpus = group_rows(operations.process, operations.device).example
    gpus = np.bincount(operations.process[uses_of_gpus], minlength=len(ledger.processes))[own.process]
    turns = np.array([one["period_ns"] or one["elapsed_ns"] for one in iterations]) * gpus
    if at_peak > turns[is_measured].sum():
        return "it would be over 100%, so the FLOPs or the peak are wrong"
    roofline["model_flop_utilization"] = float(at_peak / turns[is_measured].sum())
    return None


def _is_innermost_matrix_call(ledger: Ledger, rows: Column) -> Column:
    """By name, for a program whose kernels cannot tell."""
    calls = ledger.operator_calls
    is_matrix: Column = np.array([bool(_MATRIX_OPERATOR.match(name)) for name in ledger.operators.name])[calls.label]
    is_matrix[np.setdiff1d(np.arange(len(calls)), rows)] = False
    is_matrix[nearest_marked(calls.parent, is_matrix)[calls.parent[is_matrix]]] = False
    return is_matrix[rows]
