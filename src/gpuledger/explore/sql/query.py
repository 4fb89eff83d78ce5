"""Runs a query, and gives its rows as text or JSON."""

import json
import math
from decimal import Decimal
from pathlib import Path
from typing import Any, NamedTuple

from gpuledger.common.formatting import as_json, printable, shortened
from gpuledger.explore.answers import Answer, Rows, fitting, new_answer
from gpuledger.explore.records import answer_about
from gpuledger.explore.result import Compared, opened
from gpuledger.explore.sql.compared import tables_of_comparison
from gpuledger.explore.sql.database import Fetched, fetch, tables_of
from gpuledger.formats.comparison import comparison_title
from gpuledger.report.headline import LOUD_WARNINGS

TEXT_ROWS, JSON_ROWS, WIDEST_CELL = 40, 200, 120
_BUDGETS = [(rows, 2_000) for rows in (JSON_ROWS, 150, 100, 75, 50, 40, 30, 20, 15, 10)]
_BUDGETS += [(10, 300), (5, 300), (2, 300), (1, 300), (1, 40), (0, 40)]


class Printed(NamedTuple):
    lines: list[str]
    remarks: list[str]  # for standard error, so that a pipe gets only the rows


def run_query(path: Path, sql: str, wants_json: bool, limit: int | None) -> Printed:
    with opened(path) as result:
        if isinstance(result, Compared):
            comparison, warnings, tables = result.comparison, result.warnings, tables_of_comparison(result)
            answer = new_answer("query", comparison_title(comparison), comparison["synthetic"], warnings)
        else:
            answer, warnings, tables = answer_about(result, "query"), result.analysis["warnings"], tables_of(result)
        fetched = fetch(tables, sql, limit or (JSON_ROWS if wants_json else TEXT_ROWS))
    if wants_json:
        return Printed([as_json(fitting(answer | _as_answer(fetched), limit, _BUDGETS))], [])
    remarks = [f"warning: {warning['message']}" for warning in warnings if warning["code"] in LOUD_WARNINGS]
    if fetched.total > len(fetched.rows):
        remarks.append(f"These are the first {len(fetched.rows):,} of {fetched.total:,} rows. --limit N gives more.")
    return Printed(_lines(fetched, None if limit else WIDEST_CELL), remarks)


def _as_answer(fetched: Fetched) -> Answer:
    rows = Rows(fetched.total, lambda count: [_plain(row) for row in fetched.rows[:count]])
    return {"columns": fetched.columns, "row_count": fetched.total, "rows": rows}


def _plain(value: Any) -> Any:
    """As JSON can hold it."""
    if isinstance(value, list | tuple):
        return [_plain(own) for own in value]
    if isinstance(value, dict):
        return {str(key): _plain(own) for key, own in value.items()}
    if isinstance(value, Decimal | float):
        return float(value) if math.isfinite(value) else None
    return value if value is None or isinstance(value, int | str) else str(value)


def _lines(fetched: Fetched, widest: int | None) -> list[str]:
    def shown(value: Any) -> str:
        text = "NULL" if value is None else value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
        return printable(shortened(text, widest) if widest else text)

    rows = [_plain(row) for row in fetched.rows]
    cells = [list(map(shown, row)) for row in (fetched.columns, *rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    is_number = [any(isinstance(row[at], int | float) for row in rows) for at in range(len(widths))]
    return [
        "  ".join(
            text.rjust(width) if right else text.ljust(width)
            for text, width, right in zip(row, widths, is_number, strict=True)
        ).rstrip()
        for row in cells
    ]
