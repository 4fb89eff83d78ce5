"""Opens a job's stored reports just far enough to put them in order, before any is analysed."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from gpuledger.analyses.job.identity import Named, check_one_job, name_ranks
from gpuledger.common.errors import InputError
from gpuledger.common.formatting import code
from gpuledger.formats.analysis import ResultWarning
from gpuledger.formats.communication import DamagedReport, Job, RankFrom
from gpuledger.store.tables import read_source, read_table
from gpuledger.trace.model import NONE, Kernels, Origin, Processes


class Stored(NamedTuple):
    """What became of one rank's report."""

    name: str
    tables: Path
    problem: str | None = None  # why there are no tables
    digest: str | None = None


class Entry(NamedTuple):
    name: str
    tables: Path
    origin: Origin
    rank: int
    rank_from: RankFrom
    nccl_ranks: list[int]  # of its processes, if NCCL gave them


@dataclass(frozen=True)
class Roster:
    entries: list[Entry]  # by rank
    job: Job  # still without its `ranks`
    warnings: list[ResultWarning]


def take_roster(stored: Sequence[Stored], size: int | None) -> Roster:
    """`size` is given for our own captures, of which any rank that is absent was left out on purpose."""
    if all(one.problem for one in stored):
        raise InputError(f"No rank's report can be read. The first is {stored[0].name}: {stored[0].problem}")
    origins = [None if one.problem else read_source(one.tables).origin for one in stored]
    of_nccl = [
        _nccl_ranks(one.tables) if origin and origin.world else [] for one, origin in zip(stored, origins, strict=True)
    ]
    named = name_ranks([one.name for one in stored], origins, [min(own, default=None) for own in of_nccl])
    entries = [
        Entry(one.name, one.tables, origin, *own, ranks)
        for one, origin, own, ranks in zip(stored, origins, named, of_nccl, strict=True)
        if origin and own
    ]
    entries.sort(key=lambda entry: entry.rank)
    kernels = [set(read_table(entry.tables, "kernels", Kernels).name) for entry in entries]
    if size is None:
        check_one_job([entry.name for entry in entries], [entry.origin for entry in entries], kernels)
    damaged = [
        DamagedReport(rank=own.rank if own else None, file=one.name, reason=one.problem)
        for one, own in zip(stored, named, strict=True)
        if one.problem
    ]
    present = {entry.rank for entry in entries} | {one["rank"] for one in damaged if one["rank"] is not None}
    by_nccl = [entry for entry in entries if entry.rank_from == "trace" and entry.origin.rank is None]
    present |= {rank for entry in by_nccl for rank in entry.nccl_ranks}
    sizes = [size, *(entry.origin.size for entry in entries), *(entry.origin.world_size for entry in by_nccl)]
    known_size = next(filter(None, sizes), None)
    absent = sorted(set(_expected(entries, present, known_size)) - present)
    job = Job(size=known_size, ranks=[], missing=absent * (not size), not_traced=absent * bool(size), damaged=damaged)
    return Roster(entries, job, list(_about_copies(stored, named)))


def _about_copies(stored: Sequence[Stored], named: Sequence[Named | None]) -> Iterator[ResultWarning]:
    """A copy would pass for a rank that is never late. Under another rank's name it may be meant, as for a trial."""
    first_with: dict[str, str] = {}
    for one, own in zip(stored, named, strict=True):
        if own and one.digest and not one.problem and first_with.setdefault(one.digest, one.name) != one.name:
            message = f"{code(first_with[one.digest])} and {code(one.name)} are copies of one report."
            if own.rank_from == "order":
                raise InputError(f"{message} Give each rank's own.")
            yield ResultWarning(
                code="ranks_identical", message=f"{message} Its work counts twice, and no wait is real."
            )
            return


def _nccl_ranks(tables: Path) -> list[int]:
    return [rank for rank in read_table(tables, "processes", Processes).rank.tolist() if rank != NONE]


def _expected(entries: list[Entry], present: set[int], size: int | None) -> range:
    if any(entry.rank_from == "order" for entry in entries):
        return range(0)
    # Bare numbers in names may count from 1. Those that start higher may be anything, so a gap means nothing.
    counts_from_zero = all(entry.rank_from == "trace" or "rank" in entry.name.lower() for entry in entries)
    if size or counts_from_zero:
        return range(size or max(present))
    return range(min(present), max(present)) if min(present) <= 1 else range(0)
