"""`unified_memory_migration`: pages move between host and GPU while something waits for them."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from gpuledger.attribution.launches import is_call
from gpuledger.attribution.ledger import Ledger
from gpuledger.columns.grouping import run_starts, sum_by
from gpuledger.columns.intervals import Intervals, disjoint
from gpuledger.columns.lookup import Lookup
from gpuledger.columns.spans import Spans, union
from gpuledger.columns.table import Column
from gpuledger.columns.trees import ROOT
from gpuledger.common.formatting import counted, duration, size
from gpuledger.diagnosis import advice
from gpuledger.diagnosis.evidence import Evidence
from gpuledger.diagnosis.proposals import Insight, Proposal
from gpuledger.replay.changes import Change, Where, thinning
from gpuledger.replay.edits import Amounts, Edit, together
from gpuledger.replay.recording import Recording
from gpuledger.trace.model import (
    DIRECTIONS,
    EVICTION,
    FIRST_UNIFIED_DIRECTION,
    KERNEL,
    NONE,
    PAGE_FAULT,
    PREFETCH,
    CallKind,
)

# Faults that follow each other this closely are one burst. The driver handles the next one in the time between them.
LONGEST_FAULT_NS = 500_000
FEWEST_BOUNCES = 6  # changes of direction
_TO_HOST = DIRECTIONS.index("UnifiedDtoH")


def unified_memory_migration(evidence: Evidence) -> Iterator[Proposal]:
    operations = evidence.operations
    rows = np.flatnonzero((operations.direction >= FIRST_UNIFIED_DIRECTION) & evidence.steady.is_steady)
    if not rows.size:
        return
    scope, (start, end) = _scopes(evidence.ledger, rows), _with_handling(evidence.ledger, rows)
    time = evidence.by_scope(scope, disjoint(Intervals(operations.process[rows], start, end)).lengths())
    own = {name: evidence.by_scope(scope, getattr(operations, name)[rows]) for name in ("count", "bytes")}
    is_fault = operations.migration_cause[rows] == PAGE_FAULT
    to_host = operations.bytes[rows].sum(where=is_fault & (operations.direction[rows] == _TO_HOST))
    bursts = len(run_starts(operations.direction[rows[is_fault]]))
    if is_ping_pong := bursts >= FEWEST_BOUNCES and 4 * to_host >= operations.bytes[rows].sum():
        places = [evidence.places.whole(time, **{name: int(values.sum()) for name, values in own.items()})]
    else:
        places = list(evidence.places.holding(time, evidence.transfer_floor, own))
    for place in places:
        inside = rows[place.scopes[scope]]
        cause = int(sum_by(operations.migration_cause[inside], operations.duration[inside], EVICTION + 1).argmax())
        moving, signature = duration(int(operations.duration[inside].sum())), ""
        why = "The migrations are the program's own prefetches." if cause == PREFETCH else ""
        if cause == PAGE_FAULT:
            signature = "page_ping_pong" if is_ping_pong else "page_faults"
            who = (
                "The host and the kernels fault the same pages back and forth"
                if is_ping_pong
                else "Pages move on faults"
            )
            why = f"{who}. Handling those takes about {duration(place.time_ns)}, though the migrations take {moving}."
        yield evidence.propose(
            "unified_memory_migration",
            place,
            evidence.while_running(inside),
            insight=Insight.MECHANISM,
            signature=signature,
            observation=(
                f"{counted(place.amounts['count'], 'unified-memory migration')} moved "
                f"{size(place.amounts['bytes'])}, and cost {evidence.share(place.time_ns)}. {why}"
            ).rstrip(),
            subject=f"the migrations{place.words}",
            assumption="the pages were in place already",
            change=Change(partial(_in_place, place.where)),
            next_step=_advice(evidence.ledger, cause, signature),
            thresholds=("min_transfer_share",),
            least_gain_ns=evidence.transfer_floor,
            cause=why,
        )


def _with_handling(ledger: Ledger, rows: Column) -> tuple[Column, Column]:
    """Each migration's start and end. In a burst of faults it also gets the time up to the next, and a margin.

    migrations      ▮▮     ▮▮     ▮▮
    with handling [───────][─────][────]
    """
    order = np.argsort(ledger.operations.process[rows], kind="stable")
    own = ledger.operations.take(rows[order])
    gap, is_fault = np.maximum(own.start[1:] - own.end[:-1], 0), own.migration_cause == PAGE_FAULT
    joins = is_fault[1:] & is_fault[:-1] & (gap <= LONGEST_FAULT_NS)
    joins &= (own.direction[1:] == own.direction[:-1]) & (own.process[1:] == own.process[:-1])
    burst, gap = np.cumsum(np.append(False, ~joins)), np.append(gap * joins, 0)
    # Many migrations follow at once on one fault, so the usual gap goes by time and not by count.
    margin = (np.bincount(burst, gap.astype(float) ** 2) / np.maximum(np.bincount(burst, gap), 1) / 2).astype(np.int64)[
        burst
    ]
    start, end = np.empty((2, len(rows)), np.int64)
    start[order] = own.start - margin * np.append(True, ~joins)
    end[order] = own.end + gap + margin * np.append(~joins, True)
    return start, end


def _scopes(ledger: Ledger, rows: Column) -> Column:
    """A migration has no launch. It is shown with the kernel that was running, whose page fault likely caused it."""
    operations = ledger.operations
    kernels = np.flatnonzero(operations.kind == KERNEL)
    latest = Lookup(operations.process[kernels], operations.start[kernels]).last(
        operations.process[rows], operations.start[rows]
    )
    latest = np.append(kernels, NONE)[latest]
    return np.where(
        (latest != NONE) & (operations.start[rows] < operations.end[latest]), operations.scope[latest], ROOT
    )


def _in_place(where: Where, recording: Recording) -> Edit:
    """A fault stalls the kernel or the host that caused it. A prefetch holds up only what is queued behind it."""
    ledger, graph, operations = recording.ledger, recording.graph, recording.ledger.operations
    rows = np.flatnonzero((operations.direction >= FIRST_UNIFIED_DIRECTION) & operations.timed)
    rows = rows[where.scopes(recording)[_scopes(ledger, rows)]]
    edits = []
    for process in np.unique(operations.process[rows]).tolist():
        own = operations.take(of_process := rows[operations.process[rows] == process])
        since, until = _with_handling(ledger, of_process)

        def during(chosen: Column, start: Column = since, end: Column = until) -> Spans:
            return union(start[chosen], end[chosen]).shared_with(graph.periods)

        is_fault, node = (
            own.migration_cause != PREFETCH,
            graph.node_of[(operations.process == process) & (graph.node_of != NONE)],
        )
        start, end = graph.nodes.start[node], graph.nodes.end[node]
        held = during(own.duration > 0).within(start - graph.nodes.lead[node], start) + during(is_fault).within(
            start, end
        )
        on_host = during(is_fault & (own.direction == _TO_HOST))
        threads = recording.threads[ledger.threads.process[recording.threads] == process]
        faulting = Intervals(
            np.repeat(threads, len(on_host.start)), *(np.tile(times, len(threads)) for times in on_host)
        )
        edits += [Edit(cut=(Amounts(node, held),)), thinning(recording, [(recording.spans(faulting), 0)])]
    return together(edits)


def _advice(ledger: Ledger, cause: int, signature: str) -> str:
    if cause == EVICTION:
        return "Pages are evicted because the data does not fit on the GPU. Work on smaller parts at a time."
    if cause == PREFETCH:
        return "Move less: keep the data on the GPU between uses, or overlap the moves with kernels on another stream."
    if is_call(ledger, CallKind.PREFETCH).any() or (ledger.operations.migration_cause == PREFETCH).any():
        return "The program prefetches already, yet these pages move. Prefetch them too, or keep the host off them."
    return advice.signature(signature or "page_faults").next_step
