"""The process that each building rule starts: it takes the plan from the pipeline, runs one stage, and reports failure.

Each stage's module is imported only when it runs, since most need neither NumPy nor Arrow.
"""

import os
import pickle
import signal
import sys
import threading
import time
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path
from types import FrameType

import orjson

from gpuledger.common.errors import InputError
from gpuledger.common.files import make_ignored_folder
from gpuledger.common.messages import Mark, mark_lines, say
from gpuledger.common.tuning import one_big_job
from gpuledger.pipeline.failures import recording_failure, reporting_errors
from gpuledger.pipeline.paths import Run
from gpuledger.pipeline.plan import Plan
from gpuledger.pipeline.results import ComparisonJob, Result
from gpuledger.pipeline.targets import Target

# Snakemake sets these to 1 in a job, which would make the workload's host code single-threaded.
THREAD_VARIABLES = (
    *("OMP_NUM_THREADS", "GOTO_NUM_THREADS", "OPENBLAS_NUM_THREADS"),
    *("MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS", "NUMEXPR_NUM_THREADS"),
)
WATCH_SECONDS = 0.1
_DOING = {
    "capture": "Capturing",
    "metrics": "Measuring with ncu",
    "unprofiled": "Timing, without the profiler,",
    "export": "Exporting",
    "events": "Writing the event CSVs of",
    "attribute": "Attributing",
    "compare": "Comparing",
}


@dataclass(frozen=True)
class Briefing:
    """What the pipeline hands its jobs, in a private file: a config can hold secrets, and commands are logged."""

    plan: Plan
    thread_settings: dict[str, str]  # the user's own
    marks_lines: bool


def main(job: str, *arguments: str) -> None:
    """`job` is [the briefing's file, the stage, its subject]. Then come the run if there is one, an output, a log."""
    file, stage, subject = orjson.loads(job)
    *repeat, output, log = arguments
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) != signal.SIG_IGN or number == signal.SIGTERM:
            signal.signal(number, _leave)
    try:
        briefing: Briefing = pickle.loads(Path(file).read_bytes())
    except FileNotFoundError:
        sys.exit(1)  # the pipeline is stopping
    threading.Thread(target=_stop_with_pipeline, args=(Path(file), os.getppid()), daemon=True).start()
    if briefing.marks_lines:
        mark_lines()
    starts_workload = stage in ("capture", "metrics", "unprofiled")
    if starts_workload:
        for name in THREAD_VARIABLES:
            os.environ.pop(name, None)
        os.environ.update(briefing.thread_settings)
    with nullcontext() if starts_workload else one_big_job():
        run_job(briefing.plan, stage, subject, "".join(repeat), Path(output), Path(log))


def _leave(number: int, _: FrameType | None) -> None:
    """As an exception, a signal lets the workload be stopped and half-built folders be removed on the way out."""
    for other in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(other, lambda *_: None)
    sys.exit(128 + number)


def _stop_with_pipeline(briefing: Path, parent: int) -> None:
    """The pipeline removes the briefing when it is told to stop. If it is killed, this process gets a new parent."""
    while briefing.exists() and os.getppid() == parent:
        time.sleep(WATCH_SECONDS)
    with suppress(OSError):
        briefing.unlink()
    signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGTERM)


def run_job(plan: Plan, stage: str, subject: str, repeat: str, output: Path, log: Path) -> None:
    step = output.parent.name if stage == "metrics" else f"{stage} {repeat}".strip() if stage != "compare" else stage
    with reporting_errors(f"{subject}, {step}", log, SystemExit(1)):
        result = plan.result(subject)
        make_ignored_folder(result.result.raw)
        if stage in _DOING:
            is_one_of_several = isinstance(result, Target) and (len(result.runs) > 1 or repeat != "1") and bool(repeat)
            say(f"{_DOING[stage]} {result.name}{f', run {repeat}' * is_one_of_several}", Mark.PROGRESS)
        with recording_failure(result.result, step, output, log):
            _build(result, stage, repeat, output, log, plan.scheduled)


def _build(result: Result, stage: str, repeat: str, output: Path, log: Path, scheduled: bool) -> None:
    if isinstance(result, ComparisonJob):
        from gpuledger.pipeline.comparing import compare_targets

        compare_targets(result.at(repeat))
    elif stage == "render":
        from gpuledger.pipeline.rendering import render_target

        render_target(result)
    elif stage == "metrics":
        from gpuledger.pipeline.capturing import collect_metrics

        _check_expected(output, *result.metric_files)
        collect_metrics(result, output, log, scheduled)
    else:
        _build_run(result, result.run(repeat), stage, output, log, scheduled)


def _build_run(target: Target, run: Run, stage: str, output: Path, log: Path, scheduled: bool) -> None:
    if stage == "capture":
        from gpuledger.pipeline.capturing import capture

        _check_expected(output, target.manifest(run))
        capture(target, run, log, scheduled)
    elif stage == "unprofiled":
        from gpuledger.pipeline.capturing import time_without_profiler

        _check_expected(output, target.unprofiled(run).receipt)
        time_without_profiler(target, run, log, scheduled)
    elif stage == "export":
        from gpuledger.pipeline.exporting import export

        _check_expected(output, target.export(run).receipt)
        export(target, run)
    elif stage == "events":
        from gpuledger.pipeline.exporting import export_events

        export_events(target, run)
    elif stage == "attribute":
        from gpuledger.pipeline.attributing import attribute_run

        attribute_run(target, run)
    else:
        from gpuledger.pipeline.analysing import analyse_job, analyse_run

        (analyse_job if target.is_job else analyse_run)(target, run)


def _check_expected(asked_for: Path, *would_write: Path) -> None:
    """A cluster job reads the config and the sources again on its node, and may find them edited."""
    if asked_for not in would_write:
        raise InputError("Its sources or config changed after the pipeline started. Run the pipeline again.")
