// Unpacks the timeline's events (see events.py), and reduces those in view to what the screen can show.

const PIXELS_A_COLUMN = 2;
const BUSY_LEVELS = 4;

async function unpackColumn(text, count) {
  const packed = Uint8Array.fromBase64?.(text) ?? Uint8Array.from(atob(text), (character) => character.charCodeAt(0));
  const inflated = new Blob([packed]).stream().pipeThrough(new DecompressionStream("deflate"));
  const bytes = new Uint8Array(await new Response(inflated).arrayBuffer());
  const values = new Float64Array(count);
  for (let first = 0, worth = 1; first < bytes.length; first += count, worth *= 256) {
    for (let row = 0; row < count; row++) values[row] += bytes[first + row] * worth;
  }
  return values;
}

const unpacked = (analysis) => (analysis.timeline.unpacked ??= unpackTimeline(analysis));

/** Gives each lane its columns, with times from the timeline's origin. */
async function unpackTimeline({ timeline, processes }) {
  const count = sum(timeline.lanes.map((lane) => lane.size));
  const columns = await Promise.all(
    Object.entries(timeline.columns).map(async ([name, text]) => [name, await unpackColumn(text, count)]),
  );
  let first = 0;
  for (const lane of timeline.lanes) {
    lane.events = Object.fromEntries(
      columns.map(([name, values]) => [name, values.subarray(first, first + lane.size)]),
    );
    first += lane.size;
    const { start, length } = lane.events;
    // Events can overlap, so a search goes by the latest end so far.
    lane.reach = new Float64Array(lane.size);
    for (let row = 0; row < lane.size; row++) {
      if (row) start[row] += start[row - 1];
      lane.reach[row] = Math.max(row ? lane.reach[row - 1] : 0, start[row] + length[row]);
    }
  }
  const order = (lane) => processes.findIndex((process) => isOfProcess(lane, process));
  timeline.lanes.sort((a, b) => order(a) - order(b));
  processes.forEach((process) => addIterationLane(timeline, process));
  timeline.length_ns = Math.max(largest(timeline.lanes.map((lane) => lane.reach.at(-1))), 1);
}

/** Above the process's other lanes, with each iteration's number. Inferred iterations have no range to show them. */
function addIterationLane(timeline, process) {
  const [at, { index, warmup, start_ns, host_ns }] = [
    timeline.lanes.findIndex((lane) => isOfProcess(lane, process)),
    process.iterations,
  ];
  if (at < 0 || !index.length) return;
  const start = start_ns.map((time) => time - timeline.origin_ns);
  const name = index.map((own, row) => timeline.names.push([`#${own}${warmup[row] ? " warm-up" : ""}`, "iteration", -1]) - 1);
  const [zeros, ones] = [0, 1].map((value) => new Uint8Array(index.length).fill(value));
  const events = { start, length: host_ns, name, scope: zeros, count: ones, gaps: zeros };
  let latest = 0;
  const reach = start.map((time, row) => (latest = Math.max(latest, time + host_ns[row])));
  const { pid, report, process: owner } = timeline.lanes[at];
  const lane = { pid, report, process: owner, group: "iteration", kind: "iterations", launches: true };
  timeline.lanes.splice(at, 0, { ...lane, size: index.length, events, reach });
}

function firstAtLeast(sorted, value) {
  let [low, high] = [0, sorted.length];
  while (low < high) {
    const middle = (low + high) >>> 1;
    if (sorted[middle] < value) low = middle + 1;
    else high = middle;
  }
  return low;
}

/**
 * A lane's bars from `since` to `until`. Events narrower than `finest` that start in one column of that width
 * become one bar, which has the `row` of the longest and the `count` and `busy` time of all.
 */
function barsIn(lane, since, until, finest) {
  const { start, length, count, gaps } = lane.events;
  const bars = [];
  let joined = null;
  for (let row = firstAtLeast(lane.reach, since); row < lane.size && start[row] <= until; row++) {
    const end = start[row] + length[row];
    if (end < since) continue;
    const column = length[row] < finest ? Math.floor(start[row] / finest) : NaN;
    if (joined?.column === column) {
      if (length[row] > length[joined.row]) joined.row = row;
      joined.busy += Math.max(Math.min(length[row] - gaps[row], end - joined.end), 0);
      joined.end = Math.max(joined.end, end);
      joined.count += count[row];
    } else {
      joined = { row, column, start: start[row], end, count: count[row], busy: length[row] - gaps[row] };
      bars.push(joined);
    }
  }
  return bars;
}

/** From 1 to BUSY_LEVELS: how much of the room that a bar takes on the screen is really filled. */
function busyLevel(bar, finest) {
  const room = bar.count > 1 || bar.end - bar.start < finest ? Math.max(bar.end - bar.start, finest) : bar.busy;
  return Math.min(Math.max(Math.round((BUSY_LEVELS * bar.busy) / room), 1), BUSY_LEVELS);
}
