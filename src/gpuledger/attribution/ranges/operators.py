"""The operators and modules of an Nsight capture, which has them as NVTX ranges.

aten::addmm, seq = 7, op_id = 42, sizes = [[64], [8, 32], [32, 64], [], []]      emit_nvtx, or --pytorch=autograd-*
PyTorch:Sequential.0.fc                                                          --pytorch=functions-trace
"""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gpuledger.attribution.ranges.naming import DistinctNames
from gpuledger.columns.grouping import group_rows
from gpuledger.columns.table import Column
from gpuledger.trace.code import Code, HostSpans, ModuleNames, OperatorCalls, Operators
from gpuledger.trace.model import NONE, Ranges

_BACKWARD = re.compile(r"\w+Backward\d*$|torch::autograd::CppNode")
_OPERATOR = re.compile(rf"[a-z_]\w*::\w|triton_\w+$|record_param_comms$|{_BACKWARD.pattern}")
_MODULE = re.compile(r"PyTorch:(?!Forward$|torch\.)(.+)")


def code_in_ranges(ranges: Ranges, recorded: pa.ChunkedArray, plain: DistinctNames) -> Code:
    """`plain` are the names without their counters."""
    name, names = plain
    # A C++ program's ranges have namespaces too.
    is_torch = any(text.startswith("aten::") for text in names)
    is_sound, spans = ranges.end >= ranges.start, HostSpans(ranges.start, ranges.end, ranges.thread, name)
    paths = [found[1] if (found := _MODULE.fullmatch(text)) else "" for text in names]
    modules = spans.take(np.array(list(map(bool, paths)), bool)[name] & is_sound)
    # A model's own range is named after its class, and those inside it after their attributes.
    module_names = [(path.rpartition(".")[2], "" if "." in path else path) for path in paths] if len(modules) else []
    rows = np.array([is_torch and bool(_OPERATOR.match(text)) for text in names], bool)[name] & is_sound
    calls, index = spans.take(rows), ranges.name[rows]
    sizes, size_texts = _counter(recorded, index, "sizes", r"\[[\[\]\d, -]*\]")
    label, example = group_rows(calls.label, sizes)
    operators = Operators(np.array(names, object)[calls.label[example]], size_texts[sizes[example]])
    links = {}
    if len(modules):  # only they need the way from a backward call to its forward call
        sequence, numbers = _counter(recorded, index, "seq", r"\d{1,18}")
        links["sequence"] = np.array([int(text or NONE) for text in numbers], np.int64)[sequence]
        links["forward_thread"] = np.array([bool(_BACKWARD.match(text)) for text in operators.name], bool)[label]
    calls_of_operators = OperatorCalls(calls.start, calls.end, calls.thread, label, **links)
    return Code(operators, calls_of_operators, ModuleNames.from_rows(module_names), modules)


def _counter(recorded: pa.ChunkedArray, index: Column, key: str, pattern: str) -> tuple[Column, Column]:
    """The value of `, key = value` in each of these names, as a position among the distinct ones. It may be empty."""
    if not (index.size and pc.any(pc.match_substring_regex(recorded, f", {key} = ")).as_py()):
        return np.zeros(len(index), np.int32), np.array([""], object)
    found = pc.struct_field(pc.extract_regex(recorded, f", {key} = (?P<value>{pattern})"), 0)
    encoded = pc.replace_substring(found.fill_null(""), " ", "").combine_chunks().dictionary_encode()
    return encoded.indices.to_numpy()[index], np.array(encoded.dictionary.to_pylist(), object)
