"""Decides the gates. A gate that lacks the data to decide fails: a check that cannot fail protects nothing."""

import re
from collections.abc import Sequence

from gpuledger.analyses.expectations import nearest_scopes, scopes_named
from gpuledger.common.errors import InputError
from gpuledger.common.formatting import dotted, listed, number
from gpuledger.comparison.scope_stats import AnalysedRun, ScopePath, basis_for, pair
from gpuledger.comparison.timing import compare_times
from gpuledger.config.gates import Gate
from gpuledger.formats.analysis import WITHOUT_GPU_DATA, figure
from gpuledger.formats.comparison import Comparison, GateResult, Pair

Side = Sequence[AnalysedRun]
TIMING_NAMES = {"iteration": "an iteration", "period": "an iteration with the time before it", "span": "the whole run"}


def why_undecidable(runs: Side) -> str | None:
    """Why these runs allow neither a verdict nor a gate."""
    if any(run.analysis["status"] in WITHOUT_GPU_DATA for run in runs):
        return "a run's GPU work was not recorded"
    if any(run.has_warning("damaged_trace") for run in runs):
        return "a run's trace is damaged"
    if any(run.has_warning("timed_window") for run in runs) and not all(run.loops(()) for run in runs):
        return "a run is a window in time, and has no measured iterations. Set `scopes: {iteration: ...}`"
    if not _have_one_loop(runs):
        return "`find_iterations` may have found different loops in the runs. Name the range with `iteration`"
    return None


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


def decide(gate: Gate, comparison: Comparison, before: Side, after: Side) -> GateResult:
    runs = [*before, *after]
    path = _resolve(gate, runs)
    if cause := comparison.get("undecidable"):
        passed, reason = False, f"Cannot be decided: {cause}."
    elif any(run.has_warning("out_of_date") for run in runs):
        passed, reason = False, "Cannot be decided: a side is out of date. Run the pipeline for it first."
    elif not all(path in run.scopes for run in after):
        passed, reason = False, "Cannot be decided: the scope has vanished. If it was renamed, rename it on both sides."
    elif any(run.has_warning("timed_window") for run in runs) and basis_for(path, runs) == "total":
        passed, reason = False, "Cannot be decided: the scope is outside the loop, and a run is a window in time."
    elif gate.metric == "time":
        passed, reason = _time(gate, path, comparison, before, after)
    elif any(run.has_warning(code) for run in after for code in ("events_lost", "work_not_recorded")):
        passed, reason = False, "Cannot be decided: a run after the change lost events, so its counts are too low."
    else:
        passed, reason = _count(gate, path, before, after)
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


def _time(gate: Gate, path: ScopePath, comparison: Comparison, before: Side, after: Side) -> tuple[bool, str]:
    timings = {
        TIMING_NAMES[name]: comparison["timing"][name]
        for name in (comparison["measure"], "period")
        if name in comparison["timing"]
    }
    if path:
        basis = basis_for(path, [*before, *after])
        old, new = ([run.scope_time(path, basis) for run in side] for side in (before, after))
        timings = {"the scope": compare_times(old, new, comparison["margin"])}
    reasons, passed = [], True
    for subject, timing in timings.items():
        if timing["interval"] is None or timing["change"] is None:
            return False, "Cannot be decided: a gate on time needs at least two runs a side, each with a time."
        passed &= not (timing["verdict"] == "slower" and timing["change"] > gate.allowance)
        reasons.append(f"{timing['change']:+.1%} for {subject} ({timing['verdict']})")
    return passed, "; ".join(reasons) + "."


def _count(gate: Gate, path: ScopePath, before: Side, after: Side) -> tuple[bool, str]:
    runs = [*before, *after]
    bases = [basis_for(path, runs)]
    # Work outside the loop counts too, wherever the totals can be compared.
    is_whole = not any(run.has_warning("timed_window") for run in runs)
    if bases == ["per_iteration"] and is_whole and len({len(run.analysis["iterations"]) for run in runs}) == 1:
        bases.append("total")
    reasons, passed = [], True
    for basis in bases:
        values: Pair = pair(*([run.stats(path, basis)[gate.metric] for run in side] for side in (before, after)))
        old, new = values["before"], values["after"]
        if old is None or new is None:
            return False, "Cannot be decided: the CSV reports do not hold this figure."
        passed &= round(new - old, 9) <= round(gate.allowance * (old if gate.is_relative else 1), 9)
        reasons.append(
            f"{number(old)} became {number(new)} {'per iteration' if basis == 'per_iteration' else 'in total'}"
        )
    return passed, "; ".join(reasons) + "."
