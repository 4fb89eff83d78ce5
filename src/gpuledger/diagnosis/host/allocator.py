"""`host_bound`, by an allocator that gives its cache back to the driver and then has to fill it again."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from gpuledger.attribution.allocator import failed_allocations, retrying_calls
from gpuledger.attribution.launches import is_call
from gpuledger.columns.grouping import run_starts
from gpuledger.columns.spans import Spans
from gpuledger.common.formatting import code, counted
from gpuledger.diagnosis.evidence import Evidence
from gpuledger.diagnosis.host.delays import FEWEST, delay, on_the_path, taking_out
from gpuledger.diagnosis.proposals import Proposal
from gpuledger.replay.changes import without_waits
from gpuledger.replay.edits import Edit, together
from gpuledger.replay.recording import Recording
from gpuledger.trace.model import CallKind

FEWEST_FREES = 10  # in a row


def allocator(evidence: Evidence) -> Iterator[Proposal]:
    ledger, calls, periods = evidence.ledger, evidence.ledger.calls, evidence.graph.periods
    failed = calls.take(failed_allocations(ledger))
    if len(failed := failed.take(periods.within(failed.start, failed.end) > 0)):
        if spans := on_the_path(evidence, _retrying(evidence.recording)):
            cause = (
                f"GPU memory is running out: {code(ledger.call_names.name[failed.name[0]])} fails in "
                f"{counted(len(failed), 'call')}, and the allocator then frees its cache and fills it again."
            )
            words = {"cause": cause, "subject": "the allocator's retries", "assumption": "no allocation failed"}
            yield delay(evidence, "allocator_retries", spans, partial(taking_out, _retrying), **words)
    elif (count := _sweeps(evidence)) >= FEWEST and (spans := on_the_path(evidence, _allocating(evidence.recording))):
        cause = f"The program gives its memory back {count:,} times, and allocates it again, though none ran out."
        words = {"cause": cause, "subject": "the emptying of the cache", "assumption": "the program kept its memory"}
        yield delay(evidence, "emptied_cache", spans, _keeping_memory, **words)


def _sweeps(evidence: Evidence) -> int:
    """How often many blocks are freed in a row, in the steady state."""
    ledger, calls = evidence.ledger, evidence.ledger.calls
    if not (frees := is_call(ledger, CallKind.DEVICE_FREE)).any():
        return 0
    rows = np.flatnonzero(frees | is_call(ledger, CallKind.LAUNCH | CallKind.ALLOCATION))
    rows = rows[np.argsort(calls.thread[rows], kind="stable")]
    firsts = run_starts(frees[rows], calls.thread[rows])
    sweeps = rows[firsts[frees[rows[firsts]] & (np.diff(firsts, append=len(rows)) >= FEWEST_FREES)]]
    return int(np.count_nonzero(evidence.graph.periods.within(calls.start[sweeps], calls.end[sweeps])))


def _retrying(recording: Recording) -> Spans:
    return recording.of_calls(retrying_calls(recording.ledger))


def _allocating(recording: Recording) -> Spans:
    return recording.of_calls(is_call(recording.ledger, CallKind.ALLOCATION | CallKind.DEVICE_FREE))


def _keeping_memory(recording: Recording) -> Edit:
    waits = recording.graph.waits
    in_frees = waits.is_by_choice & is_call(recording.ledger, CallKind.DEVICE_FREE)[waits.call]
    return together([taking_out(_allocating, recording), without_waits(recording, in_frees)])
