"""One report as a graph. Nodes lie in chains, which are its streams and threads, and links join the chains.

A node starts once everything before it has ended: the node ahead of it in its chain, and the source of each link.
An edge's `slack` is how much later that end could have come without delaying the node. Every node has an edge with
none, so a replay with no change gives back the trace, and what lies between that edge and the node keeps its length.
"""

from dataclasses import dataclass
from enum import IntEnum

from gpuledger.columns.spans import Spans
from gpuledger.columns.table import Bool, Column, Int8, Int32, Int64, Table
from gpuledger.replay.edges.engines import SharedCopies
from gpuledger.replay.edges.hand_overs import Visits
from gpuledger.replay.edges.waits import Waits
from gpuledger.replay.links import Links

ORIGIN = 0  # the node from which all else follows. The last node is the run's end


class Node(IntEnum):
    MOMENT = 0  # has no length
    OPERATION = 1
    WORK = 2
    WAIT = 3  # from the end of what it waited for, until the thread goes on


@dataclass(frozen=True, eq=False)
class Meetings(Table):
    """A report's collectives that were matched with their peers'."""

    collective: Int32  # its row among those of all reports
    operation: Int32  # NONE for a call of MPI's
    call: Int32  # among the `peer_calls`, which are also the first of the graph's waits; NONE for a kernel
    match: Int32  # the same for the kernels of one collective, in all reports
    wait: Int64  # from its start until the last rank's
    is_held: Bool  # whether it lasted until then


@dataclass(frozen=True, eq=False)
class Nodes(Table):
    kind: Int8
    row: Int32  # the operation, the wait, or the launch that work ends with; else NONE
    start: Int64  # on the trace's clock
    end: Int64
    opens_chain: Bool
    slack: Int64  # of the edge from the node before. This and all that follows is in steady time
    lead: Int64  # from the end of what it waited for last, to its start
    length: Int64


@dataclass(frozen=True)
class Graph:
    periods: Spans  # the steady state. All other time has no length here
    nodes: Nodes
    links: Links  # by target
    link_slack: Column
    node_of: Column  # for each operation, or NONE
    first_host_node: int
    host_thread: Column  # for each node from there on, but for the last
    waits: Waits
    wait_node: Column
    visits: Visits
    meetings: Meetings
    meeting_node: Column  # at which each leaves. It arrives at the node before
    copies: SharedCopies
