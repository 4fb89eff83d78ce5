"""Finds for each of MPI's receives and waits the send that it waited for. Of several, that is the last to begin."""

import numpy as np

from gpuledger.analyses.communication.matching import TOGETHER_NS, Times, tolerance
from gpuledger.analyses.communication.members import Collectives, Messages
from gpuledger.columns.grouping import group_rows, run_ends, run_starts
from gpuledger.columns.lookup import Lookup, matching_rows
from gpuledger.columns.table import Column
from gpuledger.trace.model import NONE


def pair_messages(collectives: Collectives, messages: Messages, times: Times) -> tuple[Column, Column]:
    """The rows of the receives, and of their sends. No row is in two pairs."""
    messages = messages.take(times.is_sure[collectives.member[messages.row]])
    if messages.is_sent.all() or not messages.is_sent.any():
        return messages.row[:0], messages.row[:0]
    messages = messages.take(np.argsort(times.start[messages.row], kind="stable"))
    row, member, channel = messages.row, collectives.member[messages.row], messages.channel
    if len(np.unique(member)) == 2:
        # Each has only the other to talk to.
        channel = 1 + (messages.is_sent == (member == member.min()))
    key = group_rows(times.island[member], channel).codes
    sent, received = np.flatnonzero(messages.is_sent), np.flatnonzero(~messages.is_sent)
    done = times.end[row[received]] + 2 * times.uncertainty.max() + TOGETHER_NS

    # A channel keeps its messages in order. Where a capture lacks some, only the times can tell.
    send = np.append(sent, NONE)[
        matching_rows((key[sent], _places(key[sent])), (key[received], _places(key[received])))
    ]
    is_wrong = (send == NONE) | (times.start[row[send]] > done)
    is_whole = (np.bincount(key, np.where(messages.is_sent, 1, -1)) == 0)[key[received]] & (channel[received] != 0)
    is_whole &= np.bincount(key[received], is_wrong)[key[received]] == 0
    latest = np.append(sent, NONE)[Lookup(key[sent], times.end[row[sent]]).last(key[received], done)]
    # With no known peer, the send must lie within the receive, or end with it.
    since = np.minimum(times.start[row[received]], done - 2 * tolerance(done - times.start[row[received]]))
    latest[(channel[received] == 0) & (times.end[row[latest]] < since)] = NONE
    send = np.where(is_whole, send, latest)

    is_pair = (send != NONE) & (member[send] != member[received])
    receives, sends = row[received[is_pair]], row[send[is_pair]]
    order = np.lexsort((times.start[sends], receives))
    last = order[run_ends(receives[order])]
    once = last[np.unique(sends[last], return_index=True)[1]]
    return receives[once], sends[once]


def _places(key: Column) -> Column:
    """For each row, how many with its key come before it."""
    order, places = np.argsort(key, kind="stable"), np.empty(len(key), np.int64)
    firsts = run_starts(key[order])
    places[order] = np.arange(len(key)) - np.repeat(firsts, np.diff(firsts, append=len(key)))
    return places
