"""The sides that a comparison has captured again, though nothing that they were seen to use has changed."""

import math
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime
from pathlib import Path

from gpuledger.capture.building import build_root
from gpuledger.capture.git import own_paths
from gpuledger.capture.revisions.lending import data_changes
from gpuledger.capture.sources import shared_path
from gpuledger.common.errors import InputError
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
    again |= _behind_the_data(plan, [job for job in jobs if job.comparison.against], again)
    pairs = [{job.before, job.after} for job in jobs if together]
    again = again.union(*(pair for pair in pairs if len(starts := set(map(_pipelines, pair))) > 1 or None in starts))
    while joined := [pair for pair in pairs if pair & again and pair - again]:  # a side can be in two comparisons
        again = again.union(*joined)
    return again


def _behind_the_data(plan: Plan, jobs: list[ComparisonJob], again: set[Target]) -> set[Target]:
    """The cached sides whose other side is new, or about to be, and may see other data.

    No capture sees what compiled code opens, or that a folder has grown. So any change to ignored data counts, unless
    it came during a capture, and is a workload's output.
    """
    periods = [period for target in plan.targets.values() if jobs for period in _periods(target)]
    changes, behind = dict[str, list[int]](), set[Target]()
    for job in jobs:
        workload = job.after.workload
        ends = {side: math.inf if side in again else _captured_ns(side) for side in job.sides.values()}
        older, newer = sorted(ends, key=ends.__getitem__)
        if ends[older] == math.inf or (ends[newer] != math.inf and _pipelines(older) == _pipelines(newer)):
            continue
        if workload.name not in changes:
            shared = [shared_path(name, workload) for name in workload.shared]
            found = data_changes(build_root(workload), own_paths(Path(workload.workdir)), shared, bool(workload.build))
            changes[workload.name] = [time for time in found if not any(a <= time <= b for a, b in periods)]
        if any(ends[older] < time < ends[newer] for time in changes[workload.name]):
            behind.add(older)
    return behind


def _captured_ns(target: Target) -> float:
    """When its oldest run ended; infinite if a run is still to be captured."""
    is_whole = all(has_capture(target, run) for run in target.repeats)
    return min(target.manifest(run).stat().st_mtime_ns for run in target.repeats) if is_whole else math.inf


def _periods(target: Target) -> Iterator[tuple[int, int]]:
    """When each of its captures began and ended, whether or not it still stands."""
    for manifest in Path().glob(str(target.run("*").manifest("*"))):
        with suppress(InputError, LookupError, TypeError, ValueError, OSError):
            began = datetime.fromisoformat(read_json(manifest)["provenance"]["captured_at"])
            yield int(began.timestamp()) * 10**9, manifest.stat().st_mtime_ns


def _pipelines(target: Target) -> frozenset[str] | None:
    """The starts of the pipeline that made its runs; None if that was not recorded."""
    try:
        return frozenset(
            read_json(target.manifest(run))["provenance"]["pipeline_id"] if has_capture(target, run) else _THIS_PIPELINE
            for run in target.repeats
        )
    except (LookupError, TypeError):
        return None
