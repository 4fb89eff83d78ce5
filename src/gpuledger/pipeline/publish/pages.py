"""The page that `view` leaves in a result's folder. It is in no record, and is known by its mark."""

from pathlib import Path

from gpuledger.formats.filenames import PAGE

_MARK = b'<meta name="generator" content="gpuledger view">'
_OF_AN_ANALYSIS = b'{"comparison":null,'  # how its data begins


def is_our_page(file: Path) -> bool:
    if file.is_symlink() or not file.is_file():
        return False
    with file.open("rb") as opened:
        return _MARK in opened.read(1_000)


def remove_page(folder: Path, keep_of_analysis: bool = False) -> None:
    """The page holds a copy of the result, and would go on showing a result that was replaced."""
    if is_our_page(page := folder / PAGE) and not (keep_of_analysis and _OF_AN_ANALYSIS in page.read_bytes()):
        page.unlink()
