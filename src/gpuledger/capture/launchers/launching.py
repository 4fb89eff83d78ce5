"""Starts a workload through its launcher, with a profiler for each rank, and ends all ranks if one fails.

The launcher runs rank.py in place of each rank. Ranks may be on other machines, so they are reached only through JSON
files in the capture's folder: one order for all, and an answer from each.
"""

import os
import re
import shutil
import sys
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import TypeAdapter

from gpuledger.capture.launchers.rank_variables import RANK_VARIABLES
from gpuledger.capture.process.listening import Seen, seen_by_all
from gpuledger.capture.process.supervised import Outcome, Supervised, ending, last_lines, log_tail
from gpuledger.capture.process.supervisor import REPORT_SECONDS
from gpuledger.common.errors import RunError, WorkloadError
from gpuledger.common.files import read_private_json, write_private_json
from gpuledger.common.formatting import numbers_in_words
from gpuledger.common.locations import RANK_MODULE
from gpuledger.config.launchers import for_any_program
from gpuledger.config.model import Workload

FORWARDED = "GPULEDGER_LAUNCHED"  # a rank that has this variable was given our whole environment
POLL_SECONDS = 0.1
# One rank's failure makes others fail. All get this long to answer, so that the first to fail can be named.
GRACE_SECONDS = 3
SHARED_FILES_SECONDS = 10  # for another machine's file to show here
_BLAMED = re.compile(
    r"(?i)(?:MPI_ABORT was invoked on|abort\(\d+\) on|process) (?:rank|node) (\d+)|error: .*?task (\d+)"
)


class Order(NamedTuple):
    workload: Workload
    argv: list[str]
    profiler: str
    profiler_fields: dict[str, Any]
    traced: list[int]
    size: int
    variables: dict[str, str]  # those that the device and the workload add
    project: Path
    folder: Path
    log: Path

    def log_of(self, rank: int) -> Path:
        return self.log.with_name(f"{self.log.stem}-rank{rank}.log")

    def folder_of(self, rank: int) -> Path:
        return self.folder / "ranks" / str(rank)

    def answer_file(self, rank: int) -> Path:
        return self.folder / "ranks" / f"{rank}.answer"


class Answer(NamedTuple):
    ended_at: float = 0  # when its program did, by its host's clock
    outcome: Outcome | None = None
    seen: Seen | None = None  # of a traced rank
    reports: Sequence[Path] = ()
    failure: tuple[str, str] | None = None  # a reason that is fit to publish, and details
    has_timed_out: bool = False
    why_no_report: tuple[str, str] | None = None


class Launched(NamedTuple):
    outcomes: list[Outcome]  # the one that took longest comes last
    seen: Seen
    reports: dict[int, list[Path]]


def launch(order: Order, environment: Mapping[str, str]) -> Launched:
    """Leaves the reports in `order.folder`, as rank0.nsys-rep and so on."""
    exchange = order.folder / "ranks"
    exchange.mkdir(mode=0o700)  # the order holds the environment
    for log in order.log.parent.glob(f"{order.log.stem}-rank*.log"):
        log.unlink()
    try:
        write_private_json(exchange / "order", order)
        answers = _run(order, [sys.executable, "-P", "-m", RANK_MODULE, str(exchange / "order")], environment)
        traced = {rank: answers[rank] for rank in order.traced}
        if all(answer.why_no_report for answer in traced.values()):
            raise RunError(*traced[min(traced)].why_no_report or ())
        reports = {
            rank: [file.rename(order.folder / file.name.replace("trace", f"rank{rank}", 1)) for file in answer.reports]
            for rank, answer in traced.items()
        }
    finally:
        shutil.rmtree(exchange, ignore_errors=True)
    outcomes = sorted((rank.outcome for rank in traced.values() if rank.outcome), key=lambda outcome: outcome.wall_ns)
    return Launched(outcomes, seen_by_all([rank.seen for rank in traced.values() if rank.seen]), reports)


def _run(order: Order, command: list[str], environment: Mapping[str, str]) -> dict[int, Answer]:
    workload, answers = order.workload, dict[int, Answer]()
    # A rank of the job that we run in would hide the launcher's own.
    variables = {name: value for name, value in environment.items() if name not in dict(RANK_VARIABLES)} | {
        FORWARDED: "1"
    }
    timeout, argv = workload.longest_run + REPORT_SECONDS, [*for_any_program(workload.launcher), *command]
    deadline, outcome, has_waited = float("inf"), None, False
    read_answer = TypeAdapter(Answer).validate_python
    with Supervised(argv, Path(workload.workdir), variables, timeout, order.log, starts_nsys=True) as launcher:
        while time.monotonic() < deadline:
            if outcome:
                time.sleep(POLL_SECONDS)
            elif outcome := launcher.wait(POLL_SECONDS):
                deadline = min(deadline, time.monotonic() + SHARED_FILES_SECONDS * (outcome.status == 0))
            for file in (order.folder / "ranks").glob("*.answer"):
                if int(file.stem) not in answers:
                    answers[int(file.stem)] = read_answer(read_private_json(file))
            if any(answer.failure for answer in answers.values()):
                deadline = min(deadline, time.monotonic() + GRACE_SECONDS * (len(answers) < order.size))
            elif answers.keys() >= set(order.traced):
                # After a window in time, the ranks are kept running until the last report is written.
                is_window = any(answer.outcome and answer.outcome.was_running for answer in answers.values())
                if is_window or has_waited:
                    return answers
                if len(answers) >= order.size:
                    # The answers are then read once more, since a rank too many may have started late.
                    deadline, has_waited = float("inf"), True
                    if not launcher.wait(GRACE_SECONDS):
                        launcher.stop()
    raise _failure(order, answers, outcome)


def _failure(order: Order, answers: dict[int, Answer], launcher: Outcome | None) -> RunError:
    failed = {rank: answer for rank, answer in answers.items() if answer.failure}
    if crashed := [rank for rank, answer in failed.items() if not answer.has_timed_out]:
        first = min(crashed, key=lambda rank: failed[rank].ended_at)
        reason, detail = failed[first].failure or ("", "")
        later = [rank for rank in crashed if failed[rank].ended_at > failed[first].ended_at]
        others = f" It failed first, before {numbers_in_words('rank', later)}." if later else ""
        return WorkloadError(f"{reason}{others}", detail, order.log_of(first))
    unfinished = [rank for rank in range(order.size) if rank in failed or rank not in answers]
    started = [rank for rank in unfinished if order.log_of(rank).exists()]
    if failed:
        # The others wait for the one that hangs, which is likeliest the first to have fallen silent.
        quietest = min(started or failed, key=lambda rank: order.log_of(rank).stat().st_mtime_ns)
        is_telling = len(unfinished) > 1 and any(last_lines(order.log_of(rank)) for rank in started)
        reason = (
            f"The job timed out after {order.workload.longest_run:g} s, with {numbers_in_words('rank', unfinished)} "
            f"still running.{f' Rank {quietest} has been silent the longest.' * is_telling} "
            "If it needs longer, raise `timeout`."
        )
        return WorkloadError(reason, log_tail(order.log_of(quietest)), order.log_of(quietest))
    assert launcher
    if launcher.status == 0:
        reason = (
            f"The launcher ended, but {numbers_in_words('rank', unfinished)} of {order.size} never answered. "
            "Set `ranks` to the number that it starts, and check that all nodes share this folder."
        )
        return RunError(reason, log_tail(order.log), order.log)
    # An MPI launcher stops all ranks at once when one aborts, and says which.
    said = _BLAMED.search(order.log.read_text(errors="replace"))
    if said and (blamed := int(said[1] or said[2])) in started:
        reason = f"The launcher {ending(launcher)}, and blames rank {blamed}."
        return WorkloadError(reason, f"{log_tail(order.log)}\n{log_tail(order.log_of(blamed))}", order.log_of(blamed))
    beside = f"\nEach rank's output is beside it, as in {order.log_of(started[0]).name}." if started else ""
    return WorkloadError(f"The launcher {ending(launcher)}.", log_tail(order.log) + beside, order.log)


def added_variables(environment: Mapping[str, str]) -> dict[str, str]:
    """The variables that the device and the workload added, for ranks on other machines. Those pick their own GPUs."""
    changed = {name: value for name, value in environment.items() if os.environ.get(name) != value}
    return {name: value for name, value in changed.items() if not name.startswith(("SLURM_", "CUDA_VISIBLE_DEVICES"))}
