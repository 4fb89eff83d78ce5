// One chart of lanes. After each zoom only what is in view is drawn, at about a bar for every two pixels.

const [LANE_HEIGHT, BAR_HEIGHT] = [20, 14];
const MARGIN = { l: 250, r: 16, t: 26, b: 4 };

/**
 * A pane has an `analysis`; its `zero`, on that timeline, from which the shared `range` counts; `marks`; and
 * `showsLane`. `zoomTo` is told of the mouse's zoom, and `readout` is filled with what the mouse points at.
 */
function laneChart(pane, view, readout, zoomTo) {
  const { analysis, zero } = pane;
  const { timeline } = analysis;
  // The rank that a finding is about goes on top, or it could lie below the screen.
  const isCulprit = (lane) => Number(pane.isCulprit?.(lane) ?? 0);
  const own = timeline.lanes.filter(pane.showsLane).sort((a, b) => isCulprit(b) - isCulprit(a));
  const isOfSeveral = new Set(own.map((lane) => lane.process)).size > 1;
  const marked = new Map(own.map((lane) => [lane, pane.marks?.(lane)]));
  // A pane by itself has the trace's clock. Two panes have one clock, which starts at their zero.
  const onAxis = pane.title ? -zero : timeline.origin_ns;
  const [toSeconds, onTrace] = [onAxis, timeline.origin_ns].map((shift) => (ns) => (ns + shift) / 1e9);
  const element = plot([], { height: 100 }, { relayout: zoomedByMouse, doubleclick: () => zoomTo(-Infinity, Infinity) });
  const ticks = pane.title ? { tickformat: "~s", ticksuffix: "s" } : { ticksuffix: " s" };
  const pixels = () => Math.max(element.clientWidth - MARGIN.l - MARGIN.r, 50);
  let [lanes, bars] = [[], []];

  function zoomedByMouse(changed) {
    const ends = [0, 1].map((end) => changed[`xaxis.range[${end}]`] * 1e9 - onAxis - zero);
    if (ends.every(Number.isFinite)) zoomTo(...ends);
  }

  /** Gives the recorded bars in view, and the colours that they have. */
  async function draw() {
    const range = view.range.map((time) => time + zero);
    lanes = own.filter((lane) => (lane.launches || view.threads) && (lane.level ?? 0) <= view.levels);
    const finest = (PIXELS_A_COLUMN * (range[1] - range[0])) / pixels();
    bars = lanes.map((lane) => barsIn(lane, ...range, finest));
    const height = MARGIN.t + MARGIN.b + LANE_HEIGHT * lanes.length;
    element.style.height = `${height}px`;
    const fixed = { automargin: false, zeroline: false };
    const xaxis = { ...fixed, range: range.map(toSeconds), side: "top", nticks: 8, ...ticks };
    const yaxis = {
      ...fixed,
      ...laneTicks(lanes, isOfSeveral, pane.isCulprit),
      range: [lanes.length - 0.5, -0.5],
      fixedrange: true,
      showgrid: false,
    };
    const layout = themedLayout({ height, margin: MARGIN, xaxis, yaxis, showlegend: false, hovermode: false });
    const behind = markTraces(lanes.map((lane) => marked.get(lane)), range, finest, toSeconds);
    const traces = timelineTraces(analysis, lanes, bars, range, finest, toSeconds);
    await Plotly.react(element, [...behind, ...traces], layout, { ...PLOT_CONFIG, doubleClick: false });
    const isInView = ([name, colour]) =>
      traces.some((trace) => trace.line?.color === colour) && timeline.names.some((one) => one[1] === name);
    return {
      finest,
      recorded: bars.filter((_, at) => !["critical", "iterations"].includes(lanes[at].kind)).flat(),
      colours: [...Object.entries(analysis.colours).filter(isInView), ...behind.map(() => ["marked", themed("mark")])],
    };
  }

  element.addEventListener("mousemove", (event) => {
    const box = element.getBoundingClientRect();
    const [since, perPixel] = [view.range[0] + zero, (view.range[1] - view.range[0]) / pixels()];
    const row = Math.floor((event.clientY - box.top - MARGIN.t) / LANE_HEIGHT);
    const time = since + (event.clientX - box.left - MARGIN.l) * perPixel;
    const within = (slack) => bars[row]?.findLast((one) => one.start - slack <= time && time <= one.end + slack);
    const bar = time >= since && (within(0) ?? within(PIXELS_A_COLUMN * perPixel));
    if (bar) fill(readout, describeBar(analysis, lanes[row], bar, onTrace));
  });
  return { element, draw };
}

function laneTicks(lanes, isOfSeveral, isCulprit) {
  const named = (lane) =>
    [isOfSeveral && lane.process, lane.group, lane.kind.endsWith("calls") && lane.kind].filter(Boolean).join(" · ");
  const tickvals = lanes.map((_, row) => row).filter((row) => !row || named(lanes[row]) !== named(lanes[row - 1]));
  const text = (lane) => (isCulprit?.(lane) ? `<b>▶ ${named(lane)}</b>` : named(lane));
  return { tickvals, ticktext: tickvals.map((row) => text(lanes[row])), tickfont: { size: 11 }, ticklabelstandoff: 6 };
}

/** Bars are thick lines, with a trace for each colour and thickness. That draws many times faster than bar traces. */
function timelineTraces(analysis, lanes, bars, [since, until], finest, toSeconds) {
  const [lines, pixel] = [new Map(), finest / PIXELS_A_COLUMN];
  const [labels, beside] = [0, 1].map(() => ({ x: [], y: [], text: [] }));
  bars.forEach((own, y) => {
    let numbered = -Infinity;
    for (const bar of own) {
      const [text, look] = analysis.timeline.names[lanes[y].events.name[bar.row]];
      const [color, level] = [analysis.host_colours[look] ?? analysis.colours[look], busyLevel(bar, finest)];
      const line =
        lines.get(color + level) ?? lines.set(color + level, { color, level, x: [], y: [] }).get(color + level);
      const [start, end] = [Math.max(bar.start, since), Math.min(bar.end, until)];
      const isNarrow = end - start < 2 * finest;
      // A narrow bar is widened to be seen, and joins the one before it. A wide one leaves a pixel before the next.
      const stop = toSeconds(isNarrow ? Math.max(end, start + (bar.count > 1 ? finest : pixel)) : end - pixel);
      if (isNarrow && line.y.at(-2) === y && line.x.at(-2) >= toSeconds(start - pixel / 2))
        line.x[line.x.length - 2] = stop;
      else (line.x.push(toSeconds(start), stop, null), line.y.push(y, y, null));
      const room = Math.floor(((end - start) / pixel - 6) / 6.7);
      const middle = toSeconds((start + end) / 2);
      if (look === "iteration") {
        // An iteration can be a sliver between long waits, so its number stands beside it if need be.
        const list = room >= text.length ? labels : beside;
        const next = own[own.indexOf(bar) + 1];
        const isCramped = next && next.start < end + 7 * text.length * pixel && next.end - next.start > 2 * finest;
        if (list === beside && (start < numbered || isCramped)) continue;
        (list.x.push(list === beside ? stop : middle), list.y.push(y), list.text.push(text));
        numbered = end + (list === beside) * (7 * text.length + 12) * pixel;
      } else if (bar.count === 1 && room >= Math.min(text.length, 6)) {
        (labels.x.push(middle), labels.y.push(y), labels.text.push(literal(shortened(text, room))));
      }
    }
  });
  const asLine = ({ color, level, x, y }) => ({
    type: "scatter",
    mode: "lines",
    x,
    y,
    line: { color, width: (BAR_HEIGHT * level) / BUSY_LEVELS, simplify: false },
  });
  const asText = (list, color, textposition) => ({
    type: "scatter",
    mode: "text",
    ...list,
    textposition,
    textfont: { color, family: "ui-monospace, monospace", size: 11 },
  });
  return [
    ...[...lines.values()].map(asLine),
    asText(labels, "#fff", "middle center"),
    asText(beside, themed("text"), "middle right"),
  ];
}

function describeBar(analysis, lane, bar, toSeconds) {
  const [text, , kernel] = analysis.timeline.names[lane.events.name[bar.row]];
  const scope = analysis.scopes[lane.events.scope[bar.row] - 1];
  const name = make("span.name", shortened(text, 110));
  const side = Object.keys(DATA.analyses).find((key) => DATA.analyses[key] === analysis);
  const what = kernel >= 0 ? link(name, { side, tab: "kernels", kernel }) : name;
  const several = bar.count > 1 && `${number(bar.count)} events, of ${duration(bar.busy)} in all. The longest is `;
  const path = scope && pathOf(scope);
  return [
    make(
      "div",
      several,
      what,
      bar.count > 1 ? "" : `: ${duration(bar.end - bar.start)}`,
      `, at ${toSeconds(bar.start).toFixed(6)} s`,
    ),
    scope &&
      make(
        "div",
        link(make("span.name", path.length > 160 ? `…${path.slice(-159)}` : path), {
          side,
          tab: "scopes",
          scope: scope.position,
        }),
      ),
  ];
}
