"""Errors that are the user's to fix. Each message gives the cause and the remedy."""

import difflib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path

FAILED, BAD_INPUT, WORKLOAD_FAILED = 1, 2, 3  # exit statuses; the first is of a gate, a check or validation
INTERRUPTED = 130
# difflib costs microseconds a candidate, and a trace can hold a million names.
MOST_CANDIDATES = 5_000


class InputError(Exception):
    """Bad input or usage. The command line prints the message and exits with 2."""

    status = BAD_INPUT

    @property
    def reason(self) -> str:
        """The part of the message that is safe to publish."""
        return str(self)


class RunError(InputError):
    """A program that we ran failed. The message also quotes the program's output, which `reason` leaves out."""

    def __init__(self, reason: str, detail: str = "", log: Path | None = None) -> None:
        super().__init__(f"{reason}\n{detail}".rstrip())
        self._reason = reason
        self.log = log  # a server's load has a log of its own, beside the job's

    @property
    def reason(self) -> str:
        return self._reason


class WorkloadError(RunError):
    """The workload or its `build` crashed, or ran out of time."""

    status = WORKLOAD_FAILED


class ToldError(InputError):
    """The pipeline has printed the message already, and ended with this status."""

    def __init__(self, message: str, status: int) -> None:
        super().__init__(message)
        self.status = status


class MachineError(InputError):
    """The fault is this machine's and not the file's, as with a missing tool or a full disk."""


class TraceLimitError(InputError):
    """A trace is beyond a limit. It is raised where the file is not known, so the message reads on from its name."""


@contextmanager
def naming(trace: object) -> Iterator[None]:
    try:
        yield
    except TraceLimitError as error:
        raise InputError(f"{trace}: {error}") from None


def nearest(word: str, candidates: Iterable[str], count: int = 3) -> list[str]:
    """The candidates most like `word`, however unlike they are."""
    by_prefix = {candidate[:200].lower(): candidate for candidate in islice(candidates, MOST_CANDIDATES)}
    return [by_prefix[match] for match in difflib.get_close_matches(word.lower(), by_prefix, count, cutoff=0)]


def did_you_mean(word: str, candidates: Iterable[str]) -> str:
    matches = nearest(word, candidates, 1)
    return f" The nearest valid name is '{matches[0]}'." if matches else ""
