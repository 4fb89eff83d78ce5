"""The stretches of the critical path from a wait that drained the queue to the next operation."""

from typing import NamedTuple

import numpy as np

from gpuledger.columns.spans import Spans, counting_from, union
from gpuledger.columns.table import Column
from gpuledger.diagnosis.evidence import Evidence
from gpuledger.replay.graph import Node
from gpuledger.replay.links import Link
from gpuledger.trace.model import DIRECTIONS, NONE

MOST_BYTES_OF_A_VALUE = 4096
_UPLOAD, _DOWNLOAD = DIRECTIONS.index("HtoD"), DIRECTIONS.index("DtoH")


class Stalls(NamedTuple):
    step: Column  # at which the wait returns
    stop: Column  # the step of the next operation
    wait: Column  # a row of the graph's waits
    time: Column  # up to as long as it had waited: without the wait, the host could have been that far ahead

    def take(self, rows: Column) -> "Stalls":
        return Stalls(*(values[rows] for values in self))


def find_stalls(evidence: Evidence) -> Stalls:
    path, critical, graph = evidence.path, evidence.critical, evidence.graph
    step = np.flatnonzero((critical.node_kind == Node.WAIT) & (path.via != Link.ORDER))
    following = np.searchsorted(evidence.operation_steps, step)
    is_stall = graph.waits.is_by_choice[critical.row[step]] & (following < len(evidence.operation_steps))
    step, stop = step[is_stall], evidence.operation_steps[following[is_stall]]
    reached = np.cumsum(path.lead + path.length) - path.length
    time = np.minimum(reached[stop] - reached[step], graph.nodes.slack[path.node[step]])
    return Stalls(step, stop, critical.row[step], time)


def bring_results(evidence: Evidence, stalls: Stalls) -> Column:
    """For each, whether it waited for a download of more than a few values, which the host goes on to use."""
    steps, operations = evidence.operation_steps, evidence.operations
    awaited = evidence.critical.row[steps[np.maximum(np.searchsorted(steps, stalls.step) - 1, 0)]]
    brings: Column = (operations.direction[awaited] == _DOWNLOAD) & (operations.bytes[awaited] > MOST_BYTES_OF_A_VALUE)
    return brings


def between_copies(evidence: Evidence) -> Spans:
    """The host's time from such a download to an upload in the same iteration."""
    stalls, operations = find_stalls(evidence), evidence.operations
    following, call = operations.take(evidence.critical.row[stalls.stop]), evidence.graph.waits.call[stalls.wait]
    goes_back = (following.direction == _UPLOAD) & (following.bytes > MOST_BYTES_OF_A_VALUE)
    goes_back &= (following.iteration != NONE) & (following.iteration == evidence.ledger.calls.iteration[call])
    goes_back &= not evidence.ledger.loop.is_inferred  # where a turn begins is then a guess
    step = steps_of(stalls.take(goes_back & bring_results(evidence, stalls)))[0]
    return evidence.critical.spans_of(step[evidence.critical.node_kind[step] == Node.WORK])


def steps_of(stalls: Stalls) -> tuple[Column, Column]:
    """The steps inside the stalls, and the stall of each."""
    count = stalls.stop - stalls.step
    return counting_from(stalls.step, count), np.repeat(np.arange(len(count)), count)


def after_waits(evidence: Evidence, stalls: Stalls) -> Spans:
    """The host's time in these stalls."""
    step, stall = steps_of(stalls)
    is_host = np.isin(evidence.critical.node_kind[step], (Node.WORK, Node.WAIT))
    step, stall, path = step[is_host], stall[is_host], evidence.path
    offset = evidence.ledger.axis.offset(evidence.critical.threads_of(step))
    until = (path.start[stalls.step] + stalls.time)[stall]
    return union(path.start[step] + offset, np.minimum(path.end[step], until) + offset)
