"""`shared_gpu`: processes take turns on one GPU. A kernel that is cut off seems to last until its process's next turn.

process 1   [k][k][k            ][k][k]
process 2           [k][k][k][k          ]
"""

from collections.abc import Iterator

import numpy as np

from gpuledger.columns.grouping import group_rows, rows_by_group, spread_by
from gpuledger.columns.spans import union
from gpuledger.columns.table import Column
from gpuledger.common.formatting import counted, duration, first_few
from gpuledger.diagnosis.evidence import Evidence
from gpuledger.diagnosis.kernels.launches import same_work
from gpuledger.diagnosis.proposals import Insight, Proposal
from gpuledger.replay.changes import Change
from gpuledger.replay.edits import Amounts, Edit
from gpuledger.replay.graph import Node
from gpuledger.replay.links import GONE, Link
from gpuledger.replay.recording import Recording
from gpuledger.trace.model import KERNEL, NONE

SHORTEST_TURN_NS, LONGEST_TURN_NS = 500_000, 4_000_000
FEWEST_TURNS, SAME_TURN = 10, 0.15  # a neighbour's turns differ by no more than this share


def shared_gpu(evidence: Evidence) -> Iterator[Proposal]:
    operations, recording = evidence.operations, evidence.recording
    is_seen = bool(_shared_devices(recording))
    rows, lost, _ = _lost_to_processes(recording) if is_seen else _lost_to_a_neighbour(recording)
    if not rows.size:
        return
    if is_seen:
        on_gpu = rows[operations.device[rows] == np.bincount(operations.device[rows], lost + 1).argmax()]
        pids = evidence.ledger.processes.pid[np.unique(operations.process[on_gpu])].tolist()
        cause = f"Processes {first_few(list(map(str, pids)))} share one GPU, and take turns on it."
    else:
        turn = duration(float(np.median(lost)))
        cause = f"Probably another program shares this GPU: {counted(len(rows), 'kernel')} each take {turn} too long."
    process = np.bincount(operations.process[rows], lost + 1).argmax()
    own = np.flatnonzero(evidence.is_kernel & (operations.process == process))
    needed = int(operations.duration[own].sum() - lost[operations.process[rows] == process].sum())
    yield evidence.propose(
        "shared_gpu",
        evidence.places.whole(evidence.by_scope(operations.scope[rows], lost), work_ns=needed),
        evidence.while_running(rows[lost > 0]),
        insight=Insight.ARRANGEMENT,
        signature="time_sliced" if is_seen else "unseen_neighbour",
        observation=(
            f"{cause} Process {evidence.ledger.processes.pid[process]} needs {duration(evidence.window_ns)} for "
            f"{duration(needed)} of work in its kernels."
        ),
        subject="the sharing of the GPU",
        assumption="each process had a GPU to itself",
        change=Change(_alone),
        thresholds=("min_share",),
        least_gain_ns=evidence.idle_floor,
        cause=cause,
    )


def _kernels(recording: Recording) -> Column:
    return np.flatnonzero(recording.computes & (recording.graph.node_of != NONE))


def _shared_devices(recording: Recording) -> list[int]:
    if len(recording.ledger.processes) < 2:
        return []
    operations, rows = recording.ledger.operations, _kernels(recording)
    uses = rows[group_rows(operations.device[rows], operations.process[rows]).example]
    devices: list[int] = np.flatnonzero(np.bincount(operations.device[uses]) > 1).tolist()
    return devices


def _excess(recording: Recording, rows: Column, kind: Column) -> Column:
    """How much longer each takes than its kind usually does."""
    time = recording.ledger.operations.duration[rows]
    excess: Column = np.maximum(time - spread_by(kind, time).median[kind], 0)
    return excess


def _lost_to_processes(recording: Recording) -> tuple[Column, Column, Column]:
    """The kernels on shared GPUs; and how much of each, and of the gap before it, another process's turns take."""
    operations, graph, rows, parts = recording.ledger.operations, recording.graph, _kernels(recording), []
    rows = rows[np.isin(operations.device[rows], _shared_devices(recording))]
    for own in rows_by_group(rows, operations.device, operations.process):
        is_other = (operations.device[rows] == operations.device[own[0]]) & (
            operations.process[rows] != operations.process[own[0]]
        )
        others, node = operations.take(rows[is_other]), graph.node_of[own]
        busy = union(others.start, others.end).shared_with(graph.periods)
        start, end = graph.nodes.start[node], graph.nodes.end[node]
        # Kernels that outlast many turns are all slowed, so none shows the usual time. Each loses half of the overlap.
        long = others.take(others.duration > LONGEST_TURN_NS)
        halved = union(long.start, long.end).within(start, end) // 2 * (end - start > LONGEST_TURN_NS)
        kind = group_rows(operations.kernel[own], operations.shape[own]).codes
        lost = np.minimum(busy.within(start, end), np.maximum(_excess(recording, own, kind), halved))
        lead = graph.nodes.lead[node]
        parts.append((own, lost, busy.within(start - lead, start) * (lead > SHORTEST_TURN_NS // 5)))
    kernels, lost, waited = map(np.concatenate, zip(*parts, strict=True))
    return kernels, lost, waited


def _lost_to_a_neighbour(recording: Recording) -> tuple[Column, Column, Column]:
    """Without the other program in the trace: short kernels of several names that are all too long by one turn."""
    operations, rows = recording.ledger.operations, _kernels(recording)
    is_long = (operations.duration[rows] >= SHORTEST_TURN_NS) & (operations.kind[rows] == KERNEL)
    count, long = (
        np.bincount(operations.kernel[own] + 1, minlength=len(recording.ledger.kernels) + 1)
        for own in (rows, rows[is_long])
    )
    rows = rows[((long > 0) & (long < count))[operations.kernel[rows] + 1]]
    excess = _excess(recording, rows, same_work(recording, rows)) if rows.size else rows
    rows, excess = rows[excess >= SHORTEST_TURN_NS], excess[excess >= SHORTEST_TURN_NS]
    turn = np.median(excess) if rows.size else 0
    fits = np.abs(excess - turn) <= SAME_TURN * turn
    # A larger input at a fixed place in each step comes at the same kernel. A turn ends wherever it happens to.
    places = np.bincount(operations.kernel[rows[fits]], minlength=1)
    usual = operations.duration[rows[fits]] - excess[fits]
    is_turn = (
        fits.sum() >= max(FEWEST_TURNS, 0.8 * len(rows)) and turn <= LONGEST_TURN_NS and places.max() < 0.9 * fits.sum()
    )
    fits &= bool(is_turn and usual.max() >= 1.5 * usual.min())
    return rows[fits], excess[fits], 0 * excess[fits]


def _alone(recording: Recording) -> Edit:
    graph, operations = recording.graph, recording.ledger.operations
    rows, lost, waited = (_lost_to_processes if _shared_devices(recording) else _lost_to_a_neighbour)(recording)
    links = np.flatnonzero(
        (graph.links.kind == Link.INFERRED) & (graph.nodes.kind[graph.links.target] == Node.OPERATION)
    )
    source, target = (
        operations.process[graph.nodes.row[ends[links]]] for ends in (graph.links.source, graph.links.target)
    )
    links = links[source != target]
    return Edit(
        cut=(Amounts(graph.node_of[rows], lost + waited),), loosened=(Amounts(links, np.full(len(links), GONE)),)
    )
