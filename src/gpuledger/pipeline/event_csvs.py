"""The folder of a run's event CSVs. It is the one under raw/ that the manual sends people to, so they write there."""

import re
from pathlib import Path

from gpuledger.capture.export import EVENT_REPORTS
from gpuledger.pipeline.ownership import move_aside
from gpuledger.pipeline.paths import RECEIPT


def remove_event_csvs(folder: Path) -> None:
    ours = rf"{re.escape(RECEIPT)}|({'|'.join(EVENT_REPORTS)})(\.\d+)?\.csv"
    for file in folder.glob("*"):
        if re.fullmatch(ours, file.name):
            file.unlink(missing_ok=True)
    if folder.is_dir() and any(folder.iterdir()):
        move_aside(folder, "its CSVs were out of date, and gpuledger did not write the rest")
    elif folder.is_dir():
        folder.rmdir()
