"""What the diagnoses of ranks look at: the collectives of all reports, matched with each other."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from gpuledger.analyses.communication.figures import members_in_words
from gpuledger.analyses.communication.waiting import Waiting
from gpuledger.attribution.ledger import Ledger
from gpuledger.columns.grouping import sum_by
from gpuledger.columns.intervals import Intervals
from gpuledger.columns.table import Column
from gpuledger.config.analysis import Thresholds
from gpuledger.diagnosis.blame import Blame, of_operations
from gpuledger.diagnosis.examples import choose_example, finish_times, move_example
from gpuledger.formats.analysis import Analysis, Example
from gpuledger.trace.model import NONE

THRESHOLDS = ("min_communication_share",)


@dataclass
class Peers:
    analysis: Analysis
    waiting: Waiting
    limits: Thresholds
    ledger_of: Callable[[int], Ledger]  # by report
    lacks_ranks: bool

    def __post_init__(self) -> None:
        self.collectives, self.members = self.waiting.collectives, self.waiting.members
        share = int(self.limits.min_communication_share * self.members.steady_ns.max())
        self.floor = max(self.limits.min_gain_ns, share, 1)
        # What reaches the threshold is worth telling, even if the hosts have other work for most of that time.
        self.least_gain_ns = self.floor // 4

    def named(self, members: Column | list[int]) -> str:
        rows = self.members.process_row[members].tolist()
        if len(rows) == 1 and np.count_nonzero(self.members.process_row == rows[0]) > 1:
            devices = self.ledger_of(int(self.members.report[members[0]])).devices
            return f"GPU {devices.number[self.members.device[members[0]]]} of {members_in_words(self.analysis, rows)}"
        return members_in_words(self.analysis, rows)

    def blame(self, rows: Column, time: Column) -> Blame:
        """For these collectives of one member. Every collective has the same operator."""
        ledger = self.ledger_of(int(self.members.report[self.collectives.member[rows[0]]]))
        operation = self.collectives.operation[rows]
        return of_operations(ledger, operation[operation != NONE], time[operation != NONE])._replace(operator=None)

    def example(self, member: int, start: Column, end: Column) -> Example | None:
        """With these stretches of one member marked. They are on the job's clock."""
        first, ledger = (
            np.searchsorted(self.collectives.member, member),
            self.ledger_of(int(self.members.report[member])),
        )
        offset = int(self.waiting.times.start[first] - self.collectives.start[first])
        moments = Intervals(np.full(len(start), self.members.process[member]), start - offset, end - offset)
        example = choose_example(ledger, "", moments, "rank", finish_times(ledger))
        if example and "report" in (process := self.analysis["processes"][self.members.process_row[member]]):
            move_example(example, offset, process["report"])
        return example

    def by_member(self, values: Column, rows: Column) -> Column:
        return sum_by(self.collectives.member[rows], values[rows], len(self.members))
