"""The `gpuledger` command. Each subcommand imports what it needs when it runs, to start quickly."""

import re
import shlex
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

import gpuledger
from gpuledger.cli import exploring
from gpuledger.cli.terminal import PATH, show_lines
from gpuledger.common.errors import InputError
from gpuledger.common.formatting import printable
from gpuledger.common.garbage import collect_rarely
from gpuledger.formats.filenames import COMPARISON_REPORT, REPORT, SUMMARY

FAILED, BAD_INPUT = 1, 2
PASS_THROUGH = {"ignore_unknown_options": True, "allow_interspersed_args": False}


def _time(_context: click.Context, _option: click.Parameter, text: str | None) -> str | None:
    if text is not None and not re.fullmatch(r"0|(\d+(\.\d+)?|\.\d+) ?(ns|us|µs|ms|s)", text):
        raise click.BadParameter(f"'{printable(text)}' is not a time. Give a number and a unit, such as 1.5s or 200ms.")
    return text


def _analysis_options(command: Callable[..., None]) -> Callable[..., None]:
    options = (
        click.option("--iteration", metavar="REGEX", help="Matches the whole name of the range that is one iteration."),
        click.option("--find-iterations", is_flag=True, help="Find the loop, in the ranges or else in the launches."),
        click.option(
            "--warmup",
            type=click.IntRange(min=0),
            metavar="N",
            help="Set the first N iterations apart; by default, slow ones.",
        ),
        click.option(
            "--from", "from_ns", callback=_time, metavar="TIME", help="Start here on the trace's clock, as in 1.5s."
        ),
        click.option("--to", "to_ns", callback=_time, metavar="TIME", help="Stop here."),
        click.option(
            "--threads", type=click.Choice(["follow", "strict"]), help="Follow helper threads (default), or not."
        ),
        click.option("--raw-names", is_flag=True, help="Keep every range name as it was recorded."),
        click.option("--config", type=PATH, metavar="FILE", help="Take the settings for an analysis from a config."),
        click.option("--template", type=PATH, metavar="FILE", help="A Jinja template for report.md."),
        click.option("--perfetto", is_flag=True, help="Also write a timeline for ui.perfetto.dev."),
    )
    for option in reversed(options):
        command = option(command)
    return command


class _Commands(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except InputError as error:
            show_lines(f"error: {error}".split("\n"), err=True)
        except MemoryError:
            show_lines(["error: out of memory. Capture a shorter window, or use a machine with more."], err=True)
        sys.exit(BAD_INPUT)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(gpuledger.__version__)
def main() -> None:
    """Books every CUDA kernel and transfer to its NVTX scope, and proves whether a change helped.

    Exit status: 0 done, 1 a gate or validation failed, 2 bad input or usage.
    """
    collect_rarely()


for _command in (exploring.show, exploring.query, exploring.whatif, exploring.view):
    main.add_command(_command)


@main.command()
@click.argument("trace", nargs=-1, required=True, type=PATH)
@click.option("--out", required=True, type=PATH, metavar="DIR", help="Where analysis.json and the reports go.")
@click.option("--ranks", is_flag=True, help="Make one analysis of a job, from a report for each rank or their folder.")
@_analysis_options
def analyze(trace: tuple[Path, ...], out: Path, **options: Any) -> None:
    """Analyse a .nsys-rep, .qdrep or .sqlite, one capture's CSV reports, or PyTorch's .json or .json.gz."""
    from gpuledger.formats.analysis import failed_checks
    from gpuledger.report.terminal import summary_lines

    analysis = gpuledger.analyze(trace, out, **options)
    show_lines([*summary_lines(analysis), f"Summary: {out / SUMMARY}", f"Report: {out / REPORT}"])
    show_lines((f"warning: {warning['message']}" for warning in analysis["warnings"]), err=True)
    if failed_checks(analysis):
        sys.exit(FAILED)


class _ManyValues(click.Command):
    """Lets `--before a b` mean `--before a --before b`, so that a shell glob can follow the flag."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        spread, flag = list[str](), None
        for argument in args:
            if argument.startswith("-"):
                flag = next((name for name in ("--before", "--after") if argument.partition("=")[0] == name), None)
            elif flag and spread[-1] != flag:
                spread.append(flag)
            spread.append(argument)
        return super().parse_args(ctx, spread)


@main.command(cls=_ManyValues)
@click.option(
    "--before", required=True, multiple=True, type=PATH, metavar="PATH...", help="analysis.json files or their folders."
)
@click.option("--after", required=True, multiple=True, type=PATH, metavar="PATH...", help="The same, after the change.")
@click.option("--out", required=True, type=PATH, metavar="DIR", help="Where comparison.json and the reports go.")
@click.option(
    "--fail-on",
    multiple=True,
    metavar="RULE",
    help="Exit with 1 if this grows: METRIC[+ALLOWANCE][@SCOPE], as in time+5% or transfer_count@decode. "
    "The metrics are time, whole_time, kernel_count, transfer_count, transfer_bytes and peak_memory.",
)
@click.option(
    "--margin", type=float, metavar="FRACTION", help="The smallest change in time that matters; 0.02 by default."
)
def compare(
    before: tuple[Path, ...], after: tuple[Path, ...], out: Path, fail_on: tuple[str, ...], margin: float | None
) -> None:
    """Compare the runs before a change with the runs after it."""
    from gpuledger.commands.sharing import comparison_summary
    from gpuledger.config.model import DEFAULT_MARGIN
    from gpuledger.report.terminal import comparison_lines

    comparison = gpuledger.compare(
        before, after, out, fail_on=fail_on, margin=DEFAULT_MARGIN if margin is None else margin
    )
    summary = comparison_summary(out)
    show_lines([*comparison_lines(comparison), f"Summary: {summary}", f"Report: {out / COMPARISON_REPORT}"])
    show_lines((f"warning: {warning['message']}" for warning in comparison["warnings"]), err=True)
    if not all(gate["passed"] for gate in comparison["gates"]):
        sys.exit(FAILED)


@main.command()
@click.argument("pattern")
@click.argument("path", type=PATH)
def kernel(pattern: str, path: Path) -> None:
    """Show who launched the kernels that match PATTERN: scopes, call stacks and shapes.

    PATH is an analysis.json or its folder.
    """
    from gpuledger.formats.reading import load_analysis
    from gpuledger.report.terminal import kernel_lines

    show_lines(kernel_lines(load_analysis(path), pattern))


@main.command()
@click.argument("name", type=click.Choice(["config", "analysis", "comparison"]))
def schema(name: str) -> None:
    """Print a JSON Schema."""
    from gpuledger.formats.schemas import schema_text

    click.echo(schema_text(name), nl=False)


@main.command()
def snakefile() -> None:
    """Print the path of the Snakefile, for use as a Snakemake module."""
    from gpuledger.common.locations import SNAKEFILE

    click.echo(SNAKEFILE)


@main.command()
@click.argument("folder", metavar="[DIR]", default=".", type=PATH)
def init(folder: Path) -> None:
    """Write a commented config and ignore rules. Overwrites nothing."""
    from gpuledger.commands.init import initialize

    show_lines(initialize(folder))


@main.command("device-marks")
@click.argument("folder", metavar="[DIR]", default=".", type=PATH)
def device_marks(folder: Path) -> None:
    """Copy the header and helper that time kernels launched from the device."""
    from gpuledger.commands.init import copy_device_marks

    show_lines(copy_device_marks(folder))


@main.command(context_settings=PASS_THROUGH)
@click.argument(
    "arguments", metavar="[WORKLOAD[/DEVICE]...] [--against REV] [SNAKEMAKE ARGS]", nargs=-1, type=click.UNPROCESSED
)
def run(arguments: tuple[str, ...]) -> None:
    """Run the pipeline on ./config/config.yaml, and print each result's headline.

    Name workloads or targets to run only those. --against REV also captures that git revision, and compares the
    working tree with it. A branch means the commit where HEAD left it, and BRANCH~0 its tip.
    --snakemake-output shows all that Snakemake prints. Other arguments, such as --dry-run, --forceall and --executor,
    go to Snakemake.
    """
    from gpuledger.commands.run import run_pipeline

    sys.exit(run_pipeline(arguments))


@main.command(context_settings={"allow_interspersed_args": False})
@click.argument("command", metavar="-- COMMAND...", nargs=-1, required=True, type=click.UNPROCESSED)
@click.option(
    "--out",
    default="gpuledger-profile",
    type=PATH,
    metavar="DIR",
    help="Where the config and the results go; ./gpuledger-profile by default.",
)
@click.option("--repeats", type=int, metavar="N", help="Runs to capture; 1 by default, and 3 with --against.")
@click.option(
    "--against",
    metavar="REV",
    help="Also capture this git revision, and compare with it. A branch means where HEAD left it.",
)
@click.option(
    "--together", "--forceall", is_flag=True, expose_value=False, help="Always so: it captures every side anew."
)
@click.option(
    "--param", multiple=True, metavar="NAME=V1,V2...", help="Sweep: each value replaces {NAME} in the command."
)
@click.option("--items", metavar="N", help="The work done in one iteration, such as '{batch}', for throughput.")
@click.option(
    "--profiler",
    type=click.Choice(["nsys", "torch"]),
    help="nsys by default. torch needs no nsys, and records some steps.",
)
@click.option("--skip-steps", type=int, metavar="N", help="With torch: the steps of warm-up; 5 by default.")
@click.option("--record-steps", type=int, metavar="N", help="With torch: the steps to record; 10 by default.")
@click.option(
    "--steps-of",
    type=click.Choice(["optimizer", "model", "program"]),
    help="With torch: what ends a step. By default the optimiser, or else the model. `program` records all of it.",
)
@click.option("--stop-after-steps", is_flag=True, help="With torch: end the program once its steps are recorded.")
@click.option("--build", metavar="COMMAND", help="Run this on each side, before its captures.")
@click.option(
    "--shared", multiple=True, metavar="PATH", help="What the revision takes from the working tree, and may write to."
)
@click.option("--publish-command", is_flag=True, help="Publish the whole command, and not only its harmless values.")
@_analysis_options
def profile(
    command: tuple[str, ...],
    out: Path,
    against: str | None,
    param: tuple[str, ...],
    config: Path | None,
    **options: Any,
) -> None:
    """Capture and analyse one command, with no config. Leaves one that repeats it."""
    from gpuledger.commands.profile import parse_parameters, profile_command

    options["parameters"] = parse_parameters(param)
    given = {name: value for name, value in options.items() if value is not False and value not in (None, (), {})}
    keys = ("repeats", "parameters", "items", "build", "shared", "publish_command", "template", "perfetto", "profiler")
    workload = {name: given.pop(name) for name in keys if name in given}
    of_steps = {"skip_steps": "skip", "record_steps": "record", "steps_of": "of", "stop_after_steps": "stop"}
    if steps := {key: given.pop(name) for name, key in of_steps.items() if name in given}:
        workload["steps"] = steps
    status = profile_command(command, out, workload, given, against, config)
    if status in (0, FAILED):
        show_lines([f"To repeat it: gpuledger run --directory {shlex.quote(str(out))}"])
    sys.exit(status)


@main.command()
@click.option("--out", default="validation", type=PATH, metavar="DIR", help="Where to work; ./validation by default.")
def validate(out: Path) -> None:
    """Run every built-in CUDA target on this machine's GPU, and check its ledger."""
    from gpuledger.commands.validate import validate_machine

    passed, report = validate_machine(out)
    show_lines([f"Validation {'passed' if passed else 'did not pass'}. Report: {report}"])
    sys.exit(0 if passed else FAILED)


@main.command()
@click.option("--config", type=PATH, metavar="FILE", help="config/config.yaml by default.")
def doctor(config: Path | None) -> None:
    """Check the tools, the GPUs and the config."""
    from gpuledger.commands.doctor import examine

    results = examine(config)
    show_lines(line for result in results for line in result.lines())
    sys.exit(FAILED if any(result.state == "FAIL" for result in results) else 0)
