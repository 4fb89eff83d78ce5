"""Fills in what release be0cbb7 did not store, so that `compare` and `show` need not know of it.

Only what follows from the stored figures is added. Figures that need the trace stay absent, which means unknown.
"""

from gpuledger.formats.analysis import Analysis, Scope, figure
from gpuledger.formats.comparison import Account, Comparison, Part, ScopeTime
from gpuledger.names.kernel_categories import categorize
from gpuledger.names.kernel_labels import kernel_labels


def migrate_analysis(analysis: Analysis) -> Analysis:
    """Changes `analysis`, and returns it."""
    if not all("label" in kernel and "category" in kernel for kernel in analysis["kernels"]):
        labels = kernel_labels((kernel["name"], kernel["short_name"]) for kernel in analysis["kernels"])
        for kernel in analysis["kernels"]:
            kernel["label"] = labels[kernel["name"]]
            kernel["category"] = categorize(kernel["name"], kernel["short_name"], {})
    for scope in analysis["scopes"]:
        if scope["per_iteration"] and "in_iterations" not in scope:
            scope["in_iterations"] = not _is_around_the_loop(scope, analysis)
    return analysis


def _is_around_the_loop(scope: Scope, analysis: Analysis) -> bool:
    """Such a scope has few instances, and lasts about as long as the iterations."""
    summary = analysis["iteration_summary"]
    is_long = 2 * figure(scope["per_iteration"], "host_ns") >= figure(summary and summary["host_ns"], "mean")
    iterations = max(figure(process["iteration_summary"], "measured") for process in analysis["processes"])
    return is_long and 2 * scope["instances"] <= iterations


def migrate_comparison(comparison: Comparison) -> Comparison:
    """Changes `comparison`, and returns it."""
    if "headline" not in comparison:
        comparison["headline"] = f"{comparison['verdict'].capitalize()}."
        comparison["kernels"], comparison["categories"] = [], []
        comparison["account"] = Account(
            scopes=[], rest=Part(before_ns=0, after_ns=0), gpu=[]
        )  # an empty one is unknown
    for scope in comparison["scopes"]:
        if "time" not in scope:  # a verdict needs each run's time, which was not stored
            times = [scope["figures"][name] for name in ("host_ns", "projected_ns")]
            old, new = (max(time[side] or 0 for time in times) for side in ("before", "after"))
            change = round(new / old - 1, 6) if old and new else None
            scope["time"] = ScopeTime(verdict="inconclusive", before_ns=old, after_ns=new, change=change, interval=None)
    return comparison
