from gpuledger.analyses.job.roster import Stored
from gpuledger.common.files import read_json, write_json
from gpuledger.diagnosis.job.each_rank import survey_job
from gpuledger.formats.analysis import TraceFile
from gpuledger.formats.filenames import TABLES
from gpuledger.pipeline.engine.jobs import Job, run_script
from gpuledger.pipeline.plan.paths import CONTENTS, SURVEY
from gpuledger.pipeline.stages.damage import problem_in
from gpuledger.pipeline.stages.passing import pass_on


def survey(job: Job) -> None:
    """Puts a run's ranks in order, and finds what each must know of the others."""
    target, run, stored, traces = job.target, job.run, list[Stored](), list[TraceFile]()
    for part in target.parts(run):
        built, rank = target.tables(part).opened(), part.rank or 0
        if target.is_captured:
            name, digest = f"rank{rank}.{'nsys-rep' if target.needs_export(part) else 'json'}", None
            traces += read_json(built / CONTENTS)["traces"] if (built / CONTENTS).is_file() else []
        else:
            name, digest = target.imported_names[rank], target.imported_files[rank].digest
            traces.append(TraceFile(name=name, sha256=digest))
        stored.append(Stored(name, built / TABLES, problem_in(built), digest))
    if all(report.problem for report in stored):
        # The fault may well be the machine's, such as an nsys that is too old. So the next run tries again.
        for part in target.parts(run):
            target.tables(part).receipt.unlink()
            target.export(part).receipt.unlink(missing_ok=True)
    with target.survey(run).building() as folder:
        write_json(folder / CONTENTS, {"traces": traces})
        pass_on(folder / SURVEY, [survey_job(stored, target.size if target.is_captured else None)])


if __name__ == "__main__":
    run_script(survey, "target", "run")
