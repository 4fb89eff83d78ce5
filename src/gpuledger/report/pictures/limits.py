"""The pictures of the GPU's two limits: the roofline, and memory."""

import math
from collections.abc import Callable

from gpuledger.common.formatting import duration, flops, printable, shortened, size
from gpuledger.formats.analysis import Analysis
from gpuledger.report.pictures.canvas import TOP, WIDTH, Box, Chart, Dot, Label, Line, legend, ticks, value_axis
from gpuledger.report.pictures.colours import BLUE, GREY, GRID, ORANGE, TEXT

MOST_DOTS, MOST_NAMED = 60, 6


def roofline_chart(analysis: Analysis) -> Chart | None:
    roofline = analysis.get("roofline")
    rows = [row for row in analysis.get("operators", []) if row["share_of_peak"] and row["flops"] and row["bytes"]]
    if not roofline or not (bandwidth := roofline["memory_bytes_per_second"]) or not (rows := rows[:MOST_DOTS]):
        return None
    roofs = {
        name: peak for name, peak in roofline["flops_per_second"].items() if name in {r["precision"] for r in rows}
    }
    # A causal mask halves the FLOPs that are done, so a dot is placed by its share and not by its count.
    intensities = [(row["flops"] or 0) / (row["bytes"] or 1) for row in rows]
    rates = [
        (row["share_of_peak"] or 0)
        * (roofs.get(row["precision"] or "", 0) if row["bound"] == "compute" else bandwidth * own)
        for row, own in zip(rows, intensities, strict=True)
    ]
    if not roofs or not all(rates):
        return None
    chart, left, bottom = (
        Chart(f"Roofline of the {printable(roofline['gpu'] or 'GPU')}. A dot's area is its time", 340),
        96,
        304,
    )
    x_of, x_ticks = _log_axis([*intensities, *(2 * peak / bandwidth for peak in roofs.values())], left, WIDTH - 26)
    y_of, y_ticks = _log_axis([*rates, *roofs.values()], bottom, TOP)
    legend(chart, left, {"bound by compute": BLUE, "bound by memory": ORANGE})
    for tick in x_ticks:
        chart.boxes.append(Box(x_of(tick), TOP, 1, bottom - TOP, GRID))
        chart.labels.append(Label(x_of(tick), bottom + 14, f"{tick:g}", "middle"))
    chart.labels.append(Label((left + WIDTH) / 2, bottom + 30, "FLOPs for each byte", "middle"))
    for tick in y_ticks:
        chart.boxes.append(Box(left, y_of(tick), WIDTH - 26 - left, 1, GRID))
        chart.labels.append(Label(left - 6, y_of(tick) + 4, f"{flops(tick)}/s", "end"))
    for peak in sorted(set(roofs.values())):
        first = max(x_ticks[0], y_ticks[0] / bandwidth)
        corners = (first, first * bandwidth), (peak / bandwidth, peak), (x_ticks[-1], peak)
        chart.lines.append(Line([(x_of(x), y_of(y)) for x, y in corners], TEXT))
        chart.labels.append(Label(WIDTH - 28, y_of(peak) - 4, ", ".join(n for n in roofs if roofs[n] == peak), "end"))
    for row, x, y in zip(rows, map(x_of, intensities), map(y_of, rates), strict=True):
        radius = max(12 * math.sqrt(row["cumulative_kernel_ns"] / rows[0]["cumulative_kernel_ns"]), 2)
        chart.dots.append(Dot(x, y, radius, BLUE if row["bound"] == "compute" else ORANGE))
    # Its precision tells which roof a dot is held to.
    _name_dots(
        chart,
        [row["name"].removeprefix("aten::") + f", {row['precision']}" * (row["bound"] == "compute") for row in rows],
    )
    return chart


def _name_dots(chart: Chart, names: list[str]) -> None:
    """The first of each name, at the first place beside it that no dot or other name takes."""
    taken = [(dot.x, dot.y, dot.radius, dot.radius) for dot in chart.dots]  # a centre, and half the width and height
    for name in list(dict.fromkeys(names))[:MOST_NAMED]:
        dot, text = chart.dots[names.index(name)], shortened(printable(name), 34)
        half = 3.1 * len(text)
        beside, below = dot.radius + half + 3, dot.radius + 8
        for x, y in ((dot.x + beside, dot.y), (dot.x - beside, dot.y), (dot.x, dot.y + below), (dot.x, dot.y - below)):
            if 96 + half < x < WIDTH - half and all(
                abs(x - a) > half + c or abs(y - b) > 6 + d for a, b, c, d in taken
            ):
                chart.labels.append(Label(x, y + 4, text, "middle"))
                taken.append((x, y, half, 6))
                break


def _log_axis(values: list[float], first: float, last: float) -> tuple[Callable[[float], float], list[float]]:
    low, high = math.floor(math.log10(min(values))), math.floor(math.log10(max(values))) + 1
    return (
        lambda value: first + (last - first) * (math.log10(value) - low) / (high - low),
        [10.0**power for power in range(low, high + 1)],
    )


def memory_chart(analysis: Analysis) -> Chart | None:
    if not (memory := analysis.get("memory")) or len(curve := memory["curve"]) < 2:
        return None
    if not (limit := max(0, *(max(levels) for _, *levels in curve))):
        return None
    title = "Memory" if memory["peak_allocated_bytes"] is not None else "Memory, above its level when the trace began"
    chart, left, bottom = (
        Chart(title + ", in the further run" * ("further_run" in analysis["provenance"]), 200),
        64,
        180,
    )
    length = curve[-1][0] * len(curve) // (len(curve) - 1) + 1
    scale, pitch = (bottom - TOP) / limit, (WIDTH - left - 26) / length
    legend(chart, left, {"allocated": BLUE} | ({"reserved": GREY} if memory["peak_reserved_bytes"] else {}))
    value_axis(chart, left, bottom, WIDTH - left - 26, scale, limit, size)
    chart.labels += (Label(left + tick * pitch, bottom + 14, duration(tick), "middle") for tick in ticks(length))
    edges = [left + time * pitch for time in (*(point[0] for point in curve), length)]
    for column, colour in ((1, BLUE), (2, GREY))[: 1 + bool(memory["peak_reserved_bytes"])]:
        levels = (bottom - max(point[column], 0) * scale for point in curve)
        chart.lines.append(Line([(x, y) for at, y in enumerate(levels) for x in edges[at : at + 2]], colour))
    return chart
