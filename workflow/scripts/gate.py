"""Fails if a comparison's gates did."""

from pathlib import Path
from typing import Any

from gpuledger.pipeline.checking import check_gates


def main(job: Any) -> None:
    check_gates(job.params.pairing, Path(job.output.stamp), Path(job.log[0]))


if __name__ == "__main__":
    main(globals()["snakemake"])
