"""A capture's collectives, apart from its ledger, so that those of many ranks can be held at once."""

import re
import zlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from gpuledger.analyses.gpu.exposure import exposed_parts
from gpuledger.attribution.clock import HostClock
from gpuledger.attribution.collectives import computes, in_collective, peer_calls
from gpuledger.attribution.ledger import Ledger
from gpuledger.columns.grouping import group_rows, max_by, min_by, positions_in, sum_by
from gpuledger.columns.intervals import Intervals, joined, merge, parts_outside
from gpuledger.columns.lookup import Lookup
from gpuledger.columns.spans import Spans
from gpuledger.columns.table import Bool, Column, Int8, Int32, Int64, Table, stacked
from gpuledger.trace.model import NO_MESSAGE, NONE, PEER_CALL, SENDS, HostEvents
from gpuledger.trace.nccl import COLLECTIVES, CUSTOM, SEND_RECV, collective_named, is_nccl_kernel

# In these, no rank can finish before every rank has begun.
_SYNCHRONISING = [
    COLLECTIVES.index(name)
    for name in ("all_reduce", "all_gather", "reduce_scatter", "all_to_all", "barrier", "custom")
]


@dataclass(frozen=True, eq=False)
class Members(Table):
    """A member is a process on one GPU. Its calls of MPI go with its busiest."""

    report: Int32  # its position among a job's reports
    process: Int32  # in that report's ledger
    device: Int32  # NONE if it uses none
    process_row: Int32  # in the analysis
    first: Int64  # the start of its first operation or call of MPI
    last: Int64
    steady_ns: Int64
    compute_ns: Int64  # of its other kernels, in the steady state


@dataclass(frozen=True, eq=False)
class Collectives(Table):
    """Kernels and calls of MPI, by member and start. Times are on their own report's clock."""

    member: Int32
    operation: Int32  # in its report's ledger; NONE for a call
    call: Int32  # among its report's `peer_calls`; NONE for a kernel
    start: Int64
    end: Int64
    stream: Int64  # a call has its thread here, below 0
    kernel: Int64  # a digest of its name, which is the same in every report
    kind: Int8  # a position in COLLECTIVES
    scope: Int32
    iteration: Int32  # or NONE
    is_steady: Bool
    # From NCCL's payloads or MPI's tables, and 0 without:
    communicator: Int64
    party: Int64  # for sends and receives, a digest of the ranks that take part
    size: Int32  # the communicator's number of ranks
    bytes: Int64

    @property
    def synchronises(self) -> Column:
        return np.isin(self.kind, _SYNCHRONISING)

    @property
    def passes_messages(self) -> Column:
        """Whether it is a send, a receive or a wait of MPI's."""
        chosen: Column = (self.call != NONE) & (self.kind == SEND_RECV)
        return chosen


@dataclass(frozen=True, eq=False)
class Messages(Table):
    """What MPI's calls send and receive, in order. One wait can receive several."""

    row: Int32  # in the collectives
    channel: Int64  # a digest of the communicator, the sender and the receiver; 0 if unknown
    is_sent: Bool


class Communicating(NamedTuple):
    members: Members
    collectives: Collectives
    exposed: Intervals  # for each member, when it was in a collective and no other kernel ran on its GPU
    messages: Messages


def listed_processes(ledger: Ledger) -> Column:
    """Those that have a row in the analysis: with operations, iterations or calls of MPI."""
    events, users = ledger.host_events, np.flatnonzero(np.bincount(ledger.operations.process))
    return np.union1d(
        users, np.append(ledger.iterations.process, ledger.process_of(events.thread[events.kind == PEER_CALL]))
    )


def find_members(ledger: Ledger, is_steady: Column, steady_ns: Column, periods: Spans) -> Communicating | None:
    """`is_steady` is for each operation, and `steady_ns` for each device. `periods` are the steady state."""
    operations, (calls, events, call_of_event) = ledger.operations, peer_calls(ledger)
    if not (len(calls) or ledger.meeting_kernels or is_nccl_kernel(ledger.kernels).any()):
        return None
    rows, caller = np.flatnonzero(in_collective(ledger) & operations.timed), ledger.process_of(calls.thread)
    if not (rows.size or len(calls)):
        return None
    width, is_compute = len(ledger.devices) + 1, computes(ledger) & operations.timed
    use = operations.process.astype(np.int64) * width + operations.device + 1
    busy, compute = (
        sum_by(use, time, len(ledger.processes) * width).reshape(-1, width)
        for time in (operations.duration, operations.duration * (is_compute & is_steady))
    )
    process, device = (
        np.append(operations.process[rows], caller),
        np.append(operations.device[rows], busy.argmax(axis=1)[caller] - 1),
    )
    member, example = group_rows(process, device)
    found = replace(stacked([_of_kernels(ledger, rows, is_steady), _of_calls(ledger, calls, periods)]), member=member)

    exposed, source = exposed_parts(ledger, rows)
    exposed = exposed._replace(lane=member[source])
    if len(calls):
        running = Intervals(operations.device + 1, operations.start, operations.end).take(is_compute)
        in_calls, source = parts_outside(Intervals(device[len(rows) :] + 1, calls.start, calls.end), running)
        exposed = joined(exposed, in_calls._replace(lane=member[len(rows) + source]))

    order = np.lexsort((found.start, member))
    passed = np.flatnonzero(events.message != NO_MESSAGE)
    messages = Messages(
        np.argsort(order)[len(rows) + call_of_event[passed]], events.group[passed], events.message[passed] == SENDS
    )
    active = joined(
        Intervals(operations.process, operations.start, operations.end).take(operations.timed),
        Intervals(caller, calls.start, calls.end),
    )
    process, device = process[example], device[example]
    members = Members(
        np.zeros(len(process)),
        process,
        device,
        np.searchsorted(listed_processes(ledger), process),
        min_by(active.lane, active.start, len(ledger.processes))[process],
        max_by(active.lane, active.end, len(ledger.processes))[process],
        np.append(steady_ns, periods.total())[device],
        compute[process, device + 1],
    )
    return Communicating(members, found.take(order), merge(exposed)[0], messages)


def _digests(names: Sequence[str]) -> Column:
    return np.array([zlib.crc32(name.encode()) for name in names], np.int64)


def _of_kernels(ledger: Ledger, rows: Column, is_steady: Column) -> Collectives:
    own, said = ledger.operations.take(rows), positions_in(ledger.nccl_launches.operation, rows)
    facts = {name: np.append(values, 0)[said] for name, values in ledger.nccl_launches.columns().items()}
    # One that a later NCCL names with a size, as in `ncclDevKernelArgsStorage<4096>`, is still the same kernel.
    names = [re.sub(r"[(<].*", "", name) for name in ledger.kernels.short_name]
    by_name = np.where(is_nccl_kernel(ledger.kernels), list(map(collective_named, names)), CUSTOM)[own.kernel]
    return Collectives(
        member=np.zeros(len(rows)),
        operation=rows,
        call=np.full(len(rows), NONE),
        start=own.start,
        end=own.end,
        stream=own.stream,
        kernel=_digests(names)[own.kernel],
        kind=np.where(facts["kind"] > 0, facts["kind"], by_name),
        scope=own.scope,
        iteration=own.iteration,
        is_steady=is_steady[rows],
        **{name: facts[name] for name in ("communicator", "party", "size", "bytes")},
    )


def _of_calls(ledger: Ledger, calls: HostEvents, periods: Spans) -> Collectives:
    if not len(calls):
        return Collectives.from_rows()
    iterations, nothing, is_message = ledger.iterations, np.zeros(len(calls)), calls.collective == SEND_RECV
    iteration = Lookup(iterations.process, iterations.start).last(ledger.process_of(calls.thread), calls.start)
    return Collectives(
        member=nothing,
        operation=np.full(len(calls), NONE),
        call=np.arange(len(calls)),
        start=calls.start,
        end=calls.end,
        stream=-1 - calls.thread,
        kernel=_digests([f"MPI {kind}" for kind in COLLECTIVES])[calls.collective],
        kind=calls.collective,
        scope=HostClock(ledger).at(calls.thread, calls.start),
        iteration=np.where(calls.start < np.append(iterations.end, 0)[iteration], iteration, NONE),
        is_steady=periods.within(calls.start, calls.end) > 0,
        communicator=calls.group * ~is_message,
        party=calls.group * is_message,
        size=nothing,
        bytes=nothing,
    )


def all_together(parts: Sequence[Communicating]) -> Communicating:
    """Numbers the members through. The references into an analysis must be those of the whole job already."""
    numbered = list(zip(parts, np.cumsum([0, *(len(part.members) for part in parts)]).tolist(), strict=False))
    rows = zip(parts, np.cumsum([0, *(len(part.collectives) for part in parts)]).tolist(), strict=False)
    return Communicating(
        stacked([part.members for part in parts]),
        stacked([replace(part.collectives, member=part.collectives.member + count) for part, count in numbered]),
        joined(*(part.exposed._replace(lane=part.exposed.lane + count) for part, count in numbered)),
        stacked([replace(part.messages, row=part.messages.row + count) for part, count in rows]),
    )
