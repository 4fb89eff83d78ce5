"""Writes results/README.md."""

from typing import Any

from gpuledger.pipeline.index import write_index


def main(job: Any) -> None:
    write_index(job.params.plan, job.params.not_run)


if __name__ == "__main__":
    main(globals()["snakemake"])
