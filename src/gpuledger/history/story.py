"""A target's history as it is told: its events and breaks in words, and as JSON."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Literal

from gpuledger.common.formatting import code, counted, first_few
from gpuledger.config.model import DEFAULT_MARGIN
from gpuledger.formats.history import Change, Commit, History, Mark, Measured, MeasuredCommit
from gpuledger.history.events import Event
from gpuledger.history.records import SHORT
from gpuledger.history.series import Key, Moved
from gpuledger.history.tracks import Break, Track, have_one_loop

MOST_CURVES = 5  # of each machine, in the summary


@dataclass
class Story:
    target: str
    folder: Path
    commits: list[Commit]
    tracks: list[Track]
    machine: str  # this one
    is_synthetic: bool = False
    events: list[tuple[Track, Event, Path | None]] = field(default_factory=list)  # each with its comparison's folder
    unusable: dict[str, str] = field(default_factory=dict)  # the commits that failed just now, and got no record

    @cached_property
    def place(self) -> dict[str, int]:
        return {commit["commit"]: at for at, commit in enumerate(self.commits)}

    def subject(self, commit: str) -> str:
        return self.commits[self.place[commit]]["subject"]

    def named(self, commit: str) -> str:
        return f"{commit[:SHORT]} {code(self.subject(commit), 72)}"

    def on(self, track: Track) -> str:
        return f" on {track.machine}" * (len(self.tracks) > 1)

    @property
    def failures(self) -> dict[str, str]:
        """Of this machine."""
        found = {c: why for track in self.tracks if track.machine == self.machine for c, why in track.failures.items()}
        return dict(sorted((found | self.unusable).items(), key=lambda entry: self.place[entry[0]]))

    @property
    def breaks(self) -> list[tuple[Track, Break]]:
        return [(track, cut) for track in self.tracks for cut in track.breaks]

    def largest_events(self, count: int) -> list[tuple[Track, Event, Path | None]]:
        """In the order of `events`."""
        by_weight = sorted(range(len(self.events)), key=lambda at: self.events[at][1].weight, reverse=True)
        return [self.events[at] for at in sorted(by_weight[:count])]

    def curves(self, track: Track) -> list[Key]:
        """The loop, and what leads each event."""
        loops = (key for point in track.points for key in point.series if key.is_loop)
        events = sorted((event for own, event, _ in self.events if own is track), key=lambda e: e.weight, reverse=True)
        leads = (key for depth in (0, 1, 2) for event in events for key in event.leading[depth : depth + 1])
        return list(dict.fromkeys([*loops, *leads]))[:MOST_CURVES]

    def where(self, track: Track, event: Event) -> str:
        """Such as "Slower at 1a2b3c"."""
        moved = event.changes[lead := event.leading[0]]
        verdict = verdict_of(lead, moved).capitalize() if lead.is_time else "Changed"
        first, last = event.candidates[0][:SHORT], event.candidates[-1][:SHORT]
        if event.is_creep:
            return f"{verdict} by a creep over {len(event.candidates):,} commits, {first} to {last}{self.on(track)}"
        if len(event.candidates) > 1:
            return f"{verdict} at one of {len(event.candidates):,} commits, {first} to {last}{self.on(track)}"
        return f"{verdict} at {self.named(event.after.commit)}{self.on(track)}"

    def next_step(self, event: Event, comparison: Path | None) -> str:
        since = self.commits[self.place[event.candidates[0]] - 1]["commit"]
        command = code(f"gpuledger bisect {since[:SHORT]}..{event.candidates[-1][:SHORT]}")
        if event.is_creep:
            return ""
        if len(event.candidates) > 1:
            return f"To find which commit: {command}."
        if event.are_apart:
            drift = "The commit before was captured at another time, so the machine may have drifted."
            return f"{drift} To confirm the step: {command}."
        return "" if comparison else f"The traces are gone. For a new comparison: {command}."

    def about_break(self, track: Track, cut: Break) -> str:
        change = _across(cut)
        moved = (
            "" if change is None else f" The loop's time moved by {change:+.1%} there, which is blamed on no commit."
        )
        return f"At {cut.after.commit[:SHORT]}{self.on(track)}, {cut.what}.{moved}"


def verdict_of(key: Key, moved: Moved) -> Literal["slower", "faster", "higher", "lower"]:
    if moved.has_risen:
        return "slower" if key.is_time else "higher"
    return "faster" if key.is_time else "lower"


def _across(cut: Break) -> float | None:
    old, new = cut.before.loop_ns, cut.after.loop_ns
    return round(new / old - 1, 6) if old and new and have_one_loop(cut.before, cut.after) else None


def headline_of(stories: Sequence[Story]) -> str:
    events = [(story, track, event) for story in stories for track, event, _ in story.events]
    tracks = [(story, track) for story in stories for track in story.tracks]
    label = " (synthetic)" * any(story.is_synthetic for story in stories)
    breaks = sum(len(track.breaks) for _, track in tracks)
    marked = f" The machine or the loop changed {counted(breaks, 'time')}, which can hide a step." if breaks else ""
    if events:
        story, track, event = max(events, key=lambda entry: entry[2].weight)
        of = f"{story.target}: " * (len(stories) > 1)
        more = f" That is the largest of {len(events):,} changes." * (len(events) > 1)
        return f"{of}{story.where(track, event)}: {event.words}.{more}{label}"
    measured = max((len({point.commit for point in track.points}) for _, track in tracks), default=0)
    if measured < 2:
        return f"{'Only one commit has' if measured else 'No commit has'} a result, so nothing can be compared.{label}"
    ends = [
        (own[-1].loop_ns or 0) / first - 1
        for _, track in tracks
        for own in track.stretches
        if (first := own[0].loop_ns) and len(own) > 1
    ]
    drift = max(ends, key=abs, default=0)
    doubt = (
        f" From the first commit to the last, the loop moved by {drift:+.1%}, within the noise; `--repeats` adds runs."
    )
    return f"No step is proven in {counted(measured, 'commit')}.{doubt * (abs(drift) > DEFAULT_MARGIN)}{marked}{label}"


def story_lines(story: Story, is_one_of_several: bool) -> Iterator[str]:
    of = f"{story.target}: " * is_one_of_several
    for track, event, comparison in story.events:
        if is_one_of_several or len(story.events) > 1:  # a single one is the headline
            yield f"{of}{story.where(track, event)}: {event.words}."
        yield from (f"  {line}" for line in (story.next_step(event, comparison), comparison) if line)
    yield from (of + story.about_break(track, cut) for track, cut in story.breaks)
    by_reason: dict[str, list[str]] = {}
    for commit, reason in story.failures.items():
        by_reason.setdefault(reason, []).append(commit[:SHORT])
    yield from (f"{of}No result at {first_few(own)}: {reason}" for reason, own in by_reason.items())


def answer_of(stories: Sequence[Story], chosen: Sequence[str], captured: int) -> History:
    results: dict[str, list[Measured]] = {commit: [] for commit in chosen}
    for story in stories:
        for track in story.tracks:
            for point in track.points:
                own = Measured(
                    target=story.target, machine=track.machine, runs=len(point.run_ids), time_ns=point.loop_ns
                )
                results.setdefault(point.commit, []).append(own)
        for commit, reason in story.failures.items():
            own = Measured(target=story.target, machine=story.machine, runs=0, time_ns=None, reason=reason)
            results.setdefault(commit, []).append(own)
    changes = [change for story in stories for entry in story.events for change in _changes(story, *entry)]
    return History(
        answer_version=1,
        headline=headline_of(stories),
        synthetic=any(story.is_synthetic for story in stories),
        commits=[
            MeasuredCommit(**own, results=results[c]) for own in stories[0].commits if (c := own["commit"]) in results
        ],
        changes=sorted(changes, key=lambda change: stories[0].place[change["commit"]]),
        marks=[
            Mark(
                commit=cut.after.commit,
                since=cut.before.commit,
                what=cut.what,
                change=_across(cut),
                target=story.target,
                machine=track.machine,
            )
            for story in stories
            for track, cut in story.breaks
        ],
        captured=captured,
        summaries=[],
        pages=[],
        exit_status=0,
    )


def _changes(story: Story, track: Track, event: Event, comparison: Path | None) -> Iterator[Change]:
    for key in sorted(dict.fromkeys([*event.leading, *event.changes]), key=lambda key: not key.is_loop):
        moved = event.changes[key]
        change = Change(
            metric=key.metric,
            path=list(key.path),
            name=key.name,
            basis=key.basis,
            kind="creep" if event.is_creep else "step",
            commit=event.after.commit,
            subject=story.subject(event.after.commit),
            since=event.before.commit,
            candidates=event.candidates,
            change=moved.change,
            before=round(moved.before, 3),
            after=round(moved.after, 3),
            verdict=verdict_of(key, moved),
            target=story.target,
            machine=track.machine,
            comparison=str(comparison) if comparison else None,
        )
        yield change | {"only_waits": True} if moved.only_waits else change
