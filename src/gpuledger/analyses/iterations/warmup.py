"""Sets a slow start of the loop apart as warm-up, where the user has not said how long that is."""

from dataclasses import replace

import numpy as np

from gpuledger.analyses.figures import OperationSums
from gpuledger.analyses.iterations.kinds import iteration_kinds
from gpuledger.analyses.iterations.summaries import by_process, describe_iterations, find_warmup
from gpuledger.attribution.ledger import Ledger
from gpuledger.columns.grouping import max_by, min_by, rows_by_group
from gpuledger.names.kernel_labels import kernel_labels

SLOW = 1.5  # times the median iteration of its kind


def with_found_warmup(ledger: Ledger) -> Ledger:
    if ledger.iterations.warmup.any() or not _may_begin_slowly(ledger):
        return ledger
    iterations = describe_iterations(ledger, OperationSums(ledger.operations))
    for iteration, kind in zip(
        iterations, iteration_kinds(ledger, kernel_labels(ledger.kernels.rows())) or (), strict=False
    ):
        iteration["kind"] = kind
    slow = np.zeros(len(ledger.processes), np.int64)
    for process, own in by_process(ledger, iterations).items():
        slow[process] = find_warmup(own, SLOW).iterations
    return replace(
        ledger,
        iterations=replace(ledger.iterations, warmup=ledger.iterations.index < slow[ledger.iterations.process]),
        loop=replace(ledger.loop, found_warmup=int(slow.max())),
    )


def _may_begin_slowly(ledger: Ledger) -> bool:
    """A quick look, which spares most runs the rest."""
    iterations, operations, count = ledger.iterations, ledger.operations, len(ledger.iterations)
    if not count:
        return False
    group = (operations.iteration + 1) * operations.timed
    first, last = min_by(group, operations.start, count + 1)[1:], max_by(group, operations.end, count + 1)[1:]
    times = np.array([iterations.end - iterations.start, np.maximum(first, last) - first])
    return any(
        (times[:, rows[0]] > SLOW * np.median(times[:, rows], axis=1)).any()
        for rows in rows_by_group(np.arange(count), iterations.process)
    )
