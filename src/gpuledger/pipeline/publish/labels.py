"""Marks a published result as out of date in the files themselves, since they are read and pasted one by one."""

import re
from pathlib import Path

from gpuledger.common.files import read_json, read_text, scratch_folder, write_json
from gpuledger.formats.analysis import ResultWarning
from gpuledger.formats.filenames import ANALYSIS, COMPARISON, COMPARISON_REPORT, REPORT, SUMMARY
from gpuledger.pipeline.publish.ownership import OwnedFolder
from gpuledger.pipeline.publish.pages import remove_page

CODE = "out_of_date"
_LABELLED = (ANALYSIS, REPORT, COMPARISON, COMPARISON_REPORT, SUMMARY)
_BANNER = re.compile(r"\A> \[!WARNING\]\n> \*\*Out of date:.*\n\n")


def set_label(folder: OwnedFolder, reason: str | None) -> None:
    """With no reason, takes the label off again. That gives back the very bytes that were published."""
    with scratch_folder(folder.path) as scratch:
        for name in filter(folder.is_ours, labelled_files(folder)):
            (scratch / name).parent.mkdir(parents=True, exist_ok=True)
            write_labelled(folder.path / name, scratch / name, reason)
        folder.amend(scratch, reason)
    remove_page(folder.path)


def write_labelled(source: Path, destination: Path, reason: str | None) -> None:
    if source.suffix == ".md":
        banner = f"> [!WARNING]\n> **Out of date:** {reason}. Do not rely on what follows.\n\n" if reason else ""
        destination.write_text(banner + _BANNER.sub("", read_text(source)), encoding="utf-8")
    else:
        content = read_json(source)
        content["warnings"] = labelled(content["warnings"], reason)
        if "row_counts" in content:
            content["row_counts"]["warnings"] = len(content["warnings"])
        write_json(destination, content)


def labelled(warnings: list[ResultWarning], reason: str | None) -> list[ResultWarning]:
    label = [ResultWarning(code=CODE, message=f"Out of date: {reason}.")] if reason else []
    return label + [warning for warning in warnings if warning["code"] != CODE]


def labelled_files(folder: OwnedFolder) -> list[str]:
    """The recorded files that get the label."""
    return [name for name in folder.record.files if Path(name).name in _LABELLED]


def edited_files(folder: OwnedFolder) -> list[Path]:
    """The files that would get the label, but that someone has edited."""
    names = (name for name in labelled_files(folder) if not folder.is_ours(name))
    return [folder.path / name for name in names if (folder.path / name).is_file()]
