"""Which outputs must be made again, judged by content alone, and whether this machine can make them.

Snakemake takes a file that exists for finished, and never reads it. So the rules ask here, and force these outputs.
"""

from collections.abc import Iterable, Iterator
from pathlib import Path

from gpuledger.common.errors import InputError
from gpuledger.common.files import head_of, read_json
from gpuledger.formats.manifest import report_files
from gpuledger.pipeline.plan.comparisons import ComparisonJob, Result
from gpuledger.pipeline.plan.paths import Run
from gpuledger.pipeline.plan.plan import Plan
from gpuledger.pipeline.plan.products import Product
from gpuledger.pipeline.plan.targets import Target


def measurements_to_make(target: Target) -> list[Path]:
    """The outdated outputs of the jobs that need a GPU."""
    if not target.is_captured:
        return []
    return _manifests_to_make(target, target.runs) + [file for file in target.metric_files if not _has_metrics(file)]


def outputs_to_make(target: Target) -> list[Path]:
    return measurements_to_make(target) + outdated([*_products_of(target, target.analysed_runs), target.reports])


def additions_to_make(job: ComparisonJob) -> list[Path]:
    """The outdated outputs of a look at a comparison: its added runs, its timings, and the comparison itself."""
    outputs = outdated([job.product])
    for side in job.sides.values():
        added = job.added_runs(side)
        outputs += _manifests_to_make(side, added) + outdated([*_products_of(side, added), *job.timings(side)])
    return outputs


def outdated(products: Iterable[Product]) -> list[Path]:
    return [product.output for product in products if not product.is_intact()]


def _manifests_to_make(target: Target, runs: list[Run]) -> list[Path]:
    return [target.manifest(run) for run in runs if not has_capture(target, run)]


def _products_of(target: Target, runs: list[Run]) -> Iterator[Product]:
    for run in runs:
        yield target.analysis(run)
        if target.has_ranks and not target.analysis(run).is_intact():
            yield from (target.survey(run), *map(target.described, target.shares(run)))
        for part in target.parts(run):
            # The export is large, and may have been deleted to save room. It is needed only to make the tables.
            yield from () if target.tables(part).is_intact() else (target.tables(part), target.export(part))


def why_not_captured(plan: Plan, target: Target) -> str | None:
    equipment = plan.project.equipment
    return None if plan.scheduled else equipment.why_not_captured(target.workload, target.device, target.config)


def why_not_run(plan: Plan, result: Result) -> str | None:
    """A target whose captures are current needs no GPU."""
    if isinstance(result, Target):
        return why_not_captured(plan, result) if measurements_to_make(result) else None
    return "a side cannot be run here" if any(why_not_run(plan, side) for side in result.sides.values()) else None


def has_capture(target: Target, run: Run) -> bool:
    """Whether the run needs no GPU: it has its reports, or else their export or their tables."""
    try:
        manifest = read_json(target.manifest(run))
        if manifest.get("changed_sources"):
            return False
        reports = {part: report_files(target.manifest(run), manifest, part.rank) for part in target.parts(run)}
    except InputError:
        return False
    except (LookupError, AttributeError, TypeError, ValueError):
        return True  # perhaps a newer gpuledger's. The export says so, and the capture is not thrown away
    return all(
        all(map(Path.is_file, files)) or head_of(target.export(part).output, 1) or target.tables(part).is_intact()
        for part, files in reports.items()
    )


def _has_metrics(file: Path) -> bool:
    try:
        return not read_json(file)["error"]
    except (InputError, LookupError, TypeError):
        return False
