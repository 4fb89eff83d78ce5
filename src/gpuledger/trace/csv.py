"""Builds a Trace from the `nsys stats` CSV reports of one capture."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.compute as pc

from gpuledger.errors import InputError
from gpuledger.trace import model
from gpuledger.trace.csv_numbers import SIZES, TIMES, Numbers, read_numbers
from gpuledger.trace.csv_table import (
    API_TRACE,
    COPY_SIZE_SUM,
    COPY_TIME_SUM,
    GPU_TRACE,
    KERNEL_SUM,
    NVTX_TRACE,
    OTHER,
    PROJECTION_TRACE,
    CsvTable,
    read_tables,
)
from gpuledger.trace.model import ID_BITS, Column, Note, Trace, column, frame
from gpuledger.trace.names import call_name, short_kernel_name
from gpuledger.wording import duration, listed, size

_SHAPE = ("grdx", "grdy", "grdz", "blkx", "blky", "blkz", "reg/trd", "stcsmem", "dymsmem")
_SUMMARY_COLUMNS = {
    KERNEL_SUM: ("count", "totaltime", "min", "med", "max"),
    COPY_TIME_SUM: ("count", "totaltime"),
    COPY_SIZE_SUM: ("count", "total"),
}
_FILE_NAMES = {GPU_TRACE: "gpu_?trace", API_TRACE: "api_?trace", NVTX_TRACE: "pushpop_trace|nvtxpptrace"}
_MEMORY_OPERATION = re.compile(r"\[CUDA (Unified Memory )?(memcpy|memset)(?: (Unified )?(.*))?\]", re.IGNORECASE)
# With more calls than this rounded to no length at all, their place among the ranges is a guess.
MOST_VANISHED_CALLS = 0.01


def read_csvs(paths: Sequence[Path]) -> Trace:
    trace = Trace()
    tables, empty = _one_table_a_report(paths, trace)
    if GPU_TRACE in tables:
        _add_operations(tables[GPU_TRACE], trace)
    if API_TRACE in tables:
        _add_calls(tables[API_TRACE], trace)
    if nvtx := tables.get(NVTX_TRACE):
        _add_ranges(nvtx, trace)
    for report in _SUMMARY_COLUMNS.keys() & tables.keys():
        trace.summaries[report] = _summary(tables[report], trace)
    if GPU_TRACE in tables and API_TRACE in tables:
        _assign_process(tables[GPU_TRACE].path, trace)
    reports = set(tables)
    # An empty report has only its name to go by. It means "no data", unless a summary shows that there was some.
    if not trace.summaries:
        reports |= {report for report, name in _FILE_NAMES.items() for file in empty if re.search(name, file)}
    trace.facts = {"csv_reports": sorted(reports)}
    trace.notes = sorted({*trace.notes, *_what_is_missing(reports)})
    return trace


def _one_table_a_report(paths: Sequence[Path], trace: Trace) -> tuple[dict[str, CsvTable], list[str]]:
    """Also gives the names of the empty files."""
    tables: dict[str, CsvTable] = {}
    unused, empty = [], []
    for path in paths:
        found = read_tables(path)
        empty += [] if found else [path.name]
        for table in found:
            if table.report in (OTHER, PROJECTION_TRACE):
                unused.append(path.name)
            elif (first := tables.setdefault(table.report, table)).cells != table.cells:
                raise InputError(f"{path}: is a second {table.report}, beside {first.path}. Pass one capture's files.")
    if not tables:
        cause = "is empty" if not unused else "holds no report that gpuledger reads"
        raise InputError(
            f"{paths[0]}{' (like the other files)' * (len(paths) > 1)}: {cause}. "
            f"Pass the .sqlite or the report itself, or the CSVs of {GPU_TRACE}, {API_TRACE} and {NVTX_TRACE}."
        )
    if empty:
        message = f"Empty, as nsys leaves a report that it has no data for or cannot run: {listed(sorted(empty))}."
        trace.notes.append(Note("csv_empty", message))
    return tables, empty


def _numbers(table: CsvTable, keys: Sequence[str], required: Sequence[str], trace: Trace) -> Numbers:
    numbers = read_numbers(table, [*required, *keys], required)
    time_step = max((step for key, step in numbers.steps.items() if key in TIMES), default=1)
    size_step = max((numbers.steps.get(key, 1) for key in SIZES - set(_SHAPE)), default=1)
    if time_step > 1:
        message = (
            f"Times in {table.report} are approximate: each is rounded to {duration(time_step)}, and a launch that "
            "close to a range's edge may be booked to the wrong scope. Export with `--timeunit nsec`."
        )
        trace.notes.append(Note("approximate_times", message))
    if size_step > 1:
        message = (
            f"Bytes in {table.report} are approximate: each size is rounded to {size(size_step)}, so small transfers "
            "read 0. Export with `--format csv:mem=B`."
        )
        trace.notes.append(Note("approximate_bytes", message))
    return numbers


def _distinct(table: CsvTable, key: str) -> tuple[Column, list[str]]:
    """A text column as codes and the values that they index."""
    if key not in table.units:
        return np.zeros(len(table.cells), np.int32), [""]
    encoded = pc.utf8_trim_whitespace(table.cells[key]).combine_chunks().dictionary_encode()
    if key in ("name", "operation") and "" in encoded.dictionary.to_pylist():
        raise InputError(f"{table.path}: a row has no value for '{key}'. Use the file as `nsys stats` wrote it.")
    return encoded.indices.to_numpy(), encoded.dictionary.to_pylist()


def memory_operation(label: str) -> tuple[int, int]:
    """The kind and direction of a row named, say, `[CUDA memcpy Host-to-Device]` or `[CUDA memcpy HtoD]`."""
    match = _MEMORY_OPERATION.fullmatch(label)
    if not match:
        return model.KERNEL, 0
    if match[2].lower() == "memset":
        return model.MEMSET, 0
    direction = "Unified" * bool(match[1] or match[3]) + re.sub(r"(\w)\w*-to-(\w)\w*", r"\1to\2", match[4] or "")
    return model.TRANSFER, model.DIRECTIONS.index(direction) if direction in model.DIRECTIONS else 0


def _memory_kinds(table: CsvTable, key: str) -> Column:
    codes, labels = _distinct(table, key)
    kinds = [label.lower().replace(" ", "_") for label in labels]
    known = [model.MEMORY_KINDS.index(kind if kind in model.MEMORY_KINDS else "unknown") for kind in kinds]
    return np.array(known, np.int8)[codes]


def _add_operations(table: CsvTable, trace: Trace) -> None:
    values = _numbers(table, ("corrid", "strm", "bytes", *_SHAPE), ("start", "duration"), trace).values
    codes, labels = _distinct(table, "name")
    kind, direction = np.array([memory_operation(label) for label in labels], np.int8).reshape(-1, 2).T
    if "bytes" not in values and (kind == model.TRANSFER).any():
        raise InputError(f"{table.path}: has transfers but no Bytes column. Use the file as `nsys stats` wrote it.")
    trace.kernel_names = [label for label, its_kind in zip(labels, kind, strict=True) if its_kind == model.KERNEL]
    trace.kernel_short_names = [short_kernel_name(name) for name in trace.kernel_names]
    source, is_memset = _memory_kinds(table, "srcmemkd"), kind[codes] == model.MEMSET
    renamed = {"correlation": "corrid", "stream": "strm", "bytes": "bytes"}
    renamed |= dict(zip(model.SHAPE_COLUMNS, _SHAPE, strict=True))
    operations = {name: values[key] for name, key in renamed.items() if key in values} | {
        "kind": kind[codes],
        "start": values["start"],
        "end": values["start"] + values["duration"],
        "device": _devices(table, trace),
        "name": np.where(kind == model.KERNEL, np.cumsum(kind == model.KERNEL) - 1, -1)[codes],
        "direction": direction[codes],
        # nsys lists the memory that a memset writes as its source.
        "src_memory": np.where(is_memset, model.UNKNOWN_MEMORY, source),
        "dst_memory": np.where(is_memset, source, _memory_kinds(table, "dstmemkd")),
    }
    trace.operations = frame(model.OPERATION_COLUMNS, operations)


def _devices(table: CsvTable, trace: Trace) -> Column:
    codes, labels = _distinct(table, "device")
    indices = []
    for position, label in enumerate(labels):
        match = re.fullmatch(r"(.*?) ?\((\d+)\)|()(\d+)", label)
        name, index = (match[1], int(match[2] or match[4])) if match else (label, position)
        indices.append(index)
        trace.gpu_names |= {index: name} if name else {}
    return np.array(indices, np.int32)[codes]


def _add_calls(table: CsvTable, trace: Trace) -> None:
    values, steps = _numbers(table, ("corrid", "result"), ("start", "duration", "pid", "tid"), trace)
    codes, names = _distinct(table, "name")
    trace.call_names = [call_name(name) for name in names]
    calls = _on_threads(values) | {"correlation": values["corrid"], "name": codes}
    calls |= {"result": values["result"]} if "result" in values else {}
    if steps["duration"] > 1 and np.mean(values["duration"] == 0) > MOST_VANISHED_CALLS:
        message = f"Times in {API_TRACE} are too coarse to place launches in scopes. Export with `--timeunit nsec`."
        trace.notes.append(Note("csv_incomplete", message))
        calls["correlation"] = np.zeros_like(values["corrid"])
    trace.calls = frame(model.CALL_COLUMNS, calls)


def _add_ranges(table: CsvTable, trace: Trace) -> None:
    values = _numbers(table, (), ("start", "duration", "pid", "tid"), trace).values
    # Names in the default domain start with a colon.
    trace.range_names = pc.replace_substring_regex(table.cells["name"], "^ ?:", "")
    trace.ranges = frame(model.RANGE_COLUMNS, _on_threads(values) | {"name": np.arange(len(table.cells))})


def _on_threads(values: dict[str, Column]) -> dict[str, Column]:
    thread = values["pid"] << ID_BITS | values["tid"]
    return {"start": values["start"], "end": values["start"] + values["duration"], "thread": thread}


def _assign_process(path: Path, trace: Trace) -> None:
    is_match = np.isin(column(trace.calls, "correlation"), column(trace.operations, "correlation"))
    processes = np.unique(column(trace.calls, "thread")[is_match] >> ID_BITS)
    if len(processes) > 1:
        raise InputError(
            f"{path}: is ambiguous, because {len(processes)} processes share its correlation ids and it has no process "
            "column. Pass the .sqlite or the report itself, or this file alone for whole-capture figures."
        )
    trace.operations["process"] = processes[0] if len(processes) else 0


def _summary(table: CsvTable, trace: Trace) -> pd.DataFrame:
    keys = _SUMMARY_COLUMNS[table.report]
    values = _numbers(table, keys[2:], keys[:2], trace).values
    codes, labels = _distinct(table, "name" if table.report == KERNEL_SUM else "operation")
    return pd.DataFrame(values | {"name": np.array(labels, object)[codes]})


def _what_is_missing(reports: set[str]) -> list[Note]:
    missing = [report for report in (GPU_TRACE, API_TRACE, NVTX_TRACE) if report not in reports]
    if not missing:
        message = "CSV reports hold no start/end ranges, whole CUDA graphs or batched-copy counts; the .sqlite does."
        return [Note("csv_limits", message)]
    message = f"Booking GPU work to scopes needs three reports, and these are missing: {listed(missing)}."
    if GPU_TRACE in missing:
        message += " A figure that the given reports do not hold is unknown, not zero."
    return [Note("csv_incomplete", message)]
