"""A GPU's peak rates, from the user's config and then from gpu_peaks.yaml; and which of them a kernel can reach."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from gpuledger.names.rule_files import read_rules

Rates = Mapping[str, float | None]
_MEMORY = "memory_gb_per_s"
# What libraries put in the name of a matrix kernel. The first that is found wins.
_PRECISIONS = {
    "bfloat16": r"bf16|bfloat16",
    "tf32": r"tf32|xf32|tensorop_s\d+(gemm|[fdw]\w+?)_(?!f16)|_S_MX_|fmha_cutlass\w_f32",
    "float16": r"(?<!b)fp?16|hgemm|hcudnn|h\d{3,5}(gemm|cudnn)",
    "float32": r"sgemm|scudnn|f32f32_f32f32",
    "float64": r"dgemm|d884gemm|f64f64",
}


class Peaks(NamedTuple):
    bytes_per_second: float | None
    flops_per_second: dict[str, float]  # by precision


def peaks_of(gpu: str, own: Mapping[str, Rates]) -> Peaks | None:
    """A rate that the user leaves out stays as it is built in."""
    built_in = read_rules(Path(__file__).with_suffix(".yaml"))
    found = (next((known[key] for key in known if re.fullmatch(key, gpu)), {}) for known in (built_in, own))
    if not (rates := {name: rate for given in found for name, rate in given.items() if rate}):
        return None
    flops = {precision: rate * 1e12 for precision, rate in rates.items() if precision != _MEMORY}
    return Peaks((bandwidth := rates.get(_MEMORY)) and bandwidth * 1e9, flops)


def precision_in_name(kernel: str) -> str | None:
    return next((precision for precision, pattern in _PRECISIONS.items() if re.search(pattern, kernel)), None)
