"""The analyse stage: a run's figures, critical path and findings, from its ledger."""

from collections.abc import Iterable
from pathlib import Path

from gpuledger.attribution.ledger import Ledger
from gpuledger.common.files import files_under, link_or_copy
from gpuledger.config.analysis import Settings
from gpuledger.diagnosis.describing import describe
from gpuledger.diagnosis.job.each_rank import Described, Survey
from gpuledger.diagnosis.job.merging import describe_job
from gpuledger.formats.analysis import Analysis
from gpuledger.formats.filenames import LEDGER, PERFETTO, TABLES
from gpuledger.report.pictures.perfetto import write_perfetto
from gpuledger.store.ledger_file import write_job_ledger_file
from gpuledger.store.tables import read_tables


def analyse_ledger(ledger: Ledger, settings: Settings, folder: Path) -> Analysis:
    """Leaves the Perfetto timeline in `folder`, if the settings ask for one."""
    analysis = describe(ledger, settings)
    if settings.perfetto:
        write_perfetto(folder / PERFETTO, ledger)
    return analysis


def merge_ranks(survey: Survey, described: Iterable[Described], settings: Settings, folder: Path) -> Analysis:
    """Leaves the job's ledger.parquet in `folder`, and each rank's tables in tables/rank0/ and so on."""
    analysis, placed = describe_job(survey, described, settings)
    write_job_ledger_file(folder / LEDGER, placed, analysis["provenance"]["synthetic"])
    for rank in placed:
        of_rank = folder / TABLES / f"rank{rank.report}"
        of_rank.mkdir(parents=True)
        for name in files_under(rank.tables):
            link_or_copy(rank.tables / name, of_rank / name)
        if settings.perfetto:
            write_perfetto(of_rank / PERFETTO, read_tables(rank.tables))
    return analysis
