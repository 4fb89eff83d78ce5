"""`no_tensor_cores`: GEMMs and convolutions in plain arithmetic, on a GPU that could do better."""

import re
from collections.abc import Iterator

import numpy as np

from gpuledger.common.formatting import duration
from gpuledger.diagnosis.evidence import Evidence
from gpuledger.diagnosis.kernels.launches import (
    faster_kernels,
    label,
    launches_of,
    notable_place,
    share_of_kernels,
    time_by_kernel,
)
from gpuledger.diagnosis.proposals import Insight, Proposal
from gpuledger.names.kernel_labels import identity

SPEEDUP = 8  # TF32 on an A100 has eight times FP32's peak
# Libraries say in a kernel's name which instructions it uses. Those of tensor cores read like `s1688gemm`.
_PLAIN_ARITHMETIC = re.compile(
    r"(?i)(kepler|maxwell|pascal|volta|turing|ampere|hopper)_(fp16_)?[shc](gemm|cudnn)|_ffma|simt_|MmaSimt|magma_sgemm"
    r"|sgemm_largek|gemmSN_|convolve_sgemm"
)
_BUILT_FOR_AMPERE = re.compile(r"ampere_|hopper_|sm(8|9|1[0-9])\d_")
# These have Turing's compute capability, but not its tensor cores.
_WITHOUT_TENSOR_CORES = re.compile(r"GTX 16\d\d|\bT(400|500|550|600|1000|1200|2000)\b|MX ?[45]\d0")


def no_tensor_cores(evidence: Evidence) -> Iterator[Proposal]:
    devices, kernels, operations = evidence.ledger.devices, evidence.ledger.kernels, evidence.operations
    category = evidence.groundwork.categories.of_kernel
    is_plain = np.array([bool(_PLAIN_ARITHMETIC.search(identity(name))) for name in kernels.name], bool)
    rows = launches_of(evidence, is_plain & np.isin(category, ("gemm", "convolution")))
    # Where the trace does not describe the GPU, a kernel that was built for Ampere shows that it is at least that.
    implied = 80 * any(_BUILT_FOR_AMPERE.match(name) for name in kernels.short_name)
    capability = np.where(devices.compute_capability > 0, devices.compute_capability, implied)
    has_them = (capability >= 70) & [not _WITHOUT_TENSOR_CORES.search(name) for name in devices.name]
    if not (place := notable_place(evidence, rows := rows[has_them[operations.device[rows]]])):
        return
    time = time_by_kernel(evidence, rows)
    first = int(time.argmax())
    is_half = re.search(r"_hgemm|_hcudnn|fp16|f16f16|bf16", kernels.name[first])
    operation = "GEMM" if category[first] == "gemm" else "convolution"
    cause = f"{share_of_kernels(place)} is {'half-precision' if is_half else 'FP32'} {operation} without tensor cores."
    step = "Use mixed precision (FP16), if the accuracy allows."
    if is_half:
        step = "Make the dimensions multiples of 8, and check that the library may use tensor cores."
    elif capability[np.bincount(operations.device[rows]).argmax()] >= 80:
        step = (
            "If the accuracy allows, use TF32 (`torch.set_float32_matmul_precision('high')` in PyTorch), BF16 or FP16."
        )
    yield evidence.propose(
        "no_tensor_cores",
        place,
        evidence.while_running(rows),
        insight=Insight.MECHANISM,
        observation=f"{cause[:-1]}, which this GPU has: {duration(place.time_ns)}, led by {label(evidence, first)}.",
        subject="the unused tensor cores",
        assumption=f"those kernels ran {SPEEDUP} times faster",
        change=faster_kernels(evidence, time > 0, 1 / SPEEDUP),
        next_step=step,
        thresholds=("min_kernel_share",),
        cause=cause,
    )
