"""Writes an analysis or a comparison as the files that are published."""

from pathlib import Path

from gpuledger.common.files import write_json
from gpuledger.formats.analysis import Analysis
from gpuledger.formats.comparison import Comparison
from gpuledger.formats.completeness import row_counts
from gpuledger.formats.filenames import ANALYSIS, COMPARISON, COMPARISON_REPORT, REPORT, SUMMARY
from gpuledger.report.markdown import analysis_context, comparison_context, render, render_report, render_summary
from gpuledger.report.outline import Outline
from gpuledger.report.pictures.charts import write_charts


def write_reports(analysis: Analysis, folder: Path, template: Path | None) -> None:
    analysis["row_counts"] = row_counts(analysis)
    write_json(folder / ANALYSIS, analysis)
    outline = Outline(analysis)
    context = analysis_context(analysis, outline, write_charts(analysis, outline, folder))
    (folder / REPORT).write_text(render_report(context, template), encoding="utf-8")
    (folder / SUMMARY).write_text(render_summary("summary.md.j2", context), encoding="utf-8")


def write_comparison(folder: Path, comparison: Comparison) -> None:
    comparison["row_counts"] = row_counts(comparison)
    write_json(folder / COMPARISON, comparison)
    context = comparison_context(comparison)
    (folder / COMPARISON_REPORT).write_text(render("comparison.md.j2", **context), encoding="utf-8")
    (folder / SUMMARY).write_text(render_summary("comparison/summary.md.j2", context), encoding="utf-8")
