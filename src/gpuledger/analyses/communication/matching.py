"""Finds the kernels, one on each rank, that are the same collective.

Where NCCL's payloads name the communicator, its ranks run the same sequence, and only the point at which each capture
joins it is unknown. Elsewhere kernels belong together if they overlap and end together, and those ranks often do.
"""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from gpuledger.analyses.communication.members import Collectives, Members
from gpuledger.columns.grouping import group_rows, max_by, min_by, rows_by_group
from gpuledger.columns.table import Column
from gpuledger.trace.model import NONE

# Kernels end together if they do so within this time, or this share of the shorter one.
TOGETHER_NS, TOGETHER_SHARE = 100_000, 0.1
MOST, NEARLY_ALL = 0.6, 0.8
# Ranks are a group if they meet in at least this share of each one's collectives. Less may be chance.
USUAL_SHARE = 0.2
LIKELIEST_SHIFTS = 3


class Times(NamedTuple):
    """On the job's clock."""

    start: Column  # for each collective
    end: Column
    first: Column  # for each member
    last: Column
    uncertainty: Column
    island: Column  # only members with the same one have clocks that are aligned with each other

    @property
    def is_sure(self) -> Column:
        sure: Column = np.bincount(self.island)[self.island] >= min(2, len(self.island))
        return sure


class Matches(NamedTuple):
    match: Column  # for each collective: a number from 0, or NONE
    at_edge: Column  # for each collective: whether some member's capture had not begun, or had ended


def own_times(members: Members, collectives: Collectives) -> Times:
    """For a single report, which has one clock."""
    exact = np.zeros(len(members), np.int64)
    return Times(collectives.start, collectives.end, members.first, members.last, exact, exact)


def tolerance(length: Column) -> Column:
    allowed: Column = np.maximum(TOGETHER_NS, TOGETHER_SHARE * length)
    return allowed


def nearest(ordered: Column, wanted: Column) -> Column:
    """For each of `wanted`, the position of the closest value."""
    after = np.minimum(np.searchsorted(ordered, wanted), len(ordered) - 1)
    before = np.maximum(after - 1, 0)
    return np.where(np.abs(ordered[before] - wanted) <= np.abs(ordered[after] - wanted), before, after)


def match_collectives(collectives: Collectives, times: Times) -> Matches:
    is_sure, island, count = times.is_sure[collectives.member], times.island[collectives.member], times.island.max() + 1
    first, last = max_by(times.island, times.first, count), min_by(times.island, times.last, count)
    at_edge = is_sure & ((times.end < first[island]) | (times.start > last[island]))
    group, number = np.full((2, len(collectives)), NONE, np.int64)
    is_left = is_sure & ~collectives.passes_messages
    named = np.flatnonzero(is_sure & (collectives.communicator != 0))
    for index, rows in enumerate(rows_by_group(named, island, collectives.communicator, collectives.party)):
        lanes = rows_by_group(rows, collectives.member)
        if len(lanes) > 1:
            is_left[rows] = False
            rows, numbers = _by_sequence(collectives, times, lanes)
            group[rows], number[rows] = 2 * index, numbers
    left = np.flatnonzero(is_left)
    for index, rows in enumerate(rows_by_group(left, island, collectives.kernel, collectives.communicator)):
        rows, numbers = _by_ends(collectives, times, rows, at_edge)
        group[rows], number[rows] = 2 * index + 1, numbers
    match, found = np.full(len(collectives), NONE, np.int32), group != NONE
    match[found] = group_rows(group[found], number[found]).codes
    return Matches(match, at_edge)


def _by_sequence(collectives: Collectives, times: Times, lanes: list[Column]) -> tuple[Column, Column]:
    """`lanes` are each member's rows of one communicator. Gives the rows that all of them have, and their places."""
    reference = max(lanes, key=len)
    shifts = [0 if lane is reference else _shift(collectives, times, lane, reference) for lane in lanes]
    # Where no rank need wait for the others, as in MPI_Reduce, they can drift far apart and only the count tells.
    is_loose = collectives.call[reference[0]] != NONE and not collectives.take(reference).synchronises.any()
    if is_loose and all(len(lane) == len(reference) for lane in lanes):
        shifts = [0] * len(lanes)
    placed = [(lane, shift) for lane, shift in zip(lanes, shifts, strict=True) if shift is not None]
    since, until = max(shift for _, shift in placed), min(shift + len(lane) for lane, shift in placed)
    # With one rank out of step, the others' waits for it would pass for work.
    if len(placed) < len(lanes) or since >= until:
        return reference[:0], reference[:0]
    rows = np.array([lane[since - shift : until - shift] for lane, shift in placed])
    is_valid = _could_be_one(collectives, times, rows)
    return rows[:, is_valid].ravel(), np.tile(np.flatnonzero(is_valid), len(placed))


def _could_be_one(collectives: Collectives, times: Times, rows: Column) -> Column:
    """For each column of `rows`, whether its kernels are alike, and overlap if they must."""
    slack = times.uncertainty[collectives.member[rows]]
    overlaps = (times.start[rows] - slack).max(axis=0) <= (times.end[rows] + slack).min(axis=0)
    is_alike = (collectives.kernel[rows] == collectives.kernel[rows[0]]).all(axis=0)
    first = collectives.take(rows[0])
    # A rank may send more than it receives, but all give the same size to a collective.
    is_alike &= (collectives.bytes[rows] == first.bytes).all(axis=0) | (first.party != 0)
    could: Column = is_alike & (overlaps | ~first.synchronises)
    return could


def _shift(collectives: Collectives, times: Times, lane: Column, reference: Column) -> int | None:
    """The position in `reference` of the lane's first kernel; None if no one position stands out."""
    by_end = np.argsort(times.end[reference], kind="stable")
    partner = by_end[nearest(times.end[reference[by_end]], times.end[lane])]
    pairs = np.array([lane, reference[partner]])
    slack = times.uncertainty[collectives.member[pairs[:, 0]]].sum()
    overlaps = times.start[pairs].max(axis=0) <= times.end[pairs].min(axis=0) + slack
    votes = Counter((partner - np.arange(len(lane)))[overlaps & _could_be_one(collectives, times, pairs)].tolist())

    def fit(shift: int) -> float:
        own = np.arange(max(-shift, 0), min(len(lane), len(reference) - shift))
        return float(_could_be_one(collectives, times, np.array([lane[own], reference[own + shift]])).mean())

    ranked = sorted(((fit(shift), count, shift) for shift, count in votes.most_common(LIKELIEST_SHIFTS)), reverse=True)
    fitting = sorted(
        ((count, shift) for share, count, shift in ranked if share >= max(NEARLY_ALL, ranked[0][0] - 0.05)),
        reverse=True,
    )
    stands_out = len(fitting) == 1 or (len(fitting) > 1 and fitting[0][0] >= 2 * fitting[1][0])
    return fitting[0][1] if stands_out else None


def _by_ends(collectives: Collectives, times: Times, rows: Column, at_edge: Column) -> tuple[Column, Column]:
    """`rows` are one kernel's launches. Gives those that are in a usual cluster, and its number."""
    rows = rows[np.argsort(times.end[rows], kind="stable")]
    member = collectives.member[rows]
    cluster = np.fromiter(_clusters(member, times.start[rows], times.end[rows], times.uncertainty[member]), np.int64)
    count, (lane, example) = int(cluster[-1]) + 1, group_rows(member, collectives.stream[rows])
    # The sum of random numbers, one for each lane, names a set of lanes.
    company = np.zeros(count, np.int64)
    np.add.at(company, cluster, np.random.default_rng(0).integers(1 << 40, size=len(example))[lane])
    meeting = group_rows(lane, company[cluster]).codes
    # At the edges some ranks are absent, so what happens there counts only where there is nothing else.
    weight = np.where(at_edge[rows], 1e-6, 1)
    is_usual = np.bincount(meeting, weight)[meeting] >= USUAL_SHARE * np.bincount(lane, weight)[lane]
    is_sure = (min_by(cluster, is_usual, count) > 0) & (max_by(cluster, member, count) > min_by(cluster, member, count))
    # Where most of a lane finds no partner, the few that do may have met by chance.
    shares = (
        np.bincount(lane, own * is_sure[cluster]) / np.bincount(lane, own)
        for own in (weight, weight * (1 + times.end[rows] - times.start[rows]))
    )
    is_sure &= min_by(cluster, (np.maximum(*shares) >= MOST)[lane], count) > 0
    return rows[is_sure[cluster]], cluster[is_sure[cluster]]


def _clusters(member: Column, start: Column, end: Column, uncertainty: Column) -> Iterator[int]:
    """For kernels in the order of their ends, numbers the runs that overlap and end together."""
    allowed, gaps = tolerance(end - start), np.diff(end, prepend=end[0], append=end[-1])
    following = np.append(member[1:], NONE)
    number, present, first_end, least = NONE, set[int](), 0, 0.0
    columns = (member, start, end, uncertainty, allowed, gaps[:-1], gaps[1:], following)
    for own, began, ended, slack, limit, gap, next_gap, next_member in zip(*(c.tolist() for c in columns), strict=True):
        least = min(least, limit)
        # Where collectives follow closely on each other, it may be the first of the next one.
        is_nearer_to_next = next_member in present and next_gap < gap
        if not present or own in present or began > first_end + slack or gap > least + slack or is_nearer_to_next:
            number, present, first_end, least = number + 1, set(), ended + slack, limit
        present.add(own)
        yield number
