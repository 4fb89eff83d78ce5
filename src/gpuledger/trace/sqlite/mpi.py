"""MPI's calls, from the tables that nsys writes with `--trace=mpi`."""

import zlib
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gpuledger.columns.grouping import factorize, group_rows
from gpuledger.columns.lookup import Lookup
from gpuledger.columns.table import Column, stacked
from gpuledger.common.formatting import counted
from gpuledger.formats.analysis import ResultWarning
from gpuledger.trace.building import ProcessKey
from gpuledger.trace.model import NO_MESSAGE, NONE, RECEIVES, SENDS, HostEvents
from gpuledger.trace.mpi import peer_events, with_send_halves
from gpuledger.trace.nccl import SEND_RECV
from gpuledger.trace.sqlite.database import Database, Field
from gpuledger.trace.sqlite.events import Strings
from gpuledger.trace.sqlite.ids import ID_BITS, process_of

_TABLES = [f"MPI_{name}_EVENTS" for name in ("P2P", "COLLECTIVES", "START_WAIT", "OTHER")]
_FIELDS = {
    "start": Field("start"),
    "end": Field("end"),
    "thread": Field("globalTid"),
    "name": Field("textId", if_null=NONE),
    "peer": Field("remoteRank", if_null=NONE),
    "request": Field("requestHandle"),
}
NO_PEER = -2  # Open MPI's MPI_PROC_NULL, as at the edge of a grid


class RecordedMpi(NamedTuple):
    events: HostEvents  # `thread` indexes `threads`
    threads: Column
    ranks: dict[ProcessKey, int]
    warnings: list[ResultWarning]


class _Communicator(NamedTuple):
    digest: int  # 0 if unknown
    own_rank: int
    size: int  # 0 if unknown


def read_mpi(database: Database, strings: Strings) -> RecordedMpi:
    are_numbers = "typeof(globalTid) = 'integer' AND typeof(rank) = 'integer' AND rank BETWEEN 0 AND 1 << 30"
    ranks = {
        process_of(one): rank for one, rank in database.select("MPI_RANKS", "globalTid", "rank", where=are_numbers)
    }
    # A handle can be freed and used again. Newer versions number each communicator too.
    key = "commUid" if database.has("MPI_COMMUNICATORS", "commUid") else "commHandle"
    parts = [database.columns(table, _FIELDS | {"communicator": Field(key)})[0] for table in _TABLES]
    rows = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
    is_sound = (rows["thread"] > 0) & (rows["end"] >= rows["start"])
    is_valid, warnings = is_sound & (rows["peer"] != NO_PEER), _about_damage(int((~is_sound).sum()))
    if not is_valid.any():
        return RecordedMpi(HostEvents.from_rows(), rows["thread"][:0], ranks, warnings)
    rows = {name: values[is_valid] for name, values in rows.items()}
    (name, ids), (thread, threads) = factorize(rows["name"]), factorize(rows["thread"])
    names = np.array(strings.look_up(ids).to_pylist(), object)
    events, is_kept = peer_events(names[name], rows["start"], rows["end"], thread)

    def named(prefix: str) -> Column:
        chosen: Column = np.array([text.startswith(prefix) for text in names])[name]
        return chosen

    # nsys gives such a call a row of no length for what it sends.
    events = with_send_halves(events, named("MPI_Sendrecv") & (rows["start"] == rows["end"]))
    events = replace(events, message=np.where(named("MPI_Irecv"), RECEIVES, events.message))
    group, is_alone = _groups(events, rows, ranks, _communicators(database, key))
    events, is_wait = replace(events, group=group), named("MPI_Wait")
    waits = _as_what_they_complete(events, is_wait, rows)
    return RecordedMpi(stacked([events.take(is_kept & ~is_wait & ~is_alone), waits]), threads, ranks, warnings)


def _about_damage(count: int) -> list[ResultWarning]:
    message = (
        f"{counted(count, 'MPI call')} left out for having no thread, or for ending before starting. "
        "Time spent waiting in MPI may be too low. Export the report again, or capture again."
    )
    return [ResultWarning(code="damaged_mpi_calls", message=message)] if count else []


def _communicators(database: Database, key: str) -> dict[tuple[int, int], _Communicator]:
    """By the rank that knows it, and its key there. All of a communicator's ranks agree on its root and its size."""
    columns = "rank", key, "localRank", "size", "groupRoot", "groupRootUid"
    return {
        (rank, number): _Communicator(_digest(size, root, uid), own_rank, size)
        for rank, number, own_rank, size, root, uid in database.select("MPI_COMMUNICATORS", *columns)
    }


def _digest(*facts: object) -> int:
    return zlib.crc32(f"MPI {facts}".encode()) + 1


def _groups(
    events: HostEvents,
    rows: dict[str, Column],
    ranks: dict[ProcessKey, int],
    communicators: dict[tuple[int, int], _Communicator],
) -> tuple[Column, Column]:
    """Each call's `group`, and whether its communicator has no other rank."""
    facts = rows["thread"], rows["communicator"], events.message, rows["peer"]
    (codes, example), groups = group_rows(*facts), []
    for thread, key, message, peer in zip(*(values[example].tolist() for values in facts), strict=True):
        rank = ranks.get(process_of(thread), NONE)
        digest, own, size = communicators.get((rank, key), _Communicator(0, rank, 0))
        if message != NO_MESSAGE:
            ends = (own, peer) if message == SENDS else (peer, own)
            digest = _digest(digest, *ends) if NONE not in ends and own != peer else 0
        groups.append((digest, size == 1))
    group, is_alone = np.array(groups, np.int64)[codes].T
    return group, is_alone > 0


def _as_what_they_complete(events: HostEvents, is_wait: Column, rows: dict[str, Column]) -> HostEvents:
    """A wait has a row for each request, and so stands for that receive or that collective."""
    request = group_rows(rows["thread"] >> ID_BITS, rows["request"]).codes
    began, waits = np.flatnonzero(~is_wait & (rows["request"] != 0)), events.take(is_wait)
    first = np.append(began, NONE)[Lookup(request[began], events.start[began]).last(request[is_wait], waits.start)]
    is_known, own = first != NONE, events.take(first)
    return replace(
        waits,
        collective=np.where(is_known, own.collective, SEND_RECV),
        message=np.where(is_known & (own.message != RECEIVES), NO_MESSAGE, RECEIVES),
        group=own.group * is_known,
    )
