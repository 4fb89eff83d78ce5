"""The data of the page's Code tab."""

import base64
from collections.abc import Iterable
from typing import Any

from gpuledger.common.formatting import code, printable
from gpuledger.explore.code import module_record, operator_record, source_record
from gpuledger.explore.records import Record
from gpuledger.formats.analysis import Analysis
from gpuledger.formats.comparison import Comparison
from gpuledger.report.code import about_memory, about_utilization
from gpuledger.report.pictures.canvas import as_svg
from gpuledger.report.pictures.limits import memory_chart, roofline_chart

MOST_ROWS = 5_000  # of each list, which has its heaviest first


def code_data(analysis: Analysis) -> Record | None:
    memory: Any = analysis.get("memory")
    modules = sorted(
        map(module_record, analysis.get("modules", [])), key=lambda row: -(row["cumulative_kernel_ns"] or 0)
    )
    lists = {
        "operators": _printable(map(operator_record, analysis.get("operators", []))),
        "modules": _printable(modules),
        "sources": _printable(map(source_record, analysis.get("sources", []))),
        "alive": _printable(
            {"name": ".".join(row["path"]) or f"(in no {kind})", "kind": kind, "bytes": row["bytes"]}
            for kind in ("scope", "module")
            for row in (memory[f"alive_by_{kind}"] if memory else ())
        ),
    }
    if not (memory or any(lists.values())):
        return None
    pictures = [
        {
            "title": chart.title,
            "address": "data:image/svg+xml;base64," + base64.b64encode(as_svg(chart).encode()).decode(),
        }
        for chart in filter(None, (roofline_chart(analysis), memory_chart(analysis)))
    ]
    sentences = list(filter(None, (about_utilization(analysis), about_memory(memory, code))))
    return lists | {"pictures": pictures, "sentences": sentences}


def changed_code_data(comparison: Comparison) -> Record | None:
    changes: Any = comparison.get("code")
    keys = ("operators", "shapes", "modules", "sources")
    return changes and {
        "measure": changes["measure"],
        "lists": {key.capitalize(): _printable(changes[key]) for key in keys if changes[key]},
    }


def _printable(rows: Iterable[Record]) -> list[Record]:
    kept = list(rows)[:MOST_ROWS]
    return [{key: printable(value) if isinstance(value, str) else value for key, value in row.items()} for row in kept]
