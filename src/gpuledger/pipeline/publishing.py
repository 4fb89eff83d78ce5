"""The one step that writes to the committed part of results/. No stage reads what is there.

It can run at any moment and any number of times. Afterwards each result is one of three things:

    built here from the project as it is now     exactly the files that were built
    attempted just now, and failed               moved to raw/previous/
    anything else                                left in place, and labelled if the project has moved on
"""

from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path

from gpuledger.common.errors import InputError
from gpuledger.common.files import locked, read_json, remove_scratch_folders, scratch_folder
from gpuledger.formats.filenames import ANALYSIS, is_sweep_chart
from gpuledger.pipeline.event_csvs import remove_event_csvs
from gpuledger.pipeline.failures import forget_failures
from gpuledger.pipeline.index import index_files
from gpuledger.pipeline.labels import edited_files, labelled_files, set_label
from gpuledger.pipeline.ownership import OwnedFolder, Record, move_aside, read_record
from gpuledger.pipeline.pages import remove_page
from gpuledger.pipeline.paths import PUBLISHING_LOCK, TOP
from gpuledger.pipeline.plan import Plan
from gpuledger.pipeline.provenance import OTHER_CODE, other_code_digest
from gpuledger.pipeline.results import Result
from gpuledger.pipeline.status import LACKS_A_FILE, failure_in, leftovers, still_stands
from gpuledger.pipeline.targets import Target

IGNORE_RULES = """\
# Traces, exports and logs embed the environment and the program's output.
raw/
.partial-*/
# Large, and made again from the trace.
ledger.parquet
timeline.perfetto.json.gz
"""
_CHANGES = {
    "capture": "the workload, its files, its environment, its trace or its device changed after this was made",
    "config": "the config changed after this was made",
    "template": "the template changed after this was made",
}
_NOT_IN_CONFIG = "it is not in the config that last ran here"
_MIXED = "this folder holds files of several runs"
Change = Callable[[], object]


def publish_all(plan: Plan) -> None:
    with locked(PUBLISHING_LOCK):
        for result in plan.results:
            remove_scratch_folders(result.result.path)
        remove_scratch_folders(TOP.path)
        for change in _all_changes(plan):
            change()


def publish(plan: Plan, result: Result) -> None:
    with locked(PUBLISHING_LOCK):
        for change in _changes(plan, result):
            change()


def is_all_published(plan: Plan) -> bool:
    return not any(_all_changes(plan))


def is_published(result: Result) -> bool:
    """Whether the folder holds exactly what was built from the project as it is now."""
    files = result.reports.intact_files()
    return files is not None and _holds(_folder(result), files, _made_from(result, files))


def passing_stamp(result: Result) -> str:
    """What raw/checked holds, so that it cannot speak for any other result."""
    return f"{result.reports.digests.of(result.reports.receipt)}\n"


def is_checked(result: Result) -> bool:
    stamp = result.result.checked
    return stamp.is_file() and stamp.read_text(errors="replace") == passing_stamp(result)


def _all_changes(plan: Plan) -> Iterator[Change]:
    """Lazily, and targets first: what a comparison or the index needs depends on the changes before it."""
    if not (TOP.path / ".gitignore").exists():
        yield partial((TOP.path / ".gitignore").write_text, IGNORE_RULES)
    for result in plan.results:
        yield from _changes(plan, result)
    for result in plan.unusable:
        # A clone has no traces, and the reports of them are true all the same.
        if (result if isinstance(result, Target) else result.after).is_captured:
            yield from _relabel(OwnedFolder(result.result.path, plan.digests), LACKS_A_FILE)
        if result.result.checked.exists():
            yield result.result.checked.unlink
    for leftover in leftovers(plan):
        folder = OwnedFolder(leftover.path, plan.digests)
        is_against = {"commit", "after"} <= folder.record.made_from.keys()
        reason = "the working tree's side has changed since this comparison" if is_against else _NOT_IN_CONFIG
        yield from _relabel(folder, None if still_stands(plan, leftover) else reason)
        if leftover.checked.exists():
            yield leftover.checked.unlink
    files, index = index_files(plan), OwnedFolder(TOP.path, plan.digests)
    is_current = all(
        index.is_ours(name) and (TOP.path / name).read_bytes() == own.encode() for name, own in files.items()
    )
    if index.record.is_guess or not is_current or any(map(is_sweep_chart, index.record.files.keys() - files)):
        yield partial(_publish_index, index, files)


def _changes(plan: Plan, result: Result) -> Iterator[Change]:
    folder, files, place = _folder(result), result.reports.intact_files(), result.result
    if place.checked.exists() and not (files is not None and is_checked(result)):
        yield place.checked.unlink
    if isinstance(result, Target):
        yield from _drop_outdated_csvs(result)
    if files is not None:
        if not _holds(folder, files, made_from := _made_from(result, files)):
            yield partial(folder.publish, result.reports.folder, files, made_from)
            yield partial(remove_page, folder.path)
            yield partial(forget_failures, place)
    elif (failure := failure_in(result)) and failure.is_error and failure.time_ns >= plan.started_ns:
        yield from _move_edited_aside(folder)
        if folder.record.files:
            yield partial(folder.withdraw, place.previous)
            yield partial(remove_page, folder.path)
    else:
        yield from _relabel(folder, _why_out_of_date(result, folder.record))


def _relabel(folder: OwnedFolder, reason: str | None) -> Iterator[Change]:
    if reason:
        yield from _move_edited_aside(folder)
    own = list(filter(folder.is_ours, labelled_files(folder)))
    if not all(folder.holds(name, folder.record.files[name]) for name in own):
        yield partial(set_label, folder, reason or _MIXED)  # git brought back some files of an earlier result
    elif own and reason != folder.record.out_of_date and (reason or folder.record.out_of_date != _MIXED):
        yield partial(set_label, folder, reason)


def _move_edited_aside(folder: OwnedFolder) -> Iterator[Change]:
    """Under its usual name and with no label, an edited report would pass for current."""
    for file in sorted(edited_files(folder)):
        yield partial(move_aside, file, "its result is out of date, and gpuledger did not write the file as it stood")


def _why_out_of_date(result: Result, record: Record) -> str | None:
    if isinstance(result, Target):
        changed = [name for name, now in result.made_from.items() if record.made_from.get(name, now) != now]
        changed += ["capture"] if record.made_from and _used_what_has_changed(result) else []
        return _CHANGES[changed[0]] if changed else None if record.made_from else "the pipeline did not make this"
    if record.made_from.get("config", result.config_digest) != result.config_digest:
        return _CHANGES["config"]
    for side, target in result.sides.items():
        theirs = read_record(target.result.path)
        if theirs.out_of_date or not theirs.files or theirs.made_from.get("analysis") != record.made_from.get(side):
            return f"`{target.name}` has changed since this comparison"
    return None


def _used_what_has_changed(target: Target) -> bool:
    """By the published analysis, which in a clone is all that says which files its capture used."""
    with suppress(InputError, LookupError, TypeError, AttributeError):
        provenance = read_json(target.result.path / ANALYSIS)["provenance"]
        own = {name: digest for name, digest in (provenance["source_digests"] or {}).items() if name[0] not in "/~"}
        is_edited = any(target.digests.of(Path(name)) not in (digest, None) for name, digest in own.items())
        if OTHER_CODE in own and not is_edited:
            top = target.working_root
            is_edited = other_code_digest(target, top, target.left_out, target.digests) not in (own[OTHER_CODE], None)
        return provenance["captured_at"] in target.recalled.outdated or (is_edited and target.uses_working_tree)
    return False


def _made_from(result: Result, files: dict[str, str]) -> dict[str, str]:
    commit = (result if isinstance(result, Target) else result.before).variant.commit
    revision = {"commit": commit} if commit else {}
    if isinstance(result, Target):
        return result.made_from | {"analysis": files[ANALYSIS]} | revision
    sides = {side: (target.reports.listed_files() or {}).get(ANALYSIS, "") for side, target in result.sides.items()}
    return {"config": result.config_digest} | sides | revision


def _folder(result: Result) -> OwnedFolder:
    return OwnedFolder(result.result.path, result.reports.digests)


def _holds(folder: OwnedFolder, files: dict[str, str], made_from: dict[str, str]) -> bool:
    return folder.record == Record(files, made_from) and all(folder.holds(*entry) for entry in files.items())


def _drop_outdated_csvs(target: Target) -> Iterator[Change]:
    """Their path has no key in it, so those of an earlier capture would pass for new."""
    for receipt in sorted(Path().glob(str(target.event_csvs(target.run("*")).receipt))):
        product = target.event_csvs(target.run(receipt.parents[1].name))
        if product.listed_files() is None:
            yield partial(remove_event_csvs, product.folder)


def _publish_index(folder: OwnedFolder, files: dict[str, str]) -> None:
    with scratch_folder(folder.path) as scratch:
        for name, text in files.items():
            (scratch / name).write_text(text, encoding="utf-8")
        folder.publish_beside(scratch, replaces=is_sweep_chart)
