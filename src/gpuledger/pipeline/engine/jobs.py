"""The frame of each script in workflow/scripts/: its arguments, its plan, its signals and its errors."""

import argparse
import json
import os
import secrets
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path
from types import FrameType
from typing import NamedTuple, cast

from gpuledger.capture.inputs.variables import variable_digests
from gpuledger.capture.machine.allocation import job_id
from gpuledger.common.files import make_ignored_folder
from gpuledger.common.messages import Mark, mark_lines, say
from gpuledger.common.own_process import collect_rarely, do_without_pandas
from gpuledger.pipeline.plan.comparisons import ComparisonJob, Result
from gpuledger.pipeline.plan.paths import Run
from gpuledger.pipeline.plan.plan import Plan, read_plan
from gpuledger.pipeline.plan.targets import Target
from gpuledger.pipeline.publish.failures import has_crashed, recording_failure, reporting_errors

PARENT_VARIABLE = "GPULEDGER_PARENT"  # holds a `Parent`, as JSON. A job that is run by hand has none
# Snakemake sets these to 1 in a job, which would make the workload's host code single-threaded.
THREAD_VARIABLES = (
    *("OMP_NUM_THREADS", "GOTO_NUM_THREADS", "OPENBLAS_NUM_THREADS"),
    *("MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS", "NUMEXPR_NUM_THREADS"),
)
_STOPPING = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


class Parent(NamedTuple):
    """The Snakemake process that started a job, on the machine that submits or on a node."""

    lifeline: str  # the path of a pipe, which ends when that process is stopped or killed
    thread_settings: dict[str, str]  # the user's own values of THREAD_VARIABLES
    marks_lines: bool
    is_scheduled: bool


@dataclass(frozen=True)
class Job:
    plan: Plan
    arguments: argparse.Namespace
    is_scheduled: bool  # whether a scheduler gave it this machine

    @property
    def log(self) -> Path:
        return Path(self.arguments.log)

    @property
    def result(self) -> Result:
        return self.plan.result(_subject(self.arguments))

    @property
    def target(self) -> Target:
        return cast(Target, self.result)

    @property
    def comparison(self) -> ComparisonJob:
        return cast(ComparisonJob, self.result)

    @property
    def run(self) -> Run:
        return self.target.run(self.arguments.run)


def run_script(
    work: Callable[[Job], None], *needs: str, doing: str = "", builds: bool = True, starts_workload: bool = False
) -> None:
    """Runs `work` as the command line says. `needs` are its options, and `doing` begins its line of progress.

    If it `builds` a part of a result, its failure is recorded as the reason why the result is missing.
    """
    collect_rarely()
    do_without_pandas()
    arguments = _parse(needs, work.__doc__)
    parent = Parent(*json.loads(os.environ.pop(PARENT_VARIABLE))) if PARENT_VARIABLE in os.environ else None
    stops = _stop_when_told(parent)
    if parent and parent.marks_lines:
        mark_lines()
    if parent and starts_workload:
        for name in THREAD_VARIABLES:
            os.environ.pop(name, None)
        os.environ.update(parent.thread_settings)
    step = " ".join(filter(None, (work.__name__, arguments.run, arguments.request)))
    with reporting_errors(", ".join(filter(None, (_subject(arguments), step))), arguments.log), _as_stopped(stops):
        # A capture that is made by hand has the shell's variables, and is not made together with any other.
        by_hand = {} if parent else {"variables": variable_digests(), "pipeline_id": secrets.token_hex(6)}
        plan = read_plan(arguments.plan, **by_hand)
        job = Job(plan, arguments, parent.is_scheduled if parent else plan.scheduled and bool(job_id()))
        # The result is lost already, and a further run would only fail again. On a cluster they run side by side.
        if starts_workload and parent and not parent.is_scheduled and has_crashed(job.result, but_for=step):
            job.log.write_text("Not run, since another run of this workload has just failed.\n")
            sys.exit(1)
        if builds:
            make_ignored_folder(job.result.result.raw)
        if doing:
            is_one_of_several = arguments.run and (len(job.target.runs) > 1 or arguments.run != "1")
            say(f"{doing} {job.result.name}{f', run {arguments.run}' if is_one_of_several else ''}", Mark.PROGRESS)
        with recording_failure(job.result, step, job.log) if builds else nullcontext(), _as_stopped(stops):
            work(job)


def _parse(needs: tuple[str, ...], description: str | None) -> argparse.Namespace:
    meanings = {
        "target": "such as train/a100",
        "comparison": "such as batching/a100",
        "run": "such as 2, or 2.rank3",
        "request": "the number of an entry of `metrics`, from 1",
        "look": "the least runs on each side, and `t` if they are timed without the profiler",
    }
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--plan", type=Path, required=True, help="the file that the pipeline wrote for its jobs")
    for alternatives in needs:
        group = parser.add_mutually_exclusive_group(required=True)
        for name in alternatives.split("|"):
            group.add_argument(f"--{name}", help=meanings[name])
    parser.add_argument("--log", type=Path, required=True)
    parser.set_defaults(**dict.fromkeys(meanings, ""))
    return parser.parse_args()


def _subject(arguments: argparse.Namespace) -> str:
    return f"comparison {arguments.comparison}" if arguments.comparison else str(arguments.target)


@contextmanager
def _as_stopped(stops: list[int]) -> Iterator[None]:
    """A library that the signal interrupts can wrap it in an error of its own, which is no fault to report."""
    try:
        yield
    except Exception:
        if stops:
            sys.exit(128 + stops[0])
        raise


def _stop_when_told(parent: Parent | None) -> list[int]:
    """As an exception, a signal lets the workload be stopped and half-built folders be removed on the way out.

    Returns the list that gets the signal's number.
    """
    stops = list[int]()

    def leave(number: int, _: FrameType | None) -> None:
        for other in _STOPPING:
            signal.signal(other, lambda *_: None)
        stops.append(number)
        sys.exit(128 + number)

    def follow(lifeline: Path) -> None:
        with suppress(FileNotFoundError):
            lifeline.read_bytes()
        signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGTERM)

    for number in _STOPPING:
        if signal.getsignal(number) != signal.SIG_IGN or number == signal.SIGTERM:
            signal.signal(number, leave)
    if parent:
        threading.Thread(target=follow, args=(Path(parent.lifeline),), daemon=True).start()
    return stops
