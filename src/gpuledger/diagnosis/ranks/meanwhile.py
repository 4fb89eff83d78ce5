"""What a rank's GPU did in given stretches of time, and how that differs from a peer's."""

from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from gpuledger.analyses.communication.waiting import time_inside
from gpuledger.analyses.gpu.idle import parts_by_cause, split_idle_time
from gpuledger.attribution.clock import HostClock
from gpuledger.attribution.collectives import in_collective
from gpuledger.attribution.ledger import Ledger
from gpuledger.columns.grouping import sum_by
from gpuledger.columns.intervals import Intervals, disjoint, merge, parts_within, without
from gpuledger.columns.table import Column
from gpuledger.common.formatting import code, dotted, duration, scope_label
from gpuledger.formats.analysis import Difference, ScopePath
from gpuledger.formats.idle_causes import IDLE_CAUSES
from gpuledger.names.kernel_labels import kernel_labels
from gpuledger.names.recorded import LIBRARY_RANGE
from gpuledger.trace.model import KERNEL, KINDS, NONE, PEER_CALL

MOST_OF_IT = 2 / 3


class Doings(NamedTuple):
    """Scopes include their descendants, so the empty path has the sum."""

    busy: Counter[ScopePath]  # outside collectives, by the scope that launched it
    operations: Counter[str]  # by a kernel's label, or the kind of any other operation
    idle: Counter[ScopePath]  # by the scope that the host was in
    causes: Counter[str]


class Explanation(NamedTuple):
    path: list[str]
    words: str  # a clause
    differences: list[Difference]
    is_idle: bool


def doings(ledger: Ledger, process: int, device: int, start: Column, end: Column) -> Doings:
    operations, during = ledger.operations, merge(Intervals(np.zeros(len(start), np.int32), start, end))[0]
    if device == NONE:
        events = ledger.host_events.take(ledger.process_of(ledger.host_events.thread) == process)
        calls = events.take(events.kind == PEER_CALL)
        own_code = without(during, Intervals(np.zeros(len(calls), np.int32), calls.start, calls.end))
        by_scope = HostClock(ledger).time_by_scope(np.full(len(own_code.start), calls.thread[0]), *own_code[1:])
        return Doings(Counter(), Counter(), _by_path(ledger, by_scope), Counter())
    is_own = (operations.process == process) & (operations.device == device)
    own = operations.take(np.flatnonzero(is_own & operations.timed & ~in_collective(ledger)))
    time = time_inside(disjoint(Intervals(np.zeros(len(own), np.int32), own.start, own.end)), during)
    labels = kernel_labels(ledger.kernels.rows())
    names = [*map(labels.get, ledger.kernels.name), *(f"({kind}s)" for kind in KINDS)]
    by_name = sum_by(
        np.where(own.kind == KERNEL, own.kernel, len(ledger.kernels) + own.kind.astype(int)), time, len(names)
    )

    idle = split_idle_time(ledger)
    gaps = idle.gaps.take(is_own[idle.gaps.operation])
    by_scope, causes = np.zeros(len(ledger.scopes), np.int64), Counter[str]()
    for cause, (since, until) in parts_by_cause(gaps).items():
        parts, rows = parts_within(Intervals(np.zeros(len(gaps), np.int32), since, until), during)
        by_scope += idle.clock.time_by_scope(gaps.thread[rows], parts.start, parts.end)
        causes[cause] = int(parts.lengths().sum())
    return Doings(
        _by_path(ledger, sum_by(own.scope, time, len(ledger.scopes))),
        Counter({str(name): amount for name, amount in zip(names, by_name.tolist(), strict=True) if amount}),
        _by_path(ledger, by_scope),
        causes,
    )


def _by_path(ledger: Ledger, own: Column) -> Counter[ScopePath]:
    totals = ledger.scopes.with_descendants(own)
    return Counter({tuple(ledger.scopes.paths[scope]): int(totals[scope]) for scope in np.flatnonzero(totals)})


def innermost_holding(totals: Mapping[ScopePath, int], share: float = MOST_OF_IT) -> ScopePath:
    """Of the user's own scopes. `totals` include descendants."""
    holding = [path for path, amount in totals.items() if amount >= share * totals.get((), 0) > 0]
    own = [path for path in holding if not any(map(LIBRARY_RANGE.match, path))]
    return max(own, key=lambda path: (len(path), totals[path]), default=())


def explain(late: Doings, peer: Doings, peer_name: str, lateness_ns: int) -> Explanation:
    more_work, more_idle = late.busy - peer.busy, late.idle - peer.idle
    is_idle = more_idle[()] > more_work[()]
    excess, own, theirs = (more_idle, late.idle, peer.idle) if is_idle else (more_work, late.busy, peer.busy)
    if excess[()] < (1 - MOST_OF_IT) * lateness_ns:
        return Explanation([], f"neither its GPU's work nor its idle time differs much from {peer_name}'s", [], False)
    path = innermost_holding(excess)
    where = f" in {code(scope_label(path, 70))}" if path else ""
    times = f"{duration(own[path])}{where}, against {duration(theirs[path])} on {peer_name}"
    differences = [Difference(kind="scope", name=dotted(path), slowest_ns=own[path], typical_ns=theirs[path])] * bool(
        path
    )
    own_parts, their_parts = (late.causes, peer.causes) if is_idle else (late.operations, peer.operations)
    largest = (own_parts - their_parts).most_common(3)
    differences += [
        Difference(
            kind="idle" if is_idle else "kernel", name=name, slowest_ns=own_parts[name], typical_ns=their_parts[name]
        )
        for name, _ in largest
    ]
    if not largest:
        return Explanation(list(path), f"its host worked for {times}", differences, is_idle)
    name, amount = largest[0]
    if is_idle:
        words = f"its GPU was idle for {times}, mostly because {IDLE_CAUSES[name].reason}"
    elif amount >= MOST_OF_IT * excess[()]:
        words = f"its GPU worked for {times}; the difference is mostly in {code(name)}"
    else:
        words = f"its GPU worked for {times}; the difference is spread over many kernels, led by {code(name)}"
    return Explanation(list(path), words, differences, is_idle)
