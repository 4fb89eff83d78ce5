"""Replays changes that a user names on a stored result."""

from collections.abc import Callable, Iterable, Sequence

import numpy as np

from gpuledger.analyses.communication.matching import own_times
from gpuledger.analyses.communication.members import find_members
from gpuledger.analyses.communication.waiting import Waiting
from gpuledger.analyses.host.startup import steady_periods
from gpuledger.analyses.job.clocks import align_clocks, on_one_clock
from gpuledger.attribution.ledger import Ledger
from gpuledger.columns.grouping import max_by, rows_by_group
from gpuledger.columns.spans import Spans, union_of
from gpuledger.columns.table import Column
from gpuledger.common.errors import InputError
from gpuledger.diagnosis.arguments import terms_of
from gpuledger.diagnosis.critical_path import PathSums
from gpuledger.diagnosis.reports import ONE_CLOCK, Reports
from gpuledger.formats.analysis import Analysis
from gpuledger.formats.critical_path import PredictedTimes, Prediction
from gpuledger.replay.changes import change_of
from gpuledger.replay.links import LONGEST_LATENCY_NS
from gpuledger.replay.recording import Recording
from gpuledger.trace.model import NONE

LedgerOf = Callable[[int | None], Ledger]  # by a report's rank in a job, else by None


def predict(
    analysis: Analysis, ledger_of: LedgerOf, faster: Sequence[tuple[str, float]], without: Sequence[str]
) -> Prediction:
    if not (analysis["window"] or analysis.get("critical_path")):
        raise InputError(
            "This result has no timed GPU operations, so there is nothing to replay. Its warnings say why."
        )
    change, reports = change_of(*terms_of(faster, without, analysis)), stored_reports(analysis, ledger_of)
    turns: list[tuple[Column, Column]] = []

    def watched(recording: Recording) -> Column:
        nodes, count = _ends_of_loops(recording)
        turns.append((recording.graph.periods.before(recording.graph.nodes.end[nodes]), count))
        return nodes

    with reports.replay([change], watched) as replay:
        choice, sums = frozenset([0]), PathSums()
        path, shifts = replay.run(choice)
        for own in reports.parts_of(path, replay):
            sums.add(own, replay.edit(own.recording.position, choice))
        recorded, (gain,) = replay.recorded_ns, replay.gains([choice])
    return Prediction(
        recorded_ns=recorded,
        predicted_ns=recorded - gain,
        gain_ns=gain,
        iteration=_mean_iteration(turns, shifts),
        critical_path=sums.described(recorded - gain, analysis),
    )


def stored_reports(analysis: Analysis, ledger_of: LedgerOf) -> Reports:
    """As they were when the analysis was made."""
    numbers: list[int | None] = [own["rank"] for own in analysis["job"]["ranks"]] if "job" in analysis else [None]

    meeting = analysis["communication"].get("kernels", []) if "communication" in analysis else []

    def ledger_at(position: int) -> Ledger:
        ledger = ledger_of(number := numbers[position]).with_meeting_kernels(meeting)
        ranks = {own["pid"]: own.get("rank") for own in analysis["processes"] if own.get("report") == number}
        rank = [NONE if (own := ranks.get(pid)) is None else own for pid in ledger.processes.pid.tolist()]
        return ledger if number is None else ledger.with_ranks(np.array(rank))

    clocks, waiting, found, origins = [ONE_CLOCK], None, [], []
    for ledger in map(ledger_at, range(len(numbers))):
        has_peers = "communication" in analysis
        found.append(
            find_members(ledger, ledger.operations.timed, np.zeros(len(ledger.devices)), union_of([]))
            if has_peers
            else None
        )
        origins.append(ledger.source.origin)
    if "job" in analysis:
        clocks = align_clocks(origins, [own and own.collectives for own in found])
        waiting = Waiting(*on_one_clock(found, clocks)) if any(found) else None
    elif found[0]:
        waiting = Waiting(found[0], own_times(found[0].members, found[0].collectives))

    if path := analysis.get("critical_path"):
        periods = Spans(*np.array(path["periods"], np.int64).T)
    else:
        periods = _periods_anew(analysis, map(ledger_of, numbers), [clock.offset for clock in clocks])
    if not periods.total():
        raise InputError(
            "All of this run is start-up or warm-up, so there is no steady state to replay. Capture more iterations."
        )
    return Reports(ledger_at, clocks, periods, waiting)


def _periods_anew(analysis: Analysis, ledgers: Iterable[Ledger], offsets: list[int]) -> Spans:
    """For an analysis from before critical paths were stored."""
    from gpuledger.analyses.groundwork import lay_groundwork  # the config's models take a fifth of a second to import
    from gpuledger.config.analysis import Settings

    settings = Settings.model_validate(
        {"thresholds": {"unstable_ratio": analysis["settings"]["thresholds"]["unstable_ratio"]}}
    )
    return steady_periods([lay_groundwork(ledger, settings).steady.periods for ledger in ledgers], offsets)


def _ends_of_loops(recording: Recording) -> tuple[Column, Column]:
    """For each process, the last operations of its first and last steady iterations; and the turns between."""
    operations, iterations, graph = recording.ledger.operations, recording.ledger.iterations, recording.graph
    rows = np.flatnonzero((operations.iteration != NONE) & (graph.node_of != NONE))
    finish = max_by(operations.iteration[rows], operations.end[rows], len(iterations))
    rows = rows[operations.end[rows] == finish[operations.iteration[rows]]]
    last = np.full(len(iterations), NONE)
    last[operations.iteration[rows]] = graph.node_of[rows]
    steady = np.flatnonzero((last != NONE) & (finish > graph.periods.start[0]) & ~iterations.warmup)
    # Of those that finish together with the first, none lies between the two moments.
    loops = [
        (own[finish[own] <= finish[own[0]] + LONGEST_LATENCY_NS][-1], own[-1])
        for own in rows_by_group(steady, iterations.process)
    ]
    pairs = np.array([(first, final) for first, final in loops if first != final], int).reshape(-1, 2)
    return last[pairs].ravel(), np.diff(iterations.index[pairs]).ravel()


def _mean_iteration(turns: list[tuple[Column, Column]], shifts: list[Column]) -> PredictedTimes | None:
    """A job is as slow as its slowest process."""
    ends, count = map(np.concatenate, zip(*turns, strict=True))
    if not count.size:
        return None
    recorded, predicted = (int((np.diff(own)[::2] // count).max()) for own in (ends, ends + np.concatenate(shifts)))
    return PredictedTimes(recorded_ns=recorded, predicted_ns=predicted, gain_ns=recorded - predicted)
