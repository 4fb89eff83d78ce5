"""What the pictures are made of. A template draws them: importing matplotlib takes longer than a small analysis."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache
from typing import NamedTuple

import jinja2

from gpuledger.common.locations import TEMPLATES
from gpuledger.report.pictures.colours import GRID, TEXT

WIDTH, TOP, CHARACTER_WIDTH = 860, 44, 6.6


class Box(NamedTuple):
    x: float
    y: float
    width: float
    height: float
    colour: str


class Label(NamedTuple):
    x: float
    y: float
    text: str
    anchor: str = "start"
    colour: str = TEXT


class Line(NamedTuple):
    points: list[tuple[float, float]]
    colour: str


class Dot(NamedTuple):
    x: float
    y: float
    radius: float
    colour: str


@dataclass
class Chart:
    title: str
    height: int
    width: int = WIDTH
    boxes: list[Box] = field(default_factory=list)
    lines: list[Line] = field(default_factory=list)
    dots: list[Dot] = field(default_factory=list)
    labels: list[Label] = field(default_factory=list)


@cache
def _template() -> jinja2.Template:
    loader = jinja2.FileSystemLoader(TEMPLATES)
    return jinja2.Environment(loader=loader, autoescape=True, trim_blocks=True).get_template("chart.svg.j2")


def as_svg(chart: Chart) -> str:
    return _template().render(chart=chart) + "\n"


def ticks(limit: int) -> range:
    power = 10 ** math.floor(math.log10(max(limit / 7, 1)))
    step = next(power * factor for factor in (1, 2, 5, 10) if limit / (power * factor) <= 7)
    return range(0, limit + 1, step)


def value_axis(
    chart: Chart, left: float, bottom: float, width: float, scale: float, limit: int, in_words: Callable[[int], str]
) -> None:
    """Lines across the chart, with their values at the left."""
    for tick in ticks(limit):
        chart.boxes.append(Box(left, bottom - tick * scale, width, 1, GRID))
        chart.labels.append(Label(left - 6, bottom - tick * scale + 4, in_words(tick), "end"))


def legend(chart: Chart, left: float, entries: dict[str, str], top: int = 24) -> int:
    """Returns where it ends, which is further down if it took several lines."""
    x = left
    for text, colour in entries.items():
        if x + 14 + CHARACTER_WIDTH * len(text) > WIDTH:
            x, top = left, top + 16
        chart.boxes.append(Box(x, top, 10, 10, colour))
        chart.labels.append(Label(x + 14, top + 9, text))
        x += 30 + CHARACTER_WIDTH * len(text)
    return top + 14
