from gpuledger.pipeline.engine.jobs import Job, run_script
from gpuledger.pipeline.stages.capture import capture_run


def capture(job: Job) -> None:
    """Runs the workload once under the profiler, and keeps the report with a manifest of how it was made."""
    capture_run(job.target, job.run, job.log, job.is_scheduled)


if __name__ == "__main__":
    run_script(capture, "target", "run", doing="Capturing", starts_workload=True)
