"""`gpuledger history`: records the commits that lack a record, and reports on all of the range."""

import platform
from itertools import islice
from pathlib import Path

from gpuledger import __version__
from gpuledger.capture.revisions.ranges import described, first_parents
from gpuledger.commands.commits.bench import Bench
from gpuledger.commands.commits.comparing import comparison_of
from gpuledger.common.digests import data_digest
from gpuledger.common.errors import FAILED, WORKLOAD_FAILED, InputError
from gpuledger.common.files import ignore, scratch_folder
from gpuledger.common.formatting import counted
from gpuledger.common.messages import say
from gpuledger.config.load import validated
from gpuledger.config.model import Device
from gpuledger.explore.page.history import write_history_page
from gpuledger.formats.filenames import CURVES, PAGE, RECORD, SUMMARY
from gpuledger.formats.history import History, Record
from gpuledger.history.events import events_of
from gpuledger.history.records import SHORT, new_records, read_records, write_record
from gpuledger.history.shifts import RISK
from gpuledger.history.story import Story, answer_of, headline_of, story_lines
from gpuledger.history.tracks import tracks_of
from gpuledger.pipeline.plan.targets import Target
from gpuledger.pipeline.publish.ownership import OwnedFolder
from gpuledger.report.markdown import render
from gpuledger.report.pictures.curves import draw_curves

MOST_COMMITS = 1_000
# For one start of the pipeline. It keeps each commit's checkout until it ends, and then its records are written.
BATCH = 24
Job = tuple[Target, str]  # a target at a commit


def record_history(bench: Bench, every: int, machine: str | None) -> tuple[History, list[str]]:
    line = first_parents(bench.repository, bench.old, bench.new)
    chosen = list(dict.fromkeys([*line[::every], line[-1]]))
    if len(chosen) > MOST_COMMITS:
        raise InputError(
            f"The range has {len(chosen):,} commits to capture, and the limit is {MOST_COMMITS:,}. "
            f"Give `--every {len(line) // 100}`, and bisect between those that differ."
        )
    machine = validated(Device, {"name": machine}, "--machine").name if machine is not None else _this_machine(bench)
    missing = [(target, commit) for target in bench.targets for commit in _lacking(bench, target, chosen, machine)]
    unusable = _capture(bench, missing, machine)
    commits = described(bench.repository, line)
    stories = []
    for target in bench.targets:
        records = _records(bench, target, line)
        tracks = list(tracks_of(records, line))
        story = Story(target.name, bench.folder_of(target), [commits[c] for c in line], tracks, machine)
        story.is_synthetic = any(record["synthetic"] for record in records)
        story.unusable = {commit: reason for (own, commit), (reason, _) in unusable.items() if own is target}
        for track in tracks:
            events = events_of(track, line, RISK / len(bench.targets) / len(tracks))
            story.events += [(track, one, comparison_of(bench, target, track.machine, one)) for one in events]
        stories.append(story)
    shown = [story for story in stories if any(track.points for track in story.tracks)]
    for story in shown:
        _publish(story)
    content = answer_of(stories, chosen, len({commit for _, commit in missing}))
    content["summaries"], content["pages"] = ([str(story.folder / name) for story in shown] for name in (SUMMARY, PAGE))
    # Older commits may well be broken, but whoever runs this each night must hear that the newest is.
    for story, target in zip(stories, bench.targets, strict=True):
        if reason := story.failures.get(bench.new):
            has_crashed = unusable.get((target, bench.new), ("", True))[1]
            content["exit_status"] = WORKLOAD_FAILED if has_crashed else FAILED
            content["error"] = f"{story.target} has no result at {bench.new[:SHORT]}: {reason}"
    lines = [headline_of(stories), *(f"  {line}" for story in stories for line in story_lines(story, len(stories) > 1))]
    lines.append(
        f"Captured {content['captured']:,} of {counted(len(chosen), 'commit')}." if missing else "Nothing was new."
    )
    lines += [f"Summary: {file}" for file in content["summaries"]] + [f"Page: {file}" for file in content["pages"]]
    return content, lines


def _this_machine(bench: Bench) -> str:
    """A cluster's device says what its nodes are. A host's name is not published."""
    return "cluster" if bench.is_scheduled else f"host-{data_digest(platform.node())[:6]}"


def _records(bench: Bench, target: Target, commits: list[str]) -> list[Record]:
    settings = bench.settings_of(target)
    return [record for record in read_records(bench.folder_of(target), set(commits)) if record["settings"] == settings]


def _lacking(bench: Bench, target: Target, commits: list[str], machine: str) -> list[str]:
    runs, failed = {commit: set[str]() for commit in commits}, set()
    for record in _records(bench, target, commits):
        if record["machine"] == machine and not bench.forceall:
            runs[record["commit"]].update(record["run_ids"])
            failed |= {record["commit"]} if record["failure"] else set()
    return [commit for commit in commits if len(runs[commit]) < target.workload.repeats and commit not in failed]


def _capture(bench: Bench, missing: list[Job], machine: str) -> dict[Job, tuple[str, bool]]:
    """Writes their records. Returns why some have none, and whether their workload crashed."""
    # In the order of their hashes, which is random: a drift of the machine then shows as noise, and as no step.
    commits, unusable = iter(sorted({commit for _, commit in missing})), dict[Job, tuple[str, bool]]()
    if missing:
        say(f"Recording {counted(len({commit for _, commit in missing}), 'commit')}; cached captures are used again.")
    while batch := list(islice(commits, BATCH)):
        wanted = {(t, c): t.workload.repeats for t, c in sorted(missing, key=lambda job: job[1]) if c in batch}
        captured = bench.capture(wanted, anew=bench.forceall)
        for (target, commit), own in captured.items():
            # Unless others ran just then, a crash may be the machine's fault, and is tried again next time.
            is_broken = own.has_crashed and any(other.runs for (same, _), other in captured.items() if same is target)
            if own.runs or is_broken:
                for record in new_records(commit, machine, bench.settings_of(target), own.runs, own.reason):
                    write_record(bench.folder_of(target), record)
            else:
                unusable[target, commit] = own.reason or "", own.has_crashed
    return unusable


def _publish(story: Story) -> None:
    """git ignores all that is made from the records, since two branches would change it at once."""
    ignore(story.folder, *(f"/{name}" for name in (SUMMARY, CURVES, RECORD, Path(PAGE).parent)))
    with scratch_folder(story.folder) as built:
        text = render("history.md.j2", story=story, headline=headline_of([story]), curves=CURVES, version=__version__)
        (built / SUMMARY).write_text(text, encoding="utf-8")
        (built / CURVES).write_text(draw_curves(story), encoding="utf-8")
        OwnedFolder(story.folder).publish_beside(built)
    write_history_page(story)
