"""Publishes what `analyze` or `compare` made, in a folder that may hold the other's result too.

There summary.md is the analysis's, and the comparison's is comparison-summary.md.
"""

import shutil
from pathlib import Path

from gpuledger.common.digests import file_digest
from gpuledger.common.errors import InputError
from gpuledger.formats import filenames as names
from gpuledger.pipeline.publish.labels import write_labelled
from gpuledger.pipeline.publish.ownership import OwnedFolder, move_aside, read_record
from gpuledger.pipeline.publish.pages import remove_page

_REASON = "the analysis in this folder was replaced after this comparison"


def comparison_summary(folder: Path) -> Path:
    return folder / (names.COMPARISON_SUMMARY if (folder / names.ANALYSIS).is_file() else names.SUMMARY)


def check_not_the_pipelines(out: Path, other_result: str) -> None:
    if (out / other_result).is_file() and read_record(out).made_from:
        raise InputError(
            f"{out}: holds the pipeline's {other_result}, and its next run would remove anything else that gpuledger "
            "wrote there. Give --out another folder."
        )


def publish_analysis(built: Path, out: Path) -> None:
    folder = OwnedFolder(out)
    is_new = not folder.holds(names.ANALYSIS, file_digest(built / names.ANALYSIS))
    of_comparison = {name: name for name in (names.COMPARISON, names.COMPARISON_REPORT, names.COMPARISON_SUMMARY)}
    if _has_summary_of_comparison(folder):
        of_comparison[names.COMPARISON_SUMMARY] = names.SUMMARY
        shutil.copyfile(out / names.SUMMARY, built / names.COMPARISON_SUMMARY)
    edited = []
    if is_new and (names.ANALYSIS in folder.record.files or (out / names.ANALYSIS).is_file()):
        for name, present in of_comparison.items():
            if folder.is_ours(present):
                write_labelled(out / present, built / name, _REASON)
            elif present in folder.record.files and (out / present).is_file():
                edited.append(out / present)
    folder.publish_beside(built, replaces=_is_of_an_analysis)
    for file in edited:
        move_aside(file, "its result is out of date, and you had edited the file")
    if is_new:
        remove_page(out)


def publish_comparison(built: Path, out: Path) -> None:
    folder = OwnedFolder(out)
    (built / names.SUMMARY).rename(built / comparison_summary(out).name)
    earlier = {names.COMPARISON_SUMMARY, *[names.SUMMARY] * _has_summary_of_comparison(folder)}
    folder.publish_beside(built, replaces=earlier.__contains__)
    remove_page(out, keep_of_analysis=True)


def _has_summary_of_comparison(folder: OwnedFolder) -> bool:
    is_alone = names.COMPARISON in folder.record.files and names.ANALYSIS not in folder.record.files
    return is_alone and folder.is_ours(names.SUMMARY)


def _is_of_an_analysis(name: str) -> bool:
    return name in (names.LEDGER, names.PERFETTO, *names.CHARTS) or name.startswith(f"{names.TABLES}/")
