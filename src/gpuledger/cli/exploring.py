"""The commands that answer questions about a stored result."""

from pathlib import Path
from typing import Any

import click

from gpuledger.cli.terminal import JSON, PATH, answer, show_lines

_RESULT = click.argument("result", type=PATH)
_JSON = click.option("--json", "wants_json", is_flag=True, help="Print JSON, under 10 kB unless --limit is given.")
_LIMIT = click.option(
    "--limit", type=click.IntRange(min=1), metavar="N", help="Give up to N rows of each list, and cut no text."
)


@click.command()
@_RESULT
@click.option("--scope", metavar="PATH", help="A scope's dotted path, the end of it, or its number.")
@click.option("--iteration", type=int, metavar="N", help="An iteration's index. Shows it beside the median iteration.")
@click.option("--kernel", metavar="PATTERN", help="A kernel's label, a part of its name, or a regular expression.")
@click.option("--operator", metavar="PATTERN", help="A PyTorch operator, such as mm or aten::addmm, by its shapes.")
@click.option("--module", metavar="PATTERN", help="A module's name, class or dotted path, with its descendants.")
@click.option("--source", metavar="FILE[:LINE]", help="Your code in this file, or at this line of it.")
@click.option("--process", type=int, metavar="N", help="With --iteration: a rank or pid. The slowest by default.")
@_JSON
@_LIMIT
def show(result: Path, wants_json: bool, **question: Any) -> None:
    """Give an overview of a result, or look into one scope, iteration, kernel, operator, module or source.

    RESULT is a folder that analyze, compare or the pipeline wrote.
    """
    if sum(question[name] is not None for name in ("scope", "iteration", "kernel", "operator", "module", "source")) > 1:
        raise click.UsageError(
            "Give only one of --scope, --iteration, --kernel, --operator, --module and --source. "
            "`gpuledger query` can combine them."
        )
    if question["process"] is not None and question["iteration"] is None:
        raise click.UsageError("--process goes with --iteration.")
    from gpuledger.explore import show as showing

    show_lines(showing.show(result, showing.Question(**question), wants_json))


@click.command(context_settings={"ignore_unknown_options": True})  # SQL can begin with a comment
@_RESULT
@click.argument("sql")
@_JSON
@_LIMIT
def query(result: Path, sql: str, wants_json: bool, limit: int | None) -> None:
    """Run one read-only SQL query, in DuckDB's dialect, on a result's tables.

    The tables scopes, iterations, kernels, operators, modules, sources, findings and plan need only analysis.json.
    The others need the folder tables/, which git does not keep: operations, calls, ranges, idle, critical_path,
    os_calls, gpu_samples, payloads, operator_calls, module_calls, python_calls and allocations.
    'DESCRIBE calls' lists a table's columns. Times are in nanoseconds.

    A comparison has timing, scopes, kernels, categories, operators, shapes, modules, sources, transfers, account and
    gates; and each side's tables, as before_calls and after_calls.
    """
    from gpuledger.explore.sql.query import run_query

    printed = run_query(result, sql, wants_json, limit)
    show_lines(printed.lines)
    show_lines(printed.remarks, err=True)


def _factors(_context: click.Context, _option: click.Parameter, given: tuple[str, ...]) -> list[tuple[str, float]]:
    try:
        return [(what, float(factor)) for what, factor in (text.rsplit("=", 1) for text in given)]
    except ValueError:
        raise click.BadParameter("give WHAT=FACTOR, with a number for the factor, such as gpu=2.") from None


@click.command()
@_RESULT
@click.option(
    "--faster",
    multiple=True,
    metavar="WHAT=FACTOR",
    callback=_factors,
    help="Make WHAT this many times as fast, as in gpu=2.",
)
@click.option("--without", multiple=True, metavar="WHAT", help="Make WHAT take no time at all.")
@_JSON
@_LIMIT
def whatif(result: Path, wants_json: bool, limit: int | None, **changes: Any) -> None:
    """Predict the run's time after one or more changes, and what bounds the run then.

    \b
    WHAT is one of:
      gpu, gpu:SCOPE                 kernels and whole graphs, but no collectives
      kernel:PATTERN, category:NAME  the kernels that match
      operator:PATTERN               the kernels of these PyTorch operators
      module:PATTERN                 the kernels of these modules, backward too
      transfer, transfer:SCOPE       copies
      communication                  collectives, less their wait for peers
      host, host:SCOPE               the host's own work, outside CUDA calls
      sync, sync:SCOPE               the host's waiting for the GPU
      rank:N                         all of that rank's own work
    """
    from gpuledger.explore import whatif as predicting

    show_lines(predicting.whatif(result, predicting.Asked(**changes), wants_json, limit))


@click.command()
@_RESULT
@click.option("--out", type=PATH, metavar="FILE", help="Where the page goes; RESULT/view/index.html by default.")
@JSON
def view(result: Path, out: Path | None, wants_json: bool) -> None:
    """Write one HTML page for exploring an analysis or a comparison. It needs no network."""
    from gpuledger.explore.page.writing import write_page

    written = write_page(result, out)
    show_lines((f"note: {note}" for note in written.notes), err=True)
    answer(wants_json, {"page": str(written.file), "notes": written.notes}, [f"Page: {written.file}"])
