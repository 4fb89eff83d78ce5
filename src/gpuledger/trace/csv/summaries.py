"""nsys's summary reports: totals to check ours against, or all there is where operations are not listed."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from gpuledger.formats.analysis import FIGURES, Kernel, ResultWarning, Transfer, bytes_per_second
from gpuledger.names.recorded import short_kernel_name
from gpuledger.trace.csv.events import distinct_texts, kind_and_direction
from gpuledger.trace.csv.numbers import read_numbers
from gpuledger.trace.csv.tables import COPY_SIZE_SUM, COPY_TIME_SUM, KERNEL_SUM, CsvTable
from gpuledger.trace.model import DIRECTIONS, MEMSET, TRANSFER, UNKNOWN_DIRECTION, ReferenceTotal, Summary


class _Layout(NamedTuple):
    kind: str
    name_column: str
    total_column: str
    unit: str
    optional_columns: tuple[str, ...] = ()


_LAYOUTS = {
    KERNEL_SUM: _Layout("kernel", "name", "totaltime", "ns", ("min", "med", "max")),
    COPY_TIME_SUM: _Layout("transfer", "operation", "totaltime", "ns"),
    COPY_SIZE_SUM: _Layout("transfer", "operation", "total", "bytes"),
}


class SummaryReport(NamedTuple):
    rows: list[dict[str, Any]]  # name, count, total, and whichever optional columns it has
    warnings: list[ResultWarning]


def read_summaries(tables: Mapping[str, CsvTable]) -> dict[str, SummaryReport]:
    return {report: _read(tables[report], layout) for report, layout in _LAYOUTS.items() if report in tables}


def _read(table: CsvTable, layout: _Layout) -> SummaryReport:
    values, _, warnings = read_numbers(table, ("count", layout.total_column), layout.optional_columns)
    codes, labels = distinct_texts(table, layout.name_column)
    columns = {"total" if key == layout.total_column else key: column.tolist() for key, column in values.items()}
    columns["name"] = [labels[code] for code in codes]
    return SummaryReport(
        [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)], warnings
    )


def reference_totals(summaries: Mapping[str, SummaryReport]) -> Iterator[ReferenceTotal]:
    for report, (rows, _) in summaries.items():
        kind, unit = _LAYOUTS[report].kind, _LAYOUTS[report].unit
        own = [row for row in rows if kind == "kernel" or kind_and_direction(row["name"])[0] == TRANSFER]
        yield ReferenceTotal(report, kind, "count", sum(row["count"] for row in own))
        yield ReferenceTotal(report, kind, unit, sum(row["total"] for row in own))


def whole_capture(summaries: Mapping[str, SummaryReport]) -> Summary:
    """A figure that none of the reports holds stays unknown."""
    totals: Any = dict.fromkeys(FIGURES)
    kernels = []
    if KERNEL_SUM in summaries:
        kernels = _kernels(summaries[KERNEL_SUM].rows)
        totals["kernel_count"] = sum(kernel["count"] for kernel in kernels)
        totals["cumulative_kernel_ns"] = sum(kernel["cumulative_ns"] for kernel in kernels)
    copies: dict[tuple[int, int], dict[str, int]] = {}
    for report, name in ((COPY_TIME_SUM, "cumulative_ns"), (COPY_SIZE_SUM, "bytes")):
        for row in summaries[report].rows if report in summaries else ():
            copies.setdefault(kind_and_direction(row["name"]), {}).update({"count": row["count"], name: row["total"]})
    memsets = copies.get((MEMSET, UNKNOWN_DIRECTION), {})
    transfers = [_transfer(direction, row) for (kind, direction), row in sorted(copies.items()) if kind != MEMSET]
    if copies:
        totals |= {"transfer_count": sum(row["count"] for row in transfers), "memset_count": memsets.get("count", 0)}
        if COPY_TIME_SUM in summaries:
            totals["cumulative_transfer_ns"] = sum(row["cumulative_ns"] or 0 for row in transfers)
            totals["cumulative_memset_ns"] = memsets.get("cumulative_ns", 0)
        if COPY_SIZE_SUM in summaries:
            totals["transfer_bytes"] = sum(row["bytes"] or 0 for row in transfers)
    return Summary(totals, kernels, transfers)


def _kernels(rows: list[dict[str, Any]]) -> list[Kernel]:
    by_name: dict[str, list[dict[str, Any]]] = {}
    for row in rows:
        by_name.setdefault(row["name"], []).append(row)
    kernels = [
        Kernel(
            name=name,
            short_name=short_kernel_name(name),
            count=sum(row["count"] for row in own),
            cumulative_ns=sum(row["total"] for row in own),
            min_ns=min((row["min"] for row in own if "min" in row), default=None),
            # A report split by grid size has several rows a name, and medians cannot be combined.
            median_ns=own[0].get("med") if len(own) == 1 else None,
            max_ns=max((row["max"] for row in own if "max" in row), default=None),
        )
        for name, own in by_name.items()
    ]
    return sorted(kernels, key=lambda kernel: (-kernel["cumulative_ns"], kernel["name"]))


def _transfer(direction: int, row: dict[str, int]) -> Transfer:
    return Transfer(
        direction=DIRECTIONS[direction],
        src_memory="unknown",
        dst_memory="unknown",
        count=row["count"],
        bytes=row.get("bytes"),
        cumulative_ns=row.get("cumulative_ns"),
        bytes_per_second=bytes_per_second(row.get("bytes"), row.get("cumulative_ns")),
        min_bytes=None,
        median_bytes=None,
        p95_bytes=None,
        max_bytes=None,
    )
