"""The tables with a row for each event, made from one report's stored tables. docs/querying.md lists their columns."""

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from gpuledger.analyses.gpu.idle import find_gaps, parts_by_cause
from gpuledger.attribution.launches import of_launch
from gpuledger.columns.table import Column
from gpuledger.columns.trees import ROOT
from gpuledger.common.errors import InputError
from gpuledger.explore.calls import place_calls
from gpuledger.explore.records import require_calls
from gpuledger.explore.result import NoTablesError, Part, Result, cumulative_time
from gpuledger.formats.critical_path import KINDS as PATH_KINDS
from gpuledger.formats.filenames import LEDGER, TABLES
from gpuledger.store.ledger_file import read_ledger_file
from gpuledger.trace.code import HOST_MEMORY
from gpuledger.trace.model import DIRECTIONS, KERNEL, KINDS, MEMORY_KINDS, MEMSET, NONE, OS_CALL, TRANSFER

if TYPE_CHECKING:
    from gpuledger.replay.pieces import Pieces

Columns = dict[str, Any]
WAITS = (None, "sync", "blocking_copy")


def _texts(codes: Column, texts: Iterable[str | None], where: Column | None = None) -> pa.Array:
    """Each text is held once. A code of NONE is null."""
    given = list(texts)
    is_null = np.array([*(text is None for text in given), True])[codes] | (False if where is None else ~where)
    indices = pa.array(np.maximum(codes, 0).astype(np.int32), mask=is_null)
    return pa.DictionaryArray.from_arrays(
        indices, pa.array([text or "" for text in given] or [""], pa.string()), safe=False
    )


def _known(values: Column, where: Column) -> pa.Array:
    return pa.array(values, mask=None if where.all() else ~where)


def _times(part: Part, start: Column, end: Column, where: Column | None = None) -> Columns:
    where = np.ones(len(start), bool) if where is None else where
    times = {"start_ns": start + part.offset_ns, "end_ns": end + part.offset_ns, "duration_ns": end - start}
    return {name: _known(values, where) for name, values in times.items()}


def _scope(part: Part, scope: Column) -> Columns:
    paths = [".".join(path) if path else None for path in part.ledger.scopes.paths]
    return {"scope": _texts(scope, paths), "scope_index": _known(part.scope_index[scope], scope > 0)}


def _iteration(part: Part, iteration: Column) -> Columns:
    own = part.ledger.iterations
    return {
        "iteration": _known(np.append(own.index, 0)[iteration], iteration != NONE),
        "warmup": np.append(own.warmup, False)[iteration],
    }


def _process(part: Part, process: Column) -> Columns:
    return {
        "pid": part.ledger.processes.pid[process],
        "rank": _known(part.ranks[process], (part.ranks != NONE)[process]),
    }


def _thread(part: Part, thread: Column) -> Columns:
    return _process(part, part.ledger.threads.process[thread]) | {"tid": part.ledger.threads.tid[thread]}


def _operator(part: Part, calls: Column) -> Columns:
    own, row = part.ledger.operators, part.ledger.operator_of(calls)
    texts = {"operator": own.name, "shapes": own.shapes, "dtypes": own.dtypes}
    return {name: _texts(row, (text or None for text in values)) for name, values in texts.items()}


def _module(part: Part, module: Column) -> Columns:
    return {"module": _texts(module, (".".join(path) or None for path in part.ledger.modules.paths))}


def _code(part: Part, booked: Any) -> Columns:
    """Of operations or allocations."""
    sources, source = part.ledger.sources, booked.source
    return (
        _operator(part, booked.operator_call)
        | _module(part, booked.module)
        | {
            "source_file": _texts(source - 1, sources.file[1:]),
            "source_line": _known(np.append(np.int32(0), sources.line[1:])[source], source != ROOT),
            "source_function": _texts(source - 1, sources.function[1:]),
        }
    )


def _require_operations(part: Part) -> None:
    if not part.ledger.source.capabilities.operations:
        raise NoTablesError("list no GPU operations, since the input had none. The table `kernels` has any totals.")


def operations(result: Result, part: Part) -> Columns:
    _require_operations(part)
    ledger, own, names = part.ledger, part.ledger.operations, part.ledger.kernels.name
    is_kernel, is_transfer, is_launched = own.kind == KERNEL, own.kind == TRANSFER, own.launch != NONE
    moves_bytes = is_transfer | (own.kind == MEMSET)
    has_shape = is_kernel & (np.append(ledger.shapes.grid_x, 0)[own.shape] > 0)
    launched = {
        "launch_start_ns": of_launch(ledger.calls.start, own.launch, 0) + part.offset_ns,
        "launch_end_ns": of_launch(ledger.calls.end, own.launch, 0) + part.offset_ns,
        "tid": np.append(ledger.threads.tid, 0)[of_launch(ledger.calls.thread, own.launch, NONE)],
    }
    shape = {name: np.append(values, np.int32(0))[own.shape] for name, values in ledger.shapes.columns().items()}
    return {
        "kind": _texts(own.kind, KINDS),
        "label": _texts(own.kernel, map(result.labels.get, names), is_kernel),
        "category": _texts(own.kernel, map(result.categories.get, names), is_kernel),
        **_times(part, own.start, own.end, own.timed),
        **_scope(part, own.scope),
        **_iteration(part, own.iteration),
        **_process(part, own.process),
        **{name: _known(values, is_launched) for name, values in launched.items()},
        "device": ledger.devices.number[own.device],
        "stream": own.stream,
        "correlation_id": _known(own.correlation, own.correlation != 0),
        "followed": own.followed,
        "count": own.count,
        "bytes": _known(own.bytes, moves_bytes & own.has_size),
        "direction": _texts(own.direction, DIRECTIONS, is_transfer),
        "src_memory": _texts(own.src_memory, MEMORY_KINDS, is_transfer),
        "dst_memory": _texts(own.dst_memory, MEMORY_KINDS, moves_bytes),
        **{name: _known(values, has_shape) for name, values in shape.items()},
        **_code(part, own),
        "short_name": _texts(own.kernel, ledger.kernels.short_name, is_kernel),
        "name": _texts(own.kernel, names, is_kernel),
    }


def calls(result: Result, part: Part) -> Columns:
    require_calls(part)
    own, placed = part.ledger.calls, place_calls(result, part)
    return {
        "name": _texts(own.name, part.ledger.call_names.name),
        **_times(part, own.start, own.end),
        **_scope(part, placed.scope),
        **_iteration(part, placed.iteration),
        **_thread(part, own.thread),
        "correlation_id": _known(own.correlation, own.correlation != 0),
        "wait": _texts(own.wait, WAITS),
        "result": own.result,
    }


def ranges(result: Result, part: Part) -> Columns:
    own, tree = part.ledger.visits.take(slice(1, None)), part.ledger.scopes
    return {
        "name": _texts(own.scope, tree.name),
        **_times(part, own.start, own.end),
        "projected_ns": _known(own.gpu_end - own.gpu_start, own.gpu_end >= own.gpu_start),
        **_scope(part, own.scope),
        "depth": tree.depth[own.scope],
        **_iteration(part, own.iteration),
        **_thread(part, own.thread),
    }


def payloads(result: Result, part: Part) -> Columns:
    own = part.ledger.ranges.take(np.flatnonzero(part.ledger.ranges.payload != ""))
    return {
        "name": _texts(own.scope, part.ledger.scopes.name),
        **_times(part, own.start, own.end),
        **_scope(part, own.scope),
        **_thread(part, own.thread),
        "payload": pa.array(own.payload.tolist(), pa.large_string()),
    }


def idle(result: Result, part: Part) -> Columns:
    _require_operations(part)
    ledger, (known, unknown, unknown_ended_by) = part.ledger, find_gaps(part.ledger)
    after = ledger.operations.take(np.append(known.operation, unknown_ended_by))
    causes = {name: np.append(end - start, 0 * unknown.start) for name, (start, end) in parts_by_cause(known).items()}
    labels = map(result.labels.get, ledger.kernels.name)
    return {
        "device": ledger.devices.number[after.device],
        **_times(part, np.append(known.start, unknown.start), np.append(known.end, unknown.end)),
        **causes,
        "unknown_ns": np.append(0 * known.start, unknown.lengths()),
        "next_kind": _texts(after.kind, KINDS),
        "next_label": _texts(after.kernel, labels, after.kind == KERNEL),
        "next_scope": _scope(part, after.scope)["scope"],
        "next_iteration": _iteration(part, after.iteration)["iteration"],
        **_process(part, after.process),
    }


def critical_path(result: Result, part: Part, pieces: "Pieces") -> Columns:
    ledger, operations, is_operation = part.ledger, part.ledger.operations, pieces.operation != NONE
    kernel = of_launch(operations.kernel, pieces.operation, NONE)
    return {
        "kind": _texts(pieces.kind, PATH_KINDS),
        **_times(part, pieces.start, pieces.end),
        **_scope(part, pieces.scope),
        "label": _texts(kernel, map(result.labels.get, ledger.kernels.name)),
        **_process(part, pieces.process(ledger)),
        "tid": _known(np.append(ledger.threads.tid, 0)[pieces.thread], pieces.thread != NONE),
        "stream": _known(of_launch(operations.stream, pieces.operation, 0), is_operation),
    }


def os_calls(result: Result, part: Part) -> Columns:
    own = part.ledger.host_events.take(part.ledger.host_events.kind == OS_CALL)
    return {
        "name": pa.array(own.name.tolist(), pa.string()),
        **_times(part, own.start, own.end),
        **_thread(part, own.thread),
    }


def gpu_samples(result: Result, part: Part) -> Columns:
    own = part.ledger.gpu_samples
    metrics = {name: values for name, values in own.columns().items() if name not in ("device", "time")}
    return {
        "device": part.ledger.devices.number[own.device],
        "time_ns": own.time + part.offset_ns,
        **{name: _known(values, ~np.isnan(values)) for name, values in metrics.items()},
    }


def operator_calls(result: Result, part: Part) -> Columns:
    rows = np.arange(1, len(part.ledger.operator_calls))
    own = part.ledger.operator_calls.take(rows)
    flags = {"backward": own.is_backward.copy(), "outermost": own.parent == ROOT}
    return _operator(part, rows) | _times(part, own.start, own.end) | flags | _thread(part, own.thread)


def module_calls(result: Result, part: Part) -> Columns:
    own = part.ledger.module_calls.take(part.ledger.module_calls.label != ROOT)
    own = own.take(~own.is_backward)
    return _module(part, own.label) | _times(part, own.start, own.end) | _thread(part, own.thread)


def python_calls(result: Result, part: Part) -> Columns:
    own, functions = part.ledger.python_calls, part.ledger.functions
    return {
        "function": _texts(own.label, functions.name),
        "file": _texts(own.label, (file or None for file in functions.file)),
        "line": _known(functions.line[own.label], (functions.file != "")[own.label]),
        **_times(part, own.start, own.end),
        **_thread(part, own.thread),
    }


def allocations(result: Result, part: Part) -> Columns:
    own = part.ledger.allocations
    return {
        "time_ns": own.time + part.offset_ns,
        "bytes": own.bytes,
        **{
            f"{name}_bytes": _known(total.copy(), total != NONE)
            for name, total in (("allocated", own.allocated), ("reserved", own.reserved))
        },
        "address": _known(own.address, own.address != 0),
        "device": _known(own.gpu, own.gpu != HOST_MEMORY),
        **_scope(part, own.scope),
        **_iteration(part, own.iteration),
        **_code(part, own),
        **_process(part, own.process),
    }


EVENT_TABLES: dict[str, Callable[[Result, Part], Columns]] = {
    table.__name__: table
    for table in (
        *(operations, calls, ranges, idle, os_calls, gpu_samples, payloads),
        *(operator_calls, module_calls, python_calls, allocations),
    )
}


EVENT_TABLE_NAMES = (*EVENT_TABLES, "critical_path")


def event_table(result: Result, name: str) -> pa.Table:
    """In a job, `report` tells apart the pids and devices of different hosts."""
    if name == "operations" and not (result.folder / TABLES).exists() and (result.folder / LEDGER).is_file():
        return _from_ledger_file(result)
    if name != "critical_path":
        return pa.concat_tables(_of_report(part, EVENT_TABLES[name](result, part)) for part in result.parts())
    from gpuledger.explore.critical import critical_pieces  # the replay, which no other table needs

    found = [_of_report(part, critical_path(result, part, pieces)) for part, pieces in critical_pieces(result)]
    if not found:
        raise InputError("This result has no critical path, since it has no steady state on a GPU.")
    return pa.concat_tables(found)


def _of_report(part: Part, columns: Columns) -> pa.Table:
    table = pa.table(columns)
    return table.append_column("report", pa.repeat(pa.scalar(part.report, pa.int32()), len(table)))


def _from_ledger_file(result: Result) -> pa.Table:
    """For a result that has ledger.parquet but no tables/. That file has no labels, categories or launch shapes."""
    table = read_ledger_file(result.folder / LEDGER)
    table = table.filter(table["count"].is_valid())  # without the kernels that were launched from the device
    if np.asarray(table["duration_ns"].fill_null(0)).sum() != cumulative_time(result.analysis["totals"]):
        raise NoTablesError(
            f"are not in {result.folder}, whose {LEDGER} is of another capture. Analyse the trace again."
        )
    return table
