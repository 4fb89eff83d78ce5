"""The render stage: joins a target's runs, provenance and expectations, and builds all that is published for it."""

from pathlib import Path
from typing import Any

from gpuledger.analyses.quality.checks import run_checks
from gpuledger.capture.profilers.nsys_flags import public_flags
from gpuledger.common.files import files_under, link_or_copy, read_json
from gpuledger.common.formatting import code, counted, dotted, some_listed
from gpuledger.config.analysis import Settings
from gpuledger.formats.analysis import Analysis, ResultWarning, RunFinding, RunSummary, failed_checks
from gpuledger.formats.filenames import ANALYSIS, LEDGER, PERFETTO, RUNS, TABLES
from gpuledger.formats.manifest import read_manifest
from gpuledger.formats.reading import read_own_result
from gpuledger.pipeline.plan.paths import CONTENTS, STACKS, Run
from gpuledger.pipeline.plan.targets import Target
from gpuledger.pipeline.stages.public_commands import public_commands
from gpuledger.report.files import write_reports


def render_target(target: Target) -> None:
    with target.reports.building() as built:
        first, *others = analyses = [_with_provenance(target, run) for run in target.repeats]
        folders = [Path(), *(Path(RUNS, run.repeat) for run in target.repeats[1:])]
        if target.workload.backtraces and not target.borrows_code:
            _add_stacks(first, read_own_result(target.analysis(target.run(STACKS)).opened() / ANALYSIS))
        _add_metrics(first, target)
        first["runs"] = [_run_summary(analysis, folder) for analysis, folder in zip(analyses, folders, strict=True)]
        others = [run_checks(analysis, _without_stack_expectations(target.settings)) for analysis in others]
        # The first run's report speaks for the target, so it carries the other runs' failures.
        for run, analysis in zip(target.repeats[1:], others, strict=True):
            first["checks"] += [c | {"subject": f"run {run.repeat}: {c['subject']}"} for c in failed_checks(analysis)]
        first = run_checks(first, target.settings)

        for run, analysis, folder in zip(target.repeats, [first, *others], folders, strict=True):
            _link_stored_files(target, run, built / folder)
            write_reports(analysis, built / folder, target.template and target.template.path)
        if target.template:
            target.template.check_unchanged()


def _link_stored_files(target: Target, run: Run, folder: Path) -> None:
    tables, timeline = target.stored(run).opened(), target.analysis(run).opened() / PERFETTO
    for name in (LEDGER, *(f"{TABLES}/{name}" for name in files_under(tables / TABLES))):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        link_or_copy(tables / name, folder / name)
    if timeline.is_file():
        link_or_copy(timeline, folder / PERFETTO)


def added_run(target: Target, run: Run) -> Analysis:
    """The analysis of a run that a comparison added to the target's repeats."""
    return run_checks(_with_provenance(target, run), _without_stack_expectations(target.settings))


def _about_changed_sources(target: Target, run: Run) -> list[ResultWarning]:
    """Warns if the sources changed during any run, or between runs. All get the warning, since they are one sample."""
    names, first_seen = set[str](), dict[str, str]()
    for manifest in map(read_manifest, map(target.manifest, (*target.runs, run))):
        names.update(manifest.get("changed_sources", []))
        if manifest.get("has_inputs") and not target.commit:
            digests = manifest["provenance"]["source_digests"]
            names |= {name for name, digest in digests.items() if first_seen.setdefault(name, digest) != digest}
    message = (
        f"{some_listed(sorted(names))} changed during the capture, so it is unknown which version ran. The next run "
        "captures again. If the workload itself writes that file, delete it once, and take it out of `sources`."
    )
    return [ResultWarning(code="sources_changed", message=message)] if names else []


def _with_provenance(target: Target, run: Run) -> Analysis:
    analysis: Analysis = read_own_result(target.analysis(run).opened() / ANALYSIS)
    provenance: Any = analysis["provenance"]
    provenance["traces"] = read_json(target.stored(run).opened() / CONTENTS)["traces"]
    if target.is_captured:
        analysis["warnings"] += _about_changed_sources(target, run)
        manifest = read_manifest(target.manifest(run))
        analysis["warnings"] += manifest.get("warnings", [])
        if target.workload.gpu_metrics and analysis["status"] == "gpu" and not analysis["gpu_metrics"]:
            message = (
                "`gpu_metrics` is set, but the trace has no samples of a GPU that ran anything. See the capture's log."
            )
            analysis["warnings"].append(ResultWarning(code="gpu_metrics_missing", message=message))
        recorded = manifest["provenance"]
        # The driver lists every GPU that the workload could see; the trace knows which it used.
        if used := [gpu["name"] for gpu in provenance["gpus"]]:
            seen = [gpu for gpu in recorded["gpus"] if gpu["name"] in used]
            recorded["gpus"] = seen if len(seen) == len(used) else [_agreed(seen, name) for name in used]
        provenance |= {key: value for key, value in recorded.items() if value is not None}
        # Redacted anew, since an earlier release's manifest may hold secrets.
        provenance |= public_commands(target) | {
            "nsys_flags": recorded["nsys_flags"] and public_flags(recorded["nsys_flags"])
        }
    counts = ([gpu.get("other_processes") or 0 for gpu in provenance.get(key, [])] for key in ("gpus", "conditions"))
    if others := max(map(sum, counts)):
        processes = counted(others, "other process", "other processes")
        message = f"{processes} had a visible GPU open during the capture, which can lengthen times."
        analysis["warnings"].append(ResultWarning(code="gpu_shared", message=message))
    provenance |= {
        "workload": target.workload.name,
        "device": target.device.name,
        "config_digest": target.config_digest,
        "capture_key": target.declared_key,
        "reproduce": target.reproduce,
    }
    if target.variant.values:
        provenance["parameters"] = target.variant.public_values
    return analysis


def _agreed(gpus: list[Any], name: str) -> dict[str, Any]:
    """The values that all GPUs of this name agree on, since it is unknown which of them was used."""
    alike = [gpu for gpu in gpus if gpu["name"] == name] or [{"name": name}]
    return {key: value if all(gpu[key] == value for gpu in alike) else None for key, value in alike[0].items()}


def _add_stacks(analysis: Analysis, traced: Analysis) -> None:
    stacks = {kernel["name"]: kernel.get("stacks", []) for kernel in traced["kernels"]}
    for kernel in analysis["kernels"]:
        kernel["stacks"] = stacks.get(kernel["name"], [])
    warnings = [warning for warning in traced["warnings"] if warning["code"].startswith("stack")]
    if analysis["kernels"] and not warnings and not any(stacks.values()):
        message = "The backtrace run recorded no call stacks. They need CPU sampling, which `gpuledger doctor` checks."
        warnings.append(ResultWarning(code="stacks_missing", message=message))
    analysis["warnings"] += warnings


def _without_stack_expectations(settings: Settings) -> Settings:
    return settings.model_copy(update={"expect": [e.model_copy(update={"stack_frames": {}}) for e in settings.expect]})


def _add_metrics(analysis: Analysis, target: Target) -> None:
    for file in target.metric_files:
        measured = read_json(file)
        # ncu measures the named ranges wherever they are nested, so it may stand for several scopes.
        scopes = [scope for scope in analysis["scopes"] if scope["path"][-len(measured["path"]) :] == measured["path"]]
        if len(scopes) == 1:
            measured["path"] = scopes[0]["path"]
        elif measured["path"] and not measured["error"]:
            cause = f"cover {len(scopes)} scopes" if scopes else "fit no scope of the trace"
            message = f"The metrics for {code(dotted(measured['path']))} {cause}, and are listed under that name alone."
            analysis["warnings"].append(ResultWarning(code="metrics_not_joined", message=message))
        if measured["error"]:
            analysis["warnings"].append(
                ResultWarning(code="metrics_failed", message=f"No metrics: {measured['error']}")
            )
        analysis["metrics"].append(measured)


def _run_summary(analysis: Analysis, folder: Path) -> RunSummary:
    elapsed = analysis["iteration_summary"] and analysis["iteration_summary"]["elapsed_ns"]
    summary = RunSummary(
        analysis=str(folder / ANALYSIS),
        median_iteration_ns=elapsed["median"] if elapsed else None,
        span_ns=analysis["span_ns"],
        profiled_wall_ns=analysis["provenance"]["profiled_wall_ns"],
        unprofiled_wall_ns=analysis["provenance"]["unprofiled_wall_ns"],
    )
    window = analysis["window"]
    summary["busy_share"] = round(window["busy_ns"] / window["window_ns"], 6) if window else None
    summary["findings"] = [
        RunFinding(code=finding["code"], path=finding["path"], gain_ns=finding["gain_ns"])
        for finding in analysis["findings"]
    ]
    if "throughput" in analysis:
        summary["item_ns"] = analysis["throughput"]["item_ns"]
    return summary
