"""The options that several commands take."""

import re
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import click

from gpuledger.cli.terminal import PATH
from gpuledger.common.formatting import printable

if TYPE_CHECKING:
    from gpuledger.commands.profile import Flags

FAIL_ON = click.option(
    "--fail-on",
    multiple=True,
    metavar="GATE",
    help="METRIC[+ALLOWANCE][@SCOPE], as in time+5%, transfer_count@decode or, for every scope, 'time+10%@*'. "
    "The metrics are time, whole_time, kernel_count, transfer_count, transfer_bytes and peak_memory.",
)


def _time(_context: click.Context, _option: click.Parameter, text: str | None) -> str | None:
    if text is not None and not re.fullmatch(r"0|(\d+(\.\d+)?|\.\d+) ?(ns|us|µs|ms|s)", text):
        raise click.BadParameter(f"'{printable(text)}' is not a time. Give a number and a unit, such as 1.5s or 200ms.")
    return text


def analysis_options(command: Callable[..., None]) -> Callable[..., None]:
    options = (
        click.option("--iteration", metavar="REGEX", help="Matches the whole name of the range that is one iteration."),
        click.option("--find-iterations", is_flag=True, help="Find the loop, in the ranges or else in the launches."),
        click.option(
            "--warmup",
            type=click.IntRange(min=0),
            metavar="N",
            help="Set the first N iterations apart as warm-up. By default, slow first iterations are.",
        ),
        click.option(
            "--from",
            "from_ns",
            callback=_time,
            metavar="TIME",
            help="Analyse from this time on the trace's clock, as in 1.5s.",
        ),
        click.option("--to", "to_ns", callback=_time, metavar="TIME", help="Analyse up to this time."),
        click.option(
            "--threads",
            type=click.Choice(["follow", "strict"]),
            help="follow (default) books helper threads' launches to the iteration's scopes; strict does not.",
        ),
        click.option("--raw-names", is_flag=True, help="Keep every range name as it was recorded."),
        click.option("--config", type=PATH, metavar="FILE", help="Take the settings for an analysis from a config."),
        click.option("--template", type=PATH, metavar="FILE", help="A Jinja template for report.md."),
        click.option("--perfetto", is_flag=True, help="Also write a timeline for ui.perfetto.dev."),
    )
    for option in reversed(options):
        command = option(command)
    return command


def capture_options(command: Callable[..., None]) -> Callable[..., None]:
    """Those of an analysis too. `flags_of` sorts them."""
    options = (
        click.option(
            "--repeats",
            type=int,
            metavar="N",
            help="Runs to capture. By default 3 of each commit or side, and 1 without a comparison.",
        ),
        click.option(
            "--param", multiple=True, metavar="NAME=V1,V2...", help="Sweep: each value replaces {NAME} in the command."
        ),
        click.option("--items", metavar="N", help="The work done in one iteration, such as '{batch}', for throughput."),
        click.option(
            "--profiler",
            type=click.Choice(["nsys", "torch"]),
            help="nsys by default. torch needs no nsys, and records only --record-steps steps.",
        ),
        click.option("--skip-steps", type=int, metavar="N", help="With torch: the steps of warm-up; 5 by default."),
        click.option("--record-steps", type=int, metavar="N", help="With torch: the steps to record; 10 by default."),
        click.option(
            "--steps-of",
            type=click.Choice(["optimizer", "model", "program"]),
            help="With torch: what ends a step. By default the optimiser, or else the model. `program` records all.",
        ),
        click.option(
            "--stop-after-steps", is_flag=True, help="With torch: end the program once its steps are recorded."
        ),
        click.option("--build", metavar="COMMAND", help="A command that builds each side, before its captures."),
        click.option(
            "--shared",
            multiple=True,
            metavar="PATH",
            help="A path that the revision shares with the working tree, and may write to.",
        ),
        click.option(
            "--publish-command",
            is_flag=True,
            help="Put the whole command in the results. By default, possible secrets are redacted.",
        ),
    )
    command = analysis_options(command)
    for option in reversed(options):
        command = option(command)
    return command


def flags_of(options: dict[str, Any]) -> "Flags":
    from gpuledger.commands.profile import Flags, parse_parameters

    settings, options["parameters"] = options.pop("config"), parse_parameters(options.pop("param"))
    given = {name: value for name, value in options.items() if value is not False and value not in (None, (), {})}
    keys = ("repeats", "parameters", "items", "build", "shared", "publish_command", "template", "perfetto", "profiler")
    workload = {name: given.pop(name) for name in keys if name in given}
    of_steps = {"skip_steps": "skip", "record_steps": "record", "steps_of": "of", "stop_after_steps": "stop"}
    if steps := {key: given.pop(name) for name, key in of_steps.items() if name in given}:
        workload["steps"] = steps
    return Flags(workload, given, settings)
