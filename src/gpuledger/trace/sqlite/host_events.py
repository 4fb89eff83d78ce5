"""What the threads that call CUDA did besides: OS calls, the profiler's own work, and delays inside the driver."""

import re
from collections.abc import Mapping

import numpy as np

from gpuledger.columns.grouping import factorize
from gpuledger.columns.table import stacked
from gpuledger.trace.model import LOADING, NONE, OS_CALL, PROFILER, QUEUE_FULL, HostEvents
from gpuledger.trace.mpi import in_time_order
from gpuledger.trace.sqlite.database import Database, Field
from gpuledger.trace.sqlite.events import Strings

OS_CALLS = "OSRT_API"
_TABLES = (OS_CALLS, "PROFILER_OVERHEAD", "CUPTI_ACTIVITY_KIND_OVERHEAD")
_FIELDS = {
    "start": Field("start"),
    "end": Field("end"),
    "thread": Field("globalTid"),
    "name": Field("nameId", if_null=NONE),
    "nesting": Field("nestingLevel", np.int8),
}


def _kind_of_overhead(name: str) -> int:
    """By its name, since `overheadType` is 0 in real traces."""
    if re.search("buffer full", name, re.IGNORECASE) and "command" in name.lower():
        return QUEUE_FULL
    return LOADING if re.search("loading|JIT|compil", name, re.IGNORECASE) else PROFILER


def read_host_events(
    database: Database, strings: Strings, threads: Mapping[int, int], of_mpi: HostEvents
) -> HostEvents:
    """`threads` are those to keep: from Nsight's packed id to ours."""
    parts = []
    for table in _TABLES:
        rows, _ = database.columns(table, _FIELDS)
        codes, packed = factorize(rows["thread"])
        thread = np.array([threads.get(one, NONE) for one in packed.tolist()], np.int32)[codes]
        kept = (thread != NONE) & (rows["nesting"] == 0) & (rows["end"] > rows["start"])
        name, ids = factorize(rows["name"][kept])
        names = strings.look_up(ids).to_pylist()
        kinds = np.array([OS_CALL if table == OS_CALLS else _kind_of_overhead(text) for text in names], np.int8)
        parts.append((kinds[name], rows["start"][kept], rows["end"][kept], thread[kept], np.array(names, object)[name]))
    kind, start, end, thread, name = map(np.concatenate, zip(*parts, strict=True))
    events = HostEvents(kind, start, end, thread, name)
    return in_time_order(stacked([events, of_mpi]) if len(of_mpi) else events)
