"""The compare stage: one look at the runs of two targets, written as comparison.json and comparison.md."""

from pathlib import Path

from gpuledger.common.files import read_json
from gpuledger.comparison.build import compare_runs
from gpuledger.comparison.timing import LATER_RISK, MAIN_RISK
from gpuledger.formats.analysis import Analysis
from gpuledger.formats.comparison import Against
from gpuledger.formats.filenames import ANALYSIS
from gpuledger.formats.reading import load_runs
from gpuledger.pipeline.plan.comparisons import ComparisonJob
from gpuledger.pipeline.plan.paths import UNPROFILED
from gpuledger.pipeline.plan.targets import Target
from gpuledger.pipeline.publish.sides import locate_sides
from gpuledger.pipeline.stages.render import added_run
from gpuledger.report.files import write_comparison


def compare_targets(job: ComparisonJob) -> None:
    with job.product.building() as folder:
        before, after = (_runs_of(job, side) for side in job.sides.values())
        # Each further look is a further chance for a false alarm.
        risk = LATER_RISK if job.least_runs else MAIN_RISK
        comparison = compare_runs(before, after, job.comparison.fail_on, job.comparison.margin, risk)
        if name := job.comparison.against:
            commit = before[0]["provenance"].get("revision", job.before.commit)
            comparison["against"] = Against(name=name, commit=commit, tip=job.tip)
        for gate in comparison["gates"]:
            if (
                "undecided" in gate
                and job.before.is_captured
                and min(len(before), len(after)) >= job.comparison.max_repeats
            ):
                gate["reason"] += " No more runs are added, unless you raise `max_repeats`."
        locate_sides(comparison, job.before.result.path / ANALYSIS, job.after.result.path / ANALYSIS, job.result.path)
        write_comparison(folder, comparison)


def _runs_of(job: ComparisonJob, side: Target) -> list[Analysis]:
    analyses = load_runs(side.reports.opened()) + [added_run(side, run) for run in job.added_runs(side)]
    for analysis, timing in zip(analyses, job.timings(side), strict=False):
        analysis["provenance"]["unprofiled_wall_ns"] = unprofiled_ns(timing.opened())
    return analyses


def unprofiled_ns(folder: Path) -> int:
    return int(read_json(folder / UNPROFILED)["wall_ns"])
