// What all charts share. plotly.js draws them.

const themed = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();
// plotly.js reads some HTML in its texts.
const literal = (text) => text.replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");
const PLOT_CONFIG = { displayModeBar: false, responsive: true, showTips: false };

/** Charts are drawn once their element is in the page. */
const pendingPlots = [];

function themedLayout({ xaxis = {}, yaxis = {}, ...layout }) {
  const axis = { gridcolor: themed("line"), zerolinecolor: themed("line"), automargin: true, exponentformat: "none" };
  return {
    paper_bgcolor: "rgba(0,0,0,0)",
    plot_bgcolor: "rgba(0,0,0,0)",
    font: { color: themed("text"), family: "system-ui, sans-serif", size: 12 },
    margin: { l: 8, r: 16, t: 8, b: 32 },
    legend: { orientation: "h", y: 1, yanchor: "bottom", x: 0, traceorder: "normal" },
    hoverlabel: {
      bgcolor: themed("panel"),
      bordercolor: themed("line"),
      font: { color: themed("text") },
      align: "left",
    },
    xaxis: { ...axis, ...xaxis },
    yaxis: { ...axis, ...yaxis },
    ...layout,
  };
}

function plot(traces, layout, events = {}) {
  const element = make("div.plot", { style: { height: `${layout.height}px` } });
  pendingPlots.push(async () => {
    await Plotly.newPlot(element, traces, themedLayout(layout), PLOT_CONFIG);
    Object.entries(events).forEach(([name, handler]) => element.on?.(`plotly_${name}`, handler));
  });
  return element;
}

const drawPendingPlots = () => Promise.all(pendingPlots.splice(0).map((draw) => draw()));

/** The unit in which a time of this size reads well. */
function unitFor(ns) {
  const [divisor, name] = [
    [1e9, "s"],
    [1e6, "ms"],
    [1e3, "µs"],
  ].find(([least]) => ns >= least) ?? [1, "ns"];
  return { of: (time) => (time === null ? null : time / divisor), axis: { ticksuffix: ` ${name}` } };
}

/** A bar for each name and series, from the top down. A series has a `name`, a `colour` and `times`. */
function bars(names, series, barmode = "stack") {
  const unit = unitFor(largest(series.flatMap((own) => own.times.map(Math.abs))));
  const rows = names.map((_, row) => row);
  const traces = series.map((own) => ({
    type: "bar",
    orientation: "h",
    name: literal(own.name),
    marker: { color: own.colour },
    x: own.times.map(unit.of),
    y: rows,
    hoverinfo: "text",
    hovertext: own.times.map((time, row) => literal(`${shortened(names[row], 150)}, ${own.name}: ${duration(time)}`)),
  }));
  const pitch = names.length > 40 ? Math.max(720 / names.length, 3) : barmode === "stack" ? 26 : 14 * series.length + 6;
  const labelled = rows.filter((row) => row % Math.ceil(16 / pitch) === 0);
  const ticktext = labelled.map((row) => literal(names[row].length > 70 ? `…${names[row].slice(-69)}` : names[row]));
  const yaxis = {
    tickvals: labelled,
    ticktext,
    range: [names.length - 0.5, -0.5],
    showgrid: false,
    zeroline: false,
    ticklabelstandoff: 6,
  };
  return plot(traces, {
    barmode,
    height: 70 + pitch * names.length,
    showlegend: series.length > 1,
    xaxis: unit.axis,
    yaxis,
  });
}
