"""What the rules share: the steady state, wall-clock gains, and the choice of the scope that a finding names."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from gpuledger.analyses.calls import QueueWaits
from gpuledger.analyses.findings.examples import choose_example, finish_times
from gpuledger.analyses.host_activity import host_activity
from gpuledger.analyses.host_costs import OverlongSyncs
from gpuledger.analyses.idle import Gaps, IdleTime
from gpuledger.analyses.numbered import Stages
from gpuledger.analyses.startup import SteadyState
from gpuledger.attribution.collectives import in_nccl
from gpuledger.attribution.ledger import BookedOperations, Ledger
from gpuledger.attribution.scopes import ScopeTree
from gpuledger.columns.grouping import max_by, min_by, sum_by
from gpuledger.columns.intervals import Intervals, disjoint
from gpuledger.columns.table import Column
from gpuledger.columns.trees import ROOT
from gpuledger.common.formatting import code, duration, percent, rename_setting
from gpuledger.config.analysis import Thresholds
from gpuledger.formats.analysis import Finding, HostActivity
from gpuledger.trace.model import KERNEL
from gpuledger.trace.names import FRAMEWORK_RANGE, LIBRARY_RANGE

# A finding moves down to the children that would earn it themselves, once they hold this much of it.
CONCENTRATED = 2 / 3
NEARLY_ALL = 0.9
# A GPU with less than this share of the busiest one's work is barely used, and its idle time holds nothing up.
LEAST_SHARE_OF_WORK = 0.05


class Place(NamedTuple):
    path: list[str]
    amounts: dict[str, int]
    scopes: Column  # for each scope, whether the finding covers it
    device: int  # the one with the most to gain
    moments: Intervals | None = None  # when its time passed, with a lane for each process

    def at(self, moments: Intervals) -> "Place":
        return self._replace(moments=moments)

    @property
    def gain_ns(self) -> int:
        return self.amounts["gain_ns"]


def most_specific(tree: ScopeTree, own: Column) -> int:
    """The innermost of the user's scopes that holds nearly all of an amount."""
    totals, scope = tree.with_descendants(own), ROOT
    while True:
        child = max(tree.children(scope), key=lambda child: int(totals[child]), default=ROOT)
        if child == ROOT or not totals[child] >= NEARLY_ALL * totals[ROOT] > 0 or LIBRARY_RANGE.match(tree.name[child]):
            return scope
        scope = child


@dataclass
class Evidence:
    """A gain is given to it as an array with a row for each device and a column for each scope."""

    ledger: Ledger
    limits: Thresholds
    idle: IdleTime
    steady: SteadyState
    stages: Stages
    overlong_syncs: OverlongSyncs
    queue_waits: QueueWaits
    category_of_kernel: Column
    labels: Mapping[str, str]

    @property
    def operations(self) -> BookedOperations:
        return self.ledger.operations

    @property
    def gaps(self) -> Gaps:
        return self.steady.gaps

    @cached_property
    def gap_device(self) -> Column:
        device: Column = self.operations.device[self.gaps.operation]
        return device

    @cached_property
    def is_kernel(self) -> Column:
        """For each operation, whether it is a kernel of the steady state. NCCL's may only be waiting."""
        chosen: Column = (self.operations.kind == KERNEL) & self.steady.is_steady & ~in_nccl(self.ledger)
        return chosen

    @cached_property
    def all_kernels_ns(self) -> int:
        """Cumulative, and with NCCL's, as in the table of kernels."""
        return int(self.operations.duration.sum(where=(self.operations.kind == KERNEL) & self.steady.is_steady))

    @cached_property
    def kernel_busy_ns(self) -> Column:
        """For each device."""
        running = disjoint(self.intervals(self.is_kernel))
        return sum_by(running.lane, running.lengths(), len(self.ledger.devices))

    @cached_property
    def kernels_overlap(self) -> bool:
        return bool(self.operations.duration.sum(where=self.is_kernel) > self.kernel_busy_ns.sum())

    def intervals(self, rows: Column) -> Intervals:
        """Of these operations, with a lane for each device."""
        return Intervals(self.operations.device, self.operations.start, self.operations.end).take(rows)

    @cached_property
    def is_in_use(self) -> Column:
        """For each device, whether its time can hold the run up."""
        counts: Column = self.steady.busy_ns >= LEAST_SHARE_OF_WORK * self.steady.busy_ns.max(initial=0)
        return counts

    @cached_property
    def _devices_at_once(self) -> float:
        if self.is_in_use.sum() <= 1:
            return 1
        lane, start, end = self.intervals(self.steady.is_steady)
        count = len(self.ledger.devices)
        in_use = Intervals(np.zeros(count, np.int8), min_by(lane, start, count), max_by(lane, end, count))
        in_use = in_use.take(self.is_in_use & (in_use.end > in_use.start))
        return float(in_use.lengths().sum() / disjoint(in_use).lengths().sum()) if len(in_use.start) else 1

    def wall_clock(self, by_device: Column) -> Column:
        """GPUs that work side by side lose their time at once, and those that take turns one after another."""
        own = by_device[self.is_in_use]
        time: Column = np.maximum(own.max(axis=0), (own.sum(axis=0) / self._devices_at_once).astype(np.int64))
        return time

    @cached_property
    def window_ns(self) -> int:
        return int(self.wall_clock(self.steady.window_ns))

    def floor(self, share: float, of_ns: Column) -> int:
        """The least gain that is this share of a time on each device."""
        return max(self.limits.min_gain_ns, int(share * self.wall_clock(of_ns)), 1)

    def idle_floor(self) -> int:
        return self.floor(self.limits.min_share, self.steady.window_ns)

    def transfer_floor(self) -> int:
        return self.floor(self.limits.min_transfer_share, self.steady.busy_ns)

    def booked(self, device: Column, scope: Column, gain: Column) -> Column:
        shape = len(self.ledger.devices), len(self.ledger.scopes)
        return sum_by(device.astype(np.int64) * shape[1] + scope, gain, shape[0] * shape[1]).reshape(shape)

    def booked_to_operations(self, rows: Column, gain: Column) -> Column:
        return self.booked(self.operations.device[rows], self.operations.scope[rows], gain)

    def booked_to_host(self, device: Column, on_threads: Intervals) -> Column:
        """To the scopes that the threads were in meanwhile."""
        gain = np.zeros((len(self.ledger.devices), len(self.ledger.scopes)), np.int64)
        for own in np.flatnonzero(np.bincount(device)):
            gain[own] = self.idle.clock.time_by_scope(*on_threads.take(device == own))
        return gain

    def by_scope(self, scope: Column, **amounts: Column | int) -> dict[str, Column]:
        return {name: sum_by(scope, values, len(self.ledger.scopes)) for name, values in amounts.items()}

    def of_operations(self, rows: Column) -> dict[str, Column]:
        own = self.operations
        return self.by_scope(
            own.scope[rows], count=own.count[rows], bytes=own.bytes[rows], cumulative_ns=own.duration[rows]
        )

    def places(self, gain: Column, own: Mapping[str, Column], **floors: int) -> Iterator[Place]:
        """The most specific scopes whose amounts reach the floors. No amount is reported in two of them."""
        tree = self.stages.tree
        if self.wall_clock(gain.sum(axis=1)) < floors["gain_ns"]:
            return
        by_device = np.array([self._by_stage(values) for values in gain])
        totals = {name: self._by_stage(values) for name, values in own.items()} | {
            "gain_ns": self.wall_clock(by_device)
        }
        qualifies = np.logical_and.reduce([totals[name] >= floor for name, floor in floors.items()])
        pending = [ROOT] if qualifies[ROOT] else []
        while pending:
            stage = pending.pop()
            children = [child for child in tree.children(stage) if qualifies[child]]
            if stage != ROOT:
                children = [child for child in children if not FRAMEWORK_RANGE.match(tree.name[child])]
            if by_device[:, children].sum() < CONCENTRATED * by_device[:, stage].sum():
                children = []
            pending += children
            place = self._place(stage, children, gain, own)
            if all(place.amounts[name] >= floor for name, floor in floors.items()):
                yield place

    def one_place(self, gain: Column, **amounts: int) -> Place:
        """For a finding about the whole run. It names the scope that holds nearly all of it, and covers them all."""
        stage = most_specific(self.stages.tree, sum_by(self.stages.of_scope, gain.sum(axis=0), len(self.stages.tree)))
        whole = self._place(ROOT, [], gain, {})
        return whole._replace(path=self._path(stage, gain), amounts=whole.amounts | amounts)

    def _by_stage(self, by_scope: Column) -> Column:
        return self.stages.tree.total(self.stages.of_scope, by_scope)

    def _place(self, stage: int, left_out: list[int], gain: Column, own: Mapping[str, Column]) -> Place:
        size, is_member = self.stages.tree.size, np.zeros(len(self.stages.tree), bool)
        for member in (stage, *left_out):
            is_member[member : member + size[member]] = member == stage
        scopes = is_member[self.stages.of_scope]
        by_device = gain[:, scopes].sum(axis=1)
        amounts = {name: int(values[scopes].sum()) for name, values in own.items()}
        amounts["gain_ns"] = int(self.wall_clock(by_device))
        if stage == ROOT:
            amounts["outside_ranges_ns"] = int(self.wall_clock(gain[:, ROOT]))
        return Place(self._path(stage, gain), amounts, scopes, int((by_device * self.is_in_use).argmax()))

    def _path(self, stage: int, gain: Column) -> list[str]:
        """Where one of the numbered scopes holds most of the gain, it is named with its number."""
        members = np.flatnonzero(self.stages.of_scope == stage)
        totals = self.ledger.scopes.with_descendants(gain.sum(axis=0))[members]
        if totals.max() >= CONCENTRATED * totals.sum():
            return self.ledger.scopes.paths[members[totals.argmax()]]
        return self.stages.tree.paths[stage]

    def host_during(self, place: Place, gap: Column, start: Column, end: Column) -> list[HostActivity]:
        """What the threads that ended these gaps did in these parts of them, on the device with the most to gain."""
        rows = np.flatnonzero((self.gap_device[gap] == place.device) & (end > start))
        thread = self.ledger.calls.thread[self.operations.launch[self.gaps.operation[gap[rows]]]]
        return host_activity(self.ledger, Intervals(thread, start[rows], end[rows]))

    def share(self, time: int) -> str:
        return f"{duration(time)} ({percent(time, self.window_ns)} of the steady state)"

    @cached_property
    def _finish_times(self) -> Column:
        return finish_times(self.ledger)

    def while_running(self, rows: Column) -> Intervals:
        """Of these operations, with a lane for each process."""
        return Intervals(self.operations.process, self.operations.start, self.operations.end).take(rows)

    def while_idle(self, gap: Column, start: Column, end: Column) -> Intervals:
        """These parts of these gaps, with a lane for each process."""
        return Intervals(self.operations.process[self.gaps.operation[gap]], start, end)

    def finding(self, name: str, place: Place, message: str, next_step: str, *limits: str) -> Finding:
        renames = [rule for rule in self.stages.renames if rule["name"] in place.path[-1:]]
        for rule in renames:
            message += (
                f" This counts {rule['instances']:,} numbered ranges as one, of {duration(rule['host_ns'])} in all."
            )
            next_step += f" To make them one scope, set {code(rename_setting(renames), 2000)}."
        evidence = place.amounts | {"window_ns": self.window_ns}
        finding = make_finding(name, place.path, evidence, message, next_step, self.limits, limits)
        if place.moments and (example := choose_example(self.ledger, name, place.moments, self._finish_times)):
            finding["example"] = example
        return finding


def make_finding(
    name: str,
    path: list[str],
    amounts: Mapping[str, int],
    message: str,
    next_step: str,
    limits: Thresholds,
    used: tuple[str, ...],
) -> Finding:
    return Finding(
        code=name,
        path=path,
        message=message,
        gain_ns=amounts["gain_ns"],
        evidence={key: value for key, value in amounts.items() if key != "gain_ns"},
        threshold={key: getattr(limits, key) for key in (*used, "min_gain_ns")},
        next_step=next_step,
    )
