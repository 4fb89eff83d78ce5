"""`exposed_communication`: collectives move their data while no other kernel runs."""

from collections import Counter
from collections.abc import Iterator

import numpy as np

from gpuledger.analyses.communication.figures import libraries_of
from gpuledger.attribution.scopes import NEARLY_ALL
from gpuledger.columns.grouping import sum_by
from gpuledger.common.formatting import code, duration, sentence
from gpuledger.diagnosis.advice import table
from gpuledger.diagnosis.proposals import Insight, Proposal
from gpuledger.diagnosis.ranks.meanwhile import innermost_holding
from gpuledger.diagnosis.ranks.peers import THRESHOLDS, Peers
from gpuledger.formats.analysis import Analysis, ScopePath
from gpuledger.replay.changes import Term, change_of
from gpuledger.trace.nccl import COLLECTIVES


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
        names = analysis["scopes"][scope - 1]["path"] if scope else []
        by_path.update({tuple(names[:depth]): int(by_scope[scope]) for depth in range(len(names) + 1)})
    unmatched = int(moving[rows][~waiting.is_matched[rows]].sum())
    library, path = libraries_of(waiting, rows)[0], innermost_holding(by_path, NEARLY_ALL)
    cause, case = f"The GPU runs nothing but {library}, mostly {code(kind)}.", library
    if library == "MPI":
        cause = f"The host is in MPI, mostly {code(kind)}{', while the GPU is idle' * bool(analysis['window'])}."
    if unmatched > (1 - NEARLY_ALL) * time:
        cause += " How much of that is waiting for a peer is unknown."
        case = "ranks_missing" if len(peers.members) == 1 or peers.lacks_ranks else "unmatched"
    elif analysis["communication"]["is_partial"]:
        cause, case = f"{cause} It may be waiting for a rank that is not in this analysis.", "ranks_missing"
    else:
        cause += " The gain leaves out waiting for peers."
    if case == "ranks_missing" and library == "NCCL":
        case = "ranks_missing_in_nccl"
    if kind == "all_reduce" and _is_in_each_micro_batch(analysis, path):
        case = "each_micro_batch"
    in_the_way = rows[moving[rows] > 0]
    exposed = int(waiting.amounts["exposed_ns"][rows].sum())
    is_sure = not unmatched and not analysis["communication"]["is_partial"]
    split = f"{'' if is_sure else 'Up to '}{duration(time)} of it is transfer, and the rest is waiting. " * (
        time < exposed
    )
    yield Proposal(
        code="exposed_communication",
        path=list(path),
        insight=Insight.RESOURCE,
        observation=(
            f"{sentence(peers.named([member]))} spends {duration(exposed)} in {library} while no other kernel runs. "
            f"{split}{cause}"
        ),
        subject="the communication",
        assumption="moving the data took no time",
        change=change_of(Term("communication", 0)),
        next_step=table("exposed_communication")[case],
        seen_ns=time,
        evidence={"exposed_ns": exposed, "unmatched_ns": unmatched},
        thresholds=THRESHOLDS,
        least_gain_ns=peers.least_gain_ns,
        cause=cause,
        blame=peers.blame(rows, moving[rows]),
        example=peers.example(member, waiting.times.start[in_the_way], waiting.times.end[in_the_way]),
    )


def _is_in_each_micro_batch(analysis: Analysis, path: ScopePath) -> bool:
    """Whether it is in a backward pass that runs several times in a step, or in steps that do without the optimiser."""
    iterations = analysis["iterations"]
    passes = sum(scope["instances"] for scope in analysis["scopes"] if tuple(scope["path"]) == path)
    if path and "backward" in path[-1].lower() and passes >= 2 * len(iterations) > 0:
        return True
    steps_optimiser = [any(own["name"] == "optimizer" for own in one["categories"]) for one in iterations]
    accumulating = [one for one, steps in zip(iterations, steps_optimiser, strict=True) if not steps]
    return any(steps_optimiser) and 2 * sum("communication" in one for one in accumulating) >= len(iterations)
