"""Runs one program under a time limit, and leaves none of its processes behind.

This is a process of its own, in a session of its own, so that it outlives a job that is killed outright. It reads
its request as one line of JSON. A further line asks it to stop the program gently, and the end of its input at once.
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
from pathlib import Path
from typing import Any, NamedTuple

import psutil

from gpuledger.capture.process.confinement import confining
from gpuledger.capture.process.watching import ACTIVITY_SECONDS, Watched, Watcher

PR_SET_CHILD_SUBREAPER = 36
GRACE_SECONDS, SHUTDOWN_SECONDS, REPORT_SECONDS = 2, 15, 300
# Looking at the processes must not take the workload's CPU. After a first allowance, it gets 2% of one core.
LOOK_SECONDS, FIRST_CPU_SECONDS, CPU_SHARE = 0.02, 0.3, 0.02
# How much longer than `linger` to wait for a quiet process that may be the real worker.
BENEFIT_OF_DOUBT = 3
_NSYS_WAITS = b"Waiting for termination of re-parented processes"


class Request(NamedTuple):
    argv: list[str]
    folder: str
    environment: dict[str, str]
    timeout: float
    log: str
    under_nsys: bool = False
    linger: float | None = None  # seconds to wait for quiet processes that the program leaves behind
    outlives_nsys: bool = False  # answer when nsys ends, and let the program run on until the end of our input
    starts_nsys: bool = False  # it is a launcher, or a command to nsys


class Leftovers:
    """Decides when the processes that outlive the program have been waited for long enough."""

    def __init__(self, watcher: Watcher, linger: float) -> None:
        self.watcher, self.linger = watcher, linger
        self.active_at = self.checked_at = time.monotonic()
        watcher.is_working()  # only what they do from now on counts

    def are_idle(self) -> bool:
        now, watcher = time.monotonic(), self.watcher
        if now - self.checked_at >= ACTIVITY_SECONDS:
            self.checked_at, self.active_at = now, now if watcher.is_working() else self.active_at
        return now - self.active_at >= self.linger * (BENEFIT_OF_DOUBT if watcher.may_be_workers else 1)


def supervise(request: Request) -> None:
    # Orphans, such as daemons and nsys's agent, then become our children and not init's, so we can find them.
    ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    output = os.open(request.log, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o666)
    started = time.monotonic()
    try:
        process = subprocess.Popen(
            request.argv,
            cwd=request.folder,
            env=request.environment,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
            pass_fds=_to_the_launcher(request.environment),
            preexec_fn=confining(request.environment, request.under_nsys or request.starts_nsys),
        )
    except subprocess.SubprocessError:
        return _reply({"error": "this machine's kernel cannot keep a revision from writing to your files"})
    except OSError as error:
        return _reply({"error": error.strerror})
    try:
        answer = _follow(process, request, started)
        if request.outlives_nsys and answer["was_running"] and answer["status"] is not None:
            _reply(answer)
            select.select([sys.stdin], [], [])
    finally:
        _stop_descendants()
    return _reply(answer)


def _to_the_launcher(environment: dict[str, str]) -> list[int]:
    """MPICH and srun reach a rank through a socket that it inherits."""
    number = environment.get("PMI_FD", "")
    return [int(number)] if number.isdigit() and Path("/proc/self/fd", number).exists() else []


def _reply(answer: dict[str, Any]) -> None:
    with suppress(OSError), os.fdopen(sys.stdout.fileno(), "w", closefd=False) as reply:
        print(json.dumps(answer), file=reply)


def _follow(process: subprocess.Popen[bytes], request: Request, started: float) -> dict[str, Any]:
    watcher, deadline, look_at, ended = Watcher(request.under_nsys), started + request.timeout, started, None
    leftovers: Leftovers | None = None
    stopped: list[Watched] = []
    cpu_spent = 0.0
    is_told_to_stop = workers_timed_out = may_be_workers = False
    while (now := time.monotonic()) < deadline or leftovers:
        if ended is None and process.poll() is not None:
            ended = look_at = now
        if now >= look_at:
            cpu_before = time.process_time()
            watcher.look()
            cpu_spent += time.process_time() - cpu_before
            look_at = max(now + LOOK_SECONDS, started + (cpu_spent - FIRST_CPU_SECONDS) / CPU_SHARE)
            if ended and (request.under_nsys or request.linger is None or not watcher.alive):
                break
            has_exited = ended or (request.under_nsys and (watcher.first_has_ended or _nsys_waits(request.log)))
            if not has_exited:
                leftovers = None  # one look that misses the program must not get it stopped
            elif request.linger is not None and watcher.alive and not stopped:
                leftovers = leftovers or Leftovers(watcher, request.linger)
            # Even at the time limit, the program itself has finished, and its report is worth having.
            if leftovers and (not watcher.alive or leftovers.are_idle() or now >= deadline):
                may_be_workers = watcher.may_be_workers
                workers_timed_out = may_be_workers and bool(watcher.alive) and now >= deadline
                stopped, leftovers, deadline = watcher.alive, None, max(deadline, now + REPORT_SECONDS)
                _shut_down(watcher, GRACE_SECONDS)
        # It waits only a millisecond at a time, so that a run without the profiler is timed precisely.
        if select.select([sys.stdin], [], [], 0.001)[0]:
            is_told_to_stop = bool(os.read(sys.stdin.fileno(), 1))
            break
    was_running = bool(watcher.alive)
    if is_told_to_stop or (ended and request.under_nsys and not request.outlives_nsys):
        _shut_down(watcher, SHUTDOWN_SECONDS)
    workers = [watched.last_seen for watched in watcher.seen.values() if watched.is_profiled and watched not in stopped]
    return {
        "status": process.returncode,
        "wall_ns": round((max([ended or now, *workers]) - started) * 1e9),
        "program_ns": round((next((first.last_seen for first in watcher.seen.values()), started) - started) * 1e9),
        "was_running": was_running,
        "forks": watcher.forks(),
        "pythons": watcher.pythons(),
        "started": watcher.started(),
        "forks_with_cuda": watcher.forks_with_cuda(),
        "files": sorted(watcher.files),
        "stopped": [Path(watched.program).name for watched in stopped],
        "may_be_workers": may_be_workers,
        "workers_timed_out": workers_timed_out,
    }


def _nsys_waits(log: str) -> bool:
    """A program can exit too soon to be seen, but nsys says so."""
    with Path(log).open("rb") as file:
        file.seek(max(os.fstat(file.fileno()).st_size - (1 << 16), 0))
        return _NSYS_WAITS in file.read()


def _shut_down(watcher: Watcher, patience: float) -> None:
    """Sends SIGTERM to parents first, since a server stops its own workers. After `patience` all are killed."""
    told: set[int] = set()
    deadline = time.monotonic() + patience
    while True:
        watcher.look()
        pids, overdue = {watched.process.pid for watched in watcher.alive}, time.monotonic() - deadline
        if not pids or overdue > 2 * GRACE_SECONDS:
            return
        for process in (watched.process for watched in watcher.alive):
            with suppress(psutil.Error):
                if overdue > GRACE_SECONDS:
                    process.kill()
                elif process.pid not in told and (overdue > 0 or process.ppid() not in pids):
                    told.add(process.pid)
                    process.terminate()
        time.sleep(LOOK_SECONDS)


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
    # Unbuffered, so that an order to stop that follows at once is still there to be seen.
    if line := os.fdopen(sys.stdin.fileno(), "rb", buffering=0, closefd=False).readline():
        supervise(Request(*json.loads(line)))
