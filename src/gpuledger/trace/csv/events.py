"""The CSV reports that have a row for each event: operations, API calls and NVTX ranges."""

import re
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gpuledger.columns.grouping import group_rows
from gpuledger.columns.table import Column
from gpuledger.common.errors import InputError
from gpuledger.common.formatting import code
from gpuledger.formats.analysis import ResultWarning
from gpuledger.names.recorded import short_kernel_name
from gpuledger.trace import model
from gpuledger.trace.building import ProcessKey, ThreadKey, number_shapes, operations_from
from gpuledger.trace.calls import call_name
from gpuledger.trace.csv.numbers import read_numbers
from gpuledger.trace.csv.tables import API_TRACE, CsvTable
from gpuledger.trace.model import NONE, Calls, Kernels, Operations, Ranges, Shapes

ONLY_HOST = 0  # CSV reports name none
_SHAPE = ("grdx", "grdy", "grdz", "blkx", "blky", "blkz", "reg/trd", "stcsmem", "dymsmem")
_DIRECTIONS = {name.lower(): number for number, name in enumerate(model.DIRECTIONS)}
_MEMORY_OPERATION = re.compile(r"\[CUDA (Unified Memory )?(memcpy|memset)(?: (Unified )?(.*))?\]", re.IGNORECASE)
_LOOKS_LIKE_A_LABEL = re.compile(r"\W*\[.{0,2}CUDA", re.IGNORECASE)
# With more calls than this rounded to no length at all, their place among the ranges is a guess.
MOST_VANISHED_CALLS = 0.01


def distinct_texts(table: CsvTable, key: str) -> tuple[Column, list[str]]:
    """A text column as codes and the values that they index."""
    if key not in table.units:
        return np.zeros(len(table.cells), np.int32), [""]
    written = table.cells[key].combine_chunks().dictionary_encode()
    # Editors and web pages turn spaces into no-break ones, which nsys never writes here.
    spaced = pc.replace_substring_regex(written.dictionary, r"\p{Zs}", " ")
    encoded = pc.utf8_trim_whitespace(spaced).dictionary_encode()
    texts = encoded.dictionary.to_pylist()
    for text in texts if key in ("name", "operation") else ():
        if not text:
            raise InputError(f"{table.path}: a row has no value for '{key}'. Use the file as `nsys stats` wrote it.")
        if _LOOKS_LIKE_A_LABEL.match(text) and not _MEMORY_OPERATION.fullmatch(text):
            raise InputError(
                f"{table.path}: {code(ascii(text), 80)} is no kernel, and no label of a copy or memset that gpuledger "
                "knows. Use the file as `nsys stats` wrote it, or pass the .sqlite."
            )
    return encoded.indices.to_numpy()[written.indices.to_numpy()], texts


def kind_and_direction(label: str) -> tuple[int, int]:
    """Of a row named, say, `[CUDA memcpy Host-to-Device]` or `[CUDA memcpy HtoD]`. Any other row is a kernel."""
    match = _MEMORY_OPERATION.fullmatch(label)
    if not match:
        return model.KERNEL, model.UNKNOWN_DIRECTION
    if match[2].lower() == "memset":
        return model.MEMSET, model.UNKNOWN_DIRECTION
    route = (match[4] or "").lower()
    direction = "Unified" * bool(match[1] or match[3]) + re.sub(r"(\w)\w*-to-(\w)\w*", r"\1to\2", route)
    return model.TRANSFER, _DIRECTIONS.get(direction.lower(), model.UNKNOWN_DIRECTION)


class RecordedOperations(NamedTuple):
    operations: Operations  # `device` is the number in the report, which names no process
    kernels: Kernels
    shapes: Shapes
    gpu_names: dict[int, str]
    warnings: list[ResultWarning]


def read_operations(table: CsvTable | None) -> RecordedOperations:
    if table is None:
        return RecordedOperations(Operations.from_rows(), Kernels.from_rows(), Shapes.from_rows(), {}, [])
    values, _, warnings = read_numbers(table, ("start", "duration"), ("corrid", "strm", "bytes", *_SHAPE))
    label, labels = distinct_texts(table, "name")
    kind, direction = np.array([kind_and_direction(text) for text in labels], np.int8).reshape(-1, 2).T
    if "bytes" not in values and (kind == model.TRANSFER).any():
        raise InputError(f"{table.path}: has transfers but no Bytes column. Use the file as `nsys stats` wrote it.")
    is_kernel, is_memset = kind == model.KERNEL, kind[label] == model.MEMSET
    kernels = Kernels.from_rows([(labels[row], short_kernel_name(labels[row])) for row in np.flatnonzero(is_kernel)])
    shapes, shape = number_shapes([values.get(key, np.zeros_like(label)) for key in _SHAPE])
    (device, gpu_names), source = _devices(table), _memory_kinds(table, "srcmemkd")
    renamed = {"correlation": "corrid", "stream": "strm", "bytes": "bytes"}
    columns = {name: values[key] for name, key in renamed.items() if key in values} | {
        "kind": kind[label],
        "start": values["start"],
        "end": values["start"] + values["duration"],
        "device": device,
        "kernel": np.where(is_kernel, np.cumsum(is_kernel) - 1, NONE)[label],
        "shape": np.where(is_kernel[label], shape, NONE),
        "direction": direction[label],
        # nsys lists the memory that a memset writes as its source.
        "src_memory": np.where(is_memset, model.UNKNOWN_MEMORY, source),
        "dst_memory": np.where(is_memset, source, _memory_kinds(table, "dstmemkd")),
    }
    return RecordedOperations(operations_from([columns]), kernels, shapes, gpu_names, warnings)


def _memory_kinds(table: CsvTable, key: str) -> Column:
    codes, labels = distinct_texts(table, key)
    kinds = [label.lower().replace(" ", "_") for label in labels]
    known = [model.MEMORY_KINDS.index(kind if kind in model.MEMORY_KINDS else "unknown") for kind in kinds]
    return np.array(known, np.int8)[codes]


def _devices(table: CsvTable) -> tuple[Column, dict[int, str]]:
    """Each row's device number and the GPUs' names, from cells such as `NVIDIA A100 (0)`."""
    codes, labels = distinct_texts(table, "device")
    numbers, names = [], dict[int, str]()
    for position, label in enumerate(labels):
        match = re.fullmatch(r"(.*?) ?\((\d+)\)|()(\d+)", label)
        name, number = (match[1], int(match[2] or match[4])) if match else (label, position)
        numbers.append(number)
        names |= {number: name} if name else {}
    return np.array(numbers, np.int32)[codes], names


class RecordedCalls(NamedTuple):
    calls: Calls  # `thread` indexes `threads`
    threads: list[ThreadKey]
    names: list[str]
    warnings: list[ResultWarning]


def read_calls(table: CsvTable | None) -> RecordedCalls:
    if table is None:
        return RecordedCalls(Calls.from_rows(), [], [], [])
    values, steps, warnings = read_numbers(table, ("start", "duration", "pid", "tid"), ("corrid", "result"))
    (name, names), (thread, threads) = distinct_texts(table, "name"), _threads(values)
    correlation = values["corrid"]
    if steps["duration"] > 1 and np.mean(values["duration"] == 0) > MOST_VANISHED_CALLS:
        message = f"Times in {API_TRACE} are too coarse to place launches in scopes. Export with `--timeunit nsec`."
        warnings.append(ResultWarning(code="csv_incomplete", message=message))
        correlation = np.zeros_like(correlation)
    calls = Calls(
        start=values["start"],
        end=values["start"] + values["duration"],
        thread=thread,
        correlation=correlation,
        name=name,
        result=values.get("result", np.zeros_like(name)),
        stack=np.full(len(name), NONE),
    )
    return RecordedCalls(calls, threads, [call_name(text) for text in names], warnings)


class RecordedRanges(NamedTuple):
    ranges: Ranges  # `thread` indexes `threads`
    threads: list[ThreadKey]
    names: pa.ChunkedArray
    warnings: list[ResultWarning]


def read_ranges(table: CsvTable | None) -> RecordedRanges:
    if table is None:
        return RecordedRanges(Ranges.from_rows(), [], pa.chunked_array([], pa.large_string()), [])
    values, _, warnings = read_numbers(table, ("start", "duration", "pid", "tid"))
    thread, threads = _threads(values)
    end = values["start"] + values["duration"]
    style, is_cut = np.full(len(end), model.PUSH_POP), np.zeros(len(end), bool)
    ranges = Ranges(values["start"], end, thread, np.arange(len(end)), style, is_cut)
    # Names in the default domain start with a colon.
    return RecordedRanges(ranges, threads, pc.replace_substring_regex(table.cells["name"], "^ ?:", ""), warnings)


def _threads(values: dict[str, Column]) -> tuple[Column, list[ThreadKey]]:
    thread, example = group_rows(values["pid"], values["tid"])
    pairs = zip(values["pid"][example].tolist(), values["tid"][example].tolist(), strict=True)
    thread = np.where((values["pid"] < 0) | (values["tid"] < 0), NONE, thread)
    return thread, [ThreadKey(ProcessKey(ONLY_HOST, pid), tid) for pid, tid in pairs]
