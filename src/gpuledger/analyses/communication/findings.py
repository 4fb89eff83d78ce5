"""`straggler`: ranks wait for one that is late. `exposed_communication`: the time in NCCL that remains."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from gpuledger.analyses.communication.figures import members_in_words, ranks_of
from gpuledger.analyses.communication.meanwhile import Doings, ScopePath, doings, explain, innermost_holding
from gpuledger.analyses.communication.waiting import Waiting
from gpuledger.analyses.findings.evidence import NEARLY_ALL, make_finding
from gpuledger.attribution.ledger import Ledger
from gpuledger.columns.grouping import group_rows, run_starts, sum_by
from gpuledger.columns.intervals import Intervals, merge, parts_within
from gpuledger.columns.table import Column
from gpuledger.common.formatting import code, counted, duration, percent, sentence
from gpuledger.config.analysis import Thresholds
from gpuledger.formats.analysis import Analysis, Finding
from gpuledger.trace.nccl import COLLECTIVES

# A rank is to blame if this share of its lateness is left once its own waits are taken off.
OWN_FAULT = 1 / 3
_LIMITS = ("min_communication_share",)
_LOOK_AT_THE_HOST = "Find what holds up that rank's host: its input, logging or checkpoints, or too few cores."
_LOOK_AT_THE_GPU = "Give the ranks equal work. If theirs is equal, check that GPU's clocks, and whether it is shared."
_EVEN_OUT = "Even out the work of each step, as by batching inputs of like length, or synchronise less often."
_OVERLAP = (
    "Overlap it with compute on another stream, send fewer and larger messages or a smaller type, and check with "
    "NCCL_DEBUG=INFO that NCCL uses the fastest links."
)
_SEE_ALL_RANKS = "Analyse all ranks together, to see whether one is late. If none is, overlap it with compute."
_SEE_WHY_UNKNOWN = (
    "See `communication.unknown_because`, and capture all ranks over the same steps, to learn whether one is late. "
    "If none is, overlap it with compute."
)


@dataclass
class Rules:
    analysis: Analysis
    waiting: Waiting
    limits: Thresholds
    ledger_of: Callable[[int], Ledger]  # by report
    lacks_ranks: bool

    def __post_init__(self) -> None:
        self.collectives, self.members = self.waiting.collectives, self.waiting.members
        self.window_ns = int(self.members.steady_ns.max())
        self.floor = max(self.limits.min_gain_ns, int(self.limits.min_communication_share * self.window_ns), 1)

    def findings(self) -> list[Finding]:
        return [*self._straggler(), *self._exposed()]

    def _named(self, members: Column | list[int]) -> str:
        rows = self.members.process_row[members].tolist()
        if len(rows) == 1 and np.count_nonzero(self.members.process_row == rows[0]) > 1:
            device = self.ledger_of(int(self.members.report[members[0]])).devices.number[
                self.members.device[members[0]]
            ]
            return f"GPU {device} of {members_in_words(self.analysis, rows)}"
        return members_in_words(self.analysis, rows)

    def _by_member(self, values: Column, rows: Column) -> Column:
        return sum_by(self.collectives.member[rows], values[rows], len(self.members))

    def _share(self, time: int) -> str:
        return f"{duration(time)} ({percent(time, self.window_ns)} of the steady state)"

    def _lateness(self, quantile: float) -> tuple[Column, Column]:
        """For each collective: the arrival at this quantile of its match, and how long that waited for this one."""
        waiting, start = self.waiting, self.waiting.times.start
        rows = np.flatnonzero(waiting.is_matched)
        rows = rows[np.lexsort((start[rows], waiting.match[rows]))]
        firsts = run_starts(waiting.match[rows])
        counts, usual = np.diff(firsts, append=len(rows)), np.arange(len(start))
        usual[rows] = np.repeat(rows[firsts + ((counts - 1) * quantile).astype(int)], counts)
        late = np.clip(start - start[usual], 0, waiting.wait[usual])
        uncertainty = waiting.times.uncertainty[self.collectives.member]
        is_real = late > uncertainty + uncertainty[usual]
        return usual, late * (is_real & self.collectives.is_steady & self.collectives.is_steady[usual])

    def _lost_to(self, rows: Column, usual: Column, late: Column) -> int:
        """The wall-clock time in which a usual rank did nothing but wait for one of these arrivals."""
        collectives, waiter = self.collectives, usual[rows]
        waits = Intervals(collectives.member[waiter], collectives.start[waiter], collectives.start[waiter] + late[rows])
        parts, source = parts_within(waits, self.waiting.exposed)
        shift = (self.waiting.times.start - collectives.start)[waiter[source]]
        anywhere, _ = merge(Intervals(np.zeros(len(shift), np.int8), parts.start + shift, parts.end + shift))
        # Groups that run side by side lose their time at once.
        concerned = np.isin(self.waiting.match, self.waiting.match[rows])
        on_each = self._by_member(self.waiting.amounts["exposed_wait_ns"] + late, concerned)
        # While the late rank still computes, its peers have nothing left to hide the transfer behind.
        uncovered = self._by_member(self.waiting.hidden_on_a_peer, concerned).max()
        return int(min(anywhere.lengths().sum(), on_each.max()) + uncovered)

    def _straggler(self) -> list[Finding]:
        if not self.waiting.match_count:
            return []
        # Where most ranks are late, the median one is too, and only an early one shows it.
        return [*self._later_than(0.5)] or [one for one in self._later_than(0.25) if one["evidence"]["late_count"]]

    def _later_than(self, quantile: float) -> Iterator[Finding]:
        (usual, late), member, is_steady = self._lateness(quantile), self.collectives.member, self.collectives.is_steady
        everyone = np.flatnonzero(late)
        if not everyone.size or (all_lost := self._lost_to(everyone, usual, late)) < self.floor:
            return
        lateness, waits = self._by_member(late, everyone), self._by_member(self.waiting.wait, is_steady)
        # One that is late because it waited for a third has passed that on, and is not the cause.
        own_fault = lateness - waits
        first = int(own_fault.argmax())
        is_blamed = (2 * own_fault >= own_fault[first]) & (own_fault > OWN_FAULT * lateness)
        lost = self._lost_to(everyone[is_blamed[member[everyone]]], usual, late) if is_blamed[first] else 0
        if lost < max(self.floor, OWN_FAULT * all_lost):
            yield self._taking_turns(all_lost, int(lateness.argmax()), waits)
        else:
            yield self._late_rank(lost, first, np.flatnonzero(is_blamed), late, waits)

    def _how_often(self, member: int, gain: int, waits: Column) -> tuple[str, dict[str, int]]:
        rows = (self.collectives.member == member) & self.waiting.is_matched & self.collectives.is_steady
        last, count = int(self.waiting.is_last[rows].sum()), int(rows.sum())
        process = self.analysis["processes"][self.members.process_row[member]]
        amounts = {"gain_ns": gain, "pid": process["pid"], "last_count": last, "collective_count": count}
        amounts |= {"longest_wait_ns": int(waits.max()), "window_ns": self.window_ns}
        if (rank := process.get("rank")) is not None:
            amounts["rank"] = rank
        return f"last to {last:,} of its {counted(count, 'collective')}", amounts

    def _taking_turns(self, gain: int, latest: int, waits: Column) -> Finding:
        often, amounts = self._how_often(latest, gain, waits)
        cause = "The ranks wait for each other, and no one of them is to blame."
        message = f"{cause} That costs {self._share(gain)}. The most late is {self._named([latest])}, {often}."
        finding = make_finding("straggler", [], amounts | {"late_count": 0}, message, _EVEN_OUT, self.limits, _LIMITS)
        finding["cause"] = cause
        return finding

    def _late_rank(self, gain: int, first: int, blamed: Column, late: Column, waits: Column) -> Finding:
        (often, amounts), match, member = (
            self._how_often(first, gain, waits),
            self.waiting.match,
            self.collectives.member,
        )
        rows = np.flatnonzero((member == first) & (late > 0))
        waited = self._by_member(self.waiting.wait, np.isin(match, match[rows]))
        waited[blamed] = 0
        peers = np.flatnonzero(2 * waited >= waited.max())
        peer = int(peers[np.argsort(waited[peers], kind="stable")[(len(peers) - 1) // 2]])
        since, until = self._run_up(rows, late)
        own, theirs = (self._doings(one, since, until) for one in (first, peer))
        why = explain(own, theirs, self._named([peer]), gain)

        cause = f"{sentence(self._named([first]))} is {often}"
        if len(blamed) > 1:
            cause = f"{sentence(self._named(blamed))} are late; {self._named([first])} is {often}"
        message = f"{cause}, and the others wait for {self._share(gain)}. Leading up to those, {why.words}."
        step = _LOOK_AT_THE_HOST if why.is_idle else _LOOK_AT_THE_GPU if why.differences else _EVEN_OUT
        finding = make_finding(
            "straggler", why.path, amounts | {"late_count": len(blamed)}, message, step, self.limits, _LIMITS
        )
        doing = (
            ", with its GPU idle before them" if why.is_idle else ", after more time on its GPU" * bool(why.differences)
        )
        finding["cause"], finding["differences"] = f"{cause}{doing}.", why.differences
        if ranks := ranks_of(self.analysis, self.waiting, blamed):
            finding["ranks"] = ranks
        return finding

    def _run_up(self, rows: Column, late: Column) -> tuple[Column, Column]:
        """On the job's clock, the time before each of these arrivals since the same ranks last met."""
        collectives, times, match = self.collectives, self.waiting.times, self.waiting.match
        own = np.flatnonzero((collectives.member == collectives.member[rows[0]]) & self.waiting.is_matched)
        company = np.bincount(
            match[self.waiting.is_matched], np.sqrt(collectives.member[self.waiting.is_matched] + 0.5)
        )
        group = group_rows(company[match[own]].view(np.int64), collectives.communicator[own]).codes
        order = np.argsort(group, kind="stable")
        since = times.start - late
        follows = group[order[1:]] == group[order[:-1]]
        since[own[order[1:]][follows]] = times.end[own[order[:-1]][follows]]
        return np.minimum(since, times.start - late)[rows], times.start[rows]

    def _doings(self, member: int, since: Column, until: Column) -> Doings:
        own, start = self.collectives.member == member, self.waiting.times.start
        shift = (self.collectives.start - start)[own][np.minimum(np.searchsorted(start[own], since), own.sum() - 1)]
        report, process, device = (
            int(values[member]) for values in (self.members.report, self.members.process, self.members.device)
        )
        return doings(self.ledger_of(report), process, device, since + shift, until + shift)

    def _exposed(self) -> Iterator[Finding]:
        collectives, amounts = self.collectives, self.waiting.amounts
        # The few at a capture's edges are likely to be as much waiting as the many that were matched.
        is_mostly_matched = 2 * np.bincount(collectives.member, self.waiting.is_matched) > np.bincount(
            collectives.member
        )
        is_left_out = self.waiting.at_edge & ~self.waiting.is_matched & is_mostly_matched[collectives.member]
        remaining = (amounts["exposed_ns"] - amounts["exposed_wait_ns"] - self.waiting.hidden_on_a_peer) * ~is_left_out
        by_member = self._by_member(remaining, collectives.is_steady)
        member = int(by_member.argmax())
        if (gain := int(by_member[member])) < self.floor:
            return
        rows = np.flatnonzero((collectives.member == member) & collectives.is_steady)
        kind = COLLECTIVES[sum_by(collectives.kind[rows], remaining[rows], len(COLLECTIVES)).argmax()]
        by_scope, by_path = (
            sum_by(collectives.scope[rows], remaining[rows], len(self.analysis["scopes"]) + 1),
            Counter[ScopePath](),
        )
        for scope in np.flatnonzero(by_scope):
            path = self.analysis["scopes"][scope - 1]["path"] if scope else []
            by_path.update({tuple(path[:depth]): int(by_scope[scope]) for depth in range(len(path) + 1)})
        unmatched = int(remaining[rows][~self.waiting.is_matched[rows]].sum())
        cause, step = f"The GPU runs nothing but NCCL, mostly {code(kind)}.", _OVERLAP
        if unmatched > (1 - NEARLY_ALL) * gain:
            cause += " How much of that is waiting for a peer is unknown."
            step = _SEE_ALL_RANKS if len(self.members) == 1 or self.lacks_ranks else _SEE_WHY_UNKNOWN
        elif self.analysis["communication"]["is_partial"]:
            cause, step = f"{cause} That may be waiting for a rank that is not here.", _SEE_ALL_RANKS
        else:
            cause += " Waiting for the peers in this analysis is not counted."
        exposed = int(amounts["exposed_ns"][rows].sum())
        message = (
            f"On {self._named([member])}, NCCL runs with no other kernel for {duration(exposed)}. Without what is "
            f"known to be lost to peers, {self._share(gain)} remains. {cause}"
        )
        evidence = {"gain_ns": gain, "exposed_ns": exposed, "unmatched_ns": unmatched, "window_ns": self.window_ns}
        path = list(innermost_holding(by_path, NEARLY_ALL))
        finding = make_finding("exposed_communication", path, evidence, message, step, self.limits, _LIMITS)
        finding["cause"] = cause
        yield finding
