"""The parts of analysis.json, and the answer of `whatif`, that come from the replay. All times are wall-clock time."""

from typing import Literal, NotRequired, get_args

from typing_extensions import TypedDict

PathKind = Literal["host", "call", "kernel", "transfer", "communication", "latency", "no_load", "unexplained"]
KINDS: tuple[PathKind, ...] = get_args(PathKind)


class KindOnPath(TypedDict):
    kind: PathKind
    time_ns: int


class ScopeOnPath(TypedDict):
    """Without descendants. The empty path is the time outside every range."""

    path: list[str]
    time_ns: int
    by_kind: dict[str, int]


class KernelOnPath(TypedDict):
    name: str
    label: str
    time_ns: int


class CriticalPath(TypedDict):
    """What the steady state waited for. `kinds` add up to `total_ns`, and so do `scopes`; the most time comes first."""

    total_ns: int
    kinds: list[KindOnPath]
    scopes: list[ScopeOnPath]
    kernels: list[KernelOnPath]
    inferred_links: int
    notes: list[str]
    periods: NotRequired[list[list[int]]]  # the start and end of each stretch of the steady state


class Step(TypedDict):
    """One fix of the plan. Its gain comes after the fixes before it. What bounds the run only then is no finding."""

    code: str
    path: list[str]
    gain_ns: int
    remaining_ns: int
    subject: str
    assumption: str
    next_step: str
    change: NotRequired[list[str]]  # as a finding's


class PredictedTimes(TypedDict):
    recorded_ns: int
    predicted_ns: int
    gain_ns: int


class Prediction(PredictedTimes):
    """Of the steady state. `critical_path` is that of the changed run."""

    iteration: PredictedTimes | None  # the mean period
    critical_path: CriticalPath
