"""Wall time, CPU time and peak memory of a fresh process."""

import compileall
import json
import math
import os
import subprocess
import sys
import tempfile
import time
from functools import cache
from pathlib import Path
from typing import NamedTuple

import gpuledger


class Cost(NamedTuple):
    seconds: float
    megabytes: float
    cpu_seconds: float


@cache
def _compile_source() -> None:
    """As pip does when it installs, and as a checkout's first run does unless PYTHONDONTWRITEBYTECODE is set."""
    compileall.compile_dir(Path(gpuledger.__file__).parent, quiet=1)


def measure(command: list[str], temporary_folder: str | None = None) -> Cost:
    _compile_source()
    environment = os.environ | ({"TMPDIR": temporary_folder} if temporary_folder else {})
    started = time.perf_counter()
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, env=environment, cwd=temporary_folder)
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode:
        sys.exit(f"{' '.join(command)} failed")
    return Cost(time.perf_counter() - started, usage.ru_maxrss * 1024 / 1e6, usage.ru_utime + usage.ru_stime)


def analyze(trace: Path, *options: str) -> Cost:
    """Cold: a new output folder, and a new temporary folder, so no compiled template is reused."""
    with tempfile.TemporaryDirectory() as out:
        return measure(
            [sys.executable, "-m", "gpuledger", "analyze", str(trace.absolute()), "--out", out, *options], out
        )


def run_pipeline(trace: Path, iteration: str) -> dict[str, Cost]:
    """`gpuledger run` in a new project that imports the trace; then again with a new threshold, and with no change."""
    config = {"workloads": [{"name": "large", "trace": str(trace.absolute()), "scopes": {"iteration": iteration}}]}
    edited, costs = config | {"thresholds": {"min_share": 0.2}}, {}
    with tempfile.TemporaryDirectory() as project:
        Path(project, "config").mkdir()
        for name, content in (("run", config), ("run, new threshold", edited), ("run, no change", edited)):
            Path(project, "config", "config.yaml").write_text(json.dumps(content))
            costs[name] = measure([sys.executable, "-m", "gpuledger", "run"], project)
    return costs


def verdict(name: str, value: float, at_least: float = 0, at_most: float = math.inf) -> bool:
    met = at_least <= value <= at_most
    target = f"at least {at_least:,}" if at_least else f"at most {at_most:,}"
    print(f"{name}: {value:,.1f} (target: {target}){'' if met else ' MISSED'}", flush=True)
    return met
