"""The process that `gpuledger run` starts: Snakemake, then each result's headline and path."""

import os
import re
import signal
import sys
from collections.abc import Iterator
from contextlib import chdir
from pathlib import Path

from gpuledger.common.errors import InputError
from gpuledger.common.garbage import collect_rarely
from gpuledger.common.locations import RESULTS
from gpuledger.common.messages import Mark, mark_lines, say
from gpuledger.config.load import read_yaml
from gpuledger.formats.filenames import INDEX
from gpuledger.pipeline.cache.telling import age_of_reused
from gpuledger.pipeline.engine.session import REQUEST, Session
from gpuledger.pipeline.engine.snakemake_internals import run_snakemake
from gpuledger.pipeline.plan.paths import VARIANTS
from gpuledger.pipeline.plan.targets import Target
from gpuledger.pipeline.publish.checking import problems
from gpuledger.pipeline.publish.status import Status, status_of
from gpuledger.report.terminal import headline_lines, verdict_lines

_OWN_TARGETS = ("all", "index", str(RESULTS / INDEX))
_SELECTION = re.compile(rf"\w[^/]*(/[^/]+(/{VARIANTS}/[^/]+)?)?")


def main(arguments: list[str]) -> int:
    collect_rarely()
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell has it ignored in a background job
    return run(arguments, Path.cwd())


def run(arguments: list[str], start: Path) -> int:
    """Paths are shown from `start`."""
    mark_lines()
    try:
        arguments = _take_own_options(arguments)
        succeeded, session = run_snakemake(arguments, _take_selection, _check_config_file), REQUEST.session
    except InputError as error:
        say(f"error: {error}")
        return 2
    if session is None or not session.will_run_jobs:
        say("", Mark.UNEXPLAINED)
        return int(not succeeded)
    session.close()
    with chdir(session.folder):
        statuses = [status_of(session.plan, result) for result in session.asked_for.values()]
        if not succeeded and not any(map(_has_failed, statuses)):
            say("", Mark.UNEXPLAINED)
        elif succeeded and not session.has_run_jobs:
            say("Nothing to be done.", Mark.RESULT)
        if succeeded or session.has_run_jobs:
            say("\n".join(_summary(session, statuses, start)), Mark.RESULT)
    if any(status.result.problem for status in statuses):
        return 2
    nothing_chosen_can_run = bool(REQUEST.selection) and all(status.state == "not run" for status in statuses)
    return int(not succeeded or nothing_chosen_can_run)


def _take_own_options(arguments: list[str]) -> list[str]:
    """Notes --against in REQUEST, and returns the arguments that are Snakemake's."""
    words, others = iter(arguments), []
    for word in words:
        name, has_value, value = word.partition("=")
        if name == "--against":
            revision = value if has_value else next(words, "")
            if not revision or revision.startswith("-") or REQUEST.against:
                raise InputError("--against takes one git revision, as in `--against main`.")
            REQUEST.against = revision
        elif word != "--together":  # which is always so
            others.append(word)
    return others


def _check_config_file(path: Path) -> None:
    """Snakemake reads it before the Snakefile does, and names neither the file nor the line of a mistake."""
    if not path.exists():
        remedy = (
            "Check the path after --configfile."
            if path.suffix
            else "--configfile takes every word that follows it, so name workloads before it."
        )
        raise InputError(f"{path}: does not exist. {remedy}")
    read_yaml(path)


def _take_selection(targets: list[str]) -> list[str]:
    """Sets the words of the form WORKLOAD[/DEVICE] apart. The others, such as paths, are Snakemake's."""
    words = [word.rstrip("/") for word in targets]
    REQUEST.selection = [word for word in words if _SELECTION.fullmatch(word) and word not in _OWN_TARGETS]
    others = [target for target, word in zip(targets, words, strict=True) if word not in REQUEST.selection]
    return [*others, "all"] if REQUEST.selection else others


def _has_failed(status: Status) -> bool:
    """Whether a job, check or gate failed with a message of ours, so that Snakemake's output is not needed."""
    return bool(status.failure and status.failure.is_error) or bool(
        status.content and problems(status.result, status.content)
    )


def _summary(session: Session, statuses: list[Status], start: Path) -> Iterator[str]:
    def shown(path: Path) -> str:
        return os.path.relpath(session.folder / path, start)

    not_run: dict[str, list[str]] = {}
    # People act on the first line. Against a revision, they asked for the verdict.
    first = [job for job in session.plan.comparisons.values() if job.comparison.against]
    order = [*first, *session.plan.results, *session.plan.unusable]
    for status in sorted(statuses, key=lambda status: order.index(status.result)):
        result, is_target = status.result, isinstance(status.result, Target)
        if status.state == "not run":
            not_run.setdefault(status.reason, []).append(result.subject)
        elif status.content:
            opening, *rest = (headline_lines if is_target else verdict_lines)(status.content)
            failed = f"{'CHECKS' if is_target else 'GATES'} FAILED. " * _has_failed(status)
            yield f"{result.subject}: {failed}{opening}"
            rest += filter(None, [age_of_reused(result)])
            yield from (f"  {line}" for line in (*rest, shown(result.result.path / result.report_name)))
        elif status.failure:
            yield f"{result.subject}: {'FAILED' if status.failure.is_error else 'STOPPED'}. {status.reason}"
            yield f"  {shown(status.failure.log)}"
        else:
            yield f"{result.subject}: not made{'' if is_target else ', for lack of a side'}."
    yield from (f"Not run, as {reason}: {', '.join(names)}" for reason, names in not_run.items())
    yield f"Index: {shown(RESULTS / INDEX)}"


if __name__ == "__main__":
    try:
        sys.exit(main(sys.argv[1:]))
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)
