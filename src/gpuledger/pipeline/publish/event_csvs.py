"""The folder of a run's event CSVs. The manual sends people there, so it may hold their files too."""

import re
from pathlib import Path

from gpuledger.capture.profilers.nsys_export import EVENT_REPORTS
from gpuledger.pipeline.plan.paths import RECEIPT
from gpuledger.pipeline.plan.targets import Target
from gpuledger.pipeline.publish.ownership import move_aside


def remove_outdated_csvs(target: Target) -> None:
    """Their path has no key in it, so the CSVs of an earlier capture would pass for new."""
    for receipt in sorted(Path().glob(str(target.event_csvs(target.run("*")).receipt))):
        product = target.event_csvs(target.run(receipt.parents[1].name))
        if product.listed_files() is None:
            remove_event_csvs(product.folder)


def remove_event_csvs(folder: Path) -> None:
    ours = rf"{re.escape(RECEIPT)}|({'|'.join(EVENT_REPORTS)})(\.\d+)?\.csv"
    for file in folder.glob("*"):
        if re.fullmatch(ours, file.name):
            file.unlink(missing_ok=True)
    if folder.is_dir() and any(folder.iterdir()):
        move_aside(folder, "its CSVs were out of date, and it also holds files that gpuledger did not write")
    elif folder.is_dir():
        folder.rmdir()
