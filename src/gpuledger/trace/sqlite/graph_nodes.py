"""Leads each operation of a graph that was traced by node back to where its node was captured.

Instantiating or cloning a graph copies its nodes, and each copy names its original:

    kernel ──graphNodeId──► copy ──originalGraphNodeId──► node, with the time and thread of its capture
"""

import numpy as np

from gpuledger.columns.grouping import group_rows
from gpuledger.columns.table import Column
from gpuledger.trace.model import NONE
from gpuledger.trace.sqlite.database import Database
from gpuledger.trace.sqlite.ids import ID_BITS

NODE_EVENTS = "CUDA_GRAPH_NODE_EVENTS"
MOST_COPIES = 100  # of a copy; a damaged table could go round in a circle
NodeKey = tuple[int, int]  # node ids hold only within a process


class CapturedNodes:
    def __init__(self, database: Database) -> None:
        self.times: list[int] = []
        self.threads: list[int] = []  # packed
        self._row: dict[NodeKey, int] = {}
        self._original: dict[NodeKey, NodeKey] = {}
        columns = "start", "globalTid", "graphNodeId", "originalGraphNodeId"
        is_whole = " AND ".join(f"typeof({name}) = 'integer'" for name in columns[:3])
        for time, thread, node, original in database.select(NODE_EVENTS, *columns, where=is_whole):
            key = thread >> ID_BITS, node
            if original:
                self._original[key] = key[0], original
            elif key not in self._row:
                self._row[key] = len(self.times)
                self.times.append(time)
                self.threads.append(thread)

    def rows_of(self, packed_process: Column, node_id: Column) -> Column:
        """For each operation, a position in `times` and `threads`, or NONE."""
        codes, example = group_rows(packed_process, node_id)
        keys = zip((packed_process[example] >> ID_BITS).tolist(), node_id[example].tolist(), strict=True)
        return np.array([self._first_of(key) for key in keys], np.int32)[codes]

    def _first_of(self, key: NodeKey) -> int:
        for _ in range(MOST_COPIES):
            if key not in self._original:
                return self._row.get(key, NONE)
            key = self._original[key]
        return NONE
