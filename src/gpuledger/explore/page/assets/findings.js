// The first tab: the figures behind the headline, and each finding with the ways to its evidence.

function findingsTab(analysis) {
  const { window, totals, iteration_summary: loop } = analysis;
  const hasTotals = analysis.is_gpu_known || analysis.kernels.length > 0;
  return [
    figures([
      ["Whole run", duration(analysis.span_ns)],
      window && ["GPU busy", `${percent(window.busy_ns / window.window_ns)} of ${duration(window.window_ns)}`],
      hasTotals && ["Kernels", `${number(totals.kernel_count)} in ${duration(totals.cumulative_kernel_ns)}`],
      hasTotals && ["Transfers", `${number(totals.transfer_count)}, with ${size(totals.transfer_bytes)}`],
      loop?.elapsed_ns && ["Median iteration", duration(loop.elapsed_ns.median)],
      loop?.between_ns && ["Between iterations, mean", duration(loop.between_ns.mean)],
    ]),
    analysis.plan && make("p.plan", make("strong", "Plan. "), prose(analysis.plan)),
    analysis.bounds && make("p", prose(analysis.bounds)),
    analysis.findings.map((finding) => findingPanel(analysis, finding)),
    note(
      analysis.findings.length ? "Each gain is for that fix alone. The plan applies one fix after another." : "There is no finding.",
    ),
    quietWarnings(analysis.warnings),
    provenanceLine(analysis.provenance),
  ];
}

function findingPanel(analysis, finding) {
  const { example, scopes, kernels } = finding;
  const key = `figures${analysis.findings.indexOf(finding)}`;
  const isOfRanks = ["straggler", "exposed_communication", "serial_gpus"].includes(finding.code);
  const isOfTransfers = /transfer|migration/.test(finding.code);
  const ways = [
    example && analysis.timeline && link("An example on the timeline", { tab: "timeline", finding: analysis.findings.indexOf(finding) }),
    scopes.length === 1 && link("The scope", { tab: "scopes", scope: scopes[0] }),
    scopes.length > 1 &&
      link(`The ${scopes.length} scopes`, {
        tab: "scopes",
        search: analysis.scopes[scopes[0]].name.replace(/\d.*/s, ""),
      }),
    kernels.length > 0 && link("The kernel", { tab: "kernels", kernel: kernels[0] }),
    isOfTransfers && link("The transfers", { tab: "calls" }),
    finding.host && link("The CUDA calls", { tab: "calls" }),
    finding.code === "unstable_iterations" && link("The iterations", { tab: "iterations" }),
    finding.code === "unstable_iterations" &&
      analysis.slowest.length > 0 &&
      link("The slowest beside the typical one", { tab: "slowest" }),
    isOfRanks && link("The ranks", { tab: "ranks" }),
  ];
  return make(
    "section.panel.finding",
    make(
      "h3",
      finding.title,
      finding.path && [" in ", make("code", finding.path)],
      `: up to ${duration(finding.gain_ns)} to gain`,
    ),
    make("p", prose(finding.message)),
    make("p", make("em", "Try: "), prose(finding.next_step)),
    make("div.controls.ways", ways),
    make(
      "details",
      { open: here()[key] ? "" : null, ontoggle: (event) => event.target.isConnected && remember({ [key]: event.target.open || null }) },
      make("summary.quiet", "Figures and thresholds"),
      evidenceOf(finding, key),
    ),
  );
}

function evidenceOf(finding, id) {
  const shown = ([key, value]) => [
    key,
    key.endsWith("_ns")
      ? duration(value)
      : key.endsWith("bytes")
        ? size(value)
        : key === "pid"
          ? String(value)
          : number(value),
  ];
  const named = (row) => row.name || row.kind.replace("_", " ");
  return [
    figures(Object.entries(finding.evidence).map(shown)),
    table(finding.host ?? [], [textColumn("The host was in", named), figureColumn("Time", "host_ns")], {
      id: `${id}.host`,
    }),
    table(finding.differences ?? [], [
      wordColumn("Differs in", (row) => row.kind),
      textColumn("Name", named),
      figureColumn("Slowest", "slowest_ns"),
      figureColumn("Typical", "typical_ns"),
    ], { id }),
    note(
      "Thresholds: ",
      Object.entries(finding.threshold)
        .map((entry) => shown(entry).join(" "))
        .join(", "),
    ),
  ];
}

function quietWarnings(warnings) {
  return warnings
    .filter((own) => !own.is_loud)
    .map((own) => make("p", make("strong", "Warning: "), prose(own.message)));
}

function provenanceLine(made) {
  const commit =
    made.git_commit && `commit ${made.git_commit.slice(0, 12)}${made.git_dirty ? " with uncommitted changes" : ""}`;
  const facts = [
    made.command?.join(" "),
    ...made.gpus,
    commit,
    made.captured_at,
    `gpuledger ${made.gpuledger_version}`,
  ];
  return note(facts.filter(Boolean).join(" · "));
}
