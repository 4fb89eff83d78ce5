"""Reads an `nsys export` SQLite file into a Trace."""

from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from gpuledger.columns.grouping import group_rows
from gpuledger.common.errors import InputError
from gpuledger.common.threads import side_by_side
from gpuledger.trace.building import DeviceKey, Numbering, distinct_calls, in_time_order
from gpuledger.trace.calls import cuda_call_names
from gpuledger.trace.damage import Events, without_damage
from gpuledger.trace.model import NONE, ChildMarks, GraphNodes, Trace
from gpuledger.trace.sqlite import details, events
from gpuledger.trace.sqlite.allocations import read_allocations
from gpuledger.trace.sqlite.capture.diagnostics import diagnose
from gpuledger.trace.sqlite.capture.origin import read_origin
from gpuledger.trace.sqlite.database import DATABASE_ERRORS, Database
from gpuledger.trace.sqlite.gpu_samples import read_gpu_samples
from gpuledger.trace.sqlite.graph_nodes import CapturedNodes
from gpuledger.trace.sqlite.host_events import read_host_events
from gpuledger.trace.sqlite.ids import process_of, thread_of
from gpuledger.trace.sqlite.mpi import read_mpi
from gpuledger.trace.sqlite.open_ranges import mark_open_ranges, read_clock
from gpuledger.trace.sqlite.orderings import read_orderings, read_streams

# Without these a table cannot be read; going on would report its work as zero.
REQUIRED_COLUMNS = {table: ["start", "end"] for table in (events.KERNELS, events.MEMSETS, events.GRAPHS)} | {
    events.COPIES: ["start", "end", "bytes"],
    events.CALLS: ["start", "end", "globalTid", "correlationId"],
    events.NVTX: ["start", "end", "eventType", "globalTid"],
}


def read_sqlite(path: Path) -> Trace:
    try:
        database = Database(path)
        _check_schema(database)
        return _read(database)
    except DATABASE_ERRORS as error:
        raise InputError(
            f"{path}: the SQLite file is damaged or cut short ({error}). Copy it again, or export it again with nsys."
        ) from None


def _check_schema(database: Database) -> None:
    ((pages,),), ((page_size,),) = database.rows("PRAGMA page_count"), database.rows("PRAGMA page_size")
    if database.path.stat().st_size < pages * page_size:
        raise OSError("its last page is incomplete")
    if not database.tables.keys() & {"StringIds", "META_DATA_EXPORT", "EXPORT_META_DATA", *REQUIRED_COLUMNS}:
        raise InputError(
            f"{database.path}: is a SQLite file, but not an Nsight Systems export. "
            "Make one with `nsys export --type sqlite REPORT`, or pass the report itself."
        )
    for table, columns in REQUIRED_COLUMNS.items():
        if database.has(table) and not database.has(table, *columns):
            missing = ", ".join(sorted(set(columns) - database.tables[table]))
            raise InputError(f"{database.path}: table {table} lacks {missing}. Export the report again with nsys.")


def _read(database: Database) -> Trace:
    strings = events.read_strings(database)
    nodes = CapturedNodes(database)
    of_cuda, nvtx = side_by_side(
        lambda: (events.read_operations(database, strings, nodes), events.read_calls(database, strings)),
        lambda: events.read_ranges(database, strings),
    )
    on_gpu, api = of_cuda

    length, started = read_clock(database)
    recorded = mark_open_ranges(Events(on_gpu.operations, api.calls, nvtx.ranges), length, started)
    (operations, calls, ranges), about_damage = without_damage(recorded, length)
    diagnosis = diagnose(database, len(operations), has_calls=len(api.calls) > 0)

    mpi = read_mpi(database, strings)
    range_threads, call_threads, mpi_threads = (list(map(thread_of, own.threads.tolist())) for own in (nvtx, api, mpi))
    mark_threads = [thread_of(mark.thread) for mark in nvtx.child_marks]
    processes = list(map(process_of, on_gpu.processes.tolist()))
    # A device number means something only together with the process that used it.
    use, example = group_rows(operations.process, operations.device)
    users = [processes[row] for row in operations.process[example]]
    gpus: list[DeviceKey] = details.devices_used(database, users, operations.device[example].tolist())
    numbering = Numbering([*range_threads, *call_threads, *mpi_threads, *mark_threads], processes, gpus)

    threads = numbering.threads()
    calls = replace(calls, thread=numbering.thread_ids(call_threads)[calls.thread])
    operations = replace(
        operations,
        process=np.array([numbering.process[key] for key in processes], np.int32)[operations.process],
        device=np.array([numbering.device[key] for key in gpus], np.int32)[use],
    )
    marks = [mark._replace(thread=numbering.thread[thread_of(mark.thread)]) for mark in nvtx.child_marks]
    calling = {one: numbering.thread[thread_of(one)] for one in (*api.threads.tolist(), *mpi.threads.tolist())}
    of_mpi = replace(mpi.events, thread=numbering.thread_ids(mpi_threads)[mpi.events.thread])
    calls, in_order = side_by_side(partial(distinct_calls, calls, threads), partial(in_time_order, operations))
    origin = read_origin(database, {gpu.number for gpu in gpus})
    if origin.rank is None and len(mpi.ranks) == 1:
        origin = replace(origin, rank=min(mpi.ranks.values()))
    return Trace(
        source=details.read_source(
            database, about_damage + mpi.warnings + diagnosis.warnings, diagnosis.cut_off_events, origin
        ),
        processes=replace(
            numbering.processes(), rank=np.array([mpi.ranks.get(key, NONE) for key in numbering.process])
        ),
        threads=threads,
        devices=numbering.devices(details.gpu_models(database)),
        operations=in_order,
        kernels=on_gpu.kernels,
        shapes=on_gpu.shapes,
        calls=calls,
        call_names=cuda_call_names(api.names),
        ranges=replace(ranges, thread=numbering.thread_ids(range_threads)[ranges.thread]),
        range_names=nvtx.names,
        stack_frames=details.read_stack_frames(database),
        child_marks=ChildMarks.from_rows(marks),
        graph_nodes=GraphNodes(
            np.array(nodes.times), np.array([numbering.thread.get(thread_of(one), NONE) for one in nodes.threads])
        ),
        host_events=read_host_events(database, strings, calling, of_mpi),
        gpu_samples=read_gpu_samples(database, numbering.device),
        orderings=read_orderings(database, numbering.process),
        streams=read_streams(database, numbering.process),
        allocations=read_allocations(database, numbering.process, threads, calls, operations),
        last_error=diagnosis.last_error,
    )
