"""Compares two sets of runs, giving the content of comparison.json."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from gpuledger.comparison import changes
from gpuledger.comparison.account import account_for_change
from gpuledger.comparison.cautions import runs as cautions
from gpuledger.comparison.cautions.conditions import about_conditions
from gpuledger.comparison.cautions.work import OtherWork, other_work
from gpuledger.comparison.code import code_changes, peak_memory
from gpuledger.comparison.communication import communication_change
from gpuledger.comparison.gates import decide, why_undecidable
from gpuledger.comparison.kernels import category_changes, kernel_changes, retemplated
from gpuledger.comparison.loop_times import Times, compare_all_times
from gpuledger.comparison.news import News, news_of
from gpuledger.comparison.overhead import overhead_of
from gpuledger.comparison.scope_stats import AnalysedRun, Sides, pairs
from gpuledger.comparison.timing import MAIN_RISK
from gpuledger.comparison.wording import verdict_in_words
from gpuledger.config.gates import parse_gate
from gpuledger.formats.analysis import FIGURES, WITHOUT_GPU_DATA, Analysis, title
from gpuledger.formats.comparison import Comparison, Side


def compare_runs(
    old: Sequence[Analysis], new: Sequence[Analysis], fail_on: Sequence[str], margin: float, risk: float = MAIN_RISK
) -> Comparison:
    before, after = sides = Sides(_distinct(old), _distinct(new))
    times, undecidable = compare_all_times(sides, margin, risk), why_undecidable(sides)
    overall, *scopes = everything = changes.scope_changes(sides, margin, risk)
    kernels, categories = kernel_changes(sides, margin), category_changes(sides, margin)
    code, same_kernels = code_changes(sides, margin), retemplated(sides)
    of_code = [*code["operators"], *code["shapes"], *code["modules"], *code["sources"]] if code else []
    work = None if sides.all_loop or undecidable else other_work(kernels, times.timing["whole"], margin)
    # In a window in time, less work is a loss. In a whole run it is none, and the traces do not say which they are.
    doubt = "the times are not of the same work" if work and work.is_in_same_time else None
    if no_verdict := undecidable or ("both sides are the same captures" if sides.is_one_side else doubt):
        times = replace(times, verdict="inconclusive", decided_by=times.main)
        for measured in times.timing.values():
            measured["verdict"] = "inconclusive"
            measured.pop("runs_needed", None)
        rows: list[Any] = [*kernels, *categories, *of_code, *(scope["time"] for scope in scopes)]
        for row in rows:
            row["verdict"] = "inconclusive"
    profiled, overhead = times, overhead_of(times, sides, margin)
    if overhead and overhead["outcome"] == "refuted":
        times = replace(times, verdict="inconclusive", decided_by="unprofiled")
    comparison = Comparison(
        schema_version=1,
        verdict=times.verdict,
        headline="",
        measure=times.measure,
        margin=margin,
        synthetic=any(run.analysis["provenance"]["synthetic"] for run in sides.runs),
        warnings=[
            *about_conditions(sides),
            *cautions.passed_on(sides),
            *cautions.about_runs(sides, len(old) + len(new)),
            *cautions.about_times(times, sides, margin),
            *cautions.about_overhead(overhead),
            *([work.warning] if work else []),
        ],
        gates=[],
        before=_describe(before),
        after=_describe(after),
        timing=times.timing,
        account=account_for_change(sides),
        overall=overall,
        totals=pairs([run.analysis["totals"] for run in before], [run.analysis["totals"] for run in after], FIGURES),
        transfers=changes.route_changes(before, after),
        categories=categories,
        kernels=kernels,
        scopes=scopes,
        iterations=changes.iteration_changes(before, after),
        moved_waits=changes.moved_waits(sides, everything),
        new_kernels=[name for name in changes.kernels_only_in(after, before) if name not in same_kernels],
        vanished_kernels=[name for name in changes.kernels_only_in(before, after) if name not in same_kernels],
    )
    if communication := communication_change(sides):
        comparison["communication"] = communication
    if code and not any(run.analysis["status"] in WITHOUT_GPU_DATA for run in sides.runs):
        comparison["code"] = code
    if memory := peak_memory(sides):
        comparison["memory"] = memory
    if overhead:
        comparison["overhead"] = overhead
    if sides.differ_in_length:
        comparison["compared_iterations"] = sides.common_length
    if times.decided_by != times.measure:
        comparison["decided_by"] = times.decided_by
    if any(run.analysis["status"] in WITHOUT_GPU_DATA for run in sides.runs):
        # Work that was not recorded has not vanished.
        comparison.update({"new_kernels": [], "vanished_kernels": [], "transfers": [], "kernels": [], "categories": []})
        for change in everything:
            change["statements"] = []
    if undecidable:
        comparison["undecidable"] = undecidable
    if no_verdict:
        comparison["headline"] = f"{f'{work.words} ' if work else ''}Inconclusive: {no_verdict}."
    else:
        comparison["headline"] = _headline(comparison, profiled, sides, work)
    comparison["gates"] = [decide(parse_gate(rule), comparison, sides, risk) for rule in fail_on]
    return comparison


def _headline(comparison: Comparison, times: Times, sides: Sides, work: OtherWork | None) -> str:
    """The news, then the verdict. `times` are as under the profiler."""
    news = News(work.words, is_of_the_verdict=False) if work else news_of(comparison, times, sides)
    verdict = verdict_in_words(times, sides, comparison["margin"], news.is_of_the_verdict)
    outcome = comparison["overhead"]["outcome"] if "overhead" in comparison else None
    if outcome == "refuted":
        verdict = f"Inconclusive: it is {times.verdict} under the profiler, but not without it."
    elif outcome == "unknown" and "unprofiled" in times.timing:
        verdict = f"{verdict[:-1]}; the runs without the profiler do not confirm that."
    return f"{news.words} {verdict}"


def _distinct(analyses: Sequence[Analysis]) -> list[AnalysedRun]:
    """One capture given three times is still one sample, and would otherwise look free of noise."""
    runs: dict[object, AnalysedRun] = {}
    for run in map(AnalysedRun, analyses):
        runs.setdefault(run.identity, run)
    return list(runs.values())


def _describe(runs: list[AnalysedRun]) -> Side:
    provenances = [run.analysis["provenance"] for run in runs]
    side = Side(
        name=title(runs[0].analysis),
        runs=len(runs),
        iterations=[len(run.analysis["iterations"]) for run in runs],
        gpus=sorted({gpu["name"] for provenance in provenances for gpu in provenance["gpus"]}),
        git_commits=sorted({p["git_commit"] + "+dirty" * bool(p["git_dirty"]) for p in provenances if p["git_commit"]}),
        trace_digests=[run.digest for run in runs],
    )
    if "throughput" in runs[0].analysis:
        side["items"] = runs[0].items
    return side
