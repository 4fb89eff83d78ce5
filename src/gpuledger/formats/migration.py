"""Fills in what release be0cbb7 did not store, so that `compare` and `show` need not know of it.

Only what follows from the stored figures is added. Figures that need the trace stay absent, which means unknown.
"""

from gpuledger.formats.analysis import Analysis, Scope, figure
from gpuledger.formats.comparison import Account, Comparison, Part
from gpuledger.names.kernel_categories import categorize
from gpuledger.names.kernel_labels import kernel_labels


def migrate_analysis(analysis: Analysis) -> Analysis:
    """Changes `analysis`, and returns it."""
    if "categories" in analysis:  # which every later release writes
        return analysis
    labels = kernel_labels((kernel["name"], kernel["short_name"]) for kernel in analysis["kernels"])
    for kernel in analysis["kernels"]:
        kernel.setdefault("label", labels[kernel["name"]])
        kernel.setdefault("category", categorize(kernel["name"], kernel["short_name"], {}))
    for scope in analysis["scopes"]:
        if scope["per_iteration"]:
            scope.setdefault("in_iterations", not _is_around_the_loop(scope, analysis))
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
        whole = comparison["timing"]["whole"]
        comparison["headline"] = f"{comparison['verdict'].capitalize()}."
        comparison["kernels"], comparison["categories"] = [], []
        rest = Part(before_ns=round(whole["before_ns"] or 0), after_ns=round(whole["after_ns"] or 0))
        comparison["account"] = Account(scopes=[], rest=rest, gpu=[])
    return comparison
