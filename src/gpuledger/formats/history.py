"""The record that `history` keeps of a commit, and the answers of `history` and `bisect`."""

from typing import Literal, NotRequired

from typing_extensions import TypedDict

from gpuledger.formats.answers.doing import Versioned
from gpuledger.formats.comparison import Basis

HISTORY_VERSION = 1
Metric = Literal["time", "whole_time", "kernel_time", "kernel_count", "transfer_count", "transfer_bytes", "peak_memory"]


class Figure(TypedDict):
    """`time` with an empty `path` and no `name` is the loop's, or that of the whole run where there is no loop."""

    metric: Metric
    path: list[str]
    name: str | None  # a category of kernels; or a part of the loop, by its key in a comparison's `timing`
    basis: Basis


class Sampled(Figure):
    runs: list[float]  # in nanoseconds, bytes or a count
    waiting_ns: NotRequired[int]  # of a scope: for other ranks, and for GPU work that others launched


class LoopShape(TypedDict):
    """Enough to tell whether two runs' iterations are of the same loop."""

    pattern: str | None  # if `find_iterations` found one in the ranges
    inferred: bool
    iterations: int
    kernel_count: float


class Record(TypedDict):
    """One commit's runs on one device and machine. A record is never changed; further runs make another."""

    history_version: Literal[1]
    commit: str
    machine: str
    settings: str  # a digest of the workload's. Records with other settings are of another series
    recorded_at: str
    synthetic: bool
    conditions: dict[str, str]  # such as the GPU and the driver
    pipelines: list[str]  # the starts of the pipeline that captured the runs
    run_ids: list[str]
    loop: LoopShape | None
    failure: str | None  # why the commit has no runs
    series: list[Sampled]


class Measured(TypedDict):
    target: str
    machine: str
    runs: int
    time_ns: float | None  # the median run's, for the loop
    reason: NotRequired[str]  # why there is none


class Commit(TypedDict):
    commit: str
    date: str
    subject: str


class MeasuredCommit(Commit):
    results: list[Measured]


class Change(Figure):
    """A shift in one series. A step is at `commit`; a creep runs from `since` to `commit`, and is no one commit's."""

    kind: Literal["step", "creep"]
    commit: str
    subject: str
    since: str  # the last commit that was measured at the old level
    candidates: list[str]  # the commits that may have caused it
    change: float | None  # after / before - 1; null from zero
    before: float
    after: float
    verdict: Literal["slower", "faster", "higher", "lower"]
    only_waits: NotRequired[Literal[True]]  # the scope waits for work that changed elsewhere
    target: str
    machine: str
    comparison: str | None  # its folder; null if the captures are gone


class Mark(TypedDict):
    """The machine or the loop differs from `commit` on. No change across it is blamed on a commit."""

    commit: str
    since: str
    what: str
    change: float | None  # in the loop's time
    target: str
    machine: str


class History(Versioned):
    """`changes` are in the order of their commits, and at each commit the loop comes first."""

    headline: str
    synthetic: bool
    commits: list[MeasuredCommit]
    changes: list[Change]
    marks: list[Mark]
    captured: int  # how many commits were not recorded before
    summaries: list[str]
    pages: list[str]
    exit_status: int
    error: NotRequired[str]


class Probe(Commit):
    outcome: Literal["good", "bad", "undecided", "failed"]
    runs: int
    change: float | None  # against the good end
    reason: str | None  # why it failed


class Bisected(Versioned):
    """`candidates` are the commits that may be the first bad one: only `first_bad` if that is known."""

    headline: str
    synthetic: bool
    first_bad: str | None
    candidates: list[str]
    skipped: list[str]
    target: str | None
    followed: Figure | None
    probes: list[Probe]
    comparison: str | None  # its folder
