"""The shape of comparison.json."""

from typing import Literal, NotRequired

from typing_extensions import TypedDict

from gpuledger.formats.analysis import Phase, ResultWarning

Verdict = Literal["faster", "slower", "unchanged", "inconclusive"]
Basis = Literal["per_iteration", "total"]


class Timing(TypedDict):
    """Each run gives one sample. `change` is after / before - 1 between the medians, with its interval.

    Times are whole nanoseconds, except those for one item.
    """

    verdict: Verdict
    before_ns: float | None
    after_ns: float | None
    before_runs_ns: list[float]
    after_runs_ns: list[float]
    change: float | None
    interval: list[float] | None
    runs_needed: NotRequired[int]  # about how many a side would decide it
    per_item: NotRequired[Literal[True]]


class Pair(TypedDict):
    """Each side's median over its runs."""

    before: float | None
    after: float | None


class RouteChange(TypedDict):
    """Over the whole capture."""

    direction: str
    src_memory: str
    dst_memory: str
    count: Pair
    bytes: Pair


class ScopeTime(TypedDict):
    """The longer of a scope's host and projected time. The scopes that matter share one risk of a false alarm."""

    verdict: Verdict
    before_ns: float | None
    after_ns: float | None
    change: float | None
    interval: list[float] | None


class ScopeChange(TypedDict):
    """With descendants, except `self_blocked_ns`. The empty path is the whole capture."""

    path: list[str]
    presence: Literal["both", "new", "vanished"]
    basis: Basis
    figures: dict[str, Pair]
    statements: list[str]
    time: NotRequired[ScopeTime]  # for all but the whole capture
    matters: NotRequired[Literal[True]]  # `time@*` guards it
    only_waits: NotRequired[Literal[True]]  # its time changed because it waits more or less for the GPU or a rank


class IterationChange(TypedDict):
    """`process` counts a run's processes in order, since pids differ between runs."""

    process: int
    index: int
    figures: dict[str, Pair]


class MovedWait(TypedDict):
    from_path: list[str]
    to_path: list[str]
    moved_ns: int
    basis: Basis


class KernelChange(TypedDict):
    """Of a kernel, a category or some code. Times are cumulative, over as much work as the shortest run did."""

    name: str
    label: str
    presence: Literal["both", "new", "vanished"]
    before_ns: int
    after_ns: int
    count: Pair  # over the whole capture
    change: float | None
    verdict: Verdict
    other_names: NotRequired[list[str]]  # of the same kernel with other template arguments, which are counted here


class ShapeChange(TypedDict):
    """The inputs that an operator has on only one side, the most time first."""

    name: str
    before: list[str]
    after: list[str]


class CodeChanges(TypedDict):
    """A module's time is its own. A list is empty unless every run recorded such rows."""

    measure: Literal["kernel_time", "host_time"]  # the host's, where no run used a GPU
    operators: list[KernelChange]
    shapes: list[KernelChange]  # by operator and inputs
    modules: list[KernelChange]
    sources: list[KernelChange]
    reshaped: list[ShapeChange]


class Part(TypedDict):
    before_ns: int
    after_ns: int


class ScopePart(Part):
    """The time in a scope, without that of the other parts that lie within it."""

    phase: Phase
    path: list[str]


class CausePart(Part):
    cause: str


class Account(TypedDict):
    """Two ways to split `timing.whole`, in each side's median run. Each adds up, and is empty if a run cannot tell."""

    scopes: list[ScopePart]
    rest: Part  # the scopes that changed little
    gpu: list[CausePart]


class Lateness(TypedDict):
    """In how many of a side's runs each finding was made."""

    straggler_runs: int
    straggler: str | None  # its `cause`, in the median one of those
    exposed_communication_runs: int


class CommunicationChange(TypedDict):
    """Means for one rank. `exposed_work_ns` is the exposed time that is not waiting."""

    basis: Basis
    figures: dict[str, Pair]
    before: Lateness
    after: Lateness


class GateResult(TypedDict):
    rule: str
    passed: bool
    reason: str
    undecided: NotRequired[Literal[True]]  # it failed for want of runs, and more could decide it
    bearable_allowance: NotRequired[float]  # with `undecided`: the one that the runs' noise would bear
    wants_runs: NotRequired[Literal[True]]  # it passed, but more runs could show that a scope has grown


class Overhead(TypedDict):
    """Fewer traced calls and ranges could explain the verdict. `outcome` is what `timing.unprofiled` says of it."""

    before_calls: int
    after_calls: int
    outcome: Literal["confirmed", "refuted", "unknown"]


class Against(TypedDict):
    """The commit that a revision's name was taken to mean. For a branch that has moved on, it is not the `tip`."""

    name: str
    commit: str
    tip: str


class Side(TypedDict):
    name: str
    runs: int
    iterations: list[int]
    gpus: list[str]
    git_commits: list[str]
    trace_digests: list[str]
    items: NotRequired[float]  # in one iteration
    analysis: NotRequired[str]  # its first run's analysis.json, relative to this file's folder
    analysis_digests: NotRequired[dict[str, str]]  # of each that `compare` was given, by such a path


class Comparison(TypedDict):
    """Two sets of runs, side by side. `verdict` is that of `timing[measure]`, unless `decided_by` names another."""

    schema_version: Literal[1]
    verdict: Verdict
    measure: Literal["iteration", "span", "item"]
    decided_by: NotRequired[str]  # a key of `timing`
    compared_iterations: NotRequired[int]  # where the runs differ in length, how many of each one's first are timed
    headline: NotRequired[str]  # what changed most; then the verdict, with whatever points the other way
    undecidable: NotRequired[str]  # why these runs allow neither a verdict nor a gate
    margin: float
    synthetic: bool
    warnings: list[ResultWarning]
    gates: list[GateResult]
    before: Side
    after: Side
    timing: dict[str, Timing]
    overall: ScopeChange
    totals: dict[str, Pair]
    transfers: list[RouteChange]
    scopes: list[ScopeChange]
    iterations: list[IterationChange]
    moved_waits: list[MovedWait]
    new_kernels: list[str]
    vanished_kernels: list[str]
    kernels: NotRequired[list[KernelChange]]  # the largest change in time first
    categories: NotRequired[list[KernelChange]]
    code: NotRequired[CodeChanges]
    memory: NotRequired[dict[str, Pair]]  # `peak_allocated_bytes` and `peak_reserved_bytes`, of each side's highest run
    account: NotRequired[Account]
    communication: NotRequired[CommunicationChange]
    overhead: NotRequired[Overhead]
    against: NotRequired[Against]
    row_counts: NotRequired[dict[str, int]]  # the length of each list and object above, so that a trimmed file shows


def comparison_title(comparison: Comparison) -> str:
    return f"{comparison['before']['name']} → {comparison['after']['name']}"
