"""Says what kind of time each part of a report's critical path is, and whose."""

from dataclasses import dataclass, replace
from enum import IntEnum
from functools import cached_property

import numpy as np

from gpuledger.attribution.launches import is_call, of_launch
from gpuledger.attribution.ledger import Ledger
from gpuledger.columns.grouping import sum_by
from gpuledger.columns.intervals import Intervals
from gpuledger.columns.spans import Spans, union
from gpuledger.columns.table import Column, Int8, Int32, Int64, Table, stacked
from gpuledger.columns.trees import ROOT
from gpuledger.replay.edges.waits import Wait
from gpuledger.replay.edits import Edit
from gpuledger.replay.graph import Node
from gpuledger.replay.links import LONGEST_LATENCY_NS, Link
from gpuledger.replay.recording import Recording
from gpuledger.replay.replaying import Path
from gpuledger.trace.model import FIRST_UNIFIED_DIRECTION, NONE, CallKind


class Kind(IntEnum):
    """In lower case, these are the kinds of analysis.json."""

    HOST = 0
    CALL = 1
    KERNEL = 2
    TRANSFER = 3
    COMMUNICATION = 4
    LATENCY = 5
    NO_LOAD = 6
    UNEXPLAINED = 7


@dataclass(frozen=True, eq=False)
class Pieces(Table):
    kind: Int8
    start: Int64
    end: Int64
    time: Int64  # without start-up, and after the change
    scope: Int32
    operation: Int32  # the one that runs, or that is about to; else NONE
    thread: Int32  # or NONE

    def process(self, ledger: Ledger) -> Column:
        return of_launch(ledger.operations.process, self.operation, np.maximum(ledger.process_of(self.thread), 0))


@dataclass
class OwnPath:
    """The part of the critical path that lies in one report."""

    recording: Recording
    path: Path

    @cached_property
    def node_kind(self) -> Column:
        kind: Column = self.recording.graph.nodes.kind[self.path.node]
        return kind

    @cached_property
    def row(self) -> Column:
        row: Column = self.recording.graph.nodes.row[self.path.node]
        return row

    def threads_of(self, steps: Column) -> Column:
        graph = self.recording.graph
        thread: Column = graph.host_thread[self.path.node[steps] - graph.first_host_node]
        return thread

    def spans_of(self, steps: Column) -> Spans:
        """The steady time of these steps of the host."""
        own = Intervals(self.threads_of(steps), self.path.start[steps], self.path.end[steps])
        return self.recording.spans(own).shared_with(self.recording.steady)

    @cached_property
    def _between_waits(self) -> Spans:
        return self.spans_of(np.flatnonzero(self.node_kind == Node.WORK))

    @cached_property
    def working(self) -> Spans:
        """The host's time between its waits, in its own code or in calls."""
        return self._between_waits.without(self.recording.without_load)

    @cached_property
    def without_load(self) -> Spans:
        return self._between_waits.shared_with(self.recording.without_load)

    def _work_by_scope(self, spans: Spans) -> Column:
        """Of a part of `working`, with a row for each kind."""
        time = np.zeros((len(Kind), len(self.recording.ledger.scopes)), np.int64)
        by_scope, in_calls = self.recording.time_by_scope, self.recording.in_calls
        time[Kind.CALL] = by_scope(spans.shared_with(in_calls))
        time[Kind.HOST] = by_scope(spans) - time[Kind.CALL]
        return time

    @cached_property
    def others(self) -> Pieces:
        """Every lead, operation and return from a wait."""
        ledger, graph, path = self.recording.ledger, self.recording.graph, self.path
        step = np.flatnonzero((self.node_kind != Node.WORK) | (path.lead > 0))
        path, row, node_kind = path.take(step), self.row[step], self.node_kind[step]
        is_wait, is_host = node_kind == Node.WAIT, np.isin(node_kind, (Node.WAIT, Node.WORK))
        operation, thread = np.where(is_host, NONE, row), np.full(len(step), NONE)
        thread[is_host], scope = self.threads_of(step[is_host]), np.append(ledger.operations.scope, ROOT)[operation]
        scope[is_wait] = self.recording.wait_scope[row[is_wait]]

        body = np.full(len(step), Kind.TRANSFER)
        body[np.append(self.recording.computes, False)[operation]] = Kind.KERNEL
        body[np.append(self.recording.is_collective, False)[operation]] = Kind.COMMUNICATION
        waits, is_short = graph.waits.take(row[is_wait]), graph.nodes.length[path.node[is_wait]] <= LONGEST_LATENCY_NS
        only_waits = (waits.kind == Wait.SYNC) & of_launch(is_call(ledger, CallKind.SYNC), waits.call, False)
        body[is_wait] = np.select(
            [waits.kind == Wait.FOR_PEERS, is_short & (path.via[is_wait] != Link.ORDER), only_waits & ~is_short],
            [Kind.COMMUNICATION, Kind.LATENCY, Kind.UNEXPLAINED],
            Kind.CALL,
        )
        lead = np.where(path.lead <= LONGEST_LATENCY_NS, Kind.LATENCY, Kind.UNEXPLAINED)
        long = np.flatnonzero(lead == Kind.UNEXPLAINED)
        lead[long] = self._long_leads(path.take(long), operation[long])
        has_body = node_kind != Node.WORK
        leads = Pieces(lead, path.since, path.start, path.lead, scope, operation, thread)
        bodies = Pieces(body, path.start, path.end, path.length * has_body, scope, operation, thread)
        return stacked([leads.take(leads.time > 0), bodies.take(bodies.time > 0)])

    def _long_leads(self, path: Path, operation: Column) -> Column:
        """The driver stages a blocking copy before it begins, and a migration holds up what needs its pages."""
        operations, waits = self.recording.ledger.operations, self.recording.graph.waits
        is_staged = (operation != NONE) & np.isin(
            of_launch(operations.launch, operation, NONE), waits.call[waits.kind == Wait.COPY]
        )
        migrates = (operations.direction >= FIRST_UNIFIED_DIRECTION) & operations.timed
        migrating = union(operations.start[migrates], operations.end[migrates]).within(path.since, path.start)
        return np.select([2 * migrating >= path.lead, is_staged], [Kind.TRANSFER, Kind.CALL], Kind.UNEXPLAINED)

    def time_by_scope(self, edit: Edit | None = None) -> Column:
        """With a row for each kind. `edit` is the change that this is the path of."""
        others, working, size = self.others, self.working, len(self.recording.ledger.scopes)
        time = sum_by(others.kind.astype(np.int64) * size + others.scope, others.time, len(Kind) * size)
        time = time.reshape(-1, size)
        layers = edit.thinned if edit else ()
        gone = [(1 - left) * self._work_by_scope(working.shared_with(spans)) for spans, left in layers]
        work = self._work_by_scope(working)
        work[Kind.NO_LOAD] = self.recording.time_by_scope(self.without_load)
        work = work - sum(gone)
        if edit and work.any():
            # Rounding apart, this changes nothing: the replay has the last word on the sum.
            running = np.cumsum(work)
            running = running / running[-1] * self.path.length.sum(where=self.node_kind == Node.WORK)
            work = np.diff(np.rint(running), prepend=0).reshape(time.shape)
        whole: Column = time + work.astype(np.int64)
        return whole

    def pieces(self) -> Pieces:
        """All of the recorded path, in order, cut at every edge of a scope and around start-up."""
        recording, others = self.recording, self.others
        rows, start, end = recording.graph.periods.cut(others.start, others.end)
        parts = [replace(others.take(rows), start=start, end=end, time=end - start)]
        in_calls = self.working.shared_with(recording.in_calls)
        work = {Kind.HOST: recording.in_own_code(self.working), Kind.CALL: in_calls, Kind.NO_LOAD: self.without_load}
        for kind, spans in work.items():
            for booked, thread in recording.as_booked(spans):
                rows, scope, start, end = recording.clock.split(*booked)
                parts.append(
                    Pieces(
                        np.full(len(rows), kind), start, end, end - start, scope, np.full(len(rows), NONE), thread[rows]
                    )
                )
        # A column at a time, since there can be several pieces for each range of the trace.
        columns = [part.columns() for part in parts]
        parts.clear()
        order = np.argsort(np.concatenate([own["start"] for own in columns]), kind="stable")
        return Pieces(**{name: np.concatenate([own.pop(name) for own in columns])[order] for name in list(columns[0])})
