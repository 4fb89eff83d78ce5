"""Tells kinds of iteration apart, such as prefill and decode: by their ranges' names, else by their kernels."""

from collections.abc import Mapping

import numpy as np

from gpuledger.attribution.ledger import Ledger
from gpuledger.columns.grouping import group_rows, sum_by
from gpuledger.columns.table import Column
from gpuledger.trace.model import KERNEL, NONE

MOST_KINDS, FEWEST_OF_A_KIND = 8, 2
NOTABLE_EXTRA = 0.05  # of an iteration's kernel time


def iteration_kinds(ledger: Ledger, labels: Mapping[str, str]) -> list[str] | None:
    """For each iteration; None if all are of one kind."""
    names = ledger.iterations.family.tolist()
    # Many different names hold ids, and tell no kinds.
    if 1 < len(set(names)) <= min(MOST_KINDS, len(names) // 2):
        return list(names)
    return _by_kernels(ledger, labels) if len(names) >= 2 * FEWEST_OF_A_KIND else None


def _by_kernels(ledger: Ledger, labels: Mapping[str, str]) -> list[str] | None:
    """Two iterations differ in kind if each spends most of its kernel time in kernels that the other never runs."""
    operations, count = ledger.operations, len(ledger.iterations)
    is_counted = (operations.kind == KERNEL) & (operations.iteration != NONE)
    iteration, kernel = operations.iteration[is_counted], operations.kernel[is_counted]
    codes, example = group_rows(iteration, kernel)
    iteration, kernel = iteration[example], kernel[example]
    time = sum_by(codes, operations.duration[is_counted], len(example))
    total = sum_by(iteration, time, count)

    def profile(is_member: Column) -> Column:
        return sum_by(kernel, time * is_member[iteration], len(ledger.kernels))

    kinds, is_left = list[Column](), total > 0
    while is_left.any() and len(kinds) < MOST_KINDS:
        left = np.flatnonzero(is_left)
        model = left[np.argsort(total[left], kind="stable")[len(left) // 2]]
        of_model = profile(np.arange(count) == model)[kernel]
        shares_own = 2 * sum_by(iteration, time * (of_model > 0), count) >= total
        is_alike = is_left & (shares_own | (2 * sum_by(iteration, of_model, count) >= total[model]))
        kinds.append(is_alike)
        is_left &= ~is_alike
    # A lone one that opens the loop is a kind too: a prefill, and no warm-up.
    kinds = [kind for kind in kinds if kind.sum() >= FEWEST_OF_A_KIND or not ledger.iterations.index[kind].any()]
    kinds.sort(key=lambda kind: -int(kind.sum()))
    if len(kinds) < 2:
        return _by_regular_extras(ledger, labels, iteration, kernel, time)
    # An iteration like no other counts with the commonest kind, where it stands out if it is slow.
    names, is_taken = np.empty(count, object), np.zeros(len(ledger.kernels), bool)
    for number, is_member in enumerate(kinds):
        own = profile(is_member)
        heaviest = int(np.where(is_taken, -1, own).argmax())
        is_taken[heaviest] = True
        names[is_member if number else slice(None)] = f"mostly {labels[ledger.kernels.name[heaviest]]}"
    return list(names)


def _by_regular_extras(
    ledger: Ledger, labels: Mapping[str, str], iteration: Column, kernel: Column, time: Column
) -> list[str] | None:
    """Kernels that only every n-th iteration runs, as the optimiser's under gradient accumulation.

    There is a row for each iteration and kernel, with its `time`.
    """
    count, process = len(ledger.iterations), ledger.iterations.process
    runs_it, processes = np.bincount(kernel, minlength=len(ledger.kernels))[kernel], len(np.unique(process))
    extra = time * ((runs_it > processes) & (2 * runs_it <= count + processes))
    has_extra = sum_by(iteration, extra, count) > NOTABLE_EXTRA * sum_by(iteration, time, count)
    if not has_extra.any():
        return None
    is_own = process == process[has_extra.argmax()]
    steps = np.diff(np.flatnonzero(has_extra[is_own]))
    if not steps.size or steps.min() < 2 or np.ptp(steps) or (len(steps) + 2) * steps[0] <= is_own.sum():
        return None
    label = labels[ledger.kernels.name[sum_by(kernel, extra, len(ledger.kernels)).argmax()]]
    return [f"{'with' if own else 'without'} {label}" for own in has_extra.tolist()]
