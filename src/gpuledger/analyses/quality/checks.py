"""Checks that an analysis balances and holds what was declared, and puts what failed before the reader."""

from typing import Any

from gpuledger.analyses.quality.expectations import expectation_checks, missing_scopes
from gpuledger.analyses.quality.status import settle_status
from gpuledger.common.formatting import code
from gpuledger.config.analysis import Settings
from gpuledger.formats.analysis import FIGURES, Analysis, Check, ResultWarning, figure

_FAILURES = {
    "balance": ("unbalanced", "The ledger does not balance, which is a fault in gpuledger. Please report it."),
    "nsys": ("nsys_mismatch", "The totals differ from nsys's own CSV. Do not use them until you know why."),
    "expectation": ("expectation_failed", "The capture is not what the workload declared."),
}


def balance_checks(analysis: Analysis) -> list[Check]:
    """Adds up the very rows that are published, which reach their figures by another route than the totals."""
    totals, scopes = analysis["totals"], analysis["scopes"]
    booked = [analysis["unattributed"], *(scope["self"] for scope in scopes if scope["gpu_projection"])]
    sides = [
        (f"scopes + unattributed: {name}", figure(totals, name), sum(figure(figures, name) for figures in booked))
        for name in FIGURES
        if name != "gpu_busy_ns"  # a union, which does not add up
    ]
    sides.append(
        ("kernel rows", figure(totals, "cumulative_kernel_ns"), sum(k["cumulative_ns"] for k in analysis["kernels"]))
    )
    sides.append(
        ("transfer rows", figure(totals, "transfer_bytes"), sum(t["bytes"] or 0 for t in analysis["transfers"]))
    )
    owners: list[Any] = [analysis | {"total": totals}, *scopes, *analysis["iterations"]]
    for name in ("kernel_count", "cumulative_kernel_ns"):
        balanced = sum(sum(row[name] for row in own["categories"]) == own["total"][name] for own in owners)
        sides.append((f"capture, scopes and iterations whose categories add up: {name}", len(owners), balanced))
    sides.append(
        ("elapsed time by scope", analysis["span_ns"] or 0, sum(row["self_ns"] for row in analysis["elapsed"]))
    )
    code_rows: Any = analysis
    for key, outside in analysis.get("outside_code", {}).items():
        in_code: list[Any] = [outside, *(row.get("self", row) for row in code_rows[key])]
        for name in ("kernel_count", "cumulative_kernel_ns", "cumulative_transfer_ns"):
            sides.append((f"{key} + outside them: {name}", figure(totals, name), sum(row[name] for row in in_code)))
    devices: list[Any] = [device for device in analysis["devices"] if "split" in device]
    if window := analysis["window"]:
        sides.append(("busy + idle", window["window_ns"], window["busy_ns"] + window["idle_ns"]))
        idle = analysis["unattributed_idle_ns"] + sum(scope["self_idle_ns"] for scope in scopes)
        sides.append(("idle by scope", window["idle_ns"], idle))
    if split := analysis.get("split"):
        balanced = sum(sum(own["split"].values()) == own["window"]["window_ns"] for own in devices)
        sides.append(("windows that equal compute + exposed + idle", len(devices), balanced))
        sides.append(
            ("compute + exposed + idle", figure(window, "window_ns"), sum(figure(split, name) for name in split))
        )
    if path := analysis.get("critical_path"):
        parts: dict[str, Any] = {"kind": path["kinds"], "scope": path["scopes"]}
        sides += [
            (f"critical path by {key}", path["total_ns"], sum(row["time_ns"] for row in rows))
            for key, rows in parts.items()
        ]
        if len(analysis["devices"]) == 1:
            sides.append(
                ("critical path against the steady state", figure(analysis["steady"], "window_ns"), path["total_ns"])
            )
    if whole := analysis.get("communication"):
        own: list[Any] = [process["communication"] for process in analysis["processes"] if "communication" in process]
        for name in ("total_ns", "exposed_ns"):
            for words, rows in (
                ("process and scope", [row for one in own for row in one["scopes"]]),
                ("kind", whole["kinds"]),
            ):
                sides.append(
                    (f"communication by {words}: {name}", figure(whole, name), sum(figure(row, name) for row in rows))
                )
    return [
        Check(kind="balance", subject=subject, expected=str(whole), actual=str(parts), passed=whole == parts)
        for subject, whole, parts in sides
    ]


def run_checks(analysis: Analysis, settings: Settings) -> Analysis:
    """The analysis with the workload's expectations among its checks, and every failed check heading its warnings."""
    analysis = settle_status(analysis, settings)
    checks, first = [*analysis["checks"], *expectation_checks(analysis, settings.expect)], []
    for kind, (warning, message) in _FAILURES.items():
        if failed := [check for check in checks if check["kind"] == kind and not check["passed"]]:
            details = "; ".join(f"{code(c['subject'])} is {c['actual']}, not {code(c['expected'])}" for c in failed[:3])
            first.append(ResultWarning(code=warning, message=f"{message} {details}{', and more' * (len(failed) > 3)}."))
    if analysis["provenance"]["synthetic"]:
        message = "This trace is synthetic: no figure here was measured on a GPU."
        first.append(ResultWarning(code="synthetic", message=message))
    checked = analysis.copy()
    checked["checks"], checked["warnings"] = (
        checks,
        [*first, *analysis["warnings"], *missing_scopes(analysis, settings)],
    )
    return checked
