from pathlib import Path

from gpuledger.analyses.job.roster import Stored
from gpuledger.common.files import read_json, write_json
from gpuledger.formats.analysis import Analysis, TraceFile
from gpuledger.formats.filenames import ANALYSIS, TABLES
from gpuledger.pipeline.engine.jobs import Job, run_script
from gpuledger.pipeline.plan.paths import CONTENTS, Run
from gpuledger.pipeline.plan.targets import Target
from gpuledger.pipeline.stages.analyse import analyse_ledger, analyse_ranks
from gpuledger.pipeline.stages.damage import problem_in
from gpuledger.store.tables import read_tables


def analyse(job: Job) -> None:
    """Works out a run's figures, critical path and findings from its stored tables."""
    target, run = job.target, job.run
    with target.analysis(run).building() as folder:
        if target.has_ranks:
            analysis = _of_ranks(target, run, folder)
        else:
            analysis = analyse_ledger(read_tables(target.tables(run).opened() / TABLES), target.settings, folder)
        write_json(folder / ANALYSIS, analysis)


def _of_ranks(target: Target, run: Run, folder: Path) -> Analysis:
    stored, traces = list[Stored](), list[TraceFile]()
    for part in target.parts(run):
        built, rank = target.tables(part).opened(), part.rank or 0
        if target.is_captured:
            stored.append(
                Stored(
                    f"rank{rank}.{'nsys-rep' if target.needs_export(part) else 'json'}",
                    built / TABLES,
                    problem_in(built),
                )
            )
            traces += read_json(built / CONTENTS)["traces"] if (built / CONTENTS).is_file() else []
        else:
            name, digest = target.imported_names[rank], target.imported_files[rank].digest
            stored.append(Stored(name, built / TABLES, problem_in(built), digest))
            traces.append(TraceFile(name=name, sha256=digest))
    if all(report.problem for report in stored):
        # The fault may well be the machine's, such as an nsys that is too old. So the next run tries again.
        for part in target.parts(run):
            target.tables(part).receipt.unlink()
            target.export(part).receipt.unlink(missing_ok=True)
    write_json(folder / CONTENTS, {"traces": traces})
    return analyse_ranks(stored, target.settings, folder, target.size if target.is_captured else None)


if __name__ == "__main__":
    run_script(analyse, "target", "run")
