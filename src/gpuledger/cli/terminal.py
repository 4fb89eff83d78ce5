"""What all commands share."""

from collections.abc import Iterable
from pathlib import Path

import click

from gpuledger.common.formatting import printable

PATH = click.Path(path_type=Path, readable=False)


def show_lines(lines: Iterable[str], err: bool = False) -> None:
    for line in lines:
        click.echo(printable(line), err=err)
