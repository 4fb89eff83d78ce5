"""The attribute stage: books a trace's operations to their scopes, and stores the tables for all later stages."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from gpuledger.analyses.iterations.warmup import with_found_warmup
from gpuledger.attribution.attribute import attribute
from gpuledger.attribution.ledger import Ledger
from gpuledger.common.errors import naming
from gpuledger.common.threads import side_by_side
from gpuledger.config.analysis import Scopes
from gpuledger.formats.filenames import LEDGER, TABLES
from gpuledger.store.ledger_file import write_ledger_file
from gpuledger.store.tables import write_tables
from gpuledger.trace.model import Trace
from gpuledger.trace.reading import read_windows, with_reference_totals

Reports = Sequence[Sequence[Path]]  # some files for each report. A capture range that repeats leaves several reports


def attribute_trace(
    files: Reports,
    summarise: Callable[[], Reports],
    scopes: Scopes,
    shown_as: Path,
    further: Reports | None = None,
    tell: Callable[[str], None] = lambda _: None,
) -> Ledger:
    """`summarise` gives the profiler's own totals, which can take as long as the rest. Errors name `shown_as`.

    `further` is the run that recorded shapes and stacks for this one. `tell` gets what must stay out of all files.
    """

    def read() -> Trace:
        if (trace := read_windows(files, further)).last_error:
            tell(f"note: the last error of the program in {shown_as.name} was: {trace.last_error}")
        return trace

    with naming(shown_as):
        ledger, summaries = side_by_side(lambda: attribute(read(), scopes), summarise)
    ledger = with_found_warmup(ledger) if scopes.find_warmup else ledger
    return replace(ledger, source=with_reference_totals(ledger.source, *summaries))


def store_ledger(ledger: Ledger, folder: Path, is_one_rank: bool) -> None:
    """A rank gets no ledger.parquet: the analyse stage writes one for all ranks."""
    if is_one_rank:
        write_tables(folder / TABLES, ledger)
    else:
        side_by_side(lambda: write_tables(folder / TABLES, ledger), lambda: write_ledger_file(folder / LEDGER, ledger))
