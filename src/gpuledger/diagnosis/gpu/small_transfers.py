"""`small_transfers`: many small copies in a row, each of which costs far more than its bytes."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from gpuledger.attribution.launches import of_launch
from gpuledger.columns.intervals import Intervals
from gpuledger.columns.table import Column
from gpuledger.common.formatting import counted, size
from gpuledger.diagnosis.evidence import Evidence
from gpuledger.diagnosis.gpu.copies import is_copy, main_direction
from gpuledger.diagnosis.proposals import Insight, Proposal
from gpuledger.replay.changes import Change, Where, removing, thinning, without_waits
from gpuledger.replay.edits import Edit, together
from gpuledger.replay.links import LONGEST_LATENCY_NS
from gpuledger.replay.recording import Recording
from gpuledger.trace.model import NONE


def small_transfers(evidence: Evidence) -> Iterator[Proposal]:
    operations, limits, recording = evidence.operations, evidence.limits, evidence.recording
    rows = np.flatnonzero(_is_small(recording, limits.small_transfer_bytes) & evidence.steady.is_steady)
    if len(rows) < limits.min_small_transfers:
        return
    earlier, later = _neighbours(recording, rows)
    time = evidence.by_scope(operations.scope[earlier], operations.end[later] - operations.end[earlier])
    for place in evidence.places.holding(
        time, evidence.transfer_floor, evidence.of_operations(rows), count=limits.min_small_transfers
    ):
        own, count = rows[place.scopes[operations.scope[rows]]], place.amounts["count"]
        other_way = (
            "let one kernel move them all"
            if main_direction(recording, own) in ("DtoD", "PtoP")
            else "keep them on the GPU"
        )
        yield evidence.propose(
            "small_transfers",
            place,
            evidence.while_running(own),
            insight=Insight.MECHANISM,
            observation=(
                f"{counted(count, 'transfer')} of {size(place.amounts['bytes'] / count)} on average took "
                f"{evidence.share(place.time_ns)}, with the gaps between them."
            ),
            subject=f"the small copies{place.words}",
            assumption="each series of them were one copy",
            change=Change(partial(_packed, place.where, limits.small_transfer_bytes)),
            next_step=f"Pack the values into one buffer and copy once, or {other_way}.",
            thresholds=("min_transfer_share", "min_small_transfers", "small_transfer_bytes"),
            least_gain_ns=evidence.transfer_floor,
        )


def _is_small(recording: Recording, most_bytes: int) -> Column:
    operations = recording.ledger.operations
    chosen: Column = (
        is_copy(recording) & operations.has_size & (operations.bytes <= most_bytes) & (operations.count == 1)
    )  # a batch is the remedy
    return chosen


def _neighbours(recording: Recording, rows: Column) -> tuple[Column, Column]:
    """The pairs of these copies that follow closely on each other: in one stream, direction and iteration."""
    operations, graph = recording.ledger.operations, recording.graph
    rows = rows[np.argsort(graph.node_of[rows])]
    earlier, later = rows[:-1], rows[1:]
    follows = (graph.node_of[later] == graph.node_of[earlier] + 1) & ~graph.nodes.opens_chain[graph.node_of[later]]
    follows &= operations.start[later] - operations.end[earlier] <= LONGEST_LATENCY_NS
    for alike in (operations.direction, operations.iteration):
        follows &= alike[later] == alike[earlier]
    return earlier[follows], later[follows]


def _packed(where: Where, most_bytes: int, recording: Recording) -> Edit:
    """The last copy of each row stays. The others go, with all that the host did from each to the next."""
    ledger, graph, calls = recording.ledger, recording.graph, recording.ledger.calls
    is_chosen = _is_small(recording, most_bytes) & where.scopes(recording)[ledger.operations.scope]
    gone, following = _neighbours(recording, np.flatnonzero(is_chosen))
    earlier, later = ledger.operations.launch[gone], ledger.operations.launch[following]
    thread = of_launch(calls.thread, earlier, NONE)
    is_alike = (thread != NONE) & (thread == of_launch(calls.thread, later, NONE))
    between = recording.spans(Intervals(thread[is_alike], calls.start[earlier[is_alike]], calls.start[later[is_alike]]))
    began = graph.waits.start + ledger.axis.offset(graph.waits.thread)
    waits = np.flatnonzero(graph.waits.is_by_choice & (between.within(began, began + 1) > 0))
    return together(
        [
            removing(recording, np.append(graph.node_of[gone], graph.wait_node[waits])),
            without_waits(recording, waits),
            thinning(recording, [(between.shared_with(recording.steady), 0)]),
        ]
    )
