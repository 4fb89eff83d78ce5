"""`dispatch_bound`: short kernels end sooner than the host can launch the next."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from gpuledger.analyses.host.activity import spent_in_words
from gpuledger.common.formatting import counted, duration
from gpuledger.diagnosis.evidence import Evidence
from gpuledger.diagnosis.host.advice import about_short_kernels, can_be_a_graph
from gpuledger.diagnosis.proposals import Insight, Proposal
from gpuledger.replay.changes import Change, Where, dispatching, removing
from gpuledger.replay.edits import Edit
from gpuledger.replay.recording import Recording


def dispatch_bound(evidence: Evidence) -> Iterator[Proposal]:
    operations, path = evidence.operations, evidence.path
    short = np.flatnonzero(
        evidence.recording.computes
        & evidence.steady.is_steady
        & (operations.duration <= evidence.limits.short_kernel_ns)
    )
    node, rows = dispatching(evidence.recording, short)
    step_of = np.full(len(evidence.graph.nodes), -1, np.int32)
    step_of[path.node] = np.arange(len(path))
    step, rows = step_of[node][step_of[node] >= 0], rows[step_of[node] >= 0]
    scope, kernels = operations.scope[rows], np.flatnonzero(np.bincount(rows))
    own = {name: values for name, values in evidence.of_operations(kernels).items() if name != "bytes"}
    time = evidence.by_scope(scope, path.length[step])
    for place in evidence.places.holding(time, evidence.idle_floor, own, count=evidence.limits.min_short_kernels):
        spans, count = evidence.critical.spans_of(step[place.scopes[scope]]), place.amounts["count"]
        activities, launched = evidence.host_during(spans), rows[place.scopes[scope]]
        way = "in a CUDA graph" if can_be_a_graph(evidence.ledger, launched) else "when they are fused"
        each = duration(place.amounts["cumulative_ns"] / count)
        yield evidence.propose(
            "dispatch_bound",
            place,
            evidence.while_working(spans),
            insight=Insight.PATTERN,
            observation=(
                f"Launching {counted(count, 'short kernel')}, of {each} "
                f"each on average, held the run up for {evidence.share(place.time_ns)}. "
                f"Meanwhile the host spent {spent_in_words(activities)}."
            ),
            subject=f"the launches{place.words}",
            assumption=f"launching the kernels{place.words} took the host no time, as {way}",
            change=Change(partial(_as_a_graph, place.where)),
            next_step=about_short_kernels(evidence.ledger, launched),
            thresholds=("min_share", "min_short_kernels", "short_kernel_ns"),
            least_gain_ns=evidence.idle_floor,
            cause=f"The host takes {duration(place.time_ns / count)} to launch each of {count:,} kernels of {each}.",
            host=activities,
        )


def _as_a_graph(where: Where, recording: Recording) -> Edit:
    chosen = recording.computes & where.scopes(recording)[recording.ledger.operations.scope]
    return removing(recording, dispatching(recording, np.flatnonzero(chosen))[0])
