"""The attribute stage: the last one to read the trace."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from gpuledger.attribution.attribute import attribute
from gpuledger.capture.gpus import check_expected_gpu
from gpuledger.common.errors import naming
from gpuledger.common.files import link_or_copy
from gpuledger.formats.filenames import LEDGER, TABLES
from gpuledger.pipeline.damage import PROBLEM, noting_damage, problem_in
from gpuledger.pipeline.exporting import describe_import, readable_files, report_folders, summary_files
from gpuledger.pipeline.paths import CONTENTS, Run
from gpuledger.pipeline.targets import Target
from gpuledger.store.ledger_file import write_ledger_file
from gpuledger.store.tables import write_tables
from gpuledger.trace.reading import read_windows, with_reference_totals


def attribute_run(target: Target, run: Run) -> None:
    with target.tables(run).building() as folder, ThreadPoolExecutor(1) as pool:
        if target.needs_export(run):
            exported = target.export(run).opened()
            if problem_in(exported):
                link_or_copy(exported / PROBLEM, folder / PROBLEM)
                return
            link_or_copy(exported / CONTENTS, folder / CONTENTS)  # so that later stages need no export
            summaries = pool.submit(lambda: list(map(summary_files, report_folders(exported))))
        else:
            summaries = pool.submit(lambda: [describe_import(target, run, folder)])  # nsys takes about as long as we do
        with noting_damage(folder, target.is_job):
            files = readable_files(target, run)
            with naming(files[0][0]):
                ledger = attribute(read_windows(files), target.settings.scopes)
        if not problem_in(folder):
            if names := [name for name in ledger.devices.name if name]:
                check_expected_gpu(target.device.expect_gpu, names)  # the trace has the last word
            if not target.is_job:
                write_ledger_file(folder / LEDGER, ledger)
            source = with_reference_totals(ledger.source, *summaries.result())
            write_tables(folder / TABLES, replace(ledger, source=source))
        for file in target.imported_for(run):
            file.check_unchanged()
