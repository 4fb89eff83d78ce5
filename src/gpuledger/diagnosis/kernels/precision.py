"""`no_tensor_cores` and `full_precision`: attention, GEMMs and convolutions that this GPU could run much faster."""

import re
from collections.abc import Iterator

import numpy as np

from gpuledger.columns.table import Column
from gpuledger.common.formatting import duration
from gpuledger.diagnosis.evidence import Evidence
from gpuledger.diagnosis.kernels.launches import (
    faster_kernels,
    has_trait,
    label,
    launches_of,
    notable_place,
    share_of_kernels,
    time_by_kernel,
)
from gpuledger.diagnosis.proposals import Insight, Proposal
from gpuledger.names.kernel_traits import have_trait
from gpuledger.replay.changes import change_of

# TF32 on an A100 has eight times FP32's peak, and 16 bits twice TF32's. Attention in FP32 takes three passes of TF32,
# and cannot use FlashAttention.
WITH_TENSOR_CORES, WITH_16_BITS, ATTENTION_WITH_16_BITS, ALIGNED = 8, 2, 5, 2
_BUILT_FOR_AMPERE = re.compile(r"ampere_|hopper_|sm(8|9|1[0-9])\d_|.*_sm(8|9|1[0-9])\d\b")
# These have Turing's compute capability, but not its tensor cores.
_WITHOUT_TENSOR_CORES = re.compile(r"GTX 16\d\d|\bT(400|500|550|600|1000|1200|2000)\b|MX ?[45]\d0")
_NOUNS = {"gemm": "GEMM", "convolution": "convolution", "attention": "attention"}


def precision(evidence: Evidence) -> Iterator[Proposal]:
    """One finding at most, since 16 bits also bring the tensor cores. For plain arithmetic, TF32 is enough."""
    is_plain = _is_plain(evidence)
    is_wide = _is_wide(evidence, is_plain)
    others = notable_place(evidence, _on_tensor_core_gpus(evidence, is_wide & ~is_plain))
    if others and 2 * others.time_ns >= evidence.operations.duration[launches_of(evidence, is_plain)].sum():
        return _full_precision(evidence, is_plain, is_wide)
    return _no_tensor_cores(evidence, is_plain)


def _no_tensor_cores(evidence: Evidence, is_plain: Column) -> Iterator[Proposal]:
    if not (place := notable_place(evidence, rows := _on_tensor_core_gpus(evidence, is_plain))):
        return
    time = time_by_kernel(evidence, rows)
    first = int(time.argmax())
    is_half = re.search(r"_hgemm|_hcudnn|fp16|f16f16|bf16", evidence.ledger.kernels.name[first])
    operation = _NOUNS[evidence.groundwork.categories.of_kernel[first]]
    cause = f"{share_of_kernels(place)} is {'half-precision' if is_half else 'FP32'} {operation} without tensor cores."
    step = "Use mixed precision (FP16), if the accuracy allows."
    if is_half:
        step = "Make the dimensions multiples of 8, and check that the library may use tensor cores."
    elif _has_bfloat16(evidence, rows):
        step = (
            "If the accuracy allows, use TF32 (`torch.set_float32_matmul_precision('high')` in PyTorch), BF16 or FP16."
        )
    yield evidence.propose(
        "no_tensor_cores",
        place,
        evidence.while_running(rows),
        insight=Insight.MECHANISM,
        observation=(
            f"{cause} This GPU has tensor cores. "
            f"The kernels take {duration(place.time_ns)}, led by {label(evidence, first)}."
        ),
        subject="the unused tensor cores",
        assumption=f"those kernels ran {WITH_TENSOR_CORES} times faster",
        change=faster_kernels(evidence, time > 0, 1 / WITH_TENSOR_CORES),
        next_step=step,
        thresholds=("min_kernel_share",),
        cause=cause,
    )


def misaligned(evidence: Evidence) -> Iterator[Proposal]:
    is_chosen = _is_matrix(evidence) & has_trait(evidence, "misaligned")
    if not (place := notable_place(evidence, rows := launches_of(evidence, is_chosen))):
        return
    first = label(evidence, int(time_by_kernel(evidence, rows).argmax()))
    cause = f"{share_of_kernels(place)} is in kernels for matrices with an odd dimension, led by {first}."
    yield evidence.propose(
        "no_tensor_cores",
        place,
        evidence.while_running(rows),
        insight=Insight.MECHANISM,
        signature="misaligned",
        variant="misaligned",
        observation=f"{cause} They cannot keep the tensor cores fed.",
        subject="the odd dimensions",
        assumption=f"those kernels ran {ALIGNED} times faster",
        change=faster_kernels(evidence, is_chosen, 1 / ALIGNED),
        thresholds=("min_kernel_share",),
        cause=cause,
    )


def _full_precision(evidence: Evidence, is_plain: Column, is_wide: Column) -> Iterator[Proposal]:
    category = evidence.groundwork.categories.of_kernel
    if not (place := notable_place(evidence, rows := _on_tensor_core_gpus(evidence, is_wide))):
        return
    time = time_by_kernel(evidence, rows)
    speed_up = np.select([is_plain, category == "attention"], [WITH_TENSOR_CORES, ATTENTION_WITH_16_BITS], WITH_16_BITS)
    factors = np.unique(speed_up[time > 0]).tolist()
    kinds = sorted(_NOUNS, key=lambda name: -int(time[category == name].sum()))
    nouns = " and ".join(_NOUNS[name] for name in kinds if 10 * time[category == name].sum() >= time.sum())
    cause = f"{share_of_kernels(place)} is {nouns} on 32-bit floats."
    narrow = "BF16" if _has_bfloat16(evidence, rows) else "FP16"
    how_many = " to ".join(map(str, sorted({factors[0], factors[-1]})))
    changes = (faster_kernels(evidence, (time > 0) & (speed_up == own), 1 / own) for own in factors)
    yield evidence.propose(
        "full_precision",
        place,
        evidence.while_running(rows),
        insight=Insight.MECHANISM,
        observation=f"{cause[:-1]}: {duration(place.time_ns)}, led by {label(evidence, int(time.argmax()))}.",
        subject="the precision",
        assumption=f"those kernels ran {how_many} times faster in 16 bits",
        change=change_of(*(term for change in changes for term in change.terms)),
        next_step=f"If the accuracy allows, use mixed precision, in {narrow} (`torch.autocast` in PyTorch).",
        thresholds=("min_kernel_share",),
        cause=cause,
    )


def _is_matrix(evidence: Evidence) -> Column:
    return np.isin(evidence.groundwork.categories.of_kernel, list(_NOUNS))


def _is_plain(evidence: Evidence) -> Column:
    is_product = np.isin(evidence.groundwork.categories.of_kernel, ("gemm", "convolution"))
    plain: Column = is_product & has_trait(evidence, "plain_arithmetic")
    return plain


def _is_wide(evidence: Evidence, is_plain: Column) -> Column:
    """For each kernel, whether it multiplies FP32 matrices: by its name and template, else by its operator's inputs."""
    ledger, operations, rows = evidence.ledger, evidence.operations, np.flatnonzero(_is_matrix(evidence))
    # A function's parameters hold floats for many reasons.
    texts = [re.sub(r"\([^()]*\)$", "", name) for name in ledger.kernels.name[rows]]
    is_narrow, is_wide = (np.array(have_trait(trait, texts), bool) for trait in ("narrow_type", "wide_type"))
    if len(ledger.operators):
        call = np.zeros(len(ledger.kernels) + 1, np.int32)
        call[operations.kernel] = operations.operator_call
        types = np.append(ledger.operators.dtypes, "")[ledger.operator_of(call[rows])]
        is_narrow |= np.array(have_trait("narrow_type", types), bool)
        is_wide |= np.array(have_trait("wide_type", types), bool)
    chosen = np.zeros(len(ledger.kernels), bool)
    chosen[rows] = (is_wide | is_plain[rows]) & ~is_narrow
    return chosen


def _capabilities(evidence: Evidence) -> Column:
    """Where the trace does not describe the GPU, a kernel that was built for Ampere shows that it is at least that."""
    devices, implied = (
        evidence.ledger.devices,
        80 * any(map(_BUILT_FOR_AMPERE.match, evidence.ledger.kernels.short_name)),
    )
    return np.where(devices.compute_capability > 0, devices.compute_capability, implied)


def _has_bfloat16(evidence: Evidence, rows: Column) -> bool:
    return bool(_capabilities(evidence)[np.bincount(evidence.operations.device[rows]).argmax()] >= 80)


def _on_tensor_core_gpus(evidence: Evidence, is_chosen: Column) -> Column:
    """The launches of these kernels."""
    if not is_chosen.any():
        return np.zeros(0, np.intp)
    rows, names = launches_of(evidence, is_chosen), evidence.ledger.devices.name
    has_them = (_capabilities(evidence) >= 70) & [not _WITHOUT_TENSOR_CORES.search(name) for name in names]
    chosen: Column = rows[has_them[evidence.operations.device[rows]]]
    return chosen
