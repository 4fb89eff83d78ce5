"""Captures one run of a workload with nsys."""

import sys
from pathlib import Path

from gpuledger.pipeline.capturing import capture, parse_job


def main(job: str, run: str, manifest: str, log: str) -> None:
    target, scheduled = parse_job(job)
    capture(target, run, Path(manifest), Path(log), scheduled)


if __name__ == "__main__":
    main(*sys.argv[1:])
