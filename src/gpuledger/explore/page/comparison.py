"""What the page shows of a comparison, and of its two sides where they can be found."""

from typing import Any

from gpuledger.common.formatting import code, printable
from gpuledger.comparison.changes import changed_scopes
from gpuledger.explore.page.analysis import MOST_SCOPES, warnings_data
from gpuledger.explore.page.code import changed_code_data
from gpuledger.explore.records import Record, picked
from gpuledger.explore.result import Compared
from gpuledger.formats.comparison import comparison_title
from gpuledger.report.verdict import PHASES, explanations, timing_titles

MOST_CHANGED = 10


def comparison_data(compared: Compared, missing: str) -> Record:
    """`missing` says why the page lacks a side."""
    comparison: Any = compared.comparison
    headline, notes = comparison["headline"], list(explanations(comparison, code))
    changed = (changed_scopes(comparison) or changed_scopes(comparison, proven=False))[:MOST_CHANGED]
    basis = comparison["overall"]["basis"].replace("_", " ").capitalize()
    return {
        "title": printable(comparison_title(comparison)),
        "headline": headline,
        "code": changed_code_data(comparison),
        "notes": notes + [f"{basis}: {statement}." for statement in comparison["overall"]["statements"]],
        "warnings": warnings_data(compared.warnings),
        **picked(comparison, "synthetic", "gates", "before", "after", "margin"),
        "timing": [{**comparison["timing"][key], "name": name} for key, name in timing_titles(comparison).items()],
        "account": [
            {**part, "path": printable(".".join(part["path"])), "phase": PHASES[part["phase"]]}
            for part in comparison["account"]["scopes"]
        ],
        "rest": comparison["account"]["rest"],
        "categories": [_work(change) for change in comparison["categories"]],
        "kernels": [_work(change) for change in comparison["kernels"]],
        "scopes": _scopes(comparison["scopes"][:MOST_SCOPES]),
        "changed_scopes": [at for scope in changed if (at := comparison["scopes"].index(scope)) < MOST_SCOPES],
        "scope_count": len(comparison["scopes"]),
        "missing": missing,
    }


def _work(change: Any) -> Record:
    return {**change, "name": printable(change["name"]), "label": printable(change["label"])}


def _scopes(changes: list[Any]) -> list[Record]:
    """A scope's parent comes before it."""
    position = {tuple(change["path"]): at for at, change in enumerate(changes)}
    return [
        picked(change, "basis", "presence", "statements", "only_waits")
        | change["time"]
        | {"name": printable(change["path"][-1]), "parent": position.get(tuple(change["path"][:-1]), -1)}
        | picked(change["figures"], "host_ns", "projected_ns", "kernel_count")
        for change in changes
    ]
