"""The first line of a report. The terminal says the same, so it is worded here and not in a template."""

from collections.abc import Callable

from gpuledger.common.formatting import duration, scope_label
from gpuledger.formats.analysis import Analysis
from gpuledger.report.selection import unscoped_place

# Warnings that stand above the headline, because it cannot be trusted without them.
LOUD_WARNINGS = (
    *("synthetic", "unbalanced", "nsys_mismatch", "expectation_failed", "gpu_activity_missing", "events_lost"),
    *("sources_changed", "out_of_date", "gpu_not_traced", "no_cuda_events", "damaged_trace"),
    "workers_stopped",
)


def headline(analysis: Analysis, quote: Callable[[str], str] = str) -> str:
    """`quote` is applied to names from the trace."""
    if analysis["findings"]:
        first = analysis["findings"][0]
        place = f"in {quote(scope_label(first['path'], 90))}" if first["path"] else unscoped_place(first)
        return f"{first['code'].replace('_', ' ').capitalize()} {place}: up to {duration(first['gain_ns'])} to gain."
    if analysis["window"]:
        return "No finding: nothing that gpuledger looks for reaches its threshold."
    if analysis["status"] == "gpu_activity_missing":
        return "GPU work was launched, but none was recorded."
    if analysis["status"] == "gpu":
        return "Whole-capture totals only."
    if analysis["totals"]["kernel_count"] is None:
        return "GPU not traced: this capture says nothing about the GPU."
    return "CPU only: this capture launched no GPU work."
