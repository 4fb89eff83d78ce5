"""Leads from a finding's evidence to the code behind it: the user's function, the module and the operator."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gpuledger.analyses.code.breakdowns import source_line
from gpuledger.attribution.clock import HostClock
from gpuledger.attribution.ledger import Ledger
from gpuledger.columns.grouping import sum_by
from gpuledger.columns.intervals import Intervals
from gpuledger.columns.table import Column
from gpuledger.columns.trees import ROOT
from gpuledger.common.formatting import code, percent, scope_label
from gpuledger.formats.code import SourceLine, source_name

MOST = 0.5  # an operator or a module is named if it has this share of the time


class Blame(NamedTuple):
    verb: str = ""  # as in "62% of the time is spent in"
    source: SourceLine | None = None
    share: float = 0  # of the source
    operator: str | None = None
    module: Sequence[str] = ()

    @property
    def words(self) -> str:
        """With a space before them."""
        places = [code(self.operator)] if self.operator else []
        places += [f"the module {code(scope_label(self.module, 60))}"] if self.module else []
        said = f" Most of the time is in {', in '.join(places)}." if places else ""
        if self.source:
            said += f" {percent(self.share)} of the time {self.verb} {code(source_name(self.source), 160)}."
        return said


def of_operations(ledger: Ledger, rows: Column, time: Column | None = None) -> Blame:
    own = ledger.operations
    weight = own.duration[rows] if time is None else time
    return _blame(
        ledger, "is in work launched from", weight, own.operator_call[rows], own.module[rows], own.source[rows]
    )


def of_waits(ledger: Ledger, rows: Column) -> Blame:
    """`rows` are API calls. The operator is the one that the user called: `aten::item`, not what that calls."""
    waits, calls = ledger.calls.take(rows), ledger.operator_calls
    call, module, source = (
        table.around(ledger.axis, waits.thread, waits.start, waits.end)
        for table in (calls, ledger.module_calls, ledger.source_calls)
    )
    is_aten = np.array([*(name.startswith("aten::") for name in ledger.operators.name), False])
    while len(calls) and (goes_up := is_aten[ledger.operator_of(calls.parent[call])]).any():
        call = np.where(goes_up, calls.parent[call], call)
    module, source = ledger.module_calls.label_of(module), ledger.source_calls.label_of(source)
    return _blame(ledger, "is a wait in", waits.end - waits.start, call, module, source)


def time_by_source(clock: HostClock | None, on_threads: Intervals) -> Column:
    return clock.time_by_scope(*on_threads) if clock else np.zeros(1, np.int64)


def source_clock(ledger: Ledger) -> HostClock | None:
    return HostClock(ledger, ledger.source_calls, len(ledger.sources)) if len(ledger.source_calls) else None


def of_host_time(ledger: Ledger, by_source: Column) -> Blame:
    return heaviest_source(ledger, "is spent in", by_source)


def heaviest_source(ledger: Ledger, verb: str, time: Column) -> Blame:
    if not time[1:].any():
        return Blame(verb)
    source = 1 + int(time[1:].argmax())
    return Blame(verb, source_line(ledger, source), float(time[source] / time.sum()))


def _blame(ledger: Ledger, verb: str, time: Column, call: Column, module: Column, source: Column) -> Blame:
    blame, least = (
        heaviest_source(ledger, verb, sum_by(source, time, len(ledger.sources) or 1)),
        max(MOST * time.sum(), 1),
    )
    by_label, by_name = sum_by(ledger.operator_of(call) + 1, time, len(ledger.operators) + 1)[1:], Counter[str]()
    for label in np.flatnonzero(by_label):
        by_name[ledger.operators.name[label]] += int(by_label[label])
    operator = next((name for name, own in by_name.most_common(1) if own >= least), None)
    if not len(tree := ledger.modules):
        return blame._replace(operator=operator)
    # The model as a whole says nothing.
    holders = np.flatnonzero((tree.total(module, time) >= least) & ((tree.depth > 1) | (tree.size == 1)))
    innermost = holders[tree.depth[holders].argmax()] if holders.size else ROOT
    return blame._replace(operator=operator, module=tree.paths[innermost])
