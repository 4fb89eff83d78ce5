"""Renders Jinja templates to Markdown that fits in a GitHub comment."""

import re
import shlex
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path
from typing import Any

import jinja2
import jinja2.bccache
import jinja2.sandbox

from gpuledger import __version__
from gpuledger.analyses.host_activity import in_words
from gpuledger.common import formatting
from gpuledger.common.errors import InputError
from gpuledger.common.files import read_text
from gpuledger.common.locations import TEMPLATES
from gpuledger.formats.analysis import Analysis, operation_count, title
from gpuledger.formats.communication import device_name, process_name
from gpuledger.report import selection
from gpuledger.report.headline import LOUD_WARNINGS, headline
from gpuledger.report.ranks import row_choosers

MOST_CHARACTERS = 60_000
# Rows shown of each table, and rows more inside its <details>. Tried in order until the text fits.
ROW_BUDGETS = ((12, 60), (12, 30), (12, 12), (8, 4), (4, 0), (1, 0))


def cell(text: str) -> str:
    """In a table a pipe ends the cell, even inside a code span."""
    return text.replace("|", "\\|")


def _code_in_table(text: object, limit: int = 100) -> str:
    return cell(formatting.code(text, limit))


def _block(text: str, language: str = "sh") -> str:
    shown = formatting.printable(text)
    fence = "`" * max(3, 1 + max(map(len, re.findall("`+", shown)), default=0))
    return f"{fence}{language}\n{shown}\n{fence}"


FILTERS: dict[str, Any] = {
    name: getattr(formatting, name)
    for name in ("bandwidth", "counted", "dotted", "duration", "listed", "number", "percent", "scope_label", "size")
} | {
    "code": _code_in_table,
    "span": formatting.code,  # outside tables, where an escaped pipe would show its backslash
    "scope": lambda path: cell(formatting.code(formatting.scope_label(path))) if path else formatting.OUTSIDE,
    "unscoped_place": selection.unscoped_place,
    "activity": lambda activity: cell(in_words(activity)),
    "rename_setting": formatting.rename_setting,
    "numbers_in_words": formatting.numbers_in_words,
    "process_name": process_name,
    "device_name": device_name,
    "signed": formatting.signed,
    "rate": formatting.rate,
    "cell": cell,
    "block": _block,
    "quoted": shlex.quote,
    "command": shlex.join,
    "operation_count": operation_count,
}


class _OptionalCache(jinja2.FileSystemBytecodeCache):
    def dump_bytecode(self, bucket: jinja2.bccache.Bucket) -> None:
        with suppress(OSError):  # a full temporary folder is no reason to lose a report
            super().dump_bytecode(bucket)


def _bytecode_cache() -> jinja2.BytecodeCache | None:
    """Compiling the templates takes as long as a small analysis. Jinja keeps them in a private temporary folder."""
    try:
        return _OptionalCache(pattern=f"gpuledger-{__version__}-%s.cache")
    except (OSError, RuntimeError):
        return None


def _environment() -> jinja2.Environment:
    environment = jinja2.sandbox.SandboxedEnvironment(
        loader=jinja2.FileSystemLoader(TEMPLATES),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        bytecode_cache=_bytecode_cache(),
    )
    environment.filters |= FILTERS
    return environment


def render(name: str, **context: Any) -> str:
    return _fit(_environment().get_template(name), context)


def render_whole(name: str, **context: Any) -> str:
    """For pages that are read in the repository and not pasted, and so need not fit a comment."""
    return _tidy(_environment().get_template(name).render(context, shown=10**9, folded=0))


def _tidy(text: str) -> str:
    return re.sub(r"\n{3,}", "\n\n", text).strip() + "\n"


def _fit(template: jinja2.Template, context: dict[str, Any]) -> str:
    for shown, folded in ROW_BUDGETS:
        text = _tidy(template.render(context, shown=shown, folded=folded))
        if len(text) < MOST_CHARACTERS:
            return text
    notice = "\n\n*The rest is left out to fit a GitHub comment. The JSON file beside this one is complete.*\n"
    # Whole lines only: half a code span would turn a name into markup.
    return text[: MOST_CHARACTERS - len(notice) - 1].rpartition("\n")[0] + notice


def load_template(path: Path) -> jinja2.Template:
    try:
        return _environment().from_string(read_text(path))
    except jinja2.TemplateSyntaxError as error:
        raise InputError(f"{path}, line {error.lineno}: {error.message} Correct the template.") from None


def render_report(analysis: Analysis, charts: Collection[str], template: Path | None = None) -> str:
    context = {
        "analysis": analysis,
        "charts": charts,
        "title": title(analysis),
        "headline": headline(analysis, formatting.code),
        "loud_warnings": LOUD_WARNINGS,
        "kernel_labels": {kernel["name"]: kernel["label"] for kernel in analysis["kernels"]},
        "place": lambda finding: selection.place(analysis, finding, formatting.code),
        "sampled_scopes": lambda count: selection.sampled_scopes(analysis, count),
        "heaviest_scopes": lambda count: selection.heaviest_scopes(analysis, count),
        "scope_kernels": selection.rows_by_scope(analysis, "kernels"),
        "scope_transfers": selection.rows_by_scope(analysis, "transfers"),
        "idle_rows": lambda count: selection.idle_rows(analysis, count),
        **row_choosers(analysis),
    }
    if template is None:
        return render("report.md.j2", **context)
    compiled = load_template(template)
    try:
        return _fit(compiled, context)
    except jinja2.TemplateNotFound as error:
        raise InputError(
            f"{template}: uses {error.name}, and can extend or include only the built-in templates. "
            "Put that text into the template itself."
        ) from None
    except (jinja2.TemplateError, ArithmeticError, LookupError, TypeError, ValueError) as error:
        raise InputError(
            f"{template}: cannot be rendered ({error}). `gpuledger schema analysis` lists the keys."
        ) from None
