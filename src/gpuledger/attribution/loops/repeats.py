"""Cuts a sequence of steps into the turns of its loop. The turns need only be alike, not the same.

An anchor is a step that comes once in a turn. Each kind of step is tried as one, and fits if the stretches between its
occurrences hold much the same kinds of step:

    s e t u p  A B C x B D  A B C B D  A B C y B D  e n d        A and C fit; B does not
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from gpuledger.columns.grouping import factorize, group_rows, min_by
from gpuledger.columns.table import Column

FEWEST_TURNS = 3
# Two stretches are alike if this share of the kinds of step in either is in both.
LEAST_LIKENESS = 0.6
LEAST_ALIKE_SHARE = 0.75  # of the turns, and of their steps
LEAST_USUAL_PAIRS = 0.5  # of a turn's steps, followed by the same step as in most turns
LEAST_SHARE_OF_ALL = 0.5  # of the work
LONGEST_TURN = 4  # times the median one, in steps
MOST_COUNTS, MOST_SAMPLES, MOST_TRIMMED = 40, 48, 8


@dataclass(frozen=True, eq=False)
class Turns:
    """Turn n is the steps from `cuts[n]` up to `cuts[n + 1]`."""

    steps: Column
    cuts: Column

    def __len__(self) -> int:
        return len(self.cuts) - 1

    def kinds_in(self, turn: int) -> Column:
        return np.bincount(self.steps[self.cuts[turn] : self.cuts[turn + 1]], minlength=self._kind_count) > 0

    @cached_property
    def _kind_count(self) -> int:
        return int(self.steps.max()) + 1

    @cached_property
    def sample(self) -> Column:
        """Spread by the golden ratio, which keeps in step with no period."""
        if len(self) <= MOST_SAMPLES:
            return np.arange(len(self))
        return (np.arange(1, MOST_SAMPLES + 1) * 0.6180339887 % 1 * len(self)).astype(np.intp)

    @cached_property
    def _sampled_kinds(self) -> Column:
        return np.array([self.kinds_in(turn) for turn in self.sample])

    @cached_property
    def typical(self) -> Column:
        """For each kind of step, whether most turns have it."""
        has_it: Column = self._sampled_kinds.mean(axis=0) > 0.5
        return has_it

    def is_typical(self, kinds: Column) -> Column:
        alike: Column = (kinds & self.typical).sum(axis=-1) >= LEAST_LIKENESS * (kinds | self.typical).sum(axis=-1)
        return alike

    def are_alike(self) -> bool:
        is_alike, lengths = self.is_typical(self._sampled_kinds), np.diff(self.cuts)[self.sample]
        return bool(min(is_alike.mean(), lengths[is_alike].sum() / lengths.sum()) >= LEAST_ALIKE_SHARE)

    def keep_their_order(self, succession: Column) -> bool:
        """Long stretches of random steps are alike too. `succession` numbers each pair of a step and the next."""
        pairs = Turns(succession, self.cuts)
        usual = pairs.totals(pairs.typical[succession])
        return bool(np.median(usual / np.diff(self.cuts)) >= LEAST_USUAL_PAIRS)

    def totals(self, values: Column) -> Column:
        """Of a value for each step, the sum in each turn."""
        return np.diff(np.append(0, np.cumsum(values))[self.cuts])


def find_repeats(steps: Column, variants: Column, work: Column) -> list[Turns]:
    """Every loop that fits, the one with the most turns first.

    `variants` tell steps of one kind apart, as by their launch shape. They only offer more anchors.
    """
    found: list[Turns] = []
    succession = group_rows(steps, np.append(steps[1:], -1)).codes
    for anchor in _anchors([steps, variants, succession]):
        turns = _around(steps, anchor)
        is_loop = turns and turns.are_alike() and turns.keep_their_order(succession)
        if turns and is_loop and _work_in(turns, work) >= LEAST_SHARE_OF_ALL * work.sum():
            found.append(turns)
    # Anchors of one loop can differ by a turn, where the set-up has them too. The one that covers the most is right.
    found.sort(key=lambda turns: -len(turns))
    loops = []
    while found:
        same = [turns for turns in found if len(turns) >= 0.9 * len(found[0]) - 1 and 2 * len(turns) > len(found[0])]
        loops.append(min(same, key=lambda turns: (_unevenness(turns), turns.cuts[0] - turns.cuts[-1], turns.cuts[0])))
        found = found[len(same) :]
    return loops


def _work_in(turns: Turns, work: Column) -> int:
    """A stretch that is many turns long is some other part of the program, whatever steps it has."""
    lengths = np.diff(turns.cuts)
    return int(turns.totals(work)[lengths <= LONGEST_TURN * np.median(lengths)].sum())


def _unevenness(turns: Turns) -> int:
    """How many turns are much shorter or longer than the median one, or lie at an end and lack a usual step."""
    ratio = np.diff(turns.cuts) / np.median(np.diff(turns.cuts))
    ragged = sum((turns.typical & ~turns.kinds_in(turn)).any() for turn in (0, len(turns) - 1))
    return int(((ratio < 0.6) | (ratio > 1.6)).sum() + ragged)


def _anchors(labellings: list[Column]) -> list[Column]:
    """The positions of each step that is worth trying: for each number of occurrences, the two that come first."""
    anchors = {}
    for labels in labellings:
        labels = factorize(labels).codes
        count = np.bincount(labels)
        first = min_by(labels, np.arange(len(labels)), len(count))
        counts, sharing = np.unique(count[count >= FEWEST_TURNS], return_counts=True)
        # In a loop of n turns, many kinds of step come n times.
        for wanted in counts[np.argsort(-sharing, kind="stable")[:MOST_COUNTS]]:
            own = np.flatnonzero(count == wanted)
            for label in own[np.argsort(first[own])[:2]]:
                if (key := (first[label], wanted)) not in anchors:
                    anchors[key] = np.flatnonzero(labels == label)
    return list(anchors.values())


def _around(steps: Column, anchor: Column) -> Turns | None:
    stretches = Turns(steps, anchor)
    if not stretches.typical.any():
        return None
    # Set-up and clean-up can hold the anchor too.
    first, last = 0, len(stretches)
    while first < min(MOST_TRIMMED, last) and not stretches.is_typical(stretches.kinds_in(first)):
        first += 1
    while last > max(first, len(stretches) - MOST_TRIMMED) and not stretches.is_typical(stretches.kinds_in(last - 1)):
        last -= 1
    if last - first < FEWEST_TURNS - 1:
        return None
    cuts = _turn_starts(steps, anchor[first : last + 1])

    # Nothing marks the last turn's end. It goes on while its steps are the loop's, for as long as a turn does.
    lengths = np.diff(cuts)
    is_of_loop = np.bincount(steps[cuts[0] : cuts[-1]], minlength=len(stretches.typical)) > 0
    tail = steps[cuts[-1] :][: int(np.quantile(lengths, 0.9, method="nearest"))]
    is_foreign = ~is_of_loop[tail]
    is_foreign[: anchor[last] - cuts[-1] + 1] = False
    length = int(np.append(is_foreign, True).argmax())
    if length >= 0.75 * np.quantile(lengths, 0.1):
        cuts = np.append(cuts, cuts[-1] + length)
    return Turns(steps, cuts) if len(cuts) > FEWEST_TURNS else None


def _turn_starts(steps: Column, anchor: Column) -> Column:
    """The loop begins where the steps before its first anchor stop being those before its second."""
    reach = min(anchor[0], anchor[1] - anchor[0] - 1)
    differs = steps[anchor[0] - reach : anchor[0]] != steps[anchor[1] - reach : anchor[1]]
    lead = int(np.append(differs[::-1], True).argmax())
    if not lead:
        return anchor
    # Turns differ in length, so count back by occurrences of the opening step, and not by steps.
    opening = np.flatnonzero(steps == steps[anchor[0] - lead])
    back = np.searchsorted(opening, anchor[0]) - np.searchsorted(opening, anchor[0] - lead)
    starts, previous = opening[np.searchsorted(opening, anchor) - back], np.append(-1, anchor[:-1])
    return np.where(starts > previous, starts, anchor)
