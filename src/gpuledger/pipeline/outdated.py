"""Which of a target's outputs must be made again, judged by content alone.

Snakemake takes a file that exists for finished, and never looks behind it. So the rules ask here, and force these.
"""

from pathlib import Path

from gpuledger.capture.export import SQLITE
from gpuledger.common.errors import InputError
from gpuledger.common.files import read_json
from gpuledger.formats.manifest import report_names
from gpuledger.pipeline.paths import Run
from gpuledger.pipeline.results import ComparisonJob
from gpuledger.pipeline.targets import Target


def measurements_to_make(target: Target) -> list[Path]:
    """The outputs that need a GPU."""
    if not target.is_captured:
        return []
    manifests = [target.manifest(run) for run in target.runs if not has_capture(target, run)]
    return manifests + [file for file in target.metric_files if not _has_metrics(file)]


def outputs_to_make(target: Target) -> list[Path]:
    outputs = [*measurements_to_make(target), *receipts_to_make(target, target.runs)]
    return outputs + ([] if target.reports.is_intact() else [target.reports.receipt])


def additions_to_make(job: ComparisonJob) -> list[Path]:
    """What a look at a comparison needs beyond its sides' reports, and then its own receipt."""
    outputs = []
    for side in job.sides.values():
        added = job.added_runs(side)
        outputs += [side.manifest(run) for run in added if not has_capture(side, run)] + receipts_to_make(side, added)
        outputs += [timing.receipt for timing in job.timings(side) if not timing.is_intact()]
    return outputs + ([] if job.product.is_intact() else [job.product.receipt])


def receipts_to_make(target: Target, runs: list[Run]) -> list[Path]:
    outputs = []
    for run in runs:
        stages = [target.analysis(run)]
        for part in target.parts(run):
            # The export is large, and may have been deleted to save room. It is needed only to make the tables.
            stages += [] if target.tables(part).is_intact() else [target.tables(part), target.export(part)]
        outputs += [product.receipt for product in stages if not product.is_intact()]
    return outputs


def has_capture(target: Target, run: Run) -> bool:
    try:
        manifest = read_json(target.manifest(run))
        if manifest.get("changed_sources"):
            return False
        reports = {
            part: [target.manifest(run).with_name(name) for name in report_names(manifest, part.rank)]
            for part in target.parts(run)
        }
    except InputError:
        return False
    except (LookupError, AttributeError, TypeError, ValueError):
        return True  # perhaps a newer gpuledger's. The export says so, and the capture is not thrown away
    return all(
        all(map(Path.is_file, own))
        or (target.export(part).folder / SQLITE).is_file()
        or target.tables(part).is_intact()
        for part, own in reports.items()
    )


def _has_metrics(file: Path) -> bool:
    try:
        return not read_json(file)["error"]
    except (InputError, LookupError, TypeError):
        return False
