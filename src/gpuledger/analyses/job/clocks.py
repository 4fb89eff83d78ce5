"""Puts the reports of a job on one clock.

Each report says when it started, but hosts disagree about the time. The kernels of one collective end together, and
steps never take quite the same time, so only one offset makes two ranks' sequences of ends coincide.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import NamedTuple

import numpy as np

from gpuledger.analyses.communication.matching import MOST, NEARLY_ALL, TOGETHER_NS, Times, nearest, tolerance
from gpuledger.analyses.communication.members import Collectives, Communicating, all_together
from gpuledger.columns.grouping import rows_by_group
from gpuledger.columns.table import Column
from gpuledger.formats.communication import Basis
from gpuledger.trace.model import Origin

# A collective's kernels can end this far apart, always in the same order. So they cannot correct a clock by less.
END_SKEW_NS = 50_000
MOST_DRIFT = 50e-6  # between two quartz clocks
SYNCHRONISED_NS = 10_000_000  # hosts that ask one time server agree to within this
OTHER_HOST_NS = 100_000_000  # containers share names; reports that are this far off are not from one host
AS_GOOD_NS = 5_000  # an offset is as good as the best if its ends lie no more than twice as far apart, and this
FEWEST_PAIRS, WINDOW, MOST_CANDIDATES, WORST_MISFIT = 3, 64, 4_000, 0.6
SEQUENCES_TRIED, REFERENCES_TRIED, MOST_LONERS = 3, 4, 8


@dataclass(frozen=True)
class Alignment:
    offset: int
    recorded: int  # the offset by the start times alone
    basis: Basis
    island: int  # reports that are tied to each other have the same. That of the job's clock is 0
    uncertainty: int = 0  # against the island's first
    drift: float = 0
    pivot: int = 0  # the report's own time at which `offset` holds exactly
    is_ambiguous: bool = False  # the collectives would fit as well if it were whole steps off

    def on_job_clock(self, times: Column) -> Column:
        moved: Column = times + self.offset + (self.drift * (times - self.pivot)).astype(np.int64)
        return moved


class _Sequence(NamedTuple):
    """One member's launches of one kernel on one communicator, in the order of their ends."""

    start: Column
    end: Column


class _Fit(NamedTuple):
    correction: int
    spread: int
    drift: float = 0
    pivot: int = 0


Sequences = dict[tuple[int, int, int], _Sequence]


def align_clocks(origins: Sequence[Origin], collectives: Sequence[Collectives | None]) -> list[Alignment]:
    """The job's clock is that of the first report, unless only later ones communicate."""
    sequences = [_sequences(own) if own else {} for own in collectives]
    order = sorted(range(len(origins)), key=lambda index: not sequences[index])
    zero = next(filter(None, (origins[index].started_ns for index in order)), 0)
    recorded = [origin.started_ns - zero if origin.started_ns else 0 for origin in origins]
    clocks = [
        Alignment(own, own, "start_time" if origin.started_ns else "none", island=order.index(index))
        for index, (own, origin) in enumerate(zip(recorded, origins, strict=True))
    ]

    @cache
    def against(index: int, other: int) -> Alignment | None:
        has_times = bool(origins[index].started_ns and origins[other].started_ns)
        is_same_host = has_times and origins[index].host is not None and origins[index].host == origins[other].host
        return _aligned(clocks[index], sequences[index], clocks[other], sequences[other], has_times, is_same_host)

    left, island, has_grown, loners = list(order), list[int](), False, 0
    # Where no rank fits any other, as on an unsteady network, trying every pair would take hours.
    while left and loners < MOST_LONERS:
        if not has_grown:
            loners += len(island) == 1
            island = [left.pop(0)]
        has_grown = False
        for index in list(left):
            references = _references(index, island, origins, sequences)
            if aligned := next(filter(None, (against(index, other) for other in references)), None):
                clocks[index], has_grown = aligned, True
                left.remove(index)
                island.append(index)
    clocks[order[0]] = replace(clocks[order[0]], basis="reference")
    return clocks


def _sequences(collectives: Collectives) -> Sequences:
    """The longest first, and before those in which a rank may finish early."""
    keys = collectives.kernel, collectives.communicator, collectives.party
    rows = np.argsort(collectives.end, kind="stable")
    # A short send is only handed to MPI, and so does not end with its receive.
    rows = rows[~(collectives.passes_messages & (collectives.end - collectives.start < TOGETHER_NS))[rows]]
    lanes = rows_by_group(rows, *keys, collectives.member)
    synchronises, sequences = collectives.synchronises, Sequences()
    for rows in sorted(lanes, key=lambda rows: (not (synchronises[rows[0]] and len(rows) >= FEWEST_PAIRS), -len(rows))):
        kernel, communicator, party = (int(key[rows[0]]) for key in keys)
        sequences.setdefault((kernel, communicator, party), _Sequence(collectives.start[rows], collectives.end[rows]))
    return sequences


def _references(index: int, done: list[int], origins: Sequence[Origin], sequences: list[Sequences]) -> list[int]:
    """One on its own host, else the first, since errors add up along a chain; then its neighbours in rank."""
    host = origins[index].host
    neighbour = [other for other in done if host and origins[other].host == host][:1]
    peers = [other for other in done if not sequences[index].keys().isdisjoint(sequences[other])]
    closest = sorted(peers, key=lambda other: abs(other - index))[: REFERENCES_TRIED - 1]
    return list(dict.fromkeys([*neighbour, *peers[:1], *closest]))


def _aligned(
    clock: Alignment, own: Sequences, other: Alignment, theirs: Sequences, has_time: bool, is_same_host: bool
) -> Alignment | None:
    # What was found of the other's clock holds for this one too, if their start times agree.
    shift = other.recorded - clock.recorded
    inherited = replace(other, offset=other.offset - shift, recorded=clock.recorded, pivot=other.pivot + shift)
    pairs = [
        (_Sequence(*map(inherited.on_job_clock, own[key])), _Sequence(*map(other.on_job_clock, theirs[key])))
        for key in [key for key in own if key in theirs][:SEQUENCES_TRIED]
    ]

    def adjusted(basis: Basis, uncertainty: int, fit: _Fit | None = None) -> Alignment:
        moved = replace(inherited, basis=basis, uncertainty=other.uncertainty + uncertainty)
        if not fit:
            return moved
        pivot = fit.pivot - moved.offset
        offset = int(moved.on_job_clock(np.array(pivot))) - pivot + fit.correction
        return replace(moved, offset=offset, drift=moved.drift + fit.drift, pivot=pivot)

    def confirmed(uncertainty: int) -> Alignment:
        if other.is_ambiguous or all(_may_be_steps_off(*pair) for pair in pairs):
            return replace(adjusted("start_time", uncertainty), is_ambiguous=True)
        return adjusted("confirmed", uncertainty)

    for sequence, reference in pairs:
        if (spread := _spread_if_together(sequence, reference)) is None:
            continue
        if has_time:
            return adjusted("same_host", 0) if is_same_host else confirmed(spread)
        # With no date to back it, the fit may be whole steps off. Equal lengths then say more.
        if len(sequence.end) != len(reference.end) or abs(np.median(reference.end - sequence.end)) <= TOGETHER_NS:
            return adjusted("collectives", max(spread, END_SKEW_NS))
    loose = [spread for pair in pairs if (spread := _spread_if_overlapping(*pair)) is not None] if has_time else []
    if is_same_host and (loose or not pairs):
        return adjusted("same_host", 0)
    # Groups that merely keep step would each give another offset. Real peers are likeliest to give the smallest.
    fits = filter(None, (_search(*pair, has_time) for pair in pairs))
    fit = min(fits, key=lambda fit: abs(fit.correction), default=None)
    if is_same_host and not (fit and abs(fit.correction) >= OTHER_HOST_NS):
        return adjusted("same_host", 0)
    if fit and has_time and not fit.drift and abs(fit.correction) <= fit.spread:
        return confirmed(fit.spread)
    if fit:
        return adjusted("collectives", max(fit.spread, END_SKEW_NS), fit)
    return confirmed(min(loose)) if loose else None


def _partners(own: _Sequence, theirs: _Sequence) -> tuple[_Sequence, _Sequence]:
    """Of its kernels while the other was captured, each with the other's that ends nearest."""
    rows = np.flatnonzero((own.end >= theirs.start[0]) & (own.start <= theirs.end[-1]))
    partner = nearest(theirs.end, own.end[rows])
    return _Sequence(own.start[rows], own.end[rows]), _Sequence(theirs.start[partner], theirs.end[partner])


def _allowed(own: _Sequence, theirs: _Sequence) -> Column:
    return tolerance(np.minimum(own.end - own.start, theirs.end - theirs.start))


def _spread(differences: Column) -> int:
    return int(np.quantile(np.abs(differences), 0.9))


def _spread_if_together(own: _Sequence, theirs: _Sequence) -> int | None:
    """Strictly so: two ranks that both wait long would also end roughly together if one were whole steps off."""
    own, theirs = _partners(own, theirs)
    apart = theirs.end - own.end
    is_close = np.abs(apart) <= TOGETHER_NS
    fits = apart.size and is_close.mean() >= NEARLY_ALL and abs(np.median(apart)) <= END_SKEW_NS
    return _spread(apart[is_close]) if fits else None


def _may_be_steps_off(own: _Sequence, theirs: _Sequence) -> bool:
    """Whether another shift fits too. Captures that hold the same collectives from first to last rule that out."""
    apart = np.abs(theirs.end - own.end) if len(own.end) == len(theirs.end) else None
    if apart is not None and np.median(apart) <= np.median(_allowed(own, theirs)):
        return False
    fits = list(_candidates(own, theirs))
    same_ns = END_SKEW_NS + TOGETHER_NS + int(MOST_DRIFT * (own.end[-1] - own.end[0]))
    here = min((misfit for misfit, correction, _ in fits if abs(correction) <= same_ns), default=np.inf)
    return any(abs(correction) > same_ns and misfit <= 2 * here + AS_GOOD_NS for misfit, correction, _ in fits)


def _spread_if_overlapping(own: _Sequence, theirs: _Sequence) -> int | None:
    """Over a slow network ends scatter. That the kernels overlap still bounds the offset."""
    own, theirs = _partners(own, theirs)
    overlaps = np.maximum(own.start, theirs.start) <= np.minimum(own.end, theirs.end)
    if len(overlaps) < FEWEST_PAIRS or overlaps.mean() < NEARLY_ALL:
        return None
    # Kernels that fill most of the time overlap at any offset.
    lengths = (own.end - own.start) + (theirs.end - theirs.start)
    return _spread(theirs.end - own.end) if np.median(lengths) <= MOST * np.diff(own.end).mean() else None


def _search(own: _Sequence, theirs: _Sequence, has_time: bool) -> _Fit | None:
    """None unless one offset stands out, or the start times or equal lengths decide among several."""
    candidates = sorted(_candidates(own, theirs))
    if not candidates:
        return None
    good, span = list[tuple[int, int]](), own.end[-1] - own.end[0]
    same_ns = END_SKEW_NS + int(MOST_DRIFT * span)
    for misfit, correction, anchor in candidates:
        if misfit <= 2 * candidates[0][0] + AS_GOOD_NS and all(
            abs(correction - other) > same_ns for other, _ in good[:WINDOW]
        ):
            good.append((correction, anchor))
    good.sort(key=lambda candidate: abs(candidate[0]))
    is_near = len(good) == 1 or (has_time and abs(good[0][0]) <= min(SYNCHRONISED_NS, abs(good[1][0]) / 3))
    if not is_near:
        whole = np.median(theirs.end - own.end) if len(own.end) == len(theirs.end) else np.inf
        good = [candidate for candidate in good if abs(candidate[0] - whole) <= same_ns]
    return _refined(own, theirs, *good[0]) if good else None


def _candidates(own: _Sequence, theirs: _Sequence) -> Iterator[tuple[float, int, int]]:
    """Lays a kernel on each of the other's in turn, and gives the mean distance of its neighbours from theirs."""
    count = len(own.end)
    for anchor in sorted({count // 8, count // 2, count - 1 - count // 8}):
        first = max(min(anchor - WINDOW // 2, count - WINDOW), 0)
        start, end = own.start[first : first + WINDOW], own.end[first : first + WINDOW]
        corrections = theirs.end - own.end[anchor]
        corrections = corrections[np.argsort(np.abs(corrections))[:MOST_CANDIDATES]]
        moved = end + corrections[:, None]
        partner = nearest(theirs.end, moved)
        allowed = _allowed(_Sequence(start, end), _Sequence(theirs.start[partner], theirs.end[partner]))
        allowed = allowed + MOST_DRIFT * np.abs(end - own.end[anchor])
        is_seen = (moved >= theirs.end[0] - allowed) & (moved <= theirs.end[-1] + allowed)
        apart, support = np.minimum(np.abs(theirs.end[partner] - moved), allowed) * is_seen, is_seen.sum(axis=1)
        others = np.maximum(support - 1, 1)  # the anchor fits by construction
        is_fit = (apart / allowed).sum(axis=1) <= WORST_MISFIT * others
        enough = max(FEWEST_PAIRS, min(len(end), len(theirs.end)) // 2)
        for row in np.flatnonzero((support >= enough) & is_fit):
            yield float(apart[row].sum() / others[row]), int(corrections[row]), anchor


def _refined(own: _Sequence, theirs: _Sequence, correction: int, anchor: int) -> _Fit:
    """Fits a line to ever more pairs around the anchor, since drift carries the distant ones out of reach."""
    pivot, radius, known_for = int(own.end[anchor]), WINDOW // 2, 0
    drift, intercept = 0.0, float(correction)
    while True:
        rows = slice(max(anchor - radius, 0), anchor + radius)
        since = own.end[rows] - pivot
        moved = own.end[rows] + (intercept + drift * since).astype(np.int64)
        partner = nearest(theirs.end, moved)
        allowed = _allowed(
            _Sequence(own.start[rows], own.end[rows]), _Sequence(theirs.start[partner], theirs.end[partner])
        )
        is_pair = np.abs(theirs.end[partner] - moved) <= allowed + MOST_DRIFT * np.maximum(np.abs(since) - known_for, 0)
        since, apart = since[is_pair], (theirs.end[partner] - own.end[rows])[is_pair]
        if len(since) >= 2 * FEWEST_PAIRS and MOST_DRIFT * np.ptp(since) > END_SKEW_NS:
            # Between the medians of the two halves, which no stray pair can move.
            (early, late), (before, after) = (map(np.median, np.array_split(values, 2)) for values in (since, apart))
            drift = float(np.clip((after - before) / max(late - early, 1), -2 * MOST_DRIFT, 2 * MOST_DRIFT))
            drift *= abs(drift) * np.ptp(since) > END_SKEW_NS
        intercept, known_for = float(np.median(apart - drift * since)), int(np.abs(since).max())
        if radius >= len(own.end):
            return _Fit(round(intercept), _spread(apart - intercept - drift * since), float(drift), pivot)
        radius *= 4


def on_one_clock(found: Iterable[Communicating | None], clocks: Sequence[Alignment]) -> tuple[Communicating, Times]:
    """The collectives of all reports, and their times on the job's clock."""
    parts, times = [], []
    for index, (own, clock) in enumerate(zip(found, clocks, strict=True)):
        if own:
            members, collectives, each = own.members, own.collectives, np.ones(len(own.members), np.int64)
            moved = map(clock.on_job_clock, (collectives.start, collectives.end, members.first, members.last))
            times.append((*moved, each * clock.uncertainty, each * clock.island))
            parts.append(own._replace(members=replace(members, report=each * index)))
    return all_together(parts), Times(*map(np.concatenate, zip(*times, strict=True)))
