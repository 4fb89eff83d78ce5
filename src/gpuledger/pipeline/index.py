"""results/README.md: every target and comparison, what is missing and why, and each workload across devices."""

from dataclasses import dataclass
from typing import Any

from gpuledger.files import read_json, staged
from gpuledger.model import Analysis, failed_checks, figure
from gpuledger.outputs import ANALYSIS, COMPARISON, REPORT
from gpuledger.pipeline.plan import Pairing, Plan
from gpuledger.pipeline.status import failure_of, protect_raw_files, retire
from gpuledger.pipeline.targets import RESULTS, Target
from gpuledger.report.markdown import render_whole
from gpuledger.report.selection import heaviest_scopes

INDEX, INDEX_STAMP = RESULTS / "README.md", RESULTS / "raw" / "indexed"
SCOPES_A_DEVICE = 12


@dataclass
class Entry:
    target: Target
    analysis: Analysis | None  # only if current
    state: str
    reason: str = ""
    has_foreign_report: bool = False


def entry_for(target: Target, not_run: dict[str, str]) -> Entry:
    if target.is_current:
        analysis: Analysis = read_json(target.folder / ANALYSIS)
        return Entry(target, analysis, "checks failed" if failed_checks(analysis) else "done")
    state, reason = (
        "missing",
        "no job has finished for it: it is waiting, was refused or cancelled, or was not asked for",
    )
    if failure := failure_of(target):
        state, reason = "failed", failure
    elif target.name in not_run:
        state, reason = "not run", not_run[target.name]
    return Entry(target, None, state, reason, (target.folder / REPORT).is_file())


def write_index(plan: Plan, not_run: dict[str, str]) -> None:
    protect_raw_files()
    entries = [entry_for(target, not_run) for target in plan.targets.values()]
    by_workload: dict[str, list[Entry]] = {}
    for entry in entries:
        by_workload.setdefault(entry.target.workload.name, []).extend([entry] if entry.analysis else [])
    text = render_whole(
        "index.md.j2",
        entries=entries,
        comparisons=[(pairing, _comparison_of(pairing)) for pairing in plan.pairings.values()],
        across_devices=[(name, own, _side_by_side(own)) for name, own in by_workload.items() if len(own) > 1],
    )
    if not INDEX.is_file() or INDEX.read_text(encoding="utf-8") != text:
        with staged(RESULTS) as scratch:
            (scratch / INDEX.name).write_text(text, encoding="utf-8")


def _comparison_of(pairing: Pairing) -> Any:
    return read_json(pairing.folder / COMPARISON) if pairing.is_current else None


def _side_by_side(entries: list[Entry]) -> list[tuple[list[str], list[Any]]]:
    """Each device's heaviest scopes, with the same path on every device or None."""
    analyses = [entry.analysis for entry in entries if entry.analysis]
    by_path = [{tuple(scope["path"]): scope for scope in analysis["scopes"]} for analysis in analyses]
    paths = dict.fromkeys(
        tuple(scope["path"]) for analysis in analyses for scope in heaviest_scopes(analysis, SCOPES_A_DEVICE)
    )

    def times(scope: Any) -> dict[str, int] | None:
        return scope and {
            "host": scope["host_ns"],
            "projected": figure(scope["gpu_projection"], "projected_ns"),
            "instances": scope["instances"],
        }

    return [(list(path), [times(scopes.get(path)) for scopes in by_path]) for path in paths]


def after_failure(plan: Plan, not_run: dict[str, str]) -> None:
    """Reports that this checkout made, and has now failed to renew, must not stay where they would pass for new."""
    items: list[Target | Pairing] = [*plan.targets.values(), *plan.pairings.values()]
    for item in items:
        if not item.is_current and (item.folder / "raw").is_dir():
            retire(item.folder)
    INDEX_STAMP.unlink(missing_ok=True)
    write_index(plan, not_run)
