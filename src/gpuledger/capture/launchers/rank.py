"""What a launcher starts in place of each rank. It runs the workload, under the profiler if that rank is traced."""

import os
import signal
import sys
import time
from contextlib import ExitStack
from pathlib import Path

from pydantic import TypeAdapter

from gpuledger.capture.launchers.launching import FORWARDED, GRACE_SECONDS, Answer, Order
from gpuledger.capture.launchers.rank_variables import RANK_VARIABLES, rank_in
from gpuledger.capture.process.listening import injecting, what_was_seen
from gpuledger.capture.process.supervised import Supervised, check_outcome
from gpuledger.capture.process.supervisor import REPORT_SECONDS
from gpuledger.capture.profilers.interface import Command
from gpuledger.capture.profilers.known import PROFILERS
from gpuledger.common.errors import RunError
from gpuledger.common.files import read_private_json, write_private_json
from gpuledger.common.formatting import counted


def run_rank(order: Order, rank: int, running: ExitStack) -> Answer:
    """What is left of the workload runs on until `running` is closed."""
    workload, log, folder, is_traced = order.workload, order.log_of(rank), order.folder_of(rank), rank in order.traced
    profiler = PROFILERS[order.profiler](**order.profiler_fields)
    profiler = profiler if rank == order.traced[0] else profiler.for_other_ranks()
    environment = dict(os.environ) | ({} if FORWARDED in os.environ else order.variables)
    folder.mkdir()
    environment = running.enter_context(injecting(environment, listens=is_traced))
    command = profiler.command(order.argv, folder, environment) if is_traced else Command(order.argv, environment)
    # An untraced rank must outlast the others' reports.
    timeout = workload.longest_run + REPORT_SECONDS * bool(workload.duration and not is_traced)
    started = time.time()
    supervised = Supervised(
        command.argv,
        Path(workload.workdir),
        command.environment,
        timeout,
        log,
        command.under_nsys,
        workload.linger,
        outlives_nsys=True,
    )
    outcome = running.enter_context(supervised).outcome()
    answer = Answer(started + outcome.program_ns / 1e9, outcome, has_timed_out=outcome.status is None)
    try:
        if not is_traced:
            check_outcome(outcome, timeout, log, f"Rank {rank}", workload.exit_codes)
            return answer
        outcome = profiler.checked(outcome, workload, log, f"Rank {rank}")
    except RunError as error:
        return answer._replace(failure=_in_parts(error))
    answer = answer._replace(outcome=outcome, seen=what_was_seen(environment, [outcome]))
    try:
        return answer._replace(reports=profiler.reports(folder, log))
    except RunError as error:
        return answer._replace(why_no_report=_in_parts(error))


def _in_parts(error: RunError) -> tuple[str, str]:
    return error.reason, str(error).removeprefix(error.reason).lstrip("\n")


def main(order_file: str) -> int | str:
    order = TypeAdapter(Order).validate_python(read_private_json(Path(order_file)))
    os.chdir(order.project)
    rank, size = rank_in(os.environ, order.size) if order.size > 1 or any(rank_in(os.environ)) else (0, 1)
    if rank is None:
        return f"error: the launcher sets none of {', '.join(dict(RANK_VARIABLES))}, so this process has no rank."
    with ExitStack() as running:
        try:
            if rank >= order.size or (size or order.size) != order.size:
                started = counted(size, "rank") if size else "more ranks"
                raise RunError(
                    f"The launcher started {started}, but {order.size} should run. Make `ranks` agree with it."
                )
            answer = run_rank(order, rank, running)
        except RunError as error:
            answer = Answer(failure=_in_parts(error))
        except FileExistsError:
            answer = Answer(failure=(f"The launcher started rank {rank} twice. It must start each once.", ""))
        write_private_json(order.answer_file(rank), answer)
        if answer.failure:
            time.sleep(GRACE_SECONDS)  # once this process exits, the launcher stops the others
            return 1
        # If this rank stopped, its peers would fail before their own windows had ended.
        while answer.outcome and answer.outcome.was_running and Path(order_file).exists():
            time.sleep(1)
    return 0


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    sys.exit(main(*sys.argv[1:]))
