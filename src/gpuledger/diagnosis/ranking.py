"""Prices each proposal by replaying it, makes one of those about the same time, and puts the fixes in order."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import accumulate, combinations, pairwise

from gpuledger.config.analysis import Thresholds
from gpuledger.diagnosis.proposals import Insight, Proposal
from gpuledger.replay.replaying import Choice, Replay

LITTLE = 1 / 3
MOST_STEPS, LEAST_STEP = 4, 0.01  # of a plan; as a share of the time that remains
# A resource that is no finding today must clearly bound the run by then, and still matter to today's run.
LEAST_LATENT_STEP, LEAST_LATENT_OF_TODAY = 0.15, 0.02


@dataclass(eq=False)
class Priced:
    proposal: Proposal
    change: Choice
    gain_ns: int  # by itself
    pays: bool  # whether that makes it a finding
    is_covered: bool = False
    is_spent: bool = False  # covered so far that little of its gain is left
    covers: list["Priced"] = field(default_factory=list)
    planned_ns: int | None = None  # after the fixes before it in the plan


def rank(proposals: Sequence[Proposal], replay: Replay, limits: Thresholds) -> tuple[list[Priced], list[Priced]]:
    """The findings, by their gains; and the plan. The replay has the proposals' changes, in this order."""
    changes = [frozenset([position]) for position in range(len(proposals))]
    priced = [
        Priced(one, change, gain, not one.is_latent and gain >= max(one.least_gain_ns, limits.min_gain_ns, 1))
        for one, change, gain in zip(proposals, changes, replay.gains(changes), strict=True)
    ]
    priced.sort(key=lambda one: (one.proposal.insight, one.gain_ns), reverse=True)
    _mark_covered(priced, replay)
    plan = _plan(priced, replay, limits)
    # A fault that pays only later is a finding already. A resource that bounds the run only later is not.
    found = [
        one
        for one in priced
        if not one.is_covered and (one.pays or one.proposal.is_a_fact or (one in plan and not _is_resource(one)))
    ]
    return sorted(found, key=lambda one: -one.gain_ns * one.pays), plan


def _is_resource(one: Priced) -> bool:
    return one.proposal.insight == Insight.RESOURCE


def _mark_covered(by_insight: list[Priced], replay: Replay) -> None:
    """The more specific one stays. It explains too little of one that gains over twice as much, and may give way."""
    paying = [one for one in by_insight if one.pays]
    sharing = _sharing_with_larger(paying, replay)
    pairs = [
        (first, second) if 2 * first.gain_ns >= second.gain_ns else (second, first)
        for first, second in combinations(paying, 2)
        if (first if first.gain_ns < second.gain_ns else second) in sharing
        and (2 * first.gain_ns >= second.gain_ns or first.proposal.insight < Insight.SYMPTOM)
        and not _are_rival_guesses(first.proposal, second.proposal)
    ]
    for (first, second), both in zip(pairs, replay.gains([a.change | b.change for a, b in pairs]), strict=True):
        shared = first.gain_ns + second.gain_ns - both
        is_spent = shared > (1 - LITTLE) * second.gain_ns
        # A fault in the same time also says why a resource takes long, though the resource has more to give.
        explains = _is_resource(second) and not _is_resource(first) and shared >= LITTLE * first.gain_ns
        if (is_spent or explains) and not (first.is_covered or second.is_covered):
            second.is_covered, second.is_spent = True, is_spent
            first.covers.append(second)


def _are_rival_guesses(first: Proposal, second: Proposal) -> bool:
    """A probable cause does not hide a proven one, which is still to be fixed if the guess is wrong."""
    return first.is_probable and not second.is_probable and second.insight >= Insight.MECHANISM


def _sharing_with_larger(paying: list[Priced], replay: Replay) -> list[Priced]:
    """Those that lose part of their gain once all larger ones are made. It takes one replay each, not one a pair."""
    by_gain = sorted(paying, key=lambda one: -one.gain_ns)
    sums = replay.gains(list(accumulate((one.change for one in by_gain), Choice.union, initial=Choice())))
    steps = zip(by_gain, pairwise(sums), strict=True)
    return [one for one, (before, after) in steps if after - before <= (1 - LITTLE) * one.gain_ns]


def _plan(priced: list[Priced], replay: Replay, limits: Thresholds) -> list[Priced]:
    """Each step is the fix that gains most after those before it."""
    plan, made, gained = list[Priced](), Choice(), 0
    while len(plan) < MOST_STEPS:
        candidates = [one for one in priced if one not in plan and (plan or (one.pays and not one.is_covered))]
        # What a finding covers can only come after that finding.
        left_over = [one for step in plan for one in step.covers if not one.is_spent]
        candidates = [one for one in candidates if not one.is_covered or one in left_over]
        remaining, steps = replay.recorded_ns - gained, list[tuple[int, Priced]]()
        # Once the likeliest is priced, most others can be seen to have no chance without a replay.
        candidates.sort(key=lambda one: -one.gain_ns)
        for group in (candidates[:1], candidates[1:]):
            floors = {
                one: max(_least_step(one, remaining, replay.recorded_ns), limits.min_gain_ns, 1) * bool(plan)
                for one in group
            }
            hopeful = [
                one for one in group if replay.most_gain(one.change) >= max([floors[one], *(gain for gain, _ in steps)])
            ]
            gains = (whole - gained for whole in replay.gains([made | one.change for one in hopeful]))
            steps += [(gain, one) for gain, one in zip(gains, hopeful, strict=True) if gain >= floors[one]]
        if not steps:
            break
        gain, best = max(steps, key=lambda step: step[0])
        best.planned_ns, made, gained = gain, made | best.change, gained + gain
        plan.append(best)
    return plan


def _least_step(one: Priced, remaining_ns: int, recorded_ns: int) -> float:
    if one.is_covered or one.proposal.is_latent:
        return max(LEAST_LATENT_STEP * remaining_ns, LEAST_LATENT_OF_TODAY * recorded_ns)
    return max(LEAST_STEP, one.proposal.least_gain_ns / recorded_ns) * remaining_ns
