"""`show` on a comparison: its verdict, or the change in one scope or kernel."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from gpuledger.analyses.code.naming import matching, module_names, operator_names
from gpuledger.analyses.naming import about_other_kernels, about_other_scopes, find_kernels, find_scopes
from gpuledger.common.errors import InputError
from gpuledger.common.formatting import dotted, duration
from gpuledger.comparison.changes import by_time_change
from gpuledger.comparison.wording import took
from gpuledger.explore.answers import Answer, Rows, new_answer, rows_of
from gpuledger.explore.records import Record, picked
from gpuledger.explore.result import Compared
from gpuledger.formats.comparison import Comparison, ScopeChange, comparison_title
from gpuledger.report.verdict import PHASES, explanations

_NAMES_OF: dict[str, Callable[[str], list[str]]] = {
    "operator": operator_names,
    "module": lambda name: module_names(name.split(".")),
    "source": lambda name: name.rsplit(" ", 1),
}


def only_of_a_side(compared: Compared, what: str) -> InputError:
    sides = [compared.comparison["before"].get("analysis"), compared.comparison["after"].get("analysis")]
    folders = " or ".join(str((compared.folder / side).resolve().parent) for side in sides if side)
    return InputError(
        f"{compared.folder}: is a comparison, and {what} is for one analysis. Name {folders or 'a side'}."
    )


def about_comparison(compared: Compared, scope: str | None, kernel: str | None) -> Answer:
    comparison = compared.comparison
    subject = "comparison" + "_scope" * (scope is not None) + "_kernel" * (kernel is not None)
    answer = new_answer(subject, comparison_title(comparison), comparison["synthetic"], compared.warnings)
    kernels = comparison["kernels"]
    if scope is not None:
        return answer | _of_scope(comparison, scope)
    if kernel is not None:
        found = find_kernels(kernels, {own["name"]: own["label"] for own in kernels}, kernel)
        answer["notes"] = about_other_kernels(kernels, kernel, found)
        answer["headline"] = _about_several(found, "kernels") if found[1:] else _about_one(found[0], comparison)
        answer |= {"kernel_verdict": found[0]["verdict"], "kernel_change": found[0]["change"]} if not found[1:] else {}
        return answer | {"kernels": rows_of(found, lambda own: _work(own, "kernel") | {"full_name": own["name"]})}
    account: Any = comparison["account"]
    return answer | {
        "headline": comparison["headline"],
        "notes": list(explanations(comparison))
        + [
            f"{comparison['overall']['basis'].replace('_', ' ').capitalize()}: {said}."
            for said in comparison["overall"]["statements"]
        ],
        "verdict": comparison["verdict"],
        "gates": rows_of(sorted(comparison["gates"], key=lambda gate: gate["passed"])),
        "timing": rows_of(list(comparison["timing"].items()), _timing),
        "account": rows_of(account["scopes"], _part),
        "categories": rows_of(comparison["categories"], lambda own: _work(own, "category")),
        "kernels": rows_of(kernels, lambda own: _work(own, "kernel")),
        **{f"{noun}s": _code_rows(rows, noun) for noun in _NAMES_OF if (rows := _code(comparison, f"{noun}s"))},
        "scopes": rows_of(by_time_change(comparison), _scope),
    }


def about_code_change(compared: Compared, noun: str, pattern: str) -> Answer:
    comparison = compared.comparison
    found = matching(_code(comparison, f"{noun}s"), noun, pattern, lambda row: _NAMES_OF[noun](row["name"]))
    answer = new_answer(f"comparison_{noun}", comparison_title(comparison), comparison["synthetic"], compared.warnings)
    answer |= {noun: pattern, f"{noun}s": _code_rows(found, noun)}
    if noun == "operator":
        names = {row["name"] for row in found}
        answer["shapes"] = _code_rows(
            [row for row in _code(comparison, "shapes") if row["name"].partition("(")[0] in names], noun
        )
    return answer


def _about_one(row: Any, comparison: Comparison) -> str:
    """The verdict on one scope or kernel, which need not be the loop's."""
    if row["presence"] != "both":
        time = duration(row["after_ns" if row["presence"] == "new" else "before_ns"])
        return f"It is new, and takes {time}." if row["presence"] == "new" else f"It has vanished, and took {time}."
    reason = f": {comparison['undecidable']}" if "undecidable" in comparison else ""
    return f"It {took(row, comparison['margin'])}. {row['verdict'].capitalize()}{reason}."


def _about_several(rows: Sequence[Any], plural: str) -> str:
    verdicts = Counter(row["verdict"] for row in rows)
    return f"{len(rows):,} {plural} fit: {', '.join(f'{count:,} {verdict}' for verdict, count in verdicts.items())}."


def _code(comparison: Any, key: str) -> list[Any]:
    return list(comparison.get("code", {}).get(key, []))


def _code_rows(changes: list[Any], noun: str) -> Rows:
    return rows_of(changes, lambda own: _work(own, noun))


def _timing(entry: tuple[str, Any]) -> Record:
    name, timing = entry
    return picked(timing, "before_ns", "after_ns", "change", "interval", "verdict") | {"name": name}


def _part(part: Any) -> Record:
    where = {"phase": PHASES[part["phase"]] or None, "scope": ".".join(part["path"]) or None}
    return picked(part, "before_ns", "after_ns") | {"change_ns": part["after_ns"] - part["before_ns"]} | where


def _work(change: Any, key: str) -> Record:
    counts = {f"{side}_count": count for side, count in change["count"].items() if key != "source"}
    verdict = change["verdict"] if change["presence"] == "both" else change["presence"]
    return picked(change, "before_ns", "after_ns", "change") | counts | {"verdict": verdict, key: change["label"]}


def _scope(change: ScopeChange) -> Record:
    figures: Any = change["figures"]
    times = {f"{side}_{key}": figures[key][side] for key in ("host_ns", "projected_ns") for side in ("before", "after")}
    return (
        times
        | picked(change["time"], "change", "verdict")
        | picked(change, "basis", "presence")
        | {"scope": dotted(change["path"])}
    )


def _of_scope(comparison: Comparison, name: str) -> Answer:
    ordered, scopes = by_time_change(comparison), comparison["scopes"]
    rank = {tuple(scope["path"]): position for position, scope in enumerate(ordered)}
    paths = [scope["path"] for scope in scopes]
    found = sorted(find_scopes(paths, name, lambda at: -rank[tuple(paths[at])]), key=lambda at: rank[tuple(paths[at])])
    if len(found) > 1:
        headline = _about_several([scopes[at]["time"] for at in found], "scopes")
        return {"headline": headline, "scope": name, "scopes": rows_of([scopes[at] for at in found], _scope)}
    own = scopes[found[0]]
    figures: Iterable[tuple[str, Any]] = own["figures"].items()
    return picked(own, "basis", "presence") | {
        "headline": _about_one({**own["time"], "presence": own["presence"]}, comparison),
        "scope": dotted(own["path"]),
        **{f"scope_{key}": value for key, value in picked(own["time"], "verdict", "change", "interval").items()},
        "notes": ["The change is in how long it waits for the GPU or for other ranks, so look for its cause elsewhere."]
        * ("only_waits" in own)
        + about_other_scopes(paths, name, found)
        + own["statements"],
        "before": {key: pair["before"] for key, pair in figures},
        "after": {key: pair["after"] for key, pair in figures},
        "children": rows_of([scope for scope in ordered if scope["path"][:-1] == own["path"]], _scope),
    }
