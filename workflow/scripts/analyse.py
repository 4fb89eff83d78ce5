from pathlib import Path

from gpuledger.common.files import link_or_copy, write_json
from gpuledger.formats.analysis import Analysis
from gpuledger.formats.filenames import ANALYSIS, TABLES
from gpuledger.pipeline.engine.jobs import Job, run_script
from gpuledger.pipeline.plan.paths import CONTENTS, DESCRIBED, SURVEY, Run
from gpuledger.pipeline.plan.targets import Target
from gpuledger.pipeline.stages.analyse import analyse_ledger, merge_ranks
from gpuledger.pipeline.stages.passing import passed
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
    surveyed = target.survey(run).opened()
    link_or_copy(surveyed / CONTENTS, folder / CONTENTS)
    (survey,) = passed(surveyed / SURVEY)
    described = (rank for share in target.shares(run) for rank in passed(target.described(share).opened() / DESCRIBED))
    return merge_ranks(survey, described, target.settings, folder)


if __name__ == "__main__":
    run_script(analyse, "target", "run")
