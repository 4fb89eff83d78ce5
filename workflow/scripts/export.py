from gpuledger.common.files import write_json
from gpuledger.pipeline.engine.jobs import Job, run_script
from gpuledger.pipeline.plan.paths import CONTENTS
from gpuledger.pipeline.stages.damage import noting_damage
from gpuledger.pipeline.stages.export import export_capture, export_existing


def export(job: Job) -> None:
    """Exports a run's report to SQLite, with nsys's own totals as CSV."""
    target, run = job.target, job.run
    with target.export(run).building() as folder, noting_damage(folder, target.has_ranks):
        traces = (export_capture if target.is_captured else export_existing)(target, run, folder)
        write_json(folder / CONTENTS, {"traces": traces})


if __name__ == "__main__":
    run_script(export, "target", "run", doing="Exporting")
