"""Adds the time in collectives to an analysis: for the whole, and for each process, scope, iteration and group."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from typing import Any

import numpy as np

from gpuledger.analyses.communication.waiting import Waiting
from gpuledger.analyses.records import records
from gpuledger.columns.grouping import group_rows, rows_by_group, sum_by
from gpuledger.columns.table import Column
from gpuledger.common.formatting import counted, duration, first_few, numbers_in_words
from gpuledger.formats.analysis import Analysis, ResultWarning, bytes_per_second
from gpuledger.formats.communication import LIBRARIES, Group, process_name
from gpuledger.trace.model import NONE
from gpuledger.trace.nccl import COLLECTIVES, CUSTOM

# With more of the time than this in collectives that should have a match and have none, no wait is given.
MOST_UNEXPLAINED = 0.1
Sums = dict[int, Counter[str]]  # by kind of collective


def add_figures(analysis: Analysis, waiting: Waiting, lacks_ranks: bool, meeting_kernels: Collection[str]) -> None:
    collectives, paths = waiting.collectives, [[], *(scope["path"] for scope in analysis["scopes"])]
    process = waiting.members.process_row[collectives.member]
    by_process = {
        row: _described(own) | {"last_count": 0, "scopes": []} for (row,), own in _sums(waiting, process).items()
    }
    for row, own in by_process.items():
        analysis["processes"][row]["communication"] = own
    for (row, scope), sums in _sums(waiting, process, collectives.scope).items():
        by_process[row]["scopes"].append({"path": paths[scope]} | _times(_all_kinds(sums)))
    for row, count in Counter(process[waiting.is_last].tolist()).items():
        by_process[row]["last_count"] = count
    for (row,), sums in _sums(waiting, collectives.iteration).items():
        if row != NONE:
            analysis["iterations"][row]["communication"] = _described(sums)

    with_descendants: defaultdict[tuple[str, ...], Sums] = defaultdict(lambda: defaultdict(Counter))
    for (scope,), sums in _sums(waiting, collectives.scope).items():
        for depth in range(len(paths[scope]) + 1):
            for kind, own in sums.items():
                with_descendants[tuple(paths[scope][:depth])][kind].update(own)
    for described in analysis["scopes"]:
        if (path := tuple(described["path"])) in with_descendants:
            described["communication"] = _described(with_descendants[path])

    groups = list(_groups(analysis, waiting))
    is_partial = lacks_ranks or any(
        (group["size"] or 0) > group["seen"] for group in groups if group["kind"] != "send_recv"
    )
    is_partial |= not waiting.times.is_sure.all()
    reasons = list(_why_unknown(analysis, waiting))
    whole = _described(with_descendants[()])
    analysis["communication"] = whole | {"groups": groups, "is_partial": is_partial, "unknown_because": reasons}
    analysis["communication"]["libraries"] = libraries_of(waiting, np.arange(len(collectives)))
    analysis["communication"]["kernels"] = sorted(meeting_kernels)
    analysis["communication"]["may_be_split"] = waiting.may_be_split
    if waiting.may_be_split:
        message = (
            "The ranks seem to meet in several groups, but nothing names those, and they may be one group whose "
            "kernels end apart. Waits between them would then pass for communication. NCCL's NVTX payloads would tell."
        )
        analysis["warnings"].append(ResultWarning(code="groups_unsure", message=message))
    if any(own["wait_ns"] is None for own in by_process.values()):
        message = f"Waiting for peers is unknown{', in part' * bool(waiting.match_count)}: {'; '.join(reasons)}."
        analysis["warnings"].append(ResultWarning(code="waiting_unknown", message=message))
    elif is_partial:
        message = "Some ranks are not in this analysis. Waits may be longer, and what seems communication shorter."
        analysis["warnings"].append(ResultWarning(code="waiting_partial", message=message))


def libraries_of(waiting: Waiting, rows: Column) -> list[str]:
    """Of these collectives, the one with the most time first."""
    own = waiting.collectives
    library = np.select([own.call[rows] != NONE, own.kind[rows] == CUSTOM], [1, 2], 0)
    time = sum_by(library, 1 + waiting.amounts["total_ns"][rows], len(LIBRARIES))
    return [LIBRARIES[at] for at in np.argsort(-time, kind="stable") if time[at]]


def _sums(waiting: Waiting, *keys: Column) -> dict[tuple[int, ...], Sums]:
    kind = waiting.collectives.kind
    codes, example = group_rows(*keys, kind)
    rows = records({name: sum_by(codes, values, len(example)) for name, values in waiting.amounts.items()})
    grouped: defaultdict[tuple[int, ...], Sums] = defaultdict(dict)
    for *key, own_kind, row in zip(*(key[example].tolist() for key in (*keys, kind)), rows, strict=True):
        grouped[tuple(key)][own_kind] = Counter(row)
    return grouped


def _all_kinds(sums: Sums) -> Counter[str]:
    return sum(sums.values(), Counter[str]())


def _times(sums: Counter[str]) -> dict[str, Any]:
    is_known = sums["matched_count"] and sums["unexplained_ns"] <= MOST_UNEXPLAINED * sums["total_ns"]
    times = {name: sums[name] for name in ("count", "total_ns", "exposed_ns")}
    return times | {"wait_ns": sums["wait_ns"] if is_known else None}


def _described(sums: Sums) -> Any:
    whole = _all_kinds(sums)
    times = _times(whole)
    kinds: list[Any] = [{"name": COLLECTIVES[kind]} | _times(own) for kind, own in sums.items()]
    return times | {
        "exposed_wait_ns": None if times["wait_ns"] is None else whole["exposed_wait_ns"],
        "matched_count": whole["matched_count"],
        "unmatched_ns": whole["unmatched_ns"],
        "kinds": sorted(kinds, key=lambda kind: (-kind["total_ns"], kind["name"])),
    }


def _groups(analysis: Analysis, waiting: Waiting) -> Iterator[Group]:
    """One for each communicator and kind that NCCL's payloads name, the most time first."""
    collectives, total = waiting.collectives, waiting.amounts["total_ns"]
    rows = np.flatnonzero(collectives.communicator * (collectives.call == NONE))
    named = rows_by_group(rows, collectives.communicator, collectives.kind)
    numbers: dict[int, int] = {}
    for rows in sorted(named, key=lambda rows: -total[rows].sum()):
        own, kind = collectives.take(rows), COLLECTIVES[collectives.kind[rows[0]]]
        members, size = np.unique(own.member), int(own.size.max()) or None
        # Until the last rank has begun, nothing need move.
        moving = own.end - own.start - waiting.wait[rows]
        is_measured = waiting.is_matched[rows] & (moving > 0) & (own.bytes > 0)
        speed = bytes_per_second(int(own.bytes[is_measured].sum()), int(moving[is_measured].sum()))
        factor = _bus_factor(kind, size)
        yield Group(
            communicator=numbers.setdefault(int(own.communicator[0]), len(numbers) + 1),
            kind=kind,
            size=size,
            seen=len(members),
            ranks=ranks_of(analysis, waiting, members),
            count=len(rows),
            total_ns=int(total[rows].sum()),
            bytes=int(own.bytes.sum()),
            bytes_per_second=speed,
            bus_bytes_per_second=round(speed * factor) if speed and factor else None,
        )


def _bus_factor(kind: str, size: int | None) -> float | None:
    """As nccl-tests reckons it, from a message size that for gathers and scatters is one rank's part."""
    if kind in ("broadcast", "reduce"):
        return 1
    by_kind = size and {"all_reduce": 2 * (size - 1) / size, "all_gather": size - 1, "reduce_scatter": size - 1}
    return by_kind.get(kind) if by_kind else None


def ranks_of(analysis: Analysis, waiting: Waiting, members: Column) -> list[int]:
    ranks = (analysis["processes"][row].get("rank") for row in waiting.members.process_row[members])
    return sorted({rank for rank in ranks if rank is not None})


def members_in_words(analysis: Analysis, rows: Sequence[int]) -> str:
    """`rows` are of the analysis's processes."""
    processes = [analysis["processes"][row] for row in dict.fromkeys(rows)]
    ranks = [rank for process in processes if (rank := process.get("rank")) is not None]
    if len(ranks) == len(processes):
        return numbers_in_words("rank", ranks)
    return first_few(list(map(process_name, processes)))


def _why_unknown(analysis: Analysis, waiting: Waiting) -> Iterator[str]:
    member, total, is_sure = waiting.collectives.member, waiting.amounts["total_ns"], waiting.times.is_sure
    if len(waiting.members) == 1:
        yield "no peer is in this analysis. Capture the other ranks too, and analyse them together with `--ranks`"
        return

    def these(chosen: Column) -> str:
        noun = {"NCCL": "NCCL kernel", "MPI": "MPI call"}.get(
            libraries_of(waiting, np.flatnonzero(chosen))[0], "kernel"
        )
        return f"{counted(int(chosen.sum()), noun)} ({duration(int(total[chosen].sum()))})"

    if not is_sure.all():
        who = members_in_words(analysis, waiting.members.process_row[~is_sure].tolist())
        yield f"the clock of {who} could not be aligned: no one offset makes its collectives end with a peer's"
    if (cut_off := ~waiting.is_matched & waiting.at_edge).any():
        yield f"{these(cut_off)} ran before or after another rank's capture"
    if (alone := ~waiting.is_matched & ~waiting.at_edge & is_sure[member]).any():
        own = waiting.collectives.take(alone)
        is_unnamed = (own.communicator == 0) & (own.call == NONE) & (own.kind != CUSTOM)
        advice = ", and no NVTX payload of NCCL's names their group" * bool(is_unnamed.any())
        yield f"{these(alone)} had no sure partner in this analysis{advice}"
