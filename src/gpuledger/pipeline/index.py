"""results/README.md: every target and comparison, what is missing and why, and each workload across devices."""

from pathlib import Path
from typing import Any
from urllib.parse import quote

from gpuledger.common.locations import RESULTS
from gpuledger.formats.analysis import Analysis, figure
from gpuledger.formats.filenames import COMPARISON_REPORT, REPORT
from gpuledger.pipeline.drift import drift_notes
from gpuledger.pipeline.paths import COMPARISONS
from gpuledger.pipeline.plan import Plan
from gpuledger.pipeline.status import leftovers, status_of
from gpuledger.report.markdown import render_whole
from gpuledger.report.selection import heaviest_scopes

SCOPES_A_DEVICE = 12


def index_text(plan: Plan) -> str:
    targets = [status_of(plan, target) for target in plan.targets.values()]
    by_workload: dict[str, dict[str, Analysis]] = {}
    for target, status in zip(plan.targets.values(), targets, strict=True):
        if status.content:
            by_workload.setdefault(target.workload.name, {})[target.device.name] = status.content
    left = {str(folder.path.relative_to(RESULTS)): _link_to(folder.path) for folder in leftovers(plan)}
    return render_whole(
        "index.md.j2",
        targets=targets,
        comparisons=[status_of(plan, job) for job in plan.comparisons.values()],
        leftovers=left,
        drift=drift_notes(plan),
        across_devices=[
            (name, own, _side_by_side([*own.values()])) for name, own in by_workload.items() if len(own) > 1
        ],
    )


def _link_to(folder: Path) -> str:
    report = folder / (COMPARISON_REPORT if folder.is_relative_to(COMPARISONS) else REPORT)
    return quote(bytes((report if report.exists() else folder).relative_to(RESULTS)))


def _side_by_side(analyses: list[Analysis]) -> list[tuple[list[str], list[Any]]]:
    """Each device's heaviest scopes, with the same path on every device or None."""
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
