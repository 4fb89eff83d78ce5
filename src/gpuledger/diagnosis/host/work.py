"""`host_bound`: the run waits for the host's work in some scope."""

from collections import Counter
from collections.abc import Iterator
from functools import partial

import numpy as np

from gpuledger.analyses.host.activity import in_words, spent_in_words
from gpuledger.columns.spans import Spans, union
from gpuledger.common.formatting import code, duration
from gpuledger.diagnosis.advice import signature
from gpuledger.diagnosis.evidence import Evidence
from gpuledger.diagnosis.host.advice import about_host_work, has_os_calls
from gpuledger.diagnosis.host.stalls import after_waits, bring_results, find_stalls
from gpuledger.diagnosis.places import CONCENTRATED, Place
from gpuledger.diagnosis.proposals import Insight, Proposal
from gpuledger.replay.changes import Change, Term, Where, change_of, thinning
from gpuledger.replay.edits import Edit
from gpuledger.replay.recording import Recording


def host_bound(evidence: Evidence) -> Iterator[Proposal]:
    recording, critical, floor = evidence.recording, evidence.critical, evidence.idle_floor
    time = recording.time_by_scope(critical.working)
    if places := list(evidence.places.holding(time, floor, {"idle_ns": time})):
        stalls = find_stalls(evidence)
        stalled = after_waits(evidence, stalls.take(~bring_results(evidence, stalls)))
        yield from (_proposal(evidence, place, critical.working, stalled) for place in places)
        return
    # Work that the GPU hides today bounds the run once the GPU is faster.
    spans = recording.in_own_code(union(*recording.work[1]).shared_with(recording.steady))
    for place in evidence.places.holding(recording.time_by_scope(spans), floor, {}):
        yield _proposal(evidence, place, spans, None)


def _proposal(evidence: Evidence, place: Place, working: Spans, stalled: Spans | None) -> Proposal:
    """`stalled` is the host's time right after needless waits; None for work that bounds nothing yet."""
    is_latent = stalled is None
    spans = working.shared_with(evidence.recording.in_scopes(place.scopes))
    activities = evidence.host_during(spans)
    advice = about_host_work(evidence, place, activities, spans)
    observation = f"The run waits for the host for {evidence.share(place.time_ns)}."
    if is_latent:
        observation = f"The host works for {duration(place.time_ns)}, which the GPU's work hides for now."
    observation += f" Meanwhile the host spent {spent_in_words(activities)}."
    if activities[0]["kind"] == "own_code" and not has_os_calls(evidence.ledger):
        observation += " That includes any waiting, since OS calls were not traced."
    observation += _about_the_process(evidence, spans)
    next_step = advice.next_step or signature(advice.signature).next_step
    observation += f" {advice.cause}" * bool(signature(advice.signature).confirm)
    if stalled is not None and not advice.signature and 2 * stalled.shared_with(spans).total() >= spans.total():
        observation += " Just before, the host waited for the GPU, so the two take turns."
        next_step += " Doing this work before the sync, and not after, would hide most of it."
    if helper := _about_the_helper(evidence, spans):
        observation += f" {helper} The times above are that thread's."

    in_calls = 2 * spans.shared_with(evidence.recording.in_calls).total() > spans.total()
    return evidence.propose(
        "host_bound",
        place,
        evidence.while_working(spans),
        insight=Insight.RESOURCE if is_latent else advice.insight,
        observation=observation,
        subject=(advice.subject or "the host's work") + place.words,
        assumption=f"the host's work{' and CUDA calls' * in_calls}{place.words} took no time",
        change=Change(partial(_with_calls, place.where)) if in_calls else change_of(Term("host", 0, place.where)),
        signature=advice.signature,
        next_step=next_step,
        thresholds=("min_share",),
        least_gain_ns=evidence.idle_floor,
        is_latent=is_latent,
        cause=advice.cause or helper or f"Mostly in {in_words(activities[0])}." * (activities[0]["kind"] != "own_code"),
        host=activities,
    )


def _with_calls(where: Where, recording: Recording) -> Edit:
    return thinning(recording, [(recording.in_scopes(where.scopes(recording)).without(recording.without_load), 0)])


def _about_the_process(evidence: Evidence, spans: Spans) -> str:
    operations, moments = evidence.operations, evidence.recording.intervals(spans)
    time = np.bincount(evidence.ledger.process_of(moments.lane), moments.lengths())
    if (operations.process == operations.process[0]).all() or time.max() < CONCENTRATED * time.sum():
        return ""
    return f" The critical path runs through process {evidence.ledger.processes.pid[time.argmax()]} there."


def _about_the_helper(evidence: Evidence, spans: Spans) -> str:
    """A helper's time counts in the scope of the thread that waits for it."""
    recording, visits = evidence.recording, evidence.graph.visits
    visits = visits.take(visits.is_awaited)
    offset = evidence.ledger.axis.offset(visits.thread)
    rows, start, end = spans.cut(visits.start + offset, visits.end + offset)
    if not rows.size or (end - start).sum() < CONCENTRATED * spans.total():
        return ""
    time = recording.clock.time_by_scope(visits.thread[rows], start - offset[rows], end - offset[rows])
    by_name = Counter[str]()
    for scope in np.flatnonzero(time):
        by_name[evidence.ledger.scopes.name[scope]] += int(time[scope])
    name, most = by_name.most_common(1)[0]
    where = f", which was mostly in {code(name)}" if name and 2 * most > by_name.total() else ""
    return f"The next work came from another thread{where}."
