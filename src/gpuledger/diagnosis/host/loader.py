"""Tells whether the host's work in a scope is a wait for input, and of what kind."""

import numpy as np

from gpuledger.attribution.ledger import Ledger
from gpuledger.columns.grouping import sum_by
from gpuledger.columns.intervals import Intervals
from gpuledger.columns.spans import Spans
from gpuledger.columns.table import Column
from gpuledger.common.formatting import duration
from gpuledger.diagnosis.evidence import Evidence
from gpuledger.diagnosis.places import CONCENTRATED, Place
from gpuledger.diagnosis.proposals import Advice, Insight
from gpuledger.names.recorded import INPUT_RANGE, NO_WORKERS, WORKERS
from gpuledger.trace.model import DIRECTIONS

NEARLY_ALL, FEWEST_BURSTS = 0.9, 3
SHORTEST_WAIT_NS = 1_000_000


def about_the_loader(evidence: Evidence, place: Place, spans: Spans) -> Advice | None:
    ledger = evidence.ledger
    if _is_mostly_in(ledger, place.scopes, WORKERS):
        cause = "The host waits for a data loader that already uses worker processes."
        return Advice("", cause, "the loader", _insight(evidence, place, spans), "loader_workers")
    if _is_mostly_in(ledger, place.scopes, NO_WORKERS):
        cause = "The host waits for a data loader that has no worker processes."
        return Advice("", cause, "the loader", Insight.PATTERN, "loader_without_workers")
    is_named = bool(place.path and INPUT_RANGE.search(place.path[-1]))
    if not is_named and not _lies_between_steps(evidence, place, spans):
        return None
    if bursts := _bursts(evidence, place, spans):
        cause = f"Probably a data loader with too few workers: the wait comes in bursts, {bursts}."
        return Advice("", cause, "the loader", Insight.MECHANISM, "loader_in_bursts")
    cause = "The wait lies between steps, so it is probably the data loader, or whatever else makes the next input."
    return None if is_named else Advice("", cause, "the loader", Insight.RESOURCE, "loader_between_steps")


def _insight(evidence: Evidence, place: Place, spans: Spans) -> Insight:
    """Bursts also explain why the iterations vary."""
    return Insight.MECHANISM if _bursts(evidence, place, spans) else Insight.RESOURCE


def _bursts(evidence: Evidence, place: Place, spans: Spans) -> str:
    """In words, if nearly all of the time passes in at most half of the turns."""
    ledger, lengths = evidence.ledger, np.sort(spans.end - spans.start)
    turns = max(int(sum_by(ledger.visits.scope, 1, len(ledger.scopes))[place.scopes].max()), len(ledger.iterations))
    long = lengths[np.cumsum(lengths) > (1 - NEARLY_ALL) * lengths.sum()]
    long = lengths[2 * lengths >= long[0]]
    is_bursty = FEWEST_BURSTS <= len(long) <= turns / 2 and long[0] >= SHORTEST_WAIT_NS
    return f"of {duration(float(np.median(long)))} in {len(long):,} of {turns:,} steps" * bool(is_bursty)


def _lies_between_steps(evidence: Evidence, place: Place, spans: Spans) -> bool:
    """And in no range of its own there, which would say what it is."""
    ledger, operations, recording, tree = (
        evidence.ledger,
        evidence.operations,
        evidence.recording,
        evidence.ledger.scopes,
    )
    if ledger.loop.is_inferred or not (is_step := _steps(ledger)).any():
        return False
    visits = ledger.visits.take(is_step[ledger.visits.scope])
    steps = recording.spans(Intervals(visits.thread, visits.start, visits.end))
    gaps = Spans(steps.end[:-1], steps.start[1:])
    waits = spans.shared_with(gaps)
    holds_steps = (tree.with_descendants(is_step.astype(np.int64)) > 0) & ~is_step
    # A loader may upload its batch. Where more than that goes on between the steps, it is the program's own work.
    is_in_step = tree.subtrees(np.flatnonzero(is_step).tolist(), [])[operations.scope]
    time = operations.duration * (evidence.steady.is_steady & (operations.direction != DIRECTIONS.index("HtoD")))
    return bool(
        np.count_nonzero(waits.within(*gaps) >= SHORTEST_WAIT_NS) >= FEWEST_BURSTS
        and recording.time_by_scope(waits)[holds_steps].sum() >= CONCENTRATED * place.time_ns
        and time.sum(where=is_in_step) >= NEARLY_ALL * time.sum()
    )


def _steps(ledger: Ledger) -> Column:
    """For each scope, whether it is the loop's. With no loop, the one that repeats and spans most GPU work."""
    visits, tree = ledger.visits, ledger.scopes
    if len(ledger.iterations):
        is_inside = ledger.entered_in_iterations()
        outermost: Column = is_inside & ~is_inside[tree.parent]
        return outermost
    repeats = sum_by(visits.scope, 1, len(tree)) > FEWEST_BURSTS
    time = sum_by(visits.scope, visits.projected_ns(), len(tree)) * repeats
    heaviest: Column = (np.arange(len(tree)) == time.argmax()) & (time > 0)
    return heaviest


def _is_mostly_in(ledger: Ledger, scopes: Column, word: str) -> bool:
    """Whether ranges with this word in their name take most of the host's time in the finding's scopes."""
    tree, visits = ledger.scopes, ledger.visits
    has_word = np.zeros(len(tree), bool)
    has_word[[scope for scope in np.flatnonzero(scopes) if word in tree.name[scope]]] = True
    if not has_word.any():
        return False
    is_outermost, length = scopes & ~scopes[tree.parent] | (scopes & (tree.depth == 1)), visits.end - visits.start
    return bool(2 * length.sum(where=has_word[visits.scope]) >= length.sum(where=is_outermost[visits.scope]))
