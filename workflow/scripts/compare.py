"""Compares two workloads on one device."""

from pathlib import Path
from typing import Any

from gpuledger.pipeline.analyzing import compare


def main(job: Any) -> None:
    compare(job.params.pairing, Path(job.output.stamp), Path(job.log[0]))


if __name__ == "__main__":
    main(globals()["snakemake"])
