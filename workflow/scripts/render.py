from gpuledger.pipeline.engine.jobs import Job, run_script
from gpuledger.pipeline.stages.render import render_target


def render(job: Job) -> None:
    """Joins a target's runs with their provenance and expectations, and writes its reports under raw/."""
    render_target(job.target)


if __name__ == "__main__":
    run_script(render, "target")
