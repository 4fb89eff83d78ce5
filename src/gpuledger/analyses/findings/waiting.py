"""Why the GPU waits: for the host's work, after a sync, for launches, or though work was queued."""

from collections import Counter
from collections.abc import Iterator

import numpy as np

from gpuledger.analyses.calls import launch_mask
from gpuledger.analyses.findings.advice import about_hidden_sync, about_host_work, has_os_calls
from gpuledger.analyses.findings.evidence import CONCENTRATED, Evidence, Place
from gpuledger.analyses.host_activity import in_words, spent_in_words
from gpuledger.attribution.launches import SYNC, is_call
from gpuledger.columns.grouping import positions_in, sum_by
from gpuledger.columns.intervals import Intervals, covered, joined, parts_outside
from gpuledger.columns.table import Column
from gpuledger.common.formatting import code, counted, duration, number, percent
from gpuledger.formats.analysis import Finding, HostActivity
from gpuledger.trace.model import FIRST_UNIFIED_DIRECTION, KERNEL, NONE, TRANSFER

# Work needs a few microseconds to reach the GPU. Only what was launched this long before a gap was in the queue.
IN_THE_QUEUE_NS = 20_000


def why_the_gpu_waits(evidence: Evidence) -> Iterator[Finding]:
    yield from _host_bound(evidence)
    is_explained = np.zeros(len(evidence.gaps), bool)
    if (after_each := _sync_after_every_kernel(evidence)) is None:
        yield from _sync_stall(evidence)
    else:
        yield after_each[0]
        is_explained = after_each[1]
    yield from _between_kernels(evidence, ~is_explained)


def _is_short(evidence: Evidence) -> Column:
    is_short: Column = evidence.gaps.end - evidence.gaps.start <= evidence.limits.dispatch_gap_ns
    return is_short


def _with_host(finding: Finding, activities: list[HostActivity]) -> Finding:
    finding["host"] = activities
    if activities:
        finding["message"] += f" Meanwhile the host spent {spent_in_words(activities)}."
    return finding


def _host_in_gaps(evidence: Evidence, place: Place, gap: Column, scope: Column, end: Column) -> list[HostActivity]:
    """For gaps that are booked whole to `scope`, up to `end`."""
    own = place.scopes[scope]
    return evidence.host_during(place, gap[own], evidence.gaps.start[gap[own]], end[own])


def _at_its_gaps(evidence: Evidence, place: Place, gap: Column, scope: Column, end: Column) -> Place:
    own = place.scopes[scope]
    return place.at(evidence.while_idle(gap[own], evidence.gaps.start[gap[own]], end[own]))


def _host_work(evidence: Evidence) -> tuple[Intervals, Column]:
    """The parts of gaps in which the host worked, on its threads; and each part's gap."""
    gaps, operations, calls, limits = evidence.gaps, evidence.operations, evidence.ledger.calls, evidence.limits
    kind = operations.kind[gaps.operation]
    # Short gaps are the other rules' business where they follow a sync or lead to a small operation.
    is_small = (kind == KERNEL) & (operations.duration[gaps.operation] <= limits.short_kernel_ns)
    is_small |= (kind == TRANSFER) & (operations.bytes[gaps.operation] <= limits.small_transfer_bytes)
    is_small &= operations.direction[gaps.operation] < FIRST_UNIFIED_DIRECTION
    gap = np.flatnonzero(~_is_short(evidence) | (~is_small & (gaps.wait == NONE)))
    gap = gap[gaps.queued_from[gap] > gaps.wait_end[gap]]
    # Meanwhile the host can wait for another GPU, or for a short parent kernel's unrecorded children.
    waits = np.concatenate([np.flatnonzero(calls.wait == SYNC), evidence.queue_waits.calls])
    not_work = joined(Intervals(calls.thread, calls.start, calls.end).take(waits), evidence.steady.one_offs)
    working, rows = parts_outside(Intervals(gaps.thread[gap], gaps.wait_end[gap], gaps.queued_from[gap]), not_work)
    return working, gap[rows]


def _host_bound(evidence: Evidence) -> Iterator[Finding]:
    gaps, (working, gap) = evidence.gaps, _host_work(evidence)
    gain = evidence.booked_to_host(evidence.gap_device[gap], working)
    for place in evidence.places(gain, {"idle_ns": gain.sum(axis=0)}, gain_ns=evidence.idle_floor()):
        rows, start, end = evidence.idle.clock.time_in(place.scopes, *working)
        activities = evidence.host_during(place, gap[rows], start, end)
        place = place.at(evidence.while_idle(gap[rows], start, end))
        advice = about_host_work(evidence.ledger, place, activities)
        message = f"The GPU had nothing to do for {evidence.share(place.gain_ns)}."
        finding = _with_host(evidence.finding("host_bound", place, message, advice.next_step, "min_share"), activities)
        if activities[0]["kind"] == "own_code" and not has_os_calls(evidence.ledger):
            finding["message"] += " That includes any waiting, since OS calls were not traced."
        finding["message"] += _about_the_device(evidence, gain[:, place.scopes].sum(axis=1), gap[rows])
        hidden = np.maximum(np.minimum(end, gaps.sync_end[gap[rows]]) - start, 0).sum()
        if 2 * hidden >= (end - start).sum():
            finding["message"] += " Just before, it waited for the GPU, so the two take turns."
            finding["next_step"] += " Doing it before that wait, and not after, would hide most of it."
        if helper := _about_the_helper(evidence, gap[rows], start, end):
            finding["message"] += f" {helper} The times above are that thread's."
        named = activities[0]["kind"] != "own_code" and f"Mostly in {in_words(activities[0])}."
        if cause := advice.cause or helper or named:
            finding["cause"] = cause
        yield finding


def _about_the_device(evidence: Evidence, by_device: Column, gap: Column) -> str:
    """Where one of several GPUs has most of the idle time."""
    device = int(by_device.argmax())
    if evidence.is_in_use.sum() < 2 or by_device[device] < CONCENTRATED * by_device.sum():
        return ""
    users = evidence.operations.process[evidence.gaps.operation[gap[evidence.gap_device[gap] == device]]]
    pid = evidence.ledger.processes.pid[np.bincount(users).argmax()]
    return f" Most of it is on GPU {evidence.ledger.devices.number[device]}, in process {pid}."


def _about_the_helper(evidence: Evidence, gap: Column, start: Column, end: Column) -> str:
    """A gap is booked to the thread that is in an iteration, which may only be waiting for the one that launches."""
    ledger = evidence.ledger
    thread = ledger.calls.thread[evidence.operations.launch[evidence.gaps.operation[gap]]]
    is_helper = thread != evidence.gaps.thread[gap]
    if (end - start).sum(where=is_helper) < CONCENTRATED * (end - start).sum():
        return ""
    time = evidence.idle.clock.time_by_scope(thread[is_helper], start[is_helper], end[is_helper])
    by_name = Counter[str]()
    for scope in np.flatnonzero(time):
        by_name[ledger.scopes.name[scope]] += int(time[scope])
    name, most = by_name.most_common(1)[0]
    where = f", which was mostly in {code(name)}" if name and 2 * most > by_name.total() else ""
    return f"The next work came from another thread{where}."


def _sync_stall(evidence: Evidence) -> Iterator[Finding]:
    gaps, calls = evidence.gaps, evidence.ledger.calls
    # Where the host goes on to work for long, that work is what the GPU waits for.
    gap = np.flatnonzero((gaps.wait != NONE) & (gaps.queued_from - gaps.wait_end <= evidence.limits.long_work_ns))
    stalled = _less_unrecorded_work(evidence, gap, gaps.sync_end[gap] - gaps.start[gap])
    gap, stalled = gap[stalled > 0], stalled[stalled > 0]
    scope, waits = calls.scope[gaps.wait[gap]], np.unique(gaps.wait[gap])
    own = evidence.by_scope(calls.scope[waits], count=1, blocked_ns=calls.end[waits] - calls.start[waits])
    floors = {"gain_ns": evidence.idle_floor(), "count": evidence.limits.min_syncs}
    for place in evidence.places(evidence.booked(evidence.gap_device[gap], scope, stalled), own, **floors):
        activities = _host_in_gaps(evidence, place, gap, scope, gaps.sync_end[gap])
        if activities[0]["kind"] == "os_call" and 2 * activities[0]["host_ns"] > place.gain_ns:
            continue  # the host goes on to wait for something else, which `host_bound` names
        name = _commonest_call(evidence, waits[place.scopes[calls.scope[waits]]])
        message = (
            f"The host waited for the GPU {counted(place.amounts['count'], 'time')}, mostly in {code(name)}. "
            f"That drained the queue and left the GPU idle for {evidence.share(place.gain_ns)}."
        )
        step = about_hidden_sync(name) or (
            "Wait less often or later: queue the next work first, and read results back in batches."
        )
        place = _at_its_gaps(evidence, place, gap, scope, gaps.sync_end[gap])
        finding = evidence.finding("sync_stall", place, message, step, "min_share", "min_syncs", "long_work_ns")
        finding["cause"] = f"The host waits in {code(name)}."
        yield _with_host(finding, activities)


def _less_unrecorded_work(evidence: Evidence, gap: Column, stalled: Column) -> Column:
    """A sync returns when the GPU is done. While one goes on long after that seems so, the GPU does unrecorded work."""
    overlong, length = evidence.overlong_syncs
    unrecorded: Column = np.append(length, 0)[positions_in(overlong, evidence.gaps.wait[gap])]
    rest: Column = np.maximum(stalled - unrecorded, 0)
    return rest


def _commonest_call(evidence: Evidence, rows: Column) -> str:
    calls, names = evidence.ledger.calls.take(rows), evidence.ledger.call_names.name
    return str(names[sum_by(calls.name, calls.end - calls.start, len(names)).argmax()])


def _sync_after_every_kernel(evidence: Evidence) -> tuple[Finding, Column] | None:
    """Also gives, for each gap, whether it follows such a sync."""
    ledger, gaps, operations, limits = evidence.ledger, evidence.gaps, evidence.operations, evidence.limits
    calls, kernels = ledger.calls, int((operations.kind == KERNEL).sum())
    is_sync = calls.wait == SYNC
    if kernels < limits.min_short_kernels or is_sync.sum() < limits.every_kernel_share * kernels:
        return None
    launches_kernel = np.zeros(len(calls) + 1, bool)
    launches_kernel[operations.launch[operations.kind == KERNEL]] = True
    steps = np.flatnonzero(launch_mask(ledger) | is_sync)
    steps = steps[np.argsort(calls.thread[steps], kind="stable")]
    is_pair = launches_kernel[steps[:-1]] & is_sync[steps[1:]] & (calls.thread[steps[:-1]] == calls.thread[steps[1:]])
    syncs, count = np.flatnonzero(is_pair) + 1, int(is_pair.sum())
    if count < limits.every_kernel_share * kernels:
        return None
    # The next launch's whole way to the GPU would have been hidden behind the kernel.
    sync_before = np.full(len(calls), NONE, np.int32)
    followed = syncs[syncs + 1 < len(steps)]
    sync_before[steps[followed + 1]] = steps[followed]
    sync = sync_before[operations.launch[gaps.operation]]
    gap = np.flatnonzero((sync != NONE) & (gaps.queued_from - gaps.wait_end <= limits.long_work_ns))
    end, scope = np.where(_is_short(evidence), gaps.end, gaps.sync_end)[gap], calls.scope[sync[gap]]
    stalled = _less_unrecorded_work(evidence, gap, end - gaps.start[gap])
    place = evidence.one_place(
        evidence.booked(evidence.gap_device[gap], scope, stalled), count=count, kernel_count=kernels
    )
    if place.gain_ns < evidence.floor(limits.min_sync_share, evidence.steady.window_ns):
        return None
    which = "every one" if count == kernels else number(count)
    cause = f"The host synchronises after {which} of its {counted(kernels, 'kernel')}."
    name = _commonest_call(evidence, steps[syncs])
    message = f"{cause[:-1]}, in {code(name)}. That leaves the GPU idle for {evidence.share(place.gain_ns)}."
    step = about_hidden_sync(name) or (
        "Kernels in a stream already run in order. Wait only where the host needs a result; look for a debug setting."
    )
    place = _at_its_gaps(evidence, place, gap, scope, end)
    finding = evidence.finding(
        "sync_stall", place, message, step, "every_kernel_share", "min_sync_share", "min_short_kernels"
    )
    finding["cause"] = cause
    return _with_host(finding, _host_in_gaps(evidence, place, gap, scope, end)), sync != NONE


def _between_kernels(evidence: Evidence, is_open: Column) -> Iterator[Finding]:
    """The gaps before kernels, graphs and memsets, of those that no sync has explained."""
    gaps, operations, limits = evidence.gaps, evidence.operations, evidence.limits
    kind, is_short = operations.kind[gaps.operation], _is_short(evidence)
    is_open = is_open & (kind != TRANSFER)
    was_queued = evidence.ledger.calls.end[operations.launch[gaps.operation]] <= gaps.start - IN_THE_QUEUE_NS
    # A graph's later nodes are in the queue with its first.
    was_queued |= (gaps.queued_from == gaps.start) & _is_of_graph(evidence, gaps.operation) & (kind == KERNEL)
    is_short_kernel = (kind == KERNEL) & (operations.duration[gaps.operation] <= limits.short_kernel_ns)
    yield from _dispatch_bound(evidence, np.flatnonzero(is_open & is_short & is_short_kernel & ~was_queued))
    yield from _launch_latency(evidence, np.flatnonzero(is_open & is_short & was_queued))
    yield from _queue_stall(evidence, np.flatnonzero(is_open & (gaps.end - gaps.queued_from > limits.dispatch_gap_ns)))


def _is_of_graph(evidence: Evidence, rows: Column) -> Column:
    ledger = evidence.ledger
    is_graph_launch: Column = is_call(ledger.calls, ledger.call_names.name, "cu(da)?GraphLaunch")
    return is_graph_launch[ledger.operations.launch[rows]]


def _short_gap_places(evidence: Evidence, gap: Column) -> Iterator[tuple[Place, str, list[HostActivity]]]:
    """Each with its next step, and what the host did."""
    gaps, rows = evidence.gaps, evidence.gaps.operation[gap]
    length, scope = gaps.end[gap] - gaps.start[gap], evidence.operations.scope[rows]
    own = evidence.by_scope(scope, count=1, cumulative_ns=evidence.operations.duration[rows])
    floors = {"gain_ns": evidence.idle_floor(), "count": evidence.limits.min_short_kernels}
    for place in evidence.places(evidence.booked_to_operations(rows, length), own, **floors):
        in_graphs = length.sum(where=place.scopes[scope] & _is_of_graph(evidence, rows))
        step = "Fuse these kernels, give each one more work, or replay them as a CUDA graph."
        if in_graphs:
            step = (
                "Fuse these kernels, or give each one more work. Some run as CUDA graphs already; the rest could too."
            )
        if 2 * in_graphs >= length.sum(where=place.scopes[scope]):
            step = "They run as CUDA graphs already. Fuse the kernels, give each more work, or put more into one graph."
        place = _at_its_gaps(evidence, place, gap, scope, gaps.end[gap])
        yield place, step, _host_in_gaps(evidence, place, gap, scope, gaps.end[gap])


def _dispatch_bound(evidence: Evidence, gap: Column) -> Iterator[Finding]:
    for place, step, activities in _short_gap_places(evidence, gap):
        count, time = place.amounts["count"], place.amounts["cumulative_ns"]
        message = (
            f"{counted(count, 'short kernel')}, {duration(time / count)} each on average, found the queue empty. "
            f"The GPU waited {evidence.share(place.gain_ns)} for their launches."
        )
        limits = "min_share", "min_short_kernels", "short_kernel_ns", "dispatch_gap_ns"
        yield _with_host(evidence.finding("dispatch_bound", place, message, step, *limits), activities)


def _launch_latency(evidence: Evidence, gap: Column) -> Iterator[Finding]:
    for place, step, activities in _short_gap_places(evidence, gap):
        own = evidence.gaps.operation[gap]
        typical = duration(
            float(np.median(evidence.operations.duration[own[place.scopes[evidence.operations.scope[own]]]]))
        )
        idle = percent(place.gain_ns, evidence.window_ns)
        cause = f"The GPU idles for {idle} of the time between operations of {typical} that were already queued."
        message = (
            f"{counted(place.amounts['count'], 'operation')} of typically {typical} were already queued, yet the GPU "
            f"took {evidence.share(place.gain_ns)} to get from one to the next. "
            "Neither a kernel nor the host is the bound."
        )
        finding = evidence.finding(
            "launch_latency", place, message, step, "min_share", "min_short_kernels", "dispatch_gap_ns"
        )
        finding["cause"], finding["host"] = cause, activities
        yield finding


def _queue_stall(evidence: Evidence, gap: Column) -> Iterator[Finding]:
    gaps, rows = evidence.gaps, evidence.gaps.operation[gap]
    queued, scope = Intervals(gaps.thread, gaps.queued_from, gaps.end).take(gap), evidence.operations.scope[rows]
    gain = evidence.booked_to_operations(rows, queued.lengths() - covered(queued, evidence.steady.one_offs))
    floors = {"gain_ns": evidence.idle_floor(), "count": evidence.limits.min_syncs}
    for place in evidence.places(gain, evidence.by_scope(scope, count=1), **floors):
        message = (
            f"{counted(place.amounts['count'], 'operation')} had been launched, yet did not start on an idle GPU for "
            f"{evidence.share(place.gain_ns)}. The trace does not say what held them."
        )
        step = (
            "Look for a wait on another GPU's event, a host callback in the stream, kernels launched from the device, "
            "or another program on this GPU."
        )
        place = _at_its_gaps(evidence, place, gap, scope, queued.end)
        finding = evidence.finding("queue_stall", place, message, step, "min_share", "min_syncs", "dispatch_gap_ns")
        own = place.scopes[scope]
        finding["cause"] = "Work was queued, but something outside the trace held it."
        yield _with_host(finding, evidence.host_during(place, gap[own], queued.start[own], queued.end[own]))
