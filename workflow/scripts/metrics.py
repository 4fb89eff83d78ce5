"""Measures one scope of a workload with ncu."""

import sys
from pathlib import Path

from gpuledger.pipeline.capturing import collect_metrics, enter_job


def main(job: str, output: str, log: str) -> None:
    target, scheduled = enter_job(job)
    collect_metrics(target, Path(output), Path(log), scheduled)


if __name__ == "__main__":
    main(*sys.argv[1:])
