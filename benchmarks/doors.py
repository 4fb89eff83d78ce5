"""Every way in: the commands and the Python interface, and the other tools that they are measured against."""

import json
import shutil
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from gpuledger.capture.machine.tools import require_tool

GPULEDGER = [sys.executable, "-m", "gpuledger"]
SQL = "SELECT scope, category, sum(duration_ns) FROM operations GROUP BY ALL ORDER BY 3 DESC"
# The part of HolisticTraceAnalysis that comes nearest to our report.
HTA = """
from hta.trace_analysis import TraceAnalysis
trace = TraceAnalysis(trace_dir="hta")
trace.get_temporal_breakdown(visualize=False)
trace.get_gpu_kernel_breakdown(visualize=False)
trace.get_idle_time_breakdown(visualize=False)
"""
Doors = Iterator[tuple[str, list[str]]]  # in order, since each may use what those before it left in the folder


class Input(NamedTuple):
    name: str
    path: Path  # a trace, or a folder of ranks
    iteration: str | None


def _python(statement: str) -> list[str]:
    return [sys.executable, "-c", f"import gpuledger; gpuledger.{statement}"]


def on_a_trace(trace: Input, folder: Path) -> Doors:
    path, is_job = str(trace.path), trace.path.is_dir()
    flags = ["--ranks"] * is_job + (["--iteration", trace.iteration] if trace.iteration else [])
    yield "analyze", [*GPULEDGER, "analyze", path, "--out", "before", *flags]
    yield "show", [*GPULEDGER, "show", "before"]
    yield "show --scope", [*GPULEDGER, "show", "before", "--scope", "0"]
    if trace.iteration:
        yield "show --iteration", [*GPULEDGER, "show", "before", "--iteration", "1"]
    yield "show --kernel", [*GPULEDGER, "show", "before", "--kernel", "."]
    yield "kernel", [*GPULEDGER, "kernel", ".", "before"]
    yield "query", [*GPULEDGER, "query", "before", SQL]
    yield "whatif", [*GPULEDGER, "whatif", "before", "--faster", "host=2", "--faster", "gpu=2", "--without", "sync"]
    yield "view", [*GPULEDGER, "view", "before"]
    shutil.copytree(folder / "before", folder / "after")
    yield "compare", [*GPULEDGER, "compare", "--before", "before", "--after", "after", "--out", "comparison"]
    yield "show COMPARISON", [*GPULEDGER, "show", "comparison"]
    yield "view COMPARISON", [*GPULEDGER, "view", "comparison"]

    yield "analyze()", _python(f"analyze({path!r}, 'again', ranks={is_job}, iteration={trace.iteration!r})")
    yield "compare()", _python("compare('before', 'after', 'compared')")
    yield "whatif()", _python("whatif('before', faster={'gpu': 2})")
    for reader in ("read_analysis", "read_ledger", "read_scopes"):
        yield f"{reader}()", _python(f"{reader}('before')")

    workload = {"name": "imported", "trace": path, "ranks": is_job, "scopes": {"iteration": trace.iteration}}
    (folder / "config").mkdir()
    for door, share in (("run", 0.1), ("run, new threshold", 0.2), ("run, no change", 0.2)):
        config = {"workloads": [workload], "thresholds": {"min_share": share}}
        (folder / "config" / "config.yaml").write_text(json.dumps(config))
        yield door, [*GPULEDGER, "run"]


def of_other_tools(trace: Input, folder: Path, hta_python: str | None) -> Doors:
    if trace.path.suffix == ".sqlite":
        copy = shutil.copyfile(trace.path, folder / "copy.sqlite")  # nsys opens its input for writing
        yield "nsys", [require_tool("nsys"), "stats", "-r", "nvtx_gpu_proj_sum", "--format", "csv", str(copy)]
        return
    yield "json.load", [sys.executable, "-c", "import json, sys; json.load(open(sys.argv[1]))", str(trace.path)]
    if hta_python:
        (folder / "hta").mkdir()
        (folder / "hta" / trace.path.name).symlink_to(trace.path)
        yield "HTA", [hta_python, "-c", HTA]


def without_a_trace(folder: Path) -> Doors:
    """Those that capture do so with the real nsys, on a program that only sleeps for 0.1 s."""
    yield "--help", [*GPULEDGER, "--help"]
    yield "schema", [*GPULEDGER, "schema", "analysis"]
    for command in ("snakefile", "device-marks", "init", "doctor"):
        yield command, [*GPULEDGER, command]
    git = ["git", "-C", str(folder), "-c", "user.name=benchmark", "-c", "user.email=benchmark@example.invalid"]
    subprocess.run([*git, "init", "--quiet"], check=True)
    for version in range(4):
        (folder / "work.py").write_text(f"import nvtx, time\nwith nvtx.annotate('work'): time.sleep(0.1)  # {version}")
        subprocess.run([*git, "add", "work.py"], check=True)
        subprocess.run([*git, "commit", "--quiet", "--message", str(version)], check=True)
    program = ["--", sys.executable, "work.py"]
    yield "profile", [*GPULEDGER, "profile", *program]
    yield "profile, no change", [*GPULEDGER, "profile", *program]
    yield "profile --against", [*GPULEDGER, "profile", "--against", "HEAD~1", *program]
    yield "history", [*GPULEDGER, "history", "HEAD~3..HEAD", *program]
    yield "history, no change", [*GPULEDGER, "history", "HEAD~3..HEAD", *program]
    yield "bisect, all captured", [*GPULEDGER, "bisect", "HEAD~3..HEAD", *program]
