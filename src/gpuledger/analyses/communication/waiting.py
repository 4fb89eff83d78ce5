"""For each collective: its time, how much of that is exposed, and how much is spent before the last peer began."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from gpuledger.analyses.communication.matching import Times, match_collectives
from gpuledger.analyses.communication.members import Communicating
from gpuledger.analyses.communication.messages import pair_messages
from gpuledger.columns.grouping import max_by, min_by, sum_by
from gpuledger.columns.intervals import Intervals, disjoint, parts_within
from gpuledger.columns.table import Column
from gpuledger.trace.model import NONE


def time_inside(intervals: Intervals, masks: Intervals) -> Column:
    """As `covered`, but for many lanes."""
    parts, rows = parts_within(intervals, masks)
    return sum_by(rows, parts.lengths(), len(intervals.start))


@dataclass
class Waiting:
    found: Communicating
    times: Times

    def __post_init__(self) -> None:
        self.members, self.collectives, self.exposed, messages = self.found
        self.match, self.at_edge = match_collectives(self.collectives, self.times)
        receives, sends = pair_messages(self.collectives, messages, self.times)
        self.match[receives] = self.match[sends] = self.match.max() + 1 + np.unique(sends, return_inverse=True)[1]
        self.is_matched = self.match != NONE
        self.match_count = int(self.match.max()) + 1
        last_start = max_by(self.match[self.is_matched], self.times.start[self.is_matched], self.match_count)
        length = self.collectives.end - self.collectives.start
        self.until_last = np.where(self.is_matched, np.append(last_start, 0)[self.match] - self.times.start, 0)
        self.wait = np.minimum(self.until_last, length)
        self.is_last = self.is_matched & (self.until_last == 0)

    @cached_property
    def may_be_split(self) -> bool:
        """Whether what passes for several groups may be one whose ends scatter, as they do from node to node.

        That is so if nothing names the groups, and all their ranks are mostly in the same kernel at once.
        """
        own = self.collectives
        rows = np.flatnonzero(self.is_matched & (own.communicator == 0) & own.synchronises)
        matches, match = np.unique(self.match[rows], return_inverse=True)
        if len(matches) < 2:
            return False
        began, ended = (
            max_by(match, self.times.start[rows], len(matches)),
            min_by(match, self.times.end[rows], len(matches)),
        )
        kernel, size = max_by(match, own.kernel[rows], len(matches)), np.bincount(match)
        order = np.lexsort((ended, kernel))
        one, other = order[:-1], order[1:]
        at_once = (
            (kernel[one] == kernel[other])
            & (began[other] < ended[one])
            & (size[one] + size[other] <= len(self.members))
        )
        return bool(4 * at_once.sum() >= len(matches))

    @cached_property
    def amounts(self) -> dict[str, Column]:
        """Where a member's collectives overlap, the time goes to the earlier one. So these add up in any grouping."""
        member, start, end = self.collectives.member, self.collectives.start, self.collectives.end
        own, waits = disjoint(Intervals(member, start, end)), Intervals(member, start, start + self.wait)
        waits, total = waits.take(self.wait > 0), own.lengths()
        return {
            "count": np.ones(len(start), np.int64),
            "matched_count": self.is_matched.astype(np.int64),
            "total_ns": total,
            "exposed_ns": time_inside(own, self.exposed),
            "wait_ns": time_inside(own, waits),
            "exposed_wait_ns": time_inside(own, parts_within(waits, self.exposed)[0]),
            "unmatched_ns": total * ~self.is_matched,
            "unexplained_ns": total * ~(self.is_matched | self.at_edge),
        }
