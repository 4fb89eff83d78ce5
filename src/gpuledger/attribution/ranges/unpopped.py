"""Ranges that a program pushes again and again, and never pops. nsys ends them all at the stop, one inside the other.

recorded   step [──────────────────────]        taken as   step [────]
           step      [─────────────────]                   step      [────]
           step           [────────────]                   step           [──]    until the thread's last call
"""

from collections import Counter
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gpuledger.attribution.ranges.naming import HIDDEN, Naming
from gpuledger.columns.grouping import group_rows, max_by, run_ends
from gpuledger.names.recorded import name_family
from gpuledger.trace.model import PUSH_POP, Calls, Ranges

FEWEST = 3  # of one name on one thread. Fewer may really lie inside each other


class Closed(NamedTuple):
    ranges: Ranges
    never_popped: int
    open_families: list[str]  # of the names that are left open again and again, on one thread or on several


def close_unpopped(ranges: Ranges, naming: Naming, calls: Calls, thread_count: int) -> Closed:
    is_last = ranges.end == max_by(ranges.thread, ranges.end, thread_count)[ranges.thread]
    rows = np.flatnonzero((ranges.is_cut | is_last) & (ranges.style == PUSH_POP) & (naming.name != HIDDEN))
    if len(rows) < FEWEST:
        return Closed(ranges, 0, [])
    families, family = np.unique([name_family(naming.names[name]) for name in naming.name[rows]], return_inverse=True)
    group = group_rows(ranges.thread[rows], family).codes
    repeats = np.bincount(group)[group] >= FEWEST
    left_open = Counter(families[family[repeats | ranges.is_cut[rows]]].tolist())
    open_families = sorted(name for name, count in left_open.items() if count >= FEWEST)
    if not (rows := rows[repeats]).size:
        return Closed(ranges, 0, open_families)

    rows = rows[np.lexsort((ranges.start[rows], ranges.thread[rows]))]
    active = np.where(ranges.is_cut | is_last, ranges.start, ranges.end)
    last_event = np.maximum(max_by(calls.thread, calls.end, thread_count), max_by(ranges.thread, active, thread_count))
    end, is_cut, lasts = ranges.end.copy(), ranges.is_cut.copy(), rows[run_ends(ranges.thread[rows])]
    end[rows[:-1]], is_cut[rows] = ranges.start[rows[1:]], False
    end[lasts] = np.minimum(last_event[ranges.thread[lasts]], ranges.end[lasts])
    return Closed(replace(ranges, end=end, is_cut=is_cut), len(rows), open_families)
