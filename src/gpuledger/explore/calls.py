"""Gives every CUDA call a scope and an iteration. The ledger has them only for those that launch or wait."""

from typing import NamedTuple

import numpy as np

from gpuledger.attribution.ledger import Ledger
from gpuledger.attribution.nesting import Nesting
from gpuledger.attribution.ranges.following import find_leaders
from gpuledger.columns.table import Column
from gpuledger.columns.trees import ROOT
from gpuledger.explore.result import Part, Result
from gpuledger.trace.model import NONE


class PlacedCalls(NamedTuple):
    scope: Column
    iteration: Column  # a row of the ledger's, or NONE


def place_calls(result: Result, part: Part, rows: Column | None = None) -> PlacedCalls:
    """Of these calls, or of all. As with launches, a helper thread's are booked under the thread that it works for."""
    ledger = part.ledger
    calls = ledger.calls if rows is None else ledger.calls.take(rows)
    scope, iteration, rest = calls.scope.copy(), calls.iteration.copy(), np.flatnonzero(calls.scope == ROOT)
    if not rest.size:
        return PlacedCalls(scope, iteration)
    own, start, end = calls.thread[rest], calls.start[rest], calls.end[rest]
    thread = own
    if result.analysis["settings"]["scopes"]["threads"] == "follow" and not ledger.loop.is_inferred:
        leader = find_leaders(ledger.iterations, ledger.threads, ledger.axis, own, start, end)
        thread = np.where(leader == NONE, own, leader)
    on_own, on_leader = np.split(_scope_at(ledger, np.append(own, thread), np.tile(start, 2), np.tile(end, 2)), 2)
    scope[rest] = np.where(on_own == ROOT, on_leader, on_own)
    if len(ledger.iterations) and not ledger.loop.is_inferred:  # inferred ones go by time, and cover all calls
        iteration[rest] = _iteration_at(ledger, thread, start, end)
    return PlacedCalls(scope, iteration)


def _scope_at(ledger: Ledger, thread: Column, start: Column, end: Column) -> Column:
    ranges, axis = ledger.ranges, ledger.axis
    nesting = Nesting(*axis.along_with_root(ranges.thread, ranges.start, ranges.end), ranges.parent)
    scope: Column = ranges.scope[nesting.innermost(*axis.along(thread, start, end))]
    return scope


def _iteration_at(ledger: Ledger, thread: Column, start: Column, end: Column) -> Column:
    iterations, own = ledger.iterations, ledger.axis.offset(thread)
    begins = iterations.start + ledger.axis.offset(iterations.thread)
    order = np.argsort(begins, kind="stable")
    latest = order[np.maximum(np.searchsorted(begins[order], start + own, "right") - 1, 0)]
    holds = (
        (iterations.thread[latest] == thread) & (iterations.start[latest] <= start) & (end <= iterations.end[latest])
    )
    return np.where(holds, latest, NONE)
