from gpuledger.pipeline.engine.jobs import Job, run_script
from gpuledger.pipeline.stages.capture import collect_metrics


def metrics(job: Job) -> None:
    """Measures one of the workload's `metrics` with Nsight Compute."""
    collect_metrics(job.target, int(job.arguments.request), job.log, job.is_scheduled)


if __name__ == "__main__":
    run_script(metrics, "target", "request", doing="Measuring with ncu", starts_workload=True)
