"""The commands that start the pipeline."""

import shlex
import sys
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from gpuledger.cli.options import FAIL_ON, capture_options, flags_of
from gpuledger.cli.terminal import JSON, PATH, answer, show_lines
from gpuledger.common.errors import FAILED

if TYPE_CHECKING:
    from gpuledger.commands.commits.bench import Bench

PROJECT = "gpuledger-profile"


@click.command(context_settings={"ignore_unknown_options": True, "allow_interspersed_args": False})
@click.argument(
    "arguments", metavar="[WORKLOAD[/DEVICE]...] [--against REV] [SNAKEMAKE ARGS]", nargs=-1, type=click.UNPROCESSED
)
@JSON
def run(arguments: tuple[str, ...], wants_json: bool) -> None:
    """Run the pipeline on ./config/config.yaml, and print each result's headline.

    Name workloads or targets to run only those. --against REV also captures that git revision, and compares the
    working tree with it. A branch means the commit where HEAD left it, and BRANCH~0 its tip.
    --snakemake-output shows all that Snakemake prints. Other arguments, such as --dry-run, --forceall and --executor,
    go to Snakemake.
    """
    from gpuledger.commands.run import run_pipeline

    others = [word for word in arguments if word != "--json"]  # click stops at the first workload
    sys.exit(run_pipeline(others, wants_json=wants_json or "--json" in arguments))


@click.command(context_settings={"allow_interspersed_args": False})
@click.argument("command", metavar="-- COMMAND...", nargs=-1, required=True, type=click.UNPROCESSED)
@click.option(
    "--out",
    default=PROJECT,
    type=PATH,
    metavar="DIR",
    help=f"Where the config and the results go; ./{PROJECT} by default.",
)
@click.option(
    "--against",
    metavar="REV",
    help="Also capture this git revision, and compare with it. A branch means where HEAD left it.",
)
@FAIL_ON
@click.option(
    "--together", "--forceall", is_flag=True, expose_value=False, help="Has no effect: profile always captures anew."
)
@capture_options
@JSON
def profile(
    command: tuple[str, ...], out: Path, against: str | None, fail_on: tuple[str, ...], wants_json: bool, **options: Any
) -> None:
    """Capture and analyse one command, with no config. Writes a config that repeats the capture."""
    from gpuledger.commands.profile import profile_command

    status = profile_command(command, out, flags_of(options), against, fail_on, wants_json)
    if status in (0, FAILED) and not wants_json:
        show_lines([f"To repeat it: gpuledger run --directory {shlex.quote(str(out))}"])
    sys.exit(status)


class _OverCommits(click.Command):
    """What follows `--` is the workload's command. Before it, options that are not ours are Snakemake's."""

    ignore_unknown_options = True

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        end = args.index("--") if "--" in args else len(args)
        rest = super().parse_args(ctx, args[:end])
        ctx.params["command"] = args[end + 1 :]
        return rest


def _over_commits(function: Callable[..., None]) -> click.Command:
    options = (
        click.argument("words", metavar="OLD..NEW [SNAKEMAKE ARGS] [-- COMMAND...]", nargs=-1, type=click.UNPROCESSED),
        click.option("--workload", metavar="NAME", help="One of the config's workloads; by default, all commands."),
        click.option("--configfile", type=PATH, metavar="FILE", help="The config; config/config.yaml by default."),
        click.option(
            "--out", "--directory", type=PATH, metavar="DIR", help=f"The project's folder; with a command, ./{PROJECT}."
        ),
        click.option("--forceall", is_flag=True, help="Capture every commit again, even if it has a record or failed."),
        capture_options,
        JSON,
    )
    for option in reversed(options):
        function = option(function)
    return click.command(cls=_OverCommits)(function)


def _bench(options: dict[str, Any]) -> "Bench":
    from gpuledger.commands.commits.bench import Asked, open_bench

    asked = Asked(**{name: options.pop(name) for name in Asked._fields})
    return open_bench(asked, flags_of(options))


@_over_commits
@click.option("--every", type=click.IntRange(min=1), default=1, metavar="N", help="Capture every Nth commit, and NEW.")
@click.option("--machine", metavar="NAME", help="The machine to record the runs under; this host by default.")
def history(every: int, machine: str | None, wants_json: bool, **options: Any) -> None:
    """Record each commit from OLD to NEW, and find the steps in their curves.

    It follows first parents, includes OLD, and captures only the commits that have no record yet.
    """
    from gpuledger.commands.commits.history import record_history

    content, lines = record_history(_bench(options), every, machine)
    answer(wants_json, content, lines)
    sys.exit(content["exit_status"])


@_over_commits
@FAIL_ON
def bisect(fail_on: tuple[str, ...], wants_json: bool, **options: Any) -> None:
    """Find the first commit after OLD that has NEW's regression. HEAD stays where it is.

    It follows the figure that regressed most, or the one that fails --fail-on.
    After an interrupt, the same command goes on.
    """
    from gpuledger.commands.commits.bisecting import find_first_bad

    answer(wants_json, *find_first_bad(_bench(options), fail_on))
