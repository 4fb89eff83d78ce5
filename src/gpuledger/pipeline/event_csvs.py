"""The folder of a run's event CSVs. It is the one under raw/ that the manual sends people to, so they write there."""

from pathlib import Path

from gpuledger.capture.export import EVENT_REPORTS
from gpuledger.pipeline.ownership import move_aside
from gpuledger.pipeline.paths import RECEIPT


def remove_event_csvs(folder: Path) -> None:
    for name in (RECEIPT, *(f"{report}.csv" for report in EVENT_REPORTS)):
        (folder / name).unlink(missing_ok=True)
    if folder.is_dir() and any(folder.iterdir()):
        move_aside(folder, "its CSVs were out of date, and gpuledger did not write the rest")
    elif folder.is_dir():
        folder.rmdir()
