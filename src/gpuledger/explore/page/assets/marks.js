// What a timeline marks. Each function gives, for a lane, the stretches to mark in it, or nothing.

const isOfProcess = (lane, { pid, report }) => lane.pid === pid && (lane.report ?? null) === (report ?? null);
const isOnHost = (lane) => lane.kind === "ranges" || lane.kind.endsWith("calls");

function stretchesWhere(lane, fits) {
  const [{ start, length }, found] = [lane.events, []];
  for (let row = 0; row < lane.size; row++) if (fits(row)) found.push([start[row], start[row] + length[row]]);
  return found;
}

/** The ranges of these scopes, and the launches and calls with these names. `isNamed` gets an entry of `names`. */
function namedMarks(timeline, { scopes = [], isNamed = () => false }) {
  const [named, chosen] = [timeline.names.map(isNamed), new Set(scopes.map((scope) => scope + 1))];
  return (lane) =>
    lane.kind === "ranges"
      ? chosen.size > 0 && stretchesWhere(lane, (row) => chosen.has(lane.events.scope[row]))
      : (lane.kind === "stream" || isOnHost(lane)) && stretchesWhere(lane, (row) => named[lane.events.name[row]]);
}

function exampleMarks(timeline, example) {
  const marks = (example.marks ?? []).map((mark) => mark.map((time) => time - timeline.origin_ns));
  const endOf = new Map(marks);
  const inLane = {
    // Other streams run other work meanwhile, so an operation is known by both of its ends.
    operations: (lane) =>
      lane.kind === "stream" &&
      stretchesWhere(lane, (row) => endOf.get(lane.events.start[row]) === lane.events.start[row] + lane.events.length[row]),
    host: (lane) => isOnHost(lane) && lane.launches && marks,
    idle: (lane) => lane.kind === "stream" && marks,
    rank: (lane) => (isOnHost(lane) || lane.kind === "stream") && marks,
  }[example.marked];
  return (lane) => isOfProcess(lane, example) && inLane?.(lane);
}

/** Every marked event, in the order of time. */
function allMarked(timeline, marks) {
  const found = timeline.lanes.flatMap((lane) => (marks(lane) || []).map(([start, end]) => ({ lane, start, end })));
  return found.sort((a, b) => a.start - b.start);
}

/** Lines behind the bars, a little thicker than they are. Those that the screen cannot part are joined. */
function markTraces(marked, [since, until], finest, toSeconds) {
  const [x, y] = [[], []];
  marked.forEach((stretches, row) => {
    let reach = -Infinity;
    for (const [start, end] of stretches || []) {
      if (end < since || start > until) continue;
      const [from, to] = [Math.max(start - finest / 2, since), Math.min(end + finest / 2, until)];
      if (from <= reach) x[x.length - 2] = toSeconds(Math.max(to, reach));
      else (x.push(toSeconds(from), toSeconds(to), null), y.push(row, row, null));
      reach = Math.max(to, reach);
    }
  });
  const line = { color: themed("mark"), width: LANE_HEIGHT, simplify: false };
  return x.length ? [{ type: "scatter", mode: "lines", name: "marked", x, y, line }] : [];
}
