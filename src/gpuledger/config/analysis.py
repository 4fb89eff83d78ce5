"""The settings that shape an analysis. Changing one never captures again."""

import re
from collections.abc import Callable
from functools import cache
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, NonNegativeInt, PositiveFloat, PositiveInt, WithJsonSchema, model_validator

from gpuledger.common.messages import say
from gpuledger.config.base import OneOrMore, Pattern, Patterns, ScopeName, Section

Share = Annotated[float, Field(ge=0, le=1)]
_UNITS = {"": 1, "ns": 1, "us": 10**3, "µs": 10**3, "ms": 10**6, "s": 10**9}


def _nanoseconds(value: Any) -> Any:
    match = re.fullmatch(r"(\d+(?:\.\d+)?|\.\d+) ?(ns|us|µs|ms|s)", value) if isinstance(value, str) else None
    return round(float(match[1]) * _UNITS[match[2]]) if match else value


Amount = Annotated[NonNegativeInt, BeforeValidator(_nanoseconds), WithJsonSchema({"type": ["integer", "string"]})]
Moment = Annotated[Amount, Field(lt=1 << 62)]
# A category's name, to patterns for the whole of a kernel's short or full name.
Categories = dict[Annotated[str, Field(min_length=1)], Patterns]


class Scopes(Section):
    iteration: Pattern | None = None
    """Matches the whole name of the range that is one iteration."""
    find_iterations: bool = False
    """Where `iteration` is not given, find the loop: in the ranges, or else in the sequence of launches."""
    warmup: NonNegativeInt = 0
    """How many of each process's first iterations to set apart."""
    find_warmup: bool = True
    """Set slow first iterations apart. It is off wherever `warmup` is given, even as 0."""
    threads: Literal["follow", "strict"] = "follow"
    """`follow` books a helper thread's launches under the thread that is in an iteration."""
    raw_names: bool = False
    """Keep every range name as it was recorded."""
    rename: dict[Pattern, str] = {}
    """Pattern to new name; the first that matches a whole name wins."""
    hide: Patterns = []
    """Ranges to leave out of paths. Their work goes to the range around them."""
    select: Patterns = []
    """If given, the only ranges kept in paths, beside iterations."""
    frameworks: Patterns = []
    """More Python packages or files that are not your own code, such as `transformers`. Sources lie past them."""
    expect: OneOrMore[ScopeName] = []
    """Scopes that the trace should have; each missing one gets a warning."""
    from_ns: Moment | None = None
    """Analyse only from this time on the trace's clock, such as `1.5s`."""
    to_ns: Moment | None = None
    """Analyse only up to this time."""

    @property
    def books_as_nsys_does(self) -> bool:
        return self.threads == "strict" and self.raw_names

    @model_validator(mode="before")
    @classmethod
    def _keep_a_given_warmup(cls, data: Any) -> Any:
        return {"find_warmup": False} | data if isinstance(data, dict) and "warmup" in data else data

    @model_validator(mode="after")
    def _check_period(self) -> Self:
        if self.to_ns is not None and (self.from_ns or 0) >= self.to_ns:
            raise ValueError("`to_ns` (--to) must lie after `from_ns` (--from)")
        return self

    @model_validator(mode="after")
    def _check_replacements(self) -> Self:
        for pattern, replacement in self.rename.items():
            try:
                re.sub(pattern, replacement, "")
            except (re.error, IndexError) as error:
                raise ValueError(
                    f"rename: '{replacement}' is not a valid replacement for '{pattern}' ({error})"
                ) from None
        return self


_RETIRED_THRESHOLDS = {"dispatch_gap_ns", "long_work_ns"}


@cache  # once, however often a config is read
def _say_retired(name: str) -> None:
    say(f"note: the threshold `{name}` is retired, since gains come from the replay. Remove it from the config.")


class Thresholds(Section):
    min_share: Share = 0.1
    """The share of the steady state that a fix for idle time must gain to make a finding."""
    min_gain_ns: Amount = 100_000
    """No finding is made for less."""
    short_kernel_ns: Amount = 20_000
    """A kernel up to this long is short."""
    min_short_kernels: PositiveInt = 50
    """How many short kernels make a scope dispatch bound."""
    small_transfer_bytes: NonNegativeInt = 65_536
    """A transfer up to this size is small."""
    min_small_transfers: PositiveInt = 50
    """How many small transfers in a scope make a finding."""
    min_pageable_bytes: NonNegativeInt = 1_000_000
    """How many bytes must pass through pageable memory in transfers that are not small."""
    min_transfer_share: Share = 0.02
    """The share of GPU busy time that transfers must take to make a finding."""
    min_syncs: PositiveInt = 3
    """How often a wait must drain the queue. One at the end of a program is not a stall."""
    every_kernel_share: Share = 0.8
    """The host synchronises after every kernel if it does after this share of them."""
    min_sync_share: Share = 0.01
    """The share of the steady state that such syncs must cost."""
    min_startup_share: Share = 0.02
    """The share of a process's time that one-off costs must take to make a finding."""
    busy_share: Share = 0.75
    """Kernels bound a run only if they run for this share of its steady state."""
    kernel_bound_share: Share = 0.5
    """The share of kernel time that a few kernels, or one category, must take."""
    transfer_bound_share: Share = 0.3
    """The share of the window in which transfers must run to bound it."""
    min_kernel_share: Share = 0.1
    """The share of kernel time that the kernels with a fault, such as layout conversions or small grids, must take."""
    small_grid_share: Share = 0.5
    """A grid is small if it has blocks for at most this share of the GPU's SMs."""
    reachable_compute_share: Annotated[float, Field(gt=0, le=1)] = 0.7
    """The share of its GPU's peak rate that a well-tuned kernel is taken to reach."""
    reachable_memory_share: Annotated[float, Field(gt=0, le=1)] = 0.85
    """The same of the peak memory bandwidth."""
    min_communication_share: Share = 0.02
    """The share of the steady state that waiting for a late rank, or exposed communication, must take."""
    min_drift: Share = 0.05
    """By how much the same kernels must slow down in the course of a run."""
    unstable_ratio: Annotated[float, Field(gt=1)] = 1.5
    """Iterations are unstable when p95 is this many times the median."""
    min_iterations: PositiveInt = 5
    """How many measured iterations it takes to judge their spread."""
    unexplained_wait_ns: Amount = 500_000
    """How long a sync may outlast the last recorded operation before the report points it out."""

    @model_validator(mode="wrap")
    @classmethod
    def _drop_retired(cls, data: Any, validate: Callable[[Any], Self]) -> Self:
        if isinstance(data, dict):
            for name in data.keys() & _RETIRED_THRESHOLDS:
                _say_retired(name)
            data = {name: value for name, value in data.items() if name not in _RETIRED_THRESHOLDS}
        return validate(data)


class Peaks(Section):
    """Of one GPU. Rates are in TFLOP/s, without sparsity; one that is left out is as built in, or unknown."""

    memory_gb_per_s: Annotated[float, Field(ge=20)] | None = None
    float64: PositiveFloat | None = None
    float32: PositiveFloat | None = None
    """Without tensor cores."""
    tf32: PositiveFloat | None = None
    float16: PositiveFloat | None = None
    bfloat16: PositiveFloat | None = None
    float8: PositiveFloat | None = None
    int8: PositiveFloat | None = None


class Bounds(Section):
    min: Amount | None = None
    max: Amount | None = None

    @model_validator(mode="before")
    @classmethod
    def _exact_value(cls, value: Any) -> Any:
        return value if isinstance(value, dict) else {"min": value, "max": value}

    @model_validator(mode="after")
    def _check_order(self) -> Self:
        if self.min is None and self.max is None:
            raise ValueError("give a number, or `min`, `max` or both")
        if self.min is not None and self.max is not None and self.min > self.max:
            raise ValueError("`min` is above `max`, so nothing could pass")
        return self


_AMOUNT_SCHEMA = {"type": ["integer", "string"]}
Bounded = Annotated[
    Bounds | None,
    WithJsonSchema({"anyOf": [_AMOUNT_SCHEMA, {"type": "object", "propertyNames": {"enum": ["min", "max"]}}]}),
]


Memory = Literal["pageable", "pinned", "device", "array", "managed", "device_static", "managed_static", "unknown"]


class ExpectedTransfers(Section):
    direction: Literal[
        "HtoD", "DtoH", "DtoD", "PtoP", "HtoH", "HtoA", "AtoH", "AtoA", "AtoD", "DtoA",
        "UnifiedHtoD", "UnifiedDtoH", "UnifiedDtoD", "unknown",
    ]  # fmt: skip
    src_memory: Memory | None = None
    dst_memory: Memory | None = None
    count: Bounded = None
    bytes: Bounded = None

    @model_validator(mode="after")
    def _check_not_empty(self) -> Self:
        if self.count is None and self.bytes is None:
            raise ValueError("give `count`, `bytes` or both")
        return self


_ONLY_IN_SCOPES = {"instances", "host_ns", "projected_ns", "stream_count"}


class Expectation(Section):
    """What one scope, with its descendants, must hold over the whole capture."""

    scope: ScopeName | None = None
    """Leave out for the capture's totals."""
    status: Literal["gpu", "cpu_only", "gpu_activity_missing", "gpu_not_traced"] | None = None
    iterations: Bounded = None
    instances: Bounded = None
    host_ns: Bounded = None
    projected_ns: Bounded = None
    kernel_count: Bounded = None
    cumulative_kernel_ns: Bounded = None
    transfer_count: Bounded = None
    transfer_bytes: Bounded = None
    cumulative_transfer_ns: Bounded = None
    memset_count: Bounded = None
    graph_count: Bounded = None
    gpu_busy_ns: Bounded = None
    stream_count: Bounded = None
    device_launched_count: Bounded = None
    wait_ns: Bounded = None
    """Time in NCCL before a peer had begun."""
    straggler: NonNegativeInt | None = None
    """The rank that the `straggler` finding must name."""
    kernels: dict[str, Annotated[Bounds, WithJsonSchema({"type": ["integer", "object"]})]] = {}
    """Short kernel name to count."""
    transfers: list[ExpectedTransfers] = []
    stack_frames: dict[str, str] = {}
    """Short kernel name to text that a frame of one of its call stacks must contain."""

    @model_validator(mode="after")
    def _check_subject(self) -> Self:
        given = self.model_dump(exclude_defaults=True).keys() - {"scope"}
        if not given and not self.scope:
            raise ValueError("expects nothing: name a `scope`, a figure or both")
        misplaced = given & ({"status", "iterations", "straggler"} if self.scope else _ONLY_IN_SCOPES)
        if misplaced:
            raise ValueError(f"`{min(misplaced)}` {'cannot go with' if self.scope else 'needs'} a `scope`")
        return self


class Settings(Section):
    """Everything that the attribute stage is told."""

    scopes: Scopes = Field(default_factory=Scopes)
    thresholds: Thresholds = Field(default_factory=Thresholds)
    categories: Categories = {}
    peaks: dict[Pattern, Peaks] = {}
    expect: list[Expectation] = []
    perfetto: bool = False
    items: float | None = None
