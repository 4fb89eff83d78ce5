"""`show --iteration`: what one iteration did, and how it differs from the median one of its process and kind."""

from typing import Any, NamedTuple

import numpy as np

from gpuledger.analyses.gpu.idle import AllGaps, find_gaps, parts_by_cause
from gpuledger.columns.grouping import group_rows, sum_by
from gpuledger.columns.intervals import Intervals, disjoint
from gpuledger.columns.table import Column
from gpuledger.common.errors import InputError
from gpuledger.common.formatting import counted, dotted, duration, numbers_in_words
from gpuledger.explore.answers import Answer, from_tables, rows_of
from gpuledger.explore.calls import PlacedCalls, place_calls
from gpuledger.explore.records import (
    Record,
    add_calls,
    answer_about,
    call_rows,
    is_gpu_known,
    kernel_rows,
    longest_calls,
    longest_first,
    picked,
    route_name,
    transfer_rows,
)
from gpuledger.explore.result import Part, Result
from gpuledger.formats.analysis import Iteration
from gpuledger.formats.communication import process_name
from gpuledger.formats.idle_causes import IDLE_CAUSES
from gpuledger.trace.model import DIRECTIONS, KERNEL, MEMORY_KINDS, TRANSFER

# A difference is listed from this share of the iteration's own difference on, and of the median iteration's time.
SHARE_OF_EXCESS, SHARE_OF_MEDIAN = 0.05, 0.01
EXPLAINS = 0.25  # of an iteration's excess
_NEEDS_TABLES = ("differences", "idle", "children", "kernels", "transfers", "calls", "longest_calls")


class Amount(NamedTuple):
    times: int | None
    ns: int


def about_iteration(result: Result, index: int, process: int | None) -> Answer:
    iterations, fitting = result.analysis["iterations"], _find(result, index, process)
    at, median = fitting[0], median_iteration(result, fitting[0])
    answer = answer_about(result, "iteration") | {"headline": _headline(result, at, median)}
    if len(fitting) > 1:
        note = f"{counted(len(fitting), 'process', 'processes')} have an iteration {index}, and this is the slowest."
        answer["notes"] = [f"{note} --process chooses another."]
        keys = ("rank", "pid", "elapsed_ns", "host_ns", "between_ns")
        answer["processes"] = rows_of(fitting, lambda own: picked(iterations[own], *keys) | _in_nccl(iterations[own]))
    answer["figures"] = _figures(result, iterations[at])
    answer["median"] = None if median is None else _figures(result, iterations[median])
    with from_tables(answer, *_NEEDS_TABLES):
        answer |= _from_tables(result, result.part(result.owner_of(at).process.get("report")), at, median)
    return answer


def _find(result: Result, index: int, process: int | None) -> list[int]:
    """Positions in the analysis's `iterations`, the slowest first."""
    iterations, owners = result.analysis["iterations"], [owner for owner in result.owners if owner.iterations]
    if not iterations:
        raise InputError(
            "This result has no iterations. Analyse it again with --find-iterations, or --iteration REGEX."
        )
    if process is not None:
        ranks = [rank for owner in owners if (rank := owner.process.get("rank")) is not None]
        known = numbers_in_words(*(("rank", ranks) if ranks else ("pid", [owner.process["pid"] for owner in owners])))
        owners = [owner for owner in owners if owner.process["rank" if process in ranks else "pid"] == process]
        if not owners:
            raise InputError(f"No process with iterations has the rank or pid {process}. There are: {known}.")
    own = [at for owner in owners for at in owner.iterations]
    if fitting := [at for at in own if iterations[at]["index"] == index]:
        return sorted(fitting, key=lambda at: -iterations[at]["elapsed_ns"])
    known = numbers_in_words("iteration", (iterations[at]["index"] for at in own))
    raise InputError(f"There is no iteration {index}. This result has {known}.")


def median_iteration(result: Result, at: int) -> int | None:
    iterations = result.analysis["iterations"]
    alike = [
        other
        for other in result.owner_of(at).iterations
        if not iterations[other]["warmup"] and iterations[other].get("kind") == iterations[at].get("kind")
    ]
    return sorted(alike, key=lambda other: iterations[other]["elapsed_ns"])[(len(alike) - 1) // 2] if alike else None


def _headline(result: Result, at: int, median: int | None) -> str:
    iterations = result.analysis["iterations"]
    own, of_process = iterations[at], f" of {process_name(result.owner_of(at).process)}" * (len(result.owners) > 1)
    opening = (
        f"Iteration {own['index']}{of_process}{', in warm-up,' * own['warmup']} takes {duration(own['elapsed_ns'])}"
    )
    of_kind = " of its kind" * ("kind" in own)
    if median is None or median == at:
        return (
            f"{opening}, and is the median iteration{of_kind}."
            if median == at
            else f"{opening}. No other{of_kind} is measured."
        )
    usual = iterations[median]
    excess = own["elapsed_ns"] - usual["elapsed_ns"]
    than = f"{duration(abs(excess))} {'more' if excess > 0 else 'less'} than" if excess else "as long as"
    return f"{opening}, {than} the median iteration{of_kind}, number {usual['index']}."


def _in_nccl(iteration: Any) -> Record:
    own = iteration.get("communication")
    return {"in_nccl_ns": own["total_ns"], "wait_ns": own["wait_ns"]} if own else {}


def _figures(result: Result, iteration: Iteration) -> Record:
    figures = picked(iteration, "index", "start_ns", "elapsed_ns", "host_ns", "between_ns")
    on_gpu = picked(iteration["gpu_projection"] or {}, "projected_ns")
    on_gpu |= picked(iteration["total"], "gpu_busy_ns", "kernel_count", "cumulative_kernel_ns", "transfer_count")
    on_gpu |= picked(iteration["total"], "transfer_bytes") | _in_nccl(iteration)
    others = picked(iteration, *(key for key in ("kind", "rank", "pid", "warmup") if key in iteration))
    return figures | (on_gpu if is_gpu_known(result) else dict.fromkeys(on_gpu)) | others


class _Inside:
    """One iteration's rows in the stored tables."""

    def __init__(self, result: Result, part: Part, at: int) -> None:
        self.part, self.ledger, self.row = part, part.ledger, at - part.first_iteration
        self.elapsed_ns, iterations = result.analysis["iterations"][at]["elapsed_ns"], part.ledger.iterations
        first = np.searchsorted(self.ledger.calls.start, iterations.start[self.row])
        meanwhile = np.arange(first, np.searchsorted(self.ledger.calls.start, iterations.end[self.row], "right"))
        placed = place_calls(result, part, meanwhile)
        is_own = placed.iteration == self.row
        self.call_rows, self.placed = meanwhile[is_own], PlacedCalls(placed.scope[is_own], placed.iteration[is_own])
        self.calls: dict[str, Record] = {}
        add_calls(self.calls, part, self.call_rows)

    def work(self, kind: int) -> list[Record]:
        """Its kernels by name, or its transfers by route."""
        everything = self.ledger.operations
        own = everything.take(np.flatnonzero((everything.iteration == self.row) & (everything.kind == kind)))
        codes, example = group_rows(
            *([own.kernel] if kind == KERNEL else [own.direction, own.src_memory, own.dst_memory])
        )
        sums = {"count": own.count, "bytes": own.bytes, "cumulative_ns": own.duration}
        sums = {key: sum_by(codes, values, len(example)) for key, values in sums.items()}
        rows: list[Record] = [{key: int(values[at]) for key, values in sums.items()} for at in range(len(example))]
        for row, at in zip(rows, example, strict=True):
            if kind == KERNEL:
                row["name"] = self.ledger.kernels.name[own.kernel[at]]
            else:
                row["direction"] = DIRECTIONS[own.direction[at]]
                row["src_memory"], row["dst_memory"] = (
                    MEMORY_KINDS[own.src_memory[at]],
                    MEMORY_KINDS[own.dst_memory[at]],
                )
        return rows

    def scopes(self) -> dict[str, Column]:
        """Columns with a row for each scope."""
        tree, everything = self.ledger.scopes, self.ledger.visits
        visits = everything.take(np.flatnonzero(everything.iteration == self.row))
        amounts: dict[str, Column | int] = {"instances": 1, "host_ns": visits.end - visits.start}
        amounts["projected_ns"] = visits.projected_ns()
        columns = {key: sum_by(visits.scope, values, len(tree)) for key, values in amounts.items()}
        # A followed thread's ranges run while their parent waits for them, so they are taken off its time too.
        columns["self_ns"] = np.maximum(
            columns["host_ns"] - sum_by(tree.parent[1:], columns["host_ns"][1:], len(tree)), 0
        )
        return columns

    def idle(self, gaps: AllGaps) -> dict[str, int] | None:
        """With `busy_ns`, it adds up to the elapsed time on each GPU that its process uses."""
        operations, iterations = self.ledger.operations, self.ledger.iterations
        is_used = np.zeros(len(self.ledger.devices), bool)
        is_used[operations.device[(operations.process == iterations.process[self.row]) & operations.timed]] = True
        if not is_used.any():
            return None
        until = operations.end.max(
            where=(operations.iteration == self.row) & operations.timed, initial=iterations.end[self.row]
        )
        since = until - self.elapsed_ns

        def within(device: Column, start: Column, end: Column) -> Intervals:
            own = Intervals(device, start, end).take(np.flatnonzero((end > since) & (start < until) & is_used[device]))
            return Intervals(own.lane, np.maximum(own.start, since), np.minimum(own.end, until))

        device = operations.device[gaps.known.operation]
        parts = {cause: within(device, *times) for cause, times in parts_by_cause(gaps.known).items()}
        parts["unknown_ns"] = within(*gaps.unknown)
        parts["busy_ns"] = disjoint(within(operations.device, operations.start, operations.start + operations.duration))
        times = {cause: int(own.lengths().sum()) for cause, own in parts.items()}
        return times | {"outside_window_ns": self.elapsed_ns * int(is_used.sum()) - sum(times.values())}


def _from_tables(result: Result, part: Part, at: int, median: int | None) -> Answer:
    own, gaps = _Inside(result, part, at), find_gaps(part.ledger, with_warmup=True)
    usual = own if median is None or median == at else _Inside(result, part, median)
    has_calls, is_known = part.ledger.source.capabilities.calls, is_gpu_known(result)
    slow_calls = longest_first(longest_calls(result, part, own.call_rows, own.placed), len(own.call_rows), "host_ns")
    return {
        "differences": None if median is None else rows_of(_differences(result, own, usual, gaps)),
        "idle": own.idle(gaps),
        "children": rows_of(_children(own, None if median is None else usual, is_known)),
        "kernels": kernel_rows(result, own.work(KERNEL)) if is_known else None,
        "transfers": transfer_rows(own.work(TRANSFER)) if is_known else None,
        "calls": call_rows(own.calls) if has_calls else None,
        "longest_calls": slow_calls if has_calls else None,
    }


def _children(own: _Inside, usual: _Inside | None, is_gpu_known: bool) -> list[Record]:
    """The scopes just inside the iteration's range; for an inferred one, the outermost that lie in it."""
    tree, columns, others = own.ledger.scopes, own.scopes(), usual and usual.scopes()
    is_present = columns["instances"] > 0
    is_outermost = is_present & ~is_present[tree.parent]
    chosen = np.flatnonzero(is_outermost if own.ledger.loop.is_inferred else is_present & is_outermost[tree.parent])
    rows = [
        {
            "scope_index": int(own.part.scope_index[scope]),
            "instances": int(columns["instances"][scope]),
            "host_ns": int(columns["host_ns"][scope]),
            "median_host_ns": others and int(others["host_ns"][scope]),
            "projected_ns": int(columns["projected_ns"][scope]) if is_gpu_known else None,
            "name": tree.name[scope],
        }
        for scope in chosen
    ]
    return sorted(rows, key=lambda row: -max(row["host_ns"], row["projected_ns"] or 0))


def _amounts(result: Result, inside: _Inside, gaps: AllGaps) -> dict[tuple[str, str], Amount]:
    scopes, paths, idle = inside.scopes(), inside.ledger.scopes.paths, inside.idle(gaps)
    amounts = {("call", name): Amount(own["count"], own["host_ns"]) for name, own in inside.calls.items()}
    for scope in np.flatnonzero(scopes["instances"]):
        amounts["scope", dotted(paths[scope])] = Amount(int(scopes["instances"][scope]), int(scopes["self_ns"][scope]))
    for kernel in inside.work(KERNEL):
        amounts["kernel", result.labels[kernel["name"]]] = Amount(kernel["count"], kernel["cumulative_ns"])
    for transfer in inside.work(TRANSFER):
        amounts["transfer", route_name(transfer)] = Amount(transfer["count"], transfer["cumulative_ns"])
    return amounts | {("idle", cause.name): Amount(None, idle[key]) for key, cause in IDLE_CAUSES.items() if idle}


def _differences(result: Result, own: _Inside, usual: _Inside, gaps: AllGaps) -> list[Record]:
    """The largest first. One delay shows in several rows: in a call, in the scope that made it, and as idle time."""
    these, those = _amounts(result, own, gaps), _amounts(result, usual, gaps)
    floor = max(SHARE_OF_EXCESS * abs(own.elapsed_ns - usual.elapsed_ns), SHARE_OF_MEDIAN * usual.elapsed_ns, 1)
    rows: list[Record] = []
    for kind, name in these | those:
        this, that = (side.get((kind, name), Amount(0, 0)) for side in (these, those))
        if abs(this.ns - that.ns) >= floor or (kind in ("kernel", "transfer") and this.times != that.times):
            times = {"change_ns": this.ns - that.ns, "this_ns": this.ns, "median_ns": that.ns}
            rows.append(times | {"count": this.times, "median_count": that.times, "kind": kind, "name": name})
    return sorted(rows, key=lambda row: -abs(row["change_ns"]))


def against_median(result: Result, at: int, median: int) -> tuple[str, list[Record]]:
    """The headline and the differences, for the page."""
    part = result.part(result.owner_of(at).process.get("report"))
    own, usual, gaps = (
        _Inside(result, part, at),
        _Inside(result, part, median),
        find_gaps(part.ledger, with_warmup=True),
    )
    return _headline(result, at, median), _differences(result, own, usual, gaps)


def call_that_grew(result: Result, part: Part, at: int, median: int | None) -> Record:
    """The function whose time grew most against the median iteration, if that explains some of the excess."""
    own, usual = _Inside(result, part, at), _Inside(result, part, at if median is None else median)
    growth = {name: row["host_ns"] - usual.calls.get(name, {}).get("host_ns", 0) for name, row in own.calls.items()}
    name = max(growth, key=growth.__getitem__, default=None)
    if name is None or not growth[name] >= EXPLAINS * (own.elapsed_ns - usual.elapsed_ns) > 0:
        return {"call_change_ns": None, "call_max_ns": None, "call": None}
    return {"call_change_ns": growth[name], "call_max_ns": own.calls[name]["max_ns"], "call": name}
