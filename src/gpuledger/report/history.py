"""Writes a history's summary and its picture."""

from pathlib import Path

from gpuledger import __version__
from gpuledger.formats.filenames import CURVES, SUMMARY
from gpuledger.history.story import Story, headline_of
from gpuledger.report.markdown import render_whole
from gpuledger.report.pictures.curves import draw_curves


def write_history(folder: Path, story: Story) -> None:
    text = render_whole("history.md.j2", story=story, headline=headline_of([story]), curves=CURVES, version=__version__)
    (folder / SUMMARY).write_text(text, encoding="utf-8")
    (folder / CURVES).write_text(draw_curves(story), encoding="utf-8")
