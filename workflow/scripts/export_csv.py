from gpuledger.capture.machine.tools import require_tool
from gpuledger.capture.process.environment import after_setup
from gpuledger.capture.profilers import nsys_export
from gpuledger.common.messages import say
from gpuledger.pipeline.engine.jobs import Job, run_script
from gpuledger.pipeline.publish.event_csvs import remove_event_csvs
from gpuledger.pipeline.stages.export import copied_into, readable_files


def export_csv(job: Job) -> None:
    """Writes nsys's CSVs with a row for each event of a run."""
    target, run = job.target, job.run
    if target.event_csvs(run).is_intact():
        return  # the job runs whenever the result is checked again, and the export takes minutes

    def explain(report: str, said: str) -> None:
        say(f"{run.event_csvs / report}.csv is empty. nsys said: {said or 'nothing'}")

    remove_event_csvs(run.event_csvs)
    environment = after_setup(target.device.setup)
    nsys = require_tool("nsys", target.config.nsys, environment)
    with target.event_csvs(run).building() as folder:
        # The last report first, since each is written under the first report's names and then given its number.
        for number, (sqlite,) in reversed(list(enumerate(readable_files(target, run), 1))):
            with copied_into(folder, sqlite):
                for file in nsys_export.export_csv(nsys, folder, nsys_export.EVENT_REPORTS, environment, explain):
                    file.rename(file.with_suffix(f".{number}.csv") if number > 1 else file)
        for imported in target.imported_for(run):
            imported.check_unchanged()


if __name__ == "__main__":
    run_script(export_csv, "target", "run", doing="Writing the event CSVs of")
