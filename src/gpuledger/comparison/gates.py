"""Decides the gates. A gate that lacks the data to decide fails: a check that cannot fail protects nothing."""

from collections.abc import Sequence
from statistics import median_low
from typing import Any

from gpuledger.analyses.quality.expectations import nearest_scopes, scopes_named
from gpuledger.common.errors import InputError
from gpuledger.common.formatting import code, counted, dotted, first_few, listed, number, scope_label, size
from gpuledger.comparison.every_scope import judge_every_scope
from gpuledger.comparison.loop_times import MEDIAN_PERIOD, casts_doubt, is_part, main_time
from gpuledger.comparison.scope_stats import AnalysedRun, Sides, are_one_loop
from gpuledger.comparison.scope_times import ScopeSamples, why_not_timed
from gpuledger.comparison.timing import MAIN_RISK, bearable_allowance
from gpuledger.comparison.wording import about_lengths, by_item, runs_to_decide, subject_of
from gpuledger.config.gates import EVERY_SCOPE, Gate
from gpuledger.formats.analysis import WITHOUT_GPU_DATA, ScopePath
from gpuledger.formats.communication import Job, has_absent_ranks
from gpuledger.formats.comparison import Basis, Comparison, GateResult, Timing

Side = Sequence[AnalysedRun]
_NO_VERDICT = {
    "damaged_trace": "a run's trace is damaged",
    "forks_used_gpu": "a run's forked children used the GPU, and were not traced",
    "sources_changed": "the code changed while it was captured",
    "installed_copy": "both sides ran the same installed copy of the code that changed",
    "revision_unverified": "it is unknown whether the revision ran its own code",
}
_NOT_IN_THE_CSV = "Cannot be decided: the CSV reports do not hold this figure."


def why_undecidable(sides: Sides) -> str | None:
    """Why these runs allow neither a verdict nor a gate."""
    runs = sides.runs
    if any(run.analysis["status"] in WITHOUT_GPU_DATA for run in runs):
        return "a run's GPU work was not recorded"
    for warning, cause in _NO_VERDICT.items():
        if any(run.has_warning(warning) for run in runs):
            return cause
    if _lacks_a_rank([run.analysis["job"] for run in runs if "job" in run.analysis]):
        return "a run lacks a rank that another has, and that may be the slowest"
    if sides.has_window and not sides.all_loop:
        return "a run was captured for a fixed time, and has no measured iterations. Set `scopes: {iteration: ...}`"
    if not are_one_loop([loop for run in runs if (loop := run.loop_shape)]):
        return "`find_iterations` may have found different loops in the runs. Name the range with `iteration`"
    return None


def _lacks_a_rank(jobs: list[Job]) -> bool:
    """A smaller job may be compared with a larger one, but only if it is known to be whole."""
    ranks = [{own["rank"] for own in job["ranks"]} for job in jobs]
    seen = set[int]().union(*ranks)
    return any(own != seen and (not job["size"] or has_absent_ranks(job)) for job, own in zip(jobs, ranks, strict=True))


def decide(gate: Gate, comparison: Comparison, sides: Sides, risk: float = MAIN_RISK) -> GateResult:
    runs, after = sides.runs, sides.after
    path = scope_of(gate, runs)
    if cause := comparison.get("undecidable"):
        passed, reason = False, f"Cannot be decided: {cause}."
    elif any(run.has_warning("out_of_date") for run in runs):
        passed, reason = False, "Cannot be decided: a side is out of date. Run the pipeline for it first."
    elif gate.metric == "peak_memory":
        passed, reason = _peak_memory(gate, comparison)
    elif gate.metric == "transfer_bytes" and any(run.has_warning("sizes_missing") for run in runs):
        passed, reason = False, "Cannot be decided: a trace lacks the sizes of some copies."
    elif not all(path in run.scopes for run in after):
        passed, reason = False, "Cannot be decided: the scope has vanished. If it was renamed, rename it on both sides."
    elif sides.has_window and gate.metric == "whole_time":
        passed, reason = False, "Cannot be decided: a run was captured for a fixed time, so its length says nothing."
    elif (sides.has_window and sides.basis(path) == "total") or (gate.metric == "time" and why_not_timed(path, sides)):
        passed, reason = False, f"Cannot be decided: {why_not_timed(path, sides)}."
    elif sides.is_one_side and gate.metric in ("time", "whole_time"):
        passed, reason = False, "Cannot be decided: one side's captures are all on the other side too."
    elif gate.metric in ("time", "whole_time"):
        judged = judge_times(gate, _judged_times(gate, path, comparison, sides, risk), comparison["margin"])
        return judge_every_scope(gate, judged, comparison, sides, risk) if gate.scope == EVERY_SCOPE else judged
    elif any(run.has_warning(code) for run in after for code in ("events_lost", "work_not_recorded")):
        passed, reason = False, "Cannot be decided: a run after the change lost events, so its counts are too low."
    elif gate.scope == EVERY_SCOPE:
        passed, reason = _count_everywhere(gate, comparison, sides)
    else:
        passed, reason = _against_the_allowance(*_count(gate, path, sides))
    return GateResult(rule=gate.rule, passed=passed, reason=reason)


def scope_of(gate: Gate, runs: Side) -> ScopePath:
    if gate.scope is None or gate.scope == EVERY_SCOPE:
        return ()
    paths = sorted({tuple(scope["path"]) for run in runs for scope in scopes_named(run.analysis, gate.scope)})
    paths = [path for path in paths if dotted(path) == gate.scope] or paths
    if not paths:
        raise InputError(f"'{gate.rule}': neither side has this scope.{nearest_scopes(runs[0].analysis, gate.scope)}")
    if len(paths) > 1:
        raise InputError(f"'{gate.rule}' fits several scopes: {listed(map(dotted, paths[:5]))}. Give more of the path.")
    return paths[0]


def _judged_times(gate: Gate, path: ScopePath, comparison: Comparison, sides: Sides, risk: float) -> dict[str, Timing]:
    """By the words for each."""
    timing, lengths, margin = comparison["timing"], about_lengths(sides), comparison["margin"]
    if path:
        subject = "the scope" if sides.basis(path) == "per_iteration" else f"the scope as a whole{lengths}"
        return {subject: ScopeSamples(path, sides).timing(margin, risk)}
    names = ["unprofiled"] if "overhead" in comparison and "unprofiled" in timing else []
    if gate.metric == "whole_time":
        return {f"the whole run{lengths}": timing["whole"]} | {subject_of(name): timing[name] for name in names}
    # A loop whose mean is proven faster has gained, as when a loader no longer stalls, whatever its median did.
    has_gained = "period" in timing and timing["period"]["verdict"] == "faster"
    names = [main_time(timing, comparison["measure"])] * (not has_gained) + ["period"] * ("period" in timing) + names
    names += [
        name
        for name, part in timing.items()
        if is_part(name)
        and not (name == "tail" and has_gained and MEDIAN_PERIOD in timing)  # of waits that now come in bursts
        and (part["change"] or 0) > 0
        and (part["verdict"] == "slower" or casts_doubt(name, part, max(gate.allowance, margin)))
    ]
    return {subject_of(name, timing) + by_item(name, timing[name]): timing[name] for name in names}


def judge_times(gate: Gate, judged: dict[str, Timing], margin: float) -> GateResult:
    """It passes only if no time has grown by more than the allowance, proven or not."""
    if any(own["change"] is None for own in judged.values()):
        return GateResult(rule=gate.rule, passed=False, reason="Cannot be decided: a run has no time.")
    if any(own["interval"] is None for own in judged.values()):
        reason = "Cannot be decided: a gate on time needs at least two runs a side."
        return GateResult(rule=gate.rule, passed=False, reason=reason, undecided=True)
    limit = (
        f"the {'allowance' if gate.allowance >= margin else 'margin'} of {number(100 * max(gate.allowance, margin))}%"
    )
    over = [own for own in judged.values() if (own["change"] or 0) > max(gate.allowance, margin)]
    if not over:
        # A verdict such as "inconclusive" is about the margin, and beside a pass it would read as a failure.
        changes = "; ".join(f"{own['change']:+.1%} for {subject}" for subject, own in judged.items())
        return GateResult(rule=gate.rule, passed=True, reason=f"Within {limit}: {changes}.")
    changes = "; ".join(f"{own['change']:+.1%} for {subject} ({own['verdict']})" for subject, own in judged.items())
    if any(own["verdict"] == "slower" for own in over):
        return GateResult(rule=gate.rule, passed=False, reason=f"Over {limit}: {changes}.")
    bearable, surest = max(map(bearable_allowance, over)), min(over, key=lambda own: own["runs_needed"])
    reason = f"Undecided: {changes}. That is over {limit}, and {runs_to_decide(surest)}."
    if bearable > max(gate.allowance, margin):
        reason += f" With this much noise between runs, set an allowance of at least {bearable:.0%}."
    return GateResult(rule=gate.rule, passed=False, reason=reason, undecided=True, bearable_allowance=bearable)


def _count(gate: Gate, path: ScopePath, sides: Sides) -> tuple[bool, str]:
    def figures(basis: Basis) -> list[list[Any]]:
        return [[stats[gate.metric] for stats in side] for side in sides.stats(path, basis)]

    totals, each = figures("total"), figures("per_iteration")
    if any(value is None for side in totals for value in side):
        return False, _NOT_IN_THE_CSV
    judged = {"per iteration": each} if sides.all_loop and any(run.loops(path) for run in sides.runs) else {}
    if judged and sides.differ_in_length and not sides.cuts_iterations:
        # Work outside the loop counts too. So each run is cut back to the length of the shortest.
        shortest = min(run.turns for run in sides.runs)
        judged[f"in total, at {counted(shortest, 'iteration')}"] = [
            [total - run.iterations_beyond(shortest) * rate for run, total, rate in zip(*side, strict=True)]
            for side in zip(sides, totals, each, strict=True)
        ]
    elif not (judged and sides.cuts_iterations):
        judged["in total"] = totals
    reasons, passed, unit = [], True, " B" * gate.metric.endswith("bytes")
    for basis_name, (old, new) in judged.items():
        reasons.append(f"{number(median_low(old))}{unit} became {number(median_low(new))}{unit} {basis_name}")
        if _grows(gate, median_low(old), median_low(new)):
            passed = False
        elif _grows(gate, max(old), max(new)):
            passed = False
            reasons[-1] += f", but {number(max(old))}{unit} became {number(max(new))}{unit} in the highest run"
    return passed, "; ".join(reasons) + "."


def _against_the_allowance(passed: bool, figures: str) -> tuple[bool, str]:
    if figures == _NOT_IN_THE_CSV:
        return passed, figures
    return passed, f"{'Within' if passed else 'Over'} the allowance: {figures}"


def _count_everywhere(gate: Gate, comparison: Comparison, sides: Sides) -> tuple[bool, str]:
    """Counts have no noise, so every scope of both sides is guarded. A new one counts in the scope around it."""
    in_total = _count(gate, (), sides)
    if in_total[1] == _NOT_IN_THE_CSV:
        return in_total
    paths = [tuple(scope["path"]) for scope in comparison["scopes"] if scope["presence"] == "both"]
    paths = [path for path in paths if not (sides.has_window and sides.basis(path) == "total")]
    failed = {path: reason for path in paths for passed, reason in [_count(gate, path, sides)] if not passed}
    outer = {path[:depth] for path in failed for depth in range(len(path))}
    if named := [f"in {code(scope_label(path))}, {failed[path][:-1]}" for path in failed if path not in outer]:
        return _against_the_allowance(False, f"{first_few(named)}.")
    passed, reason = _against_the_allowance(*in_total)
    return passed, f"{reason} Each scope is within the allowance ({len(paths):,} checked)."


def _peak_memory(gate: Gate, comparison: Comparison) -> tuple[bool, str]:
    if "memory" not in comparison:
        return False, (
            "Cannot be decided: a run did not record its peak. On a GPU, capture with `profiler: torch`, a recent "
            "torch with `profile_memory=True`, or `memory: true` from the program's start. On a CPU it needs "
            "`steps: {of: program}`."
        )
    old, new = (comparison["memory"]["peak_allocated_bytes"][side] or 0 for side in ("before", "after"))
    figures = f"{size(old)} became {size(new)} ({new - old:+,.0f} bytes)."
    return _against_the_allowance(not _grows(gate, old, new), figures)


def _grows(gate: Gate, old: float, new: float) -> bool:
    rounding = max(1e-9, 1e-13 * new)  # means are floats
    return new - old > gate.allowance * (old if gate.is_relative else 1) + rounding
