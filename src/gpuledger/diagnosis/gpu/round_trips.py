"""`transfer_bound`, by data that is downloaded after each step only to be uploaded again for the next."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from gpuledger.attribution.launches import of_launch
from gpuledger.columns.grouping import group_rows
from gpuledger.columns.spans import union
from gpuledger.columns.table import Column
from gpuledger.common.formatting import size
from gpuledger.diagnosis.evidence import Evidence
from gpuledger.diagnosis.gpu.copies import is_copy
from gpuledger.diagnosis.proposals import Insight, Proposal
from gpuledger.names.recorded import READING
from gpuledger.replay.changes import Change, removing, skipping
from gpuledger.replay.edits import Edit, together
from gpuledger.replay.recording import Recording
from gpuledger.trace.model import DIRECTIONS, NONE

FEWEST, NEARLY_ALL = 3, 0.8
_UPLOAD, _DOWNLOAD = DIRECTIONS.index("HtoD"), DIRECTIONS.index("DtoH")


def round_trips(evidence: Evidence) -> Iterator[Proposal]:
    operations, limits = evidence.operations, evidence.limits
    rows = _going_back_and_forth(evidence.recording, limits.small_transfer_bytes)
    rows = rows[evidence.steady.is_steady[rows]]
    if evidence.critical_ns[rows].sum() < evidence.idle_floor or not evidence.is_kernel.any():
        return
    amounts = {"count": len(rows), "bytes": int(operations.bytes[rows].sum())}
    place = evidence.places.whole(evidence.by_scope(operations.scope[rows], evidence.critical_ns[rows]), **amounts)
    cause = (
        f"{size(int(operations.bytes[rows].max()))} come back from the GPU and as much goes in again, time after "
        "time, so it is probably the same data."
    )
    yield evidence.propose(
        "transfer_bound",
        place,
        evidence.while_running(rows),
        insight=Insight.MECHANISM,
        signature="round_trips",
        variant="round_trips",
        observation=f"{cause} The run waits for these {len(rows):,} copies for {evidence.share(place.time_ns)}.",
        subject="the round trips",
        assumption="that data stayed on the device",
        change=Change(partial(_staying, limits.small_transfer_bytes)),
        thresholds=("min_share",),
        least_gain_ns=evidence.idle_floor,
        cause=cause,
    )


def _going_back_and_forth(recording: Recording, small_bytes: int) -> Column:
    """The copies of those sizes for which each upload is asked for once a download of that size has arrived."""
    operations, calls = recording.ledger.operations, recording.ledger.calls
    is_chosen = (
        is_copy(recording) & (operations.bytes > small_bytes) & np.isin(operations.direction, (_UPLOAD, _DOWNLOAD))
    )
    if not (rows := np.flatnonzero(is_chosen)).size:
        return rows
    group = group_rows(operations.process[rows], operations.device[rows], operations.bytes[rows]).codes
    order = np.argsort(group, kind="stable")
    rows, group = rows[order], group[order]
    own, is_up = operations.take(rows), operations.direction[rows] == _UPLOAD
    asked = of_launch(calls.end, own.launch, own.start)
    returns = (group[1:] == group[:-1]) & is_up[1:] & ~is_up[:-1] & (asked[1:] >= own.end[:-1])
    # What is read from a file in between is new data.
    events = recording.ledger.host_events
    reads = events.take(events.are_named(READING))
    returns &= union(reads.start, reads.end).within(own.end[:-1], np.maximum(asked[1:], own.end[:-1])) == 0
    count = np.bincount(group)
    ups, trips = np.bincount(group, is_up), np.bincount(group[1:][returns], minlength=len(count))
    # With more of one direction, as for two inputs and one result, the data is not the same.
    is_even = np.minimum(ups, count - ups) >= NEARLY_ALL * np.maximum(ups, count - ups)
    chosen: Column = np.sort(rows[((trips >= FEWEST) & is_even)[group]])
    return chosen


def _staying(small_bytes: int, recording: Recording) -> Edit:
    """The copies go, with their calls. The host still waits where it did."""
    rows = _going_back_and_forth(recording, small_bytes)
    launch = recording.ledger.operations.launch[rows]
    in_calls = recording.of_calls(launch[launch != NONE])
    return together([removing(recording, recording.graph.node_of[rows]), skipping(recording, in_calls)])
