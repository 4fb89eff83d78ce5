"""results/README.md: every target and comparison, what is missing and why, each sweep, and workloads across devices."""

from pathlib import Path
from typing import Any
from urllib.parse import quote

from gpuledger.capture.process.supervised import OUT_OF_MEMORY
from gpuledger.common.formatting import code
from gpuledger.common.locations import RESULTS
from gpuledger.formats.analysis import Analysis, figure, variant_label
from gpuledger.formats.filenames import COMPARISON_REPORT, INDEX, REPORT, sweep_chart
from gpuledger.names.recorded import LIBRARY_RANGE
from gpuledger.pipeline.plan.paths import COMPARISONS, VARIANTS
from gpuledger.pipeline.plan.plan import Plan
from gpuledger.pipeline.plan.targets import Target
from gpuledger.pipeline.publish.status import Status, leftovers, status_of, still_stands
from gpuledger.report.headline import headline
from gpuledger.report.markdown import render_whole
from gpuledger.report.outline import Outline
from gpuledger.report.pictures.sweeps import Cell, Sweep, draw_sweep

SCOPES_A_DEVICE = 12


def index_files(plan: Plan) -> dict[str, str]:
    """The page and its charts, by name."""
    statuses = [status_of(plan, result) for result in (*plan.results, *plan.unusable)]
    targets = statuses[: len(plan.targets)]
    by_workload: dict[str, dict[str, Analysis]] = {}
    for target, status in zip(plan.targets.values(), targets, strict=True):
        if status.content and not target.variant.name:
            by_workload.setdefault(target.workload.name, {})[target.device.name] = status.content
    left, earlier = dict[str, str](), dict[str, str]()
    for folder in leftovers(plan):
        (earlier if still_stands(plan, folder) else left)[str(folder.path.relative_to(RESULTS))] = _link_to(folder.path)
    sweeps = [_sweep(workload.name, targets) for workload in plan.project.config.workloads if workload.parameters]
    charts = {sweep_chart(sweep.workload): chart for sweep in sweeps if (chart := draw_sweep(sweep))}
    page = render_whole(
        "index.md.j2",
        headline=lambda analysis: headline(analysis, code),
        targets=[status for status in statuses if isinstance(status.result, Target)],
        comparisons=[status for status in statuses if not isinstance(status.result, Target)],
        leftovers=left,
        holding_variants=[name for name in left if (RESULTS / name / VARIANTS).is_dir()],
        earlier=earlier,
        sweeps=[(sweep, name if (name := sweep_chart(sweep.workload)) in charts else None) for sweep in sweeps],
        across_devices=[
            (name, by_device, _side_by_side([*by_device.values()]))
            for name, by_device in by_workload.items()
            if len(by_device) > 1
        ],
    )
    return {INDEX: page} | charts


def _sweep(workload: str, statuses: list[Status]) -> Sweep:
    cells = []
    for status in statuses:
        if isinstance(target := status.result, Target) and target.workload.name == workload:
            column = f"{target.device.name} at {target.commit}" if target.commit else target.device.name
            state = "out of memory" if OUT_OF_MEMORY in status.reason else status.state
            cells.append(Cell(variant_label(target.variant.public_values), column, target.name, state, status.content))
    return Sweep(workload, cells)


def _link_to(folder: Path) -> str:
    report = folder / (COMPARISON_REPORT if folder.is_relative_to(COMPARISONS) else REPORT)
    return quote(bytes((report if report.exists() else folder).relative_to(RESULTS)))


def _side_by_side(analyses: list[Analysis]) -> list[tuple[list[str], list[Any]]]:
    """Each device's heaviest scopes, with the same path on every device or None."""
    by_path = [{tuple(scope["path"]): scope for scope in analysis["scopes"]} for analysis in analyses]
    paths = dict.fromkeys(
        tuple(analysis["scopes"][index]["path"])
        for analysis in analyses
        for row in Outline(analysis).heaviest(SCOPES_A_DEVICE)
        for index in row["indices"]
        if index == row["indices"][0] or not LIBRARY_RANGE.match(analysis["scopes"][index]["path"][-1])
    )

    def times(scope: Any) -> dict[str, int] | None:
        return scope and {
            "host": scope["host_ns"],
            "projected": figure(scope["gpu_projection"], "projected_ns"),
            "instances": scope["instances"],
        }

    return [(list(path), [times(scopes.get(path)) for scopes in by_path]) for path in paths]
