"""nsys taxes every call and range that it records, and so flatters a change that removes some."""

from statistics import median

from gpuledger.comparison.loop_times import Times
from gpuledger.comparison.scope_stats import AnalysedRun, Sides
from gpuledger.formats.comparison import Overhead

MOST_NS_A_CALL = 5_000  # on the high side, since taking it too low would let a false gain through


def overhead_of(times: Times, sides: Sides, margin: float) -> Overhead | None:
    """None unless the calls that were removed could explain half of a gain, or hide a loss."""
    decider = times.timing[times.decided_by]
    if times.verdict not in ("faster", "unchanged") or not (decider["before_ns"] and decider["after_ns"]):
        return None

    def rate(run: AnalysedRun) -> float:
        """For the work that `decider` times."""
        iterations = len(run.analysis["iterations"]) if sides.all_loop else 1
        return _traced_calls(run) / iterations / (run.items if "per_item" in decider else 1)

    old, new = (median(map(rate, side)) for side in sides)
    gain = decider["before_ns"] - decider["after_ns"]
    if (old - new) * MOST_NS_A_CALL <= (gain / 2 if times.verdict == "faster" else margin * decider["before_ns"]):
        return None
    before, after = (round(median(map(_traced_calls, side))) for side in sides)
    overhead = Overhead(before_calls=before, after_calls=after, outcome="unknown")
    unprofiled, whole = times.timing.get("unprofiled"), times.timing["whole"]
    if unprofiled and unprofiled["interval"]:
        # In nanoseconds, since the process's start-up is in one of these times and not in the other.
        most_gained = -unprofiled["interval"][0] * (unprofiled["before_ns"] or 0)
        is_absent = (
            times.verdict == "faster" and most_gained < ((whole["before_ns"] or 0) - (whole["after_ns"] or 0)) / 2
        )
        if unprofiled["verdict"] == times.verdict or unprofiled["verdict"] == "faster":
            overhead["outcome"] = "confirmed"
        elif unprofiled["verdict"] == "slower" or is_absent:
            overhead["outcome"] = "refuted"
    return overhead


def _traced_calls(run: AnalysedRun) -> int:
    analysis, host = run.analysis, run.analysis["host"]
    calls = sum(call["count"] for call in analysis.get("calls", [])) or host["launch_count"] + host["sync_count"]
    return calls + sum(scope["instances"] for scope in analysis["scopes"])
