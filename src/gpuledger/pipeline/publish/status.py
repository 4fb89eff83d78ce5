"""Where each target and comparison stands: for the index, the summary of a run, and validation."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

from gpuledger.common.locations import RESULTS
from gpuledger.formats.filenames import ANALYSIS, COMPARISON
from gpuledger.formats.reading import read_own_result
from gpuledger.pipeline.cache.outdated import why_not_run
from gpuledger.pipeline.plan.comparisons import Result
from gpuledger.pipeline.plan.paths import COMPARISONS, ResultFolder, result_name
from gpuledger.pipeline.plan.plan import Plan
from gpuledger.pipeline.plan.targets import Target
from gpuledger.pipeline.publish.failures import Failure, failure_of
from gpuledger.pipeline.publish.ownership import read_record

State = Literal["done", "checks failed", "failed", "not run", "missing"]
LACKS_A_FILE = "a file that the config names for it is missing or cannot be used"
_MISSING = "no job has finished for it: it is waiting, was refused or cancelled, or was not asked for"


@dataclass(frozen=True)
class Status:
    result: Result
    state: State
    content: Any = None  # its analysis.json or comparison.json, if that is current
    reason: str = ""  # why there is none
    failure: Failure | None = None
    has_older_report: bool = False
    out_of_date: str | None = None  # the label on that report


def status_of(plan: Plan, result: Result) -> Status:
    is_target, is_usable = isinstance(result, Target), not result.problem
    if is_usable and result.reports.is_intact():
        content = read_own_result(result.reports.folder / result.json_name)
        passed = all(check["passed"] for check in content["checks" if is_target else "gates"])
        return Status(result, "done" if passed else "checks failed", content)
    failure, not_run = (failure_of(result), why_not_run(plan, result)) if is_usable else (None, LACKS_A_FILE)
    state: State = "failed" if failure else "not run" if not_run else "missing"
    record = read_record(result.result.path)
    has_report = bool(record.files) and (result.result.path / result.report_name).exists()
    reason = failure.reason if failure else not_run or _MISSING
    return Status(result, state, None, reason, failure, has_report, record.out_of_date)


def leftovers(plan: Plan) -> list[ResultFolder]:
    """What the pipeline published for targets and comparisons that the config no longer has."""
    known = {result.result.path for result in plan.everything}

    def found(top: Path, name: str) -> list[Path]:
        files = (file for variant in ("", "*") for file in top.glob(f"{result_name('*', '*', variant)}/{name}"))
        return sorted({file.parent for file in files} - known)

    # What someone put there with `gpuledger analyze` or `gpuledger compare` has no `made_from`.
    folders = found(RESULTS, ANALYSIS) + found(COMPARISONS, COMPARISON)
    return [ResultFolder(path) for path in folders if read_record(path).made_from]


def still_stands(plan: Plan, leftover: ResultFolder) -> bool:
    """Whether it is from an earlier `--against`, and still true. Its comparison is, until the working tree changes."""
    record = read_record(leftover.path)
    if "commit" not in record.made_from:
        return False
    if not leftover.path.is_relative_to(COMPARISONS):
        at_commit = (replace(target, commit=record.made_from["commit"]) for target in plan.targets.values())
        return any(target.result == leftover for target in at_commit)
    sides = (read_record(target.result.path) for target in plan.targets.values())
    return any(
        side.made_from.get("analysis") == record.made_from.get("after") and not side.out_of_date for side in sides
    )
