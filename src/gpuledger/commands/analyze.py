"""`gpuledger analyze`: the stages from export to report in one process, on a trace that exists already."""

import tempfile
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from gpuledger.analyses.job.roster import Stored
from gpuledger.analyses.quality.checks import run_checks
from gpuledger.attribution.ledger import Ledger
from gpuledger.capture.machine.tools import find_tool, remedy
from gpuledger.capture.profilers.nsys_export import KERNEL_SUMMARY, export_csv, export_sqlite
from gpuledger.commands.sharing import check_not_the_pipelines, publish_analysis
from gpuledger.common.errors import MachineError
from gpuledger.common.files import scratch_folder
from gpuledger.common.messages import say
from gpuledger.common.privacy import public_command
from gpuledger.config.analysis import Settings
from gpuledger.diagnosis.job.each_rank import describe_rank, survey_job
from gpuledger.formats.analysis import Analysis, TraceFile
from gpuledger.formats.filenames import COMPARISON, TABLES
from gpuledger.pipeline.stages.analyse import analyse_ledger, merge_ranks
from gpuledger.pipeline.stages.attribute import attribute_trace, store_ledger
from gpuledger.pipeline.stages.damage import noting_damage, problem_in
from gpuledger.report.files import write_reports
from gpuledger.report.progress import Announce, silent
from gpuledger.store.tables import releasable
from gpuledger.trace.inputs import identify, trace_files
from gpuledger.trace.rank_files import distinct_names, rank_files


def analyze_files(
    paths: Sequence[Path],
    out: Path,
    settings: Settings,
    *,
    ranks: bool = False,
    nsys: str | None = None,
    template: Path | None = None,
    options: Sequence[str] = (),
    announce: Announce = silent,
) -> Analysis:
    """`options` are the flags to repeat when reproducing it."""
    check_not_the_pipelines(out, COMPARISON)
    files, analyze = (rank_files(paths), _analyze_ranks) if ranks else (identify(paths)[1], _analyze_report)
    with scratch_folder(out) as built:
        analysis = run_checks(analyze(files, settings, nsys, built, announce), settings)
        announce("Writing the report")
        command = public_command(["gpuledger", "analyze", *map(str, paths), "--out", "analysis", *options])
        analysis["provenance"]["reproduce"] = command
        write_reports(analysis, built, template)
        publish_analysis(built, out)
    return analysis


def _analyze_report(
    files: list[Path], settings: Settings, nsys: str | None, built: Path, announce: Announce
) -> Analysis:
    ledger = _ledger_of(files, settings, nsys, built, announce)
    announce("Adding up")

    # The analysis need not wait for the tables: it is given the very columns that they hold.
    with ThreadPoolExecutor(1) as beside:
        stored, traces = (
            beside.submit(store_ledger, ledger, built, is_one_rank=False),
            beside.submit(trace_files, files),
        )
        ledger = releasable(ledger, built / TABLES, stored.result)
        analysis = analyse_ledger(ledger, settings, built)
        stored.result()
    analysis["provenance"]["traces"] = traces.result()
    return analysis


def _analyze_ranks(
    files: list[Path], settings: Settings, nsys: str | None, built: Path, announce: Announce
) -> Analysis:
    stored, traces = [], []
    with tempfile.TemporaryDirectory(dir=built) as scratch:
        for number, (file, name) in enumerate(zip(files, distinct_names(files), strict=True), 1):
            announce(f"Reading report {number:,} of {len(files):,}")
            (folder := Path(scratch, str(number))).mkdir()
            digest = None
            with noting_damage(folder):
                store_ledger(_ledger_of([file], settings, nsys, built, silent), folder, is_one_rank=True)
                digest = trace_files([file])[0]["sha256"]
                traces.append(TraceFile(name=name, sha256=digest))
            stored.append(Stored(name, folder / TABLES, problem_in(folder), digest))
        announce("Adding up")
        survey = survey_job(stored)
        described = (describe_rank(survey, position, settings) for position in range(len(survey.roster.entries)))
        analysis = merge_ranks(survey, described, settings, built)
    analysis["provenance"]["traces"] = traces
    return analysis


def _ledger_of(files: list[Path], settings: Settings, nsys: str | None, built: Path, announce: Announce) -> Ledger:
    with tempfile.TemporaryDirectory(dir=built) as exports:  # not /tmp, which is often too small for an export
        (kind, readable), summaries = identify(files), []
        if kind == "report":
            announce("Exporting with nsys")
            tool = find_tool("nsys", nsys)
            if tool is None:
                raise MachineError(f"{files[0]}: reading a report takes nsys, which was not found. {remedy('nsys')}")
            readable = [export_sqlite(tool, files[0], Path(exports))]
            summaries = export_csv(tool, Path(exports), [KERNEL_SUMMARY])
        announce("Reading the trace, and booking operations to scopes")
        return attribute_trace([readable], lambda: [summaries], settings.scopes, files[0], tell=say)
