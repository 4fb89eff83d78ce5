"""Nsight Systems as a `Profiler`."""

import os
import secrets
import shutil
import signal
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

from gpuledger.capture.machine.tools import find_tool, require_tool, tool_version
from gpuledger.capture.process.confinement import inside_nsys
from gpuledger.capture.process.listening import scratch_of
from gpuledger.capture.process.supervised import Outcome, check_outcome, log_tail
from gpuledger.capture.profilers import nsys_flags as flags_of
from gpuledger.capture.profilers.interface import Command, ServerCommands
from gpuledger.capture.profilers.nsys_export import REPORT_SUFFIXES, SUMMARY_REPORTS, export_csv, export_sqlite
from gpuledger.capture.profilers.nsys_flags import FORKS_FLAG, is_set
from gpuledger.common.errors import MachineError, RunError
from gpuledger.common.files import head_of
from gpuledger.common.formatting import counted
from gpuledger.config.model import Config, Workload
from gpuledger.formats.analysis import ResultWarning
from gpuledger.formats.filenames import SQLITE, SQLITE_MAGIC
from gpuledger.formats.manifest import Manifest

# What nsys exits with once it has stopped the workload itself, as it does if `nsys_flags` sets --kill.
_KILLED_BY_NSYS = [128 + number for number in (signal.SIGINT, signal.SIGKILL, signal.SIGTERM)]
_NO_GPU_METRICS = (
    "nsys cannot sample GPU metrics here. That needs a Turing GPU or newer, permission to read its counters "
    "(developer.nvidia.com/ERR_NVGPUCTRPERM), and no other reader of them, such as DCGM. Or remove `gpu_metrics`."
)


@dataclass(frozen=True)
class Nsys:
    program: str
    version: str | None = None
    trace_flags: list[str] = field(default_factory=list)
    gpu_metrics_flags: list[str] = field(default_factory=list)

    @classmethod
    def for_capture(cls, workload: Workload, config: Config, environment: Mapping[str, str], backtraces: bool) -> Self:
        program = require_tool("nsys", config.nsys, environment)
        flags = flags_of.nsys_flags(workload, backtraces, flags_of.mpi_family(workload, environment))
        version = tool_version(program, environment)
        if (workload.delay % 1 or (workload.duration or 0) % 1) and (version or "2024") < "2024":
            raise RunError(f"nsys {version} takes `delay` and `duration` in whole seconds only.")
        samples_gpu = workload.gpu_metrics and not backtraces
        return cls(
            program, version, flags, flags_of.gpu_metrics_flag(program, flags, environment) if samples_gpu else []
        )

    def for_other_ranks(self) -> Self:
        return replace(self, gpu_metrics_flags=[])

    @property
    def flags(self) -> list[str]:
        return [*self.gpu_metrics_flags, *self.trace_flags]

    @property
    def options(self) -> dict[str, str]:
        return flags_of.option_values(self.flags)

    def provenance(self) -> dict[str, Any]:
        return {"nsys_version": self.version, "nsys_flags": flags_of.public_flags(self.flags)}

    def command(self, argv: Sequence[str], folder: Path, environment: Mapping[str, str]) -> Command:
        words = [self.program, "profile", *self.flags, _output_flag(folder), *inside_nsys(argv, environment)]
        return Command(words, self._environment(environment), under_nsys=True)

    def server_commands(self, argv: Sequence[str], folder: Path, environment: Mapping[str, str]) -> ServerCommands:
        session, variables = f"gpuledger{os.getpid()}x{secrets.token_hex(4)}", self._environment(environment)
        launch, start = flags_of.split_for_session(self.program, self.flags, variables)
        server = [self.program, "launch", f"--session-new={session}", *launch, *inside_nsys(argv, environment)]
        return ServerCommands(
            Command(server, variables, under_nsys=True),
            start=[self.program, "start", *start, _output_flag(folder), f"--session={session}"],
            stop=[self.program, "stop", f"--session={session}"],
        )

    def _environment(self, environment: Mapping[str, str]) -> dict[str, str]:
        extra = {}
        if "--nvtx-capture" in self.options:
            extra["NSYS_NVTX_PROFILER_REGISTER_ONLY"] = "0"  # or only registered strings can start a capture
        if is_set(self.options, FORKS_FLAG):
            extra["GPULEDGER_TRACES_FORKS"] = "1"  # for injected/sitecustomize.py
        shared = Path(environment.get("TMPDIR", "/tmp"), "nvidia")
        if shared.exists() and shared.stat().st_uid != os.getuid():
            extra["TMPDIR"] = str(scratch_of(environment))  # nsys cannot work in another user's folder
        return {**environment, **extra}

    def checked(self, outcome: Outcome, workload: Workload, log: Path, subject: str) -> Outcome:
        has_window = flags_of.ends_before_workload(self.options)
        if has_window and self.options["--kill"] != "none" and outcome.status in _KILLED_BY_NSYS:
            return outcome._replace(was_running=True)
        if not (has_window and outcome.status == 0):
            check_outcome(outcome, workload.longest_run, log, f"{subject} (or nsys)", workload.exit_codes)
        return outcome

    def cause_in(self, output: str) -> str | None:
        return _NO_GPU_METRICS if "Illegal --gpu-metrics-device" in output else None

    def reports(self, folder: Path, log: Path) -> list[Path]:
        """A capture range that repeats leaves trace.1.nsys-rep, trace.2.nsys-rep and so on."""
        if reports := [file for file in folder.iterdir() if file.suffix in REPORT_SUFFIXES and file.stat().st_size]:
            return sorted(reports, key=lambda file: (len(file.name), file.name))
        cause = "."
        if any(folder.glob("*.qdstrm")):
            cause = ", only a .qdstrm: this install lacks its importer. Install the whole of Nsight Systems."
        elif "--capture-range" in self.options:
            cause = ". The workload probably never entered its `capture_range`."
        elif is_set(self.options, "--delay"):
            cause = f": the workload ended within its `delay` of {self.options['--delay']} s. Lower `delay`."
        raise RunError(f"nsys left no report{cause}", log_tail(log))

    def warnings(self, outcomes: Sequence[Outcome], forks: set[int]) -> Iterator[ResultWarning]:
        with_cuda = {pid for outcome in outcomes for pid in outcome.forks_with_cuda}
        traces_forks, children = is_set(self.options, FORKS_FLAG), ("forked child", "forked children")
        if forks and traces_forks:
            message = (
                f"nsys traced {counted(len(forks), *children)}. It can lose the last events of one that ends with "
                "`os._exit`, as multiprocessing's do. Children started with `spawn` lose none."
            )
            yield ResultWarning(code="forks_traced", message=message)
        if with_cuda and not traces_forks:
            message = (
                f"{counted(len(with_cuda), *children)} loaded CUDA, and nsys did not trace that, so GPU work is "
                "missing. Start children with `spawn`."
            )
            yield ResultWarning(code="forks_used_gpu", message=message)
        if forks and not traces_forks:
            message = (
                f"The workload forked {counted(len(forks), 'child', 'children')} that nsys did not trace: their ranges "
                "and GPU work, if any, are missing. To trace them, set `forks: true`, or start them with `spawn`."
            )
            yield ResultWarning(code="forks_not_traced", message=message)

    def is_timed_window(self, outcome: Outcome) -> bool:
        return is_set(self.options, "--delay") or (is_set(self.options, "--duration") and outcome.was_running)

    @classmethod
    def for_export(cls, manifest: Manifest, config: Config, environment: Mapping[str, str]) -> Self:
        """An older nsys cannot read the report, and a newer one would not be what provenance says."""
        version, program = manifest["provenance"]["nsys_version"], manifest["nsys"]
        if tool_version(program, environment) == version:
            return cls(program, version)
        if (other := find_tool("nsys", config.nsys, environment)) and tool_version(other, environment) == version:
            return cls(other, version)
        raise MachineError(
            f"nsys {version}, which captured this report, is not at {program} here. "
            "Export on a node that has it, or delete this run's capture/ folder to capture again."
        )

    def export(self, report: Path, folder: Path, environment: Mapping[str, str]) -> None:
        """Leaves trace.sqlite in `folder`, and nsys's own totals."""
        if head_of(report, len(SQLITE_MAGIC)) == SQLITE_MAGIC:
            shutil.copyfile(report, folder / SQLITE)
        else:
            export_sqlite(self.program, report, folder, environment)
        export_csv(self.program, folder, SUMMARY_REPORTS, environment)


def _output_flag(folder: Path) -> str:
    return "--output=" + str(folder.absolute() / "trace").replace("%", "%%")
