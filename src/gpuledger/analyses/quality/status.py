"""Whether a capture saw GPU work, saw that there was none, or could not have seen it."""

from typing import Any

from gpuledger.attribution.launches import is_call
from gpuledger.attribution.ledger import Ledger
from gpuledger.config.analysis import Settings
from gpuledger.formats.analysis import FIGURES, NOT_TRACED_WARNINGS, Analysis, ResultWarning, Status
from gpuledger.trace.model import CallKind

LONGEST_IDLE_SYNC_NS = 1_000_000_000


def capture_status(ledger: Ledger) -> Status:
    if len(ledger.operations):
        return "gpu"
    if is_call(ledger, CallKind.LAUNCH).any():
        return "gpu_activity_missing"
    source = ledger.source
    is_blind = not source.capabilities.operations or any(w["code"] in NOT_TRACED_WARNINGS for w in source.warnings)
    return "gpu_not_traced" if is_blind or waits_for_unseen_work(ledger) else "cpu_only"


def waits_for_unseen_work(ledger: Ledger) -> bool:
    """With no GPU work, no sync takes long."""
    if len(ledger.operations):
        return False
    is_long = ledger.calls.end - ledger.calls.start > LONGEST_IDLE_SYNC_NS
    return bool((is_long & is_call(ledger, CallKind.SYNC)).any())


def settle_status(analysis: Analysis, settings: Settings) -> Analysis:
    """Adds what the trace cannot know: whether forked children went untraced, and what the workload declared."""
    settled, codes = analysis.copy(), {warning["code"] for warning in analysis["warnings"]}
    if any(expectation.status == "cpu_only" for expectation in settings.expect):
        # nsys's silence fits a program that uses no GPU, and so its author's word decides.
        if codes.intersection(NOT_TRACED_WARNINGS) == {"no_cuda_events"}:
            settled["status"] = "cpu_only"
            settled["warnings"] = [warning for warning in analysis["warnings"] if warning["code"] != "no_cuda_events"]
    elif analysis["status"] == "cpu_only" and "forks_not_traced" in codes:
        message = "No GPU work was recorded, but it may have been in the workload's forked children. Set `forks: true`."
        settled["status"] = "gpu_not_traced"
        settled["warnings"] = [ResultWarning(code="gpu_not_traced", message=message), *analysis["warnings"]]
    return _without_gpu_figures(settled) if settled["status"] == "gpu_not_traced" else settled


def _without_gpu_figures(analysis: Any) -> Any:
    """What could not be recorded is unknown, and not zero."""
    unknown = dict.fromkeys(FIGURES)
    return analysis | {
        **dict.fromkeys(("totals", "unattributed", "followed"), unknown),
        "unattributed_by_reason": dict.fromkeys(analysis["unattributed_by_reason"], unknown),
        "scopes": [scope | {"self": unknown, "total": unknown} for scope in analysis["scopes"]],
        "iterations": [iteration | {"total": unknown} for iteration in analysis["iterations"]],
        "iteration_summary": _without_counts(analysis["iteration_summary"]),
        "processes": [
            process | {"total": unknown, "iteration_summary": _without_counts(process["iteration_summary"])}
            for process in analysis["processes"]
        ],
    }


def _without_counts(summary: Any) -> Any:
    return summary and summary | dict.fromkeys(("op_count", "kernel_count", "transfer_count"))
