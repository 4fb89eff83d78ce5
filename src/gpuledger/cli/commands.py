"""The `gpuledger` command. Each subcommand imports what it needs when it runs, to start quickly."""

import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

import click

import gpuledger
from gpuledger.cli import capturing, exploring
from gpuledger.cli.options import FAIL_ON, analysis_options
from gpuledger.cli.terminal import JSON, PATH, Commands, answer, show_lines
from gpuledger.common.errors import FAILED
from gpuledger.common.own_process import collect_rarely, do_without_pandas
from gpuledger.formats.filenames import ANALYSIS, COMPARISON, COMPARISON_REPORT, REPORT, SUMMARY


@click.group(cls=Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(gpuledger.__version__)
def main() -> None:
    """Books every CUDA kernel and transfer to its NVTX scope, and proves whether a change helped.

    Exit status: 0 done, 1 a gate or validation failed, 2 bad input or usage, 3 a workload or build failed.
    """
    collect_rarely()
    do_without_pandas()


for _command in (exploring.show, exploring.query, exploring.whatif, exploring.view):
    main.add_command(_command)
for _command in (capturing.run, capturing.profile, capturing.history, capturing.bisect):
    main.add_command(_command)


@main.command()
@click.argument("trace", nargs=-1, required=True, type=PATH)
@click.option("--out", required=True, type=PATH, metavar="DIR", help="Where analysis.json and the reports go.")
@click.option("--ranks", is_flag=True, help="Make one analysis of a job, from a report for each rank or their folder.")
@analysis_options
@JSON
def analyze(trace: tuple[Path, ...], out: Path, wants_json: bool, **options: Any) -> None:
    """Analyse a .nsys-rep, .qdrep or .sqlite, one capture's CSV reports, or PyTorch's .json or .json.gz."""
    from gpuledger.formats.analysis import failed_checks
    from gpuledger.report.terminal import summary_lines

    analysis = gpuledger.analyze(trace, out, **options)
    paths = f"Summary: {out / SUMMARY}", f"Report: {out / REPORT}"
    show_lines(_shown(out / ANALYSIS) if wants_json else [*summary_lines(analysis), *paths])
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
@click.option(
    "--after",
    required=True,
    multiple=True,
    type=PATH,
    metavar="PATH...",
    help="The runs after the change, given like --before.",
)
@click.option("--out", required=True, type=PATH, metavar="DIR", help="Where comparison.json and the reports go.")
@FAIL_ON
@click.option(
    "--margin", type=float, metavar="FRACTION", help="The smallest change in time that matters; 0.02 by default."
)
@JSON
def compare(
    before: tuple[Path, ...],
    after: tuple[Path, ...],
    out: Path,
    fail_on: tuple[str, ...],
    margin: float | None,
    wants_json: bool,
) -> None:
    """Compare the runs before a change with the runs after it. It exits with 1 if a gate fails."""
    from gpuledger.commands.sharing import comparison_summary
    from gpuledger.config.model import DEFAULT_MARGIN
    from gpuledger.report.terminal import comparison_lines

    comparison = gpuledger.compare(
        before, after, out, fail_on=fail_on, margin=DEFAULT_MARGIN if margin is None else margin
    )
    paths = f"Summary: {comparison_summary(out)}", f"Report: {out / COMPARISON_REPORT}"
    show_lines(_shown(out / COMPARISON) if wants_json else [*comparison_lines(comparison), *paths])
    show_lines((f"warning: {warning['message']}" for warning in comparison["warnings"]), err=True)
    if not all(gate["passed"] for gate in comparison["gates"]):
        sys.exit(FAILED)


@main.command()
@click.argument("pattern")
@click.argument("path", type=PATH)
@JSON
def kernel(pattern: str, path: Path, wants_json: bool) -> None:
    """Show who launched the kernels that match PATTERN: scopes, call stacks and shapes.

    PATH is an analysis.json or its folder.
    """
    from gpuledger.formats.reading import load_analysis
    from gpuledger.report.terminal import kernel_lines

    show_lines(_shown(path, kernel=pattern) if wants_json else kernel_lines(load_analysis(path), pattern))


def _shown(result: Path, kernel: str | None = None) -> list[str]:
    """What `show --json` gives."""
    from gpuledger.explore.show import Question, show

    return show(result, Question(kernel=kernel), wants_json=True)


@main.command()
@click.argument("name")
@click.option("--json", is_flag=True, expose_value=False, help="Has no effect: a schema is always JSON.")
def schema(name: str) -> None:
    """Print a JSON Schema.

    NAME is config, analysis, comparison or record; a command, for what it prints with --json; or error.
    """
    from gpuledger.formats.schemas import schema_text

    click.echo(schema_text(name), nl=False)


@main.command()
@JSON
def snakefile(wants_json: bool) -> None:
    """Print the path of the Snakefile, for use as a Snakemake module."""
    from gpuledger.common.locations import SNAKEFILE

    answer(wants_json, {"snakefile": str(SNAKEFILE)}, [str(SNAKEFILE)])


@main.command()
@click.argument("folder", metavar="[DIR]", default=".", type=PATH)
@JSON
def init(folder: Path, wants_json: bool) -> None:
    """Write a commented config and ignore rules. Overwrites nothing."""
    from gpuledger.commands.init import initialize

    advice = "Add your workload to config/config.yaml, then run `gpuledger run` in that project."
    _tell_files(wants_json, initialize(folder), advice)


@main.command("device-marks")
@click.argument("folder", metavar="[DIR]", default=".", type=PATH)
@JSON
def device_marks(folder: Path, wants_json: bool) -> None:
    """Copy the header and helper that time kernels launched from the device."""
    from gpuledger.commands.init import copy_device_marks

    _tell_files(wants_json, copy_device_marks(folder))


def _tell_files(wants_json: bool, done: dict[str, list[str]], *more: str) -> None:
    answer(wants_json, done, [*(f"{verb} {file}" for verb, files in done.items() for file in files), *more])


@main.command()
@click.option("--out", default="validation", type=PATH, metavar="DIR", help="Where to work; ./validation by default.")
@JSON
def validate(out: Path, wants_json: bool) -> None:
    """Run every built-in CUDA target on this machine's GPU, and check its ledger."""
    from gpuledger.commands.validate import validate_machine

    with redirect_stdout(sys.stderr if wants_json else sys.stdout):
        passed, report = validate_machine(out)
    said = f"Validation {'passed' if passed else 'did not pass'}. Report: {report}"
    answer(wants_json, {"passed": passed, "report": str(report)}, [said])
    sys.exit(0 if passed else FAILED)


@main.command()
@click.option("--config", type=PATH, metavar="FILE", help="config/config.yaml by default.")
@JSON
def doctor(config: Path | None, wants_json: bool) -> None:
    """Check the tools, the GPUs and the config."""
    from gpuledger.commands.doctor import examine

    results = examine(config)
    passed = all(result.state != "FAIL" for result in results)
    content = {"passed": passed, "checks": [result._asdict() for result in results]}
    answer(wants_json, content, (line for result in results for line in result.lines()))
    sys.exit(0 if passed else FAILED)
