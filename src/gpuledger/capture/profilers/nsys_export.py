"""Runs `nsys export` and `nsys stats`, always in a folder of our own: nsys writes beside its input."""

import os
import re
import shutil
import subprocess
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path

from gpuledger.capture.machine.tools import ask, tool_version
from gpuledger.common.errors import InputError, MachineError
from gpuledger.common.formatting import printable
from gpuledger.formats.filenames import SQLITE

REPORT_SUFFIXES = (".nsys-rep", ".qdrep")
KERNEL_SUMMARY = "cuda_gpu_kern_sum"
# Each report with the name that it had before 2023. Summaries take seconds, and reports of every event take minutes.
SUMMARY_REPORTS = {
    KERNEL_SUMMARY: "gpukernsum",
    "cuda_gpu_mem_time_sum": "gpumemtimesum",
    "cuda_gpu_mem_size_sum": "gpumemsizesum",
}
EVENT_REPORTS = {
    "cuda_gpu_trace": "gputrace",
    "cuda_api_trace": "cudaapitrace",
    "nvtx_pushpop_trace": "nvtxpptrace",
    "nvtx_gpu_proj_trace": "nvtxgpuproj",
}
# What the reader and those reports use, as patterns for whole names. CPU samples and scheduling are most of a
# typical report, and of the time that its export takes.
TABLES = (
    *("CUPTI_.*", "CUDA_.*", "NVTX_.*", "TARGET_INFO_.*", "ENUM_.*", ".*META_DATA.*", "StringIds", "ThreadNames"),
    *("PROCESSES", "DIAGNOSTIC_EVENT", "ANALYSIS_DETAILS", "PROFILER_OVERHEAD", "OSRT_API", "GPU_METRICS"),
    *("MPI_.*", "ProcessStreams"),
)


def _nsys(nsys: str, arguments: list[str], folder: Path, environment: Mapping[str, str]) -> tuple[bool, str]:
    # Fixed relative names, because nsys expands `%` in paths.
    try:
        done = subprocess.run(
            [nsys, *arguments], cwd=folder, env=environment, capture_output=True, stdin=subprocess.DEVNULL
        )
    except OSError as error:
        raise MachineError(f"{nsys}: cannot be run ({error.strerror}). Set GPULEDGER_NSYS to a working nsys.") from None
    lines = re.split(r"[\r\n]+", (done.stdout + b"\n" + done.stderr).decode(errors="replace"))
    said = [line.strip() for line in lines if line.strip() and not re.match(r"\s*(\[|Processing|Generating)", line)]
    return done.returncode == 0, printable(" ".join(said[-3:]))[:200]


def export_sqlite(nsys: str, report: Path, folder: Path, environment: Mapping[str, str] = os.environ) -> Path:
    link = folder / ("input.qdrep" if report.suffix == ".qdrep" else "input.nsys-rep")
    shutil.copyfile(report, link)
    arguments = ["export", "--type", "sqlite", "--output", SQLITE]
    if "--tables" in (offered := ask(nsys, "export", "--help", environment=environment)):
        arguments.append(f"--tables={','.join(TABLES)}")
        arguments += ["--include-json=true"] * ("--include-json" in offered)  # for structured NVTX payloads
    succeeded, said = _nsys(nsys, [*arguments, link.name], folder, environment)
    for leftover in folder.glob("input.*"):
        leftover.unlink()
    if succeeded and (folder / SQLITE).is_file():
        return folder / SQLITE
    if re.search(r"newer|later version|not supported|incompatible|unsupported|upgrade|update", said, re.IGNORECASE):
        remedy = (
            "The report is from a newer nsys. Upgrade nsys, or export it where it was captured and pass the .sqlite."
        )
    elif re.search(r"disk.* full|no space|I/O error", said, re.IGNORECASE) or shutil.disk_usage(folder).free < 1 << 20:
        raise MachineError(f"{report}: nsys cannot export it. The disk is full. Free some space and try again.")
    else:
        remedy = "It is damaged, cut short, or from a newer nsys. Copy it again, upgrade nsys, or pass its .sqlite."
    version = tool_version(nsys, environment) or "(unknown version)"
    raise InputError(f"{report}: nsys {version} cannot export it. {remedy} nsys said: {said or 'nothing'}")


def export_csv(
    nsys: str,
    folder: Path,
    reports: Iterable[str],
    environment: Mapping[str, str] = os.environ,
    on_empty: Callable[[str, str], None] = lambda report, said: None,
) -> list[Path]:
    """Writes CSV reports of the SQLite file in `folder`. A report that nsys cannot make is left empty."""
    is_old = int((tool_version(nsys, environment) or "9999").partition(".")[0]) < 2023
    arguments = ["stats", "--force-overwrite=true", "--format", "csv:mem=B", "--output", "stats"]
    files = []
    # One at a time: given several, nsys gives up on all that follow one that it cannot run.
    for report in reports:
        name = (SUMMARY_REPORTS | EVENT_REPORTS)[report] if is_old else report
        succeeded, said = _nsys(nsys, [*arguments, "--report", name, SQLITE], folder, environment)
        written, file = folder / f"stats_{name}.csv", folder / f"{report}.csv"
        if not succeeded or not written.is_file():
            written.write_bytes(b"")  # half a report would be taken for a mismatch
        if not written.stat().st_size:
            on_empty(report, said)
        files.append(written.replace(file))
    return files
