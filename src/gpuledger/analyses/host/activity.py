"""What the host was doing at given times: which call, which OS call, or else its own code."""

from collections import Counter
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from gpuledger.attribution.ledger import Ledger
from gpuledger.columns.grouping import sum_by
from gpuledger.columns.intervals import Intervals, covered, disjoint, merge, touching, without
from gpuledger.columns.table import Column
from gpuledger.common.formatting import code, duration
from gpuledger.formats.analysis import HostActivity
from gpuledger.trace.model import LOADING, OS_CALL, PEER_CALL, PROFILER, STARTING

MOST_ACTIVITIES, LEAST_SHARE_SAID = 8, 0.05
_OF_EVENTS = {
    OS_CALL: ("os_call", ""),
    PROFILER: ("profiler", ""),
    LOADING: ("call", "loading code"),
    PEER_CALL: ("call", ""),
    STARTING: ("call", "starting a library"),
}


class Doing(NamedTuple):
    kind: str
    name: str = ""
    purpose: str = ""


OWN_CODE = Doing("own_code")


class Layer(NamedTuple):
    """Intervals, and what the host did in each."""

    intervals: Intervals
    doing: Column  # a position in `doings`
    doings: list[Doing]


def calls_layer(ledger: Ledger) -> Layer:
    calls, doings = ledger.calls, [Doing("call", name) for name in ledger.call_names.name]
    return Layer(Intervals(calls.thread, calls.start, calls.end), calls.name, doings)


def events_layer(ledger: Ledger, kind: int) -> Layer:
    events = ledger.host_events.take(ledger.host_events.kind == kind)
    names, codes = np.unique(events.name, return_inverse=True)
    label, purpose = _OF_EVENTS[kind]
    return Layer(Intervals(events.thread, events.start, events.end), codes, [Doing(label, n, purpose) for n in names])


def time_spent(during: Intervals, layers: Iterable[Layer]) -> Counter[Doing]:
    """Each moment goes to the first layer that covers it, and what none covers to the host's own code."""
    spent, rest = Counter[Doing](), merge(during)[0]
    total, used = int(rest.lengths().sum()), None
    for layer in layers:
        if not len(layer.doing):
            continue
        rest = rest if used is None else without(rest, used)
        rows = touching(layer.intervals, rest)
        used = disjoint(layer.intervals.take(rows))  # a driver call can lie inside a runtime call
        for doing, time in zip(
            layer.doings, sum_by(layer.doing[rows], covered(used, rest), len(layer.doings)).tolist(), strict=True
        ):
            spent[doing] += time
    spent[OWN_CODE] = total - spent.total()
    return +spent


def host_activity(ledger: Ledger, during: Intervals) -> list[HostActivity]:
    """`during` has a lane for each thread."""
    layers = [
        events_layer(ledger, PROFILER),
        events_layer(ledger, PEER_CALL),
        calls_layer(ledger),
        events_layer(ledger, OS_CALL),
    ]
    return activity_rows(time_spent(during, layers))


def activity_rows(spent: Counter[Doing]) -> list[HostActivity]:
    rows: list[Any] = [
        {"kind": doing.kind, "name": doing.name, "host_ns": time}
        | ({"purpose": doing.purpose} if doing.purpose else {})
        for doing, time in sorted(spent.items(), key=lambda entry: (-entry[1], entry[0]))[:MOST_ACTIVITIES]
    ]
    return rows


def in_words(activity: HostActivity) -> str:
    name = code(activity["name"], 60)
    words = {
        "call": name,
        "range": name,
        "os_call": f"the OS call {name}",
        "profiler": "the profiler" if activity["name"] == "Unknown" else f"the profiler's {name}",
        "warm_up": "slow first iterations",
        "own_code": "its own code",
    }[activity["kind"]]
    return f"{words} ({activity['purpose']})" if "purpose" in activity else words


def spent_in_words(activities: list[HostActivity], most: int = 3) -> str:
    """`3.0 ms in X, 1.0 ms in Y and 0.5 ms in its own code`."""
    least = LEAST_SHARE_SAID * sum(activity["host_ns"] for activity in activities)
    parts = [f"{duration(one['host_ns'])} in {in_words(one)}" for one in activities[:most] if one["host_ns"] >= least]
    return " and ".join(filter(None, [", ".join(parts[:-1]), *parts[-1:]]))
