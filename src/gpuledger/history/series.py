"""The figures that are followed from commit to commit, and which of those that changed matter most."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from statistics import median
from typing import Any, NamedTuple, cast

from gpuledger.common.formatting import code, duration, number, scope_label, size
from gpuledger.comparison.code import peak_memory
from gpuledger.comparison.loop_times import compare_all_times, is_part
from gpuledger.comparison.scope_stats import AnalysedRun, Sides
from gpuledger.comparison.scope_times import (
    PART,
    is_inside_library,
    longer_time,
    only_waits,
    share_of,
    waiting,
    without_outer,
)
from gpuledger.comparison.wording import subject_of
from gpuledger.config.model import DEFAULT_MARGIN
from gpuledger.formats.analysis import ScopePath
from gpuledger.formats.comparison import Basis
from gpuledger.formats.history import Figure, Metric, Sampled

COUNTS: tuple[Metric, ...] = ("kernel_count", "transfer_count", "transfer_bytes")
LEAST_SHARE, MOST_SCOPES = 0.001, 200  # to keep a record small
_NOUNS = {"kernel_count": "kernels", "transfer_count": "copies", "transfer_bytes": "bytes copied"}


class Key(NamedTuple):
    """A `Figure`, as a key."""

    metric: Metric
    path: ScopePath
    name: str | None
    basis: Basis

    @classmethod
    def of(cls, figure: Figure) -> "Key":
        return cls(figure["metric"], tuple(figure["path"]), figure["name"], figure["basis"])

    @property
    def figure(self) -> Figure:
        return Figure(metric=self.metric, path=list(self.path), name=self.name, basis=self.basis)

    @property
    def is_time(self) -> bool:
        return self.metric.endswith("time")

    @property
    def is_loop(self) -> bool:
        return self.metric == "time" and not (self.path or self.name)

    @property
    def is_scope(self) -> bool:
        return self.metric == "time" and bool(self.path)

    @property
    def words(self) -> str:
        return self._in_words(code)

    @property
    def plain_words(self) -> str:
        """For a code block, where names need no quoting."""
        return self._in_words(str)

    def _in_words(self, quote: Callable[[Any], str]) -> str:
        if self.is_scope:
            return quote(scope_label(self.path))
        if self.metric == "kernel_time":
            return f"{quote(self.name)} kernels"
        if self.metric in _NOUNS:
            where = f" in {quote(scope_label(self.path))}" * bool(self.path)
            return f"{_NOUNS[self.metric]}{where} {'in total' if self.basis == 'total' else 'per iteration'}"
        if self.metric == "peak_memory":
            return "peak memory"
        return subject_of(self.name) if self.name else "the whole run" if self.basis == "total" else "the loop"

    def shown(self, value: float) -> str:
        return duration(value) if self.is_time else number(value) if self.metric.endswith("count") else size(value)


class Moved(NamedTuple):
    """One figure, before and after."""

    before: float
    after: float
    only_waits: bool = False

    @classmethod
    def of(cls, before: float, after: float, waits: tuple[float | None, float | None]) -> "Moved":
        old, new = waits
        return cls(before, after, old is not None and new is not None and only_waits(after - before, new - old))

    @property
    def change(self) -> float | None:
        return round(self.after / self.before - 1, 6) if self.before else None

    @property
    def has_risen(self) -> bool:
        return self.after > self.before

    def in_words(self, key: Key) -> str:
        change = "" if self.change is None else f" {self.change:+.1%}"
        return f"{key.words}{change} ({key.shown(self.before)} → {key.shown(self.after)})"


def series_of(runs: list[AnalysedRun], is_thorough: bool = False) -> dict[Key, Sampled]:
    """They follow from one commit's runs alone. If `is_thorough`, every scope has its time and its counts."""
    found = (*_of_whole(runs), *_of_scopes(runs, is_thorough), *_of_categories(runs))
    return {Key.of(one): one for one in found}


def _sampled(key: Key, values: Sequence[float | None]) -> list[Sampled]:
    """Nothing if a run lacks the figure."""
    known = [value for value in values if value is not None]
    return [cast(Sampled, {**key.figure, "runs": known})] if len(known) == len(values) else []


def _of_whole(runs: list[AnalysedRun]) -> Iterator[Sampled]:
    sides = Sides(runs, runs)
    times, basis = compare_all_times(sides, DEFAULT_MARGIN), sides.basis(())
    for name, timing in times.timing.items():
        if name == times.main or is_part(name):
            yield from _sampled(Key("time", (), name if is_part(name) else None, basis), timing["before_runs_ns"])
        elif name == "whole" and sides.all_loop and not sides.has_window:
            yield from _sampled(Key("whole_time", (), None, "total"), timing["before_runs_ns"])
    yield from _counts(runs, ())
    if peak_memory(sides):
        peaks = [(memory := run.analysis["memory"]) and memory["peak_allocated_bytes"] for run in runs]
        yield from _sampled(Key("peak_memory", (), None, "total"), peaks)


def _counts(runs: list[AnalysedRun], path: ScopePath) -> Iterator[Sampled]:
    bases: list[Basis] = ["per_iteration"] if all(run.loops(path) for run in runs) else []
    for basis in (*bases, "total") if not Sides(runs, runs).cuts_iterations else bases:
        stats = [run.stats(path, basis) for run in runs]
        for metric in COUNTS:
            yield from _sampled(Key(metric, path, None, basis), [own[metric] for own in stats])


def _of_scopes(runs: list[AnalysedRun], is_thorough: bool) -> Iterator[Sampled]:
    shares = {path: share_of(runs[0], path) for path in runs[0].scopes if path and all(path in r.scopes for r in runs)}
    if not is_thorough:
        large = (path for path, share in shares.items() if share >= LEAST_SHARE and not is_inside_library(path))
        kept = set(sorted(large, key=lambda path: -shares[path])[:MOST_SCOPES])
        shares = {path: share for path, share in shares.items() if path in kept}
    for path in shares:
        # Whatever recurs goes by the iteration, so that a commit which runs more of them shows no step there.
        recurs = all(run.scopes[path].get("settled") for run in runs)
        basis: Basis = "per_iteration" if recurs else "total"
        stats = [run.stats(path, basis, settled=recurs) for run in runs]
        waits = median(waiting(run, path, basis, own) for run, own in zip(runs, stats, strict=True))
        yield Sampled(
            **Key("time", path, None, basis).figure, runs=list(map(longer_time, stats)), waiting_ns=round(waits)
        )
        yield from _counts(runs, path) if is_thorough else ()


def _of_categories(runs: list[AnalysedRun]) -> Iterator[Sampled]:
    is_settled = all("settled_ns" in kernel for run in runs for kernel in run.analysis["kernels"])
    times = [Counter[str]() for _ in runs]
    for run, by_category in zip(runs, times, strict=True):
        for kernel in run.analysis["kernels"]:
            by_category[kernel["category"]] += kernel["settled_ns"] if is_settled else kernel["cumulative_ns"]
    for category in sorted(times[0]):
        key = Key("kernel_time", (), category, "per_iteration" if is_settled else "total")
        yield from _sampled(key, [own[category] or None for own in times])


def share_of_change(key: Key, moved: Moved, series: Mapping[Key, Sampled]) -> float:
    """A time's change as a share of an iteration, or of the whole run. `series` are those from before."""
    wholes = (own for other, own in series.items() if other.is_loop or other.metric == "whole_time")
    whole = next((median(own["runs"]) for own in wholes if own["basis"] == key.basis), 0)
    return abs(moved.after - moved.before) / max(whole if key.is_time and whole else moved.before, 1e-9)


def by_importance(changes: Mapping[Key, Moved], series: Mapping[Key, Sampled]) -> list[Key]:
    """The scopes in which the change lies, then the loop, then what else changed. Scopes around those are left out."""
    shares = {key: share_of_change(key, moved, series) for key, moved in changes.items()}
    scopes = {key.path: key for key, moved in changes.items() if key.is_scope and not moved.only_waits}
    signed = {path: shares[key] * (1 if changes[key].has_risen else -1) for path, key in scopes.items()}
    of_loop = max((share for key, share in shares.items() if key.is_loop), default=0)
    inner = [scopes[path] for path in without_outer(signed)]
    leading = [key for key in inner if shares[key] >= PART * of_loop]
    others = sorted(
        (key for key in changes if not key.is_scope), key=lambda k: (not k.is_loop, not k.is_time, -shares[k])
    )
    return [*leading, *others, *(key for key in inner if key not in leading)]
