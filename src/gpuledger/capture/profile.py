"""Runs a workload under `nsys profile`, and writes the manifest that says how."""

import os
import platform
import tempfile
from collections.abc import Mapping
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from gpuledger.capture.environment import workload_argv, workload_environment
from gpuledger.capture.export import REPORT_SUFFIXES
from gpuledger.capture.gpus import check_expected_gpu, probe_machine, visible_gpus
from gpuledger.capture.process import Outcome, log_tail, run_logged
from gpuledger.capture.sources import git_state
from gpuledger.capture.tools import require_tool, tool_version
from gpuledger.common.errors import RunError
from gpuledger.common.privacy import public_arguments, public_environment, public_text
from gpuledger.config.model import Device, Workload
from gpuledger.formats.manifest import MANIFEST_VERSION, Manifest

_SHORT_OPTIONS = {
    "-t": "--trace",
    "-s": "--sample",
    "-c": "--capture-range",
    "-p": "--nvtx-capture",
    "-f": "--force-overwrite",
}
_JOB_VARIABLES = ("SLURM_JOB_ID", "PBS_JOBID", "LSB_JOBID", "JOB_ID")


def nsys_flags(workload: Workload, backtraces: bool) -> list[str]:
    """Ours, except where the workload sets the same option, and then the workload's."""
    given = {_SHORT_OPTIONS.get(flag[:2], flag.partition("=")[0]) for flag in workload.nsys_flags}
    options = {"--trace": "cuda,nvtx", "--sample": "none", "--cpuctxsw": "none", "--force-overwrite": "true"}
    if backtraces:
        # Without a threshold, nsys takes a stack only from calls that are unusually slow.
        options |= {"--sample": "process-tree", "--cudabacktrace": "kernel:1"}
    if workload.capture_range == "cudaProfilerApi":
        options["--capture-range"] = "cudaProfilerApi"
    elif workload.capture_range:
        options |= {"--capture-range": "nvtx", "--nvtx-capture": workload.capture_range}
    if "--capture-range" in options.keys() | given:
        options["--capture-range-end"] = "stop"  # or nsys kills the workload when the range ends
    if workload.graphs:
        options["--cuda-graph-trace"] = workload.graphs
    return [f"{option}={value}" for option, value in options.items() if option not in given] + workload.nsys_flags


def profile(
    workload: Workload,
    device: Device,
    folder: Path,
    log: Path,
    *,
    sources: Mapping[str, str],
    nsys: str | None,
    scheduled: bool,
    backtraces: bool = False,
) -> Manifest:
    """Leaves the report in `folder`. `sources` are the digests of the workload's files."""
    environment = workload_environment(workload, device, scheduled)
    nsys, argv = require_tool("nsys", nsys, environment), workload_argv(workload, environment)
    machine, workdir, flags = probe_machine(), Path(workload.workdir), nsys_flags(workload, backtraces)
    gpus = visible_gpus(machine, environment, scheduled)
    check_expected_gpu(device.expect_gpu, [gpu["name"] for gpu in gpus])
    commit, dirty = git_state(workdir)
    provenance: dict[str, Any] = {
        "command": ["python", f"cuda_targets/{workload.builtin}.py"] if workload.builtin else public_arguments(argv),
        "environment": public_environment(environment),
        "git_commit": commit,
        "git_dirty": dirty,
        "source_digests": {public_text(name): digest for name, digest in sources.items()},
        "captured_at": datetime.now(UTC).isoformat(timespec="seconds"),
        "nsys_version": tool_version(nsys, environment),
        "nsys_flags": public_arguments(flags),
        "gpus": gpus,
        "driver": machine.driver,
        "cuda": machine.cuda,
        "job": scheduler_job() if scheduled else None,
    }

    output = "--output=" + str(folder.absolute() / "trace").replace("%", "%%")
    with tempfile.TemporaryDirectory(prefix="gpuledger-") as scratch:
        for_nsys = _nsys_environment(environment, flags, scratch)
        outcome = run_logged([nsys, "profile", *flags, output, *argv], workdir, for_nsys, workload.timeout, log)
    check_outcome(outcome, workload.timeout, log, "The workload (or nsys)")
    report = _find_report(folder, workload, log)
    provenance["profiled_wall_ns"] = outcome.wall_ns
    if workload.unprofiled and not backtraces:
        outcome = run_logged(argv, workdir, environment, workload.timeout, log)
        check_outcome(outcome, workload.timeout, log, "The run without the profiler")
        provenance["unprofiled_wall_ns"] = outcome.wall_ns
    return Manifest(manifest_version=MANIFEST_VERSION, report=report.name, nsys=nsys, provenance=provenance)


def scheduler_job() -> dict[str, str]:
    job = {
        "id": next(filter(None, map(os.environ.get, _JOB_VARIABLES)), None),
        "node": platform.node().partition(".")[0],
    }
    return {
        name: value for name, value in (job | {"partition": os.environ.get("SLURM_JOB_PARTITION")}).items() if value
    }


def _nsys_environment(environment: Mapping[str, str], flags: list[str], scratch: str) -> dict[str, str]:
    extra = {}
    if any(flag.startswith(("--nvtx-capture", "-p")) for flag in flags):
        extra["NSYS_NVTX_PROFILER_REGISTER_ONLY"] = "0"  # or only registered strings can start a capture
    shared = Path(environment.get("TMPDIR", "/tmp"), "nvidia")
    if shared.exists() and shared.stat().st_uid != os.getuid():
        extra["TMPDIR"] = scratch  # nsys cannot work in another user's folder
    return {**environment, **extra}


def check_outcome(outcome: Outcome, timeout: float, log: Path, subject: str) -> None:
    if outcome.status is None:
        raise RunError(f"{subject} timed out after {timeout:g} s. If it needs longer, raise `timeout`.", log_tail(log))
    if outcome.status:
        ending = (
            f"was killed by signal {-outcome.status}" if outcome.status < 0 else f"exited with status {outcome.status}"
        )
        raise RunError(f"{subject} {ending}.", log_tail(log))


def _find_report(folder: Path, workload: Workload, log: Path) -> Path:
    reports = [file for file in folder.iterdir() if file.suffix in REPORT_SUFFIXES and file.stat().st_size]
    if len(reports) == 1:
        return reports[0]
    if reports:
        cause = f"nsys wrote {len(reports)} reports, and a run can have one. Remove the repeat from `nsys_flags`."
    elif any(folder.glob("*.qdstrm")):
        cause = (
            "nsys left no report, only a .qdstrm: this install lacks its importer. Install the whole of Nsight Systems."
        )
    elif workload.capture_range:
        cause = "nsys left no report. The workload probably never entered its `capture_range`."
    else:
        cause = "nsys left no report."
    raise RunError(cause, log_tail(log))
