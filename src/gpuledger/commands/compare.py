"""`gpuledger compare`: compares analyses that exist already."""

from collections.abc import Sequence
from pathlib import Path

from gpuledger.commands.sharing import check_not_the_pipelines, publish_comparison
from gpuledger.common.errors import InputError
from gpuledger.common.files import scratch_folder
from gpuledger.comparison.build import compare_runs
from gpuledger.config.gates import parse_gate
from gpuledger.formats.comparison import Comparison
from gpuledger.formats.filenames import ANALYSIS
from gpuledger.formats.reading import analysis_path, blaming_edits, load_runs
from gpuledger.pipeline.publish.sides import analysis_digests, locate_sides
from gpuledger.report.files import write_comparison


def compare_files(
    before: list[Path], after: list[Path], out: Path, fail_on: Sequence[str], margin: float
) -> Comparison:
    if not 0 <= margin < 1:
        raise InputError(f"The margin is a fraction from 0 up to 1, such as 0.02 for 2%, not {margin}.")
    check_not_the_pipelines(out, ANALYSIS)
    if not before or not after:
        raise InputError("A comparison needs at least one analysis before and one after.")
    for rule in fail_on:
        parse_gate(rule)
    with blaming_edits(map(analysis_path, before + after)):
        runs = {path: load_runs(path) for path in before + after}
        old, new = ([analysis for path in paths for analysis in runs[path]] for paths in (before, after))
        comparison = compare_runs(old, new, fail_on, margin)
    locate_sides(comparison, before[0], after[0], out)
    for side, paths in ((comparison["before"], before), (comparison["after"], after)):
        side["analysis_digests"] = analysis_digests({path: runs[path][0] for path in paths}, out)
    del runs, old, new  # before the report takes memory of its own
    with scratch_folder(out) as built:
        write_comparison(built, comparison)
        publish_comparison(built, out)
    return comparison
