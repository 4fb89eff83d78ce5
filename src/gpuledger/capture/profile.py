"""Runs a workload under a profiler, and makes the manifest that says how."""

import os
import platform
from collections.abc import Iterator, Mapping
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, NamedTuple

from gpuledger.capture.git import git_state
from gpuledger.capture.launchers.launching import Order, added_variables, launch
from gpuledger.capture.launchers.serving import serve
from gpuledger.capture.machine.allocation import job_id
from gpuledger.capture.machine.gpus import checked_gpus, probe_machine
from gpuledger.capture.machine.sampling import sampling
from gpuledger.capture.process.environment import workload_argv, workload_environment
from gpuledger.capture.process.listening import Seen, injecting, what_was_seen
from gpuledger.capture.process.supervised import Outcome, Supervised, check_outcome, log_tail
from gpuledger.capture.profilers.interface import Profiler
from gpuledger.capture.profilers.known import PROFILERS
from gpuledger.common.errors import RunError
from gpuledger.common.formatting import counted, listed
from gpuledger.common.privacy import public_environment
from gpuledger.config.launchers import for_any_program
from gpuledger.config.model import Config, Device, Workload
from gpuledger.formats.analysis import ResultWarning
from gpuledger.formats.manifest import MANIFEST_VERSION, Manifest


class Profiled(NamedTuple):
    manifest: Manifest
    seen: Seen


def profile(
    workload: Workload,
    device: Device,
    config: Config,
    folder: Path,
    log: Path,
    *,
    scheduled: bool = False,
    backtraces: bool = False,
    size: int = 1,
) -> Profiled:
    """Leaves the reports in `folder`. `size` is the number of ranks that the workload's launcher starts."""
    environment, name = workload_environment(workload, device, scheduled), workload.profiler
    profiler = PROFILERS[name].for_capture(workload, config, environment, backtraces)
    argv, machine = workload_argv(workload, environment), probe_machine()
    gpus = checked_gpus(machine, environment, scheduled, device.expect_gpu)
    commit, dirty = git_state(Path(workload.workdir))
    provenance: dict[str, Any] = {
        "environment": public_environment(environment),
        "git_commit": commit,
        "git_dirty": dirty,
        "captured_at": datetime.now(UTC).isoformat(timespec="seconds"),
        **profiler.provenance(),
        "gpus": gpus,
        "driver": machine.driver,
        "cuda": machine.cuda,
        "job": _scheduler_job() if scheduled else None,
    }

    try:
        with sampling(machine, gpus) as conditions:
            if workload.launcher:
                traced, variables = sorted(set(workload.trace_ranks) or range(size)), added_variables(environment)
                paths = Path.cwd(), folder.absolute(), log
                order = Order(workload, argv, name, vars(profiler), traced, size, variables, *paths)
                outcomes, seen, rank_reports = launch(order, environment)
                reports = [report for of_rank in rank_reports.values() for report in of_rank][:1]
            else:
                with injecting(environment, listens=True) as listening:
                    outcomes = _run_profiled(workload, argv, listening, profiler, folder, log)
                    seen = what_was_seen(listening, outcomes)
                reports = profiler.reports(folder, log)
    except RunError as error:
        if (error.log or log).is_file() and (cause := profiler.cause_in(said := log_tail(error.log or log))):
            raise RunError(cause, said) from None
        raise

    provenance["profiled_wall_ns"] = outcomes[-1].wall_ns
    if conditions:
        provenance["conditions"] = conditions
    if workload.unprofiled and not backtraces:
        provenance["unprofiled_wall_ns"] = time_unprofiled(workload, environment, log)
    first, *more = (report.name for report in reports)
    manifest = Manifest(
        manifest_version=MANIFEST_VERSION, report=first, profiler=name, nsys=profiler.program, provenance=provenance
    )
    if more:
        manifest["more_reports"] = more
    if workload.launcher:
        manifest["rank_reports"] = {str(rank): [file.name for file in files] for rank, files in rank_reports.items()}
    judged = max(outcomes, key=lambda outcome: len(outcome.stopped)) if workload.launcher else outcomes[0]
    if warnings := [*profiler.warnings(outcomes, seen.forks), *_about_the_run(judged, profiler)]:
        manifest["warnings"] = warnings
    return Profiled(manifest, seen)


def _run_profiled(
    workload: Workload, argv: list[str], environment: Mapping[str, str], profiler: Profiler, folder: Path, log: Path
) -> list[Outcome]:
    """The first outcome is the profiled program's. The last gives the run's time: for a server, that of its load."""
    if workload.load:
        server, clients = serve(workload, environment, log, profiler.server_commands(argv, folder, environment))
        return [server, *clients]
    words, variables, under_nsys = profiler.command(argv, folder, environment)
    workdir, timeout = Path(workload.workdir), workload.longest_run
    outcome = Supervised(words, workdir, variables, timeout, log, under_nsys, workload.linger).run()
    return [profiler.checked(outcome, workload, log, "The workload")]


def time_unprofiled(workload: Workload, environment: dict[str, str], log: Path) -> int:
    """The wall-clock time of one run without the profiler; for a server, that of its load."""
    argv, workdir = [*for_any_program(workload.launcher), *workload_argv(workload, environment)], Path(workload.workdir)
    with injecting(environment) as variables:
        if workload.load:
            return serve(workload, variables, log).clients[-1].wall_ns
        outcome = Supervised(argv, workdir, variables, workload.timeout, log, linger=workload.linger).run()
    outcome = outcome._replace(status=None) if outcome.workers_timed_out else outcome
    check_outcome(outcome, workload.timeout, log, "The run without the profiler", workload.exit_codes)
    return outcome.wall_ns


def _about_the_run(outcome: Outcome, profiler: Profiler) -> Iterator[ResultWarning]:
    if outcome.stopped:
        names = listed(sorted(set(outcome.stopped))[:5])
        message = f"The command left {counted(len(outcome.stopped), 'process', 'processes')} running ({names})."
        if outcome.may_be_workers:
            message += (
                " gpuledger stopped what was left, so work may be missing. For a worker, raise "
                "`linger` (and `timeout`), or have the command wait for it."
            )
        else:
            message += " What was left used neither CUDA nor NVTX, and was stopped. To let it finish, raise `linger`."
        yield ResultWarning(code="workers_stopped" if outcome.may_be_workers else "helpers_stopped", message=message)
    if outcome.workers_timed_out or profiler.is_timed_window(outcome):
        message = (
            "This capture ran for a fixed time, so its totals depend on the workload's speed. Compare it by iterations."
        )
        yield ResultWarning(code="timed_window", message=message)


def _scheduler_job() -> dict[str, str]:
    job = {
        "id": job_id(),
        "node": platform.node().partition(".")[0],
        "partition": os.environ.get("SLURM_JOB_PARTITION"),
    }
    return {name: value for name, value in job.items() if value}
