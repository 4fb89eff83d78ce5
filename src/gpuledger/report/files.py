"""Writes an analysis as the files that are published."""

from pathlib import Path

from gpuledger.common.files import write_json
from gpuledger.formats.analysis import Analysis
from gpuledger.formats.filenames import ANALYSIS, REPORT
from gpuledger.report.charts import write_charts
from gpuledger.report.markdown import render_report


def write_reports(analysis: Analysis, folder: Path, template: Path | None) -> None:
    write_json(folder / ANALYSIS, analysis)
    charts = write_charts(analysis, folder)
    (folder / REPORT).write_text(render_report(analysis, charts, template), encoding="utf-8")
