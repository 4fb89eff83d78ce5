"""The parts of analysis.json that are about the program's code and its memory. Null means unknown."""

from collections.abc import Mapping
from typing import Any, Literal, NotRequired

from typing_extensions import TypedDict

from gpuledger.names.dtypes import plain_dtype

Bound = Literal["compute", "memory"]
Unknown = Literal["shapes", "operator", "gpu", "precision", "cache", "over_peak"]


class SourceLine(TypedDict):
    """The line is that of the call where the trace has it, and else the function's first."""

    file: str
    line: int
    function: str


class Source(SourceLine):
    """Without what the user's other functions launch. Backward work counts for the function of its forward call."""

    kernel_count: int
    cumulative_kernel_ns: int
    cumulative_transfer_ns: int
    host_ns: int  # in it and in the frameworks that it calls, summed over threads
    settled_ns: NotRequired[int]  # its cumulative kernel time in one settled iteration


class Operator(TypedDict):
    """The calls of one operator with one set of inputs, and the work that they launch themselves."""

    name: str
    shapes: list[Any] | None  # this and `dtypes` have an entry for each input
    dtypes: list[str] | None
    count: int
    kernel_count: int
    cumulative_kernel_ns: int
    cumulative_transfer_ns: int
    host_ns: int
    flops: int | None  # this and `bytes` are of all `count` calls
    bytes: int | None
    precision: str | None  # which of the GPU's peak rates applies
    roofline_ns: int | None  # the least time in which the GPU could run its kernels
    share_of_peak: float | None
    bound: Bound | None
    unknown_because: Unknown | None  # why there is no share
    settled_ns: NotRequired[int]


class Roofline(TypedDict):
    gpu: str | None
    memory_bytes_per_second: float | None
    flops_per_second: dict[str, float]  # by precision
    model_flops: int | None  # in one iteration of one process: matrix products, convolutions and attention
    model_flop_utilization: float | None
    unknown_because: str | None  # why there is no utilisation


class Alive(TypedDict):
    path: list[str]
    bytes: int


class IterationMemory(TypedDict):
    index: int
    peak_bytes: int
    end_bytes: int


class Memory(TypedDict):
    """Of the GPU with the highest peak. Without totals, levels count from the trace's start and the peak is null."""

    peak_allocated_bytes: int | None
    peak_reserved_bytes: int | None
    above_start_bytes: int  # how far the peak lies above what was allocated when the trace began
    gpu: int | None  # null for the host's memory, which is given where the program used no GPU
    pid: int
    rank: int | None
    time_ns: int  # from here to `source`: where the peak came
    iteration: int | None
    path: list[str]
    operator: str | None
    module: list[str]
    source: SourceLine | None
    alive_by_scope: list[Alive]  # by where it was allocated, without descendants. Empty without addresses
    alive_by_module: list[Alive]
    earlier_bytes: int | None  # alive at the peak too, and allocated before the trace began
    growth_bytes: int | None  # from one iteration's end to the next, at the median
    iterations: list[IterationMemory]
    curve: list[list[int]]  # a time since the first allocation, and the most allocated and reserved up to the next


def source_name(source: Mapping[str, Any]) -> str:
    return f"{source['file']}:{source['line']} {source['function']}"


def inputs_in_words(operator: Mapping[str, Any]) -> str:
    """The tensors' shapes, each with its type where that changes."""
    shapes, words, latest = operator["shapes"] or [], [], None
    for shape, recorded in zip(shapes, [*(operator["dtypes"] or []), *[""] * len(shapes)], strict=False):
        if shape and isinstance(shape, list):
            dtype, is_list = plain_dtype(recorded), isinstance(shape[0], list)
            size = f"[{len(shape)} tensors]" if is_list else "×".join(map(str, shape))
            words.append(f"{dtype} {size}" if dtype and dtype != latest else size)
            latest = dtype or latest
    return ", ".join(words)


def operator_name(operator: Mapping[str, Any]) -> str:
    return f"{operator['name']}({inputs})" if (inputs := inputs_in_words(operator)) else str(operator["name"])
