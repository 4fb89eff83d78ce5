"""A sweep's figures across devices, for its table and its chart in the index."""

from dataclasses import dataclass
from functools import cached_property
from statistics import median
from typing import Any, NamedTuple

from gpuledger.common.formatting import UNKNOWN, duration, printable, rate, shortened
from gpuledger.formats.analysis import Analysis
from gpuledger.report.pictures import canvas, colours
from gpuledger.report.pictures.canvas import Box, Chart, Label

_TITLES = {
    "item_ns": "Throughput, and the time for an item",
    "median_iteration_ns": "The median iteration",
    "span_ns": "The whole run",
}
_COLOURS = (colours.BLUE, colours.ORANGE, colours.GREEN, colours.PURPLE, colours.GREY)
BAR, ROOM_FOR_TEXT = 14, 330


class Cell(NamedTuple):
    row: str  # the variant
    column: str  # the device, and the revision
    target: str
    state: str
    analysis: Analysis | None


@dataclass(frozen=True)
class Sweep:
    workload: str
    cells: list[Cell]

    @property
    def rows(self) -> list[str]:
        return list(dict.fromkeys(cell.row for cell in self.cells))

    @property
    def columns(self) -> list[str]:
        return list(dict.fromkeys(cell.column for cell in self.cells))

    def cell(self, row: str, column: str) -> Cell | None:
        return next((cell for cell in self.cells if (cell.row, cell.column) == (row, column)), None)

    @cached_property
    def measure(self) -> str:
        """The figure that all cells show, so that they can be compared: the most telling that any cell has."""
        return next((key for key in _TITLES if any(_time(cell, key) for cell in self.cells)), "span_ns")

    @property
    def title(self) -> str:
        return _TITLES[self.measure]

    def text(self, cell: Cell) -> str:
        if not (time := _time(cell, self.measure)):
            return "no iterations" if self.measure != "span_ns" else UNKNOWN
        return f"{rate(1e9 / time)} items/s, {duration(time)} each" if self.measure == "item_ns" else duration(time)

    def length(self, cell: Cell) -> float:
        time = _time(cell, self.measure)
        return 1 / time if time and self.measure == "item_ns" else time


def _time(cell: Cell, key: str) -> float:
    runs: list[Any] = cell.analysis["runs"] if cell.analysis else []
    times = [run[key] for run in runs if run.get(key)]
    return median(times) if times else 0


def draw_sweep(sweep: Sweep) -> str | None:
    """A bar for each cell. Each is labelled, so that no reader depends on its colour."""
    longest, columns = max(map(sweep.length, sweep.cells)), sweep.columns
    if not longest:
        return None
    names = [shortened(printable(row), 40) for row in sweep.rows]
    left, pitch = 12 + canvas.CHARACTER_WIDTH * max(map(len, names)), BAR * len(columns) + 8
    is_synthetic = any(cell.analysis and cell.analysis["provenance"]["synthetic"] for cell in sweep.cells)
    title = "Throughput: longer is better" if sweep.measure == "item_ns" else f"{sweep.title}: shorter is better"
    chart = Chart(title + " (synthetic)" * is_synthetic, 30 + pitch * len(names))
    for number, (row, name) in enumerate(zip(sweep.rows, names, strict=True)):
        chart.labels.append(Label(left - 6, 26 + pitch * number + BAR * len(columns) / 2 + 3, name, "end"))
        for place, column in enumerate(columns):
            if cell := sweep.cell(row, column):
                top = 26 + pitch * number + BAR * place
                width = (canvas.WIDTH - left - ROOM_FOR_TEXT) * sweep.length(cell) / longest
                chart.boxes.append(Box(left, top, max(width, 1), BAR - 2, _COLOURS[place % len(_COLOURS)]))
                text = sweep.text(cell) if cell.analysis else cell.state
                chart.labels.append(Label(left + width + 6, top + 10, f"{shortened(column, 24)}: {text}"))
    return canvas.as_svg(chart)
