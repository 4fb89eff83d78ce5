"""The gate `time@*`, on the scopes that matter. They share one risk of a false alarm, however many they are."""

from collections.abc import Iterable

from gpuledger.common.formatting import code, counted, first_few, scope_label
from gpuledger.comparison.scope_stats import Sides
from gpuledger.comparison.scope_times import ScopeSamples, why_not_timed, without_outer
from gpuledger.comparison.timing import compare_times, difference_ns, stands_out
from gpuledger.config.gates import Gate
from gpuledger.formats.analysis import ScopePath
from gpuledger.formats.comparison import Comparison, GateResult, Timing


def judge_every_scope(gate: Gate, of_loop: GateResult, comparison: Comparison, sides: Sides, risk: float) -> GateResult:
    """`of_loop` is the same gate without a scope. It pays for any wait that has grown, so waiting is excused here."""
    guarded = [scope for scope in comparison["scopes"] if "matters" in scope]
    timed = [scope for scope in guarded if not why_not_timed(tuple(scope["path"]), sides)]
    if sides.changes_over_time and len(timed) < len(guarded):
        reason = "Cannot be decided: iterations change over a run. Give both sides the same length."
        return GateResult(rule=gate.rule, passed=False, reason=reason)
    margin, each = comparison["margin"], risk / max(len(guarded), 1)
    over = {
        (path := tuple(scope["path"])): ScopeSamples(path, sides).timing(margin, each)
        for scope in timed
        if (scope["time"]["change"] or 0) > max(gate.allowance, margin) and "only_waits" not in scope
    }
    # The whole run stands for a scope that is new and outside the loop. It says nothing if the runs differ in length.
    if sides.all_loop and not (over or sides.has_window or sides.differ_in_length) and of_loop["passed"]:
        whole = comparison["timing"]["whole"]
        if (whole["change"] or 0) > max(gate.allowance, margin):
            over[()] = compare_times(whole["before_runs_ns"], whole["after_runs_ns"], margin, each)
    proven = [path for path, own in over.items() if own["verdict"] == "slower"]
    # Among many scopes, noise alone takes some over the allowance. That is no reason to fail.
    likely = [path for path, own in over.items() if stands_out(own, each)]
    result, looked_at = of_loop.copy(), counted(len(timed), "scope")
    about_loop = "" if of_loop["passed"] else f" {of_loop['reason']}"
    if proven:
        reason = f"Over the allowance: {_named(proven, over)} (slower), of {looked_at} checked.{about_loop}"
        return GateResult(rule=gate.rule, passed=False, reason=reason)
    if likely and (of_loop["passed"] or "undecided" in of_loop):
        reason = f"Undecided: {_named(likely, over)}, of {looked_at} checked. "
        reason += "That is over the allowance, and needs more runs."
        return GateResult(rule=gate.rule, passed=False, reason=reason + about_loop, undecided=True)
    if over:
        result["reason"] += f" No scope is proven to exceed the allowance ({len(timed):,} checked)."
        result["reason"] += f" Within the noise between runs: {_named(over, over)}."
        result |= {"wants_runs": True} if of_loop["passed"] else {}
    elif timed:
        result["reason"] += f" Each scope is within the allowance ({len(timed):,} checked)."
    else:
        result["reason"] += " No scope is large enough to be timed by itself."
    return result


def _named(paths: Iterable[ScopePath], timings: dict[ScopePath, Timing]) -> str:
    changes = {path: difference_ns(timings[path]) for path in paths}
    names = {path: code(scope_label(path)) if path else "the whole run" for path in without_outer(changes)}
    return first_few([f"{timings[path]['change']:+.1%} for {name}" for path, name in names.items()])
