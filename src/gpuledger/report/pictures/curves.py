"""A history's curves: each run as a dot, the medians as a line, and a rule at each step."""

from statistics import median

from gpuledger.common.formatting import printable, shortened
from gpuledger.history.records import SHORT
from gpuledger.history.series import Key
from gpuledger.history.story import Story
from gpuledger.history.tracks import Track
from gpuledger.report.pictures import canvas, colours
from gpuledger.report.pictures.canvas import Box, Chart, Dot, Label, Line

LEFT, RIGHT, PANEL, HEIGHT, MOST_LABELS, MOST_DOTS = 80, 50, 130, 84, 8, 600


def draw_curves(story: Story) -> str:
    panels = [(track, key) for track in story.tracks for key in story.curves(track)]
    chart = Chart(printable(story.target) + " (synthetic)" * story.is_synthetic, canvas.TOP + PANEL * len(panels) + 14)
    marks = {"a run": colours.BLUE, "a step, or a creep": colours.ORANGE, "another machine or loop": colours.GREY}
    canvas.legend(chart, LEFT, marks)
    for number, (track, key) in enumerate(panels):
        _panel(chart, story, track, key, canvas.TOP + PANEL * number + 26)
    for commit in story.commits[:: -(-len(story.commits) // MOST_LABELS)]:
        chart.labels.append(
            Label(_x(story, commit["commit"]), chart.height - 12, commit["commit"][: SHORT - 4], "middle")
        )
    return canvas.as_svg(chart)


def _x(story: Story, commit: str) -> float:
    return LEFT + 10 + (canvas.WIDTH - LEFT - RIGHT - 10) * story.place[commit] / max(len(story.commits) - 1, 1)


def _panel(chart: Chart, story: Story, track: Track, key: Key, top: float) -> None:
    runs = [(point.commit, run) for point in track.points if key in point.series for run in point.series[key]["runs"]]
    low, high = min(run for _, run in runs), max(run for _, run in runs)
    # At least a tenth of the figure, so that noise does not look like a change.
    room = max(high / 10 - (high - low), 0 if high else 1) / 2
    low, high = max(low - room, 0), high + room

    def y(value: float) -> float:
        return top + HEIGHT * (high - value) / (high - low)

    chart.labels.append(Label(LEFT, top - 10, shortened(key.words.replace("`", "") + story.on(track), 100)))
    for value in (low, high):
        chart.boxes.append(Box(LEFT, y(value), canvas.WIDTH - LEFT - RIGHT + 10, 1, colours.GRID))
        chart.labels.append(Label(LEFT - 6, y(value) + 4, key.shown(value), "end"))
    for own, event, _ in story.events:
        if own is track and key in event.changes:
            start, end = _x(story, event.before.commit), _x(story, event.after.commit)
            under = Box(start, top + HEIGHT + 4, end - start, 3, colours.ORANGE)
            chart.boxes.append(under if event.is_creep else Box(end - 1, top, 2, HEIGHT, colours.ORANGE))
    chart.boxes += [Box(_x(story, cut.after.commit) - 1, top, 2, HEIGHT, colours.GREY) for cut in track.breaks]
    for stretch in track.stretches:
        medians = [(_x(story, p.commit), y(median(p.series[key]["runs"]))) for p in stretch if key in p.series]
        chart.lines += [Line(medians, colours.BLUE)] * bool(medians)
    chart.dots += [Dot(_x(story, commit), y(run), 2.5, colours.BLUE) for commit, run in runs if len(runs) <= MOST_DOTS]
