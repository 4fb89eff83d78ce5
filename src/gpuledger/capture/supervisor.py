"""Runs one program under a time limit, and leaves none of its processes behind.

This is a process of its own, in a session of its own, so that it outlives a job that is killed outright. It reads
its request as one line of JSON, and takes the end of its input for the order to stop.
"""

import ctypes
import json
import os
import select
import signal
import subprocess
import sys
import time
from contextlib import suppress
from typing import Any

import psutil

PR_SET_CHILD_SUBREAPER = 36
GRACE_SECONDS = 2


def supervise(argv: list[str], folder: str, environment: dict[str, str], timeout: float, log: str) -> dict[str, Any]:
    # Orphans, such as daemons and nsys's agent, then become our children and not init's, so we can find them.
    ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    output = os.open(log, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o666)
    started = time.perf_counter_ns()
    try:
        process = subprocess.Popen(
            argv,
            cwd=folder,
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
    except OSError as error:
        return {"error": error.strerror}
    try:
        deadline = time.monotonic() + timeout
        # A millisecond at a time, or the time of a run without the profiler would be blurred.
        while process.poll() is None and time.monotonic() < deadline:
            if select.select([sys.stdin], [], [], 0.001)[0]:
                break
        return {"status": process.returncode, "wall_ns": time.perf_counter_ns() - started}
    finally:
        _stop_descendants()


def _stop_descendants() -> None:
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    # Several rounds, since a dying process can still fork.
    for stop in (signal.SIGTERM, signal.SIGKILL, signal.SIGKILL):
        left = psutil.Process().children(recursive=True)
        for child in left:
            with suppress(psutil.Error):
                child.send_signal(stop)
        psutil.wait_procs(left, GRACE_SECONDS)


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))  # as a scheduler sends to all of a job
    if request := sys.stdin.readline():
        answer = json.dumps(supervise(**json.loads(request)))
        with suppress(OSError):
            os.write(sys.stdout.fileno(), answer.encode())
