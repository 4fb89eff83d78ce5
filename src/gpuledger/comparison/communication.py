"""Time in NCCL before and after, and whether a rank is late on either side."""

from typing import Any

from gpuledger.comparison.scope_stats import AnalysedRun, Sides, pairs
from gpuledger.formats.comparison import Basis, CommunicationChange, Lateness
from gpuledger.trace.nccl import NCCL_KERNEL

FIGURES = ("total_ns", "exposed_ns", "wait_ns", "exposed_work_ns")


def communication_change(sides: Sides) -> CommunicationChange | None:
    if not any("communication" in run.analysis for run in sides.runs):
        return None
    basis: Basis = "per_iteration" if sides.all_loop and all(map(_communicates_in_loop, sides.runs)) else "total"
    old, new = ([_figures(run, basis, sides.common_length) for run in side] for side in sides)
    return CommunicationChange(
        basis=basis, figures=pairs(old, new, FIGURES), before=_lateness(sides.before), after=_lateness(sides.after)
    )


def _communicates_in_loop(run: AnalysedRun) -> bool:
    """Not so if most of its collectives are launched between the iterations."""
    inside = sum(one["communication"]["count"] for one in run.analysis["iterations"] if "communication" in one)
    return "communication" not in run.analysis or 2 * inside >= run.analysis["communication"]["count"]


def _figures(run: AnalysedRun, basis: Basis, length: int) -> dict[str, float | None]:
    """For one rank, on average."""
    if "communication" not in run.analysis:
        # Without NCCL's kernels the figures are zero. With them, as from a summary CSV, they are unknown.
        has_nccl = any(NCCL_KERNEL.match(kernel["short_name"]) for kernel in run.analysis["kernels"])
        return dict.fromkeys(FIGURES, None if has_nccl or run.analysis["status"] == "gpu_not_traced" else 0)
    owners: list[Any] = [one for one in run.analysis["processes"] if "communication" in one]
    if basis == "per_iteration":
        owners = [one for own in run.pacers for one in own[:length]]
    rows = [one["communication"] for one in owners if "communication" in one]
    known = [row for row in rows if row["wait_ns"] is not None]
    figures: dict[str, float | None] = dict.fromkeys(FIGURES)
    figures |= {name: round(sum(row[name] for row in rows) / len(owners)) for name in ("total_ns", "exposed_ns")}
    if known and run.analysis["communication"]["wait_ns"] is not None:
        count = len(owners) * len(known) / len(rows)
        figures["wait_ns"] = round(sum(row["wait_ns"] for row in known) / count)
        figures["exposed_work_ns"] = round(sum(row["exposed_ns"] - row["exposed_wait_ns"] for row in known) / count)
    return figures


def _lateness(side: list[AnalysedRun]) -> Lateness:
    late, exposed = (
        [finding for run in side for finding in run.analysis["findings"] if finding["code"] == code]
        for code in ("straggler", "exposed_communication")
    )
    typical = sorted(late, key=lambda finding: finding["gain_ns"])[len(late) // 2]["cause"] if late else None
    return Lateness(straggler_runs=len(late), straggler=typical, exposed_communication_runs=len(exposed))
