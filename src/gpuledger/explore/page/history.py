"""What the page shows of a history: each series' curve, and each step with its comparison."""

from pathlib import Path

from gpuledger.common.formatting import code, printable
from gpuledger.explore.page.comparison import comparison_data
from gpuledger.explore.page.writing import put_page
from gpuledger.explore.records import Record
from gpuledger.explore.result import Compared, opened
from gpuledger.formats.filenames import PAGE
from gpuledger.history.events import Event
from gpuledger.history.series import Key
from gpuledger.history.story import Story, headline_of
from gpuledger.history.tracks import Track

MOST_COMPARISONS = 30  # of the latest steps


def write_history_page(story: Story) -> None:
    everything = (entry for track in story.tracks for point in track.points for entry in point.series.items())
    keys = list(dict.fromkeys(key for key, one in everything if any(one["runs"]) or key.is_loop))
    compared = [(number, folder) for number, (_, _, folder) in enumerate(story.events) if folder][-MOST_COMPARISONS:]
    history = {
        "title": printable(story.target),
        "synthetic": story.is_synthetic,
        "headline": headline_of([story]),
        "warnings": [],
        "notes": [
            *(story.about_break(track, cut) for track in story.tracks for cut in track.breaks),
            *(f"No result at {story.named(commit)}: {code(reason, 300)}" for commit, reason in story.failures.items()),
        ],
        "commits": [{**commit, "subject": printable(commit["subject"])} for commit in story.commits],
        "series": [_series(story, key) for key in keys],
        "first_shown": list(dict.fromkeys(keys.index(key) for track in story.tracks for key in story.curves(track))),
        "breaks": [
            {"at": story.place[cut.after.commit], "what": cut.what} for own in story.tracks for cut in own.breaks
        ],
        "events": [_event(story, keys, *entry) for entry in story.events],
    }
    steps = {f"step{number + 1}": data for number, folder in compared if (data := _comparison(folder))}
    put_page(story.folder / PAGE, {"history": history, "steps": steps}, story.target, is_ignored=False)


def _series(story: Story, key: Key) -> Record:
    lines = [
        {
            "machine": track.machine,
            "points": [
                [story.place[point.commit], point.series[key]["runs"]] for point in stretch if key in point.series
            ],
        }
        for track in story.tracks
        for stretch in track.stretches
    ]
    unit = "time" if key.is_time else "count" if key.metric.endswith("count") else "bytes"
    words = code(".".join(key.path), 300) if key.is_scope else key.words
    return {"words": words, "unit": unit, "lines": [line for line in lines if line["points"]]}


def _event(story: Story, keys: list[Key], track: Track, event: Event, comparison: Path | None) -> Record:
    return {
        "where": story.where(track, event),
        "next_step": story.next_step(event, comparison),
        "since": story.place[event.before.commit],
        "at": story.place[event.after.commit],
        "is_creep": event.is_creep,
        "series": list(map(keys.index, event.changes)),
        "risen": [keys.index(key) for key, moved in event.changes.items() if moved.has_risen],
        "changes": [
            {"series": keys.index(key), "change": event.changes[key].change, **event.changes[key]._asdict()}
            for key in event.leading
        ],
    }


def _comparison(folder: Path) -> Record | None:
    with opened(folder) as result:
        missing = f"For both commits' timelines, run {code(f'gpuledger view {folder}', 400)}."
        return comparison_data(result, missing) if isinstance(result, Compared) else None
