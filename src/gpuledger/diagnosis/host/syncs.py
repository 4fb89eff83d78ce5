"""`sync_stall`: the host waits for the GPU, and the GPU then waits for the host."""

from collections.abc import Iterator

import numpy as np

from gpuledger.analyses.host.activity import spent_in_words
from gpuledger.attribution.scopes import ScopeTree
from gpuledger.columns.grouping import max_by, min_by, sum_by
from gpuledger.columns.table import Column
from gpuledger.common.formatting import code, counted, number
from gpuledger.diagnosis import blame
from gpuledger.diagnosis.evidence import Evidence
from gpuledger.diagnosis.host.advice import about_waits
from gpuledger.diagnosis.host.stalls import Stalls, after_waits, bring_results, find_stalls, steps_of
from gpuledger.diagnosis.places import Place
from gpuledger.diagnosis.proposals import Insight, Proposal
from gpuledger.names.recorded import INPUT_RANGE
from gpuledger.replay.changes import Term, change_of
from gpuledger.replay.edges.waits import Wait
from gpuledger.replay.graph import Node
from gpuledger.trace.model import KERNEL, NONE

_BLOCKING = " The launches themselves block, so CUDA_LAUNCH_BLOCKING is probably set."
_SIGNATURES = {Wait.LAUNCH: "blocking_launches", Wait.POLL: "polling"}


def sync_stall(evidence: Evidence) -> Iterator[Proposal]:
    limits, waits, stalls = evidence.limits, evidence.graph.waits, _avoidable(evidence, find_stalls(evidence))
    if not len(stalls.step):
        return
    scope = _scopes(evidence, stalls)
    time, kernels = evidence.by_scope(scope, stalls.time), int((evidence.operations.kind == KERNEL).sum())
    if (
        kernels >= limits.min_short_kernels
        and (count := _after_kernels(evidence)) >= limits.every_kernel_share * kernels
    ):
        which = "every one" if count == kernels else number(count)
        cause = f"The host synchronises after {which} of its {counted(kernels, 'kernel')}."
        place = evidence.places.whole(time, count=count, kernel_count=kernels)
        if proposal := _proposal(evidence, place, stalls, is_after_each=True):
            cause += _BLOCKING * (proposal.signature == "blocking_launches")
            proposal.observation, proposal.cause = f"{cause} {proposal.observation}", cause
            proposal.thresholds = "every_kernel_share", "min_sync_share", "min_short_kernels"
            proposal.least_gain_ns = evidence.floor(limits.min_sync_share, evidence.window_ns)
            yield proposal
        return
    own = {
        "count": evidence.by_scope(scope, 1),
        "blocked_ns": evidence.by_scope(scope, (waits.end - waits.start)[stalls.wait]),
    }
    for place in evidence.places.holding(time, evidence.idle_floor, own, count=limits.min_syncs):
        if proposal := _proposal(evidence, place, stalls.take(place.scopes[scope]), is_after_each=False):
            yield proposal


def _avoidable(evidence: Evidence, stalls: Stalls) -> Stalls:
    """A wait cannot simply go if the host goes on to use its result, or to hand it to a peer."""
    (step, stall), critical = steps_of(stalls), evidence.critical
    is_wait = critical.node_kind[step] == Node.WAIT
    for_peers = stall[is_wait][evidence.graph.waits.kind[critical.row[step[is_wait]]] == Wait.FOR_PEERS]
    return stalls.take(~bring_results(evidence, stalls) & (np.bincount(for_peers, minlength=len(stalls.step)) == 0))


def _scopes(evidence: Evidence, stalls: Stalls) -> Column:
    """The innermost scope around all waits of each stall. With only the first gone, the next would take its place."""
    (step, stall), critical, count = steps_of(stalls), evidence.critical, len(stalls.step)
    is_wait = critical.node_kind[step] == Node.WAIT
    is_wait[is_wait] = evidence.graph.waits.kind[critical.row[step[is_wait]]] == Wait.SYNC
    is_wait |= step == stalls.step[stall]
    scope = evidence.recording.wait_scope[critical.row[step[is_wait]]].astype(np.int64)
    return _around(evidence.ledger.scopes, min_by(stall[is_wait], scope, count), max_by(stall[is_wait], scope, count))


def _around(tree: ScopeTree, first: Column, last: Column) -> Column:
    while (is_short := first + tree.size[first] <= last).any():
        first = np.where(is_short, tree.parent[first], first)
    return first


def _after_kernels(evidence: Evidence) -> int:
    """How many launches of kernels have a wait as the next thing that their thread does."""
    graph, operations = evidence.graph, evidence.operations
    launches_kernel = np.zeros(len(evidence.ledger.calls) + 1, bool)
    launches_kernel[operations.launch[operations.kind == KERNEL]], launches_kernel[NONE] = True, False
    node = graph.wait_node[np.isin(graph.waits.kind, (Wait.SYNC, Wait.LAUNCH, Wait.POLL))] - 2
    return int(launches_kernel[graph.nodes.row[node[graph.nodes.kind[node] == Node.WORK]]].sum())


def _proposal(evidence: Evidence, place: Place, stalls: Stalls, is_after_each: bool) -> Proposal | None:
    spans, waits = after_waits(evidence, stalls), evidence.graph.waits.take(stalls.wait)
    activities, tree = evidence.host_during(spans), evidence.ledger.scopes
    # Input comes no sooner for being asked for earlier, so dropping the wait would not hide that time.
    by_scope = evidence.recording.time_by_scope(spans)
    for_input = sum(
        by_scope[scope] for scope in np.flatnonzero(by_scope) if any(map(INPUT_RANGE.search, tree.paths[scope][-2:]))
    )
    if 2 * max(for_input, sum(one["host_ns"] for one in activities if one["kind"] == "os_call")) > spans.total():
        return None
    names = evidence.ledger.call_names
    call_name = evidence.ledger.calls.name[waits.call]
    commonest = int(sum_by(call_name, waits.end - waits.start, len(names)).argmax())
    name, kind = code(names.name[commonest]), Wait(waits.kind[call_name == commonest][0])
    observation = (
        f"{counted(len(waits), 'wait')} for the GPU, mostly in {name}, drained the queue, "
        f"and the host then set the pace for {evidence.share(place.time_ns)}."
    )
    culprit = blame.of_waits(evidence.ledger, waits.call)
    how, purpose = (
        "polls with" if kind == Wait.POLL else "waits in",
        f", for {code(culprit.operator)}" if culprit.operator else "",
    )
    where = "" if is_after_each else place.words
    return evidence.propose(
        "sync_stall",
        place,
        evidence.while_working(spans, culprit),
        insight=Insight.WAIT,
        observation=observation + f" Meanwhile the host spent {spent_in_words(activities)}." * bool(activities),
        subject=f"the syncs{where}",
        assumption=f"the host never waited for the GPU{where}",
        change=change_of(Term("sync", 0, place.where)),
        signature=_SIGNATURES.get(kind, ""),
        next_step="" if kind in _SIGNATURES else about_waits(names, commonest, is_after_each),
        thresholds=("min_share", "min_syncs"),
        least_gain_ns=evidence.idle_floor,
        cause=f"The host {how} {name}{purpose}.{_BLOCKING * (kind == Wait.LAUNCH)}",
        host=activities,
    )
