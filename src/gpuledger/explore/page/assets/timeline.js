// The timeline's tab, and the controls that one chart of lanes, or two, share.

const NARROWEST_NS = 200;

async function timelineTab(analysis, place) {
  const { timeline } = analysis;
  if (!timeline) return note(analysis.missing);
  if (!timeline.lanes.length) return note("The trace has no events.");
  await unpacked(analysis);
  const { marks, isCulprit, isAbsent, ...opening } =
    aboutFinding(analysis, place) ?? aboutIteration(analysis, place) ?? aboutEvents(analysis, place) ?? {};
  return [
    isAbsent && make("p.loud", "What you asked for is in no lane of this page."),
    timelines([{ analysis, zero: 0, marks, isCulprit, showsLane: () => true }], place, { ...opening, isTarget: opening.about }),
  ];
}

const isDrawn = (timeline, process) => timeline.lanes.some((lane) => isOfProcess(lane, process));
const widened = (since, until, share) => [since - share * (until - since), until + share * (until - since)];

/** If a `gap` parts the marks, those on the side that has more. */
function closeTogether(marks, gap) {
  const at = marks.findIndex((mark, row) => row > 0 && mark[0] - marks[row - 1][1] > gap);
  const time = (own) => sum(own.map(([start, end]) => end - start));
  const sides = at < 0 ? [marks] : [marks.slice(0, at), marks.slice(at)];
  return sides.toSorted((a, b) => time(b) - time(a))[0];
}

function aboutFinding(analysis, place) {
  const [{ timeline }, finding] = [analysis, analysis.findings[wholeIn(place.finding, analysis.findings.length)]];
  if (!finding?.example) return null;
  const { example } = finding;
  const { start_ns, end_ns } = example;
  const marks = closeTogether(example.marks ?? [], (end_ns - start_ns) / 2);
  const [first, last] = [Math.max(marks[0]?.[0], start_ns), Math.min(largest(marks.map((mark) => mark[1])), end_ns)];
  // A few kernels would be lost in an iteration that is mostly a wait.
  const range = 4 * (last - first) < end_ns - start_ns ? widened(first, last, 0.5) : [start_ns, end_ns];
  const process = analysis.processes.find((own) => isOfProcess(own, example));
  const what = {
    operations: "its kernels or copies",
    host: "its time on the host",
    idle: "the time in which the GPU waited for a launch",
    rank: `its time on ${process?.name}`,
  }[example.marked];
  return {
    range: range.map((time) => time - timeline.origin_ns),
    marks: exampleMarks(timeline, example),
    isCulprit: (lane) => analysis.processes.length > 1 && isOfProcess(lane, example),
    isAbsent: !isDrawn(timeline, example),
    about: [
      make("strong", finding.title, finding.path && [" in ", make("code", finding.path)]),
      example.iteration >= 0 ? `, in iteration ${example.iteration}. ` : ". ",
      what && `Marked: ${what}${example.unmarked ? `, but for the ${number(example.unmarked)} shortest parts` : ""}.`,
    ],
  };
}

function aboutIteration({ timeline, processes }, place) {
  const process = processes[wholeIn(place.process, processes.length)];
  const row = process && iterationRows(process).find((own) => own.index === place.iteration);
  if (!row) return null;
  const since = Math.min(row.start_ns, row.finish_ns - row.elapsed_ns);
  const [start, end] = [since, row.finish_ns].map((time) => time - timeline.origin_ns);
  return {
    range: widened(start, end, 0.05),
    isAbsent: !isDrawn(timeline, process),
    about: `This is iteration ${row.index}${processes.length > 1 ? ` of ${process.name}` : ""}.`,
  };
}

/** A kernel's launches, a scope's ranges or a function's calls: all are marked, and one is in the middle. */
function aboutEvents({ timeline, kernels, scopes }, place) {
  const [kernel, scope] = [wholeIn(place.kernel, kernels.length), wholeIn(place.scope, scopes.length)];
  const name = kernels[kernel]?.label ?? (scopes[scope] && pathOf(scopes[scope])) ?? place.call;
  if (typeof name !== "string") return null;
  const marks = namedMarks(timeline, {
    scopes: scope === undefined ? [] : [scope],
    isNamed: ([text, colour, position]) => position === kernel || (colour === "call" && text === place.call),
  });
  const all = allMarked(timeline, marks);
  if (!all.length) return { isAbsent: true };
  const length = (one) => one.end - one.start;
  const longest = all.reduce((most, one, at) => (length(one) > length(all[most]) ? at : most), 0);
  const at = wholeIn(place.nth - 1, all.length) ?? longest;
  const [one, noun] = [all[at], kernel >= 0 ? "launch" : scope >= 0 ? "instance" : "call"];
  // It keeps the width in view, so that the launches can be compared by eye.
  function step(text, to) {
    function onclick() {
      const [{ range }, middle] = [here(), (all[to].start + all[to].end) / 2];
      const half = Math.max(Array.isArray(range) ? (range[1] - range[0]) / 2 : 1.5 * length(one), length(all[to]));
      go({ ...here(), nth: to + 1, range: [middle - half, middle + half].map(Math.round) });
    }
    return make("button", { onclick }, text);
  }
  return {
    range: widened(one.start, one.end, 1),
    levels: one.lane.level,
    threads: !one.lane.launches,
    marks,
    about: [
      make("code", shortened(name, 120)),
      `: ${noun} ${number(at + 1)} of ${number(all.length)}, ${duration(length(one))}. All are marked.`,
      make(
        "div.controls",
        step(`Previous ${noun}`, (at + all.length - 1) % all.length),
        step(`Next ${noun}`, (at + 1) % all.length),
        step("The longest", longest),
      ),
    ],
  };
}

/** The panes have one scale and one zoom. `opening` says how they start, unless the address says otherwise. */
function timelines(panes, place, opening) {
  const lanes = panes.flatMap((pane) => pane.analysis.timeline.lanes.filter(pane.showsLane));
  const earliest = Math.min(...panes.map((pane) => -pane.zero), opening.range && panes[1] ? opening.range[0] : 0);
  const latest = largest(panes.map((pane) => pane.analysis.timeline.length_ns - pane.zero));
  const hasRange = Array.isArray(place.range) && place.range.length === 2 && place.range.every(Number.isFinite);
  const isCrowded = new Set(panes[0].analysis.timeline.lanes.filter(panes[0].showsLane).map((lane) => lane.process)).size > 1;
  const view = {
    range: hasRange ? place.range : (opening.range ?? [earliest, latest]),
    levels: wholeIn(place.levels, 100) ?? Math.max(opening.levels ?? 0, isCrowded ? 2 : panes[1] ? 4 : 6),
    threads: Boolean(place.threads ?? opening.threads),
  };
  const [readout, status, legend] = [make("div.readout"), make("p.quiet.status"), make("div.controls.legend")];
  const zoomTo = (since, until) => show(since, until).then(() => remember({ range: view.range.map(Math.round) }));
  const charts = panes.map((pane) => laneChart(pane, view, readout, zoomTo));

  async function show(since, until) {
    const width = Math.min(Math.max(until - since, NARROWEST_NS), latest - earliest);
    since = Math.min(Math.max((since + until - width) / 2 || 0, earliest), latest - width);
    view.range = [since, since + width];
    const drawn = await Promise.all(charts.map((chart) => chart.draw()));
    fill(status, aboutAggregation(drawn.flatMap((own) => own.recorded), width, drawn[0].finest));
    const colours = new Map(drawn.flatMap((own) => own.colours));
    fill(legend, [...colours].map(([name, colour]) => make("span", swatch(colour), name)));
  }

  function step(text, zoom, shift) {
    function onclick() {
      const [width, middle] = [view.range[1] - view.range[0], sum(view.range) / 2];
      zoomTo(middle + width * (shift - zoom / 2), middle + width * (shift + zoom / 2));
    }
    return make("button", { onclick }, text);
  }

  const set = (key, value) => ((view[key] = value), remember({ [key]: value }), show(...view.range));
  const deepest = Math.max(largest(lanes.map((lane) => lane.level)), view.levels);
  const levels = Array.from({ length: deepest + 1 }, (_, level) =>
    make("option", { selected: level === view.levels ? "" : null }, String(level)),
  );
  const controls = make(
    "div.controls",
    [step("Zoom in", 1 / 3, 0), step("Zoom out", 3, 0), step("← Earlier", 1, -0.7), step("Later →", 1, 0.7)],
    make("button", { onclick: () => zoomTo(earliest, latest) }, "Whole trace"),
    make(
      "label",
      "Levels of ranges ",
      make("select", { onchange: (event) => set("levels", Number(event.target.value)) }, levels),
    ),
    lanes.some((lane) => !lane.launches) &&
      make(
        "label",
        make("input", {
          type: "checkbox",
          checked: view.threads ? "" : null,
          onchange: (event) => set("threads", event.target.checked),
        }),
        " Threads that launch nothing",
      ),
  );
  const drawEmpty = pendingPlots.splice(-charts.length);
  pendingPlots.push(() => Promise.all(drawEmpty.map((draw) => draw())).then(() => show(...view.range)));
  fill(readout, note("Drag across the chart to zoom. Point at a bar to see what it is."));
  return make(
    opening.isTarget ? "section.target" : "section",
    opening.about && make("div.about", opening.about),
    controls,
    readout,
    charts.map((chart, at) => [panes[at].title && make("h3", panes[at].title), chart.element]),
    legend,
    status,
    aboutOmissions(panes[0].analysis.timeline),
  );
}

function aboutAggregation(bars, width, finest) {
  const [count, joined] = [bars, bars.filter((bar) => bar.count > 1)].map((own) => sum(own.map((bar) => bar.count)));
  const opening = `${duration(width)} in view, with ${number(count)} events.`;
  if (!joined) return `${opening} Each is drawn by itself.`;
  return `${opening} ${number(joined)} of them are aggregated, by ${duration(finest)} or more: such a bar has the colour of its longest event, and is thin where there is time between them. Zoom in to part them.`;
}

function aboutOmissions({ joined_below_ns: finest, omitted_events: events, omitted_reports: reports }) {
  return [
    finest > 0 &&
      note(
        `To keep the page small, neighbours shorter than ${duration(finest)} are aggregated at every zoom. Analyse a part with --from and --to to see each.`,
      ),
    events > 0 &&
      note(
        `${number(events)} events are left out: those of the least busy threads and streams, and of the deepest ranges.`,
      ),
    reports > 0 &&
      note(
        `${number(reports)} more reports are left out. Those shown are the ones that findings name, that wait least, or that are unlike the others.`,
      ),
  ];
}
