"""The shape of analysis.json. Times are integer nanoseconds and sizes integer bytes; null means unknown.

These are TypedDicts and not models, so that a million scopes need not each be validated on the way out.
"""

from typing import Any, Literal, NotRequired

from typing_extensions import TypedDict  # pydantic needs this one on Python 3.11

from gpuledger.formats.code import Memory, Operator, Roofline, Source, SourceLine
from gpuledger.formats.communication import Communication, Job, Outlier, ProcessCommunication, Split, WholeCommunication
from gpuledger.formats.critical_path import CriticalPath, Step

ScopePath = tuple[str, ...]  # a scope's `path`, as a key
SCHEMA_VERSION = 1
Status = Literal["gpu", "cpu_only", "gpu_activity_missing", "gpu_not_traced"]
Phase = Literal["before_loop", "loop", "after_loop", "whole"]
Marked = Literal["operations", "host", "idle", "rank"]
# With these, GPU figures are no measurements.
WITHOUT_GPU_DATA = ("gpu_activity_missing", "gpu_not_traced")
# The findings that are made at most once, wherever their time lies.
OF_THE_WHOLE_RUN = (
    *("startup_cost", "kernel_bound", "transfer_bound", "layout_conversion", "no_tensor_cores", "small_grid"),
    *("unstable_iterations", "serial_gpus", "straggler", "exposed_communication"),
    *("full_precision", "unfused_kernels", "pipeline_bubble", "shared_gpu", "drift"),
)
# These name no fault. They suppose a speed-up: to a share of the roofline where that is known, and else of two.
SUPPOSED_SPEED_UPS = ("kernel_bound", "transfer_bound")
# The warnings by which a reader says that a trace could not have shown GPU work.
NOT_TRACED_WARNINGS = ("gpu_not_traced", "no_cuda_events")
CALLS_LANE = "CUDA calls"  # of a timeline
_TITLES = {
    "startup_cost": "Start-up cost",
    "kernel_bound": "GPU bound",
    "layout_conversion": "Layout conversions",
    "no_tensor_cores": "Tensor cores unused",
    "serial_gpus": "GPUs take turns",
    "shared_gpu": "Shared GPU",
    "launch_latency": "Bound by launch latency",
}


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
    """Labels, shapes and stacks are given for the whole capture, not for each scope."""

    name: str
    short_name: str
    count: int
    cumulative_ns: int
    min_ns: int | None
    median_ns: int | None
    max_ns: int | None
    category: NotRequired[str]
    label: NotRequired[str]  # short, and unique within the capture
    shapes: NotRequired[list[Shape]]
    stacks: NotRequired[list[Stack]]
    settled_ns: NotRequired[int]  # its cumulative time in one settled iteration


class Category(TypedDict):
    name: str
    kernel_count: int
    cumulative_kernel_ns: int


class Call(TypedDict):
    """Of a CUDA API function. `waiting_ns` is the part of `host_ns` in syncs, blocking copies and on a full queue."""

    name: str
    count: int
    host_ns: int
    max_ns: int
    waiting_ns: int


class Activity(TypedDict):
    """Means of nsys's samples, in percent of the GPU's peak. If `coarse`, they tell more of the work around it."""

    sm_active: float | None
    tensor_active: float | None
    dram_read: float | None
    dram_write: float | None
    sample_count: int
    coarse: bool


class GpuMetrics(Activity):
    sample_interval_ns: int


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
    queue_full_ns: NotRequired[int]  # launch calls waited this long for room in the queue; it is not in `launch_ns`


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


class Steady(TypedDict):
    """What is left of the window without start-up, summed over devices. Findings are about this."""

    window_ns: int
    busy_ns: int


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


class Settled(TypedDict):
    """The same without each process's first measured iteration, and any slow ones after it: what one more would add."""

    kernel_count: float
    transfer_count: float
    transfer_bytes: float
    host_ns: int
    projected_ns: int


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
    categories: NotRequired[list[Category]]
    gpu_metrics: NotRequired[Activity]
    settled: NotRequired[Settled | None]
    in_iterations: NotRequired[bool]  # false for a scope around, between or outside the iterations
    communication: NotRequired[Communication]


# `class` cannot be a field's name. `self`, `self_host_ns` and `settled_ns` are its own; the rest has its descendants.
# Backward work counts for the module of its forward call.
Module = TypedDict(
    "Module",
    {
        "path": list[str],
        "class": str | None,
        "count": int,
        "host_ns": int,
        "self_host_ns": int,
        "self": Figures,
        "total": Figures,
        "backward_kernel_ns": int,
        "settled_ns": NotRequired[int],
    },
)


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
    categories: NotRequired[list[Category]]
    kind: NotRequired[str]  # only where there are several
    inferred: NotRequired[Literal[True]]  # it has no range of its own
    rank: NotRequired[int]
    communication: NotRequired[Communication]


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


class IterationKind(TypedDict):
    name: str
    summary: IterationSummary


class Loop(TypedDict):
    """What `find_iterations` came to. Inferred iterations have no range, and so no `pattern`."""

    found_in: Literal["ranges", "launches"] | None
    pattern: str | None
    inferred: bool


class Rename(TypedDict):
    """A rule for `scopes: {rename: ...}` that would make one scope of ranges whose names differ only in numbers."""

    pattern: str
    name: str
    name_count: int
    instances: int
    host_ns: int


class HostActivity(TypedDict):
    """Something that the host did. A one-off cost also says what it was for."""

    kind: Literal["call", "os_call", "profiler", "range", "warm_up", "own_code"]
    name: str
    host_ns: int
    purpose: NotRequired[str]


class Startup(TypedDict):
    """Of the process that has the most of it. Times count from that process's first CUDA call or range."""

    pid: int
    elapsed_ns: int  # to its last
    one_off_ns: int
    causes: list[HostActivity]
    idle_cause: HostActivity | None  # the largest of those that come after the first operation
    rank: NotRequired[int]


class Margin(TypedDict):
    host_ns: int
    path: list[str]  # the scope in which nearly all of it passed


class Margins(TypedDict):
    """`elapsed_ns` runs from the first CUDA call or range to the last, in the processes that loop or use a GPU."""

    elapsed_ns: int
    before_first_operation: Margin | None
    before_first_iteration: Margin | None
    after_last_operation: Margin | None


class Elapsed(TypedDict):
    """A part of `span_ns`, by the scope that the slowest process's main thread was in. The parts add up."""

    phase: Phase
    path: list[str]
    self_ns: int
    in_small_scopes_ns: NotRequired[int]  # of the empty path's time. The rest of that is outside every range


class Throughput(TypedDict):
    items: float  # in one iteration, as the workload declares
    item_ns: float
    items_per_second: float


class Difference(TypedDict):
    """Between the slowest iteration and the median one, or a late rank and a peer. A scope's `name` is its path."""

    kind: Literal["scope", "call", "kernel", "idle"]
    name: str
    slowest_ns: int
    typical_ns: int


class Process(TypedDict):
    pid: int
    total: Figures
    iteration_summary: IterationSummary | None
    rank: NotRequired[int | None]
    report: NotRequired[int]  # the `rank` of its entry in `job`, which differs if a report holds several ranks
    communication: NotRequired[ProcessCommunication]


class Device(TypedDict):
    id: int
    name: str | None
    total: Figures
    window: Window | None
    split: NotRequired[Split]
    used_by: NotRequired[str]  # such as `rank 3`, where that names it better than its id
    report: NotRequired[int]


class Example(TypedDict):
    """A stretch of the trace that shows a finding."""

    start_ns: int
    end_ns: int
    pid: int
    iteration: NotRequired[int]  # the index of the one that it ends with
    report: NotRequired[int]  # in a job
    marked: NotRequired[Marked]  # what the marks are of: operations, the host's work, an idle GPU, or a whole rank
    marks: NotRequired[list[list[int]]]  # the start and end of each part of the finding's time in it
    unmarked: NotRequired[int]  # the shortest parts, if there are too many


class RunFinding(TypedDict):
    code: str
    path: list[str]
    gain_ns: int


class Finding(TypedDict):
    """`gain_ns` is the wall-clock time that its change saves by itself. Such gains do not add up; the plan's do."""

    code: str
    path: list[str]
    message: str
    gain_ns: int
    evidence: dict[str, int | float]
    threshold: dict[str, int | float]
    next_step: str
    cause: NotRequired[str]  # a sentence for the headline
    signature: NotRequired[str]  # the cause, where it is known more exactly than by `code`
    title: NotRequired[str]  # of that signature, if the code's would mislead
    host: NotRequired[list[HostActivity]]  # what the host did while the GPU was idle
    differences: NotRequired[list[Difference]]
    ranks: NotRequired[list[int]]  # in a job, those that have it. Its evidence is of the one with the most
    example: NotRequired[Example]
    assumption: NotRequired[str]  # what the gain supposes
    change: NotRequired[list[str]]  # the arguments of `whatif` that give the gain, where it can be said so
    source: NotRequired[SourceLine]  # the user's function with most of its time; `source_share` in the evidence
    operator: NotRequired[str]  # this and `module` are given if they have at least half of its time
    module: NotRequired[list[str]]
    covers: NotRequired[list[RunFinding]]  # less specific causes of the same time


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
    category: NotRequired[str]  # of a kernel
    busy_share: NotRequired[float]  # of a bar that stands for many operations, if there are gaps between them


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


class GpuConditions(TypedDict):
    """From samples of the driver throughout a capture. Clocks and throttling are of those in which the GPU was busy."""

    name: str
    sample_count: int
    busy_sample_count: int
    sm_clock_mhz: int | None  # the median
    min_sm_clock_mhz: int | None
    memory_clock_mhz: int | None  # the median
    throttled: dict[str, float] | None  # by reason, the share of samples
    max_temperature_c: int | None
    peak_memory_bytes: int | None  # of all processes together
    other_processes: int | None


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
    profiler: NotRequired[str]  # nsys, where it is absent
    torch_version: NotRequired[str]
    also_traced: NotRequired[list[str]]  # what costs the program time to record, beyond CUDA and ranges
    further_run: NotRequired[Literal[True]]  # shapes, modules, sources and memory come from a run of their own
    parameters: NotRequired[dict[str, str]]  # of a sweep's variant
    revision: NotRequired[str]  # the commit, if that was captured in place of the working tree
    build: NotRequired[list[str]]
    launcher: NotRequired[list[str]]
    pipeline_id: NotRequired[str]  # the same for all that one start of the pipeline captured
    conditions: NotRequired[list[GpuConditions]]


class RunSummary(TypedDict):
    """One of a target's repeats. `analysis` is relative to this file's folder."""

    analysis: str
    median_iteration_ns: int | None
    span_ns: int | None
    profiled_wall_ns: int | None
    unprofiled_wall_ns: int | None
    item_ns: NotRequired[float]
    busy_share: NotRequired[float | None]  # of the window
    findings: NotRequired[list[RunFinding]]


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
    timeline: Timeline | None  # of the first finding's example, else of the median iteration or the whole capture
    median_timeline: NotRequired[Timeline]  # where `timeline` shows something else
    steady: NotRequired[Steady | None]
    startup: NotRequired[Startup | None]
    margins: NotRequired[Margins | None]
    loop: NotRequired[Loop | None]
    suggested_warmup: NotRequired[int | None]
    found_warmup: NotRequired[int]  # so many slow first iterations are set apart, though the settings did not ask
    suggested_renames: NotRequired[list[Rename]]
    iteration_kinds: NotRequired[list[IterationKind]]
    calls: NotRequired[list[Call]]
    categories: NotRequired[list[Category]]
    gpu_metrics: NotRequired[GpuMetrics | None]
    settled: NotRequired[Settled | None]
    elapsed: NotRequired[list[Elapsed]]
    throughput: NotRequired[Throughput]
    communication: NotRequired[WholeCommunication]
    split: NotRequired[Split]  # of `window`
    outliers: NotRequired[list[Outlier]]
    job: NotRequired[Job]
    critical_path: NotRequired[CriticalPath | None]  # null without a steady state
    plan: NotRequired[list[Step]]
    operators: NotRequired[list[Operator]]  # the most kernel time first
    modules: NotRequired[list[Module]]  # in the order of their tree
    sources: NotRequired[list[Source]]
    outside_code: NotRequired[dict[str, Figures]]  # for each of those three that the trace has, what is in no row
    roofline: NotRequired[Roofline | None]  # null without shapes
    memory: NotRequired[Memory | None]
    row_counts: NotRequired[dict[str, int]]  # the length of each list and object above, so that a trimmed file shows


FIGURES = tuple(Figures.__annotations__)
COUNTS = ("kernel_count", "transfer_count", "memset_count", "graph_count")


def trace_digest(analysis: Analysis) -> str:
    """Of all the files that it was made from."""
    return ",".join(trace["sha256"] for trace in analysis["provenance"]["traces"])


def figure(record: Any, name: str) -> int:
    """A figure chosen at run time, with unknown as 0. For ordering and layout, never for showing."""
    return record[name] or 0 if record else 0


def operation_count(figures: Figures) -> int:
    return sum(figure(figures, name) for name in COUNTS)


def failed_checks(analysis: Analysis) -> list[Check]:
    return [check for check in analysis["checks"] if not check["passed"]]


def bytes_per_second(byte_count: int | None, nanoseconds: int | None) -> int | None:
    return min(byte_count * 10**9 // nanoseconds, 2**63 - 1) if byte_count is not None and nanoseconds else None


def finding_title(finding: Finding | RunFinding) -> str:
    return str(finding.get("title") or _TITLES.get(finding["code"], finding["code"].replace("_", " ").capitalize()))


def variant_label(parameters: dict[str, str], commit: str | None = None) -> str:
    return ", ".join(
        [*(f"{name}={value}" for name, value in parameters.items()), *([f"at {commit[:12]}"] if commit else [])]
    )


def title(analysis: Analysis) -> str:
    provenance = analysis["provenance"]
    if provenance["workload"]:
        variant = variant_label(provenance.get("parameters", {}), provenance.get("revision"))
        return f"{provenance['workload']}/{provenance['device']}{f' ({variant})' * bool(variant)}"
    if "job" in analysis:
        return f"job of {len(analysis['job']['ranks']):,} report{'s' * (len(analysis['job']['ranks']) > 1)}"
    return provenance["traces"][0]["name"] if provenance["traces"] else "trace"


def labels_of(analysis: Analysis) -> dict[str, str]:
    """Each kernel's label, by its full name."""
    return {kernel["name"]: kernel["label"] for kernel in analysis["kernels"]}
