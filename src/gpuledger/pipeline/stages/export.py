"""The export stage: turns a profiler's report into SQLite, with the profiler's own totals as CSV. It needs no GPU."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import count, takewhile
from pathlib import Path

from gpuledger.capture.machine.tools import find_tool, require_tool
from gpuledger.capture.process.environment import after_setup
from gpuledger.capture.profilers.nsys import Nsys
from gpuledger.capture.profilers.nsys_export import SUMMARY_REPORTS, export_csv
from gpuledger.common.errors import InputError, MachineError
from gpuledger.common.files import link_or_copy, read_json
from gpuledger.common.formatting import printable
from gpuledger.formats.analysis import TraceFile
from gpuledger.formats.filenames import SQLITE
from gpuledger.formats.manifest import read_manifest, report_files
from gpuledger.pipeline.plan.paths import CONTENTS, Run
from gpuledger.pipeline.plan.targets import Target
from gpuledger.synthetic.example import write_example
from gpuledger.trace.inputs import identify, trace_files


def export_capture(target: Target, run: Run, folder: Path) -> list[TraceFile]:
    """Returns the reports that it exported."""
    manifest, environment = read_manifest(target.manifest(run)), after_setup(target.device.setup)
    reports = report_files(target.manifest(run), manifest, run.rank)
    if not reports:
        raise InputError("nsys left no report for this rank. See its log.")
    deleted = [report for report in reports if not report.is_file()]
    try:
        if deleted:
            raise _was_deleted(deleted[0])
        profiler = Nsys.for_export(manifest, target.config, environment)
    except MachineError:
        if traces := _reuse_earlier_export(target.export(run).folder, [] if deleted else reports, folder):
            return traces
        raise
    for number, report in enumerate(reports, 1):
        of_report = folder / str(number) if number > 1 else folder
        of_report.mkdir(exist_ok=True)
        profiler.export(report, of_report, environment)
    return trace_files(reports)


def _was_deleted(report: Path) -> MachineError:
    return MachineError(f"{report} was deleted. To capture this run again, delete its whole folder.")


def _reuse_earlier_export(earlier: Path, reports: list[Path], folder: Path) -> list[TraceFile]:
    """An upgrade of gpuledger must not cost a capture whose nsys, or whose report, has gone since it was exported."""
    with suppress(InputError, LookupError):
        traces: list[TraceFile] = read_json(earlier / CONTENTS)["traces"]
        if (earlier / SQLITE).is_file() and (not reports or traces == trace_files(reports)):
            for of_report in report_folders(earlier):
                (folder / of_report.relative_to(earlier)).mkdir(exist_ok=True)
                for file in (of_report / SQLITE, *summary_files(of_report)):
                    link_or_copy(file, folder / file.relative_to(earlier))
            return traces
    return []


def export_existing(target: Target, run: Run, folder: Path) -> list[TraceFile]:
    """For an imported report, and for the synthetic example."""
    if not target.trace_paths:
        summarise(write_example(folder / SQLITE), target, folder)
        return [TraceFile(name="synthetic-example.sqlite", sha256=trace_files([folder / SQLITE])[0]["sha256"])]
    _, (report,) = identify(target.paths_for(run))
    Nsys(require_tool("nsys", target.config.nsys)).export(report, folder, os.environ)
    for file in target.imported_for(run):
        file.check_unchanged()
    return imported_traces(target, [report])


def imported_traces(target: Target, files: list[Path]) -> list[TraceFile]:
    digests = {file.path: file.digest for file in target.imported_files}
    return [TraceFile(name=printable(file.name), sha256=digests[file]) for file in sorted(files)]


def summarise(sqlite: Path, target: Target, folder: Path) -> None:
    """Leaves nsys's totals in `folder`, if this machine has nsys."""
    if nsys := find_tool("nsys", target.config.nsys):
        with copied_into(folder, sqlite):
            export_csv(nsys, folder, SUMMARY_REPORTS)


@contextmanager
def copied_into(folder: Path, sqlite: Path) -> Iterator[None]:
    """nsys opens its input for writing, so it is never given a file that is not this job's own."""
    if is_elsewhere := sqlite != folder / SQLITE:
        shutil.copyfile(sqlite, folder / SQLITE)
    yield
    if is_elsewhere:
        (folder / SQLITE).unlink()


def readable_files(target: Target, run: Run) -> list[list[Path]]:
    """What a reader is given, for each report: the export, or else the trace's files themselves."""
    if target.is_captured and not target.needs_export(run):
        files = report_files(target.manifest(run), read_manifest(target.manifest(run)), run.rank)
        if not files:
            raise InputError("The profiler left no trace for this rank. See its log.")
        if deleted := [file for file in files if not file.is_file()]:
            raise _was_deleted(deleted[0])
        return [[file] for file in files]
    if not target.needs_export(run):
        return [identify(target.paths_for(run))[1]]
    return [[folder / SQLITE] for folder in report_folders(target.export(run).opened())]


def report_folders(export: Path) -> list[Path]:
    """The first report's export is at the top. A capture range's later reports are in 2/, 3/ and so on."""
    return [export, *takewhile(Path.is_dir, (export / str(number) for number in count(2)))]


def summary_files(folder: Path) -> list[Path]:
    return [file for report in SUMMARY_REPORTS if (file := folder / f"{report}.csv").is_file()]
