"""Findings about copies and migrations."""

from collections.abc import Iterator

import numpy as np

from gpuledger.analyses.findings.evidence import Evidence, Place
from gpuledger.columns.grouping import positions_in, sum_by
from gpuledger.columns.intervals import Intervals, covered, disjoint
from gpuledger.columns.table import Column
from gpuledger.columns.trees import ROOT
from gpuledger.common.formatting import bandwidth, counted, duration, percent, size
from gpuledger.formats.analysis import Finding
from gpuledger.trace import model
from gpuledger.trace.model import DIRECTIONS, FIRST_UNIFIED_DIRECTION, KERNEL, PAGEABLE, TRANSFER

# Bytes a nanosecond over the PCIe generation that came with a compute capability. An unknown GPU gets the middle one.
PINNED_RATES = {90: 55, 80: 25, 1: 12, 0: 25}
PINNED = model.MEMORY_KINDS.index("pinned")
_DIRECTION_WORDS = {"HtoD": "host-to-device", "DtoH": "device-to-host", "DtoD": "on-device", "PtoP": "GPU-to-GPU"}


def about_transfers(evidence: Evidence) -> Iterator[Finding]:
    operations = evidence.operations
    rows = np.flatnonzero((operations.kind == TRANSFER) & evidence.steady.is_steady)
    is_migration = operations.direction[rows] >= FIRST_UNIFIED_DIRECTION
    yield from _migrations(evidence, rows[is_migration])
    rows = rows[~is_migration]
    if not rows.size:
        return
    # A copy costs time only while no kernel runs, and no other copy that is counted already.
    running = disjoint(evidence.intervals(rows))
    exposed = running.lengths() - covered(running, evidence.intervals(evidence.is_kernel))
    is_small = operations.bytes[rows] <= evidence.limits.small_transfer_bytes
    is_single = is_small & (operations.count[rows] == 1)  # a batch is the remedy
    yield from _small_transfers(evidence, rows[is_single], exposed[is_single])
    yield from _pageable_transfers(evidence, rows[~is_small], exposed[~is_small])
    yield from _transfer_bound(evidence, rows[~is_small], exposed[~is_small])


def _gap_before(evidence: Evidence, rows: Column) -> tuple[Column, Column]:
    """Its start and end; empty for an operation that followed another at once."""
    gaps = evidence.gaps
    before_copies = np.flatnonzero(evidence.operations.kind[gaps.operation] == TRANSFER)
    before_copies = before_copies[np.argsort(gaps.operation[before_copies])]
    found = positions_in(gaps.operation[before_copies], rows)
    return np.append(gaps.start[before_copies], 0)[found], np.append(gaps.end[before_copies], 0)[found]


def _is_pageable(evidence: Evidence, rows: Column) -> Column:
    operations = evidence.operations
    is_pageable: Column = (operations.src_memory[rows] == PAGEABLE) | (operations.dst_memory[rows] == PAGEABLE)
    return is_pageable


def _main_direction(evidence: Evidence, rows: Column) -> str:
    operations = evidence.operations
    return DIRECTIONS[sum_by(operations.direction[rows], operations.duration[rows], len(DIRECTIONS)).argmax()]


def _at_its_copies(evidence: Evidence, place: Place, rows: Column) -> Place:
    return place.at(evidence.while_running(rows[place.scopes[evidence.operations.scope[rows]]]))


def _small_transfers(evidence: Evidence, rows: Column, exposed: Column) -> Iterator[Finding]:
    start, end = _gap_before(evidence, rows)
    gain = evidence.booked_to_operations(
        rows, exposed + (end - start) * (end - start <= evidence.limits.dispatch_gap_ns)
    )
    floors = {"gain_ns": evidence.transfer_floor(), "count": evidence.limits.min_small_transfers}
    for place in evidence.places(gain, evidence.of_operations(rows), **floors):
        count = place.amounts["count"]
        message = (
            f"{counted(count, 'transfer')} of {size(place.amounts['bytes'] / count)} on average took "
            f"{evidence.share(place.gain_ns)}, with the gaps before them."
        )
        step = "Pack the values into one buffer and copy once, or keep them on the GPU."
        if _main_direction(evidence, rows[place.scopes[evidence.operations.scope[rows]]]) in ("DtoD", "PtoP"):
            step = "Pack the values into one buffer and copy once, or let one kernel move them all."
        limits = "min_transfer_share", "min_small_transfers", "small_transfer_bytes"
        yield evidence.finding("small_transfers", _at_its_copies(evidence, place, rows), message, step, *limits)


def _pinned_rates(evidence: Evidence, rows: Column) -> tuple[Column, bool]:
    """For each device, in bytes a nanosecond; and whether the trace's own pinned copies gave them."""
    operations, devices = evidence.operations.take(rows), evidence.ledger.devices
    is_pinned = (operations.src_memory == PINNED) | (operations.dst_memory == PINNED)
    is_sample = is_pinned & (operations.bytes >= evidence.limits.min_pageable_bytes) & (operations.duration > 0)
    if is_sample.any():
        return np.full(len(devices), np.median(operations.bytes[is_sample] / operations.duration[is_sample])), True
    assumed = [next(rate for least, rate in PINNED_RATES.items() if own >= least) for own in devices.compute_capability]
    return np.array(assumed, float), False


def _pageable_transfers(evidence: Evidence, rows: Column, exposed: Column) -> Iterator[Finding]:
    (rates, is_measured), is_pageable = _pinned_rates(evidence, rows), _is_pageable(evidence, rows)
    rows, exposed, operations = rows[is_pageable], exposed[is_pageable], evidence.operations
    if not rows.size:
        return
    pinned_ns = operations.bytes[rows] / rates[operations.device[rows]]
    faster = np.clip(1 - pinned_ns / np.maximum(operations.duration[rows], 1), 0, 1)
    gain = (exposed * faster).astype(np.int64)
    floors = {"gain_ns": evidence.transfer_floor(), "bytes": evidence.limits.min_pageable_bytes}
    for place in evidence.places(evidence.booked_to_operations(rows, gain), evidence.of_operations(rows), **floors):
        amounts, rate = place.amounts, round(rates[place.device] * 1e9)
        amounts["pinned_bytes_per_second"] = rate
        message = (
            f"{counted(amounts['count'], 'transfer')} moved {size(amounts['bytes'])} through pageable host memory in "
            f"{duration(amounts['cumulative_ns'])}, and blocked the host. Pinned, at "
            f"{'the measured' if is_measured else 'an assumed'} {bandwidth(rate)}, they would save "
            f"{evidence.share(place.gain_ns)}."
        )
        step = "Pin the host memory of these copies (`cudaMallocHost`, `pin_memory=True`) and copy asynchronously."
        place = _at_its_copies(evidence, place, rows)
        yield evidence.finding("pageable_transfers", place, message, step, "min_transfer_share", "min_pageable_bytes")


def _transfer_bound(evidence: Evidence, rows: Column, exposed: Column) -> Iterator[Finding]:
    running, operations = disjoint(evidence.intervals(rows)), evidence.operations
    busy = int(evidence.wall_clock(sum_by(running.lane, running.lengths(), len(evidence.ledger.devices))))
    kernels = int(evidence.wall_clock(evidence.kernel_busy_ns))
    if busy <= kernels or busy < evidence.limits.transfer_bound_share * evidence.window_ns:
        return
    total, moved = int(running.lengths().sum()), int(operations.bytes[rows].sum())
    overlapped = int(covered(running, evidence.intervals(evidence.is_kernel)).sum())
    amounts = {"count": int(operations.count[rows].sum()), "bytes": moved, "transfer_busy_ns": total}
    place = evidence.one_place(evidence.booked_to_operations(rows, exposed), **amounts, overlapped_ns=overlapped)
    if place.gain_ns < evidence.transfer_floor():
        return
    direction = _main_direction(evidence, rows)
    words, time = _DIRECTION_WORDS.get(direction, direction), int(operations.duration[rows].sum())
    # A rate over all directions would be that of none: copies on the device are many times quicker.
    main = rows[operations.direction[rows] == DIRECTIONS.index(direction)]
    main_bytes, main_time = int(operations.bytes[main].sum()), int(operations.duration[main].sum())
    cause = f"Copies, mostly {words}, run for {percent(busy, evidence.window_ns)} of the time."
    message = (
        f"{counted(amounts['count'], 'transfer')} ran for {evidence.share(busy)}, against {duration(kernels)} of "
        f"kernels. {percent(overlapped, total)} of their time overlapped kernels. The {words} ones took "
        f"{percent(main_time, time)} of it, and moved {size(main_bytes)} at {bandwidth(main_bytes / main_time * 1e9)}."
    )
    step = "Move fewer bytes: keep data on the GPU between uses, or send it in a smaller type."
    if direction == "DtoD":
        step = "Copy less: work in place, or swap pointers."
    elif 2 * operations.duration[rows].sum(where=_is_pageable(evidence, rows)) > time:
        step += " Most go through pageable memory, so pin it too."
    hideable = kernels - int(kernels * overlapped / max(evidence.kernel_busy_ns.sum(), 1))
    if hideable >= max(kernels / 2, evidence.idle_floor()):
        step += f" Overlapping them with kernels, on another stream, would save at most {duration(hideable)}."
    finding = evidence.finding(
        "transfer_bound", _at_its_copies(evidence, place, rows), message, step, "transfer_bound_share"
    )
    finding["cause"] = cause
    yield finding


def _migrations(evidence: Evidence, rows: Column) -> Iterator[Finding]:
    if not rows.size:
        return
    # A migration has no launch. It is shown with the kernel that was running, whose page fault likely caused it.
    operations = evidence.operations
    kernels, start, scope = np.flatnonzero(operations.kind == KERNEL), operations.start, np.full(len(rows), ROOT)
    if kernels.size:
        latest = kernels[np.maximum(np.searchsorted(start[kernels], start[rows], "right") - 1, 0)]
        is_running = (start[latest] <= start[rows]) & (start[rows] < operations.end[latest])
        is_running &= operations.process[latest] == operations.process[rows]
        scope = np.where(is_running, operations.scope[latest], ROOT)
    migrations = operations.take(rows)
    running = disjoint(Intervals(migrations.device, migrations.start, migrations.end))
    # A fault stalls the kernel that it overlaps. A prefetch does not.
    hidden = covered(running, evidence.intervals(evidence.is_kernel)) * (migrations.migration_cause == model.PREFETCH)
    gain = evidence.booked(migrations.device, scope, running.lengths() - hidden)
    own = evidence.by_scope(scope, count=migrations.count, bytes=migrations.bytes)
    for place in evidence.places(gain, own, gain_ns=evidence.transfer_floor()):
        message = (
            f"{counted(place.amounts['count'], 'unified-memory migration')} moved {size(place.amounts['bytes'])} in "
            f"{evidence.share(place.gain_ns)}."
        )
        inside = migrations.take(place.scopes[scope])
        cause = int(sum_by(inside.migration_cause, inside.duration, model.EVICTION + 1).argmax())
        message += " They are the program's own prefetches." if cause == model.PREFETCH else ""
        message += " The time to handle their page faults comes on top." if cause != model.PREFETCH else ""
        place = place.at(evidence.while_running(rows[place.scopes[scope]]))
        yield evidence.finding(
            "unified_memory_migration", place, message, _about_migrations(evidence, cause), "min_transfer_share"
        )


def _about_migrations(evidence: Evidence, cause: int) -> str:
    if cause == model.EVICTION:
        return "Pages are evicted because the data does not fit on the GPU. Work on smaller parts at a time."
    if cause == model.PREFETCH:
        return "Move less: keep the data on the GPU between uses, or overlap the moves with kernels on another stream."
    prefetches = any("MemPrefetch" in name for name in evidence.ledger.call_names.name)
    if prefetches or (evidence.operations.migration_cause == model.PREFETCH).any():
        return (
            "The program prefetches already, yet these pages move. Find what it misses, or where the host touches them."
        )
    return "Prefetch with `cudaMemPrefetchAsync`, or use device memory and explicit copies."
