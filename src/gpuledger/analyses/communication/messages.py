"""Finds for each of MPI's receives and waits the send that it waited for. Of several, that is the last to begin."""

import numpy as np

from gpuledger.analyses.communication.matching import TOGETHER_NS, Times, tolerance
from gpuledger.analyses.communication.members import Collectives, Messages
from gpuledger.columns.grouping import group_rows, places_in_runs, run_ends
from gpuledger.columns.lookup import Lookup, matching_rows
from gpuledger.columns.table import Column
from gpuledger.trace.model import NONE


def pair_messages(collectives: Collectives, messages: Messages, times: Times) -> tuple[Column, Column]:
    """The rows of the receives, and of their sends. No receive is in two pairs."""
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
    candidates = np.append(sent, NONE)
    send = candidates[matching_rows((key[sent], _places(key[sent])), (key[received], _places(key[received])))]
    is_wrong = (send == NONE) | (times.start[row[send]] > done)
    is_whole = (np.bincount(key, np.where(messages.is_sent, 1, -1)) == 0)[key[received]] & (channel[received] != 0)
    is_whole &= np.bincount(key[received], is_wrong)[key[received]] == 0
    by_end = Lookup(key[sent], times.end[row[sent]])
    latest, inside = (candidates[by_end.last(key[received], time)] for time in (done, times.end[row[received]]))
    # One that began only after the receive was over is a neighbour's next, unless no other fits.
    is_after = times.start[row[latest]] > times.end[row[received]]
    latest = np.where(
        is_after & (inside != NONE) & (times.end[row[inside]] >= times.start[row[received]]), inside, latest
    )
    # With no known peer, the send must lie within the receive, or end with it.
    since = np.minimum(times.start[row[received]], done - 2 * tolerance(done - times.start[row[received]]))
    latest[(channel[received] == 0) & (times.end[row[latest]] < since)] = NONE
    send = np.where(is_whole, send, latest)

    is_pair = (send != NONE) & (member[send] != member[received])
    receives, sends = row[received[is_pair]], row[send[is_pair]]
    held, arrivals = _held_by_own_sends(collectives.member, times, receives, sends)
    receives, sends = np.append(receives, held), np.append(sends, arrivals)
    order = np.lexsort((times.start[sends], receives))
    receives, sends = (rows[order[run_ends(receives[order])]] for rows in (receives, sends))
    # Those that share a send meet in it. One that comes after the send would seem to hold up the others.
    meets = (np.bincount(sends)[sends] == 1) | (times.start[receives] <= times.start[sends])
    return receives[meets], sends[meets]


def _held_by_own_sends(member: Column, times: Times, receives: Column, sends: Column) -> tuple[Column, Column]:
    """A large message leaves only once its receiver has come, so the sender's next wait can be for that receiver.

    Gives such waits, and for each the send with which that receiver came.
    """
    waits, own = np.unique(receives), np.unique(sends)
    wait = Lookup(member[waits], times.start[waits]).first(member[sends], times.start[sends])
    came = Lookup(member[own], times.start[own]).last(member[receives], times.start[receives])
    is_known = (wait != NONE) & (came != NONE)
    wait, came = waits[wait[is_known]], own[came[is_known]]
    is_held = (times.start[wait] < times.start[came]) & (times.start[came] <= times.end[wait])
    return wait[is_held], came[is_held]


def _places(key: Column) -> Column:
    """For each row, how many with its key come before it."""
    order, places = np.argsort(key, kind="stable"), np.empty(len(key), np.int64)
    places[order] = places_in_runs(key[order])
    return places
