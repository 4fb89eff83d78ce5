"""From a ledger to the content of analysis.json: its figures, and what follows from the replay."""

from collections.abc import Callable, Collection, Iterable, Sequence
from functools import partial
from typing import NamedTuple

from gpuledger.analyses.communication.figures import add_figures
from gpuledger.analyses.communication.matching import own_times
from gpuledger.analyses.communication.meeting_kernels import find_meeting_kernels
from gpuledger.analyses.communication.waiting import Waiting
from gpuledger.analyses.describe import conclude, draft, from_summary
from gpuledger.analyses.groundwork import Groundwork, lay_groundwork
from gpuledger.analyses.host.startup import steady_periods
from gpuledger.analyses.quality.agreement import nsys_checks
from gpuledger.analyses.quality.checks import balance_checks
from gpuledger.analyses.quality.short_runs import is_too_short
from gpuledger.analyses.timeline import example_to_draw, show_first_finding
from gpuledger.attribution.ledger import Ledger
from gpuledger.columns.grouping import ROWS_AT_ONCE
from gpuledger.columns.spans import Spans
from gpuledger.common.threads import side_by_side
from gpuledger.config.analysis import Settings, Thresholds
from gpuledger.diagnosis.causes import BETWEEN_RANKS, ON_THE_GPU, ON_THE_HOST
from gpuledger.diagnosis.critical_path import PathSums, period_rows
from gpuledger.diagnosis.evidence import Evidence
from gpuledger.diagnosis.host.startup import startup_cost
from gpuledger.diagnosis.proposals import Proposal, grouped, strongest
from gpuledger.diagnosis.ranking import Priced, rank
from gpuledger.diagnosis.ranks.peers import Peers
from gpuledger.diagnosis.reports import ONE_CLOCK, Reports
from gpuledger.diagnosis.wording import plain_finding, plan_steps, steady_finding, with_start_up
from gpuledger.formats.analysis import Analysis
from gpuledger.replay.building import build_graph
from gpuledger.replay.recording import Recording, time_in_calls


def describe(ledger: Ledger, settings: Settings) -> Analysis:
    """All that the ledger alone can say. The workload's expectations and provenance are added later."""
    if len(ledger.devices) > 1:
        ledger = ledger.with_meeting_kernels(find_meeting_kernels([ledger]))
    groundwork, limits = lay_groundwork(ledger, settings), settings.thresholds
    if found := groundwork.communicating:
        analysis = _drafted(groundwork)
        reports, proposals = examine(groundwork, Waiting(found, own_times(found.members, found.collectives)))
        lacks_ranks = (ledger.source.origin.size or 0) > 1
        proposals += add_communication(analysis, reports, limits, lacks_ranks, ledger.meeting_kernels)
        judged = judge(reports, proposals, limits)
    else:
        # The replay needs none of the figures, and takes about as long.
        analysis, judged = side_by_side(
            lambda: _drafted(groundwork),
            lambda: judge(*examine(groundwork, None), limits),
            in_turn=not _pays_to_share(ledger),
        )
    add_judgement(analysis, judged, limits)
    conclude(analysis, settings)
    if example_to_draw(analysis):
        show_first_finding(analysis, ledger)
    if ledger.source.summary:
        return from_summary(analysis, ledger.source.summary, settings)
    analysis["checks"] = [*balance_checks(analysis), *nsys_checks(ledger)]
    return analysis


def _drafted(groundwork: Groundwork) -> Analysis:
    analysis = draft(groundwork)
    groundwork.ledger.release()
    return analysis


def examine(groundwork: Groundwork, waiting: Waiting | None) -> tuple[Reports, list[Proposal]]:
    """Replays one report by itself, and looks at its critical path for causes."""
    ledger, proposals = groundwork.ledger, list(startup_cost(groundwork))
    periods = steady_periods([groundwork.steady.periods], [0])
    reports = Reports(lambda _: ledger, [ONE_CLOCK], periods, waiting)
    if periods.total() and groundwork.steady.periods.working:
        graph = build_graph(ledger, periods, groundwork.blocked, reports.meetings(0))
        ledger.release()
        reports.latest = Recording(ledger, graph, groundwork.idle.clock, time_in_calls(ledger), 0)
        evidence = Evidence(groundwork, next(reports.recorded_path(reports.replay([]))))
        on_host, on_gpu = side_by_side(
            partial(_diagnosed, evidence, () if is_too_short(ledger) else ON_THE_HOST),
            partial(_diagnosed, evidence, ON_THE_GPU),
            in_turn=not _pays_to_share(ledger),
        )
        proposals += (*on_host, *on_gpu)
    return reports, list(map(strongest, grouped(proposals)))


def _diagnosed(evidence: Evidence, causes: Sequence[Callable[[Evidence], Iterable[Proposal]]]) -> list[Proposal]:
    proposals = list[Proposal]()
    for diagnose in causes:
        proposals += diagnose(evidence)
        evidence.ledger.release()
    return proposals


def _pays_to_share(ledger: Ledger) -> bool:
    """A second thread costs a large ledger too much memory, and gains a small one nothing."""
    return len(ledger.operations) > ROWS_AT_ONCE and not ledger.is_large


def add_communication(
    analysis: Analysis, reports: Reports, limits: Thresholds, lacks_ranks: bool, meeting_kernels: Collection[str]
) -> list[Proposal]:
    """Adds its figures, and returns what they propose."""
    if not reports.waiting:
        return []
    add_figures(analysis, reports.waiting, lacks_ranks, meeting_kernels)
    peers = Peers(analysis, reports.waiting, limits, reports.ledger_of, lacks_ranks)
    return [proposal for diagnose in BETWEEN_RANKS for proposal in diagnose(peers)]


class Judged(NamedTuple):
    periods: Spans
    path: PathSums
    found: list[Priced]
    plan: list[Priced]
    startups: list[Proposal]


def judge(reports: Reports, proposals: Sequence[Proposal], limits: Thresholds) -> Judged:
    sums, startups = PathSums(), [one for one in proposals if not one.change]
    if not reports.periods.total():
        return Judged(reports.periods, sums, [], [], startups)
    with reports.replay([one.change for one in proposals if one.change]) as replay:
        for own in reports.recorded_path(replay):
            sums.add(own)
        return Judged(reports.periods, sums, *rank([one for one in proposals if one.change], replay, limits), startups)


def add_judgement(analysis: Analysis, judged: Judged, limits: Thresholds) -> None:
    window_ns, analysis["critical_path"] = judged.periods.total(), None
    if window_ns:
        analysis["critical_path"] = judged.path.described(window_ns, analysis) | {
            "periods": period_rows(judged.periods)
        }
    steady = [steady_finding(one, analysis, window_ns, limits) for one in judged.found]
    startups = [plain_finding(one, one.seen_ns, limits) for one in judged.startups]
    analysis["findings"], analysis["plan"] = (
        with_start_up(steady, startups, window_ns, has_loop=bool(analysis["iterations"])),
        plan_steps(judged.plan, analysis, window_ns),
    )
