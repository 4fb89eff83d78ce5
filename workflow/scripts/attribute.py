"""Books one run's operations to their scopes."""

from pathlib import Path
from typing import Any

from gpuledger.pipeline.analyzing import attribute


def main(job: Any) -> None:
    attribute(job.params.target, job.wildcards.run, Path(job.output.figures), Path(job.log[0]))


if __name__ == "__main__":
    main(globals()["snakemake"])
