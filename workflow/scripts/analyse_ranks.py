from dataclasses import replace

from gpuledger.diagnosis.job.each_rank import describe_rank
from gpuledger.pipeline.engine.jobs import Job, run_script
from gpuledger.pipeline.plan.paths import DESCRIBED, SURVEY
from gpuledger.pipeline.stages.passing import pass_on, passed


def analyse_ranks(job: Job) -> None:
    """Works out the figures and the likely causes of one share of a run's ranks, each by itself."""
    target, whole = job.target, replace(job.run, rank=None)
    (survey,), shares = passed(target.survey(whole).opened() / SURVEY), target.shares(whole)
    count, number = len(survey.roster.entries), shares.index(job.run)
    positions = range(count * number // len(shares), count * (number + 1) // len(shares))
    with target.described(job.run).building() as folder:
        pass_on(folder / DESCRIBED, (describe_rank(survey, position, target.settings) for position in positions))


if __name__ == "__main__":
    run_script(analyse_ranks, "target", "run")
