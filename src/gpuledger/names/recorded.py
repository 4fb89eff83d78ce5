"""Names of kernels, OS calls and frameworks' ranges."""

import re
from collections.abc import Collection

PROFILER_STEP = "ProfilerStep#"  # and a number: the range that PyTorch's profiler makes of each iteration
# PyTorch's own ranges. The user's range around them says more about what to change.
LOADER_RANGE = re.compile(r"enumerate\(DataLoader\)")
WORKERS, NO_WORKERS = "_MultiProcessingDataLoaderIter", "_SingleProcessDataLoaderIter"  # in the name of that range
FRAMEWORK_RANGE = re.compile(rf"(aten|autograd|c10d|prim|torch)::|{LOADER_RANGE.pattern}|Optimizer\.")
# These and other libraries' ranges: by their NVTX domain, or by their namespace.
LIBRARY_RANGE = re.compile(
    FRAMEWORK_RANGE.pattern
    + r"|(?i:cu(BLAS(Lt)?|DNN|FFT|SPARSE|SOLVER|TENSOR|DF)|lib(cu|raft|kvikio)\w*|NCCL|NVSHMEM|TensorRT|myelin[\w-]*"
    r"|TSL|XLA|CCCL|CUB|Thrust|RMM|MPI|UCX|DALI|OpenACC|OpenMP|FSDP|DDP|flash_attn|_C|triton|gloo|domain \d+):"
    r"|vllm::|nccl[A-Z]|cu(blas|dnn)[A-Z]|MPI_|Xla[A-Z]|record_param_comms|\w+Backward\d*$"
    r"|Torch-Compiled Region|Compiled(Function|FxGraph)|ExecutionContext::"
)
# A model's layers repeat too, but inside one iteration.
LAYER_RANGE = re.compile(r"(?i:(?<![a-z])(layers?|blocks?))[\W_]*\d|[a-z](Layer|Block)\b|^(?i:layer|block)$")
# Work that a program does before it settles down, by the words that libraries and people name it with.
COMPILING_RANGE = re.compile(r"(?i)compil(e(?!d)|ing|ation)|autotun|dynamo_timed")
LIBRARY_START_RANGE = re.compile(
    r"(?:.*:)?(ncclCommInit|ncclCommSplit|MPI_Init|nvshmemx?_init|cu[a-z]+(Lt)?Create(_v\d)?$)"
)
SET_UP_RANGE = re.compile(
    r"(?i)(?<![a-z])(warm[\W_]?up|set[\W_]?up|start[\W_]?up|init(iali[sz](e|ation))?"
    r"|load(ing)?[\W_]*(model|weights|checkpoint|engine)|(model|weights?)[\W_]*load(ing)?)(?![a-z])"
)
INPUT_RANGE = re.compile(r"(?i)(?<![a-z])(load|data|fetch|read(?![\W_]?back)|input|(next|get)[\W_]?batch)")
NO_LOADING = re.compile(r"sleep|write|sync|flush|send")  # OS calls that a wait for input is not spent in
READING = re.compile(r"[pf]?read|recv")  # OS calls
GIL_WAIT = re.compile(r"pthread_cond_(timed|clock)wait")
# What a server waits in while it has no request.
AWAITING_REQUESTS = re.compile(r"epoll_p?wait|accept")
# These say so only between ranges that are named as requests, or where they end at a fixed rate.
AWAITING = re.compile(r"p?poll|p?select|pthread_cond_|sem_|futex|recv|\w*sleep|ioctl")
REQUEST_RANGE = re.compile(r"(?i)request|query")
# A counter, or an id as servers give their requests: a UUID, or 12 or more hexadecimal digits.
_NUMBER = re.compile(r"(\b[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}\b|\b[0-9a-f]{12,}\b|\d+)")


def name_family(name: str) -> str:
    """A key that is equal for names that differ only in numbers, such as `Batch 3` and `Batch 12`."""
    return _NUMBER.sub("0", name)


def literal_pattern(text: str) -> str:
    """Unlike `re.escape`, it leaves spaces and dashes readable."""
    return re.sub(r"[][\\.^$*+?{}|()]", r"\\\g<0>", text)


def family_pattern(names: Collection[str]) -> str:
    """A regular expression for names of one family. Numbers that they all share stay as they are."""

    def pattern(texts: set[str]) -> str:
        if len(texts) > 1:
            return r"\d+" if all(map(str.isdigit, texts)) else "[0-9a-f-]+"
        return literal_pattern(min(texts))

    return "".join(map(pattern, _parts(names)))


def family_name(names: Collection[str]) -> str:
    """`conv2d N` for `conv2d 0` and `conv2d 1`."""
    return "".join("N" if len(texts) > 1 else min(texts) for texts in _parts(names))


def _parts(names: Collection[str]) -> list[set[str]]:
    """Text and numbers in turn: all that the names have at each place."""
    return [set(texts) for texts in zip(*map(_NUMBER.split, names), strict=True)]


def qualified_name(demangled: str) -> str:
    """The function's name with its namespaces, but without return type, template arguments or parameters."""
    depth, outermost = 0, []
    for piece in re.split(r"([][<>(){}])", demangled.replace("->", "")):
        if piece in ("<", "(", "[", "{"):
            depth += 1
        elif piece in (">", ")", "]", "}"):
            depth = max(depth - 1, 0)
        elif depth == 0:
            outermost.append(piece)
    words = "".join(outermost).split()
    return words[-1] if words else demangled


def short_kernel_name(demangled: str) -> str:
    """The function's own name."""
    return qualified_name(demangled).rpartition("::")[2] or demangled
