"""The process that `gpuledger run` starts: Snakemake, then each result's headline and path."""

import json
import re
import signal
import sys
from contextlib import chdir
from pathlib import Path

from gpuledger.commands.outcomes import has_failed, in_reading_order, outcome_of, summary_lines
from gpuledger.common.errors import BAD_INPUT, INTERRUPTED, WORKLOAD_FAILED, InputError
from gpuledger.common.garbage import collect_rarely
from gpuledger.common.locations import RESULTS
from gpuledger.common.messages import Mark, mark_lines, say
from gpuledger.config.load import read_yaml
from gpuledger.formats.filenames import INDEX
from gpuledger.pipeline.engine.session import REQUEST
from gpuledger.pipeline.engine.snakemake_internals import run_snakemake
from gpuledger.pipeline.plan.paths import VARIANTS
from gpuledger.pipeline.plan.revisions import REVISIONS_OPTION, REVISIONS_RULE, read_revisions
from gpuledger.pipeline.publish.status import status_of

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
        return BAD_INPUT
    if session is None or not session.will_run_jobs:
        say("", Mark.UNEXPLAINED)
        return int(not succeeded)
    session.close()
    with chdir(session.folder):
        statuses = in_reading_order(session.plan, [status_of(session.plan, own) for own in session.asked_for.values()])
        if not succeeded and not any(map(has_failed, statuses)):
            say("", Mark.UNEXPLAINED)
        elif succeeded and not session.has_run_jobs:
            say("Nothing to be done.", Mark.RESULT)
        if succeeded or session.has_run_jobs:
            say("\n".join(summary_lines(statuses, start)), Mark.RESULT)
            say(json.dumps([outcome_of(status, start, not REQUEST.revisions) for status in statuses]), Mark.OUTCOMES)
    if any(status.result.problem for status in statuses):
        return BAD_INPUT
    if not succeeded and any(status.failure and status.failure.is_of_workload for status in statuses):
        return WORKLOAD_FAILED
    nothing_chosen_can_run = bool(REQUEST.selection) and all(status.state == "not run" for status in statuses)
    return int(not succeeded or nothing_chosen_can_run)


def _take_own_options(arguments: list[str]) -> list[str]:
    """Notes our own options in REQUEST, and returns the arguments that are Snakemake's."""
    words, others = iter(arguments), []
    for word in words:
        name, has_value, value = word.partition("=")
        if name == "--against":
            revision = value if has_value else next(words, "")
            if not revision or revision.startswith("-") or REQUEST.against:
                raise InputError("--against takes one git revision, as in `--against main`.")
            REQUEST.against = revision
        elif word == REVISIONS_OPTION:
            REQUEST.revisions = read_revisions(Path(next(words, "")))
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
    if REQUEST.revisions:
        if targets:
            raise InputError(
                f"'{targets[0]}' is not an option. Put a command after `--`, and a workload after --workload."
            )
        return [REVISIONS_RULE]
    words = [word.rstrip("/") for word in targets]
    REQUEST.selection = [word for word in words if _SELECTION.fullmatch(word) and word not in _OWN_TARGETS]
    others = [target for target, word in zip(targets, words, strict=True) if word not in REQUEST.selection]
    return [*others, "all"] if REQUEST.selection else others


if __name__ == "__main__":
    try:
        sys.exit(main(sys.argv[1:]))
    except KeyboardInterrupt:
        sys.exit(INTERRUPTED)
