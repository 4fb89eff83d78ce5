"""`gpuledger show`: chooses the answer, and gives it as text or JSON."""

from pathlib import Path
from typing import NamedTuple

from gpuledger.common.formatting import as_json
from gpuledger.explore.answers import ROWS, Answer, cut, fitting
from gpuledger.explore.code import about_modules, about_operators, about_sources
from gpuledger.explore.iteration import about_iteration
from gpuledger.explore.kernel import about_kernels
from gpuledger.explore.overview import overview
from gpuledger.explore.result import Compared, Result, opened
from gpuledger.explore.scope import about_scope
from gpuledger.explore.text import answer_lines


class Question(NamedTuple):
    """At most one of the first six is given."""

    scope: str | None = None
    iteration: int | None = None
    kernel: str | None = None
    operator: str | None = None
    module: str | None = None
    source: str | None = None
    process: int | None = None
    limit: int | None = None


def show(path: Path, question: Question, wants_json: bool) -> list[str]:
    with opened(path) as result:
        answer = _of_comparison(result, question) if isinstance(result, Compared) else _of_analysis(result, question)
        if wants_json:
            return [as_json(fitting(answer, question.limit))]
        lines = list(answer_lines(cut(answer, question.limit or ROWS)))
    if answer["subject"] == "overview":
        lines += ["", "Go on with --scope PATH (its end, or its #), --iteration N or --kernel PATTERN."]
        lines += ["For the code: --operator PATTERN, --module PATTERN or --source FILE[:LINE]."] * (
            "operators" in answer
        )
    return lines


def _of_analysis(result: Result, question: Question) -> Answer:
    if question.scope is not None:
        return about_scope(result, question.scope)
    if question.iteration is not None:
        return about_iteration(result, question.iteration, question.process)
    if question.kernel is not None:
        return about_kernels(result, question.kernel)
    for about, asked in (
        (about_operators, question.operator),
        (about_modules, question.module),
        (about_sources, question.source),
    ):
        if asked is not None:
            return about(result, asked)
    return overview(result, question.limit)


def _of_comparison(compared: Compared, question: Question) -> Answer:
    # Here, since it imports the config's models.
    from gpuledger.explore.compared import about_code_change, about_comparison, only_of_a_side

    if question.iteration is not None:
        raise only_of_a_side(compared, "--iteration")
    for noun in ("operator", "module", "source"):
        if (pattern := getattr(question, noun)) is not None:
            return about_code_change(compared, noun, pattern)
    return about_comparison(compared, question.scope, question.kernel)
