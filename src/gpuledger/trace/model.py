"""A capture as typed tables, the same whichever format it came from. Times are nanoseconds on the trace's clock."""

import re
from dataclasses import dataclass, field
from enum import IntFlag, auto

import numpy as np
import pyarrow as pa

from gpuledger.columns.grouping import EARLIEST
from gpuledger.columns.table import Bool, Column, Float32, Int8, Int32, Int64, Table, Text, optional
from gpuledger.formats.analysis import Figures, Kernel, ResultWarning, Transfer
from gpuledger.trace.code import Allocations, Code

KERNEL, TRANSFER, MEMSET, GRAPH = range(4)
KINDS = ("kernel", "transfer", "memset", "graph")
# The `direction` and memory columns index these. Unified-memory migrations come last.
DIRECTIONS = (
    *("unknown", "HtoD", "DtoH", "HtoA", "AtoH", "AtoA", "AtoD", "DtoA", "DtoD", "HtoH", "PtoP"),
    *("UnifiedHtoD", "UnifiedDtoH", "UnifiedDtoD"),
)
MEMORY_KINDS = ("pageable", "pinned", "device", "array", "managed", "device_static", "managed_static", "unknown")
UNKNOWN_DIRECTION, FIRST_UNIFIED_DIRECTION = DIRECTIONS.index("unknown"), DIRECTIONS.index("UnifiedHtoD")
PAGEABLE, UNKNOWN_MEMORY = MEMORY_KINDS.index("pageable"), MEMORY_KINDS.index("unknown")

NONE = -1  # in a column that refers to another table, or that may be unknown
NO_TIME = EARLIEST - 1  # only while reading
# How a range was made. One that is handed over is a start/end range that another thread ended.
PUSH_POP, START_END, HANDED_OVER = range(3)
# Why unified memory moved.
UNKNOWN_CAUSE, PREFETCH, PAGE_FAULT, EVICTION = range(4)
# What a host thread did besides its CUDA calls. The driver loads code, and waits for room in its queue, inside a call.
# In a PEER_CALL, as of MPI, it exchanges data with other processes. STARTING is that library's own start.
OS_CALL, PROFILER, LOADING, QUEUE_FULL, PEER_CALL, STARTING = range(6)
NO_MESSAGE, SENDS, RECEIVES = range(3)
# The legacy default stream takes turns with the blocking ones.
BLOCKING_STREAM, DEFAULT_STREAM = range(2)
MOST_ROWS = 200_000_000


class CallKind(IntFlag):
    """A call can be of several kinds. The values are stored, so add new ones at the end."""

    KERNEL_LAUNCH = auto()
    GRAPH_LAUNCH = auto()
    COPY = auto()
    ASYNC = auto()
    MEMSET = auto()
    DEVICE_SYNC = auto()
    STREAM_SYNC = auto()
    EVENT_SYNC = auto()
    QUERY = auto()  # whether a stream or an event is done
    EVENT_RECORD = auto()
    STREAM_WAIT = auto()  # for an event
    MAY_WAIT = auto()  # for all queued work, though its name does not say so
    DEVICE_FREE = auto()
    ALLOCATION = auto()
    CODE_LOADING = auto()
    CONTEXT_CREATION = auto()
    GRAPH_BUILDING = auto()
    SET_UP = auto()
    PREFETCH = auto()
    CAPTURE_BEGIN = auto()  # of a graph
    CAPTURE_END = auto()
    HOST_CALLBACK = auto()
    MODULE_LOAD = auto()
    EVENT_TIME = auto()  # between two events

    LAUNCH = KERNEL_LAUNCH | GRAPH_LAUNCH | COPY | MEMSET
    SYNC = DEVICE_SYNC | STREAM_SYNC | EVENT_SYNC


@dataclass(frozen=True, eq=False)
class Processes(Table):
    """By host and pid. Hosts are numbered from 0; each has pids and device numbers of its own."""

    host: Int32
    pid: Int64
    rank: Int32  # in a distributed job; NONE where the source does not say


@dataclass(frozen=True, eq=False)
class Threads(Table):
    """By process and tid."""

    process: Int32
    tid: Int64


@dataclass(frozen=True, eq=False)
class Devices(Table):
    """The GPUs that ran anything, by host and number."""

    host: Int32
    number: Int64
    name: Text  # empty if unknown
    sm_count: Int32 = optional(0)  # 0 if unknown
    compute_capability: Int32 = optional(0)  # 86 for 8.6; 0 if unknown
    copy_engines: Int32 = optional(0)  # 0 if unknown


@dataclass(frozen=True, eq=False)
class Kernels(Table):
    name: Text
    short_name: Text


@dataclass(frozen=True, eq=False)
class Shapes(Table):
    """Launch configurations. One with a grid of 0 was not recorded."""

    grid_x: Int32
    grid_y: Int32
    grid_z: Int32
    block_x: Int32
    block_y: Int32
    block_z: Int32
    registers: Int32
    static_shared_bytes: Int32
    dynamic_shared_bytes: Int32


@dataclass(frozen=True, eq=False)
class Operations(Table):
    """What ran on a GPU, in time order."""

    kind: Int8
    start: Int64
    end: Int64
    process: Int32
    device: Int32
    stream: Int64
    correlation: Int64  # shared with the call that launched it, and unique only within a process; 0 if none
    kernel: Int32
    shape: Int32
    bytes: Int64
    count: Int32  # 1, or the copies in a batch
    direction: Int8
    src_memory: Int8
    dst_memory: Int8
    migration_cause: Int8 = optional(UNKNOWN_CAUSE)
    node: Int32 = optional(NONE)  # in GraphNodes, if it ran as part of a graph whose capture was recorded
    has_size: Bool = optional(True)  # if not, `bytes` is 0 and means unknown

    def is_pageable(self) -> Column:
        """For each, whether it copies from or to pageable host memory."""
        chosen: Column = (self.src_memory == PAGEABLE) | (self.dst_memory == PAGEABLE)
        return chosen


@dataclass(frozen=True, eq=False)
class Calls(Table):
    """CUDA API calls, each once, in time order."""

    start: Int64
    end: Int64
    thread: Int32
    correlation: Int64
    name: Int32  # a position in `call_names`
    result: Int32
    stack: Int32  # an id in StackFrames, or NONE


@dataclass(frozen=True, eq=False)
class CallNames(Table):
    name: Text
    kind: Int32  # CallKind's flags

    def are(self, kind: CallKind) -> Column:
        """For each name, whether it has any of these kinds."""
        has_kind: Column = self.kind & kind.value != 0
        return has_kind


@dataclass(frozen=True, eq=False)
class Orderings(Table):
    """The stream and event of the calls that wait, query or record. Ids hold within a process; NONE is unknown."""

    process: Int32
    correlation: Int64
    stream: Int64
    event: Int64
    record: Int64  # shared by one recording of an event and the waits for it


@dataclass(frozen=True, eq=False)
class CollectiveFacts(Table):
    """What a framework says of the NCCL kernels that it launched. 0 is unknown."""

    process: Int32
    correlation: Int64
    kind: Int8  # a position in COLLECTIVES
    communicator: Int64
    size: Int32  # the communicator's number of ranks
    bytes: Int64


@dataclass(frozen=True, eq=False)
class Streams(Table):
    """Those that are known to take turns. Any other stream runs freely."""

    process: Int32
    stream: Int64
    kind: Int8  # BLOCKING_STREAM or DEFAULT_STREAM


@dataclass(frozen=True, eq=False)
class Ranges(Table):
    """NVTX ranges, or PyTorch's annotations, in no particular order."""

    start: Int64
    end: Int64
    thread: Int32  # the one that began it
    name: Int32  # a position in `range_names`
    style: Int8  # PUSH_POP, START_END or HANDED_OVER
    is_cut: Bool  # still open when the capture stopped, which is then its `end`
    payload: Text = optional("")  # a number in decimal, JSON, or bytes in hexadecimal; empty if it has none


@dataclass(frozen=True, eq=False)
class GraphNodes(Table):
    """When, and by which thread, each node of a CUDA graph was captured."""

    time: Int64
    thread: Int32


@dataclass(frozen=True, eq=False)
class HostEvents(Table):
    """On the threads that called CUDA or MPI, in time order. A wait for several messages has a row for each."""

    kind: Int8  # OS_CALL, PROFILER, LOADING, QUEUE_FULL, PEER_CALL or STARTING
    start: Int64
    end: Int64
    thread: Int32
    name: Text
    # Of a PEER_CALL. Digests are the same in every report of a job, and 0 if unknown.
    collective: Int8 = optional(0)  # a position in COLLECTIVES
    message: Int8 = optional(NO_MESSAGE)  # or SENDS, or RECEIVES
    group: Int64 = optional(0)  # a digest of the communicator; for a message, also of its sender and receiver

    def are_named(self, pattern: re.Pattern[str]) -> Column:
        return np.isin(self.name, [name for name in set(self.name) if pattern.match(name)])


@dataclass(frozen=True, eq=False)
class GpuSamples(Table):
    """By device and time. Each is a percentage, over the time since the last sample; NaN where it was not sampled."""

    device: Int32
    time: Int64
    sm_active: Float32
    tensor_active: Float32
    dram_read: Float32
    dram_write: Float32


@dataclass(frozen=True, eq=False)
class StackFrames(Table):
    """By stack, innermost frame first."""

    stack: Int64
    symbol: Text
    module: Text


@dataclass(frozen=True, eq=False)
class ChildMarks(Table):
    """Kernels launched from the device, as reported by cuda_targets/device_marks.py, in time order."""

    time: Int64
    thread: Int32
    name: Text
    parent: Text
    offset_ns: Int64  # from the parent's start
    duration_ns: Int64


@dataclass(frozen=True)
class Capabilities:
    """What the source could record. Where it could not, an empty table means unknown, and not zero."""

    operations: bool
    calls: bool
    every_range: bool  # start/end ranges as well as push/pop ones
    orderings: bool = False  # and the kinds of streams


@dataclass(frozen=True)
class ReferenceTotal:
    """A total that the profiler worked out itself, to check ours against."""

    report: str
    kind: str  # kernel or transfer
    unit: str  # count, ns or bytes
    value: int


@dataclass(frozen=True)
class Summary:
    """Whole-capture figures, from a source that has no row for each operation."""

    totals: Figures
    kernels: list[Kernel]
    transfers: list[Transfer]


@dataclass(frozen=True)
class Origin:
    """Where and when a report was made, as far as it says. Names are digests, which serve only to compare reports."""

    started_ns: int | None = None  # since 1970, by its host's clock
    rank: int | None = None  # this and `size` are the launcher's
    size: int | None = None
    world: int | None = None  # the NCCL communicator that its processes' ranks come from, if they do
    world_size: int | None = None
    host: str | None = None
    job: dict[str, str] = field(default_factory=dict)
    gpus: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Source:
    """What a trace says about itself."""

    capabilities: Capabilities
    profiler: str = "nsys"
    torch_version: str | None = None
    steps: str | None = None  # a pattern for the ranges that the profiler itself made of the iterations
    also_traced: list[str] | None = None  # what costs the program time to record, beyond CUDA and ranges
    is_code_borrowed: bool = False  # shapes, modules, frames and allocations are those of a further run
    warnings: list[ResultWarning] = field(default_factory=list)
    reference_totals: list[ReferenceTotal] = field(default_factory=list)
    summary: Summary | None = None
    cut_off_events: int = 0  # the few that the capture's stop left without an end, and that are not in the trace
    joins: list[int] = field(default_factory=list)  # the times at which one report of a capture follows another
    synthetic: bool = False
    exported_by: str | None = None
    captured_at: str | None = None
    driver: str | None = None
    cuda: str | None = None
    origin: Origin = field(default_factory=Origin)


@dataclass(frozen=True)
class Trace:
    source: Source
    processes: Processes
    threads: Threads
    devices: Devices
    operations: Operations
    kernels: Kernels
    shapes: Shapes
    calls: Calls
    call_names: CallNames
    ranges: Ranges
    range_names: pa.ChunkedArray  # in Arrow, since there can be millions
    stack_frames: StackFrames
    child_marks: ChildMarks
    graph_nodes: GraphNodes = field(default_factory=GraphNodes.from_rows)
    host_events: HostEvents = field(default_factory=HostEvents.from_rows)
    gpu_samples: GpuSamples = field(default_factory=GpuSamples.from_rows)
    orderings: Orderings = field(default_factory=Orderings.from_rows)
    streams: Streams = field(default_factory=Streams.from_rows)
    code: Code = field(default_factory=Code)
    allocations: Allocations = field(default_factory=Allocations.from_rows)
    collective_facts: CollectiveFacts = field(default_factory=CollectiveFacts.from_rows)
    last_error: str = ""  # the program's own, if no GPU work was recorded. It is for the terminal, and in no ledger
