"""What the page shows of a comparison, and of its two sides where they can be found."""

from contextlib import suppress
from typing import Any

from gpuledger.common.errors import InputError
from gpuledger.common.formatting import code, printable
from gpuledger.explore.compared import comparison_title
from gpuledger.explore.page.analysis import MOST_SCOPES, analysis_data, warnings_data
from gpuledger.explore.page.code import changed_code_data
from gpuledger.explore.records import Record, picked
from gpuledger.explore.result import Compared, Result, opened
from gpuledger.report.verdict import PHASES, explanations, timing_titles


def side_of(compared: Compared, name: str) -> Record | None:
    """Its first run, if that still lies where it did."""
    side: Any = compared.comparison["before" if name == "before" else "after"]
    if name not in compared.replaced_sides and "analysis" in side:
        with suppress(InputError), opened(compared.folder / side["analysis"]) as result:
            if isinstance(result, Result):
                return analysis_data(result)
    return None


def comparison_data(compared: Compared, sides: dict[str, Record | None]) -> Record:
    comparison: Any = compared.comparison
    headline, notes = comparison["headline"], list(explanations(comparison, code))
    absent = " and ".join(name for name, side in sides.items() if not side)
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
        "scope_count": len(comparison["scopes"]),
        "missing": absent and f"The analysis {absent} has moved or changed since the comparison, so the page has none.",
    }


def _work(change: Any) -> Record:
    return {**change, "name": printable(change["name"]), "label": printable(change["label"])}


def _scopes(changes: list[Any]) -> list[Record]:
    """A scope's parent comes before it."""
    position = {tuple(change["path"]): at for at, change in enumerate(changes)}
    return [
        picked(change, "basis", "presence", "statements")
        | {"name": printable(change["path"][-1]), "parent": position.get(tuple(change["path"][:-1]), -1)}
        | picked(change["figures"], "host_ns", "projected_ns", "kernel_count")
        for change in changes
    ]
