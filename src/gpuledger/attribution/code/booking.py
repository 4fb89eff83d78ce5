"""Nests the calls of operators, modules and the user's functions, so that one search finds the one around a launch.

A backward call stands in for the module and the function of its forward call:

    main thread        [ Linear_0 [ aten::addmm, 7 ] ]
    autograd's thread                                   [ AddmmBackward0, 7  [ aten::mm  launch ] ]       Linear_0
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gpuledger.attribution.code.backward import Backward, link_backward
from gpuledger.attribution.code.frameworks import is_users_file
from gpuledger.attribution.code.tables import Modules, NestedCalls, Sources
from gpuledger.attribution.nesting import Axis, nest
from gpuledger.attribution.scopes import build_scopes
from gpuledger.columns.grouping import EARLIEST, LATEST, sort_order, taken_behind
from gpuledger.columns.table import Column
from gpuledger.columns.trees import ROOT, depths, levels, nearest_marked
from gpuledger.common.privacy import public_name
from gpuledger.trace.code import Code, Functions, HostSpans, ModuleNames, OperatorCalls, Operators
from gpuledger.trace.model import NONE, Threads

_ENGINE = "autograd::engine::evaluate_function"


class BookedCode(NamedTuple):
    """Named as in the Ledger."""

    operators: Operators
    operator_calls: NestedCalls
    modules: Modules
    module_calls: NestedCalls
    sources: Sources
    source_calls: NestedCalls
    functions: Functions
    python_calls: HostSpans

    def columns_for(self, axis: Axis, thread: Column, start: Column, end: Column) -> dict[str, Column]:
        """For calls or allocations; only the columns that this trace can fill."""
        tables = {"operator_call": self.operator_calls, "module": self.module_calls, "source": self.source_calls}
        rows = {name: calls.around(axis, thread, start, end) for name, calls in tables.items() if len(calls)}
        return {name: own if name == "operator_call" else tables[name].label[own] for name, own in rows.items()}


def book_code(code: Code, threads: Threads, axis: Axis, skipped_files: Sequence[str]) -> BookedCode:
    operators, files = (
        replace(code.operators, name=_public(code.operators.name)),
        replace(code.functions, file=_public(code.functions.file), name=_public(code.functions.name)),
    )
    operator_calls, backward = _operator_calls(code.operator_calls, operators, threads, axis)
    modules, module_calls = _modules(code.module_names, _nested(code.module_calls, axis)[0])
    sources, source_of = _sources(files, skipped_files)
    own_calls = code.python_calls.take((source_of != ROOT)[code.python_calls.label])
    source_calls = _nested(replace(own_calls, label=source_of[own_calls.label]), axis)[0]
    return BookedCode(
        *(operators, operator_calls),
        *(modules, _with_backward(module_calls, backward, axis)),
        *(sources, _with_backward(source_calls, backward, axis)),
        *(files, code.python_calls),
    )


def _public(names: Column) -> Column:
    public = {name: public_name(name) for name in set(names)}
    return np.array([public[name] for name in names], object)


def _nested(spans: HostSpans, axis: Axis) -> tuple[NestedCalls, Column]:
    """Also gives the row in `spans` of each but the root. Of two with the same times, the earlier is the outer."""
    if not len(spans):
        return NestedCalls.from_rows(), np.zeros(0, np.intp)
    order = sort_order(*axis.along(spans.thread, spans.start, spans.end))
    roots = {"start": EARLIEST, "end": LATEST, "thread": NONE, "label": ROOT}
    columns = {name: taken_behind(root, getattr(spans, name), order) for name, root in roots.items()}
    nesting = nest(*axis.along_with_root(columns["thread"], columns["start"], columns["end"]))
    return NestedCalls(**columns, parent=nesting.parent), order


def _operator_calls(
    recorded: OperatorCalls, operators: Operators, threads: Threads, axis: Axis
) -> tuple[NestedCalls, Backward | None]:
    calls, order = _nested(recorded, axis)
    if "sequence" not in recorded.given_columns() or not len(calls):
        return calls, None
    is_engine = np.array([name.startswith(_ENGINE) for name in operators.name], bool)[recorded.label]
    is_backward = (recorded.forward_thread > 0) | is_engine
    if not is_backward.any():
        return calls, None
    own_backward, sequence = np.append(False, is_backward[order]), np.append(NONE, recorded.sequence[order])
    # The engine's call also sums the node's gradients. In an Nsight capture only the node has the number.
    nodes = np.flatnonzero(own_backward & own_backward[calls.parent] & (sequence[calls.parent] == NONE))
    linked = replace(recorded, sequence=recorded.sequence.copy(), forward_thread=recorded.forward_thread.copy())
    for column in (linked.sequence, linked.forward_thread):
        column[order[calls.parent[nodes] - 1]] = column[order[nodes - 1]]
    # Only with gradients on does a call get a number, and in the backward pass they are on only to recompute.
    in_backward = nearest_marked(calls.parent, own_backward) != ROOT
    numbered = nearest_marked(calls.parent, own_backward | (sequence != NONE))
    calls = replace(calls, is_backward=in_backward, is_recomputed=in_backward[numbered] & ~own_backward[numbered])
    return calls, link_backward(linked, is_backward, threads.process)


def _with_backward(calls: NestedCalls, backward: Backward | None, axis: Axis) -> NestedCalls:
    if not backward or not len(calls):
        return calls
    origins = backward.origins
    label = calls.label[calls.around(axis, origins.thread, origins.start, origins.end)]
    parts = calls.take(slice(1, None)), replace(backward.calls, label=label)
    names = ("start", "end", "thread", "label")
    both, order = _nested(HostSpans(*(np.concatenate([getattr(own, name) for own in parts]) for name in names)), axis)
    return replace(both, is_backward=np.append(False, order >= len(parts[0])))


def _modules(recorded: ModuleNames, calls: NestedCalls) -> tuple[Modules, NestedCalls]:
    """A module's path is that of the modules that called it."""
    if not len(calls):
        return Modules.from_rows(), calls
    public = _public(recorded.name)
    names, codes = np.unique(public, return_inverse=True)
    by_level = levels(depths(calls.parent))
    tree, module = build_scopes(calls.parent, by_level, codes[calls.label], calls.start, names.tolist())
    # One that also ran by itself, as when it is recomputed, goes under the module that otherwise calls it.
    parent, top = tree.parent.copy(), nearest_marked(tree.parent, tree.depth == 1)
    inner = {tree.name[row]: row for row in np.flatnonzero(tree.depth > 1)[::-1].tolist()}
    for row in np.flatnonzero(tree.depth == 1).tolist():
        if (twin := inner.get(tree.name[row])) and tree.name[top[twin]] not in inner:
            parent[row] = tree.parent[twin]
    name = np.searchsorted(names, tree.name).clip(max=len(names) - 1)
    tree, merged = build_scopes(parent, levels(depths(parent)), name, np.arange(len(parent)), names.tolist())
    class_of = dict(zip(public, _public(recorded.class_name), strict=True))
    classes = np.array([class_of.get(own, "") for own in tree.name], object)
    return Modules(**tree.columns(), class_name=classes), replace(calls, label=merged[module])


def _sources(functions: Functions, skipped_files: Sequence[str]) -> tuple[Sources, Column]:
    """And for each function, itself or the nearest of its callers that is the user's."""
    is_users = {file: is_users_file(file, skipped_files) for file in set(functions.file)}
    rows, source_of = {("", 0, ""): ROOT}, list[int]()
    for file, line, name, caller in functions.rows():
        otherwise = ROOT if caller == NONE else source_of[caller]
        source_of.append(rows.setdefault((file, line, name), len(rows)) if is_users[file] else otherwise)
    return Sources.from_rows(list(rows) * (len(rows) > 1)), np.array(source_of, np.int32)
