"""Starts a server, waits until it is ready, warms it up, and runs a load against it, with or without a profiler."""

import time
import urllib.request
from collections.abc import Callable, Mapping, Sequence
from http.client import HTTPException
from pathlib import Path
from typing import NamedTuple

from gpuledger.capture.process.environment import check_program
from gpuledger.capture.process.supervised import Outcome, Supervised, check_outcome, ending, log_beside, log_tail
from gpuledger.capture.profilers.interface import Command, ServerCommands
from gpuledger.common.errors import RunError, WorkloadError
from gpuledger.config.model import Ready, Workload

POLL_SECONDS, PROBE_SECONDS, SESSION_SECONDS = 0.1, 5, 10
# A server answers a request a moment before it closes the request's range, and its last kernels may still be queued.
SETTLE_SECONDS = 0.3


class Served(NamedTuple):
    server: Outcome
    clients: list[Outcome]  # the load comes last


def serve(
    workload: Workload, environment: Mapping[str, str], log: Path, profiled: ServerCommands | None = None
) -> Served:
    """`log` is the server's. Each other command gets a log beside it."""
    ready = workload.ready
    assert ready
    for key, words in (("ready", ready.command), ("warmup", workload.warmup), ("load", workload.load)):
        if words:
            check_program(words[0], key, workload, environment)
    if ready.url and _ask(ready.url) is None:
        raise RunError(
            "Something answers at the `ready` URL before the server has started. Stop it, or change the port."
        )
    command, workdir = profiled.server if profiled else Command(workload.command, environment), Path(workload.workdir)
    # Or the line that says it is ready would wait in Python's buffer.
    variables = {"PYTHONUNBUFFERED": "1", **command.environment} if ready.log else command.environment

    def control(argv: list[str]) -> Outcome:
        return Supervised(argv, workdir, command.environment, workload.timeout, log, starts_nsys=True).run()

    probe = _probe(ready, workload, environment, log)
    with Supervised(command.argv, workdir, variables, float("inf"), log, command.under_nsys) as server:
        _wait_until_ready(server, probe, ready.timeout or workload.timeout, log)
        clients = [_run_client("warmup", workload, environment, server, log)] if workload.warmup else []
        if profiled:
            _start_capture(lambda: control(profiled.start), server, workload.timeout, log)
        clients.append(_run_client("load", workload, environment, server, log))
        if profiled:
            server.wait(SETTLE_SECONDS)
            stop = control(profiled.stop)
            # Stopping fails if the server has ended, and nsys then takes a while to write a report and exit.
            _check_alive(server, workload.timeout * bool(stop.status), "during the `load` command", log)
            check_outcome(stop, workload.timeout, log, "`nsys stop`")
        _check_alive(server, POLL_SECONDS, "during the `load` command", log)
        return Served(server.stop(), clients)


def _probe(ready: Ready, workload: Workload, environment: Mapping[str, str], log: Path) -> Callable[[], str | None]:
    """A function that says why the server is not ready, or None once it is."""
    position, wanted = log.stat().st_size if log.exists() else 0, (ready.log or "").encode()

    def in_log() -> str | None:
        nonlocal position
        with log.open("ab+") as file:
            file.seek(position)
            text = file.read()
        position += max(len(text) - len(wanted), 0)
        return None if wanted in text else "its output never held the `ready` text, which is matched as it is written"

    def by_command() -> str | None:
        ready_log, timeout = log_beside(log, "ready"), ready.timeout or workload.timeout
        outcome = Supervised(ready.command, Path(workload.workdir), environment, timeout, ready_log).run()
        return None if outcome.status == 0 else f"the `ready` command last {ending(outcome)} (see {ready_log})"

    return in_log if ready.log else by_command if ready.command else lambda: _ask(ready.url or "")


def _ask(url: str) -> str | None:
    try:
        # Never through a proxy: the server is on this machine.
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url, timeout=PROBE_SECONDS):
            return None
    except (OSError, HTTPException, ValueError) as error:
        code = getattr(error, "code", None)
        return f"the `ready` URL last gave {f'status {code}' if code else 'no answer'}"


def _wait_until_ready(server: Supervised, probe: Callable[[], str | None], timeout: float, log: Path) -> None:
    deadline = time.monotonic() + timeout
    while obstacle := probe():
        _check_alive(server, POLL_SECONDS, "before it was ready", log)
        if time.monotonic() > deadline:
            raise WorkloadError(
                f"The server was not ready after {timeout:g} s: {obstacle}. Check `ready`, or raise its `timeout`.",
                log_tail(log),
            )


def _check_alive(server: Supervised, seconds: float, when: str, log: Path) -> None:
    if outcome := server.wait(seconds):
        advice = " It must stay in the foreground until it is stopped." * (outcome.status == 0)
        raise WorkloadError(f"The server (or nsys) {ending(outcome)} {when}.{advice}", log_tail(log))


def _start_capture(start: Callable[[], Outcome], server: Supervised, timeout: float, log: Path) -> None:
    """A `ready` command can pass before nsys has made its session."""
    deadline = time.monotonic() + SESSION_SECONDS
    while (outcome := start()).status and time.monotonic() < deadline:
        _check_alive(server, POLL_SECONDS, "before the load began", log)
    check_outcome(outcome, timeout, log, "`nsys start`")


def _run_client(
    key: str, workload: Workload, environment: Mapping[str, str], server: Supervised, server_log: Path
) -> Outcome:
    command: Sequence[str] = getattr(workload, key)
    log, when = log_beside(server_log, key), f"during the `{key}` command"
    with Supervised(command, Path(workload.workdir), environment, workload.timeout, log) as client:
        while not (outcome := client.wait(POLL_SECONDS)):
            _check_alive(server, 0, when, server_log)
    if outcome.status not in workload.exit_codes:
        # A client notices a crash before nsys does, and then the server's log is the one that explains it.
        _check_alive(server, SESSION_SECONDS / 2, when, server_log)
    check_outcome(outcome, workload.timeout, log, f"The `{key}` command", workload.exit_codes)
    return outcome
