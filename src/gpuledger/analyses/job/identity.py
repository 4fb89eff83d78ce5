"""Which rank each report is, which ranks are absent, and whether the reports are of one job at all."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from gpuledger.common.errors import InputError
from gpuledger.common.formatting import duration
from gpuledger.formats.communication import RankFrom
from gpuledger.trace.model import Origin

# A larger number in a file's name is a pid or a job's id, unless the word `rank` precedes it.
LARGEST_BARE_RANK = 1023
# Hosts' clocks differ by seconds. Captures that lie further apart than this never ran together.
LONGEST_GAP_NS = 60 * 10**9
_REMEDY = "Give one report for each rank of one job. To compare runs, analyse each, then use `gpuledger compare`."


class Named(NamedTuple):
    rank: int
    rank_from: RankFrom


def ranks_in_names(names: Sequence[str]) -> list[int | None]:
    """The number after `rank`; else the one number that tells all the names apart, and is no host's."""
    worded = [re.findall(r"(?i)rank[\W_]?(\d{1,7})(?!\d)", name) for name in names]
    if all(worded):
        return [int(found[-1]) for found in worded]
    stems = (re.sub(r"(?i)(node|host|nid)[\W_]?\d+", "", name.rpartition(".")[0]) for name in names)
    numbers = [list(map(int, re.findall(r"\d{1,18}", stem)))[::-1] for stem in stems]
    for own in zip(*numbers, strict=False):  # from the end, since a host's name may hold a number or not
        if len(set(own)) == len(own) and max(own) < max(LARGEST_BARE_RANK + 1, 2 * len(own)):
            return list(own)
    return [None] * len(names)


def name_ranks(
    names: Sequence[str], origins: Sequence[Origin | None], of_nccl: Sequence[int | None]
) -> list[Named | None]:
    """`origins` has None for a damaged report, whose rank may stay unknown. `of_nccl` is each report's lowest."""
    worlds = {origin.world for origin in origins if origin and origin.rank is None}
    said = [
        origin.rank if origin and origin.rank is not None else own if len(worlds) == 1 else None
        for origin, own in zip(origins, of_nccl, strict=True)
    ]
    from_names = ranks_in_names(names)
    # Names such as report1 and report2 only count. They are believed unless a trace contradicts them.
    if any(None not in pair and pair[0] != pair[1] for pair in zip(said, from_names, strict=True)):
        from_names = [None] * len(names)
    named = [
        Named(own, "trace") if own is not None else Named(other, "file_name") if other is not None else None
        for own, other in zip(said, from_names, strict=True)
    ]
    taken = Counter(own.rank for own, origin in zip(named, origins, strict=True) if own and origin)
    for rank in (rank for rank, count in taken.items() if count > 1):
        first, second, *_ = (name for name, own in zip(names, named, strict=True) if own and own.rank == rank)
        raise InputError(f"{first} and {second} are both rank {rank}, so they are not of one job. {_REMEDY}")
    free = (rank for rank in range(len(names) + len(taken)) if rank not in taken)
    return [own or (Named(next(free), "order") if origin else None) for own, origin in zip(named, origins, strict=True)]


def check_one_job(names: Sequence[str], origins: Sequence[Origin], kernels: Sequence[set[str]]) -> None:
    facts: dict[str, list[object]] = {"differ in their number of ranks": [origin.size for origin in origins]}
    for variable in sorted({variable for origin in origins for variable in origin.job}):
        facts[f"differ in {variable}"] = [origin.job.get(variable) for origin in origins]
    for words, values in facts.items():
        examples = {value: name for name, value in zip(names, values, strict=True) if value is not None}
        if len(examples) > 1:
            raise InputError(
                f"{' and '.join(list(examples.values())[:2])} {words}, so they are not of one job. {_REMEDY}"
            )
    # Where a launcher vouches for them, ranks may well run different programs.
    uses = Counter(name for own in kernels for name in own)
    unvouched = [
        (name, own) for name, own, origin in zip(names, kernels, origins, strict=True) if own and origin.rank is None
    ]
    for name, own in unvouched if sum(map(bool, kernels)) > 1 else ():
        if all(uses[kernel] == 1 for kernel in own):
            raise InputError(f"{name} shares no kernel with the other reports, and names no rank. {_REMEDY}")


def longest_gap(names: Sequence[str], spans: Sequence[tuple[int, int]]) -> tuple[int, str]:
    """The longest time in which no report was being captured, and the reports on either side of it."""
    ordered = sorted(zip(spans, names, strict=True))
    longest, (reach, last) = (0, ""), (ordered[0][0][1], ordered[0][1]) if ordered else (0, "")
    for (start, end), name in ordered[1:]:
        longest = max(longest, (start - reach, f"{last} ends {duration(start - reach)} before {name} begins"))
        reach, last = max((reach, last), (end, name))
    return longest


def check_together(gap: tuple[int, str]) -> None:
    if gap[0] > LONGEST_GAP_NS:
        raise InputError(f"{gap[1]}, and no collective ties them together, so they are not of one job. {_REMEDY}")
