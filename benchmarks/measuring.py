"""Wall time, CPU time and peak memory of a fresh process."""

import compileall
import math
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import NamedTuple

import gpuledger
from gpuledger.common.errors import FAILED


class Cost(NamedTuple):
    seconds: float
    megabytes: float  # of the largest process, if it starts others
    cpu_seconds: float


def median_cost(costs: Iterable[Cost]) -> Cost:
    return Cost(*map(statistics.median, zip(*costs, strict=True)))


@cache
def _compile_source() -> None:
    """As pip does when it installs, and as a checkout's first run does unless PYTHONDONTWRITEBYTECODE is set."""
    compileall.compile_dir(Path(gpuledger.__file__).parent, quiet=1)


def measure(command: list[str], folder: Path) -> Cost:
    """Runs it in `folder`. A child's peak includes this process's, so import nothing large before."""
    _compile_source()
    with tempfile.TemporaryFile("w+") as errors:
        started = time.perf_counter()
        process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=errors, cwd=folder)
        _, status, usage = os.wait4(process.pid, 0)
        seconds, process.returncode = time.perf_counter() - started, os.waitstatus_to_exitcode(status)
        if process.returncode and not (process.returncode == FAILED and "doctor" in command):  # it finds no GPU
            errors.seek(0)
            sys.exit(f"{' '.join(command)} failed:\n{errors.read()}")
    return Cost(seconds, usage.ru_maxrss * 1024 / 1e6, usage.ru_utime + usage.ru_stime)


def verdict(name: str, value: float, at_least: float = 0, at_most: float = math.inf) -> bool:
    met = at_least <= value <= at_most
    target = f"at least {at_least:,}" if at_least else f"at most {at_most:,}"
    print(f"{name}: {value:,.2f} (target: {target}){'' if met else ' MISSED'}", flush=True)
    return met
