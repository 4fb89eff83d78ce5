"""What one start of the pipeline came to: as lines for the terminal, and for `--json`."""

import os
from collections.abc import Iterator
from pathlib import Path

from gpuledger.common.locations import RESULTS
from gpuledger.formats.answers.doing import Outcome
from gpuledger.formats.filenames import INDEX
from gpuledger.pipeline.cache.telling import age_of_reused
from gpuledger.pipeline.plan.plan import Plan
from gpuledger.pipeline.plan.targets import Target
from gpuledger.pipeline.publish.checking import problems
from gpuledger.pipeline.publish.status import Status
from gpuledger.report.headline import headline
from gpuledger.report.terminal import headline_lines, verdict_lines


def in_reading_order(plan: Plan, statuses: list[Status]) -> list[Status]:
    """People act on the first line. Against a revision, they asked for the verdict."""
    first = [job for job in plan.comparisons.values() if job.comparison.against]
    order = [*first, *plan.results, *plan.unusable]
    return sorted(statuses, key=lambda status: order.index(status.result))


def has_failed(status: Status) -> bool:
    """Whether a job, check or gate failed with a message of ours, so that Snakemake's output is not needed."""
    return bool(status.failure and status.failure.is_error) or bool(
        status.content and problems(status.result, status.content)
    )


def summary_lines(statuses: list[Status], start: Path) -> Iterator[str]:
    """Paths are shown from `start`."""
    not_run: dict[str, list[str]] = {}
    for status in statuses:
        result, is_target = status.result, isinstance(status.result, Target)
        if status.state == "not run":
            not_run.setdefault(status.reason, []).append(result.subject)
        elif status.content:
            opening, *rest = (headline_lines if is_target else verdict_lines)(status.content)
            failed = f"{'CHECKS' if is_target else 'GATES'} FAILED. " * has_failed(status)
            yield f"{result.subject}: {failed}{opening}"
            rest += filter(None, [age_of_reused(result)])
            yield from (
                f"  {line}" for line in (*rest, os.path.relpath(result.result.path / result.report_name, start))
            )
        elif status.failure:
            yield f"{result.subject}: {'FAILED' if status.failure.is_error else 'STOPPED'}. {status.reason}"
            yield f"  {os.path.relpath(status.failure.log, start)}"
        else:
            yield f"{result.subject}: not made{'' if is_target else ', for lack of a side'}."
    yield from (f"Not run, as {reason}: {', '.join(names)}" for reason, names in not_run.items())
    yield f"Index: {os.path.relpath(RESULTS / INDEX, start)}"


def outcome_of(status: Status, start: Path, is_published: bool) -> Outcome:
    result, content, is_target = status.result, status.content, isinstance(status.result, Target)
    outcome = Outcome(name=result.name, kind="target" if is_target else "comparison", state=status.state)
    if content:
        outcome["folder"] = os.path.relpath(result.result.path if is_published else result.reports.folder, start)
        outcome["headline"] = headline(content) if is_target else content["headline"]
        outcome["synthetic"] = (content["provenance"] if is_target else content)["synthetic"]
        outcome["warnings"] = content["warnings"]
        if is_target:
            outcome["failed_checks"] = problems(result, content)
        else:
            outcome["verdict"], outcome["gates"] = content["verdict"], content["gates"]
    else:
        outcome["reason"] = result.problem or status.reason
    if status.failure:
        outcome["log"] = os.path.relpath(status.failure.log, start)
        outcome["workload_failed"] = status.failure.is_of_workload
    return outcome
