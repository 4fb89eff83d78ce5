from dataclasses import replace
from functools import partial
from pathlib import Path

from gpuledger.capture.machine.gpus import check_expected_gpu
from gpuledger.common.files import link_or_copy, write_json
from gpuledger.pipeline.engine.jobs import Job, run_script
from gpuledger.pipeline.plan.paths import CONTENTS, PROBLEM, STACKS, Run
from gpuledger.pipeline.plan.targets import Target
from gpuledger.pipeline.stages import export
from gpuledger.pipeline.stages.attribute import attribute_trace, store_ledger
from gpuledger.pipeline.stages.damage import noting_damage, problem_in
from gpuledger.trace.inputs import trace_files


def attribute(job: Job) -> None:
    """Books each kernel and transfer of a run to its scope, and stores the tables."""
    target, run = job.target, job.run
    with target.tables(run).building() as folder:
        if target.needs_export(run) and problem_in(exported := target.export(run).opened()):
            link_or_copy(exported / PROBLEM, folder / PROBLEM)
            return
        with noting_damage(folder, target.has_ranks):
            files = export.readable_files(target, run)
            further = export.readable_files(target, replace(run, repeat=STACKS)) if target.borrows_code else None
            summarise = partial(_summaries, target, run, files, folder)
            ledger = attribute_trace(files, summarise, target.settings.scopes, files[0][0], further)
        if not problem_in(folder):
            if names := [name for name in ledger.devices.name if name]:
                check_expected_gpu(target.device.expect_gpu, names)  # the trace has the last word
            store_ledger(ledger, folder, target.has_ranks)
        for file in target.imported_for(run):
            file.check_unchanged()


def _summaries(target: Target, run: Run, reports: list[list[Path]], folder: Path) -> list[list[Path]]:
    """nsys's totals for each report. It also notes in `folder` what was read, so that later stages need no export."""
    if target.needs_export(run):
        link_or_copy(target.export(run).folder / CONTENTS, folder / CONTENTS)
        return list(map(export.summary_files, export.report_folders(target.export(run).folder)))
    files = [file for report in reports for file in report]
    if target.trace_kind(run) == "sqlite":
        export.summarise(files[0], target, folder)
    write_json(
        folder / CONTENTS,
        {"traces": trace_files(files) if target.is_captured else export.imported_traces(target, files)},
    )
    return [export.summary_files(folder)]


if __name__ == "__main__":
    run_script(attribute, "target", "run", doing="Attributing")
