"""What a job tells the person who started the pipeline.

Under `gpuledger run` these lines share a pipe with Snakemake's own output, so each gets a mark that says what it is.
"""

import sys
from contextlib import suppress
from enum import StrEnum

from gpuledger.common.formatting import printable


class Mark(StrEnum):
    MESSAGE = "\x1eM"
    PROGRESS = "\x1eP"
    OUTPUT = "\x1eO"  # the last lines of a program that failed
    RESULT = "\x1eR"
    OUTCOMES = "\x1eJ"  # the results again, as JSON
    UNEXPLAINED = "\x1eU"  # only Snakemake's output can say what happened


_is_marking = False


def mark_lines() -> None:
    global _is_marking
    _is_marking = True


def is_marking() -> bool:
    return _is_marking


def say(text: str, mark: Mark = Mark.MESSAGE) -> None:
    """Without `gpuledger run`, Snakemake reports progress itself, and only messages are shown."""
    if _is_marking or mark in (Mark.MESSAGE, Mark.OUTPUT):
        with suppress(OSError):  # whoever listened may have been killed
            sys.stderr.write("".join(f"{mark * _is_marking}{printable(line)}\n" for line in text.split("\n")))
            sys.stderr.flush()
