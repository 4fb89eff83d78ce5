"""What all commands share: their output, as lines or as JSON, and their errors."""

import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from itertools import takewhile
from pathlib import Path
from typing import Any

import click

from gpuledger.common.errors import BAD_INPUT, FAILED, INTERRUPTED, InputError, ToldError
from gpuledger.common.formatting import as_json, printable
from gpuledger.formats.answers import ANSWER_VERSION

_OUT_OF_MEMORY = "out of memory. Capture a shorter window, or use a machine with more."
PATH = click.Path(path_type=Path, readable=False)
JSON = click.option("--json", "wants_json", is_flag=True, help="Print JSON. `gpuledger schema` has its schema.")


def show_lines(lines: Iterable[str], err: bool = False) -> None:
    for line in lines:
        click.echo(printable(line), err=err)


def answer(wants_json: bool, content: Mapping[str, Any], lines: Iterable[str]) -> None:
    show_lines([as_json({"answer_version": ANSWER_VERSION, **content})] if wants_json else lines)


class Commands(click.Group):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        # Read here, since an error can come before the option is parsed. What follows `--` is a workload's.
        ctx.meta["wants_json"] = "--json" in takewhile(lambda word: word != "--", args)
        with _errors(ctx):
            return super().parse_args(ctx, args)

    def invoke(self, ctx: click.Context) -> Any:
        with _errors(ctx):
            return super().invoke(ctx)


@contextmanager
def _errors(context: click.Context) -> Iterator[None]:
    def tell(message: str, status: int) -> None:
        answer(context.meta["wants_json"], {"error": message, "exit_status": status}, ())

    try:
        yield
    except (InputError, MemoryError) as error:
        failure = error if isinstance(error, InputError) else InputError(_OUT_OF_MEMORY)
        tell(str(failure), failure.status)
        show_lines([] if isinstance(failure, ToldError) else f"error: {failure}".split("\n"), err=True)
        sys.exit(failure.status)
    except click.UsageError as error:
        tell(error.format_message(), BAD_INPUT)
        raise
    except (click.exceptions.Exit, BrokenPipeError):
        raise
    except KeyboardInterrupt:
        tell("Interrupted.", INTERRUPTED)
        show_lines(["Interrupted."], err=True)
        sys.exit(INTERRUPTED)
    except Exception as error:
        tell(f"This is a fault in gpuledger. Please report it: {error!r}", FAILED)
        raise
