// Kernels with their full names, and the CUDA calls and transfers.

function kernelsTab(analysis, place) {
  const { kernels, categories, totals } = analysis;
  if (!kernels.length) return note("No kernel was recorded.");
  const chosen = kernels[wholeIn(place.kernel, kernels.length)];
  const detail = chosen && make("section.panel.detail.target", kernelDetail(analysis, chosen));
  const named = (kernel) => [
    link(make("span.name", kernel.label), { stays: true, kernel: kernels.indexOf(kernel) }),
    kernel.name !== kernel.label && make("div.name.quiet", kernel.name),
  ];
  const columns = [
    { title: "Kernel", value: (kernel) => kernel.label, cell: named },
    {
      ...wordColumn("Category", (kernel) => kernel.category),
      cell: (kernel) => [swatch(analysis.colours[kernel.category]), kernel.category ?? UNKNOWN],
    },
    figureColumn("Count", "count", number),
    figureColumn("Cumulative", "cumulative_ns"),
    { title: "Share", value: (kernel) => kernel.cumulative_ns / totals.cumulative_kernel_ns, show: percent },
    figureColumn("Median", "median_ns"),
    figureColumn("Longest", "max_ns"),
  ];
  const text = (kernel) => `${kernel.label} ${kernel.name} ${kernel.category}`;
  const rows = table(kernels, columns, {
    sortBy: "Cumulative",
    search: "Search kernels",
    text,
    isChosen: (kernel) => kernel === chosen,
  });
  const byCategory = categories && {
    name: "kernel time",
    colour: categories.map((own) => analysis.colours[own.name]),
    times: categories.map((own) => own.cumulative_kernel_ns),
  };
  return [
    detail,
    byCategory && [
      make("h2", "Kernel time by category"),
      bars(
        categories.map((own) => own.name),
        [byCategory],
      ),
    ],
    rows,
  ];
}

function kernelDetail(analysis, kernel) {
  const position = analysis.kernels.indexOf(kernel);
  const launching = analysis.scopes.flatMap((scope) =>
    scope.kernels
      .filter(([own]) => own === position)
      .map(([, count, cumulative_ns]) => ({ scope, count, cumulative_ns })),
  );
  const scopeLink = ({ scope }) =>
    link(make("span.name", pathOf(scope)), { tab: "scopes", scope: scope.position });
  const amounts = [figureColumn("Count", "count", number), figureColumn("Cumulative", "cumulative_ns")];
  const shape = (own) =>
    `grid ${own.grid.join("×")}, block ${own.block.join("×")}, ${own.registers} registers, ${size(own.static_shared_bytes + own.dynamic_shared_bytes)} shared`;
  const few = (id) => ({ id, sortBy: "Cumulative", most: 5 });
  const elsewhere = kernel.count - sum(launching.map((own) => own.count));
  return [
    make("h3.name", kernel.label),
    make("p.name", kernel.name),
    table(launching, [{ title: "Launched in", value: (row) => pathOf(row.scope), cell: scopeLink }, ...amounts], few("scopes")),
    elsewhere > 0 &&
      launching.length > 0 &&
      note(`${number(elsewhere)} more launches are in none of the page's scopes.`),
    table(kernel.shapes ?? [], [textColumn("Shape", shape), ...amounts], few("shapes")),
    table(kernel.stacks ?? [], [textColumn("Called from", (stack) => stack.frames.join(" ← ")), ...amounts], few("stacks")),
    analysis.timeline && make("p", link("Its launches on the timeline", { tab: "timeline", kernel: position })),
  ];
}

function callsTab(analysis) {
  const longest = (call) =>
    analysis.timeline
      ? link(duration(call.max_ns), { tab: "timeline", call: call.name })
      : duration(call.max_ns);
  const callColumns = [
    textColumn("Call", (call) => call.name),
    figureColumn("Count", "count", number),
    figureColumn("Host time", "host_ns"),
    figureColumn("Waiting", "waiting_ns"),
    { ...figureColumn("Longest", "max_ns"), cell: longest },
  ];
  const transferColumns = [
    textColumn("Route", routeOf),
    figureColumn("Count", "count", number),
    figureColumn("Bytes", "bytes", size),
    figureColumn("Median size", "median_bytes", size),
    figureColumn("Cumulative", "cumulative_ns"),
    figureColumn("Bandwidth", "bytes_per_second", (rate) => (rate ? `${size(rate)}/s` : UNKNOWN)),
  ];
  return [
    make("h2", "Transfers"),
    table(analysis.transfers, transferColumns, { id: "transfers", sortBy: "Cumulative" }) || note("None was recorded."),
    make("h2", "CUDA calls"),
    table(analysis.calls ?? [], callColumns, { sortBy: "Host time" }) || note("This result lists none."),
  ];
}
