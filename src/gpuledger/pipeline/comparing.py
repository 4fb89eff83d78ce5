"""Compares stored analyses, and writes comparison.json and comparison.md."""

from collections.abc import Sequence
from pathlib import Path

from gpuledger.common.errors import InputError
from gpuledger.common.files import write_json
from gpuledger.common.formatting import code
from gpuledger.comparison.build import compare_runs
from gpuledger.comparison.changes import by_time_change
from gpuledger.config.gates import parse_gate
from gpuledger.formats.comparison import Comparison
from gpuledger.formats.filenames import COMPARISON, COMPARISON_REPORT
from gpuledger.formats.reading import load_runs
from gpuledger.pipeline.targets import ComparisonJob
from gpuledger.report.headline import LOUD_WARNINGS
from gpuledger.report.markdown import render
from gpuledger.report.verdict import PHASES, explanations


def compare_paths(before: Sequence[Path], after: Sequence[Path], fail_on: Sequence[str], margin: float) -> Comparison:
    if not before or not after:
        raise InputError("A comparison needs at least one analysis before and one after.")
    for rule in fail_on:
        parse_gate(rule)
    old, new = ([analysis for path in paths for analysis in load_runs(path)] for paths in (before, after))
    return compare_runs(old, new, fail_on, margin)


def write_comparison(folder: Path, comparison: Comparison) -> None:
    write_json(folder / COMPARISON, comparison)
    text = render(
        "comparison.md.j2",
        c=comparison,
        explanations=list(explanations(comparison, code)),
        by_time_change=by_time_change(comparison),
        phases=PHASES,
        loud_warnings=LOUD_WARNINGS,
    )
    (folder / COMPARISON_REPORT).write_text(text, encoding="utf-8")


def compare_targets(job: ComparisonJob) -> None:
    with job.reports.building() as folder:
        before, after = [job.before.reports.opened()], [job.after.reports.opened()]
        write_comparison(folder, compare_paths(before, after, job.comparison.fail_on, job.comparison.margin))
