"""Says why a job failed: at once, in its log, and in a record for the index and the summary."""

import shutil
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import orjson

from gpuledger.common.errors import InputError, RunError
from gpuledger.common.files import read_json, write_atomically
from gpuledger.common.formatting import printable
from gpuledger.common.messages import say
from gpuledger.common.privacy import public_text
from gpuledger.pipeline.paths import ResultFolder

FAILURE_VERSION = 1
_STOPPED = "the job stopped before it finished. It was cancelled, pre-empted, or ran out of time or memory."


class Failure(NamedTuple):
    reason: str  # fit to publish
    log: Path
    is_error: bool  # the job ran to an error, and was not stopped from outside
    time_ns: int


@contextmanager
def reporting_errors(subject: str, log: Path, failure: BaseException) -> Iterator[None]:
    """Turns an error into a message, with no traceback if it is the user's to fix, and raises `failure` instead."""
    try:
        log.parent.mkdir(parents=True, exist_ok=True)
        log.write_text("")
        yield
    except Exception as error:
        message = f"error: {subject}: {_explain(error)}"
        with suppress(OSError), log.open("a", encoding="utf-8") as file:
            file.writelines(f"{printable(line)}\n" for line in message.split("\n"))
        say(message)
        raise failure from None


def _explain(error: Exception) -> str:
    if isinstance(error, InputError | OSError):
        return str(error)
    if isinstance(error, MemoryError):
        return "out of memory. Capture a shorter window, or use a machine with more."
    return f"this is a fault in gpuledger. Please report it.\n{traceback.format_exc().rstrip()}"


@contextmanager
def recording_failure(result: ResultFolder, step: str, output: Path, log: Path) -> Iterator[None]:
    """The record is written first and removed on success, because a job that is killed cannot write one."""
    file = result.failures / f"{step.replace(' ', '-')}.json"

    def record(reason: str, is_error: bool, log: Path = log) -> None:
        content = {"failure_version": FAILURE_VERSION, "output": str(output), "log": str(log), "is_error": is_error}
        write_atomically(file, orjson.dumps(content | {"reason": f"{step}: {printable(public_text(reason))}"}))

    record(_STOPPED, is_error=False)
    try:
        yield
    except Exception as error:
        with suppress(OSError):
            reason = error.reason if isinstance(error, InputError) else f"{type(error).__name__}: {error}"
            record(reason, is_error=True, log=(error.log or log) if isinstance(error, RunError) else log)
        raise
    file.unlink(missing_ok=True)


def failure_of(result: ResultFolder, outputs: list[Path]) -> Failure | None:
    """Of a job for one of these outputs. Their names hold keys, so a failure on other sources does not count."""
    for file in sorted(result.failures.glob("*.json")):
        with suppress(InputError, LookupError, TypeError, OSError):
            record = read_json(file)
            if record["failure_version"] == FAILURE_VERSION and Path(record["output"]) in outputs:
                return Failure(record["reason"], Path(record["log"]), record["is_error"], file.stat().st_mtime_ns)
    return None


def forget_failures(result: ResultFolder) -> None:
    shutil.rmtree(result.failures, ignore_errors=True)
