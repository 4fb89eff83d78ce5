from gpuledger.pipeline.engine.jobs import Job, run_script
from gpuledger.pipeline.publish.checking import check
from gpuledger.pipeline.publish.publishing import publish_as_checked


def publish(job: Job) -> None:
    """Fails if a result's checks or gates did. Otherwise copies its reports from raw/ to its committed folder."""
    check(job.result)
    publish_as_checked(job.result)


if __name__ == "__main__":
    run_script(publish, "target|comparison", builds=False)
