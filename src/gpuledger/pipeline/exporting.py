"""The stages that need nsys but no GPU: export, and the optional CSVs with a row for each event."""

import os
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from itertools import count, takewhile
from pathlib import Path
from typing import TypedDict

from gpuledger.capture.environment import after_setup
from gpuledger.capture.export import EVENT_REPORTS, SQLITE, SUMMARY_REPORTS, export_csv, export_sqlite
from gpuledger.capture.tools import find_tool, require_tool, tool_version
from gpuledger.common.errors import InputError, MachineError
from gpuledger.common.files import link_or_copy, read_json, write_json
from gpuledger.common.formatting import printable
from gpuledger.common.messages import say
from gpuledger.formats.analysis import TraceFile
from gpuledger.formats.manifest import Manifest, read_manifest, report_names
from gpuledger.pipeline.damage import noting_damage
from gpuledger.pipeline.event_csvs import remove_event_csvs
from gpuledger.pipeline.paths import CONTENTS, Run
from gpuledger.pipeline.targets import Target
from gpuledger.synthetic.example import write_example
from gpuledger.trace.inputs import identify, trace_files


class Contents(TypedDict):
    traces: list[TraceFile]  # what was exported


def export(target: Target, run: Run) -> None:
    """Leaves a SQLite file and nsys's summary CSVs."""
    with target.export(run).building() as folder, noting_damage(folder, target.is_job):
        traces = (_export_capture if target.is_captured else _export_existing)(target, run, folder)
        write_json(folder / CONTENTS, Contents(traces=traces))


def readable_files(target: Target, run: Run) -> list[list[Path]]:
    """What a reader is given, for each report: the export, or else the imported files themselves."""
    if not target.needs_export(run):
        return [identify(target.paths_for(run))[1]]
    return [[folder / SQLITE] for folder in report_folders(target.export(run).opened())]


def report_folders(export: Path) -> list[Path]:
    """The first report's export is at the top. Those of a capture range's later reports are in 2/, 3/ and so on."""
    return [export, *takewhile(Path.is_dir, (export / str(number) for number in count(2)))]


def describe_import(target: Target, run: Run, folder: Path) -> list[Path]:
    """What `export` leaves beside the SQLite file, for a trace that can be read as it is. Returns the summaries."""
    kind, files = identify(target.paths_for(run))
    if kind == "sqlite":
        _summarise(find_tool("nsys", target.config.nsys), files[0], folder)
    write_json(folder / CONTENTS, Contents(traces=_imported_traces(target, files)))
    return summary_files(folder)


def summary_files(folder: Path) -> list[Path]:
    return [file for report in SUMMARY_REPORTS if (file := folder / f"{report}.csv").is_file()]


def _export_capture(target: Target, run: Run, folder: Path) -> list[TraceFile]:
    manifest, environment = read_manifest(target.manifest(run)), after_setup(target.device.setup)
    reports = [target.manifest(run).with_name(name) for name in report_names(manifest, run.rank)]
    if not reports:
        raise InputError("nsys left no report for this rank. See its log.")
    deleted = [report for report in reports if not report.is_file()]
    nsys = _nsys_that_captured(manifest, target, environment)
    if nsys and not deleted:
        for number, report in enumerate(reports, 1):
            own = folder / str(number) if number > 1 else folder
            own.mkdir(exist_ok=True)
            _export_file(nsys, report, own, environment)
        return trace_files(reports)
    if traces := _reuse_earlier_export(target.export(run).folder, [] if deleted else reports, folder):
        return traces
    if deleted:
        raise MachineError(f"{deleted[0]} was deleted. Capture again with `--forcerun capture`.")
    raise MachineError(
        f"nsys {manifest['provenance']['nsys_version']}, which captured this report, is not at {manifest['nsys']} "
        "here. Export on a node that has it, or capture again with `--forcerun capture`."
    )


def _nsys_that_captured(manifest: Manifest, target: Target, environment: Mapping[str, str]) -> str | None:
    """An older nsys cannot read the report, and a newer one would not be what provenance says."""
    version = manifest["provenance"]["nsys_version"]
    if tool_version(manifest["nsys"], environment) == version:
        return manifest["nsys"]
    other = find_tool("nsys", target.config.nsys, environment)
    return other if other and tool_version(other, environment) == version else None


def _reuse_earlier_export(earlier: Path, reports: list[Path], folder: Path) -> list[TraceFile]:
    """An upgrade of gpuledger must not cost a capture whose nsys, or whose report, has gone since it was exported."""
    with suppress(InputError, LookupError):
        traces: list[TraceFile] = read_json(earlier / CONTENTS)["traces"]
        if (earlier / SQLITE).is_file() and (not reports or traces == trace_files(reports)):
            for own in report_folders(earlier):
                (folder / own.relative_to(earlier)).mkdir(exist_ok=True)
                for file in (own / SQLITE, *summary_files(own)):
                    link_or_copy(file, folder / file.relative_to(earlier))
            return traces
    return []


def _export_existing(target: Target, run: Run, folder: Path) -> list[TraceFile]:
    if not target.trace_paths:
        example = write_example(folder / SQLITE)
        _summarise(find_tool("nsys", target.config.nsys), example, folder)
        return [TraceFile(name="synthetic-example.sqlite", sha256=trace_files([example])[0]["sha256"])]
    _, files = identify(target.paths_for(run))
    _export_file(require_tool("nsys", target.config.nsys), files[0], folder, os.environ)
    for file in target.imported_for(run):
        file.check_unchanged()
    return _imported_traces(target, files)


def _imported_traces(target: Target, files: list[Path]) -> list[TraceFile]:
    digests = {file.path: file.digest for file in target.imported_files}
    return [TraceFile(name=printable(file.name), sha256=digests[file]) for file in sorted(files)]


def _export_file(nsys: str, trace: Path, folder: Path, environment: Mapping[str, str]) -> None:
    if identify([trace])[0] == "report":
        export_sqlite(nsys, trace, folder, environment)
    else:
        shutil.copyfile(trace, folder / SQLITE)
    _summarise(nsys, folder / SQLITE, folder, environment)


def _summarise(nsys: str | None, sqlite: Path, folder: Path, environment: Mapping[str, str] = os.environ) -> None:
    if nsys:
        with _copied_into(folder, sqlite):
            export_csv(nsys, folder, SUMMARY_REPORTS, environment)


@contextmanager
def _copied_into(folder: Path, sqlite: Path) -> Iterator[None]:
    """nsys opens its input for writing, so it is never given a file that is not this job's own."""
    if is_elsewhere := sqlite != folder / SQLITE:
        shutil.copyfile(sqlite, folder / SQLITE)
    yield
    if is_elsewhere:
        (folder / SQLITE).unlink()


def export_events(target: Target, run: Run) -> None:
    def explain(report: str, said: str) -> None:
        say(f"{run.event_csvs / report}.csv is empty. nsys said: {said or 'nothing'}")

    remove_event_csvs(run.event_csvs)
    with target.event_csvs(run).building() as folder, noting_damage(folder, target.is_job):
        # The last first, since each is written under the first report's names and then given its number.
        for number, readable in reversed(list(enumerate(readable_files(target, run), 1))):
            kind, files = identify(readable)
            if kind == "sqlite":  # an imported trace that is CSV already has nothing to export
                environment = after_setup(target.device.setup)
                nsys = require_tool("nsys", target.config.nsys, environment)
                with _copied_into(folder, files[0]):
                    for written in export_csv(nsys, folder, EVENT_REPORTS, environment, on_empty=explain):
                        written.rename(written.with_suffix(f".{number}.csv") if number > 1 else written)
        for file in target.imported_for(run):
            file.check_unchanged()
