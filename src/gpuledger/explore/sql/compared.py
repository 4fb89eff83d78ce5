"""The tables of a comparison. Each side's own tables are there too, as before_calls or after_kernels."""

from collections.abc import Callable, Iterable, Mapping
from functools import cache, partial
from typing import Any

import pyarrow as pa

from gpuledger.common.errors import InputError
from gpuledger.explore.result import Compared, side_of
from gpuledger.explore.sql.database import Tables, tables_of
from gpuledger.explore.sql.events import EVENT_TABLE_NAMES
from gpuledger.explore.sql.summaries import SUMMARY_TABLES
from gpuledger.formats.analysis import PerIteration

SIDES = ("before", "after")
_TEXTS = "scope name label basis presence verdict rule reason phase cause direction src_memory dst_memory"
_TYPES = dict.fromkeys(_TEXTS.split(), pa.string()) | {"path": pa.list_(pa.string())}
_TYPES |= dict.fromkeys(("passed", "undecided", "matters", "only_waits"), pa.bool_())
_TIMES = ("before_ns", "after_ns", "change_ns")
_JUDGED = (*_TIMES, "change", "interval_low", "interval_high", "verdict")


def _table(names: Iterable[str], rows: Iterable[Mapping[str, Any]]) -> pa.Table:
    """Figures are floats, since many are means."""
    given = [_flat(row) for row in rows]
    return pa.table(
        {name: pa.array([row.get(name) for row in given], _TYPES.get(name, pa.float64())) for name in names}
    )


def _flat(row: Mapping[str, Any]) -> dict[str, Any]:
    """A pair such as `count` becomes `before_count` and `after_count`."""
    pairs = {key: own for key, own in row.items() if isinstance(own, dict) and own.keys() == set(SIDES)}
    flat = {**row, **{f"{side}_{key}": own[side] for key, own in pairs.items() for side in SIDES}}
    flat |= dict(zip(("interval_low", "interval_high"), row.get("interval") or (), strict=False))
    if None not in (row.get("before_ns"), row.get("after_ns")):
        flat["change_ns"] = row["after_ns"] - row["before_ns"]
    return flat | {"scope": ".".join(row.get("path", ())) or None}


def _both(*names: str) -> list[str]:
    return [f"{side}_{name}" for name in names for side in SIDES]


def tables_of_comparison(compared: Compared) -> Tables:
    comparison: Any = compared.comparison
    code, flags = comparison.get("code", {}), {"matters": False, "only_waits": False}
    work = ("name", "label", "presence", *_TIMES, "change", "verdict", *_both("count"))
    scopes = ("scope", "path", "basis", "presence", *_JUDGED, *flags, *_both(*PerIteration.__annotations__))
    rows: dict[str, tuple[Iterable[str], Callable[[], Iterable[Any]]]] = {
        "timing": (("name", *_JUDGED), lambda: (own | {"name": name} for name, own in comparison["timing"].items())),
        "scopes": (scopes, lambda: (flags | own | own["figures"] | own["time"] for own in comparison["scopes"])),
        "kernels": (work, lambda: comparison["kernels"]),
        "categories": (work, lambda: comparison["categories"]),
        **{name: (work, partial(code.get, name, [])) for name in ("operators", "shapes", "modules", "sources")},
        "transfers": (
            ("direction", "src_memory", "dst_memory", *_both("count", "bytes")),
            lambda: comparison["transfers"],
        ),
        "account": (("scope", "path", "phase", *_TIMES), lambda: comparison["account"]["scopes"]),
        "gates": (
            ("rule", "passed", "undecided", "reason"),
            lambda: ({"undecided": False} | own for own in comparison["gates"]),
        ),
    }

    @cache
    def of_side(side: str) -> Tables:
        if not (result := side_of(compared, side)):
            raise InputError(f"The analysis {side} has moved or changed since the comparison. Compare again.")
        return tables_of(result)

    def own_table(name: str) -> pa.Table:
        return _table(rows[name][0], rows[name][1]())

    def side_table(side: str, name: str) -> pa.Table:
        return of_side(side)[name]()

    sides = {
        f"{side}_{name}": partial(side_table, side, name)
        for side in SIDES
        for name in (*EVENT_TABLE_NAMES, *SUMMARY_TABLES)
    }
    return {name: partial(own_table, name) for name in rows} | sides
