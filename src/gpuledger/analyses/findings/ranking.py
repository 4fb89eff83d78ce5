"""Applies every rule, and puts first the finding that a reader should act on."""

from collections.abc import Iterator

from gpuledger.analyses.findings.advice import about_start_up
from gpuledger.analyses.findings.evidence import Evidence, make_finding, most_specific
from gpuledger.analyses.findings.examples import with_margins
from gpuledger.analyses.findings.kernels import about_kernels
from gpuledger.analyses.findings.transfers import about_transfers
from gpuledger.analyses.findings.turns import gpus_taking_turns
from gpuledger.analyses.findings.waiting import why_the_gpu_waits
from gpuledger.analyses.host_activity import spent_in_words
from gpuledger.columns.trees import ROOT
from gpuledger.common.formatting import duration, percent
from gpuledger.common.tuning import release_memory
from gpuledger.config.analysis import Thresholds
from gpuledger.formats.analysis import Finding
from gpuledger.trace.model import NONE

# Start-up leads only if it idles the GPU for this many times the best other gain.
DWARFS = 10
# `kernel_bound`'s gain is only supposed, so it gives way to any large finding, and sooner to these, which explain it.
_EXPLAIN_KERNELS = (
    "layout_conversion",
    "no_tensor_cores",
    "small_grid",
    "unified_memory_migration",
    "unstable_iterations",
)


def find_bottlenecks(evidence: Evidence, unstable: list[Finding]) -> list[Finding]:
    """In no order, since those about ranks are still to come."""
    findings = list(unstable)
    if evidence.steady.busy_ns.any():
        taking_turns, unexplained = gpus_taking_turns(evidence)
        for rule in (taking_turns, why_the_gpu_waits(unexplained), about_transfers(evidence), about_kernels(evidence)):
            findings += rule
            release_memory()
    return findings + list(_startup_cost(evidence) if evidence.idle.windows else ())


def in_order(unranked: list[Finding], window_ns: int, limits: Thresholds) -> list[Finding]:
    """`window_ns` is the wall-clock length of the steady state."""
    by_gain = sorted(unranked, key=lambda finding: (-finding["gain_ns"], finding["code"], finding["path"]))
    findings, startups = ([one for one in by_gain if (one["code"] == "startup_cost") == own] for own in (False, True))
    if findings and findings[0]["code"] == "kernel_bound":
        floor = max(limits.min_gain_ns, int(limits.min_share * window_ns), 1)
        reasons = [
            one
            for one in findings[1:]
            if one["code"] != "kernel_bound" and one["gain_ns"] >= floor * (1 if one["code"] in _EXPLAIN_KERNELS else 2)
        ]
        findings = reasons + [finding for finding in findings if finding not in reasons]
    # What holds up one rank is best understood as that.
    late = [one for one in findings if one["code"] == "straggler" and one["evidence"]["late_count"]]
    if late and 2 * late[0]["gain_ns"] >= findings[0]["gain_ns"]:
        findings = late + [finding for finding in findings if finding not in late]
    if startups and _is_little_else(findings, startups[0], (1 - limits.busy_share) * window_ns):
        return startups + findings
    return findings + startups


def _is_little_else(others: list[Finding], startup: Finding, serious_ns: float) -> bool:
    if not others:
        return True
    is_healthy = all(one["code"] == "kernel_bound" or one["gain_ns"] < serious_ns for one in others)
    return is_healthy and startup["evidence"]["idle_ns"] >= DWARFS * max(finding["gain_ns"] for finding in others)


def _startup_cost(evidence: Evidence) -> Iterator[Finding]:
    steady, limits, startup = evidence.steady, evidence.limits, evidence.steady.startup
    if not startup or startup["one_off_ns"] < max(
        limits.min_startup_share * startup["elapsed_ns"], limits.min_gain_ns, 1
    ):
        return
    own = evidence.idle.clock.time_by_scope(*steady.host_time)
    causes, total = startup["causes"], startup["one_off_ns"]
    steady_idle = steady.window_ns - steady.busy_ns
    idle = max(window["idle_ns"] - int(steady_idle[device]) for device, window in evidence.idle.windows.items())
    amounts = {"gain_ns": total, "elapsed_ns": startup["elapsed_ns"], "idle_ns": idle, "pid": startup["pid"]}
    amounts["outside_ranges_ns"] = min(int(own[ROOT]), total)
    message = (
        f"{duration(total)} is paid once, {percent(total, startup['elapsed_ns'])} of the "
        f"{duration(startup['elapsed_ns'])} from the first CUDA call or range to the end: {spent_in_words(causes, 4)}."
    )
    step = about_start_up(evidence.ledger, own, causes[0])
    path = evidence.ledger.scopes.paths[most_specific(evidence.ledger.scopes, own)]
    finding = make_finding("startup_cost", path, amounts, message, step, limits, ("min_startup_share",))
    finding["cause"], finding["host"] = f"It is paid once: {spent_in_words(causes, 2)}.", causes
    if (steady.host_time.lane != NONE).any():
        process = evidence.ledger.threads.process[steady.host_time.lane[0]]
        finding["example"] = with_margins(
            evidence.ledger, process, steady.host_time.start.min(), steady.host_time.end.max()
        )
    yield finding
