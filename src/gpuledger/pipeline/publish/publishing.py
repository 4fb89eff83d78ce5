"""Publishes one result to the committed part of results/. No stage reads what is there.

It can run at any moment and any number of times. Afterwards each result is one of three things:

    built here from the project as it is now     exactly the files that were built
    attempted just now, and failed               moved to raw/previous/
    anything else                                left in place, and labelled if the project has moved on
"""

from contextlib import suppress
from pathlib import Path

from gpuledger.common.errors import InputError
from gpuledger.common.files import locked, read_json, write_atomically
from gpuledger.formats.filenames import ANALYSIS
from gpuledger.pipeline.cache.used_code import OTHER_CODE, other_code_digest
from gpuledger.pipeline.plan.comparisons import Result
from gpuledger.pipeline.plan.paths import PUBLISHING_LOCK, TOP
from gpuledger.pipeline.plan.targets import Target
from gpuledger.pipeline.publish.event_csvs import remove_outdated_csvs
from gpuledger.pipeline.publish.failures import failure_of, forget_failures
from gpuledger.pipeline.publish.labels import edited_files, labelled_files, set_label
from gpuledger.pipeline.publish.ownership import OwnedFolder, Record, move_aside, read_record
from gpuledger.pipeline.publish.pages import remove_page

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
_MIXED = "this folder holds files of several runs"


def publish_as_checked(result: Result) -> None:
    """Publishes a result that has passed its checks or gates, and writes raw/checked."""
    with locked(PUBLISHING_LOCK):
        publish(result)
        write_atomically(result.result.checked, _passing_stamp(result).encode())


def is_published_and_checked(result: Result) -> bool:
    """Whether its folder holds exactly what was built from the project as it is now, and that passed."""
    files = result.reports.intact_files()
    return files is not None and _is_checked(result) and _holds(_folder(result), files, _made_from(result, files))


def _passing_stamp(result: Result) -> str:
    """raw/checked holds the digest of the receipt, so that it cannot speak for any other build."""
    return f"{result.project.digests.of(result.reports.receipt)}\n"


def _is_checked(result: Result) -> bool:
    stamp = result.result.checked
    return stamp.is_file() and stamp.read_text(errors="replace") == _passing_stamp(result)


def publish(result: Result) -> None:
    """The caller holds PUBLISHING_LOCK."""
    folder, files, place = _folder(result), result.reports.intact_files(), result.result
    if not (TOP.path / ".gitignore").exists():
        (TOP.path / ".gitignore").write_text(IGNORE_RULES)
    if files is None or not _is_checked(result):
        place.checked.unlink(missing_ok=True)
    if isinstance(result, Target):
        remove_outdated_csvs(result)
    if files is not None:
        if not _holds(folder, files, made_from := _made_from(result, files)):
            folder.publish(result.reports.folder, files, made_from)
            remove_page(folder.path)
            forget_failures(place)
    elif (failure := failure_of(result)) and failure.is_error and failure.time_ns >= result.project.started_ns:
        _move_edited_aside(folder)
        if folder.record.files:
            folder.withdraw(place.previous)
            remove_page(folder.path)
    else:
        relabel(folder, _why_out_of_date(result, folder.record))


def relabel(folder: OwnedFolder, reason: str | None) -> None:
    if reason:
        _move_edited_aside(folder)
    ours = list(filter(folder.is_ours, labelled_files(folder)))
    if not all(folder.holds(name, folder.record.files[name]) for name in ours):
        set_label(folder, reason or _MIXED)  # git brought back some files of an earlier result
    elif ours and reason != folder.record.out_of_date and (reason or folder.record.out_of_date != _MIXED):
        set_label(folder, reason)


def _move_edited_aside(folder: OwnedFolder) -> None:
    """Under its usual name and with no label, an edited report would pass for current."""
    for file in sorted(edited_files(folder)):
        move_aside(file, "its result is out of date, and you had edited the file")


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
    """Whether code that the published result used has changed. In a clone, only its analysis.json lists that code."""
    with suppress(InputError, LookupError, TypeError, AttributeError):
        provenance = read_json(target.result.path / ANALYSIS)["provenance"]
        used = {name: digest for name, digest in (provenance["source_digests"] or {}).items() if name[0] not in "/~"}
        is_edited = any(target.digests.of(Path(name)) not in (digest, None) for name, digest in used.items())
        if OTHER_CODE in used and not is_edited:
            is_edited = other_code_digest(target, target.working_root) not in (used[OTHER_CODE], None)
        uses_working_tree = not (target.workload.builtin or target.commit)
        return provenance["captured_at"] in target.recalled.outdated or (is_edited and uses_working_tree)
    return False


def _made_from(result: Result, files: dict[str, str]) -> dict[str, str]:
    commit = (result if isinstance(result, Target) else result.before).commit
    revision = {"commit": commit} if commit else {}
    if isinstance(result, Target):
        return result.made_from | {"analysis": files[ANALYSIS]} | revision
    sides = {side: (target.reports.listed_files() or {}).get(ANALYSIS, "") for side, target in result.sides.items()}
    return {"config": result.config_digest} | sides | revision


def _folder(result: Result) -> OwnedFolder:
    return OwnedFolder(result.result.path, result.reports.digests)


def _holds(folder: OwnedFolder, files: dict[str, str], made_from: dict[str, str]) -> bool:
    return folder.record == Record(files, made_from) and all(folder.holds(*entry) for entry in files.items())
