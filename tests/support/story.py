"""A project with two workloads and a gated comparison, whose right results follow from its sources."""

import json
import os
import signal
import subprocess
import sys
import time
from contextlib import contextmanager, suppress

import psutil

from support import ROOT
from support.project import small_trace

CONFIG = """
scopes: {{iteration: iteration, warmup: {warmup}}}
workloads:
  - {{name: a, command: sh a.sh, sources: a.sh, env: {{KEY: hush}}}}
  - {{name: {second}, command: sh b.sh, sources: b.sh}}
comparisons: [{{name: c, before: a, after: {second}, fail_on: transfer_count}}]
"""
# With $HANG set, the workload says that it has started and then waits to be stopped.
SOURCE = """[ -z "$HANG" ] || {{ echo $$ > "$HANG"; exec sleep 600; }}
cp "{trace}" "$STAND_IN_TRACE"
"""
COMMANDS = {"gpuledger": ["gpuledger", "run"], "snakemake": ["snakemake", "-s", ROOT / "Snakefile", "-c", 4, "-k"]}


def set_up(project):
    configure(project)
    for name in "ab":
        edit(project, name, copies=2)
    project.git("init", "-q")
    return project


def configure(project, warmup=0, second="b"):
    project.configure(CONFIG.format(warmup=warmup, second=second))


def edit(project, name, copies):
    """The workload then makes this many copies in each of its 3 iterations. With None, it fails."""
    trace = copies and small_trace(copies).save(project.tools / f"{copies}.sqlite")
    project.write(f"{name}.sh", SOURCE.format(trace=trace) if copies else "exit 3\n")


def commit(project):
    project.git("add", "-A")
    project.git("commit", "-qm", "state", "--allow-empty")


def is_labelled(project, name):
    text = project.text(name)
    if name.endswith(".json"):
        return any(warning["code"] == "out_of_date" for warning in json.loads(text)["warnings"])
    return text.startswith("> [!WARNING]\n> **Out of date:")


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.02)


def is_alive(pid):
    with suppress(psutil.NoSuchProcess):
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    return False


@contextmanager
def started(project, program, *arguments, **variables):
    """In a process group of its own, as a shell starts it. Its output goes to `project.tools / "output"`."""
    command = [sys.executable, "-m", *map(str, [*COMMANDS[program], *arguments])]
    with (project.tools / "output").open("w") as output:
        process = subprocess.Popen(
            command,
            cwd=project.folder,
            env=project.environment() | variables,
            stdout=output,
            stderr=output,
            process_group=0,
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        )
    try:
        yield process
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()
