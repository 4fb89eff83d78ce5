"""Decides the gates. A gate that lacks the data to decide fails: a check that cannot fail protects nothing."""

import re
from collections.abc import Sequence
from statistics import median_low
from typing import Any

from gpuledger.analyses.expectations import nearest_scopes, scopes_named
from gpuledger.common.errors import InputError
from gpuledger.common.formatting import counted, dotted, listed, number
from gpuledger.comparison.loop_times import is_part
from gpuledger.comparison.scope_stats import AnalysedRun, ScopePath, Sides
from gpuledger.comparison.timing import compare_times
from gpuledger.comparison.wording import about_lengths, by_item, runs_to_decide, subject_of
from gpuledger.config.gates import Gate
from gpuledger.formats.analysis import WITHOUT_GPU_DATA, figure
from gpuledger.formats.communication import Job, has_absent_ranks
from gpuledger.formats.comparison import Basis, Comparison, GateResult, Timing

Side = Sequence[AnalysedRun]


def why_undecidable(sides: Sides) -> str | None:
    """Why these runs allow neither a verdict nor a gate."""
    runs = sides.runs
    if any(run.analysis["status"] in WITHOUT_GPU_DATA for run in runs):
        return "a run's GPU work was not recorded"
    if any(run.has_warning("damaged_trace") for run in runs):
        return "a run's trace is damaged"
    if _lacks_a_rank([run.analysis["job"] for run in runs if "job" in run.analysis]):
        return "a run lacks a rank that another has, and that may be the slowest"
    if sides.has_window and not sides.all_loop:
        return "a run is a window in time, and has no measured iterations. Set `scopes: {iteration: ...}`"
    if not _have_one_loop(runs):
        return "`find_iterations` may have found different loops in the runs. Name the range with `iteration`"
    return None


def _lacks_a_rank(jobs: list[Job]) -> bool:
    """A smaller job may be compared with a larger one, but only if it is known to be whole."""
    ranks = [{own["rank"] for own in job["ranks"]} for job in jobs]
    seen = set[int]().union(*ranks)
    return any(own != seen and (not job["size"] or has_absent_ranks(job)) for job, own in zip(jobs, ranks, strict=True))


def _have_one_loop(runs: Side) -> bool:
    """Inferred iterations have no name to go by, so their number, or their size, must show that they are alike."""
    looping = [run.analysis for run in runs if run.analysis["iterations"]]
    found = [loop for analysis in looping if (loop := analysis.get("loop"))]
    counts = [len(analysis["iterations"]) for analysis in looping]
    if any(loop["inferred"] for loop in found):
        sizes = [figure(analysis["per_iteration"], "kernel_count") for analysis in looping]
        return max(counts) <= 1.1 * min(counts) + 1 or max(sizes) <= 1.1 * min(sizes)
    # Which numbers vary in a name, and which kinds of iteration occur, can differ from run to run.
    families = [{re.sub(r"\\d\+|\d+", "0", own) for own in str(loop["pattern"]).split("|")} for loop in found]
    return not families or bool(set.intersection(*families))


def decide(gate: Gate, comparison: Comparison, sides: Sides) -> GateResult:
    runs, after = sides.runs, sides.after
    path = _resolve(gate, runs)
    if cause := comparison.get("undecidable"):
        passed, reason = False, f"Cannot be decided: {cause}."
    elif any(run.has_warning("out_of_date") for run in runs):
        passed, reason = False, "Cannot be decided: a side is out of date. Run the pipeline for it first."
    elif not all(path in run.scopes for run in after):
        passed, reason = False, "Cannot be decided: the scope has vanished. If it was renamed, rename it on both sides."
    elif sides.has_window and gate.metric == "whole_time":
        passed, reason = False, "Cannot be decided: a run is a window in time, whose length is fixed."
    elif sides.has_window and sides.basis(path) == "total":
        passed, reason = False, "Cannot be decided: the scope is outside the loop, and a run is a window in time."
    elif sides.is_one_side and gate.metric in ("time", "whole_time"):
        passed, reason = False, "Cannot be decided: one side's captures are all on the other side too."
    elif gate.metric == "time" and sides.changes_over_time and sides.basis(path) == "per_iteration" and path:
        passed, reason = False, "Cannot be decided: iterations change over a run. Give both sides the same length."
    elif gate.metric in ("time", "whole_time"):
        passed, reason = _time(gate, path, comparison, sides)
    elif any(run.has_warning(code) for run in after for code in ("events_lost", "work_not_recorded")):
        passed, reason = False, "Cannot be decided: a run after the change lost events, so its counts are too low."
    else:
        passed, reason = _count(gate, path, sides)
    return GateResult(rule=gate.rule, passed=passed, reason=reason)


def _resolve(gate: Gate, runs: Side) -> ScopePath:
    if gate.scope is None:
        return ()
    paths = sorted({tuple(scope["path"]) for run in runs for scope in scopes_named(run.analysis, gate.scope)})
    paths = [path for path in paths if dotted(path) == gate.scope] or paths
    if not paths:
        raise InputError(f"'{gate.rule}': neither side has this scope.{nearest_scopes(runs[0].analysis, gate.scope)}")
    if len(paths) > 1:
        raise InputError(f"'{gate.rule}' fits several scopes: {listed(map(dotted, paths[:5]))}. Give more of the path.")
    return paths[0]


def _time(gate: Gate, path: ScopePath, comparison: Comparison, sides: Sides) -> tuple[bool, str]:
    timing, lengths = comparison["timing"], about_lengths(sides)
    if path:
        basis = sides.basis(path)
        subject = "the scope" if basis == "per_iteration" else f"the scope as a whole{lengths}"
        judged = {subject: _scope_time(path, sides, comparison["margin"])}
    elif gate.metric == "whole_time":
        judged = {f"the whole run{lengths}": timing["whole"]}
    else:
        names = [name for name in timing if name in (comparison["measure"], "period")]
        names += [name for name in timing if is_part(name) and timing[name]["verdict"] == "slower"]
        judged = {subject_of(name) + by_item(name, timing[name]): timing[name] for name in names}
    reasons, passed = [], True
    for subject, own in judged.items():
        if own["interval"] is None or own["change"] is None:
            return False, "Cannot be decided: a gate on time needs at least two runs a side, each with a time."
        passed &= not (own["verdict"] == "slower" and own["change"] > gate.allowance)
        is_in_doubt = "runs_needed" in own and own["change"] > max(gate.allowance, comparison["margin"])
        advice = f"; {runs_to_decide(own)}" if is_in_doubt else ""
        reasons.append(f"{own['change']:+.1%} for {subject} ({own['verdict']}{advice})")
    return passed, "; ".join(reasons) + "."


def _scope_time(path: ScopePath, sides: Sides, margin: float) -> Timing:
    """Host or projected time, whichever is longer: a scope is not done before both sides are."""
    basis, times = sides.basis(path), []
    is_per_item = basis == "per_iteration" and sides.differ_in_items
    for side, stats in zip(sides, sides.stats(path, basis), strict=True):
        longest = [max(own["host_ns"] or 0, own["projected_ns"] or 0) for own in stats]
        times.append([time / (run.items if is_per_item else 1) for time, run in zip(longest, side, strict=True)])
    return compare_times(times[0], times[1], margin)


def _count(gate: Gate, path: ScopePath, sides: Sides) -> tuple[bool, str]:
    def figures(basis: Basis) -> list[list[Any]]:
        return [[stats[gate.metric] for stats in side] for side in sides.stats(path, basis)]

    totals, each = figures("total"), figures("per_iteration")
    if any(value is None for side in totals for value in side):
        return False, "Cannot be decided: the CSV reports do not hold this figure."
    judged = {"per iteration": each} if sides.all_loop and any(run.loops(path) for run in sides.runs) else {}
    if judged and sides.differ_in_length and not sides.has_window:
        # Work outside the loop counts too. So each run is cut back to the length of the shortest.
        shortest = min(run.length for run in sides.runs)
        judged[f"in total, at {counted(shortest, 'iteration')}"] = [
            [total - run.iterations_beyond(shortest) * rate for run, total, rate in zip(*side, strict=True)]
            for side in zip(sides, totals, each, strict=True)
        ]
    elif not (judged and sides.has_window):
        judged["in total"] = totals
    reasons, passed = [], True
    for basis_name, (old, new) in judged.items():
        reasons.append(f"{number(median_low(old))} became {number(median_low(new))} {basis_name}")
        if _grows(gate, median_low(old), median_low(new)):
            passed = False
        elif _grows(gate, max(old), max(new)):
            passed = False
            reasons[-1] += f", but {number(max(old))} became {number(max(new))} in the highest run"
    return passed, "; ".join(reasons) + "."


def _grows(gate: Gate, old: float, new: float) -> bool:
    rounding = max(1e-9, 1e-13 * new)  # means are floats
    return new - old > gate.allowance * (old if gate.is_relative else 1) + rounding
