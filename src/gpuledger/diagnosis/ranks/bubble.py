"""`pipeline_bubble`: every stage of a pipeline stands still while it fills and drains. No rank is late.

stage 0   [f][f][f]      [b][b][b]       A stage waits through whole pieces of another's work. A rank that
stage 1      [f][f][f][b][b][b]          merely finishes first waits only for the end of one.
"""

from collections.abc import Iterator

import numpy as np

from gpuledger.columns.spans import Spans, union, union_of
from gpuledger.columns.table import Column
from gpuledger.common.formatting import duration, first_few, percent
from gpuledger.diagnosis.proposals import Insight, Proposal
from gpuledger.diagnosis.ranks.pace import never_waiting
from gpuledger.diagnosis.ranks.peers import Peers
from gpuledger.trace.nccl import SEND_RECV

NEARLY_ALL = 0.8
EVEN = 1.2  # the heaviest stage against the mean


def pipeline_bubble(peers: Peers) -> Iterator[Proposal]:
    collectives, members, waiting = peers.collectives, peers.members, peers.waiting
    is_hand_over = collectives.kind == SEND_RECV
    idle = peers.by_member(waiting.amounts["exposed_ns"], is_hand_over & collectives.is_steady)
    stages = np.flatnonzero((idle > 0) & (members.compute_ns > 0) & waiting.times.is_sure)
    if len(stages) < 2:
        return
    load, window_ns = members.compute_ns[stages], int(members.steady_ns[stages].max())
    heaviest, floor = int(stages[load.argmax()]), max(peers.limits.min_share * window_ns, peers.limits.min_gain_ns, 1)
    if idle[heaviest] < floor:
        return
    waits = _standing_still(peers, heaviest, is_hand_over & collectives.is_steady)
    others = (_pieces_of_work(peers, stage) for stage in stages.tolist() if stage != heaviest)
    whole = [
        Spans(*(times[waits.within(*own) >= NEARLY_ALL * (own.end - own.start)] for times in own)) for own in others
    ]
    if 2 * union_of(whole).shared_with(waits).total() < max(waits.total(), floor):
        return

    bubble_ns = int(idle[heaviest])
    loads = first_few(
        [f"{peers.named([stage])} {duration(int(time))}" for stage, time in zip(stages.tolist(), load, strict=True)], 8
    )
    cause = (
        f"Even the busiest of {len(stages):,} stages stands still for {percent(bubble_ns, window_ns)} of each step, "
        "while the pipeline fills and drains."
    )
    step = "Split each step into more micro-batches, or use a schedule with a smaller bubble, such as interleaved 1F1B."
    if load.max() > EVEN * load.mean():
        step += f" Also move work off {peers.named([heaviest])}, which has the most."
    yield Proposal(
        code="pipeline_bubble",
        path=[],
        insight=Insight.ARRANGEMENT,
        observation=(
            f"{cause} That is {duration(bubble_ns)}, and twice as many micro-batches would save about "
            f"{duration(bubble_ns / 2)} of it. The stages' loads are: {loads}."
        ),
        subject="the pipeline's bubble",
        assumption="no stage ever waited for another, as with very many micro-batches",
        change=never_waiting(peers, is_hand_over),
        next_step=step,
        seen_ns=bubble_ns,
        evidence={
            "stage_count": len(stages),
            "bubble_ns": bubble_ns,
            "heaviest_load_ns": int(load.max()),
            "lightest_load_ns": int(load.min()),
        },
        thresholds=("min_share",),
        least_gain_ns=int(floor),
        cause=cause,
    )


def _exposed(peers: Peers, member: int) -> Spans:
    """On the job's clock."""
    exposed, first = peers.waiting.exposed, np.searchsorted(peers.collectives.member, member)
    own = exposed.take(exposed.lane == member)
    return Spans(own.start, own.end).moved(int(peers.waiting.times.start[first] - peers.collectives.start[first]))


def _standing_still(peers: Peers, member: int, is_chosen: Column) -> Spans:
    rows, times = is_chosen & (peers.collectives.member == member), peers.waiting.times
    return union(times.start[rows], times.end[rows]).shared_with(_exposed(peers, member))


def _pieces_of_work(peers: Peers, member: int) -> Spans:
    """The stretches from one of its collectives to the next."""
    own, times = np.flatnonzero(peers.collectives.member == member), peers.waiting.times
    edges = np.unique(np.concatenate([times.first[[member]], times.start[own], times.end[own], times.last[[member]]]))
    start, end = edges[:-1], edges[1:]
    is_work = 2 * _exposed(peers, member).within(start, end) < end - start
    return Spans(start[is_work], end[is_work])
