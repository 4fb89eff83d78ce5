"""Runs a workload through the supervisor, reads its log, and keeps captures on one machine apart."""

import fcntl
import json
import os
import re
import select
import subprocess
import sys
import tempfile
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple, Self

from gpuledger.capture.process.supervisor import Request
from gpuledger.common.errors import RunError, WorkloadError
from gpuledger.common.messages import say

TAIL_LINES, TAIL_BYTES = 20, 32_000
OUT_OF_MEMORY = "It ran out of memory."
_NO_MEMORY = re.compile(
    r"out.of.memory|MemoryError|bad_alloc|RESOURCE_EXHAUSTED|cudaErrorMemoryAllocation", re.IGNORECASE
)
# nsys's progress, which would push the workload's last words out of a log's tail.
_NSYS_CHATTER = re.compile(
    r"\[\d/\d\] \[|Generat(ing '.*qdstrm|ed:$)|Collecting data|\s+/.*\.(nsys-rep|qdrep)$"
    r"|Processing events|\s+No reports were|Connection to Agent lost|Please refer to the troubleshooting"
    r"|https://docs.nvidia.com/nsight-systems"
)


class Outcome(NamedTuple):
    status: int | None  # None after a timeout
    wall_ns: int
    was_running: bool  # whether the workload was, when nsys or the program itself ended
    forks: list[int]
    pythons: list[int]
    started: list[int]
    forks_with_cuda: list[int]
    files: list[str]  # programs and shared libraries that were loaded
    stopped: list[str]  # the program of each process that was left behind
    may_be_workers: bool  # whether those could have had work to do
    workers_timed_out: bool  # whether they could, and it was the time limit that ended them
    program_ns: int = 0  # until the program itself was last seen, which is before nsys writes its report


class Supervised:
    """A program that runs meanwhile. Leaving the block ends it, with all that it started."""

    def __init__(
        self,
        argv: Sequence[str],
        folder: Path,
        environment: Mapping[str, str],
        timeout: float,
        log: Path,
        under_nsys: bool = False,
        linger: float | None = None,
        outlives_nsys: bool = False,
        starts_nsys: bool = False,
    ) -> None:
        log.parent.mkdir(parents=True, exist_ok=True)
        self._request = Request(
            list(argv),
            str(folder),
            dict(environment),
            timeout,
            str(log),
            under_nsys,
            linger,
            outlives_nsys,
            starts_nsys,
        )
        self._outcome: Outcome | None = None

    def __enter__(self) -> Self:
        command = [sys.executable, "-P", "-m", "gpuledger.capture.process.supervisor"]
        # It inherits the machine's lock, so that the next capture waits until this one's processes are really gone.
        self._supervisor = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, close_fds=False, start_new_session=True
        )
        self._tell(json.dumps(self._request))
        return self

    def __exit__(self, *_: object) -> None:
        with suppress(BrokenPipeError):
            self._supervisor.__exit__(None, None, None)

    def _tell(self, line: str) -> None:
        assert self._supervisor.stdin
        with suppress(BrokenPipeError):
            self._supervisor.stdin.write(f"{line}\n".encode())
            self._supervisor.stdin.flush()

    def run(self) -> Outcome:
        """Runs the program to its end, for a caller with nothing to do meanwhile."""
        with self:
            return self.outcome()

    def wait(self, seconds: float) -> Outcome | None:
        """The program's outcome, or None if it is still running after `seconds`."""
        assert self._supervisor.stdout
        has_ended = self._outcome or select.select([self._supervisor.stdout], [], [], seconds)[0]
        return self.outcome() if has_ended else None

    def stop(self) -> Outcome:
        """Sends the program SIGTERM, and gives it time to clean up."""
        self._tell("stop")
        return self.outcome()

    def outcome(self) -> Outcome:
        assert self._supervisor.stdout
        if self._outcome is None:
            answer = json.loads(self._supervisor.stdout.readline() or '{"error": "it was stopped from outside"}')
            if "error" in answer:
                raise RunError(f"{Path(self._request.argv[0]).name} could not be run ({answer['error']}).")
            self._outcome = Outcome(**answer)
        return self._outcome


def ending(outcome: Outcome) -> str:
    if outcome.status is None:
        return "timed out"
    return f"was killed by signal {-outcome.status}" if outcome.status < 0 else f"exited with status {outcome.status}"


def check_outcome(
    outcome: Outcome, timeout: float, log: Path, subject: str, exit_codes: Collection[int] | None = None
) -> None:
    """`exit_codes` are a workload's. Any other program must exit with 0."""
    if outcome.status is None:
        raise WorkloadError(
            f"{subject} timed out after {timeout:g} s. If it needs longer, raise `timeout`.", log_tail(log), log
        )
    # nsys, like a shell, gives a signal as 128 and its number.
    if (outcome.status if outcome.status >= 0 else 128 - outcome.status) not in (exit_codes or [0]):
        advice = "If that status means success, add it to `exit_codes`. " * bool(exit_codes and outcome.status >= 0)
        # Its output is never published, but this much of it belongs in a sweep's table.
        cause = f" {OUT_OF_MEMORY}" * bool(_NO_MEMORY.search(tail := log_tail(log)))
        raise WorkloadError(f"{subject} {ending(outcome)}.{cause}", advice * (not cause) + tail, log)


def log_beside(log: Path, name: str) -> Path:
    beside = log.with_name(f"{log.stem}-{name}.log")
    beside.parent.mkdir(parents=True, exist_ok=True)
    beside.write_bytes(b"")
    return beside


def last_lines(log: Path) -> list[str]:
    """The end of the workload's output, without nsys's progress."""
    with log.open("rb") as file:
        file.seek(max(log.stat().st_size - TAIL_BYTES, 0))
        # A progress bar redraws one line; only its last state says anything.
        lines = [line.rstrip("\r").rpartition("\r")[2] for line in file.read().decode(errors="replace").split("\n")]
    return [line for line in lines if line.strip() and not _NSYS_CHATTER.match(line)][-TAIL_LINES:]


def log_tail(log: Path) -> str:
    shown = [f"  {line.expandtabs()}" for line in last_lines(log)]
    return "\n".join([f"The end of {log}:", *shown] if shown else [f"{log} holds no output."])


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
