"""What to try about the host. It follows what the trace shows the host doing."""

import re
from typing import NamedTuple

import numpy as np

from gpuledger.attribution.launches import is_call, of_launch
from gpuledger.attribution.ledger import Ledger
from gpuledger.columns.spans import Spans
from gpuledger.columns.table import Column
from gpuledger.common.formatting import code
from gpuledger.diagnosis.places import Place
from gpuledger.diagnosis.proposals import Insight
from gpuledger.formats.analysis import HostActivity
from gpuledger.names.recorded import COMPILING_RANGE
from gpuledger.replay.edges.waits import Wait
from gpuledger.trace.model import OS_CALL, CallKind, CallNames

_WORKERS, _NO_WORKERS = "_MultiProcessingDataLoaderIter", "_SingleProcessDataLoaderIter"
# Host time is a framework's overhead if it comes in many stretches this short.
OVERHEAD_NS, MANY_CALLS = 300_000, 50
RECOMPILING = "It compiles again and again. Look for shapes or constants that change, and pad or fix them."
_ABOUT_CALLS = {
    CallKind.ALLOCATION | CallKind.MAY_WAIT: (
        "Allocate once and reuse the buffers, or take them from a pool that keeps its memory."
    ),
    CallKind.CODE_LOADING: "Code is loaded again and again. Keep the modules, and look for what makes it compile anew.",
    CallKind.GRAPH_BUILDING: "Instantiate the graph once, and update it in place (`cudaGraphExecUpdate`).",
    CallKind.COPY: "Copy fewer and larger pieces.",
    CallKind.LAUNCH: "The launch calls themselves are slow. Launch fewer and larger kernels.",
}
_ABOUT_OS_CALLS = {
    r"(p|f)?(read|write|open|close|sync|flush|stat|get[sc]|put[sc])|mmap|[lx]*stat": (
        "The host waits for files. Use faster storage or fewer, larger requests, and keep them off this thread."
    ),
    r"(nano|u|clock_nano)?sleep": "The host sleeps. Remove the sleep, or wait on the event that it stands for.",
    r"recv|send|accept|connect": "The host waits for the network. Keep more requests in flight, or give it more load.",
    r"fork|wait(pid|id|[34])?$|system|popen": "The host starts or awaits child processes. Keep them running.",
    r"p?poll|epoll|p?select|sem_|pthread_|futex": (
        "The host waits for another thread or process, or for input. Make that faster, or let it run further ahead."
    ),
}
_ABOUT_START_UP = {
    "creating the context": "Keep the process alive between jobs.",
    "loading code": "Load code while other set-up runs, and ship it built for this GPU, so that none is compiled.",
    "first launches": "Each kernel is loaded at its first launch. Leave the first pass out of any timing.",
    "compiling": "Keep the compiler's cache between runs, and leave the first pass out of any timing.",
    "allocating": "Allocate or pin less, or do it while other set-up runs.",
}


class Advice(NamedTuple):
    next_step: str
    cause: str = ""  # for the headline
    subject: str = ""  # for the plan
    insight: Insight = Insight.RESOURCE


def has_os_calls(ledger: Ledger) -> bool:
    return bool((ledger.host_events.kind == OS_CALL).any())


def about_host_work(ledger: Ledger, place: Place, activities: list[HostActivity], own_code: Spans) -> Advice:
    """`own_code` are the stretches of that work between CUDA calls."""
    first, scopes, operations = activities[0], place.scopes, ledger.operations
    kind = int(ledger.call_names.kind[ledger.call_names.name == first["name"]].max(initial=0))
    if first["kind"] == "call" and kind & CallKind.COPY and (operations.is_pageable() & scopes[operations.scope]).any():
        return Advice(
            "The driver stages pageable memory inside the copy call. Pin it, or copy fewer and larger pieces."
        )
    if first["kind"] == "call":
        return Advice(
            next(
                (text for own, text in _ABOUT_CALLS.items() if kind & own),
                "Make this call less often, or outside the loop.",
            )
        )
    if first["kind"] == "profiler":
        return Advice("This is the profiler's own work. Trace less, or compare with `unprofiled: true`.")
    if _is_mostly_in(ledger, scopes, _WORKERS):
        return Advice(
            "The loader's workers do not keep up. Make each sample cheaper to load (cache it, or decode on the GPU), "
            "or raise their number if cores are free.",
            "It waits for a data loader that already uses worker processes.",
            "the loader",
        )
    if _is_mostly_in(ledger, scopes, _NO_WORKERS):
        return Advice(
            "Give the DataLoader `num_workers`, so that it loads while the GPU works.",
            "It waits for a data loader that has no worker processes.",
            "the loader",
            Insight.PATTERN,
        )
    if place.path and COMPILING_RANGE.search(place.path[-1]):
        return Advice(RECOMPILING)
    if first["kind"] == "os_call":
        return Advice(
            _matching(_ABOUT_OS_CALLS, first["name"]) or "Make this OS call less often, or on another thread."
        )
    lengths = own_code.end - own_code.start
    between_calls = lengths[lengths <= OVERHEAD_NS]
    if len(ledger.operator_calls) and len(between_calls) >= MANY_CALLS and 2 * between_calls.sum() > lengths.sum():
        return Advice(
            "Give each operator more work, as with a larger batch; or take the framework out of the loop, with "
            "`torch.compile` or a CUDA graph.",
            "The time goes to Python and PyTorch, a little for each of many operators.",
            "the framework's overhead",
        )
    step = "Make this host code faster, or let the GPU work meanwhile."
    if ledger.source.profiler == "torch":
        return Advice(
            step + " To see which function it is, record with `with_stack=True`." * (not len(ledger.functions))
        )
    if 2 * place.amounts.get("outside_ranges_ns", 0) > place.time_ns:
        step += " NVTX ranges around its stages would show which one it is."
    if not has_os_calls(ledger):
        step += " To tell work from waiting for I/O or other processes, add `osrt` to nsys's `--trace`."
    return Advice(step)


def about_waits(names: CallNames, call: int, wait: Wait, is_after_each: bool) -> str:
    """`call` is a row of `names`."""
    if names.are(CallKind.MAY_WAIT)[call]:
        # Only device memory can be freed in stream order.
        in_order = ", or use `cudaFreeAsync` and a pool" * bool(names.are(CallKind.DEVICE_FREE)[call])
        return f"{code(names.name[call])} waits for all queued work. Keep and reuse what it acts on{in_order}."
    if wait == Wait.LAUNCH:
        return "Each launch returns only when its kernel has ended. Look for CUDA_LAUNCH_BLOCKING, or a debugger."
    if is_after_each:
        return "A stream runs its kernels in order. Wait only where the host needs a result; look for a debug setting."
    polling = "Polling is a sync too. " * (wait == Wait.POLL)
    return f"{polling}Wait less often or later: queue the next work first, and read results back in batches."


def about_short_kernels(ledger: Ledger, rows: Column) -> str:
    in_graphs = of_launch(is_call(ledger, CallKind.GRAPH_LAUNCH), ledger.operations.launch[rows], False).sum()
    if 2 * in_graphs >= len(rows):
        return "They run as CUDA graphs already. Fuse the kernels, give each more work, or put more into one graph."
    if in_graphs:
        return "Fuse these kernels, or give each one more work. Some run as CUDA graphs already; the rest could too."
    return "Fuse these kernels, give each one more work, or replay them as a CUDA graph."


def about_start_up(ledger: Ledger, time_by_scope: Column, largest: HostActivity) -> str:
    if largest["kind"] == "profiler":
        return "This is the profiler's own work, which the program does not pay without it."
    in_loader = sum(
        int(time_by_scope[row]) for row in np.flatnonzero(time_by_scope) if _WORKERS in ledger.scopes.name[row]
    )
    if 2 * in_loader > time_by_scope.sum():
        return "This is the wait for the loader's first batch. Unless its workers persist, each epoch pays it again."
    return f"This matters only if runs are short. {_ABOUT_START_UP.get(largest.get('purpose', ''), '')}".strip()


def _matching(advice: dict[str, str], name: str) -> str | None:
    return next((text for pattern, text in advice.items() if re.match(pattern, name)), None)


def _is_mostly_in(ledger: Ledger, scopes: Column, word: str) -> bool:
    """Whether ranges with this word in their name take most of the host's time in the finding's scopes."""
    tree, visits = ledger.scopes, ledger.visits
    has_word = np.zeros(len(tree), bool)
    has_word[[scope for scope in np.flatnonzero(scopes) if word in tree.name[scope]]] = True
    if not has_word.any():
        return False
    is_outermost, length = scopes & ~scopes[tree.parent] | (scopes & (tree.depth == 1)), visits.end - visits.start
    return bool(2 * length.sum(where=has_word[visits.scope]) >= length.sum(where=is_outermost[visits.scope]))
