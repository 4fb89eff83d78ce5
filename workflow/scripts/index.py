import sys

from gpuledger.pipeline.engine.jobs import Job, run_script
from gpuledger.pipeline.publish.everything import publish_all


def index(job: Job) -> None:
    """Writes results/README.md, and labels the results that are out of date."""
    publish_all(job.plan)
    if job.plan.problems:  # the pipeline has said what they are
        sys.exit(1)


if __name__ == "__main__":
    run_script(index, builds=False)
