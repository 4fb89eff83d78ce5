"""Runs a workload under `nsys profile`, and writes the manifest that says how."""

import os
import platform
import signal
from collections.abc import Iterator, Mapping
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, NamedTuple

from gpuledger.capture.confinement import inside_nsys
from gpuledger.capture.environment import workload_argv, workload_environment
from gpuledger.capture.export import REPORT_SUFFIXES
from gpuledger.capture.flags import (
    FORKS_FLAG,
    ends_before_workload,
    gpu_metrics_flag,
    is_set,
    nsys_flags,
    option_values,
    public_flags,
)
from gpuledger.capture.git import git_state
from gpuledger.capture.gpus import checked_gpus, probe_machine
from gpuledger.capture.launching import Order, added_variables, launch
from gpuledger.capture.listening import Seen, injecting, scratch_of, what_was_seen
from gpuledger.capture.process import Outcome, Supervised, check_outcome, log_tail
from gpuledger.capture.sampling import sampling
from gpuledger.capture.serving import Profiler, serve
from gpuledger.capture.tools import require_tool, tool_version
from gpuledger.common.errors import RunError
from gpuledger.common.formatting import counted, listed
from gpuledger.common.privacy import public_environment
from gpuledger.config.launchers import for_any_program
from gpuledger.config.model import Device, Workload
from gpuledger.formats.analysis import ResultWarning
from gpuledger.formats.manifest import MANIFEST_VERSION, Manifest

_JOB_VARIABLES = ("SLURM_JOB_ID", "PBS_JOBID", "LSB_JOBID", "JOB_ID")
# What nsys exits with once it has stopped the workload itself, as it does if `nsys_flags` sets --kill.
_KILLED_BY_NSYS = [128 + number for number in (signal.SIGINT, signal.SIGKILL, signal.SIGTERM)]
_TAKEN_FOR_A_HELPER = "That had loaded neither CUDA nor NVTX, and was stopped. If it had work to do, raise `linger`."
_NO_GPU_METRICS = (
    "nsys cannot sample GPU metrics here. That needs a Turing GPU or newer, permission to read its counters "
    "(developer.nvidia.com/ERR_NVGPUCTRPERM), and no other reader of them, such as DCGM. Or remove `gpu_metrics`."
)


class Profiled(NamedTuple):
    manifest: Manifest
    seen: Seen


def profile(
    workload: Workload,
    device: Device,
    folder: Path,
    log: Path,
    *,
    nsys: str | None,
    scheduled: bool,
    backtraces: bool = False,
    size: int = 1,
) -> Profiled:
    """Leaves the report in `folder`. `size` is the number of ranks that the workload's launcher starts."""
    environment = workload_environment(workload, device, scheduled)
    nsys, argv = require_tool("nsys", nsys, environment), workload_argv(workload, environment)
    machine, workdir, flags = probe_machine(), Path(workload.workdir), nsys_flags(workload, backtraces)
    if workload.gpu_metrics and not backtraces:
        flags = [*gpu_metrics_flag(nsys, flags, environment), *flags]
    gpus = checked_gpus(machine, environment, scheduled, device.expect_gpu)
    version, options = tool_version(nsys, environment), option_values(flags)
    if (workload.delay % 1 or (workload.duration or 0) % 1) and (version or "2024") < "2024":
        raise RunError(f"nsys {version} takes `delay` and `duration` in whole seconds only.")
    commit, dirty = git_state(workdir)
    provenance: dict[str, Any] = {
        "environment": public_environment(environment),
        "git_commit": commit,
        "git_dirty": dirty,
        "captured_at": datetime.now(UTC).isoformat(timespec="seconds"),
        "nsys_version": version,
        "nsys_flags": public_flags(flags),
        "gpus": gpus,
        "driver": machine.driver,
        "cuda": machine.cuda,
        "job": scheduler_job() if scheduled else None,
    }

    try:
        with sampling(machine, gpus) as conditions:
            if workload.launcher:
                # Only one nsys can sample a GPU's counters.
                plain, traced = nsys_flags(workload, backtraces), sorted(set(workload.trace_ranks)) or range(size)
                by_rank = {rank: flags if rank == traced[0] else plain for rank in traced}
                paths = Path.cwd(), folder.absolute(), log
                order = Order(workload, argv, nsys, by_rank, size, added_variables(environment), *paths)
                outcomes, seen, rank_reports = launch(order, environment)
                reports = [report for own in rank_reports.values() for report in own][:1]
            else:
                outcomes, seen = _profile_whole(workload, argv, environment, nsys, flags, folder, log)
                reports = find_reports(folder, options, log)
    except RunError as error:
        if workload.gpu_metrics and "Illegal --gpu-metrics-device" in (said := log_tail(error.log or log)):
            raise RunError(_NO_GPU_METRICS, said) from None
        raise
    first, *more = (report.name for report in reports)
    provenance["profiled_wall_ns"] = outcomes[-1].wall_ns
    if conditions:
        provenance["conditions"] = conditions
    if workload.unprofiled and not backtraces:
        provenance["unprofiled_wall_ns"] = time_unprofiled(workload, environment, log)
    manifest = Manifest(manifest_version=MANIFEST_VERSION, report=first, nsys=nsys, provenance=provenance)
    if more:
        manifest["more_reports"] = more
    if workload.launcher:
        manifest["rank_reports"] = {str(rank): [file.name for file in own] for rank, own in rank_reports.items()}
    judged = max(outcomes, key=lambda outcome: len(outcome.stopped)) if workload.launcher else outcomes[0]
    if warnings := [*_about_forks(outcomes, seen.forks, options), *_about_the_run(judged, options)]:
        manifest["warnings"] = warnings
    return Profiled(manifest, seen)


def _profile_whole(
    workload: Workload,
    argv: list[str],
    environment: Mapping[str, str],
    nsys: str,
    flags: list[str],
    folder: Path,
    log: Path,
) -> tuple[list[Outcome], Seen]:
    with injecting(environment, listens=True) as listening:
        profiler = Profiler(nsys, flags, output_flag(folder), nsys_environment(listening, option_values(flags)))
        outcomes = _run_profiled(workload, argv, listening, profiler, log)
        return outcomes, what_was_seen(listening, outcomes)


def output_flag(folder: Path) -> str:
    return "--output=" + str(folder.absolute() / "trace").replace("%", "%%")


def _run_profiled(
    workload: Workload, argv: list[str], environment: Mapping[str, str], profiler: Profiler, log: Path
) -> list[Outcome]:
    """The profiled program's outcome comes first, and that of the one whose time counts last."""
    if workload.load:
        server, clients = serve(workload, environment, log, profiler)
        return [server, *clients]
    command = [profiler.nsys, "profile", *profiler.flags, profiler.output, *inside_nsys(argv, environment)]
    timeout, options = workload.longest_run, option_values(profiler.flags)
    outcome = Supervised(
        command, Path(workload.workdir), profiler.environment, timeout, log, under_nsys=True, linger=workload.linger
    ).run()
    return [check_profiled(outcome, workload, options, log, "The workload (or nsys)")]


def check_profiled(
    outcome: Outcome, workload: Workload, options: Mapping[str, str], log: Path, subject: str
) -> Outcome:
    has_window = ends_before_workload(options)
    if has_window and options["--kill"] != "none" and outcome.status in _KILLED_BY_NSYS:
        return outcome._replace(was_running=True)
    if not (has_window and outcome.status == 0):
        check_outcome(outcome, workload.longest_run, log, subject, workload.exit_codes)
    return outcome


def time_unprofiled(workload: Workload, environment: dict[str, str], log: Path) -> int:
    """The wall-clock time of one run without nsys; for a server, that of its load."""
    argv, workdir = [*for_any_program(workload.launcher), *workload_argv(workload, environment)], Path(workload.workdir)
    with injecting(environment) as own:
        if workload.load:
            return serve(workload, own, log).clients[-1].wall_ns
        outcome = Supervised(argv, workdir, own, workload.timeout, log, linger=workload.linger).run()
    outcome = outcome._replace(status=None) if outcome.workers_timed_out else outcome
    check_outcome(outcome, workload.timeout, log, "The run without the profiler", workload.exit_codes)
    return outcome.wall_ns


def _about_forks(outcomes: list[Outcome], forks: set[int], options: Mapping[str, str]) -> Iterator[ResultWarning]:
    with_cuda = {pid for outcome in outcomes for pid in outcome.forks_with_cuda}
    if forks and is_set(options, FORKS_FLAG):
        message = (
            f"nsys traced {counted(len(forks), 'forked child', 'forked children')}. It can lose the last events of one "
            "that ends with `os._exit`, as multiprocessing's do. Children started with `spawn` lose none."
        )
        yield ResultWarning(code="forks_traced", message=message)
    elif with_cuda and not is_set(options, FORKS_FLAG):
        message = (
            f"{counted(len(with_cuda), 'forked child', 'forked children')} loaded CUDA, and nsys did not trace that, "
            "so GPU work is missing. Start children with `spawn`."
        )
        yield ResultWarning(code="forks_used_gpu", message=message)
    if forks and not is_set(options, FORKS_FLAG):
        message = (
            f"The workload forked {counted(len(forks), 'child', 'children')} that nsys did not trace: their ranges "
            "and GPU work, if any, are missing. To trace them, set `forks: true`, or start them with `spawn`."
        )
        yield ResultWarning(code="forks_not_traced", message=message)


def _about_the_run(outcome: Outcome, options: Mapping[str, str]) -> Iterator[ResultWarning]:
    if outcome.stopped:
        names = listed(sorted(set(outcome.stopped))[:5])
        message = f"The command left {counted(len(outcome.stopped), 'process', 'processes')} running ({names})."
        if outcome.may_be_workers:
            message += (
                " That was stopped, so work may be missing. If it was a worker, raise "
                "`linger` (and `timeout`), or have the command wait for it."
            )
            yield ResultWarning(code="workers_stopped", message=message)
        else:
            yield ResultWarning(code="helpers_stopped", message=f"{message} {_TAKEN_FOR_A_HELPER}")
    if (
        outcome.workers_timed_out
        or is_set(options, "--delay")
        or (is_set(options, "--duration") and outcome.was_running)
    ):
        message = "This is a window in time, so its totals depend on the workload's speed. Compare it by iterations."
        yield ResultWarning(code="timed_window", message=message)


def scheduler_job() -> dict[str, str]:
    job = {
        "id": next(filter(None, map(os.environ.get, _JOB_VARIABLES)), None),
        "node": platform.node().partition(".")[0],
    }
    return {
        name: value for name, value in (job | {"partition": os.environ.get("SLURM_JOB_PARTITION")}).items() if value
    }


def nsys_environment(environment: Mapping[str, str], options: Mapping[str, str]) -> dict[str, str]:
    extra = {}
    if "--nvtx-capture" in options:
        extra["NSYS_NVTX_PROFILER_REGISTER_ONLY"] = "0"  # or only registered strings can start a capture
    if is_set(options, FORKS_FLAG):
        extra["GPULEDGER_TRACES_FORKS"] = "1"  # for injected/sitecustomize.py
    shared = Path(environment.get("TMPDIR", "/tmp"), "nvidia")
    if shared.exists() and shared.stat().st_uid != os.getuid():
        extra["TMPDIR"] = str(scratch_of(environment))  # nsys cannot work in another user's folder
    return {**environment, **extra}


def find_reports(folder: Path, options: Mapping[str, str], log: Path) -> list[Path]:
    """In order: a capture range that repeats leaves trace.1.nsys-rep, trace.2.nsys-rep and so on."""
    reports = [file for file in folder.iterdir() if file.suffix in REPORT_SUFFIXES and file.stat().st_size]
    if reports:
        return sorted(reports, key=lambda file: (len(file.name), file.name))
    if any(folder.glob("*.qdstrm")):
        cause = (
            "nsys left no report, only a .qdstrm: this install lacks its importer. Install the whole of Nsight Systems."
        )
    elif "--capture-range" in options:
        cause = "nsys left no report. The workload probably never entered its `capture_range`."
    elif is_set(options, "--delay"):
        cause = f"nsys left no report: the workload ended within its `delay` of {options['--delay']} s. Lower that."
    else:
        cause = "nsys left no report."
    raise RunError(cause, log_tail(log))
