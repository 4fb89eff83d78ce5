"""Rules that name what bounds a workload. Each gives an upper bound on the time that fixing it could save."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from gpuledger.analyses.host_costs import OverlongSyncs
from gpuledger.analyses.idle import IdleTime
from gpuledger.analyses.iterations import by_process, iteration_scope, summarize
from gpuledger.attribution.ledger import BookedOperations, Ledger
from gpuledger.columns.grouping import sum_by
from gpuledger.columns.intervals import Intervals, within
from gpuledger.columns.table import Column
from gpuledger.columns.trees import ROOT
from gpuledger.common.formatting import counted, duration, percent, size
from gpuledger.config.analysis import Thresholds
from gpuledger.formats.analysis import Finding, Iteration, Window
from gpuledger.trace.model import FIRST_UNIFIED_DIRECTION, KERNEL, NONE, PAGEABLE, TRANSFER
from gpuledger.trace.names import FRAMEWORK_RANGE

# A finding moves down to the children that would earn it themselves, once they hold this much of it.
CONCENTRATED = 2 / 3
NEXT_STEPS = {
    "host_bound": "Make this host work faster, or overlap it with the GPU: prefetch in other threads or processes.",
    "dispatch_bound": "Fuse these kernels, give each one more work, or replay them as a CUDA graph.",
    "small_transfers": "Pack the values into one buffer and copy once, or keep them on the GPU.",
    "pageable_transfers": "Pin the host memory (`cudaMallocHost`, `pin_memory=True`) and copy asynchronously.",
    "sync_stall": "Wait less often or later: queue the next work first, and read results back in batches.",
    "unified_memory_migration": "Prefetch with `cudaMemPrefetchAsync`, or use device memory and explicit copies.",
    "unstable_iterations": "Look for allocation, compilation or I/O in the slow ones. If early, raise `warmup`.",
}
Amounts = dict[str, int]


@dataclass
class _Evidence:
    ledger: Ledger
    idle: IdleTime
    window: Window
    limits: Thresholds
    overlong_syncs: OverlongSyncs
    # For each operation:
    measured: Column
    dispatch_gap: Column  # the idle time before it, if that was short

    @property
    def operations(self) -> BookedOperations:
        return self.ledger.operations

    def by_scope(self, scope: Column, **amounts: Column) -> dict[str, Column]:
        return {name: sum_by(scope, values, len(self.ledger.scopes)) for name, values in amounts.items()}

    def of_operations(self, chosen: Column, gain: Column) -> dict[str, Column]:
        rows = np.flatnonzero(chosen & self.measured)
        amounts = {"count": self.operations.count[rows], "bytes": self.operations.bytes[rows]}
        amounts |= {"gain_ns": gain[rows], "cumulative_ns": self.operations.duration[rows]}
        return self.by_scope(self.operations.scope[rows], **amounts)

    def idle_floor(self) -> int:
        return max(self.limits.min_gain_ns, int(self.limits.min_share * self.window["window_ns"]), 1)

    def transfer_floor(self) -> int:
        return max(self.limits.min_gain_ns, int(self.limits.min_transfer_share * self.window["busy_ns"]), 1)

    def places(self, own: dict[str, Column], **floors: int) -> Iterator[tuple[int, Amounts]]:
        """The most specific scopes whose amounts reach the floors. No amount is reported in two of them."""
        tree = self.ledger.scopes
        totals = {name: tree.with_descendants(values) for name, values in own.items()}
        qualifies = np.logical_and.reduce([totals[name] >= floor for name, floor in floors.items()])
        pending = [ROOT] if qualifies[ROOT] else []
        while pending:
            scope = pending.pop()
            children = [child for child in tree.children(scope) if qualifies[child]]
            if scope != ROOT:
                children = [child for child in children if not FRAMEWORK_RANGE.match(tree.paths[child][-1])]
            if totals["gain_ns"][children].sum() < CONCENTRATED * totals["gain_ns"][scope]:
                children = []
            pending += children
            rest = {name: int(values[scope] - values[children].sum()) for name, values in totals.items()}
            if all(rest[name] >= floor for name, floor in floors.items()):
                yield scope, rest | ({"outside_ranges_ns": int(own["gain_ns"][ROOT])} if scope == ROOT else {})

    def finding(self, code: str, scope: int, amounts: Amounts, message: str, *limits: str) -> Finding:
        return _finding(
            self.ledger, self.limits, code, scope, amounts | {"window_ns": self.window["window_ns"]}, message, limits
        )

    def share(self, amounts: Amounts) -> str:
        return f"{duration(amounts['gain_ns'])} ({percent(amounts['gain_ns'], self.window['window_ns'])} of the window)"


def _finding(
    ledger: Ledger, limits: Thresholds, code: str, scope: int, amounts: Amounts, message: str, used: tuple[str, ...]
) -> Finding:
    return Finding(
        code=code,
        path=ledger.scopes.paths[scope],
        message=message,
        gain_ns=amounts["gain_ns"],
        evidence={name: value for name, value in amounts.items() if name != "gain_ns"},
        threshold={name: getattr(limits, name) for name in (*used, "min_gain_ns")},
        next_step=NEXT_STEPS[code],
    )


def find_bottlenecks(
    ledger: Ledger,
    idle: IdleTime,
    window: Window | None,
    iterations: list[Iteration],
    overlong: OverlongSyncs,
    limits: Thresholds,
) -> list[Finding]:
    findings = list(_unstable_iterations(ledger, iterations, limits))
    if window:
        gap = idle.gaps.end - idle.gaps.start
        dispatch_gap = np.zeros(len(ledger.operations), np.int64)
        dispatch_gap[idle.gaps.operation] = np.where(gap <= limits.dispatch_gap_ns, gap, 0)
        evidence = _Evidence(
            ledger, idle, window, limits, overlong, ledger.operations.start >= idle.since, dispatch_gap
        )
        for rule in (_host_bound, _dispatch_bound, _small_transfers, _pageable_transfers, _sync_stall, _migrations):
            findings += rule(evidence)
    return sorted(findings, key=lambda finding: (-finding["gain_ns"], finding["code"], finding["path"]))


def _is_short_kernel(evidence: _Evidence) -> Column:
    is_short = evidence.operations.duration <= evidence.limits.short_kernel_ns
    return np.where(evidence.operations.kind == KERNEL, is_short, False)


def _is_transfer(evidence: _Evidence, small: bool) -> Column:
    is_small = evidence.operations.bytes <= evidence.limits.small_transfer_bytes
    is_explicit = evidence.operations.direction < FIRST_UNIFIED_DIRECTION
    return np.where(evidence.operations.kind == TRANSFER, is_explicit & (is_small == small), False)


def _host_bound(evidence: _Evidence) -> Iterator[Finding]:
    gaps, calls = evidence.idle.gaps, evidence.ledger.calls
    operation = gaps.operation
    # Short gaps are the other rules' business where they follow a sync or lead to a small operation.
    is_small = (_is_short_kernel(evidence) | _is_transfer(evidence, small=True))[operation]
    is_work = (evidence.dispatch_gap[operation] == 0) | (~is_small & (gaps.wait == NONE))
    launch_start = calls.start[evidence.operations.launch[operation]]
    until = np.where(evidence.operations.kind[operation] == TRANSFER, launch_start, gaps.queued_from)
    until = np.minimum(until, gaps.queued_from)
    working = Intervals(gaps.thread, gaps.wait_end, until).take(is_work & (until > gaps.wait_end))
    own = evidence.idle.clock.time_by_scope(*working)
    # A sync can begin just after a short parent kernel has ended, and wait for its unrecorded children.
    syncs, length = evidence.overlong_syncs
    if len(syncs):
        waiting = within(working, Intervals(calls.thread[syncs], calls.end[syncs] - length, calls.end[syncs]))
        own -= evidence.idle.clock.time_by_scope(*waiting)
    for scope, amounts in evidence.places({"gain_ns": own, "idle_ns": own}, gain_ns=evidence.idle_floor()):
        message = f"The GPU had nothing to do for {evidence.share(amounts)} while the host worked."
        yield evidence.finding("host_bound", scope, amounts, message, "min_share")


def _dispatch_bound(evidence: _Evidence) -> Iterator[Finding]:
    gaps = evidence.idle.gaps
    found_queue_empty = np.zeros(len(evidence.measured), bool)
    found_queue_empty[gaps.operation] = gaps.queued_from > gaps.start
    chosen = _is_short_kernel(evidence) & found_queue_empty & (evidence.dispatch_gap > 0)
    own = evidence.of_operations(chosen, evidence.dispatch_gap)
    del own["bytes"]
    for scope, amounts in evidence.places(own, gain_ns=evidence.idle_floor(), count=evidence.limits.min_short_kernels):
        message = (
            f"{counted(amounts['count'], 'short kernel')}, {duration(amounts['cumulative_ns'] / amounts['count'])} "
            f"each on average, found the queue empty. The GPU waited {evidence.share(amounts)} for their launches."
        )
        limits = "min_share", "min_short_kernels", "short_kernel_ns", "dispatch_gap_ns"
        yield evidence.finding("dispatch_bound", scope, amounts, message, *limits)


def _small_transfers(evidence: _Evidence) -> Iterator[Finding]:
    chosen = _is_transfer(evidence, small=True) & (evidence.operations.count == 1)  # a batch is the remedy
    own = evidence.of_operations(chosen, evidence.operations.duration + evidence.dispatch_gap)
    floors = {"gain_ns": evidence.transfer_floor(), "count": evidence.limits.min_small_transfers}
    for scope, amounts in evidence.places(own, **floors):
        message = (
            f"{counted(amounts['count'], 'transfer')} of {size(amounts['bytes'] / amounts['count'])} on average took "
            f"{evidence.share(amounts)}, with the gaps before them."
        )
        limits = "min_transfer_share", "min_small_transfers", "small_transfer_bytes"
        yield evidence.finding("small_transfers", scope, amounts, message, *limits)


def _pageable_transfers(evidence: _Evidence) -> Iterator[Finding]:
    is_pageable = (evidence.operations.src_memory == PAGEABLE) | (evidence.operations.dst_memory == PAGEABLE)
    # The driver stages a pageable copy inside its call, while the GPU may stand idle.
    gaps, staging = evidence.idle.gaps, np.zeros(len(is_pageable), np.int64)
    called = evidence.ledger.calls.start[evidence.operations.launch[gaps.operation]]
    staging[gaps.operation] = np.maximum(gaps.end - np.maximum(called, gaps.start), 0)
    own = evidence.of_operations(
        _is_transfer(evidence, small=False) & is_pageable, evidence.operations.duration + staging
    )
    for scope, amounts in evidence.places(
        own, gain_ns=evidence.transfer_floor(), bytes=evidence.limits.min_pageable_bytes
    ):
        message = (
            f"{counted(amounts['count'], 'transfer')} moved {size(amounts['bytes'])} through pageable host memory in "
            f"{evidence.share(amounts)}. Such copies are slower and block the host."
        )
        yield evidence.finding(
            "pageable_transfers", scope, amounts, message, "min_transfer_share", "min_pageable_bytes"
        )


def _sync_stall(evidence: _Evidence) -> Iterator[Finding]:
    gaps, calls = evidence.idle.gaps.take(np.flatnonzero(evidence.idle.gaps.wait != NONE)), evidence.ledger.calls
    stalled = sum_by(gaps.wait, gaps.sync_end - gaps.start, len(calls))
    # A sync returns when the GPU is done. While one goes on long after that seems so, the GPU does unrecorded work.
    overlong, length = evidence.overlong_syncs
    stalled[overlong] = np.maximum(stalled[overlong] - length, 0)
    waits = np.flatnonzero(stalled)
    blocked = calls.end[waits] - calls.start[waits]
    own = evidence.by_scope(calls.scope[waits], gain_ns=stalled[waits], count=np.ones_like(waits), blocked_ns=blocked)
    for scope, amounts in evidence.places(own, gain_ns=evidence.idle_floor(), count=evidence.limits.min_syncs):
        message = (
            f"The host waited for the GPU {counted(amounts['count'], 'time')}, in a sync or a blocking copy. "
            f"That drained the queue and left the GPU idle for {evidence.share(amounts)}."
        )
        yield evidence.finding("sync_stall", scope, amounts, message, "min_share", "min_syncs")


def _migrations(evidence: _Evidence) -> Iterator[Finding]:
    rows = np.flatnonzero((evidence.operations.direction >= FIRST_UNIFIED_DIRECTION) & evidence.measured)
    if not rows.size:
        return
    # A migration has no launch. It is shown with the kernel that was running, whose page fault likely caused it.
    kernels = np.flatnonzero(evidence.operations.kind == KERNEL)
    start, scope = evidence.operations.start, np.full(len(rows), ROOT)
    if kernels.size:
        latest = kernels[np.maximum(np.searchsorted(start[kernels], start[rows], "right") - 1, 0)]
        is_running = (start[latest] <= start[rows]) & (start[rows] < evidence.operations.end[latest])
        is_running &= evidence.operations.process[latest] == evidence.operations.process[rows]
        scope = np.where(is_running, evidence.operations.scope[latest], ROOT)
    migrations = evidence.operations.take(rows)
    own = evidence.by_scope(scope, gain_ns=migrations.duration, count=migrations.count, bytes=migrations.bytes)
    for place, amounts in evidence.places(own, gain_ns=evidence.transfer_floor()):
        message = (
            f"{counted(amounts['count'], 'unified-memory migration')} moved {size(amounts['bytes'])} in "
            f"{evidence.share(amounts)}. The time to handle their page faults comes on top."
        )
        yield evidence.finding("unified_memory_migration", place, amounts, message, "min_transfer_share")


def _unstable_iterations(ledger: Ledger, iterations: list[Iteration], limits: Thresholds) -> Iterator[Finding]:
    for process, own in by_process(ledger, iterations).items():
        # The very first has no earlier work to overlap with, so it is often slow even when all is well.
        measured = [iteration for iteration in own if iteration["index"] and not iteration["warmup"]]
        times = [iteration["elapsed_ns"] for iteration in measured]
        spread = summarize(times)
        if spread is None or len(times) < limits.min_iterations:
            continue
        median, p95 = spread["median"], spread["p95"]
        gain = sum(max(time - median, 0) for time in times)
        if p95 >= limits.unstable_ratio * median and gain >= max(limits.min_gain_ns, 1):
            slowest = measured[times.index(spread["max"])]
            amounts = {"gain_ns": gain, "count": len(times), "median_ns": median, "p95_ns": p95}
            amounts |= {"pid": slowest["pid"], "slowest_index": slowest["index"]}
            message = (
                f"Iterations take {duration(median)} at the median but {duration(p95)} at p95. "
                f"The slowest is number {slowest['index']} of process {slowest['pid']}."
            )
            used = "unstable_ratio", "min_iterations"
            yield _finding(
                ledger, limits, "unstable_iterations", iteration_scope(ledger, process), amounts, message, used
            )
