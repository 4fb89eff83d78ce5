"""Chooses which of a job's ranks a report shows. Where not all fit, the telling ones come first."""

from collections.abc import Callable
from functools import partial
from typing import Any

from gpuledger.formats.analysis import Analysis


def row_choosers(analysis: Analysis) -> dict[str, Callable[[int], list[Any]]]:
    """By the names that the template calls them. Each takes the number of rows that will be shown."""
    choosers = telling_devices, telling_processes
    return {chooser.__name__: partial(chooser, analysis) for chooser in choosers}


def telling_devices(analysis: Analysis, count: int) -> list[Any]:
    odd = {outlier["device"]: order for order, outlier in enumerate(analysis.get("outliers", []))}
    rows = [row for row, device in enumerate(analysis["devices"]) if "split" in device]
    rows = sorted(rows, key=lambda row: odd.get(row, len(odd))) if len(rows) > count else rows
    return [analysis["devices"][row] for row in rows]


def telling_processes(analysis: Analysis, count: int) -> list[Any]:
    """Those that wait least are those that the others wait for. The one that waits most is shown for scale."""
    rows: list[Any] = [process for process in analysis["processes"] if "communication" in process]
    if len(rows) <= count:
        return rows
    *others, most = sorted(rows, key=lambda row: row["communication"]["wait_ns"] or row["communication"]["total_ns"])
    return [*others[: count - 1], most, *others[count - 1 :]]
