"""`exposed_communication`: collectives move their data while no other kernel runs."""

from collections import Counter
from collections.abc import Iterator

import numpy as np

from gpuledger.attribution.scopes import NEARLY_ALL
from gpuledger.columns.grouping import sum_by
from gpuledger.common.formatting import code, duration
from gpuledger.diagnosis.proposals import Insight, Proposal
from gpuledger.diagnosis.ranks.meanwhile import innermost_holding
from gpuledger.diagnosis.ranks.peers import THRESHOLDS, Peers
from gpuledger.formats.analysis import ScopePath
from gpuledger.replay.changes import Term, change_of
from gpuledger.trace.nccl import COLLECTIVES

_OVERLAP = (
    "Overlap it with compute on another stream, send fewer and larger messages or a smaller type, and check with "
    "NCCL_DEBUG=INFO that NCCL uses the fastest links."
)
_SEE_ALL_RANKS = "Analyse all ranks together, to see whether one is late. If none is, overlap it with compute."
_SEE_WHY_UNKNOWN = (
    "See `communication.unknown_because`, and capture all ranks over the same steps, to learn whether one is late. "
    "If none is, overlap it with compute."
)


def exposed_communication(peers: Peers) -> Iterator[Proposal]:
    collectives, waiting, analysis = peers.collectives, peers.waiting, peers.analysis
    moving = waiting.amounts["exposed_ns"] - waiting.amounts["exposed_wait_ns"]
    # The few at a capture's edges are likely to be as much waiting as the many that were matched.
    is_mostly_matched = 2 * np.bincount(collectives.member, waiting.is_matched) > np.bincount(collectives.member)
    moving = moving * ~(waiting.at_edge & ~waiting.is_matched & is_mostly_matched[collectives.member])
    by_member = peers.by_member(moving, collectives.is_steady)
    member = int(by_member.argmax())
    if (time := int(by_member[member])) < peers.floor:
        return
    rows = np.flatnonzero((collectives.member == member) & collectives.is_steady)
    kind = COLLECTIVES[sum_by(collectives.kind[rows], moving[rows], len(COLLECTIVES)).argmax()]
    by_scope, by_path = sum_by(collectives.scope[rows], moving[rows], len(analysis["scopes"]) + 1), Counter[ScopePath]()
    for scope in np.flatnonzero(by_scope):
        path = analysis["scopes"][scope - 1]["path"] if scope else []
        by_path.update({tuple(path[:depth]): int(by_scope[scope]) for depth in range(len(path) + 1)})
    unmatched = int(moving[rows][~waiting.is_matched[rows]].sum())
    cause, step = f"The GPU runs nothing but NCCL, mostly {code(kind)}.", _OVERLAP
    if unmatched > (1 - NEARLY_ALL) * time:
        cause += " How much of that is waiting for a peer is unknown."
        step = _SEE_ALL_RANKS if len(peers.members) == 1 or peers.lacks_ranks else _SEE_WHY_UNKNOWN
    elif analysis["communication"]["is_partial"]:
        cause, step = f"{cause} That may be waiting for a rank that is not here.", _SEE_ALL_RANKS
    else:
        cause += " Waiting for the peers in this analysis is not counted."
    exposed = int(waiting.amounts["exposed_ns"][rows].sum())
    yield Proposal(
        code="exposed_communication",
        path=list(innermost_holding(by_path, NEARLY_ALL)),
        insight=Insight.RESOURCE,
        observation=(
            f"On {peers.named([member])}, NCCL runs with no other kernel for {duration(exposed)}. "
            f"{duration(time)} of it is not known to be waiting. {cause}"
        ),
        subject="the communication",
        assumption="moving the data took no time",
        change=change_of(Term("communication", 0)),
        next_step=step,
        seen_ns=time,
        evidence={"exposed_ns": exposed, "unmatched_ns": unmatched},
        thresholds=THRESHOLDS,
        least_gain_ns=peers.least_gain_ns,
        cause=cause,
        blame=peers.blame(rows, moving[rows]),
    )
