"""Sorting, grouping and summing rows. A `group` or `codes` column gives each row's group as a number from 0."""

from typing import Literal, NamedTuple

import numpy as np
import pyarrow as pa

from gpuledger.columns.table import Column

LATEST = np.iinfo(np.int64).max
EARLIEST = -LATEST
# Few enough for the working arrays to stay in the processor's cache.
ROWS_AT_ONCE = 1 << 15


def sum_by(group: Column, values: Column | int, size: int) -> Column:
    """Exact, unlike `np.bincount`, whose weights pass through floats."""
    sums = np.zeros(size, np.int64)
    np.add.at(sums, group, np.asarray(values, np.int64))
    return sums


def min_by(group: Column, values: Column, size: int) -> Column:
    least = np.full(size, LATEST)
    np.minimum.at(least, group, values)
    return least


def max_by(group: Column, values: Column, size: int) -> Column:
    most = np.full(size, EARLIEST)
    np.maximum.at(most, group, values)
    return most


def run_starts(*sorted_keys: Column) -> Column:
    """Where each run of equal keys begins."""
    begins = np.zeros(len(sorted_keys[0]), bool)
    begins[:1] = True
    for key in sorted_keys:
        begins[1:] |= key[1:] != key[:-1]
    return np.flatnonzero(begins)


def run_ends(*sorted_keys: Column) -> Column:
    """The last row of each run of equal keys."""
    lasts: Column = np.append(run_starts(*sorted_keys), len(sorted_keys[0]))[1:] - 1
    return lasts


def places_in_runs(*sorted_keys: Column) -> Column:
    """For each row, how many come before it in its run of equal keys."""
    firsts, count = run_starts(*sorted_keys), len(sorted_keys[0])
    places: Column = np.arange(count) - np.repeat(firsts, np.diff(firsts, append=count))
    return places


def sort_order(start: Column, end: Column, *tie_breaks: Column) -> Column:
    """By start, longer first. Identical intervals go by `tie_breaks`, so that row order never matters."""
    order = np.argsort(start, kind="stable")
    ordered = start[order]
    same_as_next = ordered[1:] == ordered[:-1]
    tied = np.flatnonzero(np.append(same_as_next, False) | np.append(False, same_as_next))[: len(start)]
    rows = order[tied]
    order[tied] = rows[np.lexsort((*(values[rows] for values in reversed(tie_breaks)), -end[rows], start[rows]))]
    return order


def taken_behind(first: int, values: Column, rows: Column) -> Column:
    """`values[rows]` behind one more value, with no copy in between."""
    taken = np.empty(len(rows) + 1, values.dtype)
    taken[0] = first
    np.take(values, rows, out=taken[1:], mode="clip")  # the default mode would buffer `out`
    return taken


class Factors(NamedTuple):
    codes: Column  # for each row, a position in `values`
    values: Column  # distinct, and sorted


def factorize(values: Column) -> Factors:
    """What `np.unique` gives for integers, by whichever way is quickest."""
    if not len(values):
        return Factors(np.zeros(0, np.int32), np.zeros(0, np.int64))
    least, most = int(values.min()), int(values.max())
    if least == most:
        return Factors(np.zeros(len(values), np.int32), np.array([least]))
    if most - least <= 2 * len(values):
        shifted, is_present = values.astype(np.int64, copy=False) - least, np.zeros(most - least + 1, bool)
        is_present[shifted] = True
        return Factors((np.cumsum(is_present, dtype=np.int32) - 1)[shifted], np.flatnonzero(is_present) + least)
    sample = values[len(values) // 2 :][:1024]
    if len(np.unique(sample)) > 0.9 * len(sample):  # a hash table this large would be slower than sorting
        order = np.argsort(values, kind="stable")
        firsts, codes = run_starts(values[order]), np.empty(len(values), np.int32)
        codes[order] = np.repeat(np.arange(len(firsts), dtype=np.int32), np.diff(firsts, append=len(values)))
        return Factors(codes, values[order[firsts]].astype(np.int64))
    encoded = pa.array(values).dictionary_encode()
    distinct, rank = np.unique(encoded.dictionary.to_numpy(), return_inverse=True)
    return Factors(rank.astype(np.int32)[encoded.indices.to_numpy()], distinct.astype(np.int64))


class Groups(NamedTuple):
    codes: Column  # for each row, its group
    example: Column  # for each group, one of its rows


def group_rows(*keys: Column) -> Groups:
    """One group for each combination of keys, in the keys' order."""
    # The keys become the digits of one number, which is renumbered whenever it would outgrow 64 bits.
    combined, combinations = np.zeros(len(keys[0]), np.int64), 1
    for key in keys if len(combined) else ():
        least, width = int(key.min()), int(key.max()) - int(key.min()) + 1
        if combinations * width >= LATEST:
            (codes, seen), (key, values) = factorize(combined), factorize(key)
            combined, combinations, least, width = codes.astype(np.int64), len(seen), 0, len(values)
        if width > 1:
            combined *= width
            combined += key
            combined -= least  # it may wrap round and back
            combinations *= width
    codes, distinct = factorize(combined)
    example = np.empty(len(distinct), np.intp)
    example[codes] = np.arange(len(codes))
    return Groups(codes, example)


def rows_by_group(rows: Column, *keys: Column) -> list[Column]:
    """These rows, split by their keys. Each part keeps their order."""
    if not len(rows):
        return []
    codes = group_rows(*(key[rows] for key in keys)).codes
    return np.split(rows[np.argsort(codes, kind="stable")], np.cumsum(np.bincount(codes))[:-1])


def blocks(length: int) -> list[slice]:
    """Working through a long column in these keeps temporary arrays small."""
    return [slice(first, first + ROWS_AT_ONCE) for first in range(0, length, ROWS_AT_ONCE)]


def search_sorted(sorted_values: Column, wanted: Column, side: Literal["left", "right"] = "left") -> Column:
    """`np.searchsorted`, quicker where `wanted` is roughly in order: each block searches only its own stretch."""
    found = np.empty(len(wanted), np.int32)
    for rows in blocks(len(wanted)):
        first, stop = np.searchsorted(sorted_values, [wanted[rows].min(), wanted[rows].max()], side)
        found[rows] = first + np.searchsorted(sorted_values[first:stop], wanted[rows], side)
    return found


def positions_in(sorted_values: Column, wanted: Column) -> Column:
    """Where each of `wanted` first stands in `sorted_values`; -1 where it is absent."""
    if not len(sorted_values):
        return np.full(len(wanted), -1)
    found = np.minimum(search_sorted(sorted_values, wanted), len(sorted_values) - 1)
    return np.where(sorted_values[found] == wanted, found, -1)


class Spread(NamedTuple):
    """One entry for each group, in the order of their codes."""

    total: Column
    least: Column
    median: Column
    p95: Column
    most: Column


def spread_by(codes: Column, values: Column) -> Spread:
    """Order statistics of non-negative values in dense groups. The median is rounded down; p95 is by nearest rank."""
    if not len(codes):
        return Spread(*[np.zeros(0, np.int64)] * 5)
    counts = np.bincount(codes)
    width = int(values.max()) + 1
    if width * len(counts) < LATEST:
        ordered = np.multiply(codes, width, dtype=np.int64)
        ordered += values
        ordered.sort()
        ordered %= width
    else:
        ordered = values[np.lexsort((values, codes))]
    first = np.cumsum(counts) - counts
    return Spread(
        total=np.add.reduceat(ordered, first),
        least=ordered[first],
        median=(ordered[first + (counts - 1) // 2] + ordered[first + counts // 2]) // 2,
        p95=ordered[first + (95 * counts + 99) // 100 - 1],
        most=ordered[first + counts - 1],
    )
