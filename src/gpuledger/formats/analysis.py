"""The shape of analysis.json. Times are integer nanoseconds and sizes integer bytes; null means unknown."""

from typing import Any, Literal, NotRequired

from typing_extensions import TypedDict  # pydantic needs this one on Python 3.11

SCHEMA_VERSION = 1
Status = Literal["gpu", "cpu_only", "gpu_activity_missing", "gpu_not_traced"]
# With these, GPU figures are no measurements.
WITHOUT_GPU_DATA = ("gpu_activity_missing", "gpu_not_traced")
# The warnings by which a reader says that a trace could not have shown GPU work.
NOT_TRACED_WARNINGS = ("gpu_not_traced", "no_cuda_events")


class ResultWarning(TypedDict):
    code: str
    message: str


class Figures(TypedDict):
    """Null where the GPU was not traced, or the input was CSV summaries that do not hold the figure."""

    kernel_count: int | None
    cumulative_kernel_ns: int | None
    transfer_count: int | None
    transfer_bytes: int | None
    cumulative_transfer_ns: int | None
    memset_count: int | None
    cumulative_memset_ns: int | None
    graph_count: int | None
    cumulative_graph_ns: int | None
    gpu_busy_ns: int | None


class Shape(TypedDict):
    grid: list[int]
    block: list[int]
    registers: int
    static_shared_bytes: int
    dynamic_shared_bytes: int
    count: int
    cumulative_ns: int


class Stack(TypedDict):
    """Innermost frame first. In the pipeline, count and time are those of the separate backtrace run."""

    frames: list[str]
    count: int
    cumulative_ns: int


class Kernel(TypedDict):
    """Shapes and stacks are given for the whole capture, not for each scope."""

    name: str
    short_name: str
    count: int
    cumulative_ns: int
    min_ns: int | None
    median_ns: int | None
    max_ns: int | None
    shapes: NotRequired[list[Shape]]
    stacks: NotRequired[list[Stack]]


class Transfer(TypedDict):
    direction: str
    src_memory: str
    dst_memory: str
    count: int
    bytes: int | None
    cumulative_ns: int | None
    bytes_per_second: int | None
    min_bytes: int | None
    median_bytes: int | None
    p95_bytes: int | None
    max_bytes: int | None


class Projection(TypedDict):
    projected_ns: int
    op_count: int


class HostCosts(TypedDict):
    """A blocking copy is also a launch, so its time is in both `launch_ns` and `blocking_copy_ns`."""

    launch_count: int
    launch_ns: int
    median_kernel_ns: int | None
    median_queue_delay_ns: int | None
    sync_count: int
    sync_ns: int
    blocking_copy_ns: int


class Idle(TypedDict):
    not_launched_ns: int
    after_sync_ns: int
    queued_ns: int
    unknown_ns: int


class Window(TypedDict):
    """From the first operation after warm-up to the last. `busy_ns + idle_ns == window_ns`."""

    window_ns: int
    busy_ns: int
    idle_ns: int
    by_cause: Idle


class PerIteration(TypedDict):
    """Means over the measured iterations, the time between them included."""

    kernel_count: float
    transfer_count: float
    transfer_bytes: float
    memset_count: float
    graph_count: float
    cumulative_kernel_ns: int
    host_ns: int
    projected_ns: int
    blocked_ns: int


class Scope(TypedDict):
    """`self`, `self_idle_ns`, `kernels` and `transfers` are this very path's; the rest includes its descendants."""

    path: list[str]
    instances: int
    host_ns: int
    gpu_projection: Projection | None
    self: Figures
    total: Figures
    followed_count: int
    stream_count: int
    host: HostCosts
    idle: Idle
    self_idle_ns: int
    per_iteration: PerIteration | None
    kernels: list[Kernel]
    transfers: list[Transfer]


class Iteration(TypedDict):
    """`elapsed_ns` runs until host and GPU have both finished. `between_ns` is the host's time since the last one."""

    index: int
    pid: int
    warmup: bool
    start_ns: int
    host_ns: int
    elapsed_ns: int
    between_ns: int | None
    period_ns: int | None
    gpu_projection: Projection | None
    total: Figures


class Summary(TypedDict):
    min: int
    median: int
    mean: int
    p95: int
    max: int


class IterationSummary(TypedDict):
    """The summaries leave warm-up out."""

    measured: int
    warmup: int
    elapsed_ns: Summary | None
    between_ns: Summary | None
    period_ns: Summary | None
    host_ns: Summary | None
    projected_ns: Summary | None
    op_count: Summary | None
    kernel_count: Summary | None
    transfer_count: Summary | None


class Process(TypedDict):
    pid: int
    total: Figures
    iteration_summary: IterationSummary | None


class Device(TypedDict):
    id: int
    name: str | None
    total: Figures
    window: Window | None


class Finding(TypedDict):
    """`gain_ns` is an upper bound on the saving. Findings can overlap, so gains must not be added."""

    code: str
    path: list[str]
    message: str
    gain_ns: int
    evidence: dict[str, int | float]
    threshold: dict[str, int | float]
    next_step: str


class UnexplainedWait(TypedDict):
    path: list[str]
    count: int
    unexplained_ns: int


class DeviceLaunched(TypedDict):
    """Timed by the kernel's own marks, and in no other figure."""

    path: list[str]
    name: str
    parent: str
    count: int
    approximate: Literal[True]
    approximate_ns: int


class Metric(TypedDict):
    name: str
    unit: str
    value: float | None


class Measured(TypedDict):
    name: str
    metrics: list[Metric]


class ScopeMetrics(TypedDict):
    """From Nsight Compute, in a run of its own."""

    path: list[str]
    replay: str
    covers: Literal["whole range", "kernel"]
    results: list[Measured]
    error: str | None


class Check(TypedDict):
    kind: Literal["balance", "nsys", "expectation"]
    subject: str
    expected: str
    actual: str
    passed: bool


class Bar(TypedDict):
    start_ns: int
    end_ns: int
    label: str


class Lane(TypedDict):
    name: str
    on_gpu: bool
    bars: list[Bar]


class Timeline(TypedDict):
    """A sketch for the picture: short ranges are left out, and operations close together are joined."""

    title: str
    length_ns: int
    lanes: list[Lane]


class Gpu(TypedDict):
    name: str
    sm_clock_mhz: NotRequired[int | None]
    max_sm_clock_mhz: NotRequired[int | None]
    memory_clock_mhz: NotRequired[int | None]
    other_processes: NotRequired[int | None]


class TraceFile(TypedDict):
    name: str
    sha256: str


class Provenance(TypedDict):
    """What the capture did not record, as for an imported trace, is null."""

    gpuledger_version: str
    synthetic: bool
    reproduce: str
    traces: list[TraceFile]
    workload: str | None
    device: str | None
    command: list[str] | None
    warmup: NotRequired[list[str]]  # only for a server
    load: NotRequired[list[str]]
    environment: dict[str, str] | None
    git_commit: str | None
    git_dirty: bool | None
    source_digests: dict[str, str] | None
    config_digest: str | None
    capture_key: str | None
    captured_at: str | None
    nsys_version: str | None
    nsys_flags: list[str] | None
    exported_by: str | None
    gpus: list[Gpu]
    driver: str | None
    cuda: str | None
    job: dict[str, str] | None
    profiled_wall_ns: int | None
    unprofiled_wall_ns: int | None


class RunSummary(TypedDict):
    """One of a target's repeats. `analysis` is relative to this file's folder."""

    analysis: str
    median_iteration_ns: int | None
    span_ns: int | None
    profiled_wall_ns: int | None
    unprofiled_wall_ns: int | None


class Analysis(TypedDict):
    """What one capture did on the GPU. Times are integer nanoseconds and sizes integer bytes; null means unknown."""

    schema_version: Literal[1]
    status: Status
    warnings: list[ResultWarning]
    findings: list[Finding]
    provenance: Provenance
    settings: dict[str, Any]
    span_ns: int | None
    totals: Figures
    unattributed: Figures
    unattributed_by_reason: dict[str, Figures]
    followed: Figures
    host: HostCosts
    window: Window | None
    unattributed_idle_ns: int
    per_iteration: PerIteration | None
    iteration_summary: IterationSummary | None
    suggested_iteration: str | None
    runs: list[RunSummary]
    checks: list[Check]
    processes: list[Process]
    devices: list[Device]
    kernels: list[Kernel]
    transfers: list[Transfer]
    scopes: list[Scope]
    iterations: list[Iteration]
    device_launched: list[DeviceLaunched]
    unexplained_waits: list[UnexplainedWait]
    metrics: list[ScopeMetrics]
    timeline: Timeline | None


FIGURES = tuple(Figures.__annotations__)
COUNTS = ("kernel_count", "transfer_count", "memset_count", "graph_count")


def figure(record: Any, name: str) -> int:
    """A figure chosen at run time, with unknown as 0. For ordering and layout, never for showing."""
    return record[name] or 0 if record else 0


def operation_count(figures: Figures) -> int:
    return sum(figure(figures, name) for name in COUNTS)


def failed_checks(analysis: Analysis) -> list[Check]:
    return [check for check in analysis["checks"] if not check["passed"]]


def bytes_per_second(byte_count: int | None, nanoseconds: int | None) -> int | None:
    return min(byte_count * 10**9 // nanoseconds, 2**63 - 1) if byte_count is not None and nanoseconds else None


def title(analysis: Analysis) -> str:
    provenance = analysis["provenance"]
    if provenance["workload"]:
        return f"{provenance['workload']}/{provenance['device']}"
    return provenance["traces"][0]["name"] if provenance["traces"] else "trace"
