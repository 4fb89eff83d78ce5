// The header, and the tab that the reader is on.

const SUBJECTS = { ...(DATA.comparison && { comparison: DATA.comparison }), ...DATA.analyses };
const SIDE_NAMES = { comparison: "Comparison", before: "Before", after: "After" };
const [header, main] = ["header", "main"].map((name) => document.querySelector(name));

function tabsOf(subject) {
  if (subject === DATA.comparison) {
    return {
      verdict: ["Verdict", verdictTab],
      scopes: ["Scopes", changedScopesTab],
      kernels: ["Kernels", changedKernelsTab],
      ...(subject.code && { code: ["Code", changedCodeTab] }),
    };
  }
  const hasRanks =
    subject.processes.length > 1 || subject.devices.length > 1 || subject.processes.some((own) => own.communication);
  return {
    findings: ["Findings", findingsTab],
    scopes: ["Scopes", scopesTab],
    timeline: ["Timeline", timelineTab],
    iterations: ["Iterations", iterationsTab],
    ...(hasRanks && { ranks: ["Ranks", ranksTab] }),
    kernels: ["Kernels", kernelsTab],
    ...(subject.code && { code: ["Code and memory", codeTab] }),
    calls: ["Transfers and calls", callsTab],
  };
}

async function draw() {
  const place = here();
  const side = place.side in SUBJECTS ? place.side : Object.keys(SUBJECTS)[0];
  const [subject, tabs] = [SUBJECTS[side], tabsOf(SUBJECTS[side])];
  const tab = place.tab in tabs ? place.tab : Object.keys(tabs)[0];
  const sides = Object.fromEntries(Object.keys(SUBJECTS).map((name) => [name, SIDE_NAMES[name]]));
  fill(
    header,
    make("h1", subject.title, subject.synthetic && " (synthetic)"),
    Object.keys(sides).length > 1 &&
      make(
        "div.controls",
        choice(sides, side, (chosen) => go({ side: chosen, tab })),
      ),
    subject.warnings.filter((own) => own.is_loud).map((own) => make("p.loud", prose(own.message))),
    make("p.headline", prose(subject.headline)),
    subject.notes.map((sentence) => make("p", prose(sentence))),
    make(
      "nav",
      Object.entries(tabs).map(([name, [title]]) =>
        make("button", { "aria-current": name === tab ? "page" : null, onclick: () => go({ tab: name }) }, title),
      ),
    ),
  );
  main.querySelectorAll(".plot").forEach(Plotly.purge);
  fill(main, await tabs[tab][1](subject, place));
  await drawPendingPlots();
}

// One after another, since a tab can take a moment and the reader may not wait.
let [drawing, waiting] = [Promise.resolve(), 0];

function redraw() {
  waiting++;
  main.ariaBusy = "true";
  drawing = drawing
    .then(draw)
    .catch((error) => (fill(main, make("p.loud", `This could not be drawn: ${error}`)), reportError(error)))
    .then(() => (main.ariaBusy = String(--waiting > 0)));
}

Object.values(SUBJECTS).forEach((subject) => asTree(subject.scopes));
addEventListener("popstate", redraw);
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", redraw);
redraw();
