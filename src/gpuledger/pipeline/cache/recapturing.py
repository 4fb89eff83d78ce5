"""The runs that are captured again only so that both sides of a comparison are captured together.

Run 1 of one side must come from the same start of the pipeline as run 1 of the other, and so on. A drift of the machine
then touches both sides alike, and runs can still be added later.
"""

from collections.abc import Iterable
from itertools import cycle, islice

from gpuledger.common.files import read_json
from gpuledger.pipeline.cache.outdated import has_capture
from gpuledger.pipeline.plan.comparisons import ComparisonJob
from gpuledger.pipeline.plan.paths import Run
from gpuledger.pipeline.plan.targets import Target

EARLIER_RELEASE = "an earlier release"  # whose runs count as together, or the upgrade would capture them again


def runs_to_capture_again(jobs: Iterable[ComparisonJob]) -> list[tuple[Target, Run]]:
    pairs: list[tuple[tuple[Target, Run], tuple[Target, Run]]] = []
    for job in jobs:
        old, new = ([(side, run) for run in job.runs_of(side)] for side in (job.before, job.after))
        pairs += islice(zip(cycle(old), cycle(new)), max(len(old), len(new)))
    starts, again = {run: start_of(*run) for pair in pairs for run in pair}, []
    # A side can be in two comparisons.
    while apart := [run for pair in pairs if starts[pair[0]] != starts[pair[1]] for run in pair]:
        again += [run for run in apart if starts[run] != run[0].project.pipeline_id]
        starts |= {run: run[0].project.pipeline_id for run in apart}
    return again


def start_of(target: Target, run: Run) -> str:
    """The id of the pipeline that captured the run, or of this pipeline if the capture is still to come."""
    if not has_capture(target, run):
        return target.project.pipeline_id
    manifest = read_json(target.manifest(run))
    is_of_this_release = isinstance(manifest, dict) and manifest.get("has_inputs")
    return str(manifest["provenance"]["pipeline_id"]) if is_of_this_release else EARLIER_RELEASE
