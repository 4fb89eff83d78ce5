from gpuledger.pipeline.engine.jobs import Job, run_script
from gpuledger.pipeline.stages.capture import time_without_profiler


def unprofiled(job: Job) -> None:
    """Times one run of the workload without the profiler."""
    time_without_profiler(job.target, job.run, job.log, job.is_scheduled)


if __name__ == "__main__":
    run_script(unprofiled, "target", "run", doing="Timing, without the profiler,", starts_workload=True)
