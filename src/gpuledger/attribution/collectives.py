"""Leads from each NCCL kernel to the calls that asked for it, whose payloads give its communicator and its bytes.

    ncclAllReduce[ launch ]                                       one call, which launches by itself
    ncclGroupStart  ncclSend  ncclRecv  ncclGroupEnd[ launch ]    several, launched together at the group's end

This reads the recorded ranges, so that hiding or renaming NCCL's does not lose it.
"""

import zlib
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from gpuledger.attribution.launches import find_launches
from gpuledger.attribution.ledger import Ledger, NcclLaunches
from gpuledger.columns.grouping import group_rows
from gpuledger.columns.lookup import matching_rows
from gpuledger.columns.table import Column
from gpuledger.trace.model import GRAPH, KERNEL, NONE, PEER_CALL, HostEvents, Trace
from gpuledger.trace.nccl import (
    GROUP_END,
    GROUP_START,
    SEND_RECV,
    NcclCall,
    collective_named,
    is_nccl_kernel,
    nccl_calls,
)

MPI_WORLD = 1  # stands for the communicator that MPI's ranks come from
# By process and communicator: the number of ranks, and which of them are this process's.
Places = dict[tuple[int, int], tuple[int, set[int]]]


def in_nccl(trace: Trace) -> Column:
    is_nccl: Column = np.append(is_nccl_kernel(trace.kernels), False)[trace.operations.kernel]
    return is_nccl


def in_collective(ledger: Ledger) -> Column:
    """For each operation, whether it is a kernel in which ranks meet: NCCL's, or one that behaves so."""
    meets = is_nccl_kernel(ledger.kernels) | np.array(
        [name in ledger.meeting_kernels for name in ledger.kernels.name], bool
    )
    chosen: Column = np.append(meets, False)[ledger.operations.kernel]
    return chosen


def peer_calls(ledger: Ledger) -> tuple[HostEvents, HostEvents, Column]:
    """Each call of MPI's once, by thread and time. Also all their rows, and for each of those its call."""
    events = ledger.host_events.take(ledger.host_events.kind == PEER_CALL)
    call, example = group_rows(events.thread, events.start)
    return events.take(example), events, call


def computes(ledger: Ledger) -> Column:
    """For each operation, whether it is any other kernel, or a graph that was traced whole."""
    kind = ledger.operations.kind
    chosen: Column = ((kind == KERNEL) | (kind == GRAPH)) & ~in_collective(ledger)
    return chosen


def with_nccl(trace: Trace) -> tuple[Trace, NcclLaunches]:
    """The trace, with each process's rank where that is known."""
    if trace.source.profiler == "torch":
        return trace, _from_facts(trace)
    is_nccl = is_nccl_kernel(trace.kernels)
    calls = nccl_calls(trace) if is_nccl.any() and "payload" in trace.ranges.given_columns() else []
    places: Places = {}
    for call in calls:
        if call.payload.communicator and call.payload.rank is not None:
            key = int(trace.threads.process[call.thread]), call.payload.communicator
            places.setdefault(key, (call.payload.size, set()))[1].add(call.payload.rank)
    return _with_ranks(trace, places), NcclLaunches.from_rows(sorted(_launches(trace, calls, places)) if calls else [])


def _from_facts(trace: Trace) -> NcclLaunches:
    facts, operations, rows = trace.collective_facts, trace.operations, np.flatnonzero(in_nccl(trace))
    said = matching_rows((facts.process, facts.correlation), (operations.process[rows], operations.correlation[rows]))
    # The kernels of one graph share a correlation id, so it does not say which is which.
    is_known = (said != NONE) & (np.bincount(said + 1)[said + 1] == 1)
    facts, rows = facts.take(said[is_known]), rows[is_known]
    return NcclLaunches(rows, facts.kind, facts.communicator, np.zeros(len(rows)), facts.size, facts.bytes)


def _with_ranks(trace: Trace, places: Places) -> Trace:
    """A launcher's word counts for the one process that it started. Of several, only MPI or NCCL can tell."""
    origin, rank = trace.source.origin, trace.processes.rank.copy()
    users = np.flatnonzero(np.bincount(trace.operations.process)) if len(rank) > 1 else np.arange(len(rank))
    if (rank != NONE).sum() > 1:
        origin = replace(origin, world=MPI_WORLD)
    elif origin.rank is not None and len(users) <= 1:
        rank[users] = origin.rank
    elif places:
        # A process is in many communicators. The first of the largest is taken for that of all ranks.
        (_, world), (size, _) = max(places.items(), key=lambda entry: entry[1][0])
        own = {process: ranks for (process, communicator), (_, ranks) in places.items() if communicator == world}
        if own.keys() == {process for process, _ in places} and all(len(ranks) == 1 for ranks in own.values()):
            rank[list(own)] = [min(ranks) for ranks in own.values()]
            origin = replace(origin, world=world, world_size=size)
    return replace(trace, processes=replace(trace.processes, rank=rank), source=replace(trace.source, origin=origin))


def _batches(calls: list[NcclCall]) -> Iterator[tuple[NcclCall, list[NcclCall]]]:
    """Each call that can launch kernels, with the calls that those carry out."""
    thread, depth, pending = NONE, 0, list[NcclCall]()
    for call in calls:
        if call.thread != thread:
            thread, depth, pending = call.thread, 0, []
        if call.name == GROUP_START:
            depth += 1
        elif call.name == GROUP_END:
            depth = max(depth - 1, 0)
            if not depth:
                yield call, pending
                pending = []
        elif collective_named(call.name) and depth:
            pending.append(call)
        elif collective_named(call.name):
            yield call, [call]


def _launches(trace: Trace, calls: list[NcclCall], places: Places) -> Iterator[tuple[int, ...]]:
    operations, launch = trace.operations, find_launches(trace)
    rows = np.flatnonzero(in_nccl(trace) & (launch != NONE))
    rows = rows[np.argsort(trace.calls.start[launch[rows]], kind="stable")]
    thread, time = trace.calls.thread[launch[rows]], trace.calls.start[launch[rows]]
    by_thread = {own: (rows[thread == own], time[thread == own]) for own in np.unique(thread).tolist()}
    for launcher, batch in _batches(calls):
        communicators = {call.payload.communicator for call in batch}
        if launcher.thread not in by_thread or len(communicators) != 1:
            continue  # with several communicators, nothing says which kernel is whose
        own, times = by_thread[launcher.thread]
        by_device = defaultdict(list)
        for row in own[times.searchsorted(launcher.start) : times.searchsorted(launcher.end, "right")].tolist():
            by_device[operations.device[row]].append(row)
        communicator, kinds = min(communicators), {collective_named(call.name) for call in batch}
        size, ranks = places.get((int(trace.threads.process[launcher.thread]), communicator), (0, set()))
        kind, party = min(kinds) if len(kinds) == 1 else 0, 0
        if SEND_RECV in kinds:
            # Without its own rank, two ends name each other and so differ. They are then matched by their times.
            peers = {call.payload.peer or 0 for call in batch}
            named = sorted(peers | ranks) if len(ranks) == 1 else ["from", *sorted(peers), launcher.thread, times[0]]
            party = zlib.crc32(str(named).encode()) + 1
        for kernels in by_device.values():
            # A large group can take several kernels on one GPU. Its bytes count once.
            byte_count = sum(call.payload.bytes for call in batch) // len(by_device)
            yield from ((row, kind, communicator, party, size, byte_count * (row == kernels[0])) for row in kernels)
