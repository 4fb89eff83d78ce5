"""Compares stored analyses, and writes comparison.json and comparison.md."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

from gpuledger.common.errors import InputError
from gpuledger.common.privacy import public_text
from gpuledger.comparison.build import compare_runs
from gpuledger.config.gates import parse_gate
from gpuledger.formats.comparison import Comparison
from gpuledger.formats.filenames import ANALYSIS
from gpuledger.formats.reading import analysis_path, load_runs
from gpuledger.pipeline.targets import ComparisonJob
from gpuledger.report.files import write_comparison


def compare_paths(before: Sequence[Path], after: Sequence[Path], fail_on: Sequence[str], margin: float) -> Comparison:
    if not before or not after:
        raise InputError("A comparison needs at least one analysis before and one after.")
    for rule in fail_on:
        parse_gate(rule)
    old, new = ([analysis for path in paths for analysis in load_runs(path)] for paths in (before, after))
    return compare_runs(old, new, fail_on, margin)


def locate_sides(comparison: Comparison, before: Path, after: Path, folder: Path) -> None:
    """So that `view` finds them. A way that leads through someone's home folder is not published."""
    for side, path in ((comparison["before"], before), (comparison["after"], after)):
        way = os.path.relpath(analysis_path(path).resolve(), folder.resolve())
        rooted = "/" + re.sub(r"^(\.\./)+", "", way)
        if way.isprintable() and public_text(rooted) == rooted:
            side["analysis"] = way


def compare_targets(job: ComparisonJob) -> None:
    with job.reports.building() as folder:
        before, after = [job.before.reports.opened()], [job.after.reports.opened()]
        comparison = compare_paths(before, after, job.comparison.fail_on, job.comparison.margin)
        locate_sides(comparison, job.before.result.path / ANALYSIS, job.after.result.path / ANALYSIS, job.result.path)
        write_comparison(folder, comparison)
