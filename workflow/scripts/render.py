"""Writes a target's analysis.json and report."""

from pathlib import Path
from typing import Any

from gpuledger.pipeline.analyzing import render


def main(job: Any) -> None:
    render(job.params.target, job.params.config_files, Path(job.output.stamp), Path(job.log[0]))


if __name__ == "__main__":
    main(globals()["snakemake"])
