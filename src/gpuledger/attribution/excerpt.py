"""Cuts a trace down to the time between `from_ns` and `to_ns`.

The operations that start in that time are kept whole. A host runs ahead of its GPU, so their launches, and the ranges
around those, are kept even if they lie before it.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from gpuledger.attribution.launches import find_launches, has_timestamps, is_call, of_launch
from gpuledger.attribution.ledger import Ledger
from gpuledger.columns.grouping import EARLIEST, LATEST
from gpuledger.columns.intervals import Intervals, covered
from gpuledger.common.errors import TraceLimitError
from gpuledger.common.formatting import duration
from gpuledger.config.analysis import Scopes
from gpuledger.formats.analysis import ResultWarning
from gpuledger.trace.damage import Period
from gpuledger.trace.model import NONE, CallKind, Trace


def take_excerpt(trace: Trace, settings: Scopes) -> tuple[Trace, Period]:
    """Also gives the host's time that it covers. Ranges stay whole for now, since cut ones would nest differently."""
    if trace.source.summary:
        raise TraceLimitError(
            "summary reports have no times to cut by. Leave out --from and --to, or pass the .sqlite."
        )
    since = EARLIEST if settings.from_ns is None else settings.from_ns
    until = LATEST if settings.to_ns is None else settings.to_ns
    operations, calls, ranges, launch = trace.operations, trace.calls, trace.ranges, find_launches(trace)
    timed = has_timestamps(trace, launch)
    began = np.where(timed, operations.start, of_launch(calls.start, launch, EARLIEST))
    is_kept = (began >= since) & (began < until)
    own, others, later = (launch[chosen & (launch != NONE)] for chosen in (is_kept, ~is_kept, began >= until))
    first, earlier_ends = int(calls.start[own].min(initial=since)), calls.end[others]
    if first < since and (earlier_ends <= first).any():
        first = int(earlier_ends[earlier_ends <= first].max())
    host = Period(first, int(calls.end[own].max(initial=calls.start[later].min(initial=until))))

    keeps_call = (calls.start >= host.start) & (calls.end <= host.end)
    # A sync that waited for work which is cut away would seem to wait for nothing.
    cut_work_ends = operations.end.max(where=timed & (began < since), initial=EARLIEST)
    keeps_call &= ~is_call(trace, CallKind.SYNC) | (calls.start >= cut_work_ends)
    keeps_call[others], keeps_call[own] = False, True

    in_threads = Intervals(ranges.thread, ranges.start, ranges.end)
    nodes = trace.graph_nodes.take(np.unique(operations.node[is_kept & (operations.node != NONE)]))
    keeps_range = (ranges.end > host.start) & (ranges.start < host.end)
    keeps_range |= covered(in_threads, Intervals(nodes.thread, nodes.time, nodes.time + 1)) > 0
    if not is_kept.any() and (len(operations) or not keeps_range.any()):
        raise TraceLimitError(f"has nothing {_period(settings)}. {_extent(trace)} Choose other times.")
    # An iteration that lacks some of its work is in no summary.
    left_out = Intervals(trace.threads.process[calls.thread[others]], calls.start[others], calls.start[others] + 1)
    is_partial = covered(in_threads._replace(lane=trace.threads.process[ranges.thread]), left_out) > 0
    is_partial |= (ranges.start < host.start) | (ranges.end > host.end)

    message = (
        f"Only the operations that start {_period(settings)} are counted, with their launches and ranges. "
        "An iteration that is not wholly there is in no summary."
    )
    marks, events, samples = trace.child_marks, trace.host_events, trace.gpu_samples
    excerpt = replace(
        trace,
        source=replace(trace.source, warnings=[ResultWarning(code="excerpt", message=message), *trace.source.warnings]),
        operations=operations.take(is_kept),
        calls=calls.take(keeps_call),
        ranges=replace(ranges, is_cut=ranges.is_cut | is_partial).take(keeps_range),
        child_marks=marks.take(host.holds(marks.time)),
        host_events=events.take((events.end > host.start) & (events.start < host.end)),
        allocations=trace.allocations.take(host.holds(trace.allocations.time)),
        gpu_samples=samples.take(Period(since, until).holds(samples.time)),
    )
    return excerpt, host


def within_period(ledger: Ledger, host: Period) -> Ledger:
    """The ledger of an excerpt, with its ranges and calls of code cut at the edges."""
    visits, python_calls = ledger.visits, ledger.python_calls

    def clipped(behind_a_root: Any) -> Any:
        start, end = np.clip(behind_a_root.start, *host), np.clip(behind_a_root.end, *host)
        start[:1], end[:1] = behind_a_root.start[:1], behind_a_root.end[:1]
        return replace(behind_a_root, start=start, end=end)

    return replace(
        ledger,
        **{
            name: clipped(getattr(ledger, name))
            for name in ("ranges", "operator_calls", "module_calls", "source_calls")
        },
        python_calls=python_calls.take((python_calls.end > host.start) & (python_calls.start < host.end)),
        visits=replace(visits, start=np.clip(visits.start, *host), end=np.clip(visits.end, *host)),
        range_counts=replace(ledger.range_counts, unclosed=0),
        is_excerpt=True,
    )


def _period(settings: Scopes) -> str:
    edges = (("from", settings.from_ns), ("up to", settings.to_ns))
    return " ".join(f"{word} {_seconds(time)}" for word, time in edges if time is not None)


def _seconds(time: int) -> str:
    """Unrounded, since the trace's clock can be at minutes while the excerpt is milliseconds long."""
    return f"{time / 1e9:.9f}".rstrip("0").rstrip(".") + " s"


def _extent(trace: Trace) -> str:
    table, noun = (trace.operations, "GPU work runs") if len(trace.operations) else (trace.ranges, "ranges run")
    if not len(table):
        return "It has neither GPU work nor ranges."
    first, last = int(table.start.min()), int(table.end.max())
    return f"On the trace's clock, its {noun} for {duration(last - first)}, from {_seconds(first)} to {_seconds(last)}."
