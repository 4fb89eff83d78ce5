"""Where each target and comparison stands: for the index, the summary of a run, and validation."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from gpuledger.common.files import read_json
from gpuledger.common.locations import RESULTS
from gpuledger.formats.filenames import ANALYSIS, COMPARISON
from gpuledger.pipeline.failures import Failure, failure_of
from gpuledger.pipeline.ownership import read_record
from gpuledger.pipeline.paths import COMPARISONS, ResultFolder, result_name
from gpuledger.pipeline.plan import Plan
from gpuledger.pipeline.results import Result
from gpuledger.pipeline.targets import Target
from gpuledger.pipeline.variants import split_commit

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
    is_target, is_usable = isinstance(result, Target), result not in plan.unusable
    if is_usable and result.reports.is_intact():
        content = read_json(result.reports.folder / result.json_name)
        passed = all(check["passed"] for check in content["checks" if is_target else "gates"])
        return Status(result, "done" if passed else "checks failed", content)
    failure, not_run = (failure_in(result), plan.why_not_run(result)) if is_usable else (None, LACKS_A_FILE)
    state: State = "failed" if failure else "not run" if not_run else "missing"
    record = read_record(result.result.path)
    has_report = bool(record.files) and (result.result.path / result.report_name).exists()
    reason = failure.reason if failure else not_run or _MISSING
    return Status(result, state, None, reason, failure, has_report, record.out_of_date)


def failure_in(result: Result) -> Failure | None:
    return failure_of(result.result, [output for output in result.outputs if not output.exists()])


def leftovers(plan: Plan) -> list[ResultFolder]:
    """What the pipeline published for targets and comparisons that the config no longer has."""
    known = {result.result.path for result in (*plan.results, *plan.unusable)}

    def found(top: Path, name: str) -> list[Path]:
        files = (file for variant in ("", "*") for file in top.glob(f"{result_name('*', '*', variant)}/{name}"))
        return sorted({file.parent for file in files} - known)

    targets, comparisons = found(RESULTS, ANALYSIS), found(COMPARISONS, COMPARISON)
    # Not what someone put there with `gpuledger analyze` or `gpuledger compare`.
    folders = [path for path in targets if read_record(path).made_from]
    folders += [
        path for path in comparisons if (record := read_record(path)).made_from or (record.is_guess and record.files)
    ]
    return list(map(ResultFolder, folders))


def still_stands(plan: Plan, leftover: ResultFolder) -> bool:
    """What an earlier `--against` made names its commit, and is true for as long as the other side is."""
    record = read_record(leftover.path)
    if "commit" not in record.made_from:
        return False
    if not leftover.path.is_relative_to(COMPARISONS):
        return (split_commit(str(leftover.path.relative_to(RESULTS))) or [""])[0] in plan.targets
    records = (read_record(target.result.path) for target in plan.targets.values())
    return any(
        own.made_from.get("analysis") == record.made_from.get("after") and not own.out_of_date for own in records
    )
