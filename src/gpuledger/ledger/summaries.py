"""Whole-capture figures from nsys's summary CSVs, for inputs that have no row for each operation."""

from typing import Any

from gpuledger.ledger.figures import bytes_per_second
from gpuledger.model import FIGURES, Analysis, Kernel, Transfer, operation_count
from gpuledger.trace.csv import memory_operation
from gpuledger.trace.csv_table import COPY_SIZE_SUM, COPY_TIME_SUM, KERNEL_SUM
from gpuledger.trace.model import DIRECTIONS, MEMSET, Trace
from gpuledger.trace.names import short_kernel_name


def fill_from_summaries(analysis: Analysis, trace: Trace) -> None:
    totals: Any = dict.fromkeys(FIGURES)
    if KERNEL_SUM in trace.summaries:
        analysis["kernels"] = kernels = _kernels(trace)
        totals["kernel_count"] = sum(kernel["count"] for kernel in kernels)
        totals["cumulative_kernel_ns"] = sum(kernel["cumulative_ns"] for kernel in kernels)
    copies: dict[tuple[int, int], dict[str, int]] = {}
    for report, source, name in ((COPY_TIME_SUM, "totaltime", "cumulative_ns"), (COPY_SIZE_SUM, "total", "bytes")):
        if report in trace.summaries:
            for label, count, amount in trace.summaries[report][["name", "count", source]].itertuples(index=False):
                copies.setdefault(memory_operation(label), {}).update({"count": int(count), name: int(amount)})
    if copies:
        memsets = copies.pop((MEMSET, 0), {})
        analysis["transfers"] = transfers = [
            _transfer(direction, row) for (_, direction), row in sorted(copies.items())
        ]
        totals |= {"transfer_count": sum(row["count"] for row in transfers), "memset_count": memsets.get("count", 0)}
        if COPY_TIME_SUM in trace.summaries:
            totals["cumulative_transfer_ns"] = sum(row["cumulative_ns"] or 0 for row in transfers)
            totals["cumulative_memset_ns"] = memsets.get("cumulative_ns", 0)
        if COPY_SIZE_SUM in trace.summaries:
            totals["transfer_bytes"] = sum(row["bytes"] or 0 for row in transfers)
    analysis["totals"] = analysis["unattributed"] = totals
    analysis["unattributed_by_reason"] = {"launch_not_recorded": totals}
    if operation_count(totals):
        analysis["status"] = "gpu"


def _kernels(trace: Trace) -> list[Kernel]:
    kernels = []
    for name, rows in trace.summaries[KERNEL_SUM].groupby("name"):
        kernels.append(
            Kernel(
                name=str(name),
                short_name=short_kernel_name(str(name)),
                count=int(rows["count"].sum()),
                cumulative_ns=int(rows["totaltime"].sum()),
                min_ns=int(rows["min"].min()) if "min" in rows else None,
                # A report split by grid size has several rows a name, and medians cannot be combined.
                median_ns=int(rows["med"].iloc[0]) if "med" in rows and len(rows) == 1 else None,
                max_ns=int(rows["max"].max()) if "max" in rows else None,
            )
        )
    return sorted(kernels, key=lambda kernel: -kernel["cumulative_ns"])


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
