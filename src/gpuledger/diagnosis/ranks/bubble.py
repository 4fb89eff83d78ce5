"""`pipeline_bubble`: every stage of a pipeline stands still while it fills and drains. No rank is late.

stage 0   [f][f][f]      [b][b][b]       A stage waits through whole pieces of another's work. A rank that
stage 1      [f][f][f][b][b][b]          merely finishes first waits only for the end of one.
"""

from collections.abc import Iterator

import numpy as np

from gpuledger.analyses.communication.figures import ranks_of
from gpuledger.columns.spans import Spans, union, union_of
from gpuledger.columns.table import Column
from gpuledger.common.formatting import duration, first_few, percent
from gpuledger.diagnosis.proposals import Insight, Proposal
from gpuledger.diagnosis.ranks.pace import never_waiting
from gpuledger.diagnosis.ranks.peers import Peers
from gpuledger.trace.nccl import SEND_RECV

NEARLY_ALL = 0.8
LEAST_LOAD = 0.1  # of the heaviest. With less, a rank only hands out work
EVEN = 1.2  # the heaviest stage against the mean


def pipeline_bubble(peers: Peers) -> Iterator[Proposal]:
    collectives, members, waiting = peers.collectives, peers.members, peers.waiting
    is_hand_over, amounts = collectives.kind == SEND_RECV, waiting.amounts
    # The first stage may sit out the draining in the collective that ends the step.
    idle = peers.by_member(
        np.where(is_hand_over, amounts["exposed_ns"], amounts["exposed_wait_ns"]), collectives.is_steady
    )
    on_host = members.steady_ns - peers.by_member(amounts["total_ns"], collectives.is_steady)
    work = members.compute_ns if members.compute_ns.any() else on_host
    hands_over = peers.by_member(amounts["count"], is_hand_over & collectives.is_steady) > 0
    stages = np.flatnonzero(hands_over & (work >= LEAST_LOAD * work.max()) & waiting.times.is_sure)
    if len(stages) < 2:
        return
    load, window_ns = work[stages], int(members.steady_ns[stages].max())
    heaviest, floor = int(stages[load.argmax()]), max(peers.limits.min_share * window_ns, peers.limits.min_gain_ns, 1)
    if idle[heaviest] < floor:
        unmatched = peers.by_member(amounts["unmatched_ns"], is_hand_over & collectives.is_steady)
        if load.max() > EVEN * load.mean() and np.median(unmatched[stages]) >= floor:
            yield _uneven_stages(peers, heaviest, load, int(floor))
        return
    waits = _standing_still(peers, heaviest)
    others = (_pieces_of_work(peers, stage) for stage in stages.tolist() if stage != heaviest)
    whole = [own.take(waits.within(*own) >= NEARLY_ALL * (own.end - own.start)) for own in others]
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
            f"{duration(bubble_ns / 2)}. The stages' loads are: {loads}."
        ),
        subject="the pipeline's bubble",
        assumption="no stage ever waited for another, as with very many micro-batches",
        change=never_waiting(peers, is_hand_over, {}),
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
        example=peers.example(heaviest, *waits),
    )


def _uneven_stages(peers: Peers, heaviest: int, load: Column, floor: int) -> Proposal:
    """Where sends could not be matched with their receives, the loads still show which stage the others wait for."""
    who, most, mean = peers.named([heaviest]), int(load.max()), float(load.mean())
    cause = (
        f"The other stages probably wait for {who}, which has {duration(most)} of work against a mean of "
        f"{duration(mean)}."
    )
    return Proposal(
        code="straggler",
        path=[],
        insight=Insight.ARRANGEMENT,
        signature="uneven_stages",
        variant="uneven_stages",
        observation=cause,
        subject="the uneven stages",
        assumption="each stage had the mean load, and none waited for another",
        change=never_waiting(peers, peers.collectives.kind == SEND_RECV, {heaviest: mean / most}),
        seen_ns=round(most - mean),
        evidence={"late_count": 1, "heaviest_load_ns": most, "lightest_load_ns": int(load.min())},
        thresholds=("min_share",),
        least_gain_ns=floor,
        cause=cause,
        example=peers.example(heaviest, *_pieces_of_work(peers, heaviest)),
        ranks=ranks_of(peers.analysis, peers.waiting, np.array([heaviest])),
    )


def _exposed(peers: Peers, member: int) -> Spans:
    """On the job's clock."""
    exposed, first = peers.waiting.exposed, np.searchsorted(peers.collectives.member, member)
    own = exposed.take(exposed.lane == member)
    return Spans(own.start, own.end).moved(int(peers.waiting.times.start[first] - peers.collectives.start[first]))


def _standing_still(peers: Peers, member: int) -> Spans:
    rows, times = peers.collectives.is_steady & (peers.collectives.member == member), peers.waiting.times
    return union(times.start[rows], times.end[rows]).shared_with(_exposed(peers, member))


def _pieces_of_work(peers: Peers, member: int) -> Spans:
    """The stretches from one of its collectives to the next."""
    own, times = np.flatnonzero(peers.collectives.member == member), peers.waiting.times
    edges = np.unique(np.concatenate([times.first[[member]], times.start[own], times.end[own], times.last[[member]]]))
    start, end = edges[:-1], edges[1:]
    is_work = 2 * _exposed(peers, member).within(start, end) < end - start
    return Spans(start[is_work], end[is_work])
