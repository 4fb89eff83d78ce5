"""The answers of `show`, `query` and `whatif`. `analyze`, `compare` and `kernel` give those of `show`."""

from typing import Any, Literal, NotRequired

from typing_extensions import TypedDict

from gpuledger.formats.analysis import Activity, ResultWarning, Status
from gpuledger.formats.comparison import Basis, GateResult, Verdict
from gpuledger.formats.critical_path import KindOnPath, PredictedTimes, ScopeOnPath

Figures = dict[str, float | str | bool | None]  # a key ends in its unit, as in `host_ns` and `transfer_bytes`


class Row(TypedDict, total=False):
    """A row of any list. It has the keys that apply to it, and null is unknown."""

    # What it is about.
    name: str
    names: list[str]
    scope: str | None
    scope_index: int | None
    path: list[str]
    depth: int
    kernel: str | None
    full_name: str
    category: str
    call: str | None
    route: str
    operator: str | None
    inputs: str | None
    module: str | None
    source: str | None
    frames: str
    kind: str
    phase: str | None
    index: int
    iteration: int | None
    pid: int
    rank: int | None
    # Its figures.
    count: int | None
    instances: int
    kernel_count: int | None
    bytes: float | None
    flops: float | None
    share_of_peak: float | None
    bound: str | None
    no_share: str | None
    start_ns: int
    duration_ns: int
    elapsed_ns: int
    between_ns: int | None
    host_ns: int | None
    waiting_ns: int
    projected_ns: int | None
    gpu_busy_ns: int | None
    idle_ns: int | None
    cumulative_ns: int | None
    cumulative_kernel_ns: int | None
    self_kernel_ns: int | None
    backward_kernel_ns: int | None
    min_ns: int | None
    max_ns: int | None
    in_nccl_ns: int | None
    wait_ns: int | None
    grid: list[int]
    block: list[int]
    registers: int
    static_shared_bytes: int
    dynamic_shared_bytes: int
    # Against the median iteration.
    this_ns: int
    median_ns: int | None
    median_count: int | None
    median_host_ns: int | None
    median_iteration_ns: int | None
    call_change_ns: int | None
    call_max_ns: int | None
    # Of a finding, or a step of the plan.
    code: str
    subject: str
    message: str
    next_step: str
    gain_ns: int
    remaining_ns: int
    change: float | list[str] | None  # a finding's arguments for `whatif`; in a comparison, after / before - 1
    # Of a comparison.
    verdict: Verdict | Literal["new", "vanished"]
    interval: list[float] | None
    basis: Basis
    presence: Literal["both", "new", "vanished"]
    change_ns: int
    before_ns: float | None
    after_ns: float | None
    before_count: float | None
    after_count: float | None
    before_host_ns: float | None
    after_host_ns: float | None
    before_projected_ns: float | None
    after_projected_ns: float | None


class LabelOnPath(TypedDict):
    label: str
    time_ns: int


class ShownPath(TypedDict):
    total_ns: int
    kinds: list[KindOnPath]
    scopes: list[ScopeOnPath]
    kernels: list[LabelOnPath]
    inferred_links: int
    notes: list[str]


NeedsTables = TypedDict("NeedsTables", {"for": list[str], "because": str})


class AboutResult(TypedDict):
    answer_version: Literal[1]
    subject: str
    title: str
    synthetic: bool
    warnings: list[ResultWarning]
    left_out: dict[str, int]  # the rows that were cut, by key
    status: NotRequired[Status]  # of an analysis


class Shown(AboutResult, total=False):
    """Which keys it has follows from `subject`. Those in `needs_tables` are null."""

    headline: str
    notes: list[str]
    needs_tables: NeedsTables
    scope: str
    scope_index: int
    pattern: str
    operator: str
    module: str
    source: str
    figures: Figures
    median: Figures | None
    idle: dict[str, int] | None
    gpu_metrics: Activity
    critical_path: ShownPath | None
    plan: list[Row]
    findings: list[Row]
    scopes: list[Row] | None
    children: list[Row] | None
    categories: list[Row]
    kernels: list[Row] | None
    transfers: list[Row] | None
    calls: list[Row] | None
    operators: list[Row] | None
    modules: list[Row] | None
    sources: list[Row] | None
    shapes: list[Row]
    stacks: list[Row]
    processes: list[Row]
    differences: list[Row] | None
    slowest_iterations: list[Row]
    longest_instances: list[Row] | None
    longest_launches: list[Row] | None
    longest_calls: list[Row] | None
    # Of a comparison.
    verdict: Verdict
    gates: list[GateResult]
    timing: list[Row]
    account: list[Row]
    basis: Basis
    presence: Literal["both", "new", "vanished"]
    before: Figures
    after: Figures
    scope_verdict: Verdict
    scope_change: float | None
    scope_interval: list[float] | None
    kernel_verdict: Verdict
    kernel_change: float | None


class Queried(AboutResult):
    columns: list[str]
    rows: list[list[Any]]
    row_count: int


class Predicted(AboutResult, PredictedTimes):
    """Of the steady state. `critical_path` is that of the changed run."""

    headline: str
    iteration: PredictedTimes | None
    critical_path: ShownPath
