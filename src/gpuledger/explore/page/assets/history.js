// A history: its steps, and the curve of any series.

const SHOWN_AS = { time: duration, count: number, bytes: size };
const middleOf = (values) => ((own) => (own[(own.length - 1) >> 1] + own[own.length >> 1]) / 2)(values.toSorted((a, b) => a - b));
const stepSide = (event, events) => keyIn(`step${events.indexOf(event) + 1}`, DATA.steps);

function curvesTab(story, place) {
  const chosen = wholeIn(place.series, story.series.length);
  const named = (at) => link(prose(story.series[at].words), { stays: true, series: at });
  const rows = story.series.map((series, at) => {
    const { points } = series.lines.at(-1);
    const [before, after] = [points[0], points.at(-1)].map(([, runs]) => middleOf(runs));
    return { series: at, before, after, change: after / before - 1 };
  });
  const amount = (title, key) => ({
    ...figureColumn(title, key),
    cell: (row) => SHOWN_AS[story.series[row.series].unit](row[key]),
  });
  const columns = (before, after) => [
    { title: "Series", value: (row) => story.series[row.series].words, cell: (row) => named(row.series) },
    ...[amount(before, "before"), amount(after, "after"), figureColumn("Change", "change", change)],
  ];
  const panel = (event, at) =>
    make(
      "section.panel.step",
      make("h3", prose(event.where)),
      table(event.changes, columns("Before", "After"), { id: `step${at}`, most: 8 }),
      event.next_step && make("p", prose(event.next_step)),
      stepSide(event, story.events) && make("p", link("The comparison", { side: stepSide(event, story.events) })),
    );
  return [
    (chosen === undefined ? story.first_shown : [chosen]).map((at) => [
      make(chosen === undefined ? "h2" : "h2.target", prose(story.series[at].words)),
      curve(story, at),
    ]),
    note("A dot is a run. Orange marks a rise and green a fall; click its commit for the comparison. Grey marks another machine or loop."),
    chosen !== undefined && make("p", link("The main curves", { stays: true, series: null })),
    story.events.map(panel),
    make("h2", "All series"),
    table(rows, columns("First", "Last"), {
      search: "Search series",
      text: (row) => story.series[row.series].words,
      isChosen: (row) => row.series === chosen,
      most: 25,
    }),
  ];
}

function curve({ series, commits, events, breaks }, position) {
  const { lines, unit } = series[position];
  const values = lines.flatMap((line) => line.points.flatMap(([, runs]) => runs));
  const scale = unit === "time" ? unitFor(largest(values)) : { of: (value) => value, axis: { tickformat: "~s" } };
  const machines = [...new Set(lines.map((line) => line.machine))];
  const traces = lines.flatMap(({ machine, points }, at) => {
    const color = LINE_COLOURS[machines.indexOf(machine) % LINE_COLOURS.length];
    const runs = points.flatMap(([commit, own]) => own.map((run) => [commit, run]));
    const about = ([commit, run]) =>
      `${commits[commit].commit.slice(0, 12)} ${literal(shortened(commits[commit].subject, 80))}<br>${SHOWN_AS[unit](run)}`;
    const xy = (pairs) => ({ type: "scatter", x: pairs.map(([x]) => x), y: pairs.map(([, y]) => scale.of(y)) });
    const showlegend = machines.length > 1 && lines.findIndex((line) => line.machine === machine) === at;
    const medians = points.map(([commit, own]) => [commit, middleOf(own)]);
    return [
      { ...xy(medians), mode: "lines", line: { color }, name: literal(machine), showlegend, hoverinfo: "skip" },
      { ...xy(runs), mode: "markers", marker: { color, opacity: 0.6 }, showlegend: false, hoverinfo: "text", hovertext: runs.map(about) },
    ];
  });
  const band = (x0, x1, fillcolor) => ({ type: "rect", x0, x1, yref: "paper", y0: 0, y1: 1, fillcolor, line: { width: 0 }, layer: "below" });
  const hasRisen = (event) => event.risen.includes(position);
  const own = events.filter((event) => event.series.includes(position));
  const shapes = [...own.map((event) => band(event.since, event.at, hasRisen(event) ? "#cf6a1038" : "#1f946038")), ...breaks.map(({ at }) => band(at - 1, at, "#88888840"))];
  const tickvals = commits.map((_, at) => at).filter((at) => at % Math.ceil(commits.length / 12) === 0);
  const xaxis = { tickvals, ticktext: tickvals.map((at) => commits[at].commit.slice(0, 8)), showgrid: false, zeroline: false };
  function click({ points: [point] }) {
    const side = stepSide(events.find((event) => event.at === point.x), events);
    if (side) setTimeout(() => go({ side }));
  }
  const yaxis = { ...scale.axis, rangemode: "tozero" };
  return plot(traces, { height: 220, hovermode: "closest", shapes, xaxis, yaxis }, { click });
}
