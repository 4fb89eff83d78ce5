// Two timelines, one above the other: before and after, or the slowest iteration and the typical one.

/** From the end of the iteration before it, since a loader's wait lies there. */
function turnOf(process, row) {
  const rows = iterationRows(process);
  const { start_ns, finish_ns, elapsed_ns } = rows[row];
  const since = Math.min(start_ns, finish_ns - elapsed_ns, rows[row - 1]?.finish_ns ?? Infinity);
  return { start_ns: since, end_ns: finish_ns };
}

function paneAt(analysis, title, stretch, marks, showsLane) {
  const { origin_ns, length_ns } = analysis.timeline;
  const [zero, length] = stretch ? [stretch.start_ns - origin_ns, stretch.end_ns - stretch.start_ns] : [0, length_ns];
  return { analysis, title, zero, length, marks, showsLane };
}

/** With a `chosen` change, that is what the reader has come for. */
function sideBySide(panes, place, chosen, about) {
  const longest = largest(panes.map((pane) => pane.length));
  const marked = panes.flatMap(({ analysis, marks }) => analysis.timeline.lanes.filter((lane) => lane.level && marks(lane).length));
  const levels = Math.min(largest(marked.map((lane) => lane.level)), chosen ? Infinity : 6);
  return timelines(panes, place, { range: [-longest / 50, longest * 1.02], levels, about, isTarget: chosen });
}

async function slowestTab(analysis, place) {
  const { timeline, slowest } = analysis;
  if (!timeline) return note(analysis.missing);
  if (!slowest.length) return note("That needs a process with iterations that differ in length.");
  await unpacked(analysis);
  const pair = slowest.find((own) => own.process === place.process) ?? slowest[0];
  const process = analysis.processes[pair.process];
  const chosen = pair.differences[wholeIn(place.difference, pair.differences.length)];
  const marked = chosen ? [chosen] : pair.differences;
  const names = (...kinds) => new Set(marked.filter((own) => kinds.includes(own.kind)).map((own) => own.name));
  const [paths, named] = [names("scope"), names("kernel", "call")];
  const directions = new Set([...names("transfer")].map((route) => `transfer ${route.split(",")[0]}`));
  const marks = namedMarks(timeline, {
    scopes: analysis.scopes.filter((scope) => paths.has(pathOf(scope))).map((scope) => scope.position),
    isNamed: ([text]) => named.has(text) || directions.has(text),
  });
  const pane = (title, row) => {
    const { index, start_ns, finish_ns, elapsed_ns } = iterationRows(process)[row];
    const stretch = { start_ns: Math.min(start_ns, finish_ns - elapsed_ns), end_ns: finish_ns };
    const heading = `${title}: iteration ${index}, ${duration(elapsed_ns)}`;
    return paneAt(analysis, heading, stretch, marks, (lane) => isOfProcess(lane, process));
  };
  const markOnly = (row) => link(make("span.name", row.name), { stays: true, difference: pair.differences.indexOf(row) });
  const columns = [
    wordColumn("Differs in", (row) => row.kind),
    { title: "Name", value: (row) => row.name, cell: (row) => (row.kind === "idle" ? row.name : markOnly(row)) },
    ...[figureColumn("Slowest", "this_ns"), figureColumn("Typical", "median_ns")],
    figureColumn("Difference", "change_ns", signed),
  ];
  const processes = Object.fromEntries(slowest.map((own) => [`p${own.process}`, analysis.processes[own.process].name]));
  const choose = (key) => go({ tab: "slowest", process: Number(key.slice(1)) });
  return [
    slowest.length > 1 && make("div.controls", choice(processes, `p${pair.process}`, choose)),
    sideBySide([pane("Slowest", pair.slowest), pane("Typical", pair.typical)], place, chosen, [
      pair.headline,
      chosen ? [" Marked: ", make("code", chosen.name), "."] : " What differs is marked.",
    ]),
    make("h2", "What differs"),
    table(pair.differences, columns, { id: "differences", isChosen: (row) => row === chosen }) ||
      note("No single scope, call or kernel."),
  ];
}

/** The median iteration of the slowest process on the timeline. */
function typicalTurn(analysis) {
  const drawn = analysis.processes.filter((own) => analysis.timeline.lanes.some((lane) => isOfProcess(lane, own)));
  const [process] = drawn.filter((own) => own.median_ns).toSorted((a, b) => b.median_ns - a.median_ns);
  if (!process) return null;
  const length = (row) => ((turn) => turn.end_ns - turn.start_ns)(turnOf(process, row));
  const measured = iterationRows(process).flatMap((own, row) => (own.warmup ? [] : [row]));
  const row = measured.toSorted((a, b) => length(a) - length(b))[(measured.length - 1) >> 1];
  return { ...turnOf(process, row), index: process.iterations.index[row] };
}

async function beforeAndAfterTab(comparison, place) {
  const sides = [DATA.analyses.before, DATA.analyses.after];
  if (!sides.every((side) => side.timeline?.lanes.length))
    return note(sides.find((side) => side.missing)?.missing ?? "A side has no events.");
  await Promise.all(sides.map(unpacked));
  const turns = sides.map(typicalTurn);
  const [hasTurns, isWhole] = [turns.every(Boolean), !turns.every(Boolean) || place.align === "run"];
  const [scope, kernel] = [
    comparison.scopes[wholeIn(place.scope, comparison.scopes.length)],
    comparison.kernels[wholeIn(place.kernel, comparison.kernels.length)],
  ];
  const changes = whatChanged(comparison);
  const marked = scope || kernel ? [scope ?? kernel] : changes;
  const paths = new Set(marked.filter((own) => own.children).map(pathOf));
  const names = new Set(marked.filter((own) => !own.children).flatMap((own) => [own.name, ...(own.other_names ?? [])]));
  const panes = sides.map((analysis, at) => {
    const marks = namedMarks(analysis.timeline, {
      scopes: analysis.scopes.filter((own) => paths.has(pathOf(own))).map((own) => own.position),
      isNamed: ([, , position]) => names.has(analysis.kernels[position]?.name),
    });
    const turn = isWhole ? null : turns[at];
    const what = turn ? `the period of iteration ${turn.index}, from the end of the one before` : "the whole run";
    const length = turn ? turn.end_ns - turn.start_ns : analysis.timeline.length_ns;
    return paneAt(analysis, `${["Before", "After"][at]}: ${what}, ${duration(length)}`, turn, marks, () => true);
  });
  const aligned = { iteration: "A typical iteration", run: "The whole run" };
  const align = (key) => go({ ...here(), align: key, range: null });
  const about = scope || kernel ? ["Marked: ", make("code", scope ? pathOf(scope) : kernel.label), "."] : "What changed is marked.";
  return [
    hasTurns && make("div.controls", choice(aligned, isWhole ? "run" : "iteration", align)),
    sideBySide(panes, place, scope ?? kernel, ["Each side's first run, on one scale. ", about]),
    make("h2", "What differs"),
    changesTable(comparison, (own) => ({ stays: true, scope: null, kernel: null, ...own })) ||
      note("No scope or kernel changed by more than the margin."),
  ];
}
