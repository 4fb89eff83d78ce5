"""Renders Jinja templates to Markdown that is short enough to be read, and fits in a GitHub comment."""

import re
from collections.abc import Collection
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import jinja2
import jinja2.bccache
import jinja2.sandbox

from gpuledger import __version__
from gpuledger.common import formatting
from gpuledger.common.errors import InputError
from gpuledger.common.files import read_text
from gpuledger.common.locations import TEMPLATES
from gpuledger.comparison.changes import by_time_change
from gpuledger.formats.analysis import Analysis, title
from gpuledger.formats.comparison import Comparison
from gpuledger.formats.idle_causes import IDLE_CAUSES
from gpuledger.report import code, selection
from gpuledger.report.critical_path import plan_in_words, what_bounds
from gpuledger.report.headline import LOUD_WARNINGS, headline
from gpuledger.report.outline import Outline
from gpuledger.report.ranks import row_choosers
from gpuledger.report.repeats import across_runs
from gpuledger.report.templating.filters import FILTERS
from gpuledger.report.templating.layout import FENCE, laid_out, unbroken
from gpuledger.report.verdict import PERIOD_MEANS, PHASES, about_kernel_time, explanations, timing_titles

MOST_CHARACTERS = 60_000
# A report has fewer than 300 lines. This leaves room for the label that says that it is out of date.
MOST_LINES = 295
# The rows of a table, from which a template works out the length of each list. They are tried in order until the text
# fits. At 0 a report has only its verdict, warnings and checks, and says where the rest is.
ROW_BUDGETS = (8, 6, 4, 2, 1, 0)
# A summary has at most 6,000 characters. This leaves room for the label that says that it is out of date.
MOST_IN_A_SUMMARY, SUMMARY_BUDGETS = 5_500, (9, 6, 3, 1)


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


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.sandbox.SandboxedEnvironment(
        loader=jinja2.FileSystemLoader(TEMPLATES),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        optimized=False,  # folding constants costs a third of the time to compile, and saves next to nothing
        bytecode_cache=_bytecode_cache(),
    )
    environment.filters |= FILTERS
    environment.globals |= {"idle_causes": IDLE_CAUSES, "period_means": PERIOD_MEANS}
    return environment


def render(name: str, **context: Any) -> str:
    return _cut_to_a_comment(unbroken(_fit(name, context)[1]))


def render_whole(name: str, **context: Any) -> str:
    """For pages that list every target, however many there are."""
    return laid_out(_tidy(_environment().get_template(name).render(context)))


def render_summary(name: str, context: dict[str, Any]) -> str:
    template = _environment().get_template(name)
    for shown in SUMMARY_BUDGETS:
        text = unbroken(_tidy(template.render(context, shown=shown)))
        if len(text) <= MOST_IN_A_SUMMARY:
            return text
    # Only very long names come to this. The verdict stands first, and the provenance last.
    body, _, provenance = text.rstrip().rpartition("\n")
    return _cut(body, MOST_IN_A_SUMMARY, f"\n\n*The rest is left out of this summary.*\n\n{provenance}\n")


def _tidy(text: str) -> str:
    return re.sub(r"\n{3,}", "\n\n", text).strip() + "\n"


def _fit(name: str, context: dict[str, Any]) -> tuple[int, str]:
    """The largest budget of rows with which the text fits, and that text."""
    template = _environment().get_template(name)
    for shown in ROW_BUDGETS:
        text = _tidy(template.render(context, shown=shown))
        if text.count("\n") <= MOST_LINES and len(text) < MOST_CHARACTERS:
            break
    return shown, text


def _cut_to_a_comment(text: str) -> str:
    notice = "\n\n*The rest is left out to fit a GitHub comment. The JSON file beside this one is complete.*\n"
    return text if len(text) < MOST_CHARACTERS else _cut(text, MOST_CHARACTERS, notice)


def _cut(text: str, limit: int, ending: str) -> str:
    """Whole lines and whole code blocks only: half a code span would turn a name into markup."""
    kept = text[: limit - len(ending) - 1].rpartition("\n")[0]
    fences = list(FENCE.finditer(kept))
    return (kept[: fences[-1].start()] if len(fences) % 2 else kept).rstrip() + ending


def load_template(path: Path) -> jinja2.Template:
    try:
        return _environment().from_string(read_text(path))
    except jinja2.TemplateSyntaxError as error:
        raise InputError(f"{path}, line {error.lineno}: {error.message} Correct the template.") from None


def analysis_context(analysis: Analysis, outline: Outline, charts: Collection[str]) -> dict[str, Any]:
    return {
        "analysis": analysis,
        "charts": charts,
        "title": title(analysis),
        "headline": headline(analysis, formatting.code),
        "plan": plan_in_words(analysis),
        "bounds": (path := analysis.get("critical_path")) and what_bounds(path, quote=formatting.code),
        "across_runs": list(across_runs(analysis)),
        "loud_warnings": LOUD_WARNINGS,
        "kernel_labels": {kernel["name"]: kernel["label"] for kernel in analysis["kernels"]},
        "place": lambda finding: selection.place(analysis, finding, formatting.code),
        "telling_findings": lambda count: selection.telling_findings(analysis, count),
        "notable_scopes": outline.notable,
        "operators_by_name": code.by_name(analysis.get("operators", [])),
        "module_classes": code.by_class(analysis),
        "utilization": code.about_utilization(analysis),
        "about_memory": code.about_memory(analysis.get("memory"), formatting.code),
        "about_gpu_metrics": code.about_gpu_metrics(analysis),
        **row_choosers(analysis),
    }


def comparison_context(comparison: Comparison) -> dict[str, Any]:
    return {
        "c": comparison,
        "explanations": list(explanations(comparison, formatting.code)),
        "brief_explanations": [
            *explanations(comparison, formatting.code, with_account=False),
            *filter(None, [about_kernel_time(comparison, formatting.code)]),
        ],
        "by_time_change": by_time_change(comparison),
        "phases": PHASES,
        "titles": timing_titles(comparison),
        "plain_titles": timing_titles(comparison, str),
        "version": __version__,
        "loud_warnings": LOUD_WARNINGS,
    }


def render_report(context: dict[str, Any], template: Path | None = None) -> str:
    if template is None:
        return render("report.md.j2", **context)
    # The user's own text may have any length, and takes no rows from the built-in blocks.
    compiled, (shown, _) = load_template(template), _fit("report.md.j2", context)
    try:
        return _cut_to_a_comment(_tidy(compiled.render(context, shown=shown)))
    except jinja2.TemplateNotFound as error:
        raise InputError(
            f"{template}: uses {error.name}, and can extend or include only the built-in templates. "
            "Put that text into the template itself."
        ) from None
    except (jinja2.TemplateError, ArithmeticError, LookupError, TypeError, ValueError) as error:
        raise InputError(
            f"{template}: cannot be rendered ({error}). `gpuledger schema analysis` lists the keys."
        ) from None
