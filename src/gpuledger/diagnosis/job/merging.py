"""Joins what was said of each rank, and replays the whole job. Only one rank's tables are in memory at a time.

All ranks' tables together would not fit. Only the few columns that medians need are joined (analyses/job/samples.py).
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple, cast

import numpy as np

from gpuledger.analyses.code.memory import highest
from gpuledger.analyses.code.merging import mean_roofline
from gpuledger.analyses.communication.members import Communicating
from gpuledger.analyses.communication.waiting import Waiting
from gpuledger.analyses.describe import conclude
from gpuledger.analyses.host.startup import steady_periods
from gpuledger.analyses.iterations.pace import Contender, measured_by_process, pacing
from gpuledger.analyses.iterations.summaries import summarize_iterations, summarize_kinds
from gpuledger.analyses.job import notices
from gpuledger.analyses.job.clocks import Alignment, align_clocks, on_one_clock
from gpuledger.analyses.job.identity import check_together, longest_gap
from gpuledger.analyses.job.samples import Samples
from gpuledger.analyses.job.sums import Sums
from gpuledger.analyses.quality.checks import balance_checks
from gpuledger.analyses.timeline import example_to_draw, show_first_finding
from gpuledger.columns.table import Column
from gpuledger.common.formatting import code, numbers_in_words, sentence
from gpuledger.config.analysis import Settings
from gpuledger.diagnosis.describing import add_communication, add_judgement, judge
from gpuledger.diagnosis.examples import move_example
from gpuledger.diagnosis.job.each_rank import Described, Rank, Survey
from gpuledger.diagnosis.proposals import Proposal, grouped, strongest
from gpuledger.diagnosis.reports import Reports
from gpuledger.formats.analysis import Analysis, Elapsed, Phase, ResultWarning, figure
from gpuledger.formats.communication import Clock, RankReport, has_absent_ranks
from gpuledger.store.ledger_file import Placed
from gpuledger.trace.model import NONE

_STATUSES = ("gpu", "gpu_activity_missing", "gpu_not_traced", "cpu_only")  # a job has the first that any rank has


class JobAnalysis(NamedTuple):
    analysis: Analysis
    placed: list[Placed]


def describe_job(survey: Survey, described: Iterable[Described], settings: Settings) -> JobAnalysis:
    """`described` are the survey's ranks, in its order."""
    roster, meeting, ledger_of = survey.roster, survey.meeting_kernels, survey.ledger_of
    sums, samples, reports, scope_ids = Sums(), Samples(), list[Rank](), list[Column]()
    for report, sample in described:
        scope_ids.append(sums.add(report.analysis))
        samples.add(sample, scope_ids[-1])
        report.analysis.update(
            {"scopes": [], "kernels": [], "calls": [], "operators": [], "modules": [], "sources": []}
        )
        reports.append(report)
    found = [report.communicating for report in reports]
    clocks = align_clocks([report.entry.origin for report in reports], [own and own.collectives for own in found])
    warnings = [*roster.warnings, *_about_overlap(reports, clocks, survey.is_imported)]
    for report, clock in zip(reports, clocks, strict=True):
        for example in filter(None, (proposal.example for proposal in report.proposals)):
            move_example(example, clock.offset, report.entry.rank)
    tree, position = sums.tree()
    scopes = [position[own] for own in scope_ids]  # for each rank's scopes, the job's
    analysis = cast(
        Analysis, {**_of_the_pacing_rank(reports, clocks), **sums.figures(tree), **_listed(reports, clocks)}
    )
    samples.fill_in(analysis, tree, position, sums.categories)
    sums.complete_kernels(analysis["kernels"])

    of_ranks, job = [notices.OfRanks(report.ranks, report.analysis) for report in reports], roster.job
    analysis["job"], job["ranks"] = job, list(_rank_reports(reports, clocks))
    analysis["warnings"] = [*notices.about_absent_ranks(job), *warnings, *_about_shared_gpus(reports)]
    analysis["warnings"] += _about_clocks(reports, clocks)
    analysis["warnings"] += [*notices.about_dates(job), *notices.about_loops(of_ranks)]
    analysis["warnings"] += notices.merged_warnings(of_ranks)
    waiting = Waiting(*on_one_clock(_in_the_jobs_rows(reports, scopes), clocks)) if any(found) else None
    periods = steady_periods([report.periods for report in reports], [clock.offset for clock in clocks])
    replayed = Reports(ledger_of, clocks, periods, waiting)
    proposals = [
        *_merged_proposals(reports),
        *add_communication(analysis, replayed, settings.thresholds, has_absent_ranks(job), meeting),
    ]
    add_judgement(analysis, judge(replayed, proposals, settings.thresholds), settings.thresholds)
    del replayed
    conclude(analysis, settings)
    if drawn := example_to_draw(analysis):
        shown = [report.entry.rank for report in reports].index(drawn["report"])
        show_first_finding(analysis, ledger_of(shown), clocks[shown].offset)
    analysis["checks"] = [*balance_checks(analysis), *notices.merged_checks(of_ranks)]
    placed = [
        Placed(report.entry.tables, report.entry.rank, report.process_ranks, clock.offset, own)
        for report, clock, own in zip(reports, clocks, scopes, strict=True)
    ]
    return JobAnalysis(analysis, placed)


def _merged_proposals(reports: list[Rank]) -> Iterator[Proposal]:
    """Each once, in the words of the rank with the strongest evidence. Its change is made on all ranks."""
    ranks = {id(proposal): report.ranks for report in reports for proposal in report.proposals}
    working = {rank for report in reports if report.analysis["window"] for rank in report.ranks}
    having_any = defaultdict[tuple[str, str, bool], set[int]](set)
    for report in reports:
        for proposal in report.proposals:
            having_any[proposal.code, proposal.variant, proposal.is_latent].update(report.ranks)
    for alike in grouped(proposal for report in reports for proposal in report.proposals):
        first = strongest(alike)
        having = sorted({rank for one in alike if one.is_latent == first.is_latent for rank in ranks[id(one)]})
        most, all_of_them = numbers_in_words("rank", ranks[id(first)]), numbers_in_words("rank", having)
        opening = f"Found on {most}" if having == ranks[id(first)] else f"Found on {all_of_them}, and worst on {most}"
        # On the other ranks, the same fault may have been found in another scope.
        is_alone = working - set(having) and having_any[first.code, first.variant, first.is_latent] == set(having)
        only = f" It passes the threshold only on {all_of_them}." * bool(is_alone)
        yield replace(
            first,
            ranks=having,
            observation=f"{opening}, whose figures follow; the gain is the whole job's. {first.observation}",
            cause=f"{first.cause}{only}".lstrip(),
        )


def _spans(reports: list[Rank], clocks: list[Alignment]) -> dict[int, tuple[int, int]]:
    """On the job's clock, by position, of those that recorded anything."""
    return {
        index: (report.span[0] + clock.offset, report.span[1] + clock.offset)
        for index, (report, clock) in enumerate(zip(reports, clocks, strict=True))
        if report.analysis["span_ns"]
    }


def _about_overlap(reports: list[Rank], clocks: list[Alignment], is_imported: bool) -> Iterator[ResultWarning]:
    spans = {index: span for index, span in _spans(reports, clocks).items() if clocks[index].basis != "none"}
    gap = longest_gap([code(reports[index].entry.name) for index in spans], list(spans.values()))
    if is_imported:
        check_together(gap)
    hosts = {report.entry.origin.host for report in reports}
    has_one_clock = len(hosts) == 1 and None not in hosts
    if gap[0] > 0 and (is_imported or not has_one_clock):
        doubt = (
            "They ran on one host, so check that they belong to one job."
            if has_one_clock
            else "If they belong to one job, their hosts' clocks differ, and the whole run seems too long."
        )
        yield ResultWarning(code="ranks_apart", message=f"{gap[1]}. {doubt}")


def _about_clocks(reports: list[Rank], clocks: list[Alignment]) -> Iterator[ResultWarning]:
    if ranks := [
        rank for report, own in zip(reports, clocks, strict=True) if own.is_ambiguous for rank in report.ranks
    ]:
        message = (
            f"The steps are so alike that the clock of {numbers_in_words('rank', ranks)} may be whole steps off, and "
            "each collective matched with another step's. Capture the same steps on every rank to rule that out."
        )
        yield ResultWarning(code="clock_ambiguous", message=message)


def _about_shared_gpus(reports: list[Rank]) -> Iterator[ResultWarning]:
    users = Counter(gpu for report in reports for gpu in report.entry.origin.gpus)
    if sharing := [
        rank for report in reports if any(users[gpu] > 1 for gpu in report.entry.origin.gpus) for rank in report.ranks
    ]:
        message = (
            f"{sentence(numbers_in_words('rank', sharing))} share a GPU with another rank. Each counts as if it had "
            "its own: a neighbour's work shows as idle time, or lengthens its kernels."
        )
        yield ResultWarning(code="ranks_share_gpu", message=message)


def _of_the_pacing_rank(reports: list[Rank], clocks: list[Alignment]) -> dict[str, Any]:
    """The analysis of the rank that sets the pace. The figures that follow one thread through the run come from it."""
    spans = _spans(reports, clocks)

    def contender(analysis: Analysis, end: int) -> Contender:
        in_nccl = (figure(device.get("split"), "exposed_communication_ns") for device in analysis["devices"])
        return Contender(bool(analysis["window"]), measured_by_process(analysis), end - max(in_nccl, default=0))

    index = pacing({index: contender(reports[index].analysis, end) for index, (_, end) in spans.items()})
    slowest, (since, until) = reports[index], spans.get(index, (0, 0))
    start, end = min((own[0] for own in spans.values()), default=0), max((own[1] for own in spans.values()), default=0)
    elapsed = {(row["phase"], *row["path"]): row for row in slowest.analysis["elapsed"]}
    edges: tuple[Phase, Phase] = ("before_loop", "after_loop") if slowest.analysis["iterations"] else ("whole", "whole")
    for phase, time in zip(edges, (since - start, end - until), strict=True):
        elapsed.setdefault((phase,), Elapsed(phase=phase, path=[], self_ns=0))["self_ns"] += time
    rows = [row for row in elapsed.values() if row["self_ns"]]
    if timeline := slowest.analysis["timeline"]:
        timeline["title"] += f", on {numbers_in_words('rank', slowest.ranks)}"
    return {**slowest.analysis, "span_ns": end - start or None, "elapsed": rows}


def _listed(reports: list[Rank], clocks: list[Alignment]) -> dict[str, Any]:
    """The keys of the analysis that list the ranks' own rows, or follow from those."""
    analyses: list[Any] = [report.analysis for report in reports]
    iterations = [
        iteration | {"start_ns": iteration["start_ns"] + clock.offset}
        for analysis, clock in zip(analyses, clocks, strict=True)
        for iteration in analysis["iterations"]
    ]
    provenances = [analysis["provenance"] for analysis in analyses]
    slowest_start = max(analyses, key=lambda analysis: figure(analysis["startup"], "one_off_ns"))
    return {
        "status": min((analysis["status"] for analysis in analyses), key=_STATUSES.index),
        "provenance": provenances[0]
        | {
            "synthetic": any(own["synthetic"] for own in provenances),
            "gpus": [gpu for own in provenances for gpu in own["gpus"]],
        },
        "startup": slowest_start["startup"],
        "roofline": mean_roofline(analyses),
        "memory": highest(
            [
                own["memory"] and own["memory"] | {"time_ns": own["memory"]["time_ns"] + clock.offset}
                for own, clock in zip(analyses, clocks, strict=True)
            ]
        ),
        "suggested_warmup": max(analysis["suggested_warmup"] or 0 for analysis in analyses) or None,
        "found_warmup": max(analysis["found_warmup"] for analysis in analyses),
        "iterations": iterations,
        "iteration_summary": summarize_iterations(iterations),
        "iteration_kinds": summarize_kinds(iterations),
        **{name: [row for analysis in analyses for row in analysis[name]] for name in ("processes", "devices")},
    }


def _rank_reports(reports: list[Rank], clocks: list[Alignment]) -> Iterator[RankReport]:
    hosts: dict[str, int] = {}
    for (name, _, origin, rank, rank_from, _), own in zip((report.entry for report in reports), clocks, strict=True):
        clock = Clock(
            offset_ns=own.offset,
            correction_ns=own.offset - own.recorded,
            uncertainty_ns=None if own.island or own.is_ambiguous else own.uncertainty,
            drift_ppm=round(own.drift * 1e6, 2),
            basis=own.basis,
        )
        host = hosts.setdefault(origin.host, len(hosts)) if origin.host else None
        yield RankReport(rank=rank, rank_from=rank_from, file=name, host=host, clock=clock)


def _in_the_jobs_rows(reports: list[Rank], scopes: list[Column]) -> Iterator[Communicating | None]:
    """Each report's collectives, with its processes, scopes and iterations numbered as the job's analysis has them."""
    processes = iterations = 0
    for report, scope in zip(reports, scopes, strict=True):
        if found := report.communicating:
            members, collectives = found.members, found.collectives
            iteration = np.where(collectives.iteration == NONE, NONE, collectives.iteration + iterations)
            found = found._replace(
                members=replace(members, process_row=members.process_row + processes),
                collectives=replace(collectives, scope=scope[collectives.scope], iteration=iteration),
            )
        yield found
        processes += len(report.analysis["processes"])
        iterations += len(report.analysis["iterations"])
