"""The call stacks that launched each kernel, checked against their calls."""

import re
from collections import Counter
from collections.abc import Iterator

import numpy as np

from gpuledger.ledger.attribute import Ledger
from gpuledger.ledger.intervals import group_codes, sum_by
from gpuledger.ledger.launches import of_launch
from gpuledger.model import Stack
from gpuledger.privacy import public_text
from gpuledger.trace.model import KERNEL, Column, Frame, Note, column
from gpuledger.trace.names import call_name
from gpuledger.wording import counted

# Some nsys versions store each stack one id away from the id that its call names.
OFFSETS = (0, 1, -1)
# With fewer stacks than this fitting their calls, those that fit may do so by luck.
TRUSTED_SHARE = 0.9
_API_SYMBOL = re.compile(r"cu(da)?[A-Z]\w*")
_FOLDED_MODULE = re.compile(r"lib(cupti|cuda\.|cudart|ToolsInjection|nvToolsExt|nvperf|nvidia-)")
_FOLDED_SYMBOL = re.compile(
    r"(\w+ )?(__)?cu(da)?(Launch|Graph)|__device_stub__|__wrapper__device_stub"
    r"|__libc_start|_start$|__clone|start_thread$"
)


def stacks_by_kernel(ledger: Ledger) -> tuple[dict[int, list[Stack]], list[Note]]:
    trace, calls, operations = ledger.trace, ledger.calls, ledger.operations
    rows = np.flatnonzero(column(calls, "callchain") >= 0)
    if not rows.size or not trace.callchains:
        return {}, []
    claims = list(zip(column(calls, "callchain")[rows].tolist(), column(calls, "name")[rows].tolist(), strict=True))
    apis = {chain: _apis_in(frames) for chain, frames in trace.callchains.items()}
    offset = _proven_offset([(chain, trace.call_names[name]) for chain, name in claims], apis)
    if offset is None:
        message = "The call stacks could not be matched to their calls, so none is shown. Try a newer nsys."
        return {}, [Note("stacks_unverified", message)]

    stack_of_call = np.full(len(calls), -1)
    for row, (chain, name) in zip(rows, claims, strict=True):
        if trace.call_names[name] in apis.get(chain + offset, ()):
            stack_of_call[row] = chain + offset
    is_kernel = column(operations, "kind") == KERNEL
    stack = of_launch(stack_of_call, column(operations, "launch"), -1)
    notes = []
    if offset:
        message = (
            f"This trace's call stack ids are off by {offset:+}. Each stack was moved and checked against its call."
        )
        notes.append(Note("stack_ids_shifted", message))
    if without := int((is_kernel & (stack < 0)).sum()):
        notes.append(
            Note(
                "stacks_partial", f"No verified call stack for {counted(without, 'kernel launch', 'kernel launches')}."
            )
        )
    return _tabulate(ledger, np.flatnonzero(is_kernel & (stack >= 0)), stack), notes


def _apis_in(frames: list[Frame]) -> set[str]:
    symbols = (_API_SYMBOL.match(frame.symbol.lstrip("_")) for frame in frames)
    return {call_name(symbol[0]) for symbol in symbols if symbol}


def _proven_offset(claims: list[tuple[int, str]], apis: dict[int, set[str]]) -> int | None:
    """The one offset under which the stacks run through the calls that claim them."""
    fits = {offset: sum(name in apis.get(chain + offset, ()) for chain, name in claims) for offset in OFFSETS}
    best = max(OFFSETS, key=lambda offset: fits[offset])
    # A stack whose symbols were stripped names no call, and is evidence for neither side.
    checkable = sum(apis.get(chain + best) != set() for chain, _ in claims)
    is_tied = list(fits.values()).count(fits[best]) > 1 and (best != 0 or fits[best] < checkable)
    return None if not fits[best] or is_tied or fits[best] < TRUSTED_SHARE * checkable else best


def _tabulate(ledger: Ledger, rows: Column, stack: Column) -> dict[int, list[Stack]]:
    name = column(ledger.operations, "name")[rows]
    codes, example = group_codes(name, stack[rows])
    times = sum_by(codes, column(ledger.operations, "duration")[rows], len(example))
    count: Counter[tuple[int, tuple[str, ...]]] = Counter()
    time: Counter[tuple[int, tuple[str, ...]]] = Counter()
    for row, launches, spent in zip(example, np.bincount(codes).tolist(), times.tolist(), strict=True):
        key = int(name[row]), tuple(_own_frames(ledger.trace.callchains[stack[rows[row]]]))
        count[key] += launches
        time[key] += spent
    stacks: dict[int, list[Stack]] = {}
    for key in sorted(count, key=lambda key: (-time[key], key)):
        stacks.setdefault(key[0], []).append(Stack(frames=list(key[1]), count=count[key], cumulative_ns=time[key]))
    return stacks


def _own_frames(frames: list[Frame]) -> Iterator[str]:
    """Without the profiler, the driver, launch stubs and repeats. Addresses change with each run, so they go too."""
    previous = None
    for symbol, module in frames:
        if _FOLDED_MODULE.match(module) or _FOLDED_SYMBOL.match(symbol):
            continue
        shown = public_text(symbol) if symbol and not symbol.startswith("0x") else f"(no symbol, in {module or '?'})"
        if shown != previous:
            yield shown
        previous = shown
