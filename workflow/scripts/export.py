"""Exports one run's trace to SQLite and CSV."""

from pathlib import Path
from typing import Any

from gpuledger.pipeline.exporting import export


def main(job: Any) -> None:
    export(job.params.target, job.wildcards.run, Path(job.output.folder), Path(job.log[0]))


if __name__ == "__main__":
    main(globals()["snakemake"])
