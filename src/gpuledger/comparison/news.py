"""A comparison's first sentence: what changed most, where, and by how much. What the runs prove goes first."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from gpuledger.common.formatting import code, scope_label, sentence
from gpuledger.comparison.changes import changed_scopes
from gpuledger.comparison.loop_times import CHANGED, Times
from gpuledger.comparison.scope_stats import Sides
from gpuledger.comparison.scope_times import MOST, PART, ScopeSamples, innermost, is_inside_library, may_be_the_change
from gpuledger.comparison.timing import difference_ns
from gpuledger.comparison.wording import about_lengths, by_item, does_the_same_work, subject_of, took
from gpuledger.formats.comparison import Basis, Comparison, KernelChange, ScopeChange, Timing

# The whole run is noisier than the loop, so it leads only if it changed this many times as much.
WHOLE_RUN_LEADS = 1.5
MOST_NAMED = 2


class News(NamedTuple):
    words: str
    is_of_the_verdict: bool = True  # or of another time than the verdict is about


def news_of(comparison: Comparison, times: Times, sides: Sides) -> News:
    margin, decider = comparison["margin"], times.decided_by
    names = [decider]
    if times.measure != "span" and not sides.has_window and does_the_same_work(sides, margin):
        names.append("whole")

    def of_times(is_fit: Callable[[Timing], bool]) -> News | None:
        fit = {name: abs(own["change"] or 0) for name in names if is_fit(own := times.timing[name])}
        name = max(fit, key=lambda name: fit[name] / (WHOLE_RUN_LEADS if name != decider else 1), default=None)
        return News(_about_time(name, comparison, sides), name == decider) if name else None

    def of_scopes(proven: bool) -> News | None:
        if not (changed := changed_scopes(comparison, proven)):
            return None
        # They make up for each other, or the loop would lead. A loss must not hide behind the gain.
        both = (
            [scope for scope in changed if (difference_ns(scope["time"]) > 0) == is_loss] for is_loss in (True, False)
        )
        return News(", and ".join(_about_scope(own[0], margin) for own in both if own) + ".", False)

    def of_kernels() -> News | None:
        least = margin * sum(kernel["before_ns"] for kernel in comparison["kernels"])
        changed = (k for k in comparison["kernels"] if k["verdict"] in CHANGED and abs(difference_ns(k)) > least)
        kernel = next(changed, None)
        return kernel and News(f"The kernel {code(kernel['label'], 60)} {took(kernel, margin)}.", False)

    news = of_times(lambda own: own["verdict"] in CHANGED) or of_scopes(proven=True) or of_kernels()
    if not news and times.verdict == "inconclusive":
        news = of_times(lambda own: abs(own["change"] or 0) > margin) or of_scopes(proven=False)
    return news or News(_about_time(decider, comparison, sides))


def _about_scope(scope: ScopeChange, margin: float) -> str:
    return f"{code(scope_label(scope['path']))} {took(scope['time'], margin)}"


def _about_time(name: str, comparison: Comparison, sides: Sides) -> str:
    timing, is_whole = comparison["timing"][name], name in ("whole", "span")
    subject = sentence(
        subject_of(name, comparison["timing"]) + by_item(name, timing) + "," * bool(by_item(name, timing))
    )
    said = f"{subject}{about_lengths(sides) * is_whole} {took(timing, comparison['margin'])}"
    if abs(timing["change"] or 0) <= comparison["margin"] or "per_item" in timing:
        return f"{said}."
    # A scope's figures are means, so they add up to the mean iteration and not to the median one.
    mean = comparison["timing"].get("period", timing)
    split = mean if not is_whole and difference_ns(mean) * difference_ns(timing) > 0 else timing
    places = _places(split, "total" if is_whole else "per_iteration", comparison, sides)
    if places and abs(difference_ns(split) / difference_ns(timing) - 1) > PART:
        said += (
            f", and the mean period {abs(split['change'] or 0):.1%} {'more' if difference_ns(split) > 0 else 'less'}"
        )
    said += f", mostly in {' and '.join(places[:MOST_NAMED])}" * bool(places)
    if difference_ns(timing) < 0:
        losses = [scope for scope in changed_scopes(comparison) if scope["time"]["verdict"] == "slower"]
        said += f"; but {_about_scope(losses[0], comparison['margin'])}" if losses else ""
    return f"{said}."


def _places(timing: Timing, basis: Basis, comparison: Comparison, sides: Sides) -> list[str]:
    """Scopes; or a kernel, where no scope narrows the change down."""
    processes = max(len(sides.before[0].analysis["processes"]), 1)
    # A scope's total is a sum over the processes, and a kernel's time is one over the iterations too.
    change = difference_ns(timing) * (processes if basis == "total" else 1)
    named = [scope for scope in comparison["scopes"] if "matters" in scope]
    samples = [ScopeSamples(tuple(scope["path"]), sides, basis) for scope in named]
    lone = (tuple(scope["path"]) for scope in comparison["scopes"] if scope["presence"] != "both")
    of_lone = (ScopeSamples(path, sides, basis) for path in lone if not is_inside_library(path))
    samples += [own for own in of_lone if may_be_the_change(max(own.times()), change)]
    for chosen in ([own for own in samples if not own.only_waits()], samples):
        times = {own.path: own.times() for own in chosen}
        paths = innermost((), change, {path: new - old for path, (old, new) in times.items()})
        # The range of the iterations, or one around the whole run, says nothing new.
        whole = (timing["before_ns"] or 0) * (processes if basis == "total" else 1)
        if paths := [path for path in paths if path and (len(path) > 1 or times[path][0] < 0.95 * whole)]:
            return [f"{code(scope_label(path))} ({_percent(*times[path])})" for path in paths]
        iterations = 1 if basis == "total" else min(len(run.analysis["iterations"]) for run in sides.runs)
        if kernel := _kernel_behind(comparison["kernels"], change * iterations):
            return [f"the kernel {code(kernel['label'], 60)} ({_percent(kernel['before_ns'], kernel['after_ns'])})"]
    return []


def _kernel_behind(kernels: Sequence[KernelChange], change: float) -> KernelChange | None:
    return next((kernel for kernel in kernels[:1] if difference_ns(kernel) / change >= MOST), None)


def _percent(before: float, after: float) -> str:
    return f"{after / before - 1:+.1%}" if before and after else "new" if after else "gone"
