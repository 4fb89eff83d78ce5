// Before against after.

const [BEFORE, AFTER] = ["#6e7781", "#2f81d6"];
const verdictOf = (row) => (row.presence && row.presence !== "both" ? row.presence : row.verdict);
const verdictColumn = {
  ...wordColumn("Verdict", verdictOf),
  cell: (row) => make(`span.${row.verdict}`, verdictOf(row)),
};
const timeColumns = [figureColumn("Before", "before_ns"), figureColumn("After", "after_ns")];
const difference = (pair) => (pair.before === null || pair.after === null ? null : pair.after - pair.before);

function beforeAndAfter(names, rows) {
  const side = (name, colour) => ({ name, colour, times: rows.map((row) => row[`${name}_ns`]) });
  return bars(names, [side("before", BEFORE), side("after", AFTER)], "group");
}

const hasBothSides = () => Boolean(DATA.analyses?.before && DATA.analyses.after);

/** The innermost scopes that changed, and the kernels with the largest changes. Only a scope has `children`. */
function whatChanged({ scopes, kernels, changed_scopes, margin }) {
  const least = margin * sum(kernels.map((kernel) => kernel.before_ns));
  const large = kernels.filter((own) => own.verdict !== "unchanged" && Math.abs(own.after_ns - own.before_ns) > least);
  return [...changed_scopes.map((at) => scopes[at]), ...large.slice(0, 5)];
}

/** `placeOf` makes a place of `{scope}` or `{kernel}`. */
function changesTable(comparison, placeOf) {
  const nameOf = (row) => (row.children ? pathOf(row) : row.label);
  const which = (row) => (row.children ? { scope: row.position } : { kernel: comparison.kernels.indexOf(row) });
  const columns = [
    { title: "Name", value: nameOf, cell: (row) => link(make("span.name", nameOf(row)), placeOf(which(row))) },
    wordColumn("Of", (row) => (row.children ? `scope, ${row.basis.replace("_", " ")}` : "kernel, cumulative")),
    ...[...timeColumns, figureColumn("Change", "change", change), verdictColumn],
  ];
  return table(whatChanged(comparison), columns, { id: "changes" });
}

/** Of one scope or kernel, with the ways to it on each side. `find` gives its place in a side's analysis. */
function changeDetail(name, row, which, find) {
  const onSide = (side) => {
    const place = DATA.analyses?.[side] && find(DATA.analyses[side]);
    return place && link(`In the analysis ${side}`, { side, ...place });
  };
  return make(
    "section.panel.detail.target",
    make("h3.name", name),
    figures([
      ["Before", duration(row.before_ns)],
      ["After", duration(row.after_ns)],
      ["Change", change(row.change)],
      row.interval && ["Interval", row.interval.map(change).join(" to ")],
      ["Verdict", verdictOf(row)],
    ]),
    row.only_waits && note("The change is in how long it waits for the GPU or for other ranks."),
    (row.statements ?? []).map((statement) => make("p", `${statement}.`)),
    make(
      "div.controls.ways",
      hasBothSides() && link("On both timelines", { tab: "timeline", ...which }),
      ["before", "after"].map(onSide),
    ),
  );
}

function verdictTab(comparison) {
  const { timing, account, rest, before, after } = comparison;
  const interval = {
    title: "Interval",
    value: (row) => row.interval?.[0],
    show: true,
    cell: (row) => row.interval?.map(change).join(" to ") ?? UNKNOWN,
  };
  const named = { title: "Time", value: (row) => row.name, cell: (row) => prose(row.name) };
  const parts = account.map((part) => [part.path || OUTSIDE, part.phase].filter(Boolean).join(", "));
  const madeFrom = (side) =>
    [side.name, `${side.runs} ${side.runs > 1 ? "runs" : "run"}`, ...side.gpus, ...side.git_commits].join(" · ");
  return [
    comparison.gates.map((gate) =>
      make(
        gate.passed ? "p" : "p.loud",
        "Gate ",
        make("code", gate.rule),
        gate.passed ? " passed: " : " failed: ",
        prose(gate.reason),
      ),
    ),
    quietWarnings(comparison.warnings),
    changesTable(comparison, (which) => ({ tab: "scope" in which ? "scopes" : "kernels", ...which })),
    make("h2", "Times"),
    table(timing, [named, ...timeColumns, figureColumn("Change", "change", change), interval, verdictColumn]),
    make("h2", "Each run, against the median before"),
    runsChart(
      timing.filter((row) => row.before_ns),
      comparison.margin,
    ),
    note(`The band is the margin of ${percent(comparison.margin)}, within which a change does not count.`),
    account.length > 0 && [
      make("h2", "Where the whole run's time went"),
      beforeAndAfter([...parts, "The rest"], [...account, rest]),
    ],
    comparison.missing && note(prose(comparison.missing)),
    note("Before: ", madeFrom(before)),
    note("After: ", madeFrom(after)),
  ];
}

function runsChart(timing, margin) {
  const trace = (side, color, lift) => {
    const runs = timing.flatMap((row, y) =>
      row[`${side}_runs_ns`].map((time) => ({ time, y: y + lift, x: time / row.before_ns - 1 })),
    );
    const [x, y, hovertext] = [
      runs.map((run) => run.x),
      runs.map((run) => run.y),
      runs.map((run) => `${side}: ${duration(run.time)}`),
    ];
    return {
      type: "scatter",
      mode: "markers",
      name: side,
      marker: { color, size: 9, opacity: 0.85 },
      x,
      y,
      hovertext,
      hoverinfo: "text",
    };
  };
  const band = {
    type: "rect",
    x0: -margin,
    x1: margin,
    yref: "paper",
    y0: 0,
    y1: 1,
    fillcolor: "#88888830",
    line: { width: 0 },
    layer: "below",
  };
  const ticktext = timing.map((row) => literal(shortened(row.name.replaceAll("`", ""), 60)));
  const yaxis = {
    tickvals: timing.map((_, y) => y),
    ticktext,
    range: [timing.length - 0.5, -0.5],
    zeroline: false,
    ticklabelstandoff: 6,
  };
  return plot([trace("before", BEFORE, -0.15), trace("after", AFTER, 0.15)], {
    height: 70 + 34 * timing.length,
    xaxis: { tickformat: "+.1%" },
    yaxis,
    shapes: [band],
    hovermode: "closest",
  });
}

function changedScopesTab(comparison, place) {
  const { scopes } = comparison;
  const chosen = scopes[wholeIn(place.scope, scopes.length)];
  if (!scopes.length) return note("Neither side has scopes.");
  const became = (title, key, show) => ({
    title,
    value: (scope) => scope[key].after,
    show,
    cell: ({ [key]: pair }) =>
      pair.before === pair.after ? show(pair.after) : `${show(pair.before)} → ${show(pair.after)}`,
  });
  // A change in the loop is paid on every iteration, so that is how it is ranked.
  const iterations = Math.min(...comparison.before.iterations, ...comparison.after.iterations);
  const overTheRun = (scope, key) =>
    Math.abs(difference(scope[key])) * (scope.basis === "per_iteration" ? iterations : 1);
  const changeIn = (title, key) => ({
    title,
    value: (scope) => overTheRun(scope, key),
    show: true,
    cell: (scope) => signed(difference(scope[key])),
  });
  const columns = [
    wordColumn(
      "Basis",
      (scope) => scope.basis.replace("_", " ") + (scope.presence === "both" ? "" : `, ${scope.presence}`),
    ),
    ...[became("Host", "host_ns", duration), changeIn("Host change", "host_ns")],
    ...[became("Projected", "projected_ns", duration), changeIn("Projected change", "projected_ns")],
    became("Kernels", "kernel_count", number),
    verdictColumn,
  ];
  const cut =
    scopes.length < comparison.scope_count &&
    ` The page has the first ${number(scopes.length)} of ${number(comparison.scope_count)} scopes.`;
  const changed = comparison.changed_scopes.flatMap((at) => lineage(scopes[at].up));
  const opensWith = new Set([...scopes.filter((scope) => scope.depth < 2), ...changed]);
  const placeOf = (scope) => ({ stays: true, scope: scope.position });
  function find(analysis) {
    const found = analysis.scopes.find((scope) => scope.name === chosen.name && pathOf(scope) === pathOf(chosen));
    return found && { tab: "scopes", scope: found.position };
  }
  return [
    chosen && changeDetail(pathOf(chosen), chosen, { scope: chosen.position }, find),
    tree(scopes, columns, { opensWith, placeOf, sortBy: "Host change", isChosen: (scope) => scope === chosen }),
    note(
      "These are medians over the runs. The verdict is on the longer of the two times. ",
      "Changes are sorted by their size over the whole run.",
      cut,
    ),
  ];
}

function changedKernelsTab({ categories, kernels }, place) {
  if (!kernels.length) return note("This comparison lists no kernels.");
  const chosen = kernels[wholeIn(place.kernel, kernels.length)];
  function find(analysis) {
    const kernel = analysis.kernels.findIndex((own) => [chosen.name, ...(chosen.other_names ?? [])].includes(own.name));
    return kernel >= 0 && { tab: "kernels", kernel };
  }
  const named = (kernel) => [
    link(make("span.name", kernel.label), { stays: true, kernel: kernels.indexOf(kernel) }),
    kernel.name !== kernel.label && make("div.name.quiet", kernel.name),
  ];
  const columns = [
    { title: "Kernel", value: (kernel) => kernel.label, cell: named },
    ...timeColumns,
    {
      title: "Difference",
      value: (kernel) => Math.abs(kernel.after_ns - kernel.before_ns),
      show: true,
      cell: (kernel) => signed(kernel.after_ns - kernel.before_ns),
    },
    figureColumn("Change", "change", change),
    {
      title: "Launches",
      value: (kernel) => kernel.count.after,
      show: true,
      cell: ({ count }) => [...new Set([count.before, count.after])].map(number).join(" → "),
    },
    verdictColumn,
  ];
  return [
    chosen && changeDetail(chosen.label, chosen, { kernel: place.kernel }, find),
    make("h2", "Kernel time by category"),
    beforeAndAfter(
      categories.map((own) => own.label),
      categories,
    ),
    table(kernels, columns, {
      sortBy: "Difference",
      search: "Search kernels",
      isChosen: (kernel) => kernel === chosen,
      text: (kernel) => `${kernel.label} ${kernel.name}`,
    }),
    note("Times are cumulative, over as much work as the shortest run did."),
  ];
}
