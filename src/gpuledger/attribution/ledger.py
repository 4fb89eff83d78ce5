"""The ledger: a trace's tables, with a scope and an iteration for everything. It holds all that an analysis may ask."""

from collections.abc import Collection
from copy import copy
from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np

from gpuledger.attribution.code.tables import BookedAllocations, Modules, NestedCalls, Sources
from gpuledger.attribution.nesting import Axis
from gpuledger.attribution.scopes import ScopeTree
from gpuledger.columns.grouping import sum_by
from gpuledger.columns.table import Bool, Column, Int8, Int32, Int64, Table, Text, optional
from gpuledger.columns.trees import ROOT
from gpuledger.trace.code import Functions, HostSpans, Operators
from gpuledger.trace.model import (
    NONE,
    CallNames,
    Calls,
    Devices,
    GpuSamples,
    HostEvents,
    Kernels,
    Operations,
    Orderings,
    Processes,
    Shapes,
    Source,
    StackFrames,
    Streams,
    Threads,
)

# With more ranges, calls and operations than this, an analysis saves memory where it would otherwise save time.
MANY_EVENTS = 4_000_000


@dataclass(frozen=True, eq=False, kw_only=True)
class BookedOperations(Operations):
    launch: Int32  # the call that launched it, or NONE
    timed: Bool  # whether `start` and `end` are valid
    duration: Int64  # 0 if they are not
    scope: Int32
    iteration: Int32  # or NONE
    followed: Bool  # whether it was booked under another thread's ranges
    operator_call: Int32 = optional(ROOT)  # the innermost around its launch
    module: Int32 = optional(ROOT)
    source: Int32 = optional(ROOT)


@dataclass(frozen=True, eq=False)
class BookedCalls(Calls):
    """Only calls that launch or wait are placed. The others have the root scope."""

    wait: Int8  # NO_WAIT, SYNC or BLOCKING_COPY
    scope: Int32
    iteration: Int32  # or NONE
    leader: Int32  # the thread that it was booked under, if not its own; else NONE


@dataclass(frozen=True, eq=False)
class BookedRanges(Table):
    """The range instances that are not hidden, by thread and start. Row 0 is a root that contains them all."""

    start: Int64
    end: Int64
    thread: Int32
    parent: Int32  # the innermost range that contains it, on its own thread
    scope: Int32
    payload: Text = optional("")

    def outermost(self) -> Column:
        """The rows that lie in no range but the root."""
        return np.flatnonzero(self.parent == ROOT)[1:]


@dataclass(frozen=True, eq=False)
class Visits(Table):
    """The instances of scopes: a range, entered through one particular chain of ranges. Row 0 is the root."""

    scope: Int32
    iteration: Int32  # or NONE
    thread: Int32
    start: Int64  # from here to `end`, all ranges of the chain are open
    end: Int64
    gpu_start: Int64  # of the operations launched inside. With none, it lies after `gpu_end`
    gpu_end: Int64

    def projected_ns(self) -> Column:
        lengths: Column = np.zeros(len(self), np.int64)
        np.subtract(self.gpu_end, self.gpu_start, out=lengths, where=self.gpu_end >= self.gpu_start)
        return lengths


@dataclass(frozen=True, eq=False)
class Iterations(Table):
    """By process and start."""

    process: Int32
    thread: Int32
    start: Int64
    end: Int64
    index: Int64  # within its process
    warmup: Bool
    family: Text = optional("")  # its range's name, with N for each number


@dataclass(frozen=True, eq=False)
class ChildKernels(Table):
    """Kernels launched from the device, timed by their own marks."""

    name: Text
    parent: Text
    thread: Int32
    scope: Int32
    iteration: Int32  # or NONE
    device: Int32  # NONE if the parent was not recorded, and then `start` is unknown too
    start: Int64
    approximate_ns: Int64


@dataclass(frozen=True, eq=False)
class NcclLaunches(Table):
    """What NCCL's payloads say of its kernels, by operation. 0 is unknown."""

    operation: Int32
    kind: Int8  # a position in COLLECTIVES
    communicator: Int64
    party: Int64  # for sends and receives, a digest of the ranks that take part
    size: Int32  # the communicator's number of ranks
    bytes: Int64


@dataclass(frozen=True, eq=False)
class Names(Table):
    name: Text


@dataclass(frozen=True)
class RangeCounts:
    """What attribution met among the recorded ranges, for the warnings."""

    recorded: int
    unclosed: int
    inverted: int
    nested_iterations: int
    cut_iterations: int = 0
    interleaved: int = 0
    handed_over_left_out: int = 0
    never_popped: int = 0
    open_families: list[str] = field(default_factory=list)  # as `name_family` gives them


@dataclass(frozen=True)
class LoopSearch:
    """What `find_iterations` came to. With no `pattern`, the iterations are inferred and have no range of their own."""

    found_in: Literal["ranges", "launches"] | None = None
    pattern: str | None = None
    why_not: str | None = None
    found_warmup: int = 0  # the most iterations of a process that were set apart for being slow

    @property
    def is_inferred(self) -> bool:
        return self.found_in is not None and self.pattern is None


@dataclass(frozen=True)
class Ledger:
    source: Source
    axis: Axis
    range_counts: RangeCounts
    processes: Processes
    threads: Threads
    devices: Devices
    operations: BookedOperations
    kernels: Kernels
    shapes: Shapes
    calls: BookedCalls
    call_names: CallNames
    stack_frames: StackFrames
    ranges: BookedRanges
    range_names: Names  # sorted, as recorded but without counters; for suggestions
    visits: Visits
    scopes: ScopeTree
    iterations: Iterations
    child_kernels: ChildKernels
    host_events: HostEvents
    gpu_samples: GpuSamples
    orderings: Orderings
    streams: Streams
    nccl_launches: NcclLaunches = field(default_factory=NcclLaunches.from_rows)
    # Each of these is empty where the trace does not say.
    operators: Operators = field(default_factory=Operators.from_rows)
    operator_calls: NestedCalls = field(default_factory=NestedCalls.from_rows)
    modules: Modules = field(default_factory=Modules.from_rows)
    module_calls: NestedCalls = field(default_factory=NestedCalls.from_rows)
    sources: Sources = field(default_factory=Sources.from_rows)
    source_calls: NestedCalls = field(default_factory=NestedCalls.from_rows)
    functions: Functions = field(default_factory=Functions.from_rows)
    python_calls: HostSpans = field(default_factory=HostSpans.from_rows)
    allocations: BookedAllocations = field(default_factory=BookedAllocations.from_rows)
    loop: LoopSearch = LoopSearch()
    is_excerpt: bool = False  # it covers only the time from `from_ns` to `to_ns`
    meeting_kernels: frozenset[str] = frozenset()  # collectives by their behaviour. It takes all ranks to tell

    @property
    def is_large(self) -> bool:
        return len(self.ranges) + len(self.calls) + len(self.operations) > MANY_EVENTS

    def release(self) -> None:
        """Frees the columns that can be read again, as a stored ledger's can. For the end of a step."""

    def with_ranks(self, ranks: Column) -> "Ledger":
        """As its job numbers its processes. Tables that are read on first use stay unread."""
        ledger = copy(self)
        vars(ledger)["processes"] = replace(self.processes, rank=ranks)
        return ledger

    def with_meeting_kernels(self, names: Collection[str]) -> "Ledger":
        ledger = copy(self)
        vars(ledger)["meeting_kernels"] = frozenset(names)
        return ledger

    def operator_of(self, calls: Column) -> Column:
        """For each of these operator calls, its row in `operators`; NONE for the root."""
        return np.where(calls == ROOT, NONE, self.operator_calls.label_of(calls))

    def entered_in_iterations(self) -> Column:
        """For each scope, whether any iteration enters it."""
        return sum_by(self.visits.scope, self.visits.iteration != NONE, len(self.scopes)) > 0

    def is_named(self, kernels: Collection[str]) -> Column:
        """For each operation, whether it is a kernel with one of these full names."""
        is_named: Column = np.array([*(name in kernels for name in self.kernels.name), False])
        return is_named[self.operations.kernel]

    def launched_by(self, operators: Collection[str]) -> Column:
        """For each operation, whether its operator has one of these names."""
        is_named: Column = np.array([*(name in operators for name in self.operators.name), False])
        return is_named[self.operator_of(self.operations.operator_call)]

    @property
    def has_shapes(self) -> bool:
        return bool((self.operators.shapes != "").any())

    def process_of(self, thread: Column) -> Column:
        """The roots of `ranges` and `visits` have no thread, and so no process."""
        process: Column = np.append(self.threads.process, np.int32(NONE))[thread]
        return process
