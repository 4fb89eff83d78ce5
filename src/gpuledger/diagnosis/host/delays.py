"""`host_bound`, by delays that the host's calls give away: recompiling, and waits for the GIL."""

from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from gpuledger.analyses.host.activity import spent_in_words
from gpuledger.attribution.launches import is_call
from gpuledger.columns.intervals import Intervals
from gpuledger.columns.spans import Spans, union, union_of
from gpuledger.common.formatting import code, counted
from gpuledger.diagnosis.evidence import Evidence
from gpuledger.diagnosis.proposals import Insight, Proposal
from gpuledger.names.recorded import COMPILING_RANGE, GIL_WAIT
from gpuledger.replay.changes import Change, skipping
from gpuledger.replay.edits import Edit
from gpuledger.replay.recording import Recording
from gpuledger.trace.model import OS_CALL, CallKind

Finder = Callable[[Recording], Spans]
FEWEST = 3
SHORTEST_COMPILE_NS = 5_000_000
# A thread asks for the GIL only after waiting this long, which is Python's default switch interval.
SWITCH_INTERVAL_NS, FEWEST_SWITCHES = (4_900_000, 5_500_000), 10


def on_the_path(evidence: Evidence, spans: Spans) -> Spans | None:
    """None if too little of them holds the run up."""
    spans = spans.shared_with(evidence.critical.working) if len(spans.start) else spans
    return spans if spans.total() >= evidence.idle_floor else None


def delay(
    evidence: Evidence, signature: str, spans: Spans, edit: Callable[[Recording], Edit], **words: str
) -> Proposal:
    """`words` are the proposal's `cause`, `subject` and `assumption`."""
    place = evidence.places.whole(evidence.recording.time_by_scope(spans))
    activities = evidence.host_during(spans)
    return evidence.propose(
        "host_bound",
        place,
        evidence.while_working(spans),
        insight=Insight.MECHANISM,
        signature=signature,
        variant=signature,
        observation=(
            f"{words['cause']} That holds the run up for {evidence.share(place.time_ns)}, "
            f"of which the host spent {spent_in_words(activities)}."
        ),
        change=Change(edit),
        thresholds=("min_share",),
        least_gain_ns=evidence.idle_floor,
        host=activities,
        **words,
    )


def taking_out(find: Finder, recording: Recording) -> Edit:
    return skipping(recording, find(recording))


def recompiling(evidence: Evidence) -> Iterator[Proposal]:
    found = _compiling(evidence.recording)
    if not (spans := on_the_path(evidence, found)):
        return
    whole = found.shared_with(evidence.recording.steady)
    if (count := len(whole.start)) >= FEWEST:
        cause = f"Probably recompiling: {count:,} long gaps compile or load code{evidence.in_steps(whole)}."
        words = {"cause": cause, "subject": "the recompiling", "assumption": "nothing were compiled again"}
        yield delay(evidence, "recompiling", spans, partial(taking_out, _compiling), **words)


def _compiling(recording: Recording) -> Spans:
    """Ranges that say so; and the host's work up to a load of code, since its last launch, wait or range."""
    ledger, clock, calls = recording.ledger, recording.clock, recording.ledger.calls
    is_named = ledger.scopes.under_names(COMPILING_RANGE)
    named = [clock.stays(is_named)] if is_named.any() else []
    loads = calls.take(np.flatnonzero(is_call(ledger, CallKind.MODULE_LOAD)))
    offset, working = ledger.axis.offset(loads.thread), recording.work[1]
    _, at, start, end = working.overlaps(loads.start + offset, loads.end + offset)
    since = np.maximum(working.start[at], clock.times[np.searchsorted(clock.times, start, "right") - 1])
    is_long = end - since >= SHORTEST_COMPILE_NS
    return union_of([*named, union(since[is_long], end[is_long])])


def gil(evidence: Evidence) -> Iterator[Proposal]:
    spans = on_the_path(evidence, _waiting_for_the_gil(evidence.recording))
    if not spans or len(spans.start) < FEWEST_SWITCHES:
        return
    holder = _busiest_other_range(evidence, spans)
    cause = (
        f"Probably the GIL: the launching thread waits {counted(len(spans.start), 'time')} for about 5 ms"
        f"{f', while another thread is in {code(holder)}' * bool(holder)}."
    )
    words = {
        "cause": cause,
        "subject": "the waits for the GIL",
        "assumption": "the launching thread never waited for the GIL",
    }
    yield delay(evidence, "gil", spans, partial(taking_out, _waiting_for_the_gil), **words)


def _waiting_for_the_gil(recording: Recording) -> Spans:
    events, (shortest, longest) = recording.ledger.host_events, SWITCH_INTERVAL_NS
    length = events.end - events.start
    events = events.take((events.kind == OS_CALL) & (length >= shortest) & (length <= longest))
    return recording.spans(Intervals(events.thread, events.start, events.end).take(events.are_named(GIL_WAIT)))


def _busiest_other_range(evidence: Evidence, spans: Spans) -> str:
    ledger, (thread, start, end) = evidence.ledger, evidence.recording.intervals(spans)
    ranges, waiter = ledger.ranges.take(ledger.ranges.outermost()), np.bincount(thread).argmax()
    ranges = ranges.take(
        (ranges.thread != waiter) & (ledger.process_of(ranges.thread) == ledger.threads.process[waiter])
    )
    time = Counter[str]()
    for scope, shared in zip(ranges.scope, union(start, end).within(ranges.start, ranges.end).tolist(), strict=True):
        time[ledger.scopes.name[scope]] += shared
    return next((name for name, shared in time.most_common(1) if 3 * shared >= spans.total()), "")
