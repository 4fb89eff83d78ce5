"""What to try about the host. It follows what the trace shows the host doing."""

import numpy as np

from gpuledger.attribution.launches import is_call, of_launch
from gpuledger.attribution.ledger import Ledger
from gpuledger.columns.grouping import group_rows
from gpuledger.columns.spans import Spans
from gpuledger.columns.table import Column
from gpuledger.common.formatting import code, duration
from gpuledger.diagnosis.advice import matching, signature, table
from gpuledger.diagnosis.evidence import Evidence
from gpuledger.diagnosis.host.loader import about_the_loader
from gpuledger.diagnosis.host.stalls import between_copies
from gpuledger.diagnosis.places import CONCENTRATED, Place
from gpuledger.diagnosis.proposals import Advice
from gpuledger.formats.analysis import HostActivity
from gpuledger.names.recorded import NO_LOADING, WORKERS
from gpuledger.trace.model import DIRECTIONS, KERNEL, NONE, OS_CALL, CallKind, CallNames

# Host time is a framework's overhead if it comes in many stretches this short.
OVERHEAD_NS, MANY_CALLS = 300_000, 50
# A graph cannot span a wait for the GPU. With fewer launches from one readback to the next, it is not worth making.
LAUNCHES_FOR_A_GRAPH = 100


def has_os_calls(ledger: Ledger) -> bool:
    return bool((ledger.host_events.kind == OS_CALL).any())


def about_host_work(evidence: Evidence, place: Place, activities: list[HostActivity], spans: Spans) -> Advice:
    ledger, first = evidence.ledger, activities[0]
    if first["kind"] == "call":
        return Advice(_about_a_call(ledger, place, first["name"]))
    if first["kind"] == "profiler":
        return Advice("This is the profiler's own work. Trace less, or compare with `unprofiled: true`.")
    loader = about_the_loader(evidence, place, spans)
    is_a_guess = loader and signature(loader.signature).confirm
    if loader and not (is_a_guess and first["kind"] == "os_call" and NO_LOADING.search(first["name"])):
        return loader
    if first["kind"] == "os_call":
        return Advice(matching("os_calls", first["name"]) or "Make this OS call less often, or on another thread.")
    if between_copies(evidence).shared_with(spans).total() >= CONCENTRATED * spans.total():
        return Advice("", "The host computes between a download and an upload, inside a step.", signature="host_detour")
    return _about_overhead(evidence, place, spans) or Advice(_about_own_code(ledger, place))


def _about_a_call(ledger: Ledger, place: Place, name: str) -> str:
    kind, operations = int(ledger.call_names.kind[ledger.call_names.name == name].max(initial=0)), ledger.operations
    if kind & CallKind.COPY and (operations.is_pageable() & place.scopes[operations.scope]).any():
        return "The driver stages pageable memory inside the copy call. Pin it, or copy fewer and larger pieces."
    known = (text for own, text in table("calls").items() if kind & CallKind[own])
    return next(known, "Make this call less often, or outside the loop.")


def _about_overhead(evidence: Evidence, place: Place, spans: Spans) -> Advice | None:
    ledger, own_code, operations = evidence.ledger, evidence.recording.in_own_code(spans), evidence.operations
    lengths = own_code.end - own_code.start
    between_calls = lengths[lengths <= OVERHEAD_NS]
    if len(between_calls) < MANY_CALLS or 2 * between_calls.sum() <= lengths.sum():
        return None
    rows = np.flatnonzero(evidence.is_kernel & place.scopes[operations.scope])
    if len(ledger.operator_calls):
        ways = "`torch.compile`" + " or a CUDA graph" * can_be_a_graph(ledger, rows)
        return Advice(
            f"Give each operator more work, as with a larger batch; or take Python out of the loop, with {ways}.",
            "The time goes to Python and PyTorch, a little for each of many operators.",
            "the framework's overhead",
        )
    if len(rows) < MANY_CALLS:
        return None
    each, kernel = duration(spans.total() / len(rows)), duration(float(operations.duration[rows].mean()))
    cause = f"The host takes {each} for each of {len(rows):,} launches, and a kernel {kernel}."
    return Advice(about_short_kernels(ledger, rows), cause)


def _about_own_code(ledger: Ledger, place: Place) -> str:
    step = "Make this host code faster, or let the GPU work meanwhile."
    if ledger.source.profiler == "torch":
        return step + " To see which function is slow, record with `with_stack=True`." * (not len(ledger.functions))
    if 2 * place.amounts.get("outside_ranges_ns", 0) > place.time_ns:
        step += " NVTX ranges around its stages would show which stage is slow."
    if not has_os_calls(ledger):
        step += " To tell work from waiting for I/O or other processes, add `osrt` to nsys's `--trace`."
    return step


def about_waits(names: CallNames, call: int, is_after_each: bool) -> str:
    """`call` is a row of `names`."""
    if names.are(CallKind.MAY_WAIT)[call]:
        # Only device memory can be freed in stream order.
        in_order = ", or use `cudaFreeAsync` and a pool" * bool(names.are(CallKind.DEVICE_FREE)[call])
        return f"{code(names.name[call])} waits for all queued work. Keep that resource and reuse it{in_order}."
    if is_after_each:
        return (
            "Kernels on one stream run in order without a sync. Wait only where the host needs a result, "
            "and look for a debug setting that adds these syncs."
        )
    return "Wait less often or later: queue the next work first, and read results back in batches."


def _launches_between_readbacks(ledger: Ledger, rows: Column) -> float:
    """Of these operations, how many usually come in a row. Infinite unless nearly every step reads something back."""
    operations, calls = ledger.operations, ledger.calls
    downloads = operations.launch[(operations.direction == DIRECTIONS.index("DtoH")) & (operations.launch != NONE)]
    waits, downloads = np.flatnonzero(calls.wait), np.sort(downloads)
    # A download that the host waits for: in the call itself, or in a sync before its next launch.
    launches = np.append(np.sort(operations.launch[operations.kind == KERNEL]), len(calls))
    awaited = (
        np.append(waits, len(calls))[np.searchsorted(waits, downloads)] < launches[np.searchsorted(launches, downloads)]
    )
    run = np.searchsorted(downloads[awaited], operations.launch[rows])
    counts, steps = np.bincount(group_rows(run).codes), len(np.unique(operations.iteration[rows]))
    return float(np.median(np.repeat(counts, counts))) if len(counts) >= max(CONCENTRATED * steps, 3) else np.inf


def can_be_a_graph(ledger: Ledger, rows: Column) -> bool:
    return not rows.size or _launches_between_readbacks(ledger, rows) >= LAUNCHES_FOR_A_GRAPH


def about_short_kernels(ledger: Ledger, rows: Column) -> str:
    in_graphs = of_launch(is_call(ledger, CallKind.GRAPH_LAUNCH), ledger.operations.launch[rows], False).sum()
    if (in_a_row := _launches_between_readbacks(ledger, rows)) < LAUNCHES_FOR_A_GRAPH:
        return (
            "Fuse these kernels, or give each one more work. The readback in every step keeps the launches from being "
            "batched: keep that value on the GPU, or read it only every few steps."
        )
    if 2 * in_graphs >= len(rows):
        return "The kernels run as CUDA graphs already. Fuse them, give each more work, or put more into one graph."
    if in_graphs:
        return "Fuse these kernels, or give each one more work. Some run as CUDA graphs already; the rest could too."
    which = "them" if np.isinf(in_a_row) else "the launches between two readbacks"
    return f"Fuse these kernels, give each one more work, or replay {which} as a CUDA graph."


def about_start_up(ledger: Ledger, time_by_scope: Column, largest: HostActivity) -> str:
    if largest["kind"] == "profiler":
        return "This is the profiler's own work, which the program does not pay without it."
    in_loader = sum(
        int(time_by_scope[row]) for row in np.flatnonzero(time_by_scope) if WORKERS in ledger.scopes.name[row]
    )
    if 2 * in_loader > time_by_scope.sum():
        return "This is the wait for the loader's first batch. Unless its workers persist, each epoch pays it again."
    if largest["kind"] == "own_code":
        return (
            "This host code runs once. If your real runs are as short as this one, make it faster, or let the "
            "GPU work meanwhile."
        )
    return f"This matters only if runs are short. {table('start_up').get(largest.get('purpose', ''), '')}".strip()
