"""The stages that need a GPU: capture, and metrics."""

import os
import shutil
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path

import orjson

from gpuledger.capture.ncu import measure_scope, scope_path
from gpuledger.capture.process import machine_to_ourselves
from gpuledger.capture.profile import profile
from gpuledger.config.model import Config
from gpuledger.errors import InputError
from gpuledger.files import write_json
from gpuledger.model import ScopeMetrics
from gpuledger.pipeline.status import job, retire
from gpuledger.pipeline.targets import STACKS_RUN, Target, targets_of
from gpuledger.privacy import public_text

# Snakemake sets these to 1 in a job, which would make the workload's host code single-threaded.
THREAD_VARIABLES = (
    *("OMP_NUM_THREADS", "GOTO_NUM_THREADS", "OPENBLAS_NUM_THREADS"),
    *("MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS", "NUMEXPR_NUM_THREADS"),
)


def job_argument(target: Target, scheduled: bool) -> str:
    """All that a job needs to know, as one word for the shell."""
    config = target.config.model_copy(update={"workloads": [target.workload], "comparisons": []})
    description = {"config": config.model_dump(exclude_unset=True), "target": target.name, "scheduled": scheduled}
    description["threads"] = {name: os.environ.get(name) for name in THREAD_VARIABLES}
    return orjson.dumps(description).decode()


def enter_job(argument: str) -> tuple[Target, bool]:
    """The job's target, and whether it is scheduled. Also gives this process the user's thread settings back."""
    description = orjson.loads(argument)
    for name, value in description["threads"].items():
        os.environ.pop(name, None)
        os.environ.update({} if value is None else {name: value})
    targets = targets_of(Config.model_validate(description["config"]))
    return next(target for target in targets if target.name == description["target"]), description["scheduled"]


@contextmanager
def _attempt(target: Target, output: Path, scheduled: bool) -> Iterator[Path]:
    """A folder that takes the place of `output`'s only if the attempt succeeds."""
    if target.device.slurm and not scheduled:
        raise InputError("This is a SLURM device, and would be mislabelled here. Run with `--executor slurm --jobs N`.")
    retire(target.folder)
    attempt, old = (output.parent.with_name(f"{output.parent.name}.{suffix}") for suffix in ("attempt", "old"))
    for leftover in (attempt, old):
        shutil.rmtree(leftover, ignore_errors=True)
    attempt.mkdir(parents=True)
    # As an exception, a scheduler's SIGTERM lets the workload's processes be stopped on the way out.
    handlers = {
        number: signal.signal(number, lambda received, _: sys.exit(128 + received))
        for number in (signal.SIGTERM, signal.SIGHUP)
    }
    try:
        with nullcontext() if scheduled else machine_to_ourselves():
            yield attempt
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
    output.parent.mkdir(exist_ok=True)
    output.parent.rename(old)
    attempt.rename(output.parent)
    shutil.rmtree(old)


def _check_unchanged(output: Path, current: list[Path]) -> None:
    if output not in current:
        raise InputError("Its sources or config changed after the pipeline started. Run the pipeline again.")


def capture(target: Target, run: str, manifest: Path, log: Path, scheduled: bool) -> None:
    with job(target, f"capture {run}", log), _attempt(target, manifest, scheduled) as folder:
        _check_unchanged(manifest, [target.manifest(run)])
        content = profile(
            target.workload,
            target.device,
            folder,
            log,
            nsys=target.config.nsys,
            scheduled=scheduled,
            backtraces=run == STACKS_RUN,
        )
        write_json(folder / manifest.name, content)


def collect_metrics(target: Target, output: Path, log: Path, scheduled: bool) -> None:
    """A failure is a result here, so that the report is still rendered. The check stage then fails the run."""
    with job(target, output.parent.name, log), _attempt(target, output, scheduled) as folder:
        _check_unchanged(output, target.metric_files)
        request = target.workload.metrics[target.metric_files.index(output)]
        measured = ScopeMetrics(
            path=scope_path(request),
            replay=request.replay,
            covers="kernel" if request.replay == "kernel" else "whole range",
            results=[],
            error=None,
        )
        try:
            measured["results"] = measure_scope(
                target.workload, target.device, request, folder, log, ncu=target.config.ncu, scheduled=scheduled
            )
        except InputError as error:
            measured["error"] = public_text(error.reason)
        write_json(folder / output.name, measured)
