"""What every diagnosis may look at: one report's ledger, its graph, and its critical path."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from gpuledger.analyses.groundwork import Groundwork
from gpuledger.analyses.host.activity import host_activity
from gpuledger.attribution.clock import HostClock
from gpuledger.columns.grouping import sum_by
from gpuledger.columns.intervals import Intervals, disjoint
from gpuledger.columns.lookup import Lookup
from gpuledger.columns.spans import Spans
from gpuledger.columns.table import Column
from gpuledger.common.formatting import code, counted, duration, percent, rename_setting
from gpuledger.diagnosis import blame
from gpuledger.diagnosis.examples import choose_example, finish_times
from gpuledger.diagnosis.places import Place, Places
from gpuledger.diagnosis.proposals import Proposal
from gpuledger.formats.analysis import HostActivity, Marked
from gpuledger.names.kernel_labels import identity
from gpuledger.replay.graph import Node
from gpuledger.replay.pieces import OwnPath
from gpuledger.trace.model import KERNEL


class Moments(NamedTuple):
    times: Intervals  # when a finding's time passed, with a lane for each process
    blame: blame.Blame
    marked: Marked


@dataclass
class Evidence:
    """A `step` is a row of the critical path."""

    groundwork: Groundwork
    critical: OwnPath

    def __post_init__(self) -> None:
        self.recording, self.path = self.critical.recording, self.critical.path
        self.ledger, self.graph, self.steady = self.recording.ledger, self.recording.graph, self.groundwork.steady
        self.operations, self.limits = self.ledger.operations, self.groundwork.settings.thresholds
        self.places, self.window_ns = Places(self.ledger.scopes, self.groundwork.stages), self.graph.periods.total()

    @cached_property
    def operation_steps(self) -> Column:
        return np.flatnonzero(self.critical.node_kind == Node.OPERATION)

    @cached_property
    def critical_ns(self) -> Column:
        """For each operation, its time on the critical path."""
        steps = self.operation_steps
        return sum_by(self.critical.row[steps], self.path.length[steps], len(self.operations))

    @cached_property
    def is_kernel(self) -> Column:
        """For each operation, whether it is a kernel of the steady state. A collective may only be waiting."""
        chosen: Column = (self.operations.kind == KERNEL) & self.steady.is_steady & ~self.recording.is_collective
        return chosen

    @cached_property
    def kernel_identities(self) -> list[str]:
        return list(map(identity, self.ledger.kernels.name))

    @cached_property
    def loaded_ns(self) -> int:
        """The steady state, less a server's waiting for requests."""
        return self.window_ns - self.critical.without_load.total()

    @cached_property
    def kernel_busy_ns(self) -> int:
        """On the GPU with the most."""
        operations = self.operations
        running = disjoint(Intervals(operations.device, operations.start, operations.end).take(self.is_kernel))
        return int(
            sum_by(running.lane, self.graph.periods.within(running.start, running.end), len(self.ledger.devices)).max()
        )

    def floor(self, share: float, of_ns: int) -> int:
        return max(self.limits.min_gain_ns, int(share * of_ns), 1)

    @property
    def idle_floor(self) -> int:
        return self.floor(self.limits.min_share, self.loaded_ns)

    @property
    def transfer_floor(self) -> int:
        return self.floor(self.limits.min_transfer_share, int(self.steady.busy_ns.max()))

    def by_scope(self, scope: Column, values: Column | int) -> Column:
        return sum_by(scope, values, len(self.ledger.scopes))

    def of_operations(self, rows: Column) -> dict[str, Column]:
        own = self.operations
        amounts = {"count": own.count, "bytes": own.bytes, "cumulative_ns": own.duration}
        return {name: self.by_scope(own.scope[rows], values[rows]) for name, values in amounts.items()}

    def host_during(self, spans: Spans) -> list[HostActivity]:
        return host_activity(self.ledger, self.recording.intervals(spans))

    def in_steps(self, spans: Spans) -> str:
        """`, in 3 of 120 steps`; empty if there are none."""
        iterations, (thread, start, _) = self.ledger.iterations, self.recording.intervals(spans)
        if not len(iterations):
            return ""
        rows = Lookup(iterations.process, iterations.start).last(self.ledger.process_of(thread), start)
        return f", in {len(np.unique(iterations.index[rows])):,} of {counted(int(iterations.index.max()) + 1, 'step')}"

    def share(self, time: int) -> str:
        return f"{duration(time)} ({percent(time, self.window_ns)} of the steady state)"

    def while_running(self, rows: Column) -> Moments:
        """Of these operations."""
        running = Intervals(self.operations.process, self.operations.start, self.operations.end).take(rows)
        return Moments(running, blame.of_operations(self.ledger, rows), "operations")

    def while_working(self, spans: Spans, culprit: blame.Blame | None = None) -> Moments:
        """Of these stretches of the host. Without a `culprit`, it is the code that ran in them."""
        on_threads = self.recording.intervals(spans)
        working = on_threads._replace(lane=self.ledger.process_of(on_threads.lane))
        return Moments(working, culprit or blame.of_host_time(self.ledger, self.time_by_source(on_threads)), "host")

    @cached_property
    def _source_clock(self) -> HostClock | None:
        return blame.source_clock(self.ledger)

    def time_by_source(self, on_threads: Intervals) -> Column:
        return blame.time_by_source(self._source_clock, on_threads)

    @cached_property
    def finish_times(self) -> Column:
        return finish_times(self.ledger)

    def propose(self, name: str, place: Place, moments: Moments, **fields: Any) -> Proposal:
        """`fields` are the rest of a Proposal's."""
        proposal = Proposal(
            code=name, path=place.path, seen_ns=place.time_ns, evidence=place.amounts, blame=moments.blame, **fields
        )
        renames = [rule for rule in self.groundwork.stages.renames if rule["name"] in place.path[-1:]]
        for rule in renames:
            whole = f"{rule['instances']:,} numbered ranges as one, of {duration(rule['host_ns'])} in all"
            proposal.observation += f" This finding counts {whole}."
            proposal.next_step += f" To make them one scope, set {code(rename_setting(renames), 2000)}."
        proposal.example = choose_example(self.ledger, name, moments.times, moments.marked, self.finish_times)
        return proposal
