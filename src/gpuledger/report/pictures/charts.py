"""Small SVG pictures, drawn from analysis.json alone."""

import math
from collections import Counter
from pathlib import Path

from gpuledger.common.formatting import duration, printable, shortened
from gpuledger.formats.analysis import CALLS_LANE, Analysis, Timeline, figure
from gpuledger.formats.communication import device_name
from gpuledger.formats.filenames import CHARTS
from gpuledger.report.columns import telling_names
from gpuledger.report.outline import Outline
from gpuledger.report.pictures.canvas import (
    CHARACTER_WIDTH,
    TOP,
    WIDTH,
    Box,
    Chart,
    Label,
    as_svg,
    legend,
    ticks,
    value_axis,
)
from gpuledger.report.pictures.colours import BLUE, CALL, GREY, GRID, ORANGE, SPLIT_PARTS, colour_of
from gpuledger.report.pictures.limits import memory_chart, roofline_chart

MOST_SCOPES, MOST_COLUMNS = 12, 200


def write_charts(analysis: Analysis, outline: Outline, folder: Path) -> list[str]:
    """Writes the charts that this analysis has data for, and returns their names."""
    written, first, median = [], _timeline(analysis["timeline"]), _timeline(analysis.get("median_timeline"))
    drawn = (
        first,
        _scopes(outline),
        _iterations(analysis),
        _ranks(analysis),
        median,
        roofline_chart(analysis),
        memory_chart(analysis),
    )
    for name, chart in zip(CHARTS, drawn, strict=True):
        if chart:
            chart.title += " (synthetic)" if analysis["provenance"]["synthetic"] else ""
            (folder / name).write_text(as_svg(chart), encoding="utf-8")
            written.append(name)
    return written


def _time_axis(chart: Chart, left: float, scale: float, limit: int, top: int = TOP) -> None:
    for tick in ticks(limit):
        chart.boxes.append(Box(left + tick * scale, top - 2, 1, chart.height - top - 16, GRID))
        chart.labels.append(Label(left + tick * scale, chart.height - 5, duration(tick), "middle"))


def _timeline(timeline: Timeline | None) -> Chart | None:
    if not timeline or not timeline["length_ns"]:
        return None
    lanes, left, row = timeline["lanes"], 124, 20
    chart, scale = Chart(timeline["title"], 0), (WIDTH - left - 26) / timeline["length_ns"]
    on_gpu, time = [bar for lane in lanes if lane["on_gpu"] for bar in lane["bars"]], Counter[str]()
    for bar in on_gpu:
        time[bar.get("category", bar["label"])] += bar["end_ns"] - bar["start_ns"]
    colours = {shortened(printable(work), 30): colour_of(work) for work, _ in time.most_common()}
    if any("busy_share" in bar for bar in on_gpu):
        colours["(a low bar is partly idle)"] = "none"
    first_row = legend(chart, left, colours) + 6
    chart.height = first_row + row * len(lanes) + 20
    _time_axis(chart, left, scale, timeline["length_ns"], first_row)
    for index, lane in enumerate(lanes):
        top = first_row + row * index
        if not index or lane["name"] != lanes[index - 1]["name"]:
            chart.labels.append(Label(left - 6, top + 12, lane["name"], "end"))
        for bar in lane["bars"]:
            x, width = left + bar["start_ns"] * scale, (bar["end_ns"] - bar["start_ns"]) * scale
            if lane["on_gpu"]:
                height, colour = (row - 3) * bar.get("busy_share", 1), colour_of(bar.get("category", bar["label"]))
                chart.boxes.append(Box(x, top + row - 3 - height, max(width, 0.8), height, colour))
                continue
            chart.boxes.append(Box(x, top, max(width - 1, 0.8), row - 3, CALL if lane["name"] == CALLS_LANE else GREY))
            if (room := int((width - 6) / CHARACTER_WIDTH)) >= min(len(bar["label"]), 6):
                chart.labels.append(Label(x + 3, top + 12, _fitted(printable(bar["label"]), room), colour="#fff"))
    return chart


def _fitted(name: str, room: int) -> str:
    """In very little room, a name's beginning says more than both of its ends."""
    if len(name) <= room or room > 20:
        return shortened(name, room)
    last = name.rpartition("::")[2] or name
    return last if len(last) <= room else f"{last[: room - 1]}…"


def _scopes(outline: Outline) -> Chart | None:
    scopes = outline.notable(MOST_SCOPES)
    series = {"host time": (GREY, [scope["host_ns"] for scope in scopes])}
    if any(scope["gpu_projection"] for scope in scopes):
        series["projected time"] = ORANGE, [figure(scope["gpu_projection"], "projected_ns") for scope in scopes]
        series["GPU busy time"] = BLUE, [figure(scope["total"], "gpu_busy_ns") for scope in scopes]
    longest = max((time for _, times in series.values() for time in times), default=0)
    if not longest:
        return None
    names = [shortened(printable(telling_names(scope["names"])[0]), 64) for scope in scopes]
    indents = [4 + 10 * min(scope["depth"], 12) for scope in scopes]
    left, row = 8 + max(x + CHARACTER_WIDTH * len(name) for x, name in zip(indents, names, strict=True)), 28
    chart, scale = Chart("Time by scope", TOP + row * len(scopes) + 20), (WIDTH - left - 26) / longest
    legend(chart, left, {name: colour for name, (colour, _) in series.items()})
    _time_axis(chart, left, scale, longest)
    thickness = 21 / len(series)
    for index, name in enumerate(names):
        chart.labels.append(Label(indents[index], TOP + row * index + 14, name))
        for place, (colour, times) in enumerate(series.values()):
            if times[index]:
                top = TOP + row * index + place * thickness
                chart.boxes.append(Box(left, top, max(times[index] * scale, 0.8), thickness - 1, colour))
    return chart


def _iterations(analysis: Analysis) -> Chart | None:
    measured = [iteration for iteration in analysis["iterations"] if not iteration["warmup"]]
    if len(measured) < 2:
        return None
    # With more iterations than columns, each column shows its slowest, so that no spike is lost.
    group = math.ceil(len(measured) / MOST_COLUMNS)
    shown = [max(measured[at : at + group], key=lambda it: it["elapsed_ns"]) for at in range(0, len(measured), group)]
    gaps = [max((iteration["period_ns"] or 0) - iteration["elapsed_ns"], 0) for iteration in shown]
    totals = sorted(iteration["elapsed_ns"] + gap for iteration, gap in zip(shown, gaps, strict=True))
    limit = max(min(totals[-1], 3 * totals[len(totals) * 9 // 10 - 1]), 1)
    title = "Iteration times" + (f", the slowest of every {group}" if group > 1 else "")
    title += ", one process after another" if len({(one["pid"], one.get("rank")) for one in shown}) > 1 else ""
    title += f" (cut at {duration(limit)}; the longest is {duration(totals[-1])})" if limit < totals[-1] else ""
    chart, left, bottom = Chart(title, 200), 64, 180
    scale, pitch = (bottom - TOP) / limit, min((WIDTH - left - 26) / len(shown), 60)
    legend(chart, left, {"elapsed": BLUE} | ({"before it, since the last": GREY} if any(gaps) else {}))
    value_axis(chart, left, bottom, pitch * len(shown), scale, limit, duration)
    for index, (iteration, gap) in enumerate(zip(shown, gaps, strict=True)):
        x = left + index * pitch
        for time, colour in ((iteration["elapsed_ns"] + gap, GREY), (iteration["elapsed_ns"], BLUE))[not gap :]:
            chart.boxes.append(Box(x, bottom - min(time, limit) * scale, pitch * 0.8, min(time, limit) * scale, colour))
        if index % math.ceil(len(shown) / 15) == 0:
            chart.labels.append(Label(x + pitch * 0.4, bottom + 14, str(iteration["index"]), "middle"))
    return chart


def _ranks(analysis: Analysis) -> Chart | None:
    rows = [row for row, device in enumerate(analysis["devices"]) if "split" in device]
    if len(rows) < 2:
        return None
    # With more GPUs than columns, each column shows its outlier if it has one, so that none is lost.
    group = math.ceil(len(rows) / MOST_COLUMNS)
    oddness = {outlier["device"]: order for order, outlier in enumerate(analysis["outliers"])}
    chosen = (
        min(rows[at : at + group], key=lambda row: oddness.get(row, math.inf)) for at in range(0, len(rows), group)
    )
    shown = {row: analysis["devices"][row] for row in chosen}
    limit = max(figure(device["window"], "window_ns") for device in shown.values())
    title = "Each GPU's window" + f", for one GPU in {group}, an outlier if there is one" * (group > 1)
    chart, left, bottom = Chart(title, 214), 64, 194
    scale, pitch = (bottom - TOP - 14) / limit, min((WIDTH - left - 26) / len(shown), 90)
    legend(chart, left, dict(SPLIT_PARTS.values()))
    value_axis(chart, left, bottom, pitch * len(shown), scale, limit, duration)
    every = math.ceil((CHARACTER_WIDTH * max(len(device_name(device)) for device in shown.values()) + 12) / pitch)
    for index, (row, device) in enumerate(shown.items()):
        x, top = left + index * pitch, float(bottom)
        for name, (_, colour) in SPLIT_PARTS.items():
            if height := figure(device["split"], name) * scale:
                top -= height
                chart.boxes.append(Box(x, top, pitch * 0.8, height, colour))
        if row in oddness:
            chart.labels.append(Label(x + pitch * 0.4, top - 3, "▼", "middle"))
        if index % every == 0:
            chart.labels.append(Label(x + pitch * 0.4, bottom + 14, device_name(device), "middle"))
    return chart
