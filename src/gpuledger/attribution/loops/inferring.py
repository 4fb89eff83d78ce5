"""Infers iterations that have no range of their own, from what each process launches again and again.

An inferred iteration runs from the end of the previous one's last call to the end of its own, so the host's work
between launches counts. It is no scope, and changes no operation's path.
"""

import re
from collections import Counter
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from gpuledger.attribution.launches import NO_WAIT, of_launch
from gpuledger.attribution.ledger import Iterations, Ledger, LoopSearch
from gpuledger.attribution.loops.named import is_the_users
from gpuledger.attribution.loops.patterns import is_uneven, parts_of_a_turn
from gpuledger.attribution.loops.repeats import FEWEST_TURNS, Turns, find_repeats
from gpuledger.columns.grouping import factorize, group_rows, min_by, run_starts, sum_by
from gpuledger.columns.table import Bool, Column, Int32, Int64, Table
from gpuledger.common.formatting import counted
from gpuledger.names.recorded import LAYER_RANGE
from gpuledger.trace.model import DIRECTIONS, NONE

MOST = 0.8
# A loop inside a regular outer one is a model's layers from this many repeats on, if it multiplies matrices.
MANY_LAYERS = 12
# Up to this many uneven turns that add up to even ones are the parts of one iteration, whatever else they show.
FEW_PARTS = 4.2
_MATRIX_KERNEL = re.compile(r"(?i)gemm|gemv|matmul|nvjet|xmma|cutlass|cudnn")
_NORMALIZING_KERNEL = re.compile(r"(?i)(layer|rms)_?norm")
_ATTENTION_KERNEL = re.compile(r"(?i)softmax|flash|fmha|attention|attn")
_WITH_THE_HOST = [DIRECTIONS.index("HtoD"), DIRECTIONS.index("DtoH")]


@dataclass(frozen=True, eq=False)
class _Steps(Table):
    """What a process did, in order: its launches and syncs, or else its stages."""

    process: Int32
    thread: Int32
    start: Int64
    end: Int64
    kind: Int32  # the same for steps that do the same
    variant: Int32  # also tells launch shapes and sizes apart
    kernel: Int32  # or NONE
    work: Int64
    is_sync: Bool  # it launches nothing
    involves_host: Bool  # a wait, or a copy to or from the host
    is_upload: Bool


def infer_iterations(ledger: Ledger, warmup: int) -> tuple[Iterations, LoopSearch]:
    source: Literal["ranges", "launches"] = "launches" if (ledger.operations.launch != NONE).any() else "ranges"
    steps = _launches(ledger) if source == "launches" else _stages(ledger)
    rows, why_not = [], f"no range of your own repeats around the work, and the {source} do not repeat as a whole"
    for process in np.unique(steps.process[~steps.is_sync]).tolist():
        own = steps.take(steps.process == process)
        loops = find_repeats(own.kind, own.variant, own.work)
        if not loops:
            continue
        turns = _whole_turns(own, _choose(ledger, own, loops))
        if _are_set_up(own, turns):
            why_not = f"the {counted(len(turns), 'repeat')} in its launches look like uploads during set-up"
            continue
        if _are_layers(ledger, own, turns):
            why_not = f"the {counted(len(turns), 'repeat')} in its launches look like the layers of one pass of a model"
            continue
        thread, times = _main_thread(ledger, own, turns), _times(own, turns)
        rows += [(process, thread, *turn, index, index < warmup, "") for index, turn in enumerate(times)]
    return Iterations.from_rows(rows), LoopSearch(source) if rows else LoopSearch(why_not=why_not)


def _launches(ledger: Ledger) -> _Steps:
    operations, calls = ledger.operations, ledger.calls
    launched = np.flatnonzero(operations.launch != NONE)
    first = min_by(operations.launch[launched], launched, len(calls))  # a graph's first node stands for it
    rows = np.flatnonzero((first < len(operations)) | (calls.wait != NO_WAIT))
    is_sync = first[rows] >= len(operations)
    own = operations.take(np.where(is_sync, 0, first[rows]))
    kind = np.where(is_sync, 0, 1 + group_rows(own.kind, own.kernel, own.direction).codes)
    return _Steps(
        process=ledger.process_of(calls.thread[rows]),
        thread=calls.thread[rows],
        start=calls.start[rows],
        end=calls.end[rows],
        kind=kind,
        variant=group_rows(kind, own.shape, own.bytes).codes,
        kernel=np.where(is_sync, NONE, own.kernel),
        work=sum_by(operations.launch[launched], operations.duration[launched] + 1, len(calls))[rows],
        is_sync=is_sync,
        involves_host=(calls.wait[rows] != NO_WAIT) | np.isin(own.direction, _WITH_THE_HOST),
        is_upload=~is_sync & (own.direction == _WITH_THE_HOST[0]),
    )


def _stages(ledger: Ledger) -> _Steps:
    """The user's outermost ranges that repeat."""
    tree, visits = ledger.scopes, ledger.visits
    repeats = is_the_users(ledger) & (sum_by(visits.scope, 1, len(tree)) >= FEWEST_TURNS)
    is_stage = repeats & (tree.depth == tree.depth[repeats].min(initial=len(tree)))
    own = visits.take(is_stage[visits.scope])
    own = own.take(np.argsort(own.start, kind="stable"))
    kind, no = factorize(own.scope).codes, np.zeros(len(own), bool)
    times = own.start, own.end
    return _Steps(
        ledger.process_of(own.thread), own.thread, *times, kind, kind, no + NONE, own.end - own.start, no, ~no, no
    )


def _choose(ledger: Ledger, steps: _Steps, loops: list[Turns]) -> Turns:
    """The innermost loop, unless it is a model's layers, or too bare to be all that a program does in a turn."""
    # The two halves of a transformer's layer can pass for a loop of their own.
    inner = next((turns for turns in loops[:2] if _is_transformer_layer(ledger, steps, turns)), loops[0])
    for outer in loops[1:]:
        repeats = len(inner) / len(outer)
        if repeats < 1.9:
            continue
        has_host, outer_has_host = _involves_host(steps, inner), _involves_host(steps, outer)
        spread = np.diff(outer.cuts) / np.median(np.diff(outer.cuts))
        is_regular = np.mean(np.abs(spread - 1) <= 0.1) >= MOST
        adds_up = is_uneven(inner.totals(steps.work)) and not is_uneven(outer.totals(steps.work))
        are_parts = adds_up and (repeats <= FEW_PARTS or not has_host or _differ_in_shape(steps, inner, outer))
        if is_regular and (are_parts or _is_transformer_layer(ledger, steps, inner)):
            return outer
        if has_host:
            continue
        is_bare = inner.typical.sum() <= 2
        is_model = repeats >= MANY_LAYERS and _launches_of(_MATRIX_KERNEL, ledger, steps, inner) > 0
        if (is_bare and outer_has_host) or (is_regular and (is_model or _encloses(steps, outer, inner))):
            return outer
    return inner


def _differ_in_shape(steps: _Steps, inner: Turns, outer: Turns) -> bool:
    """Whether the inner turns launch their kernels in different shapes, and every outer turn in the same ones."""
    return Turns(steps.variant, outer.cuts).are_alike() and not Turns(steps.variant, inner.cuts).are_alike()


def _whole_turns(steps: _Steps, turns: Turns) -> Turns:
    """Where no step marks the outer loop, only the pattern of the work shows it."""
    parts = None if _involves_host(steps, turns) else parts_of_a_turn(turns.totals(steps.work))
    return Turns(turns.steps, turns.cuts[::parts]) if parts else turns


def _are_set_up(steps: _Steps, turns: Turns) -> bool:
    """Nothing but uploads: of ever other sizes, as a model's weights are, or with the real work after them."""
    inside = slice(turns.cuts[0], turns.cuts[-1])
    if not (steps.is_upload | steps.is_sync)[inside].mean() >= MOST or steps.is_upload[inside].sum() < len(turns):
        return False
    if 2 * np.count_nonzero(steps.kernel[inside] != NONE) >= len(turns):
        return False
    return bool((steps.kernel[turns.cuts[-1] :] != NONE).any()) or not Turns(steps.variant, turns.cuts).are_alike()


def _involves_host(steps: _Steps, turns: Turns) -> bool:
    return bool(np.mean(turns.totals(steps.involves_host) > 0) >= MOST)


def _encloses(steps: _Steps, outer: Turns, inner: Turns) -> bool:
    """Whether each outer turn has steps of its own before and behind the inner ones, as a model's input and head.

    A step that is added to every tenth turn, such as a log's, is only on one side.
    """
    only_outer = Turns(steps.variant, outer.cuts).typical & ~Turns(steps.variant, inner.cuts).typical
    own = np.flatnonzero(only_outer[steps.variant] & ~steps.is_sync)
    inside = np.flatnonzero(~only_outer[steps.variant] & ~steps.is_sync)
    inside = inside[(inside >= outer.cuts[0]) & (inside < outer.cuts[-1])]
    own = own[(own >= outer.cuts[0]) & (own < outer.cuts[-1])]
    return bool(own.size and inside.size and own[0] < inside[0] and own[-1] > inside[-1])


def _launches_of(pattern: re.Pattern[str], ledger: Ledger, steps: _Steps, turns: Turns) -> float:
    """In the median turn."""
    matches = np.array([*(bool(pattern.search(name)) for name in ledger.kernels.name), False])
    return float(np.median(turns.totals(matches[steps.kernel])))


def _is_transformer_layer(ledger: Ledger, steps: _Steps, turns: Turns) -> bool:
    """One has attention for itself, and perhaps for an encoder's output. A whole model has many."""
    attention = _launches_of(_ATTENTION_KERNEL, ledger, steps, turns)
    return 1 <= attention <= 2 and _launches_of(_NORMALIZING_KERNEL, ledger, steps, turns) >= 2


def _are_layers(ledger: Ledger, steps: _Steps, turns: Turns) -> bool:
    tree, visits = ledger.scopes, ledger.visits
    is_own = ledger.process_of(visits.thread) == steps.process[0]
    passes: Counter[str] = Counter()
    for name, count in zip(tree.name, sum_by(visits.scope[is_own], 1, len(tree)).tolist(), strict=True):
        if count and LAYER_RANGE.search(name) and re.search(r"\d", name):
            passes[name] += count
    # A numbered layer's range comes once in a pass. Were the turns whole passes, it would be in each.
    if len(passes) >= FEWEST_TURNS and 2 * max(passes.values()) <= len(turns):
        return True
    return _is_transformer_layer(ledger, steps, turns) and not _involves_host(steps, turns)


def _main_thread(ledger: Ledger, steps: _Steps, turns: Turns) -> int:
    """Of those that launch kernels, the one with the most time in ranges; else the one that begins most turns."""
    ranges, count = ledger.ranges.take(ledger.ranges.outermost()), len(ledger.threads)
    computes = np.bincount(steps.thread[steps.kernel != NONE], minlength=count) > 0
    in_ranges = sum_by(ranges.thread, ranges.end - ranges.start, count) * computes
    return int(np.lexsort((np.bincount(steps.thread[turns.cuts[:-1]], minlength=count), in_ranges))[-1])


def _times(steps: _Steps, turns: Turns) -> list[tuple[int, int]]:
    """Each iteration's start and end."""
    # A sync belongs to the work before it.
    launches = np.append(np.flatnonzero(~steps.is_sync), len(steps))
    cuts = launches[np.searchsorted(launches, turns.cuts)]
    cuts = cuts[run_starts(cuts)]
    next_start = np.append(steps.start, np.iinfo(np.int64).max)[cuts[1:]]
    ends = np.minimum(np.maximum.accumulate(steps.end)[cuts[1:] - 1], next_start).tolist()
    return list(zip([int(steps.start[cuts[0]]), *ends], ends, strict=False))


def booked_by_time(ledger: Ledger, iterations: Iterations, is_background: Column) -> Ledger:
    offset, takes_part = ledger.axis.offset(iterations.process), np.append(~is_background, False)

    def around(thread: Column, start: Column, end: Column) -> Column:
        own = ledger.axis.offset(ledger.process_of(thread))
        row = np.searchsorted(iterations.start + offset, start + own, "right") - 1
        return np.where((row >= 0) & takes_part[thread] & (end + own <= (iterations.end + offset)[row]), row, NONE)

    calls, visits, operations, children = ledger.calls, ledger.visits, ledger.operations, ledger.child_kernels
    of_call = around(calls.thread, calls.start, calls.start + 1)
    of_child = np.where(children.device == NONE, NONE, around(children.thread, children.start, children.start))
    return replace(
        ledger,
        iterations=iterations,
        calls=replace(calls, iteration=of_call),
        operations=replace(operations, iteration=of_launch(of_call, operations.launch, NONE)),
        visits=replace(visits, iteration=around(visits.thread, visits.start, visits.end)),
        child_kernels=replace(children, iteration=of_child),
    )
