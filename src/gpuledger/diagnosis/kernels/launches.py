"""What the diagnoses of kernels share."""

import numpy as np

from gpuledger.columns.grouping import group_rows, sum_by
from gpuledger.columns.table import Column
from gpuledger.common.formatting import code, percent
from gpuledger.diagnosis.advice import matching
from gpuledger.diagnosis.evidence import Evidence
from gpuledger.diagnosis.places import Place
from gpuledger.names.kernel_traits import have_trait
from gpuledger.replay.changes import Change, Term, change_of
from gpuledger.replay.recording import Recording
from gpuledger.trace.model import KERNEL


def launches_of(evidence: Evidence, is_chosen: Column) -> Column:
    """`is_chosen` is for each kernel name."""
    return np.flatnonzero(evidence.is_kernel & np.append(is_chosen, False)[evidence.operations.kernel])


def time_by_kernel(evidence: Evidence, rows: Column) -> Column:
    operations = evidence.operations
    return sum_by(operations.kernel[rows], operations.duration[rows], len(evidence.ledger.kernels))


def place_of(evidence: Evidence, rows: Column) -> Place:
    operations = evidence.operations
    return evidence.places.whole(
        evidence.by_scope(operations.scope[rows], operations.duration[rows]),
        count=len(rows),
        cumulative_ns=int(operations.duration[rows].sum()),
        # With the collectives', as in the table of kernels.
        all_kernels_ns=int(operations.duration.sum(where=(operations.kind == KERNEL) & evidence.steady.is_steady)),
        kernel_busy_ns=evidence.kernel_busy_ns,
    )


def notable_place(evidence: Evidence, rows: Column) -> Place | None:
    """None if they are too small a part of all kernels' time."""
    place = place_of(evidence, rows) if rows.size else None
    return (
        place
        if place and place.time_ns >= max(evidence.limits.min_kernel_share * place.amounts["all_kernels_ns"], 1)
        else None
    )


def share_of_kernels(place: Place) -> str:
    return f"{percent(place.amounts['cumulative_ns'], place.amounts['all_kernels_ns'])} of kernel time"


def label(evidence: Evidence, kernel: int) -> str:
    return code(evidence.groundwork.labels[evidence.ledger.kernels.name[kernel]])


def faster_kernels(evidence: Evidence, is_chosen: Column, left: float) -> Change:
    return change_of(Term("gpu", left, kernels=frozenset(evidence.ledger.kernels.name[is_chosen])))


def has_trait(evidence: Evidence, trait: str) -> Column:
    """For each kernel name."""
    return np.array(have_trait(trait, evidence.kernel_identities), bool)


def advice_for(evidence: Evidence, table: str, kernel: int) -> str:
    return matching(table, f"{evidence.groundwork.categories.of_kernel[kernel]} {evidence.ledger.kernels.name[kernel]}")


def same_work(recording: Recording, rows: Column) -> Column:
    """Numbers the kinds of these launches. One kernel and grid can serve several sizes; its neighbours tell."""
    own = recording.ledger.operations
    before, after = own.kernel[np.maximum(rows - 1, 0)], own.kernel[np.minimum(rows + 1, len(own) - 1)]
    return group_rows(own.process[rows], own.kernel[rows], own.shape[rows], before, after).codes


def blocks_of(recording: Recording, rows: Column) -> Column:
    """Of these kernels; 0 where the grid was not recorded."""
    shapes, shape = recording.ledger.shapes, recording.ledger.operations.shape[rows]
    blocks: Column = (shapes.grid_x.astype(float) * shapes.grid_y * shapes.grid_z)[shape]
    return blocks
