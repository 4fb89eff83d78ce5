"""A report's ledger and graph together, with what changes and the critical path both ask of them."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from gpuledger.attribution.clock import HostClock
from gpuledger.attribution.collectives import computes, in_collective
from gpuledger.attribution.ledger import Ledger
from gpuledger.columns.intervals import Intervals
from gpuledger.columns.spans import Spans, union, union_of
from gpuledger.columns.table import Column
from gpuledger.columns.trees import ROOT
from gpuledger.replay.graph import Graph, Node
from gpuledger.replay.load import waits_for_load


def time_in_calls(ledger: Ledger) -> Spans:
    return ledger.axis.spans(Intervals(ledger.calls.thread, ledger.calls.start, ledger.calls.end))


@dataclass
class Recording:
    """Its Spans lie on the ledger's axis, which has the threads end to end."""

    ledger: Ledger
    graph: Graph
    clock: HostClock
    in_calls: Spans
    position: int  # among the run's reports
    _in_scopes: dict[bytes, Spans] = field(default_factory=dict)

    def spans(self, on_threads: Intervals) -> Spans:
        return self.ledger.axis.spans(on_threads)

    def of_calls(self, rows: Column) -> Spans:
        calls = self.ledger.calls
        return self.spans(Intervals(calls.thread, calls.start, calls.end).take(rows))

    def intervals(self, spans: Spans) -> Intervals:
        return self.ledger.axis.intervals(spans)

    @cached_property
    def threads(self) -> Column:
        """Those that have a chain."""
        return np.flatnonzero(np.bincount(self.graph.host_thread))

    @cached_property
    def steady(self) -> Spans:
        axis, count = self.ledger.axis, len(self.threads)
        start, end = (np.tile(np.clip(times, axis.origin, axis.latest), count) for times in self.graph.periods)
        return self.spans(Intervals(np.repeat(self.threads, len(self.graph.periods.start)), start, end))

    @cached_property
    def work(self) -> tuple[Column, Spans]:
        """The host's nodes between its waits, and their times."""
        graph, on_host = self.graph, slice(self.graph.first_host_node, -1)
        start, end = graph.nodes.start[on_host], graph.nodes.end[on_host]
        rows = np.flatnonzero((graph.nodes.kind[on_host] == Node.WORK) & (end > start))
        times = self.ledger.axis.along(graph.host_thread[rows], start[rows], end[rows])
        return (graph.first_host_node + rows).astype(np.int32), Spans(*times)

    @cached_property
    def without_load(self) -> Spans:
        waits = waits_for_load(self.ledger, self.clock)
        return self.spans(waits).without(self.in_calls) if len(waits.start) else self.spans(waits)

    def in_own_code(self, spans: Spans) -> Spans:
        return spans.without(self.without_load).without(self.in_calls)

    @cached_property
    def _lent(self) -> tuple[Intervals, Column]:
        """The visits of helpers while the main thread was in some range, and that thread."""
        visits = self.graph.visits.take(self.graph.visits.is_awaited)
        visits = visits.take(self.clock.at(visits.main, visits.start) != ROOT)
        return Intervals(visits.thread, visits.start, visits.end), visits.main

    def in_scopes(self, is_member: Column) -> Spans:
        """A helper is in its own ranges, and in those of the thread that waits for it."""
        if is_member.all():
            return self.steady
        if (key := is_member.tobytes()) not in self._in_scopes:
            ((helper, start, end), main), own = self._lent, self.clock.stays(is_member)
            offset = self.ledger.axis.offset(main)
            rows, start, end = own.cut(start + offset, end + offset)
            lent = self.spans(Intervals(helper[rows], start - offset[rows], end - offset[rows]))
            self._in_scopes[key] = self.steady.shared_with(union_of([own, lent]))
        return self._in_scopes[key]

    def as_booked(self, spans: Spans) -> list[tuple[Intervals, Column]]:
        """These, on the threads whose scopes they count in; each with the threads that really worked."""
        (helper, start, end), main = self._lent
        if not len(main):
            own = self.intervals(spans)
            return [(own, own.lane)]
        offset = self.ledger.axis.offset(helper)
        own = self.intervals(spans.without(union(start + offset, end + offset)))
        rows, start, end = spans.cut(start + offset, end + offset)
        return [(own, own.lane), (Intervals(main[rows], start - offset[rows], end - offset[rows]), helper[rows])]

    def time_by_scope(self, spans: Spans) -> Column:
        time: Column = np.sum([self.clock.time_by_scope(*booked) for booked, _ in self.as_booked(spans)], axis=0)
        return time

    @cached_property
    def wait_scope(self) -> Column:
        waits = self.graph.waits
        booked = np.append(self.ledger.calls.scope, ROOT)[waits.call]
        return np.where(booked == ROOT, self.clock.at(waits.thread, waits.start), booked)

    @cached_property
    def is_collective(self) -> Column:
        return in_collective(self.ledger)

    @cached_property
    def computes(self) -> Column:
        return computes(self.ledger)

    @cached_property
    def scope_of_path(self) -> dict[tuple[str, ...], int]:
        return {tuple(path): scope for scope, path in enumerate(self.ledger.scopes.paths)}
