"""Runs a workload under a time limit, and leaves none of its processes behind."""

import ctypes
import fcntl
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import psutil

from gpuledger.errors import RunError

PR_SET_CHILD_SUBREAPER = 36
GRACE_SECONDS = 2
TAIL_LINES, TAIL_BYTES = 20, 8_000


class Outcome(NamedTuple):
    status: int | None  # None after a timeout
    wall_ns: int


def run_logged(argv: Sequence[str], folder: Path, environment: Mapping[str, str], timeout: float, log: Path) -> Outcome:
    # Orphans, such as daemons and nsys's agent, then become our children and not init's, so we can find them.
    ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    bystanders = set(psutil.Process().children(recursive=True))
    log.parent.mkdir(parents=True, exist_ok=True)
    with log.open("ab") as output:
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
            raise RunError(f"{Path(argv[0]).name} could not be started ({error.strerror}).") from None
        try:
            status = _wait(process, timeout)
            return Outcome(status, time.perf_counter_ns() - started)
        finally:
            _stop_descendants(bystanders)
            process.poll()


def _wait(process: subprocess.Popen[bytes], timeout: float) -> int | None:
    """`Popen.wait(timeout)` polls only every 50 ms, which would blur the time of a run without the profiler."""
    deadline = time.monotonic() + timeout
    while process.poll() is None and time.monotonic() < deadline:
        time.sleep(0.001)
    return process.returncode


def _stop_descendants(bystanders: set[psutil.Process]) -> None:
    # Several rounds, since a dying process can still fork.
    for stop in (signal.SIGTERM, signal.SIGKILL, signal.SIGKILL):
        left = [child for child in psutil.Process().children(recursive=True) if child not in bystanders]
        for child in left:
            with suppress(psutil.Error):
                child.send_signal(stop)
        psutil.wait_procs(left, GRACE_SECONDS)


def log_tail(log: Path) -> str:
    with log.open("rb") as file:
        file.seek(max(log.stat().st_size - TAIL_BYTES, 0))
        # A progress bar redraws one line; only its last state says anything.
        lines = [line.rstrip("\r").rpartition("\r")[2] for line in file.read().decode(errors="replace").split("\n")]
    shown = [f"  {line}" for line in lines if line.strip()][-TAIL_LINES:]
    return "\n".join([f"The end of {log}:", *shown] if shown else [f"{log} is empty."])


@contextmanager
def machine_to_ourselves() -> Iterator[None]:
    """Snakemake keeps one pipeline's captures apart; this lock does so between checkouts and users."""
    path = Path(tempfile.gettempdir()) / "gpuledger-capture.lock"
    # Linux refuses O_CREAT on another user's file in /tmp.
    descriptor = os.open(path, os.O_RDONLY | (0 if path.exists() else os.O_CREAT), 0o644)
    try:
        with suppress(PermissionError):
            os.fchmod(descriptor, 0o644)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            print("Waiting for another gpuledger capture on this machine to finish.", file=sys.stderr)
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)
