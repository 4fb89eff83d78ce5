"""Rows and sentences about operators, modules, the roofline and memory. The terminal and `show` say the same."""

from collections.abc import Callable, Iterable
from typing import Any

from gpuledger.common.formatting import flops, percent, scope_label, size
from gpuledger.formats.analysis import Analysis
from gpuledger.formats.code import Memory, Operator, source_name

WHY_NO_SHARE = {
    "shapes": "no shapes",
    "operator": "no model",
    "gpu": "GPU unknown",
    "precision": "type unknown",
    "cache": "from cache",
    "over_peak": "over the peak",
}


def by_name(operators: Iterable[Operator]) -> list[dict[str, Any]]:
    """Over all shapes. The share of the peak is that of the calls that have one, if they have most of the time."""
    sums: dict[str, dict[str, Any]] = {}
    keys = ("count", "cumulative_kernel_ns", "cumulative_transfer_ns", "host_ns", "roofline_ns", "known_ns")
    for row in operators:
        own: Any = row | {"known_ns": row["cumulative_kernel_ns"] * (row["roofline_ns"] is not None)}
        earlier = sums.get(row["name"], dict.fromkeys(keys, 0))
        sums[row["name"]] = {"name": row["name"]} | {key: earlier[key] + (own[key] or 0) for key in keys}
    for own in sums.values():
        is_known = 2 * own["known_ns"] > own["cumulative_kernel_ns"]
        own["share_of_peak"] = own["roofline_ns"] / own["known_ns"] if is_known else None
    return sorted(sums.values(), key=lambda own: (-own["cumulative_kernel_ns"], -own["host_ns"]))


def module_time(module: Any) -> tuple[int, int]:
    return module["total"]["cumulative_kernel_ns"] or 0, module["host_ns"]


def by_class(analysis: Analysis) -> list[dict[str, Any]]:
    """Of each module's own work."""
    sums: dict[str, dict[str, Any]] = {}
    for module in (module for module in analysis.get("modules", []) if module["class"]):
        own = sums.setdefault(str(module["class"]), {"name": module["class"], "count": 0, "kernel_ns": 0, "host_ns": 0})
        own["count"], own["host_ns"] = own["count"] + 1, own["host_ns"] + module["self_host_ns"]
        own["kernel_ns"] += module["self"]["cumulative_kernel_ns"] or 0
    return sorted(sums.values(), key=lambda own: (-own["kernel_ns"], -own["host_ns"]))


def about_utilization(analysis: Analysis) -> str:
    roofline = analysis.get("roofline")
    if not roofline or not roofline["model_flops"]:
        return ""
    work = f"An iteration does {flops(roofline['model_flops'])} in matrix products, convolutions and attention"
    if (share := roofline["model_flop_utilization"]) is None:
        return f"{work}."
    return f"{work}: a model FLOP utilisation of {percent(share)}."


def about_memory(memory: Memory | None, quote: Callable[[str], str] = str) -> str:
    if not memory:
        return ""
    peak = f"{size(memory['peak_allocated_bytes'])} allocated"
    if memory["peak_allocated_bytes"] is None:
        peak = f"{size(memory['above_start_bytes'])} above its level when the trace began, which was not recorded"
    elif memory["peak_reserved_bytes"]:
        peak += f" and {size(memory['peak_reserved_bytes'])} reserved"
    subject = "GPU memory" if memory["gpu"] is not None else "The host's tensor memory"
    rank = f" on rank {memory['rank']}" if memory["rank"] is not None else ""
    growth = f" It grows by {size(grown)} an iteration." if (grown := memory["growth_bytes"] or 0) > 0 else ""
    return f"{subject} peaks{rank} at {peak}{_where(memory, quote)}.{growth}"


def _where(memory: Memory, quote: Callable[[str], str]) -> str:
    scope = f", in {quote(scope_label(memory['path'], 60))}" if memory["path"] else ""
    names = [
        memory["operator"],
        memory["module"] and scope_label(memory["module"], 50),
        memory["source"] and source_name(memory["source"]),
    ]
    return scope + (f" ({', '.join(quote(str(name)) for name in names if name)})" if any(names) else "")


def about_gpu_metrics(analysis: Analysis) -> str:
    if not (sampled := analysis.get("gpu_metrics")):
        return ""
    parts = {
        "SMs active": sampled["sm_active"],
        "tensor cores active": sampled["tensor_active"],
        "DRAM read": sampled["dram_read"],
        "DRAM written": sampled["dram_write"],
    }
    said = ", ".join(f"{words} {percent(value, 100)}" for words, value in parts.items() if value is not None)
    return f"GPU metrics, as a share of the peak over the whole capture: {said}{' (few samples)' * sampled['coarse']}."
