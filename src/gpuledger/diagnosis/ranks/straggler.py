"""`straggler`: ranks wait for one that is late, or for each other in turn."""

from collections.abc import Iterator

import numpy as np

from gpuledger.analyses.communication.figures import ranks_of
from gpuledger.columns.grouping import group_rows, run_starts
from gpuledger.columns.spans import union
from gpuledger.columns.table import Column
from gpuledger.common.formatting import counted, duration, sentence
from gpuledger.diagnosis.proposals import Insight, Proposal
from gpuledger.diagnosis.ranks.meanwhile import Doings, doings, explain
from gpuledger.diagnosis.ranks.pace import each_at_its_pace, keeping_up
from gpuledger.diagnosis.ranks.peers import THRESHOLDS, Peers
from gpuledger.formats.analysis import Example
from gpuledger.trace.model import NONE

# A rank is to blame if this share of its lateness is left once its own waits are taken off.
OWN_FAULT = 1 / 3
NEARLY_ALL = 0.9
_LOOK_AT_THE_HOST = "Find what holds up the late rank's host: its input, logging or checkpoints, or too few cores."
_LOOK_AT_THE_GPU = (
    "Give the ranks equal work. If the work is equal, check the late GPU's clocks, and whether it is shared."
)
_EVEN_OUT = "Even out the work of each step, as by batching inputs of like length, or synchronise less often."


def straggler(peers: Peers) -> list[Proposal]:
    if not peers.waiting.match_count:
        return []
    # Where most ranks are late, the median one is too, and only an early one shows it.
    return [*_later_than(peers, 0.5)] or [one for one in _later_than(peers, 0.25) if one.evidence["late_count"]]


def _lateness(peers: Peers, quantile: float) -> Column:
    """For each collective, how long the rank that arrived at this quantile waited for this one."""
    waiting, collectives, start = peers.waiting, peers.collectives, peers.waiting.times.start
    rows = np.flatnonzero(waiting.is_matched)
    rows = rows[np.lexsort((start[rows], waiting.match[rows]))]
    firsts = run_starts(waiting.match[rows])
    counts, usual = np.diff(firsts, append=len(rows)), np.arange(len(start))
    usual[rows] = np.repeat(rows[firsts + ((counts - 1) * quantile).astype(int)], counts)
    late, uncertainty = (
        np.clip(start - start[usual], 0, waiting.wait[usual]),
        waiting.times.uncertainty[collectives.member],
    )
    late *= ~_only_serves(peers)[collectives.member[usual]]
    real: Column = late * (
        (late > uncertainty + uncertainty[usual]) & collectives.is_steady & collectives.is_steady[usual]
    )
    return real


def _only_serves(peers: Peers) -> Column:
    """For each member, whether it does next to nothing but wait for messages, as a master does for its workers."""
    own = peers.collectives
    waits = peers.by_member(own.end - own.start, own.passes_messages & own.is_steady)
    serves = (waits >= NEARLY_ALL * peers.members.steady_ns) & (peers.members.compute_ns == 0)
    few: Column = serves & (2 * serves.sum() <= len(serves))
    return few


def _later_than(peers: Peers, quantile: float) -> Iterator[Proposal]:
    late, is_steady = _lateness(peers, quantile), peers.collectives.is_steady
    lateness, waits = peers.by_member(late, is_steady), peers.by_member(peers.waiting.wait, is_steady)
    if _at_once(peers, late) < peers.floor:
        return
    # One that is late because it waited for a third has passed that on, and is not the cause.
    own_fault = lateness - waits
    first = int(own_fault.argmax())
    is_blamed = (2 * own_fault >= own_fault[first]) & (own_fault > OWN_FAULT * lateness)
    theirs = _at_once(peers, late * is_blamed[peers.collectives.member]) if is_blamed[first] else 0
    if theirs < max(peers.floor, OWN_FAULT * _at_once(peers, late)):
        yield _taking_turns(peers, int(lateness.argmax()), late, waits)
    else:
        yield _late_rank(peers, first, np.flatnonzero(is_blamed), late, waits)


def _at_once(peers: Peers, late: Column) -> int:
    """The time in which anyone is late."""
    arrived = peers.waiting.times.start
    return union(arrived - late, arrived).total()


def _how_often(peers: Peers, member: int, waits: Column) -> tuple[str, dict[str, int]]:
    rows = (peers.collectives.member == member) & peers.waiting.is_matched & peers.collectives.is_steady
    last, count = int(peers.waiting.is_last[rows].sum()), int(rows.sum())
    process = peers.analysis["processes"][peers.members.process_row[member]]
    amounts = {
        "pid": process["pid"],
        "last_count": last,
        "collective_count": count,
        "longest_wait_ns": int(waits.max()),
    }
    if (rank := process.get("rank")) is not None:
        amounts["rank"] = rank
    return f"last to {last:,} of its {counted(count, 'collective')}", amounts


def _taking_turns(peers: Peers, latest: int, late: Column, waits: Column) -> Proposal:
    often, amounts = _how_often(peers, latest, waits)
    cause = "The ranks wait for each other, and no single rank is to blame."
    return Proposal(
        code="straggler",
        path=[],
        insight=Insight.ARRANGEMENT,
        observation=f"{cause} The latest is {peers.named([latest])}, which is {often}.",
        subject="the uneven steps",
        assumption="no rank waited for another at a collective",
        change=each_at_its_pace(peers),
        next_step=_EVEN_OUT,
        seen_ns=int(waits.max()),
        evidence=amounts | {"late_count": 0},
        thresholds=THRESHOLDS,
        least_gain_ns=peers.least_gain_ns,
        cause=cause,
        example=_while_late(peers, latest, late),
    )


def _while_late(peers: Peers, member: int, late: Column) -> Example | None:
    rows = np.flatnonzero((peers.collectives.member == member) & (late > 0))
    arrived = peers.waiting.times.start[rows]
    return peers.example(member, arrived - late[rows], arrived)


def _late_rank(peers: Peers, first: int, blamed: Column, late: Column, waits: Column) -> Proposal:
    (often, amounts), match, member = _how_often(peers, first, waits), peers.waiting.match, peers.collectives.member
    rows = np.flatnonzero((member == first) & (late > 0))
    waited = peers.by_member(peers.waiting.wait, np.isin(match, match[rows]))
    waited[blamed] = 0
    others = np.flatnonzero(2 * waited >= waited.max())
    peer, lateness = (
        int(others[np.argsort(waited[others], kind="stable")[(len(others) - 1) // 2]]),
        _at_once(peers, late * (member == first)),
    )
    since, until = _run_up(peers, rows, late)
    own, theirs = (_doings(peers, one, since, until) for one in (first, peer))
    why, who = explain(own, theirs, peers.named([peer]), lateness), peers.named(blamed)

    cause = f"{sentence(peers.named([first]))} is {often}"
    if len(blamed) > 1:
        cause = f"{sentence(who)} are late; {peers.named([first])} is {often}"
    # One that does nothing that its peer does not has lost no time of its own, wherever it stands in a pipeline.
    lost = (waits[peer] - waits[blamed]) * bool(why.is_idle or why.differences)
    doing = (
        ", and its GPU is idle before them"
        if why.is_idle
        else ", and its GPU works longer before them" * bool(why.differences)
    )
    if peers.members.device[first] == NONE:
        doing = ", and its host works longer before them" * why.is_idle
    return Proposal(
        code="straggler",
        path=why.path,
        insight=Insight.ARRANGEMENT,
        observation=f"{cause}, by {duration(lateness)} in all. Before those collectives, {why.words}.",
        subject=who,
        assumption=f"{who} kept up with the others",
        change=keeping_up(peers, blamed, lost, why),
        next_step=_LOOK_AT_THE_HOST if why.is_idle else _LOOK_AT_THE_GPU if why.differences else _EVEN_OUT,
        seen_ns=lateness,
        evidence=amounts | {"late_count": len(blamed)},
        thresholds=THRESHOLDS,
        least_gain_ns=peers.least_gain_ns,
        cause=f"{cause}{doing}.",
        differences=why.differences,
        blame=peers.blame(rows, late[rows])._replace(verb="comes before a collective of", module=()),
        example=_while_late(peers, first, late),
        ranks=ranks_of(peers.analysis, peers.waiting, blamed),
    )


def _run_up(peers: Peers, rows: Column, late: Column) -> tuple[Column, Column]:
    """On the job's clock, the time before each of these arrivals since the same ranks last met."""
    collectives, waiting, times, match = peers.collectives, peers.waiting, peers.waiting.times, peers.waiting.match
    own = np.flatnonzero((collectives.member == collectives.member[rows[0]]) & waiting.is_matched)
    company = np.bincount(match[waiting.is_matched], np.sqrt(collectives.member[waiting.is_matched] + 0.5))
    group = group_rows(company[match[own]].view(np.int64), collectives.communicator[own]).codes
    order = np.argsort(group, kind="stable")
    since = times.start - late
    follows = group[order[1:]] == group[order[:-1]]
    since[own[order[1:]][follows]] = times.end[own[order[:-1]][follows]]
    return np.minimum(since, times.start - late)[rows], times.start[rows]


def _doings(peers: Peers, member: int, since: Column, until: Column) -> Doings:
    own, start, members = peers.collectives.member == member, peers.waiting.times.start, peers.members
    shift = (peers.collectives.start - start)[own][np.minimum(np.searchsorted(start[own], since), own.sum() - 1)]
    report, process, device = (int(values[member]) for values in (members.report, members.process, members.device))
    return doings(peers.ledger_of(report), process, device, since + shift, until + shift)
