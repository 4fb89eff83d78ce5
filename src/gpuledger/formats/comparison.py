"""The shape of comparison.json."""

from typing import Literal, NotRequired

from typing_extensions import TypedDict

from gpuledger.formats.analysis import ResultWarning

Verdict = Literal["faster", "slower", "unchanged", "inconclusive"]
Basis = Literal["per_iteration", "total"]


class Timing(TypedDict):
    """Each run gives one sample. `change` is after / before - 1 between geometric means, with its 95% interval."""

    verdict: Verdict
    before_ns: int | None
    after_ns: int | None
    before_runs_ns: list[int]
    after_runs_ns: list[int]
    change: float | None
    interval: list[float] | None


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


class ScopeChange(TypedDict):
    """With descendants, except `self_blocked_ns`. The empty path is the whole capture."""

    path: list[str]
    presence: Literal["both", "new", "vanished"]
    basis: Basis
    figures: dict[str, Pair]
    statements: list[str]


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


class GateResult(TypedDict):
    rule: str
    passed: bool
    reason: str


class Side(TypedDict):
    name: str
    runs: int
    iterations: list[int]
    gpus: list[str]
    git_commits: list[str]
    trace_digests: list[str]


class Comparison(TypedDict):
    """Two sets of runs, side by side. `verdict` is that of `timing[measure]`."""

    schema_version: Literal[1]
    verdict: Verdict
    measure: Literal["iteration", "span"]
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
