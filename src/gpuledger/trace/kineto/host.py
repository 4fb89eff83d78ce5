"""The host's side of a PyTorch trace: annotations and steps, operators, modules and Python frames."""

import re
from dataclasses import replace

import numpy as np
import orjson
import pyarrow as pa

from gpuledger.columns.lookup import Lookup
from gpuledger.columns.table import Column, stacked
from gpuledger.names.recorded import PROFILER_STEP
from gpuledger.trace.code import Code, Functions, HostSpans, ModuleNames, OperatorCalls, Operators
from gpuledger.trace.kineto.events import Collected, Columns, Distinct
from gpuledger.trace.model import NO_TIME, NONE, PUSH_POP, Ranges

STEP = rf"{PROFILER_STEP}\d+"
_MODULE = "nn.Module: "
_FRAME = re.compile(r"(.*)\((-?\d{1,9})\): (.*)", re.DOTALL)
_OPERATOR = re.compile(r"::|Backward\d*$|^(record_param_comms|detach_|triton_|Torch-Compiled|TorchDynamo|Compiled)")
# In `C:\new\train.py`, which torch does not escape, the parser takes two backslashes for escapes.
_BACKSLASHED = str.maketrans({"\b": "/b", "\f": "/f", "\n": "/n", "\r": "/r", "\t": "/t", "\\": "/"})


def read_host(collected: Collected, tables: dict[str, Columns]) -> tuple[Ranges, pa.Array, Code]:
    signatures, calls, annotations = list(collected.labels["operators"]), tables["operators"], tables["annotations"]
    names = list(collected.labels["annotations"])
    is_annotation = _old_annotations(signatures, calls, has_category=bool(names))
    older = _spans(calls).take(is_annotation)
    spans = stacked([_spans(annotations), replace(older, label=older.label + len(names))])
    names += [name for name, *_ in signatures] if len(older) else []
    ranges = Ranges(
        spans.start,
        spans.end,
        spans.thread,
        name=spans.label,
        style=np.full(len(spans), PUSH_POP),
        is_cut=np.zeros(len(spans), bool),
    )
    calls = {name: values[~is_annotation] for name, values in calls.items()} if len(older) else calls
    return _with_whole_steps(ranges, names), pa.array(names, pa.large_string()), _code(collected, calls, tables)


def _spans(table: Columns) -> HostSpans:
    return HostSpans(table["start"], table["end"], table["thread"], table["label"])


def _old_annotations(signatures: list[tuple[str, bytes]], calls: Columns, has_category: bool) -> Column:
    """Up to torch 1.12, annotations have the category of operators. They have no namespace, and no inputs."""

    def is_annotation(name: str, shapes: bytes, *_: bytes) -> bool:
        has_no_inputs = not has_category and not _OPERATOR.search(name) and not re.search(rb"\d", shapes)
        return has_no_inputs or bool(re.fullmatch(STEP, name))

    by_name: Column = np.array([is_annotation(*signature) for signature in signatures], bool)[calls["label"]]
    return by_name & (calls["forward_thread"] <= 0)


def _with_whole_steps(ranges: Ranges, names: list[str]) -> Ranges:
    """A step that ends inside an annotation, as when an optimiser's hook ends it, lasts until that annotation ends.

    recorded   step 1 [────────────]  step 2 [─────        the last step has no successor,
    Optimizer.step            [────────]                   and cuts the annotation off instead
    read       step 1 [────────────────]  step 2 [─
    """
    is_step = np.array([bool(re.fullmatch(STEP, name)) for name in names], bool)[ranges.name]
    is_timed = (ranges.end >= ranges.start) & (ranges.start != NO_TIME)
    steps, others = np.flatnonzero(is_step & is_timed), np.flatnonzero(~is_step & is_timed)
    if not steps.size:
        return ranges
    start, end, lookup = ranges.start.copy(), ranges.end.copy(), Lookup(ranges.thread[steps], ranges.start[steps])
    rows = np.append(steps, NONE)
    around = rows[lookup.last(ranges.thread[others], start[others])]
    following = rows[lookup.first(ranges.thread[others], start[others] + 1)]
    crosses = (around != NONE) & (start[others] < end[around]) & (end[others] > end[around])
    moves = crosses & (following != NONE) & (end[others] >= start[following]) & (end[others] < end[following])
    cut = crosses & (following == NONE)
    end[others[cut]] = ranges.end[around[cut]]
    np.maximum.at(end, around[moves], ranges.end[others[moves]])
    np.maximum.at(start, following[moves], ranges.end[others[moves]])
    return replace(ranges, start=start, end=end)


def _code(collected: Collected, calls: Columns, tables: dict[str, Columns]) -> Code:
    operators, functions, modules = Distinct(), Distinct(), Distinct()
    operator_of = operators.codes((name, *map(_compact, inputs)) for name, *inputs in collected.labels["operators"])
    frames, names = _spans(tables["frames"]), list(collected.labels["frames"])
    is_module = np.array([name.startswith(_MODULE) for name in names], bool)[frames.label]
    label_of = [
        modules[name.removeprefix(_MODULE)] if name.startswith(_MODULE) else functions[*_function(name), NONE]
        for name in names
    ]
    frames = replace(frames, label=np.array(label_of, np.int32)[frames.label])
    python_calls = frames.take(~is_module)
    if not len(python_calls):
        innermost = np.array([_innermost(stack, functions) for stack in collected.stacks], np.int32)[calls["stack"]]
        python_calls = replace(_spans(calls), label=innermost).take(innermost != NONE)
    return Code(
        operators=Operators.from_rows(list(operators)),
        operator_calls=OperatorCalls(
            calls["start"],
            calls["end"],
            calls["thread"],
            label=operator_of[calls["label"]],
            sequence=np.maximum(calls["sequence"], NONE),
            forward_thread=calls["forward_thread"].clip(0, 1 << 30),
        ),
        module_names=ModuleNames.from_rows([(name, re.sub(r"_\d+$", "", name)) for name in modules]),
        module_calls=frames.take(is_module),
        functions=Functions.from_rows(list(functions)),
        python_calls=python_calls,
    )


def _compact(recorded: bytes) -> str:
    """One spelling for each list, however the file was laid out."""
    try:
        inputs = orjson.loads(recorded)
    except orjson.JSONDecodeError:
        return ""
    return orjson.dumps(inputs).decode() if isinstance(inputs, list) else ""


def _function(name: str) -> tuple[str, int, str]:
    if found := _FRAME.fullmatch(name):
        # Newer versions of torch leave out the folder of installed packages themselves.
        file = re.sub(r"^.*/(?:(?:site|dist)-packages|lib/python3\.\d+)/", "", found[1].translate(_BACKSLASHED))
        return file, int(found[2]), found[3]
    return "", 0, re.sub(r" at 0x[0-9a-fA-F]+", "", name)


def _innermost(stack: str, functions: Distinct) -> int:
    """Traces of 2021 give each operator its whole stack, innermost frame first."""
    row = NONE
    for name in filter(None, reversed(stack.split(";"))):
        row = functions[*_function(name), row]
    return row
