"""`unfused_kernels`: chains of elementwise kernels, each of which reads and writes the whole tensor once more."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from gpuledger.columns.grouping import max_by, places_in_runs, run_starts, sum_by
from gpuledger.columns.table import Column
from gpuledger.common.formatting import counted, duration
from gpuledger.diagnosis.evidence import Evidence
from gpuledger.diagnosis.kernels.launches import has_trait, label, notable_place, share_of_kernels, time_by_kernel
from gpuledger.diagnosis.proposals import Insight, Proposal
from gpuledger.replay.changes import Change, scaling
from gpuledger.replay.edits import Edit
from gpuledger.replay.recording import Recording
from gpuledger.trace.model import NONE

LONGEST_CHAIN = 8  # a longer one is unlikely to be one expression


def unfused_kernels(evidence: Evidence) -> Iterator[Proposal]:
    category, is_fused = evidence.groundwork.categories.of_kernel, has_trait(evidence, "fused")
    elementwise, reductions = (
        frozenset(evidence.ledger.kernels.name[(category == own) & ~is_fused]) for own in ("elementwise", "reduction")
    )
    time = time_by_kernel(evidence, np.flatnonzero(evidence.is_kernel))
    if time[category == "elementwise"].sum() < evidence.limits.min_kernel_share / 2 * time.sum():
        return
    rows, chain = _chains(elementwise, reductions, evidence.recording)
    rows, chain = rows[evidence.is_kernel[rows]], chain[evidence.is_kernel[rows]]
    if not (place := notable_place(evidence, rows)):
        return
    chains, first = (
        counted(len(run_starts(chain)), "chain"),
        label(evidence, int(time_by_kernel(evidence, rows).argmax())),
    )
    cause = f"{share_of_kernels(place)} is in {chains} of elementwise kernels."
    step = "Fuse each chain into one kernel: with `torch.compile`, `jax.jit` or `cupy.fuse`, or by hand."
    if any(name.startswith("triton_") for name in evidence.ledger.kernels.short_name):
        step = "Part of the program is compiled already. Find why these kernels are not (`TORCH_LOGS=graph_breaks`)."
    yield evidence.propose(
        "unfused_kernels",
        place,
        evidence.while_running(rows),
        insight=Insight.MECHANISM,
        observation=f"{cause} Their {len(rows):,} launches take {duration(place.time_ns)}, led by {first}.",
        subject="the unfused kernels",
        assumption="each chain took as long as its longest kernel",
        change=Change(partial(_fused, elementwise, reductions)),
        next_step=step,
        thresholds=("min_kernel_share",),
        least_gain_ns=evidence.floor(evidence.limits.min_kernel_share / 2, evidence.loaded_ns),
        cause=cause,
    )


def _chains(elementwise: frozenset[str], reductions: frozenset[str], recording: Recording) -> tuple[Column, Column]:
    """Kernels that follow each other in a stream and an iteration, with no wait between; and each one's chain."""
    ledger, graph, operations = recording.ledger, recording.graph, recording.ledger.operations
    is_elementwise = ledger.is_named(elementwise)
    rows = np.flatnonzero((is_elementwise | ledger.is_named(reductions)) & (graph.node_of != NONE))
    if not (rows := rows[np.argsort(graph.node_of[rows])]).size:
        return rows, rows
    node, position = graph.node_of[rows], np.arange(len(rows))
    waits_before = np.searchsorted(np.flatnonzero(ledger.calls.wait), operations.launch[rows])
    place = places_in_runs(
        node - position, np.cumsum(graph.nodes.opens_chain[node]), operations.iteration[rows], waits_before
    )
    chain = np.cumsum(place % LONGEST_CHAIN == 0) - 1
    is_chain = np.bincount(chain, is_elementwise[rows])[chain] >= 2
    return rows[is_chain], chain[is_chain]


def _fused(elementwise: frozenset[str], reductions: frozenset[str], recording: Recording) -> Edit:
    rows, chain = _chains(elementwise, reductions, recording)
    time, count = recording.ledger.operations.duration[rows], int(chain.max(initial=0)) + 1
    return scaling(
        recording, rows, max_by(chain, time, count)[chain] / np.maximum(sum_by(chain, time, count)[chain], 1)
    )
