from gpuledger.pipeline.engine.jobs import Job, run_script
from gpuledger.pipeline.stages.compare import compare_targets


def compare(job: Job) -> None:
    """Compares the runs of two targets, and writes the comparison under raw/."""
    compare_targets(job.comparison.at(job.arguments.look))


if __name__ == "__main__":
    run_script(compare, "comparison", "look", doing="Comparing")
