"""Fails if a target's checks did."""

from pathlib import Path
from typing import Any

from gpuledger.pipeline.checking import check_target


def main(job: Any) -> None:
    check_target(job.params.target, Path(job.output.stamp), Path(job.log[0]))


if __name__ == "__main__":
    main(globals()["snakemake"])
