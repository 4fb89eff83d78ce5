"""`launch_latency` and `queue_stall`: work was in the queue, yet the GPU took its time to start it."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from gpuledger.columns.intervals import Intervals
from gpuledger.columns.table import Column
from gpuledger.common.formatting import counted, duration, percent
from gpuledger.diagnosis.blame import of_operations
from gpuledger.diagnosis.evidence import Evidence, Moments
from gpuledger.diagnosis.host.advice import about_short_kernels
from gpuledger.diagnosis.places import Place
from gpuledger.diagnosis.proposals import Insight, Proposal
from gpuledger.formats.analysis import HostActivity
from gpuledger.replay.changes import Change, Where, prompt_starts
from gpuledger.replay.edits import Edit
from gpuledger.replay.links import LONGEST_LATENCY_NS, Link
from gpuledger.replay.recording import Recording
from gpuledger.trace.model import NONE, TRANSFER


def launch_latency(evidence: Evidence) -> Iterator[Proposal]:
    steps = evidence.operation_steps
    steps = steps[(evidence.path.lead[steps] <= LONGEST_LATENCY_NS) & (evidence.path.via[steps] != Link.LAUNCH)]
    for place, rows, moments in _gaps(evidence, steps, evidence.limits.min_short_kernels):
        typical, idle = (
            duration(float(np.median(evidence.operations.duration[rows]))),
            percent(place.time_ns, evidence.window_ns),
        )
        yield evidence.propose(
            "launch_latency",
            place,
            moments,
            insight=Insight.PATTERN,
            observation=(
                f"{counted(len(rows), 'operation')} of typically {typical} were already queued, yet the GPU took "
                f"{evidence.share(place.time_ns)} to get from one to the next. "
                "Neither a kernel nor the host is the bound."
            ),
            subject=f"the gaps between kernels{place.words}",
            assumption="each operation followed the previous one at once, as when kernels are fused",
            change=Change(partial(_without_gaps, place.where, False)),
            next_step=about_short_kernels(evidence.ledger, rows),
            thresholds=("min_share", "min_short_kernels"),
            least_gain_ns=evidence.idle_floor,
            cause=f"The GPU idles for {idle} of the time between operations of {typical} that were already queued.",
            host=_host_meanwhile(evidence, rows, moments),
        )


def queue_stall(evidence: Evidence) -> Iterator[Proposal]:
    steps = evidence.operation_steps
    for place, rows, moments in _gaps(
        evidence, steps[evidence.path.lead[steps] > LONGEST_LATENCY_NS], evidence.limits.min_syncs
    ):
        yield evidence.propose(
            "queue_stall",
            place,
            moments,
            insight=Insight.WAIT,
            observation=(
                f"{counted(len(rows), 'operation')} had been launched, yet did not start for "
                f"{evidence.share(place.time_ns)}. The trace does not say what held them."
            ),
            subject=f"what holds up the queue{place.words}",
            assumption="nothing held them",
            change=Change(partial(_without_gaps, place.where, True)),
            next_step=(
                "Look for a wait on another GPU's event, a host callback in the stream, kernels launched from the "
                "device, or another program on this GPU."
            ),
            thresholds=("min_share", "min_syncs"),
            least_gain_ns=evidence.idle_floor,
            cause="Work was queued, but something outside the trace held it.",
            host=_host_meanwhile(evidence, rows, moments),
        )


def _gaps(evidence: Evidence, steps: Column, fewest: int) -> Iterator[tuple[Place, Column, Moments]]:
    """The places that have enough of the leads of these steps; each with its operations, and those leads."""
    operations, path = evidence.operations, evidence.path
    steps = steps[_is_launched_work(evidence.recording)[evidence.critical.row[steps]] & (path.lead[steps] > 0)]
    rows = evidence.critical.row[steps]
    scope, leads = operations.scope[rows], Intervals(operations.process[rows], path.since[steps], path.start[steps])
    own = {"count": evidence.by_scope(scope, 1), "cumulative_ns": evidence.by_scope(scope, operations.duration[rows])}
    for place in evidence.places.holding(
        evidence.by_scope(scope, path.lead[steps]), evidence.idle_floor, own, count=fewest
    ):
        inside = place.scopes[scope]
        culprit = of_operations(evidence.ledger, rows[inside], leads.lengths()[inside])
        yield (
            place,
            rows[inside],
            Moments(leads.take(inside), culprit._replace(verb="comes before launches from"), "idle"),
        )


def _host_meanwhile(evidence: Evidence, rows: Column, gaps: Moments) -> list[HostActivity]:
    """Of the threads that launched these operations."""
    on_threads = gaps.times._replace(lane=evidence.ledger.calls.thread[evidence.operations.launch[rows]])
    return evidence.host_during(evidence.recording.spans(on_threads).shared_with(evidence.recording.steady))


def _is_launched_work(recording: Recording) -> Column:
    operations = recording.ledger.operations
    chosen: Column = (operations.kind != TRANSFER) & (operations.launch != NONE) & (recording.graph.node_of != NONE)
    return chosen


def _without_gaps(where: Where, long_ones: bool, recording: Recording) -> Edit:
    graph = recording.graph
    node = graph.node_of[_is_launched_work(recording) & where.scopes(recording)[recording.ledger.operations.scope]]
    return prompt_starts(recording, node[(graph.nodes.lead[node] > LONGEST_LATENCY_NS) == long_ones])
