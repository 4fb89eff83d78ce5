"""A run's reports, one or many, as the replay takes them."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from gpuledger.analyses.communication.waiting import Waiting
from gpuledger.analyses.job.clocks import Alignment
from gpuledger.attribution.clock import HostClock
from gpuledger.attribution.ledger import Ledger
from gpuledger.columns.grouping import rows_by_group
from gpuledger.columns.spans import Spans
from gpuledger.columns.table import Column
from gpuledger.replay.building import build_graph
from gpuledger.replay.changes import Change
from gpuledger.replay.edges.full_queue import queue_waits
from gpuledger.replay.graph import Meetings
from gpuledger.replay.pieces import OwnPath
from gpuledger.replay.recording import Recording, time_in_calls
from gpuledger.replay.replaying import Path, Replay, Report

ONE_CLOCK = Alignment(0, 0, "reference", 0)
NO_NODES = np.zeros(0, np.int32)


@dataclass
class Reports:
    """Each is known by its position. Only the latest one's ledger stays in memory."""

    ledger_of: Callable[[int], Ledger]
    clocks: Sequence[Alignment]
    periods: Spans  # the steady state, on the job's clock
    waiting: Waiting | None
    latest: Recording | None = None
    _single: tuple[Replay, OwnPath] | None = None  # of a run that has one report, once its path is known

    def recording(self, position: int, replay: Replay | None = None) -> Recording:
        """Its graph is taken from the `replay`, if there is one already."""
        if self.latest is None or self.latest.position != position:
            self.latest = None
            ledger, periods = self.ledger_of(position), self.periods.moved(-self.clocks[position].offset)
            if replay:
                graph = replay.graph(position)
            else:
                graph = build_graph(ledger, periods, queue_waits(ledger), self.meetings(position))
            self.latest = Recording(ledger, graph, HostClock(ledger), time_in_calls(ledger), position)
        return self.latest

    def meetings(self, position: int) -> Meetings:
        return self._meetings.get(position, Meetings.from_rows())

    @cached_property
    def _meetings(self) -> dict[int, Meetings]:
        if not (waiting := self.waiting):
            return {}
        collectives, report = waiting.collectives, waiting.members.report[waiting.collectives.member]
        every = Meetings(
            np.arange(len(collectives)),
            collectives.operation,
            collectives.call,
            waiting.match,
            waiting.until_last,
            waiting.until_last <= collectives.end - collectives.start,
        )
        rows = np.flatnonzero(waiting.is_matched)
        return {int(report[own[0]]): every.take(own) for own in rows_by_group(rows, report)}

    def replay(self, changes: Sequence[Change], watched: Callable[[Recording], Column] = lambda _: NO_NODES) -> Replay:
        if self._single:
            replay, path = self._single
            return replay.with_edits([change.edit(path.recording) for change in changes])

        def prepared() -> Iterator[Report]:
            for position, clock in enumerate(self.clocks):
                own = self.recording(position)
                yield Report(
                    own.graph, [change.edit(own) for change in changes], watched(own), clock.offset, clock.on_job_clock
                )

        return Replay(prepared(), len(self.clocks))

    def recorded_path(self, replay: Replay) -> Iterator[OwnPath]:
        if len(self.clocks) > 1:
            return self.parts_of(replay.run()[0], replay)
        self._single = self._single or (replay, next(self.parts_of(replay.run()[0], replay)))
        return iter(self._single[1:])

    def parts_of(self, path: Path, replay: Replay) -> Iterator[OwnPath]:
        for position in np.flatnonzero(np.bincount(path.report)).tolist():
            own = path if len(self.clocks) == 1 else path.take(path.report == position)
            yield OwnPath(self.recording(position, replay), own)
