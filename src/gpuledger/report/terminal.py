"""What the commands print."""

import re
from collections.abc import Iterator
from itertools import islice
from statistics import median

from gpuledger.common.errors import InputError, nearest
from gpuledger.common.formatting import OUTSIDE, counted, dotted, duration, listed, percent, rate, sentence, size
from gpuledger.comparison.wording import by_item, subject_of
from gpuledger.formats.analysis import Analysis, Kernel, ResultWarning, finding_title, title
from gpuledger.formats.communication import library_of
from gpuledger.formats.comparison import Comparison
from gpuledger.report.code import about_memory, about_utilization
from gpuledger.report.critical_path import plan_in_words
from gpuledger.report.headline import LOUD_WARNINGS, headline
from gpuledger.report.repeats import across_runs
from gpuledger.report.selection import place
from gpuledger.report.verdict import PERIOD_MEANS, became, deciding, explanations, timing_titles

MOST_FINDINGS = 3
# Those that put the headline in doubt, and those that point to a mistake in the config.
_SHOWN_WARNINGS = {
    *(code for code in LOUD_WARNINGS if code != "synthetic"),
    *("iteration_not_found", "scope_not_found", "all_warmup", "nested_iterations", "interleaved_ranges"),
    *("ranges_never_popped", "clock_ambiguous", "groups_unsure", "shapes_differ", "steps_of_model", "peaks_unused"),
    *("waiting_unknown", "ranks_not_traced", "ranks_share_gpu", "loops_differ", "many_scopes"),
    *("forks_not_traced", "helpers_stopped", "times_outside_capture", "work_not_recorded"),
    *("iterations_inferred", "excerpt", "items_without_iterations", "items_missing", "not_captured_together"),
    *("fewer_traced_calls", "forks_failed", "forks_traced", "memory_grows", "over_peak", "stacks_missing", "no_steps"),
    *(
        "different_clocks",
        "different_throttling",
        "different_temperature",
        "different_sharing",
        "few_runs",
        "different_flags",
        "different_work",
        "iterations_drift",
    ),
}


def summary_lines(analysis: Analysis) -> Iterator[str]:
    totals, window = analysis["totals"], analysis["window"]
    yield f"{title(analysis)}: {analysis['status']}{' (synthetic)' * analysis['provenance']['synthetic']}"
    if totals["kernel_count"]:
        yield f"  {counted(totals['kernel_count'], 'kernel')}, {duration(totals['cumulative_kernel_ns'])} cumulative"
    if totals["transfer_count"]:
        yield f"  {counted(totals['transfer_count'], 'transfer')}, {size(totals['transfer_bytes'])}"
    yield f"  {counted(len(analysis['scopes']), 'scope')}"
    if window:
        busy, length = window["busy_ns"], window["window_ns"]
        devices = f", summed over {len(analysis['devices'])} devices" if len(analysis["devices"]) > 1 else ""
        yield f"  GPU busy for {duration(busy)} of a {duration(length)} window ({percent(busy, length)}){devices}"
    if in_nccl := analysis.get("communication"):
        wait = "unknown" if in_nccl["wait_ns"] is None else duration(in_nccl["wait_ns"])
        total, exposed = duration(in_nccl["total_ns"]), duration(in_nccl["exposed_ns"])
        library = library_of(in_nccl)
        yield f"  In {library} for {total}, summed over ranks; exposed: {exposed}; waiting for peers: {wait}"
    yield from _iteration_lines(analysis)
    yield from (f"  {line}" for line in _throughput_lines(analysis))
    yield from (f"  {line}" for line in (about_utilization(analysis), about_memory(analysis.get("memory"))) if line)
    yield f"  {headline(analysis)}"
    if plan := plan_in_words(analysis):
        yield f"  Plan: {plan}"
    for finding in analysis["findings"][:MOST_FINDINGS]:
        where = place(analysis, finding)
        yield f"  {finding_title(finding)}{where}: up to {duration(finding['gain_ns'])}. {finding['next_step']}"
    if (warmup := analysis.get("suggested_warmup")) and analysis.get("found_warmup", 0) >= warmup:
        yield f"  Set apart as warm-up: {counted(warmup, 'slow first iteration')}. To measure all: --warmup 0"
    elif warmup:
        yield f"  The first iterations are slow. To set them apart: --warmup {warmup}"
    if analysis["suggested_iteration"]:
        yield f"  No iterations are defined. The likeliest pattern is: {analysis['suggested_iteration']}"


def _iteration_lines(analysis: Analysis) -> Iterator[str]:
    loop, kinds = analysis.get("loop"), analysis.get("iteration_kinds")
    found = "" if not loop else " (inferred)" if loop["inferred"] else " (found in the ranges)"
    summaries = {f" of the kind {kind['name']}": kind["summary"] for kind in kinds or ()}
    for kind, summary in summaries.items() or [("", analysis["iteration_summary"])]:
        if summary and (elapsed := summary["elapsed_ns"]):
            spread = f"median {duration(elapsed['median'])}, p95 {duration(elapsed['p95'])}"
            yield f"  {counted(summary['measured'], 'iteration')}{kind}{found}: {spread}"


def headline_lines(analysis: Analysis) -> Iterator[str]:
    yield headline(analysis) + " (synthetic)" * analysis["provenance"]["synthetic"]
    yield from _throughput_lines(analysis)
    yield from islice(across_runs(analysis), 1)
    yield from _warning_lines(analysis["warnings"])


def _throughput_lines(analysis: Analysis) -> Iterator[str]:
    """The median of all runs, as in the index."""
    if "throughput" in analysis:
        time = median(
            [run["item_ns"] for run in analysis["runs"] if "item_ns" in run] or [analysis["throughput"]["item_ns"]]
        )
        yield f"Throughput: {rate(1e9 / time)} items a second, {duration(time)} for each."


def _warning_lines(warnings: list[ResultWarning]) -> list[str]:
    misses_ranges = any(warning["code"].endswith("_not_found") for warning in warnings)
    shown = _SHOWN_WARNINGS | ({"no_ranges"} if misses_ranges else set())
    return [f"warning: {warning['message']}" for warning in warnings if warning["code"] in shown]


def verdict_lines(comparison: Comparison) -> Iterator[str]:
    yield comparison["headline"] + " (synthetic)" * comparison["synthetic"]
    name, timing = deciding(comparison)
    if f"{duration(timing['before_ns'])} → " not in comparison["headline"]:
        yield f"{sentence(subject_of(name, comparison['timing']))}{by_item(name, timing)}: {became(timing)}."
    yield from explanations(comparison)
    yield from _gate_lines(comparison)
    yield from _warning_lines(comparison["warnings"])


def comparison_lines(comparison: Comparison) -> Iterator[str]:
    yield comparison["headline"] + " (synthetic)" * comparison["synthetic"]
    said = list(explanations(comparison))
    yield from (f"  {line}" for line in said)
    titles = timing_titles(comparison, str)
    for name, timing in comparison["timing"].items():
        if name != "whole" or comparison["measure"] != "span":
            yield f"  {titles[name]}: {became(timing)}, {timing['verdict']}"
    if "period" in titles and PERIOD_MEANS not in said:
        yield f"  {PERIOD_MEANS}"
    basis = "In total" if comparison["overall"]["basis"] == "total" else "Per iteration"
    yield from (f"  {basis}: {statement}" for statement in comparison["overall"]["statements"])
    yield from (f"  {line}" for line in _gate_lines(comparison))


def _gate_lines(comparison: Comparison) -> Iterator[str]:
    for gate in comparison["gates"]:
        yield f"gate {gate['rule']} {'passed' if gate['passed'] else 'FAILED'}. {gate['reason']}"


def kernel_lines(analysis: Analysis, pattern: str) -> Iterator[str]:
    """Who launched the kernels whose full name contains `pattern`, as text or as a regular expression."""
    kernels = [kernel for kernel in analysis["kernels"] if pattern in kernel["name"]]
    try:
        kernels = kernels or [
            kernel for kernel in analysis["kernels"] if re.search(pattern, kernel["name"], re.IGNORECASE)
        ]
    except re.error as error:
        raise InputError(f"No kernel's name contains '{pattern}', and it is no regular expression ({error}).") from None
    if not kernels:
        names = nearest(pattern, (kernel["short_name"] for kernel in analysis["kernels"]))
        raise InputError(
            f"No kernel matches '{pattern}'. " + (f"The nearest are {listed(names)}." if names else "There are none.")
        )
    if analysis["provenance"]["synthetic"]:
        yield "This trace is synthetic: no figure here was measured on a GPU."
    in_scopes: dict[str, list[tuple[Kernel, list[str]]]] = {kernel["name"]: [] for kernel in kernels}
    for scope in analysis["scopes"]:
        for own in scope["kernels"]:
            in_scopes.get(own["name"], []).append((own, scope["path"]))
    for kernel in kernels:
        yield from _one_kernel(kernel, in_scopes[kernel["name"]])
    if analysis["provenance"].get("profiler") == "torch":
        yield "For their operators, modules and sources, use `gpuledger show --kernel`."
    else:
        yield "nsys does not record kernel arguments."


def _one_kernel(kernel: Kernel, rows: list[tuple[Kernel, list[str]]]) -> Iterator[str]:
    """`rows` are its figures in each scope that launched it, with that scope's path."""

    def line(count: int, time: int, text: str) -> str:
        return f"    {count:>8,} {duration(time):>10}  {text}"

    yield kernel["name"]
    yield f"  {counted(kernel['count'], 'launch', 'launches')}, {duration(kernel['cumulative_ns'])} cumulative"
    yield "  Scopes:"
    for own, path in sorted(rows, key=lambda row: -row[0]["cumulative_ns"]):
        yield line(own["count"], own["cumulative_ns"], dotted(path))
    if rest := kernel["count"] - sum(own["count"] for own, _ in rows):
        time = kernel["cumulative_ns"] - sum(own["cumulative_ns"] for own, _ in rows)
        yield line(rest, time, f"{OUTSIDE[:-1]}, or launch not recorded)")
    yield (
        "  Call stacks:"
        if kernel.get("stacks")
        else "  Call stacks: none. Capture with `backtraces: true` (nsys's --cudabacktrace)."
    )
    for stack in kernel.get("stacks", []):
        frames = stack["frames"] or ["(only profiler and driver frames)"]
        yield line(stack["count"], stack["cumulative_ns"], frames[0])
        yield from (f"{'':25}{frame}" for frame in frames[1:])
    yield "  Shapes:" if kernel.get("shapes") else "  Shapes: not in this input."
    for shape in kernel.get("shapes", []):
        grid, block = ("×".join(map(str, sides)) for sides in (shape["grid"], shape["block"]))
        shared = f"{size(shape['static_shared_bytes'])} static and {size(shape['dynamic_shared_bytes'])} dynamic shared"
        yield line(
            shape["count"],
            shape["cumulative_ns"],
            f"grid {grid}, block {block}, {shape['registers']} registers, {shared}",
        )
    yield ""
