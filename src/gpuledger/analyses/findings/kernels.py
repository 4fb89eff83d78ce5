"""Where a busy GPU's time goes: to a few kernels, to layout conversions, or to kernels that leave much of it unused."""

import re
from collections.abc import Iterator

import numpy as np

from gpuledger.analyses.categories import OTHER
from gpuledger.analyses.findings.evidence import Evidence, Place
from gpuledger.analyses.labels import identity, telling_word
from gpuledger.columns.grouping import sum_by
from gpuledger.columns.intervals import covered, disjoint
from gpuledger.columns.table import Column
from gpuledger.common.formatting import code, counted, duration, percent, yaml_text
from gpuledger.formats.analysis import Finding

FEW_KERNELS = 3
# TF32 on an A100 has eight times FP32's peak. No such figure exists for a kernel in general, so its gain is for this.
TENSOR_CORE_SPEEDUP, SUPPOSED_SPEEDUP = 8, 2
# Libraries say in a kernel's name which instructions it uses. Those of tensor cores read like `s1688gemm`.
_PLAIN_ARITHMETIC = re.compile(
    r"(?i)(kepler|maxwell|pascal|volta|turing|ampere|hopper)_(fp16_)?[shc](gemm|cudnn)|_ffma|simt_|MmaSimt|magma_sgemm"
    r"|sgemm_largek|gemmSN_|convolve_sgemm"
)
_BUILT_FOR_AMPERE = re.compile(r"ampere_|hopper_|sm(8|9|1[0-9])\d_")
# These have Turing's compute capability, but not its tensor cores.
_WITHOUT_TENSOR_CORES = re.compile(r"GTX 16\d\d|\bT(400|500|550|600|1000|1200|2000)\b|MX ?[45]\d0")


def about_kernels(evidence: Evidence) -> Iterator[Finding]:
    rows, operations = evidence.is_kernel, evidence.operations
    time = sum_by(operations.kernel[rows], operations.duration[rows], len(evidence.ledger.kernels))
    if time.any():
        yield from _kernel_bound(evidence, time)
        yield from _layout_conversion(evidence)
        yield from _no_tensor_cores(evidence)
        yield from _small_grid(evidence, time)


def _launches_of(evidence: Evidence, is_chosen: Column) -> Column:
    return np.flatnonzero(evidence.is_kernel & is_chosen[evidence.operations.kernel])


def _place(evidence: Evidence, rows: Column, saved: Column | float) -> Place:
    """`saved` is the share of these kernels' time that a fix would save, if no other kernel hides it."""
    running, is_other = disjoint(evidence.intervals(rows)), evidence.is_kernel.copy()
    is_other[rows] = False
    hidden = covered(running, evidence.intervals(is_other)) if evidence.kernels_overlap else 0
    gain = np.minimum((running.lengths() * saved).astype(np.int64), running.lengths() - hidden)
    return evidence.one_place(
        evidence.booked_to_operations(rows, gain),
        count=len(rows),
        cumulative_ns=int(evidence.operations.duration[rows].sum()),
        all_kernels_ns=evidence.all_kernels_ns,
        kernel_busy_ns=int(evidence.wall_clock(evidence.kernel_busy_ns)),
    ).at(evidence.while_running(rows))


def _is_enough(evidence: Evidence, place: Place) -> bool:
    amounts, limits = place.amounts, evidence.limits
    is_large = amounts["cumulative_ns"] >= limits.min_kernel_share * amounts["all_kernels_ns"]
    return is_large and place.gain_ns >= max(limits.min_gain_ns, 1)


def _share(place: Place) -> str:
    return f"{percent(place.amounts['cumulative_ns'], place.amounts['all_kernels_ns'])} of kernel time"


def _label(evidence: Evidence, kernel: int) -> str:
    return code(evidence.labels[evidence.ledger.kernels.name[kernel]])


def _heaviest(evidence: Evidence, rows: Column) -> int:
    operations = evidence.operations
    return int(sum_by(operations.kernel[rows], operations.duration[rows], len(evidence.ledger.kernels)).argmax())


def _kernel_bound(evidence: Evidence, time: Column) -> Iterator[Finding]:
    busy, limits, category = evidence.wall_clock(evidence.kernel_busy_ns), evidence.limits, evidence.category_of_kernel
    if busy < limits.busy_share * evidence.window_ns:
        return
    whole = int(time.sum())
    of_all = "of kernel time" + " outside NCCL" * (whole < evidence.all_kernels_ns)

    def described(kernel: int) -> str:
        label, kind = _label(evidence, kernel), code(category[kernel])
        return label if category[kernel] == OTHER or label == kind else f"{label} ({kind})"

    order, enough = np.argsort(-time, kind="stable"), limits.kernel_bound_share * whole
    few = order[: np.searchsorted(np.cumsum(time[order]), enough) + 1]
    if len(few) <= FEW_KERNELS:
        is_chosen, first = np.isin(np.arange(len(time)), few), few[0]
        cause = f"{described(first)} takes {percent(time[first], whole)} {of_all}."
        others = [f"{described(kernel)} {percent(time[kernel], whole)}" for kernel in few[1:]]
        detail = f"{cause[:-1]}, {', '.join(others)}." if others else cause
        if time[first] < time[few[1:]].sum():
            together = percent(time[few].sum(), whole)
            cause = f"{len(few)} kernels take {together} {of_all}, led by {described(first)}."
    else:
        name = max(sorted(set(category) - {OTHER}), key=lambda name: int(time[category == name].sum()), default="")
        is_chosen = category == name
        if time[is_chosen].sum() < enough:
            return
        first = (time * is_chosen).argmax()
        cause = f"{code(name)} kernels take {percent(time[is_chosen].sum(), whole)} {of_all}."
        detail = f"{cause[:-1]}, led by {_label(evidence, first)}."
    place = _place(evidence, _launches_of(evidence, is_chosen), 1 - 1 / SUPPOSED_SPEEDUP)
    if place.gain_ns < max(limits.min_gain_ns, 1):
        return
    message = (
        f"Kernels run for {evidence.share(int(busy))}. {detail} "
        f"Twice as fast, {'it' if is_chosen.sum() == 1 else 'they'} would save up to {duration(place.gain_ns)}."
    )
    step = f"To see what limits it, give the workload {code(_metrics_setting(evidence, first), 2000)}, which runs ncu."
    if category[first] == "communication":
        step = "A collective's time includes waiting for its peers. Look at what the other ranks do meanwhile."
        cause = f"{cause[:-1]}, which includes waiting for peers."
    finding = evidence.finding("kernel_bound", place, message, step, "busy_share", "kernel_bound_share")
    finding["cause"] = cause
    yield finding


def _metrics_setting(evidence: Evidence, kernel: int) -> str:
    """ncu demangles template arguments in its own way, so only whole words of the name can be relied on."""
    name, short_name = evidence.ledger.kernels.name[kernel], evidence.ledger.kernels.short_name[kernel]
    words = re.findall(r"(?a)\w+", f"{short_name} {telling_word(name, short_name) or ''}")
    pattern = r"\b" + r"\b.*\b".join(words) + r"\b"
    return f"metrics: [{{kernel: {yaml_text(pattern)}, replay: kernel}}]"


def _layout_conversion(evidence: Evidence) -> Iterator[Finding]:
    rows = _launches_of(evidence, evidence.category_of_kernel == "layout")
    if not rows.size or not _is_enough(evidence, place := _place(evidence, rows, 1)):
        return
    first = _heaviest(evidence, rows)
    message = (
        f"{counted(len(rows), 'kernel')} only rearrange memory, led by {_label(evidence, first)}. "
        f"They take {duration(place.amounts['cumulative_ns'])}, {_share(place)}."
    )
    step = "Keep the data in the layout that its consumer wants, or fold the conversion into a neighbouring kernel."
    if re.search("(?i)nhwc|ndhwc", evidence.ledger.kernels.name[first]):
        step = (
            "Keep the tensors that are converted in NHWC throughout (`memory_format=torch.channels_last` in PyTorch)."
        )
    finding = evidence.finding("layout_conversion", place, message, step, "min_kernel_share")
    finding["cause"] = f"They are {_share(place)}."
    yield finding


def _no_tensor_cores(evidence: Evidence) -> Iterator[Finding]:
    devices, names, operations = evidence.ledger.devices, evidence.ledger.kernels.name, evidence.operations
    is_plain = np.array([bool(_PLAIN_ARITHMETIC.search(identity(name))) for name in names])
    rows = _launches_of(evidence, is_plain & np.isin(evidence.category_of_kernel, ("gemm", "convolution")))
    # Where the trace does not describe the GPU, a kernel that was built for Ampere shows that it is at least that.
    implied = 80 * any(_BUILT_FOR_AMPERE.match(name) for name in evidence.ledger.kernels.short_name)
    capability = np.where(devices.compute_capability > 0, devices.compute_capability, implied)
    has_them = (capability >= 70) & [not _WITHOUT_TENSOR_CORES.search(name) for name in devices.name]
    rows = rows[has_them[operations.device[rows]]]
    if not rows.size or not _is_enough(evidence, place := _place(evidence, rows, 1 - 1 / TENSOR_CORE_SPEEDUP)):
        return
    first = _heaviest(evidence, rows)
    is_half = re.search(r"_hgemm|_hcudnn|fp16|f16f16|bf16", names[first])
    operation = "GEMM" if evidence.category_of_kernel[first] == "gemm" else "convolution"
    cause = f"{_share(place)} is {'half-precision' if is_half else 'FP32'} {operation} without tensor cores."
    message = (
        f"{cause[:-1]}, which this GPU has: {duration(place.amounts['cumulative_ns'])}, led by "
        f"{_label(evidence, first)}. The gain supposes that they run {TENSOR_CORE_SPEEDUP} times faster."
    )
    step = "Use mixed precision (FP16), if the accuracy allows."
    if is_half:
        step = "Make the dimensions multiples of 8, and check that the library may use tensor cores."
    elif capability[place.device] >= 80:
        step = (
            "If the accuracy allows, use TF32 (`torch.set_float32_matmul_precision('high')` in PyTorch), BF16 or FP16."
        )
    finding = evidence.finding("no_tensor_cores", place, message, step, "min_kernel_share")
    finding["cause"] = cause
    yield finding


def _small_grid(evidence: Evidence, time: Column) -> Iterator[Finding]:
    ledger, operations, limits = evidence.ledger, evidence.operations, evidence.limits
    blocks_of_shape = ledger.shapes.grid_x.astype(float) * ledger.shapes.grid_y * ledger.shapes.grid_z
    # A collective takes few SMs on purpose, and a short kernel's time is its launch.
    is_long = time > limits.short_kernel_ns * np.bincount(operations.kernel[evidence.is_kernel], minlength=len(time))
    rows = _launches_of(evidence, is_long & (evidence.category_of_kernel != "communication"))
    blocks, sms = blocks_of_shape[operations.shape[rows]], ledger.devices.sm_count[operations.device[rows]]
    is_small = (blocks > 0) & (blocks <= limits.small_grid_share * sms)
    rows, blocks, sms = rows[is_small], blocks[is_small], sms[is_small]
    if operations.duration[rows].sum() < max(limits.min_kernel_share * time.sum(), 1):
        return
    # Small kernels that run side by side fill the GPU together.
    filled = (
        np.maximum(_blocks_meanwhile(evidence, blocks_of_shape, rows), blocks) if evidence.kernels_overlap else blocks
    )
    is_small = filled <= limits.small_grid_share * sms
    rows, blocks, sms, filled = rows[is_small], blocks[is_small], sms[is_small], filled[is_small]
    if not rows.size or not _is_enough(evidence, place := _place(evidence, rows, 1 - filled / sms)):
        return
    first = _heaviest(evidence, rows)
    longest = (operations.duration[rows] * (operations.kernel[rows] == first)).argmax()
    place.amounts.update(blocks=int(blocks[longest]), sm_count=int(sms[longest]))
    cause = f"{_label(evidence, first)} has {counted(blocks[longest], 'block')}, on a GPU with {sms[longest]} SMs."
    message = (
        f"{cause} {counted(len(rows), 'launch', 'launches')} with too few blocks ran for "
        f"{duration(place.amounts['cumulative_ns'])}, {_share(place)}. The gain supposes that they fill the GPU."
    )
    step = (
        "Split the work over more blocks, batch more of it into a launch, or run such kernels side by side in streams."
    )
    finding = evidence.finding(
        "small_grid", place, message, step, "min_kernel_share", "small_grid_share", "short_kernel_ns"
    )
    finding["cause"] = cause
    yield finding


def _blocks_meanwhile(evidence: Evidence, blocks_of_shape: Column, rows: Column) -> Column:
    """For each of these kernels, the mean number of blocks on its GPU while it ran. No kernel counts beyond the SMs."""
    operations, mean = evidence.operations, np.zeros(len(rows))
    for device in np.unique(operations.device[rows]):
        own = np.flatnonzero(evidence.is_kernel & (operations.device == device))
        blocks = np.minimum(blocks_of_shape[operations.shape[own]], evidence.ledger.devices.sm_count[device])
        origin, is_here = operations.start[own].min(), operations.device[rows] == device
        times = np.concatenate([operations.start[own], operations.end[own]]) - origin
        order = np.argsort(times, kind="stable")
        running = np.cumsum(np.concatenate([blocks, -blocks])[order])
        area = np.append(0, np.cumsum(running[:-1] * np.diff(times[order])))
        _, start, end = evidence.intervals(rows[is_here])
        before, after = (np.interp(time - origin, times[order], area) for time in (start, end))
        mean[is_here] = (after - before) / np.maximum(end - start, 1)
    return mean
