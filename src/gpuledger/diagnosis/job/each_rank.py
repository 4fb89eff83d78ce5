"""What can be said of one rank without the others' tables. The pipeline shares this work out among jobs."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from gpuledger.analyses.communication.meeting_kernels import find_meeting_kernels
from gpuledger.analyses.communication.members import Communicating, listed_processes
from gpuledger.analyses.describe import draft, find_span
from gpuledger.analyses.groundwork import lay_groundwork
from gpuledger.analyses.host.startup import Periods
from gpuledger.analyses.job.roster import Entry, Roster, Stored, take_roster
from gpuledger.analyses.job.samples import Sample, sample_of
from gpuledger.analyses.quality.agreement import nsys_checks
from gpuledger.attribution.ledger import Ledger
from gpuledger.columns.table import Column
from gpuledger.config.analysis import Settings
from gpuledger.diagnosis.describing import examine
from gpuledger.diagnosis.proposals import Proposal
from gpuledger.formats.analysis import Analysis
from gpuledger.store.tables import open_tables
from gpuledger.trace.model import NONE


@dataclass(frozen=True)
class Survey:
    """The little that a rank must know of the others."""

    roster: Roster
    is_imported: bool
    meeting_kernels: frozenset[str]
    trusts_nccl: bool  # no two processes have the same rank in it

    def ledger_of(self, position: int) -> Ledger:
        return open_tables(self.roster.entries[position].tables).with_meeting_kernels(self.meeting_kernels)


def survey_job(stored: Sequence[Stored], size: int | None = None) -> Survey:
    """`size` is the number of ranks of a job that we captured ourselves."""
    roster = take_roster(stored, size)
    of_nccl = Counter(rank for entry in roster.entries for rank in entry.nccl_ranks)
    meeting = find_meeting_kernels(open_tables(entry.tables) for entry in roster.entries)
    return Survey(roster, size is None, meeting, trusts_nccl=max(of_nccl.values(), default=0) == 1)


@dataclass
class Rank:
    entry: Entry
    analysis: Analysis
    communicating: Communicating | None
    span: tuple[int, int]
    periods: Periods
    proposals: list[Proposal]
    process_ranks: Column  # by the ledger's process

    @property
    def ranks(self) -> list[int]:
        return sorted(set(self.process_ranks.tolist()) - {NONE}) or [self.entry.rank]


Described = tuple[Rank, Sample]


def describe_rank(survey: Survey, position: int, settings: Settings) -> Described:
    entry, ledger = survey.roster.entries[position], survey.ledger_of(position)
    users = np.flatnonzero(np.bincount(ledger.operations.process))
    users = users if users.size else listed_processes(ledger)
    ranks = np.full(len(ledger.processes), NONE, np.int32)
    if len(users) == 1:
        ranks[users] = entry.rank
    elif survey.trusts_nccl and entry.nccl_ranks:  # a report for each node
        ranks = ledger.processes.rank
    ledger = ledger.with_ranks(ranks)
    groundwork = lay_groundwork(ledger, settings)
    analysis, proposals = draft(groundwork, report=entry.rank), examine(groundwork, None)[1]
    analysis["checks"] = nsys_checks(ledger)
    found, periods = groundwork.communicating, groundwork.steady.periods
    return Rank(entry, analysis, found, find_span(ledger), periods, proposals, ranks), sample_of(ledger)
