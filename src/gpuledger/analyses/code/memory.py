"""The peak of memory: where it came, what was alive then, and whether memory grows from one iteration to the next."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from statistics import median_low

import numpy as np

from gpuledger.analyses.code.breakdowns import source_line
from gpuledger.attribution.code.tables import BookedAllocations
from gpuledger.attribution.ledger import Ledger
from gpuledger.columns.grouping import group_rows, max_by, rows_by_group, sum_by
from gpuledger.columns.table import Column
from gpuledger.columns.trees import ROOT
from gpuledger.common.formatting import size
from gpuledger.formats.analysis import ResultWarning
from gpuledger.formats.code import Alive, IterationMemory, Memory
from gpuledger.trace.code import HOST_MEMORY
from gpuledger.trace.model import NONE

CURVE_POINTS, FEWEST_GROWTHS = 200, 3


def describe_memory(ledger: Ledger) -> Memory | None:
    events = ledger.allocations
    pools = [events.take(rows) for rows in rows_by_group(np.arange(len(events)), events.process, events.gpu)]
    return _of_pool(ledger, max(pools, key=lambda pool: int(_levels(pool).max()))) if pools else None


def highest(memories: Sequence[Memory | None]) -> Memory | None:
    return max(
        filter(None, memories), key=lambda own: own["peak_allocated_bytes"] or own["above_start_bytes"], default=None
    )


def _has_totals(events: BookedAllocations) -> bool:
    return bool((events.allocated != NONE).all())


def _levels(events: BookedAllocations) -> Column:
    return events.allocated if _has_totals(events) else np.cumsum(events.bytes)


def _of_pool(ledger: Ledger, events: BookedAllocations) -> Memory:
    levels, process, gpu = _levels(events), int(events.process[0]), int(events.gpu[0])
    peak, at_start = int(levels.argmax()), int(levels[0] - events.bytes[0])
    alive, iterations = _alive_after(events.take(slice(peak + 1))), _by_iteration(ledger, events, levels, at_start)
    call, iteration, rank = events.operator_call[peak], events.iteration[peak], int(ledger.processes.rank[process])
    is_whole = _has_totals(events) and events.address.any()
    return Memory(
        peak_allocated_bytes=int(levels[peak]) if _has_totals(events) else None,
        peak_reserved_bytes=int(events.reserved.max()) if events.reserved.max() > 0 else None,
        above_start_bytes=max(int(levels[peak]) - at_start, 0),
        gpu=None if gpu == HOST_MEMORY else gpu,
        pid=int(ledger.processes.pid[process]),
        rank=None if rank == NONE else rank,
        time_ns=int(events.time[peak]),
        iteration=None if iteration == NONE else int(ledger.iterations.index[iteration]),
        path=ledger.scopes.paths[events.scope[peak]],
        operator=None if call == ROOT else _asking_operator(ledger, int(call)),
        module=ledger.modules.paths[events.module[peak]],
        source=source_line(ledger, int(events.source[peak])),
        alive_by_scope=_alive_by(alive.scope, alive.bytes, ledger.scopes.paths),
        alive_by_module=_alive_by(alive.module, alive.bytes, ledger.modules.paths) if len(ledger.modules) else [],
        earlier_bytes=max(int(levels[peak] - alive.bytes.sum()), 0) if is_whole else None,
        growth_bytes=median_low(growths) if (growths := _growths(iterations)) else None,
        iterations=iterations,
        curve=_curve(events, levels),
    )


def _asking_operator(ledger: Ledger, call: int) -> str:
    """Not `aten::empty`, but the operator that needed the tensor."""
    calls, names = ledger.operator_calls, ledger.operators.name
    while names[calls.label[call]].startswith(("aten::empty", "aten::resize")) and calls.parent[call] != ROOT:
        call = calls.parent[call]
    return str(names[calls.label[call]])


def _alive_after(events: BookedAllocations) -> BookedAllocations:
    """The allocations that are the last event at their address."""
    address, example = group_rows(events.address)
    last = events.take(max_by(address, np.arange(len(events)), len(example)))
    return last.take((last.bytes > 0) & (last.address != 0))


def _alive_by(owner: Column, sizes: Column, paths: list[list[str]]) -> list[Alive]:
    total = sum_by(owner, sizes, len(paths))
    rows = sorted(np.flatnonzero(total).tolist(), key=lambda row: -total[row])
    return [Alive(path=paths[row], bytes=int(total[row])) for row in rows]


def _by_iteration(ledger: Ledger, events: BookedAllocations, levels: Column, at_start: int) -> list[IterationMemory]:
    own = ledger.iterations.take((ledger.iterations.process == events.process[0]) & ~ledger.iterations.warmup)
    levels = np.append(at_start, levels)
    first, last = np.searchsorted(events.time, own.start), np.searchsorted(events.time, own.end, "right")
    return [
        IterationMemory(index=index, peak_bytes=int(levels[since : until + 1].max()), end_bytes=int(levels[until]))
        for index, since, until in zip(own.index.tolist(), first.tolist(), last.tolist(), strict=True)
    ]


def _growths(iterations: list[IterationMemory]) -> list[int]:
    return [after["end_bytes"] - before["end_bytes"] for before, after in pairwise(iterations)]


def _curve(events: BookedAllocations, levels: Column) -> list[list[int]]:
    time = events.time - events.time[0]
    firsts = np.unique(np.searchsorted(time, np.linspace(0, time[-1], CURVE_POINTS)).clip(max=len(time) - 1))
    most = (np.maximum.reduceat(values, firsts) for values in (levels, np.maximum(events.reserved, 0)))
    points: list[list[int]] = np.column_stack([time[firsts], *most]).tolist()
    return points


def about_growth(memory: Memory | None) -> Iterator[ResultWarning]:
    if memory and len(growths := _growths(memory["iterations"])) >= FEWEST_GROWTHS and min(growths) > 0:
        message = (
            f"Allocated memory grows in each of {len(growths):,} iterations, by {size(memory['growth_bytes'])} at the "
            "median. Unless that is a cache, look for tensors that are kept, such as a loss that is not detached."
        )
        yield ResultWarning(code="memory_grows", message=message)
