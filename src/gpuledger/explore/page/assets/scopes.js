// The scopes, as an icicle chart and as a tree.

const MEASURES = { host_ns: "Host time", gpu_ns: "GPU time", idle_ns: "GPU idle time" };
const ICICLE_LEVELS = 7;
const SMALLEST_CELL = 0.002;

function scopesTab(analysis, place) {
  const { scopes } = analysis;
  if (!scopes.length) return note("The trace has no NVTX ranges, so there are no scopes.");
  const chosen = scopes[wholeIn(place.scope, scopes.length)];
  const isHeavy = (scope) =>
    scope.host_ns > 0.02 * analysis.span_ns || scope.gpu_busy_ns > 0.1 * analysis.totals.gpu_busy_ns;
  // At first, the tree is open as far as the time divides.
  const divides = (scope) => scope.children.filter(isHeavy).length > 1;
  const opensWith = new Set(scopes.filter(divides).flatMap(lineage));
  const columns = [
    figureColumn("Count", "instances", number),
    figureColumn("Host", "host_ns"),
    figureColumn("Projected", "projected_ns"),
    figureColumn("GPU busy", "gpu_busy_ns"),
    figureColumn("GPU idle", "idle_ns"),
    figureColumn("Kernels", "kernel_count", number),
    figureColumn("Copied", "transfer_bytes", size),
  ];
  const isMostlyBusy = analysis.window && 2 * analysis.window.busy_ns > analysis.window.window_ns;
  const sortBy = isMostlyBusy ? "GPU busy" : "Host";
  const placeOf = (scope) => ({ stays: true, scope: scope.position });
  const rows = tree(scopes, columns, { opensWith, placeOf, sortBy, isChosen: (scope) => scope === chosen });
  const known = Object.fromEntries(Object.entries(MEASURES).filter(([key]) => key === "host_ns" || analysis.window));
  const measure = keyIn(place.measure, known) ?? (isMostlyBusy ? "gpu_ns" : "host_ns");
  const top = scopes[wholeIn(place.top, scopes.length)];
  const zoom = (scope) => go({ ...here(), scope: scope.position, top: (scope === top ? top.up : scope)?.position });
  const chart = [
    make("div.controls", choice(known, measure, (key) => go({ ...here(), measure: key }))),
    icicle(analysis, measure, top, zoom),
  ];
  const detail = chosen && make("section.panel.detail.target", scopeDetail(analysis, chosen));
  const cut =
    scopes.length < analysis.scope_count &&
    ` The page has the heaviest ${number(scopes.length)} of ${number(analysis.scope_count)} scopes.`;
  return [chart, detail, rows, note("Each row includes its descendants.", cut)];
}

/** Of the scopes under `top`, or of all. */
function icicle(analysis, measure, top, zoom) {
  const outside = top || measure === "host_ns" ? 0 : analysis.outside[measure];
  const topmost = top ? top.children : analysis.scopes.filter((scope) => !scope.up);
  const whole = top ? top[measure] : sum(topmost.map((scope) => scope[measure])) + outside;
  if (!whole) return note(`There is no ${MEASURES[measure]} here. `, top && action("Go up", () => zoom(top)));
  const cells = [];
  let small = 0;

  function add(scope, name, time, parent, below, level) {
    const cell = { scope, name, time, parent, id: String(cells.length) };
    cells.push(cell);
    const wide = below.filter((child) => child[measure] >= SMALLEST_CELL * whole && level < ICICLE_LEVELS);
    small += below.filter((child) => child[measure] > 0).length - wide.length;
    const inner = wide.map((child) => add(child, child.name, child[measure], cell.id, child.children, level + 1));
    if (level === 1 && outside) inner.push(add(undefined, OUTSIDE, outside, cell.id, [], 2));
    // Threads that work at once can take longer together than the scope around them.
    cell.rest = Math.max(time - sum(inner), 0);
    return cell.rest + sum(inner);
  }

  const widest = add(top, top ? pathOf(top) : "All", whole, "", topmost, 1);
  const workOf = ({ scope }) => scope?.category ?? (scope?.gpu_ns ? "transfer" : scope ? "no GPU work" : "all");
  const colourOf = (cell) => analysis.colours[workOf(cell)] ?? analysis.host_colours[cell.scope ? "range" : "iteration"];
  // plotly.js hides a label that does not fit, so each is cut to the width of its cell.
  function labelOf({ name, time }) {
    const room = Math.floor(((main.clientWidth - 48) * (time / widest) - 8) / 7.5);
    const lines = [room >= 2 && literal(shortened(name, room)), room >= duration(time).length && duration(time)];
    return lines.filter(Boolean).join("<br>");
  }
  const kinds = new Map(cells.filter((cell) => cell.scope).map((cell) => [workOf(cell), colourOf(cell)]));
  const trace = {
    type: "icicle",
    tiling: { orientation: "v", pad: 1 },
    pathbar: { visible: false },
    leaf: { opacity: 1 },
    ids: cells.map((cell) => cell.id),
    parents: cells.map((cell) => cell.parent),
    values: cells.map((cell) => cell.rest),
    labels: cells.map(labelOf),
    hovertext: cells.map(
      (cell) => `${literal(shortened(cell.name, 150))}<br>${duration(cell.time)}, ${percent(cell.time / whole)}`,
    ),
    hoverinfo: "text",
    textposition: "middle center",
    textfont: { color: "#fff", size: 12 },
    marker: { colors: cells.map(colourOf), line: { color: themed("page"), width: 1 } },
  };
  const clicked = ({ points: [point] }) => {
    const cell = cells[Number(point.id)];
    if (cell.scope) setTimeout(() => zoom(cell.scope));
    return false; // in place of plotly's own zoom, which would not bring the small scopes back
  };
  const explained = {
    host_ns: "Host time is summed over threads.",
    gpu_ns: "GPU time is cumulative.",
    idle_ns: "Idle time is booked to where the host was meanwhile.",
  };
  const hidden = small > 0 && ` ${number(small)} scopes that are too small or too deep count only in their parents.`;
  const layout = { height: 330, margin: { l: 0, r: 0, t: 0, b: 0 }, uniformtext: { minsize: 10, mode: "hide" } };
  return [
    plot([trace], layout, { icicleclick: clicked }),
    make("div.controls.legend", "Most of a scope's GPU time is: ", [...kinds].map(([name, colour]) => make("span", swatch(colour), name))),
    note(explained[measure], " Click a scope to enlarge it, and the top row to go back.", hidden),
  ];
}

function scopeDetail(analysis, scope) {
  const [kernels, routes, pending] = [new Map(), new Map(), [scope]];
  const addTo = (totals, key, amounts) => {
    const total = totals.get(key) ?? totals.set(key, { key }).get(key);
    Object.entries(amounts).forEach(([name, amount]) => (total[name] = (total[name] ?? 0) + amount));
  };
  while (pending.length) {
    const own = pending.pop();
    own.children.forEach((child) => pending.push(child));
    own.kernels.forEach(([kernel, count, time]) => addTo(kernels, kernel, { count, time }));
    own.transfers.forEach((row) =>
      addTo(routes, routeOf(row), { count: row.count, bytes: row.bytes, time: row.cumulative_ns }),
    );
  }
  const label = (row) => analysis.kernels[row.key].label;
  const kernelLink = (row) => link(make("span.name", label(row)), { tab: "kernels", kernel: row.key });
  const amounts = [figureColumn("Count", "count", number), figureColumn("Cumulative", "time")];
  const idle = analysis.window ? Object.entries(DATA.idle_causes).filter(([key]) => scope.idle[key]) : [];
  return [
    make("h3.name", pathOf(scope)),
    figures([
      ["Count", number(scope.instances)],
      ["Host", duration(scope.host_ns)],
      ["GPU busy", duration(scope.gpu_busy_ns)],
      ...idle.map(([key, words]) => [`Idle: ${words.toLowerCase()}`, duration(scope.idle[key])]),
    ]),
    table([...kernels.values()], [{ title: "Kernel", value: label, cell: kernelLink }, ...amounts], {
      id: "kernels",
      sortBy: "Cumulative",
      most: 5,
    }),
    table(
      [...routes.values()],
      [textColumn("Transfers", (row) => row.key), figureColumn("Bytes", "bytes", size), ...amounts],
      { id: "transfers" },
    ),
    analysis.timeline && make("p", link("Its instances on the timeline", { tab: "timeline", scope: scope.position })),
  ];
}

const routeOf = (row) => `${row.direction}, ${row.src_memory} to ${row.dst_memory}`;
