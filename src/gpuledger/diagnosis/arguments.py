"""The arguments of `whatif` as terms of a change, and back."""

import json
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

from gpuledger.analyses.code.naming import find_modules, find_operators
from gpuledger.analyses.naming import find_kernels, find_scopes
from gpuledger.common.errors import InputError, did_you_mean
from gpuledger.common.formatting import code, listed, numbers_in_words
from gpuledger.formats.analysis import Analysis, figure, labels_of
from gpuledger.formats.communication import library_of
from gpuledger.replay.changes import EVERYWHERE, Term, What, Where

FACTORS = 0.001, 1e6
MOST_NAMED_KERNELS = 8
_WITH_SCOPES: tuple[What, ...] = ("gpu", "transfer", "host", "sync")
_FORMS = (
    "gpu[:SCOPE], kernel:PATTERN, category:NAME, operator:PATTERN, module:PATTERN, transfer[:SCOPE], "
    "communication, host[:SCOPE], sync[:SCOPE] or rank:N"
)
_WORDS = (*_WITH_SCOPES, "kernel", "category", "operator", "module", "communication", "rank")


def terms_of(faster: Sequence[tuple[str, float]], without: Sequence[str], analysis: Analysis) -> list[Term]:
    for what, factor in faster:
        if isinstance(factor, bool) or not (isinstance(factor, int | float) and FACTORS[0] <= factor <= FACTORS[1]):
            raise InputError(
                f"The factor for {code(what)} must be a number from {FACTORS[0]} to {FACTORS[1]:,.0f}, such as 2 for "
                f"twice as fast, not {factor!r}. --without takes the time away altogether."
            )
    shares = [*((what, 1 / factor) for what, factor in faster), *((what, 0.0) for what in without)]
    return [_term(what, left, analysis) for what, left in shares]


def _term(text: str, left: float, analysis: Analysis) -> Term:
    word, colon, name = (part.strip() for part in text.partition(":"))
    calls_mpi = "MPI" in library_of(analysis.get("communication"))
    if word in ("host", "sync") and not (analysis["calls"] or calls_mpi):
        raise InputError(
            f"{code(text)}: this result has no CUDA API calls, so nothing is known of the host. "
            "Analyse the report, its .sqlite, or CSV files that include cuda_api_trace."
        )
    if what := next((own for own in _WITH_SCOPES if own == word and (name or not colon)), None):
        return Term(what, left, _where(name, analysis) if name else EVERYWHERE)
    if word == "communication" and not colon:
        return Term("communication", left)
    if word == "kernel" and name:
        found = find_kernels(analysis["kernels"], labels_of(analysis), name)
        return Term("gpu", left, kernels=frozenset(kernel["name"] for kernel in found))
    if word == "category" and name:
        if not (members := _categories(analysis).get(name)):
            raise InputError(
                f"No kernel is in the category {code(name)}. Those here are {listed(_categories(analysis)) or 'none'}."
            )
        return Term("gpu", left, kernels=members)
    if word == "rank" and name.isascii() and name.isdigit():
        return Term("rank", left, process=_process(int(name), analysis))
    if word == "operator" and name:
        return Term("gpu", left, operators=frozenset(row["name"] for row in find_operators(analysis, name)))
    if word == "module" and name:
        return Term("gpu", left, modules=frozenset(tuple(row["path"]) for row in find_modules(analysis, name)))
    guess = "" if word in _WORDS else did_you_mean(word, _WORDS)
    raise InputError(f"{code(text)} names nothing to change.{guess} Give {_FORMS}.")


def _where(name: str, analysis: Analysis) -> Where:
    scopes = analysis["scopes"]
    paths = [scope["path"] for scope in scopes]
    found = find_scopes(paths, name, lambda at: scopes[at]["host_ns"] + figure(scopes[at]["total"], "gpu_busy_ns"))
    return Where(tuple(tuple(paths[at]) for at in found))


def _categories(analysis: Analysis) -> dict[str, frozenset[str]]:
    names = sorted({kernel["category"] for kernel in analysis["kernels"]})
    return {name: frozenset(own["name"] for own in analysis["kernels"] if own["category"] == name) for name in names}


def _process(number: int, analysis: Analysis) -> tuple[str, int]:
    """As for `show --process`: a rank, or else a pid."""
    processes: list[Any] = analysis["processes"]
    if key := next((key for key in ("rank", "pid") if any(process.get(key) == number for process in processes)), None):
        return key, number
    ranks = [process["rank"] for process in processes if process.get("rank") is not None]
    known = (
        numbers_in_words("rank", ranks)
        if ranks
        else f"no ranks; name a pid: {numbers_in_words('pid', [own['pid'] for own in processes])}"
    )
    raise InputError(f"There is no rank {number}. This result has {known}.")


def arguments_of(terms: Sequence[Term], analysis: Analysis) -> list[str] | None:
    """None if the change cannot be said in them."""
    arguments = []
    for term in terms:
        if not (names := list(_names(term, analysis))):
            return None
        for name in names:
            arguments += ["--faster", f"{name}={1 / term.left:g}"] if term.left else ["--without", name]
    return arguments


def _names(term: Term, analysis: Analysis) -> Iterator[str]:
    if term.kernels is not None:
        categories, labels = _categories(analysis).items(), labels_of(analysis)
        if len(term.kernels) > 1 and (whole := [name for name, members in categories if members == term.kernels]):
            yield f"category:{whole[0]}"
        elif len(term.kernels) <= MOST_NAMED_KERNELS:
            yield from (f"kernel:{label}" for name, label in labels.items() if name in term.kernels)
    elif not term.where.less and not term.where.name:
        yield term.what
    elif not term.where.less:
        # A name with a dot in it can mean another scope. A list of names cannot.
        for name in (".".join(term.where.name), json.dumps(term.where.name, ensure_ascii=False)):
            with suppress(InputError):
                if name == name.strip() and set(_where(name, analysis).paths) == set(term.where.paths):
                    yield f"{term.what}:{name}"
                    return
