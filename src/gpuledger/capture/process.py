"""Runs a workload through the supervisor, reads its log, and keeps captures on one machine apart."""

import fcntl
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from gpuledger.common.errors import RunError
from gpuledger.common.messages import say

TAIL_LINES, TAIL_BYTES = 20, 8_000


class Outcome(NamedTuple):
    status: int | None  # None after a timeout
    wall_ns: int


def run_logged(argv: Sequence[str], folder: Path, environment: Mapping[str, str], timeout: float, log: Path) -> Outcome:
    log.parent.mkdir(parents=True, exist_ok=True)
    request = {
        "argv": argv,
        "folder": str(folder),
        "environment": dict(environment),
        "timeout": timeout,
        "log": str(log),
    }
    command = [sys.executable, "-P", "-m", "gpuledger.capture.supervisor"]
    # It inherits the machine's lock, so that the next capture waits until this one's processes are really gone.
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, close_fds=False, start_new_session=True
    ) as supervisor:
        assert supervisor.stdin and supervisor.stdout
        supervisor.stdin.write(json.dumps(request).encode() + b"\n")
        supervisor.stdin.flush()
        answer = json.loads(supervisor.stdout.read() or '{"error": "it was stopped from outside"}')
    if "error" in answer:
        raise RunError(f"{Path(argv[0]).name} could not be run ({answer['error']}).")
    return Outcome(answer["status"], answer["wall_ns"])


def log_tail(log: Path) -> str:
    with log.open("rb") as file:
        file.seek(max(log.stat().st_size - TAIL_BYTES, 0))
        # A progress bar redraws one line; only its last state says anything.
        lines = [line.rstrip("\r").rpartition("\r")[2] for line in file.read().decode(errors="replace").split("\n")]
    shown = [f"  {line.expandtabs()}" for line in lines if line.strip()][-TAIL_LINES:]
    return "\n".join([f"The end of {log}:", *shown] if shown else [f"{log} is empty."])


@contextmanager
def machine_to_ourselves() -> Iterator[None]:
    """Snakemake keeps one pipeline's captures apart; this lock does so between checkouts and users."""
    path = Path(tempfile.gettempdir()) / "gpuledger-capture.lock"
    # Linux refuses O_CREAT on another user's file in /tmp.
    descriptor = os.open(path, os.O_RDONLY | (0 if path.exists() else os.O_CREAT), 0o644)
    os.set_inheritable(descriptor, True)
    try:
        with suppress(PermissionError):
            os.fchmod(descriptor, 0o644)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            say("Waiting for another gpuledger capture on this machine to finish.")
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)
