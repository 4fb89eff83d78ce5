"""The stages that need neither a GPU nor nsys: attribute, render and compare."""

import os
import shutil
from pathlib import Path
from typing import Any

from gpuledger.analysis import judge, measure, read_trace, shell_words, write_reports
from gpuledger.capture.gpus import check_expected_gpu
from gpuledger.comparison.build import compare_paths
from gpuledger.config.analysis import Settings
from gpuledger.files import read_json, staged, write_json
from gpuledger.model import Analysis, Notice, Run, failed_checks
from gpuledger.outputs import ANALYSIS, ANALYSIS_FILES, LEDGER, PERFETTO, REPORT, RUNS
from gpuledger.pipeline.exporting import CONTENTS
from gpuledger.pipeline.plan import Pairing
from gpuledger.pipeline.status import job, make_raw_folder, remove_other_versions, reporting
from gpuledger.pipeline.targets import STACKS_RUN, Target
from gpuledger.trace.csv_table import GPU_TRACE, KERNEL_SUM
from gpuledger.wording import code, counted, dotted

# Only these two are worth parsing to check totals.
_REFERENCES = (KERNEL_SUM, GPU_TRACE)


def attribute(target: Target, run: str, figures: Path, log: Path) -> None:
    with job(target, f"attribute {run}", log), staged(figures.parent) as scratch:
        remove_other_versions(figures.parent)
        contents = read_json(target.exported(run) / CONTENTS)
        files = [Path(file) for file in contents["files"]]
        references = [Path(file) for file in contents["references"] if Path(file).stem in _REFERENCES]
        analysis = measure(read_trace(files), references, target.settings, scratch, files[0])
        if names := [gpu["name"] for gpu in analysis["provenance"]["gpus"]]:
            check_expected_gpu(target.device.expect_gpu, names)  # the trace has the last word
        analysis["provenance"]["traces"] = contents["traces"]
        write_json(scratch / figures.name, analysis)


def render(target: Target, config_files: list[str], stamp: Path, log: Path) -> None:
    with job(target, "render", log):
        first, *others = analyses = [_with_provenance(target, run, config_files) for run in target.repeats]
        folders = [Path(), *(Path(RUNS, run) for run in target.repeats[1:])]
        if target.workload.backtraces:
            _add_stacks(first, read_json(target.figures(STACKS_RUN)))
        _add_metrics(first, target)
        first["runs"] = [_run_summary(analysis, folder) for analysis, folder in zip(analyses, folders, strict=True)]
        for analysis in others:
            judge(analysis, _without_stack_expectations(target.settings))
        # The first run's report speaks for the target, so it carries the other runs' failures.
        for run, analysis in zip(target.repeats[1:], others, strict=True):
            first["checks"] += [
                check | {"subject": f"run {run}: {check['subject']}"} for check in failed_checks(analysis)
            ]
        judge(first, target.settings)

        with staged(target.folder, ANALYSIS_FILES) as scratch:
            for run, analysis, folder in zip(target.repeats, analyses, folders, strict=True):
                (scratch / folder).mkdir(parents=True, exist_ok=True)
                write_reports(analysis, scratch / folder, target.template)
                for file in (target.figures(run).with_name(name) for name in (LEDGER, PERFETTO)):
                    if file.is_file():
                        _link_or_copy(file, scratch / folder / file.name)
            shutil.rmtree(target.folder / RUNS, ignore_errors=True)
        stamp.write_text(target.fingerprint)


def _link_or_copy(source: Path, destination: Path) -> None:
    try:
        os.link(source, destination)
    except OSError:
        shutil.copyfile(source, destination)


def _with_provenance(target: Target, run: str, config_files: list[str]) -> Analysis:
    analysis: Analysis = read_json(target.figures(run))
    provenance: Any = analysis["provenance"]
    if target.is_captured:
        recorded = read_json(target.manifest(run))["provenance"]
        # The driver lists every GPU that the workload could see; the trace knows which it used.
        if used := [gpu["name"] for gpu in provenance["gpus"]]:
            seen = [gpu for gpu in recorded["gpus"] if gpu["name"] in used]
            recorded["gpus"] = seen if len(seen) == len(used) else [_agreed(seen, name) for name in used]
        provenance |= {key: value for key, value in recorded.items() if value is not None}
    if others := sum(gpu.get("other_processes") or 0 for gpu in provenance["gpus"]):
        processes = counted(others, "other process", "other processes")
        message = f"{processes} had a visible GPU open when the capture began, which can lengthen times."
        analysis["warnings"].append(Notice(code="gpu_shared", message=message))
    command = ["gpuledger", "run", f"{target.folder / REPORT}", "--forceall"]
    command += ["--executor", "slurm", "--jobs", "8"] if target.device.slurm else []
    command += ["--configfile", *config_files] if config_files else []
    provenance |= {
        "workload": target.workload.name,
        "device": target.device.name,
        "config_digest": target.config_digest,
        "capture_key": target.capture_key,
        "reproduce": shell_words(command),
    }
    return analysis


def _agreed(gpus: list[Any], name: str) -> dict[str, Any]:
    """What holds for every GPU of this name, when it is unknown which of them was used."""
    alike = [gpu for gpu in gpus if gpu["name"] == name] or [{"name": name}]
    return {key: value if all(gpu[key] == value for gpu in alike) else None for key, value in alike[0].items()}


def _add_stacks(analysis: Analysis, traced: Analysis) -> None:
    stacks = {kernel["name"]: kernel.get("stacks", []) for kernel in traced["kernels"]}
    for kernel in analysis["kernels"]:
        kernel["stacks"] = stacks.get(kernel["name"], [])
    notices = [warning for warning in traced["warnings"] if warning["code"].startswith("stack")]
    if analysis["kernels"] and not notices and not any(stacks.values()):
        message = "The backtrace run recorded no call stacks. They need CPU sampling, which `gpuledger doctor` checks."
        notices.append(Notice(code="stacks_missing", message=message))
    analysis["warnings"] += notices


def _without_stack_expectations(settings: Settings) -> Settings:
    return settings.model_copy(update={"expect": [e.model_copy(update={"stack_frames": {}}) for e in settings.expect]})


def _add_metrics(analysis: Analysis, target: Target) -> None:
    for file in target.metric_files:
        measured = read_json(file)
        # ncu measures the named ranges wherever they are nested, so it may stand for several scopes.
        scopes = [scope for scope in analysis["scopes"] if scope["path"][-len(measured["path"]) :] == measured["path"]]
        if len(scopes) == 1:
            measured["path"] = scopes[0]["path"]
        elif not measured["error"]:
            cause = f"cover {len(scopes)} scopes" if scopes else "fit no scope of the trace"
            message = f"The metrics for {code(dotted(measured['path']))} {cause}, and are listed under that name alone."
            analysis["warnings"].append(Notice(code="metrics_not_joined", message=message))
        if measured["error"]:
            analysis["warnings"].append(Notice(code="metrics_failed", message=f"No metrics: {measured['error']}"))
        analysis["metrics"].append(measured)


def _run_summary(analysis: Analysis, folder: Path) -> Run:
    elapsed = analysis["iteration_summary"] and analysis["iteration_summary"]["elapsed_ns"]
    return Run(
        analysis=str(folder / ANALYSIS),
        median_iteration_ns=elapsed["median"] if elapsed else None,
        span_ns=analysis["span_ns"],
        profiled_wall_ns=analysis["provenance"]["profiled_wall_ns"],
        unprofiled_wall_ns=analysis["provenance"]["unprofiled_wall_ns"],
    )


def compare(pairing: Pairing, stamp: Path, log: Path) -> None:
    with reporting(f"comparison {pairing.name}", log):
        make_raw_folder(stamp.parent)
        comparison = pairing.comparison
        compare_paths(
            [pairing.before.folder], [pairing.after.folder], pairing.folder, comparison.fail_on, comparison.margin
        )
        stamp.write_text(pairing.fingerprint)
