"""The least time in which a GPU could do each operator's work: its FLOPs at the peak rate, or its bytes, if longer."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gpuledger.analyses.code.work import MODELS, Inputs, Work, work_of
from gpuledger.attribution.ledger import Ledger
from gpuledger.columns.grouping import group_rows, run_ends, sum_by
from gpuledger.columns.table import Column
from gpuledger.columns.trees import ROOT, nearest_marked
from gpuledger.formats.code import Bound, Unknown
from gpuledger.names.gpu_peaks import Peaks, Rates, peaks_of, precision_in_name
from gpuledger.trace.model import KERNEL, NONE


class Use(NamedTuple):
    """The calls of an operator with the same inputs, GPU and precision."""

    operator: int
    calls: int
    kernel_ns: int
    work: Work | None = None  # of one call
    precision: str | None = None
    peak_flops: float | None = None
    roofline_ns: float | None = None
    bound: Bound | None = None
    unknown_because: Unknown | None = None


@dataclass(frozen=True)
class Uses:
    rows: list[Use]
    calls: Column  # the operator calls that count
    of_call: Column  # for each of those, a position in `rows`
    host_ns: Column  # of each of those
    of_operation: Column  # for each operation, a position in `rows`; or NONE
    peaks: list[Peaks | None]  # by device; empty without shapes


def find_uses(ledger: Ledger, own_peaks: Mapping[str, Rates]) -> Uses:
    operations, has_shapes, count = ledger.operations, ledger.has_shapes, len(ledger.operator_calls)
    calls, host_ns = _launching(ledger) if len(operations) or not count else _on_the_host(ledger)
    kernels = np.flatnonzero(operations.kind == KERNEL)
    time = sum_by(operations.operator_call[kernels], operations.duration[kernels], max(count, 1))[calls]
    device, kernel = np.full((2, max(count, 1)), NONE, np.int32)
    if has_shapes:  # a call's longest kernel tells its precision
        kernels = kernels[np.lexsort((operations.duration[kernels], operations.operator_call[kernels]))]
        longest = operations.take(kernels[run_ends(operations.operator_call[kernels])])
        device[longest.operator_call], kernel[longest.operator_call] = longest.device, longest.kernel
    label, device, kernel = ledger.operator_calls.label[calls], device[calls], kernel[calls]
    of_call, example = group_rows(label, device, kernel)
    peaks = [peaks_of(name, own_peaks) for name in ledger.devices.name] if has_shapes else []
    named = [*map(precision_in_name, ledger.kernels.name if has_shapes else ()), None]
    totals = zip(example, np.bincount(of_call).tolist(), sum_by(of_call, time, len(example)).tolist(), strict=True)
    rows = [
        _with_roofline(
            Use(int(label[row]), calls_made, kernel_ns), ledger, [*peaks, None][device[row]], named[kernel[row]]
        )
        for row, calls_made, kernel_ns in totals
    ]
    use = np.full(max(count, 1), NONE, np.int32)
    use[calls] = of_call
    return Uses(rows, calls, of_call, host_ns, use[operations.operator_call], peaks)


def _launching(ledger: Ledger) -> tuple[Column, Column]:
    calls, rows = ledger.operator_calls, np.flatnonzero(np.bincount(ledger.operations.operator_call)[1:]) + 1
    return rows, calls.end[rows] - calls.start[rows]


def _on_the_host(ledger: Ledger) -> tuple[Column, Column]:
    """With no GPU work to go by: the calls that count, and the time of each without that of the others inside it.

    The innermost matrix calls count whole, and so do the outermost of the others that have a model.
    """
    calls, operators = ledger.operator_calls, ledger.operators
    works = [work_of(name, Inputs(*inputs)) if name in MODELS else None for name, *inputs in operators.rows()]
    is_matrix = np.array([bool(work and work.is_matrix) for work in works])[calls.label]
    has_model = np.array([name in MODELS for name in operators.name])[calls.label]
    is_matrix[ROOT] = has_model[ROOT] = False
    counts = (is_matrix | (nearest_marked(calls.parent, has_model)[calls.parent] == ROOT)) & (calls.end > calls.start)
    counts[nearest_marked(calls.parent, is_matrix)[calls.parent[is_matrix]]] = counts[ROOT] = False
    rows = np.flatnonzero(counts)
    time = calls.end[rows] - calls.start[rows]
    return rows, time - sum_by(nearest_marked(calls.parent, counts)[calls.parent[rows]], time, len(calls))[rows]


def _with_roofline(use: Use, ledger: Ledger, peaks: Peaks | None, named: str | None) -> Use:
    """`named` is the precision in the kernel's name. An Nsight capture has no other sign of the types."""
    name, *inputs = (column[use.operator] for column in ledger.operators.columns().values())
    if not inputs[0]:
        return use._replace(unknown_because="shapes")
    shapes, dtypes, values, strides = inputs
    assumed = "float32" if named == "tf32" else named
    if name not in MODELS or not (work := work_of(name, Inputs(shapes, dtypes, values, strides, assumed))):
        return use._replace(unknown_because="operator")
    # Only matrix operators use tensor cores, and in float32 only if TF32 is allowed.
    precision = "tf32" if work.dtype == "float32" and named == "tf32" else work.dtype
    precision = precision if work.is_matrix or precision in (None, "float64") else "float32"
    peak_flops = peaks.flops_per_second.get(precision or "") if peaks else None
    use = use._replace(work=work, precision=precision, peak_flops=peak_flops)
    if not use.kernel_ns:
        return use
    if not peaks or not peaks.bytes_per_second:
        return use._replace(unknown_because="gpu")
    if work.bytes is None or (work.is_matrix and not peak_flops):
        return use._replace(unknown_because="precision")
    if work.performed is None:
        return use._replace(unknown_because="operator")
    computing = 1e9 * use.calls * work.flops * work.performed / peak_flops if peak_flops else 0
    moving = 1e9 * use.calls * work.bytes / peaks.bytes_per_second
    if computing > use.kernel_ns:
        return use._replace(unknown_because="over_peak")
    if moving > use.kernel_ns:  # so its data was in the GPU's cache, and the memory's rate is no limit
        return (
            use._replace(roofline_ns=computing, bound="compute")
            if work.is_matrix
            else use._replace(unknown_because="cache")
        )
    return use._replace(roofline_ns=max(computing, moving), bound="compute" if computing > moving else "memory")
