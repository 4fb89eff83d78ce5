"""Captures one run of a workload with nsys."""

import sys
from pathlib import Path

from gpuledger.pipeline.capturing import capture, enter_job


def main(job: str, run: str, manifest: str, log: str) -> None:
    target, scheduled = enter_job(job)
    capture(target, run, Path(manifest), Path(log), scheduled)


if __name__ == "__main__":
    main(*sys.argv[1:])
