"""The sides that a comparison has captured again, though nothing that they were seen to use has changed."""

from gpuledger.common.files import read_json
from gpuledger.pipeline.drift import drift_notes
from gpuledger.pipeline.outdated import has_capture
from gpuledger.pipeline.plan import Plan
from gpuledger.pipeline.targets import ComparisonJob, Result, Target

_THIS_PIPELINE = "this one"


def sides_to_capture_again(plan: Plan, results: list[Result], together: bool) -> set[Target]:
    jobs = [job for job in results if isinstance(job, ComparisonJob) and job.before.is_captured]
    # Against a revision every edit is part of the question, even one that the workload may not use.
    afters = [job.after for job in jobs if job.comparison.against]
    drifted = drift_notes(plan) if afters else {}
    again = {after for after in afters if after.name in drifted}
    pairs = [{job.before, job.after} for job in jobs if together]
    again = again.union(*(pair for pair in pairs if len(starts := set(map(_pipelines, pair))) > 1 or None in starts))
    while joined := [pair for pair in pairs if pair & again and pair - again]:  # a side can be in two comparisons
        again = again.union(*joined)
    return again


def _pipelines(target: Target) -> frozenset[str] | None:
    """The starts of the pipeline that made its runs; None if that was not recorded."""
    try:
        return frozenset(
            read_json(target.manifest(run))["provenance"]["pipeline_id"] if has_capture(target, run) else _THIS_PIPELINE
            for run in target.repeats
        )
    except (LookupError, TypeError):
        return None
