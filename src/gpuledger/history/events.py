"""Finds the shifts in all of a track's series, and joins those that happened together."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from statistics import median
from typing import NamedTuple

from gpuledger.common.formatting import first_few
from gpuledger.comparison.scope_times import may_be_the_change, without_outer
from gpuledger.config.model import DEFAULT_MARGIN
from gpuledger.history.series import Key, Moved, by_importance, share_of_change
from gpuledger.history.shifts import Shift, exact_shifts, noisy_shifts
from gpuledger.history.tracks import Point, Track

LOOPS_RISK = 0.25  # the loop's part of the risk. The other series share the rest
LEAST_SHARE = 0.0025  # of an iteration or of the run, for a change in time to be told


class _Found(NamedTuple):
    key: Key
    shift: Shift
    points: list[Point]  # those of its series
    moved: Moved


@dataclass(eq=False)
class Event:
    """A step at one commit, or a creep over many, in one series or in several."""

    before: Point
    after: Point
    is_creep: bool
    candidates: list[str]  # the commits that may have caused it
    changes: dict[Key, Moved] = field(default_factory=dict)

    @property
    def leading(self) -> list[Key]:
        return by_importance(self.changes, self.before.series) or list(self.changes)

    @property
    def weight(self) -> tuple[bool, bool, float]:
        """For choosing the one to tell first: a loss of time, and the largest."""
        lead = self.leading[0]
        moved = self.changes[lead]
        return lead.is_time, moved.has_risen, share_of_change(lead, moved, self.before.series)

    @property
    def are_apart(self) -> bool:
        """Whether its times come from different starts of the pipeline, between which a machine can drift."""
        return not self.before.pipelines & self.after.pipelines and any(key.is_time for key in self.changes)

    @property
    def words(self) -> str:
        return first_few([*self._come_and_gone(), *(self.changes[key].in_words(key) for key in self.leading)], 4)

    def _come_and_gone(self) -> Iterator[str]:
        """A scope that only one side has is no series with a step, and may be all of the change."""
        loop = next((moved for key, moved in self.changes.items() if key.is_loop), None)
        if loop:
            has, lacks = (self.after, self.before) if loop.has_risen else (self.before, self.after)
            known = {key.path for key in lacks.series}
            alone = {key.path: key for key in has.series if key.is_scope and key.path not in known}
            times = {path: median(has.series[key]["runs"]) for path, key in alone.items()}
            for path in without_outer(times)[:2]:
                if may_be_the_change(times[path], loop.after - loop.before):
                    verb = "is new" if has is self.after else "is gone"
                    yield f"{alone[path].words} {verb} ({alone[path].shown(times[path])})"


def events_of(track: Track, commits: Sequence[str], risk: float) -> list[Event]:
    """In the order of their commits. `risk` is that of a false one."""
    stretches, place = [own for own in track.stretches if len(own) > 1], {c: at for at, c in enumerate(commits)}
    found = [one for stretch in stretches for one in _shifts_in(stretch, risk / len(stretches))]
    events = list[Event]()
    # The clearest series says where it happened.
    for key, shift, points, moved in sorted(found, key=lambda one: -one.shift.strength):
        before, after = points[shift.last_before], points[shift.first_after]
        gaps = [(points[at - 1], points[at]) for at in shift.steps]
        as_step = [c for old, new in gaps for c in commits[place[old.commit] + 1 : place[new.commit] + 1]]
        across = list(commits[place[before.commit] + 1 : place[after.commit] + 1])
        for event in (event for event in events if key not in event.changes):
            if event.is_creep:
                fits = shift.may_creep and not set(across).isdisjoint(event.candidates)
            else:
                fits = event.after.commit in as_step
            if fits:
                break
        else:
            events.append(event := Event(before, after, shift.is_creep, across if shift.is_creep else as_step))
        event.changes[key] = moved
    for event in events:
        event.changes = {key: moved for key, moved in event.changes.items() if not _is_implied(key, event)}
    return sorted(events, key=lambda event: place[event.after.commit])


def _shifts_in(stretch: list[Point], risk: float) -> Iterator[_Found]:
    keys = list(dict.fromkeys(key for point in stretch for key in point.series))
    for key in keys:
        points = [point for point in stretch if key in point.series]
        samples = [point.series[key]["runs"] for point in points]
        shifts = None if key.is_time else exact_shifts(samples)
        if shifts is None:
            own_risk = risk * (LOOPS_RISK if key.is_loop else (1 - LOOPS_RISK) / len(keys))
            shifts = noisy_shifts(samples, DEFAULT_MARGIN, own_risk, [point.pipelines for point in points])
        for shift in shifts:
            before, after = points[shift.last_before].series, points[shift.first_after].series
            moved = Moved.of(shift.before, shift.after, (before[key].get("waiting_ns"), after[key].get("waiting_ns")))
            if not key.is_time or share_of_change(key, moved, before) >= LEAST_SHARE:
                yield _Found(key, shift, points, moved)


def _is_implied(key: Key, event: Event) -> bool:
    """The mean and the whole run move with the loop, and a total count with that of an iteration."""
    moved = event.changes[key]
    if key.is_loop or key.is_scope or key.metric in ("kernel_time", "peak_memory"):
        return False
    main = Key("time", (), None, "per_iteration") if key.is_time else key._replace(basis="per_iteration")
    return main != key and main in event.changes and moved.has_risen == event.changes[main].has_risen
