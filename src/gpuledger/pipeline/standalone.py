"""`gpuledger analyze`: the stages from export to report in one process, on a trace that exists already."""

import tempfile
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

from gpuledger.analyses.checks import run_checks
from gpuledger.analyses.describe import describe
from gpuledger.attribution.attribute import attribute
from gpuledger.capture.export import KERNEL_SUMMARY, export_csv, export_sqlite
from gpuledger.capture.tools import find_tool, remedy
from gpuledger.common.errors import InputError, naming
from gpuledger.common.files import scratch_folder
from gpuledger.common.privacy import public_command
from gpuledger.common.tuning import release_memory
from gpuledger.config.analysis import Settings
from gpuledger.formats.analysis import Analysis
from gpuledger.formats.filenames import CHARTS, LEDGER, PERFETTO, TABLES
from gpuledger.pipeline.ownership import OwnedFolder
from gpuledger.report.files import write_reports
from gpuledger.report.perfetto import write_perfetto
from gpuledger.report.progress import Announce, silent
from gpuledger.store.ledger_file import write_ledger_file
from gpuledger.store.tables import write_tables
from gpuledger.trace.inputs import identify, trace_files
from gpuledger.trace.reading import read_trace, with_reference_totals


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
    """`options` are the flags to repeat when reproducing it."""
    kind, files = identify(paths)
    with scratch_folder(out) as built, ThreadPoolExecutor(1) as pool:
        # Not /tmp, which is often too small for an export.
        with tempfile.TemporaryDirectory(dir=built) as exports:
            readable, summaries = files, []
            if kind == "report":
                announce("Exporting with nsys")
                tool = find_tool("nsys", nsys)
                if tool is None:
                    raise InputError(f"{files[0]}: reading a report takes nsys, which was not found. {remedy('nsys')}")
                readable = [export_sqlite(tool, files[0], Path(exports))]
                summaries = export_csv(tool, Path(exports), [KERNEL_SUMMARY])
            announce("Reading the trace, and booking operations to scopes")
            with naming(files[0]):
                handed_on = [read_trace(readable)]  # popped, so that `attribute` can free it halfway
                digests = pool.submit(trace_files, files)  # now, because reading keeps every core busy
                ledger = attribute(handed_on.pop(), settings.scopes)
            ledger = replace(ledger, source=with_reference_totals(ledger.source, summaries))
        release_memory()
        announce("Adding up")
        # The analysis need not wait for the tables: it is given the very Ledger that they hold.
        stored = [
            pool.submit(write_ledger_file, built / LEDGER, ledger),
            pool.submit(write_tables, built / TABLES, ledger),
        ]
        analysis = run_checks(describe(ledger, settings), settings)
        if settings.perfetto:
            announce("Writing the Perfetto timeline")
            write_perfetto(built / PERFETTO, ledger)
        announce("Writing the report")
        command = public_command(["gpuledger", "analyze", *map(str, paths), "--out", "analysis", *options])
        analysis["provenance"].update({"traces": digests.result(), "reproduce": command})
        write_reports(analysis, built, template)
        for job in stored:
            job.result()
        OwnedFolder(out).publish_beside(built, replaces=_is_of_an_analysis)
    return analysis


def _is_of_an_analysis(name: str) -> bool:
    return name in (LEDGER, PERFETTO, *CHARTS) or name.startswith(f"{TABLES}/")
