// The iterations of each process, and the ranks side by side.

const [MOST_LINES, MOST_POINTS] = [8, 2000];
const LINE_COLOURS = ["#2f81d6", "#cf6a10", "#1f9460", "#9566d8", "#d6499a", "#14a3b0", "#b89b00", "#7f9bbd"];
const ITERATION_TIMES = {
  elapsed_ns: "Elapsed",
  between_ns: "Time before it",
  host_ns: "Host",
  gpu_busy_ns: "GPU busy",
};

function iterationRows(process) {
  const columns = Object.entries(process.iterations);
  return (process.rows ??= process.iterations.index.map((_, row) => ({
    process,
    ...Object.fromEntries(columns.map(([key, values]) => [key, values[row]])),
  })));
}

const onTimeline = (analysis, row) => ({
  tab: "timeline",
  process: analysis.processes.indexOf(row.process),
  iteration: row.index,
});

function iterationsTab(analysis, place) {
  const looping = analysis.processes.filter((process) => process.iterations.index.length);
  if (!looping.length)
    return note("No iterations are defined. Analyse again with --find-iterations, or --iteration REGEX.");
  const key = keyIn(place.measure, ITERATION_TIMES) ?? "elapsed_ns";
  const drawn =
    looping.length > MOST_LINES ? looping.toSorted((a, b) => b.median_ns - a.median_ns).slice(0, MOST_LINES) : looping;
  const group = Math.ceil(largest(drawn.map((process) => process.iterations.index.length)) / MOST_POINTS);
  const points = drawn.map((process) => largestOfEach(iterationRows(process), group, key));
  const unit = unitFor(largest(points.flat().map((row) => row[key])));
  const traces = points.map((rows, line) => ({
    type: "scatter",
    mode: "lines+markers",
    name: drawn[line].name,
    x: rows.map((row) => row.index),
    y: rows.map((row) => unit.of(row[key])),
    line: { color: LINE_COLOURS[line], width: 1 },
    marker: { size: rows.length > 300 ? 4 : 7, symbol: rows.map((row) => (row.warmup ? "circle-open" : "circle")) },
    hoverinfo: "text",
    hovertext: rows.map(
      (row) => `Iteration ${row.index} of ${row.process.name}${row.warmup ? " (warm-up)" : ""}: ${duration(row[key])}`,
    ),
  }));
  const last = largest(points.flat().map((row) => row.index));
  const layout = {
    height: 300,
    showlegend: drawn.length > 1,
    hovermode: "closest",
    xaxis: { title: { text: "Iteration" }, tickformat: ",d", dtick: last < 30 ? 1 : undefined },
    yaxis: { ...unit.axis, rangemode: "tozero" },
  };
  const clicked = ({ points: [point] }) =>
    analysis.timeline && setTimeout(() => go(onTimeline(analysis, points[point.curveNumber][point.pointNumber])));
  const rows = looping.flatMap(iterationRows);
  const named = (row) => `${row.index}${row.warmup ? " (warm-up)" : ""}`;
  const columns = [
    {
      title: "Iteration",
      value: (row) => row.index,
      cell: (row) => (analysis.timeline ? link(named(row), onTimeline(analysis, row)) : named(row)),
    },
    looping.length > 1 && wordColumn("Process", (row) => row.process.name),
    rows.some((row) => row.kind) && textColumn("Kind", (row) => row.kind),
    ...Object.entries(ITERATION_TIMES).map(([own, title]) => figureColumn(title, own)),
  ];
  return [
    make(
      "div.controls",
      choice(ITERATION_TIMES, key, (measure) => go({ ...here(), measure })),
    ),
    plot(traces, layout, { click: clicked }),
    note(
      analysis.timeline && "Click an iteration to see it on the timeline. ",
      group > 1 && `The chart is aggregated: each point is the largest of ${number(group)} iterations. `,
      drawn.length < looping.length && `It has the ${drawn.length} slowest of ${number(looping.length)} processes. `,
    ),
    table(rows, columns.filter(Boolean), { sortBy: ITERATION_TIMES[key], most: 25 }),
  ];
}

/** So that no spike is lost. */
function largestOfEach(rows, group, key) {
  const kept = [];
  for (let first = 0; first < rows.length; first += group) {
    kept.push(rows.slice(first, first + group).reduce((most, row) => (row[key] > most[key] ? row : most)));
  }
  return kept;
}

function ranksTab(analysis) {
  const { devices, processes } = analysis;
  const parts = Object.entries({ busy_ns: ["busy", analysis.colours.kernel], ...analysis.split_parts });
  const series = parts.map(([key, [name, colour]]) => ({
    name,
    colour,
    times: devices.map((device) => device.split[key] ?? 0),
  }));
  const inNccl = (title, key) => ({ title, value: (process) => process.communication?.[key], show: duration });
  const columns = [
    { title: "Process", value: (process) => processes.indexOf(process), cell: (process) => process.name },
    figureColumn("Median iteration", "median_ns"),
    figureColumn("GPU busy", "gpu_busy_ns"),
    ...(processes.some((process) => process.communication)
      ? [inNccl("In collectives", "total_ns"), inNccl("Exposed", "exposed_ns"), inNccl("Waiting for peers", "wait_ns")]
      : []),
  ];
  return [
    devices.length > 0 && [
      make("h2", "Each GPU's window"),
      bars(
        devices.map((device) => device.name),
        series.filter((own) => own.times.some(Boolean)),
      ),
    ],
    table(processes, columns, { most: 64 }),
    columns.length > 3 && note("The rank that waits least is the one that the others wait for."),
  ];
}
