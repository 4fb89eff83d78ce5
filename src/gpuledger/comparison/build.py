"""Compares two sets of runs, giving the content of comparison.json."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, Literal

import orjson

from gpuledger.common.formatting import code, counted, listed
from gpuledger.comparison import changes
from gpuledger.comparison.gates import decide, why_undecidable
from gpuledger.comparison.scope_stats import EXACT, AnalysedRun, pairs
from gpuledger.comparison.timing import compare_times
from gpuledger.config.analysis import Scopes
from gpuledger.config.gates import parse_gate
from gpuledger.formats.analysis import FIGURES, WITHOUT_GPU_DATA, Analysis, Provenance, ResultWarning, title
from gpuledger.formats.comparison import Comparison, Side, Timing

_CONDITIONS: dict[str, tuple[str, Callable[[Provenance], Any]]] = {
    "different_gpu": ("GPU", lambda provenance: ", ".join(gpu["name"] for gpu in provenance["gpus"])),
    "different_driver": ("driver", lambda provenance: provenance["driver"]),
    "different_nsys": ("nsys version", lambda provenance: provenance["nsys_version"] or provenance["exported_by"]),
    "different_flags": ("nsys flags", lambda provenance: " ".join(provenance["nsys_flags"] or ())),
}
# What makes one run's figures unsafe makes the comparison unsafe.
_PASSED_ON = {
    *("unbalanced", "nsys_mismatch", "gpu_activity_missing", "events_lost", "launches_without_operations"),
    *("approximate_bytes", "approximate_times", "csv_incomplete", "opaque_graphs", "gpu_shared", "all_warmup"),
    *("sources_changed", "out_of_date", "expectation_failed", "gpu_not_traced", "no_cuda_events", "damaged_trace"),
    *("forks_not_traced", "workers_stopped", "times_outside_capture", "interleaved_ranges", "work_not_recorded"),
    *("iterations_inferred", "excerpt"),
}


def compare_runs(old: Sequence[Analysis], new: Sequence[Analysis], fail_on: Sequence[str], margin: float) -> Comparison:
    before, after = _distinct(old), _distinct(new)
    timing = _timings(before, after, margin)
    measure: Literal["iteration", "span"] = "iteration" if "iteration" in timing else "span"
    overall, *scopes = everything = changes.scope_changes(before, after)
    if undecidable := why_undecidable([*before, *after]):
        for measured in timing.values():
            measured["verdict"] = "inconclusive"
    comparison = Comparison(
        schema_version=1,
        verdict=timing[measure]["verdict"],
        measure=measure,
        margin=margin,
        synthetic=any(run.analysis["provenance"]["synthetic"] for run in (*before, *after)),
        warnings=[*_about_conditions(before, after), *_about_runs(before, after, len(old) + len(new), timing)],
        gates=[],
        before=_describe(before),
        after=_describe(after),
        timing=timing,
        overall=overall,
        totals=pairs([run.analysis["totals"] for run in before], [run.analysis["totals"] for run in after], FIGURES),
        transfers=changes.route_changes(before, after),
        scopes=scopes,
        iterations=changes.iteration_changes(before, after),
        moved_waits=changes.moved_waits(everything),
        new_kernels=changes.kernels_only_in(after, before),
        vanished_kernels=changes.kernels_only_in(before, after),
    )
    if any(run.analysis["status"] in WITHOUT_GPU_DATA for run in (*before, *after)):
        # Work that was not recorded has not vanished.
        comparison["new_kernels"], comparison["vanished_kernels"], comparison["transfers"] = [], [], []
        for change in everything:
            change["statements"] = []
    if undecidable:
        comparison["undecidable"] = undecidable
    comparison["gates"] = [decide(parse_gate(rule), comparison, before, after) for rule in fail_on]
    return comparison


def _digest(analysis: Analysis) -> str:
    return ",".join(trace["sha256"] for trace in analysis["provenance"]["traces"])


def _distinct(analyses: Sequence[Analysis]) -> list[AnalysedRun]:
    """One capture given three times is still one sample, and would otherwise look free of noise."""
    runs: dict[object, Analysis] = {}
    for position, analysis in enumerate(analyses):
        runs.setdefault((_digest(analysis) or position, analysis["provenance"]["profiled_wall_ns"]), analysis)
    return [AnalysedRun(analysis) for analysis in runs.values()]


def _timings(before: list[AnalysedRun], after: list[AnalysedRun], margin: float) -> dict[str, Timing]:
    def summary(name: str, statistic: str) -> Callable[[Any], int | None]:
        return lambda analysis: ((analysis["iteration_summary"] or {}).get(name) or {}).get(statistic)

    samplers: dict[str, Callable[[Any], int | None]] = {
        "iteration": summary("elapsed_ns", "median"),
        # Means, because a data loader often stalls only every few iterations, which a median hides.
        "between": summary("between_ns", "mean"),
        "period": summary("period_ns", "mean"),
        "span": lambda analysis: analysis["span_ns"],
        "unprofiled": lambda analysis: analysis["provenance"]["unprofiled_wall_ns"],
    }
    timings = {}
    for name, sample in samplers.items():
        old, new = ([time for run in side if (time := sample(run.analysis)) is not None] for side in (before, after))
        is_complete = len(old) + len(new) == len(before) + len(after)
        # With iterations, the whole run's length mostly tells how many there were.
        if (name == "span" and "iteration" not in timings) or (name != "span" and is_complete):
            timings[name] = compare_times(old, new, margin)
    return timings


def _describe(side: list[AnalysedRun]) -> Side:
    provenances = [run.analysis["provenance"] for run in side]
    return Side(
        name=title(side[0].analysis),
        runs=len(side),
        iterations=[len(run.analysis["iterations"]) for run in side],
        gpus=sorted({gpu["name"] for provenance in provenances for gpu in provenance["gpus"]}),
        git_commits=sorted({p["git_commit"] + "+dirty" * bool(p["git_dirty"]) for p in provenances if p["git_commit"]}),
        trace_digests=[_digest(run.analysis) for run in side],
    )


def _about_conditions(before: list[AnalysedRun], after: list[AnalysedRun]) -> Iterator[ResultWarning]:
    for warning, (subject, read) in _CONDITIONS.items():
        old, new = (sorted({read(run.analysis["provenance"]) or "unknown" for run in side}) for side in (before, after))
        if len({*old, *new}) > 1:
            message = (
                f"The runs differ in {subject}: {listed(old)} before, {listed(new)} after. That alone can change times."
            )
            yield ResultWarning(code=warning, message=message)
    defaults = Scopes().model_dump()  # for the keys that an older analysis lacks
    settings = {
        orjson.dumps(defaults | run.analysis["settings"]["scopes"] | {"expect": []}) for run in (*before, *after)
    }
    if len(settings) > 1:
        yield ResultWarning(
            code="different_settings", message="The runs were analysed with different `scopes` settings."
        )
    for name, side in (("Before", before), ("After", after)):
        passed_on = {
            w["code"]: w["message"] for run in side for w in run.analysis["warnings"] if w["code"] in _PASSED_ON
        }
        yield from (ResultWarning(code=warning, message=f"{name}: {message}") for warning, message in passed_on.items())


def _about_runs(
    before: list[AnalysedRun], after: list[AnalysedRun], given: int, timing: dict[str, Timing]
) -> Iterator[ResultWarning]:
    runs = [*before, *after]
    if repeated := given - len(runs):
        yield ResultWarning(
            code="duplicate_runs", message=f"Left out {counted(repeated, 'repeat')} of a capture already given."
        )
    if min(len(before), len(after)) < 2:
        message = "A side has one run, which says nothing about noise. Capture at least 3 runs a side for a verdict."
        yield ResultWarning(code="single_run", message=message)
    for name, side in (("before", before), ("after", after)):
        if len({tuple(run.stats((), "total")[figure] for figure in EXACT) for run in side}) > 1:
            message = f"Counts or bytes vary among the runs {name}; their medians are compared."
            yield ResultWarning(code="counts_vary", message=message)
    if "iteration" not in timing and any(run.analysis["iterations"] for run in runs):
        message = "Only some runs have measured iterations, so whole runs are compared."
        yield ResultWarning(code="iterations_missing", message=message)
    headline = timing.get("iteration") or timing["span"]
    for name, subject in (("period", "With the time between iterations"), ("unprofiled", "Without the profiler")):
        if name in timing and timing[name]["verdict"] not in ("inconclusive", headline["verdict"]):
            message = f"{subject}, the verdict is {code(timing[name]['verdict'])}, not {code(headline['verdict'])}."
            yield ResultWarning(code=f"{name}_disagrees", message=message)
