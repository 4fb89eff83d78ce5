"""What to try about host work that keeps the GPU waiting. It follows what the trace shows the host doing."""

import re
from typing import NamedTuple

import numpy as np

from gpuledger.analyses.findings.evidence import Place
from gpuledger.attribution.ledger import Ledger
from gpuledger.columns.table import Column
from gpuledger.common.formatting import code
from gpuledger.formats.analysis import HostActivity
from gpuledger.trace.model import OS_CALL, PAGEABLE
from gpuledger.trace.names import ALLOCATION_CALL, COMPILING_RANGE, COPY_CALL, LAUNCH_CALL, LOADING_CALL, MAY_WAIT_CALL

_WORKERS, _NO_WORKERS = "_MultiProcessingDataLoaderIter", "_SingleProcessDataLoaderIter"
RECOMPILING = "It compiles again and again. Look for shapes or constants that change, and pad or fix them."
_ABOUT_CALLS = {
    f"{ALLOCATION_CALL.pattern}|{MAY_WAIT_CALL.pattern}": (
        "Allocate once and reuse the buffers, or take them from a pool that keeps its memory."
    ),
    LOADING_CALL.pattern: "Code is loaded again and again. Keep the modules, and look for what makes it compile anew.",
    r"cu(da)?GraphInstantiate": "Instantiate the graph once, and update it in place (`cudaGraphExecUpdate`).",
    COPY_CALL.pattern: "Copy fewer and larger pieces.",
    LAUNCH_CALL.pattern: "The launch calls themselves are slow. Launch fewer and larger kernels.",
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


def has_os_calls(ledger: Ledger) -> bool:
    return bool((ledger.host_events.kind == OS_CALL).any())


def about_host_work(ledger: Ledger, place: Place, activities: list[HostActivity]) -> Advice:
    first, scopes, operations = activities[0], place.scopes, ledger.operations
    if first["kind"] == "call" and COPY_CALL.match(first["name"]):
        is_pageable = (operations.src_memory == PAGEABLE) | (operations.dst_memory == PAGEABLE)
        if (is_pageable & scopes[operations.scope]).any():
            return Advice(
                "The driver stages pageable memory inside the copy call. Pin it, or copy fewer and larger pieces."
            )
    if first["kind"] == "call":
        return Advice(_matching(_ABOUT_CALLS, first["name"]) or "Make this call less often, or outside the loop.")
    if first["kind"] == "profiler":
        return Advice("This is the profiler's own work. Trace less, or compare with `unprofiled: true`.")
    if _is_mostly_in(ledger, scopes, _WORKERS):
        return Advice(
            "The loader's workers do not keep up. Make each sample cheaper to load (cache it, or decode on the GPU), "
            "or raise their number if cores are free.",
            "It waits for a data loader that already uses worker processes.",
        )
    if _is_mostly_in(ledger, scopes, _NO_WORKERS):
        return Advice(
            "Give the DataLoader `num_workers`, so that it loads while the GPU works.",
            "It waits for a data loader that has no worker processes.",
        )
    if place.path and COMPILING_RANGE.search(place.path[-1]):
        return Advice(RECOMPILING)
    if first["kind"] == "os_call":
        return Advice(
            _matching(_ABOUT_OS_CALLS, first["name"]) or "Make this OS call less often, or on another thread."
        )
    step = "Make this host code faster, or let the GPU work meanwhile."
    if 2 * place.amounts.get("outside_ranges_ns", 0) > place.gain_ns:
        step += " NVTX ranges around its stages would show which one it is."
    if not has_os_calls(ledger):
        step += " To tell work from waiting for I/O or other processes, add `osrt` to nsys's `--trace`."
    return Advice(step)


def about_hidden_sync(call: str) -> str | None:
    if not MAY_WAIT_CALL.match(call):
        return None
    # Only device memory can be freed in stream order.
    in_order = ", or use `cudaFreeAsync` and a pool" if re.fullmatch(r"cu(da|Mem)Free", call) else ""
    return f"{code(call)} waits for all queued work. Keep and reuse what it acts on{in_order}."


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
