"""Says why a job failed: at once, in its log, and in a record for the index and the summary."""

import shlex
import shutil
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

import orjson

from gpuledger.common.errors import InputError, RunError, WorkloadError
from gpuledger.common.files import read_json, write_atomically
from gpuledger.common.formatting import printable
from gpuledger.common.messages import Mark, say
from gpuledger.common.privacy import public_text
from gpuledger.pipeline.plan.comparisons import Result
from gpuledger.pipeline.plan.paths import ResultFolder

FAILURE_VERSION = 1
_STOPPED = "the job stopped before it finished. It was cancelled, pre-empted, or ran out of time or memory."


class Failure(NamedTuple):
    reason: str  # fit to publish
    log: Path
    is_error: bool  # the job ran to an error, and was not stopped from outside
    time_ns: int
    is_of_workload: bool  # or of its `build`


@contextmanager
def reporting_errors(subject: str, log: Path) -> Iterator[None]:
    """Turns an error into a message and exit status 1. There is no traceback if the error is the user's to fix."""
    try:
        log.parent.mkdir(parents=True, exist_ok=True)
        log.write_text("")
        yield
    except Exception as error:
        message = f"error: {subject}: {_explain(error)}"
        with suppress(OSError), log.open("a", encoding="utf-8") as file:
            lines = [*message.split("\n"), f"To run this job by hand: {shlex.join([sys.executable, *sys.argv])}"]
            file.writelines(f"{printable(line)}\n" for line in lines)
        # A workload's own output is the indented part.
        for is_indented, part in groupby(message.split("\n"), lambda line: line.startswith("  ")):
            say("\n".join(part), Mark.OUTPUT if is_indented and isinstance(error, WorkloadError) else Mark.MESSAGE)
        raise SystemExit(1) from None


def _explain(error: Exception) -> str:
    if isinstance(error, InputError | OSError):
        return str(error)
    if isinstance(error, MemoryError):
        return "out of memory. Capture a shorter window, or use a machine with more."
    return f"this is a fault in gpuledger. Please report it.\n{traceback.format_exc().rstrip()}"


@contextmanager
def recording_failure(result: Result, step: str, log: Path) -> Iterator[None]:
    """The record is written first and removed on success, because a job that is killed cannot write one."""
    file, output = result.result.failures / f"{step.replace(' ', '-')}.json", result.reports.output

    def record(reason: str, is_error: bool, log: Path = log, is_of_workload: bool = False) -> None:
        content = {"failure_version": FAILURE_VERSION, "output": str(output), "log": str(log), "is_error": is_error}
        content["is_of_workload"] = is_of_workload
        write_atomically(file, orjson.dumps(content | {"reason": f"{step}: {printable(public_text(reason))}"}))

    record(_STOPPED, is_error=False)
    try:
        yield
    except Exception as error:
        with suppress(OSError):
            reason = error.reason if isinstance(error, InputError) else f"{type(error).__name__}: {error}"
            own_log = (error.log or log) if isinstance(error, RunError) else log
            record(reason, is_error=True, log=own_log, is_of_workload=isinstance(error, WorkloadError))
        raise
    file.unlink(missing_ok=True)


def failure_of(result: Result) -> Failure | None:
    """Why the result was not built: the first error in this pipeline, or else an earlier one under the same keys."""
    failures, since_ns = [], result.project.started_ns
    for file in result.result.failures.glob("*.json"):
        with suppress(InputError, LookupError, TypeError, OSError):
            record = read_json(file)
            if record["failure_version"] == FAILURE_VERSION and Path(record["output"]) == result.reports.output:
                facts = record["is_error"], file.stat().st_mtime_ns, record.get("is_of_workload", False)
                failures.append(Failure(record["reason"], Path(record["log"]), *facts))
    return max(
        failures, key=lambda failure: (failure.time_ns >= since_ns, failure.is_error, -failure.time_ns), default=None
    )


def has_crashed(result: Result, but_for: str) -> bool:
    """Whether its workload has failed in another step of this pipeline."""
    failure = failure_of(result)
    is_now = failure and failure.is_of_workload and failure.time_ns >= result.project.started_ns
    return bool(failure and is_now and not failure.reason.startswith(f"{but_for}:"))


def forget_failures(result: ResultFolder) -> None:
    shutil.rmtree(result.failures, ignore_errors=True)
