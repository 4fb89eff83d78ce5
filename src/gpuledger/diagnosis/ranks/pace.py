"""The changes that stand for ranks that keep pace with each other."""

from collections.abc import Mapping
from functools import partial

import numpy as np

from gpuledger.analyses.communication.members import Members
from gpuledger.columns.lookup import matching_rows
from gpuledger.columns.table import Column
from gpuledger.diagnosis.ranks.meanwhile import Explanation
from gpuledger.diagnosis.ranks.peers import Peers
from gpuledger.replay.changes import EVERYWHERE, Change, Term, Where, change_of
from gpuledger.replay.edits import Amounts, Edit, together
from gpuledger.replay.graph import Node
from gpuledger.replay.links import GONE
from gpuledger.replay.recording import Recording
from gpuledger.trace.model import NONE

# By report and process: the share of its time that remains, and where.
Hurried = dict[tuple[int, int], tuple[float, Where]]


def each_at_its_pace(peers: Peers) -> Change:
    """A receive still waits for its data."""
    return Change(partial(_unheld, peers.waiting.is_matched & peers.collectives.synchronises))


def _unheld(is_chosen: Column, recording: Recording) -> Edit:
    return Edit(unheld=(np.flatnonzero(is_chosen[recording.graph.meetings.collective]),))


def never_waiting(peers: Peers, is_gone: Column, left: Mapping[int, float]) -> Change:
    """These collectives take no time, be they matched or not, and no other holds a rank up. `left` is by member."""
    own, members = peers.collectives.take(is_gone), peers.members
    hurried = {(members.report[member], members.process[member]): (share, EVERYWHERE) for member, share in left.items()}
    is_free = is_gone | peers.waiting.is_matched
    return Change(partial(_gone, is_free, members.report[own.member], own.operation, own.call, hurried))


def _gone(
    is_free: Column, report: Column, operation: Column, call: Column, hurried: Hurried, recording: Recording
) -> Edit:
    graph, (operation, call) = recording.graph, (rows[report == recording.position] for rows in (operation, call))
    nodes = np.append(graph.node_of[operation[operation != NONE]], graph.wait_node[call[call != NONE]])
    gone = Edit(scaled=(Amounts(nodes, np.array(0)),))
    return together([_unheld(is_free, recording), gone, _faster(hurried, recording)])


def _faster(hurried: Hurried, recording: Recording) -> Edit:
    terms = [
        Term("rank", left, where, process=("pid", int(recording.ledger.processes.pid[process])))
        for (position, process), (left, where) in hurried.items()
        if position == recording.position
    ]
    return change_of(*terms).edit(recording)


def keeping_up(peers: Peers, blamed: Column, lost_ns: Column, why: Explanation) -> Change:
    """Where all ranks meet, the others set the pace. Its sends come sooner as it works faster, by what it lost."""
    waiting, collectives, members = peers.waiting, peers.collectives, peers.members
    is_blamed = np.isin(collectives.member, blamed)
    has_others = np.bincount(waiting.match[~is_blamed & waiting.is_matched], minlength=waiting.match_count) > 0
    is_excused = is_blamed & waiting.is_matched & collectives.synchronises & has_others[waiting.match]
    own_ns = (members.steady_ns - peers.by_member(waiting.wait, collectives.is_steady))[blamed]
    where = EVERYWHERE
    # Time that it lost in a scope of its own, as in writing the results, is to be won there and not everywhere.
    if len(blamed) == 1 and why.path and not why.differences[0]["typical_ns"]:
        own_ns, where = np.array([why.differences[0]["slowest_ns"]]), Where((tuple(why.path),))
    left = ((share, where) for share in (1 - lost_ns / np.maximum(own_ns, 1)).clip(0, 1))
    hurried = dict(zip(zip(members.report[blamed], members.process[blamed], strict=True), left, strict=True))
    return Change(partial(_excused, is_excused, members.take(np.unique(collectives.member[is_excused])), hurried))


def _excused(is_excused: Column, members: Members, hurried: Hurried, recording: Recording) -> Edit:
    graph, ledger, own = recording.graph, recording.ledger, members.take(members.report == recording.position)
    # A rank that no longer sets the pace does not end the run either.
    ends = np.flatnonzero(graph.links.target == len(graph.nodes) - 1)
    ends = ends[graph.nodes.kind[graph.links.source[ends]] == Node.OPERATION]
    last = ledger.operations.take(graph.nodes.row[graph.links.source[ends]])
    ends = ends[matching_rows((own.process, own.device), (last.process, last.device)) != NONE]
    excused = Edit(
        excused=(np.flatnonzero(is_excused[graph.meetings.collective]),),
        loosened=(Amounts(ends, np.full(len(ends), GONE)),),
    )
    return together([excused, _faster(hurried, recording)])
