"""The waits in which a program has nothing to do: a server's for a request, or a paced loop's for its next tick."""

import numpy as np

from gpuledger.attribution.clock import HostClock
from gpuledger.attribution.ledger import Ledger
from gpuledger.columns.grouping import rows_by_group
from gpuledger.columns.intervals import Intervals
from gpuledger.columns.trees import ROOT
from gpuledger.names.recorded import AWAITING, AWAITING_REQUESTS, REQUEST_RANGE
from gpuledger.trace.model import OS_CALL

FEWEST_TICKS, SHORTEST_WAIT_NS, ON_THE_BEAT = 10, 1_000_000, 0.002  # of the time from one tick to the next


def waits_for_load(ledger: Ledger, clock: HostClock) -> Intervals:
    """On their threads. They lie in no range but those around the loop."""
    events, tree = ledger.host_events.take(ledger.host_events.kind == OS_CALL), ledger.scopes
    is_sure = events.are_named(AWAITING_REQUESTS)
    rows = np.flatnonzero(is_sure | (events.are_named(AWAITING) & (events.end - events.start >= SHORTEST_WAIT_NS)))
    waits = Intervals(events.thread, events.start, events.end)
    if not rows.size:
        return waits.take(rows)
    is_inside = ledger.entered_in_iterations()
    is_around = ~is_inside & (tree.with_descendants(is_inside) > 0)
    is_around[ROOT] = True
    rows = rows[is_around[clock.at(events.thread[rows], events.start[rows])]]
    if any(map(REQUEST_RANGE.search, tree.name[is_around[tree.parent]])):
        return waits.take(rows)
    for own in rows_by_group(rows[~is_sure[rows]], events.thread):
        is_sure[own] = _keep_a_beat(waits.take(own))
    return waits.take(rows[is_sure[rows]])


def _keep_a_beat(waits: Intervals) -> bool:
    """Whether they end at a whole number of hertz, however long each has to be for that."""
    if len(waits.end) < FEWEST_TICKS:
        return False
    gaps, lengths = np.diff(waits.end), waits.lengths()
    rate = 1e9 / max(float(np.median(gaps)), 1)
    jitter, variation = (np.median(np.abs(own - np.median(own))) for own in (gaps, lengths))
    return bool(abs(rate - round(rate)) <= ON_THE_BEAT * rate and jitter < variation and jitter <= 1e7 / rate)
