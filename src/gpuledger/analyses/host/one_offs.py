"""Finds the calls and ranges that a program pays for once: contexts, loading, compiling, allocating, first launches."""

from typing import NamedTuple

import numpy as np

from gpuledger.analyses.host.activity import Doing, Layer, events_layer
from gpuledger.attribution.allocator import retrying_calls
from gpuledger.attribution.launches import NO_WAIT, launch_mask
from gpuledger.attribution.ledger import Ledger
from gpuledger.columns.grouping import group_rows, max_by, min_by, sum_by
from gpuledger.columns.intervals import Intervals
from gpuledger.columns.table import Column
from gpuledger.names import recorded as names
from gpuledger.replay.edges.full_queue import QueueWaits
from gpuledger.trace.model import KERNEL, LOADING, NONE, PROFILER, STARTING, CallKind

# What comes between launches this often, and still in their last third, belongs to the loop.
FEWEST_RECURRENCES, LATE = 3, 2 / 3
# A kernel's first launch loads it. It counts if it takes this many times the median launch, within these bounds.
SLOW_FIRST_LAUNCH, SLOW_FIRST_LAUNCH_NS = 10, (100_000, 1_000_000)
CONTEXT_CREATION_NS = 10_000_000
CONTEXT, FIRST_LAUNCH = "creating the context", "first launches"
_CALL_PURPOSES = {
    CONTEXT: CallKind.CONTEXT_CREATION,
    "loading code": CallKind.CODE_LOADING,
    "allocating": CallKind.ALLOCATION,
    "building a graph": CallKind.GRAPH_BUILDING,
    "setting up": CallKind.SET_UP,
}
_PURPOSES = ["", *_CALL_PURPOSES, FIRST_LAUNCH]


class Progress:
    """How far through its launches each process is at a given time."""

    def __init__(self, ledger: Ledger) -> None:
        calls, self.axis, rows = ledger.calls, ledger.axis, np.flatnonzero(launch_mask(ledger))
        process = ledger.process_of(calls.thread[rows])
        self.keys = np.sort(calls.start[rows] + self.axis.offset(process), kind="stable")
        self.count = np.bincount(process, minlength=len(ledger.processes))
        self.before = np.cumsum(self.count) - self.count
        self.launching_threads = np.flatnonzero(np.bincount(calls.thread[rows]))

    def at(self, process: Column, time: Column) -> Column:
        """The launches begun so far."""
        launches: Column = np.searchsorted(self.keys, time + self.axis.offset(process)) - self.before[process]
        return launches

    def recurs(self, process: Column, time: Column, kind: Column) -> Column:
        """For each event, whether those of its kind keep coming while its process launches work."""
        position = self.at(process, time)
        group, example = group_rows(process, kind)
        occasions = group_rows(group, position).example
        occasions = occasions[position[occasions] < self.count[process[occasions]]]
        is_frequent = sum_by(group[occasions], 1, len(example)) >= FEWEST_RECURRENCES
        is_late = (
            max_by(group[occasions], position[occasions], len(example)) >= LATE * self.count[process[example]] - 0.01
        )
        recurring: Column = (is_frequent & is_late)[group]
        return recurring


class OneOffs(NamedTuple):
    """With a lane for each thread. Where they overlap, an earlier layer is the more telling."""

    profiler: Layer
    library_ranges: Layer
    library_calls: Layer
    calls: Layer
    loading: Layer
    own_ranges: Layer


def find_one_offs(ledger: Ledger, progress: Progress, blocked: QueueWaits) -> OneOffs:
    tree = ledger.scopes
    purposes = {name: purpose for name in set(tree.name) if (purpose := _purpose_of_range(name))}
    of_library, own = (
        _ranges(ledger, progress, {name: purpose for name, purpose in purposes.items() if purpose in wanted})
        for wanted in (("compiling", "starting a library"), ("set-up",))
    )
    calls = _calls(ledger, progress, blocked)
    return OneOffs(
        events_layer(ledger, PROFILER),
        of_library,
        events_layer(ledger, STARTING),
        calls,
        events_layer(ledger, LOADING),
        own,
    )


def _purpose_of_range(name: str) -> str | None:
    if names.COMPILING_RANGE.search(name):
        return "compiling"
    if names.LIBRARY_START_RANGE.match(name):
        return "starting a library"
    return "set-up" if names.SET_UP_RANGE.search(name) and not names.LIBRARY_RANGE.match(name) else None


def _ranges(ledger: Ledger, progress: Progress, purposes: dict[str, str]) -> Layer:
    families = {family: number for number, family in enumerate(sorted(set(map(names.name_family, purposes))))}
    doings = [Doing("range", "")] * len(families)
    for name in sorted(purposes, reverse=True):
        # XLA adds its arguments after `:#`.
        doings[families[names.name_family(name)]] = Doing("range", name.partition(":#")[0], purposes[name])
    of_scope = np.array(
        [families[names.name_family(n)] if n in purposes else NONE for n in ledger.scopes.name], np.int32
    )
    ranges = ledger.ranges.take(np.flatnonzero((of_scope != NONE)[ledger.ranges.scope]))
    process, family = ledger.process_of(ranges.thread), of_scope[ranges.scope]
    # Set-up is followed by the work that it was for.
    is_once = progress.at(process, ranges.end) < progress.count[process]
    is_once &= ~progress.recurs(process, ranges.start, family)
    return Layer(Intervals(ranges.thread, ranges.start, ranges.end).take(is_once), family[is_once], doings)


def _calls(ledger: Ledger, progress: Progress, blocked: QueueWaits) -> Layer:
    calls, call_names = ledger.calls, ledger.call_names.name
    by_name = np.select(list(map(ledger.call_names.are, _CALL_PURPOSES.values())), range(1, len(_CALL_PURPOSES) + 1))
    purpose = by_name.astype(np.int8)[calls.name]
    rows = np.flatnonzero(purpose)
    purpose[rows[progress.recurs(ledger.process_of(calls.thread[rows]), calls.start[rows], purpose[rows])]] = 0
    purpose[calls.wait != NO_WAIT] = purpose[retrying_calls(ledger)] = 0

    launching = np.flatnonzero(progress.count)
    first_launch = progress.keys[progress.before[launching]] - ledger.axis.offset(launching)
    for process, time in zip(launching.tolist(), first_launch.tolist(), strict=True):
        early = np.arange(np.searchsorted(calls.start, time))
        early = early[(ledger.process_of(calls.thread[early]) == process) & (calls.end[early] <= time)]
        _mark_early_calls(ledger, early, by_name[calls.name[early]], purpose)
    purpose[np.setdiff1d(_slow_first_launches(ledger), blocked.calls)] = _PURPOSES.index(FIRST_LAUNCH)

    rows = np.flatnonzero(purpose)
    codes, example = group_rows(calls.name[rows], purpose[rows])
    doings = [Doing("call", call_names[calls.name[row]], _PURPOSES[purpose[row]]) for row in rows[example]]
    return Layer(Intervals(calls.thread, calls.start, calls.end).take(rows), codes, doings)


def _mark_early_calls(ledger: Ledger, rows: Column, by_name: Column, purpose: Column) -> None:
    """All before a process's first launch is set-up. The runtime creates its context in the first call to need it."""
    calls = ledger.calls
    # In a capture that began in mid-run, these waited for work that was launched before it.
    is_set_up = (calls.wait[rows] == NO_WAIT) | (calls.end[rows] <= ledger.operations.start.min())
    rows, by_name = rows[is_set_up], by_name[is_set_up]
    purpose[rows] = np.where(by_name == 0, _PURPOSES.index("setting up"), by_name)
    needs_context = (calls.end[rows] - calls.start[rows] >= CONTEXT_CREATION_NS) & (
        by_name != _PURPOSES.index("loading code")
    )
    first = np.flatnonzero(needs_context | (by_name == _PURPOSES.index("allocating")))[:1]
    purpose[rows[first[needs_context[first]]]] = _PURPOSES.index(CONTEXT)


def _slow_first_launches(ledger: Ledger) -> Column:
    operations, calls = ledger.operations, ledger.calls
    is_launched = (operations.kind == KERNEL) & (operations.launch != NONE)
    launch: Column = operations.launch[is_launched]
    if not launch.size:
        return launch
    kernel, example = group_rows(
        *(own[is_launched] for own in (operations.process, operations.device, operations.kernel))
    )
    first = np.unique(min_by(kernel, launch.astype(np.int64), len(example)))
    sample = launch[:: len(launch) // 10_000 + 1]
    least = np.clip(SLOW_FIRST_LAUNCH * np.median(calls.end[sample] - calls.start[sample]), *SLOW_FIRST_LAUNCH_NS)
    slow: Column = first[calls.end[first] - calls.start[first] >= least]
    return slow
