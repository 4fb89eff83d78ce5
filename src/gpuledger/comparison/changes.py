"""What changed between two sides, scope by scope: counts, bytes, memory kinds, times and waits."""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from operator import itemgetter
from typing import Literal

from gpuledger.common.formatting import counted, number, size
from gpuledger.comparison.scope_stats import EXACT, AnalysedRun, Sides, differs, pairs, plain_pair
from gpuledger.comparison.scope_times import ScopeSamples, scopes_that_matter, why_not_timed, without_outer
from gpuledger.comparison.timing import difference_ns
from gpuledger.formats.analysis import Iteration, ScopePath, Transfer
from gpuledger.formats.comparison import (
    Comparison,
    IterationChange,
    MovedWait,
    Pair,
    RouteChange,
    ScopeChange,
    ScopeTime,
)

# A wait has moved when what one scope lost and another gained are within this factor, and both matter.
SIMILAR, NOTICEABLE_SHARE, NOTICEABLE_NS = 2, 0.1, 20_000
Side = Sequence[AnalysedRun]
_exact = itemgetter(*EXACT)


def scope_changes(sides: Sides, margin: float, risk: float) -> list[ScopeChange]:
    """The whole capture first, then every scope of either side."""
    known = [dict.fromkeys(path for run in side for path in run.scopes) for side in sides]
    memory = [_host_memory(side[0]) for side in sides]
    changes, mattering = [], set(scopes_that_matter(sides))
    # Most figures of most scopes are the same few counts, and a dict for each would be most of the memory.
    shared_pair = lru_cache(1 << 10, typed=True)(plain_pair)
    for path in known[0] | known[1]:
        samples = ScopeSamples(path, sides)
        basis, stats = samples.basis, samples.stats
        figures = pairs(stats[0], stats[1], stats[0][0], shared_pair)
        presence: Literal["both", "new", "vanished"] = (
            "new" if path not in known[0] else "both" if path in known[1] else "vanished"
        )
        statements = list(_count_statements(figures))
        if path in memory[0] and path in memory[1]:
            statements += _memory_statements(memory[0][path], memory[1][path])
        changes.append(
            ScopeChange(path=list(path), presence=presence, basis=basis, figures=figures, statements=statements)
        )
        if path:
            changes[-1]["time"] = _time_of(samples, margin, risk / max(len(mattering), 1))
        if path in mattering:
            changes[-1]["matters"] = True
        if path and abs(changes[-1]["time"]["change"] or 0) > margin and samples.only_waits():
            changes[-1]["only_waits"] = True
    return changes


def _time_of(samples: ScopeSamples, margin: float, risk: float) -> ScopeTime:
    timing = samples.timing(margin, risk)
    return ScopeTime(
        verdict="inconclusive" if why_not_timed(samples.path, samples.sides) else timing["verdict"],
        before_ns=timing["before_ns"],
        after_ns=timing["after_ns"],
        change=timing["change"],
        interval=timing["interval"],
    )


def _count_statements(figures: dict[str, Pair]) -> Iterator[str]:
    def became(name: str, noun: str, plural: str = "") -> str:
        return f"{counted(figures[name]['before'] or 0, noun, plural)} became {number(figures[name]['after'])}"

    if not any(map(differs, _exact(figures))):
        return
    byte_count = figures["transfer_bytes"]
    old, new = size(byte_count["before"]), size(byte_count["after"])
    if old == new:
        old, new = f"{number(byte_count['before'])} B", f"{number(byte_count['after'])} B"
    if differs(figures["transfer_count"]):
        outcome = (
            f", {old} became {new}" if differs(byte_count) else "" if None in byte_count.values() else ", same bytes"
        )
        yield became("transfer_count", "copy", "copies") + outcome
    elif differs(byte_count):
        yield f"{old} became {new}, in as many copies"
    for name, noun in (("kernel_count", "kernel"), ("memset_count", "memset"), ("graph_count", "whole graph")):
        if differs(figures[name]):
            yield became(name, noun)


def _host_memory(run: AnalysedRun) -> dict[ScopePath, dict[str, set[str]]]:
    """For each scope's own transfers, the kinds of host memory used in each direction."""
    rows: dict[ScopePath, list[Transfer]] = {
        path: own for path, scope in run.scopes.items() if (own := scope.get("transfers"))
    }
    rows[()] = run.analysis["transfers"]
    kinds: dict[ScopePath, dict[str, set[str]]] = {}
    for path, transfers in rows.items():
        for transfer in transfers:
            for kind in {transfer["src_memory"], transfer["dst_memory"]} & {"pageable", "pinned", "managed"}:
                kinds.setdefault(path, {}).setdefault(transfer["direction"], set()).add(kind)
    return kinds


def _memory_statements(before: dict[str, set[str]], after: dict[str, set[str]]) -> Iterator[str]:
    for direction in sorted(before.keys() & after.keys()):
        if before[direction] != after[direction]:
            old, new = (" and ".join(sorted(side[direction])) for side in (before, after))
            yield f"{direction}: {old} became {new}"


def route_changes(before: Side, after: Side) -> list[RouteChange]:
    sides = [
        [{(t["direction"], t["src_memory"], t["dst_memory"]): t for t in run.analysis["transfers"]} for run in side]
        for side in (before, after)
    ]
    changes = []
    for route in sorted({route for side in sides for run in side for route in run}):
        old, new = ([run.get(route, {"count": 0, "bytes": 0}) for run in side] for side in sides)
        figures = pairs(old, new, ("count", "bytes"))
        changes.append(
            RouteChange(
                direction=route[0],
                src_memory=route[1],
                dst_memory=route[2],
                count=figures["count"],
                bytes=figures["bytes"],
            )
        )
    return changes


def iteration_changes(before: Side, after: Side) -> list[IterationChange]:
    """The iterations, of those that every run has, whose counts or bytes differ."""

    def by_position(run: AnalysedRun) -> dict[tuple[int, int], Iteration]:
        order = {pid: place for place, pid in enumerate(dict.fromkeys(it["pid"] for it in run.analysis["iterations"]))}
        return {(order[it["pid"]], it["index"]): it for it in run.analysis["iterations"]}

    old, new = [by_position(run) for run in before], [by_position(run) for run in after]
    changes = []
    for key in sorted(set(old[0]).intersection(*old, *new)):
        figures = pairs([run[key]["total"] for run in old], [run[key]["total"] for run in new], EXACT)
        if changed := {name: values for name, values in figures.items() if differs(values)}:
            changes.append(IterationChange(process=key[0], index=key[1], figures=changed))
    return changes


def moved_waits(sides: Sides, changes: list[ScopeChange]) -> list[MovedWait]:
    """Pairs the scopes whose own blocked time fell with those where it rose by about as much."""
    basis = changes[0]["basis"]

    def growth(change: ScopeChange) -> float:
        blocked = change["figures"]["self_blocked_ns"]
        if change["basis"] != basis:  # a wait can move into the time between iterations
            old, new = sides.stats(tuple(change["path"]), basis)
            blocked = pairs(old, new, ["self_blocked_ns"])["self_blocked_ns"]
        return (blocked["after"] or 0) - (blocked["before"] or 0)

    floor = max(NOTICEABLE_SHARE * (changes[0]["figures"]["blocked_ns"]["before"] or 0), NOTICEABLE_NS)
    grown = {tuple(change["path"]): own for change in changes if abs(own := growth(change)) >= floor}
    fell = sorted((path for path, own in grown.items() if own <= -floor), key=grown.__getitem__)
    rose = sorted((path for path, own in grown.items() if own >= floor), key=grown.__getitem__, reverse=True)
    moves = []
    for source in fell:
        target = next((path for path in rose if 1 / SIMILAR <= -grown[path] / grown[source] <= SIMILAR), None)
        if target is not None:  # the whole capture's path is empty
            rose.remove(target)
            moved = int(min(-grown[source], grown[target]))
            moves.append(MovedWait(from_path=list(source), to_path=list(target), moved_ns=moved, basis=basis))
    return moves


def kernels_only_in(side: Side, other: Side) -> list[str]:
    theirs = {kernel["name"] for run in other for kernel in run.analysis["kernels"]}
    return list(dict.fromkeys(k["name"] for run in side for k in run.analysis["kernels"] if k["name"] not in theirs))


def _over_the_run(comparison: Comparison, scope: ScopeChange) -> int:
    """How often a change in the scope's figures is paid."""
    iterations = min(*comparison["before"]["iterations"], *comparison["after"]["iterations"])
    return iterations if scope["basis"] == "per_iteration" else 1


def by_time_change(comparison: Comparison) -> list[ScopeChange]:
    """Its scopes, by their change over the run."""

    def rank(scope: ScopeChange) -> float:
        times = (scope["figures"][name] for name in ("host_ns", "projected_ns", "self_blocked_ns"))
        change = max(abs((time["after"] or 0) - (time["before"] or 0)) for time in times)
        return -change * _over_the_run(comparison, scope)

    return sorted(comparison["scopes"], key=rank)


def changed_scopes(comparison: Comparison, proven: bool = True) -> list[ScopeChange]:
    """The innermost of the scopes that matter whose own work changed, the largest change first."""
    changed = {
        tuple(scope["path"]): scope
        for scope in comparison["scopes"]
        if "matters" in scope and "only_waits" not in scope and abs(scope["time"]["change"] or 0) > comparison["margin"]
        if scope["time"]["verdict"] != "inconclusive" or not proven
    }
    changes = {path: difference_ns(scope["time"]) * _over_the_run(comparison, scope) for path, scope in changed.items()}
    return [changed[path] for path in without_outer(changes)]
