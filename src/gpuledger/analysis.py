"""From trace files to analysis.json and its report. The command line and the rules both come through here."""

import shlex
import tempfile
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pyarrow as pa

from gpuledger.capture.export import export_csv, export_sqlite
from gpuledger.capture.tools import find_tool, remedy
from gpuledger.config.analysis import Settings
from gpuledger.errors import InputError
from gpuledger.files import staged, write_json
from gpuledger.ledger.attribute import attribute
from gpuledger.ledger.checks import nsys_checks
from gpuledger.ledger.child_kernels import place_children
from gpuledger.ledger.describe import describe
from gpuledger.ledger.expectations import expectation_checks, missing_scopes
from gpuledger.ledger.idle import split_idle_time
from gpuledger.ledger.table import write_ledger
from gpuledger.model import Analysis, Check, Notice, failed_checks
from gpuledger.outputs import ANALYSIS, ANALYSIS_FILES, LEDGER, PERFETTO, REPORT
from gpuledger.privacy import public_text
from gpuledger.progress import Announce, silent
from gpuledger.report.charts import write_charts
from gpuledger.report.markdown import render_report
from gpuledger.report.perfetto import write_perfetto
from gpuledger.trace.csv import read_csvs
from gpuledger.trace.csv_table import GPU_TRACE, KERNEL_SUM
from gpuledger.trace.inputs import identify, trace_files
from gpuledger.trace.model import Note, Trace
from gpuledger.trace.sqlite import read_sqlite
from gpuledger.wording import code, printable

_FAILURES = {
    "balance": ("unbalanced", "The ledger does not balance, which is a fault in gpuledger. Please report it."),
    "nsys": ("nsys_mismatch", "The totals differ from nsys's own CSV. Do not use them until you know why."),
    "expectation": ("expectation_failed", "The capture is not what the workload declared."),
}


def analyze_files(
    paths: Sequence[Path],
    out: Path,
    settings: Settings,
    *,
    nsys: str | None = None,
    template: Path | None = None,
    options: Sequence[str] = (),
    announce: Announce = silent,
) -> Analysis:
    """Export, attribute and render, with no pipeline. `options` are the flags to repeat when reproducing it."""
    kind, files = identify(paths)
    # Not /tmp, which is often too small for an export.
    with (
        staged(out, ANALYSIS_FILES) as scratch,
        tempfile.TemporaryDirectory(dir=scratch) as exports,
        ThreadPoolExecutor(1) as pool,
    ):
        readable, references = files, []
        if kind == "report":
            announce("Exporting with nsys")
            tool = find_tool("nsys", nsys)
            if tool is None:
                raise InputError(f"{files[0]}: reading a report takes nsys, which was not found. {remedy('nsys')}")
            readable = [export_sqlite(tool, files[0], Path(exports))]
            references = export_csv(tool, Path(exports), [KERNEL_SUM])
        announce("Reading the trace")
        trace = read_trace(readable)
        digests = pool.submit(trace_files, files)  # only now, as reading keeps the cores busy
        analysis = measure(trace, references, settings, scratch, files[0], announce)
        command = shell_words(["gpuledger", "analyze", *map(str, paths), "--out", "analysis", *options])
        analysis["provenance"].update({"traces": digests.result(), "reproduce": command})
        announce("Writing the report")
        judge(analysis, settings)
        write_reports(analysis, scratch, template)
    return analysis


def shell_words(words: Sequence[str]) -> str:
    public = [printable(public_text(word)) for word in words]
    return " ".join(f"~/{shlex.quote(word[2:])}" if word.startswith("~/") else shlex.quote(word) for word in public)


def read_trace(files: Sequence[Path]) -> Trace:
    kind, files = identify(files)
    return read_sqlite(files[0]) if kind == "sqlite" else read_csvs(files)


def measure(
    trace: Trace,
    references: Sequence[Path],
    settings: Settings,
    folder: Path,
    origin: Path,
    announce: Announce = silent,
) -> Analysis:
    """Attributes a trace, and saves the ledger in `folder`. `references` are nsys's CSVs of the same capture."""
    agreement = _compare_with_nsys(trace, references)
    announce(f"Booking {len(trace.operations):,} operations to {len(trace.ranges):,} ranges")
    try:
        ledger = attribute(trace, settings.scopes)
    except InputError as error:
        raise InputError(f"{origin}: {error}") from None
    pa.default_memory_pool().release_unused()  # the range names were most of the trace
    announce("Adding up")
    children = place_children(ledger)
    with ThreadPoolExecutor(1) as pool:
        idle = pool.submit(split_idle_time, ledger)
        saved = pool.submit(write_ledger, folder / LEDGER, ledger, children)
        analysis = describe(ledger, children, idle, settings)
        saved.result()
    if settings.perfetto:
        announce("Writing the Perfetto timeline")
        write_perfetto(folder / PERFETTO, ledger, children)
    analysis["checks"] += agreement
    return analysis


def _compare_with_nsys(trace: Trace, references: Sequence[Path]) -> list[Check]:
    if GPU_TRACE in trace.facts.get("csv_reports", ()):
        return nsys_checks(trace, trace)  # against any summaries that came with it
    filled = [file for file in references if file.stat().st_size]
    try:
        return nsys_checks(trace, read_trace(filled)) if filled else []
    except InputError as error:
        message = f"The totals were not checked against nsys's CSV: {code(public_text(str(error)), 300)}"
        trace.notes.append(Note("nsys_not_checked", message))
        return []


def judge(analysis: Analysis, settings: Settings) -> None:
    """Adds the workload's expectations to the checks, and puts every failed check first among the warnings."""
    analysis["checks"] += expectation_checks(analysis, settings.expect)
    first = []
    for kind, (warning, message) in _FAILURES.items():
        if failed := [check for check in failed_checks(analysis) if check["kind"] == kind]:
            details = "; ".join(f"{code(c['subject'])} is {c['actual']}, not {code(c['expected'])}" for c in failed[:3])
            first.append(Notice(code=warning, message=f"{message} {details}{', and more' * (len(failed) > 3)}."))
    if analysis["provenance"]["synthetic"]:
        first.append(Notice(code="synthetic", message="This trace is synthetic: no figure here was measured on a GPU."))
    analysis["warnings"] = [*first, *analysis["warnings"], *missing_scopes(analysis, settings)]


def write_reports(analysis: Analysis, folder: Path, template: Path | None) -> None:
    write_json(folder / ANALYSIS, analysis)
    charts = write_charts(analysis, folder)
    (folder / REPORT).write_text(render_report(analysis, charts, template), encoding="utf-8")
