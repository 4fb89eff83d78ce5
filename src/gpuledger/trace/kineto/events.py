"""Turns parsed events into columns, a piece at a time. Each distinct name, thread and set of inputs is kept once."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from operator import attrgetter
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gpuledger.columns.table import Column
from gpuledger.trace.kineto.pieces import Event
from gpuledger.trace.model import NO_TIME, NONE

Columns = dict[str, Column]
_EMPTY = msgspec.Raw()
_SIZES = attrgetter("group_size", "dtype", "elements_in", "elements_out")


class OperatorArgs(msgspec.Struct, gc=False):
    shapes: msgspec.Raw = msgspec.field(default=_EMPTY, name="Input Dims")
    dtypes: msgspec.Raw = msgspec.field(default=_EMPTY, name="Input type")
    values: msgspec.Raw = msgspec.field(default=_EMPTY, name="Concrete Inputs")
    strides: msgspec.Raw = msgspec.field(default=_EMPTY, name="Input Strides")
    stack: str | None = msgspec.field(default=None, name="Call stack")
    sequence: int | None = msgspec.field(default=None, name="Sequence number")
    forward_thread: int | None = msgspec.field(default=None, name="Fwd thread id")


class CallArgs(msgspec.Struct, gc=False):
    correlation: int | None = None
    kind: int | str | None = None  # of a HIP copy, and so is `bytes`
    bytes: int | str | None = None


class GpuArgs(msgspec.Struct, gc=False):
    correlation: int | None = None
    device: int | None = None
    stream: int | None = None
    bytes: int | None = None
    grid: tuple[float, float, float] | None = None
    block: tuple[float, float, float] | None = None
    registers: int | None = msgspec.field(default=None, name="registers per thread")
    shared_bytes: int | None = msgspec.field(default=None, name="shared memory")
    collective: str | None = msgspec.field(default=None, name="Collective name")
    group: str | int | None = msgspec.field(default=None, name="Process Group Name")
    group_ranks: msgspec.Raw = msgspec.field(default=_EMPTY, name="Process Group Ranks")
    group_size: int | None = msgspec.field(default=None, name="Group size")
    dtype: str | None = None
    elements_in: int | None = msgspec.field(default=None, name="In msg nelems")
    elements_out: int | None = msgspec.field(default=None, name="Out msg nelems")


class SyncArgs(msgspec.Struct, gc=False):
    correlation: int | None = None
    stream: int | None = None
    recorded_on: int | None = msgspec.field(default=None, name="wait_on_stream")
    record: int | None = msgspec.field(default=None, name="wait_on_cuda_event_record_corr_id")


class MemoryArgs(msgspec.Struct, gc=False):
    device_type: int | None = msgspec.field(default=None, name="Device Type")
    gpu: int | None = msgspec.field(default=None, name="Device Id")
    address: int | None = msgspec.field(default=None, name="Addr")
    bytes: int | None = msgspec.field(default=None, name="Bytes")
    allocated: int | None = msgspec.field(default=None, name="Total Allocated")
    reserved: int | None = msgspec.field(default=None, name="Total Reserved")


# Our table for each category, by its name today and in 2021. Any other holds no work, or repeats it.
_TABLE_OF = {
    **dict.fromkeys(("cpu_op", "Operator"), "operators"),
    **dict.fromkeys(("cuda_runtime", "cuda_driver", "Runtime"), "calls"),
    **dict.fromkeys(("kernel", "Kernel"), "kernels"),
    **dict.fromkeys(("gpu_memcpy", "Memcpy"), "copies"),
    **dict.fromkeys(("gpu_memset", "Memset"), "memsets"),
    "user_annotation": "annotations",
    "python_function": "frames",
    "cuda_sync": "syncs",
}


class Distinct(defaultdict[Any, int]):
    """Numbers the keys in the order in which they come."""

    def __init__(self) -> None:
        super().__init__(self.__len__)

    def codes(self, keys: Iterable[Hashable]) -> Column:
        return np.fromiter(map(self.__getitem__, keys), np.int32)


class Collected:
    """One file's events. Each table has `start`, `end`, `thread` and `label`, whose meaning is in `labels`."""

    def __init__(self) -> None:
        self.threads, self.stacks, self.shapes, self.collectives = (Distinct() for _ in range(4))
        self.labels: defaultdict[str, Distinct] = defaultdict(Distinct)
        self._parts: defaultdict[str, defaultdict[str, list[Column]]] = defaultdict(lambda: defaultdict(list))

    def add(self, events: Sequence[Event]) -> None:
        by_table: defaultdict[str | None, list[Event]] = defaultdict(list)
        for event in events:
            if event.ph == "X":
                by_table[_TABLE_OF.get(event.cat or "")].append(event)
            elif event.name == "[memory]":
                by_table["allocations"].append(event)
        for table, own in by_table.items():
            for name, values in self._columns(table, own).items() if table else ():
                self._parts[table or ""][name].append(values)

    def has(self, table: str) -> bool:
        return table in self._parts

    def take(self, table: str) -> Columns:
        """A column at a time, so that there is never a second copy of a table."""
        parts = self._parts.pop(table, None) or {name: [values] for name, values in self._columns(table, []).items()}
        return {name: np.concatenate(parts.pop(name)) for name in list(parts)}

    def _columns(self, table: str, events: list[Event]) -> Columns:
        start, length = _nanoseconds(events), np.array([event.dur for event in events], float) * 1000
        is_timed = (start != NO_TIME) & (np.abs(length) < 1e18)
        columns = {"start": start, "end": np.where(is_timed, start + _whole(length, is_timed), NO_TIME)}
        columns["thread"] = self.threads.codes(map(attrgetter("pid", "tid"), events))
        if table == "operators":
            return columns | self._of_operators(events)
        columns["label"] = self.labels[table].codes([event.name or "" for event in events])
        of_args: dict[str, Callable[[list[Event]], Columns]] = {
            **dict.fromkeys(("kernels", "copies", "memsets"), self._of_operations),
            "calls": lambda own: _integers(_args(own, CallArgs), *CallArgs.__struct_fields__),
            "syncs": lambda own: _integers(_args(own, SyncArgs), *SyncArgs.__struct_fields__),
            "allocations": _of_allocations,
        }
        return columns | (of_args[table](events) if table in of_args else {})

    def _of_operators(self, events: list[Event]) -> Columns:
        args = _args(events, OperatorArgs)
        inputs = (map(bytes, map(attrgetter(name), args)) for name in ("shapes", "dtypes", "values", "strides"))
        return _integers(args, "sequence", "forward_thread") | {
            "label": self.labels["operators"].codes(zip([event.name or "" for event in events], *inputs, strict=True)),
            "stack": self.stacks.codes([own.stack or "" for own in args]),
        }

    def _of_operations(self, events: list[Event]) -> Columns:
        args = _args(events, GpuArgs)
        collectives = (
            own.collective and (own.collective, own.group, bytes(own.group_ranks), *_SIZES(own)) for own in args
        )
        return _integers(args, "correlation", "device", "stream", "bytes") | {
            "shape": self.shapes.codes(map(attrgetter("grid", "block", "registers", "shared_bytes"), args)),
            "collective": self.collectives.codes(collectives),
        }


def _of_allocations(events: list[Event]) -> Columns:
    args = _args(events, MemoryArgs)
    known = _integers(args, "device_type", "gpu", "allocated", "reserved")
    return known | _integers(args, "address", "bytes", otherwise=0)


def _args(events: list[Event], shape: Any) -> list[Any]:
    texts = b",".join([event.args for event in events])
    return [own or shape() for own in msgspec.json.decode(b"[%b]" % texts, type=list[shape | None], strict=False)]


def _integers(args: list[Any], *names: str, otherwise: int = NONE) -> Columns:
    def integer(value: object) -> int:
        return int(str(value)) if str(value).isdecimal() and len(str(value)) < 19 else otherwise

    columns = {}
    for name in names:
        values = [otherwise if value is None else value for value in map(attrgetter(name), args)]
        try:
            columns[name] = np.array(values, np.int64)
        except (ValueError, OverflowError):  # a word, or a pointer
            columns[name] = np.array(list(map(integer, values)), np.int64)
    return columns


def _whole(values: Column, is_known: Column) -> Column:
    whole: Column = np.rint(np.where(is_known, values, 0)).astype(np.int64)
    return whole


def _nanoseconds(events: list[Event]) -> Column:
    """Exact, since the microseconds are read as decimals and not as floats."""
    if not events:
        return np.zeros(0, np.int64)
    texts = pc.split_pattern(pa.array([b",".join([event.ts for event in events]).decode()]), ",").flatten()
    if len(texts) != len(events):
        raise msgspec.ValidationError("A time is no number")
    is_number = pc.match_substring_regex(texts, r'^"?-?\d{1,16}(\.\d{1,20})?([eE][-+]?[01]?\d)?"?$')
    numbers = pc.if_else(is_number, pc.ascii_trim(texts, '"'), "0")
    # A decimal is stored as an integer of 128 bits, whose lower half comes first.
    exact = pc.round(numbers.cast(pa.decimal128(38, 20), safe=False), 3).cast(pa.decimal128(38, 3))
    nanoseconds = np.frombuffer(exact.buffers()[1], np.int64)[: 2 * len(events) : 2]
    return np.where(is_number.to_numpy(zero_copy_only=False), nanoseconds, NO_TIME)
