"""The analyse stage: one run's figures and findings, from its stored tables."""

from gpuledger.analyses.describe import describe
from gpuledger.common.files import write_json
from gpuledger.formats.filenames import ANALYSIS, PERFETTO, TABLES
from gpuledger.pipeline.paths import Run
from gpuledger.pipeline.targets import Target
from gpuledger.report.perfetto import write_perfetto
from gpuledger.store.tables import read_tables


def analyse_run(target: Target, run: Run) -> None:
    with target.analysis(run).building() as folder:
        ledger = read_tables(target.tables(run).opened() / TABLES)
        write_json(folder / ANALYSIS, describe(ledger, target.settings))
        if target.settings.perfetto:
            write_perfetto(folder / PERFETTO, ledger)
