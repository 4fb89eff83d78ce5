"""Whether a run is too short to tell the host's usual work from what it does once."""

from collections.abc import Iterator

from gpuledger.analyses.numbered import scope_families
from gpuledger.attribution.ledger import Ledger
from gpuledger.columns.grouping import sum_by
from gpuledger.common.formatting import counted
from gpuledger.formats.analysis import ResultWarning
from gpuledger.trace.model import GRAPH, KERNEL

FEWEST_KERNELS, FEWEST_OPERATIONS = 10, 50  # of the busiest process. Either is enough
FEWEST_TURNS = 5  # of a loop that nobody named


def is_too_short(ledger: Ledger) -> bool:
    operations, visits, count = ledger.operations, ledger.visits, len(ledger.processes)
    if not 0 < len(operations) < FEWEST_OPERATIONS * count or not operations.timed.any():
        return False
    if _most_kernels(ledger) >= FEWEST_KERNELS or sum_by(operations.process, 1, count).max() >= FEWEST_OPERATIONS:
        return False
    if len(ledger.iterations) and (not ledger.loop.found_in or ledger.iterations.index.max() + 1 >= FEWEST_TURNS):
        return False
    # Ranges that repeat, and in which most of the time passes, show the loop too.
    family = scope_families(ledger)[visits.scope]
    is_repeated = sum_by(family, 1, len(ledger.scopes))[family] >= FEWEST_TURNS
    repeated = sum_by(family, (visits.end - visits.start) * is_repeated, len(ledger.scopes))
    timed = operations.take(operations.timed)
    return bool(2 * repeated.max() < timed.end.max() - timed.start.min())


def _most_kernels(ledger: Ledger) -> int:
    kind = ledger.operations.kind
    return int(sum_by(ledger.operations.process, (kind == KERNEL) | (kind == GRAPH), len(ledger.processes)).max())


def about_a_short_run(ledger: Ledger) -> Iterator[ResultWarning]:
    if is_too_short(ledger):
        kernels = f"only {counted(count, 'kernel')}" if (count := _most_kernels(ledger)) else "no kernel"
        message = f"With {kernels}, the run is too short to judge its host side: warm up, and repeat the work."
        yield ResultWarning(code="too_short", message=message)
